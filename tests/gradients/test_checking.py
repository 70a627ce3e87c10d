"""A hand-written `backward` is held to finite differences of its forward kernel."""

import numpy as np
import pytest

import kbuild

SPEC = """
kernels:
  squash:
    args: {x: "in f32[...rows, cols]", gain: f32, y: "out f32[...rows, cols]"}
    FORWARD
    backward: slope
    workloads: [{rows: 4, cols: 8}]
    views: false
  slope:
    args:
      y: in f32[...m, n]
      grad_y: in f32[...m, n]
      gain: f32
      grad_x: out f32[...m, n]
    compute: grad_x[r, c] = gain * y[r, c] * (grad_y[r, c] - sum(y[r, j] * grad_y[r, j] for j));
    workloads: [{m: 4, n: 8}]
    max_inner_dims: [32]
    views: false
"""
FORMULA = "max_inner_dims: [32]\n    compute: y[r, c] = exp(gain * x[r, c]) / sum(exp(gain * x[r, j]) for j);"
SOURCE = """source: squash.okl
    reference: references.py:squash
    max_inner_dims: [32]
    domain: {x: [-2, 3], gain: [-2, 2]}"""
OKL = """
@kernel void squash(const float *x, const float gain, float *y, const int rows, const int cols) {
  for (int r = 0; r < rows; ++r; @tile(32, @outer, @inner)) {
    float total = 0;
    for (int c = 0; c < cols; ++c) total += exp(gain * x[r * cols + c]);
    for (int c = 0; c < cols; ++c) y[r * cols + c] = exp(gain * x[r * cols + c]) / total;
  }
}
"""
REFERENCES = """
import numpy as np
def squash(x, gain):
    return np.exp(gain * x) / np.exp(gain * x).sum(1, keepdims=True)
def straight_through(grad_y):
    return grad_y
"""


def write(project, forward=FORMULA):
    project.write("k.yaml", SPEC.replace("FORWARD", forward))
    project.write("squash.okl", OKL)
    project.write("references.py", REFERENCES)


@pytest.mark.parametrize("forward", [FORMULA, SOURCE], ids=["formula", "reference"])
def test_a_backward_kernel_fails_once_its_forward_kernel_no_longer_fits(project, forward):
    write(project, forward)
    first = project.build("-k", "slope")
    assert not first["failures"] and not [one for one in first["warnings"] if "forward pass" in one]
    for name in ("k.yaml", "squash.okl", "references.py"):
        path = project.specs / name
        path.write_text(
            path.read_text().replace(
                "gain * x", "1.02f * gain * x" if name.endswith("okl") else "1.02 * gain * x"
            )
        )
    (failure,) = project.build(status=1)["failures"]
    assert failure["kernel"] == "slope" and "by finite differences of 'squash'" in failure["reason"]
    project.kbuild("replay", failure["entrypoint_name"], "-o", "saved.npz", status=1)
    saved = np.load(project.root / "saved.npz")
    np.testing.assert_allclose(saved["wanted_grad_x"], 1.02 * saved["got_grad_x"], rtol=1e-2, atol=1e-3)


def test_a_mistake_that_only_hard_inputs_show_is_warned_of(project):
    project.write(
        "k.yaml",
        """
    kernels:
      clamped:
        args: {x: "in f32[n]", gain: f32, y: "out f32[n]"}
        elementwise: y = fmin(gain * x, 6)
        backward: slope
        workloads: [{n: 64, gain: 1}]
        max_inner_dims: [32]
        views: false
      slope:
        args: {grad_y: "in f32[n]", grad_x: "out f32[n]"}
        elementwise: grad_x = grad_y
        max_inner_dims: [32]
        views: false
    """,
    )
    large, scalars = project.build()["warnings"]
    assert "'slope' is wrong on large magnitudes in the forward pass" in large
    assert "'slope' is wrong on other scalars in the forward pass" in scalars


def test_its_own_reference_overrules_the_differences(project):
    write(project)
    project.edit(
        "k.yaml",
        "= gain * y[r, c] * (grad_y[r, c] - sum(y[r, j] * grad_y[r, j] for j));",
        "= grad_y[r, c];\n    reference: references.py:straight_through",
    )
    assert not project.build()["failures"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("backward: slope", "backward: slop", "there is no other kernel named 'slop'"),
        ("grad_y", "grad_z", "'slope' takes 'grad_z', which 'squash' lacks"),
        ("grad_x", "result", "'slope' gives 'result', which 'squash' lacks"),
        ("backward: slope", "backward: slope\n    gradients: [gain]", "'slope' has no output 'grad_gain'"),
        ("grad_y: in f32", "grad_y: in f64", "'grad_y' is f64 in 'slope', but 'y' is f32"),
        ("backward: slope", "gradients: [x]", "needs the name 'squash_backward'"),
    ],
)
def test_a_backward_kernel_that_does_not_fit_is_a_located_error(project, old, new, message):
    write(project)
    project.edit("k.yaml", old, new)
    project.edit("k.yaml", "  slope:", "  squash_backward:" if "needs" in message else "  slope:")
    errors = project.kbuild("check", "specs", status=2).stderr
    assert message in errors and errors.startswith("specs/k.yaml:")


def test_a_gradient_of_another_shape_is_an_error():
    forward = {"name": "f", "args": {"x": "in f32[n]", "y": "out f32[n]"}, "elementwise": "y = silu(x)"}
    args = {"grad_y": "in f32[n]", "grad_x": "out f32[2 * n]"}
    backward = {"name": "g", "args": args, "compute": "grad_x[i] = grad_y[i] for i < n;"}
    with pytest.raises(kbuild.SpecError, match="in 'g', but 'x' is"):
        kbuild.build([forward | {"backward": "g"}, backward])
