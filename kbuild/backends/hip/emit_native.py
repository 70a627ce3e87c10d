"""Frames a user's HIP source."""

import re
from collections.abc import Sequence

from kbuild.backends.cuda.headers import macro_names
from kbuild.backends.emitting import Emitted
from kbuild.backends.hip import headers
from kbuild.backends.shared.native import kernel_wrappers
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.sources import Sources

DIALECT = kernel_wrappers.Dialect(
    spellings={**kernel_wrappers.SPELLINGS, "bf16": "hip_bfloat16"},
    pieces="hip/prelude.j2",
    headers={},
    plain_headers=headers.PLAIN,
    header_macros=macro_names(),
    has_macro_stack=True,
    shared_declaration=re.compile(r"\b__shared__\b([^;{}]*);"),
)


def emit(
    path: str, text: str, steps: Sequence[NativeStep], instance: Instance, arch: str, sources: Sources
) -> Emitted:
    return kernel_wrappers.emit(NativeSource.read(path, text, instance, sources), steps, DIALECT)
