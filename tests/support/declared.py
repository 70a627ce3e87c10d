"""Kernels that tests declare, so that the slow compilers can take many in one go.

    @kernel("... @tile($size, @outer, @inner) ...", "n: i32; y: out i32[n]")
    @pytest.mark.parametrize("size", [4, 8])
    @pytest.mark.parametrize("backend", RUNNING)
    def test_something(compiled, size): ...

The fixture `compiled` is that kernel, built for the test's `backend`.
"""

import pickle
from contextlib import suppress
from functools import cache
from string import Template
from subprocess import CalledProcessError

import pytest

from kbuild import backends
from kbuild.core import files
from kbuild.core.errors import Error
from support.portable import compile_units, emit, variant
from support.sampling import SLOW, parameters_of

# A worker may have to wait for another to compile this many.
MOST_IN_A_BATCH = 64


def kernel(text, args, **fields):
    """`args` and `fields` are `variant`'s. In any string, `$name` stands for that parameter of the test."""
    return pytest.mark.kernel(text=text, args=args, **fields)


def fields_of(item):
    return {
        name: Template(value).substitute(parameters_of(item)) if isinstance(value, str) else value
        for name, value in item.get_closest_marker("kernel").kwargs.items()
    }


def unit_of(item):
    fields = fields_of(item)
    return emit(parameters_of(item)["backend"], fields.pop("text"), variant(**fields))


@cache
def batches(session, backend):
    """For each test of the run, those that it is compiled with. Every worker finds the same."""
    by_kernel = {}
    for item in session.items:
        if parameters_of(item).get("backend") == backend and item.get_closest_marker("kernel"):
            by_kernel.setdefault(repr(fields_of(item)), []).append(item)
    groups = list(by_kernel.values())
    size = min(backends.get(backend).compiler().BATCH_SIZE, MOST_IN_A_BATCH)
    parts = [groups[start : start + size] for start in range(0, len(groups), size)]
    return {item: tuple(own[0] for own in part) for part in parts for group in part for item in group}


def compile_together(backend, items):
    """By source text. A kernel at fault is left out with its batch, so that only its own test fails."""
    units = {}
    for item in items:
        with suppress(Exception):
            unit = unit_of(item)
            units[unit.text] = unit
    with suppress(Error, CalledProcessError):
        return dict(zip(units, compile_units(backend, list(units.values())), strict=True)) if units else {}
    return {}


@cache
def built_once(backend, items, folder):
    path = folder / "declared" / files.digest(items[0].nodeid)
    with files.locked(path.with_suffix(".lock")):
        if not path.exists():
            files.write(path, pickle.dumps(compile_together(backend, items)))
    return pickle.loads(path.read_bytes())


def built_for(item, folder):
    """Through `folder`, the workers of a run share what they compile."""
    backend, unit = parameters_of(item)["backend"], unit_of(item)
    together = built_once(backend, batches(item.session, backend)[item], folder) if backend in SLOW else {}
    return together.get(unit.text) or compile_units(backend, [unit])[0]
