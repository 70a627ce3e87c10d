"""Lays parameters out as a C struct, and finds the address of Python's memory."""

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import DeviceError
from kbuild.core.manifest import Variant
from kbuild.core.plan import Param, Plan


def plan_of(variant: Variant) -> Plan:
    if variant.plan is None:
        raise DeviceError(f"{variant.entrypoint_name} was not built, so it cannot be launched")
    return variant.plan


def struct_codes(params: Sequence[Param]) -> str:
    """A native `struct` format, which aligns each field as C does. An array is its address."""
    return "".join(DTYPES[param.dtype].struct_code if param.kind == "scalar" else "Q" for param in params)


def struct_packer(variant: Variant) -> Callable[..., bytes]:
    """`0Q` pads the end, as C does."""
    return struct.Struct(struct_codes(plan_of(variant).params) + "0Q").pack


def offsets(codes: str) -> list[int]:
    return [struct.calcsize(f"{codes[:index]}0{code}") for index, code in enumerate(codes)]


def function_address(function: Any) -> int:
    """Of a function that ctypes found in a library."""
    return ctypes.cast(function, ctypes.c_void_p).value or 0


class _PyBuffer(ctypes.Structure):
    """CPython's `Py_buffer`, which is in its stable ABI."""

    _fields_ = (("address", ctypes.c_void_p), ("rest", ctypes.c_void_p * 10))


def host_bytes(data: memoryview, nbytes: int) -> memoryview:
    if data.nbytes < nbytes or not data.c_contiguous:
        raise DeviceError(f"a transfer of {nbytes} bytes needs that much contiguous host memory")
    return data.cast("B")[:nbytes]


def address_of(data: memoryview, nbytes: int) -> int:
    """Where contiguous memory of at least `nbytes` starts. Unlike ctypes' own way, it may be read-only."""
    view = _PyBuffer()
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(host_bytes(data, nbytes)), ctypes.byref(view), 0)
    address = view.address or 0
    ctypes.pythonapi.PyBuffer_Release(ctypes.byref(view))
    return address
