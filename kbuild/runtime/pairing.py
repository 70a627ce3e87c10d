"""How a kernel's arguments and results become those of its backward kernel, in any framework."""

from collections.abc import Mapping, Sequence
from typing import Any

from kbuild.core.errors import GradientError
from kbuild.core.signature import GRADIENT_PREFIX, Argument, Signature
from kbuild.runtime import symbolic


class Pairing:
    def __init__(self, forward: Signature, backward: Signature, type_names: Sequence[str]) -> None:
        """`type_names` are the backward kernel's."""
        self.backward, self.outputs = backward, [arg.name for arg in forward.arrays if arg.is_output]
        self._results = [arg for arg in backward.arrays if arg.is_output]
        self.wanted = [arg.name.removeprefix(GRADIENT_PREFIX) for arg in self._results]
        """The arguments that get a gradient, in the order of the backward kernel's results."""
        taken = {arg.name: arg for arg in backward.arrays if arg.is_input}
        self.seeded = [name for name in self.outputs if GRADIENT_PREFIX + name in taken]
        spare = {*backward.optional} - {*forward.optional}
        self._taken = {name: arg for name, arg in taken.items() if name not in spare}
        numbers = (
            *(arg.name for arg in backward.scalars),
            *backward.sizes,
            *backward.specialize,
            *type_names,
        )
        self.kept = [*(arg.name for arg in forward.arrays if arg.name in self._taken), *numbers]
        """The arguments and results that the backward kernel needs. An `inout` array counts as it was."""
        self._type_names = type_names

    def arguments(
        self,
        kept: Mapping[str, Any],
        seeds: Mapping[str, Any],
        inputs: Mapping[str, tuple[symbolic.Shape, Any]],
    ) -> dict[str, Any]:
        """`inputs` has the shape and the dtype of each wanted argument, for what no array in `kept` tells."""
        given = {**kept, **{GRADIENT_PREFIX + name: seeds[name] for name in self.seeded}}
        arrays = [arg for name, arg in self._taken.items() if given.get(name) is not None]
        for arg in arrays:
            if arg.leading_axes == "none" and (shape := _as_declared(arg, given[arg.name].shape)):
                given[arg.name] = given[arg.name].reshape(shape)
        told = {part for arg in arrays for part in (*arg.shape, arg.dtype)}
        for arg, name in zip(self._results, self.wanted, strict=True):
            if name in inputs and not told.issuperset((*arg.shape, *{arg.dtype} & {*self._type_names})):
                shape, dtype = inputs[name]
                found = symbolic.infer([(arg, _as_declared(arg, shape) or shape)], {}) | {arg.dtype: dtype}
                own = (*self.backward.sizes, *self._type_names)
                given = {key: one for key, one in found.items() if key in own and key not in told} | given
        return given


def _as_declared(arg: Argument, shape: Sequence[Any]) -> symbolic.Shape | None:
    """For an array with more axes than it is declared with, the shape with its leading ones as one."""
    return symbolic.folded(shape, len(arg.shape)) if len(shape) > len(arg.shape) > 1 else None


def no_second_derivative(name: str) -> GradientError:
    return GradientError(f"'{name}' has no second derivative: its backward kernel cannot be differentiated")


def no_forward_mode(name: str) -> GradientError:
    return GradientError(f"'{name}' has no forward-mode derivative; use reverse mode, such as grad or vjp")
