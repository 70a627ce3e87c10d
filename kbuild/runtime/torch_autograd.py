"""A kernel's `backward` under PyTorch's autograd: eagerly, under `torch.func`, and for its custom ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kbuild.runtime import pairing
from kbuild.runtime.callee import Callee
from kbuild.runtime.torch_state import wants_gradient

Given = Mapping[str, Any]


class Gradients:
    """Of one kernel. An autograd node's inputs are a call's values, under some `names`."""

    def __init__(self, kernel: Callee) -> None:
        self.kernel, self.backward = kernel, kernel._related(kernel.signature.backward)
        self.pairing = own = kernel._pairing
        self.wanted, self.outputs = own.wanted, own.outputs
        self.updated = [arg.name for arg in kernel.signature.arrays if arg.role == "inout"]
        # A copy is quicker than a variant for any strides.
        self._takes_views = any(one.twin_of for one in self.backward.variants)
        self._overwritten = [arg.name for arg in own.backward.arrays if arg.role == "inout"]

    def results(self, given: Given, run: Callable[[dict[str, Any]], Any]) -> tuple[Any, ...]:
        """Every output as a new tensor."""
        made = run({**given, **{name: given[name].clone() for name in self.updated}})
        return made if isinstance(made, tuple) else (made,)

    def remember(
        self, context: Any, names: Sequence[str], values: Sequence[Any], results: Sequence[Any]
    ) -> None:
        made = dict(zip(self.outputs, results, strict=True))
        known = made | {name: one for name, one in zip(names, values, strict=False) if one is not None}
        kept = {name: known[name] for name in self.pairing.kept if name in known}
        tensors = {name: one for name, one in kept.items() if isinstance(one, torch.Tensor)}
        context.save_for_backward(*tensors.values())
        context.mark_non_differentiable(
            *(one for name, one in made.items() if name not in self.pairing.seeded)
        )
        context.names, context.saved_names = names, list(tensors)
        context.numbers = {name: one for name, one in kept.items() if name not in tensors}
        wanted = (name for name in self.wanted if isinstance(known.get(name), torch.Tensor))
        context.inputs = {name: (known[name].shape, known[name].dtype) for name in wanted}
        # Zeros for the statistics would take a launch each.
        context.set_materialize_grads(False)
        context.outputs = {name: (made[name].shape, made[name].dtype) for name in self.pairing.seeded}

    def of_inputs(self, context: Any, gradients: Sequence[Any]) -> tuple[Any, ...]:
        seeds = {
            name: one for name, one in zip(self.outputs, gradients, strict=True) if name in context.outputs
        }
        if (like := next((one for one in seeds.values() if one is not None), None)) is None:
            return (None,) * len(context.names)
        for name, (shape, dtype) in context.outputs.items():
            seeds[name] = like.new_zeros(shape, dtype=dtype) if seeds[name] is None else _in_rows(seeds[name])
        kept = dict(zip(context.saved_names, context.saved_tensors, strict=True))
        given = self.pairing.arguments(context.numbers | kept, seeds, context.inputs)
        if torch.is_grad_enabled():
            with torch.no_grad():
                results = self._run_backward(given)
            causes = [one for one in (*kept.values(), *seeds.values()) if wants_gradient(one)]
            results = [_Final.apply(self.kernel.name, one, *causes) if causes else one for one in results]
        else:
            results = self._run_backward(given)
        found = {name: one for name, one in zip(self.wanted, results, strict=True) if name in context.inputs}
        return tuple(
            found[name].reshape(context.inputs[name][0]) if name in found else None for name in context.names
        )

    def _run_backward(self, given: dict[str, Any]) -> Sequence[Any]:
        if not self._takes_views:
            given = {
                name: one.contiguous() if isinstance(one, torch.Tensor) else one
                for name, one in given.items()
            }
        given |= {
            name: given[name].clone(memory_format=torch.contiguous_format) for name in self._overwritten
        }
        # The older vmap, as in `is_grads_batched`, can only loop over an op.
        tensors = (one for one in given.values() if isinstance(one, torch.Tensor))
        is_batched = any(map(torch._C._functorch.is_legacy_batchedtensor, tensors))
        results = (self.backward.torch_op() if is_batched else self.backward)(**given)
        return results if isinstance(results, tuple) else (results,)

    def eagerly(self, given: Given) -> tuple[Any, ...]:
        return _Eager.apply(self, tuple(given), *given.values())  # type: ignore[no-any-return]

    def transformed(self, given: Given) -> tuple[Any, ...]:
        return _Transformed.apply(self, _Names(given), *given.values())  # type: ignore[no-any-return]


def _in_rows(gradient: Any) -> Any:
    """That of a sum is one number, broadcast, which no twin takes."""
    return gradient if not gradient.dim() or gradient.stride(-1) == 1 else gradient.contiguous()


class _Eager(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, own: Gradients, names: Sequence[str], *values: Any) -> tuple[Any, ...]:
        results = own.results(dict(zip(names, values, strict=True)), own.kernel._call_vetted)
        own.remember(context, names, values, results)
        context.own = own
        return results

    @staticmethod
    def backward(context: Any, *gradients: Any) -> tuple[Any, ...]:
        return None, None, *context.own.of_inputs(context, gradients)

    @staticmethod
    def jvp(context: Any, *tangents: Any) -> Any:
        raise pairing.no_forward_mode(context.own.kernel.name)


class _Names(list[str]):
    """A transform would look into a plain list."""


class _Transformed(_Eager):
    """`torch.func` needs this form, which takes thrice as long to apply."""

    generate_vmap_rule = True

    @staticmethod
    def forward(own: Gradients, names: Sequence[str], *values: Any) -> tuple[Any, ...]:  # type: ignore[override]
        return own.results(dict(zip(names, values, strict=True)), lambda given: own.kernel(**given))

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Sequence[Any]) -> None:
        context.own, names, *values = inputs
        context.own.remember(context, names, values, output)


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """Passes a gradient on, and raises if that is differentiated in turn."""

    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, gradient: Any, *causes: Any) -> Any:
        return gradient.detach()

    @staticmethod
    def setup_context(context: Any, inputs: Sequence[Any], output: Any) -> None:
        context.kernel_name = inputs[0]

    @staticmethod
    def backward(context: Any, *gradients: Any) -> Any:
        raise pairing.no_second_derivative(context.kernel_name)

    jvp = backward
