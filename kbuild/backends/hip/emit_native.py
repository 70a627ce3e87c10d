"""Frames a user's HIP source."""

import re
from collections.abc import Sequence

from kbuild.backends.emitting import Emitted
from kbuild.backends.hip import headers
from kbuild.backends.shared.native import kernel_wrappers
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.instance import NativeStep

RULES = kernel_wrappers.WrappingRules(
    spellings={**kernel_wrappers.SPELLINGS, "bf16": "hip_bfloat16"},
    pieces="hip/prelude.j2",
    plain_headers=headers.PLAIN,
    has_macro_stack=True,
    shared_declaration=re.compile(r"\b__shared__\b([^;{}]*);"),
)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    return kernel_wrappers.emit(source, steps, RULES)
