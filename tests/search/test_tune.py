"""`kbuild tune`, and the builds that read its lock."""

import shutil
import subprocess

import numpy as np
import pytest
from support.projects import KBUILD, Project, need

from kbuild import SpecError
from kbuild.core import lockfile, searches

VALUES = list(range(1, 41))
SPEC = f"""
name: add
dtypes: [f32]
params: {{A: {VALUES}, B: {VALUES}, C: {VALUES}, D: {VALUES}}}
constraints: [B * C * D == 37 * 31]
args: {{x: "in T[n]", y: "out T[n]", n: i32}}
source: {{cpu: add.c}}
reference: references.py:add
workloads: [{{n: 100}}]
"""
# The quickest are wrong.
SOURCE = """
void add(const T *x, T *y, int n) {
  for (volatile int turn = 0; turn < (B == 1 ? 0 : 500 * A); ++turn) {}
  for (int i = 0; i < n; ++i) y[i] = x[i] + (B == 1 ? 2 : 1);
}
"""
FORMULA = """
name: twice
args: {x: "in f32[m, n]", y: "out f32[m, n]"}
compute: y[r, c] = 2 * x[r, c];
workloads: [{m: 64, n: 64}]
"""


def tune(project, trials, *options):
    return project.json("tune", "specs", "--target", "cpu", "--trials", trials, *options)


def write(project):
    project.write("add.yaml", SPEC)
    project.write("add.c", SOURCE)
    project.write("references.py", "def add(x): return x + 1")
    return project


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    need("cpu")
    project = write(Project(tmp_path_factory.mktemp("tuned")))
    project.result = tune(project, 12)
    return project


@pytest.fixture
def clone(tuned, project):
    shutil.copytree(tuned.specs, project.specs)
    return project


def names(project):
    return [one["entrypoint_name"] for one in project.info()]


def test_only_right_variants_are_locked_and_built(tuned):
    (found,) = tuned.result["searches"]
    assert found["trials"] == 12 and tuned.result["compiled"] <= 12 and found["statuses"]["failed"]
    assert "wrong result" in tuned.result["notes"][-1]
    entries = lockfile.read(tuned.specs)
    assert len(entries) == len(names(tuned)) == found["locked"]
    assert all(
        one.values["B"] != "1" and one.hardware == tuned.manifest()["hardware"]["id"] for one in entries
    )
    assert tuned.load()["add"](np.float32([1, 2])).tolist() == [2, 3]


def test_the_report_shows_the_search(tuned):
    tuned.kbuild("report")
    page = (tuned.root / "report.html").read_text()
    assert "Convergence" in page and "What mattered" in page


def test_a_clone_builds_the_locked_variants_for_any_arch_with_no_device(tuned, clone):
    lock = clone.specs / "kbuild.lock"
    lock.write_bytes(b"\xef\xbb\xbf" + lock.read_bytes().replace(b"\n", b"  \r\n\r\n"))
    assert clone.build("--no-compile", targets=["cpu:aarch64"])["notes"] == []
    assert names(clone) == names(tuned)
    clone.kbuild("check", "specs")


def test_a_line_that_no_longer_fits_is_reported_and_left_out(tuned, clone):
    lock, good = clone.specs / "kbuild.lock", str(lockfile.read(clone.specs)[0])
    stale = [f"{good} A=99", f"{good} C=2", f"{good} E=1", f"{good} T=f64", good.replace("add", "gone", 1)]
    lock.write_text("\n".join([*stale, lock.read_text()]))
    reasons = ["A cannot be 99", "constraints rule it out", "no 'E'", "no such dtypes", "no kernel 'gone'"]
    for _ in range(2):  # the second build has nothing to do
        notes = clone.build(probe=False)["notes"]
        for number, (note, reason) in enumerate(zip(notes, reasons, strict=True), 1):
            assert note.startswith(f"kbuild.lock:{number} is left out") and reason in note
    assert names(clone) == names(tuned)


def test_the_lock_is_found_from_a_folder_above(tuned, clone):
    clone.kbuild(".", "--target", "cpu", "--no-compile")
    assert names(clone) == names(tuned)


@pytest.mark.thorough
def test_a_short_search_keeps_the_lines_that_it_did_not_reach(clone):
    lock = clone.specs / "kbuild.lock"
    lock.write_text(f"{lock.read_text()}{lockfile.read(clone.specs)[0]} A=40 B=31 C=1 D=37\n")
    before = {str(one) for one in lockfile.read(clone.specs)}
    clone.json("tune", "specs", "--target", "cpu", "--trials", 1, status=None)
    assert before <= {str(one) for one in lockfile.read(clone.specs)}


def test_with_no_lock_the_space_is_refused_or_sampled_however_tight(project):
    assert "kbuild tune" in write(project).kbuild("check", "specs", status=2).stderr
    project.edit("add.yaml", "dtypes:", "max_variants: 20\ndtypes:")
    assert project.build("--no-compile")["statuses"] == {"generated": 20}


@pytest.mark.parametrize(("line", "message"), [("=======", "conflict"), ("add cpu A=1", "expected a kernel")])
def test_a_damaged_lock_is_a_located_error(tmp_path, line, message):
    (tmp_path / "kbuild.lock").write_text(f"# fine\n{line}\n")
    with pytest.raises(SpecError, match=f"kbuild.lock:2:1: .*{message}"):
        lockfile.read(tmp_path)


def test_a_killed_search_goes_on_from_where_it_was_and_keeps_other_hardwares_lines(tuned):
    (before,) = searches.histories(tuned.build_dir)
    lock, other = tuned.specs / "kbuild.lock", "add cuda:sm_90 elsewhere T=f32 A=3 B=37 C=31 D=1"
    lock.write_text(f"{lock.read_text()}{other}\n")
    command = [*KBUILD, "tune", "specs", "--target", "cpu", "--trials", "14"]
    with subprocess.Popen(command, cwd=tuned.root, stderr=subprocess.PIPE, text=True) as killed:
        assert any(line.startswith("[14/14]") for line in killed.stderr)
        killed.kill()
    assert tune(tuned, 14)["compiled"] == 0
    (after,) = searches.histories(tuned.build_dir)
    assert [one.values for one in after.trials[:12]] == [one.values for one in before.trials]
    assert len(after.trials) == 14
    lines = lock.read_text().splitlines()
    assert other in lines and lines == sorted(lines)


def test_a_formula_is_searched_past_its_candidates_and_still_takes_any_call(project):
    need("cpu")
    project.write("k.yaml", FORMULA)
    assert tune(project, 5)["searches"][0]["statuses"] == {"ok": 5}
    assert "twice_f32_v1_b256" in names(project)
    x = np.arange(35, dtype=np.float32).reshape(5, 7)
    for given in (x, x[:, 1:], x.T):
        assert project.load()["twice"](given).tolist() == (2 * given).tolist()
