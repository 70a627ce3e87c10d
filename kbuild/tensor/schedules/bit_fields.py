"""Packed weights as floats with no conversion, of which a GPU does an eighth as many as of other operations.

A field's bits stay where they are in their word, under an exponent that makes the lowest of them count 1.
"""

from collections.abc import Callable

from kbuild import ir
from kbuild.tensor import graph
from kbuild.tensor.graph import Node

FRACTION_BITS = 23
MOST_BITS = 8


def _without(op: str, value: Node) -> tuple[Node, int]:
    is_it = value.kind == "binary" and value.data == op and value.args[1].kind == "const"
    return (value.args[0], value.args[1].data) if is_it else (value, 0)


def as_float(value: Node, in_word: Callable[[Node], tuple[Node, int] | None]) -> Node | None:
    """Of `((x >> s) & m) - c`. `in_word` gives the word that a loaded byte came in, and its shift there."""
    if value.type not in (ir.I32, ir.U32):
        return None
    field, less = _without("-", value) if value.type.is_signed else (value, 0)
    shifted, mask = _without("&", field)
    word, shift = _without(">>", shifted)
    is_byte = word.kind == "cast" and word.args[0].type == ir.U8
    if is_byte and 0 <= shift < ir.U8.bits and mask >= 0:
        mask = (mask if shifted is not field else 0xFF) & 0xFF >> shift
        word, shift = (found[0], found[1] + shift) if (found := in_word(word.args[0])) else (word, shift)
    if (
        not 0 < mask < 2**MOST_BITS
        or not 0 <= shift <= ir.U32.bits - mask.bit_length()
        or abs(less) > 2**MOST_BITS
    ):
        return None
    word = graph.cast(word, ir.U32)
    if shift + mask.bit_length() > FRACTION_BITS:
        word, shift = graph.binary(">>", word, min(shift, 16)), shift - min(shift, 16)
    unit = graph.const(2.0 ** (FRACTION_BITS - shift), ir.F32)
    parts = [word, graph.const(mask << shift, ir.U32), graph.call("bitcast", [unit], ir.U32)]
    return graph.call("bitcast", [graph.call("and_or", parts, ir.U32)], ir.F32) - graph.const(
        unit.data + less, ir.F32
    )
