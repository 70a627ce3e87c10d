"""The CPU's part of exported C."""

from kbuild.backends.cpu import host

TEMPLATE = "export/cpu.c.j2"
HAS_STREAMS = False
PURPOSE = "Runs on this machine's cores, on host arrays. The call returns when the kernel has finished."
VALUES = {"x86_levels": host.X86_LEVELS, "macos_x86_levels": host.MACOS_X86_LEVELS}
