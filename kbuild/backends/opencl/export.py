"""OpenCL's part of exported C."""

from kbuild.backends.opencl import device

TEMPLATE = "export/opencl.c.j2"
HAS_STREAMS = True
PURPOSE = "Queues on an in-order cl_command_queue. Pass each array's cl_mem, cast to void *."
VALUES = {"padding_bytes": device.PADDING_BYTES}
