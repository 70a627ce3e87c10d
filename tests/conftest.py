import pytest
from project_kit import Project


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory, worker_id):
    """One cache for the whole run, so that the probes are compiled and the peaks measured once."""
    base = tmp_path_factory.getbasetemp()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBUILD_CACHE_DIR", str((base if worker_id == "master" else base.parent) / "cache"))
        yield


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
