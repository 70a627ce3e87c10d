"""The kinds of callers' arrays: how each is described without a copy, and how another like it is made.

The core reads NumPy's arrays and PyTorch's tensors itself, and comes here for the rest and for what is wrong.
No framework is imported here: one whose array arrives is already loaded.
"""

import sys
import threading
from abc import ABC, abstractmethod
from importlib import import_module
from typing import Any

from kbuild.backends import DLPACK_CPU, DLPACK_CUDA, DLPACK_ROCM
from kbuild.core.dtypes import DTYPES, canonical_dtype
from kbuild.core.errors import ArgumentError, DeviceError
from kbuild.runtime import dlpack
from kbuild.runtime.dlpack import ON_HOST, ArrayInfo

UNREACHABLE = 0
# How the core reads a type's values.
_NO_ARRAY, _DESCRIBED, _NUMPY, _TENSOR, _TRACED, _SELF_DESCRIBED = range(6)

Shape = tuple[int, ...]


class ArrayKind(ABC):
    is_immutable = False
    """An `inout` array of such a kind is copied, and the copy is returned."""
    has_streams = True
    """If not, a call waits for its result, since whoever reads it next cannot be made to."""
    lends_scratch = False
    """Whether `allocate` is cheap, and reuses a GPU's memory only after the work on the current stream."""

    @abstractmethod
    def describe(self, array: Any) -> ArrayInfo: ...

    @abstractmethod
    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        """An array on the device of `like`, not initialised."""

    def stream(self, device_index: int) -> int:
        return 0


def dtype_name(dtype: object) -> str:
    name = str(getattr(dtype, "__name__", dtype)).removeprefix("torch.")
    return canonical_dtype(name) or name


_DTYPE_NAMES: dict[object, str] = {}


def _name_of(dtype: object) -> str:
    """For an array's own dtype, whose `str` takes longer than a launch."""
    return _DTYPE_NAMES.get(dtype) or _DTYPE_NAMES.setdefault(dtype, dtype_name(dtype))


def _strides_in_elements(array: Any) -> Shape | None:
    """Of an array that counts them in bytes."""
    if array.flags.c_contiguous:
        return None
    size = array.dtype.itemsize
    if any(stride % size and length > 1 for stride, length in zip(array.strides, array.shape, strict=True)):
        raise ArgumentError(f"its strides, {array.strides} bytes, are not whole elements; copy it")
    return tuple(stride // size for stride in array.strides)


class _NumPy(ArrayKind):
    def describe(self, array: Any) -> ArrayInfo:
        strides, dtype = _strides_in_elements(array), _name_of(array.dtype)
        return ArrayInfo(array.ctypes.data, array.shape, strides, dtype, ON_HOST, array.flags.writeable)

    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        try:
            return (sys.modules.get("numpy") or import_module("numpy")).empty(shape, DTYPES[dtype].numpy())
        except (MemoryError, ValueError) as error:
            raise DeviceError(f"cannot allocate an output: {error}") from None


class _Torch(ArrayKind):
    lends_scratch = True

    def describe(self, array: Any) -> ArrayInfo:
        if has_own_dispatch(array) or not (
            (address := array.data_ptr()) or array.is_meta or not array.numel()
        ):
            raise ArgumentError(f"this {type(array).__name__} has no memory of its own")
        if array.is_neg():  # as the `.imag` of a conjugate is
            raise ArgumentError("it holds its values negated; pass its resolve_neg()")
        gpu = DLPACK_ROCM if sys.modules["torch"].version.hip else DLPACK_CUDA
        device_type = gpu if array.is_cuda else DLPACK_CPU if array.is_cpu else UNREACHABLE
        place = (device_type, max(array.get_device(), 0))
        return ArrayInfo(address, array.shape, array.stride(), _name_of(array.dtype), place)

    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(shape, dtype=getattr(torch, DTYPES[dtype].numpy_name), device=like.device)

    def stream(self, device_index: int) -> int:
        # What torch.compile's own launchers call. The public current_stream() costs as much as a launch.
        return int(sys.modules["torch"]._C._cuda_getCurrentRawStream(device_index))


class _CuPy(ArrayKind):
    lends_scratch = True

    def describe(self, array: Any) -> ArrayInfo:
        data, gpu = array.data, DLPACK_ROCM if sys.modules["cupy"].cuda.runtime.is_hip else DLPACK_CUDA
        return ArrayInfo(
            data.ptr, array.shape, _strides_in_elements(array), _name_of(array.dtype), (gpu, data.device_id)
        )

    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        return _new_cupy_array(like.data.device_id, shape, dtype)

    def stream(self, device_index: int) -> int:
        return int(sys.modules["cupy"].cuda.get_current_stream(device_index).ptr)


def _new_cupy_array(index: int, shape: Shape, dtype: str) -> Any:
    try:
        import cupy
    except ImportError:
        raise ArgumentError("outputs of this kind of array cannot be made without CuPy; pass them") from None
    with cupy.cuda.Device(index):
        return cupy.empty(shape, DTYPES[dtype].numpy())


class _DLPack(ArrayKind):
    has_streams = False

    def __init__(self, is_immutable: bool) -> None:
        self.is_immutable = is_immutable

    def describe(self, array: Any) -> ArrayInfo:
        info = dlpack.read(array)
        return info._replace(is_writable=False) if self.is_immutable else info

    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        if not hasattr(like, "__array_namespace__"):
            place = self.describe(like).place
            return (
                NUMPY.allocate(like, shape, dtype)
                if place == ON_HOST
                else _new_cupy_array(place[1], shape, dtype)
            )
        namespace = like.__array_namespace__()
        array = namespace.empty(
            shape, dtype=getattr(namespace, DTYPES[dtype].numpy_name, None), device=like.device
        )
        # JAX narrows 64-bit types unless it is told otherwise.
        if (made := dlpack.read(array).dtype) != dtype:
            raise ArgumentError(f"an output has the dtype {dtype}, but {namespace.__name__} made {made}")
        return array


class _Borrowed(ArrayKind):
    """An `ArrayInfo` stands for a compiler's own buffer, or for one that it has yet to make."""

    def __init__(self) -> None:
        self.running = threading.local()

    def describe(self, array: ArrayInfo) -> ArrayInfo:
        return array

    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        raise AssertionError("the compiler makes every output")

    def stream(self, device_index: int) -> int:
        return int(self.running.stream)


class _Own(ArrayKind):
    def describe(self, array: Any) -> ArrayInfo:
        return array._info  # type: ignore[no-any-return]

    def allocate(self, like: Any, shape: Shape, dtype: str) -> Any:
        return sys.modules[_OWN_MODULE].empty_like(like, shape, dtype)


NUMPY, BORROWED, OWN, _TORCH = _NumPy(), _Borrowed(), _Own(), _Torch()
_OWN_MODULE = "kbuild.runtime.device_arrays"
_BY_BASE_CLASS: dict[tuple[str, str], ArrayKind] = {
    (_OWN_MODULE, "Array"): OWN,
    ("numpy", "ndarray"): NUMPY,
    ("torch", "Tensor"): _TORCH,
    ("cupy", "ndarray"): _CuPy(),
    ("jax", "Array"): _DLPack(is_immutable=True),
    (dlpack.__name__, "ArrayInfo"): BORROWED,
}
_ANY_DLPACK = _DLPack(is_immutable=False)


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
    return _dispatches(type(tensor)) or bool(sys.modules["torch"]._is_functional_tensor(tensor))


def _dispatches(own: type) -> bool:
    return getattr(own, "__torch_dispatch__", None) is not sys.modules["torch"].Tensor.__torch_dispatch__


def is_compiling() -> bool:
    """Whether torch.compile is tracing the code that asks."""
    return getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)()


def kind_of(array: object) -> ArrayKind | None:
    known = (kind for (module, name), kind in _BY_BASE_CLASS.items() if _is_instance(array, module, name))
    return next(known, _ANY_DLPACK if hasattr(array, "__dlpack__") else None)


def traits(value: object) -> tuple[object, ...]:
    """What the core keeps for each type that it meets."""
    kind, own, is_plain, exchange = kind_of(value), type(value), False, None
    manner = _NO_ARRAY if kind is None else {NUMPY: _NUMPY, OWN: _SELF_DESCRIBED}.get(kind, _DESCRIBED)
    if is_tensor(value):
        import_module("kbuild.runtime.torch_state")  # which tells the core what to ask of PyTorch
        torch, kind, manner = sys.modules["torch"], _TORCH, _TRACED if _dispatches(own) else _TENSOR
        is_plain = own in (torch.Tensor, torch.nn.Parameter)
        exchange = getattr(own, "__dlpack_c_exchange_api__", None) if manner == _TENSOR else None
    elif is_traced(value):
        kind, manner = kind or _ANY_DLPACK, _TRACED
    flags = (kind.is_immutable, kind.has_streams, kind.lends_scratch) if kind else (False,) * 3
    return kind, manner, *flags, is_plain, exchange


def describe(kind: ArrayKind, name: str, array: Any) -> ArrayInfo:
    try:
        return kind.describe(array)
    except Exception as error:  # each framework has errors of its own
        raise ArgumentError(f"the memory of '{name}' cannot be reached: {error}") from None
