"""The slow toolchains meet a few of the cases that cpu and wgpu meet. KBUILD_TEST_ALL=1 gives them all."""

import os

import pytest

from kbuild import backends

RUNS_ALL = bool(os.environ.get("KBUILD_TEST_ALL"))
SLOW = ("opencl", "hip", "sycl", "metal")
"""Their compilers, or the ones that emulate them, take long to start and long over each kernel."""
# SYCL's compiler takes ten seconds to start. The generated kernels, and its own tests, cover its printer.
WITHOUT_SYCL = (
    "test_types",
    "test_reductions",
    "test_races",
    "test_generated_programs",
    "test_approximations",
    "test_language",
    "test_c_semantics",
    "test_narrow_floats",
    "test_unusual_programs",
    "test_arithmetic",
    "test_pipeline",
    "test_cache_hint",
)

representative = pytest.mark.slow_on()
"""For a test that runs on every backend, in a file whose others are marked `slow_on` some."""


def is_sampled(backend):
    return backend in SLOW and not RUNS_ALL


def few(backend, items, count):
    """The last, and others evenly spread from the first."""
    items = list(items)
    if not is_sampled(backend) or len(items) <= count:
        return items
    return [items[at * (len(items) - 1) // (count - 1)] for at in range(count - 1)] + items[-1:]


def parameters_of(item):
    return getattr(getattr(item, "callspec", None), "params", {})


def _backend_of(item):
    names = (value for value in parameters_of(item).values() if isinstance(value, str))
    return next((name for name in names if name in backends.BACKENDS), None)


def _covering(items):
    """As few as have between them each value of each parameter."""
    values = {item: {(name, repr(value)) for name, value in parameters_of(item).items()} for item in items}
    unmet = set().union(*values.values())
    while unmet:
        yield (best := max(items, key=lambda item: len(values[item] & unmet)))
        unmet -= values[best]


def left_out(items):
    """The `thorough`, those `slow_on` their backend, and the repetitive among those that declare a kernel."""
    found, declaring = set(), {}
    for item in items:
        if item.get_closest_marker("thorough") and not RUNS_ALL:
            found.add(item)
        elif is_sampled(backend := _backend_of(item)):
            marker = item.get_closest_marker("slow_on")
            if (marker and backend in marker.args) or (backend == "sycl" and item.path.stem in WITHOUT_SYCL):
                found.add(item)
            elif item.get_closest_marker("kernel"):
                declaring.setdefault((item.function, backend), []).append(item)
    return found.union(*(set(own).difference(_covering(own)) for own in declaring.values()))
