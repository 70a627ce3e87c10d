"""A schedule: the choices that change a kernel's speed and not its result."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from kbuild.core.dtypes import Number
from kbuild.core.records import frozen
from kbuild.ir.tiles import Level
from kbuild.tensor.fusion.strides import View

# The loads that a thread asks for before it needs the first. With 4 vectors, one wave saturates an H200.
LOADS_IN_FLIGHT = 4


class Tiling(NamedTuple):
    """Of a contraction. Around a softmax, the depth counts keys."""

    rows: int
    columns: int
    depth: int
    stages: int = 1
    """The tiles of each operand that shared memory holds."""
    level: Level = Level.THREAD
    persists: int = 0
    """With bulk copies, the most groups, each of which takes tile after tile."""
    cluster: int = 0
    """The groups that share their loads of the right side."""
    pack: bool = False

    @property
    def packs(self) -> bool:
        """Whether an operand that cannot be copied as it is gets a launch that first makes it so."""
        return self.pack or bool(self.persists)


TILING_KNOBS = ("ROWS", "COLS", "DEPTH", "STAGES", "UNIT", "BULK", "CLUSTER", "PACK")


@frozen
class Schedule:
    vector: int = 1
    """The consecutive elements that a thread takes at once. On a CPU, the lanes of a reduction."""
    threads: tuple[int, ...] = (256,)
    """Along memory, then across it: a row's threads and a group's rows, or columns and threads on each."""
    keep: int = 0
    """The vectors that a thread holds in registers. On a CPU, the elements of a row whose maths is kept."""
    split: int = 0
    """About how many groups share the reductions. With 0, none is shared."""
    is_ragged: bool = False
    """Whether it takes rows that are not whole vectors, by doing their ends element by element."""
    tile: int = 0
    """The side of the square in which a transpose goes. With 0, it reads across memory."""
    is_narrow: bool = False
    """Whether its indices have 32 bits."""
    table: int = 0
    """The most elements of a scatter's target, of which each group then has a copy in shared memory."""
    view: View = View.NONE
    mix: int = 0
    """The most groups that share the rows, in a launch that also sums the columns. With 0, another does."""
    tiling: Tiling | None = None
    block: int = 0
    """The outputs that a team takes at once, of a matrix times a vector."""

    @property
    def group_size(self) -> int:
        return math.prod(self.threads)

    @property
    def knobs(self) -> dict[str, int]:
        """What `vector_sizes` and `max_inner_dims` do not say, as a variant's name and `tuning` show it."""
        knobs = {"KEEP": self.keep, "SPLIT": self.split, "RAGGED": self.is_ragged, "TILE": self.tile}
        knobs |= dict(zip(TILING_KNOBS, self.tiling or (), strict=False))
        knobs |= {
            "BLOCK": self.block,
            "TABLE": self.table,
            "MIX": self.mix,
            "NARROW": self.is_narrow,
            "VIEW": self.view,
        }
        return {name: int(value) for name, value in knobs.items() if value}

    @classmethod
    def of(cls, vector: int, threads: tuple[int, ...], knobs: Mapping[str, Number]) -> "Schedule":
        keep, split, ragged, tile, narrow, table = (
            int(knobs.get(name, 0)) for name in ("KEEP", "SPLIT", "RAGGED", "TILE", "NARROW", "TABLE")
        )
        rows, columns, depth, stages, level, persists, cluster, pack = (
            int(knobs.get(name, 0)) for name in TILING_KNOBS
        )
        return cls(
            vector,
            threads,
            keep,
            split,
            bool(ragged),
            tile,
            bool(narrow),
            table,
            View(int(knobs.get("VIEW", 0))),
            int(knobs.get("MIX", 0)),
            Tiling(rows, columns, depth, stages, Level(level), persists, cluster, bool(pack))
            if rows
            else None,
            int(knobs.get("BLOCK", 0)),
        )
