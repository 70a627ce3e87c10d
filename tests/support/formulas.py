"""Compiles every variant of a declarative spec in this process, and runs each between guard zones."""

import math
import struct
import tempfile
from contextlib import ExitStack, contextmanager
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kbuild import backends
from kbuild.backends.shared.devices import packing
from kbuild.core.dtypes import DTYPES
from kbuild.core.evaluate import evaluate
from kbuild.core.hardware import Target
from kbuild.core.plan import Require
from kbuild.core.sources import Sources
from kbuild.graph import check, declarative, emit
from kbuild.graph.python_files import PythonFiles
from kbuild.passes import verifier
from kbuild.runtime.schedules import resolve
from kbuild.spec import variants
from kbuild.tensor.schedules import lowering
from support import emulation, portable
from support.native import device, local_arch, to_device, to_host

# A multiple of what wgpu asks of a binding's offset.
GUARD_BYTES = 512
# Large as a number of any type, and not NaN, which `fmax` would pass over.
POISON = 0x5A


def read(text):
    return read_all(text)[0]


def read_all(text):
    """With the kernels that `gradients` adds."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.yaml").write_text(text)
        project = check.read_specs([Path(folder)], (), PythonFiles())
        project.raise_errors(*check.check_bodies(project.kernels))
    return project.kernels


def program_of(kernel, **fields):
    body = kernel.implementations[0].body
    case = declarative.case_of(body, variants.expand(kernel, [0])[0], **fields)
    return declarative.program_of(kernel.signature, body, case)


def plan_of(kernel, *, narrow=False):
    case = declarative.case_of(kernel.implementations[0].body, variants.expand(kernel, [0])[0])
    return lowering.plan_for(program_of(kernel), kernel.signature, case, narrow=narrow)


def target_of(backend):
    return Target(backend, local_arch(backend) if backend in ("cpu", "cuda") else "")


def machine_of(backend):
    return backends.get(backend).portable().machine(target_of(backend).arch)


def emit_variants(kernel, backend, pick=list, *, for_views=False):
    body, target = kernel.implementations[0].body, target_of(backend)
    choices = variants.expand(kernel, [0], propose=declarative.proposer(kernel, machine_of(backend)))
    if for_views:
        choices = list(
            variants.for_views(kernel, choices, declarative.view_proposer(kernel, machine_of(backend)))
        )
    return {
        choice.name: emit.emit(kernel.signature, body, choice, target, Sources(), after=verifier())
        for choice in pick(choices)
    }


class Loaded(NamedTuple):
    built: object
    module: object
    """None where the backend is emulated."""


def compile_variants(backend, units):
    """By name, as `units` are."""
    modules, loaded = {}, {}
    for name, built in zip(units, portable.compile_units(backend, list(units.values())), strict=True):
        if backend in emulation.LANGUAGES:
            loaded[name] = Loaded(built, None)
            continue
        if (binary := built.compiled.binary) not in modules:
            modules[binary] = device(backend).load(built.variant, binary)
        loaded[name] = Loaded(built, modules[binary])
    return loaded


def takes(unit, values):
    opening = takewhile(lambda step: isinstance(step, Require), unit.plan.steps)
    return all(evaluate(step.condition, values) for step in opening)


def threads(unit, values):
    dispatches = resolve(unit.plan, values).dispatches
    return sum(math.prod(one.grid) * math.prod(one.group) for one in dispatches)


def poisoned(shape, dtype):
    return np.full(math.prod(shape) * dtype.itemsize, POISON, np.uint8).view(dtype).reshape(shape)


def run_on_views(loaded, arrays, placement):
    """As `run`, with the arrays laid out as the probe would."""
    blocks, starts = dict(arrays), {}
    for name, one in placement.placed.items():
        blocks[name], starts[name] = (
            poisoned((one.count,), arrays[name].dtype),
            one.start * arrays[name].itemsize,
        )
        one.within(_bits(blocks[name]))[...] = _bits(arrays[name]).reshape(one.shape)
    after = run(loaded, blocks, placement.values, starts)
    for name, one in placement.placed.items():
        elements = one.within(_bits(after[name])).copy()
        one.within(_bits(blocks[name]))[...] = elements
        assert blocks[name].tobytes() == after[name].tobytes(), f"it writes between the elements of '{name}'"
        after[name] = elements.view(arrays[name].dtype).reshape(arrays[name].shape)
    return after


def _bits(array):
    return array.view(f"u{array.itemsize}")


def run(loaded, arrays, values, starts=None):
    """The arrays after a run on copies of them. A write beside any array, scratch included, fails."""
    built, module = loaded
    schedule = resolve(built.unit.plan, values)
    assert not schedule.fills
    contents = {name: array.reshape(-1).view(np.uint8) for name, array in arrays.items()}
    contents |= {name: np.full(count, POISON, np.uint8) for name, count in schedule.scratch_bytes.items()}
    guarded = {
        name: np.pad(one, (GUARD_BYTES, GUARD_BYTES + -one.size % 16), constant_values=POISON)
        for name, one in contents.items()
    }
    starts = {name: GUARD_BYTES + (starts or {}).get(name, 0) for name in contents}
    if module is None:
        _emulate(built, schedule, guarded, starts)
    else:
        _launch(built, module, schedule, guarded, starts, {name: one.size for name, one in contents.items()})
    for name, one in contents.items():
        before, contents[name], after = np.split(guarded[name], [GUARD_BYTES, GUARD_BYTES + one.size])
        assert (before == POISON).all(), f"it writes before '{name}'"
        assert (after == POISON).all(), f"it writes after '{name}'"
    return {name: contents[name].view(array.dtype).reshape(array.shape) for name, array in arrays.items()}


def _emulate(built, schedule, guarded, starts):
    params = built.unit.plan.params
    for dispatch in schedule.dispatches:
        named = dispatch.scalars | {name: one.ctypes.data + starts[name] for name, one in guarded.items()}
        packed = struct.pack(packing.struct_codes(params), *(named[param.name] for param in params))
        shape = struct.pack("6I", *dispatch.grid, *dispatch.group)
        assert emulation.load(built.library)[f"run_{dispatch.entry}"](packed, shape), "a barrier diverges"


def _launch(built, module, schedule, guarded, starts, lengths):
    dev = device(built.backend)
    with ExitStack() as stack:
        buffers = {name: to_device(dev, one) for name, one in guarded.items()}
        for buffer in buffers.values():
            stack.callback(dev.free, buffer)
        views = {name: dev.argument(one.view(starts[name], lengths[name])) for name, one in buffers.items()}
        for dispatch in schedule.dispatches:
            named = dispatch.scalars | views
            dev.launcher(module, built.variant, dispatch)(
                [named[one.name] for one in built.unit.plan.params], 0
            )
        guarded.update({name: to_host(dev, buffer) for name, buffer in buffers.items()})


def differences(got, wanted):
    """Which elements differ by more than rounding explains."""
    dtype = next(one for one in DTYPES.values() if one.numpy() == got.dtype)
    if not dtype.is_float:
        return got.view(np.uint8) != wanted if got.dtype == bool else got != wanted
    with np.errstate(all="ignore"):
        got, wanted = got.astype(float), wanted.astype(float)
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
        room = (
            max(2.0**-dtype.format.mantissa_bits, 2e-5) * np.abs(wanted)
            + 2e-6 * largest
            + dtype.format.decode(1)
        )
        return ~(
            (got == wanted)
            | (np.isfinite(wanted) & (np.abs(got - wanted) <= room))
            | (np.isnan(got) & np.isnan(wanted))
        )


@contextmanager
def blaming(note):
    try:
        yield
    except Exception as error:
        error.add_note(note)
        raise


def assert_alike(got, wanted, excuses=()):
    """`excuses` are the outputs with other roundings. Where they differ, nothing can be said."""
    wrong = {name: differences(got[name], array) for name, array in wanted.items()}
    for other in excuses if any(map(np.any, wrong.values())) else ():
        wrong = {name: own & ~differences(other[name], wanted[name]) for name, own in wrong.items()}
    for name, own in wrong.items():
        for place in map(tuple, np.argwhere(own)[:1].tolist()):
            raise AssertionError(
                f"{name}{list(place)} is {got[name][place]}, not {wanted[name][place]}; "
                f"{own.sum()} of {own.size} differ"
            )
