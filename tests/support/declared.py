"""Kernels that tests declare, so that those of one file can be compiled in one go.

    @kernel("... @tile($size, @outer, @inner) ...", "n: i32; y: out i32[n]")
    @pytest.mark.parametrize("size", [4, 8])
    @pytest.mark.parametrize("backend", RUNNING)
    def test_something(compiled, size): ...

The fixture `compiled` is that kernel, built for the test's `backend`.
"""

from contextlib import suppress
from functools import cache
from string import Template
from subprocess import CalledProcessError

import pytest

from kbuild import backends
from kbuild.core.errors import Error
from support.portable import SLOW_TO_START, compile_units, emit, variant


def kernel(text, args, **fields):
    """`args` and `fields` are `variant`'s. In any string, `$name` stands for that parameter of the test."""
    return pytest.mark.kernel(text=text, args=args, **fields)


def parameters_of(item):
    return getattr(getattr(item, "callspec", None), "params", {})


def unit_of(item):
    parameters = parameters_of(item)
    fields = {
        name: Template(value).substitute(parameters) if isinstance(value, str) else value
        for name, value in item.get_closest_marker("kernel").kwargs.items()
    }
    return emit(parameters["backend"], fields.pop("text"), variant(**fields))


@cache
def built_together(session, path, backend):
    """By source text. A kernel at fault is left out with its batch, so that only its own test fails."""
    units, by_text = {}, {}
    for item in session.items:
        is_here = item.path == path and parameters_of(item).get("backend") == backend
        if is_here and item.get_closest_marker("kernel"):
            with suppress(Exception):
                unit = unit_of(item)
                units[unit.text] = unit
    texts, size = list(units), backends.get(backend).compiler().BATCH_SIZE
    for batch in (texts[start : start + size] for start in range(0, len(texts), size)):
        with suppress(Error, CalledProcessError):
            by_text.update(zip(batch, compile_units(backend, [units[text] for text in batch]), strict=True))
    return by_text


def built_for(item):
    backend, unit = parameters_of(item)["backend"], unit_of(item)
    together = built_together(item.session, item.path, backend) if backend in SLOW_TO_START else {}
    return together.get(unit.text) or compile_units(backend, [unit])[0]
