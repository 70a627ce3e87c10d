"""Frames a user's CUDA source."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild.backends.cuda import headers, host_code
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.native import kernel_wrappers
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.instance import NativeStep

RULES = kernel_wrappers.WrappingRules(
    spellings={
        **kernel_wrappers.SPELLINGS,
        "bf16": "__nv_bfloat16",
        "f8e4m3": "__nv_fp8_e4m3",
        "f8e5m2": "__nv_fp8_e5m2",
    },
    pieces="cuda/prelude.j2",
    headers={"f16": "cuda_fp16.h", "bf16": "cuda_bf16.h", "f8e4m3": "cuda_fp8.h", "f8e5m2": "cuda_fp8.h"},
    plain_headers=headers.PLAIN,
)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    text = host_code.device_text(source, [step.entry for step in steps])
    return kernel_wrappers.emit(source if text == source.text else replace(source, text=text), steps, RULES)
