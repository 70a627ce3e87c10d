"""Under autocast a kernel may get a mixture that it was not built for, such as bf16 rows and an f32 weight.

Dynamo follows a call step by step, so it uses only lists and dtypes.
"""

from collections.abc import Mapping
from typing import Any

import torch

from kbuild.core.dtypes import DTYPES
from kbuild.runtime.dispatch import Dispatcher


class Autocast:
    def __init__(self, dispatcher: Dispatcher) -> None:
        tables, arrays = dispatcher.tables, dispatcher.record.signature.arrays
        self._arrays = [(arg.name, len(arg.shape), arg.is_output) for arg in arrays]
        self._cases = [
            [getattr(torch, DTYPES[tables.dtypes(case)[arg.name]].numpy_name) for arg in arrays]
            for case in range(len(tables.cases))
        ]

    def __call__(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs that must be converted for a case to fit. Those with most axes are spared first."""
        if not torch._C._is_any_autocast_enabled():
            return {}
        tensors = [given.get(name) for name, _, _ in self._arrays]
        devices = [one.device.type for one in tensors if isinstance(one, torch.Tensor) and not one.is_meta]
        if not (devices and torch.is_autocast_enabled(devices[0])):
            return {}
        lower, best, least = torch.get_autocast_dtype(devices[0]), {}, -1
        for case in self._cases:
            changed, cost, fits = {}, 0, True
            for (name, rank, is_written), tensor, dtype in zip(self._arrays, tensors, case):  # noqa: B905 (Dynamo)
                if isinstance(tensor, torch.Tensor) and tensor.dtype != dtype:
                    may_change = (
                        tensor.dtype in (torch.float32, torch.float16, torch.bfloat16) and not is_written
                    )
                    fits = fits and may_change and dtype in (lower, torch.float32)
                    changed[name], cost = dtype, cost + 16**rank * (2 if dtype == lower else 3)
            if fits and (least < 0 or cost < least):
                best, least = changed, cost
        return {name: given[name].to(dtype) for name, dtype in best.items()}
