"""Defines a kernel's custom ops: their schemas, and what each does on real, fake and batched tensors."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError
from kbuild.runtime import batching, symbolic
from kbuild.runtime.arrays import dtype_name
from kbuild.runtime.dispatch import Dispatcher
from kbuild.runtime.torch_autograd import Gradients

TENSOR_SUFFIX = "__tensor"
# A replay would repeat the value that a scalar had when it was captured.
_READS_ON_THE_HOST = {"tags": [torch.Tag.cudagraph_unsafe]} if hasattr(torch.Tag, "cudagraph_unsafe") else {}


class Op(NamedTuple):
    call: Any
    names: list[str]
    """Of its parameters."""
    results: list[str]


class Definer:
    def __init__(
        self, run: Callable[[dict[str, Any]], Any], dispatcher: Dispatcher, gradients: Gradients | None
    ) -> None:
        self.run, self.dispatcher, self.gradients = run, dispatcher, gradients
        self.signature = signature = dispatcher.record.signature
        self.outs = [arg.name for arg in signature.arrays if arg.role == "out"]
        self.outputs = [arg.name for arg in signature.arrays if arg.is_output]
        self.scalars = [arg.name for arg in signature.scalars]
        self.types = {
            **dict.fromkeys(self.scalars, "Scalar"),
            **{arg.name: "Tensor" + "?" * arg.is_optional for arg in signature.arrays},
            **dict.fromkeys(signature.sizes, "SymInt?"),
            **dict.fromkeys(signature.specialize, "Scalar?"),
            **dict.fromkeys(dispatcher.tables.types, "ScalarType?"),
        }
        stated = [arg.name for arg in signature.args if arg.name in self.types]
        self.positional = [name for name in stated if name not in signature.sizes]
        self.optional = [
            name for name, kind in self.types.items() if kind.endswith("?") and kind != "Tensor?"
        ]

    def define(self, name: str, results: Sequence[str], *, takes_tensors: bool = False) -> Op:
        """It writes the outputs that are not among its `results`. An `inout` array among them is copied.

        If it `takes_tensors`, each scalar has a second parameter, for a tensor that holds it.
        """
        names = [
            *(one for one in self.positional if one not in self.outs or one not in results),
            *self.optional,
        ]
        names += [one + TENSOR_SUFFIX for one in self.scalars if takes_tensors]
        written = [one for one in self.outputs if one not in results]
        call = torch.library.custom_op(
            name,
            self._implementation(names, results),
            mutates_args=written,
            schema=self._schema(names, written, results),
            **_READS_ON_THE_HOST if takes_tensors else {},
        )
        op = Op(call, names, list(results))
        call.register_fake(lambda *values: one_or_many(self._empty_results(_by_name(names, values), results)))
        if hasattr(call, "register_vmap"):
            call.register_vmap(partial(self._batched, op, written))
        if self.gradients and not written:
            self._register_autograd(op, self.gradients)
        return op

    def _schema(self, names: Sequence[str], written: Sequence[str], results: Sequence[str]) -> str:
        types = self.types | {name: f"Tensor(a{index}!)" for index, name in enumerate(written)}
        parameters = (
            f"{types.get(name, 'Tensor?')} {name}{'=None' * (name not in self.positional)}" for name in names
        )
        returned = ", ".join("Tensor" for _ in results)
        return f"({', '.join(parameters)}) -> {returned if len(results) == 1 else f'({returned})'}"

    def _implementation(self, names: Sequence[str], results: Sequence[str]) -> Callable[..., Any]:
        read = [arg for arg in self.signature.arrays if not arg.is_output]
        strict = [arg.name for arg in read if not (self.signature.takes_views or arg.is_strided)]
        call, places = self.run, [self.outputs.index(one) for one in results]
        copied, is_whole = [one for one in results if one not in self.outs], list(results) == self.outputs
        takes_tensors = names[-1].endswith(TENSOR_SUFFIX)

        def run(*values: Any) -> Any:
            given = _by_name(names, values) if takes_tensors else dict(zip(names, values, strict=False))
            for name in copied:
                given[name] = given[name].clone(memory_format=torch.contiguous_format)
            # The compiler chooses its own layouts for what an op only reads.
            try:
                made = call(_with_contiguous(given, strict) if strict else given)
            except ArgumentError:
                made = call(_with_contiguous(given, [arg.name for arg in read]))
            return made if is_whole else one_or_many([made[place] for place in places])

        return run

    def _empty_results(self, given: Mapping[str, Any], results: Sequence[str]) -> list[Any]:
        if not results:
            return []
        inputs = {
            arg.name: given[arg.name] for arg in self.signature.arrays if arg.is_input and arg.name in given
        }
        described = {name: (tuple(one.shape), dtype_name(one.dtype)) for name, one in inputs.items()}
        found, device = (
            symbolic.outputs(self.dispatcher, described, given, _concrete),
            next(iter(inputs.values())).device,
        )
        return [
            torch.empty(
                found[name][0], dtype=getattr(torch, DTYPES[found[name][1]].numpy_name), device=device
            )
            for name in results
        ]

    def _register_autograd(self, op: Op, gradients: Gradients) -> None:
        names = [name.removesuffix(TENSOR_SUFFIX) for name in op.names]

        def remember(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            gradients.remember(ctx, names, inputs, output if isinstance(output, tuple) else (output,))
            ctx.are_tensors = [isinstance(one, torch.Tensor) for one in inputs]

        def backward(context: Any, *seeds: Any) -> tuple[Any, ...]:
            pairs = zip(gradients.of_inputs(context, seeds), context.are_tensors, strict=True)
            return tuple(one if is_tensor else None for one, is_tensor in pairs)[
                : len(context.needs_input_grad)
            ]

        op.call.register_autograd(backward, setup_context=remember)

    def _batched(
        self, op: Op, written: Sequence[str], info: Any, axes: Sequence[int | None], *values: Any
    ) -> Any:
        given, count = dict(zip(op.names, values, strict=False)), info.batch_size
        batched = {
            name: given[name].movedim(axis, 0)
            for name, axis in zip(given, axes, strict=True)
            if axis is not None
        }
        if shared := [name for name in written if name not in batched]:
            raise ArgumentError(
                f"{self.signature.name}: under vmap every member would write the same '{shared[0]}'"
            )
        stated = [name for name, one in given.items() if one is not None]
        arrays = batching.joined_arrays(self.signature, batched, stated)
        are_flat = not batching.take_more_axes(arrays)
        if not arrays or (are_flat and written):
            # An empty batch gets its results' shapes from a member of zeros.
            members = (
                batched
                if count
                else {name: one.new_zeros(1, *one.shape[1:]) for name, one in batched.items()}
            )
            calls = [
                op.call(*(given | {name: one[at] for name, one in members.items()}).values())
                for at in range(max(count, 1))
            ]
            made = [torch.stack(own)[:count] for own in zip(*map(_as_tuple, calls), strict=True)]
        else:
            for arg in (one for one in arrays if one.name in stated):
                whole = (
                    batched[arg.name]
                    if arg.name in batched
                    else given[arg.name].expand(count, *given[arg.name].shape)
                )
                given[arg.name] = (
                    whole.reshape(symbolic.folded(whole.shape, len(arg.shape))) if are_flat else whole
                )
            made = [
                one.unflatten(0, (count, -1)) if are_flat else one
                for one in _as_tuple(op.call(*given.values()))
            ]
        return one_or_many(made), one_or_many([0] * len(made))


def _by_name(names: Sequence[str], values: Sequence[Any]) -> dict[str, Any]:
    """A scalar's tensor comes after it, and takes its place."""
    pairs = zip(names, values, strict=False)
    return {name.removesuffix(TENSOR_SUFFIX): one for name, one in pairs if one is not None}


def _concrete(value: Any) -> Any:
    return (
        float(value)
        if isinstance(value, torch.SymFloat)
        else int(value)
        if isinstance(value, torch.SymInt)
        else value
    )


def _with_contiguous(given: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        if given.get(name) is not None:
            given[name] = given[name].contiguous()
    return given


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return () if results is None else tuple(results) if isinstance(results, tuple | list) else (results,)


def one_or_many(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values) if values else None
