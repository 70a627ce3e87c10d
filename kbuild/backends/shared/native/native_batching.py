"""Decides whether native C++ can share a translation unit, which about halves the time a variant compiles in.

In a batch each variant is in a namespace of its own. Alone it is compiled as written, so a source that only
fails in a batch still builds. What is ruled out here is whatever could compile in both, and differently.
"""

import re
from collections.abc import Callable, Collection

from kbuild.backends.shared.front import directives
from kbuild.backends.shared.front.directives import Directive
from kbuild.backends.shared.native.reading import Reading
from kbuild.core.records import frozen

_HARMLESS = ("if", "ifdef", "ifndef", "elif", "else", "endif", "define", "error", "warning")
_VENDORS_PREFIXES = ("_", "CUDA", "HIP", "SYCL", "NDEBUG")
_C_LINKAGE = re.compile(r'\bextern\s*"C"')


@frozen
class Isolation:
    namespace: str
    headers: tuple[str, ...]
    """They are included first, outside the namespace, which makes the source's own includes do nothing."""
    overloads: tuple[str, ...]
    """The source's functions. In a namespace they would hide the built-in ones of the same names."""
    renamed: tuple[str, ...]
    """Kernels with C linkage, whose names no namespace keeps apart."""
    macros: tuple[str, ...]


def isolate(
    reading: Reading, headers: Collection[str], is_header_macro: Callable[[str], object]
) -> Isolation | None:
    """None if the source has to be compiled alone. `headers` are those that its macros do not affect."""
    source, prelude, file = reading.source, reading.prelude, reading.source.files[0]
    macros = dict.fromkeys(macro.name for macro in directives.macros_of([file], prelude.macros))
    clashes = any(name.startswith(_VENDORS_PREFIXES) or is_header_macro(name) for name in macros)
    if source.includes or clashes:
        return None
    if not all(_is_harmless(directive, headers, macros) for directive in file.directives):
        return None
    outermost = [
        one for name in set(reading.outline.names) for one in reading.outline.named(name) if not one.scope
    ]
    kernels = [one for one in outermost if "kernel" in one.marks]
    renamed = sorted(kernel.name for kernel in kernels if kernel.has_c_linkage)
    # A launch would keep the old name.
    if len(renamed) != len(_C_LINKAGE.findall(file.code)) or (renamed and "<<<" in file.code):
        return None
    # A renaming macro must meet only the declarations, and `extern __shared__` would inherit their linkage.
    calls = [name for name in re.findall(r"(\w+)\s*\(", file.code) if name in renamed]
    if renamed and (len(calls) != len(renamed) or len(re.findall(r"\bextern\b", file.code)) != len(renamed)):
        return None
    functions = {one.name for one in outermost if one.name.isidentifier()} - {
        "main",
        *(kernel.name for kernel in kernels),
        *macros,
    }
    return Isolation(
        f"kbuild_{source.instance.name}",
        tuple(directive.rest[1:-1] for directive in file.directives if directive.name == "include"),
        tuple(sorted(functions)),
        tuple(dict.fromkeys(renamed)),
        tuple(macros),
    )


def _is_harmless(directive: Directive, headers: Collection[str], macros: Collection[str]) -> bool:
    if directive.name == "include":
        return directive.rest[1:-1] in headers
    if directive.name == "pragma":
        return directive.rest.startswith(("unroll", "once"))
    return directive.rest in macros if directive.name == "undef" else directive.name in _HARMLESS
