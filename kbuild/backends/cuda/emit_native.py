"""Frames a user's CUDA source."""

from collections.abc import Sequence

from kbuild.backends.cuda import headers, host_code
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.native import kernel_wrappers
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.sources import Sources

DIALECT = kernel_wrappers.Dialect(
    spellings={
        **kernel_wrappers.SPELLINGS,
        "bf16": "__nv_bfloat16",
        "f8e4m3": "__nv_fp8_e4m3",
        "f8e5m2": "__nv_fp8_e5m2",
    },
    pieces="cuda/prelude.j2",
    headers={"f16": "cuda_fp16.h", "bf16": "cuda_bf16.h", "f8e4m3": "cuda_fp8.h", "f8e5m2": "cuda_fp8.h"},
    plain_headers=headers.PLAIN,
    header_macros=headers.macro_names(),
)


def emit(
    path: str, text: str, steps: Sequence[NativeStep], instance: Instance, arch: str, sources: Sources
) -> Emitted:
    whole = NativeSource.read(path, text, instance, sources)
    text = host_code.device_text(whole, [step.entry for step in steps])
    source = whole if text == whole.text else NativeSource.read(path, text, instance, sources)
    return kernel_wrappers.emit(source, steps, DIALECT)
