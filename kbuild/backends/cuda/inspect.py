"""What CUDA entry points use, from the compiler's reports. None of it needs a GPU."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from kbuild.backends.compiling import Compiled
from kbuild.backends.cuda import archs, occupancy, reports, toolkit
from kbuild.backends.emitting import Emitted, EmittedEntry, OverLimit, SharedVariable
from kbuild.backends.shared.compilers import call_graph, elf, limits, mangling, tools
from kbuild.core.dtypes import DTYPES, canonical_dtype
from kbuild.core.errors import CompileError, Unavailable
from kbuild.core.info import Allocation, ConstantVariable, Info
from kbuild.core.plan import Copy

_NARROW_FLOATS = {
    "__half": "f16",
    "__nv_bfloat16": "bf16",
    "__nv_fp8_e4m3": "f8e4m3",
    "__nv_fp8_e5m2": "f8e5m2",
}


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    batch = _Batch(compiled, arch)
    return {entry.name: batch.info(unit, entry) for unit in units for entry in unit.entries}


class _Batch:
    def __init__(self, compiled: Compiled, arch: str) -> None:
        self.functions = reports.read_ptx(compiled.reports["ptx"])
        self.assembled = reports.read_log(compiled.reports["log"])
        self.constants = reports.constant_variables(compiled.reports["ptx"])
        self.calls = {name: function.calls for name, function in self.functions.items()}
        self.code_bytes = elf.function_sizes(compiled.binary)
        self.multiprocessor = parsed.multiprocessor if (parsed := archs.parse(arch)) else None

    def info(self, unit: Emitted, entry: EmittedEntry) -> Info:
        if entry.name not in self.functions:
            raise CompileError(f"the compiled source has no kernel {entry.name}; does a macro hide it?")
        assembled = self.assembled.get(entry.name)
        allocations = self._allocations(unit, entry)
        # In PTX, local memory is not final: the driver's assembler may remove it or spill more.
        frames = assembled.frame_bytes if assembled else {}
        functions = call_graph.describe(self.calls, entry.name, frames, mangling.function_name)
        shared = replace(entry.shared_memory(self._static_shared_bytes(entry.name)), allocations=allocations)
        info = Info(shared_memory=shared, functions=functions, constants=self._constants(unit, entry.name))
        if assembled is None:
            return info
        # A group that is sized at run time is taken at its bound.
        bound = self.functions[entry.name].max_threads
        threads = math.prod(entry.group) if entry.group else bound
        info = replace(info, binary_bytes=self.code_bytes.get(entry.name))
        most = min(bound or archs.MAX_GROUP_THREADS, archs.MAX_GROUP_THREADS)
        return occupancy.with_usage(info, assembled, self.multiprocessor, threads, most)

    def _constants(self, unit: Emitted, entry: str) -> tuple[ConstantVariable, ...]:
        """Those that it reads, or that the plan fills."""
        reached = (name for name in call_graph.reachable(self.calls, entry) if name in self.functions)
        read = {symbol for name in reached for symbol in self.functions[name].constants}
        filled = {step.array for step in unit.plan.steps if isinstance(step, Copy)}
        return tuple(
            ConstantVariable(name, symbol, size, symbol in read, has_initializer)
            for symbol, (size, has_initializer) in self.constants.items()
            if (name := mangling.variable_name(symbol)) in filled or symbol in read
        )

    def _shared_variables(self, entry: str) -> dict[str, int | None]:
        reached = (name for name in call_graph.reachable(self.calls, entry) if name in self.functions)
        return {symbol: size for name in reached for symbol, size in self.functions[name].shared.items()}

    def _static_shared_bytes(self, entry: str) -> int:
        if entry in self.assembled:
            return self.assembled[entry].static_shared_bytes
        return sum(size or 0 for size in self._shared_variables(entry).values())

    def _allocations(self, unit: Emitted, entry: EmittedEntry) -> tuple[Allocation, ...]:
        variables = self._shared_variables(entry.name)
        # An emitter knows its own allocations by the user's names, even when they share one dynamic block.
        if entry.info.shared_memory.allocations or not variables:
            return entry.info.shared_memory.allocations
        allocations = [_allocation(unit, name, size) for name, size in variables.items() if size is not None]
        dynamic = [symbol for symbol, size in variables.items() if size is None]
        # All `extern __shared__` arrays are the same memory.
        if dynamic and entry.dynamic_shared_bytes:
            allocations.append(_allocation(unit, dynamic[0], entry.dynamic_shared_bytes))
        return tuple(allocations)


def _allocation(unit: Emitted, symbol: str, nbytes: int) -> Allocation:
    """The compiler tells a variable's bytes, and the source what they hold."""
    name, function = mangling.variable_name(symbol), mangling.function_name(symbol).rpartition("::")[2]
    named = [one for one in unit.shared_variables if one.name == name]
    elements = {_element(one, symbol) for one in [one for one in named if one.function == function] or named}
    element, size = elements.pop() if len(elements) == 1 else (None, None)
    return Allocation(name, element, nbytes // size if size and nbytes % size == 0 else None, nbytes)


def _element(variable: SharedVariable, symbol: str) -> tuple[str | None, int | None]:
    if variable.template_parameter is None:
        return variable.element, variable.element_bytes
    given = next(iter(mangling.template_arguments(symbol)[variable.template_parameter :]), None)
    dtype = given and (_NARROW_FLOATS.get(given) or canonical_dtype(given))
    return dtype or given, DTYPES[dtype].size_bytes if dtype else None


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    sm = archs.MULTIPROCESSORS.get(parsed.capability) if (parsed := archs.parse(arch)) else None
    shared_bytes = sm.max_group_shared_bytes if sm else limits.UNLIMITED
    limits.GroupLimits(arch, archs.MAX_GROUP_THREADS, archs.MAX_GROUP, shared_bytes).check(unit, infos)
    for entry, info in zip(unit.entries, infos, strict=True):
        if info.occupancy == 0 and entry.group and info.registers:
            threads, limit = math.prod(entry.group), occupancy.PARTITIONS * occupancy.PARTITION_REGISTERS
            message = f"{threads} threads of {info.registers} registers do not fit the {limit:,} of {arch}"
            raise OverLimit(message, "threads", threads)


def disassemble(binary: bytes, entry: str) -> str:
    if not binary.startswith(b"\x7fELF"):
        return binary.decode(errors="replace")
    nvdisasm = toolkit.find_program("nvdisasm")
    if nvdisasm is None:
        raise Unavailable("there is no nvdisasm; pip install nvidia-cuda-nvdisasm")
    sections = _listing(binary, nvdisasm).split("\n//---")
    return "".join(f"//---{one}\n" for one in sections if f" .text.{entry} " in one.partition("\n")[0])


@lru_cache(maxsize=1)
def _listing(binary: bytes, nvdisasm: str) -> str:
    """A cubin holds a whole batch, whose entry points are asked for one after another."""
    return tools.run_on(binary, ".cubin", nvdisasm, "--print-code")
