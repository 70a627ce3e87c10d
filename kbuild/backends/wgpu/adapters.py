"""Finds wgpu's adapters, and says what they are and what they lack."""

import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

from kbuild.backends.emitting import OverLimit, Resource
from kbuild.backends.shared.devices.environment import defaulted
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.backends.wgpu import type_names
from kbuild.core.errors import Unavailable, Unsupported
from kbuild.core.hardware import DeviceInfo, Hardware
from kbuild.core.info import Info
from kbuild.core.manifest import Variant
from kbuild.core.plan import Launch, Param, walk

# What each API compiles WGSL to. OpenGL is absent on purpose: it gets 16- and 64-bit types wrong.
BINARY_FORMATS = {"Vulkan": "spirv", "Metal": "msl", "D3D12": "dxil"}
_BEST_FIRST = ("DiscreteGPU", "IntegratedGPU", "Unknown", "CPU")
_COMPUTE_FEATURES = (
    *("shader-f16", "shader-f64", "shader-i16", "shader-int64", "shader-float32-atomic"),
    *("shader-int64-atomic-all-ops", "shader-int64-atomic-min-max"),
    *("subgroup", "subgroup-barrier", "timestamp-query"),
)
# WebGPU charges each workgroup variable in multiples of this.
WORKGROUP_GRANULE_BYTES = 16
# Room after each buffer for a binding that is rounded up to the widest vector, vec4<f64>.
SLACK_BYTES = 32
# Mesa looks for a Wayland display, and complains on stderr if it is not told where.
_QUIET_MESA = ("XDG_RUNTIME_DIR", os.devnull)


@cache
def adapters() -> list[Any]:
    """Best first."""
    is_ours_alone = "wgpu" not in sys.modules
    try:
        import wgpu
        from wgpu.backends.wgpu_native import ffi
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except (ImportError, OSError, RuntimeError) as error:
        raise Unavailable(f"wgpu does not load ({error}); pip install wgpu") from None
    type_names.look_up_directly(ffi)
    with defaulted(*_QUIET_MESA):
        if is_ours_alone:
            # Starting OpenGL would take most of the time. An application that uses wgpu keeps its choice.
            with suppress(RuntimeError):
                set_instance_extras(backends=["Primary"])
        found = [a for a in wgpu.gpu.enumerate_adapters_sync() if a.info["backend_type"] in BINARY_FORMATS]
    if not found:
        raise Unavailable(
            "wgpu found no Vulkan, Metal or DX12 adapter; install a Vulkan driver "
            "(on Debian: apt install libvulkan1 mesa-vulkan-drivers)"
        )
    order = {kind: place for place, kind in enumerate(_BEST_FIRST)}
    return sorted(found, key=lambda adapter: order.get(adapter.info["adapter_type"], order["Unknown"]))


def features_of(adapter: Any) -> list[str]:
    return [feature for feature in _COMPUTE_FEATURES if feature in adapter.features]


@cache
def device_of(index: int) -> Any:
    """A device with all that the adapter offers to compute shaders."""
    adapter = adapters()[index]
    try:
        with defaulted(*_QUIET_MESA):
            return adapter.request_device_sync(label="kbuild", required_features=features_of(adapter))
    except RuntimeError as error:
        reason = " ".join(str(error).split())
        raise Unavailable(f"wgpu cannot open {adapter.info['device']}: {reason}") from None


def describe(adapter: Any, limits: Mapping[str, int], index: int) -> DeviceInfo:
    info = adapter.info
    api = info["backend_type"]
    fingerprint = BINARY_FORMATS.get(api, api.lower())
    if info["vendor_id"] or info["device_id"]:
        fingerprint += f"_{info['vendor_id']}_{info['device_id']}"
    largest = limits["max-buffer-size"] - SLACK_BYTES
    return DeviceInfo(
        # No API under wgpu tells how many multiprocessors there are.
        Hardware.of("wgpu", fingerprint, info["device"], 0),
        index,
        kind="cpu" if info["adapter_type"] == "CPU" else "gpu",
        driver=f"{api} {info['description']}".strip(),
        arch="",
        max_buffer_bytes=min(limits["max-storage-buffer-binding-size"], largest),
    )


class Need(NamedTuple):
    amount: int
    resource: Resource | None
    what: str
    limit: str


def needs(params: Sequence[Param], group: Sequence[int], info: Info) -> Iterator[Need]:
    """What one entry point asks of a device."""
    shared = info.shared_memory
    granules = sum(math.ceil(allocation.bytes / WORKGROUP_GRANULE_BYTES) for allocation in shared.allocations)
    shared_bytes = max(granules * WORKGROUP_GRANULE_BYTES, shared.total_bytes or 0)
    arrays = sum(param.kind != "scalar" for param in params)
    yield Need(
        shared_bytes, "shared memory", "bytes of workgroup memory", "max-compute-workgroup-storage-size"
    )
    yield Need(arrays, None, "arrays", "max-storage-buffers-per-shader-stage")
    yield Need(math.prod(group), "threads", "threads in a group", "max-compute-invocations-per-workgroup")
    for size, axis in zip((*group, 1, 1, 1), "xyz", strict=False):
        yield Need(size, "threads", f"threads along {axis}", f"max-compute-workgroup-size-{axis}")


def needs_of(variant: Variant) -> Iterator[Need]:
    plan = plan_of(variant)
    groups = {step.entry: step.group for step in walk(plan.steps) if isinstance(step, Launch)}
    for entry in variant.entry_points:
        group = [int(size) if size.isdigit() else 1 for size in groups.get(entry.name, ())]
        yield from needs(plan.params, group, entry.info)


def refusal(device: Any, features: Iterable[str], needed: Iterable[Need]) -> Unsupported | None:
    """wgpu itself does not check workgroup memory, and its other messages do not give the figures."""
    if missing := [name for name in features if name not in device.features]:
        return Unsupported(f"the device lacks {missing[0]}")
    for amount, resource, what, limit in needed:
        if amount > device.limits[limit]:
            reason = f"it needs {amount:,} {what}; the device's limit is {device.limits[limit]:,}"
            return OverLimit(reason, resource, amount) if resource else Unsupported(reason)
    return None
