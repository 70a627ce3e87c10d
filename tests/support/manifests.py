"""Made-up manifests, so that reports and comparisons are tested on exact figures."""

from kbuild.core import json_records
from kbuild.core.hardware import Hardware
from kbuild.core.info import Info
from kbuild.core.manifest import (
    ArithmeticPeak,
    EntryPoint,
    KernelRecord,
    Manifest,
    MemoryPoint,
    Peaks,
    Timing,
    Variant,
    Winner,
)
from kbuild.core.signature import Argument, Signature

WORKLOAD = {"n": 1 << 20}
BYTES = 8 << 20
SIGNATURE = Signature("k", (Argument("x", "inout", "T", ("n",)),), ("n",))
PEAKS = Peaks(
    1000,
    900,
    950,
    3,
    (ArithmeticPeak("f32", "vector", 1e13, 1), ArithmeticPeak("f16", "tensor", 1e14, 1)),
    tuple(MemoryPoint(4**power, 1000, 900, 950, min(950, 4**power / 4000)) for power in range(8, 15)),
)


def variant(name, us=100.0, *, spread=1.0, key="a", status="ok", reason=None, source=None, **info):
    entry = EntryPoint(name, Info(**{"registers": 32, "spill_bytes": 0, "occupancy": 1.0} | info))
    timings = (Timing(WORKLOAD, us, spread, 20),) if status == "ok" else ()
    fields = {"key": name + key, "source": source, "entry_points": (entry,), "timings": timings}
    return Variant(name, f"k.yaml::k<{name}>", "cuda:sm_90", {"T": "f32"}, {}, {}, status, reason, **fields)


def manifest(*variants, device="Card", caches="cold", peaks=PEAKS):
    winners = []
    for best in sorted((one for one in variants if one.timings), key=lambda one: one.timings[0].median_us)[
        :1
    ]:
        us, spread = best.timings[0].median_us, best.timings[0].spread_us
        rates = BYTES / us / 1e3, BYTES / us * 1e6, 0.5, BYTES, BYTES
        winners.append(
            Winner(best.dtypes, {}, WORKLOAD, best.entrypoint_name, best.target, us, spread, *rates)
        )
    record = KernelRecord(SIGNATURE, "", {}, variants, tuple(winners))
    return Manifest(1, Hardware.of("cuda", "ptx_sm90", device, 100), peaks, {"k": record}, "1.0", caches)


def saved(path, record):
    path.write_text(json_records.dumps(record))
    return str(path)
