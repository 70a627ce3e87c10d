"""Reads the description of an array from its DLPack capsule."""

import ctypes
from typing import Any, NamedTuple

from kbuild.backends import DLPACK_CPU, DLPACK_CUDA

Place = tuple[int, int]
"""DLPack's device type, and the device's index."""
ON_HOST: Place = (DLPACK_CPU, 0)

_PREFIXES = {0: "i", 1: "u", 2: "f", 4: "bf", 5: "complex"}
# These codes stand for one size.
_NAMES = {(6, 8): "bool", (10, 8): "f8e4m3", (12, 8): "f8e5m2"}
DTYPE_NAMES = _NAMES | {
    (code, bits): f"{prefix}{bits}" for code, prefix in _PREFIXES.items() for bits in (8, 16, 32, 64)
}
"""By DLPack's code and bits."""
_PINNED_HOST_MEMORY = (3, 11)
_CUDA_MANAGED_MEMORY = 13
_READ_ONLY_FLAG = 1
# DLPack's number for CUDA's legacy default stream. The producer makes that stream wait for its data.
_CUDA_DEFAULT_STREAM = 1


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _DLTensor),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class ArrayInfo(NamedTuple):
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    """In elements. None if it is contiguous."""
    dtype: str
    """kbuild's name where it has one, else the framework's."""
    place: Place = ON_HOST
    is_writable: bool = True
    buffer: object = None
    """On a device with no addresses, the `Buffer` that `address` counts from."""


def read(array: Any) -> ArrayInfo:
    """The capsule is left unconsumed, so the memory stays the array's own."""
    stream = {"stream": _CUDA_DEFAULT_STREAM} if array.__dlpack_device__()[0] == DLPACK_CUDA else {}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), copy=False, **stream)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(**stream)
    return describe(capsule)


def describe(capsule: Any) -> ArrayInfo:
    name = _capsule_name(capsule)
    pointer, is_read_only = _capsule_pointer(capsule, name), False
    if name == b"dltensor_versioned":
        versioned = _Versioned.from_address(pointer)
        tensor, is_read_only = versioned.tensor, bool(versioned.flags & _READ_ONLY_FLAG)
    else:
        tensor = _DLTensor.from_address(pointer)
    shape = tuple(tensor.shape[: tensor.ndim])
    is_host = tensor.device_type in (DLPACK_CPU, *_PINNED_HOST_MEMORY)
    device_type = DLPACK_CUDA if tensor.device_type == _CUDA_MANAGED_MEMORY else tensor.device_type
    element = (
        _NAMES.get((tensor.code, tensor.bits)) or f"{_PREFIXES.get(tensor.code, 'unknown')}{tensor.bits}"
    )
    lanes = f"x{tensor.lanes}" if tensor.lanes != 1 else ""
    place = ON_HOST if is_host else (device_type, tensor.device_id)
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    return ArrayInfo(
        (tensor.data or 0) + tensor.byte_offset, shape, strides, element + lanes, place, not is_read_only
    )
