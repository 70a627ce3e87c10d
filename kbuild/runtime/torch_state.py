"""What PyTorch must be told or asked about a call that goes straight to a tensor's memory.

Only a call that is given a tensor imports this.
"""

import sys
import warnings
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch.autograd import forward_ad

from kbuild.core.errors import GradientWarning
from kbuild.runtime.arrays import has_own_dispatch
from kbuild.runtime.fast_path import Writer, listed

_PACKAGE = str(Path(__file__).parent)
# What `torch.autograd.graph.increment_version` calls. It took one tensor at a time before PyTorch 2.5.
_mark_written: Callable[[Sequence[Any]], object] = (
    torch._C._increment_version
    if torch.__version__ >= "2.5"
    else lambda tensors: [torch._C._increment_version(one) for one in tensors if not one.is_inference()]
)


def is_intercepted(tensors: Iterable[Any]) -> bool:
    """Whether a tracer, a transform, a mode or a subclass has to see each operation on these."""
    return bool(
        torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
        or torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        or any(map(has_own_dispatch, tensors))
    )


def wants_gradient(value: Any) -> bool:
    if not isinstance(value, torch.Tensor):
        return False
    if value.requires_grad and torch.is_grad_enabled():
        return True
    return forward_ad._current_level >= 0 and forward_ad.unpack_dual(value).tangent is not None


def warn_of_gradient(kernel_name: str, name: str) -> None:
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(
        f"{kernel_name}: '{name}' requires a gradient, but none flows through this kernel; "
        "detach the tensor, call under torch.no_grad(), or use register_autograd on kernel.torch_op().op",
        GradientWarning,
        stacklevel=level,
    )


class Tensors:
    """The tensors among the values of calls that are written alike."""

    is_compiling = staticmethod(getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", bool))

    def __init__(
        self, kernel_name: str, names: Sequence[str], places: Sequence[int], outputs: Collection[str]
    ) -> None:
        self._kernel_name, self._names, self.places = kernel_name, names, places
        self._written = [place for place in places if names[place] in outputs]

    def are_intercepted(self, values: Sequence[Any]) -> bool:
        return is_intercepted([values[place] for place in self.places])

    def warn(self, values: Sequence[Any]) -> None:
        for place in self.places:
            if wants_gradient(values[place]):
                return warn_of_gradient(self._kernel_name, self._names[place])
        return None

    def mark_written(self, values: Sequence[Any]) -> None:
        """So that autograd refuses to use what it had saved of them, as after any in-place operation."""
        if self._written:
            _mark_written([values[place] for place in self._written])

    def write_guard(self, writer: Writer, values: Sequence[Any]) -> None:
        """Declines other types and layouts, and any call that is intercepted or has to warn."""
        try:
            # torch.compile's own check of its inputs, which also holds `requires_grad`, and sees all that
            # intercepts but modes. It is private, so calls must work without it.
            are_alike = torch._C._dynamo.guards.TensorGuards(
                *(values[place] for place in self.places), dynamic_dims_sizes=None, dynamic_dims_strides=None
            ).check
        except (AttributeError, TypeError):
            writer.decline_if("True")
            return
        writer.decline_if(f"not {writer.name(are_alike)}{listed(f'value{place}' for place in self.places)}")
        if any(values[place].requires_grad for place in self.places):
            writer.decline_if(f"{writer.name(torch.is_grad_enabled)}()")
        modes = writer.name(torch._C._len_torch_dispatch_stack)
        writer.decline_if(f"{modes}() or {writer.name(forward_ad)}._current_level >= 0")

    def write_address(self, writer: Writer, place: int, tensor: Any, mask: int) -> None:
        """Declines another alignment, and a tensor whose storage was freed."""
        name, address = writer.name, tensor.data_ptr()
        writer.add(f"slot{place} = {name(torch.Tensor.data_ptr)}(value{place})")
        is_freed = f" or not slot{place}" if address else ""
        writer.decline_if(f"slot{place} & {name(mask)} != {name(address & mask)}{is_freed}")

    def write_marks(self, writer: Writer) -> None:
        if self._written:
            writer.add(f"{writer.name(_mark_written)}({listed(f'value{place}' for place in self._written)})")
