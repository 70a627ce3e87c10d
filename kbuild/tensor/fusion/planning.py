"""From a program to stages and the scratch arrays between them."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.tensor import factoring, graph, polynomial
from kbuild.tensor.contractions import chains, products, reading, terms
from kbuild.tensor.fusion import grouping, reductions, stages, strides, unrolling
from kbuild.tensor.fusion.bounds import guard_accesses
from kbuild.tensor.fusion.buffers import Buffers, assign_buffers
from kbuild.tensor.fusion.grouping import Group, MustStore
from kbuild.tensor.fusion.narrowing import LIMIT, Narrowing
from kbuild.tensor.fusion.stages import Stage, Store
from kbuild.tensor.fusion.strides import Accesses
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign, Program, Tensor, fresh_name


@frozen
class Scratch:
    name: str
    type: ir.Type
    count: Node
    reason: str


@frozen
class Plan:
    stages: tuple[Stage, ...]
    scratch: tuple[Scratch, ...]
    offset_type: ir.Type
    limited: tuple[Node, ...]
    """Values of the sizes that 32 bits must hold."""
    inlined: tuple[str, ...]
    """The temporaries that are never stored."""


@lru_cache(maxsize=64)
def plan(program: Program, taken: frozenset[str], *, narrow: bool, tiled: bool, accesses: Accesses) -> Plan:
    """All of a case's schedules start from a few plans. A `narrow` one has 32-bit indices, and in a `tiled`
    one each contraction is a stage. `taken` are the names that no scratch array may have.
    """
    is_kept_whole = factoring.is_product if tiled else lambda _: False
    assigns = [reductions.find_scans(reductions.write_out_small(one, is_kept_whole)) for one in program.live]
    assigns = [named for one in assigns for named in reductions.name_reductions(guard_accesses(one))]
    program = replace(program, assigns=tuple(assigns))
    fused = chains.fused(program) if tiled else chains.Chains(program, {}, {}, [])
    program, stored = fused.program, dict.fromkeys(fused.inputs, "a softmax's products read it many times")
    stored |= dict.fromkeys(fused.leaders, "it is made beside a softmax's product")
    copies, leaders = list[Tensor](), dict(fused.leaders)
    while True:
        buffers = assign_buffers(program)
        try:
            groups = grouping.group(buffers, stored, copies, leaders)
        except MustStore as decision:
            assert decision.tensor not in stored, f"storing '{decision.tensor.name}' did not help"
            stored[decision.tensor] = decision.reason
            continue
        if hindered := [one for each in groups if tiled for one in _hindered(each, program.index_type)][:1]:
            stored[hindered[0]], leaders[hindered[0]] = (
                "it is a product, and its use does not fit its tiles",
                hindered[0],
            )
            continue
        updated = (name for name in program.inputs if name in program.outputs)
        pairs = ((program.inputs[name], program.outputs[name]) for name in updated)
        early = next(
            (old for old, new in pairs if grouping.overwritten_too_soon(groups, buffers, old, new)), None
        )
        if early is None:
            for one in groups:
                one.inlined |= dict.fromkeys(fused.inlined.get(one.assigns[0].tensor, ()))
            return _Flattener(program, buffers, stored, taken, narrow, accesses).plan(groups, tiled)
        program = _with_copy(program, early)
        copies.append(program.assigns[0].tensor)
        stored[copies[-1]] = "its old elements are read after others are overwritten"


def _hindered(group: Group, type: ir.Type) -> list[Tensor]:
    """The products that the rest of their group would keep from running in tiles."""

    def fits(*values: Node) -> bool:
        return bool(
            products.find(group.ranges, [Store("", graph.const(0, type), one) for one in values], type, type)
        )

    def named_products(reductions: Iterable[Node]) -> list[Node]:
        return [one for one in reductions if one.data.origin and factoring.is_product(one)]

    # Within a window, most of a stored product would never be read.
    outermost = terms.outermost(*group.nodes)
    dense = (one for one in outermost if all(own.low.is_uniform or own.high.is_uniform for own in one.ranges))
    within = named_products(inner for one in dense for inner in terms.outermost(one.args[0]))
    if within and not group.is_closed:
        return [one.data.origin for one in within]
    found = named_products(outermost)
    is_plain = group.rows is None and all(one.is_injective for one in group.assigns)
    if group.is_closed or not found or (is_plain and fits(*group.nodes)):
        return []
    return [one.data.origin for one in found if fits(one)]


def _with_copy(program: Program, old: Tensor) -> Program:
    copy = Assign.of_all(replace(old), old.read, program.assigns[0].span)

    def change(one: Node) -> Node:
        return (
            graph.node("read", one.type, one.args, copy.tensor)
            if one.kind == "read" and one.data is old
            else one
        )

    assigns = (one.map(graph.rewriter(change)) for one in program.assigns)
    moved = (replace(one, previous=copy.tensor) if one.previous is old else one for one in assigns)
    return replace(program, assigns=(copy, *moved))


class _Flattener:
    def __init__(
        self,
        program: Program,
        buffers: Buffers,
        stored: dict[Tensor, str],
        taken: Iterable[str],
        narrow: bool,
        accesses: Accesses,
    ) -> None:
        self.accesses, self.arrays = accesses, {**program.inputs, **program.outputs}
        self.buffers, self.stored, self.taken = buffers, stored, set(taken)
        self.names = {tensor: name for name, tensor in (*program.inputs.items(), *program.outputs.items())}
        self.outputs, self.wide = program.outputs, program.index_type
        self.scratch: list[Scratch] = []
        self.narrowing = Narrowing() if narrow and program.index_type == ir.I64 else None
        self.type = ir.I32 if self.narrowing else program.index_type

    def plan(self, groups: Sequence[Group], tiled: bool) -> Plan:
        made = tuple(
            self.by_lines(unrolling.reshaped(stages.merge_ranges(self.stage(one)))) for one in groups
        )
        if tiled:
            made = tuple(map(self.marked, made))
        kept = {one.tensor.name for each in groups for one in each.assigns} | {*self.names.values()}
        inlined = dict.fromkeys(one.name for each in groups for one in each.inlined if one.name not in kept)
        limited = tuple(self.narrowing.bounds()) if self.narrowing else ()
        return Plan(made, tuple(self.scratch), self.type, limited, tuple(inlined))

    def marked(self, stage: Stage) -> Stage:
        is_plain = not (stage.inner or any(store.loops or store.is_atomic for store in stage.stores))
        if not (is_plain and reading.contraction_of(stage, self.wide)):
            return stage
        # What goes to scratch memory ends in the outputs.
        every = {one.index for one in stage.outer}
        own = [self.outputs.get(store.buffer) for store in stage.stores if store.offset.free >= every]
        is_narrow = [one.type.bits <= ir.F16.bits for one in self.outputs.values() if one.type.is_float]
        may_round = all(one.type.bits <= ir.F16.bits if one else any(is_narrow) for one in own)
        return replace(stage, is_contraction=True, may_round=may_round)

    def by_lines(self, stage: Stage) -> Stage:
        """A reduction is split along its first range, and a view with any strides may have just one line."""
        for name, access in self.accesses.arrays:
            if access.is_flat and access.periods:
                length, is_in_rows = self.extent(self.arrays[name].shape[0]), access.strides[0] is None
                stage = strides.by_lines(
                    stage, access, length, self.accesses.levels, in_reductions=is_in_rows
                )
        return stage

    def buffer(self, tensor: Tensor) -> str:
        home = self.buffers.homes.get(tensor, tensor)
        count = graph.product(home.shape, home.shape[0].type if home.shape else self.type)
        if home not in self.names:
            self.names[home] = fresh_name(f"{home.name}_stored", self.taken)
            reason = self.stored.get(home, "only some of its elements are assigned at a time")
            self.scratch.append(Scratch(self.names[home], home.type, count, reason))
        if self.narrowing and home.shape:
            self.narrowing.limited[count] = None
        return self.names[home]

    def extent(self, extent: Node) -> Node:
        return graph.cast(self.narrowing.least(extent) if self.narrowing else extent, self.type)

    def offset(self, tensor: Tensor, subscripts: Sequence[Node]) -> Node:
        name = self.names.get(self.buffers.homes.get(tensor, tensor), "")
        if subscripts and (access := dict(self.accesses.arrays).get(name)):
            own = [graph.cast(one, self.type) for one in subscripts]
            return polynomial.normal(strides.offset(own, access, self.accesses.levels))
        offset = graph.const(0, self.type)
        for subscript, extent in zip(subscripts, tensor.shape, strict=True):
            offset = offset * self.extent(extent) + graph.cast(subscript, self.type)
        return polynomial.normal(offset)

    def load(self, one: Node) -> Node:
        if one.kind == "reduce":
            return graph.reduce(one.data, one.args[0], one.args[1], list(map(_without_overflow, one.ranges)))
        if one.kind != "read":
            return one
        return stages.load(self.buffer(one.data), one.type, self.offset(one.data, one.args[1:]), one.args[0])

    def stage(self, group: Group) -> Stage:
        outer, inner, starts = list[Range](), list[Range](), {}
        for old in filter(grouping.is_axis, group.ranges):
            index, low, high = self.narrowing.range(old) if self.narrowing else old
            own = graph.index(index.data.name, self.type)
            starts[index] = graph.cast(own, index.type) + low
            extent = graph.cast(polynomial.at_least_zero(high - low), self.type)
            is_outer = group.rows is None or old.index in group.rows
            (outer if is_outer else inner).append(Range(own, graph.const(0, self.type), extent))
        stores, flat = [], graph.rewriter(self.load)
        for old_assign in group.assigns:
            assign = self.narrowing.assign(old_assign) if self.narrowing else old_assign
            loops = tuple(_without_overflow(one) for one in assign.ranges if not grouping.is_axis(one))
            offset = self.offset(assign.tensor, assign.subscripts)
            is_atomic = assign.op != "=" and not old_assign.is_injective
            is_per_row = frozenset(old_assign.indices) == group.rows
            store = Store(
                self.buffer(assign.tensor),
                offset,
                assign.value,
                assign.condition,
                assign.op,
                is_atomic,
                is_per_row,
                loops,
                graph.product(map(self.extent, assign.tensor.shape), self.type) if is_atomic else None,
            )
            store = store.map(flat).map(lambda one: stages.with_normal_offsets(graph.substitute(one, starts)))
            stores.append(
                _without_update(replace(store, offset=polynomial.normal(store.offset)), assign.tensor.type)
            )
        return Stage(tuple(outer), tuple(inner), tuple(stores), group.assigns[-1].span)


def _without_overflow(one: Range) -> Range:
    """Data may give any ends at all, and neither the length nor a loop's last step may wrap."""
    if not (one.low.needs_device or one.high.needs_device):
        return one
    high = graph.extreme("min", one.high, LIMIT << one.high.type.bits - ir.I32.bits)
    return one._replace(high=graph.extreme("max", high, one.low))


def _without_update(store: Store, type: ir.Type) -> Store:
    """An element that one point alone updates is simply loaded and stored."""
    if store.op == "=" or store.is_atomic:
        return store
    old = stages.load(store.buffer, type, store.offset, store.condition)
    return replace(store, op="=", value=graph.cast(graph.binary(store.op, old, store.value), type))
