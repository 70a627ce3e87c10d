"""The threads of a group that share a reduction or a scan, and how they exchange values."""

import math
from collections.abc import Sequence

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.ir import build
from kbuild.tensor import graph
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import totals
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.totals import State

# Up to this many values, each thread reading them all is cheaper than another barrier or round of shuffles.
MAX_DIRECT_READS = 8

Pair = tuple[Node, State]
"""A reduction or a scan, and this thread's part of it."""


@frozen
class Team:
    emitter: Emitter
    thread: Node
    group_size: int
    size: int
    spacing: int = 1
    """From one member's thread to the next's."""

    @property
    def rank(self) -> Node:
        rank = _quotient(self.thread, self.spacing)
        return rank if self.size * self.spacing == self.group_size else _remainder(rank, self.size)

    @property
    def number(self) -> Node:
        """Which of the group's teams it is."""
        if self.size == self.group_size:
            return self.emitter.number(0)
        return (
            _remainder(self.thread, self.spacing) if self.spacing > 1 else _quotient(self.thread, self.size)
        )

    @property
    def lanes(self) -> int:
        """How many neighbouring members can shuffle among themselves."""
        subgroup = self.emitter.machine.subgroup_size
        if not subgroup or self.spacing > 1 or self.group_size % subgroup:
            return 1
        return math.gcd(self.size, subgroup)

    def shuffled(self, state: State, bit: int) -> State:
        emitter, found = self.emitter, []
        for part in state:
            value = emitter.value(graph.promoted(part))
            moved = emitter.saved("other", ir.Builtin("shuffle_xor", (value, build.const(bit)), value.type))
            found.append(graph.cast(moved, part.type))
        return tuple(found)

    def held(self, state: State) -> State:
        return tuple(self.emitter.bind("part", part) for part in state)

    def butterfly(self, pairs: Sequence[Pair], lanes: int) -> list[Pair]:
        """Afterwards every one of so many neighbours has the very same bits."""
        for bit in (1 << power for power in range(lanes.bit_length() - 1)):
            pairs = [
                (one, self.held(totals.merged(one, state, self.shuffled(state, bit)))) for one, state in pairs
            ]
        return list(pairs)

    def publish(self, pairs: Sequence[Pair], count: int, place: Node, condition: Node) -> list[list[str]]:
        """Puts each state in new shared arrays, which have `count` places for each team."""
        teams, emitter = self.group_size // self.size, self.emitter
        arrays = [
            [
                emitter.array(f"{one.data.name}_parts", part.type.promoted, (teams * count,), "shared")
                for part in state
            ]
            for one, state in pairs
        ]
        parts = (
            pair
            for names, (_, state) in zip(arrays, pairs, strict=True)
            for pair in zip(names, state, strict=True)
        )
        emitter.store(
            [Store(name, self.cell(place, count), graph.promoted(part)) for name, part in parts], condition
        )
        emitter.barrier()
        return arrays

    def cell(self, place: Node, count: int) -> Node:
        return place * self.spacing + self.number if self.spacing > 1 else self.number * count + place

    def fetch(self, names: Sequence[str], like: State, place: Node, count: int) -> State:
        loads = (
            stages.load(name, one.type.promoted, self.cell(place, count))
            for name, one in zip(names, like, strict=True)
        )
        return tuple(graph.cast(load, one.type) for load, one in zip(loads, like, strict=True))

    def gather(
        self, pairs: Sequence[Pair], arrays: list[list[str]], places: Sequence[Node], count: int
    ) -> list[Pair]:
        return [
            (one, self.held(totals.folded(one, [self.fetch(names, state, place, count) for place in places])))
            for (one, state), names in zip(pairs, arrays, strict=True)
        ]

    def combine(self, pairs: Sequence[Pair]) -> list[State]:
        """Each reduction's state over the whole team, in every member."""
        lanes, rank, emitter = self.lanes, self.rank, self.emitter
        pairs, count = (
            self.butterfly([(one, self.held(state)) for one, state in pairs], lanes),
            self.size // lanes,
        )
        if count == 1:
            return [state for _, state in pairs]
        arrays = self.publish(
            pairs, count, _quotient(rank, lanes), graph.binary("==", _remainder(rank, lanes), 0)
        )
        if count > MAX_DIRECT_READS and lanes % count == 0:
            pairs = self.butterfly(self.gather(pairs, arrays, [_remainder(rank, count)], count), count)
            return [state for _, state in pairs]
        columns = _side(count)
        if count > MAX_DIRECT_READS and columns > 1:
            # A few members each fold a column, and all then read their results.
            tops = [
                emitter.array(
                    f"{one.data.name}_columns",
                    part.type.promoted,
                    (self.group_size // self.size * columns,),
                    "shared",
                )
                for one, state in pairs
                for part in state
            ]
            with emitter.when(rank < columns):
                own = self.gather(pairs, arrays, [rank + step for step in range(0, count, columns)], count)
                parts = (part for _, state in own for part in state)
                emitter.store(
                    [
                        Store(name, self.cell(rank, columns), graph.promoted(part))
                        for name, part in zip(tops, parts, strict=True)
                    ]
                )
            emitter.barrier()
            names = iter(tops)
            arrays, count = [[next(names) for _ in state] for _, state in pairs], columns
        return [
            state for _, state in self.gather(pairs, arrays, list(map(emitter.number, range(count))), count)
        ]

    def prefixes(self, pairs: Sequence[Pair]) -> list[tuple[State, State]]:
        """For each scan, the total of the members before this one, and of all. It may stand in a loop."""
        lanes, rank, emitter = self.lanes, self.rank, self.emitter
        pairs = [(one, self.held(state)) for one, state in pairs]
        before = [totals.start(one) for one, _ in pairs]
        for bit in (1 << power for power in range(lanes.bit_length() - 1)):
            is_later = graph.binary("!=", graph.binary("&", rank, bit), 0)
            for number, (one, state) in enumerate(pairs):
                other = self.shuffled(state, bit)
                before[number] = self.held(
                    (graph.select(is_later, totals.merged(one, other, before[number])[0], before[number][0]),)
                )
                pairs[number] = one, self.held(totals.merged(one, state, other))
        # Each further level joins runs of the last one's blocks, through shared memory.
        members, left = lanes, self.size // lanes
        while left > 1:
            run = (
                left
                if left <= MAX_DIRECT_READS
                else next(n for n in (*range(MAX_DIRECT_READS, 1, -1), left) if left % n == 0)
            )
            block = _quotient(rank, members)
            arrays = self.publish(pairs, left, block, graph.binary("==", _remainder(rank, members), 0))
            own = _remainder(block, run)
            for number, ((one, state), names) in enumerate(zip(pairs, arrays, strict=True)):
                running, earlier = totals.start(one), totals.start(one)
                for step in range(run):
                    earlier = (graph.select(graph.binary("==", own, step), running[0], earlier[0]),)
                    running = totals.merged(one, running, self.fetch(names, state, block - own + step, left))
                before[number], pairs[number] = (
                    self.held(totals.merged(one, earlier, before[number])),
                    (one, self.held(running)),
                )
            members, left = members * run, left // run
        if self.size > lanes:
            emitter.barrier()
        return [(earlier, state) for earlier, (_, state) in zip(before, pairs, strict=True)]


def _side(count: int) -> int:
    """The largest divisor that is not above the square root."""
    return next(side for side in range(math.isqrt(count), 0, -1) if count % side == 0)


def _quotient(value: Node, by: int) -> Node:
    return graph.binary(">>", value, by.bit_length() - 1) if by.bit_count() == 1 else value // by


def _remainder(value: Node, by: int) -> Node:
    return graph.binary("&", value, by - 1) if by > 1 and by.bit_count() == 1 else value % by
