"""Turns one variant, in any body form, into a backend's source and a whole launch plan."""

import math
from collections.abc import Iterator
from dataclasses import replace

from kbuild import backends
from kbuild.backends.emitting import Demand, Emitted
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core import expr
from kbuild.core.evaluate import bind
from kbuild.core.hardware import Target
from kbuild.core.instance import Instance
from kbuild.core.plan import Fill, Require, Scratch, Step, derivations
from kbuild.core.signature import Argument, Signature
from kbuild.core.sources import Sources, after_headers
from kbuild.graph import declarative, demands
from kbuild.graph.flag_headers import flag_headers
from kbuild.graph.jinja_source import macro_value, render_source
from kbuild.graph.portable import compile_kernel
from kbuild.ir.program import Program
from kbuild.passes import Observer, lower
from kbuild.spec.kernel import Body, Choice


def emit(
    signature: Signature,
    body: Body,
    choice: Choice,
    target: Target,
    sources: Sources,
    *,
    plain: bool = False,
    after: Observer | None = None,
) -> Emitted:
    """`plain` asks for the loops' meaning in order, which is the oracle of kernels with no reference.

    `after` is given each pass's name and result. Native source goes through none.
    """
    backend, preconditions = backends.get(target.backend), choice.preconditions
    if body.form == "native":
        instance = instance_of(signature, body, choice)
        text = read_source(body.path, instance, target, sources)
        source = NativeSource(
            body.path, text, instance, sources, target.arch, body.flags.get(target.backend, ())
        )
        emitted = backend.native().emit(source, body.steps)
    else:
        machine = backend.portable().machine(target.arch)
        if body.formula:
            lowered = declarative.lower(signature, body, choice, machine)
            # The procedure fills its own outputs, and keeps a spec's scratch arrays where it likes.
            args = tuple(replace(arg, fill=None) for arg in signature.args if arg.role != "scratch")
            instance = instance_of(replace(signature, args=args + lowered.scratch), body, choice)
            instance = replace(instance, sizes=signature.sizes + lowered.strides, strides=lowered.strides)
            if choice.knobs and lowered.only_streams:
                instance = replace(instance, evict_inputs=body.evict_inputs or "first")
            program = lower(lowered.procedure, instance, machine, after)
            preconditions += lowered.preconditions
        else:
            instance = instance_of(signature, body, choice)
            text, entry = read_source(body.path, instance, target, sources), body.steps[0].entry
            text = after_headers(body.include, text)
            program = compile_kernel(
                body.path, text, entry, instance, machine, sources, plain=plain, after=after
            )
        emitted = backend.portable().emit(program, instance, target.arch)
        emitted = replace(emitted, demands=tuple(_demands(program, emitted)))
        if body.formula:
            emitted = replace(emitted, rounding=lowered.rounding, masks_by_zeros=lowered.masks_by_zeros)
    steps = (*opening_steps(instance, preconditions), *emitted.plan.steps)
    by_flags = flag_headers(body, emitted.text, body.flags.get(target.backend, ()), sources)
    includes = tuple(dict.fromkeys([*emitted.includes, *by_flags]))
    return replace(emitted, plan=replace(emitted.plan, steps=steps), includes=includes)


def _demands(program: Program, emitted: Emitted) -> Iterator[Demand]:
    for entry, described in zip(program.entries, emitted.entries, strict=True):
        if entry.group and (cause := entry.sized_by):
            yield Demand("threads", (math.prod(entry.group), *entry.group), cause.span, cause.hint)
        if cause := demands.of_shared_memory(entry):
            total = described.info.shared_memory.total_bytes or 0
            yield Demand("shared memory", (total,), cause.span, cause.hint)


def instance_of(signature: Signature, body: Body, choice: Choice) -> Instance:
    types, constants = choice.types, choice.specialize | choice.tuning
    presence = {} if body.form == "native" else signature.presence
    signature = replace(signature, derived=(*signature.derived, *presence.values()))

    def concrete(arg: Argument) -> Argument:
        shape = tuple(
            axis if axis in signature.sizes else expr.unparse(bind(axis, constants, types))
            for axis in arg.shape
        )
        return replace(arg, dtype=types.get(arg.dtype, arg.dtype), shape=shape)

    return Instance(
        name=choice.name,
        debug_name=choice.debug_name,
        args=tuple(map(concrete, signature.all_args)),
        sizes=signature.sizes + signature.strides,
        strides=signature.strides,
        types=types,
        constants=constants,
        defines=body.defines,
        max_inner_dims=choice.max_inner_dims,
        include_dirs=body.include_dirs,
        include=body.include,
        in_place=signature.in_place,
        fast_math=body.fast_math,
        evict_inputs=body.evict_inputs,
        derived=tuple(map(concrete, signature.derived)),
        parameters=signature.parameters,
        presence={array: flag.name for array, flag in presence.items()},
    )


def opening_steps(instance: Instance, preconditions: tuple[str, ...]) -> list[Step]:
    """A constraint comes before the derived scalars if it can, since it may be what keeps them defined."""
    derived = {arg.name for arg in instance.derived}
    checks = [Require(text, f"the constraint {text} does not hold") for text in preconditions]
    steps: list[Step] = [one for one in checks if derived.isdisjoint(expr.names(expr.parse(one.condition)))]
    later = [one for one in checks if one not in steps]
    steps += [*derivations(instance.derived, instance.constants, instance.types), *later]
    for arg in instance.args:
        if arg.role == "scratch":
            steps.append(Scratch(arg.name, arg.dtype, arg.count))
        if arg.fill is not None:
            steps.append(Fill(arg.name, arg.dtype, arg.count, arg.fill))
    return steps


def read_source(path: str, instance: Instance, target: Target, sources: Sources) -> str:
    text = sources.read(path)
    if not path.endswith(".j2"):
        return text
    defines = {name: macro_value(text) for name, text in instance.defines.items()}
    values = {**defines, **instance.types, **instance.constants}
    own = {"entrypoint_name": instance.name, "backend": target.backend, "arch": target.arch}
    return render_source(path, own | values, instance.include_dirs, sources)
