import os
from pathlib import Path

import pytest
from support import declared, sampling
from support.projects import Project

# JAX would otherwise take most of the GPU's memory from the other tests.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# They start first, so that the workers finish together.
SLOWEST_FILES = (
    "library/test_shipped_specs.py",
    "fleet/test_fleet.py",
    "cli/test_docs.py",
    "library/test_llm.py",
    "tensor/test_generated_programs.py",
    "gradients/test_torch.py",
    "probe/test_hard_inputs.py",
    "portable/test_types.py",
    "library/test_declarative.py",
    "graph/test_survival.py",
    "probe/test_tuning.py",
    "portable/test_generated_kernels.py",
    "portable/test_reductions.py",
    "tensor/test_unusual_programs.py",
    "tensor/test_language.py",
    "graph/test_keys.py",
    "probe/test_no_false_alarms.py",
    "sanitize/test_command.py",
    "runtime/test_torch_tracing.py",
    "graph/test_equal_builds.py",
)


def pytest_configure(config):
    config.addinivalue_line("markers", "slow_on(*backends): runs on these only with KBUILD_TEST_ALL")
    config.addinivalue_line("markers", "thorough: runs only with KBUILD_TEST_ALL")
    config.option.loadscopereorder = False  # xdist would start the files with the most tests first


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    left_out = sampling.left_out(items)
    config.hook.pytest_deselected(items=list(left_out))
    places = {Path(__file__).parent / name: place for place, name in enumerate(SLOWEST_FILES)}
    kept = (item for item in items if item not in left_out)
    items[:] = sorted(kept, key=lambda item: places.get(item.path, len(places)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Where every driver was installed, as in CI, only the lack of a GPU excuses a test."""
    report = yield
    if report.skipped and os.environ.get("KBUILD_FORBID_SKIPS") and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"it skipped, and needs no GPU: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session")
def common_folder(tmp_path_factory, worker_id):
    """The same for all the workers of a run."""
    base = tmp_path_factory.getbasetemp()
    return (base if worker_id == "master" else base.parent) / "common"


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory, common_folder):
    """The probes are compiled and the peaks measured once a run. Each worker has the cache's lock to itself,
    or its builds would wait for all that another times."""
    cache = tmp_path_factory.mktemp("cache", numbered=False)
    for name in ("content", "peaks"):
        (common_folder / name).mkdir(parents=True, exist_ok=True)
        (cache / name).symlink_to(common_folder / name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KBUILD_CACHE_DIR", str(cache))
        # Or else each of the many commands that tests run would compile kbuild's own source again.
        patch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
        # Otherwise PoCL compiles each kernel again for the shape of each launch.
        patch.setenv("POCL_WORK_GROUP_SPECIALIZATION", "0")
        yield


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Where a framework's arrays are."""
    return request.param


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture
def compiled(request, backend, common_folder):
    """The kernel that the test declares with `support.declared.kernel`."""
    return declared.built_for(request.node, common_folder)
