import json
import os
import re
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from support.native import device
from support.projects import DOUBLE, KBUILD, copy_kbuild, need

from kbuild.core.folder import BuildFolder
from kbuild.core.manifest import MemoryPoint, Peaks
from kbuild.core.probing import ProbeOptions
from kbuild.probe.hardware import HardwareProbe

SLOW = """
void slow(const T *x, T *y, int n) {
  const int turns = (n < 100 ? WHEN_SMALL : 1 - WHEN_SMALL) * 2000000;
  for (volatile int turn = 0; turn < turns; ++turn) {}
  for (int i = 0; i < n; ++i) y[i] = ORDER * x[i];
}
"""
SLOW_SPEC = """
name: slow
dtypes: [f32, f64]
specialize: {ORDER: [2, 3]}
params: {WHEN_SMALL: [0, 1]}
args: {x: "in T[n]", y: "out T[n]", n: i32}
source: slow.c
reference: references.py:times
flops: n
workloads: [{n: 10}, {n: 1000}, {n: 2000, ORDER: 3}]
"""


@pytest.fixture(autouse=True)
def cpu():
    need("cpu")


@pytest.fixture
def own_cache(project, common_folder, monkeypatch):
    """A test that runs beside this one may measure the shared cache's peaks again."""
    (project.root / "cache").mkdir()
    (project.root / "cache" / "content").symlink_to(common_folder / "content")
    monkeypatch.setenv("KBUILD_CACHE_DIR", str(project.root / "cache"))


def test_each_dtype_specialisation_and_workload_has_its_own_winner(project):
    project.write("slow.yaml", SLOW_SPEC)
    project.write("slow.c", SLOW)
    project.write("references.py", "def times(x, ORDER): return ORDER * x")
    assert project.build()["timed"] == 8
    winners = project.manifest()["kernels"]["slow"]["winners"]
    assert [(one["entrypoint_name"], one["workload"]["n"]) for one in winners] == [
        (f"slow_{dtype}_ORDER{order}_WHEN_SMALL{int(n > 100)}", n)
        for dtype in ("f32", "f64")
        for order, sizes in ((2, (10, 1000)), (3, (10, 1000, 2000)))
        for n in sizes
    ]
    for one in winners:
        assert one["bytes"] == 2 * one["workload"]["n"] * int(one["dtypes"]["T"][1:]) // 8
        assert one["gb_per_s"] == pytest.approx(one["bytes"] / one["median_us"] / 1e3, abs=1e-4)
        assert one["flop_per_s"] == pytest.approx(one["workload"]["n"] / one["median_us"] * 1e6, abs=1)
        assert one["roofline_share"] > 0


@pytest.mark.thorough
def test_a_manifest_is_kept_until_its_kernel_its_driver_or_its_hardware_changes(project, own_cache):
    project.write("a.yaml", DOUBLE)
    project.write("b.yaml", DOUBLE.replace("double_it", "other"))
    assert project.build()["timed"] == 4
    first = project.manifest()
    assert list(first)[:4] == ["schema", "hardware", "peaks", "kernels"]
    assert project.build()["timed"] == 0
    assert project.manifest() == first

    project.edit("b.yaml", "2 * x", "3 * x")
    assert project.build()["timed"] == 2
    assert project.manifest()["kernels"]["double_it"] == first["kernels"]["double_it"]
    assert project.json("probe", "--force")["timed"] == 4

    here = device("cpu").info
    elsewhere = replace(here, hardware=replace(here.hardware, id="cpu_x86-64_Another_par1"))
    for info in (replace(here, driver="newer"), elsewhere):
        probe = HardwareProbe(BuildFolder(project.build_dir), [info], ProbeOptions(), lambda message: None)
        assert probe.run().timed == 4
    assert len(list((project.build_dir / "manifests").iterdir())) == 2


def test_a_killed_run_resumes_where_it_was(project):
    project.write("a.yaml", DOUBLE)
    project.write("b.yaml", DOUBLE.replace("double_it", "other") + "reference: references.py:stalling")
    project.write(
        "references.py",
        """
        import os, time

        def stalling(x):
            time.sleep(float(os.environ.get("STALL", 0)))
            return 2 * x
        """,
    )
    command, environment = [*KBUILD, "specs", "--target", "cpu"], os.environ | {"STALL": "100"}
    with subprocess.Popen(
        command, cwd=project.root, env=environment, stderr=subprocess.PIPE, text=True
    ) as run:
        assert any(line.endswith(": other f32\n") for line in run.stderr)
        run.send_signal(signal.SIGKILL)
    assert project.build()["timed"] == 2
    assert {one["status"] for one in project.info()} == {"ok"}


def test_a_budget_times_the_likeliest_winner_and_the_manifest_names_the_rest(project):
    project.write("a.yaml", DOUBLE.replace("[1, 4]", "[1, 2, 4]"))
    assert project.build("--budget", "0.000001")["timed"] == 1
    record = project.manifest()["kernels"]["double_it"]
    (winner,) = record["winners"]
    assert winner["entrypoint_name"] == "double_it_f32_v4_b256"
    assert sorted(winner["untimed"]) == ["double_it_f32_v1_b256", "double_it_f32_v2_b256"]
    assert {one["status"] for one in record["variants"]} == {"ok"}
    assert project.build("--caches", "warm")["timed"] == 3
    assert project.manifest()["caches"] == "warm"


def test_peaks_cover_each_dtype_and_the_curve_and_are_cached_with_the_memory_size(project, own_cache):
    (found,) = project.json("peaks", "--target", "cpu")
    peaks, info = found["peaks"], device("cpu").info
    assert {one["dtype"] for one in peaks["arithmetic"] if one["ops_per_s"] > 0} == {
        "f32",
        "f64",
        "i32",
        "i64",
    }
    sizes = [one["working_set_bytes"] for one in peaks["memory_curve"]]
    assert sizes == sorted(sizes)
    assert sizes[0] <= 32 << 10
    assert peaks["copy_gb_per_s"] == peaks["memory_curve"][-1]["copy_gb_per_s"] > 0
    assert project.json("peaks", "--target", "cpu") == [found]
    stored = Path(
        os.environ["KBUILD_CACHE_DIR"], "peaks", f"{info.hardware.id_with_memory(info.memory_bytes)}.json"
    )
    assert peaks in json.loads(stored.read_text())["by_key"].values()


def test_cpu_peaks_that_a_winner_far_outruns_are_measured_again(project, own_cache):
    project.write("a.yaml", DOUBLE.replace("1000", "100000"))
    project.build(probe=False)
    folder = BuildFolder(project.build_dir)
    said = []
    probe = HardwareProbe(folder, [device("cpu").info], ProbeOptions(), said.append)
    crawl = 1e-6
    busy = Peaks(crawl, crawl, crawl, 1.0, (), (MemoryPoint(1 << 20, crawl, crawl, crawl, crawl),))
    probe.store.save_peaks(folder.index.targets, busy)
    peaks = probe.run().manifest.peaks
    assert [message.rpartition(": ")[2] for message in said] == ["double_it f32", "measuring the peaks"]
    assert peaks.arithmetic
    assert probe.store.peaks(folder.index.targets) == peaks


def test_a_probe_that_computes_the_wrong_thing_gives_no_peaks_and_nothing_is_cached(project):
    copy = copy_kbuild(project.root / "copy")
    probes = copy / "templates" / "probes" / "probes.yaml"
    probes.write_text(probes.read_text().replace("elementwise: y = x", "elementwise: y = 0"))
    project.env = {"PYTHONPATH": str(copy), "KBUILD_CACHE_DIR": str(project.root / "cache")}
    done = project.kbuild("peaks", "--target", "cpu", status=1)
    assert re.search(r"has no peaks: .*kbuild_copy\w+ gave a wrong result", done.stderr)
    assert not (project.root / "cache" / "peaks").exists()
