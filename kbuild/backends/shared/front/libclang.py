"""Calls of libclang's that its Python binding lacks, or wraps in a way that does not suit."""

import ctypes
import os
from collections.abc import Callable
from functools import cache
from typing import Any

from clang import cindex


class _String(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("flags", ctypes.c_uint))


@cache
def function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    return ctypes.CFUNCTYPE(result, *parameters)((name, cindex.conf.lib))


def text(name: str, parameters: tuple[Any, ...], *arguments: object) -> str:
    """The binding refuses text that is not UTF-8, which a file and its name need not be."""
    string = function(name, _String, *parameters)(*arguments)
    data = function("clang_getCString", ctypes.c_char_p, _String)(string)
    function("clang_disposeString", None, _String)(string)
    return os.fsdecode(data or b"")
