"""C++'s namespaces. What one declares is known outside it by a longer name, such as `maths::square`."""

from collections.abc import Mapping
from typing import TypeVar

from kbuild.okl.lexer import NAME, Token

T = TypeVar("T")


def joined(tokens: list[Token]) -> list[Token]:
    """With each qualified name as one token. `std::` is left out, since its functions are built in."""
    result: list[Token] = []
    for token in tokens:
        if token.kind == NAME and result[1:] and result[-1].text == "::" and result[-2].kind == NAME:
            result.pop()
            first = result.pop()
            name = f"{first.text}::{token.text}".removeprefix("std::")
            token = Token(NAME, name, token.span, first.spaced)
        result.append(token)
    return result


def members(names: Mapping[str, T], namespace: str) -> dict[str, T]:
    """By their names within it."""
    prefix = f"{namespace}::"
    return {name.removeprefix(prefix): value for name, value in names.items() if name.startswith(prefix)}


def exported(names: Mapping[str, T], before: Mapping[str, T], namespace: str) -> dict[str, T]:
    """What a namespace's block has added to the names, as it is known outside."""
    return {
        f"{namespace}::{name}": value
        for name, value in names.items()
        if name not in before or before[name] is not value or value is None
    }
