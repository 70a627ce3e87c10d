"""A program that gives only some of another's outputs, for sizes at which evaluating them all is too slow.

The sample is a grid: some places along each axis of the outputs. A temporary is cut down along an axis
where all that read it do so at the same places.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kbuild.core.dtypes import Number
from kbuild.tensor import graph
from kbuild.tensor.folds import is_scan
from kbuild.tensor.graph import Node
from kbuild.tensor.oracle.evaluator import number
from kbuild.tensor.oracle.operations import Array
from kbuild.tensor.program import Assign, Program, Tensor, whole
from kbuild.tensor.volumes import Volumes

# A few seconds' work, and a few hundred MB in the largest temporary.
MOST_POINTS, MOST_ELEMENTS = 2**32, 2**25
# Every tile of a large contraction starts at a multiple of this.
TILE_STEP = 32
# An axis up to this long is a batch's, or has too few tiles to leave any out.
SHORT = 256
# One place in so many is drawn, besides the edges.
DRAWN_PERIOD = 64

Places = dict[Node, Array]
"""By an axis's extent."""


class Sample(NamedTuple):
    program: Program
    inputs: dict[str, Array]
    """The places, which the program reads."""
    grids: dict[str, tuple[Array, ...]]
    """For each output, the places along each axis."""


def sample_of(program: Program, values: Mapping[str, Number], rng: np.random.Generator) -> Sample | None:
    """None if the whole program is quick enough, or has no more work than its arrays have elements."""
    lengths = {
        one: number(program, one, values) for tensor in program.outputs.values() for one in tensor.shape
    }
    arrays = (*program.inputs.values(), *program.outputs.values())
    largest = max(number(program, graph.product(one.shape, program.index_type), values) for one in arrays)

    def is_quick(own: Program) -> bool:
        counts = Volumes(own.live, own.index_type, is_scan).counts
        sizes = [graph.product(one.tensor.shape, own.index_type) for one in own.live]
        points, elements = (max(number(program, one, values) for one in each) for each in (counts, sizes))
        return points <= max(MOST_POINTS, largest) and elements <= max(MOST_ELEMENTS, largest)

    if is_quick(program):
        return None
    places = {extent: _edges(length, rng) for extent, length in lengths.items() if length > SHORT}
    batches = {one for tensor in program.outputs.values() for one in tensor.shape[:-1] if one not in places}
    while not is_quick((found := _sampled(program, places, lengths)).program):
        counts = {one: len(places.get(one, range(lengths[one]))) for one in lengths if one in batches}
        longest = max(counts, key=counts.__getitem__, default=None)
        if longest is None or counts[longest] <= 2:
            break
        inner = rng.choice(
            np.arange(1, lengths[longest] - 1), max(0, counts[longest] // 2 - 2), replace=False
        )
        places[longest] = np.unique([0, *inner, lengths[longest] - 1])
    return found


def _edges(length: int, rng: np.random.Generator) -> Array:
    starts = np.arange(0, length, TILE_STEP)
    drawn = rng.choice(length, length // DRAWN_PERIOD, replace=False)
    return np.unique([*starts, *starts[1:] - 1, *drawn, length - 2, length - 1])


def _sampled(program: Program, places: Places, lengths: Mapping[Node, int]) -> Sample:
    type, assigns = program.index_type, program.live
    lists = {
        extent: Tensor(f"{at} places", type, (graph.const(len(own), type),))
        for at, (extent, own) in enumerate(places.items())
    }
    # For each tensor and axis, the list of the places that are wanted of it, or None for all.
    wanted = {one: [lists.get(extent) for extent in one.shape] for one in program.outputs.values()}
    for tensor in (one for assign in assigns if assign.previous for one in (assign.tensor, assign.previous)):
        wanted[tensor] = [None] * len(tensor.shape)
    for assign in reversed(assigns):
        own = dict(zip(assign.subscripts, wanted[assign.tensor], strict=True))
        for read in graph.find("read", *assign.nodes):
            asked = [own.get(at) for at in read.args[1:]]
            before = wanted.get(read.data, asked)
            wanted[read.data] = [
                one if one is other else None for one, other in zip(asked, before, strict=True)
            ]
    cut = {
        one.tensor: replace(
            one.tensor,
            shape=tuple(
                own.shape[0] if own else extent
                for own, extent in zip(wanted[one.tensor], one.tensor.shape, strict=True)
            ),
        )
        for one in assigns
        if any(wanted[one.tensor])
    }

    def changed(assign: Assign) -> Assign:
        if assign.tensor not in cut:
            return assign
        pairs = list(zip(assign.subscripts, wanted[assign.tensor], strict=True))
        ranges = {at: whole(at.data.name, own.shape[0]) for at, own in pairs if own}
        listed = {at: own.read(ranges[at].index) for at, own in pairs if own}
        counted = {listed[at]: ranges[at].index for at in listed}

        def read(one: Node) -> Node:
            if one.kind != "read" or one.data not in cut:
                return one
            at = (counted[at] if own else at for at, own in zip(one.args[1:], wanted[one.data], strict=True))
            return cut[one.data].read(*at)

        return Assign(
            cut[assign.tensor],
            tuple(ranges.get(one.index, one) for one in assign.ranges),
            tuple(ranges[at].index if own else at for at, own in pairs),
            graph.rewriter(read)(graph.substitute(assign.value, listed)),
            assign.span,
        )

    inputs = {lists[extent].name: own.astype(type.numpy()) for extent, own in places.items()}
    return Sample(
        Program(
            program.inputs | {one.name: one for one in lists.values()},
            tuple(map(changed, assigns)),
            {name: cut.get(one, one) for name, one in program.outputs.items()},
            type,
        ),
        inputs,
        {
            name: tuple(
                inputs[own.name] if own else np.arange(lengths[extent])
                for own, extent in zip(wanted[one], one.shape, strict=True)
            )
            for name, one in program.outputs.items()
            if one in cut
        },
    )
