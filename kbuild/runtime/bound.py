"""`kernel.bind`."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Self


class Bound(partial[Any]):
    """A function of no arguments. It is a `partial` since no class written in Python is called as fast."""

    _kernel: Any
    _given: Mapping[str, Any]

    @classmethod
    def of(cls, repeat: Callable[[], Any], kernel: Any, given: Mapping[str, Any]) -> Self:
        bound = cls(repeat)
        bound._kernel, bound._given = kernel, given
        return bound

    def __reduce__(self) -> Any:
        """A deep copy is bound to copies of the arrays."""
        return bind_again, (self._kernel, self._given)


def bind_again(kernel: Any, given: Mapping[str, Any]) -> Any:
    return kernel.bind(**given)
