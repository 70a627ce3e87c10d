"""Decides whether native C++ can share a translation unit, which about halves the time a variant compiles in.

In a batch each variant is in a namespace of its own. Alone it is compiled as written, so a source that only
fails in a batch still builds. What is ruled out here is whatever could compile in both, and differently.
"""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass

from kbuild.backends.shared.native import c_text
from kbuild.backends.shared.native.c_text import Directive, SourceFile
from kbuild.backends.shared.native.native_prelude import NativeSource, Prelude

BATCH_MACRO = "KBUILD_BATCH"

_HARMLESS = ("if", "ifdef", "ifndef", "elif", "else", "endif", "define", "error", "warning")
_VENDORS_PREFIXES = ("_", "CUDA", "HIP", "SYCL", "NDEBUG")
_C_LINKAGE = re.compile(r'\bextern\s*"C"')
_FUNCTION = re.compile(r"[\w>*&]\s+[*&]*([A-Za-z_]\w*)\s*\(")
_NOT_FUNCTIONS = ("operator", "alignas", "sizeof", "decltype", "noexcept", "static_assert", "requires")


@dataclass(frozen=True)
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
    source: NativeSource, prelude: Prelude, headers: Collection[str], is_header_macro: Callable[[str], object]
) -> Isolation | None:
    """None if the source has to be compiled alone. `headers` are those that its macros do not affect."""
    file = source.files[0]
    macros = dict.fromkeys(macro.name for macro in c_text.macros_of([file], prelude.macros))
    clashes = any(name.startswith(_VENDORS_PREFIXES) or is_header_macro(name) for name in macros)
    if source.includes or clashes:
        return None
    if not all(_is_harmless(directive, headers, macros) for directive in file.directives):
        return None
    kernels = [found for found in c_text.declarations(file) if "__global__" in found.prefix]
    renamed = [kernel.name for kernel in kernels if _C_LINKAGE.search(kernel.prefix)]
    if len(renamed) != len(_C_LINKAGE.findall(file.code)):
        return None
    # A renaming macro must meet only the declarations, and `extern __shared__` would inherit their linkage.
    calls = [name for name in re.findall(r"(\w+)\s*\(", file.code) if name in renamed]
    if renamed and (len(calls) != len(renamed) or len(re.findall(r"\bextern\b", file.code)) != len(renamed)):
        return None
    functions = _outermost_functions(file) - {kernel.name for kernel in kernels} - macros.keys()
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


def _outermost_functions(file: SourceFile) -> set[str]:
    outside, depth = [], 0
    for part in re.split(r"([{}])", c_text.without_directives(file.code)):
        depth += (part == "{") - (part == "}")
        if depth == 0:
            outside.append(part)
    names = _FUNCTION.findall(" ".join(outside))
    return {name for name in names if not name.endswith("__") and name not in _NOT_FUNCTIONS}
