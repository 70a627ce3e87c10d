"""Specs and sources, saved and typed as people do, give the same kernels."""

import pytest
from support.specs import AXPY, SOFTMAX, TRANSPOSE, changed, choices, mistakes, read

from kbuild.core.errors import CompileError
from kbuild.core.sources import Sources

SAVED = {
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "UTF-16 from PowerShell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian UTF-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


def meaning(kernels):
    return [
        (
            kernel.signature,
            kernel.testing,
            [(one.name, one.tuning) for one in choices(kernel)],
            [
                (one.body.defines, one.body.formula and one.body.formula.unplaced())
                for one in kernel.implementations
            ],
        )
        for kernel in kernels
    ]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_how_a_file_is_saved_changes_neither_the_kernel_nor_its_errors(project, save):
    assert meaning(read(project, save(SOFTMAX))) == meaning(read(project, SOFTMAX))
    wrong = changed(SOFTMAX, "/= total", "/= totl")
    assert str(mistakes(project, save(wrong))[0]) == str(mistakes(project, wrong)[0])


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_how_a_source_is_saved_does_not_change_its_text(project, save):
    text = "// café\n#define A \\\n  1\n"
    assert Sources().read(str(project.write("k.okl", save(text)))) == text


def test_a_binary_file_is_no_source(project):
    with pytest.raises(CompileError, match="not UTF-8 text"):
        Sources().read(str(project.write("k.okl", b"\x7fELF\0\0")))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("[f32, f16, bf16]", "[Float32, half, BFloat16]"),
        ("[f32, f16, bf16]", "[float, fp16, bf16, f32,]"),
        ("[f32, f16, bf16]", "{T: [F32, float16, bfloat16]}"),
        ("[f32, f16, bf16]", "\n- f32\n- 'f16'\n- \"bf16\""),
        ("[[128], [256], [512]]", "[[2**7], 0x100, [512.0]]"),
        ("alpha: f32", "alpha: Float32   "),
        ("in T[n]", "IN  T [ n ]"),
        ("4194304", "4_194_304"),
        ("4194304", "2**22"),
        ("4194304", "1 << 22"),
        ("4194304", "4.194304e6"),
        ("4194304", "'4194304'"),
        ("4096", "04096"),
        ("2.5", "25e-1"),
        ("2.5", "5.0 / 2"),
        ("references.py", "./references.py"),
        ("references.py", ".\\references.py"),
        ("elementwise: y", "elementwise: >\n  y"),
        ("name: axpy", "---\n---\nname: axpy\nparams:\ndefines:\n  # A: 1"),
    ],
)
def test_other_spellings_mean_the_same(project, old, new):
    assert meaning(read(project, changed(AXPY, old, new))) == meaning(read(project, AXPY))


def test_a_scalar_stands_for_a_list_of_one(project):
    bare = "dtypes: f32\nvector_sizes: 4\nmax_inner_dims: 64\nparams: {A: 2}\nworkloads: {n: 8}\n"
    listed = (
        "dtypes: [f32]\nvector_sizes: [4]\nmax_inner_dims: [[64]]\nparams: {A: [2]}\nworkloads: [{n: 8}]\n"
    )
    rest = "name: k\nargs:\n  x: inout T[n]\nelementwise: x = A\n"
    assert meaning(read(project, bare + rest)) == meaning(read(project, listed + rest))


def test_a_latin_1_comment_and_a_yml_suffix_do_no_harm(project):
    assert (
        len(read(project, f"# caf\xe9\n{AXPY}...\n---\n{TRANSPOSE}---\n".encode("latin-1"), "two.YML")) == 2
    )


def test_a_power_in_a_macro_is_worked_out_since_c_has_none(project):
    (kernel,) = read(project, TRANSPOSE + "defines: {A: 2**20, B: 1_000, C: 1e-3, D: , E: false}\n")
    assert kernel.implementations[0].body.defines == {
        "A": "1048576",
        "B": "1000",
        "C": "0.001",
        "D": "1",
        "E": "0",
    }
