"""Guards each access whose subscripts cannot be proved to be in range."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign, Tensor
from kbuild.tensor.proofs import is_never_negative

# An index times a larger constant is taken for a hash, which may wrap.
MAX_FACTOR = 2**16


def guard_accesses(assign: Assign) -> Assign:
    ranges = {one.index: one for one in assign.ranges}
    ranges |= {
        one.index: one for reduction in graph.find("reduce", *assign.nodes) for one in reduction.ranges
    }

    def in_range(tensor: Tensor, subscripts: Sequence[Node]) -> Node:
        tests = [tensor.is_given]
        for subscript, extent in zip(subscripts, tensor.shape, strict=True):
            if _may_overflow(subscript):
                # C's compilers take it that it cannot, and might drop one of two signed tests.
                unsigned = subscript.type.unsigned
                tests.append(graph.cast(subscript, unsigned) < graph.cast(extent, unsigned))
                continue
            if not is_never_negative(subscript, ranges):
                tests.append(graph.binary(">=", subscript, 0))
            if not is_never_negative(extent - subscript - 1, ranges, subscript):
                tests.append(subscript < extent)
        return graph.all_of(tests)

    def change(one: Node) -> Node:
        if one.kind != "read":
            return one
        return graph.node("read", one.type, [in_range(one.data, one.args[1:]), *one.args[1:]], one.data)

    guarded = assign.map(graph.rewriter(change))
    if assign.previous is None:
        return guarded
    return replace(
        guarded, condition=graph.all_of([guarded.condition, in_range(assign.tensor, guarded.subscripts)])
    )


def _may_overflow(subscript: Node) -> bool:
    """Whether it does arithmetic on data of its own width, or multiplies as a hash does."""
    for one in graph.walk(subscript, enters=lambda one: one.kind not in ("read", "reduce", "scan")):
        if one.type.is_signed and polynomial.is_arithmetic(one):
            for monomial, times in polynomial.of(one).items():
                if any(map(_is_any_number, monomial)) or sum(bool(each.free) for each in monomial) > 2:
                    return True
                if abs(times) > (MAX_FACTOR if monomial else MAX_FACTOR**2):
                    return True
    return False


def _is_any_number(value: Node) -> bool:
    if value.kind == "cast":
        return value.args[0].type.bits >= value.type.bits
    return value.kind == "read" or (value.kind == "scalar" and value.type.bits > 32)
