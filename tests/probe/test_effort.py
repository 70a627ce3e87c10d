"""Workers that share a processor, and what a software adapter leaves out."""

import subprocess
import sys
from dataclasses import replace

import pytest
from support.native import device

from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.probe import effort
from kbuild.probe.hardware import HardwareProbe
from kbuild.probe.turns import Turns

HOLDER = """
import pathlib, sys
from kbuild.probe.turns import Turns
(turns := Turns(pathlib.Path(sys.argv[1]), print)).take(alone=sys.argv[2] == "True")
print(flush=True)
sys.stdin.read()
"""
ROW_SUMS = """
name: {name}
args:
  x: in f32[rows, cols]
  y: out f32[rows]
compute: y[r] = sum(x[r, c] for c);
workloads: [{{rows: 8, cols: 100}}]
"""


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("theirs", [False, True])
def test_only_checks_share_a_turn_and_a_killed_worker_gives_its_own_up(tmp_path, ours, theirs):
    command = [sys.executable, "-c", HOLDER, str(tmp_path), str(theirs)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        waits = []
        Turns(tmp_path, lambda: waits.append(holder.kill())).take(alone=ours)
    assert bool(waits) == (ours or theirs)


def test_a_stand_in_runs_a_sample_of_a_large_build_and_all_of_a_case_that_fails(project, monkeypatch):
    project.write("a.yaml", ROW_SUMS.format(name="right"))
    project.write("b.yaml", ROW_SUMS.format(name="wrong") + "reference: references.py:other")
    project.write("references.py", "def other(x): return x.sum(1) + 1")
    project.build(probe=False)
    monkeypatch.setattr(effort, "is_stand_in", lambda device: True)
    monkeypatch.setattr(effort, "CASES_PER_WORKER", 1)

    def statuses(options):
        probed = HardwareProbe(BuildFolder(project.build_dir), [device("cpu").info], options, str).run()
        right, wrong = ([one.status for one in own.variants] for own in probed.manifest.kernels.values())
        assert set(wrong) == {"failed"}
        assert probed.left_out == right.count("built")
        return sorted(right)

    monkeypatch.setattr(effort, "MAX_PICKED_VARIANTS", 1)
    assert statuses(ProbeOptions()) == ["built", "built", "ok", "ok"]
    assert statuses(replace(ProbeOptions(), exhaustive=True)) == ["ok"] * 4
