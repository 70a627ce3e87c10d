"""Reshapes a map whose last range is too short for vectors, or steps through an array at a fraction of 1.

`y[c] = x[c / 2]` becomes `y[2 * c + j] = x[c]`, and a range as short as `j`'s becomes that many stores.
"""

from dataclasses import replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole

# Pairs, points in space and the channels of a pixel.
MAX_UNROLLED = 4
# In all the copies together. Each lane of a vector copies them again.
MAX_UNROLLED_NODES = 256


def reshaped(stage: Stage) -> Stage:
    is_plain = not any(store.loops or store.is_atomic for store in stage.stores)
    if not (stage.outer and is_plain) or stage.inner or graph.find("reduce scan", *stage.nodes):
        return stage
    changed = _unrolled(_split(stage))
    return stage if changed is stage else stages.merge_ranges(changed)


def _split(stage: Stage) -> Stage:
    """Where the last index is divided by a factor of its range, quotient and remainder become indices."""
    *others, (index, _, extent) = stage.outer
    terms = polynomial.of(extent)
    parts = [
        (one, *found)
        for one in graph.find("binary", *stage.nodes)
        if one.args[0] is index
        and (found := polynomial.division(one))
        and not any(times % found[0] for times in terms.values())
    ]
    if not parts:
        return stage
    divisor, name = min(by for _, by, _ in parts), index.data.name
    slow = whole(
        name, polynomial.to_node({key: times // divisor for key, times in terms.items()}, index.type)
    )
    fast = whole(f"{name}_part", graph.const(divisor, index.type))
    values = {index: slow.index * divisor + fast.index}
    for one, by, is_quotient in parts:
        if is_quotient and by % divisor == 0:
            values[one] = slow.index // (by // divisor)
        elif by == divisor:
            values[one] = fast.index
    return _at(stage, (*others, slow, fast), [values])


def _unrolled(stage: Stage) -> Stage:
    """Writes out a short range along which some array lies."""
    size = sum(bool(one.free) for one in graph.walk(*stage.nodes))
    for one in reversed(stage.outer):
        count = one.high.data if one.high.kind == "const" else 0
        is_along = any(polynomial.stride(at, one.index) == 1 and len(at.free) > 1 for at in stage.offsets)
        if is_along and 0 < count <= MAX_UNROLLED and count * size <= MAX_UNROLLED_NODES:
            points = [{one.index: graph.const(step, one.index.type)} for step in range(count)]
            return _at(stage, tuple(other for other in stage.outer if other is not one), points)
    return stage


def _at(stage: Stage, outer: tuple[Range, ...], points: list[dict[Node, Node]]) -> Stage:
    moved = (
        stages.at_point(one, at).map(stages.with_normal_offsets) for one in stage.stores for at in points
    )
    stores = tuple(replace(one, offset=polynomial.normal(one.offset)) for one in moved)
    return replace(stage, outer=outer, stores=stores)
