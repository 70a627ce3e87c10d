"""Takes a product apart into its factors, and puts factors together."""

from collections.abc import Iterable
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node

# Factors may be shared, as in a power by squaring, so the search can double at each level.
MAX_DEPTH = 6


class Factor(NamedTuple):
    value: Node
    divides: bool = False


def factors(term: Node, divides: bool = False, depth: int = MAX_DEPTH) -> list[Factor]:
    if not (depth and term.kind == "binary" and term.data in ("*", "/")[: 1 + term.type.is_float]):
        return [Factor(term, divides)]
    left, right = term.args
    return factors(left, divides, depth - 1) + factors(right, divides != (term.data == "/"), depth - 1)


def product(parts: Iterable[Factor], type: ir.Type, first: Node | None = None) -> Node:
    for value, divides in sorted(parts, key=lambda one: one.divides):
        first = (first or graph.const(1, type)) // value if divides else first * value if first else value
    return first or graph.const(1, type)


def free(parts: Iterable[Factor]) -> frozenset[Node]:
    return frozenset().union(*(one.value.free for one in parts))


def is_product(reduction: Node) -> bool:
    """Whether two of its factors vary along the depth, each also with an index that the other lacks."""
    own = set(reduction.args[2::3])
    used = [one.value.free - own for one in factors(reduction.args[0]) if own & one.value.free]
    return reduction.data.op == "sum" and any(a - b and b - a for a in used for b in used)
