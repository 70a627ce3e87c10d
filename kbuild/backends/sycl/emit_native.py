"""Frames a user's SYCL device function, which takes the `args` and a `sycl::nd_item` before or after them."""

import re
from collections.abc import Sequence

from kbuild.backends.emitting import BATCH_MACRO, Emitted
from kbuild.backends.shared.front import parsing
from kbuild.backends.shared.native import native_batching, native_plan, native_structs
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language, Reading
from kbuild.backends.shared.native.source_info import entries_of
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.core.errors import SourceError
from kbuild.core.instance import NativeStep
from kbuild.core.plan import Launch
from kbuild.core.records import frozen

SPELLINGS = {
    **C_TYPES,
    "f16": "sycl::half",
    "bf16": "sycl::ext::oneapi::bfloat16",
    **{f"i{bits}": f"std::int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"std::uint{bits}_t" for bits in (8, 16, 32, 64)},
}
_PLAIN_HEADERS = ("sycl/sycl.hpp", "algorithm", "cfloat", "climits", "cmath", "cstddef", "cstdint", "limits")
# A variant that redefined one of these would take it from the rest of its batch.
_HEADER_MACRO = re.compile(r"(M|FLT|DBL|FP|KB|KBUILD)_\w+|\w+_(MIN|MAX)|NAN|INFINITY|NULL|assert")
_ITEM = re.compile(r"\bnd_item\s*<\s*([123]?)\s*>")
LANGUAGE = Language(parsing.SYCL, SPELLINGS, "sycl/prelude.j2", has_constexpr=True)


@frozen
class Wrapper:
    name: str
    fields: tuple[tuple[str, str], ...]
    group: tuple[int, ...]
    call: str
    takes_shared: bool
    dimensions: int


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    instance, launches = source.instance, native_plan.launches_of(steps, source.instance)
    reading = Reading(source, LANGUAGE, [step.entry for step in steps])
    isolation = native_batching.isolate(reading, _PLAIN_HEADERS, _HEADER_MACRO.fullmatch)
    return Emitted(
        source.render(
            "native/sycl.cpp.j2",
            reading.prelude,
            wrappers=[_wrapper(reading, *pair) for pair in zip(steps, launches, strict=True)],
            isolation=isolation,
            batch_macro=BATCH_MACRO,
        ),
        native_plan.plan_of(
            instance,
            list(native_plan.with_derivations(launches, instance)),
            native_plan.vector_alignments(instance),
        ),
        entries_of(reading, steps, launches),
        shareable=isolation is not None,
        includes=source.includes,
    )


def _wrapper(reading: Reading, step: NativeStep, launch: Launch) -> Wrapper:
    source = reading.source
    args, declaration = source.instance.args, reading.declaration(step.entry)
    fields = tuple((SPELLINGS[arg.dtype] + (" *" if arg.is_array else " "), f"{arg.name}_") for arg in args)
    # Where only a macro makes the function, it is taken to have the first of the forms.
    written = declaration.parameters if declaration else ("nd_item<3>",)
    items = {index: item for index, text in enumerate(written) if (item := _ITEM.search(text))}
    taken = native_plan.parameters_of(step, source.instance)
    takes_shared = len(written) - len(items) > len(taken) if declaration else launch.shared_bytes != "0"
    arguments = [native_structs.initializer(one, "kb_args.") for one in taken] + ["kb_dynamic"] * takes_shared
    dimensions = 3
    for index, item in items.items():
        arguments.insert(index, "kb_item")
        dimensions = int(item[1] or 1)
    if declaration and any(size != "1" for size in launch.grid[dimensions:] + launch.group[dimensions:]):
        message = f"the spec's grid or max_inner_dims has more axes than nd_item<{dimensions}>"
        raise SourceError(message, declaration.span)
    function = native_plan.step_entry(step, source.instance).removeprefix("::")
    call = f"{reading.call_site(declaration)}\n          {function}({', '.join(arguments)});"
    return Wrapper(launch.entry, fields, tuple(map(int, launch.group)), call, takes_shared, dimensions)
