"""`kbuild explain`: what the compiler did, and what limits a winner."""

import json
import shutil
from dataclasses import replace

import pytest
from support.projects import DOUBLE, Project, need

from kbuild.core.folder import BuildFolder
from kbuild.core.info import Info
from kbuild.core.manifest import ArithmeticPeak, EntryPoint, MemoryPoint, Peaks
from kbuild.driver.explaining import explain
from kbuild.probe.bottleneck import bottleneck

SPECS = """
kernels:
  - name: mixed
    dtypes: [f32]
    args:
      plain: in T[rows, cols]
      shifted: in T[rows, cols + 4]
      every_other: in T[rows, 2 * cols]
      by_row: in T[rows]
      table: in T[entries]
      places: in i32[rows, cols]
      narrow: in T[rows, few]
      y: out T[rows, cols]
    compute: |
      looked_up[r, c] = table[places[r, c]];
      y[r, c] = plain[r, c] + shifted[r, c + 1] + every_other[r, 2 * c] + by_row[r] + looked_up[r, c]
        + narrow[r, c + 4];
    vector_sizes: [1, 4]
    max_inner_dims: [128]
  - name: scatter
    dtypes: [f32]
    args: {x: "in T[n]", places: "in i32[n]", bins: "inout T[m]"}
    compute: bins[places[i]] += x[i];
    vector_sizes: [1]
  - name: balance
    dtypes: [f32]
    args: {x: "in T[rows, cols]", y: "out T[rows, cols]"}
    compute: |
      across[i] = sum(x[i, j] for j);
      down[j] = sum(x[i, j] for i);
      y[i, j] = x[i, j] / (across[i] * down[j]);
    vector_sizes: [1]
  - name: softmax
    dtypes: [f32]
    args: {x: "in T[rows, cols]", y: "out T[rows, cols]"}
    compute: |
      top[r] = max(x[r, c] for c);
      total[r] = sum(exp(x[r, c] - top[r]) for c);
      y[r, c] = exp(x[r, c] - top[r]) / total[r];
"""
NATIVE = """
name: native
dtypes: [f32]
args: {x: "in T[n]", y: "out T[n]", n: i32}
source: {cpu: native.c}
workloads: [{n: 1000}]
"""


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """Moved away from its specs, which are gone."""
    project, moved = Project(tmp_path_factory.mktemp("specs")), Project(tmp_path_factory.mktemp("moved"))
    project.write("kernels.yaml", SPECS)
    project.build("--no-compile", targets=("cpu", "cuda:sm_90"))
    shutil.move(project.build_dir, moved.build_dir)
    shutil.rmtree(project.specs)
    return moved


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("timed"))
    project.write("double.yaml", DOUBLE.replace("[{n: 1000}]", "[{n: 4}, {n: 1000000}]\nflops: n"))
    project.write("native.yaml", NATIVE)
    project.write("native.c", "void native(const T *x, T *y, int n) { while (n--) y[n] = x[n]; }")
    project.build()
    return project


def account(project, name, backend="cuda"):
    (variant,) = explain(BuildFolder(project.build_dir), name, [backend]).variants
    return variant.compiler


def arrays(found):
    (launch,) = found.launches
    return {one.name: (one.vector, *one.obstacles) for one in launch.arrays}


def test_each_array_has_its_vector_or_what_stood_in_the_way(generated):
    found = arrays(account(generated, "mixed_f32_v4_b128"))
    assert found == {
        "plain": (4,),
        "places": (4,),
        "y": (4,),
        "shifted": (2, "unaligned"),
        "every_other": (1, "strided"),
        "by_row": (1, "broadcast"),
        "table": (1, "gathered"),
        "narrow": (1, "guarded"),
    }
    assert arrays(account(generated, "mixed_f32_v1_b128"))["plain"] == (1, "schedule")
    assert arrays(account(generated, "scatter"))["bins"] == (1, "atomic")


def test_on_a_cpu_only_the_layout_is_judged(generated):
    found = arrays(account(generated, "mixed", "cpu"))
    assert (found["plain"], found["shifted"], found["table"]) == ((None,), (None,), (None, "gathered"))


def test_what_is_fused_and_what_is_stored_and_why(generated):
    assert account(generated, "mixed").fused == ("looked_up",)
    assert account(generated, "mixed").stored == ()
    found = account(generated, "balance")
    assert found.fused == ("across",)
    assert (found.stored[0].name, found.stored[0].count) == ("down_stored", "cols")
    assert "computed many times over" in found.stored[0].reason
    assert (found.launches[0].kind, found.launches[-1].kind) == ("column", "row")


def test_online_softmax_is_named_just_where_the_code_rescales(generated):
    verdicts = set()
    for record in generated.info("softmax", "--source"):
        found = account(generated, record["entrypoint_name"], record["target"])
        rescales = "base" in record["source_text"] or "total_partials" in record["source_text"]
        assert found.online == ("total",) * rescales, record["entrypoint_name"]
        verdicts.add(rescales)
    assert verdicts == {True, False}


def test_the_text_says_it_in_words(generated):
    shown = generated.kbuild("explain", "mixed").stdout
    for words in (
        "mixed_f32_v4_b128 on cuda:sm_90\n",
        "it was the first build",
        "into one launch, never storing looked_up",
        "plain: vectorised, up to 4 at once",
        "table: not vectorised; gathered",
        "plain: consecutive",
        "(cols % 4) == 0",
        "it was not timed",
    ):
        assert words in shown


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["softmx"], "did you mean 'softmax'"),
        (["mixed_f32_v4_b12"], "did you mean 'mixed_f32_v4_b128'"),
        (["softmax", "--target", "wgpu"], "is built for cpu"),
        (["softmax", "-B", "nowhere"], "not a build folder"),
    ],
)
def test_what_is_not_there_is_bad_usage(generated, arguments, message):
    (error,) = generated.json("explain", *arguments, status=2)["errors"]
    assert message in error


def test_a_folder_from_another_version_gives_all_but_the_compilers_part(generated, project):
    shutil.copytree(generated.build_dir, project.build_dir)
    for path in project.build_dir.glob("jobs/*/scatter.*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"code_sha256": "0" * 64}))
    found = project.json("explain", "scatter")
    assert "another version" in found["notes"][0]
    assert [one["compiler"] for one in found["variants"]] == [None, None]
    assert len(found["rebuilds"]) == 2


@pytest.mark.parametrize("name", ["double_it", "native"])
def test_every_workloads_winner_is_explained(timed, name):
    variants, winners = timed.json("explain", name)["variants"], timed.manifest()["kernels"][name]["winners"]
    wins = {win["workload"]["n"]: (one["entrypoint_name"], win) for one in variants for win in one["wins"]}
    assert len(wins) == len(winners)
    for winner in winners:
        entrypoint_name, win = wins[winner["workload"]["n"]]
        found = win["bottleneck"]
        assert (entrypoint_name, win["median_us"]) == (winner["entrypoint_name"], winner["median_us"])
        assert max(found["memory_share"], found["arithmetic_share"] or 0) == winner["roofline_share"]
    assert {one["compiler"] is None for one in variants} == {name == "native"}
    shown = timed.kbuild("explain", name).stdout
    assert shown.count("of the memory roof") == shown.count("limited by") == len(winners)


@pytest.mark.parametrize(
    ("median_us", "flops", "info", "parallelism", "limits"),
    [
        (3, None, Info(), 1, ("launch",)),
        (110, 10**6, Info(spill_bytes=8), 1, ("memory",)),
        (1100, 10**9, Info(), 1, ("arithmetic",)),
        (400, 10**6, Info(spill_bytes=8, occupancy=0.25), 1, ("spills", "occupancy")),
        (400, None, Info(), 132, ("groups",)),
        (400, None, Info(spill_bytes=0, occupancy=1.0), 1, ("unknown",)),
    ],
)
def test_the_limit_follows_from_the_time_the_peaks_and_the_resources(
    timed, median_us, flops, info, parallelism, limits
):
    """One launch of one group, which takes 2 us to start and 100 us to move its bytes."""
    (manifest,) = BuildFolder(timed.build_dir).manifests()
    record = manifest.kernels["native"]
    arithmetic, curve = ArithmeticPeak("f32", "vector", 1e12, 1), MemoryPoint(2**20, *[1000.0] * 4)
    manifest = replace(
        manifest,
        hardware=replace(manifest.hardware, runtime="cuda", parallelism=parallelism),
        peaks=Peaks(1000, 1000, 1000, 2.0, (arithmetic,), (curve,)),
    )
    variant = replace(record.variants[0], entry_points=(EntryPoint("native", info),))
    winner = replace(record.winners[0], median_us=median_us, bytes=10**8, flops=flops)
    assert bottleneck(manifest, record.signature, variant, winner).limits == limits
