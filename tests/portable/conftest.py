"""Builds the kernels of all these tests in one go, on the backends whose compilers take seconds to start.

Before the first test on such a backend, each is rehearsed with a stand-in that only notes what it builds.
A kernel that the rehearsal misses is built when its test asks for it.
"""

import inspect
import pickle
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from support import portable

from kbuild import backends
from kbuild.core import files
from kbuild.core.errors import Error


class StandIn:
    def run(self, **values):
        return values


def parameters_of(item):
    return getattr(getattr(item, "callspec", None), "params", {})


def rehearse(items):
    units = {}

    def note(backend, wanted):
        units.update({unit.text: unit for unit in wanted})
        return [StandIn()] * len(wanted)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(portable, "compile_now", note)
        for check in ("assert_array_equal", "assert_allclose"):
            patch.setattr(np.testing, check, lambda *arguments, **options: None)
        for item in items:
            # A fixture is None here, so a test that needs one builds first.
            arguments = dict.fromkeys(inspect.signature(item.obj).parameters) | parameters_of(item)
            with suppress(Exception, pytest.fail.Exception, pytest.skip.Exception):
                item.obj(**arguments)
    return list(units.values())


def compile_in_batches(backend, units):
    size = backends.get(backend).compiler().BATCH_SIZE
    batches = (units[start : start + size] for start in range(0, len(units), size))
    return [built for batch in batches for built in portable.compile_now(backend, batch)]


@cache
def prebuild(session, backend):
    here = [item for item in session.items if item.path.is_relative_to(Path(__file__).parent)]
    units = rehearse(item for item in here if parameters_of(item).get("backend") == backend)
    # The workers of a parallel run share the result.
    path = files.cache_dir() / f"prebuilt-{backend}-{files.digest(*(unit.text for unit in units))}"
    path.parent.mkdir(parents=True, exist_ok=True)
    with files.locked(path.with_suffix(".lock")), suppress(Error, pytest.skip.Exception):
        if units and not path.exists():
            files.write(path, pickle.dumps(compile_in_batches(backend, units)))
    if path.exists():
        portable.prebuilt.update({(backend, one.unit.text): one for one in pickle.loads(path.read_bytes())})


@pytest.fixture(autouse=True)
def kernels_are_prebuilt(request):
    if (backend := parameters_of(request.node).get("backend")) in portable.SLOW_TO_START:
        prebuild(request.session, backend)


def pytest_collection_modifyitems(items):
    """Metal has no f64. That it says so is tested with the backend."""
    lacking = {"backend": "metal", "dtype": "f64"}.items()
    items[:] = [item for item in items if not lacking <= parameters_of(item).items()]
