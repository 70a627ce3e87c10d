"""Making bundles, and opening sound and unsound ones."""

import io
import json
import random
import shutil
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.native import device
from support.projects import DOUBLE, Project, need
from support.shipping import FIRST_FORMAT

import kbuild
from kbuild.core import files
from kbuild.exporters import c
from kbuild.runtime.library import open_catalog

ROUNDS = 300
X = np.arange(5, dtype=np.float32)


def members_of(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def repack(path, members, *, seal=True):
    """With `seal`, every checksum is made to fit again, as a faulty tool might."""
    if seal:
        contents = json.loads(members["bundle.json"])
        contents["sha256"] = {
            name: files.digest(data) for name, data in members.items() if name != "bundle.json"
        }
        members = members | {"bundle.json": json.dumps(contents)}
    output = io.BytesIO()
    with zipfile.ZipFile(output, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
        archive.comment = bytes(64 * seal)
    data = output.getvalue()
    path.write_bytes(data[:-64] + files.digest(data[:-64]).encode() if seal else data)
    return path


@pytest.fixture(scope="module")
def shipped(tmp_path_factory):
    """A build for the CPU that was moved and then probed with no compiler, and one for wgpu."""
    need("cpu")
    need("wgpu")
    project = Project(tmp_path_factory.mktemp("shipped"))
    project.write("double.yaml", DOUBLE)
    project.build(probe=False)
    project.build_dir.rename(project.root / "moved")
    project.build(targets=["wgpu"], probe=False)
    project.env = {"PATH": "/nowhere", "CC": "/nowhere/cc"}
    project.specs.rename(project.root / "gone")
    assert project.json("probe", "-B", "moved")["statuses"] == {"ok": 2}
    project.kbuild("bundle", "moved", "build", "-o", "app.kbundle")
    return project


def test_folders_merge_into_one_file_that_runs_anywhere_they_did(shipped):
    for backend, match in [("cpu", "exact"), ("wgpu", "untuned")]:
        kernel = kbuild.load(shipped.root / "app.kbundle", backend)["double_it"]
        assert_array_equal(kernel(X), 2 * X)
        assert kernel.select(X).match == match


def test_the_same_folders_give_the_same_bytes_wherever_they_lie(shipped, project):
    shutil.copytree(shipped.root / "moved", project.root / "a", copy_function=shutil.copyfile)
    project.kbuild("bundle", shipped.build_dir, "a", "-o", "again.kbundle")
    assert (project.root / "again.kbundle").read_bytes() == (shipped.root / "app.kbundle").read_bytes()


def test_folders_built_from_different_sources_are_refused(shipped, project):
    project.write("double.yaml", DOUBLE.replace("2 * x", "3 * x"))
    project.build(probe=False)
    refused = project.kbuild("bundle", "build", shipped.build_dir, "-o", "app.kbundle", status=2)
    assert "different sources" in refused.stderr
    assert not (project.root / "app.kbundle").exists()


def test_loading_imports_nothing_heavy_and_writes_nothing(shipped, project):
    script = """
import os, sys
def watch(event, args):
    assert not event.startswith(("socket.", "subprocess.")), event
    assert event != "open" or not isinstance(args[0], str) or not args[2] & (os.O_WRONLY | os.O_RDWR), args
sys.addaudithook(watch)
import kbuild
kernel = kbuild.load(sys.argv[1])["double_it"]
heavy = {"pydantic", "jinja2", "yaml", "ninja", "cupy", "wgpu", "torch", "kbuild.ir", "kbuild.graph"}
assert not {*heavy, "numpy", "kbuild.backends.cpu"} & sys.modules.keys()
import numpy
print(kernel(numpy.ones(1, "f4"))[0])
assert not heavy & sys.modules.keys()
"""
    project.env = shipped.env
    for source in ("app.kbundle", "moved"):
        assert project.run([sys.executable, "-B", "-c", script, shipped.root / source]).stdout == "2.0\n"


def test_a_bundle_loads_from_inside_a_zip(tmp_path):
    with zipfile.ZipFile(tmp_path / "package.whl", "w") as archive:
        archive.write(FIRST_FORMAT, "package/app.kbundle")
    assert "axpy" in kbuild.load(zipfile.Path(tmp_path / "package.whl", "package/app.kbundle"))
    with pytest.raises(kbuild.Error, match="cannot read"):
        kbuild.load(zipfile.Path(tmp_path / "package.whl", "package/other.kbundle"))


def run_first_format(kernels):
    assert_array_equal(kernels["axpy"](2, X, np.ones(5, np.float32)), 2 * X + 1)
    assert kernels["shifted_total"](np.full(3, 256, np.int32)) == 10
    assert_array_equal(kernels["repeat"](2, 1, X.copy()), X + 3)


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_a_bundle_of_the_first_format_still_runs(backend):
    if device(backend).preference("x86-64" if backend == "cpu" else "") is None:
        pytest.skip("its CPU code is for x86-64")
    run_first_format(kbuild.load(FIRST_FORMAT, backend))


@pytest.mark.parametrize("path", ["missing", ".", "empty"])
def test_what_is_no_bundle_is_an_error(tmp_path, path):
    (tmp_path / "empty").touch()
    with pytest.raises(kbuild.Error):
        kbuild.load(tmp_path / path)


def test_any_change_to_the_bytes_is_noticed_at_once(tmp_path):
    rng, sound = random.Random(1), FIRST_FORMAT.read_bytes()
    directory = sound.index(b"PK\1\2")
    for _ in range(800):
        place = rng.choice(
            [rng.randrange(len(sound)), rng.randrange(directory, len(sound)), rng.randrange(99)]
        )
        changed = sound[:place] + bytes([sound[place] ^ rng.randrange(1, 256)]) + sound[place + 1 :]
        (tmp_path / "bad").write_bytes(
            rng.choice([changed, changed, sound[:place], sound[place + 1 :], sound + b"\0"])
        )
        with pytest.raises(kbuild.FormatError):
            kbuild.load(tmp_path / "bad")


def test_a_replaced_binary_is_never_loaded(tmp_path):
    members = {
        name: data + b"\0" if name.startswith("bin/") else data
        for name, data in members_of(FIRST_FORMAT).items()
    }
    with pytest.raises(kbuild.FormatError, match="altered"):
        kbuild.load(repack(tmp_path / "bad", members, seal=False))
    with pytest.raises(kbuild.FormatError, match="checksum"):
        run_first_format(kbuild.load(repack(tmp_path / "bad", members)))


@pytest.mark.parametrize("member", ["bundle.json", "manifests/"])
def test_a_newer_format_asks_for_an_upgrade(tmp_path, member):
    members = members_of(FIRST_FORMAT)
    for name in members:
        if name.startswith(member):
            members[name] = json.dumps(json.loads(members[name]) | {"schema": 99}).encode()
    with pytest.raises(kbuild.FormatError, match=r"format 99 .* upgrade"):
        run_first_format(kbuild.load(repack(tmp_path / "new", members)))


@pytest.mark.parametrize("outside", ["../x", "/x", "bin/../../x", "C:\\x"])
def test_a_path_outside_the_bundle_is_refused(tmp_path, outside):
    members = members_of(FIRST_FORMAT)
    with pytest.raises(kbuild.FormatError, match="outside itself"):
        kbuild.load(repack(tmp_path / "bad", members | {outside: b""}))
    record = json.loads(members["kernels/axpy.json"])
    record["variants"] = [variant | {"binary": outside} for variant in record["variants"]]
    members["kernels/axpy.json"] = json.dumps(record).encode()
    with pytest.raises(kbuild.FormatError, match="outside itself"):
        run_first_format(kbuild.load(repack(tmp_path / "bad", members)))


def places_in(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def test_records_that_make_no_sense_raise_only_kbuilds_errors(tmp_path):
    """It stops at `select`: a plan that was changed and sealed again may well launch out of bounds."""
    rng, members = random.Random(2), members_of(FIRST_FORMAT)
    calls = {"axpy": (2, X, X.copy()), "shifted_total": (X.view(np.int32),), "repeat": (2, 1, X.copy())}
    for turn in range(ROUNDS):
        name = rng.choice([name for name in members if name.endswith(".json")])
        value = json.loads(members[name])
        holder, key = rng.choice(list(places_in(value)))
        holder[key] = rng.choice(
            [None, -1, 0, 2**70, 1.5, 1e999, "", "x", "f64", "n +", "f(n)", "\0", [], {}, "drop"]
        )
        if holder[key] == "drop":
            del holder[key]
        path = repack(tmp_path / "odd", members | {name: json.dumps(value).encode()}, seal=True)
        for kernel, args in calls.items():
            with suppress(kbuild.Error):
                kbuild.load(path, "cpu")[kernel].select(*args)
        with suppress(kbuild.Error):
            if turn % 6 == 0:
                c.export(open_catalog(path), "k", tmp_path)
