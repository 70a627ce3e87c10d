"""Takes a reduction apart: its range and its condition into ends and a mask."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions.forms import Axis
from kbuild.tensor.graph import Node, Range

# No depth is longer, and the sum of two such numbers still fits 32 bits.
FARTHEST = 2**30 - 2**12
_MIRRORED = {">": "<", ">=": "<="}


def outermost(*roots: Node) -> list[Node]:
    """The reductions that stand within no other."""
    return [
        one for one in graph.walk(*roots, enters=lambda one: one.kind != "reduce") if one.kind == "reduce"
    ]


def masked(value: Node, condition: Node) -> Node:
    """0 unless the condition holds, and only then is anything accessed."""

    def guard(one: Node) -> Node:
        if one.kind not in ("read", "load") or one.free.isdisjoint(condition.free):
            return one
        return graph.with_args(one, [graph.all_of([condition, one.args[0]]), *one.args[1:]])

    within = set(graph.walk(condition))
    guarded = graph.rewriter(lambda one: one if one in within else guard(one))(value)
    return graph.select(condition, guarded, graph.const(0, value.type))


class Ends(NamedTuple):
    """A term counts from the greatest low to the least high, where all the others hold."""

    lows: frozenset[Node]
    highs: frozenset[Node]
    others: frozenset[Node]

    @classmethod
    def of(cls, over: Range | None, conditions: Sequence[Node], index: Node, wide: ir.Type) -> "Ends":
        """The ends have the type `wide`."""
        lows, highs, others = set[Node](), set[Node](), set[Node]()
        if over:
            lows.update(_arms(_widened(over.low, wide), "max"))
            highs.update(_arms(_widened(over.high, wide), "min"))
        for test in graph.conjuncts(graph.all_of(conditions)):
            if (found := _solved(test, index, wide)) is None:
                others.add(test)
            else:
                (lows if found[0] else highs).add(found[1])
        return cls(frozenset(lows), frozenset(highs), frozenset(others))

    def __or__(self, other: "Ends") -> "Ends":
        return Ends(*(own | theirs for own, theirs in zip(self, other, strict=True)))

    def __sub__(self, other: "Ends") -> "Ends":
        return Ends(*(own - theirs for own, theirs in zip(self, other, strict=True)))

    def holds_at(self, index: Node) -> Node:
        lows, highs, others = map(ordered, self)
        return graph.all_of(
            [*(graph.binary(">=", index, one) for one in lows), *(index < one for one in highs), *others]
        )

    @property
    def are_apart(self) -> Node:
        return graph.all_of(low < high for low in ordered(self.lows) for high in ordered(self.highs))


def ordered(nodes: Iterable[Node]) -> tuple[Node, ...]:
    return tuple(sorted(nodes, key=lambda one: one.key))


def _arms(end: Node, name: str) -> list[Node]:
    if end.kind == "call" and end.data == name:
        return [arm for arg in end.args for arm in _arms(arg, name)]
    return [polynomial.normal(end)]


def _widened(value: Node, wide: ir.Type) -> Node:
    """Sums of indices and sizes never wrap, so their terms may be widened one by one."""
    if value.kind == "cast" and value.type == wide and value.args[0].type == ir.I32:
        return _widened(value.args[0], wide)
    is_safe = value.type == wide or not (value.needs_device or graph.find("scalar", value))
    if is_safe and (
        polynomial.is_arithmetic(value) or (value.kind == "call" and value.data in ("min", "max"))
    ):
        args = [_widened(arg, wide) for arg in value.args]
        return graph.call(value.data, args, wide) if value.kind == "call" else graph.with_args(value, args)
    return graph.cast(value, wide)


def _solved(test: Node, index: Node, wide: ir.Type) -> tuple[bool, Node] | None:
    """Whether a comparison gives the index a low end or a high one, and that end."""
    if test.kind != "binary" or test.data not in ("<", "<=", *_MIRRORED) or not test.args[0].type.is_signed:
        return None
    less, more = (_widened(arg, wide) for arg in test.args[:: -1 if test.data in _MIRRORED else 1])
    if wide == ir.I32:  # data on a side of its own could make the end wrap
        less, more = (clamped(one) if one.kind in ("scalar", "load") else one for one in (less, more))
    margin, own = more - less - int("=" not in test.data), graph.cast(index, wide)
    step = polynomial.stride(margin, own)
    rest = polynomial.normal(margin - own * (step or 0))
    if step not in (1, -1) or index in rest.free:
        return None
    return step == 1, polynomial.normal(graph.unary("-", rest) if step == 1 else rest + 1)


def clamped(value: Node) -> Node:
    return graph.extreme("max", graph.extreme("min", value, FARTHEST), -FARTHEST)


def narrowed(end: Node, type: ir.Type) -> Node:
    """An end as a position of a tile."""
    if end.type == type:
        return end
    terms = polynomial.of(end)
    atoms = {one for monomial in terms for one in monomial}
    if all(one.kind == "cast" and one.args[0].kind in ("size", "index") for one in atoms) and all(
        abs(times) < FARTHEST for times in terms.values()
    ):
        own = {tuple(one.args[0] for one in monomial): times for monomial, times in terms.items()}
        return polynomial.normal(polynomial.to_node(own, type))
    return graph.cast(clamped(end), type)


def extreme(end: Node, over: Sequence[Range], name: str) -> Node | None:
    """The `min` or `max` of an end as some indices run through their ranges, if it is linear in them."""
    if end.free.isdisjoint(one.index for one in over):
        return end
    if end.kind == "cast" or (end.kind == "call" and end.data in ("min", "max")):
        args = [extreme(arg, over, name) for arg in end.args]
        return None if None in args else graph.with_args(end, [*filter(None, args)])
    for index, low, high in over:
        own = graph.cast(index, end.type)
        if index in end.free:
            if not (step := polynomial.stride(end, own)):
                return None
            last = graph.cast(high - 1 if (step > 0) == (name == "max") else low, end.type)
            end = polynomial.normal(end + (last - own) * step)
    return end if end.free.isdisjoint(one.index for one in over) else None


def depth_axis(index: Node, ends: Ends, rows: Sequence[Range]) -> Axis:
    lows, highs = (tuple(narrowed(one, index.type) for one in ordered(own)) for own in ends[:2])
    farthest = [extreme(one, rows, "max") for one in highs]
    extent = None
    if all(one and one.is_uniform for one in farthest):
        extent = polynomial.at_least_zero(least([*filter(None, farthest)]))
    zero = graph.const(0, index.type)
    if extent and lows == (zero,) and all(one.is_uniform for one in highs):
        return Axis((Range(index, zero, extent),), index, extent)
    return Axis((Range(index, zero, extent or zero),), index, extent, lows, highs)


def least(values: Sequence[Node], name: str = "min") -> Node:
    return graph.extreme(name, values[0], least(values[1:], name)) if values[1:] else values[0]


def at_index(root: Node, old: Node, new: Node) -> Node:
    """With an index of the type of offsets in the place of another, which may be wider."""
    values = {old: graph.cast(new, old.type)}
    return graph.substitute(root, values | {graph.cast(old, new.type): new})
