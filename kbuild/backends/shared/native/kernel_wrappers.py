"""Native source in CUDA's dialect, which HIP shares.

The user's kernels become inlined device functions, and each step gets a kernel with our name that calls one.
That works whatever their linkage, namespace or template arguments, and checks the arguments' types.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.native import c_text, native_batching, native_plan, native_structs
from kbuild.backends.shared.native.c_text import Declaration
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.source_info import entries_of
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.core.dtypes import DTYPES
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch
from kbuild.core.signature import Argument, Parameter
from kbuild.core.templates import TEMPLATES_DIR

SPELLINGS = {**C_TYPES, "u32": "unsigned int", "f16": "__half"}
_LIBC_MACROS = frozenset(re.findall(r"#define (\w+)", (TEMPLATES_DIR / "native/cuda_libc.h").read_text()))
_LANE_BYTES = {"char": 1, "short": 2, "half": 2, "bfloat16": 2, "int": 4, "float": 4, "double": 8, "long": 8}
# A vector of three is aligned like one of its elements.
_VECTOR_LANES = {2: 2, 4: 4}
_VECTOR_POINTER = re.compile(rf"({'|'.join(_LANE_BYTES)})([24])\b[\w\s]*\*")


@dataclass(frozen=True)
class WrappingRules:
    spellings: Mapping[str, str]
    pieces: str
    headers: Mapping[str, str] = field(default_factory=dict)
    """The header that declares each dtype that is not built in."""
    plain_headers: Collection[str] = ()
    """Headers that mean the same wherever they are included, so they do not prevent batching."""
    has_macro_stack: bool = False
    """Whether `#pragma push_macro` can put `__global__` and its kin back after the user's source."""
    shared_declaration: re.Pattern[str] | None = None
    """For a compiler that does not list shared variables: how to find them in the source."""


@dataclass(frozen=True)
class Wrapper:
    name: str
    attributes: str
    parameters: str
    call: str
    call_site: str


def emit(source: NativeSource, steps: Sequence[NativeStep], rules: WrappingRules) -> Emitted:
    instance = source.instance
    launches = native_plan.launches_of(steps, instance)
    declarations = [source.declaration(step.entry) for step in steps]
    wrappers = [
        _wrapper(source, step, declaration, launch, rules)
        for step, declaration, launch in zip(steps, declarations, launches, strict=True)
    ]
    prelude = source.prelude(rules.spellings, rules.pieces, [step.entry for step in steps], constexpr=True)
    dtypes = {*(arg.dtype for arg in instance.args), *(instance.types[name] for name in prelude.typedefs)}
    headers = [header for dtype, header in rules.headers.items() if dtype in dtypes]
    alignments = native_plan.vector_alignments(instance)
    args, copies = {arg.name: arg for arg in instance.args}, native_plan.copies_of(instance)
    for step, declaration in zip(steps, declarations, strict=True):
        taken = [args.get(one.name) for one in native_plan.parameters_of(step, instance, has_variables=True)]
        for name, nbytes in (_declared_alignments(declaration, taken) if declaration else {}).items():
            alignments[name] = max(nbytes, alignments.get(name, 0))
    isolation = native_batching.isolate(source, prelude, rules.plain_headers, _LIBC_MACROS.__contains__)
    # A variable is found by its name, and variants in one unit would each have one.
    isolation = None if copies else isolation
    return Emitted(
        source.render(
            "native/cuda.cu.j2",
            prelude,
            headers=headers,
            wrappers=wrappers,
            has_structs=any(one.fields for one in instance.parameters),
            isolation=isolation,
            has_macro_stack=rules.has_macro_stack,
            batch_macro=native_batching.BATCH_MACRO,
        ),
        native_plan.plan_of(
            instance, [*copies, *native_plan.with_derivations(launches, instance)], alignments
        ),
        entries_of(source, steps, launches, rules.shared_declaration),
        shareable=isolation is not None,
        includes=source.includes,
    )


def _declared_alignments(declaration: Declaration, args: Sequence[Argument | None]) -> dict[str, int]:
    """A `float4 *` parameter faults on a view that starts between vectors, whatever `VEC` is."""
    alignments = {}
    for arg, parameter in zip(args, declaration.parameters, strict=False):
        if arg and arg.is_array and (vector := _VECTOR_POINTER.search(parameter)):
            nbytes = min(_LANE_BYTES[vector[1]] * int(vector[2]), native_plan.WIDEST_LOAD_BYTES)
            if nbytes > DTYPES[arg.dtype].size_bytes:
                alignments[arg.name] = nbytes
    return alignments


def _wrapper(
    source: NativeSource,
    step: NativeStep,
    declaration: Declaration | None,
    launch: Launch,
    rules: WrappingRules,
) -> Wrapper:
    entry, args = (
        native_plan.step_entry(step, source.instance),
        {arg.name: arg for arg in source.instance.args},
    )
    # A template that is named without arguments has to deduce them, which it cannot from a stand-in.
    deduces = declaration is not None and "<" not in entry and "template" in c_text.words(declaration.prefix)
    # Only a kernel's own parameters lead to the read-only cache. It is the author's choice, as with nvcc.
    asks_for_restrict = source.mentions("__restrict__") or source.mentions("__restrict")
    parameters = []
    for arg in source.instance.args:
        name, spelling = f"{arg.name}_", rules.spellings[arg.dtype]
        restrict = "__restrict__ " if arg.role == "in" and asks_for_restrict else ""
        parameters.append(f"{spelling} *{restrict}{name}" if arg.is_array else f"{spelling} {name}")
    arguments = [
        f"{one.name}_" if deduces and not one.fields else _stand_in(one, args, rules.spellings)
        for one in native_plan.parameters_of(step, source.instance, has_variables=True)
    ]
    attributes = " ".join(_attributes(entry, declaration, launch))
    call = f"{entry.removeprefix('::')}({', '.join(arguments)})"
    return Wrapper(launch.entry, attributes, ", ".join(parameters), call, source.call_site(declaration))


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


def _attributes(entry: str, declaration: Declaration | None, launch: Launch) -> list[str]:
    x, y, z = map(int, launch.group)
    bounds, others = [str(x * y * z)], []
    if declaration:
        known = _template_arguments(declaration, entry)

        def outside(arguments: Sequence[str]) -> list[str]:
            return [re.sub(r"\w+", lambda word: known.get(word[0], word[0]), text) for text in arguments]

        bounds += outside(declaration.attribute("__launch_bounds__") or [])[1:]
        for name in ("__cluster_dims__", "__maxnreg__"):
            if (arguments := declaration.attribute(name)) is not None:
                others.append(f"{name}({', '.join(outside(arguments))})")
    # A kernel takes a bound on its threads or on its registers, and not both.
    if any(other.startswith("__maxnreg__") for other in others):
        return others
    return [f"__launch_bounds__({', '.join(bounds)})", *others]


def _template_arguments(declaration: Declaration, entry: str) -> dict[str, str]:
    """What each template parameter stands for, since the wrapper's attributes are outside the template."""
    header = re.search(
        r"\btemplate\s*<(.*?)>\s*(?:static|inline|extern|__|void)", declaration.prefix, re.DOTALL
    )
    if header is None:
        return {}
    given = c_text.arguments_at(f"({entry.partition('<')[2].rpartition('>')[0]})", 0)[0]
    known = {}
    for index, parameter in enumerate(c_text.arguments_at(f"({header[1]})", 0)[0]):
        declared, _, default = parameter.partition("=")
        value = given[index] if index < len(given) else default.strip()
        if value and (words := c_text.words(declared)):
            known[words[-1]] = value if words[0] in ("typename", "class") else f"({value})"
    return known
