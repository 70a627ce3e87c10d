"""The launch plan of native source, which is the same on every backend."""

import re
from collections.abc import Iterator, Sequence

from kbuild.backends.emitting import EmittedEntry
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import CompileError
from kbuild.core.evaluate import bind, evaluate
from kbuild.core.expr import ExprError, names, parse, unparse
from kbuild.core.info import Info
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.plan import Copy, Launch, Param, Plan, Require, Step, derivations
from kbuild.core.signature import Parameter

AXES = ("INNER_X", "INNER_Y", "INNER_Z")
# No device loads more than this at once, so no more alignment is of use.
WIDEST_LOAD_BYTES = 16
MAX_INT32 = 2**31 - 1


def group_of(instance: Instance) -> tuple[int, ...]:
    return tuple(int(instance.constants.get(axis, 1)) for axis in AXES)


def step_group(step: NativeStep, instance: Instance) -> tuple[int, ...]:
    if not step.group:
        return group_of(instance)
    try:
        sizes = [int(evaluate(bind(axis, instance.constants, instance.types), {})) for axis in step.group]
    except ExprError as error:
        raise CompileError(f"cannot work out the max_inner_dims of {step.entry}: {error}") from None
    if min(sizes) < 1:
        raise CompileError(f"the max_inner_dims of {step.entry} would be {sizes}")
    return (*sizes, 1, 1)[:3]


def step_entry(step: NativeStep, instance: Instance) -> str:
    """In `reduce<INNER_X>`, a step with a group of its own means that group."""
    sizes = dict(zip(AXES, step_group(step, instance), strict=True)) if step.group else {}
    return re.sub(r"\w+", lambda word: str(sizes.get(word[0], word[0])), step.entry)


def parameters_of(step: NativeStep, instance: Instance, *, has_variables: bool = False) -> list[Parameter]:
    """What the step's function takes. Where the language `has_variables` to fill, no `in constant` array."""
    every = {one.name: one for one in instance.parameters or (Parameter(arg.name) for arg in instance.args)}
    filled = {arg.name for arg in instance.args if arg.is_constant and has_variables}
    return [every[name] for name in (every if step.args is None else step.args) if name not in filled]


def takes_args_as_they_are(step: NativeStep, instance: Instance) -> bool:
    return parameters_of(step, instance) == [Parameter(arg.name) for arg in instance.args]


def require_plain_args(steps: Sequence[NativeStep], instance: Instance, language: str) -> None:
    """For a language that binds each argument by its number."""
    if struct := next((one.name for one in instance.parameters if one.fields), None):
        raise CompileError(f"{language} source cannot take the struct '{struct}'; list its fields as `args`")
    if not all(takes_args_as_they_are(step, instance) for step in steps):
        raise CompileError(f"{language} source binds all of `args` in order, so a step cannot have its own")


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
    return tuple(launch_of(name, step, instance, step_group(step, instance)) for name, step in named)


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
    sizes += [
        arg
        for arg in instance.derived
        if DTYPES[arg.dtype].is_integer and not set(names(parse(arg.value))).isdisjoint(instance.sizes)
    ]
    if not sizes or any(DTYPES[arg.dtype].bits > 32 for arg in sizes):
        return ()
    counts = {
        arg.name: bind(arg.span, instance.constants, instance.types) for arg in instance.args if arg.is_array
    }
    return tuple(
        Require(
            f"({unparse(count)}) <= {MAX_INT32}",
            f"'{name}' has more than {MAX_INT32:,} elements, which overflows the kernel's 32-bit sizes",
        )
        for name, count in counts.items()
        if list(names(count))
    )


def copies_of(instance: Instance) -> tuple[Copy, ...]:
    return tuple(Copy(arg.name, arg.dtype, arg.count) for arg in instance.args if arg.is_constant)


def plan_of(instance: Instance, steps: Sequence[Step], alignments: dict[str, int]) -> Plan:
    return Plan(params_of(instance), (*index_limits(instance), *steps), alignments)


def with_derivations(launches: Sequence[Launch], instance: Instance) -> Iterator[Step]:
    """`threads: i32 = INNER_X` is each launch's own, so scalars are derived again when the group changes."""
    group = tuple(map(str, group_of(instance)))
    for launch in launches:
        if launch.group != group:
            group = launch.group
            constants = instance.constants | dict(zip(AXES, map(int, group), strict=True))
            yield from derivations(instance.derived, constants, instance.types)
        yield launch


def entry_of(launch: Launch, info: Info | None = None) -> EmittedEntry:
    is_fixed = not list(names(parse(launch.shared_bytes)))
    shared_bytes = max(0, int(evaluate(launch.shared_bytes, {}))) if is_fixed else None
    return EmittedEntry(launch.entry, tuple(map(int, launch.group)), shared_bytes, info or Info())
