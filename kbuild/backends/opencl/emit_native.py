"""Frames a user's OpenCL C."""

import re
from collections.abc import Sequence

from kbuild.backends.emitting import Emitted
from kbuild.backends.opencl.arguments import SPELLINGS
from kbuild.backends.shared.native import kernel_renaming
from kbuild.backends.shared.native.c_text import Declaration
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.core.instance import NativeStep


def _head(name: str, group: tuple[int, ...], declaration: Declaration | None) -> str:
    # Where the source states a size of its own, compiling checks that it is the spec's.
    if declaration and declaration.attribute("reqd_work_group_size") is not None:
        return name
    return f"__attribute__((reqd_work_group_size({', '.join(map(str, group))}))) {name}"


RULES = kernel_renaming.RenamingRules(
    "native/opencl.cl.j2",
    SPELLINGS,
    "opencl/prelude.j2",
    re.compile(r"\b(?:__)?local\s([^;{}=]*[\w\])])\s*;"),
    _head,
)


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    return kernel_renaming.emit(source, steps, RULES)
