"""What each key of a sound spec comes to."""

import re

import pytest
from support.projects import REPOSITORY
from support.specs import (
    AXPY,
    EVERY_KEY,
    ROW_SUMS,
    SCALE,
    SOFTMAX,
    TRANSPOSE,
    changed,
    choices,
    mistakes,
    names,
    read,
)

from kbuild.core.errors import UsageError
from kbuild.core.instance import NativeStep
from kbuild.core.signature import Argument
from kbuild.spec.models import KernelModel


def test_the_one_line_form_expands_to_every_combination(project):
    (kernel,) = read(project, AXPY)
    assert len(choices(kernel)) == 3 * 4 * 3
    (choice,) = [one for one in choices(kernel) if one.name == "axpy_f32_v4_b256"]
    assert choice.debug_name == "k.yaml::axpy<T=f32, VEC=4, max_inner_dims=256>"
    assert choice.tuning == {"VEC": 4, "INNER_X": 256, "INNER_Y": 1, "INNER_Z": 1}
    assert kernel.signature.sizes == ("n",)
    assert kernel.signature.in_place
    assert kernel.testing.workloads["gpu"][1] == {"n": 2**26, "alpha": 2.5}


def test_portable_source_takes_its_sizes_from_the_shapes(project):
    (kernel,) = read(project, TRANSPOSE)
    assert kernel.signature.sizes == ("rows", "cols")
    assert names(kernel) == [f"transpose_{t}_TILE{tile}" for t in ("f32", "i32") for tile in (16, 32)]
    assert (
        kernel.testing.workloads["cpu"] == kernel.testing.workloads["gpu"] == ({"rows": 1024, "cols": 768},)
    )


def test_native_source_overrides_the_portable_source_on_its_backend(project):
    (kernel,) = read(project, SCALE)
    portable, cuda, wgpu = kernel.implementations
    assert (portable.body.form, portable.excluded) == ("portable", ("cuda", "wgpu"))
    assert (cuda.targets, wgpu.targets) == (("cuda",), ("wgpu",))
    assert cuda.body.steps == (NativeStep("scale", ("ceil_div(n, INNER_X)",)),)


def test_the_examples_use_every_key():
    trained = (REPOSITORY / "tests/gradients/specs").glob("*.yaml")
    examples = EVERY_KEY + SOFTMAX + ROW_SUMS + "".join(one.read_text() for one in trained)
    used = set(re.findall(r"(\w+):", examples))
    assert set(KernelModel.model_fields) <= used


def test_every_key_reaches_the_kernel(project):
    (kernel,) = read(project, EVERY_KEY)
    assert kernel.signature.args == (
        Argument("x", "in", "T", ("n", "ORDER")),
        Argument("offsets", "in", "i32", ("rows + 1", "24")),
        Argument("total", "out", "U", (), 0),
        Argument("partial", "scratch", "ACC", ("ceil_div(n, TILE)",)),
        Argument("gain", "scalar", "U"),
    )
    own, hopper, other = kernel.implementations
    assert own.body.steps == (NativeStep("scan_kernel"),)
    assert (own.max_inner_dims, own.body.fast_math, other.excluded) == (((16, 32),), True, ("cuda",))
    assert own.body.evict_inputs == "last"
    assert (own.body.include, own.body.include_dirs) == (("common.h",), (".",))
    assert hopper.targets == ("cuda:sm_90a",)
    assert hopper.dtypes == {"T": ("f16",), "U": ("f32",)}
    assert hopper.constraints == ("TILE >= 2 * VEC", "n % VEC == 0", "n >= TILE")
    assert hopper.body.steps == (
        NativeStep("ns::scan<T, TILE>", ("ceil_div(n, TILE)", "rows"), "TILE * sizeof(T)"),
        NativeStep("finish", ("1",), "0"),
    )
    assert (hopper.body.flags, hopper.body.budget.registers) == ({"cuda": ("-DA", "-DB")}, 64)
    testing = kernel.testing
    assert testing.checks == ({"n": 4, "rows": 0, "gain": 2},)
    assert testing.domain == {"gain": (0, 4)}
    assert (testing.rtol, testing.atol, testing.flops) == (1e-3, 1e-6, "2 * n * ORDER")
    assert "scan_f16_f32_ORDER5_v4_b16x32_TILE64_hopper" in names(kernel)


def test_a_kernel_with_no_workloads_gets_one_for_each_kind_of_device(project):
    (kernel,) = read(project, SOFTMAX)
    assert kernel.testing.workloads == {
        "cpu": ({"rows": 1024, "cols": 1024},),
        "gpu": ({"rows": 4096, "cols": 4096},),
    }


@pytest.mark.parametrize("indent_as", ["  - name: {}\n    <<: *shared", "  {}:\n    <<: *shared"])
def test_kernels_share_keys_through_anchors(project, indent_as):
    shared = (
        'x-shared: &shared\n  dtypes: [f16]\n  args: {x: "inout T[n]"}\n  elementwise: x = -x\nkernels:\n'
    )
    text = f"{shared}{indent_as.format('a')}\n{indent_as.format('b')}\n    dtypes: [f32]\n"
    assert [names(kernel) for kernel in read(project, text)] == [["a_f16_v1_b256"], ["b_f32_v1_b256"]]


def test_defaults_reach_subfolders_and_yield_to_a_kernels_own_keys(project):
    project.write("include/common.h", "")
    project.write("kbuild.yaml", "include_dirs: include\ndefaults: {dtypes: [f64], tolerance: 0.5}\n")
    project.write(
        "deep/t.yml", changed(TRANSPOSE, "dtypes: [f32, i32]\n", "").replace("transpose.", "../scale.")
    )
    transpose, softmax = read(project, SOFTMAX)
    assert (transpose.implementations[0].dtypes, transpose.testing.rtol) == ({"T": ("f64",)}, 0.5)
    assert (softmax.implementations[0].dtypes, softmax.testing.rtol) == ({"T": ("f32",)}, 1e-4)
    assert transpose.implementations[0].body.include_dirs == ("include",)


def test_a_mistake_in_the_defaults_is_shown_once_and_where_it_stands(project):
    project.write("kbuild.yaml", "defaults:\n  vector_sizes: [3]\n")
    (mistake,) = mistakes(project, f"{TRANSPOSE}---\n{SOFTMAX}")
    assert (mistake.span.file, mistake.span.line) == (str(project.specs / "kbuild.yaml"), 2)


def test_patterns_narrow_the_kernels(project):
    assert [one.name for one in read(project, f"{AXPY}---\n{SCALE}", patterns=["sc*"])] == ["scale"]
    with pytest.raises(UsageError, match="did you mean 'axpy'"):
        read(project, patterns=["axpi"])


def test_hidden_files_and_build_folders_are_passed_over(project):
    for name in (".hidden.yaml", ".github/ci.yml", "build/.kbuild/x", "build/junk.yaml"):
        project.write(name, "[not, a, spec")
    (project.specs / "loop").symlink_to(".")
    assert len(read(project, AXPY)) == 1


def test_checking_runs_none_of_a_specs_python(project):
    project.write("bomb.py", f"open({str(project.root / 'ran')!r}, 'w')\ndef axpy(alpha, x, y): ...\n")
    read(project, changed(AXPY, "references.py", "bomb.py"))
    assert not (project.root / "ran").exists()
