"""What goes around native source in a C-like language: its types, constants and macros, and its entries."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

from kbuild.backends.shared.front import directives
from kbuild.backends.shared.front.directives import SourceFile
from kbuild.backends.shared.text.framing import comment, line_directive
from kbuild.backends.shared.text.pieces import conversions
from kbuild.core import templates
from kbuild.core.dtypes import Number
from kbuild.core.errors import GENERATED
from kbuild.core.instance import Instance
from kbuild.core.records import frozen
from kbuild.core.sources import Sources, include_lines


@frozen
class Prelude:
    """Only names that the source mentions are declared, so the others cannot collide with a header's."""

    typedefs: dict[str, str]
    constants: dict[str, str]
    macros: dict[str, str]
    functions: list[str]


@frozen
class NativeSource:
    path: str
    text: str
    instance: Instance
    sources: Sources
    arch: str = ""
    flags: tuple[str, ...] = ()

    @cached_property
    def files(self) -> list[SourceFile]:
        """The source itself, then what it includes."""
        instance = self.instance
        return directives.with_includes(
            self.path,
            self.text + "\n\n" + include_lines(instance.include),
            instance.include_dirs,
            instance.defines,
            self.sources,
        )

    @property
    def includes(self) -> tuple[str, ...]:
        return tuple(file.path for file in self.files[1:])

    def mentions(self, word: str) -> bool:
        return any(word in file.words for file in self.files)

    def prelude(
        self, spellings: Mapping[str, str], pieces: str, entries: Sequence[str], *, constexpr: bool
    ) -> Prelude:
        """`pieces` is the backend's prelude. With `constexpr`, only constants that `#if` needs are macros."""
        instance = self.instance
        used = {word for text in (*entries, *instance.defines.values()) for word in directives.words(text)}
        used.update(*(file.words for file in self.files))
        typedefs = {name: spellings[dtype] for name, dtype in instance.types.items() if name in used}
        values = {name: _literal(value) for name, value in instance.constants.items() if name in used}
        tested, expanded = directives.needed_names(self.files, instance.defines)
        constants = {name: value for name, value in values.items() if constexpr and name not in expanded}
        # A macro that expands to itself answers `#ifndef T` and leaves `template <typename T>` alone.
        defined = {name: name for name in (*typedefs, *constants) if name in tested}
        defined |= {name: value for name, value in values.items() if name not in constants}
        return Prelude(typedefs, constants, defined | instance.defines, conversions(pieces, used))

    def render(self, template: str, prelude: Prelude, **values: object) -> str:
        return templates.render(
            template,
            title=comment(self.instance.debug_name),
            prelude=prelude,
            # The blank line stops a final backslash from joining the next line to the user's last.
            source=f"{include_lines(self.instance.include)}{line_directive(self.path)}\n"
            f"{self.text}\n\n{line_directive(GENERATED)}",
            **values,
        )


def _literal(value: Number) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return "(0.0 / 0.0)" if math.isnan(value) else f"({math.copysign(1, value)} / 0.0)"
    text = repr(value if isinstance(value, float) else int(value))
    return f"({text})" if value < 0 else text
