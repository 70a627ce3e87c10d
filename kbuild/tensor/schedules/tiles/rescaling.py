"""Two products around a softmax, a tile of keys at a time. The scores never leave the group."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kbuild import ir
from kbuild.tensor import factoring, graph
from kbuild.tensor.contractions import terms
from kbuild.tensor.contractions.forms import Total
from kbuild.tensor.fusion.reductions import combined
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import online
from kbuild.tensor.schedules.arithmetic import tree
from kbuild.tensor.schedules.emitter import Mutable
from kbuild.tensor.schedules.tiles import operands, results
from kbuild.tensor.schedules.tiles.engines import Engine, Fragment, Run, Term, left_out
from kbuild.tensor.schedules.tiles.layouts import Layouts
from kbuild.tensor.schedules.tiles.memory import Array, Tile
from kbuild.tensor.schedules.tiles.operands import Point, Span, Window
from kbuild.tensor.schedules.tiles.pipelines import Pipeline

_ZERO, _LOWEST = graph.const(0, ir.F32), graph.const(-math.inf, ir.F32)


class _Element(NamedTuple):
    state: Node
    place: Node
    point: Point
    counts: Node


def keys_of(engine: Engine, window: Window) -> tuple[Span, Span]:
    """The keys that some row of a tile has terms for, and those that all of its rows have."""
    emitter, rows, keys = engine.emitter, engine.contraction.rows, engine.contraction.depth
    if keys.is_whole:
        return Span(emitter.number(0), keys.length), Span(emitter.number(0), keys.length)
    first, end = window[rows]
    own = graph.Range(
        rows.index, first, emitter.bind("end", graph.extreme("min", first + engine.tiling.rows, end))
    )

    def over_rows(value: Node, name: str) -> Node:
        if rows.indices.isdisjoint(value.free):
            return value
        if len(rows.ranges) == 1 and (found := terms.extreme(value, [own], name)):
            return found
        best = Mutable(emitter, name, (emitter.number(terms.FARTHEST * (1 if name == "min" else -1)),))
        with emitter.loop("row", own.low, own.high, unroll=1) as row:
            at = graph.substitute(value, operands.points(emitter, rows, row)[0])
            best.set((graph.extreme(name, best.get()[0], at),))
        return best.get()[0]

    def span(low: str, high: str) -> Span:
        first = terms.least([over_rows(one, low) for one in keys.lows], "max")
        end = terms.least([over_rows(one, high) for one in keys.highs])
        return Span(emitter.bind("first", first), emitter.bind("end", end))

    return span("min", "max"), span("max", "min")


class Rescaling:
    def __init__(self, layouts: Layouts, engine: Engine, pipeline: Pipeline) -> None:
        own, tiling = layouts.contraction, layouts.tiling
        assert own.softmax is not None
        self.own, self.softmax, self.engine, self.pipeline = own, own.softmax, engine, pipeline
        self.emitter, self.tiling, self.inner = engine.emitter, tiling, own.softmax.scores[0].left.depth
        values = own.products[0].right
        self.is_resident = bool(layouts.resident)
        if self.is_resident:
            self.emitter.frame.require_at_most(self.inner.length, layouts.score_depth)
            spare = self.emitter.machine.dynamic_shared_bytes - tiling.stages * layouts.stage_bytes
            ahead = 2 if tiling.persists and spare > 2 * layouts.resident_bytes else 1
            resident, streamed = (
                layouts.resident,
                [one for one in own.operands if one not in layouts.resident],
            )
            self.first = pipeline.stream(
                list(map(layouts.tile, resident)), self.inner, layouts.score_depth, ahead, True
            )
            self.second = pipeline.stream(
                list(map(layouts.tile, streamed)), own.depth, tiling.depth, tiling.stages
            )
        else:
            scored = [layouts.tile(one) for one in own.operands if one is not values]
            self.first = pipeline.stream(scored, self.inner, layouts.score_depth, tiling.stages)
            self.second = pipeline.stream(
                [tile := layouts.tile(values)], own.depth, tile.depth, tiling.stages
            )
        # Where a unit will round the weights anyway, exponents are kept to base 2.
        self.scale = graph.const(math.log2(math.e) if layouts.unit else 1, ir.F32)
        self.is_rough = bool(layouts.unit)
        self.main = Total(own.products[0].result, own.products[0].left.value, own.softmax.is_rescaled)

    def run(self, window: Window, whole: Span) -> None:
        """`whole` has the keys that need no mask for their position."""
        emitter, pipeline, own = self.emitter, self.pipeline, self.own
        window, self.whole = {**window, self.inner: Span(emitter.number(0), self.inner.length)}, whole
        if pipeline.computes:
            self._start(window)
        if self.is_resident:

            def with_left(_: Window, lefts: Sequence[Tile]) -> None:
                pipeline.each(
                    self.second, window, lambda at, tiles: self._resident_step(at, [*lefts, *tiles])
                )

            pipeline.each(self.first, window, with_left)
        else:
            first, end = window[own.depth]
            count = graph.ceil_div(graph.extreme("max", end - first, 0), self.tiling.depth)
            with emitter.loop("keys", emitter.number(0), count, unroll=1) as number:
                self._streamed_step({**window, own.depth: Span(first + number * self.tiling.depth, end)})
        if pipeline.computes:
            self._finish(window)

    def _by_row(self, name: str, type: ir.Type = ir.F32) -> Array:
        return Array.private(self.emitter, name, type, self.sums.row_count)

    def _row_point(self, window: Window, position: Node) -> Point:
        row = self.emitter.bind("row", graph.extreme("min", position, window[self.own.rows].end - 1))
        return operands.points(self.emitter, self.own.rows, row)[0]

    def _start(self, window: Window) -> None:
        own = self.own
        self.sums = self.engine.fragment(self.main.result.data.name, own.columns, self.tiling.columns)
        self.sums.clear(window)
        self.totals = {one: self._by_row(one.result.data.name) for one in self.softmax.totals}
        self.greatest = self._by_row("greatest")
        ends = (one for one in (*own.depth.lows, *own.depth.highs) if own.rows.indices & one.free)
        self.ends = {one: self._by_row("end", one.type) for one in ends}
        with self.sums.rows(window) as rows:
            for state, position in rows:
                self.greatest[state] = _LOWEST
                for array in self.totals.values():
                    array[state] = _ZERO
                for end, array in self.ends.items():
                    array[state] = graph.substitute(end, self._row_point(window, position))

    def _scores(self) -> list[Fragment]:
        return [
            self.engine.fragment("scores", self.own.depth, self.tiling.depth) for _ in self.softmax.scores
        ]

    def _score_terms(self, scores: Sequence[Fragment], tiles: Sequence[Tile]) -> list[Term]:
        of = {tile.operand: tile for tile in tiles}
        pairs = zip(scores, self.softmax.scores, strict=True)
        return [Term(sums, of[one.left], of[one.right]) for sums, one in pairs]

    def _resident_step(self, window: Window, tiles: Sequence[Tile]) -> None:
        if not self.pipeline.computes:
            return
        engine, scores = self.engine, self._scores()
        engine.multiply(self._score_terms(scores, tiles), window, overwrites=True)
        engine.settle(scores)
        weights = engine.as_left(self._weights(window, scores, self._needs_mask(window)), window)
        engine.multiply([Term(self.sums, weights, tiles[-1])], window)
        engine.settle([self.sums])

    def _streamed_step(self, window: Window) -> None:
        engine, emitter, keys, scores = self.engine, self.emitter, self.own.depth, self._scores()
        for one in scores:
            one.clear(window)
        self.pipeline.each(
            self.first, window, lambda at, tiles: engine.multiply(self._score_terms(scores, tiles), at)
        )
        needs_mask, (first, end) = self._needs_mask(window), window[keys]
        weights = engine.as_left(self._weights(window, scores, needs_mask), window)
        assert isinstance(weights, Tile)

        def add(at: Window, tiles: Sequence[Tile]) -> None:
            own = [Term(self.sums, weights.moved((at[keys].first - first) * weights.pitch), tiles[0])]
            # Past the keys' end both sides are zeros, so only a mask needs terms to be passed over.
            skips = needs_mask if self.ends or self.softmax.mask is not graph.TRUE else graph.FALSE
            emitter.branch(skips, lambda is_masked: engine.multiply(own, at, skips=is_masked))

        last = graph.extreme("min", first + self.tiling.depth, end)
        self.pipeline.each(self.second, {**window, keys: Span(first, last)}, add)

    def _needs_mask(self, window: Window) -> Node:
        first, end = window[self.own.depth]
        if self.softmax.mask is not graph.TRUE:
            return graph.TRUE
        is_short = graph.extreme("min", end, self.whole.end) < first + self.tiling.depth
        return self.emitter.bind("needs_mask", graph.binary("||", first < self.whole.first, is_short))

    def _elements(
        self, window: Window, run: Run, scores: Sequence[Fragment], is_masked: bool
    ) -> list[_Element]:
        keys, state, found = self.own.depth, run.row.state, []
        row = self._row_point(window, run.row.position)
        ends = {end: array[state] for end, array in self.ends.items() if is_masked}
        for lane, place in enumerate(run.places):
            key = run.column + lane
            point = row | {keys.index: key}
            point |= {
                one.result: sums.array[place] for one, sums in zip(self.softmax.scores, scores, strict=True)
            }
            tests = [key < window[keys].end]
            tests += [
                graph.binary(">=", key, ends[one]) if one in keys.lows else key < ends[one] for one in ends
            ]
            found.append(_Element(state, place, point, graph.all_of(tests) if is_masked else graph.TRUE))
        return found

    def _value(self, value: Node, element: _Element, otherwise: Node) -> Node:
        """What it loads is in range only where the element counts."""
        own, mask = (graph.substitute(one, element.point) for one in (value, self.softmax.mask))
        with self.emitter.guarding(element.counts):
            self.emitter.prepare([own, mask])
        return graph.select(graph.all_of([element.counts, mask]), own, otherwise)

    def _exp(self, value: Node) -> Node:
        return graph.call("quick_exp2" if self.is_rough else "quick_exp", [value], ir.F32)

    def _weights(self, window: Window, scores: Sequence[Fragment], needs_mask: Node) -> Fragment:
        emitter, softmax = self.emitter, self.softmax
        weights, shifts = (
            self.engine.fragment("weights", self.own.depth, self.tiling.depth),
            self._by_row("shift"),
        )
        may_require, emitter.may_require, emitter.vector = emitter.may_require, False, 1

        def each_run(condition: Node, step: Callable[[list[_Element]], None]) -> None:
            def loop(is_masked: bool) -> None:
                with weights.runs(window) as runs:
                    for run in runs:
                        step(self._elements(window, run, scores, is_masked))

            emitter.branch(condition, loop)

        if softmax.exponent:
            self._raise_greatest(window, weights, shifts, lambda step: each_run(needs_mask, step))
        totals = (*softmax.totals, self.main)
        is_bare = all(one.is_rescaled and graph.is_const(one.factor, 1) for one in totals)

        def weigh(elements: list[_Element]) -> None:
            state, found = elements[0].state, dict[Total, list[Node]]()
            shift = shifts[state] if softmax.exponent else _ZERO
            for element in elements:
                power = softmax.exponent and emitter.bind(
                    "power", self._exp(weights.array[element.place] - shift)
                )
                for one in totals:
                    parts = [power] * one.is_rescaled + [one.factor] * (not graph.is_const(one.factor, 1))
                    term = factoring.product((factoring.Factor(part) for part in parts if part), ir.F32)
                    if one is self.main and self.engine.is_exact:
                        # Adding 0 leaves no -0 but those of the terms that do not count.
                        term = self._value(term if is_bare else term + _ZERO, element, left_out(ir.F32))
                    elif not is_bare:
                        term = self._value(term, element, _ZERO)
                    found.setdefault(one, []).append(term)
            for one, array in self.totals.items():
                array[state] = array[state] + tree(Node.__add__, found[one])
            for element, term in zip(elements, found[self.main], strict=True):
                weights.array[element.place] = term

        each_run(graph.FALSE if is_bare and not self.engine.is_exact else needs_mask, weigh)
        emitter.may_require = may_require
        return weights

    def _scaled(self, exponent: Node) -> Node:
        """A factor that is the same along the row takes the change of base."""
        if not self.is_rough:
            return exponent
        parts = [*factoring.factors(exponent), factoring.Factor(self.scale)]
        varying = {self.own.depth.index, *(one.result for one in self.softmax.scores)}
        fixed = [one for one in parts if varying.isdisjoint(one.value.free)]
        return factoring.product(
            (one for one in parts if one not in fixed), ir.F32, factoring.product(fixed, ir.F32)
        )

    def _raise_greatest(
        self,
        window: Window,
        weights: Fragment,
        shifts: Array,
        each_run: Callable[[Callable[[list[_Element]], None]], None],
    ) -> None:
        """Leaves each `a` in `weights`, and brings all sums to the new `m`."""
        assert self.softmax.exponent is not None
        emitter, exponent = self.emitter, self._scaled(self.softmax.exponent)
        with weights.rows(window) as rows:
            for state, _ in rows:
                shifts[state] = self.greatest[state]

        def exponents(elements: list[_Element]) -> None:
            for one in elements:
                weights.array[one.place] = self._value(exponent, one, _LOWEST)

        each_run(exponents)
        with weights.runs(window) as runs:
            for (state, _), _, places in runs:
                best = tree(lambda a, b: combined("max", a, b), [weights.array[place] for place in places])
                shifts[state] = combined("max", shifts[state], best)
        factors = self._by_row("factor")
        with weights.rows(window) as rows:
            found = self.engine.along_rows("max", [shifts[state] for state, _ in rows])
            for (state, _), value in zip(rows, found, strict=True):
                new = emitter.bind("greatest", value)
                shift = emitter.bind("shift", online.shift(new))
                factors[state] = factor = emitter.bind("factor", self._exp(self.greatest[state] - shift))
                self.greatest[state], shifts[state] = new, shift
                for array in (array for one, array in self.totals.items() if one.is_rescaled):
                    array[state] = array[state] * factor
        if self.main.is_rescaled:
            with self.sums.runs(window) as runs:
                for (state, _), _, places in runs:
                    factor = factors[state]
                    for place in places:
                        self.sums.array[place] = self.sums.array[place] * factor

    def _finish(self, window: Window) -> None:
        with self.sums.rows(window) as rows:
            for array in self.totals.values():
                found = self.engine.along_rows("sum", [array[state] for state, _ in rows])
                for (state, _), value in zip(rows, found, strict=True):
                    array[state] = value
            for state, _ in rows if self.is_rough else ():
                self.greatest[state] = self.greatest[state] * graph.const(math.log(2), ir.F32)
        by_row = {one.result: array for one, array in self.totals.items()}
        by_row |= {self.softmax.greatest: self.greatest} if self.softmax.greatest else {}
        results.write(self.engine, self.pipeline, window, {self.main.result: self.sums}, by_row)
