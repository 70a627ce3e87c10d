"""Which attributes exist and where each may stand. None is ever dropped in silence."""

from collections.abc import Collection, Iterable

from kbuild.core.errors import SourceError
from kbuild.okl import syntax

ON_LOOPS = ("@outer", "@inner", "@tile", "@max_inner_dims", "@simd_length", "@nobarrier")
ON_POINTERS = ("@restrict", "@global", "@globalPtr")
ON_NAMES = (*ON_POINTERS, "@dim", "@dimOrder")
ON_VARIABLES = (*ON_NAMES, "@shared", "@exclusive")
WITHOUT_ARGUMENTS = ("@kernel", "@atomic", "@shared", "@exclusive", "@nobarrier", *ON_POINTERS)
PLACES = {
    **dict.fromkeys(ON_LOOPS, "on a for loop"),
    **dict.fromkeys(ON_NAMES, "on a pointer or an array"),
    "@shared": "on a variable within a kernel",
    "@exclusive": "on a variable within a kernel",
    "@kernel": "on a function",
    "@atomic": "before an update such as a[i] += x",
    "@barrier": "in a statement of its own",
    syntax.UNROLL: "before a loop",
}


def misplaced(attribute: syntax.Attribute) -> SourceError:
    return SourceError(
        f"{attribute.name} cannot stand here", attribute.span, f"it goes {PLACES[attribute.name]}"
    )


def by_name(attributes: Iterable[syntax.Attribute], allowed: Collection[str]) -> dict[str, syntax.Attribute]:
    found = {}
    for attribute in attributes:
        if attribute.name not in allowed:
            raise misplaced(attribute)
        if attribute.name in found and attribute.name not in (*WITHOUT_ARGUMENTS, syntax.UNROLL):
            raise SourceError(f"{attribute.name} is given twice", attribute.span)
        found[attribute.name] = attribute
    return found


def expressions(attribute: syntax.Attribute, least: int, most: int) -> list[syntax.Expr]:
    found = [arg for arg in attribute.args if arg is not None and not isinstance(arg, syntax.Attribute)]
    if len(found) < len(attribute.args) or not least <= len(found) <= most:
        wanted = f"{least} to {most} values" if least < most else "one value"
        raise SourceError(f"{attribute.name} takes {wanted}", attribute.span)
    return found
