"""Frames a user's Metal source."""

import math
import re
from collections.abc import Sequence

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.front import parsing
from kbuild.backends.shared.front.declarations import Declaration
from kbuild.backends.shared.native import kernel_renaming, native_plan
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language, Reading
from kbuild.backends.shared.text.c_names import NUMBER_TYPES
from kbuild.core.errors import SourceError, Unsupported
from kbuild.core.instance import NativeStep

SPELLINGS = {**NUMBER_TYPES, "bool": "bool", "f16": "half", "bf16": "bfloat"}
_BOUND = "max_total_threads_per_threadgroup"
_BUFFER = re.compile(r"\bbuffer\s*\(\s*(\d+)\s*\)")


def _head(name: str, group: tuple[int, ...], declaration: Declaration | None) -> str:
    if declaration and declaration.attribute(_BOUND) is not None:
        return name
    return f"{name} [[{_BOUND}({math.prod(group)})]] "


LANGUAGE = Language(parsing.METAL, SPELLINGS, "metal/prelude.j2")
RULES = kernel_renaming.RenamingRules("native/metal.metal.j2", _head)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    instance = source.instance
    if "f64" in (*instance.types.values(), *(arg.dtype for arg in instance.args)):
        raise Unsupported("Metal has no f64")
    native_plan.require_plain_args(steps, instance, "Metal")
    reading = Reading(source, LANGUAGE, [step.entry for step in steps])
    for declaration in filter(None, (reading.declaration(step.entry) for step in steps)):
        bound = map(int, _BUFFER.findall(" ".join(declaration.parameters)))
        if beyond := [number for number in bound if number >= len(instance.args)]:
            message = f"the kernel binds buffer {beyond[0]}, but the spec's args has {len(instance.args)}"
            raise SourceError(message, declaration.span, "argument N is [[buffer(N)]], counting from 0")
    return kernel_renaming.emit(reading, steps, RULES)
