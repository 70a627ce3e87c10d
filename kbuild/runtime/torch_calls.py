"""What a plain call does only for PyTorch's tensors: conversions, gradients and warnings.

Dynamo follows all of this. It joins dicts with `**`, since the oldest Dynamo does not follow `|`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kbuild.core.errors import warn_of_gradient
from kbuild.runtime.callee import Callee
from kbuild.runtime.torch_autocast import Autocast
from kbuild.runtime.torch_autograd import Gradients
from kbuild.runtime.torch_state import wants_gradient

Given = Mapping[str, Any]


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _warn_now(kernel_name: str, name: str) -> None:
    """Dynamo runs this as it traces, and leaves it out of the graph."""
    warn_of_gradient(
        kernel_name, name, "name it under `gradients` in the spec, detach it, or use torch.no_grad()"
    )


class TorchCalls:
    def __init__(self, kernel: Callee) -> None:
        signature, self.name, self.autocast = kernel.signature, kernel.name, Autocast(kernel.read())
        self.gradients = Gradients(kernel) if signature.backward else None
        self.training = (
            kernel._related(signature.saving)._torch.gradients if signature.saving else self.gradients
        )
        """Of the kernel that runs where a gradient is wanted."""
        self.wanted = self.gradients.wanted if self.gradients else []
        self.outputs = [arg.name for arg in signature.arrays if arg.is_output]
        self.outs = [arg.name for arg in signature.arrays if arg.role == "out"]
        types = kernel.read().tables.types
        self._type_names = {arg.name: arg.dtype for arg in signature.arrays if arg.dtype in types}

    def is_differentiated(self, given: Given) -> bool:
        return any([wants_gradient(given.get(name)) for name in self.wanted])  # noqa: C419 (Dynamo)

    def warn(self, given: Given, wanted: Sequence[str] = ()) -> None:
        """Of a tensor that requires a gradient and gets none."""
        if lost := [name for name, value in given.items() if name not in wanted and wants_gradient(value)]:
            _warn_now(self.name, lost[0])

    def without_outs(self, given: Given) -> dict[str, Any]:
        """With the dtypes that only they would have settled."""
        outs = [name for name in self.outs if given.get(name) is not None and name in self._type_names]
        types = {self._type_names[name]: given[name].dtype for name in outs}
        return {
            **types,
            **{name: one for name, one in given.items() if name not in self.outs and one is not None},
        }

    def differentiated(self, given: Given, run: Callable[[Given], Sequence[Any]]) -> Any:
        """`run` gives new tensors, which are copied into those that were passed for them."""
        passed = [name for name in self.outputs if given.get(name) is not None]
        inputs = self.without_outs(given)
        self.warn(inputs, self.wanted)
        for name, value in list(inputs.items()):
            if name not in self.wanted and wants_gradient(value):
                inputs[name] = value.detach()
            if [one for one in passed if given[one] is value]:
                inputs[name] = inputs[name].clone()  # the backward pass needs it as it is now
        made = list(run(inputs))[: len(self.outputs)]
        for name in passed:
            place = self.outputs.index(name)
            made[place] = given[name].copy_(made[place].view_as(given[name]))
        return made[0] if len(made) == 1 else tuple(made)
