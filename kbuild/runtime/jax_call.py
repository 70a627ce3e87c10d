"""What a call with traced arguments leaves in a JAX program: a step, and the way to its gradient."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.custom_derivatives import SymbolicZero

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, GradientError, warn_of_gradient
from kbuild.runtime import jax_steps, pairing, symbolic
from kbuild.runtime.arguments import number_in
from kbuild.runtime.arrays import dtype_name, is_traced
from kbuild.runtime.callee import Callee
from kbuild.runtime.dispatch import Stage
from kbuild.runtime.dlpack import ArrayInfo

Given = Mapping[str, Any]


def register(kernel: Callee) -> None:
    """With all that its gradient takes, so that an exported program can be run."""
    jax_steps.allow_export()
    for one in kernel._family():
        jax_steps.register(one)


def stage(kernel: Callee, given: Given) -> Any:
    """Checks the call while JAX traces it, so that a mistake is an ArgumentError and not XLA's."""
    operands = _varying_alike(_operands(kernel, given))
    stated = {name: one for name, one in given.items() if name not in operands and one is not None}
    if kernel.signature.backward:
        results = _with_gradient(kernel, stated, operands)
    else:
        message = (
            f"'{kernel.name}' has no gradient; give its spec `gradients` or `backward`, or use jax.custom_vjp"
        )
        results = _final_step(kernel, stated, operands, GradientError(message))
    return results[0] if len(results) == 1 else tuple(results)


def _operands(kernel: Callee, given: Given) -> dict[str, Any]:
    signature, found = kernel.signature, {}
    arrays, scalars = {arg.name: arg for arg in signature.arrays}, {arg.name for arg in signature.scalars}
    for name, value in given.items():
        if name in arrays and isinstance(value, jax.Array | np.ndarray):
            if not arrays[name].is_input:
                raise ArgumentError(f"'{name}' is an output, which JAX makes itself; leave it out")
            found[name] = jax.numpy.asarray(value)
        elif name in arrays and (
            value is not None or (arrays[name].is_input and not arrays[name].is_optional)
        ):
            raise ArgumentError(f"'{name}' takes a JAX array, not {type(value).__name__}")
        elif is_traced(value):
            if name not in scalars or value.size != 1:
                raise ArgumentError(f"'{name}' takes one known number; name it in jit's static_argnames")
            found[name] = value
    return found


def _varying(array: Any) -> frozenset[Any]:
    """The axes of `shard_map`'s mesh along which it differs."""
    type = jax.typeof(array)
    return frozenset(type.manual_axis_type.varying if hasattr(type, "manual_axis_type") else type.vma)


def _varying_alike(operands: Given) -> dict[str, Any]:
    """The gradient of this step is what adds up a replicated weight's gradients."""
    axes = frozenset().union(*map(_varying, operands.values()))

    def varied(array: Any) -> Any:
        if not (missing := tuple(sorted(axes - _varying(array)))):
            return array
        return (
            jax.lax.pcast(array, missing, to="varying")
            if hasattr(jax.lax, "pcast")
            else jax.lax.pvary(array, missing)
        )

    return {name: varied(one) for name, one in operands.items()}


def _result_types(kernel: Callee, stated: Given, operands: Given) -> list[Any]:
    dispatcher, arrays = kernel.read(), {arg.name for arg in kernel.signature.arrays}
    inputs = {
        name: (tuple(one.shape), dtype_name(one.dtype)) for name, one in operands.items() if name in arrays
    }
    if any(
        map(
            _is_symbolic,
            (*stated.values(), *(n for shape, _ in inputs.values() for n in shape)),
        )
    ):
        found = symbolic.outputs(dispatcher, inputs, stated, lambda value: value)
    else:
        described = {name: ArrayInfo(0, shape, None, dtype) for name, (shape, dtype) in inputs.items()}
        call = dispatcher.examine({**stated, **dict.fromkeys(operands, 0), **described}, Stage.SHAPES)
        found = {
            arg.name: (call.shapes[arg.name], call.dtypes[arg.name])
            for arg in kernel.signature.arrays
            if arg.is_output
        }
    types = []
    for name, (shape, own) in found.items():
        if jax.dtypes.canonicalize_dtype(dtype := DTYPES[own].numpy()) != dtype:
            raise ArgumentError(f"'{name}' has the dtype {own}, which needs jax_enable_x64")
        types.append(jax.ShapeDtypeStruct(shape, dtype))
    if varying := [jax.typeof(one) for one in operands.values() if _varying(one)]:
        whole = jax.sharding.NamedSharding(varying[0].sharding.mesh, jax.sharding.PartitionSpec())
        types = [
            varying[0].update(shape=one.shape, dtype=one.dtype, weak_type=False, sharding=whole)
            for one in types
        ]
    return types


def _step(kernel: Callee, stated: Given, operands: Given) -> Sequence[Any]:
    types, names = _result_types(kernel, stated, operands), list(operands)
    outputs, type_names = (
        [arg.name for arg in kernel.signature.arrays if arg.is_output],
        kernel.read().tables.types,
    )
    # A size that is symbolic is also in the shape of some result.
    plain = {
        name: dtype_name(one) if name in type_names else number_in(one)
        for name, one in stated.items()
        if not _is_symbolic(one)
    }
    jax_steps.allow_export()
    call = jax_steps.Call(*jax_steps.register(kernel), names, plain, len(types[0].shape))
    aliases = {names.index(name): outputs.index(name) for name in names if name in outputs}
    step = jax.ffi.ffi_call(
        jax_steps.TARGET,
        types,
        vmap_method="broadcast_all" if aliases else "expand_dims",
        input_output_aliases=aliases,
    )
    return list(step(*operands.values(), call=json.dumps(call)))


def _final_step(kernel: Callee, stated: Given, operands: Given, error: GradientError) -> Sequence[Any]:
    """One that raises if it is differentiated."""

    def refuse(primals: Any, tangents: Any) -> Any:
        raise error

    function = jax.custom_jvp(lambda own: _step(kernel, stated, own))
    function.defjvp(refuse)
    return list(function(dict(operands)))


def _with_gradient(kernel: Callee, stated: Given, operands: Given) -> Sequence[Any]:
    training = kernel._related(kernel.signature.saving) if kernel.signature.saving else kernel
    own, count, final = (
        training._pairing,
        len(kernel._pairing.outputs),
        pairing.no_second_derivative(kernel.name),
    )
    types = {name: jax.typeof(operands[name]) for name in own.wanted if name in operands}
    inputs = {name: (one.shape, one.dtype) for name, one in types.items()}

    def forward(primals: Given) -> tuple[Sequence[Any], dict[str, Any]]:
        if lost := [
            name
            for name, one in primals.items()
            if one.perturbed and name not in own.wanted and _is_float(one.value)
        ]:
            warn_of_gradient(
                kernel.name, lost[0], "add it to the spec's `gradients`, or use jax.lax.stop_gradient"
            )
        values = {name: one.value for name, one in primals.items()}
        results = _final_step(training, stated, values, final)
        known = dict(zip(own.outputs, results, strict=True)) | values
        return results[:count], {name: known[name] for name in own.kept if name in known}

    def backward(kept: Given, cotangents: Sequence[Any]) -> tuple[dict[str, Any]]:
        pairs = zip(own.outputs, cotangents, strict=False)
        seeds = {
            name: _zeros(one) if isinstance(one, SymbolicZero) else one
            for name, one in pairs
            if name in own.seeded
        }
        given = own.arguments(
            {name: stated[name] for name in own.kept if name in stated} | dict(kept), seeds, inputs
        )
        arrays = _varying_alike(
            {
                name: one
                for name, one in given.items()
                if name in kept or (isinstance(one, jax.Array) and name not in stated)
            }
        )
        numbers = {name: one for name, one in given.items() if name not in arrays}
        results = _final_step(training._related(own.backward.name), numbers, arrays, final)
        found = dict(zip(own.wanted, results, strict=True))
        gradients = {name: _as(found[name], type) for name, type in types.items()}
        return (dict.fromkeys(operands) | gradients,)

    function = jax.custom_vjp(lambda own: _step(kernel, stated, own))
    function.defvjp(forward, backward, symbolic_zeros=True)
    return list(function(dict(operands)))


def _as(gradient: Any, type: Any) -> Any:
    """A step's results are whole on each device, and a mesh with explicit axes wants an input's sharding."""
    own = gradient.reshape(type.shape).astype(type.dtype)
    return jax.device_put(own, type.sharding) if any(type.sharding.spec) else own


def _is_symbolic(size: Any) -> bool:
    """`jax.export` would tell, but in the oldest release it needs a package that JAX does not install."""
    return hasattr(size, "dimension_as_value")


def _is_float(array: Any) -> bool:
    return bool(jax.numpy.issubdtype(array.dtype, jax.numpy.floating))


def _zeros(zero: Any) -> Any:
    return jax.numpy.zeros(zero.shape, zero.dtype)
