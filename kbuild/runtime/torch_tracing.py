"""A plain call that PyTorch has to see goes through the kernel's custom op. Dynamo follows all of this."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from kbuild.runtime.frameworks import KERNELS_BY_TOKEN
from kbuild.runtime.torch_op import TorchOp


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def register_now(token: str) -> None:
    """Dynamo runs this as it traces, and leaves it out of the graph. Before 2.12 it passes only constants."""
    KERNELS_BY_TOKEN[token].torch_op()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _outside_the_graph(kernel: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    return kernel(*args, **kwargs)


def compiled_call(
    kernel: Callable[..., Any], op: TorchOp, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """What the op cannot take, such as NumPy arrays or a mistake, breaks the graph and runs as ever."""
    given = op.arranged(args, kwargs)
    if given is None or op.refusal(given):
        return _outside_the_graph(kernel, args, kwargs)
    return op.as_plain_call(given)
