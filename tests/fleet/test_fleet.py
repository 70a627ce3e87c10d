"""One cluster and one project serve all of these, since starting Dask is most of their time."""

import itertools
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.fleets import HOST, Cluster, binaries, wait_until
from support.projects import DOUBLE, copy_kbuild, need

psutil = pytest.importorskip("psutil", reason="needs the extra 'distributed'")
pytest.importorskip("distributed", reason="needs the extra 'distributed'")

# `left` and `right` both see the card in slot 0, under different numbers.
WORKERS = {
    "left": {"FLEET_GPUS": "Alpha:0", "FLEET_CUDA": "sm_80"},
    "right": {"FLEET_GPUS": "Alpha:1 Alpha:0 Beta:2", "FLEET_CUDA": "sm_89"},
}
ALPHA, BETA = "cpu_test_Alpha_par1", "cpu_test_Beta_par1"
SHIFT = """
name: shift
dtypes: [f32, f64, i32]
params: {UNROLL: [1, 2]}
args:
  x: in T[n]
  y: out T[n]
  n: i32
source: {cpu: native/shift.c}
reference: references.py:shift
workloads: [{n: 1000}]
"""
SHIFT_C = """
#include "../../common/amount.h"
void shift(const T *x, T *y, int n) { for (int i = 0; i < n; ++i) y[i] = x[i] + AMOUNT; }
"""
VARIANTS = 8


def write_specs(project):
    project.write("double.yaml", DOUBLE)
    project.write("shift.yaml", SHIFT)
    project.write("native/shift.c", SHIFT_C)
    project.write("../common/amount.h", "#define AMOUNT 3\n")
    project.write("references.py", "from amounts import AMOUNT\ndef shift(x): return x + AMOUNT\n")
    project.write("amounts.py", "AMOUNT = 3\n")
    return project


@pytest.fixture(scope="module")
def running_cluster(tmp_path_factory):
    need("cpu")
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster


@pytest.fixture
def cluster(running_cluster):
    """With its usual workers and no others, whatever the test before did."""
    for name in running_cluster.processes.keys() - {"scheduler", *WORKERS}:
        running_cluster.kill(name)
    for name in WORKERS.keys() - running_cluster.processes.keys():
        running_cluster.start_worker(name, threads=2, **WORKERS[name])
    running_cluster.wait_for_workers()
    for kind in ("compiles", "timings", "sockets"):
        running_cluster.records.take(kind)
    return running_cluster


@pytest.fixture(scope="module")
def local(running_cluster, tmp_path_factory):
    """The project, built with no fleet."""
    project = write_specs(running_cluster.records.project(tmp_path_factory.mktemp("local")))
    project.build(probe=False)
    return project


@pytest.fixture
def copy(local, cluster, tmp_path):
    """The local build in a folder of its own, with its cache."""
    shutil.copytree(local.root, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("cache"))
    return cluster.records.project(tmp_path, local.root / "cache")


def on(cluster):
    return "--scheduler", cluster.address


def overlap(timings):
    in_order = sorted(timings, key=lambda timing: timing["start"])
    return any(first["end"] > second["start"] for first, second in itertools.pairwise(in_order))


def test_a_fleet_builds_what_a_local_build_does_and_a_manifest_for_each_kind_of_device(
    local, cluster, tmp_path
):
    project = write_specs(cluster.records.project(tmp_path))
    result = project.build(*on(cluster))

    assert (result["compiled"], result["timed"]) == (VARIANTS, 2 * VARIANTS)
    assert result["statuses"] == {"ok": VARIANTS}
    assert binaries(project.build_dir) == binaries(local.build_dir) != {}
    assert {job["by"] for job in cluster.records.take("compiles")} == set(WORKERS)
    assert [Path(path).stem for path in result["manifests"]] == [ALPHA, BETA]
    for path in result["manifests"]:
        manifest = json.loads(Path(path).read_text())
        assert manifest["peaks"]
        assert {one["checked_against"] for one in manifest["kernels"]["shift"]["variants"]} == {"reference"}

    timings, workers = cluster.records.take("timings"), {cluster.processes[name].pid for name in WORKERS}
    assert {timing["slot"] for timing in timings} == {"0", "1", "2"}
    assert all(timing["parent"] in workers for timing in timings)
    sockets = {(one["event"], *one["address"]) for one in cluster.records.take("sockets")}
    assert sockets == {("socket.connect", HOST, int(cluster.address.rpartition(":")[2]))}
    wait_until(lambda: not any(psutil.Process(pid).children() for pid in workers))
    wait_until(lambda: not list(cluster.root.glob("*/dask-scratch-space*/*/kbuild-*")))

    assert "no work to do" in project.ninja().stdout
    again = project.build(*on(cluster))
    assert (again["compiled"], again["timed"], again["manifests"]) == (0, 0, result["manifests"])
    shutil.rmtree(project.build_dir)
    assert project.build(probe=False)["compiled"] == 0
    assert cluster.records.take("compiles") == cluster.records.take("timings") == []


def test_only_what_the_cache_lacks_is_sent(copy, cluster):
    shutil.rmtree(copy.build_dir)
    copy.edit("double.yaml", "[1, 4]", "[1, 4, 8]")
    script = (
        "import sys, kbuild\n"
        f"result = kbuild.build('specs', targets='cpu', probe=False, scheduler={cluster.address!r})\n"
        "print(result.compiled, 'distributed' in sys.modules)"
    )
    assert copy.run([sys.executable, "-c", script]).stdout.split() == ["1", "False"]
    (job,) = cluster.records.take("compiles")
    assert job["by"] in WORKERS
    assert ["_v8" in name for name in job["entries"]] == [True]


def test_a_failure_reads_as_it_does_locally_and_a_header_that_cannot_travel_is_compiled_here(copy, cluster):
    header = copy.write("../elsewhere/amount.h", "#define AMOUNT 3\n").resolve()
    copy.edit("native/shift.c", "../../common/amount.h", str(header))
    copy.write("broken.yaml", (copy.specs / "shift.yaml").read_text().replace("shift", "broken", 2))
    copy.edit("broken.yaml", "[f32, f64, i32]", "[f32]")
    copy.write("native/broken.c", "void broken(const T *x, T *y, int n) { y[0] = undeclared; }\n")
    result = copy.build(*on(cluster), probe=False, status=1)
    assert result["statuses"] == {"built": VARIANTS, "failed": 2}
    assert all("native/broken.c:1" in failure["reason"] for failure in result["failures"])
    sent = [
        name for job in cluster.records.take("compiles") if job["by"] in WORKERS for name in job["entries"]
    ]
    assert {name.partition("_")[0] for name in sent} == {"broken"}


@pytest.mark.thorough
def test_a_bare_target_takes_the_archs_of_the_workers_and_so_does_a_later_ninja(cluster, tmp_path):
    need("cuda", to_run=False)
    project = cluster.records.project(tmp_path)
    project.write("double.yaml", DOUBLE)
    result = project.build(*on(cluster), "--no-compile", targets=["cuda"])
    assert result["targets"] == ["cuda:sm_80", "cuda:sm_89"]
    project.edit("double.yaml", "[1, 4]", "[1]")
    project.ninja()
    assert [entry["target"] for entry in project.info()] == result["targets"]


@pytest.mark.thorough
def test_two_commands_never_time_on_one_device_at_once(copy, cluster):
    shutil.copytree(copy.build_dir, copy.root / "other")
    with ThreadPoolExecutor(2) as pool:
        results = pool.map(lambda name: copy.json("probe", "-B", name, *on(cluster)), ["build", "other"])
        assert [result["timed"] for result in results] == [2 * VARIANTS] * 2
    timings = cluster.records.take("timings")
    for slot in "012":
        own = [timing for timing in timings if timing["slot"] == slot]
        assert len({timing["pid"] for timing in own}) > 1
        assert not overlap(own)


def test_the_gpus_of_one_machine_share_the_kernels(copy, cluster):
    copy.env["FLEET_GPUS"] = "Alpha:0 Alpha:1"
    result = copy.json("probe")
    assert (result["timed"], [Path(path).stem for path in result["manifests"]]) == (VARIANTS, [ALPHA])
    timings = cluster.records.take("timings")
    assert (
        len({(timing["slot"], timing["pid"]) for timing in timings})
        == len({one["slot"] for one in timings})
        == 2
    )


def test_a_worker_killed_while_compiling_costs_a_retry(local, cluster, tmp_path):
    project = write_specs(cluster.records.project(tmp_path))
    result, _ = cluster.with_a_kill("compile", lambda: project.build(*on(cluster), probe=False))
    assert (result["compiled"], result["statuses"]) == (VARIANTS, {"built": VARIANTS})
    assert binaries(project.build_dir) == binaries(local.build_dir)
    assert "client" not in {job["by"] for job in cluster.records.take("compiles")}


@pytest.mark.parametrize(("name", "deaths"), [("fragile", 0), ("lethal", 2)])
def test_a_job_that_crashes_a_compiler_or_its_worker_costs_few_workers(copy, cluster, name, deaths):
    """The site's compiler goes by the kernel's name."""
    if deaths:
        cluster.start_worker("spare")
        cluster.wait_for_workers()
    copy.edit("double.yaml", "double_it", f"{name}\nviews: false")
    assert copy.build(*on(cluster), probe=False)["statuses"] == {"built": VARIANTS}
    assert {job["by"] for job in cluster.records.take("compiles")} == {"client"}
    dead = [worker for worker, process in cluster.processes.items() if process.poll() is not None]
    for worker in dead:
        del cluster.processes[worker]
    assert len(dead) == deaths


@pytest.mark.thorough
def test_a_worker_killed_while_timing_costs_a_retry(copy, cluster):
    cluster.start_worker("spare", **WORKERS["right"])
    cluster.wait_for_workers()
    result, _ = cluster.with_a_kill("timing-Beta", lambda: copy.json("probe", *on(cluster)))
    assert (result["timed"], result["statuses"]) == (2 * VARIANTS, {"ok": VARIANTS})


@pytest.mark.thorough
def test_losing_the_only_device_of_a_kind_is_an_error_that_spares_the_other_kinds(copy, cluster):
    cluster.start_worker("lone", FLEET_GPUS="Gamma:3")
    cluster.wait_for_workers()
    result, _ = cluster.with_a_kill("timing-Gamma", lambda: copy.json("probe", *on(cluster), status=1))
    assert [Path(path).stem for path in result["manifests"]] == [ALPHA, BETA]
    (error,) = result["errors"]
    assert "Gamma_par1 cannot be probed: on worker lone " in error


def test_a_worker_with_another_kbuild_or_compiler_is_refused_by_name(copy, cluster, tmp_path_factory):
    other = copy_kbuild(tmp_path_factory.mktemp("other"))
    (other / "kbuild" / "newer.py").write_text("# a later release\n")
    cluster.start_worker("newer", other)
    (empty := other / "empty" / "kbuild").mkdir(parents=True)
    (empty / "__init__.py").touch()
    cluster.start_worker("bare", empty.parent)
    cluster.start_worker("odd", CC="cc -funsigned-char")
    cluster.wait_for_workers()

    copy.edit("../common/amount.h", "3", "4")
    notes = copy.build(*on(cluster), probe=False)["notes"]
    assert any("worker newer " in note and "a different kbuild" in note for note in notes)
    assert any("worker bare " in note and "has no kbuild" in note for note in notes)
    assert any("worker odd " in note and "refused for compiling cpu" in note for note in notes)
    assert set() < {job["by"] for job in cluster.records.take("compiles")} <= set(WORKERS)

    copy.env["CC"] = "cc -fshort-wchar"
    refusal = copy.kbuild("specs", "--target", "cpu", "--no-probe", *on(cluster), status=2).stderr
    assert all(f"worker {name} " in refusal for name in (*WORKERS, "newer", "odd"))


def test_the_cluster_of_these_tests_listens_on_no_other_address(cluster):
    for process in cluster.processes.values():
        assert {one.laddr.ip for one in psutil.Process(process.pid).net_connections()} == {HOST}
