"""A team's way through a row: first the windows that stay in registers, then the rest in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from kbuild.tensor import graph
from kbuild.tensor.fusion.stages import offsets_in
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.schedules import online, totals, windows
from kbuild.tensor.schedules.emitter import Mutable
from kbuild.tensor.schedules.teams import Team
from kbuild.tensor.schedules.windows import Stream, Window


class Sweeper:
    """Every pass over equal ranges meets the same kept windows, and so reuses their loads and their maths."""

    def __init__(self, team: Team, vector: int, keep: int, batch: int, *, may_reread: bool = False) -> None:
        """`may_reread` says that no other thread overwrites what the reductions read."""
        self.may_reread = may_reread
        self.team, self.emitter = team, team.emitter
        self.vector, self.keep, self.batch = vector, keep, batch
        self.lines: dict[tuple[Node, ...], list[tuple[Stream, list[Window]]]] = {}

    def batches(
        self, ranges: Sequence[Range], nodes: Sequence[Node], offsets: Sequence[Node] = ()
    ) -> Iterator[tuple[list[Window], bool]]:
        """Windows to work on, each in the block where that belongs, and whether they come in order.

        `offsets` are those of stores. Their pass goes backwards through a row that was read and not kept,
        since its end is the likeliest to be in the cache still.
        """
        emitter, team = self.emitter, self.team
        emitter.hoist([*nodes, *(end for one in ranges for end in one[1:])])
        key = tuple(end for one in ranges for end in one[1:])
        is_backwards = bool(offsets) and key in self.lines and not self.keep
        if key not in self.lines:
            streams = windows.streams(emitter, ranges, self.vector, [*offsets, *offsets_in(nodes)])
            self.lines[key] = [(stream, self.kept(stream)) for stream in streams]
        for position, (stream, kept) in enumerate(self.lines[key]):
            if kept:
                with emitter.guarding(graph.binary(">", stream.count, 0)):
                    yield kept, position == 0
            if stream.most is None or len(kept) * team.size < stream.most:
                batch = 1 if kept or position else self.batch
                first = graph.cast(team.rank + len(kept) * team.size, stream.count.type)
                with emitter.loop("step", first, stream.count, batch * team.size, unroll=1) as at:
                    later = [at + step * team.size for step in range(1, batch)]
                    own = stream.backwards() if is_backwards and not position else stream
                    yield [own.at(at), *own.take(emitter, later)], position == 0 and not is_backwards

    def keep_whole(self, along: Range, stream: Stream, kept: list[Window]) -> None:
        """For a row that is known to be no more than these windows."""
        self.lines[along[1:]] = [(replace(stream, most=len(kept) * self.team.size), kept)]

    def kept(self, stream: Stream) -> list[Window]:
        size = self.team.size
        count = self.keep if stream.most is None else -(-stream.most // size) * (stream.most <= 2 * size)
        rank = graph.cast(self.team.rank, stream.count.type)
        return stream.take(self.emitter, [rank + step * size for step in range(count)])

    def reduce(self, reductions: Sequence[Node]) -> None:
        """Afterwards the emitter knows their values."""
        rules = {} if self.keep else online.find(reductions)
        for together in totals.passes(reductions, {one: rule.greatest for one, rule in rules.items()}):
            self.one_pass(
                together,
                {one: rules[one] for one in together if one in rules and rules[one].greatest in together},
            )

    def one_pass(self, reductions: Sequence[Node], rules: dict[Node, online.Rescaled]) -> None:
        emitter, plain = self.emitter, [one for one in reductions if one not in rules]
        states = {one: Mutable(emitter, one.data.name, totals.start(one)) for one in reductions}
        indices = reductions[0].args[2::3]
        parts = [part for one in plain for part in totals.term(one, indices)]
        for one, rule in rules.items():
            pending = graph.index("base", one.type)
            parts += totals.term(online.relative_to(one, rule, pending), indices)
        for batch, in_order in self.batches(reductions[0].ranges, parts):
            bases = {
                one: emitter.bind("base", online.shift(states[rule.greatest].get()[0]))
                for one, rule in rules.items()
            }
            self.add([(one, states[one]) for one in plain], batch, in_order)
            for one, rule in rules.items():
                base = emitter.bind("base", online.shift(states[rule.greatest].get()[0]))
                states[one].set((states[one].get()[0] * online.scale(bases[one], base),))
                self.add([(online.relative_to(one, rule, base), states[one])], batch, in_order)
        for one, state in zip(
            plain, self.team.combine([(one, states[one].get()) for one in plain]), strict=True
        ):
            state = self.located(one, state) if self.defers(one) else state
            emitter.known[one] = emitter.value(emitter.bind(one.data.name, totals.result(one, state)))
        own = [
            (
                one,
                (
                    states[one].get()[0]
                    * online.scale(online.shift(states[rule.greatest].get()[0]), rule.greatest),
                ),
            )
            for one, rule in rules.items()
        ]
        for one, (total,) in zip(rules, self.team.combine(own) if own else (), strict=True):
            emitter.known[one] = emitter.value(emitter.bind(one.data.name, online.finished(one, total)))

    def defers(self, reduction: Node) -> bool:
        """Whether an `arg` form finds only the best window at first. Testing each lane for NaN is slow."""
        type, machine = reduction.args[0].type, self.emitter.machine
        is_plain = reduction.data.op.startswith("arg") and reduction.args[1] is graph.TRUE
        is_slow = type.is_float and ("maximum", type) not in machine.extras
        return is_plain and is_slow and self.vector > 2 and self.may_reread

    def located(self, reduction: Node, state: totals.State) -> totals.State:
        """Reads the best window again, for the place in it."""
        emitter, (_, low, high) = self.emitter, reduction.ranges[0]
        first = emitter.bind("first", graph.extreme("min", state[1], high - 1))
        places = [graph.extreme("min", first + lane, high - 1) for lane in range(self.vector)]
        terms = [totals.term(reduction, [place]) for place in places]
        with emitter.guarding(low < high):
            emitter.prepare([value for value, _ in terms])
        return state[0], totals.folded(reduction, terms, in_order=True)[1]

    def add(self, pairs: Sequence[tuple[Node, Mutable]], batch: Sequence[Window], in_order: bool) -> None:
        terms = [
            [[totals.term(one, point) for point in window.points] for window in batch] for one, _ in pairs
        ]
        self.emitter.prepare([part for own in terms for lanes in own for term in lanes for part in term])
        for (one, state), own in zip(pairs, terms, strict=True):
            own = [[(totals.best(one, lanes), lanes[0][1])] for lanes in own] if self.defers(one) else own
            folded = [
                totals.masked(one, window.is_real, totals.folded(one, lanes, in_order=True))
                for window, lanes in zip(batch, own, strict=True)
            ]
            state.set(
                totals.merged(
                    one, state.get(), totals.folded(one, folded, in_order=in_order), in_order=in_order
                )
            )
