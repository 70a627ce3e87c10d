"""Lays out the report's charts. The template only draws the points and paths worked out here."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from kbuild.core.manifest import Manifest, Peaks, Winner
from kbuild.core.records import frozen
from kbuild.core.searches import History
from kbuild.report import text
from kbuild.report.summary import is_overstated, largest_winners

WIDTH, HEIGHT = 560, 330
LEFT, RIGHT, TOP, BOTTOM = 56, WIDTH - 14, 14, HEIGHT - 42
MOST_TICKS = 7
LABEL_HEIGHT, CHARACTER_WIDTH = 12, 6

Point = tuple[float, float]


@frozen
class Line:
    style: str
    points: tuple[Point, ...]


@frozen
class Dot:
    at: Point
    colour: int
    title: str


@frozen
class Label:
    at: Point
    text: str
    anchor: str = "start"
    colour: int | None = None


@frozen
class Chart:
    x_title: str
    y_title: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[Line]
    dots: list[Dot]
    labels: list[Label]


class _Axis:
    """Logarithmic, from the power of `base` below the values to the one above."""

    def __init__(self, values: Sequence[float], start: float, end: float, base: int = 10) -> None:
        self.start, self.end, self.base = start, end, base
        self.low = math.floor(math.log(min(values), base) + 1e-9)
        self.high = max(self.low + 1, math.ceil(math.log(max(values), base) - 1e-9))
        self.least, self.most = float(base) ** self.low, float(base) ** self.high

    def __call__(self, value: float) -> float:
        share = (math.log(max(value, self.least), self.base) - self.low) / (self.high - self.low)
        return round(self.start + share * (self.end - self.start), 1)

    def ticks(self, spell: Callable[[float], str]) -> list[tuple[float, str]]:
        powers = range(self.low, self.high + 1, math.ceil((self.high - self.low) / MOST_TICKS))
        return [(self(value), spell(value)) for value in (float(self.base) ** power for power in powers)]


def _short(value: float) -> str:
    return f"{value / 1e6:g}M" if value >= 1e6 else f"{value / 1e3:g}k" if value >= 1e3 else f"{value:g}"


def _title(winner: Winner) -> str:
    rates = f"{text.figure(winner.median_us)} µs, {text.figure(winner.gb_per_s)} GB/s"
    return f"{winner.entrypoint_name}\n{text.assignments(winner.workload)}\n{rates}"


def roofline(manifest: Manifest, peaks: Peaks, colours: Mapping[str, int]) -> Chart | None:
    """Only a kernel that states its `flops` has a place under the roofs."""
    bandwidth = max(peaks.read_gb_per_s, peaks.write_gb_per_s, peaks.copy_gb_per_s)
    roofs = _roofs(peaks)
    if not roofs or bandwidth <= 0:
        return None
    found = [
        (name, one, one.flops / one.bytes, one.flop_per_s / 1e9)
        for name, record in manifest.kernels.items()
        for one in largest_winners(record)
        if one.flops and one.bytes and one.flop_per_s and not is_overstated(manifest, one)
    ]
    # A cold launch ends with its last writes still in the cache, so it may pass the sustained rate.
    bandwidth = max([bandwidth, *(one.gb_per_s for _, one, _, _ in found)])
    top = max(roofs.values())
    ridge = top / bandwidth
    x = _Axis([min(0.1, ridge / 300), 4 * ridge, *(one[2] for one in found)], LEFT, RIGHT)
    y = _Axis([bandwidth * x.least, 1.3 * top, *(one[3] for one in found)], BOTTOM, TOP)
    lines = [Line("roof", ((LEFT, y(bandwidth * x.least)), (x(ridge), y(top)), (RIGHT, y(top))))]
    lines += [Line("ceiling", ((x(rate / bandwidth), y(rate)), (RIGHT, y(rate)))) for rate in roofs.values()]
    # Left of the slope, where no kernel can be.
    labels = [Label((x(rate / bandwidth) - 14, y(rate) + 3), name, "end") for name, rate in roofs.items()]
    firsts = {name: (x(intensity), y(rate)) for name, _, intensity, rate in reversed(found)}
    labels += [
        Label((left + 8, down + 10), name, "start", colours[name]) for name, (left, down) in firsts.items()
    ]
    dots = [Dot((x(intensity), y(rate)), colours[name], _title(one)) for name, one, intensity, rate in found]
    titles = "arithmetic intensity, flop/byte", "Gflop/s"
    return Chart(*titles, x.ticks(_short), y.ticks(_short), lines, dots, list(_apart(labels, dots)))


def _roofs(peaks: Peaks) -> dict[str, float]:
    """Gflop/s by label, best first. Dtypes within a tenth of each other share a roof."""
    groups: list[tuple[float, str, list[str]]] = []
    floats = [one for one in peaks.arithmetic if "f" in one.dtype and one.ops_per_s > 0]
    for peak in sorted(floats, key=lambda one: -one.ops_per_s):
        if groups and groups[-1][1] == peak.unit and peak.ops_per_s > 0.9 * groups[-1][0]:
            groups[-1][2].append(peak.dtype)
        elif not any(unit == peak.unit and peak.dtype in dtypes for _, unit, dtypes in groups):
            groups.append((peak.ops_per_s, peak.unit, [peak.dtype]))
    return {
        f"{' '.join(dict.fromkeys(dtypes))}{' tensor' * (unit == 'tensor')} · {text.rate(ops, 'flop/s')}": ops
        / 1e9
        for ops, unit, dtypes in groups
    }


def _apart(labels: Sequence[Label], dots: Sequence[Dot]) -> Iterator[Label]:
    """Moves each label down until it covers no earlier one, and no dot."""
    taken = [(dot.at[0] - 4, dot.at[0] + 4, dot.at[1] + 4) for dot in dots]
    for label in labels:
        (left, down), width = label.at, CHARACTER_WIDTH * len(label.text)
        left = min(max(LEFT + 2, left - width if label.anchor == "end" else left), RIGHT - width)
        while any(
            left < end and start < left + width and abs(down - line) < LABEL_HEIGHT
            for start, end, line in taken
        ):
            down += 2
        taken.append((left, left + width, down))
        if down < BOTTOM:
            yield replace(label, at=(left + width if label.anchor == "end" else left, down))


def memory_curve(manifest: Manifest, peaks: Peaks, colours: Mapping[str, int]) -> Chart | None:
    curve = [point for point in peaks.memory_curve if point.working_set_bytes > 0]
    series = {
        "read": [point.read_gb_per_s for point in curve],
        "write": [point.write_gb_per_s for point in curve],
        "copy": [point.copy_gb_per_s for point in curve],
        "cold": [point.cold_gb_per_s for point in curve],
    }
    found = [(name, one) for name, record in manifest.kernels.items() for one in record.winners]
    found = [(name, one) for name, one in found if one.bytes > 0 and one.gb_per_s > 0]
    rates = [rate for own in series.values() for rate in own if rate > 0]
    if not rates:
        return None
    sizes = [point.working_set_bytes for point in curve]
    x = _Axis([*sizes, *(one.bytes for _, one in found)], LEFT, RIGHT, base=4)
    y = _Axis([*rates, *(one.gb_per_s for _, one in found)], BOTTOM, TOP)
    lines = [Line(name, tuple(zip(map(x, sizes), map(y, own), strict=True))) for name, own in series.items()]
    dots = [Dot((x(one.bytes), y(one.gb_per_s)), colours[name], _title(one)) for name, one in found]
    x_ticks = x.ticks(lambda size: text.size(int(size)))
    return Chart("bytes moved", "GB/s", x_ticks, y.ticks(_short), lines, dots, [])


def convergence(history: History, colour: int) -> Chart | None:
    """Each trial's time and the best so far, at the workload that takes longest."""
    bests = history.best_us
    objective = max(bests, key=bests.__getitem__, default="")
    found = [
        (at, one, own) for at, one in enumerate(history.trials, 1) if (own := one.times_us.get(objective))
    ]
    if not found:
        return None
    x, y = _Axis([1, len(history.trials)], LEFT, RIGHT, 2), _Axis([one[2] for one in found], BOTTOM, TOP, 2)
    ends = [*(at for at, _, _ in found[1:]), len(history.trials)]
    steps = zip(found, ends, accumulate((time for _, _, time in found), min), strict=True)
    line = Line("roof", tuple((x(at), y(best)) for (start, _, _), end, best in steps for at in (start, end)))
    dots = [
        Dot((x(at), y(time)), colour, f"{one.variant.entrypoint_name}\n{text.figure(time)} µs")
        for at, one, time in found
    ]
    return Chart(
        "trial", f"µs at {objective.partition(' ')[2]}", x.ticks(_short), y.ticks(_short), [line], dots, []
    )
