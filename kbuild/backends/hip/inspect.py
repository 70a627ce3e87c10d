"""What HIP entry points use, from the code object's own metadata. None of it needs a GPU."""

import math
import struct
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import msgpack

from kbuild.backends.compiling import Compiled
from kbuild.backends.emitting import Emitted, EmittedEntry
from kbuild.backends.hip import archs, disassembler
from kbuild.backends.shared.compilers import call_graph, elf, mangling
from kbuild.backends.shared.compilers.limits import GroupLimits
from kbuild.core.errors import CompileError
from kbuild.core.info import ConstantVariable, Info
from kbuild.core.plan import Copy

REGISTER_BYTES = 4
_NT_AMDGPU_METADATA = 32
# `s_add_u32 sN, sN, literal` with its registers masked out. Code adds a callee's distance to its own address.
_ADD_LITERAL, _ADD_LITERAL_MASK = 0x8000FF00, 0xFF80FF00


def _metadata(binary: bytes) -> Any:
    note = elf.note(binary, b"AMDGPU", _NT_AMDGPU_METADATA)
    if note is None:
        raise CompileError("the code object has no AMDGPU metadata; do the compiler flags ask for bitcode?")
    return msgpack.unpackb(note)


def _calls(functions: dict[str, elf.Function]) -> dict[str, set[str]]:
    by_address = {function.address: name for name, function in functions.items()}
    calls: dict[str, set[str]] = {name: set() for name in functions}
    for name, function in functions.items():
        words = [word for (word,) in struct.iter_unpack("<I", function.code)]
        for index, (word, distance) in enumerate(pairwise(words)):
            if word & _ADD_LITERAL_MASK == _ADD_LITERAL:
                target = (function.address + REGISTER_BYTES * index + distance) % 2**32
                calls[name].update([by_address[target]] if target in by_address else [])
    return calls


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    kernels = {kernel[".name"]: kernel for kernel in _metadata(compiled.binary)["amdhsa.kernels"]}
    code = elf.functions(compiled.binary)
    calls, infos = _calls(code), {}
    filled = {step.array for unit in units for step in unit.plan.steps if isinstance(step, Copy)}
    constants = tuple(
        ConstantVariable(name, symbol, size)
        for symbol, size in elf.exported_variable_sizes(compiled.binary).items()
        if (name := mangling.variable_name(symbol)) in filled
    )
    for entry in (entry for unit in units for entry in unit.entries):
        if entry.name not in kernels:
            raise CompileError(f"the compiled source has no kernel {entry.name}; does a macro hide it?")
        kernel = kernels[entry.name]
        # This covers the callees' frames too, so they have no figure of their own.
        stack = None if kernel.get(".uses_dynamic_stack") else kernel[".private_segment_fixed_size"]
        info = Info(
            registers=kernel[".vgpr_count"],
            spill_bytes=REGISTER_BYTES * kernel.get(".vgpr_spill_count", 0),
            binary_bytes=sum(len(code[name].code) for name in call_graph.reachable(calls, entry.name)),
            shared_memory=entry.shared_memory(kernel[".group_segment_fixed_size"]),
            functions=call_graph.describe(calls, entry.name, {entry.name: stack}, mangling.function_name),
            constants=constants,
        )
        infos[entry.name] = _with_occupancy(info, entry, kernel, archs.UNITS.get(arch))
    return infos


def _with_occupancy(info: Info, entry: EmittedEntry, kernel: Any, unit: archs.ComputeUnit | None) -> Info:
    if unit is None or info.shared_bytes is None or kernel[".wavefront_size"] != unit.wave_threads:
        return info
    occupancy = archs.occupancy(unit, kernel[".vgpr_count"], kernel[".sgpr_count"], info.shared_bytes)
    bound = kernel[".max_flat_workgroup_size"]
    # A group that is sized at run time is taken at its bound.
    return occupancy.added_to(info, math.prod(entry.group) if entry.group else bound, bound)


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    if arch in archs.UNITS:
        most = archs.MAX_GROUP_THREADS
        GroupLimits(arch, most, (most,) * 3, archs.UNITS[arch].max_group_shared_bytes).check(unit, infos)


def disassemble(binary: bytes, entry: str) -> str:
    code, isa = elf.functions(binary), _metadata(binary)["amdhsa.target"]
    reached = [name for name in call_graph.reachable(_calls(code), entry) if name in code]
    return "\n".join(f"{name}:\n{disassembler.listing(isa, code[name])}" for name in reached)
