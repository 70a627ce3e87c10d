"""Frames a user's Metal source."""

import math
import re
from collections.abc import Sequence

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.native import kernel_renaming
from kbuild.backends.shared.native.c_text import Declaration
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.text.c_names import NUMBER_TYPES
from kbuild.core.errors import SourceError, Unsupported
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.sources import Sources

SPELLINGS = {**NUMBER_TYPES, "bool": "bool", "f16": "half", "bf16": "bfloat"}
del SPELLINGS["f64"]
_BOUND = "max_total_threads_per_threadgroup"
_BUFFER = re.compile(r"\bbuffer\s*\(\s*(\d+)\s*\)")


def _head(name: str, group: tuple[int, ...], declaration: Declaration | None) -> str:
    if declaration and declaration.attribute(_BOUND) is not None:
        return name
    return f"{name} [[{_BOUND}({math.prod(group)})]] "


DIALECT = kernel_renaming.Dialect(
    "native/metal.metal.j2",
    SPELLINGS,
    "metal/prelude.j2",
    re.compile(r"\bthreadgroup\s([^;{}=]*[\w\]])\s*;"),
    _head,
)


def emit(
    path: str, text: str, steps: Sequence[NativeStep], instance: Instance, arch: str, sources: Sources
) -> Emitted:
    if "f64" in (*instance.types.values(), *(arg.dtype for arg in instance.args)):
        raise Unsupported("Metal has no f64")
    source = NativeSource.read(path, text, instance, sources)
    for declaration in filter(None, (source.declaration(step.entry) for step in steps)):
        beyond = [
            n for n in _BUFFER.findall(" ".join(declaration.parameters)) if int(n) >= len(instance.args)
        ]
        if beyond:
            message = f"the kernel binds buffer {beyond[0]}, but the spec's args has {len(instance.args)}"
            raise SourceError(message, declaration.span, "argument N is [[buffer(N)]], counting from 0")
    return kernel_renaming.emit(source, steps, DIALECT)
