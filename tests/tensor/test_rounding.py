"""The oracle is exact and kernels are not. That fails no right variant, and excuses no wrong one."""

import pytest
from support.projects import Project, need

ROWS = 'x: "in f32[rows, cols]"'
# The arguments, a body that is sensitive to rounding, and a change that makes it slightly wrong.
BODIES = {
    "threshold": (
        f'{ROWS}, y: "out bool[rows, cols]"',
        "y[r, c] = x[r, c] / 3 * 3 + c % 2 * 0.5 > x[r, c];",
        ("% 2", "% 3"),
    ),
    "to_integer": (
        f'{ROWS}, y: "out i8[rows, cols]"',
        "s[r] = 127 / max(fabs(x[r, c]) for c); y[r, c] = x[r, c] * s[r];",
        ("127", "126.9"),
    ),
    "to_8_bits": (
        f'{ROWS}, y: "out f8e4m3[rows, cols]"',
        "s[r] = max(fabs(x[r, c]) for c) / 448; y[r, c] = x[r, c] / s[r];",
        ("448", "350"),
    ),
    "fraction": (
        f'{ROWS}, y: "out f32[rows, cols]"',
        "s[r, c] = sin(x[r, c] * 12.9898) * 43758.5453; y[r, c] = s[r, c] - floor(s[r, c]);",
        ("12.9898", "12.99"),
    ),
    "cancellation": (
        f'{ROWS}, y: "out f32[rows]"',
        "t[r, c] = x[r, c] + 20; "
        "y[r] = sum(t[r, c] * t[r, c] for c) / cols - pow(sum(t[r, c] for c) / cols, 2);",
        ("for c) / cols -", "for c) / (cols + (cols > 999)) -"),
    ),
    "overflow": (
        f'{ROWS}, y: "out f32[rows, cols]"',
        "y[r, c] = prod(1.05 + x[r, j] / 8 for j <= c);",
        ("j <= c", "j <= c if j != 999"),
    ),
    "long_sum": (
        f'{ROWS}, y: "out f32[]"',
        "y = sum(x[r, c] * 0.3 for r, c);",
        ("r, c)", "r, c if r != 60 || c < 2000)"),
    ),
}


@pytest.fixture(scope="module")
def variants(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("rounding"))
    for name, (args, body, change) in BODIES.items():
        assert change[0] in body
        project.write(
            f"{name}.yaml",
            f"""
            name: {name}
            args: {{{args}}}
            vector_sizes: [1]
            workloads: [{{rows: 64, cols: 2048}}]
            implementations:
              - {{name: right, compute: "{body}"}}
              - {{name: wrong, compute: "{body.replace(*change)}"}}
            """,
        )
    project.build(status=None)
    return {name: kernel["variants"] for name, kernel in project.manifest()["kernels"].items()}


@pytest.mark.parametrize("name", BODIES)
def test_the_right_variant_passes_and_the_wrong_one_fails(variants, name):
    outcomes = {one["debug_name"].rpartition("=")[2].rstrip(">"): one for one in variants[name]}
    assert outcomes["right"]["status"] == "ok", outcomes["right"]
    assert outcomes["wrong"]["status"] == "failed"
