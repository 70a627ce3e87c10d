"""Runs a kernel as a step of an XLA program: on XLA's own buffers and stream, with no copy.

The step names its kernel by a digest, so a program that was exported finds it in another process.
"""

import ctypes
import itertools
import json
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from kbuild import backends
from kbuild.backends.devices import Buffer
from kbuild.core import files, forks, json_records
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Unavailable
from kbuild.core.signature import Signature
from kbuild.runtime import batching, symbolic, xla_ffi
from kbuild.runtime.arrays import BORROWED
from kbuild.runtime.callee import Callee
from kbuild.runtime.dlpack import ON_HOST, ArrayInfo

TARGET = "kbuild_call"
_PLATFORMS = {"cpu": None, "CUDA": backends.DLPACK_CUDA, "ROCM": backends.DLPACK_ROCM}
_KERNELS: dict[str, list[Callee]] = {}
"""By digest. One spec may be loaded several times, as for different backends."""


class Call(NamedTuple):
    """What a step holds beside its buffers. Exported programs store it, so its fields stay as they are."""

    kernel: str
    copy: int
    operands: Sequence[str]
    stated: Mapping[str, Any]
    rank: int
    """Of the first result. Further axes are `vmap`'s. Every buffer has them, of length 1 if it is shared."""


@cache
def _handlers() -> list[Any]:
    made = [xla_ffi.handler(_run, device_type) for device_type in _PLATFORMS.values()]
    for platform, one in zip(_PLATFORMS, made, strict=True):
        jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(one), platform=platform)
    return made


def allow_export() -> None:
    """JAX has no public way to say that a target is stable. Only exporting needs this module."""
    module = sys.modules.get("jax._src.export._export")
    getattr(module, "_CUSTOM_CALL_TARGETS_GUARANTEED_STABLE", set[str]()).add(TARGET)


@cache
def register(kernel: Callee) -> tuple[str, int]:
    """How a step names the kernel."""
    record = kernel.read().record
    name = f"{kernel.name}-{files.digest(record.spec_sha256, json_records.dumps(record.sources))[:16]}"
    with forks.setup_lock:
        _handlers()
        _KERNELS.setdefault(name, []).append(kernel)
        return name, len(_KERNELS[name]) - 1


@lru_cache(maxsize=1024)
def _read(attribute: bytes) -> tuple[Call, Callee]:
    call = Call(*json.loads(attribute))
    if not (copies := _KERNELS.get(call.kernel)):
        name = call.kernel.rpartition("-")[0]
        raise Unavailable(
            f"load the '{name}' that this program was made with, and call its jax_function() first"
        )
    return call, copies[min(call.copy, len(copies) - 1)]


def _run(step: xla_ffi.Step) -> None:
    call, kernel = _read(step.attribute)
    signature, BORROWED.running.stream = kernel.signature, step.stream
    outputs, scalars = (
        [arg.name for arg in signature.arrays if arg.is_output],
        [arg.name for arg in signature.scalars],
    )
    # An `inout` array's result is the same memory as its operand.
    buffers = dict(zip(call.operands, step.operands, strict=True)) | dict(
        zip(outputs, step.results, strict=True)
    )
    batch = step.results[0].shape[: len(step.results[0].shape) - call.rank]
    for own in _members(signature, buffers, batch, call.stated) if batch else [buffers]:
        numbers = {name: _number_in(own[name]) for name in scalars if name in own}
        kernel._call_vetted({**call.stated, **own, **numbers})


def _members(
    signature: Signature, buffers: Mapping[str, ArrayInfo], batch: tuple[int, ...], stated: Mapping[str, Any]
) -> Iterator[dict[str, ArrayInfo]]:
    """The buffers of each call that a batch takes. That is one, if it can be."""
    mapped = [name for name, one in buffers.items() if math.prod(one.shape[: len(batch)]) != 1]
    alone = {name: one._replace(shape=one.shape[len(batch) :]) for name, one in buffers.items()}
    arrays = [arg for arg in batching.joined_arrays(signature, mapped, stated) if arg.name in buffers]
    if arrays and all(buffers[arg.name].shape[: len(batch)] == batch for arg in arrays):
        shapes = {arg.name: symbolic.folded(buffers[arg.name].shape, len(arg.shape)) for arg in arrays}
        yield alone | {name: buffers[name]._replace(shape=shape) for name, shape in shapes.items()}
    elif arrays and batching.take_more_axes(arrays) and signature.takes_views:
        yield alone | {arg.name: _broadcast(buffers[arg.name], batch) for arg in arrays}
    else:
        whole = {name: _broadcast(one, batch).strides or () for name, one in buffers.items()}
        for place in itertools.product(*map(range, batch)):
            starts = {name: sum(map(int.__mul__, place, strides)) for name, strides in whole.items()}
            yield {
                name: one._replace(address=one.address + starts[name] * DTYPES[one.dtype].size_bytes)
                for name, one in alone.items()
            }


def _broadcast(array: ArrayInfo, batch: tuple[int, ...]) -> ArrayInfo:
    strides = (math.prod(array.shape[axis + 1 :]) * (length != 1) for axis, length in enumerate(array.shape))
    return array._replace(shape=(*batch, *array.shape[len(batch) :]), strides=tuple(strides))


def _number_in(array: ArrayInfo) -> Any:
    """A launch takes its scalars from the host, so one that lies on a GPU has to be waited for."""
    number = np.empty(1, DTYPES[array.dtype].numpy())
    device_type, index = array.place
    if array.place == ON_HOST:
        ctypes.memmove(number.ctypes.data, array.address, number.nbytes)
    else:
        backend = next(one for one in backends.BACKENDS.values() if one.dlpack_device == device_type)
        device = backend.driver().open_device(index)
        device.synchronize()
        device.download(Buffer(array.address, number.nbytes), number.view(np.uint8).data)
    return number.item()
