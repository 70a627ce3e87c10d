"""A stage: the work of one launch, over flat memory."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.core.records import frozen
from kbuild.tensor import graph, polynomial
from kbuild.tensor.graph import Node, Range

Kind = Literal["map", "transpose", "column", "row", "scan", "contraction"]
"""`column` reduces across memory and `row` along it. A `transpose` reads across what it writes."""


@frozen
class Store:
    buffer: str
    offset: Node
    value: Node
    condition: Node = graph.TRUE
    op: str = "="
    is_atomic: bool = False
    is_per_row: bool = False
    """Whether it is made once for each point of the outer ranges, and not at each of the inner."""
    loops: tuple[Range, ...] = ()
    """Further ranges, whose ends vary. One thread runs through them."""
    length: Node | None = None
    """Of the buffer, if it is atomic."""

    @property
    def nodes(self) -> tuple[Node, ...]:
        return self.value, self.offset, self.condition, *(end for one in self.loops for end in one[1:])

    def map(self, change: Callable[[Node], Node]) -> "Store":
        loops = tuple(Range(one.index, change(one.low), change(one.high)) for one in self.loops)
        value, offset, condition = map(change, self.nodes[:3])
        return replace(self, value=value, offset=offset, condition=condition, loops=loops)


@frozen
class Stage:
    outer: tuple[Range, ...]
    """They start at 0, and each point is independent of the others."""
    inner: tuple[Range, ...]
    """Where a row is reduced or scanned and then written, the ranges of its elements."""
    stores: tuple[Store, ...]
    span: Span
    pieces: Range | None = None
    """Where the rows are dealt out in pieces. A store that adds then sums a column over the rows of one."""
    is_contraction: bool = False
    """Whether it is to run in tiles."""
    may_round: bool = False
    """Whether what it makes ends in 16 bits or fewer, so that the factors of a contraction may too."""

    @property
    def nodes(self) -> list[Node]:
        return [one for store in self.stores for one in store.nodes]

    def map(self, change: Callable[[Node], Node]) -> "Stage":
        return replace(self, stores=tuple(store.map(change) for store in self.stores))

    @property
    def offsets(self) -> list[Node]:
        """Of all its accesses, the stores first."""
        return [*(store.offset for store in self.stores), *offsets_in(self.nodes)]

    @cached_property
    def reductions(self) -> list[Node]:
        """Those that are done once for each point of the outer ranges, each after those that it uses."""
        outer = {one.index for one in self.outer}
        return [one for one in graph.find("reduce", *self.nodes) if one.free <= outer]

    @cached_property
    def scans(self) -> list[Node]:
        return graph.find("scan", *self.nodes)

    @property
    def column_sums(self) -> list[Store]:
        return [store for store in self.stores if self.pieces and store.op == "+"]

    @property
    def is_scatter(self) -> bool:
        return self.kind == "map" and any(store.is_atomic for store in self.stores)

    @cached_property
    def scans_across(self) -> bool:
        """Whether it scans along an index that nothing is written along."""
        offsets = [store.offset for store in self.stores]
        return bool(self.scans) and not any(polynomial.stride(at, self.inner[0].index) == 1 for at in offsets)

    @cached_property
    def scans_columns(self) -> bool:
        """Whether it does nothing but scan, and writes along its last outer index."""
        if not (self.scans and self.outer) or self.reductions:
            return False
        return all(
            polynomial.stride(store.offset, self.outer[-1].index) == 1 and not store.is_per_row
            for store in self.stores
        )

    @cached_property
    def kind(self) -> Kind:
        if self.is_contraction:
            return "contraction"
        if self.inner:
            return "scan" if self.scans else "row"
        if any(store.loops for store in self.stores) or not (self.outer or self.reductions):
            return "map"
        if not self.reductions:
            return "transpose" if self.transposed else "map"
        loads = graph.find("load", *(one.args[0] for one in self.reductions))
        widest = max((len(load.free) for load in loads), default=0)
        offsets = [load.args[1] for load in loads if len(load.free) == widest]
        if self.outer and any(polynomial.stride(offset, self.outer[-1].index) == 1 for offset in offsets):
            is_alike = all(
                self.outer[-1].index not in end.free for one in self.reductions for end in one.args[2:]
            )
            return "column" if is_alike else "map"
        return "row"

    @cached_property
    def transposed(self) -> tuple[Range, list[Node]] | None:
        """The range along which some loads are consecutive that are not along the last, and those loads."""
        *others, last = self.outer
        loads = [load for load in graph.find("load", *self.nodes) if last.index in load.args[1].free]
        for one in reversed(others):
            along = [
                load
                for load in loads
                if polynomial.stride(load.args[1], one.index) == 1
                and polynomial.stride(load.args[1], last.index) is None
                and not any(arg.reads_memory for arg in load.args)
            ]
            if along:
                return one, along
        return None


def load(buffer: str, type: ir.Type, offset: Node, guard: Node = graph.TRUE) -> Node:
    return graph.node("load", type, [guard, polynomial.normal(offset)], buffer)


def offsets_in(nodes: Sequence[Node]) -> list[Node]:
    return [one.args[1] for one in graph.find("load", *nodes)]


def at_point(store: Store, values: Mapping[Node, Node], loops: tuple[Range, ...] | None = None) -> Store:
    moved = store.map(lambda one: graph.substitute(one, values))
    return moved if loops is None else replace(moved, loops=loops)


def with_normal_offsets(root: Node) -> Node:
    return graph.rewriter(
        lambda one: load(one.data, one.type, *one.args[::-1]) if one.kind == "load" else one
    )(root)


def merge_ranges(stage: Stage) -> Stage:
    """Makes one index of two neighbours wherever all memory lies along them as along one."""
    stage = stage.map(graph.rewriter(_merge_reduction))
    for level in ("outer", "inner"):
        ranges: list[Range] = list(getattr(stage, level))
        for position in reversed(range(len(ranges) - 1)):
            if merging := _merging(ranges[position : position + 2]):
                merged, change = merging
                stores = [store.map(change) for store in stage.stores]
                stores = [replace(store, offset=polynomial.normal(store.offset)) for store in stores]
                is_gone = all(
                    ranges[position].index not in one.free for store in stores for one in store.nodes
                )
                if is_gone:
                    ranges[position : position + 2] = [merged]
                    stage = replace(stage, stores=tuple(stores))
        stage = (
            replace(stage, outer=tuple(ranges)) if level == "outer" else replace(stage, inner=tuple(ranges))
        )
    return stage


def _merging(pair: Sequence[Range]) -> tuple[Range, Callable[[Node], Node]] | None:
    """The merged range, and a change that puts its index for the second's. The first's must then cancel."""
    slow, fast = pair
    if not (slow.is_rectangular and fast.is_rectangular) or slow.index.type != fast.index.type:
        return None
    merged = Range(graph.index(fast.index.data.name, fast.index.type), fast.low, polynomial.volume(pair))
    position = merged.index - slow.index * fast.high
    return merged, lambda one: with_normal_offsets(graph.substitute(one, {fast.index: position}))


def _merge_reduction(one: Node) -> Node:
    if one.kind != "reduce":
        return one
    parts, ranges = one.args[:2], list(one.ranges)
    for position in reversed(range(len(ranges) - 1)):
        later = [end for each in ranges[position + 2 :] for end in each[1:]]
        if (merging := _merging(ranges[position : position + 2])) and all(end.is_uniform for end in later):
            changed = tuple(map(merging[1], parts))
            if all(ranges[position].index not in part.free for part in changed):
                parts, ranges[position : position + 2] = changed, [merging[0]]
    return graph.reduce(one.data, parts[0], parts[1], ranges)
