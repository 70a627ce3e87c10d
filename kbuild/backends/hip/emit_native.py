"""Frames a user's HIP source."""

from collections.abc import Sequence

from kbuild.backends.emitting import Emitted
from kbuild.backends.hip import headers
from kbuild.backends.shared.front import parsing
from kbuild.backends.shared.native import kernel_wrappers
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language
from kbuild.core.instance import NativeStep

LANGUAGE = Language(
    parsing.HIP,
    {**kernel_wrappers.SPELLINGS, "bf16": "hip_bfloat16"},
    "hip/prelude.j2",
    has_constexpr=True,
    arch_macros=lambda arch: [f"__{arch or 'gfx942'}__=1"],
)
RULES = kernel_wrappers.WrappingRules(LANGUAGE, plain_headers=headers.PLAIN, is_hip=True)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    return kernel_wrappers.emit(source, steps, RULES)
