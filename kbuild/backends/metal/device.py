"""There is no Metal launcher. On a Mac, the wgpu backend runs kernels through Metal."""

from typing import Any

from kbuild.backends.devices import Device
from kbuild.core.errors import Unavailable
from kbuild.core.hardware import DeviceInfo

_REASON = "kbuild does not launch Metal libraries; on a Mac, run kernels with the wgpu backend"


def devices() -> list[DeviceInfo]:
    raise Unavailable(_REASON)


def open_device(which: Any = 0) -> Device:
    raise Unavailable(_REASON)
