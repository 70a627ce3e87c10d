"""Engines for matrix units: a subgroup's, from registers, and a warpgroup's, from shared memory."""

from collections.abc import Sequence

from kbuild import ir
from kbuild.ir import build
from kbuild.ir.tiles import LINE_BYTES, Layout, MatrixUnit
from kbuild.tensor import graph
from kbuild.tensor.contractions.forms import Axis, Contraction
from kbuild.tensor.fusion.reductions import combined
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Emitter
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.tiles.engines import Engine, Fragment, InRegisters, Spread, Term, unrolled
from kbuild.tensor.schedules.tiles.memory import WORD_BYTES, Array, Tile, high_bits, low_bits, operate, word
from kbuild.tensor.schedules.tiles.operands import Window

# `load_fragments` takes four squares of this side.
SQUARE, SQUARES = 8, 4


def corner(emitter: Emitter, layout: Layout, thread: Node) -> tuple[Node, Node]:
    """Where a thread's first element lies. Runs of bits that count on from each other are taken together."""
    found = []
    for side in (0, 1):
        total, bit, steps = emitter.number(0), 0, [step[side] for step in layout.thread_bits]
        while bit < len(steps):
            length = 1
            while steps[bit] and steps[bit + length : bit + length + 1] == [steps[bit] << length]:
                length += 1
            if steps[bit]:
                total += emitter.bind("lane", low_bits(high_bits(thread, 1 << bit), 1 << length)) * steps[bit]
            bit += length
        found.append(total)
    return found[0], found[1]


class ByUnits(Engine):
    is_exact = False

    def __init__(
        self, emitter: Emitter, contraction: Contraction, schedule: Schedule, thread: Node, unit: MatrixUnit
    ) -> None:
        super().__init__(emitter, contraction, schedule)
        self.thread, self.unit, self.per_word = thread, unit, WORD_BYTES // unit.type.size_bytes
        self.teams_across, self.teams_down = schedule.threads[0] // unit.threads, schedule.threads[1]
        team = self.team_number()
        self.top = emitter.bind("top", high_bits(team, self.teams_across)) * (
            self.tiling.rows // self.teams_down
        )
        self.side = emitter.bind("side", low_bits(team, self.teams_across))
        self.first = corner(emitter, unit.result, thread)

    def team_number(self) -> Node:
        return high_bits(self.thread, self.unit.threads)

    def edge(self, columns: int) -> Node:
        """The team's first column."""
        return self.side * (columns // self.teams_across)

    def fragment(self, name: str, axis: Axis, columns: int) -> Fragment:
        unit = self.unit
        rows, lanes = (tuple(dict.fromkeys(side)) for side in zip(*unit.result.elements, strict=True))
        down = Spread(
            self.top + self.first[0], rows, self.tiling.rows // self.teams_down // unit.rows, unit.rows
        )
        blocks = columns // self.teams_across // unit.columns
        return InRegisters(
            self, name, axis, down, Spread(self.edge(columns) + self.first[1], lanes, blocks, unit.columns)
        )

    def as_left(self, fragment: Fragment, window: Window) -> Tile | Array:
        """A unit's sums lie in a thread as its left side's elements do."""
        assert isinstance(fragment, InRegisters)
        words = Array.private(self.emitter, "weights_words", ir.U32, fragment.count // self.per_word)
        with unrolled(self.emitter, "number", fragment.count // self.per_word) as number:
            own = (fragment.array[number * self.per_word + lane] for lane in range(self.per_word))
            words[number] = word(self.emitter, [graph.cast(one, self.unit.type) for one in own])
        return words

    def words_in(self, layout: Layout) -> int:
        return len(layout.elements) // self.per_word

    def along_rows(self, op: str, values: Sequence[Node]) -> list[Node]:
        emitter, found = self.emitter, list(values)
        for bit in (1 << at for at, step in enumerate(self.unit.result.thread_bits) if step[1]):
            for number, value in enumerate(found):
                own = emitter.bind(op, value)
                other = ir.Builtin("shuffle_xor", (emitter.value(own), build.const(bit)), value.type)
                found[number] = combined(op, own, emitter.saved("other", other))
        return found


class BySubgroups(ByUnits):
    def multiply(
        self, terms: Sequence[Term], window: Window, *, overwrites: bool = False, skips: bool = False
    ) -> None:
        emitter, unit, steps = self.emitter, self.unit, terms[0].right.depth // self.unit.depth
        for term in terms if overwrites else ():
            term.sums.clear(window)
        each_left, each_right = self.words_in(unit.left), self.words_in(unit.right)
        with unrolled(emitter, "step", steps) as step:
            lefts: dict[Tile | Array, Array] = {}
            for sums, left, right in terms:
                assert isinstance(sums, InRegisters)
                if left not in lefts:
                    lefts[left] = left if isinstance(left, Array) else self._load(left, step, is_left=True)
                rights = self._load(right, step, is_left=False)
                with (
                    unrolled(emitter, "down", sums.down.blocks) as down,
                    unrolled(emitter, "across", sums.across.blocks) as across,
                ):
                    operate(
                        emitter,
                        "multiply",
                        sums.array.place(sums.start_of(down, across)),
                        lefts[left].place(
                            (down * steps + step if isinstance(left, Array) else down) * each_left
                        ),
                        rights.place(across * each_right),
                        form=(unit.type.name, unit.depth),
                    )

    def _load(self, tile: Tile, step: Node, *, is_left: bool) -> Array:
        """The team's fragments of one step."""
        emitter, unit = self.emitter, self.unit
        layout, size, teams = (
            (unit.left, unit.rows, self.teams_down)
            if is_left
            else (unit.right, unit.columns, self.teams_across)
        )
        first, depth = self.top if is_left else self.edge(tile.across), step * unit.depth
        blocks, each = tile.across // teams // size, self.words_in(layout)
        words = Array.private(emitter, "left" if is_left else "right", ir.U32, blocks * each)
        if unit.loads_fragments:
            line = low_bits(self.thread, SQUARE)
            near, far = (low_bits(high_bits(self.thread, one), 2) * SQUARE for one in (SQUARE, 2 * SQUARE))
            across, along = (near, far) if is_left else (far, near)
            across, along = (across + line, along) if tile.is_along_depth else (across, along + line)
            with unrolled(emitter, "block", blocks * each // SQUARES) as block:
                place = tile.memory.place(tile.offset(first + block * (2 * SQUARE) + across, depth + along))
                form = (int(not tile.is_along_depth),)
                operate(emitter, "load_fragments", words.place(block * SQUARES), place, form=form)
            return words
        across, along = corner(emitter, layout, self.thread)
        with unrolled(emitter, "block", blocks) as block:
            start = first + block * size + across
            values = [tile.memory[tile.offset(start + a, depth + along + b)] for a, b in layout.elements]
            for number in range(each):
                own = values[number * self.per_word :][: self.per_word]
                words[block * each + number] = word(emitter, own)
        return words


class ByWarpgroups(ByUnits):
    def team_number(self) -> Node:
        subgroups = self.unit.threads // (self.emitter.machine.subgroup_size or 1)
        return high_bits(self.emitter.saved("subgroup", ir.Builtin("subgroup", (), ir.I32)), subgroups)

    def multiply(
        self, terms: Sequence[Term], window: Window, *, overwrites: bool = False, skips: bool = False
    ) -> None:
        if self.unit.type.bits > 8:
            self._start(terms, overwrites)
            return
        # The unit's own sums of 8-bit products are short of digits, so each step's are added in f32.
        for sums, left, right in terms:
            part = self.fragment("part", right.operand.across, right.across)
            self._start([Term(part, left, right)], overwrites=True)
            self._wait([part], 0)
            with sums.runs(window) as runs:
                for place in (place for run in runs for place in run.places):
                    sums.array[place] = sums.array[place] + part.array[place]

    def _pin(self, array: Array) -> None:
        operate(self.emitter, "pin", array.place(0), form=(array.var.type.name, array.var.count or 0))

    def _start(self, terms: Sequence[Term], overwrites: bool) -> None:
        emitter, unit = self.emitter, self.unit
        for array in (left for _, left, _ in terms if isinstance(left, Array)):
            self._pin(array)
        for term in terms if not overwrites else ():
            self._pin(term.sums.array)
        operate(emitter, "begin_multiplies")
        steps, zero = terms[0].right.depth // unit.depth, emitter.number(0)
        with unrolled(emitter, "step", steps) as step:
            for sums, left, right in terms:
                assert isinstance(sums, InRegisters)
                with unrolled(emitter, "down", sums.down.blocks) as down:
                    if isinstance(left, Array):
                        first = left.place((down * steps + step) * self.words_in(unit.left)), zero, -1
                    else:
                        first = self._side(left, self.top, down * unit.rows, step * unit.depth)
                    second = self._side(right, self.edge(right.across), zero, step * unit.depth)
                    columns = sums.across.blocks * unit.columns
                    operate(
                        emitter,
                        "multiply_shared",
                        sums.array.place(sums.start_of(down, zero)),
                        *(side[part] for part in (0, 1) for side in (first, second)),
                        zero < step if overwrites else graph.TRUE,
                        form=(unit.type.name, columns, unit.depth, first[2], second[2]),
                    )
        operate(emitter, "commit_multiplies")

    def _side(self, tile: Tile, first: Node, across: Node, depth: Node) -> tuple[ir.Load, Node, int]:
        """The team's corner, the bytes from there, and its panels' bytes if lines run across the depth."""
        place = tile.memory.place(tile.offset(first, self.emitter.number(0), swizzles=False))
        further = tile.steps(across, depth, swizzles=False) * tile.type.size_bytes
        return place, further, 0 if tile.is_along_depth else tile.lines * LINE_BYTES

    def _wait(self, fragments: Sequence[Fragment], pending: int) -> None:
        operate(self.emitter, "wait_multiplies", form=(pending,))
        for fragment in fragments if not pending else ():
            self._pin(fragment.array)

    def settle(self, fragments: Sequence[Fragment], pending: int = 0) -> None:
        if self.unit.type.bits > 8:
            self._wait(fragments, pending)
