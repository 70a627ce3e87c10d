"""`kbuild check` on portable source."""

import subprocess

import pytest

from kbuild.cli.main import main
from kbuild.graph import check_portable

SPEC = """
name: k
dtypes: [f32, i32]
args:
  n: i32
  x: in T[n]
  y: out T[n]
source: k.okl
"""
SOURCE = """
@kernel void k(const int n, const T *x, T *y) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner))
    y[i] = x[i];
}
"""
IN_ORDER = "y[0] = y[0] / 2 + x[i];"


@pytest.fixture
def check(project, capsys, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)  # nothing is compiled or run

    def run(source, more=""):
        project.write("k.yaml", SPEC + more)
        project.write("k.okl", source)
        return main(["check", str(project.specs)]), capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("x[i];", "x[i] +;", 3, "expected"),
        ("x[i];", "z[i];", 3, "'z'"),
        ("x[i];", "x[i] << 1;", 3, "(in k_f32)"),
        ("const T *x", "const double *x", 1, "'x'"),
        ("y[i] = x[i];", IN_ORDER, 3, "order matters"),
    ],
)
def test_a_mistake_has_its_place_and_a_caret(check, project, old, new, line, message):
    status, errors = check(SOURCE.replace(old, new))
    assert (status, errors.count(f"{project.specs}/k.okl:{line}:")) == (2, 1)
    assert message in errors and new in errors and "^" in errors


def test_a_loop_that_must_run_in_order_is_right_where_only_the_cpu_is_built_for(check, project):
    project.write("kbuild.yaml", "targets: [cpu]")
    assert check(SOURCE.replace("y[i] = x[i];", IN_ORDER)) == (0, "")


def test_a_large_space_is_sampled_so_that_each_value_is_met(check, monkeypatch):
    lowered, emit = [], check_portable.emit
    monkeypatch.setattr(check_portable, "emit", lambda *given: lowered.append(given) or emit(*given))
    params = "params: {" + ", ".join(f"{name}: [1, 2, 3, 4, 5, 6]" for name in "ABCD") + "}"
    status, errors = check(f"#if C == 5\n#error no fives\n#endif{SOURCE}", params)
    assert status == 2 and "no fives" in errors
    assert len(lowered) <= check_portable.LOWERED
