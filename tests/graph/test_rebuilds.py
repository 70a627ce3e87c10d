"""A build remembers why each kernel last changed."""

import shutil

from kbuild.core.folder import BuildFolder
from kbuild.graph.rebuilds import last_rebuilds


def causes(project):
    folder = BuildFolder(project.build_dir)
    return {
        name: {cause.kind: cause.message for one in last_rebuilds(folder, name) for cause in one.causes}
        for name in folder.index.kernels
    }


def kinds(project):
    return {name: " ".join(own) for name, own in causes(project).items()}


def test_each_kernel_names_its_own_cause(built):
    assert set(kinds(built).values()) == {"first"}
    built.edit("second/inner.h", "3", "7")
    built.edit("inline.yaml", "[1, 4]", "[1, 2, 4]")
    built.edit("flagged.yaml", "-DA=5", "-DA=6")
    built.ninja()
    assert kinds(built) == {
        "doubled": "spec",
        "flagged": "flags",
        "native": "source",
        "portable": "source",
        "templated": "first",
    }
    assert causes(built)["native"]["source"] == "second/inner.h changed"
    shown = built.kbuild("explain", "flagged").stdout
    assert "the flags changed from [-DA=5 " in shown
    assert "to [-DA=6 " in shown


def test_an_edit_that_changes_no_variant_is_no_cause_now_or_later(built):
    built.edit("inline.yaml", "2 * x", "3 * x")
    built.write("first/inner.h", "#define FACTOR 9\n")
    built.compiled()
    before = causes(built)
    assert (list(before["doubled"]), before["portable"]) == (["spec"], {"source": "first/inner.h appeared"})
    built.edit("inline.yaml", "name:", "# A comment.\nname:")
    built.edit("portable.okl", "FACTOR * x[i];", "FACTOR * x[i]; // A comment.")
    assert built.compiled() == 0
    assert causes(built) == before
    built.wrap_compiler(flags="-DNEW_MACRO")
    built.compiled()
    assert set(kinds(built).values()) == {"toolchain"}


def test_a_change_to_kbuild_is_named(built, tmp_path):
    changed = shutil.copytree(built.installed, tmp_path / "changed")
    with (changed / "kbuild" / "api.py").open("a") as file:
        file.write("# A later release.\n")
    built.env["PYTHONPATH"] = str(changed)
    built.compiled()
    assert set(kinds(built).values()) == {"kbuild"}


def test_a_damaged_record_starts_afresh(built):
    (built.build_dir / ".kbuild" / "rebuilds.json").write_text("[")
    assert built.json("explain", "native")["rebuilds"] == []
    assert built.compiled() == 0
    assert set(kinds(built).values()) == {"first"}
