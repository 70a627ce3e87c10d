"""Native source in CUDA's dialect, which HIP shares.

The user's kernels become inlined device functions, and each step gets a kernel with our name that calls one.
That works whatever their linkage, namespace or template arguments, and checks the arguments' types. For
nvcc they stay kernels, which the host's code may launch. They are then called through a pointer, and inlined.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field

from kbuild.backends.emitting import BATCH_MACRO, Emitted
from kbuild.backends.shared.front import declarations, directives
from kbuild.backends.shared.front.declarations import Declaration
from kbuild.backends.shared.native import native_batching, native_plan, native_structs
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language, Reading
from kbuild.backends.shared.native.source_info import entries_of
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.core.dtypes import DTYPES
from kbuild.core.installation import TEMPLATES_DIR
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch
from kbuild.core.records import frozen
from kbuild.core.signature import Argument, Parameter

SPELLINGS = {**C_TYPES, "u32": "unsigned int", "f16": "__half"}
_LIBC_MACROS = frozenset(re.findall(r"#define (\w+)", (TEMPLATES_DIR / "native/cuda_libc.h").read_text()))
_STAND_INS = "".join(
    (TEMPLATES_DIR / f"native/cuda_{name}.h").read_text() for name in ("arguments", "structs")
)
_ENTRIES_MARK = "// The entry points."
# More than a spec can have.
MAX_PARAMETERS = 1024
# A vector of three is aligned like one of its elements.
_VECTOR_LANES = {2: 2, 4: 4}


@frozen
class WrappingRules:
    language: Language
    headers: Mapping[str, str] = field(default_factory=dict)
    """The header that declares each dtype that is not built in."""
    plain_headers: Collection[str] = ()
    """Headers that mean the same wherever they are included, so they do not prevent batching."""
    is_hip: bool = False
    """hipRTC has `#pragma push_macro`, does not list shared variables, and has no nvcc to stand in for it."""


@frozen
class Wrapper:
    name: str
    constants: list[str]
    attributes: str
    parameters: str
    call: str
    call_by_pointer: str
    call_site: str
    alignments: dict[str, int]


def emit(source: NativeSource, steps: Sequence[NativeStep], rules: WrappingRules) -> Emitted:
    instance = source.instance
    launches = native_plan.launches_of(steps, instance)
    reading = Reading(source, rules.language, [step.entry for step in steps])
    wrappers = [_wrapper(reading, step, launch) for step, launch in zip(steps, launches, strict=True)]
    prelude, copies = reading.prelude, native_plan.copies_of(instance)
    dtypes = {*(arg.dtype for arg in instance.args), *(instance.types[name] for name in prelude.typedefs)}
    headers = [header for dtype, header in rules.headers.items() if dtype in dtypes]
    alignments = native_plan.vector_alignments(instance)
    for name, nbytes in (pair for wrapper in wrappers for pair in wrapper.alignments.items()):
        alignments[name] = max(nbytes, alignments.get(name, 0))
    isolation = native_batching.isolate(reading, rules.plain_headers, _LIBC_MACROS.__contains__)
    # A variable is found by its name, and variants in one unit would each have one.
    isolation = None if copies else isolation
    # Variants in one module would write to each other's variables.
    is_alone = rules.is_hip or bool(copies) or reading.outline.has_variables
    text = source.render(
        "native/cuda.cu.j2",
        prelude,
        headers=headers,
        wrappers=wrappers,
        has_structs=any(one.fields for one in instance.parameters),
        isolation=isolation,
        is_hip=rules.is_hip,
        batch_macro=BATCH_MACRO,
        entries_mark=_ENTRIES_MARK,
    )
    return Emitted(
        text,
        native_plan.plan_of(
            instance, [*copies, *native_plan.with_derivations(launches, instance)], alignments
        ),
        entries_of(reading, steps, launches) if rules.is_hip else tuple(map(native_plan.entry_of, launches)),
        shareable=isolation is not None,
        includes=source.includes,
        is_native=True,
        entries_at=0 if isolation or is_alone else text.rindex(_ENTRIES_MARK),
        has_host_code=not rules.is_hip and reading.has_host_code(),
        shared_variables=() if rules.is_hip else reading.shared_variables(),
    )


def _wrapper(reading: Reading, step: NativeStep, launch: Launch) -> Wrapper:
    source, spellings = reading.source, reading.language.spellings
    entry = native_plan.step_entry(step, source.instance).removeprefix("::")
    args, declaration = {arg.name: arg for arg in source.instance.args}, reading.declaration(entry)
    # Only a kernel's own parameters lead to the read-only cache. It is the author's choice, as with nvcc.
    asks_for_restrict = source.mentions("__restrict__") or source.mentions("__restrict")
    declared = []
    for arg in args.values():
        name, spelling = f"{arg.name}_", spellings[arg.dtype]
        restrict = "__restrict__ " if arg.role == "in" and asks_for_restrict else ""
        declared.append(f"{spelling} *{restrict}{name}" if arg.is_array else f"{spelling} {name}")
    parameters, taken = (
        ", ".join(declared),
        native_plan.parameters_of(step, source.instance, has_variables=True),
    )
    deduced = _deduced(declaration, entry) if declaration else set()
    arguments = [
        f"{one.name}_" if index in deduced and not one.fields else _stand_in(one, args, spellings)
        for index, one in enumerate(taken)
    ]
    call, pointer = f"{entry}({', '.join(arguments)})", f"kbuild::pointer_to({entry})"
    is_open = deduced or len(reading.overloads(entry)) > 1
    if is_open and (called := reading.called(entry, parameters, call, _STAND_INS)):
        declaration, pointer = called, f"kbuild::pointer_to<{called.type}>({entry})"
    elif is_open and declaration and not declaration.template:
        pointer = f"kbuild::pointer_to<{declaration.type}>({entry})"
    attributes, constants = _attributes(entry, declaration, launch)
    if declaration:  # a call through a pointer has no default arguments
        given, left = declarations.template_arguments_in(entry), declaration.defaults[len(arguments) :]
        arguments += [declaration.instantiated(text, given) for text in left if text]
    return Wrapper(
        launch.entry,
        constants,
        " ".join(attributes),
        parameters,
        call,
        f"{pointer}({', '.join(arguments)})",
        reading.call_site(declaration),
        _alignments(reading, declaration, [args.get(one.name) for one in taken]) if declaration else {},
    )


def _deduced(declaration: Declaration, entry: str) -> set[int]:
    """The parameters that a template has to deduce its arguments from, which it cannot from a stand-in."""
    given = len(declarations.template_arguments_in(entry))
    open_ = {one.name for one in declaration.template[given:] if not (given and (one.default or one.is_pack))}
    found = {
        index for index, text in enumerate(declaration.parameters) if open_ & set(directives.words(text))
    }
    has_pack = found and "..." in declaration.parameters[max(found)]
    return found | set(range(max(found), MAX_PARAMETERS) if has_pack else ())


def _alignments(
    reading: Reading, declaration: Declaration, args: Sequence[Argument | None]
) -> dict[str, int]:
    """A `float4 *` parameter faults on a view that starts between vectors, whatever `VEC` is."""
    return {
        arg.name: min(nbytes, native_plan.WIDEST_LOAD_BYTES)
        for arg, text, nbytes in zip(args, declaration.parameters, declaration.alignments, strict=False)
        if arg
        and arg.is_array
        and nbytes > DTYPES[arg.dtype].size_bytes
        # The outline does not know the constants' values.
        and reading.prelude.constants.keys().isdisjoint(directives.words(text))
    }


def _stand_in(parameter: Parameter, args: Mapping[str, Argument], spellings: Mapping[str, str]) -> str:
    """What converts to any parameter that can hold it."""
    kinds = {
        name: f"kbuild::{'array' if args[name].is_array else 'scalar'}<{spellings[args[name].dtype]}>"
        for name in parameter.leaves()
    }
    if not parameter.fields:
        return f"{kinds[parameter.name]}{{{parameter.name}_}}"
    offsets, size, _ = native_structs.layout(parameter, args, _VECTOR_LANES)
    fields = ", ".join(f"kbuild::field<{offsets[name]}, {kind}>" for name, kind in kinds.items())
    return f"kbuild::record<{size}, {fields}>({', '.join(f'{{{name}_}}' for name in kinds)})"


def _attributes(entry: str, declaration: Declaration | None, launch: Launch) -> tuple[list[str], list[str]]:
    """The entry point's attributes, and the constants that they name in the kernel's namespace."""
    x, y, z = map(int, launch.group)
    constants: list[str] = []

    def carried(name: str, first: int = 0) -> list[str] | None:
        if declaration is None or (written := declaration.attribute(name)) is None:
            return None
        return [_outside(declaration, entry, text, launch, constants) for text in written[first:]]

    bounds = f"__launch_bounds__({', '.join([str(x * y * z), *(carried('__launch_bounds__', 1) or [])])})"
    others = {name: carried(name) for name in ("__cluster_dims__", "__maxnreg__")}
    attributes = [f"{name}({', '.join(given)})" for name, given in others.items() if given is not None]
    # A kernel takes a bound on its threads or on its registers, and not both.
    return [*[bounds] * (others["__maxnreg__"] is None), *attributes], constants


def _outside(declaration: Declaration, entry: str, text: str, launch: Launch, constants: list[str]) -> str:
    """An expression of the declaration's, for the entry point. It may add to `constants`."""
    text = declaration.instantiated(text, declarations.template_arguments_in(entry))
    if not declaration.scope:
        return text
    scope, name = "::".join(declaration.scope), f"{launch.entry}_value{len(constants)}"
    constants.append(f"namespace {scope} {{ constexpr auto {name} = {text}; }}")
    return f"{scope}::{name}"
