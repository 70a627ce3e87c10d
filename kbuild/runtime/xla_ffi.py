"""A Python function as a handler of XLA's foreign function interface, whose structures only ever grow."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from kbuild.runtime.dlpack import ON_HOST, ArrayInfo, Place

_METADATA_EXTENSION = 1
_API_VERSION = (0, 1)
_UNKNOWN_ERROR = 2
# Their places among the functions of `XLA_FFI_Api`.
_CREATE_ERROR, _GET_STREAM, _GET_DEVICE = 0, 4, 17
_DTYPES = dict(
    enumerate(("bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "f32", "f64"), 1)
)
_DTYPES |= {16: "bf16", 19: "f8e5m2", 20: "f8e4m3"}

_Address, _Int = ctypes.c_void_p, ctypes.c_int
_Function = ctypes.CFUNCTYPE(_Address, _Address)


def _structure(**fields: Any) -> Any:
    """Each starts with its size and a list of extensions."""
    every = {"struct_size": ctypes.c_size_t, "extension": _Address, **fields}
    return type("Structure", (ctypes.Structure,), {"_fields_": list(every.items())})


class _Text(ctypes.Structure):
    _fields_ = (("address", _Address), ("length", ctypes.c_size_t))


_Version = _structure(major=_Int, minor=_Int)


class _Metadata(ctypes.Structure):
    _fields_ = (("struct_size", ctypes.c_size_t), ("version", _Version), ("traits", ctypes.c_uint32))


class _Extension(ctypes.Structure):
    _fields_ = (
        ("struct_size", ctypes.c_size_t),
        ("type", _Int),
        ("next", _Address),
        ("metadata", ctypes.POINTER(_Metadata)),
    )


_Buffer = _structure(dtype=_Int, data=_Address, rank=ctypes.c_int64, shape=ctypes.POINTER(ctypes.c_int64))
_Buffers = _structure(count=ctypes.c_int64, types=_Address, items=ctypes.POINTER(ctypes.POINTER(_Buffer)))
_Attributes = _structure(
    count=ctypes.c_int64, types=_Address, names=_Address, items=ctypes.POINTER(ctypes.POINTER(_Text))
)
_Api = _structure(version=_Version, internal=_Address, functions=_Function * (_GET_DEVICE + 1))
_Frame = _structure(
    api=ctypes.POINTER(_Api),
    context=_Address,
    stage=_Int,
    operands=_Buffers,
    results=_Buffers,
    attributes=_Attributes,
)
_Query = _structure(context=_Address, answer=ctypes.c_uint64)
_Error = _structure(message=ctypes.c_char_p, code=_Int)


class Step(NamedTuple):
    attribute: bytes
    """The call's only one, which is a string."""
    operands: list[ArrayInfo]
    results: list[ArrayInfo]
    stream: int


def handler(run: Callable[[Step], None], device_type: int | None) -> Any:
    """`device_type` is DLPack's, or None for the host. Keep the result for as long as XLA may call it."""

    def handle(address: int) -> int | None:
        frame = _Frame.from_address(address)
        if (
            frame.extension
            and (extension := _Extension.from_address(frame.extension)).type == _METADATA_EXTENSION
        ):
            metadata = extension.metadata.contents
            metadata.version.major, metadata.version.minor = _API_VERSION
            metadata.traits = 0
            return None
        try:
            run(_step(frame, device_type))
        except BaseException as error:  # nothing may unwind through XLA
            own = _Error(
                ctypes.sizeof(_Error), None, f"{type(error).__name__}: {error}".encode(), _UNKNOWN_ERROR
            )
            return int(frame.api.contents.functions[_CREATE_ERROR](ctypes.addressof(own)))
        return None

    return _Function(handle)


def _step(frame: Any, device_type: int | None) -> Step:
    def ask(function: int) -> int:
        query = _Query(ctypes.sizeof(_Query), None, frame.context, 0)
        if frame.api.contents.functions[function](ctypes.addressof(query)):
            raise RuntimeError("XLA does not say which device or stream the call is on")
        return int(query.answer)

    def arrays(buffers: Any) -> list[ArrayInfo]:
        each = (one.contents for one in buffers.items[: buffers.count])
        return [
            ArrayInfo(one.data or 0, tuple(one.shape[: one.rank]), None, _DTYPES[one.dtype], place)
            for one in each
        ]

    place: Place = (device_type, ask(_GET_DEVICE)) if device_type else ON_HOST
    text = frame.attributes.items[0].contents
    stream = ask(_GET_STREAM) if device_type else 0
    return Step(
        ctypes.string_at(text.address, text.length), arrays(frame.operands), arrays(frame.results), stream
    )
