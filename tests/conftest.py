import os

import pytest
from support import declared
from support.projects import Project


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where every driver was installed, as in CI, only the lack of a GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("KBUILD_FORBID_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"it skipped, and needs no GPU: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory, worker_id):
    """One cache for the whole run, so that the probes are compiled and the peaks measured once."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBUILD_CACHE_DIR", str((base if worker_id == "master" else base.parent) / "cache"))
        # Or else each of the many commands that tests run would compile kbuild's own source again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # Otherwise PoCL compiles each kernel again for the shape of each launch.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def compiled(request, backend):
    """The kernel that the test declares with `support.declared.kernel`."""
    return declared.built_for(request.node)
