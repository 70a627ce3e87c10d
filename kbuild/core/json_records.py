"""Frozen records to and from JSON. The runtime reads manifests with it, so it cannot be pydantic."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from kbuild.core.errors import FormatError

T = TypeVar("T")
_Decoder = Callable[[Any], Any]


def dumps(record: object, *, indent: int | None = None) -> str:
    return json.dumps(record, default=vars, indent=indent, separators=None if indent else (",", ":")) + "\n"


def from_json(kind: type[T], value: Any, origin: object = "the data") -> T:
    """Builds a record. Unknown fields are ignored, so a format can gain optional ones."""
    try:
        return typing.cast(T, _decoder(typing.cast(Any, kind))(value))
    except (TypeError, KeyError, AttributeError, RecursionError) as error:
        raise FormatError(f"{origin} is damaged: {error}") from None


def parse_json(data: bytes | str, origin: object) -> Any:
    try:
        return json.loads(data)
    except (ValueError, RecursionError) as error:
        raise FormatError(f"{origin} is damaged: {error}") from None


def loads(kind: type[T], data: bytes | str, origin: object = "the data") -> T:
    return from_json(kind, parse_json(data, origin), origin)


def read(kind: type[T], path: Path) -> T:
    return loads(kind, path.read_bytes(), path)


def read_if_sound(kind: type[T], path: Path) -> T | None:
    """For files that can be made again: a missing or damaged one is None."""
    try:
        return read(kind, path)
    except (OSError, FormatError):
        return None


@cache
def _decoder(kind: Any) -> _Decoder:
    origin, members = typing.get_origin(kind), typing.get_args(kind)
    if dataclasses.is_dataclass(kind):
        return _record_decoder(kind)
    if origin in (tuple, list):
        item, is_list = _decoder(members[0]), _scalar_decoder((list,))
        return lambda value: origin(map(item, is_list(value)))
    if origin is dict:
        entry = _decoder(members[1])
        return lambda value: {key: entry(inner) for key, inner in value.items()}
    if origin is typing.Literal:
        return {member: member for member in members}.__getitem__
    if origin in (typing.Union, types.UnionType):
        return _union_decoder(members)
    return _scalar_decoder((kind,))


def _scalar_decoder(kinds: tuple[type, ...]) -> _Decoder:
    accepted = (*kinds, int) if float in kinds else kinds

    def decode(value: Any) -> Any:
        if not isinstance(value, accepted):
            raise TypeError(f"expected {kinds[0].__name__}, found {type(value).__name__}")
        return value

    return decode


def _record_decoder(kind: Any) -> _Decoder:
    fields: dict[str, _Decoder] = {}

    def decode(value: Any) -> Any:
        if not fields:  # filled at first use, since a record may contain its own kind
            fields.update({name: _decoder(hint) for name, hint in typing.get_type_hints(kind).items()})
        return kind(**{name: fields[name](inner) for name, inner in value.items() if name in fields})

    return decode


def _union_decoder(members: tuple[Any, ...]) -> _Decoder:
    if all(member in (int, float, str, bool, types.NoneType) for member in members):
        return _scalar_decoder(members)
    others = [member for member in members if member is not types.NoneType]
    if len(others) == 1:
        present = _decoder(others[0])
        return lambda value: None if value is None else present(value)
    by_op = {member.op: _decoder(member) for member in others}
    return lambda value: by_op[value["op"]](value)
