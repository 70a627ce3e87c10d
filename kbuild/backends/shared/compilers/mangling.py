"""Reads the names, and not the types, out of C++ symbols as the Itanium ABI mangles them."""

import re

_BUILTIN_TYPES = {
    "a": "i8",
    "h": "u8",
    "s": "i16",
    "t": "u16",
    "i": "i32",
    "j": "u32",
    "f": "f32",
    "d": "f64",
    "l": "i64",
    "m": "u64",
    "x": "i64",
    "y": "u64",
    "b": "bool",
    "c": "char",
}
_PREFIX = re.compile(r"_ZZ?L?(NK?)?")
_LENGTH = re.compile(r"L?(\d+)")
_LITERAL = re.compile(r"L[a-z]n?\d+E")


def _names(symbol: str) -> tuple[list[str], int]:
    """The parts of a function's qualified name, and where they end."""
    prefix = _PREFIX.match(symbol)
    if prefix is None:
        return [], 0
    parts: list[str] = []
    position = prefix.end()
    while (length := _LENGTH.match(symbol, position)) and (prefix[1] or not parts):
        position = length.end() + int(length[1])
        parts.append(symbol[length.end() : position])
    return parts, position


def function_name(symbol: str) -> str:
    """`ns::scan` for any instance or overload of it."""
    parts = [
        part for part in _names(symbol)[0] if not part.startswith(("_INTERNAL_", "_GLOBAL__N", "kbuild_"))
    ]
    return "::".join(parts) or symbol


def variable_name(symbol: str) -> str:
    """The variable's own name, without its namespace or its function."""
    if not symbol.startswith("_ZZ"):
        return function_name(symbol).rpartition("::")[2]
    for match in re.finditer(r"E(\d+)", symbol):
        end = match.end() + int(match[1])
        # A number follows where a function has several variables of one name.
        if end <= len(symbol) and re.fullmatch(r"(_\d|__\d+_)?", symbol[end:]):
            return symbol[match.end() : end]
    return symbol


def template_arguments(symbol: str) -> list[str]:
    """A function's template arguments, as far as they are plain: a dtype, a class, or "" for a value."""
    position = _names(symbol)[1]
    arguments: list[str] = []
    if symbol[position : position + 1] != "I":
        return arguments
    position += 1
    while True:
        if literal := _LITERAL.match(symbol, position):
            argument, position = "", literal.end()
        elif length := _LENGTH.match(symbol, position):
            position = length.end() + int(length[1])
            argument = symbol[length.end() : position]
        elif symbol[position : position + 1] in _BUILTIN_TYPES:
            argument, position = _BUILTIN_TYPES[symbol[position]], position + 1
        else:
            return arguments
        arguments.append(argument)
