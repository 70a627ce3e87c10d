"""Registers a kernel as PyTorch custom ops: one that makes its `out` arrays, and one that is given them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kbuild.core import files, json_records
from kbuild.core.dtypes import DTYPES, with_accumulator
from kbuild.core.errors import ArgumentError, UsageError
from kbuild.core.manifest import Variant
from kbuild.core.signature import Signature
from kbuild.runtime import shapes, symbolic
from kbuild.runtime.arrays import dtype_name
from kbuild.runtime.call import check_sizes, with_dtypes, with_specialization

_registered: set[str] = set()


class _Ops:
    def __init__(self, kernel: Callable[..., Any], signature: Signature, variants: Sequence[Variant]) -> None:
        self.kernel, self.signature, self.variants = kernel, signature, variants
        self.made = [arg for arg in signature.arrays if arg.role == "out"]
        self.outputs = [arg.name for arg in signature.arrays if arg.is_output]
        self.types = {
            **{arg.name: "Scalar" for arg in signature.scalars},
            **{arg.name: "Tensor" for arg in signature.arrays},
            **dict.fromkeys(signature.sizes, "SymInt?"),
            **dict.fromkeys(signature.specialize, "Scalar?"),
            **dict.fromkeys(variants[0].dtypes, "ScalarType?"),
        }
        stated = [arg.name for arg in signature.args if arg.name in self.types]
        self.positional = [name for name in stated if name not in signature.sizes]
        self.optional = [name for name, kind in self.types.items() if kind.endswith("?")]

    def define(self, name: str, *, makes_outputs: bool) -> Any:
        made = [arg.name for arg in self.made] if makes_outputs else []
        names = [*(one for one in self.positional if one not in made), *self.optional]
        written = [one for one in self.outputs if one not in made]

        def run(*values: Any) -> Any:
            given = dict(zip(names, values, strict=False))
            # The compiler chooses its own layouts for what an op only reads.
            dense = {
                key: value.contiguous() if self.types[key] == "Tensor" and key not in written else value
                for key, value in given.items()
            }
            results = self.kernel(**dense)
            by_name = dict(zip(self.outputs, results if len(self.outputs) > 1 else [results], strict=True))
            return _one_or_many([by_name[one] for one in made])

        def fake(*values: Any) -> Any:
            given = {key: value for key, value in zip(names, values, strict=False) if value is not None}
            return _one_or_many(self._empty_outputs(given)) if made else None

        op = torch.library.custom_op(
            name, run, mutates_args=written, schema=self._schema(names, written, made)
        )
        op.register_fake(fake)
        return op

    def _schema(self, names: Sequence[str], written: Sequence[str], made: Sequence[str]) -> str:
        types = self.types | {name: f"Tensor(a{index}!)" for index, name in enumerate(written)}
        parameters = (f"{types[name]} {name}{'=None' * (name in self.optional)}" for name in names)
        results = ", ".join("Tensor" for _ in made)
        return f"({', '.join(parameters)}) -> {results if len(made) == 1 else f'({results})'}"

    def _empty_outputs(self, given: Mapping[str, Any]) -> list[Any]:
        signature = self.signature
        tensors = [(arg, given[arg.name]) for arg in signature.arrays if arg.is_input]
        variants = with_dtypes(self.variants, [(arg, dtype_name(one.dtype)) for arg, one in tensors], given)
        known = [(arg, tuple(one.shape)) for arg, one in tensors]
        stated = {name: given[name] for name in (*signature.sizes, *signature.specialize) if name in given}
        values = symbolic.infer(known, stated)
        variant = with_specialization(variants, values)[0]
        values = symbolic.infer(known, values | variant.specialize)
        check_sizes(signature, values)
        return [
            torch.empty(
                shapes.as_callers_have_it(arg, known, lambda own: symbolic.shape_of(own, values)),
                dtype=getattr(torch, DTYPES[arg.typed(with_accumulator(variant.dtypes)).dtype].numpy_name),
                device=tensors[0][1].device,
            )
            for arg in self.made
        ]


def _one_or_many(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values) or None


def _unused_name(signature: Signature) -> str:
    """torch.compile's disk cache knows an op by its name alone, so the name has to pin the signature."""
    stem = f"kbuild::{signature.name}_{files.digest(json_records.dumps(signature))[:8]}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in _registered)


def register(
    kernel: Callable[..., Any], signature: Signature, variants: Sequence[Variant], name: str | None
) -> Callable[..., Any]:
    name = name or _unused_name(signature)
    if name in _registered or not all(map(str.isidentifier, name.partition("::")[::2])):
        raise UsageError(f"'{name}' cannot name a new op; give an unused name of the form namespace::name")
    _registered.add(name)
    ops = _Ops(kernel, signature, variants)
    has_inputs = any(arg.is_input for arg in signature.arrays)
    making = ops.define(name, makes_outputs=has_inputs)
    filling = ops.define(f"{name}_out", makes_outputs=False) if ops.made and has_inputs else making
    # With no input to take a device from, the outputs have to be passed.
    made = [arg.name for arg in ops.made] if has_inputs else []
    function = _traceable(signature.name, ops.positional, ops.optional, made, ops.outputs, making, filling)
    vars(function).update(op=making, out_op=filling)
    return function


def _traceable(
    kernel_name: str,
    positional: Sequence[str],
    optional: Sequence[str],
    made: Sequence[str],
    outputs: Sequence[str],
    making: Any,
    filling: Any,
) -> Callable[..., Any]:
    """Dynamo follows this function step by step, so it holds only names, lists and the ops."""

    def function(*args: Any, **kwargs: Any) -> Any:
        required = [name for name in positional if name not in made and name not in kwargs]
        order = required if len(args) == len(required) else positional
        given = {**dict(zip(order, args, strict=False)), **kwargs}
        absent = [name for name in positional if given.get(name) is None]
        unknown = [name for name in kwargs if name not in positional and name not in optional]
        if unknown or len(given) != len(args) + len(kwargs) or (absent and absent != made):
            raise ArgumentError(
                f"{kernel_name}: it takes {', '.join(positional)}, with all of its `out` arrays or none"
            )
        values = [given.get(name) for name in [*positional, *optional] if name not in absent]
        results = making(*values) if absent else filling(*values)
        for index, name in enumerate(absent):
            given[name] = results if len(absent) == 1 else results[index]
        return given[outputs[0]] if len(outputs) == 1 else tuple([given[name] for name in outputs])

    return function
