"""HIP's part of exported C."""

from kbuild.backends.hip import device

TEMPLATE = "export/hip.c.j2"
HAS_STREAMS = True
PURPOSE = "Queues on a hipStream_t (NULL is the default one) of the thread's current device."
VALUES = {"max_axis_threads": device.MAX_AXIS_THREADS}
