"""Native source in a language whose kernels cannot call each other, as in OpenCL and Metal.

A macro gives each of the user's kernels our name and its launch bound, and leaves the rest as it is written.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.front.declarations import Declaration
from kbuild.backends.shared.native import native_plan
from kbuild.backends.shared.native.reading import Reading
from kbuild.backends.shared.native.source_info import info_of
from kbuild.core.errors import CompileError, SourceError, Span
from kbuild.core.instance import NativeStep
from kbuild.core.records import frozen


@frozen
class RenamingRules:
    template: str
    head: Callable[[str, tuple[int, ...], Declaration | None], str]
    """What stands for a kernel's name: from our name, the group and the user's declaration."""


def emit(reading: Reading, steps: Sequence[NativeStep], rules: RenamingRules) -> Emitted:
    source = reading.source
    instance, functions = source.instance, list(dict.fromkeys(step.entry for step in steps))
    for function in functions:
        if not function.isidentifier():
            message = f"'{function}' is not a plain name"
            raise SourceError(message, Span(source.path, 1, 1), "call it from a kernel that has one")
    # A function has one name, so the steps that run it share an entry point.
    names = dict(zip(functions, instance.entry_names(len(functions)), strict=True))
    groups = {step.entry: native_plan.step_group(step, instance) for step in steps}
    for step in (one for one in steps if native_plan.step_group(one, instance) != groups[one.entry]):
        raise CompileError(f"the steps that run {step.entry} must have the same max_inner_dims")
    launches = [
        native_plan.launch_of(names[step.entry], step, instance, groups[step.entry]) for step in steps
    ]
    entries = []
    for function, name in names.items():
        info = info_of(reading, function, name)
        own = [native_plan.entry_of(launch, info) for launch in launches if launch.entry == name]
        dynamic = [entry.dynamic_shared_bytes for entry in own]
        most = None if None in dynamic else max(filter(None, dynamic), default=0)
        entries.append(replace(own[0], dynamic_shared_bytes=most))
    heads = {one: rules.head(name, groups[one], reading.declaration(one)) for one, name in names.items()}
    return Emitted(
        source.render(rules.template, reading.prelude, heads=heads, wrappers=()),
        native_plan.plan_of(
            instance,
            list(native_plan.with_derivations(launches, instance)),
            native_plan.vector_alignments(instance),
        ),
        tuple(entries),
        includes=source.includes,
    )
