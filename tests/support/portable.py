"""Compiles and runs portable source with the compiler and one backend's modules alone."""

from dataclasses import replace

import pytest

from kbuild import backends
from kbuild.backends.compiling import Options
from kbuild.core.dtypes import DTYPES
from kbuild.core.files import digest
from kbuild.core.manifest import EntryPoint, Variant
from kbuild.core.sources import Sources
from kbuild.graph.portable import compile_kernel
from kbuild.passes import verifier
from support import emulation
from support.native import Built, instance, local_arch, toolchain
from support.sampling import SLOW

RUNNING = [pytest.param(name, marks=[pytest.mark.gpu] * (name == "cuda")) for name in backends.BACKENDS]
"""Every backend, for `parametrize`. HIP and Metal are emulated, and one that lacks a driver skips."""
THREADED = [name for name, backend in backends.BACKENDS.items() if not backend.is_host]

NUMBERS = [name for name, dtype in DTYPES.items() if dtype.kind != "bool"]
"""The dtypes that `EVERY_ACCESS` takes: a bool has no atomic sum."""
EVERY_ACCESS_ARGS = "n: i32; step: T; x: in T[n]; y: out T[n]; totals: inout T[n]"
EVERY_ACCESS = """
const float limits[] = {0, INFINITY};
@kernel void k(const int n, const T step, const T *x, T *y, T *totals) {
  for (int g = 0; g < n; ++g; @outer) {
    @shared T stage[8];
    ACC most = 0;
    for (int t = 0; t < 8; ++t; @inner) {
      vstore(y + t * 8, vload<8>(x + t * 8));
      stage[t] = x[t] + step;
      most = max(most, (ACC)x[t]);
      if (n < 0) y[0] = t / (n * 0) + (t << 40) + limits[t] + FLT_MAX + NAN + (t < n) * (g > t);
    }
    while (most > 1) {
      for (int t = 0; t < 8; ++t; @inner) { @atomic stage[t / 2] += 1; @atomic totals[t] += stage[7]; }
      most -= stage[0];
    }
    const float v = most;
    y[g] = sin(v) + tan(v) + pow(v, v) + erf(v) + log(v) + tanh(v) + fmod(v, 3) + remainder(v, 3) + isnan(v);
  }
}"""
"""For compilers to validate. It is not meant to run."""


def variant(args, bound=None, **fields):
    """`args` is written as in a spec, with `;` between them."""
    return instance(args, group=bound, **fields)


def emit(backend, text, inst, *, path="k.okl", entry="k", plain=False, arch=None):
    """`inst` is an Instance, or its `args`."""
    inst = variant(inst) if isinstance(inst, str) else inst
    if backend in SLOW:  # which compile many together
        inst = replace(inst, name=f"{inst.name}_{digest(text, repr(inst), entry)[:8]}")
    emitter = backends.get(backend).portable()
    arch = arch or (local_arch(backend) if backend == "cuda" else "")
    machine = emitter.machine(arch)
    program = compile_kernel(path, text, entry, inst, machine, Sources(), plain=plain, after=verifier())
    return emitter.emit(program, inst, arch)


def compile_units(backend, units):
    """A `Built` for each emitted unit, from as few runs of the compiler as the backend allows."""
    if backend in emulation.LANGUAGES:
        return emulation.compile_units(backend, units)
    if len(units) > 1 and not units[0].shareable:
        return [built for unit in units for built in compile_units(backend, [unit])]
    arch = local_arch(backend)
    compiled = backends.get(backend).compiler().compile(toolchain(backend), units, Options(arch))
    infos = backends.get(backend).inspector().inspect(compiled, units, arch)
    target = f"{backend}:{arch}".rstrip(":")
    results = []
    for unit in units:
        own = {entry.name: infos[entry.name] for entry in unit.entries}
        record = Variant(unit.entries[0].name, unit.entries[0].name, target, {}, {}, {}, "built")
        points = tuple(EntryPoint(name, info) for name, info in own.items())
        record = replace(record, features=unit.features, plan=unit.plan, entry_points=points)
        results.append(Built(backend, unit, compiled, own, record))
    return results


def build(backend, text, inst, **options):
    """`build(...).run(n=3, x=array)` runs the kernel on copies of the arrays, and returns them by name."""
    return compile_units(backend, [emit(backend, text, inst, **options)])[0]
