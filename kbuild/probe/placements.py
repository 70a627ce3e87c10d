"""Lays a problem's arrays out as views, for the variants that take strides."""

import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from kbuild import backends
from kbuild.backends.devices import Buffer
from kbuild.core import views
from kbuild.core.dtypes import DTYPES
from kbuild.core.manifest import Variant
from kbuild.core.records import frozen
from kbuild.probe.arena import GUARD_BYTE, GUARD_BYTES
from kbuild.probe.bench import Bench, as_bytes
from kbuild.probe.problems import Array, Problem
from kbuild.runtime.executable import Executable

# A larger problem stays contiguous, since padding multiplies its size.
MAX_BYTES = 1 << 19
# Rows start at multiples of this many elements, so that every width of vector may take them.
ROW_ALIGNMENT = 16
# A first axis is cut into so many parts at most.
LEVELS = 3
_FACTORS = (2, 3, 5, 7, 11, 13)


@frozen
class _Placed:
    """One array within a block of elements. Its first axis is `shape[:parts]`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    parts: int

    @property
    def start(self) -> int:
        return -sum(
            min(0, stride * (length - 1)) for stride, length in zip(self.strides, self.shape, strict=True)
        )

    @property
    def count(self) -> int:
        return 1 + sum(
            abs(stride) * (length - 1) for stride, length in zip(self.strides, self.shape, strict=True)
        )

    def within(self, block: Array) -> Array:
        return np.lib.stride_tricks.as_strided(
            block[self.start :], self.shape, [one * block.itemsize for one in self.strides]
        )


def _parts(length: int, keeps: int) -> tuple[int, ...]:
    """Small factors go outside, as long as the innermost part stays a multiple of `keeps`."""
    outer: list[int] = []
    for factor in (*_FACTORS, *_FACTORS):
        if len(outer) < LEVELS - 1 and length > factor and length % (factor * math.gcd(length, keeps)) == 0:
            outer, length = [*outer, factor], length // factor
    return (*outer, length)


def _in_rows(shape: Sequence[int], padding: int) -> tuple[int, ...]:
    """The last axis is contiguous, and the others lie in reverse order."""
    stride, strides = (shape[-1] // ROW_ALIGNMENT + padding) * ROW_ALIGNMENT, []
    for length in shape[:-1]:
        strides.append(stride)
        stride *= length + 1
    return (*strides, 1)


def _transposed(shape: Sequence[int], padding: int, sign: int) -> tuple[int, ...]:
    stride, strides = 2, []
    for axis, length in enumerate(shape):
        strides.append(stride * sign ** (axis + 1))
        stride = stride * length + padding
    return tuple(strides)


class Placement:
    def __init__(self, problem: Problem, placed: dict[str, _Placed]) -> None:
        self.problem, self.placed = problem, placed
        layouts, self.values = views.layouts(problem.signature), problem.launch_values
        for name, one in placed.items():
            layout, lengths, strides = (
                layouts.arrays[name],
                one.shape[: one.parts][::-1],
                one.strides[: one.parts][::-1],
            )
            self.values |= dict(zip(layout.strides, one.strides[one.parts - 1 :], strict=True))
            for level in range(one.parts - 1):
                self.values[layout.periods[level]] = math.prod(lengths[: level + 1])
                self.values[layout.steps[level]] = strides[level + 1]
        self.values[layouts.levels] = max(one.parts for one in placed.values())

    def __str__(self) -> str:
        return "".join(
            f"; {name} has the shape {one.shape} and strides {one.strides}"
            for name, one in self.placed.items()
        )

    def run(self, bench: Bench, executable: Executable, buffers: Mapping[str, Buffer]) -> str | None:
        """Runs on copies of the arrays, and copies back. Names an array between whose elements it wrote."""
        device, moved, blocks = bench.device, dict(buffers), {}
        with ExitStack() as memory:
            for arg in (one for one in self.problem.arrays if one.name in self.placed):
                one, size = self.placed[arg.name], DTYPES[arg.dtype].size_bytes
                guard = GUARD_BYTES // size
                block = np.full(2 * guard + one.count, GUARD_BYTE * (256**size // 255), f"u{size}")
                one.within(block[guard:])[...] = bench.read(buffers[arg.name], block.dtype, one.shape)
                whole = memory.enter_context(bench.buffer(block.nbytes))
                device.upload(whole, as_bytes(block))
                moved[arg.name] = whole.view(GUARD_BYTES + one.start * size, (one.count - one.start) * size)
                blocks[arg.name] = whole, block, guard
            executable.run(moved)
            strayed = None
            for name, (whole, before, guard) in blocks.items():
                elements = self.placed[name].within((after := bench.read(whole, before.dtype))[guard:])
                device.upload(buffers[name], as_bytes(elements.copy()))
                self.placed[name].within(before[guard:])[...] = elements
                strayed = strayed if np.array_equal(before, after) else name
        return strayed


def _placements(problem: Problem, variant: Variant, may_be_negative: bool) -> Iterator[Placement]:
    layouts = views.layouts(problem.signature).arrays
    arrays = [
        arg for arg in problem.arrays if arg.name in layouts and (variant.is_for_views or arg.is_strided)
    ]
    if not (arrays := [arg for arg in arrays if arg.shape and problem.nbytes(arg)]):
        return
    manners = [(-1 if may_be_negative else 1, 1), (1, 1), (0, 1)]
    turn = zlib.crc32(str(problem).encode()) % len(manners)
    for sign, keeps in (*manners[turn:], *manners[:turn], (0, ROW_ALIGNMENT), (0, 0)):
        placed = {}
        for padding, arg in enumerate(arrays, 1):
            first, *rest = problem.shapes[arg.name]
            parts = _parts(first, keeps) if keeps and layouts[arg.name].periods else (first,)
            shape = (*parts, *rest)
            placed[arg.name] = _Placed(
                shape, _transposed(shape, padding, sign) if sign else _in_rows(shape, padding), len(parts)
            )
        yield Placement(problem, placed)


def placement(problem: Problem, variant: Variant, backend: str) -> Placement | None:
    """Views that the variant takes, of a kind that changes from one problem to the next."""
    if not (variant.is_for_views or problem.signature.strides) or problem.footprint_bytes > MAX_BYTES:
        return None
    offered = _placements(problem, variant, backends.get(backend).dlpack_device is not None)
    return next((one for one in offered if problem.refusal(variant, one.values) is None), None)
