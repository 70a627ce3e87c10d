"""Reads callers' arrays without copying them, and makes new ones of the same kind.

No framework is imported here: one whose array arrives is already loaded.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from kbuild.backends import DLPACK_CPU, DLPACK_CUDA, DLPACK_ROCM
from kbuild.core.dtypes import DTYPES, canonical_dtype
from kbuild.core.errors import ArgumentError, DeviceError
from kbuild.runtime import dlpack
from kbuild.runtime.dlpack import ON_HOST, ArrayInfo, Place
from kbuild.runtime.shapes import Shape

UNREACHABLE = 0

Keyed = tuple[Any, tuple[Hashable, ...]]
Allocator = Callable[[], tuple[Any, Any]]
"""Gives a new, uninitialised array and its address."""


class ArrayKind(ABC):
    is_immutable = False
    """An `inout` array of such a kind is copied, and the copy is returned."""
    has_streams = True
    """If not, a call waits for its result, since whoever reads it next cannot be made to."""
    lends_scratch = False
    """Whether `allocator` is cheap, and reuses a GPU's memory only after the work on the current stream."""

    @abstractmethod
    def cache_key(self, array: Any, mask: int) -> Keyed:
        """The array's address, and a key that is equal only for equal layouts and equal `address & mask`.

        Every call pays for this.
        """

    @abstractmethod
    def describe(self, array: Any) -> ArrayInfo: ...

    @abstractmethod
    def allocator(self, like: Any, shape: Shape, dtype: str) -> Allocator:
        """Makes arrays on the device of `like`, which it must not keep alive."""

    def stream_getter(self, place: Place) -> Callable[[], int]:
        return lambda: 0


def dtype_name(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return canonical_dtype(name) or name


class _NumPy(ArrayKind):
    def cache_key(self, array: Any, mask: int) -> Keyed:
        address = array.ctypes.data
        return address, (array.shape, array.dtype, array.flags.num, address & mask)

    def describe(self, array: Any) -> ArrayInfo:
        flags = array.flags
        return ArrayInfo(array.shape, dtype_name(array.dtype), ON_HOST, flags.c_contiguous, flags.writeable)

    def allocator(self, like: Any, shape: Shape, dtype: str) -> Allocator:
        import numpy as np

        element = DTYPES[dtype].numpy()

        def make() -> tuple[Any, int]:
            try:
                array = np.empty(shape, element)
            except (MemoryError, ValueError) as error:
                raise DeviceError(f"cannot allocate an output: {error}") from None
            return array, array.ctypes.data

        return make


class _Torch(ArrayKind):
    lends_scratch = True

    def cache_key(self, array: Any, mask: int) -> Keyed:
        address = array.data_ptr()
        is_plain = array.is_contiguous() and not array.is_neg()
        return address, (array.shape, array.dtype, array.device, is_plain, address & mask, not address)

    def describe(self, array: Any) -> ArrayInfo:
        if has_own_dispatch(array) or not (array.data_ptr() or array.is_meta or not array.numel()):
            raise ArgumentError(f"this {type(array).__name__} has no memory of its own")
        if array.is_neg():  # as the `.imag` of a conjugate is
            raise ArgumentError("it holds its values negated; pass its resolve_neg()")
        gpu = DLPACK_ROCM if sys.modules["torch"].version.hip else DLPACK_CUDA
        device_type = {"cpu": DLPACK_CPU, "cuda": gpu}.get(array.device.type, UNREACHABLE)
        place = (device_type, array.device.index or 0)
        return ArrayInfo(tuple(array.shape), dtype_name(array.dtype), place, array.is_contiguous())

    def allocator(self, like: Any, shape: Shape, dtype: str) -> Allocator:
        torch = sys.modules["torch"]
        element, device = getattr(torch, DTYPES[dtype].numpy_name), like.device

        def make() -> tuple[Any, int]:
            array = torch.empty(shape, dtype=element, device=device)
            return array, array.data_ptr()

        return make

    def stream_getter(self, place: Place) -> Callable[[], int]:
        if place == ON_HOST:
            return super().stream_getter(place)
        # What torch.compile's own launchers call. The public current_stream() costs as much as a launch.
        return partial(sys.modules["torch"]._C._cuda_getCurrentRawStream, place[1])


class _CuPy(ArrayKind):
    lends_scratch = True

    def cache_key(self, array: Any, mask: int) -> Keyed:
        data = array.data
        return data.ptr, (array.shape, array.strides, array.dtype, data.device_id, data.ptr & mask)

    def describe(self, array: Any) -> ArrayInfo:
        gpu = DLPACK_ROCM if sys.modules["cupy"].cuda.runtime.is_hip else DLPACK_CUDA
        place = (gpu, array.data.device_id)
        return ArrayInfo(array.shape, dtype_name(array.dtype), place, array.flags.c_contiguous)

    def allocator(self, like: Any, shape: Shape, dtype: str) -> Allocator:
        return _cupy_allocator(like.data.device_id, shape, dtype)

    def stream_getter(self, place: Place) -> Callable[[], int]:
        current, index = sys.modules["cupy"].cuda.get_current_stream, place[1]
        return lambda: current(index).ptr


def _cupy_allocator(index: int, shape: Shape, dtype: str) -> Allocator:
    try:
        import cupy
    except ImportError:
        raise ArgumentError("outputs of this kind of array cannot be made without CuPy; pass them") from None
    element = DTYPES[dtype].numpy()

    def make() -> tuple[Any, int]:
        with cupy.cuda.Device(index):
            array = cupy.empty(shape, element)
        return array, array.data.ptr

    return make


class _DLPack(ArrayKind):
    has_streams = False

    def __init__(self, is_immutable: bool) -> None:
        self.is_immutable = is_immutable

    def cache_key(self, array: Any, mask: int) -> Keyed:
        address, info = dlpack.read(array)
        return address, (info, address & mask)

    def describe(self, array: Any) -> ArrayInfo:
        info = dlpack.read(array).info
        return info._replace(is_writable=False) if self.is_immutable else info

    def allocator(self, like: Any, shape: Shape, dtype: str) -> Allocator:
        if not hasattr(like, "__array_namespace__"):
            place = self.describe(like).place
            if place == ON_HOST:
                return NUMPY.allocator(like, shape, dtype)
            return _cupy_allocator(place[1], shape, dtype)
        namespace, device = like.__array_namespace__(), like.device
        name = DTYPES[dtype].numpy_name

        def make() -> tuple[Any, int]:
            array = namespace.empty(shape, dtype=getattr(namespace, name, None), device=device)
            address, info = dlpack.read(array)
            # JAX narrows 64-bit types unless it is told otherwise.
            if info.dtype != dtype:
                made = f"{namespace.__name__} made {info.dtype}"
                raise ArgumentError(f"an output has the dtype {dtype}, but {made}")
            return array, address

        return make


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


def _is_instance(value: object, module: str, name: str) -> bool:
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_traced(value: object) -> bool:
    """Whether JAX passed this in the place of a value that it does not have yet."""
    return _is_instance(value, "jax.core", "Tracer")


def is_numpy_scalar(value: object) -> bool:
    return _is_instance(value, "numpy", "generic")


def is_tensor(value: object) -> bool:
    """Of PyTorch, or what `torch.fx` passes in the place of one."""
    return _is_instance(value, "torch", "Tensor") or _is_instance(value, "torch.fx", "Proxy")


def has_own_dispatch(tensor: Any) -> bool:
    """Whether it is fake, functional, or of another class that gives operations its own meaning."""
    torch = sys.modules["torch"]
    return bool(
        getattr(type(tensor), "__torch_dispatch__", None) is not torch.Tensor.__torch_dispatch__
        or torch._is_functional_tensor(tensor)
    )


def is_compiling() -> bool:
    """Whether torch.compile is tracing the code that asks."""
    return getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def kind_of(array: object) -> ArrayKind | None:
    if type(array) not in KINDS:
        for (module, name), kind in _BY_BASE_CLASS.items():
            if _is_instance(array, module, name):
                return KINDS.setdefault(type(array), kind)
        if hasattr(array, "__dlpack__"):
            KINDS[type(array)] = _ANY_DLPACK
    return KINDS.get(type(array))
