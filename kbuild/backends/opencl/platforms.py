"""This machine's OpenCL devices, and the arch that ties a binary to one kind of them."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

from kbuild.core.errors import Unavailable
from kbuild.core.hardware import DeviceInfo, Hardware


@cache
def api() -> Any:
    try:
        import pyopencl
    except ImportError:
        raise Unavailable("there is no pyopencl; pip install 'kbuild[opencl]'") from None
    return pyopencl


def _slug(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", re.sub(r"\((?:r|tm)\)", "", name.lower())))


def arch_of(device: Any) -> str:
    """A binary is in its platform's own format, and holds code for one model."""
    return f"{_slug(device.platform.name)}.{_slug(device.name)}"


def _is_gpu(device: Any) -> bool:
    return not device.type & api().device_type.CPU


@cache
def handles() -> tuple[Any, ...]:
    """GPUs first, and of those the ones with their own memory."""
    cl, found = api(), []
    # The loader reports an error when it has no platform, and so does a platform with no device.
    with suppress(cl.Error):
        for platform in cl.get_platforms():
            with suppress(cl.Error):
                found += [one for one in platform.get_devices() if one.available and one.compiler_available]
    if not found:
        raise Unavailable("there is no OpenCL device; install your GPU's OpenCL driver, or pocl-opencl-icd")
    return tuple(sorted(found, key=lambda one: (not _is_gpu(one), one.host_unified_memory, arch_of(one))))


def describe(device: Any, index: int) -> DeviceInfo:
    fingerprint = f"{_slug(device.platform.name)}_{device.vendor_id}"
    return DeviceInfo(
        Hardware.of("opencl", fingerprint, device.name.strip(), device.max_compute_units),
        index,
        kind="gpu" if _is_gpu(device) else "cpu",
        driver=f"{device.platform.name} {device.driver_version}",
        arch=arch_of(device),
        memory_bytes=device.global_mem_size,
        # A GPU's driver gives its first level here, or those of all its cores together, and not the last.
        cache_bytes=None if _is_gpu(device) else device.global_mem_cache_size or None,
        max_buffer_bytes=device.max_mem_alloc_size,
    )


@cache
def context(device: Any) -> Any:
    return api().Context([device])


def new_program(*arguments: object) -> Any:
    """The bare program object. pyopencl's wrapper adds options, a disk cache and warnings of its own."""
    return api()._cl._Program(*arguments)
