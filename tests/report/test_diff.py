"""`kbuild diff` finds regressions, and nothing in noise."""

import json

import pytest
from support.manifests import manifest, saved, variant
from support.projects import need

from kbuild.cli.main import main


@pytest.fixture
def diff(tmp_path, capsys):
    def run(old, new, *options):
        status = main(
            ["diff", saved(tmp_path / "old.json", old), saved(tmp_path / "new.json", new), *options]
        )
        return status, capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("change", "metric"),
    [
        ({"registers": 40}, "registers"),
        ({"spill_bytes": 8}, "spill_bytes"),
        ({"occupancy": 0.5}, "occupancy"),
        ({"us": 110, "key": "b"}, "median_us"),
        ({"us": 200}, "median_us"),
        ({"status": "failed", "reason": "wrong"}, "status"),
        ({"status": "skipped", "reason": "too large"}, "status"),
    ],
)
def test_what_is_a_regression_one_way_is_an_improvement_the_other(diff, change, metric):
    good, bad = manifest(variant("k_a")), manifest(variant("k_a", **change))
    for old, new, wanted, section in [(good, bad, 1, "regressions"), (bad, good, 0, "improvements")]:
        status, output = diff(old, new, "--json")
        assert (status, [one["metric"] for one in json.loads(output)[section]]) == (wanted, [metric])


@pytest.mark.parametrize(
    "change",
    [{}, {"us": 104, "key": "b"}, {"us": 120, "spread": 15, "key": "b"}, {"us": 130}, {"registers": None}],
    ids=["equal", "under the threshold", "within the spread", "the same code", "unknown"],
)
def test_noise_is_no_change(diff, change):
    status, output = diff(manifest(variant("k_a")), manifest(variant("k_a", **change)))
    assert (status, output) == (0, "No regression and 0 improvements, in 1 entry point and 1 time\n")


def test_the_threshold_can_be_raised(diff):
    assert (
        diff(manifest(variant("k_a")), manifest(variant("k_a", 120, key="b")), "--threshold", "25%")[0] == 0
    )


def test_losing_the_winner_is_a_regression_and_a_slower_loser_is_not(diff):
    old = manifest(variant("k_a"), variant("k_b", 150))
    assert diff(old, manifest(variant("k_a"), variant("k_b", 300, key="b")))[0] == 0
    status, output = diff(old, manifest(variant("k_b", 150)))
    assert status == 1
    assert "+50%  k_a -> k_b" in output
    assert "0 added, 1 removed" in output


@pytest.mark.parametrize("other", [{"device": "Another"}, {"caches": "warm"}])
def test_times_under_other_conditions_are_not_compared(diff, other):
    status, output = diff(manifest(variant("k_a")), manifest(variant("k_a", 900), **other), "--json")
    assert (status, json.loads(output)["times_compared"]) == (0, 0)
    assert json.loads(output)["notes"]


def test_markdown_keeps_a_reason_inside_its_cell(diff):
    failed = variant("k_b", status="failed", reason="a | b `<img src=x>` @all\nmore")
    status, output = diff(manifest(variant("k_a")), manifest(variant("k_a"), failed), "--markdown")
    assert status == 1
    assert "| `k_b` | `cuda:sm_90` | `status` |  | `failed` |  | `a \\| b '<img src=x>' @all` |" in output


def test_an_edit_that_costs_registers_shows_between_a_bundle_and_a_folder(project):
    need("cuda", to_run=False)
    project.write("k.yaml", "name: k\nargs:\n  x: inout f64[n]\nelementwise: x = x + 1\n")
    project.build(targets=["cuda:sm_90"], probe=False)
    project.kbuild("bundle", "build", "-o", "old.kbundle")
    assert project.json("diff", "old.kbundle", "build")["entry_points_compared"] == len(project.info())
    project.edit("k.yaml", "x + 1", "pow(x, sin(x))")
    project.build(targets=["cuda:sm_90"], probe=False)
    assert "registers" in [
        one["metric"] for one in project.json("diff", "old.kbundle", "build", status=1)["regressions"]
    ]
