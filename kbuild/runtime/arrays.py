"""Reads callers' arrays without copying them, and makes new ones of the same kind.

No framework is imported here: one whose array arrives is already loaded.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from kbuild.backends import DLPACK_CPU, DLPACK_CUDA, DLPACK_ROCM
from kbuild.core.dtypes import DTYPES, canonical_dtype
from kbuild.runtime import dlpack
from kbuild.runtime.shapes import Shape

Place = tuple[int, int]
"""DLPack's device type, and the device's index."""
ON_HOST: Place = (DLPACK_CPU, 0)


@dataclass(frozen=True)
class Layout:
    shape: Shape
    dtype: str
    """kbuild's name where it has one, else the framework's."""
    place: Place
    is_contiguous: bool
    is_writable: bool = True


class ArrayKind(ABC):
    is_immutable = False
    """An `inout` array of such a kind is copied, and the copy is returned."""
    has_streams = True
    """If not, a call waits for its result, since whoever reads it next cannot be made to."""

    @abstractmethod
    def glance(self, array: Any) -> tuple[int, Hashable]:
        """The array's address, and a key that is equal only for equal layouts. Every call pays for this."""

    @abstractmethod
    def layout(self, array: Any) -> Layout: ...

    @abstractmethod
    def maker(self, like: Any, shape: Shape, dtype: str) -> Callable[[], Any]:
        """Makes uninitialised arrays on the device of `like`, which it must not keep alive."""

    def stream_getter(self, place: Place) -> Callable[[], int]:
        return lambda: 0


def _dtype_name(dtype: object) -> str:
    name = str(dtype).removeprefix("torch.")
    return canonical_dtype(name) or name


class _NumPy(ArrayKind):
    def glance(self, array: Any) -> tuple[int, Hashable]:
        return array.ctypes.data, (array.shape, array.dtype, array.flags.num)

    def layout(self, array: Any) -> Layout:
        flags = array.flags
        return Layout(array.shape, _dtype_name(array.dtype), ON_HOST, flags.c_contiguous, flags.writeable)

    def maker(self, like: Any, shape: Shape, dtype: str) -> Callable[[], Any]:
        import numpy as np

        element = DTYPES[dtype].numpy()
        return lambda: np.empty(shape, element)


class _Torch(ArrayKind):
    def glance(self, array: Any) -> tuple[int, Hashable]:
        return array.data_ptr(), (array.shape, array.dtype, array.device, array.is_contiguous())

    def layout(self, array: Any) -> Layout:
        torch, device = sys.modules["torch"], array.device
        gpu = DLPACK_ROCM if torch.version.hip else DLPACK_CUDA
        place = ON_HOST if device.type == "cpu" else (gpu if device.type == "cuda" else 0, device.index or 0)
        return Layout(tuple(array.shape), _dtype_name(array.dtype), place, array.is_contiguous())

    def maker(self, like: Any, shape: Shape, dtype: str) -> Callable[[], Any]:
        torch = sys.modules["torch"]
        element, device = getattr(torch, DTYPES[dtype].numpy_name), like.device
        return lambda: torch.empty(shape, dtype=element, device=device)

    def stream_getter(self, place: Place) -> Callable[[], int]:
        if place == ON_HOST:
            return super().stream_getter(place)
        # What torch.compile's own launchers call. The public current_stream() costs as much as a launch.
        current, index = sys.modules["torch"]._C._cuda_getCurrentRawStream, place[1]
        return lambda: current(index)


class _CuPy(ArrayKind):
    def glance(self, array: Any) -> tuple[int, Hashable]:
        data = array.data
        return data.ptr, (array.shape, array.strides, array.dtype, data.device_id)

    def layout(self, array: Any) -> Layout:
        gpu = DLPACK_ROCM if sys.modules["cupy"].cuda.runtime.is_hip else DLPACK_CUDA
        return Layout(
            array.shape, _dtype_name(array.dtype), (gpu, array.data.device_id), array.flags.c_contiguous
        )

    def maker(self, like: Any, shape: Shape, dtype: str) -> Callable[[], Any]:
        return _cupy_maker(like.data.device_id, shape, dtype)

    def stream_getter(self, place: Place) -> Callable[[], int]:
        current, index = sys.modules["cupy"].cuda.get_current_stream, place[1]
        return lambda: current(index).ptr


def _cupy_maker(index: int, shape: Shape, dtype: str) -> Callable[[], Any]:
    import cupy

    element = DTYPES[dtype].numpy()

    def make() -> Any:
        with cupy.cuda.Device(index):
            return cupy.empty(shape, element)

    return make


class _DLPack(ArrayKind):
    has_streams = False

    def __init__(self, is_immutable: bool) -> None:
        self.is_immutable = is_immutable

    def glance(self, array: Any) -> tuple[int, Layout]:
        tensor = dlpack.read(array)
        is_writable = not (self.is_immutable or tensor.is_read_only)
        return tensor.address, Layout(
            tensor.shape, tensor.dtype, tensor.place, tensor.is_contiguous, is_writable
        )

    def layout(self, array: Any) -> Layout:
        return self.glance(array)[1]

    def maker(self, like: Any, shape: Shape, dtype: str) -> Callable[[], Any]:
        if hasattr(like, "__array_namespace__"):
            namespace, device = like.__array_namespace__(), like.device
            element = getattr(namespace, DTYPES[dtype].numpy_name)
            return lambda: namespace.empty(shape, dtype=element, device=device)
        place = self.layout(like).place
        return NUMPY.maker(like, shape, dtype) if place == ON_HOST else _cupy_maker(place[1], shape, dtype)


NUMPY = _NumPy()
_BY_BASE_CLASS: dict[tuple[str, str], ArrayKind] = {
    ("numpy", "ndarray"): NUMPY,
    ("torch", "Tensor"): _Torch(),
    ("cupy", "ndarray"): _CuPy(),
    ("jax", "Array"): _DLPack(is_immutable=True),
}
_ANY_DLPACK = _DLPack(is_immutable=False)
KINDS: dict[type, ArrayKind] = {}
"""The kinds of the types met so far."""


def kind_of(array: object) -> ArrayKind | None:
    if type(array) not in KINDS:
        for (module, name), kind in _BY_BASE_CLASS.items():
            if isinstance(array, getattr(sys.modules.get(module), name, ())):
                return KINDS.setdefault(type(array), kind)
        if hasattr(array, "__dlpack__"):
            KINDS[type(array)] = _ANY_DLPACK
    return KINDS.get(type(array))
