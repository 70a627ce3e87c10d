"""What `kbuild info` says of each shipped CUDA variant, beside what the driver says."""

import ctypes
import math
import shutil

import pytest
from support.projects import REPOSITORY, need

from kbuild.core import plan as plans
from kbuild.core.evaluate import evaluate
from kbuild.core.folder import BuildFolder

pytestmark = pytest.mark.gpu


def drivers_answers(cupy, binary, launch):
    module = cupy.RawModule(path=str(binary))
    function, dynamic = module.get_function(launch.entry), evaluate(launch.shared_bytes, {})
    function.max_dynamic_shared_size_bytes = max(dynamic, 1)
    threads, groups = math.prod(evaluate(axis, {}) for axis in launch.group), ctypes.c_int()
    status = ctypes.CDLL("libcuda.so.1").cuOccupancyMaxActiveBlocksPerMultiprocessor(
        ctypes.byref(groups), ctypes.c_void_p(function.kernel.ptr), threads, ctypes.c_size_t(dynamic)
    )
    assert status == 0
    most = cupy.cuda.Device().attributes["MaxThreadsPerMultiProcessor"]
    occupancy = groups.value * -(-threads // 32) * 32 / most
    return (
        function.num_regs,
        function.shared_size_bytes + dynamic,
        function.local_size_bytes,
        pytest.approx(occupancy, abs=1e-4),
    )


def test_the_figures_equal_the_drivers_on_a_first_build_and_with_our_cache_emptied(project):
    need("cuda")
    cupy = pytest.importorskip("cupy")
    shutil.copytree(REPOSITORY / "specs", project.specs)
    project.env = {"KBUILD_CACHE_DIR": str(project.root / "cache")}
    for _ in range(2):
        result = project.build(targets=["cuda"], probe=False)
        assert result["compiled"] == result["statuses"]["built"] > 100
        folder = BuildFolder(project.build_dir)
        for variant in (
            one for kernel in folder.index.kernels.values() for one in folder.record(kernel).variants
        ):
            launches = {
                one.entry: one for one in plans.walk(variant.plan.steps) if isinstance(one, plans.Launch)
            }
            for entry in variant.entry_points:
                info = entry.info
                ours = (
                    info.registers,
                    info.shared_memory.total_bytes,
                    info.functions[0].local_memory_bytes,
                    info.occupancy,
                )
                assert ours == drivers_answers(cupy, folder.path / variant.binary, launches[entry.name]), (
                    entry.name
                )
        project.kbuild("cache", "clear")
        shutil.rmtree(project.build_dir)
