"""A bare `ninja` in a build folder."""

import json
import os
import shutil
import time
from pathlib import Path

import pytest
from support.graphs import ARGS, FACTORS, VARIANTS
from support.projects import NINJA

from kbuild.runtime.library import open_catalog


def test_specs_that_change_appear_and_go_rebuild_only_themselves(built):
    assert built.is_settled()
    built.edit("inline.yaml", "2 * x", "8 * x")
    assert built.rerun_by_ninja() == {"doubled"}
    built.write("more/new.yml", f"name: added\n{ARGS}elementwise: y = 6 * x\n")
    assert built.rerun_by_ninja() == {"added"}
    assert built.factors() == FACTORS | {"doubled": 8, "added": 6}
    shutil.rmtree(built.specs / "more")
    assert built.rerun_by_ninja() == set()
    assert not list(built.build_dir.rglob("added*"))
    assert built.is_settled()
    assert built.compiled() == 0


def test_includes_that_change_or_are_shadowed_rebuild_only_their_users(built):
    built.edit("second/inner.h", "3", "7")
    assert built.rerun_by_ninja() == {"native", "portable"}
    assert built.factors() == FACTORS | {"native": 7, "portable": 7}
    built.write("first/inner.h", "#define FACTOR 9\n")
    assert built.rerun_by_ninja() >= {"native", "portable"}
    assert built.factors() == FACTORS | {"native": 9, "portable": 9}
    assert built.is_settled()


def test_a_failure_is_reported_until_it_is_mended_and_the_rest_is_built(built):
    built.edit("templated.c.j2", "factor.j2", "parts/later.j2")
    built.edit("vendor/far.h", "1", "2")
    assert "later.j2" in built.ninja(status=1).stderr
    assert built.rerun_by_ninja(status=1) == set()
    built.write("parts/later.j2", "6")
    assert built.rerun_by_ninja() >= {"templated"}
    assert built.factors() == FACTORS | {"templated": 6, "flagged": 10}


def test_a_spec_from_the_future_stops_ninja_with_its_name_but_not_kbuild(built):
    built.edit("inline.yaml", "2 * x", "8 * x")
    os.utime(built.specs / "inline.yaml", (time.time() + 3600,) * 2)
    assert built.compiled() == 2
    assert "inline.yaml is dated in the future" in built.ninja(status=1).stderr


def test_the_systems_ninja_and_pypis_take_turns_in_one_folder(built):
    system = shutil.which("ninja", path=os.defpath)
    if system is None or Path(system).samefile(NINJA):
        pytest.skip("there is no ninja in /usr/bin")
    assert "no work to do" in built.run([system, "-C", "build"]).stdout
    built.edit("inline.yaml", "2 * x", "8 * x")
    built.edit("factor.j2", "4", "6")
    built.run([system, "-C", "build"])
    assert built.factors() == FACTORS | {"doubled": 8, "templated": 6}
    assert built.is_settled()
    built.edit("factor.j2", "6", "7")
    assert built.compiled() == 1
    assert "no work to do" in built.run([system, "-C", "build"]).stdout


def test_each_of_the_compile_commands_runs(built):
    assert built.compiled() == 0
    commands = json.loads((built.build_dir / "compile_commands.json").read_text())
    for_views = open_catalog(built.build_dir).record("doubled").view_variants
    assert len(commands) == VARIANTS + len(for_views)
    built.root = built.specs
    for command in commands:
        assert Path(command["directory"]) == built.specs
        assert command["file"] in command["arguments"]
        built.run([*command["arguments"], "-fsyntax-only"])
