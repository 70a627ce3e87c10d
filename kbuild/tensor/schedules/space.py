"""Every schedule that a search may try: the candidates, and each again with other sizes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kbuild.ir.program import Machine
from kbuild.tensor.schedules.schedule import Schedule

KEEPS = (1, 2, 3, 4, 6, 8)
# Rows are often three times a power of two.
GROUPS = (32, 64, 96, 128, 192, 256, 384, 512, 768, 1024)
CPU_BLOCKS = tuple(2**power for power in range(3, 13))
# The candidates' squares are already as large as shared memory or the cache allows.
FACTORS = {"SPLIT": (0.125, 0.25, 0.5, 2, 4), "MIX": (0.25, 0.5, 2, 4), "TILE": (0.5,), "BLOCK": (0.5,)}
# On a GPU, and on a CPU. A GPU's tile goes with its threads, and chips differ in their multiprocessors.
TILINGS = {
    "ROWS": ((), (64, 128, 192, 256, 384)),
    "COLS": ((), (64, 128, 256)),
    "DEPTH": ((), (96, 120, 192, 240)),
    "STAGES": ((2, 3, 4, 5, 6, 8), ()),
    "BULK": ((78, 114, 120, 128, 132, 144), ()),
}


class Schedules(NamedTuple):
    vectors: list[int]
    threads: list[tuple[int, ...]]
    knobs: dict[str, list[int]]
    condition: str
    """Over `VEC`, `INNER_X`, `INNER_Y`, `RANK` (the length of `threads`) and the knobs."""


def around(candidates: Sequence[Schedule], machine: Machine) -> Schedules:
    """The general schedule has no others like it."""
    knobs = {name: {one.knobs.get(name, 0) for one in candidates} for own in candidates for name in own.knobs}
    for name in knobs.keys() & FACTORS.keys():
        knobs[name] |= {int(value * factor) for value in knobs[name] for factor in FACTORS[name]}
    for name in knobs.keys() & TILINGS.keys():
        knobs[name] |= {*TILINGS[name][machine.serial]}
    if "KEEP" in knobs and not machine.serial:
        knobs["KEEP"] |= {*KEEPS}
    widest = max(one.vector for one in candidates)
    vectors = {*(2**power for power in range(widest.bit_length())), *(one.vector for one in candidates)}
    threads = {one.threads for one in candidates}
    if machine.serial:
        threads |= {
            (size,) for size in CPU_BLOCKS if any(one.group_size > 1 and one.is_narrow for one in candidates)
        }
    else:
        groups = [size for size in GROUPS if size <= machine.max_threads]
        pairs = {
            (1 << up, size >> up)
            for size in groups
            if size.bit_count() == 1
            for up in range(size.bit_length())
        }
        threads |= {one for one in (*((size,) for size in groups), *pairs) if len(one) in map(len, threads)}
    exact = (_exactly(one, list(knobs)) for one in candidates)
    alike = (_like(one, list(knobs), machine) for one in candidates if one.is_narrow)
    condition = _any_of(list(dict.fromkeys(" && ".join(terms) for terms in (*exact, *alike))))
    return Schedules(
        sorted(vectors), sorted(threads), {name: sorted(own) for name, own in knobs.items()}, condition
    )


def _any_of(terms: Sequence[str]) -> str:
    """Balanced, since an expression's depth is limited."""
    half = len(terms) // 2
    return f"({_any_of(terms[:half])}) || ({_any_of(terms[half:])})" if half else terms[0]


def _exactly(schedule: Schedule, knobs: Sequence[str]) -> Iterator[str]:
    along, across = (*schedule.threads, 1)[:2]
    values = {"VEC": schedule.vector, "INNER_X": along, "INNER_Y": across, "RANK": len(schedule.threads)}
    values |= {name: schedule.knobs.get(name, 0) for name in knobs}
    return (f"{name} == {value}" for name, value in values.items())


def _like(schedule: Schedule, knobs: Sequence[str], machine: Machine) -> Iterator[str]:
    """What is off stays off, and what is single stays single, since those choose the kind of code."""
    if schedule.tiling:
        free = {name for name, values in TILINGS.items() if values[machine.serial]} | {"SPLIT"}
        fixed = [name for name in knobs if name not in free or not schedule.knobs.get(name)]
        yield from (*_exactly(schedule, fixed), *(f"{name} > 0" for name in knobs if name not in fixed))
        return
    is_free = schedule.vector > 1 and not schedule.block
    yield f"VEC > 1 && VEC <= {schedule.vector}" if is_free else f"VEC == {schedule.vector}"
    yield f"RANK == {len(schedule.threads)} && INNER_X {'>' if schedule.threads[0] > 1 else '=='} 1"
    yield "INNER_Y > 1" if schedule.threads[1:] > (1,) else "INNER_Y == 1"
    for name in knobs:
        value = schedule.knobs.get(name, 0)
        if name == "TILE" and value:
            yield (
                "TILE == VEC"
                if value == schedule.vector and not machine.serial
                else "TILE >= 2 * VEC && TILE >= 16"
            )
        elif name == "KEEP" and not machine.serial:
            yield f"KEEP >= {min(value, 1)}"
        else:
            yield f"{name} > 0" if value and name in FACTORS else f"{name} == {value}"
