"""The running state of a reduction: one value, or for `argmax` and `argmin` a value and its position."""

from collections.abc import Mapping, Sequence
from functools import partial

from kbuild import ir
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion.reductions import combined, identity
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.arithmetic import tree

State = tuple[Node, ...]


def _nowhere(type: ir.Type) -> Node:
    return graph.const(type.limits[1], type)


def start(reduction: Node) -> State:
    value = identity(reduction.data.op, reduction.args[0].type)
    return (value, _nowhere(reduction.type)) if reduction.data.op.startswith("arg") else (value,)


def masked(reduction: Node, condition: Node, state: State) -> State:
    return tuple(graph.select(condition, *pair) for pair in zip(state, start(reduction), strict=True))


def term(reduction: Node, at: Sequence[Node] | None = None) -> State:
    """The state of one term alone, at some values of the reduction's indices."""
    state = masked(reduction, reduction.args[1], reduction.args[0:3:2][: len(start(reduction))])
    values = {
        index: graph.cast(value, index.type)
        for index, value in zip(reduction.args[2::3], at or (), strict=False)
    }
    return tuple(graph.substitute(part, values) for part in state)


def merged(reduction: Node, a: State, b: State, *, in_order: bool = False) -> State:
    """`in_order` says that the terms of `b` come after those of `a`."""
    op = reduction.data.op
    if len(a) == 1:
        return (combined(op, a[0], b[0]),)

    def beats(x: Node, y: Node) -> Node:
        is_beyond = graph.binary(">" if op == "argmax" else "<", x, y)
        if not x.type.is_float:
            return is_beyond
        x_is_nan, y_is_nan = (graph.call("isnan", [value], ir.BOOL) for value in (x, y))
        return graph.all_of([graph.binary("||", is_beyond, x_is_nan), graph.unary("!", y_is_nan)])

    wins = beats(b[0], a[0])
    if not in_order or reduction.args[1] is not graph.TRUE:
        wins = graph.binary("||", wins, graph.all_of([graph.unary("!", beats(a[0], b[0])), b[1] < a[1]]))
    return tuple(graph.select(wins, new, old) for old, new in zip(a, b, strict=True))


def folded(reduction: Node, states: Sequence[State], *, in_order: bool = False) -> State:
    if len(states) == 1:
        return states[0]
    if len(states[0]) == 1:
        return (_all_combined(reduction.data.op, [value for (value,) in states]),)
    if in_order and reduction.args[1] is graph.TRUE:
        return _first_best(best(reduction, states), states)
    first, second = states[: len(states) // 2], states[len(states) // 2 :]
    return merged(reduction, folded(reduction, first), folded(reduction, second))


def best(reduction: Node, states: Sequence[State]) -> Node:
    """Of an `arg` form's values."""
    values = [value for value, _ in states]
    return _all_combined(reduction.data.op.removeprefix("arg"), values) if values[1:] else values[0]


def _first_best(found: Node, states: Sequence[State]) -> State:
    """Finding the best value and then its place takes fewer operations than carrying the place along."""
    steps = [polynomial.constant(polynomial.of(position - states[0][1])) for _, position in states]
    base = states[0][1] if None not in steps else graph.const(0, states[0][1].type)
    places = [polynomial.normal(position - base) for _, position in states]
    place = places[-1]
    for (value, _), earlier in zip(states[-2::-1], places[-2::-1], strict=True):
        is_nan = graph.call("isnan", [value], ir.BOOL) if value.type.is_float else graph.FALSE
        place = graph.select(graph.binary("||", graph.binary("==", value, found), is_nan), earlier, place)
    return found, base + place


def _all_combined(op: str, values: Sequence[Node]) -> Node:
    if op in ("max", "min") and values[0].type.is_float:
        return graph.call(f"{op}imum", values, values[0].type)
    return tree(partial(combined, op), values)


def result(reduction: Node, state: State) -> Node:
    if len(state) == 1:
        return state[0]
    (value, position), (_, low, high) = state, reduction.ranges[0]
    none = graph.const(-1, reduction.type)
    if reduction.args[1] is not graph.TRUE:
        return graph.select(graph.binary("==", position, _nowhere(position.type)), none, position)
    # A term that equals the identity never wins, and is the best only if all are.
    is_identity = graph.binary("==", value, start(reduction)[0])
    return graph.select(is_identity, graph.select(low < high, low, none), position)


def ends(reduction: Node) -> tuple[Node, ...]:
    """Equal for reductions that can share a loop."""
    return tuple(end for one in reduction.ranges for end in one[1:])


def passes(reductions: Sequence[Node], joined: Mapping[Node, Node] = {}) -> list[list[Node]]:
    """Those that share a loop, in order. One that `joined` gives another for may share that one's."""
    found: list[list[Node]] = []
    for one in reductions:
        needs = set(graph.find("reduce", *one.args)) - {joined.get(one)}
        first = max((at + 1 for at, each in enumerate(found) if not needs.isdisjoint(each)), default=0)
        first = max([first, *(at for at, each in enumerate(found) if joined.get(one) in each)])
        if (shared := next((each for each in found[first:] if ends(each[0]) == ends(one)), None)) is None:
            found.append(shared := [])
        shared.append(one)
    return found


def running(scan: Node, terms: Sequence[Node]) -> list[Node]:
    found = [terms[0]]
    for term in terms[1:]:
        found += merged(scan, (found[-1],), (term,))
    return found
