"""What PyTorch must be told or asked about a call that goes straight to a tensor's memory.

Only a call that is given a tensor imports this.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from kbuild.core.errors import ArgumentError
from kbuild.runtime.arrays import has_own_dispatch
from kbuild.runtime.extension import core

# What `torch.autograd.graph.increment_version` calls. It took one tensor at a time before PyTorch 2.5.
_mark_written: Callable[[Sequence[Any]], object] = (
    torch._C._increment_version
    if torch.__version__ >= "2.5"
    else lambda tensors: [torch._C._increment_version(one) for one in tensors if not one.is_inference()]
)
# Whether a mode, a tracer or a transform has to see each operation. PyTorch has no public way to ask.
_IS_WATCHED = (
    torch._C._len_torch_dispatch_stack,
    torch._C._is_tracing,
    torch._C._are_functorch_transforms_active,
)
# This takes as long as all of those. It holds only under a function mode, so the core asks for one first.
_is_before_dispatch = partial(
    torch._C._dispatch_tls_is_dispatch_key_included, torch._C.DispatchKey.PreDispatch
)
core.configure_torch(
    _IS_WATCHED,
    torch._C._is_torch_function_mode_enabled,
    _is_before_dispatch,
    forward_ad,
    torch.is_grad_enabled,
    _mark_written,
    torch.empty_like,
)


def is_intercepted(tensors: Iterable[Any]) -> bool:
    """Whether one of those, or a subclass, has to see each operation on these."""
    return any(ask() for ask in (*_IS_WATCHED, _is_before_dispatch)) or any(map(has_own_dispatch, tensors))


def is_op_observed(values: Sequence[Any]) -> bool:
    """Whether an op would be seen by more than what `is_intercepted` asks about."""
    return bool(
        torch.overrides.has_torch_function(values)
        or torch.autograd._profiler_enabled()
        or torch._C._is_any_autocast_enabled()
    )


def wants_gradient(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return is_dual(value)


def is_dual(value: Any) -> bool:
    """Within vmap a tangent cannot be asked for, so there is taken to be one."""
    if forward_ad._current_level < 0 or not isinstance(value, torch.Tensor):
        return False
    return torch._C._functorch.is_batchedtensor(value) or forward_ad.unpack_dual(value).tangent is not None


def is_differentiating_transform() -> bool:
    """Whether `torch.func.grad` or one of its kind is at work, under which a custom op has no gradient."""
    kinds = torch._C._functorch.TransformType
    return any(
        one.key() in (kinds.Grad, kinds.Jvp) for one in torch._C._functorch.get_interpreter_stack() or ()
    )


def refuse_if_captured(name: str, scalar: Any) -> None:
    if scalar.is_cuda and torch.cuda.is_current_stream_capturing():
        raise ArgumentError(
            f"'{name}' is a scalar, which the host reads, and a CUDA graph cannot do that; "
            f"declare it as an array in the spec: `{name}: in f32[]`"
        )
