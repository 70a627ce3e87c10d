"""Sees an access as a box of a matrix in memory, which one bulk copy can move."""

from typing import NamedTuple

from kbuild import ir
from kbuild.ir.tiles import PIECE_BYTES
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions import terms
from kbuild.tensor.contractions.forms import Axis
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.tiles import operands
from kbuild.tensor.schedules.tiles.memory import Tile, high_bits


class Matrix(NamedTuple):
    buffer: str
    type: ir.Type
    height: Node
    width: Node
    pitch: Node
    piece: Node
    """Where it starts, in pieces of 16 bytes. With -1, all of it reads as zeros."""


def matrix_of(emitter: Emitter, access: Node, lines: Axis, along: Axis) -> Matrix | None:
    """`access` is a load. What the matrix asks of sizes and strides is required."""
    (guard, offset), lanes = access.args, PIECE_BYTES // access.type.size_bytes
    split = polynomial.split(polynomial.of(offset - along.index), lines.index)
    if split is None or not (along.is_whole and along.extent and lines.extent):
        return None
    pitch, start = (polynomial.to_node(one, offset.type) for one in split)
    within = lines.indices | along.indices
    if (
        not pitch.is_uniform
        or within & start.free
        or any(times < 0 for one in split for times in one.values())
    ):
        return None
    extents, tests = {lines.index: lines.extent, along.index: along.extent}, []
    for test in graph.conjuncts(guard):
        index = next((one for one in extents if one in test.free), None)
        ends = terms.Ends.of(None, [test], index or lines.index, offset.type)
        if within.isdisjoint(test.free):
            tests.append(test)
        elif index and ends.highs and all(one.is_uniform for one in ends.highs):
            extents[index] = terms.least([extents[index], *ends.highs])
        elif not (ends.lows and all(graph.is_const(one, 0) for one in ends.lows)):
            return None
    if not emitter.is_aligned(polynomial.of(offset - along.index), lanes, offset.type):
        return None
    for stride in (one for one in graph.find("size", offset) if one.data in emitter.frame.strides):
        emitter.frame.require_at_most(graph.unary("-", stride), 0)
    height, width = extents[lines.index], extents[along.index]
    # A map has at least one element, which an empty array lacks.
    is_there = graph.all_of([*tests, *(emitter.number(0) < one for one in (height, width))])
    piece = graph.select(is_there, high_bits(start, lanes), emitter.number(-1))
    return Matrix(access.data, access.type, height, width, pitch, piece)


def of_tile(emitter: Emitter, tile: Tile, is_ragged: bool) -> Matrix | None:
    load = operands.plain_load(tile.operand, tile.type)
    return (
        matrix_of(emitter, load, *tile.axes) if load and (tile.operand.is_padded or not is_ragged) else None
    )
