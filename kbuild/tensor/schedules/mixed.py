"""Mixed-order reduction: one launch goes along the rows and sums down the columns, as in a norm's gradient.

A team takes many rows in turn, and keeps a running total for each column. A small second launch adds up the
teams' totals in a fixed order. So the rows are read once, and there are no atomics.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.reductions import counted
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import whole
from kbuild.tensor.schedules.splitting import Allocate


class Mix(NamedTuple):
    place: int
    """Among the stages, of the one that goes along the rows."""
    rows: Stage
    terms: dict[int, dict[Node, Node]]
    """By the place of each stage that sums columns, the term of each sum at the indices of `rows`."""

    @property
    def width(self) -> Node:
        return polynomial.volume(self.rows.inner)


def find(every: Sequence[Stage]) -> Mix | None:
    for place, first in enumerate(every):
        found, written = None, set[str]()
        for at, later in enumerate(every[place + 1 :], place + 1):
            rows = found.rows if found else _as_rows(first, later)
            if rows and (terms := _terms(rows, later, written)):
                found = Mix(place, rows, (found.terms if found else {}) | {at: terms})
            written.update(store.buffer for store in later.stores)
        if found:
            return found
    return None


def _as_rows(stage: Stage, columns: Stage) -> Stage | None:
    """A map's last ranges become those of a row."""
    if any(store.loops or store.is_atomic for store in stage.stores):
        return None
    if stage.kind == "map" and 0 < (count := len(columns.outer)) < len(stage.outer):
        stage = replace(stage, outer=stage.outer[:-count], inner=stage.outer[-count:])
    return stage if stage.kind == "row" and stage.outer and len(stage.inner) == 1 else None


def _ends(ranges: Sequence[Range]) -> list[tuple[Node, ...]]:
    return [tuple(map(polynomial.normal, one[1:])) for one in ranges]


def _terms(rows: Stage, columns: Stage, written: set[str]) -> dict[Node, Node] | None:
    """What `rows` stores, a term takes as a value. It can have nothing that is `written` after that."""
    if columns.kind != "column" or _ends(columns.outer) != _ends(rows.inner):
        return None
    plain = (one for one in rows.stores if one.condition is graph.TRUE)
    stored = {stages.load(one.buffer, one.value.type, one.offset): one.value for one in plain}
    unknown, terms = written | {store.buffer for store in rows.stores}, {}
    for one in columns.reductions:
        if one.data.op != "sum" or _ends(one.ranges) != _ends(rows.outer) or graph.find("reduce", *one.args):
            return None
        pairs = zip((*one.ranges, *columns.outer), (*rows.outer, *rows.inner), strict=True)
        term = stages.with_normal_offsets(
            graph.substitute(counted(one), {a.index: b.index for a, b in pairs})
        )
        loads = graph.find("load", term)
        if any(load.data in written or (load.data in unknown and load not in stored) for load in loads):
            return None
        terms[one] = graph.substitute(term, stored)
    shared = {load.data for load in graph.find("load", *rows.nodes)}
    return terms if any(load.data in shared for load in graph.find("load", *terms.values())) else None


def joined(every: Sequence[Stage], mix: Mix, pieces: Node, allocate: Allocate) -> Iterator[Stage]:
    """The stages in their order, where the rows are dealt out in so many pieces."""
    own, (along,) = whole("piece", pieces), mix.rows.inner
    totals, merging = [], {}
    for at, terms in mix.terms.items():
        (across,), piece, sums = every[at].outer, whole("piece", pieces), {}
        for one, term in terms.items():
            buffer = allocate(f"{one.data.name}_partials", one.type, pieces * mix.width)
            offset = polynomial.normal(own.index * mix.width + along.index)
            totals.append(Store(buffer, offset, term, op="+"))
            partial = stages.load(buffer, one.type, piece.index * mix.width + across.index)
            sums[one] = graph.reduce(one.data, partial, graph.TRUE, [piece])
        merging[at] = every[at].map(lambda one, sums=sums: graph.substitute(one, sums))  # type: ignore[misc]
    merging[mix.place] = replace(mix.rows, stores=(*mix.rows.stores, *totals), pieces=own)
    return (merging.get(at, one) for at, one in enumerate(every))
