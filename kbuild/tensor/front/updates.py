"""Puts a statement into the plainest form that means the same, so that only a true scatter is one."""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Fold, Node, Range
from kbuild.tensor.program import Assign

_FOLDS = {"+": "sum", "-": "sum", "*": "prod"}


def simplest(assign: Assign) -> Assign:
    """Where the subscripts are indices over whole axes, there is one value for every element."""
    old, tensor, value, op = assign.previous, assign.tensor, assign.value, assign.op
    assert old is not None
    by_index = {one.index: one for one in assign.ranges if one.is_rectangular}
    own = [by_index.get(subscript) for subscript in assign.subscripts]
    axes = tuple(one for one, extent in zip(own, old.shape, strict=True) if one and _spans(one, extent))
    others = [one for one in assign.ranges if one not in axes]
    element, condition = old.read(*assign.subscripts), assign.condition
    if len(set(axes)) < len(own) or (others and (op not in _FOLDS or tensor.type == ir.BOOL)):
        return _partial(assign, element)
    if others:
        how = Fold(_FOLDS[op], tensor.name)
        value, condition = graph.reduce(how, graph.promoted(value), condition, others), graph.TRUE
    value = graph.cast(value if op == "=" else graph.binary(op, element, value), tensor.type)
    return Assign(tensor, axes, assign.subscripts, graph.select(condition, value, element), assign.span)


def _spans(one: Range, extent: Node) -> bool:
    return polynomial.are_equal(one.high, extent) or polynomial.at_least_zero(one.high) is extent


def _partial(assign: Assign, element: Node) -> Assign:
    type, value, op = assign.tensor.type, assign.value, assign.op
    if op == "=":
        return replace(assign, value=graph.cast(value, type))
    if type.is_float or (type.is_integer and value.type.is_integer and op != "/"):
        return replace(assign, value=graph.cast(value, type.promoted))
    if assign.is_injective:
        return replace(assign, op="=", value=graph.cast(graph.binary(op, element, value), type))
    if type == ir.BOOL and op in ("|", "&"):
        # Every point that changes an element stores the same value, so no atomic is needed.
        result = graph.const(op == "|", type)
        changes = graph.cast(value, type) if op == "|" else graph.unary("!", graph.binary("&", value, 1))
        return replace(assign, op="=", value=result, condition=graph.all_of([assign.condition, changes]))
    if type == ir.BOOL or op == "/" or (op == "*" and value.type.is_float):
        hint = (
            "use |= or &="
            if type == ir.BOOL
            else "scatter into a temporary, and then apply that to each element"
        )
        raise SourceError(
            f"several points may update one element, which '{op}=' on {type} cannot do", assign.span, hint
        )
    return replace(assign, value=graph.cast(value, type.promoted))
