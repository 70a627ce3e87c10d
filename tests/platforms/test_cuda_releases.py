"""CUDA 12 beside CUDA 13, with real compilers and a mock driver."""

import locale
import os
import shutil
import sys
from types import SimpleNamespace

import pytest
from support import portable
from support.exports import mock_cuda_driver
from support.native import emit, instance
from support.platforms import installed
from support.projects import DOUBLE, REPOSITORY, need

from kbuild.backends.compiling import Options
from kbuild.backends.cuda import compile, inspect, toolkit
from kbuild.core.errors import CompileError, Unsupported

NON_FINITE = """
const T limits[] = {0, INFINITY, -INFINITY, NAN};
@kernel void k(const T *x, T *y, const int n) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) y[i] = x[i] < 0 ? (T)-INFINITY : limits[i % 4];
}"""
SURVEY = """
from kbuild.backends.survey import DEVICES, TOOLCHAIN, survey
print(survey({"cuda": (TOOLCHAIN, DEVICES)}))
"""


@pytest.fixture(scope="module")
def mock(tmp_path_factory):
    return mock_cuda_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(autouse=True)
def no_stated_toolkit(monkeypatch):
    need("cuda", to_run=False)
    for name in ("CUDA_HOME", "CUDA_PATH"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def only_wheels(monkeypatch):
    """A machine with no toolkit, whose Python has one folder of wheels."""
    monkeypatch.setattr(toolkit, "_installed", lambda: ())
    python = SimpleNamespace(path=[])
    monkeypatch.setattr(toolkit, "sys", python)
    return lambda name: python.path.append(installed(name))


def with_wheels(project, name):
    folders = [installed(name), os.environ.get("PYTHONPATH", "")]
    project.env["PYTHONPATH"] = os.pathsep.join(filter(None, map(str, folders)))


def on_gpu(project, mock, capability, driver):
    project.write("k.yaml", DOUBLE)
    project.env |= {"LD_LIBRARY_PATH": str(mock), "MOCK_CAPABILITY": capability, "MOCK_DRIVER": driver}


def laid_out_as_toolkit(folder, *parts):
    """The CUDA 12 wheels, as NVIDIA's installer would place their files."""
    for part in parts:
        wheel = installed("cuda12") / "nvidia" / f"cuda_{part}"
        for theirs, ours in (("include", "include"), ("lib", "lib64")):
            for path in (wheel / theirs).glob("[!_]*"):
                (folder / ours).mkdir(parents=True, exist_ok=True)
                (folder / ours / path.name).symlink_to(path)
    return folder


def compile_with(header, arch="sm_80"):
    text = f"#include <{header}>\n__global__ void k(T *x, int n) {{ x[n] = 1; }}"
    unit = emit("cuda", text, instance("x: inout T[n]; n: i32"))
    return compile.compile(compile.find(), [unit], Options(arch))


def test_the_cuda12_extra_builds_what_cuda_13_dropped(project):
    with_wheels(project, "cuda12")
    shutil.copytree(REPOSITORY / "specs", project.specs)
    result = project.build("-k", "argmax", "-k", "scale", targets=["cuda:sm_70"], probe=False)
    assert list(result["statuses"]) == ["built"]
    assert all(one["info"]["registers"] > 0 for one in project.info())


@pytest.mark.parametrize("arch", ["sm_70", "sm_90a"])
def test_the_oldest_nvrtc_compiles_portable_source(only_wheels, arch):
    only_wheels("cuda12.1")
    cases = [(portable.EVERY_ACCESS, portable.EVERY_ACCESS_ARGS, one) for one in ("f16", "bf16", "f8e4m3")]
    cases.append((NON_FINITE, "x: in T[n]; y: out T[n]; n: i32", "f64"))
    variants = [(text, portable.variant(args, dtype=dtype)) for text, args, dtype in cases]
    units = [portable.emit("cuda", text, variant, arch=arch) for text, variant in variants]
    compiled = compile.compile(toolchain := compile.find(), units, Options(arch))
    assert toolchain.description == "NVRTC 12.1"
    assert all(info.registers for info in inspect.inspect(compiled, units, arch).values())


def test_the_oldest_nvrtc_leaves_the_locale_as_it_was(only_wheels):
    only_wheels("cuda12.1")
    before = locale.getencoding()
    compile_with("cuda_fp16.h")
    assert locale.getencoding() == before


def test_the_cuda12_extra_has_the_headers_that_kernels_include(only_wheels):
    only_wheels("cuda12")
    for header in ("mma.h", "cuda_bf16.h", "cub/block/block_reduce.cuh"):
        assert compile_with(header, "sm_70").binary


def test_a_driver_that_is_too_old_stops_the_build_with_the_fix(project, mock):
    on_gpu(project, mock, "80", "12040")
    for target, probe in [("cuda", False), ("cuda:sm_80", True)]:
        (error,) = project.build(targets=[target], probe=probe, status=2)["errors"]
        assert "has CUDA 12.4" in error and "pip install 'kbuild[cuda12]'" in error and "580" in error
    assert not list(project.build_dir.rglob("*.cubin"))
    assert "kbuild[cuda12]" in project.kbuild("devices").stdout

    project.write("kbuild.yaml", "targets: [cuda, cpu]")
    (note,) = project.build(targets=[], probe=False)["notes"]
    assert note.startswith("cuda is left out") and "kbuild[cuda12]" in note


def test_an_old_driver_does_not_stop_a_build_for_elsewhere_and_loading_that_gives_the_fix(project, mock):
    on_gpu(project, mock, "80", "12040")
    assert project.build(targets=["cuda:sm_80"], probe=False)["statuses"] == {"built": 2}
    project.env["MOCK_CUBIN"] = "200"
    call = "import kbuild, numpy; kbuild.load('build')['double_it'](numpy.zeros(8, 'f4'))"
    assert "pip install 'kbuild[cuda12]'" in project.run([sys.executable, "-c", call], status=1).stderr


def test_a_gpu_that_cuda_13_dropped_stops_the_build_with_the_fix(project, mock):
    on_gpu(project, mock, "70", "13000")
    (error,) = project.build(targets=["cuda"], probe=False, status=2)["errors"]
    assert "does not build for sm_70; pip install 'kbuild[cuda12]'" in error


@pytest.mark.parametrize(
    ("capability", "driver", "major"), [("80", "13000", 13), ("80", "12040", 12), ("70", "13000", 12)]
)
def test_of_two_releases_the_one_that_suits_the_gpu_and_its_driver_is_used(
    project, mock, capability, driver, major
):
    on_gpu(project, mock, capability, driver)
    with_wheels(project, "cuda12")
    answer = project.run([sys.executable, "-c", SURVEY]).stdout
    assert f"NVRTC {major}." in answer and "mismatch=None" in answer


def test_pytorchs_nvrtc_says_how_to_get_the_headers_that_it_lacks(only_wheels):
    only_wheels("cuda12.1")
    assert compile_with("cuda_fp16.h").binary
    for header in ("mma.h", "cub/cub.cuh", "type_traits"):
        with pytest.raises(CompileError, match=r"pip install 'kbuild\[cuda12\]', or set CUDA_HOME") as raised:
            compile_with(header)
        assert "__CUDACC_RTC__" not in str(raised.value)
    with pytest.raises(CompileError, match="pip install nvidia-curand-cu12"):
        compile_with("curand_kernel.h")
    with pytest.raises(CompileError, match=r"beside NVRTC 12\.1 have no <cuda_fp4\.h>"):
        compile_with("cuda_fp4.h")
    with pytest.raises(Unsupported, match="pip install --upgrade nvidia-cuda-nvrtc-cu12"):
        compile_with("cuda_fp16.h", "sm_120")


def test_cuda_home_beats_every_wheel(monkeypatch, tmp_path):
    home = laid_out_as_toolkit(tmp_path / "cuda 12", "nvrtc", "runtime", "nvcc", "cccl")
    monkeypatch.syspath_prepend(installed("cuda12.1"))
    assert toolkit.find().major == 13
    monkeypatch.setenv("CUDA_HOME", str(home))
    assert toolkit.find().library.parent == home / "lib64"
    assert compile_with("mma.h").binary


def test_a_cuda_home_with_no_nvrtc_lends_its_headers_to_the_same_release(monkeypatch, tmp_path, only_wheels):
    only_wheels("cuda12.1")
    monkeypatch.setenv("CUDA_HOME", str(laid_out_as_toolkit(tmp_path, "runtime", "nvcc")))
    assert compile.find().description == "NVRTC 12.1"
    assert compile_with("mma.h").binary
