"""CUDA's part of exported C."""

from kbuild.backends.cuda import archs, device
from kbuild.backends.shared.devices import driver_api

TEMPLATE = "export/cuda.c.j2"
HAS_STREAMS = True
PURPOSE = "Queues on a CUstream or cudaStream_t (NULL is the default one) of the thread's current context."
VALUES = {
    "library": device.LIBRARY,
    "tegra": archs.TEGRA,
    "default_shared_bytes": archs.DEFAULT_SHARED_BYTES,
    "pool_keeps_bytes": device.POOL_KEEPS_BYTES,
    "strided_fill_elements": driver_api.STRIDED_FILL_ELEMENTS,
}
