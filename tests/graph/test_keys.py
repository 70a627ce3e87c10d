"""What makes `kbuild` compile or time again, and what does not."""

import os
import shutil
from functools import partial

import pytest
from support.graphs import ARGS, FACTORS, VARIANTS, tree
from support.projects import DOUBLE, need

EDITS = {
    "nested include": ("second/inner.h", "3", "7", {"native": 7, "portable": 7}, 2),
    "included template": ("factor.j2", "4", "7", {"templated": 7}, 1),
    "flag": ("flagged.yaml", "A=5", "A=7", {"flagged": 7}, 1),
    "header in a flag's folder": ("vendor/far.h", "1", "2", {"flagged": 14}, 1),
    "header that a flag includes": ("vendor/forced.h", "1", "3", {"flagged": 42}, 1),
    "body in a spec": ("inline.yaml", "2 * x", "7 * x", {"doubled": 7}, 2),
}


def test_changed_bytes_under_an_older_mtime_rebuild_what_uses_them(built):
    assert built.compiled() == 0
    expected = dict(FACTORS)
    for kind, (name, old, new, factors, variants) in EDITS.items():
        built.edit_unseen(name, old, new)
        expected |= factors
        assert (built.compiled(), built.factors()) == (variants, expected), kind
        assert built.is_settled(), kind


def test_a_source_that_is_gone_is_a_bad_spec_as_in_a_clean_build(built):
    assert built.compiled() == 0
    (built.specs / "native.c").unlink()
    assert "native.c" in built.build(probe=False, status=2)["errors"][0]


def test_a_header_that_shadows_another_is_noticed_when_it_comes_and_goes(built):
    shadow = built.write("first/inner.h", "#define FACTOR 9\n")
    assert built.compiled() == 2
    assert built.factors() == FACTORS | {"native": 9, "portable": 9}
    shadow.unlink()
    assert built.compiled() == 0
    assert built.factors() == FACTORS


def test_a_compiler_is_known_by_what_it_does_and_not_by_its_path(built):
    built.wrap_compiler()
    assert built.compiled("-k", "native") == 0
    built.wrap_compiler(flags="-DIS_ANOTHER")
    assert built.compiled("-k", "native") == 1


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="only x86-64 has several archs")
def test_another_arch_is_compiled_for_afresh(built):
    targets = {record["target"] for record in built.info()}
    other = min({"cpu:x86-64", "cpu:x86-64-v2"} - targets)
    result = built.build("-k", "native", targets=[other], probe=False)
    assert result["compiled"] == 1
    assert {record["target"] for record in built.info("native")} == {other}
    built.build("--no-compile", targets=[other])
    assert len(list(built.build_dir.glob("src/*"))) == 1


def test_a_change_to_kbuild_itself_compiles_again_but_moving_it_does_not(built):
    elsewhere = shutil.copytree(built.installed, built.root / "another kbuild: $x")
    (built.root / "link").symlink_to(elsewhere)
    built.env["PYTHONPATH"] = str(built.root / "link")
    assert built.compiled("-k", "native") == 0
    with (elsewhere / "templates" / "c" / "frame.j2").open("a") as template:
        template.write("{# edited #}\n")
    assert built.compiled("-k", "native") == 1


@pytest.fixture(scope="module")
def timed_original(original, tmp_path_factory):
    project = original.copy(tmp_path_factory.mktemp("timed"))
    # The real kbuild. Its cache is its own, since another test's run may measure the peaks again.
    project.env = {"KBUILD_CACHE_DIR": str(tmp_path_factory.mktemp("timed-cache"))}
    assert project.build()["timed"] == VARIANTS
    return project


@pytest.fixture
def timed(timed_original, tmp_path):
    project = timed_original.copy(tmp_path)
    project.env = dict(timed_original.env)
    return project


def work(result):
    return result["compiled"], result["timed"]


def test_a_move_a_touch_and_a_comment_compile_and_time_nothing(timed):
    before = tree(timed.build_dir, "bin", "manifests")
    for path in timed.specs.rglob("*"):
        os.utime(path)
    for name in ("inline.yaml", "native.yaml"):
        timed.write(name, "# A comment.\n\n" + (timed.specs / name).read_text())
    assert work(timed.build()) == (0, 0)
    assert tree(timed.build_dir, "bin", "manifests") == before
    assert timed.is_settled()


def test_the_reference_and_the_workloads_key_only_checking_and_timing(timed):
    timed.edit_unseen("native.yaml", "n: 64", "n: 96")
    assert work(timed.build()) == (0, 1)
    timed.edit_unseen("references.py", "3 * x", "4 * x")
    result = timed.build(status=1)
    assert result["compiled"] == 0
    assert [failure["kernel"] for failure in result["failures"]] == ["portable"]


def test_one_more_vector_size_compiles_just_its_variants(built):
    built.write("many.yaml", f"name: many\n{ARGS}vector_sizes: [1, 4]\nelementwise: y = 6 * x\n")
    built.edit("many.yaml", "[f32]", "[f32, f64, i32]")
    assert built.compiled() == 6
    built.edit("many.yaml", "[1, 4]", "[1, 2, 4]")
    assert built.compiled() == 3


def test_removed_variants_leave_the_manifest_and_the_folder(timed):
    timed.edit("inline.yaml", "[1, 4]", "[1]")
    (timed.specs / "portable.yaml").unlink()
    assert timed.compiled() == 0
    kernels = timed.manifest()["kernels"]
    assert "portable" not in kernels
    assert [one["entrypoint_name"] for one in kernels["doubled"]["variants"]] == ["doubled_f32_v1_b256"]
    assert timed.build()["compiled"] == 0
    names = tree(timed.build_dir)
    assert not [name for name in names if "portable" in name or "doubled_f32_v4" in name or "python" in name]
    for_views = kernels["doubled"]["view_variants"]
    binaries = {one["binary"] for one in (*timed.info(), *for_views)}
    assert {name for name in names if name.startswith("bin/")} == binaries


def test_a_settled_build_is_answered_from_its_record_until_a_file_changes(project):
    need("cuda", to_run=False)
    project.write("double.yaml", DOUBLE)
    build = partial(project.build, targets=["cuda:sm_90"], probe=False)
    first, stamp = build(), project.build_dir / "finished.stamp"
    written = stamp.stat().st_ino, stamp.stat().st_ctime_ns
    assert build() == first | {"compiled": 0}
    assert (stamp.stat().st_ino, stamp.stat().st_ctime_ns) == written
    binary = min(project.build_dir.glob("bin/*/*"))
    whole, before = binary.read_bytes(), binary.stat()
    binary.write_bytes(whole[::-1])
    os.utime(binary, ns=(before.st_atime_ns, before.st_mtime_ns))
    build()
    assert binary.read_bytes() == whole
