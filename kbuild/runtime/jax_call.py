"""Runs a kernel as a step of an XLA program: on XLA's own buffers and stream, with no copy."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from kbuild import backends
from kbuild.backends.devices import Buffer
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.runtime import dlpack
from kbuild.runtime.arrays import BORROWED, dtype_name, is_traced
from kbuild.runtime.dispatch import Call, Dispatcher, Stage
from kbuild.runtime.dlpack import ON_HOST, ArrayInfo


def stage(kernel: Callable[..., Any], dispatcher: Dispatcher, given: Mapping[str, Any]) -> Any:
    """Checks the call while JAX traces it, so that a mistake is an ArgumentError and not XLA's."""
    call, signature = _examine(dispatcher, given), dispatcher.record.signature
    inputs = [arg.name for arg in signature.arrays if arg.is_input and arg.name in call.arrays]
    outputs = [arg.name for arg in signature.arrays if arg.is_output]
    traced = [arg.name for arg in signature.scalars if is_traced(given[arg.name])]
    static = {name: value for name, value in given.items() if name not in (*inputs, *outputs, *traced)}

    def callback(context: Any, results: Sequence[Any], *operands: Any) -> None:
        # An `inout` array's result is the same memory as its operand.
        buffers = dict(zip(inputs, operands, strict=False)) | dict(zip(outputs, results, strict=True))
        arrays = {name: dlpack.describe(buffer.__dlpack__()) for name, buffer in buffers.items()}
        scalars = {name: _number_in(one) for name, one in zip(traced, operands[len(inputs) :], strict=True)}
        BORROWED.running.stream = 0 if arrays[outputs[0]].place == ON_HOST else context.stream
        kernel(**static, **scalars, **arrays)

    results = buffer_callback(
        callback,
        [_result_type(call, name) for name in outputs],
        vmap_method="sequential",
        input_output_aliases={inputs.index(name): outputs.index(name) for name in inputs if name in outputs},
    )(*(given[name] for name in (*inputs, *traced)))
    return results[0] if len(results) == 1 else tuple(results)


def _examine(dispatcher: Dispatcher, given: Mapping[str, Any]) -> Call:
    signature, described = dispatcher.record.signature, dict(given)
    arrays, scalars = {arg.name: arg for arg in signature.arrays}, {arg.name for arg in signature.scalars}
    for name, value in given.items():
        if name in arrays and isinstance(value, jax.Array | np.ndarray):
            if not arrays[name].is_input:
                raise ArgumentError(f"'{name}' is an output, which JAX makes itself; leave it out")
            dtype = dtype_name(jax.dtypes.canonicalize_dtype(value.dtype))
            described[name] = ArrayInfo(0, tuple(value.shape), None, dtype)
        elif name in arrays and value is not None:
            raise ArgumentError(f"'{name}' takes a JAX array, not {type(value).__name__}")
        elif is_traced(value):
            if name not in scalars or value.size != 1:
                raise ArgumentError(f"'{name}' takes one known number; name it in jit's static_argnames")
            described[name] = 0
    return dispatcher.examine(described, Stage.SHAPES)


def _result_type(call: Call, name: str) -> Any:
    dtype = DTYPES[call.dtypes[name]].numpy()
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise ArgumentError(f"'{name}' has the dtype {call.dtypes[name]}, which needs jax_enable_x64")
    return jax.ShapeDtypeStruct(call.shapes[name], dtype)


def _number_in(buffer: Any) -> Any:
    """A launch takes its scalars from the host, so one that lies on a GPU has to be waited for."""
    array = dlpack.describe(buffer.__dlpack__())
    number = np.empty(1, buffer.dtype)
    device_type, index = array.place
    if array.place == ON_HOST:
        ctypes.memmove(number.ctypes.data, array.address, number.nbytes)
    else:
        backend = next(one for one in backends.BACKENDS.values() if one.dlpack_device == device_type)
        device = backend.driver().open_device(index)
        device.synchronize()
        device.download(Buffer(array.address, number.nbytes), number.view(np.uint8).data)
    return number.item()
