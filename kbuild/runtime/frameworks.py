"""The releases of PyTorch and JAX that can trace a kernel, and what the older ones need for it."""

import re
from importlib import import_module
from typing import Any
from weakref import WeakValueDictionary

from kbuild.core.errors import Unavailable

# The first with `torch.library.custom_op`, and with `jax.shard_map`.
OLDEST = {"torch": "2.4", "jax": "0.6.1"}

KERNELS_BY_TOKEN: WeakValueDictionary[str, Any] = WeakValueDictionary()
"""For a tracer that can pass a string, but not the kernel itself."""


def _numbers(version: str) -> list[int]:
    return list(map(int, re.findall(r"\d+", version)[:3]))


def require(name: str) -> None:
    found = str(import_module(name).__version__)
    if _numbers(found) < _numbers(OLDEST[name]):
        raise Unavailable(
            f"a kernel that {name} traces needs {name} {OLDEST[name]} or later, and this is {found}; "
            f"pip install --upgrade {name}"
        )
