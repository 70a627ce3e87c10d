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
from kbuild.core.plan import Fill, Require, Scratch, Step
from kbuild.core.signature import Argument, Signature
from kbuild.core.sources import Sources
from kbuild.graph import declarative, demands
from kbuild.graph.flag_headers import flag_headers
from kbuild.graph.jinja_source import render_source
from kbuild.graph.portable import compile_kernel
from kbuild.ir.program import Machine, Program
from kbuild.okl import translate
from kbuild.passes import Observer
from kbuild.spec.kernel import Body, Choice

# The file name in an error that lies in a template and not in the user's own text.
_GENERATED = "<kbuild>"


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
        instance = _instance(signature, body, choice)
        text = _read(body.path, instance, target, sources)
        emitted = backend.native().emit(NativeSource(body.path, text, instance, sources), body.steps)
    else:
        entry, literal_type = body.steps[0].entry, None
        machine = backend.portable().machine(target.arch)
        if body.is_declarative:
            declared = declarative.declare(signature, body, choice, machine)
            instance = _instance(declared.signature, body, choice, declared.scratch)
            entry, text, literal_type = declarative.ENTRY, declared.text, declared.literal_type
            preconditions += declared.preconditions
        else:
            instance = _instance(signature, body, choice)
            text = _read(body.path, instance, target, sources)
        path = _GENERATED if body.is_declarative else body.path
        program = compile_kernel(
            path, text, entry, instance, machine, sources, literal_type=literal_type, plain=plain, after=after
        )
        emitted = backend.portable().emit(program, instance, target.arch)
        if not body.is_declarative:
            emitted = replace(emitted, demands=tuple(_demands(program, emitted)))
    steps = (*_opening_steps(instance, preconditions), *emitted.plan.steps)
    by_flags = flag_headers(body, emitted.text, body.flags.get(target.backend, ()), sources)
    includes = tuple(dict.fromkeys([*emitted.includes, *by_flags]))
    return replace(emitted, plan=replace(emitted.plan, steps=steps), includes=includes)


def type_check(signature: Signature, body: Body, choice: Choice, sources: Sources) -> None:
    declared = declarative.declare(signature, body, choice, Machine())
    instance = _instance(signature, body, choice, declared.scratch)
    translate(
        _GENERATED,
        declared.text,
        declarative.ENTRY,
        instance,
        Machine(),
        sources,
        literal_type=declared.literal_type,
    )


def _demands(program: Program, emitted: Emitted) -> Iterator[Demand]:
    for entry, described in zip(program.entries, emitted.entries, strict=True):
        if entry.group and (cause := entry.sized_by):
            yield Demand("threads", (math.prod(entry.group), *entry.group), cause.span, cause.hint)
        if cause := demands.of_shared_memory(entry):
            total = described.info.shared_memory.total_bytes or 0
            yield Demand("shared memory", (total,), cause.span, cause.hint)


def _instance(
    signature: Signature, body: Body, choice: Choice, scratch: tuple[Argument, ...] = ()
) -> Instance:
    types, constants = choice.types, choice.specialize | choice.tuning

    def concrete(arg: Argument) -> Argument:
        shape = tuple(
            axis if axis in signature.sizes else expr.unparse(bind(axis, constants, types))
            for axis in arg.shape
        )
        return replace(arg, dtype=types.get(arg.dtype, arg.dtype), shape=shape)

    return Instance(
        name=choice.name,
        debug_name=choice.debug_name,
        args=tuple(map(concrete, signature.args + scratch)),
        sizes=signature.sizes,
        types=types,
        constants=constants,
        defines=body.defines,
        max_inner_dims=choice.max_inner_dims,
        include_dirs=body.include_dirs,
        in_place=signature.in_place,
        fast_math=body.fast_math,
        evict_inputs=body.evict_inputs,
    )


def _opening_steps(instance: Instance, preconditions: tuple[str, ...]) -> list[Step]:
    steps: list[Step] = [Require(text, f"the constraint {text} does not hold") for text in preconditions]
    for arg in instance.args:
        if arg.role == "scratch":
            steps.append(Scratch(arg.name, arg.dtype, arg.count))
        if arg.fill is not None:
            steps.append(Fill(arg.name, arg.dtype, arg.count, arg.fill))
    return steps


def _read(path: str, instance: Instance, target: Target, sources: Sources) -> str:
    text = sources.read(path)
    if not path.endswith(".j2"):
        return text
    values = {**instance.defines, **instance.types, **instance.constants}
    own = {"entrypoint_name": instance.name, "backend": target.backend, "arch": target.arch}
    return render_source(path, own | values, instance.include_dirs, sources)
