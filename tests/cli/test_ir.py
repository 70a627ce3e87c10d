"""`kbuild info --ir`."""

import json
import shutil

import pytest
from support.projects import DOUBLE, Project

SCALE = """
name: {name}
dtypes: [f32]
args:
  x: in T[n]
  y: out T[n]
source: {name}.{suffix}
"""
OKL = """#include "factor.h"
@kernel void {name}(const int n, const T *x, T *y) {{
  T temporary;
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) {{ temporary = FACTOR * x[i]; {store} }}
}}
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Moved away from its specs, which are gone."""
    project = Project(tmp_path_factory.mktemp("specs"))
    project.write("double.yaml", DOUBLE)
    project.write("factor.h", "// café\n#define FACTOR 12345\n")
    for name, store in (("scale", "y[i] = temporary;"), ("racy", "y[0] = y[0] / 2 + temporary;")):
        project.write(f"{name}.yaml", SCALE.format(name=name, suffix="okl"))
        project.write(f"{name}.okl", OKL.format(name=name, store=store))
    project.write("hand.yaml", SCALE.format(name="hand", suffix="c"))
    project.write("hand.c", "void hand(const T *x, T *y, int n) { for (int i = 0; i < n; ++i) y[i] = x[i]; }")
    project.build("--no-compile", targets=("cpu", "cuda:sm_90"), status=1)
    moved = Project(tmp_path_factory.mktemp("moved"))
    shutil.move(project.build_dir, moved.build_dir)
    shutil.rmtree(project.specs)
    return moved


@pytest.mark.parametrize(("name", "words"), [("scale", "12345"), ("double_it_f32_v4", "x[")])
def test_each_pass_is_shown_or_named(folder, name, words):
    (record,) = folder.info(name, "--ir", "--target", "cuda")
    first, *passes = record["ir"]
    assert words in first["text"]
    texts = [one["text"] for one in record["ir"] if one["text"]]
    assert all(map(str.__ne__, texts, texts[1:]))
    shown = folder.kbuild("info", name, "--ir", "--target", "cuda").stdout
    assert shown.startswith(f"// {record['debug_name']} on cuda:sm_90\n")
    assert passes
    for one in passes:
        assert (one["text"] or f"// {one['name']} changed nothing\n") in shown


def test_a_pattern_gives_every_variant_and_target_that_it_matches(folder):
    records = folder.info("double*", "--ir")
    assert [one["entrypoint_name"] for one in records] == [
        one["entrypoint_name"] for one in folder.info("double*", "--source")
    ]
    assert {one["target"].partition(":")[0] for one in records} == {"cpu", "cuda"}
    assert len({(one["target"], json.dumps(one["ir"])) for one in records}) == len(records) > 2


def test_a_variant_that_a_pass_refuses_shows_how_far_it_got(folder):
    shown = folder.kbuild("info", "racy", "--ir", "--target", "cuda").stdout
    assert shown.index("12345") < shown.index("// failed: ") < shown.index("order matters")


def test_native_source_is_said_to_have_no_ir(folder):
    assert "is native source, which has no IR" in folder.kbuild("info", "hand", "--ir", status=2).stderr
    assert "is native source, which has no IR" in folder.kbuild("info", "--ir", "--target", "cpu").stdout
    assert {one["kernel"] for one in folder.info("--ir") if one["ir"] is None} == {"hand"}


def test_a_folder_from_another_version_is_refused(folder, project):
    shutil.copytree(folder.build_dir, project.build_dir)
    for path in project.build_dir.glob("jobs/*/scale.*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"code_sha256": "0" * 64}))
    assert "another version" in project.kbuild("info", "scale", "--ir", status=2).stderr


def test_a_lost_copy_is_reported_and_the_next_build_restores_it(project):
    project.write("scale.yaml", SCALE.format(name="scale", suffix="okl"))
    project.write("scale.okl", OKL.format(name="scale", store="y[i] = temporary;"))
    project.write("factor.h", "#define FACTOR 12345\n")
    project.build("--no-compile")
    copies = project.build_dir / "internal/src/inputs"
    shutil.rmtree(copies)
    assert "run kbuild again" in project.kbuild("info", "scale", "--ir", status=2).stderr
    project.edit("factor.h", "12345", "54321")
    project.build("--no-compile")
    assert "54321" in project.kbuild("info", "scale", "--ir").stdout
    project.edit("factor.h", "54321", "7")
    project.build("--no-compile")
    assert len(list(copies.iterdir())) == 2
