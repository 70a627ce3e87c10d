"""The projects under examples/ build and run as their READMEs say."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from support.projects import REPOSITORY, Project, need


def copy_of(name, tmp_path):
    need("cpu")
    ignored = shutil.ignore_patterns("build", "dist", "*.kbundle")
    return Project(shutil.copytree(REPOSITORY / "examples" / name, tmp_path / name, ignore=ignored))


def test_the_python_package_runs_from_its_wheel_with_no_compiler(tmp_path):
    pytest.importorskip("build")
    pytest.importorskip("hatchling")
    project = copy_of("python_package", tmp_path)
    project.build()
    project.kbuild("bundle", "build", "-o", "src/fastops/kernels.kbundle")
    project.run([sys.executable, "-P", "-m", "build", "--wheel", "--no-isolation"])
    (wheel,) = (project.root / "dist").iterdir()
    project.env = {"PATH": "/nowhere"}
    script = "import sys; sys.path.insert(0, sys.argv[1]); import fastops, numpy; "
    script += "print(f'{fastops.softplus(numpy.zeros(3, numpy.float32))[2]:.4f}')"
    assert project.run([sys.executable, "-c", script, wheel]).stdout == "0.6931\n"


def built_by_cmake(name, tmp_path, *settings):
    if not shutil.which("cmake"):
        pytest.skip("cmake is not installed")
    project = copy_of(name, tmp_path)
    project.env = {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}
    project.run(["cmake", "-B", "build", *settings])
    project.run(["cmake", "--build", "build"])
    return project


def test_the_existing_project_links_its_cuda_and_its_c(tmp_path):
    need("cuda", to_run=False)
    project = built_by_cmake("existing_project", tmp_path, "-DKERNEL_TARGETS=cpu;cuda:sm_90")
    assert project.run([project.build_dir / "smoothing"]).stdout == "edge 6, middle 9\n"
    assert "filters_cuda(" in (project.build_dir / "filters" / "filters.h").read_text()
    assert "Building C object" not in project.run(["cmake", "--build", "build"]).stdout


@pytest.mark.thorough
def test_the_cmake_application_runs_with_no_python(tmp_path):
    project = built_by_cmake("cmake_app", tmp_path)
    program = (project.root / "build" / "axpy_app").rename(tmp_path / "axpy_app")
    shutil.rmtree(project.root / "build")
    project.env = {"PATH": "/nowhere"}
    output = project.run([program]).stdout
    assert output.startswith("y[999] = 7, by axpy_f32")
    assert output.endswith("(exact)\n")
