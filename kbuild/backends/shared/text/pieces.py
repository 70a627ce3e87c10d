"""Renders the functions of a backend's prelude. Portable and native source share them."""

from collections.abc import Container
from functools import cache
from typing import Any

from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.core import templates
from kbuild.core.dtypes import DTYPES, F32, DType

OWN_PREFIX = "kb_"
"""Starts every name that a printer makes up, and none of the user's."""
_CONVERSIONS = {
    f"{OWN_PREFIX}{source}_to_{target}": (source, target)
    for dtype in DTYPES.values()
    if dtype.is_narrow_float
    for source, target in ((dtype, F32), (F32, dtype))
}


def _module(template: str) -> Any:
    return templates.environment().get_template(template).module


@cache
def render_piece(template: str, macro: str, arguments: tuple[object, ...]) -> str:
    """One macro of a prelude template."""
    return str(getattr(_module(template), macro)(*arguments)).strip("\n")


@cache
def render_conversion(template: str, name: str, source: DType, target: DType) -> str:
    """Between f32 and a narrow float's bits: by the prelude's own macro if it has one, else by the format."""
    if hasattr(_module(template), own := f"{source}_to_{target}"):
        return render_piece(template, own, (name,))
    macro, dtype = ("narrow", target) if source == F32 else ("widen", source)
    render = getattr(_module("floats.j2"), macro)
    return str(render(name, dtype.format, C_TYPES[dtype.name], _module(template).syntax)).strip("\n")


def conversions(template: str, words: Container[str]) -> list[str]:
    """Those that native source calls by name."""
    return [
        render_conversion(template, name, *types) for name, types in _CONVERSIONS.items() if name in words
    ]
