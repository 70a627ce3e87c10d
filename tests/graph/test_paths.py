"""Awkward names and text, and build folders in awkward places."""

import json

import pytest
from support.graphs import ARGS, FACTORS, tree

from kbuild.core.errors import UsageError
from kbuild.graph.ninja import escape_path

AWKWARD = "a b $c ${d}: 'e' \"f\" é漢 #g;|&(h)*"


@pytest.mark.parametrize("where", ["beside", "inside", "the same"])
def test_any_characters_work_in_every_path_wherever_the_build_folder_is(original, tmp_path, where):
    project = original.copy(tmp_path / AWKWARD, with_build=False)
    project.specs = project.root = project.specs.rename(project.root / f"specs {AWKWARD}")
    places = {"beside": project.specs.parent / f"out {AWKWARD}", "inside": project.specs / AWKWARD / "out"}
    project.build_dir = places.get(where, project.specs)
    for old, new in (
        ("second", f"2 {AWKWARD}"),
        ("native.c", f"{AWKWARD}.c"),
        ("inline.yaml", f"{AWKWARD}.yaml"),
    ):
        (project.specs / old).rename(project.specs / new)
    project.edit("kbuild.yaml", "second", json.dumps(f"2 {AWKWARD}"))
    project.edit("native.yaml", "native.c", json.dumps(f"{AWKWARD}.c"))
    project.kbuild(".", "-B", project.build_dir, "--target", "cpu", "--no-probe")
    assert project.factors() == FACTORS
    assert project.is_settled()
    project.edit(f"2 {AWKWARD}/inner.h", "3", "7")
    project.edit(f"{AWKWARD}.yaml", "2 * x", "8 * x")
    project.ninja()
    assert project.factors() == FACTORS | {"native": 7, "portable": 7, "doubled": 8}
    assert project.is_settled()


def test_a_bare_ninja_sees_a_change_in_a_header_wherever_it_is(built):
    (built.root / "far/away").mkdir(parents=True)
    (built.specs / "link").symlink_to(built.root / "far/away")
    folders = ["Program Files (x86)", "Microsoft Visual Studio", "$a #b: é漢", "c\\ d\\#", "e;f*`", "link/.."]
    names = [*(f"{folder}/own.h" for folder in folders), "ends in:"]
    for name in names:
        built.write(name, "+ 0\n")
    terms = "".join(f'#include "{name}"\n' for name in names)
    built.write("total.yaml", f"name: total\n{ARGS}source: {{cpu: total.c}}\n")
    built.write("total.c", f"void total(const T *x, T *y, int n) {{ y[n - 1] = 0\n{terms}; }}\n")
    built.ninja()
    assert built.is_settled()
    for count, name in enumerate(names, 1):
        built.edit(name, "0", "1")
        built.ninja()
        assert built.factors()["total"] == count, name
    assert built.is_settled()


def test_a_line_break_in_a_path_is_refused():
    with pytest.raises(UsageError, match="line break"):
        escape_path("a\nbuild x: phony")


def test_a_specs_text_never_reaches_ninja_or_a_shell(built):
    text = "$(touch ran) `touch ran`; touch ran | ${x} $"
    quoted = json.dumps(f'"{text}"')
    built.write(
        "text.yaml",
        f"name: text\n{ARGS}defines: {{WORDS: {quoted}}}\nsource: {{cpu: text.c}}\n"
        f"flags: {{cpu: [{json.dumps(f'-DFLAG={quoted[2:-3]}')}]}}\n",
    )
    built.write("text.c", "void text(const T *x, T *y, int n) { y[n - 1] = sizeof(WORDS) - 1; }\n")
    built.ninja()
    assert built.factors()["text"] == len(text)
    assert not list(built.root.rglob("ran"))
    assert not [path for path in built.build_dir.rglob("*.ninja") if "touch ran" in path.read_text()]


@pytest.mark.parametrize("name", ["src/main.c", "build.ninja"])
def test_a_folder_whose_files_are_in_the_way_is_refused_untouched(unbuilt, name):
    (unbuilt.build_dir / name).parent.mkdir(parents=True)
    (unbuilt.build_dir / name).write_text("mine")
    assert "not kbuild's" in unbuilt.build(probe=False, status=2)["errors"][0]
    assert tree(unbuilt.build_dir) == {name: b"mine"}


def test_files_that_others_put_in_a_build_folder_stay(built):
    names = ["notes.txt", "src/main.c", "src/cuda/own.cu", "bin/tool", "python/own.py", "internal/own.go"]
    for name in names:
        (built.build_dir / name).parent.mkdir(exist_ok=True)
        (built.build_dir / name).write_text("mine")
    built.compiled("-k", "native")
    assert tree(built.build_dir, *names) == dict.fromkeys(names, b"mine")
