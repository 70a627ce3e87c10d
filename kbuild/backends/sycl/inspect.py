"""What SYCL entry points use, from their SPIR-V. Registers and stacks are allotted when they are launched."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

from kbuild.backends.compiling import Compiled
from kbuild.backends.emitting import Emitted, EmittedEntry
from kbuild.backends.shared.compilers import call_graph, mangling, tools
from kbuild.backends.shared.compilers.limits import GroupLimits
from kbuild.backends.sycl import oneapi, spirv
from kbuild.core.errors import CompileError, Unavailable
from kbuild.core.info import Info

LIMITS = GroupLimits("the SYCL CPU runtime", threads=8192, axes=(8192,) * 3, shared_bytes=256 << 10)


def _find(modules: Sequence[spirv.Module], entry: str) -> tuple[spirv.Module, int]:
    """A kernel is named by the type `kb::ENTRY<digest>`."""
    for module in modules:
        for symbol, function in module.kernels.items():
            if f"2kb{len(entry)}{entry}I" in symbol:
                return module, function
    raise CompileError(f"the library has no SPIR-V for {entry}; do the compiler flags name another target?")


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    modules = list(spirv.modules(compiled.binary))
    return {entry.name: _info(entry, *_find(modules, entry.name)) for unit in units for entry in unit.entries}


def _info(entry: EmittedEntry, module: spirv.Module, kernel: int) -> Info:
    def shown(number: str) -> str:
        name = module.names.get(int(number), f"function {number}")
        return entry.name if int(number) == kernel else mangling.function_name(name)

    # What has no body is built into the device, and is no call there.
    calls = {
        str(one): {str(c) for c in callees if c in module.calls} for one, callees in module.calls.items()
    }
    # The translator wraps each kernel in an entry point of the same name.
    symbol = next(name for name, function in module.kernels.items() if function == kernel)
    kernel = next((int(one) for one in calls[str(kernel)] if module.names.get(int(one)) == symbol), kernel)
    sizes = [*module.shared_sizes, entry.dynamic_shared_bytes]
    total = None if None in sizes else sum(filter(None, sizes))
    return Info(
        binary_bytes=len(module.data),
        shared_memory=replace(entry.info.shared_memory, total_bytes=total),
        functions=call_graph.describe(calls, str(kernel), {}, shown),
    )


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    LIMITS.check(unit, infos)


def disassemble(binary: bytes, entry: str) -> str:
    module, _ = _find(list(spirv.modules(binary)), entry)
    return tools.run_on(module.data, ".spv", *_disassembler(), "-o", "-")


def _disassembler() -> list[str]:
    if spirv_dis := shutil.which("spirv-dis"):
        return [spirv_dis]
    if translator := shutil.which("llvm-spirv", path=oneapi.compiler().resolve().parent / "compiler"):
        return [translator, "--to-text"]
    raise Unavailable("there is no SPIR-V disassembler; install spirv-tools")
