"""Straight-line code for a call that is just like an earlier one.

The general path spends as long in its loops as the driver takes to launch. A fast path makes the same checks
without them, and declines any call that it does not recognise. Its text is made of numbers and of names
chosen here. Nothing of a bundle's or a caller's is ever part of it.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

Attempt = Callable[[tuple[Any, ...], dict[str, Any]], Any]
"""Takes a call's positional and keyword arguments. Gives its result, or None if it did nothing."""


class FastPath:
    __slots__ = ("attempt", "follower")

    def __init__(self, attempt: Attempt = lambda args, kwargs: None) -> None:
        self.attempt = attempt
        self.follower = self
        """The call that came next last time. An application mostly repeats its calls in the same order."""


class Writer:
    """In the text, `value3` is the call's value at place 3, and `slot3` what the kernel takes for it."""

    def __init__(self, otherwise: Callable[[], Any] | None = None) -> None:
        """With `otherwise`, the function takes no arguments, and calls that when it declines."""
        self._lines: list[str] = []
        self._objects: list[object] = []
        self._parameters = "" if otherwise else "args, kwargs"
        self._declined = f"{self.name(otherwise)}()" if otherwise else "None"

    def take_arguments(self, count: int, keywords: Sequence[str]) -> None:
        positional = count - len(keywords)
        absent = [f"{self.name(keyword)} not in kwargs" for keyword in keywords]
        self.decline_if(
            " or ".join([f"len(args) != {positional}", f"len(kwargs) != {len(keywords)}", *absent])
        )
        self.add(f"{listed(f'value{place}' for place in range(positional))} = args")
        for place, keyword in enumerate(keywords, positional):
            self.add(f"value{place} = kwargs[{self.name(keyword)}]")

    def name(self, value: object) -> str:
        """A name by which the text can use an object."""
        self._objects.append(value)
        return f"given{len(self._objects)}"

    def add(self, statement: str) -> None:
        self._lines.append(statement)

    def decline_if(self, condition: str) -> None:
        self.add(f"if {condition}: return {self._declined}")

    def finish(self, result: str) -> Callable[..., Any]:
        lines = (
            f"def attempt({self._parameters}):",
            *(f" {line}" for line in self._lines),
            f" return {result}",
        )
        return _compiled(len(self._objects), lines)(*self._objects)


def listed(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


@lru_cache(maxsize=256)
def _compiled(object_count: int, lines: tuple[str, ...]) -> Callable[..., Attempt]:
    """Calls that differ only in their sizes share one text."""
    parameters = listed(f"given{number + 1}" for number in range(object_count))
    body = "".join(f" {line}\n" for line in lines)
    namespace: dict[str, Callable[..., Attempt]] = {}
    exec(compile(f"def make{parameters}:\n{body} return attempt", f"{__file__}:generated", "exec"), namespace)
    return namespace["make"]
