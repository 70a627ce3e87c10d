"""How fast kbuild builds CUDA variants, beside nvcc on the same cores. It needs no GPU.

python benchmarks/build_speed.py [ROW...] [--cores N] [--json FILE]
"""

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import ninja

ARCH = "sm_90"
KBUILD = (sys.executable, "-P", "-m", "kbuild")
NINJA = str(Path(ninja.BIN_DIR, "ninja"))
PER_KERNEL = 256
SPEC = """\
name: axpy{number}
dtypes: [f32, f64, f16, bf16]
vector_sizes: [1, 2, 4, 8]
max_inner_dims: {bounds}
args:
  alpha: f32
  x: in T[n]
  y: inout T[n]
elementwise: y = alpha * x + y + {shift}
"""
# Runs of anything that takes a few seconds at most; the median is reported.
REPEATS = 3


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_rss_bytes: int
    """Of the largest single process."""


@dataclass(frozen=True)
class Line:
    case: str
    cost: Cost
    comparison: str = ""


def median(run: Callable[[], Cost]) -> Cost:
    costs = [run() for _ in range(REPEATS)]
    middle = statistics.median_low(cost.wall_seconds for cost in costs)
    return next(cost for cost in costs if cost.wall_seconds == middle)


def ratio(first: Cost, second: Cost) -> str:
    return (
        f"{first.wall_seconds / second.wall_seconds:.1f}x (CPU {first.cpu_seconds / second.cpu_seconds:.1f}x)"
    )


class Bench:
    def __init__(self, root: Path, cores: Sequence[int]) -> None:
        self.root, self.cores = root, cores
        # An installed package has its bytecode. A checkout may not, or may not be allowed to write it.
        self.environment = os.environ | {"PYTHONPYCACHEPREFIX": str(root / "bytecode")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)
        self._cold: dict[int, Cost] = {}
        self.cold(1)

    def measure(self, command: Sequence[str], place: Path, cores: int | None = None) -> Cost:
        os.sched_setaffinity(0, self.cores[:cores])
        environment = self.environment | {"KBUILD_CACHE_DIR": str(place / "cache")}
        with (place / "out").open("w") as out, (place / "log").open("w") as log:
            start = time.perf_counter()
            child = subprocess.Popen(command, cwd=place, env=environment, stdout=out, stderr=log)
            _, status, usage = os.wait4(child.pid, 0)
            seconds = time.perf_counter() - start
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode:
            sys.exit(
                f"{shlex.join(command)} failed:\n{(place / 'out').read_text()}{(place / 'log').read_text()}"
            )
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024)

    def place(self, kernels: int) -> Path:
        return self.root / f"kernels-{kernels}"

    def write_spec(self, kernels: int, number: int, shift: int) -> None:
        text = SPEC.format(number=number, shift=shift, bounds=[[64 * step] for step in range(1, 17)])
        (self.place(kernels) / "specs" / f"axpy{number}.yaml").write_text(text)

    def kbuild(self, kernels: int, expected: int, cores: int | None = None) -> Cost:
        command = [*KBUILD, "specs", "--target", f"cuda:{ARCH}", "--no-probe", "--json"]
        cost = self.measure(command, self.place(kernels), cores)
        result = json.loads((self.place(kernels) / "out").read_text())
        if (result["compiled"], result["statuses"]) != (expected, {"built": kernels * PER_KERNEL}):
            sys.exit(f"expected {expected} variants to be compiled, and all to be built: {result}")
        return cost

    def start_afresh(self, kernels: int) -> None:
        """Leaves the specs, with no build folder and an empty cache."""
        shutil.rmtree(self.place(kernels), ignore_errors=True)
        (self.place(kernels) / "specs").mkdir(parents=True)
        for number in range(kernels):
            self.write_spec(kernels, number, number + 1)

    def cold(self, kernels: int, cores: int | None = None) -> Cost:
        self.start_afresh(kernels)
        return self.kbuild(kernels, kernels * PER_KERNEL, cores)

    def built(self, kernels: int) -> Cost:
        """The cost of a cold build on all cores, which the rows share."""
        if kernels not in self._cold:
            self._cold[kernels] = median(lambda: self.cold(1)) if kernels == 1 else self.cold(kernels)
        return self._cold[kernels]

    def nvcc(self, texts: Sequence[str]) -> Cost:
        """Ninja, running nvcc once on each text."""
        place = Path(tempfile.mkdtemp(prefix="nvcc-", dir=self.root))
        lines = ["rule nvcc", f"  command = nvcc -cubin -arch={ARCH} $in -o $out"]
        for number, text in enumerate(texts):
            (place / f"{number}.cu").write_text(text)
            lines.append(f"build {number}.cubin: nvcc {number}.cu")
        (place / "build.ninja").write_text("\n".join(lines) + "\n")
        return self.measure([NINJA, "-j", str(len(self.cores))], place)


def cold(bench: Bench) -> Iterator[Line]:
    """256 variants from nothing, against nvcc on the same generated sources"""
    if shutil.which("nvcc") is None:
        sys.exit("this row needs nvcc on the PATH")
    own, cores = bench.built(1), len(bench.cores)
    texts = [path.read_text() for path in sorted((bench.place(1) / "build" / "src").rglob("*.cu"))]
    bench.nvcc(texts[:1])  # reads nvcc from the disk
    yield Line("256 cold: kbuild", own)
    each = bench.nvcc(texts)
    yield Line("256 cold: nvcc once a variant", each, f"{ratio(each, own)} kbuild's")
    batched = median(lambda: bench.nvcc(["\n".join(texts[start::cores]) for start in range(cores)]))
    yield Line("256 cold: nvcc, one file a core", batched, f"{ratio(batched, own)} kbuild's")


def edit(bench: Bench) -> Iterator[Line]:
    """one kernel of ten edited, against that kernel's own cold build"""
    alone, shifts = bench.built(1), iter(range(101, 101 + REPEATS))
    bench.built(10)

    def edited() -> Cost:
        bench.write_spec(10, 0, next(shifts))
        return bench.kbuild(10, PER_KERNEL)

    cost = median(edited)
    yield Line("256 of 2,560 edited", cost, f"{ratio(cost, alone)} its own cold build")


def unchanged(bench: Bench) -> Iterator[Line]:
    """2,560 variants with nothing to do"""
    bench.built(10)
    yield Line("2,560 unchanged: kbuild --no-probe", median(lambda: bench.kbuild(10, 0)))
    cost = median(lambda: bench.measure([NINJA, "-C", "build"], bench.place(10)))
    if "no work to do" not in (bench.place(10) / "out").read_text():
        sys.exit("Ninja found work to do")
    yield Line("2,560 unchanged: ninja", cost)


def growth(bench: Bench) -> Iterator[Line]:
    """256, 2,560 and 25,600 variants from nothing"""
    for kernels in (1, 10, 100):
        cost, count = bench.built(kernels), kernels * PER_KERNEL
        each = f"{cost.wall_seconds / count * 1e3:.2f} ms (CPU {cost.cpu_seconds / count * 1e3:.1f} ms)"
        yield Line(f"{count:,} cold", cost, f"{each} a variant")


def parallel(bench: Bench) -> Iterator[Line]:
    """2,560 variants from nothing, on one core and on all"""
    together = bench.built(10)
    yield Line(f"2,560 cold on {len(bench.cores)} cores", together)
    single = bench.cold(10, cores=1)
    yield Line("2,560 cold on one core", single, f"{ratio(single, together)} that")


ROWS = {row.__name__: row for row in (cold, edit, unchanged, growth, parallel)}


def main() -> None:
    listing = "\n".join(f"  {name:10} {row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        description=__doc__, epilog=f"rows:\n{listing}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="default: all")
    parser.add_argument("--cores", type=int, metavar="N", help="pin everything to this many cores")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"no row is called {unknown.pop()}; the rows are {', '.join(ROWS)}")
    cores = sorted(os.sched_getaffinity(0))[: arguments.cores]
    print(f"cuda:{ARCH} on {len(cores)} cores\n{'':36}{'wall s':>8}{'CPU s':>8}{'RSS MB':>8}", flush=True)
    lines = []
    with tempfile.TemporaryDirectory(prefix="kbuild-speed-") as root:
        bench = Bench(Path(root), cores)
        for name in arguments.rows or ROWS:
            for line in ROWS[name](bench):
                cost = line.cost
                figures = f"{cost.wall_seconds:8.3f}{cost.cpu_seconds:8.2f}{cost.peak_rss_bytes / 1e6:8.0f}"
                print(f"{line.case:36}{figures}  {line.comparison}", flush=True)
                lines.append(asdict(line))
                if arguments.json:
                    arguments.json.write_text(json.dumps({"cores": len(cores), "lines": lines}, indent=1))


if __name__ == "__main__":
    main()
