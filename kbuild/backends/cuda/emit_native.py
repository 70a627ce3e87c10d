"""Frames a user's CUDA source."""

from collections.abc import Sequence

from kbuild.backends.cuda import archs, headers
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.front import parsing
from kbuild.backends.shared.native import kernel_wrappers
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.native.reading import Language
from kbuild.core.instance import NativeStep

SPELLINGS = {
    **kernel_wrappers.SPELLINGS,
    "bf16": "__nv_bfloat16",
    "f8e4m3": "__nv_fp8_e4m3",
    "f8e5m2": "__nv_fp8_e5m2",
}


def arch_macros(name: str) -> list[str]:
    arch = archs.parse(name) or archs.Arch(90, False, "")
    own = [f"__CUDA_ARCH_FEAT_SM{arch.capability}_ALL=1"] * (arch.suffix == "a")
    return [f"__CUDA_ARCH__={arch.capability}0", f"__CUDA_ARCH_LIST__={arch.capability}0", *own]


RULES = kernel_wrappers.WrappingRules(
    Language(parsing.CUDA, SPELLINGS, "cuda/prelude.j2", has_constexpr=True, arch_macros=arch_macros),
    headers={"f16": "cuda_fp16.h", "bf16": "cuda_bf16.h", "f8e4m3": "cuda_fp8.h", "f8e5m2": "cuda_fp8.h"},
    plain_headers=headers.PLAIN,
)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    return kernel_wrappers.emit(source, steps, RULES)
