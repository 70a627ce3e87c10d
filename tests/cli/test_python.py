"""`kbuild.build`, `kbuild.bundle` and `kbuild.export`, and the driver under them and the commands."""

import dataclasses
import json
import pydoc
import shutil
import sys

import numpy as np
import pytest
import yaml
from support.projects import DOUBLE, Project, need

import kbuild
from kbuild.core import json_records
from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.driver import building, events
from kbuild.graph.request import Request


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("python"))
    project.write("double.yaml", DOUBLE)
    project.build()
    return project


@pytest.fixture
def here(built, tmp_path, monkeypatch):
    shutil.copytree(built.build_dir, tmp_path / "build")
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def as_json(record):
    return json.loads(json_records.dumps(record))


def test_bundle_writes_and_returns_what_the_command_does(here, capfd):
    said = here.json("bundle", "build", "-o", "app.kbundle")
    path = here.root / "app.kbundle"
    written = path.read_bytes()
    for dirs in ("build", here.build_dir, ["build"], iter([here.build_dir, "build"])):
        path.unlink()
        result = kbuild.bundle(dirs, "app.kbundle")
        assert as_json(result) == said
        assert path.read_bytes() == written
    assert (result.kernels, result.bytes) == (("double_it",), len(written))
    assert kbuild.load(result.bundle)["double_it"](np.ones(3, np.float32)).tolist() == [2, 2, 2]
    assert capfd.readouterr() == ("", "")
    with pytest.raises(dataclasses.FrozenInstanceError):
        result.bytes = 0


def test_export_writes_and_returns_what_the_command_does_each_time(here):
    kbuild.bundle("build", here.root / "app.kbundle")
    said = here.json("export", "app.kbundle", "--lang", "c", "-o", "out")
    written = {path: path.read_bytes() for path in (here.root / "out").iterdir()}
    for bundle in ("app.kbundle", here.root / "app.kbundle"):
        shutil.rmtree("out")
        assert as_json(kbuild.export(bundle, "c", "out")) == said
        assert {path: path.read_bytes() for path in (here.root / "out").iterdir()} == written
    named = kbuild.export("build", lang="c", output=here.root / "other", name="mine")
    assert named.functions == ("mine_double_it_f32",)
    assert named.files == (str(here.root / "other/mine.h"), str(here.root / "other/mine.c"))


@pytest.mark.parametrize(
    ("function", "arguments", "words"),
    [
        ("bundle", ([], "out"), "at least one build folder"),
        ("bundle", ("nowhere", "out"), "cannot read nowhere"),
        ("bundle", (".", "out"), "not a build folder"),
        ("bundle", ("build", "build"), "cannot write build"),
        ("export", ("build", "rust", "out"), "cannot export to 'rust'; the languages are 'c' and 'js'"),
        ("export", ("build/index.json", "c", "out"), "not a bundle"),
        ("export", ("build", "c", "build/index.json"), "cannot write build/index.json"),
    ],
)
def test_a_mistake_raises_kbuilds_own_error_and_writes_nothing(here, function, arguments, words):
    with pytest.raises(kbuild.Error, match=words):
        getattr(kbuild, function)(*arguments)
    assert not (here.root / "out").exists()


def test_a_file_that_cannot_be_read_is_kbuilds_own_error_too(here):
    (here.build_dir / "manifests/other.json").mkdir()
    with pytest.raises(kbuild.Error, match=r"other\.json: Is a directory"):
        kbuild.bundle("build", "out")
    with pytest.raises(kbuild.Error, match=r"other\.json: Is a directory"):
        kbuild.export("build", "c", "out")


def test_python_needs_nothing_of_the_command_line(built):
    script = """if True:
        import sys, kbuild
        assert kbuild.build(targets="cpu").ok
        kbuild.export(kbuild.bundle("build", "app.kbundle").bundle, "c", "out")
        print(*sys.modules)
    """
    modules = built.run([sys.executable, "-c", script]).stdout.split()
    assert "kbuild.driver.shipping" in modules
    assert not [name for name in modules if name.startswith("kbuild.cli")]


def test_a_build_that_is_not_quiet_says_what_the_command_says(built, capsys):
    kbuild.build(built.specs, build_dir=built.build_dir, targets="cpu", quiet=False)
    assert capsys.readouterr().out == built.kbuild("specs", "--target", "cpu").stdout


def test_a_run_reports_events_and_prints_nothing(project, capfd):
    need("cpu")
    project.write("double.yaml", DOUBLE)
    project.write("broken.yaml", DOUBLE.replace("double_it", "broken") + "reference: thrice.py:thrice\n")
    project.write("thrice.py", "def thrice(x):\n    return 3 * x\n")
    request, seen = Request((str(project.specs),), ("cpu",), probe=ProbeOptions()), []
    result = building.build(request, BuildFolder(project.build_dir), seen.append)
    *progress, refused, probed = seen
    assert {type(event) for event in progress} == {events.Progress}
    assert [one.entrypoint_name for _, one in refused.variants] == [
        one.entrypoint_name for one in result.failures
    ]
    assert {one.kernel for one in result.failures} == {"broken"}
    assert probed.manifests[0].kernels["double_it"].winners
    assert capfd.readouterr() == ("", "")


NOTEBOOK = """
    name: scaled
    args:
      x: in f32[n]
      y: out f32[n]
    elementwise: y = 2 * x
    vector_sizes: [1]
    views: false
    workloads: [{n: 64}]
"""


@pytest.mark.parametrize("build_dir", [None, "build"])
def test_a_spec_as_text_is_edited_and_loaded_again(project, monkeypatch, build_dir):
    monkeypatch.chdir(project.root)
    (project.root / "own.py").write_text("def scaled(x):\n    return 3 * x")
    edited, x = NOTEBOOK.replace("2 * x", "3 * x\n    reference: own.py:scaled"), np.ones(3, "f4")
    first = kbuild.build(NOTEBOOK, targets="cpu", build_dir=build_dir).load()["scaled"]
    assert first(x).tolist() == [2] * 3
    second = kbuild.load(kbuild.build(edited, targets="cpu", build_dir=build_dir))["scaled"]
    assert (first(x).tolist(), second(x).tolist()) == ([2] * 3, [3] * 3)
    assert project.build_dir.exists() == bool(build_dir)
    if build_dir:
        (project.root / "own.py").write_text("def scaled(x):\n    return 4 * x")
        project.ninja(status=1)


def test_a_library_from_a_dict_shows_its_signatures_and_winners():
    library = kbuild.build(yaml.safe_load(NOTEBOOK) | {"vector_sizes": (1,)}, targets="cpu").load()
    for one in (library, library["scaled"]):
        for text in (repr(one), pydoc.render_doc(one, renderer=pydoc.plaintext), one._repr_html_()):
            assert "scaled(x: in f32[n], y: out f32[n])" in text and "scaled_f32_v1_b256" in text


def test_a_mistake_in_a_dict_shows_its_line():
    with pytest.raises(kbuild.SpecError, match=r"unknown name 'z'.*\n +y = 2 \* z\n"):
        kbuild.build(yaml.safe_load(NOTEBOOK) | {"elementwise": "y = x;\ny = 2 * z"}, targets="cpu")
