"""Arrays that stay on a device between calls, with no framework."""

import math
import operator
from collections.abc import Iterable, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from kbuild import backends
from kbuild.backends.devices import Device
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, DeviceError
from kbuild.runtime import arrays, dlpack
from kbuild.runtime.devices import forked_error, owner_of
from kbuild.runtime.dlpack import ON_HOST, ArrayInfo, Place
from kbuild.runtime.extension import core

if TYPE_CHECKING:
    import numpy as np

_DLPACK_TYPES = {name: key for key, name in dlpack.DTYPE_NAMES.items()}
# A consumer on one of these needs no wait: none at all, the host's, and a GPU's default one.
_ORDERED_STREAMS = (None, -1, 0, 1)


class Allocation:
    """A device's memory, until nothing refers to this."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.device, self._process = device, owner_of(device)
        self.buffer = device.allocate(nbytes)
        self._process.holders.add(self)

    def require_usable(self) -> None:
        if self._process.is_ancestor:
            raise forked_error(self.device.info.backend)

    def __del__(self) -> None:
        with suppress(Exception):  # Python may be closing, or the device lost
            self.device.free(self.buffer)


class Array:
    """A contiguous array on a device. `Library.array` makes one, and kernels that take them return them."""

    __slots__ = ("__weakref__", "_info", "_memory")

    def __init__(self, memory: Allocation, place: Place, shape: tuple[int, ...], dtype: str) -> None:
        own, self._memory = memory.buffer, memory
        if backends.get(memory.device.info.backend).dlpack_device:
            self._info = ArrayInfo(own.handle + own.offset, shape, None, dtype, place)
        else:
            self._info = ArrayInfo(0, shape, None, dtype, place, buffer=own)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._info.shape

    @property
    def dtype(self) -> "np.dtype[Any]":
        return DTYPES[self._info.dtype].numpy()

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self._memory.buffer.nbytes

    @property
    def backend(self) -> str:
        return self._memory.device.info.backend

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array with no axes has no length")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("a kbuild.Array has no truth on the host; test its .numpy()")

    def __repr__(self) -> str:
        return f"<kbuild.Array {self._info.dtype}{list(self.shape)} on {self.backend}>"

    def reshape(self, *shape: Any) -> "Array":
        """The same memory under another shape. One length may be -1."""
        wanted = asked = _lengths(shape[0] if len(shape) == 1 else shape)
        if wanted.count(-1) == 1 and (rest := -math.prod(wanted)) > 0:
            wanted = tuple(self.size // rest if one == -1 else one for one in wanted)
        if math.prod(wanted) != self.size or min(wanted, default=0) < 0:
            raise ArgumentError(f"an array of shape {self.shape} cannot take the shape {asked}")
        return Array(self._memory, self._info.place, wanted, self._info.dtype)

    def numpy(self) -> "np.ndarray[Any, Any]":
        """A copy on the host. It waits for the calls made so far."""
        self._require_moment("read")
        result: np.ndarray[Any, Any] = arrays.NUMPY.allocate(None, self.shape, self._info.dtype)
        self._memory.device.download(self._memory.buffer, _bytes_of(result))
        return result

    def write(self, values: Any) -> None:
        """Replaces every element, after the calls made so far. It is as `array[...] = values` in NumPy."""
        self._require_moment("written")
        host = _on_host(values, self._info.dtype, self.shape)
        self._memory.device.upload(self._memory.buffer, _bytes_of(host))

    def _require_moment(self, verb: str) -> None:
        self._memory.require_usable()
        if core.recorder() is not None:
            raise ArgumentError(f"an array cannot be {verb} in a `record` block, whose calls have not run")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> "np.ndarray[Any, Any]":
        if copy is False:
            raise ValueError("this makes a copy; on the cpu, numpy.from_dlpack makes none")
        return self.numpy().astype(dtype or self.dtype, copy=False)

    def __copy__(self) -> "Array":
        self._require_moment("read")
        made = empty_like(self, self.shape, self._info.dtype)
        self._memory.device.copy(made._memory.buffer, self._memory.buffer)
        return made

    def __deepcopy__(self, memo: object) -> "Array":
        return self.__copy__()

    def __reduce__(self) -> Any:
        raise TypeError("a kbuild.Array cannot be pickled; pickle its .numpy()")

    def __dlpack_device__(self) -> Place:
        device_type, index = self._info.place
        return device_type % backends.OWN_BUFFERS, max(index, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: Place | None = None,
        copy: bool | None = None,
    ) -> object:
        """Memory that has an address is shared. The host may ask for a copy of any."""
        self._memory.require_usable()
        info, owner = self._info, self
        leaves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if leaves and dl_device and tuple(dl_device) == ON_HOST and copy is not False:
            info = arrays.NUMPY.describe(owner := self.numpy())  # type: ignore[assignment]
        elif leaves or info.buffer:
            raise BufferError(f"{self!r} cannot be shared there; ask for a copy on the host, or use .numpy()")
        elif copy:
            info = (owner := self.__copy__())._info
        if stream not in _ORDERED_STREAMS:
            self._memory.device.synchronize()
        is_versioned = max_version is not None and max_version[0] >= 1
        tensor = info.address, info.place, _DLPACK_TYPES[info.dtype], info.shape
        return core.to_dlpack(owner, *tensor, is_versioned, owner is not self)


def _lengths(shape: int | Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, shape if isinstance(shape, Iterable) else [shape]))
    except TypeError:
        raise ArgumentError(f"a shape is made of whole numbers, not {shape!r:.60}") from None


def _bytes_of(array: "np.ndarray[Any, Any]") -> memoryview:
    return array.reshape(-1).view("u1").data


def _on_host(values: Any, dtype: str | None, shape: tuple[int, ...] | None = None) -> "np.ndarray[Any, Any]":
    """Contiguous, in that dtype or else in their own, and broadcast to the shape if there is one."""
    import numpy as np

    try:
        own = np.asarray(values := _readable(values))
        wanted = DTYPES[_dtype_named(dtype or own.dtype.newbyteorder("="))].numpy()
        if own.dtype.kind in "OSU":
            raise TypeError("its dtype is no number's")
        own = np.asarray(values, wanted)  # which refuses a Python integer that does not fit
        return np.asarray(own if shape is None else np.broadcast_to(own, shape), order="C")
    except (ValueError, TypeError, OverflowError, BufferError, RuntimeError) as error:
        where = "make an array of" if shape is None else "write"
        raise ArgumentError(f"cannot {where} this {type(values).__name__}: {error}") from None


def _readable(values: Any) -> Any:
    """`numpy.from_dlpack` takes neither bf16 nor 8-bit floats."""
    import numpy as np

    if isinstance(values, Array):
        return values.numpy()
    if isinstance(values, np.ndarray) or not hasattr(values, "__dlpack__"):
        return values
    values = values.resolve_neg() if arrays.is_tensor(values) else values  # DLPack would lose that sign
    try:
        capsule = values.__dlpack__(max_version=(1, 0), dl_device=ON_HOST)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = values.__dlpack__()
    info = dlpack.describe(capsule)
    if info.place != ON_HOST or info.dtype not in DTYPES:
        raise ArgumentError(f"cannot read this {type(values).__name__}; pass a NumPy array")
    dtype = DTYPES[info.dtype].numpy()
    strides = info.strides and tuple(one * dtype.itemsize for one in info.strides)
    interface = {"data": (info.address, True), "shape": info.shape, "typestr": f"=u{dtype.itemsize}"}
    holder = SimpleNamespace(__array_interface__=interface | {"strides": strides}, capsule=capsule)
    return np.asarray(holder).view(dtype)


def _dtype_named(dtype: object) -> str:
    name = "f64" if dtype is float else "i64" if dtype is int else arrays.dtype_name(dtype)
    if name not in DTYPES:
        raise ArgumentError(f"no kernel takes the dtype {name}; the dtypes are {', '.join(DTYPES)}")
    return name


def empty(device: Device, place: Place, shape: int | Sequence[int], dtype: object) -> Array:
    lengths, name = _lengths(shape), _dtype_named(dtype)
    if min(lengths, default=0) < 0:
        raise ArgumentError(f"the shape {lengths} has a negative length")
    if (nbytes := math.prod(lengths) * DTYPES[name].size_bytes) >= 1 << 63:
        raise DeviceError(f"cannot allocate {nbytes:,} bytes")
    return Array(Allocation(device, nbytes), place, lengths, name)


def empty_like(like: Array, shape: tuple[int, ...], dtype: str) -> Array:
    return empty(like._memory.device, like._info.place, shape, dtype)


def zeros(device: Device, place: Place, shape: int | Sequence[int], dtype: object) -> Array:
    made = empty(device, place, shape, dtype)
    device.fill(made._memory.buffer, b"\0")
    return made


def copy_of(device: Device, place: Place, values: Any, dtype: object) -> Array:
    host = _on_host(values, None if dtype is None else _dtype_named(dtype))
    made = empty(device, place, host.shape, host.dtype)
    device.upload(made._memory.buffer, _bytes_of(host))
    return made
