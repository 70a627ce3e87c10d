"""One variant's native source as the front end reads it."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.emitting import SharedVariable
from kbuild.backends.shared.front import cursors, declarations, directives, parsing, types, variables
from kbuild.backends.shared.front.declarations import Declaration
from kbuild.backends.shared.front.parsing import Dialect, Tree
from kbuild.backends.shared.native.native_prelude import NativeSource, Prelude
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.backends.shared.text.framing import line_directive
from kbuild.core import templates
from kbuild.core.errors import SourceError, Span, did_you_mean
from kbuild.core.records import frozen
from kbuild.core.sources import include_lines

_PROBE = "kbuild_probe"
HOST_CALL = re.compile(
    r"<<<|\bmain\s*\(|\bcuda(?:Malloc|Free|Mem|Event|Stream|Get|Launch|DeviceSync)\w*\s*\("
)


@frozen
class Language:
    dialect: Dialect
    spellings: Mapping[str, str]
    pieces: str
    """The backend's prelude."""
    has_constexpr: bool = False
    arch_macros: Callable[[str], Sequence[str]] = lambda arch: ()
    """What a compiler defines for an arch, as `NAME=VALUE`."""


class _Input(NamedTuple):
    dialect: Dialect
    path: str
    texts: tuple[tuple[str, str], ...]
    prelude: str
    include_dirs: tuple[str, ...]
    flags: tuple[str, ...]

    def parse(self, more: str = "") -> Tree:
        texts = dict(self.texts)
        texts[self.path] += f"\n\n{more}"
        return parsing.parse(self.dialect, self.path, texts, self.prelude, self.include_dirs, self.flags)


class _Outline:
    """What the variants of one source have in common, so that a batch of them is parsed once."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.cursors = tree, declarations.functions_of(tree)
        self.names = [str(cursor.spelling) for cursor in self.cursors]
        self._named: dict[str, list[Declaration]] = {}

    def named(self, name: str) -> list[Declaration]:
        if name not in self._named:
            own = (cursor for cursor, its in zip(self.cursors, self.names, strict=True) if its == name)
            self._named[name] = [declarations.describe(self.tree, cursor) for cursor in own]
        return self._named[name]

    @cached_property
    def shared(self) -> tuple[SharedVariable, ...]:
        return variables.shared_variables(self.tree)

    @cached_property
    def has_variables(self) -> bool:
        """Whether there are some in the device's memory that a kernel may change."""
        found = (one for one in cursors.declarations(self.tree) if cursors.is_a(one, Kind.VAR_DECL))
        return any(
            "device" in cursors.marks(one) and not types.spelled(one.type).startswith("const ")
            for one in found
        )

    @cached_property
    def has_host_code(self) -> bool:
        hosts = (one for one in self.cursors if {"kernel", "device"}.isdisjoint(cursors.marks(one)))
        return any(HOST_CALL.search(directives.code_of(cursors.written(self.tree, one))) for one in hosts)


@lru_cache(maxsize=8)
def _outline(given: _Input) -> _Outline:
    return _Outline(given.parse())


class Reading:
    def __init__(self, source: NativeSource, language: Language, entries: Sequence[str]) -> None:
        self.source, self.language = source, language
        self.prelude = source.prelude(
            language.spellings, language.pieces, entries, constexpr=language.has_constexpr
        )

    def _input(self, prelude: Prelude) -> _Input:
        source = self.source
        folders, forced, macros = directives.from_flags(source.flags)
        defined = [
            *self.language.arch_macros(source.arch),
            *(f"{name}={body}" for name, body in macros.items()),
        ]
        declared = templates.render("native/prelude.j2", prelude=replace(prelude, functions=[]))
        headers = (file.path for file in source.files[1:])
        return _Input(
            self.language.dialect,
            source.path,
            ((source.path, source.text), *((path, source.sources.read(path)) for path in headers)),
            declared + include_lines([*forced, *source.instance.include]),
            (*source.instance.include_dirs, *folders, *["."] * bool(forced)),
            tuple(f"-D{one}" for one in defined),
        )

    @cached_property
    def outline(self) -> _Outline:
        """A constant that no directive can see has 1 for its value here."""
        return _outline(
            self._input(replace(self.prelude, constants=dict.fromkeys(self.prelude.constants, "1")))
        )

    def shared_variables(self) -> tuple[SharedVariable, ...]:
        """All of the source's. Their elements are right, and their counts may not be."""
        if not self.source.mentions("__shared__"):
            return ()
        found = self.outline.shared
        names = (*self.prelude.typedefs, *C_TYPES.values())
        is_plain = (one.template_parameter is not None or one.written in names for one in found)
        if not self.prelude.constants or all(is_plain):
            return found
        return variables.shared_variables(self._input(self.prelude).parse())

    def has_host_code(self) -> bool:
        """Source that asks which compiler reads it has seen to that itself."""
        return not self.source.mentions("__CUDACC_RTC__") and self.outline.has_host_code

    def overloads(self, entry: str) -> list[Declaration]:
        """The functions that an entry such as `ns::scan<T, 4>` may mean. None if the front end saw none."""
        name, scope = declarations.name_in(entry), tuple(declarations.scope_in(entry))
        if found := self.outline.named(name):
            # Others may be meant through a `using` or an inline namespace.
            return [one for one in found if one.scope == scope] or found
        macros = directives.macros_of(self.source.files, self.source.instance.defines)
        if self.source.mentions(name) or any("##" in macro.body or name in macro.body for macro in macros):
            return []
        raise SourceError(
            f"there is no function '{name}' in this file",
            Span(self.source.path, 1, 1),
            did_you_mean(name, self.outline.names) or "name the function with `entry:` in the spec",
        )

    def declaration(self, entry: str) -> Declaration | None:
        """Of several, the likeliest. `called` tells which one it is."""
        found = self.overloads(entry)
        return max(found, key=lambda one: ("kernel" in one.marks, one.is_definition), default=None)

    def call_site(self, declaration: Declaration | None) -> str:
        """A directive that makes a call with the wrong arguments an error at the function's own line."""
        if declaration is None:
            return line_directive(self.source.path)
        paths = {parsing.key_of(file.path): file.path for file in self.source.files}
        return line_directive(paths[declaration.span.file], declaration.span.line)

    def called(self, entry: str, parameters: str, call: str, before: str) -> Declaration | None:
        """The function that a call resolves to, in a function with those parameters."""
        tree = self._input(self.prelude).parse(f"{before}\nvoid {_PROBE}({parameters}) {{ {call}; }}")
        target = _named_in_probe(tree, entry)
        return target and declarations.describe(tree, target)

    def instance(self, entry: str) -> tuple[Tree, Cursor] | None:
        """The function's own definition, with the variant's constants and the entry's template arguments."""
        given, found = self._input(self.prelude), self.overloads(entry)
        if len(found) != 1:
            return None
        if not found[0].template:
            tree = given.parse() if self.prelude.constants else self.outline.tree
            own = (one for one in declarations.functions_of(tree) if cursors.span_of(one) == found[0].span)
            return next(((tree, one) for one in own), None)
        probe = f"void {_PROBE}() {{ auto kbuild_address = &{entry}; }}"
        # An error would leave the instance with no body, so the language's built-in functions are made up.
        called = set(re.findall(r"(\w+)\s*\(", " ".join(file.code for file in self.source.files)))
        names = (name for name in given.parse(probe).undeclared_names() if name in called)
        made_up = "".join(f"template <class... A> int {name}(A...);\n" for name in names)
        tree = given._replace(prelude=made_up + given.prelude).parse(probe)
        target = _named_in_probe(tree, entry)
        return target and (tree, target)


def _named_in_probe(tree: Tree, entry: str) -> Cursor | None:
    name = declarations.name_in(entry)
    probes = (one for one in cursors.declarations(tree) if one.spelling == _PROBE)
    uses = (use for probe in probes for use in cursors.descendants(probe, Kind.DECL_REF_EXPR))
    targets = (use.referenced for use in uses if use.spelling == name)
    return next((one for one in targets if cursors.is_a(one, Kind.FUNCTION_DECL)), None)
