"""The CPU's part of exported C."""

from collections.abc import Mapping

from kbuild.backends.cpu import host

TEMPLATE = "export/cpu.c.j2"
HAS_STREAMS = False
PURPOSE = "Runs on this machine's cores, on host arrays. The call returns when the kernel has finished."


def template_values() -> Mapping[str, object]:
    return {"x86_levels": host.X86_LEVELS}
