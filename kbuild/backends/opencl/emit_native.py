"""Frames a user's OpenCL C."""

import re
from collections.abc import Mapping, Sequence

from kbuild.backends.emitting import Emitted
from kbuild.backends.opencl.arguments import SPELLINGS
from kbuild.backends.shared.front import parsing
from kbuild.backends.shared.front.declarations import Declaration
from kbuild.backends.shared.native import kernel_renaming, native_plan, native_structs
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language, Reading
from kbuild.backends.shared.native.source_info import entries_of
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch

_CONSTANT, _LOCAL = re.compile(r"\b(?:__)?constant\b"), re.compile(r"\b(?:__)?local\b")


def _head(name: str, group: tuple[int, ...], declaration: Declaration | None) -> str:
    # Where the source states a size of its own, compiling checks that it is the spec's.
    if declaration and declaration.attribute("reqd_work_group_size") is not None:
        return name
    return f"__attribute__((reqd_work_group_size({', '.join(map(str, group))}))) {name}"


LANGUAGE = Language(parsing.OPENCL, SPELLINGS, "opencl/prelude.j2")
RULES = kernel_renaming.RenamingRules("native/opencl.cl.j2", _head)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    instance, reading = source.instance, Reading(source, LANGUAGE, [step.entry for step in steps])
    if all(native_plan.takes_args_as_they_are(step, instance) and not step.group for step in steps):
        return kernel_renaming.emit(reading, steps, RULES)
    launches = native_plan.launches_of(steps, instance)
    wrappers = [_wrapper(reading, *pair) for pair in zip(steps, launches, strict=True)]
    plan = list(native_plan.with_derivations(launches, instance))
    return Emitted(
        source.render(RULES.template, reading.prelude, heads={}, wrappers=wrappers),
        native_plan.plan_of(instance, plan, native_plan.vector_alignments(instance)),
        entries_of(reading, steps, launches),
        includes=source.includes,
    )


def _wrapper(reading: Reading, step: NativeStep, launch: Launch) -> dict[str, object]:
    """A kernel that takes all of the args, and calls the user's with those that it takes."""
    instance, declaration = reading.source.instance, reading.declaration(step.entry)
    taken, written = native_plan.parameters_of(step, instance), declaration.parameters if declaration else ()
    declared = {one.name: text for one, text in zip(taken, written, strict=False)}
    parameters = []
    for arg in instance.args:
        own = declared.get(arg.name, "")
        space = "__constant" if _CONSTANT.search(own) else "__global"
        element = SPELLINGS[arg.dtype] if _is_to_number(own, instance.types) else "void"
        parameters.append(
            f"{space} {element} *{arg.name}_" if arg.is_array else f"{SPELLINGS[arg.dtype]} {arg.name}_"
        )
    arguments = [native_structs.c_argument(one, declared.get(one.name)) for one in taken]
    if launch.shared_bytes != "0" or (len(written) == len(taken) + 1 and _LOCAL.search(written[-1])):
        parameters.append("__local float4 *kbuild_shared")
        arguments.append("(__local void *)kbuild_shared")
    checks = [native_structs.c_check(one, declared.get(one.name), instance) for one in taken if one.fields]
    return {
        "head": _head(launch.entry, tuple(map(int, launch.group)), None),
        "parameters": parameters,
        "call_site": reading.call_site(declaration),
        "call": " ".join([*checks, f"{step.entry}({', '.join(arguments)});"]),
    }


def _is_to_number(declared: str, types: Mapping[str, str]) -> bool:
    """Whether a pointer is to a plain number. One to a vector, a struct or void is taken on trust."""
    return any(word in types or word in SPELLINGS.values() for word in re.findall(r"\w+", declared)[:-1])
