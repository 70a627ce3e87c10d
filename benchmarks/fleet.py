"""What a Dask fleet costs: one-core workers against a local build on the same cores.

python benchmarks/fleet.py [--workers N] [--kernels N] [--no-probe] [--json FILE]

The scheduler and the submitting command share those cores too. Everything listens on 127.0.0.1 only.
Unless --no-probe is given, a CUDA manifest is then fetched through a worker, which needs a GPU.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from build_speed import ARCH, KBUILD, PER_KERNEL, Bench

HOST = "127.0.0.1"
# Dask serves HTTP even with no dashboard, and by default on every address.
PRIVATE = ("--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0")
START_SECONDS = 60
# Local and fleet builds take turns, so that a noisy spell falls on both.
REPEATS = 2
PROBED_SPEC = """\
name: axpy
dtypes: [f32, f16]
vector_sizes: [1, 4]
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y
workloads: [{n: 16777216, alpha: 2.5}]
"""


@contextmanager
def dask(bench: Bench, name: str, cores: Sequence[int], *arguments: str) -> Iterator[Path]:
    """Runs a Dask program with a folder and a cache of its own. Gives its log."""
    (home := bench.root / name).mkdir()
    os.sched_setaffinity(0, cores)
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "dask", *arguments, *PRIVATE],
            cwd=home,
            env=bench.environment | {"KBUILD_CACHE_DIR": str(home / "cache"), "TMPDIR": str(home)},
            stdout=log,
            stderr=log,
            process_group=0,
        )
    try:
        yield home / "log"
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_until(condition: Callable[[], object], log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            sys.exit(f"Dask did not start:\n{log.read_text()}")
        time.sleep(0.05)


@contextmanager
def cluster(bench: Bench) -> Iterator[str]:
    """One worker on each core. Gives the scheduler's address."""
    with ExitStack() as stack:
        file = bench.root / "scheduler.json"
        arguments = ("scheduler", "--port", "0", "--scheduler-file", str(file))
        log = stack.enter_context(dask(bench, "scheduler", bench.cores, *arguments))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"), log)
        address, logs = json.loads(file.read_text())["address"], []
        for core in bench.cores:
            arguments = ("worker", address, "--name", f"core{core}", "--nthreads", "1", "--no-nanny")
            logs.append(stack.enter_context(dask(bench, f"core{core}", [core], *arguments)))
        for log in logs:
            wait_until(lambda log=log: "Registered to" in log.read_text(), log)
        yield address


def run(bench: Bench, place: Path, *options: str) -> tuple[float, dict[str, Any]]:
    seconds = bench.measure([*KBUILD, "specs", "--json", *options], place).wall_seconds
    return seconds, json.loads((place / "out").read_text())


def cold(bench: Bench, kernels: int, *options: str) -> tuple[float, dict[str, bytes], list[str]]:
    """With no build folder and an empty cache. Gives the seconds, the binaries and the notes."""
    bench.start_afresh(kernels)
    place = bench.place(kernels)
    seconds, result = run(bench, place, "--target", f"cuda:{ARCH}", "--no-probe", *options)
    if (result["compiled"], result["statuses"]) != (kernels * PER_KERNEL, {"built": kernels * PER_KERNEL}):
        sys.exit(f"expected every variant to be compiled and built: {result}")
    return seconds, {path.name: path.read_bytes() for path in place.glob("build/**/bin/*/*")}, result["notes"]


def compare(bench: Bench, address: str, kernels: int) -> dict[str, Any]:
    count = len(bench.cores)
    cold(bench, 1, "--scheduler", address)  # writes the bytecode, and has the workers import kbuild
    print(f"{kernels * PER_KERNEL:,} variants for cuda:{ARCH} on {count} cores", flush=True)
    local, fleet = [], []
    for _ in range(REPEATS):
        seconds, expected, _ = cold(bench, kernels, "-j", str(count))
        local.append(seconds)
        seconds, found, notes = cold(bench, kernels, "--scheduler", address)
        fleet.append(seconds)
        if found != expected:
            sys.exit("the fleet's binaries differ from the local build's")
        print(f"  -j {count}: {local[-1]:.2f} s; {count} workers: {seconds:.2f} s", *notes, sep="\n    ")
    ratio = sum(fleet) / sum(local)
    print(f"the fleet takes {ratio:.2f}x the time; all {len(found)} binaries are equal", flush=True)
    return {"workers": count, "local_seconds": local, "fleet_seconds": fleet, "ratio": ratio}


def probe(bench: Bench, address: str) -> dict[str, Any]:
    (place := bench.root / "probed").joinpath("specs").mkdir(parents=True)
    (place / "specs" / "axpy.yaml").write_text(PROBED_SPEC)
    # The command itself sees no GPU, so the arch and the manifest can only come from the workers.
    bench.environment["CUDA_VISIBLE_DEVICES"] = ""
    seconds, result = run(bench, place, "--target", "cuda", "--scheduler", address)
    if not result["manifests"]:
        sys.exit(f"no manifest came back: {'; '.join(result['notes'])}")
    manifest = json.loads((place / result["manifests"][0]).read_text())
    print(f"{manifest['hardware']['id']}: {result['statuses']} for {result['targets']} in {seconds:.1f} s")
    for winner in manifest["kernels"]["axpy"]["winners"]:
        print(f"  {winner['entrypoint_name']}: {winner['median_us']} us, {winner['gb_per_s']:.0f} GB/s")
    return {"hardware": manifest["hardware"]["id"], "probe_seconds": seconds, "timed": result["timed"]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=8, metavar="N", help="default: 8, or all the cores")
    parser.add_argument("--kernels", type=int, default=10, metavar="N", help="of 256 variants each")
    parser.add_argument("--no-probe", action="store_true", help="only compile")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="kbuild-fleet-") as root:
        bench = Bench(Path(root), sorted(os.sched_getaffinity(0))[: arguments.workers])
        with cluster(bench) as address:
            figures = compare(bench, address, arguments.kernels)
            if not arguments.no_probe:
                figures |= probe(bench, address)
    if arguments.json:
        arguments.json.write_text(json.dumps(figures, indent=1))


if __name__ == "__main__":
    main()
