"""`kernel.torch_op()`: a function that is called as its kernel is, and goes through custom ops."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import torch
from torch.fx.experimental import symbolic_shapes

from kbuild.core import files, json_records
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import ArgumentError, UsageError
from kbuild.core.signature import Argument, Signature
from kbuild.runtime.arguments import positional_order
from kbuild.runtime.arrays import dtype_name
from kbuild.runtime.callee import Callee
from kbuild.runtime.extension import core
from kbuild.runtime.pairing import no_forward_mode
from kbuild.runtime.torch_custom_ops import TENSOR_SUFFIX, Definer, Op, one_or_many
from kbuild.runtime.torch_state import is_differentiating_transform, is_dual, is_op_observed, wants_gradient

# A Dynamo that lacks it takes every float as a constant.
_is_static = getattr(symbolic_shapes, "has_static_value", lambda value: True)
_NUMBERS = (type(None), int, float, torch.SymInt, torch.SymFloat, torch.SymBool, torch.fx.Proxy)
_FIRST_FIELDS = frozenset(
    {"name", "args", "sizes", "specialize", "in_place", "role", "dtype", "shape", "fill"}
)
_registered: dict[str, "TorchOp"] = {}


def _in_use(record: Signature | Argument) -> dict[str, Any]:
    """A saved graph names its op. So a field that format 1 lacks counts only where it is set."""
    own = vars(record)
    return {
        one.name: own[one.name]
        for one in dataclasses.fields(record)
        if one.name in _FIRST_FIELDS or own[one.name] != one.default
    }


def _unused_name(kernel: Callee) -> str:
    """torch.compile's disk cache knows an op by its name alone, so the name has to pin the signatures."""
    own, *others = (
        _in_use(one.signature) | {"args": list(map(_in_use, one.signature.args))} for one in kernel._family()
    )
    stem = f"kbuild::{kernel.name}_{files.digest(json_records.dumps([own, *others] if others else own))[:8]}"
    names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
    return next(name for name in names if name not in _registered)


class TorchOp:
    """Is called as its kernel is. Dynamo follows a call step by step, so it uses only names and the ops.

    It joins dicts with `**`, since the oldest Dynamo does not follow `|`.
    """

    def __init__(self, kernel: Callee, name: str | None) -> None:
        signature, dispatcher, self._calls = kernel.signature, kernel.read(), kernel._torch
        self._kernel, self._chosen_name, self.__name__ = kernel, name, signature.name
        name = name or _unused_name(kernel)
        if name in _registered or not all(map(str.isidentifier, name.partition("::")[::2])):
            raise UsageError(
                f"'{name}' cannot name a new op; give an unused name of the form namespace::name"
            )
        _registered[name] = self
        definer = Definer(kernel._call_vetted, dispatcher, self._calls.gradients)
        self._positional, self._optional, self._outputs = (
            definer.positional,
            definer.optional,
            definer.outputs,
        )
        self._arrays, self._type_names = [arg.name for arg in signature.arrays], dispatcher.tables.types
        self._outs, self._nullable, self._scalars = definer.outs, list(signature.optional), definer.scalars
        # With no input to take a device from, the outputs have to be passed.
        has_inputs = any(arg.is_input and not arg.is_optional for arg in signature.arrays)
        self._made = self._outs if has_inputs else []

        def forms(suffix: str, results: Sequence[str]) -> list[Op]:
            """For scalars that are numbers, and for those that are tensors."""
            plain = definer.define(name + suffix, results)
            return [
                plain,
                definer.define(f"{name}{suffix}_tensors", results, takes_tensors=True)
                if self._scalars
                else plain,
            ]

        self._making = forms("", self._made)
        self._writing = forms("_out", []) if self._made else self._making
        is_in_place = self._calls.wanted and self._made != self._outputs and has_inputs
        self._pure = forms("_pure", self._outputs) if is_in_place else self._making
        self._training = (
            kernel._related(signature.saving).torch_op()._pure if signature.saving else self._pure
        )
        if signature.backward:  # a graph from torch.compile's disk cache names that op without tracing it
            kernel._related(signature.backward).torch_op()
        self.op, self.out_op = self._making[0].call, self._writing[0].call
        self._own_backward = getattr(self.op, "_backward_fn", None)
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
        given = {**given, **self._calls.autocast(given)}
        forms = self._making if absent else self._writing
        if getattr(forms[0].call, "_backward_fn", None) not in (None, self._own_backward):
            forms = forms[:1]  # the caller has given this op a gradient
        elif self._calls.is_differentiated(given):
            return self._differentiated(given)
        else:
            self._calls.warn(given)
        return self._results({**given, **self._run(forms, given)})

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
            is_number = isinstance(value, _NUMBERS) or (
                name in self._scalars and isinstance(value, torch.Tensor)
            )
            if name not in self._arrays and name not in self._type_names and not is_number:
                return f"'{name}' must be a Python number"
        return None

    def as_plain_call(self, given: dict[str, Any]) -> Any:
        """As when it is not traced, autograd sees only what has a gradient, and any outputs may be passed."""
        given = {**given, **self._calls.autocast(given)}
        if self._calls.is_differentiated(given):
            return self._differentiated(given)
        self._calls.warn(given)
        present = [name for name in self._arrays if given.get(name) is not None]
        absent = [name for name in self._made if name not in present]
        passed, copies = {}, {}
        for name in [*present, *[name for name in self._scalars if isinstance(given[name], torch.Tensor)]]:
            # If an op writes a detached view, Inductor loses track of what it aliases.
            if name not in self._outputs:
                # Within vmap, or in a graph that is trained later, a need for gradients does not show.
                passed[name] = given[name] if name in self._calls.wanted else given[name].detach()
            elif wants_gradient(given[name]) and not (absent and name in self._made):
                passed[name] = copies[name] = given[name].detach().clone()
        own = {**given, **passed}
        made = (
            self._run(self._making, self._calls.without_outs(own))
            if absent
            else self._run(self._writing, own)
        )
        for name, result in {**made, **copies}.items():
            if name in present:
                given[name].detach().copy_(result.view_as(given[name]))
        return self._results({**given, **{name: made[name] for name in absent}})

    def _differentiated(self, given: Mapping[str, Any]) -> Any:
        """An op would drop a tangent in silence, and `torch.func` refuses its gradient."""
        if [name for name in self._calls.wanted if is_dual(given.get(name))]:
            raise no_forward_mode(self.__name__)
        if not torch.compiler.is_dynamo_compiling() and is_differentiating_transform():
            return self._kernel(**given)
        return self._calls.differentiated(
            given, lambda inputs: list(self._run(self._training, inputs).values())
        )

    def _run(self, forms: Sequence[Op], given: Mapping[str, Any]) -> dict[str, Any]:
        tensors = {
            name: _as_tensor(given[name]) for name in self._scalars if forms[1:] and _varies(given[name])
        }
        types = {name: _as_torch_has_it(given.get(name)) for name in self._type_names}
        values = {
            **given,
            **types,
            **dict.fromkeys(tensors, 0),
            **{name + TENSOR_SUFFIX: one for name, one in tensors.items()},
        }
        op = forms[1 if tensors else 0]
        results = op.call(*[values.get(name) for name in op.names])
        return {name: results if len(op.results) == 1 else results[at] for at, name in enumerate(op.results)}

    def _results(self, given: Mapping[str, Any]) -> Any:
        return one_or_many([given[name] for name in self._outputs])


def _varies(scalar: Any) -> bool:
    """An op's number has to be known, so a graph would be compiled again for each value of a float."""
    return isinstance(scalar, torch.Tensor) or (isinstance(scalar, float) and not _is_static(scalar))


def _as_tensor(scalar: Any) -> Any:
    """Dynamo keeps a float as a symbol only where a tensor is multiplied by it, or the like."""
    return (
        scalar
        if isinstance(scalar, torch.Tensor)
        else torch.ones((), dtype=torch.float64, device="cpu") * scalar
    )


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
