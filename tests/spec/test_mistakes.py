"""Each mistake is named, at its place, with the likely fix. In the cases, § marks where the caret must be."""

import re

import pytest
from support.specs import AXPY, SCALE, SOFTMAX, TRANSPOSE, changed, mistakes

BODY = "elementwise: y = alpha * x + y"
CASES = [
    # YAML itself
    (AXPY, "  x:", "§\tx:", "tab.*spaces"),
    (AXPY, "  x:", "  §on: f32\n  x:", 'on as a boolean.*"on"'),
    (AXPY, "name: axpy", "name: §no", "boolean.*quotes"),
    (AXPY, "args:", "§name: again\nargs:", "duplicate key 'name'.*line 2"),
    (AXPY, "name: axpy", "name: §'axpy", "close the quote"),
    (AXPY, "reference: ", "§reference:", "ends with ':' and a space"),
    (AXPY, BODY, "elementwise: y = x > 0 ? x §: 0", "in quotes"),
    (AXPY, "[1, 2, 4, 8]", "§*sizes", "no anchor"),
    (AXPY, "name: axpy", "name: §!!python/object/apply:os.getcwd []", "no YAML tags"),
    (AXPY, "name: axpy", "name: a§\0", r"U\+0000"),
    (AXPY, "n: 4096", "n: 4,§096", "comma.*1_000_000"),
    (AXPY, "n: 4096", "§n:4096", "write `n: 4096`"),
    (SOFTMAX, "args:", "checks: {x: in T§[n]}\nargs:", "quote"),
    (SCALE, '["ceil_div(n, INNER_X)"]', "§[ceil_div(n, 2), ceil_div(n, 4)]", "split.*quotes"),
    (AXPY, "name: axpy", "name:§\xa0axpy", "no-break space"),
    (AXPY, "name: axpy", "§```yaml\nname: axpy", "Markdown fence"),
    # Keys
    (AXPY, "dtypes:", "§dtype:", "unknown key 'dtype'.*did you mean 'dtypes'"),
    (AXPY, "elementwise:", "§elementwize:", "did you mean 'elementwise'"),
    (AXPY, "max_inner_dims:", "§block_size:", "did you mean 'max_inner_dims'"),
    (AXPY, "args:", "§targets: [cpu]\nargs:", "belongs in kbuild.yaml"),
    (AXPY, "name: axpy\n", "§", "'name' is missing"),
    (SOFTMAX, SOFTMAX, "§- name: k\n", "under `kernels:`"),
    (TRANSPOSE, "source:", "implementations:\n- §sorce:", "did you mean 'source'"),
    (changed(TRANSPOSE, "source:", "#"), "name:", "§name:", "has no body"),
    # Values
    (AXPY, "f16,", "§f23,", "unknown dtype 'f23'.*did you mean 'f32'"),
    (AXPY, "[f32, f16, bf16]", "§f32, f16", "write a list"),
    (AXPY, "[1, 2, 4, 8]", "[1, §3]", "vector size"),
    (AXPY, "[1, 2, 4, 8]", "§[]", "empty"),
    (AXPY, "[[128], [256], [512]]", "[16, §0]", "1 or more"),
    (AXPY, "[[128], [256], [512]]", "§[128, 256, 512]", r"one bound.*\[\[128\], \[256\], \[512\]\]"),
    (AXPY, "name: axpy", "name: §a-b", "not a valid name"),
    (AXPY, "4096", "§2^12", r"ambiguous.*2\*\*20"),
    (AXPY, "2.5", "§1/3", "ambiguous"),
    (AXPY, "2.5", "§2**-3", "2.0"),
    (AXPY, "args:", "fast_math: §maybe\nargs:", "true or false"),
    (AXPY, "args:", "evict_inputs: §true\nargs:", "first"),
    (AXPY, "args:", "params: {KEEP: [1, §-3]}\nargs:", "KEEP is a whole number from 0 to 4,096, not -3"),
    (AXPY, "args:", "params: {KEEP: §1.5}\nargs:", "not 1.5"),
    (AXPY, "args:", "implementations: [{params: {SPLIT: [§65537]}}]\nargs:", "from 0 to 65,536"),
    (AXPY, "args:", 'defines: {A: §"1\\n#include <x>"}\nargs:', "one line"),
    # Arguments
    (AXPY, "in T[n]", "§T[n]", r"no role.*in T\[n\]"),
    (AXPY, "inout T", "§inuot T", "did you mean 'inout'"),
    (AXPY, "alpha: f32", "alpha: §flaot", "unknown dtype"),
    (AXPY, "in T[n]", "§in T[n][m]", "cannot read the argument"),
    (AXPY, "in T[n]", "in T[n + §* 2]", "expected a number or a name"),
    (AXPY, "in T[n]", "in T[n * §VEC]", "tuner chooses.*specialize"),
    (AXPY, "in T[n]", "in T[§-1]", "negative"),
    (AXPY, "in T[n]", "in T[m, §...n]", r"only the first axis.*\[\.\.\.rows, cols\]"),
    (AXPY, "in T[n]", "in T[§..., n]", "takes one name"),
    (AXPY, "in T[n]", "in T[§...2 * n]", "takes one name"),
    (AXPY, "in T[n]", "in T[n§...]", "takes one name"),
    (AXPY, "in T[n]", "in T[§...VEC, n]", "'VEC' is a constant"),
    (AXPY, "in T[n]", "in T[...§int]", "cannot name a size"),
    (AXPY, "in T[n]", "§in T[n] = 0", "can be filled"),
    (TRANSPOSE, "out T[cols, rows]", "§out T[cols, rows] = inf", "i32 cannot be filled"),
    (AXPY, "  alpha:", "  §VEC: i32\n  alpha:", "already used"),
    (AXPY, "  alpha:", "  §float: f32\n  alpha:", "keyword of C"),
    (SCALE, "n: i32", "n: §f32", "integer scalar"),
    (changed(AXPY, "inout", "in"), "args:", "§args:", "no result"),
    # Bodies
    (TRANSPOSE, "transpose.okl", "§transpos.okl", "no such file.*did you mean 'transpose.okl'"),
    (SCALE, "cuda:", "§cdua:", "did you mean 'cuda'"),
    (changed(SCALE, "wgpu:", "#").replace("grid:", "#"), "source:", "§source:", "needs a `grid`"),
    (TRANSPOSE, "args:", "§grid: [1]\nargs:", "native source"),
    (SCALE, "INNER_X", "§INNER", "unknown name 'INNER'"),
    (SCALE, "ceil_div", "§cdiv", "no function 'cdiv'"),
    (SCALE, "args:", "entry: §f(); evil\nargs:", "function's name"),
    (SOFTMAX, "max(x)", "§mean(x)", "a reduction is"),
    (AXPY, "args:", "constraints: VEC §= 4\nargs:", "'=='"),
    (AXPY, "args:", "constraints: §T == f16\nargs:", "sizeof"),
    (AXPY, "args:", "constraints: n > §0.5\nargs:", "whole numbers"),
    (AXPY, "args:", "constraints: §VEC > 99\nargs:", "leave no variant"),
    (AXPY, "args:", "constraints: §8 / (VEC - 2)\nargs:", "divides by zero.*VEC=2"),
    (AXPY, "args:", "max_variants: §2\nargs:", "raise it to 3"),
    # Types in a body, however YAML holds it
    (AXPY, BODY, "elementwise: y = §alpah * x", "alpah"),
    (AXPY, BODY, 'elementwise: "y = x > 0 ? §z : 0"', "'z'"),
    (AXPY, BODY, "elementwise: &body y = x + §z", "'z'"),
    (AXPY, BODY, "elementwise: |  # two steps\n\n    ACC t = x;\n\n    if (t > 0)\n      y = §z;", "'z'"),
    (AXPY, BODY, "elementwise: >-\n  y = x +\n  x * §z", "'z'"),
    (AXPY, BODY, "elementwise: y = x +\n  x * §z", "'z'"),
    (AXPY, BODY, "elementwise: y = x §% 2", "%"),
    (SOFTMAX, "x - top))", "x - §tip))", "tip"),
    # Checking and timing
    (AXPY, "references.py:axpy", "§references.py:axpi", "did you mean 'axpy'"),
    (AXPY, "references.py:axpy", "§refs.py:axpy", "no such file"),
    (AXPY, "references.py:axpy", "§references.axpy", "file.py:function"),
    (AXPY, "alpha: 2.5", "§alhpa: 2.5", "did you mean 'alpha'"),
    (AXPY, "{n: 4096, ", "§{", "no value for 'n'"),
    (AXPY, "4096", "§-1", "negative"),
    (AXPY, "4096", "§1.5", "whole number"),
    (AXPY, "  gpu:", "  §cuda:", "'cpu' or 'gpu'"),
    (changed(SCALE, "factor: f32", "factor: u8"), "factor: 3", "factor: §300", "does not fit"),
    (AXPY, "args:", "flops: 2 * §m\nargs:", "unknown name 'm'"),
]


@pytest.mark.parametrize(("spec", "old", "new", "words"), CASES, ids=[repr(case[2]) for case in CASES])
def test_one_mistake_gives_one_error_at_its_place(project, spec, old, new, words):
    before, _, after = changed(spec, old, new).partition("§")
    (mistake,) = mistakes(project, (before + after).encode())
    assert re.search(words, f"{mistake.message} {mistake.hint}")
    line, column = before.count("\n") + 1, len(before) - before.rfind("\n")
    heading, shown, caret, *_ = str(mistake).split("\n")
    assert heading.startswith(f"{project.specs / 'k.yaml'}:{line}:{column}: error: ")
    assert shown[caret.index("^")] == (after[0] if after[0] >= " " else " ")


def test_all_of_one_kernels_mistakes_come_at_once(project):
    text = AXPY + "colour: blue\n"
    for old, new in [
        ("f16,", "f23,"),
        ("8]", "7]"),
        ("* x", "* z"),
        ("py:axpy", "py:nope"),
        ("n: 4096", "m: 1"),
    ]:
        text = changed(text, old, new)
    assert [one.span.line for one in mistakes(project, text)] == [3, 4, 10, 11, 13, 15]


def test_a_bad_argument_hides_neither_a_missing_file_nor_causes_false_errors(project):
    text = changed(changed(SCALE, "inout T[n]", "inout Q[n]"), "scale.cu ", "gone.cu ")
    assert [one.span.line for one in mistakes(project, text)] == [6, 11]


def test_a_python_syntax_error_points_into_the_python(project):
    project.write("bad.py", "import numpy\ndef axpy(:\n")
    (mistake,) = mistakes(project, changed(AXPY, "references.py", "bad.py"))
    assert (mistake.span.file, mistake.span.line) == (str(project.specs / "bad.py"), 2)


def test_two_kernels_cannot_share_a_name(project):
    project.write("a.yaml", AXPY)
    (mistake,) = mistakes(project, changed(AXPY, "name: axpy", "name: AXPY"))
    assert "a.yaml:2" in mistake.hint


def test_a_terminal_escape_in_a_spec_is_not_passed_on(project):
    assert "\x1b" not in str(mistakes(project, changed(TRANSPOSE, "transpose.okl", '"\\e[2J.okl"'))[0])


@pytest.mark.parametrize("command", [["check"], ["build", "--target", "cpu"]])
def test_the_commands_show_every_files_errors_and_exit_2(project, command):
    project.write("a.yaml", changed(SOFTMAX, "f32", "[f16, f23]"))
    project.write("b.yaml", changed(SOFTMAX, "softmax", "other").replace("/= total", "/= z"))
    project.write("c.yaml", "name: [")
    done = project.kbuild(*command, "specs", status=2)
    assert re.findall(r"^(\S+): error", done.stderr, re.MULTILINE) == [
        "specs/a.yaml:2:15",
        "specs/b.yaml:11:8",
        "specs/c.yaml:1:7",
    ]
    assert "    dtypes: [f16, f23]\n                  ^^^\n  did you mean 'f32'?\n" in done.stderr
    assert "Traceback" not in done.stderr
