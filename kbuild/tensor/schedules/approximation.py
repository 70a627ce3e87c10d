"""Cheaper arithmetic, where it is as good or its result is about to be rounded to 16 bits or fewer."""

from dataclasses import replace

from kbuild import ir
from kbuild.ir.program import Machine
from kbuild.tensor import graph
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import online

# A divisor beyond 2^100 either way is scaled first, so that its reciprocal is a normal number.
_FAR, _SCALE = 2.0**100, 2.0**64


def cheapened(stage: Stage, machine: Machine) -> Stage:
    """Only products and quotients may lead from a cheaper step to the rounding. Sums magnify errors."""
    stage = _with_quick_exp(stage, machine)
    ranges = stage.inner or stage.outer
    divides = ("quick_divide", ir.F32) in machine.extras

    def cheaper(value: Node, type: ir.Type, depth: int = online.MAX_DEPTH) -> Node:
        if not depth or value.type != ir.F32:
            return value
        if value.kind != "binary" or value.data not in ("*", "/"):
            return _with_quick_erf(value) if machine.serial and type != ir.F16 else value
        left, right = cheaper(value.args[0], type, depth - 1), value.args[1]
        if value.data == "*":
            return left * cheaper(right, type, depth - 1)
        if not divides:
            return left // right
        if ranges[-1].index not in value.free:
            return value
        if type.bits == ir.F16.bits:
            return graph.call("quick_divide", [left, right], ir.F32)
        # Quotients by a row's scale often fall on a tie between two 8-bit floats, so their last bit counts.
        return left // right if ranges[-1].index in right.free else _by_reciprocal(left, right)

    def changed(store: Store) -> Store:
        value = store.value
        if value.kind != "cast" or not value.type.is_narrow_float:
            return store
        return replace(store, value=graph.cast(cheaper(value.args[0], value.type), value.type))

    return replace(stage, stores=tuple(map(changed, stage.stores))) if ranges else stage


def _with_quick_exp(stage: Stage, machine: Machine) -> Stage:
    """A CPU's is as exact as the usual one. A GPU's is not, for results far below the row's greatest."""
    by_element = (store for store in stage.stores if stage.inner and not store.is_per_row)
    if not machine.serial and not all(store.value.type.is_narrow_float for store in by_element):
        return stage
    wanted = [one for one in online.never_positive(stage.reductions, stage.inner) if one.type == ir.F32]
    quick = {one: graph.call("quick_exp", one.args, one.type) for one in wanted}
    return stage.map(lambda one: graph.substitute(one, quick)) if quick else stage


def _with_quick_erf(value: Node) -> Node:
    """Of `erf`, or of its sum with 1 or its difference from 1."""
    terms = value.args if value.kind == "binary" and value.data in ("+", "-") else (value,)
    term, *others = [one for one in terms if not graph.is_const(one, 1)] or terms
    if others or term.kind != "call" or term.data != "erf":
        return value
    return graph.substitute(value, {term: graph.call("quick_erf", term.args, ir.F32)})


def _by_reciprocal(left: Node, right: Node) -> Node:
    """Markstein's step: the product by the reciprocal, corrected by its exact residual. It has no branch."""

    def number(value: float) -> Node:
        return graph.const(value, ir.F32)

    size = graph.call("fabs", [right], ir.F32)
    scale = graph.select(size < number(1 / _FAR), number(_SCALE), number(1))
    scale = graph.call(
        "copysign", [graph.select(number(_FAR) < size, number(1 / _SCALE), scale), right], ir.F32
    )
    left, right = left * scale, right * scale
    reciprocal = number(1) // right
    estimate = left * reciprocal
    excess = graph.call("fma", [estimate, right, graph.unary("-", left)], ir.F32)
    corrected = graph.call("fma", [graph.unary("-", excess), reciprocal, estimate], ir.F32)
    return graph.select(graph.call("isnan", [corrected], ir.BOOL), estimate, corrected)
