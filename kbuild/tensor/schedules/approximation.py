"""Cheaper arithmetic for values that are about to be rounded to 16 bits, where nobody can tell.

It is off by a few units in the last place of an f32, which is 1/8,192 of one of an f16. Only products and
quotients may lie between it and the rounding, since a difference or a comparison could magnify the error.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.ir.program import Machine
from kbuild.tensor import graph
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node

# A divisor beyond 2^100 either way is scaled first, so that its reciprocal is a normal number.
_FAR, _SCALE = 2.0**100, 2.0**64


def cheapened(stage: Stage, machine: Machine) -> Stage:
    along = (stage.inner or stage.outer)[-1:]
    if not along:
        return stage

    def cheaper(value: Node) -> Node:
        if value.kind != "binary" or value.type != ir.F32 or value.data not in ("*", "/"):
            return value
        left, right = cheaper(value.args[0]), value.args[1]
        if value.data == "*":
            return left * cheaper(right)
        if along[0].index in right.free or along[0].index not in left.free:
            return left // right
        size, one = graph.call("fabs", [right], ir.F32), graph.const(1, ir.F32)
        scale = graph.select(size < graph.const(1 / _FAR, ir.F32), graph.const(_SCALE, ir.F32), one)
        scale = graph.select(graph.const(_FAR, ir.F32) < size, graph.const(1 / _SCALE, ir.F32), scale)
        return left * (one // (right * scale)) * scale

    def changed(store: Store) -> Store:
        value = store.value
        if value.kind != "cast" or value.type not in (ir.F16, ir.BF16):
            return store
        return replace(store, value=graph.cast(cheaper(value.args[0]), value.type))

    return replace(stage, stores=tuple(map(changed, stage.stores)))
