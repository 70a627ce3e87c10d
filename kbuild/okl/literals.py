"""The values and types of C's numbers, characters and strings."""

import math
import re

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build

_INTEGER = re.compile(r"(0x[0-9a-f]+|0b[01]+|0[0-7]*|[1-9][0-9]*)(u?l{0,2}|l{1,2}u)")
_DECIMAL = re.compile(r"((?:[0-9]+\.[0-9]*|\.[0-9]+)(?:e[-+]?[0-9]+)?|[0-9]+e[-+]?[0-9]+)([fl]?)")
_HEXADECIMAL = re.compile(r"(0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)p[-+]?[0-9]+)([fl]?)")
_ESCAPE = re.compile(r"\\(x0*[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", "e": "\x1b"}


def number(text: str, span: Span, plain_float: ir.Type) -> ir.Const:
    """`plain_float` is the type of a float with no suffix."""
    if len(text) < 10 and text.isdigit() and (text[0] != "0" or text == "0"):
        return ir.Const(int(text), ir.I32)
    if text[0] == "'":
        return _character(text, span)
    lower = text.lower()
    if match := _INTEGER.fullmatch(lower):
        return _integer(match[1], match[2], span)
    if match := _DECIMAL.fullmatch(lower) or _HEXADECIMAL.fullmatch(lower):
        try:
            value = float.fromhex(match[1]) if "x" in lower else float(match[1])
        except OverflowError:
            value = math.inf
        return build.const(value, {"f": ir.F32, "l": ir.F64, "": plain_float}[match[2]])
    raise SourceError(f"'{text}' is not a valid number", span)


def _integer(digits: str, suffix: str, span: Span) -> ir.Const:
    is_decimal = digits[0] != "0"
    value = int(digits, 8 if digits.isdigit() and not is_decimal else 0)
    types = [ir.I64, ir.U64] if "l" in suffix else [ir.I32, ir.U32, ir.I64, ir.U64]
    for type in types:
        if ("u" in suffix and type.is_signed) or (type == ir.U32 and is_decimal and "u" not in suffix):
            continue
        if value <= type.limits[1]:
            return ir.Const(value, type)
    raise SourceError("this number does not fit in 64 bits", span)


def _character(text: str, span: Span) -> ir.Const:
    value = string(text)
    if len(value) != 1 or ord(value) > 0xFF:
        raise SourceError("a character constant holds one byte", span)
    return ir.Const(build.const(ord(value), ir.I8).value, ir.I32)


def string(text: str) -> str:
    """What is between the quotes."""

    def unescape(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8))
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, code)

    return _ESCAPE.sub(unescape, text[1:-1])
