"""Turns the bytes of a user's file into text."""

import codecs


def decode(data: bytes) -> str:
    """UTF-8, or UTF-16 after its byte order mark, with `\\n` for every line end.

    A stray byte, as in a Latin-1 comment, becomes U+FFFD, which nothing but a comment accepts.
    """
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
