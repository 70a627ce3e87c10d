"""Frames a user's C function so that it can be called with packed parameters."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.front import parsing
from kbuild.backends.shared.native import native_plan, native_structs
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language, Reading
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import CompileError
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import names, parse
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch

# The compiler's own names need no header, which would have to come before the user's feature macros.
SPELLINGS = {
    **C_TYPES,
    "bool": "_Bool",
    "f16": "_Float16",
    "bf16": "__bf16",
    "i64": "__INT64_TYPE__",
    "u64": "__UINT64_TYPE__",
}
LANGUAGE = Language(parsing.C, SPELLINGS, "c/prelude.j2")


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    instance = source.instance
    reading = Reading(source, LANGUAGE, [step.entry for step in steps])
    launches = [Launch(name) for name in instance.entry_names(len(steps))]
    wrappers = [_wrapper(reading, launch.entry, step) for launch, step in zip(launches, steps, strict=True)]
    copies = [arg for arg in instance.args if arg.is_constant]
    for arg in (one for one in copies if names(parse(one.count))):
        raise CompileError(f"C source can take '{arg.name}' as a variable only if its shape is fixed")
    sizes = {arg.name: int(evaluate(arg.count, {})) * DTYPES[arg.dtype].size_bytes for arg in copies}
    return Emitted(
        source.render("native/cpu.c.j2", reading.prelude, wrappers=wrappers, copies=sizes),
        native_plan.plan_of(instance, launches, native_plan.vector_alignments(instance)),
        tuple(replace(native_plan.entry_of(launch), group=None) for launch in launches),
        includes=source.includes,
    )


def _wrapper(reading: Reading, name: str, step: NativeStep) -> dict[str, object]:
    source, declaration = reading.source, reading.declaration(step.entry)
    written = declaration.parameters if declaration else ()
    parameters = native_plan.parameters_of(step, source.instance, has_variables=True)
    declared = {one.name: text for one, text in zip(parameters, written, strict=False)}
    fields = {}
    for arg in source.instance.args:
        spelling = SPELLINGS[arg.dtype]
        # `long long` is as wide as `int64_t`, but a pointer to one is not a pointer to the other.
        if arg.dtype in ("i64", "u64") and "long long" in declared.get(arg.name, ""):
            spelling = "long long" if arg.dtype == "i64" else "unsigned long long"
        fields[f"{arg.name}_"] = f"{spelling} *" if arg.is_array else f"{spelling} "
    return {
        "name": name,
        "entry": step.entry,
        "fields": fields,
        "checks": [
            native_structs.c_check(one, declared.get(one.name), source.instance)
            for one in parameters
            if one.fields
        ],
        "arguments": [
            native_structs.c_argument(one, declared.get(one.name), "kbuild_args->") for one in parameters
        ],
        "call_site": reading.call_site(declaration),
    }
