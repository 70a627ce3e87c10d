"""Registers a kernel as PyTorch custom ops: one that makes its `out` arrays, and one that is given them."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import torch

from kbuild.core import expr, files, json_records
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, UsageError
from kbuild.core.signature import Argument, Signature
from kbuild.runtime import symbolic
from kbuild.runtime.arguments import positional_order
from kbuild.runtime.arrays import dtype_name
from kbuild.runtime.dispatch import Dispatcher, Stage
from kbuild.runtime.dlpack import ArrayInfo
from kbuild.runtime.extension import core
from kbuild.runtime.torch_state import is_op_observed, wants_gradient, warn_of_gradient

_NUMBERS = (type(None), int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.fx.Proxy)
_FIRST_FIELDS = frozenset(
    {"name", "args", "sizes", "specialize", "in_place", "role", "dtype", "shape", "fill"}
)
_registered: dict[str, "TorchOp"] = {}


class _Ops:
    def __init__(self, run: Callable[[dict[str, Any]], Any], dispatcher: Dispatcher) -> None:
        self.run, self.dispatcher, self.signature = run, dispatcher, dispatcher.record.signature
        signature = self.signature
        self.made = [arg for arg in signature.arrays if arg.role == "out"]
        self.outputs = [arg.name for arg in signature.arrays if arg.is_output]
        self.types = {
            **{arg.name: "Scalar" for arg in signature.scalars},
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

    def define(self, name: str, *, makes_outputs: bool) -> Any:
        made = [arg.name for arg in self.made] if makes_outputs else []
        names = [*(one for one in self.positional if one not in made), *self.optional]
        written = [one for one in self.outputs if one not in made]

        read = [arg for arg in self.signature.arrays if not arg.is_output]
        strict = [arg.name for arg in read if not (self.signature.takes_views or arg.is_strided)]
        call, places = self.run, [self.outputs.index(one) for one in made]

        def run(*values: Any) -> Any:
            # The compiler chooses its own layouts for what an op only reads.
            given = dict(zip(names, values, strict=False))
            try:
                results = call(_with_contiguous(given, strict) if strict else given)
            except ArgumentError:
                results = call(_with_contiguous(given, [arg.name for arg in read]))
            if made == self.outputs:
                return results
            return _one_or_many([results[place] for place in places])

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
        signature, tables = self.signature, self.dispatcher.tables
        known = [
            (arg, tuple(given[arg.name].shape))
            for arg in signature.arrays
            if arg.is_input and arg.name in given
        ]
        stated = {name: given[name] for name in (*signature.sizes, *signature.specialize) if name in given}
        values = symbolic.infer(known, stated)
        plain = {arg.name: 0 for arg in signature.scalars} | {name: given.get(name) for name in tables.types}

        def described(shaped: Callable[[symbolic.Shape], symbolic.Shape]) -> dict[str, Any]:
            own = {
                arg.name: ArrayInfo(0, shaped(shape), None, dtype_name(given[arg.name].dtype))
                for arg, shape in known
            }
            return plain | own

        try:
            chosen = {name: _concrete(values.get(name)) for name in signature.specialize}
            call = self.dispatcher.examine(described(lambda shape: ()) | chosen, Stage.CASE)
            values = symbolic.infer(known, values | call.variants[0].specialize)
            is_solved = all(name in values for arg in self.made for name in expr.names(expr.parse(arg.count)))
        except ArgumentError:
            is_solved = False
        if is_solved:
            shapes = {arg.name: symbolic.output_shape(arg, known, values) for arg in self.made}
        else:
            numbers = {name: _concrete(value) for name, value in stated.items()}
            call = self.dispatcher.examine(
                described(lambda shape: tuple(map(int, shape))) | numbers, Stage.SHAPES
            )
            shapes = call.shapes
        device = given[known[0][0].name].device
        return [
            torch.empty(
                shapes[arg.name],
                dtype=getattr(torch, DTYPES[call.dtypes[arg.name]].numpy_name),
                device=device,
            )
            for arg in self.made
        ]


def _concrete(value: Any) -> Any:
    return (
        int(value)
        if isinstance(value, torch.SymInt)
        else float(value)
        if isinstance(value, torch.SymFloat)
        else value
    )


def _with_contiguous(given: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    for name in names:
        if given.get(name) is not None:
            given[name] = given[name].contiguous()
    return given


def _one_or_many(values: Sequence[Any]) -> Any:
    return values[0] if len(values) == 1 else tuple(values) or None


def _in_use(record: Signature | Argument) -> dict[str, Any]:
    """A saved graph names its op. So a field that format 1 lacks counts only where it is set."""
    own = vars(record)
    return {
        one.name: own[one.name]
        for one in dataclasses.fields(record)
        if one.name in _FIRST_FIELDS or own[one.name] != one.default
    }


def _unused_name(signature: Signature) -> str:
    """torch.compile's disk cache knows an op by its name alone, so the name has to pin the signature."""
    pinned = _in_use(signature) | {"args": list(map(_in_use, signature.args))}
    stem = f"kbuild::{signature.name}_{files.digest(json_records.dumps(pinned))[:8]}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in _registered)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_now(kernel_name: str, name: str) -> None:
    """Dynamo runs this as it traces, and leaves it out of the graph."""
    warn_of_gradient(kernel_name, name)


class TorchOp:
    """Is called as its kernel is. Dynamo follows a call step by step, so it uses only names and the ops.

    It joins dicts with `**`, since the oldest Dynamo does not follow `|`.
    """

    def __init__(
        self, kernel: Any, run: Callable[..., Any], dispatcher: Dispatcher, name: str | None
    ) -> None:
        signature = dispatcher.record.signature
        self._kernel, self._chosen_name, self.__name__ = kernel, name, signature.name
        name = name or _unused_name(signature)
        if name in _registered or not all(map(str.isidentifier, name.partition("::")[::2])):
            raise UsageError(
                f"'{name}' cannot name a new op; give an unused name of the form namespace::name"
            )
        _registered[name] = self
        ops = _Ops(run, dispatcher)
        has_inputs = any(arg.is_input and not arg.is_optional for arg in signature.arrays)
        self.op = ops.define(name, makes_outputs=has_inputs)
        self.out_op = ops.define(f"{name}_out", makes_outputs=False) if ops.made and has_inputs else self.op
        self._positional, self._optional, self._outputs = ops.positional, ops.optional, ops.outputs
        self._arrays, self._type_names = [arg.name for arg in signature.arrays], dispatcher.tables.types
        self._outs, self._nullable = [arg.name for arg in ops.made], list(signature.optional)
        # With no input to take a device from, the outputs have to be passed.
        self._made = self._outs if has_inputs else []
        self._dispatcher, self._input_count = dispatcher, len(self._positional) - len(self._outs)
        self._has_only_inputs = bool(self._made or not self._outs) and not self._nullable
        inputs = [name for name in self._positional if name not in self._outs]
        self._tensor_places = [place for place, name in enumerate(inputs) if name in self._arrays]

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle, (self._kernel, self._chosen_name)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            not torch.compiler.is_dynamo_compiling()
            and (result := self._unobserved(args, kwargs)) is not None
        ):
            return result
        given = self.arranged(args, kwargs)
        needed = [name for name in self._positional if name not in self._nullable]
        absent = [name for name in needed if given is None or given.get(name) is None]
        if given is None or (absent and absent != self._made):
            takes = ", ".join(self._positional)
            raise ArgumentError(f"{self.__name__}: it takes {takes}, with all of its `out` arrays or none")
        if getattr(self.op if absent else self.out_op, "_backward_fn", None) is None:
            self._warn(given)
        return self._results({**given, **self._run(given, absent)})

    def _unobserved(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Goes round PyTorch's dispatcher, which takes thrice as long as a launch, if nothing could tell."""
        if kwargs or len(args) != self._input_count or not self._has_only_inputs or is_op_observed(args):
            return None
        for place in self._tensor_places:
            if not isinstance(args[place], torch.Tensor):
                return None
        try:
            return core.call(self._dispatcher.kernel, self._dispatcher, args, kwargs, False)
        except ArgumentError:  # the op takes more, such as meta tensors, and says the same of the rest
            return None

    def arranged(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any] | None:
        """The values by name, unless one is unknown, missing or given twice."""
        required = [name for name in self._positional if name not in [*self._outs, *self._nullable]]
        order = positional_order(self._positional, self._outs, self._nullable, len(args), list(kwargs))
        if order is None:
            return None
        given = {**dict(zip(order, args, strict=False)), **kwargs}
        unknown = [name for name in kwargs if name not in self._positional and name not in self._optional]
        missing = [name for name in required if name not in given]
        return None if unknown or missing or len(given) != len(args) + len(kwargs) else given

    def refusal(self, given: Mapping[str, Any]) -> str | None:
        """Why the op cannot stand in for this plain call."""
        for name in self._arrays:
            is_left_out = given.get(name) is None and (name in self._made or name in self._nullable)
            if not is_left_out and not isinstance(given.get(name), (torch.Tensor, torch.fx.Proxy)):
                return f"'{name}' must be a tensor"
        for name, value in given.items():
            # Were a tensor read here, a tracer would keep its present value for ever.
            if name not in self._arrays and name not in self._type_names and not isinstance(value, _NUMBERS):
                return f"'{name}' must be a Python number"
        return None

    def as_plain_call(self, given: dict[str, Any]) -> Any:
        """As when it is not traced, autograd sees nothing, and any of the outputs may be passed."""
        self._warn(given)
        present = [name for name in self._arrays if given.get(name) is not None]
        absent = [name for name in self._made if name not in present]
        passed, copies = {}, {}
        for name in present:
            # If an op writes a detached view, Inductor loses track of what it aliases.
            if name not in self._outputs:
                passed[name] = given[name].detach()
            elif wants_gradient(given[name]) and not (absent and name in self._made):
                passed[name] = copies[name] = given[name].detach().clone()
        made = self._run({**given, **passed}, self._made if absent else [])
        for name, result in {**made, **copies}.items():
            if name in present:
                given[name].detach().copy_(result.view_as(given[name]))
        return self._results({**given, **{name: made[name] for name in absent}})

    def _warn(self, given: Mapping[str, Any]) -> None:
        if wanting := [name for name, value in given.items() if wants_gradient(value)]:
            _warn_now(self.__name__, wanting[0])

    def _run(self, given: Mapping[str, Any], made: Sequence[str]) -> dict[str, Any]:
        values = [
            _as_torch_has_it(given.get(name)) if name in self._type_names else given.get(name)
            for name in [*self._positional, *self._optional]
            if name not in made
        ]
        results = self.op(*values) if made else self.out_op(*values)
        return {name: results if len(made) == 1 else results[index] for index, name in enumerate(made)}

    def _results(self, given: Mapping[str, Any]) -> Any:
        return _one_or_many([given[name] for name in self._outputs])


def _as_torch_has_it(dtype: Any) -> Any:
    return dtype if dtype is None or isinstance(dtype, torch.dtype) else _torch_dtype(dtype)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _torch_dtype(dtype: Any) -> Any:
    if (name := dtype_name(dtype)) not in DTYPES:
        raise ArgumentError(f"there is no dtype {name}")
    return getattr(torch, DTYPES[name].numpy_name)


def unpickle(kernel: Any, name: str | None) -> Any:
    """Stored pickles name this function. If other code has taken the op's name since, it gets a new one."""
    holder = _registered.get(name or "")
    if holder is not None and holder._kernel.__reduce__() == kernel.__reduce__():
        return holder
    return kernel.torch_op(name if holder is None else None)
