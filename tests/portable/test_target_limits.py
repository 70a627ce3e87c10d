"""A variant that is too large for its target is skipped, and its reason points at what makes it so."""

import re

import pytest
from support.projects import Project, need

SOURCE = """
@kernel void wide(const float *x, float *y) {
  for (int g = 0; g < 1; ++g; @outer) for (int t = 0; t < 4; ++t; @inner) y[t] = 0;
  @max_inner_dims(2048)
  for (int g = 0; g < 1; ++g; @outer) {
    for (int t = 0; t < 8; ++t; @inner) y[t] += x[t];
    for (int t = 0; t < 2048; ++t; @inner) y[t] += x[t];
  }
}
@kernel void roomy(const float *x, float *y) {
  for (int g = 0; g < 1; ++g; @outer) {
    @shared float small[64], large[FLOATS];
    for (int t = 0; t < 64; ++t; @inner) small[t] = large[(int)y[t]] = x[t];
    for (int t = 0; t < 64; ++t; @inner) y[t] = small[63 - t] + large[(int)x[t]];
  }
}
"""
SPEC = """
name: {entry}
args: {{x: "in f32[2048]", y: "inout f32[2048]"}}
source: k.okl
entry: {entry}
defines: {{FLOATS: 60000}}
"""


@pytest.fixture(scope="module", params=["cuda:sm_90", "metal", "wgpu"])
def output(request, tmp_path_factory):
    target, project = request.param, Project(tmp_path_factory.mktemp("limits"))
    project.write("k.okl", SOURCE)
    for entry in ("wide", "roomy"):
        project.write(f"{entry}.yaml", SPEC.format(entry=entry))
    # Only an adapter knows wgpu's limits. The others' are checked before any compiler runs.
    if target == "wgpu":
        need(target, to_run=False)
    stage = "--no-probe" if target == "wgpu" else "--no-compile"
    done = project.kbuild("specs", "--target", target, stage, status=None)
    return target, done.stdout + done.stderr


def skipped(output, kernel):
    """The place and message, the word above the carets, and the hint."""
    _, text = output
    (reason,) = re.findall(rf"^skipped on \S+ {kernel}\w*\n(.*)\n(.*)\n(.*)\n(.*)", text, re.MULTILINE)
    message, shown, carets, hint = reason
    return message.strip(), shown[carets.index("^") : len(carets)], hint.strip()


def test_too_many_threads_are_laid_to_the_loop_or_to_the_bound_that_sets_the_size(output):
    message, word, hint = skipped(output, "wide")
    place, cause = ("4:3", "comes from @max_inner_dims") if output[0] == "wgpu" else ("6:5", "longest @inner")
    assert message.startswith(f"k.okl:{place}: error: it needs 2,048 threads in a group")
    assert word == "for"
    assert cause in hint


def test_too_much_shared_memory_is_laid_to_the_largest_variable(output):
    message, word, hint = skipped(output, "roomy")
    assert message.startswith("k.okl:11:30: error: it needs 240,256 bytes")
    assert (word, hint) == ("large", "'large' is the largest shared variable, with 240,000 bytes")
