"""The launch plan of native source, which is the same on every backend."""

from collections.abc import Sequence

from kbuild.backends.emitting import EmittedEntry
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import CompileError
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import ExprError, names, parse, unparse
from kbuild.core.info import Info
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.plan import Launch, Param, Plan, Require

AXES = ("INNER_X", "INNER_Y", "INNER_Z")
# No device loads more than this at once, so no more alignment is of use.
WIDEST_LOAD_BYTES = 16
MAX_INT32 = 2**31 - 1


def group_of(instance: Instance) -> tuple[int, ...]:
    return tuple(int(instance.constants.get(axis, 1)) for axis in AXES)


def params_of(instance: Instance) -> tuple[Param, ...]:
    return tuple(
        Param(arg.name, "read" if arg.role == "in" else "write" if arg.is_array else "scalar", arg.dtype)
        for arg in instance.args
    )


def launch_of(name: str, step: NativeStep, instance: Instance, group: Sequence[int]) -> Launch:
    constants = {**instance.constants, **dict(zip(AXES, group, strict=True))}

    def fold(text: str) -> str:
        try:
            bound = bind(text, constants, instance.types)
            return unparse(bound) if list(names(bound)) else str(evaluate(bound, {}))
        except ExprError as error:
            raise CompileError(f"cannot work out '{text}' for {step.entry}: {error}") from None

    grid = (*map(fold, step.grid), "1", "1", "1")[:3]
    return Launch(name, grid, tuple(map(str, group)), fold(step.shared_bytes))


def launches_of(steps: Sequence[NativeStep], instance: Instance) -> tuple[Launch, ...]:
    named = zip(instance.entry_names(len(steps)), steps, strict=True)
    return tuple(launch_of(name, step, instance, group_of(instance)) for name, step in named)


def vector_alignments(instance: Instance) -> dict[str, int]:
    """Source that is built for several values of `VEC` loads that many elements at once."""
    width = int(instance.constants.get("VEC", 1))
    # Three elements are aligned like one.
    lanes = width & -width
    if lanes <= 1:
        return {}
    return {
        arg.name: min(lanes * DTYPES[arg.dtype].size_bytes, WIDEST_LOAD_BYTES)
        for arg in instance.args
        if arg.is_array
    }


def index_limits(instance: Instance) -> tuple[Require, ...]:
    """Source that takes 32-bit sizes indexes with them, so `rows * cols` has to fit as well."""
    sizes = [arg for arg in instance.args if arg.name in instance.sizes]
    if not sizes or any(DTYPES[arg.dtype].bits > 32 for arg in sizes):
        return ()
    counts = {
        arg.name: bind(arg.count, instance.constants, instance.types) for arg in instance.args if arg.is_array
    }
    return tuple(
        Require(
            f"({unparse(count)}) <= {MAX_INT32}",
            f"'{name}' has more than {MAX_INT32:,} elements, which overflows the kernel's 32-bit sizes",
        )
        for name, count in counts.items()
        if list(names(count))
    )


def plan_of(instance: Instance, launches: Sequence[Launch], alignments: dict[str, int]) -> Plan:
    return Plan(params_of(instance), (*index_limits(instance), *launches), alignments)


def entry_of(launch: Launch, info: Info | None = None) -> EmittedEntry:
    is_fixed = not list(names(parse(launch.shared_bytes)))
    shared_bytes = max(0, int(evaluate(launch.shared_bytes, {}))) if is_fixed else None
    return EmittedEntry(launch.entry, tuple(map(int, launch.group)), shared_bytes, info or Info())
