"""kbuild as users get it: from a wheel, and on a machine that lacks a driver."""

import shutil
import sys
import zipfile

import pytest
from support.projects import DOUBLE, REPOSITORY, need


def test_a_wheel_builds_a_copy_of_the_specs_outside_the_checkout(project):
    need("cpu")
    need("wgpu")
    project.run([sys.executable, "-m", "build", "--wheel", "--no-isolation", "-o", project.root, REPOSITORY])
    (wheel,) = project.root.glob("*.whl")
    zipfile.ZipFile(wheel).extractall(site := project.root / "site")
    project.env = {"PYTHONPATH": str(site)}
    shutil.copytree(REPOSITORY / "specs", project.specs)
    result = project.build("-k", "scale", "-k", "embedding", targets=["cpu", "wgpu"])
    assert list(result["statuses"]) == ["ok"]
    graph = (project.build_dir / "build.ninja").read_text()
    assert f"{site}/kbuild/_data/build.ninja.in" in graph
    assert f"{REPOSITORY}/templates" not in graph


@pytest.fixture
def without_vulkan(project):
    need("cpu")
    project.write("k.yaml", DOUBLE)
    project.write("kbuild.yaml", "targets: [wgpu, cpu]")
    project.env = dict.fromkeys(["VK_DRIVER_FILES", "VK_ICD_FILENAMES"], str(project.root / "none.json"))
    return project


def test_with_no_vulkan_driver_the_build_succeeds_and_says_what_it_left_out(without_vulkan):
    result = without_vulkan.build(targets=[])
    assert result["statuses"] == {"ok": 2}
    (note,) = result["notes"]
    assert note.startswith("wgpu is left out")
    assert "install" in note
    assert "\n" not in note


def test_a_named_target_needs_its_toolchain_unless_only_source_is_wanted(without_vulkan):
    assert "cannot build for wgpu" in without_vulkan.build(targets=["wgpu"], status=2)["errors"][0]
    assert without_vulkan.build("--no-compile", targets=["wgpu"])["statuses"] == {"generated": 2}


def test_a_kernel_with_no_usable_variant_is_an_error_and_the_rest_is_built(project):
    need("cpu")
    project.write("k.yaml", DOUBLE)
    project.write("k.cu", "")
    project.write("only.yaml", 'name: only\nargs: {y: "out f32[n]"}\nsource: k.cu\ngrid: 1')
    result = project.build(probe=False, status=2)
    assert result["statuses"] == {"built": 2}
    assert result["errors"][0].startswith("'only' has no usable variant on cpu")
