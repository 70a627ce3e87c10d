"""Arithmetic throughput by dtype, on the vector units and on tensor cores."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from kbuild.backends.devices import Buffer, Trial
from kbuild.core.dtypes import DTYPES
from kbuild.core.manifest import ArithmeticPeak, Variant
from kbuild.probe.bench import Bench
from kbuild.probe.problems import Array
from kbuild.probe.sampling import SAMPLE_SECONDS, PeakError, plateau

# Groups for each core or multiprocessor: whole waves at any occupancy.
GROUPS_PER_UNIT = {"cpu": 4, "gpu": 24}
# For a device that does not tell how many it has.
ASSUMED_UNITS = {"cpu": 8, "gpu": 128}
# As in templates/probes: lanes start from their index modulo this.
SEEDS = 13
FIRST_ITERATIONS = 8
# The first run is mostly seeding and storing. The measured one takes this many times as long.
OUTWEIGHS_FIRST = {"cpu": 4, "gpu": 50}
# The vector probe counts its iterations in its result, which f32 holds exactly up to here. Mesa's software
# rasteriser also ends any loop after 65,535 turns.
MAX_ITERATIONS = {"cpu": 2**15, "gpu": 2**20}
# Each tensor-core result sums this many products of ones an iteration.
TENSOR_DEPTH = 16


def arithmetic_peaks(bench: Bench) -> Iterator[ArithmeticPeak]:
    best: dict[tuple[str, str], ArithmeticPeak] = {}
    for variant in (*bench.probes("arithmetic"), *bench.probes("tensor")):
        if any(entry.info.spill_bytes for entry in variant.entry_points):
            continue  # its vectors do not fit the registers
        with ExitStack() as memory:
            peak = _Probe(bench, variant, memory).measure()
        known = best.setdefault((peak.dtype, peak.unit), peak)
        best[peak.dtype, peak.unit] = max(known, peak, key=lambda one: one.ops_per_s)
    return iter(best.values())


class _Probe:
    """Each thread carries `CHAINS * VEC` results, and updates every one of them once an iteration."""

    def __init__(self, bench: Bench, variant: Variant, memory: ExitStack) -> None:
        self.bench, self.variant, info = bench, variant, bench.device.info
        self.is_tensor = variant.entrypoint_name.startswith("kbuild_tensor")
        self.dtype = DTYPES[variant.dtypes["T"]]
        self.result_dtype = DTYPES["f32"] if self.is_tensor else self.dtype
        self.groups = GROUPS_PER_UNIT[info.kind] * (info.hardware.parallelism or ASSUMED_UNITS[info.kind])
        per_group = math.prod(variant.tuning[name] for name in ("INNER_X", "CHAINS", "VEC"))
        self.count = self.groups * int(per_group)
        self.results: Buffer = memory.enter_context(bench.buffer(self.count * self.result_dtype.size_bytes))

    def measure(self) -> ArithmeticPeak:
        device, iterations = self.bench.device, FIRST_ITERATIONS
        self.check(3, scale=2)
        seconds = min(device.time([Trial(self.work(iterations))] * 2))
        enough = max(SAMPLE_SECONDS, seconds * OUTWEIGHS_FIRST[device.info.kind])
        while seconds < enough and iterations < MAX_ITERATIONS[device.info.kind]:
            iterations *= 2
            seconds = device.time([Trial(self.work(iterations))])[0]
        self.check(iterations, scale=1)
        ops_each = 2 * TENSOR_DEPTH if self.is_tensor else 2 if self.dtype.is_float else 1
        ops_per_s = ops_each * self.count * iterations / plateau(device, Trial(self.work(iterations)))
        lanes = int(self.variant.tuning["VEC"])
        unit: Literal["tensor", "vector"] = "tensor" if self.is_tensor else "vector"
        return ArithmeticPeak(self.dtype.name, unit, float(f"{ops_per_s:.5g}"), lanes)

    def work(self, iterations: int, scale: int = 1) -> Callable[[], None]:
        sizes = {"groups": self.groups, "n": self.count}
        values = sizes | {"iterations": iterations, "scale": scale, "shift": 1}
        return self.bench.work(self.bench.executable(self.variant, values), {"results": self.results})

    def check(self, iterations: int, scale: int) -> None:
        self.bench.device.fill(self.results, bytes([0xFF] * 4))
        self.work(iterations, scale)()
        # The ends of the array: every group runs the same code, and all of it may be hundreds of megabytes.
        size = self.result_dtype.size_bytes
        span = min(self.count, 4096 * SEEDS)
        for start in {0, (self.count - span) // 4096 * 4096}:
            got = self.bench.read(self.results.view(start * size, span * size), self.result_dtype.numpy())
            wanted = self.wanted(np.arange(start, start + span) % SEEDS, iterations, scale)
            if (got.astype(np.float64) != wanted).any():
                name = self.variant.entrypoint_name
                raise PeakError(f"{name} gave a wrong result after {iterations} iterations")

    def wanted(self, seeds: NDArray[np.int64], iterations: int, scale: int) -> Array:
        if self.is_tensor:
            return seeds + TENSOR_DEPTH * scale * iterations
        if scale == 1:
            # Adding 1 stops changing a float here.
            most = 2 << self.dtype.format.mantissa_bits if self.dtype.format else math.inf
            return (seeds + iterations).clip(max=most)
        growth: int = scale**iterations
        return seeds * growth + (growth - 1) // (scale - 1)
