"""Runs HIP and Metal source on the CPU, through the thin headers in emulated/. This checks logic only."""

import re
import shutil
import struct
import subprocess
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.devices import packing, shared_library
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.runtime.schedules import resolve

HEADERS = Path(__file__).with_name("emulated")
LANGUAGES = {"hip": "hip.h", "metal": "metal_stdlib"}
METAL_ATTRIBUTES = {
    "thread_position_in_threadgroup": "emulated::thread",
    "threadgroup_position_in_grid": "emulated::group",
    "threadgroups_per_grid": "emulated::groups",
}
# A macro cannot tell a variable in threadgroup memory from a pointer to it.
THREADGROUP_VARIABLE = re.compile(r"^( +)threadgroup (?=[^*\n]*;$)", re.MULTILINE)
load = cache(shared_library.load)


@dataclass
class Emulated:
    unit: Emitted
    library: bytes

    def run(self, **values):
        """As `native.Built.run`."""
        arrays = {name: padded_copy(value) for name, value in values.items() if isinstance(value, np.ndarray)}
        params = self.unit.plan.params
        for dispatch in resolve(
            self.unit.plan, {n: v for n, v in values.items() if n not in arrays}
        ).dispatches:
            named = dispatch.scalars | {name: array.ctypes.data for name, array in arrays.items()}
            packed = struct.pack(packing.struct_codes(params), *(named[param.name] for param in params))
            shape = struct.pack("6I", *dispatch.grid, *dispatch.group)
            assert load(self.library)[f"run_{dispatch.entry}"](packed, shape), "a barrier diverges"
        return arrays


def padded_copy(array):
    copy = np.zeros(array.size + 4, array.dtype)[: array.size].reshape(array.shape)
    copy[...] = array
    return copy


def runners(unit):
    types = ["emulated::pointer" if one.kind != "scalar" else C_TYPES[one.dtype] for one in unit.plan.params]
    fields = "".join(f"{type} p{index}; " for index, type in enumerate(types))
    arguments = [f"args->p{index}" for index in range(len(types))]
    attributes = dict.fromkeys(re.findall(r"\[\[(\w+)\]\]", unit.text))
    arguments += [METAL_ATTRIBUTES[attribute] for attribute in attributes]
    has_barriers = int(bool(re.search(r"__syncthreads|__shfl|threadgroup_barrier", unit.text)))
    for entry in unit.entries:
        yield f"""
static void call_{entry.name}(const void *packed) {{
  const struct parameters {{ {fields}}} *args = (const parameters *)packed;
  {entry.name}({", ".join(arguments)});
}}
extern "C" int run_{entry.name}(const void *packed, const emulated::uint3 *shape) {{
  return emulated::launch(call_{entry.name}, packed, shape, {has_barriers});
}}"""


def compile_units(backend, units, more_flags=()):
    if shutil.which("g++") is None:
        pytest.skip("there is no C++ compiler, g++")
    texts = [THREADGROUP_VARIABLE.sub(r"\1static ", unit.text) for unit in units]
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "emulated.cpp"), Path(folder, "emulated.so")
        source.write_text("\n".join([*texts, *(runner for unit in units for runner in runners(unit))]))
        flags = ["-std=c++17", "-w", "-shared", "-fPIC", "-fno-gnu-unique", "-fno-semantic-interposition"]
        flags += [f"-I{HEADERS}", "-include", LANGUAGES[backend], *more_flags]
        subprocess.run(["g++", *flags, source, "-o", library], check=True)
        binary = library.read_bytes()
    return [Emulated(unit, binary) for unit in units]
