"""Frozen dataclasses that are quick to define. That is much of the time that kbuild takes to start."""

from dataclasses import dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


def _repr(self: Any) -> str:
    shown = (f"{one.name}={getattr(self, one.name)!r}" for one in fields(self) if one.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: _Class) -> _Class:
    """As `dataclass(frozen=True)`, but without compiling source for `==`, `hash` and `repr`."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature for it
    made: Any = dataclass(frozen=True, eq=False, repr=False)(cls)
    names = [one.name for one in fields(made) if one.compare]
    values = attrgetter(*names, *names[:1] * (len(names) == 1))  # always a tuple

    def equals(self: object, other: object) -> Any:
        return values(self) == values(other) if type(self) is type(other) else NotImplemented

    made.__eq__, made.__hash__, made.__repr__ = equals, lambda self: hash(values(self)), _repr
    return cls
