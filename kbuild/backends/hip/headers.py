"""Stand-ins for the headers that HIP source includes by habit and hipRTC does not have."""

from functools import cache

from kbuild.backends.cuda import headers as cuda_headers

# All that device code uses of these is built in.
_BUILT_IN = tuple(
    f"hip/{name}.h"
    for name in ("hip_runtime", "hip_runtime_api", "hip_fp16", "hip_bfloat16", "hip_vector_types")
)
PLAIN = frozenset({*_BUILT_IN, *cuda_headers.C_LIBRARY_HEADERS})


@cache
def stand_ins() -> dict[str, str]:
    return {**dict.fromkeys(_BUILT_IN, "\n"), **cuda_headers.c_library()}
