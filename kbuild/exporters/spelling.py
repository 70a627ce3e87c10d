"""Numbers, text and names as C99 spells them."""

import struct

from kbuild.backends.shared.text.c_names import KEYWORDS
from kbuild.core.dtypes import DTYPES

# The longest string literal that C99 promises to accept is 4,095 characters.
MAX_STRING_BYTES = 1000
WORDS_PER_LINE = 5

_MACROS = "I NULL EOF NAN INFINITY complex errno linux unix stdin stdout stderr"
RESERVED = KEYWORDS.union(_MACROS.split(), ["queue"])


def string(text: str) -> str:
    """`?` is escaped as well, because two of them may start a trigraph."""
    data = text.encode(errors="replace")[:MAX_STRING_BYTES]
    plain = (chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in data)
    return f'"{"".join(plain)}"'


def comment(text: str) -> str:
    """Text that cannot end the comment that holds it."""
    printable = "".join(letter if " " <= letter <= "~" else " " for letter in text)
    return printable.replace("*/", "* /").replace("/*", "/ *").replace("??", "? ?")


def element_type(dtype: str) -> str:
    """C has no narrow floats, so arrays of them are their bits."""
    return {"f32": "float", "f64": "double", "bool": "bool"}.get(
        dtype, f"{DTYPES[dtype].storage.numpy_name}_t"
    )


def scalar_type(dtype: str) -> str:
    return element_type(DTYPES[dtype].accumulator.name)


def word_lines(data: bytes) -> list[str]:
    """64-bit words compile several times faster than bytes. A zero byte follows, to end any text."""
    padded = data + bytes(8 - len(data) % 8)
    words = [f"{word:#x}u," for (word,) in struct.iter_unpack("<Q", padded)]
    return [" ".join(words[start : start + WORDS_PER_LINE]) for start in range(0, len(words), WORDS_PER_LINE)]
