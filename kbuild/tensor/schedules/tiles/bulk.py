"""A pipeline in which one thread issues bulk copies, and warpgroups only multiply.

Each stage of a ring has two gates: one opens when its tiles have come, and one when all have read them.
Groups persist, so the next tile's loads are under way while this one is written out. The maps that bulk
copies need are made by each group as it starts, so a launch plan has only plain arguments.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.ir.tiles import LINE_BYTES, MAP_BYTES, PIECE_BYTES
from kbuild.tensor import graph
from kbuild.tensor.contractions.forms import Axis, Contraction
from kbuild.tensor.fusion import stages
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules.emitter import Emitter, Mutable
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.tiles import boxes
from kbuild.tensor.schedules.tiles.boxes import Matrix
from kbuild.tensor.schedules.tiles.engines import InRegisters, unrolled
from kbuild.tensor.schedules.tiles.memory import (
    SWIZZLE_BYTES,
    WORD_BYTES,
    Allocate,
    Array,
    Tile,
    high_bits,
    low_bits,
    operate,
)
from kbuild.tensor.schedules.tiles.operands import Window
from kbuild.tensor.schedules.tiles.pipelines import Body, Pipeline, Settle, Stream

WARPGROUP, SUBGROUP = 128, 32
# By the warpgroups that multiply: the registers of each of their threads, and of the copying warpgroup's.
REGISTERS = {2: (232, 40), 3: (160, 32)}
# Enough for the gates and the drafts of the maps.
RESERVED_BYTES = 1024
# A subgroup writes its sums out in boxes of so many lines.
OUT_LINES = 16


class Bulk(Pipeline):
    def __init__(
        self, emitter: Emitter, contraction: Contraction, schedule: Schedule, thread: Node, allocate: Allocate
    ) -> None:
        super().__init__(emitter)
        assert schedule.tiling is not None
        self.contraction, self.schedule, self.thread, self.allocate = contraction, schedule, thread, allocate
        self.tiling, self.cluster, self.workers = (
            schedule.tiling,
            max(1, schedule.tiling.cluster),
            schedule.group_size,
        )
        self.rank = emitter.bind("rank", low_bits(emitter.group_number(), self.cluster))
        self.subgroup = emitter.saved("subgroup", ir.Builtin("subgroup", (), ir.I32))
        self.lane = emitter.bind("lane", low_bits(thread, SUBGROUP))
        self.maps: dict[tuple[Matrix, int, bool], int] = {}
        self.gates: dict[Stream, tuple[Array, Array]] = {}
        self.rings: dict[Stream, tuple[Mutable, Mutable]] = {}
        self.output: tuple[Matrix, Array, int] | None = None

    def _sharers(self, tile: Tile) -> int:
        """The groups of a cluster have the same columns, and each loads a share of them for all."""
        return self.cluster if tile.operand.across is self.contraction.columns else 1

    def _box(self, tile: Tile) -> tuple[Matrix, int, bool]:
        matrix = boxes.of_tile(self.emitter, tile, self.schedule.is_ragged)
        assert matrix is not None, "what a bulk copy cannot move is packed first"
        self.emitter.frame.vectors[matrix.buffer] = PIECE_BYTES // tile.type.size_bytes
        return matrix, tile.lines // self._sharers(tile), False

    def stream(
        self, tiles: Sequence[Tile], along: Axis, step: int, stages: int, is_single: bool = False
    ) -> Stream:
        stream = super().stream(tiles, along, step, stages, is_single)
        full, empty = (
            Array.shared(self.emitter, name, ir.U64, stages, PIECE_BYTES) for name in ("full", "empty")
        )
        self.gates[stream] = full, empty
        for tile in tiles:
            self.maps.setdefault(self._box(tile), len(self.maps))
        return stream

    def plan_output(self) -> None:
        """A lone store of 16 bits goes out by bulk copies, through what shared memory the rings have left."""
        emitter, own, (store, *others) = self.emitter, self.contraction, self.contraction.stores
        type, subgroups = store.value.type, self.workers // SUBGROUP
        taken = sum((var.count or 1) * var.type.size_bytes for var in emitter.shared) + RESERVED_BYTES
        room = (emitter.machine.dynamic_shared_bytes - taken) // (subgroups * OUT_LINES * LINE_BYTES)
        if (
            others
            or self.schedule.is_ragged
            or type.bits != 16
            or store.condition is not graph.TRUE
            or room < 1
        ):
            return
        if matrix := boxes.matrix_of(
            emitter, stages.load(store.buffer, type, store.offset), own.rows, own.columns
        ):
            boxes_each = 1 << min(room, self.tiling.columns * type.size_bytes // LINE_BYTES).bit_length() - 1
            count = subgroups * boxes_each * OUT_LINES * LINE_BYTES // WORD_BYTES
            self.output = matrix, Array.shared(emitter, "outgoing", ir.U32, count, SWIZZLE_BYTES), boxes_each
            self.maps[matrix, OUT_LINES, True] = len(self.maps)
            emitter.frame.vectors[store.buffer] = PIECE_BYTES // type.size_bytes

    def _map(self, box: tuple[Matrix, int, bool]) -> ir.Load:
        number = self.emitter.group_number() * len(self.maps) + self.maps[box]
        return self.map_memory.place(number * (MAP_BYTES // WORD_BYTES))

    def _set_up(self, groups: Node) -> None:
        emitter, words = self.emitter, MAP_BYTES // WORD_BYTES
        key = self.allocate(
            "maps",
            ir.U32,
            groups * (len(self.maps) * words),
            "each group describes arrays for its bulk copies",
        )
        emitter.buffers[key] = emitter.frame.variables[key]
        self.map_memory = Array(emitter, key)
        drafts = Array.shared(emitter, "drafts", ir.U32, len(self.maps) * words, MAP_BYTES)
        for box, number in self.maps.items():
            matrix, lines, is_output = box
            with emitter.when(graph.binary("==", self.subgroup, number)):
                places = self._map(box), drafts.place(number * words), Array(emitter, matrix.buffer).place(0)
                name, form = "map_output" if is_output else "map_input", (matrix.type.size_bytes, lines)
                operate(emitter, name, *places, matrix.width, matrix.height, matrix.pitch, form=form)
        with emitter.when(graph.binary("==", self.thread, self.workers)):
            for stream, (full, empty) in self.gates.items():
                with unrolled(emitter, "stage", stream.stages) as stage:
                    operate(emitter, "start_gate", full.place(stage), 1)
                    operate(
                        emitter, "start_gate", empty.place(stage), self.workers // SUBGROUP * self.cluster
                    )
        self._meet()

    def _meet(self) -> None:
        if self.cluster > 1:
            operate(self.emitter, "cluster_barrier", form=(self.cluster,))
        else:
            self.emitter.barrier()

    def run(self, count: Node, work: Callable[[Node], None]) -> Node:
        emitter = self.emitter
        clusters = graph.extreme("min", count, self.tiling.persists // self.cluster)
        self._set_up(clusters * self.cluster)
        operate(emitter, "expect_groups", form=(1,))
        with emitter.nested() as copying:
            self._role(count, clusters, work, computes=False)
        with emitter.nested() as multiplying:
            self._role(count, clusters, work, computes=True)
        is_worker = emitter.value(self.subgroup < self.workers // SUBGROUP)
        emitter.block.append(ir.If(is_worker, multiplying, copying, emitter.span))
        if self.cluster > 1:  # its gates must be there for as long as another group may arrive at them
            self._meet()
        return clusters * self.cluster

    def _role(self, count: Node, clusters: Node, work: Callable[[Node], None], *, computes: bool) -> None:
        emitter, zero, self.computes = self.emitter, self.emitter.number(0), computes
        if registers := REGISTERS.get(self.workers // WARPGROUP):
            operate(
                emitter, "set_registers", form=("inc", registers[0]) if computes else ("dec", registers[1])
            )
        with emitter.when(graph.TRUE if computes else graph.binary("==", self.thread, self.workers)):
            for box in (one for one in self.maps if one[2] == computes):
                with emitter.when(self._is_first if computes else graph.TRUE):
                    operate(emitter, "acquire_map", self._map(box))
            # An empty gate is passed at first, as if its stage had just been read.
            phase = emitter.number(int(not computes))
            self.rings = {
                one: (Mutable(emitter, "slot", (zero,)), Mutable(emitter, "phase", (phase,)))
                for one in self.gates
            }
            own = emitter.bind("cluster", high_bits(emitter.group_number(), self.cluster))
            with emitter.loop("turn", zero, graph.ceil_div(count, clusters), unroll=1) as turn:
                # Back and forth, so that where tiles' costs slope, each group has its share.
                place = graph.select(graph.cast(low_bits(turn, 2), ir.BOOL), clusters - 1 - own, own)
                with emitter.when((number := emitter.bind("number", turn * clusters + place)) < count):
                    work(number)
            if computes and self.output:
                with emitter.when(self._is_first):
                    operate(emitter, "wait_bulk_stores", form=(0,))

    @property
    def _is_first(self) -> Node:
        return graph.binary("==", self.lane, 0)

    def _release(self, stream: Stream, slot: Node, condition: Node = graph.TRUE) -> None:
        with self.emitter.when(graph.all_of([condition, self.lane < self.cluster])):
            operate(
                self.emitter, "arrive", self.gates[stream][1].place(slot), self.lane, form=(self.cluster,)
            )

    def each(self, stream: Stream, window: Window, body: Body, settle: Settle | None = None) -> None:
        emitter, zero, (slots, phases) = self.emitter, self.emitter.number(0), self.rings[stream]
        steps = emitter.bind("steps", emitter.number(1) if stream.is_single else stream.count_in(window))

        def before(slot: Node) -> Node:
            return graph.select(zero < slot, slot - 1, emitter.number(stream.stages - 1))

        with emitter.loop("step", zero, steps, unroll=1) as number:
            slot, phase = emitter.bind("slot", slots.get()[0]), emitter.bind("phase", phases.get()[0])
            own, tiles = stream.at(window, number), stream.in_slot(slot)
            operate(emitter, "pass_gate", self.gates[stream][not self.computes].place(slot), phase)
            if not self.computes:
                self._load(tiles, own, self.gates[stream][0].place(slot))
            body(own, tiles)
            if self.computes and settle:
                settle(1)
                self._release(stream, before(slot), zero < number)
            elif self.computes:
                self._release(stream, slot)
            wraps = graph.binary("==", slot, stream.stages - 1)
            slots.set((graph.select(wraps, zero, slot + 1),))
            phases.set((graph.select(wraps, graph.binary("^", phase, 1), phase),))
        if self.computes and settle:
            settle(0)
            self._release(stream, before(slots.get()[0]), zero < steps)

    def _load(self, tiles: Sequence[Tile], window: Window, gate: ir.Load) -> None:
        emitter = self.emitter
        operate(emitter, "expect", gate, sum(one.nbytes for one in tiles))
        for tile in tiles:
            matrix, lines, _ = box = self._box(tile)
            share = self.rank * lines if self._sharers(tile) > 1 else emitter.number(0)
            top, left = (window[axis].first for axis in tile.axes)
            for place in map(emitter.number, range(0, tile.width, tile.pitch)):
                corner = (share, place) if tile.is_along_depth else (place, share)
                to, form = tile.memory.place(tile.offset(*corner, swizzles=False)), (self._sharers(tile),)
                operate(
                    emitter,
                    "bulk_load",
                    to,
                    gate,
                    self._map(box),
                    left + place,
                    top + share,
                    matrix.piece,
                    form=form,
                )

    def store(self, fragment: InRegisters, words: Array, window: Window) -> None:
        """`words` has the results in the fragment's order. Each subgroup sends its own lines, box by box."""
        assert self.output is not None
        emitter, (matrix, memory, boxes_each) = self.emitter, self.output
        own, zero, width = self.contraction, emitter.number(0), LINE_BYTES // matrix.type.size_bytes
        operand = own.products[0].left
        tile = Tile(operand, ir.U32, OUT_LINES, LINE_BYTES // WORD_BYTES, True, True)
        blocks, panels = width // fragment.across.stride, self.tiling.columns // width
        line, first = low_bits(fragment.down.first, OUT_LINES), high_bits(fragment.across.first, 2)
        top = window[own.rows].first + fragment.down.first - line
        with (
            unrolled(emitter, "down", fragment.down.blocks) as down,
            unrolled(emitter, "panel", panels) as panel,
        ):
            start = (self.subgroup * boxes_each + low_bits(down * panels + panel, boxes_each)) * tile.count
            tile = replace(tile, array=memory, start=emitter.bind("start", start))
            with emitter.when(self._is_first):
                operate(emitter, "wait_bulk_stores", form=(boxes_each - 1,))
            operate(emitter, "subgroup_barrier")
            with unrolled(emitter, "block", blocks) as block:
                held = high_bits(fragment.start_of(down, panel * blocks + block), 2)
                for number, offset in enumerate(fragment.down.offsets):
                    place = first + block * (fragment.across.stride // 2)
                    memory[tile.offset(line + offset, place)] = words[held + number]
            operate(emitter, "publish")
            operate(emitter, "subgroup_barrier")
            with emitter.when(self._is_first):
                corner = window[own.columns].first + panel * width, top + down * fragment.down.stride
                source = memory.place(tile.offset(zero, zero, swizzles=False))
                operate(
                    emitter, "bulk_store", source, self._map((matrix, OUT_LINES, True)), *corner, matrix.piece
                )
