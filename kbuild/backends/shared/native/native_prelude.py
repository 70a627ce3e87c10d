"""What goes around native source in a C-like language: its types, constants and macros, and its entries."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kbuild.backends.shared.native import c_text
from kbuild.backends.shared.native.c_text import Declaration, SourceFile
from kbuild.backends.shared.text.framing import comment, line_directive
from kbuild.backends.shared.text.pieces import conversions
from kbuild.core import templates
from kbuild.core.dtypes import Number
from kbuild.core.errors import GENERATED, SourceError, Span, did_you_mean
from kbuild.core.instance import Instance
from kbuild.core.sources import Sources, include_lines

_CONDITIONALS = ("if", "elif", "ifdef", "ifndef", "elifdef", "elifndef")


@dataclass(frozen=True)
class Prelude:
    """Only names that the source mentions are declared, so the others cannot collide with a header's."""

    typedefs: dict[str, str]
    constants: dict[str, str]
    macros: dict[str, str]
    functions: list[str]


@dataclass(frozen=True)
class NativeSource:
    path: str
    text: str
    instance: Instance
    sources: Sources

    @cached_property
    def files(self) -> list[SourceFile]:
        """The source itself, then what it includes."""
        instance = self.instance
        return c_text.with_includes(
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

    def declaration(self, entry: str) -> Declaration | None:
        """Where an entry such as `ns::scan<T, 4>` is written. None if only a macro could make it."""
        name = entry.partition("<")[0].rpartition("::")[2].strip()
        functions = [found for file in self.files for found in c_text.declarations(file)]
        matching = [function for function in functions if function.name == name]
        if matching:
            return max(matching, key=lambda function: function.is_definition)
        macros = c_text.macros_of(self.files, self.instance.defines)
        if self.mentions(name) or any("##" in macro.body or name in macro.body for macro in macros):
            return None
        hint = did_you_mean(name, [function.name for function in functions])
        raise SourceError(
            f"there is no function '{name}' in this file",
            Span(self.path, 1, 1),
            hint or "name the function with `entry:` in the spec",
        )

    def call_site(self, declaration: Declaration | None) -> str:
        """A directive that makes a call with the wrong arguments an error at the function's own line."""
        if declaration is None:
            return line_directive(self.path)
        return line_directive(declaration.span.file, declaration.span.line)

    def prelude(
        self, spellings: Mapping[str, str], pieces: str, entries: Sequence[str], *, constexpr: bool
    ) -> Prelude:
        """`pieces` is the backend's prelude. With `constexpr`, only constants that `#if` needs are macros."""
        instance = self.instance
        macros = c_text.macros_of(self.files, instance.defines)
        used = {word for text in (*entries, *instance.defines.values()) for word in c_text.words(text)}
        used.update(*(file.words for file in self.files))
        typedefs = {name: spellings[dtype] for name, dtype in instance.types.items() if name in used}
        values = {name: _literal(value) for name, value in instance.constants.items() if name in used}
        tested, computed = self._conditions(macros)
        expanded = computed | self._pasted(macros)
        constants = {name: value for name, value in values.items() if constexpr and name not in expanded}
        # A macro that expands to itself answers `#ifndef T` and leaves `template <typename T>` alone.
        defined = {name: name for name in (*typedefs, *constants) if name in tested}
        defined |= {name: value for name, value in values.items() if name not in constants}
        return Prelude(typedefs, constants, defined | instance.defines, conversions(pieces, used))

    def _conditions(self, macros: Sequence[c_text.Macro]) -> tuple[set[str], set[str]]:
        """The names that conditionals mention, and those whose values they need."""
        tested, computed = set(), set()
        for file in self.files:
            for directive in file.directives:
                if directive.name in _CONDITIONALS:
                    tested.update(c_text.words(directive.rest))
                if directive.name in ("if", "elif"):
                    computed.update(c_text.words(re.sub(r"\bdefined\b[\s(]*\w+", "", directive.rest)))
        return tested, c_text.expand_names(computed, macros)

    def _pasted(self, macros: Sequence[c_text.Macro]) -> set[str]:
        """The names that may reach a `#` or `##`, as `VEC` does in `JOIN(float, VEC)`."""
        pasting = {macro.name for macro in macros if "#" in macro.body}
        if not pasting:
            return set()
        callers = {
            m.name for m in macros if m.has_parameters and pasting & c_text.expand_names({m.name}, macros)
        }
        passed: set[str] = set()
        for code in (*(file.code for file in self.files), *self.instance.defines.values()):
            for call in re.finditer(r"\b(\w+)\s*\(", code):
                if call[1] in callers:
                    passed.update(c_text.words(" ".join(c_text.arguments_at(code, call.end() - 1)[0])))
        return c_text.expand_names(passed, macros)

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
