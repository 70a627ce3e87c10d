"""A program and a schedule to a procedure, with the scratch arrays and preconditions that it needs."""

from collections.abc import Iterator
from dataclasses import replace

from kbuild import ir
from kbuild.core import views
from kbuild.core.dtypes import DTYPES
from kbuild.core.records import frozen
from kbuild.core.signature import Argument, Signature
from kbuild.ir.program import MAX_VECTOR_BYTES, Machine
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import narrowing, planning, strides
from kbuild.tensor.fusion.planning import Plan, Scratch
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.fusion.strides import Accesses, View
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Case, Program, fresh_name
from kbuild.tensor.schedules import (
    approximation,
    blocking,
    candidates,
    mixed,
    serial,
    splitting,
    threaded,
    totals,
)
from kbuild.tensor.schedules.emitter import Emitter, Frame
from kbuild.tensor.schedules.schedule import LOADS_IN_FLIGHT, Schedule
from kbuild.tensor.schedules.tiles import choices, kernels, layouts
from kbuild.tensor.schedules.tiles.kernels import Tiled
from kbuild.tensor.schedules.tiles.launches import Launches

# Groups share the lines of a view, and not one line. A longer one might leave most of a GPU idle.
MAX_WHOLE_LINE = 1 << 16


@frozen
class Launch:
    stage: Stage
    schedule: Schedule
    vectors: dict[str, int]
    """For each array, the most elements that it is accessed at once."""


@frozen
class Lowered:
    procedure: ir.Procedure
    scratch: tuple[Argument, ...]
    preconditions: tuple[str, ...]
    plan: Plan
    launches: tuple[Launch, ...]
    strides: tuple[str, ...]
    """The values that say where elements lie."""
    rounding: float = 0.0
    masks_by_zeros: bool = False
    """These two are as a `Variant` has them."""

    @property
    def only_streams(self) -> bool:
        """Whether it reads each element once and writes little, so that no cache need keep its inputs."""
        stage, *later = self.plan.stages
        if stage.is_contraction:
            return False
        is_once = all(
            one.free.union(one.args[2::3]) <= load.free and not load.args[1].reads_memory
            for one in stage.reductions
            for load in graph.find("load", *one.args)
        )
        return is_once and not (later or stage.inner) and len(totals.passes(stage.reductions)) == 1


def plan_for(
    program: Program,
    signature: Signature,
    case: Case,
    *,
    narrow: bool,
    view: View = View.NONE,
    tiled: bool = False,
) -> Plan:
    accesses = strides.accesses(signature, view, narrow=narrow)
    return planning.plan(
        program, frozenset(_names(signature, case)), narrow=narrow, tiled=tiled, accesses=accesses
    )


def _names(signature: Signature, case: Case) -> set[str]:
    args = (*signature.all_args, *signature.presence.values())
    return {*(arg.name for arg in args), *signature.sizes, *case.constants, *views.layouts(signature).names}


def lower(
    program: Program, signature: Signature, case: Case, schedule: Schedule, machine: Machine
) -> Lowered:
    plan = plan_for(
        program, signature, case, narrow=schedule.is_narrow, view=schedule.view, tiled=bool(schedule.tiling)
    )
    accesses = strides.accesses(signature, schedule.view, narrow=schedule.is_narrow)
    lowering = _Lowering(plan, signature, case, machine, program, accesses)
    is_picked = schedule.is_narrow and schedule.view != View.ANY
    if is_picked and not schedule.tiling and (main := main_contraction(program, signature, case)):
        lowering.frame.require_at_most(choices.few_outputs(main, machine), choices.FEW_ROWS)
    return lowering.run(schedule)


def main_contraction(program: Program, signature: Signature, case: Case) -> Stage | None:
    """The stage that tilings are picked for, if some are."""
    if not any(one.data.op == "sum" for one in graph.find("reduce", *program.nodes)):
        return None
    main = candidates.main_stage(plan_for(program, signature, case, narrow=True, tiled=True).stages)
    return main if main.is_contraction else None


class _Lowering:
    def __init__(
        self,
        plan: Plan,
        signature: Signature,
        case: Case,
        machine: Machine,
        program: Program,
        accesses: Accesses,
    ) -> None:
        self.accesses, self.strides = accesses, tuple(dict.fromkeys([*signature.strides, *accesses.names]))
        self.plan, self.machine, self.scratch = plan, machine, list(plan.scratch)
        self.taken = _names(signature, case) | {one.name for one in plan.scratch}
        variables = {
            name: ir.Var(name, plan.offset_type, "param") for name in (*signature.sizes, *self.strides)
        }
        variables |= {
            one.data: ir.Var(one.data, one.type, "param") for one in graph.find("scalar", *program.nodes)
        }
        variables |= {
            arg.name: ir.Var(arg.name, DTYPES[arg.typed(case.types).dtype], "global")
            for arg in signature.arrays
        }
        variables |= {one.name: ir.Var(one.name, one.type, "global") for one in plan.scratch}
        self.frame = Frame(machine, plan.offset_type, variables, strides=self.strides)
        self.tiled: list[Tiled] = []
        self.rounding = 0.0

    def allocate(
        self, name: str, type: ir.Type, count: Node, reason: str = "groups share the reduction"
    ) -> str:
        name = fresh_name(name, self.taken)
        self.scratch.append(Scratch(name, type, count, reason))
        self.frame.variables[name] = ir.Var(name, type, "global")
        return name

    def run(self, schedule: Schedule) -> Lowered:
        span, frame = self.plan.stages[-1].span, self.frame
        host, launches = Emitter(frame, span), []
        frame.multiplies_to_divide = schedule.view != View.NONE
        for stage, own in self.scheduled(schedule):
            frame.vectors = {}
            self.launch(host, stage, own)
            launches.append(Launch(stage, own, frame.vectors))
        scratch = tuple(
            Argument(one.name, "scratch", one.type.name, (graph.spell(one.count),)) for one in self.scratch
        )
        conditions = [graph.binary("==", value % of, 0) for value, of in frame.multiples.items()]
        limits = dict.fromkeys(self.plan.limited, narrowing.LIMIT) | frame.at_most
        texts = [
            graph.spell(one)
            for one in (*conditions, *(value <= most for value, most in limits.items()))
            if one is not graph.TRUE
        ]
        is_narrow = self.plan.offset_type == ir.I32 and self.accesses.reach
        texts[:0] = [
            *self.accesses.conditions,
            *[f"{self.accesses.reach} <= {narrowing.LIMIT}"] * bool(is_narrow),
        ]
        procedure = ir.Procedure(tuple(frame.variables.values()), host.block, span)
        return Lowered(
            procedure,
            scratch,
            tuple(texts),
            replace(self.plan, scratch=tuple(self.scratch)),
            tuple(launches),
            self.strides,
            self.rounding,
            any(one.layouts.masks_by_zeros for one in self.tiled),
        )

    def scheduled(self, schedule: Schedule) -> Iterator[tuple[Stage, Schedule]]:
        """The schedule is for the stages like the main one. The others get what suits their kind."""
        main = candidates.main_stage(self.plan.stages)
        if schedule.tiling:
            for stage in self.plan.stages:
                yield from (self.in_tiles if stage.is_contraction else self.of_stage)(stage, main, schedule)
        elif schedule.mix and (mix := mixed.find(self.plan.stages)):
            yield from self.mixed(mix, schedule)
        else:
            yield from (one for stage in self.plan.stages for one in self.of_stage(stage, main, schedule))

    def in_tiles(
        self, stage: Stage, main: Stage | None, schedule: Schedule
    ) -> Iterator[tuple[Stage, Schedule]]:
        own = choices.fitted(stage, schedule, self.machine) if stage is main else None
        if own and choices.is_for_many_rows(own):
            rows = choices.layouts_of(stage, own, self.machine).contraction.rows.length
            self.frame.require_at_most(graph.unary("-", rows), -choices.FEW_ROWS - 1)
        own = own or choices.like(stage, schedule, self.machine)
        stage = approximation.cheapened(stage, self.machine)
        laid_out, has_run = choices.layouts_of(stage, own, self.machine), False
        self.rounding = max(self.rounding, layouts.rounding_of(laid_out.contraction, laid_out.unit))
        for part, tiled in Launches(stage, laid_out, own, self.frame, self.allocate):
            if tiled:
                self.tiled.append(tiled)
                yield part, own
            elif has_run:
                yield part, candidates.after_pieces(part, is_chain=bool(laid_out.contraction.softmax))
            else:
                yield from self.of_stage(part, None, own)
            has_run |= bool(tiled)

    def mixed(self, mix: mixed.Mix, schedule: Schedule) -> Iterator[tuple[Stage, Schedule]]:
        rows, teams = polynomial.volume(mix.rows.outer), schedule.group_size // schedule.threads[0]
        groups = graph.ceil_div(rows, candidates.MIN_CPU_ROWS if self.machine.serial else teams)
        pieces = graph.extreme("max", graph.extreme("min", groups, schedule.mix), 1) * teams
        if not self.machine.serial:
            self.frame.require_multiple(mix.width, schedule.vector)
            self.frame.require_at_most(mix.width, schedule.threads[0] * schedule.vector * schedule.keep)
        every = list(mixed.joined(self.plan.stages, mix, pieces, self.allocate))
        read = {load.data for stage in every for load in graph.find("load", *stage.nodes)}
        unread = {one.name for one in self.scratch} - read
        self.scratch = [one for one in self.scratch if one.name not in unread]
        for name in unread:
            del self.frame.variables[name]
        for place, stage in enumerate(every):
            stage = replace(stage, stores=tuple(one for one in stage.stores if one.buffer not in unread))
            if stage.pieces:
                yield approximation.cheapened(stage, self.machine), schedule
            elif place in mix.terms:
                yield stage, candidates.after_mix(stage, schedule, self.machine)
            else:
                yield from self.of_stage(stage, None, schedule)

    def of_stage(
        self, stage: Stage, main: Stage | None, schedule: Schedule
    ) -> Iterator[tuple[Stage, Schedule]]:
        is_first, stage = stage is main, approximation.cheapened(stage, self.machine)
        is_alike = (
            main
            and stage.kind == main.kind
            and (stage.is_scatter == main.is_scatter or not schedule.is_narrow)
        )
        own = schedule if is_alike else candidates.default(stage, schedule, self.machine)
        if own.block and is_first and (count := blocking.terms_at_once(stage)):
            yield blocking.blocked(stage, own.block, count, self.frame), replace(own, vector=1)
            return
        if own.block:
            own = candidates.default(stage, schedule, self.machine)
        own = candidates.completed(stage, own, self.machine)
        if not (own.split and splitting.can_split(stage)):
            yield stage, own
            return
        if schedule.view == View.ROWS and not (stage.outer or self.machine.serial):
            for line in (one.high for each in stage.reductions for one in each.ranges[1:]):
                if line.kind == "size" and line.data in self.strides:
                    self.frame.require_at_most(line, MAX_WHOLE_LINE)
        if stage.kind == "column":
            each = serial.block_size(stage, own) if self.machine.serial else own.threads[0] * own.vector
            granule = own.group_size // own.threads[0] * (own.keep or LOADS_IN_FLIGHT)
        else:
            own = replace(own, threads=(own.group_size,))
            each, granule = 1, own.group_size * own.vector * (own.keep or LOADS_IN_FLIGHT)
        if stage.scans and not self.machine.serial:
            self.frame.require_multiple(stage.inner[0].high, own.vector)
        splitter = splitting.Splitter(
            stage,
            own.split,
            each,
            candidates.least_piece(granule, stage, self.machine),
            self.allocate,
            self.plan.offset_type,
        )
        for part, is_main in splitter.stages():
            kept = replace(own, split=0, keep=0 if len(part.reductions) > 1 and not part.scans else own.keep)
            yield part, kept if is_main else candidates.after_split(part, own, self.machine)

    def launch(self, host: Emitter, stage: Stage, schedule: Schedule) -> None:
        emitter = Emitter(self.frame, stage.span, host)
        emitter.vector = (
            schedule.vector
            if self.machine.serial
            else min(schedule.vector * 2, MAX_VECTOR_BYTES)
            if schedule.vector > 1
            else MAX_VECTOR_BYTES
            if schedule.block
            else 1
        )
        emitter.may_require = not schedule.is_ragged
        if stage.scans and not self.machine.serial and stage.inner[0].high.is_uniform:
            self.frame.require_multiple(stage.inner[0].high, schedule.vector)
        if schedule.tiling:
            groups = kernels.emit(emitter, self.tiled[-1], schedule, self.allocate)
        else:
            groups = (serial if self.machine.serial else threaded).emit(emitter, stage, schedule)
        count = host.value(polynomial.at_least_zero(groups))
        body = [*(ir.Declare(var, None, stage.span) for var in emitter.shared), *emitter.block]
        threads = 1 if self.machine.serial else kernels.threads_of(schedule)
        host.block.append(ir.Parallel("outer", emitter.group, count, body, stage.span, threads=threads))
