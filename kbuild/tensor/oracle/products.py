"""A large sum of products as one matrix product, so that its terms are never all held."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from kbuild.tensor.graph import Node
from kbuild.tensor.oracle.operations import Array

MAX_DEPTH = 6


def _factors(term: Node, depth: int = MAX_DEPTH) -> list[Node]:
    if not (depth and term.kind == "binary" and term.data == "*"):
        return [term]
    return [one for arg in term.args for one in _factors(arg, depth - 1)]


@lru_cache(maxsize=256)
def sides(reduction: Node) -> tuple[list[Node], list[Node]] | None:
    """Its factors in two lists. The second has those with an index that the first and every mask lack."""
    if reduction.data.op != "sum" or not reduction.type.is_float:
        return None
    factors, masked = (
        _factors(reduction.args[0]),
        frozenset().union(*(one.free for one in reduction.args[1:])),
    )
    for index in sorted(reduction.free - masked, key=lambda one: one.key):
        left, right = ([one for one in factors if (index in one.free) == has] for has in (False, True))
        if left and right and not reduction.free <= indices_of(right):
            return left, right
    return None


def indices_of(factors: Sequence[Node]) -> frozenset[Node]:
    return frozenset().union(*(one.free for one in factors))


def contracted(left: Array, right: Array, axes: Sequence[int]) -> Array:
    """`(left * right).sum(axes, keepdims=True)`, where along those axes both have their whole length."""
    others = [axis for axis in range(left.ndim) if axis not in axes]
    rows = [axis for axis in others if right.shape[axis] == 1]
    columns = [axis for axis in others if axis not in rows and left.shape[axis] == 1]
    batch = [axis for axis in others if axis not in rows and axis not in columns]

    def matrices(array: Array, *groups: Sequence[int]) -> Array:
        order = [axis for group in groups for axis in group]
        whole = array.transpose([*order, *(axis for axis in range(array.ndim) if axis not in order)])
        return np.ascontiguousarray(whole).reshape(
            [math.prod(array.shape[at] for at in group) for group in groups]
        )

    result = matrices(left, batch, rows, axes) @ matrices(right, batch, axes, columns)
    order, shape = [*batch, *rows, *columns, *axes], np.broadcast_shapes(left.shape, right.shape)
    return np.asarray(
        result.reshape([1 if axis in axes else shape[axis] for axis in order]).transpose(np.argsort(order))
    )
