"""The rule behind online softmax: a sum of `exp(a - m)`, with `m` the greatest `a`, needs no pass of its own.

It is taken relative to the greatest `a` so far, and scaled by `exp(old - new)` whenever that changes.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules import totals

# Factors may be shared, as in a power by squaring, so the search can double at each level.
MAX_DEPTH = 8


class Rescaled(NamedTuple):
    greatest: Node
    """The reduction that gives `m`."""
    exponential: Node


def find(reductions: Sequence[Node]) -> dict[Node, Rescaled]:
    found = {}
    for total in (one for one in reductions if one.data.op == "sum"):
        for factor in _factors(total.args[0]):
            if (greatest := _greatest(total, factor)) in reductions and greatest:
                others = graph.substitute(total.args[0], {factor: graph.const(1, factor.type)})
                is_once = sum(factor in graph.walk(one) for one in _factors(total.args[0])) == 1
                if is_once and greatest not in graph.walk(others, total.args[1]):
                    found[total] = Rescaled(greatest, factor)
    return found


def _factors(value: Node, depth: int = MAX_DEPTH) -> list[Node]:
    is_product = depth and value.kind == "binary" and value.data == "*"
    return [factor for arg in value.args for factor in _factors(arg, depth - 1)] if is_product else [value]


def _greatest(total: Node, factor: Node) -> Node | None:
    if (
        factor.data not in ("exp", "quick_exp")
        or factor.kind != "call"
        or factor.args[0].data != "-"
        or len(factor.args[0].args) != 2
    ):
        return None
    value, greatest = factor.args[0].args
    if greatest.kind != "reduce" or greatest.data.op not in ("max", "fmax"):
        return None
    if totals.ends(greatest) != totals.ends(total):
        return None
    same = dict(zip(greatest.args[2::3], total.args[2::3], strict=True))
    is_all = greatest.args[1] is total.args[1] is graph.TRUE
    return greatest if is_all and graph.substitute(greatest.args[0], same) is value else None


def never_positive(reductions: Sequence[Node], inner: Sequence[Range]) -> list[Node]:
    """Each `exp(a - m)` of such a sum, also as the code on the row's elements has it."""
    found = []
    for total, rule in find(reductions).items():
        found.append(rule.exponential)
        if totals.ends(total) == tuple(end for one in inner for end in one[1:]):
            same = {index: one.index for index, one in zip(total.args[2::3], inner, strict=True)}
            found.append(graph.substitute(rule.exponential, same))
    return found


def shift(greatest: Node) -> Node:
    """Never minus infinity, which subtracted from itself would be NaN though later terms are finite."""
    lowest = -float.fromhex("0x1.fffffep127" if greatest.type == ir.F32 else "0x1.fffffffffffffp1023")
    return graph.extreme("max", greatest, graph.const(lowest, greatest.type))


def scale(old: Node, new: Node) -> Node:
    """`exp(old - new)`. The quick one loses digits only where its result is too small to count in the sum."""
    return graph.call("quick_exp" if old.type == ir.F32 else "exp", [old - new], old.type)


def relative_to(total: Node, rule: Rescaled, base: Node) -> Node:
    """The same sum with `base` for `m`."""
    term = graph.substitute(total.args[0], {rule.exponential: scale(rule.exponential.args[0].args[0], base)})
    return graph.with_args(total, [term, *total.args[1:]])


def finished(total: Node, value: Node) -> Node:
    """With no terms the sum is 0, though `m` is infinite and scaling gives NaN."""
    is_full = graph.all_of(one.low < one.high for one in total.ranges)
    return graph.select(is_full, value, graph.const(0, value.type))
