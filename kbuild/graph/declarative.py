"""Where specs meet the tensor compiler: a declarative body's program, candidates, workloads and IR."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from kbuild import ir
from kbuild.backends.cpu.host import usable_cores
from kbuild.core import expr, views
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, Unsupported
from kbuild.core.formula import Formula
from kbuild.core.probing import ProbeSpec, Workload, confined
from kbuild.core.signature import Signature
from kbuild.ir.program import Machine
from kbuild.ir.tiles import Level
from kbuild.spec import variants
from kbuild.spec.kernel import DEFAULT_INNER_DIMS, Body, Choice, KernelSpec
from kbuild.tensor.batches import batch_size
from kbuild.tensor.fusion.strides import View
from kbuild.tensor.program import Case, Program
from kbuild.tensor.reading import read_program
from kbuild.tensor.schedules import candidates, costs, lowering
from kbuild.tensor.schedules.lowering import Lowered
from kbuild.tensor.schedules.schedule import Schedule
from kbuild.tensor.schedules.space import Schedules, around
from kbuild.tensor.workloads import default_sizes

# A second look at small sizes, with scalars that are shares of 1, as probabilities and rates are.
CHECKED_SIZE = 19
FIRST_CHECKED_SCALAR = 0.375
PROGRAMS_KEPT = 256
# What has to hold in every case of a kernel is not looked into where there are more.
MAX_CASES_READ = 64
# Each is a parameter of the kernel, and CUDA has 4 KiB for all of those.
MAX_LAYOUT_VALUES = 256
# Above any estimate, so that a variant for any strides runs only what no other takes.
LAST_RESORT_COST = 10**18

_PROGRAMS: dict[str, Program] = {}


def case_of(body: Body, choice: Choice, index_type: ir.Type = ir.I64) -> Case:
    """It leaves out the tuned constants that the body does not name, so that variants share a program."""
    assert body.formula is not None
    tuned = {name: value for name, value in choice.tuning.items() if name in body.formula.words}
    return Case(choice.types, choice.specialize | tuned, index_type)


def program_of(signature: Signature, body: Body, case: Case) -> Program:
    """Variants that differ only in their schedules get the very same program."""
    assert body.formula is not None
    key = repr((signature, body.formula, case))
    if key not in _PROGRAMS:
        if len(_PROGRAMS) >= PROGRAMS_KEPT:
            del _PROGRAMS[next(iter(_PROGRAMS))]
        _PROGRAMS[key] = read_program(signature, body.formula, case)
    return _PROGRAMS[key]


class Reading(NamedTuple):
    program: Program
    case: Case


def readings(kernel: KernelSpec) -> list[Reading]:
    """Of every case of every body. With too many cases, or with a body that is source, there are none."""
    if not all(one.body.formula for one in kernel.implementations):
        return []
    cases = {
        (index, choice.case): (own.body, case_of(own.body, choice))
        for index, own in enumerate(kernel.implementations)
        for choice in variants.expand(kernel, [index], capped=False)
    }
    listed = cases.values() if len(cases) <= MAX_CASES_READ else ()
    return [Reading(program_of(kernel.signature, body, case), case) for body, case in listed]


def with_batch_size(kernel: KernelSpec) -> KernelSpec:
    try:
        sizes = {batch_size(one.program) for one in readings(kernel)}
    except (SourceError, Unsupported):  # the variants that meet it say so
        return kernel
    texts = [*(text for one in kernel.implementations for text in one.constraints)]
    texts += [arg.value for arg in kernel.signature.derived]
    size = sizes.pop() if len(sizes) == 1 else ""
    is_free = not any(size in expr.names(expr.parse(text)) for text in texts)
    return replace(kernel, signature=replace(kernel.signature, batch_size=size * is_free))


def lower(signature: Signature, body: Body, choice: Choice, machine: Machine) -> Lowered:
    knobs = choice.knobs or {name: int(choice.tuning[name]) for name in body.knobs}
    schedule, case = _schedule(choice, knobs), case_of(body, choice, machine.index_type)
    return lowering.lower(
        program_of(signature, body, case), signature, case, schedule, _allowed(machine, body)
    )


def _allowed(machine: Machine, body: Body) -> Machine:
    """f32 stays exact, but for `fast_math`."""
    units = (one for one in machine.matrix_units if body.fast_math or one.type != ir.F32)
    return replace(machine, matrix_units=tuple(units))


class Scheduler:
    """The schedules of a body with no tuning keys, in the case of a choice and on a machine."""

    def __init__(
        self,
        signature: Signature,
        body: Body,
        choice: Choice,
        machine: Machine,
        only_warpgroups: bool = False,
    ) -> None:
        case, self.machine = case_of(body, choice, machine.index_type), _allowed(machine, body)
        program = program_of(signature, body, case)
        self.stages = lowering.plan_for(program, signature, case, narrow=False).stages
        self.contraction = lowering.main_contraction(program, signature, case)
        self.candidates = [
            candidates.GENERAL,
            *candidates.propose(self.stages, self.machine, self.contraction),
        ]
        self.only_warpgroups = only_warpgroups
        self.candidates = self.wanted(self.candidates)

    def wanted(self, schedules: Sequence[Schedule]) -> list[Schedule]:
        return [
            one
            for one in schedules
            if not self.only_warpgroups or (one.tiling and one.tiling.level == Level.WARPGROUP)
        ]

    @cached_property
    def space(self) -> Schedules:
        return around(self.candidates, self.machine)

    def ordered(self, knobs: dict[str, int]) -> dict[str, int]:
        """As a name has them."""
        return Schedule.of(1, (), knobs).knobs

    def cost(self, choice: Choice) -> str:
        return self.estimate(_schedule(choice, choice.knobs))

    def estimate(self, schedule: Schedule) -> str:
        return costs.estimate(self.stages, self.contraction, schedule, self.machine)


def _schedule(choice: Choice, knobs: dict[str, int]) -> Schedule:
    return Schedule.of(int(choice.tuning["VEC"]), choice.max_inner_dims or DEFAULT_INNER_DIMS, knobs)


def proposer(kernel: KernelSpec, machine: Machine, only_warpgroups: bool = False) -> variants.Propose:
    def propose(body: Body, general: Choice) -> Iterator[variants.Proposal]:
        own = Scheduler(kernel.signature, body, general, machine, only_warpgroups)
        for one in own.candidates:
            yield variants.Proposal(one.vector, one.threads, one.knobs, own.estimate(one))

    return propose


def view_proposer(
    kernel: KernelSpec, machine: Machine, locked: Sequence[Choice] = (), only_warpgroups: bool = False
) -> variants.Propose:
    def propose(body: Body, first: Choice) -> Iterator[variants.Proposal]:
        if len(views.layouts(kernel.signature).names) > MAX_LAYOUT_VALUES:
            return
        own = Scheduler(kernel.signature, body, first, machine, only_warpgroups)
        searched = [_schedule(one, one.knobs) for one in locked if one.case == first.case and one.knobs]
        assert body.formula is not None
        # A backward pass that reduces is the slowest thing to compile. Autograd copies a view for it.
        is_backward = body.formula.derived_from and not kernel.signature.backward
        has_twins = not is_backward or candidates.main_stage(own.stages).kind == "map"
        picked = searched or [one for one in own.candidates if one != candidates.GENERAL]
        for one in own.wanted(candidates.for_views(own.stages, machine, picked * has_twins)):
            last_resort = str(LAST_RESORT_COST * (2 - one.is_narrow))
            if one.tiling:
                last_resort = f"{LAST_RESORT_COST // 2} + {own.estimate(one)}"
            cost = own.estimate(one) if one.view == View.ROWS else last_resort
            yield variants.Proposal(one.vector, one.threads, one.knobs, cost)

    return propose


def probing(kernel: KernelSpec) -> ProbeSpec:
    """Adds the formula that is the oracle, and workloads that suit it where the spec has none."""
    index = next(at for at, one in enumerate(kernel.implementations) if one.body.formula)
    own, testing = kernel.implementations[index], kernel.testing
    assert own.body.formula is not None
    choices = variants.expand(kernel, [index], capped=False)
    if not choices:
        return testing
    case = case_of(own.body, choices[0])
    tuned = {name: repr(value) for name, value in case.constants.items() if name not in kernel.specialize}
    formula: Formula = replace(own.body.formula.unplaced(), defines=own.body.formula.defines | tuned)
    testing = replace(testing, formula=formula)
    if "workloads" in kernel.spans or testing.inputs or not (own.is_automatic or formula.form == "compute"):
        return testing
    largest = {name: max(values) for name, values in kernel.specialize.items()}
    case = replace(case, constants=case.constants | largest)
    program, sizes = program_of(kernel.signature, own.body, case), kernel.signature.sizes
    main = lowering.main_contraction(program, kernel.signature, case)
    main = main or candidates.main_stage(
        lowering.plan_for(program, kernel.signature, case, narrow=False).stages
    )
    scalars = {name: value for name, value in testing.workloads["cpu"][0].items() if name not in sizes}
    chosen: dict[str, tuple[Workload, ...]] = {
        kind: tuple(
            confined({**one, **scalars}, testing.domain)
            for one in default_sizes(program, main, sizes, kind, usable_cores())
        )
        for kind in testing.workloads
    }
    floats = [arg.name for arg in kernel.signature.scalars if DTYPES[arg.typed(case.types).dtype].is_float]
    shares = {name: FIRST_CHECKED_SCALAR / place for place, name in enumerate(floats, 1)}
    small: Workload = {
        name: min(chosen["cpu"][0][name], max(1, CHECKED_SIZE - 2 * place))
        for place, name in enumerate(sizes)
    }
    is_checked = shares and formula.form == "compute" and not testing.reference
    checks = (
        (*testing.checks, confined(small | scalars | shares, testing.domain))
        if is_checked
        else testing.checks
    )
    return replace(testing, workloads=chosen, checks=checks)
