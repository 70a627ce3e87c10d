"""Stand-ins for the host's headers, which CUDA source includes by habit and NVRTC does not have."""

from functools import cache

from kbuild.core.installation import TEMPLATES_DIR

# All that device code uses of these is built in.
_BUILT_IN = ("cuda.h", "cuda_runtime.h", "cuda_runtime_api.h", "device_launch_parameters.h", "stdbool.h")
_C_LIBRARY = (
    *("assert", "float", "inttypes", "limits", "math"),
    *("stddef", "stdint", "stdio", "stdlib", "string"),
)
_FROM_LIBCUDACXX = (
    *("algorithm", "array", "bit", "complex", "functional"),
    *("limits", "numeric", "tuple", "type_traits", "utility"),
)
# <cub/cub.cuh> refuses NVRTC, as it also has the algorithms that the host launches. These are for kernels.
_FROM_CUB = (
    *(f"block/block_{name}" for name in ("adjacent_difference", "discontinuity", "exchange", "histogram")),
    *(f"block/block_{name}" for name in ("load", "merge_sort", "radix_sort", "reduce", "scan", "store")),
    *(f"warp/warp_{name}" for name in ("exchange", "load", "merge_sort", "reduce", "scan", "store")),
)
# Only the host's code can use these, so they are empty. A file that does use them goes to nvcc.
HOST_ONLY = (
    *("chrono", "ctime", "fstream", "iomanip", "iostream", "map", "memory", "random", "sstream", "stdexcept"),
    *("string", "thread", "unordered_map", "vector", "omp.h", "sys/time.h", "time.h", "unistd.h"),
    *("cublas_v2.h", "cuda_profiler_api.h", "thrust/device_vector.h", "thrust/host_vector.h"),
)
_C_LIBRARY_FILE = "kbuild_libc.h"
C_LIBRARY_HEADERS = tuple(form.format(name) for name in _C_LIBRARY for form in ("{}.h", "c{}"))
DEVICE_ONLY = frozenset({*_BUILT_IN, "cuda_fp16.h", "cuda_bf16.h", *C_LIBRARY_HEADERS})
# These need none of NVRTC's optional built-ins, and may be included in any order.
PLAIN = frozenset({*DEVICE_ONLY, *HOST_ONLY})


def c_library() -> dict[str, str]:
    headers = dict.fromkeys(C_LIBRARY_HEADERS, f"#include <{_C_LIBRARY_FILE}>\n")
    return {**headers, _C_LIBRARY_FILE: (TEMPLATES_DIR / "native" / "cuda_libc.h").read_text()}


@cache
def stand_ins() -> dict[str, str]:
    headers = {
        **dict.fromkeys(_BUILT_IN, "\n"),
        **dict.fromkeys(HOST_ONLY, "namespace std {}\n"),
        **c_library(),
    }
    for name in _FROM_LIBCUDACXX:
        headers[name] = f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
    headers["cub/cub.cuh"] = "".join(f"#include <cub/{name}.cuh>\n" for name in _FROM_CUB)
    return headers
