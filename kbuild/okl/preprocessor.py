"""C's directives: conditions, includes, `#line` and pragmas."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import PurePath

from kbuild.core.errors import CompileError, SourceError, Span, did_you_mean
from kbuild.core.sources import Sources
from kbuild.okl import conditions, limits, literals, macros
from kbuild.okl.lexer import NAME, NUMBER, OTHER, STRING, Run, Token, scan, spell, tokenize
from kbuild.okl.syntax import UNROLL, UNROLL_END

# What these declare is either built in or of no use in a kernel.
_C_HEADERS = (
    "assert ctype errno fenv float inttypes iso646 limits math stdbool stddef stdint stdio stdlib string"
)
_CPP_HEADERS = "algorithm functional iostream limits numeric type_traits utility"
_STANDARD_HEADERS = frozenset(
    spelling for name in (*_C_HEADERS.split(), "tgmath", "time") for spelling in (f"{name}.h", f"c{name}")
).union(_CPP_HEADERS.split())
# Each of these takes a string of source. The last two are OCCA's, for OKL that a C++ compiler also reads.
_QUOTING = frozenset(("_Pragma", "@directive", "OKL"))
_OPENERS = ("if", "ifdef", "ifndef")
_BRANCHES = ("elif", "elifdef", "elifndef", "else")
_DIRECTIVES = (*_OPENERS, *_BRANCHES, "endif", "define", "undef", "include", "line", "pragma", "error")


@dataclass(slots=True)
class _Condition:
    span: Span
    is_active: bool
    is_settled: bool
    """Whether no later branch can be taken."""
    has_else: bool = False


@dataclass(slots=True)
class _File:
    path: str
    runs: Iterator[Run]
    conditions: list[_Condition] = field(default_factory=list)
    shown_as: tuple[str, int] | None = None
    """From `#line`: the name that spans carry, and what is added to their lines."""


def preprocess(
    path: str, text: str, defined: dict[str, macros.Macro], sources: Sources, include_dirs: tuple[str, ...]
) -> list[Token]:
    """The tokens to parse. `#pragma unroll` is left as `UNROLL`, its expanded count, then `UNROLL_END`."""
    return _Preprocessor(defined, sources, include_dirs).run(path, text)


@lru_cache(maxsize=256)
def _runs(path: str, text: str) -> tuple[Run, ...]:
    """With each `@directive("#...")` as that directive."""
    result: list[Run] = []
    for run in scan(path, text):
        tokens, start = run.tokens, 0
        for position, token in enumerate(() if run.is_directive else tokens):
            match tokens[position + 1 : position + 4] if token.text == "@directive" else None:
                case [Token(text="("), Token() as operand, Token(text=")")] if operand.kind == STRING:
                    words = tokenize("", literals.string(operand.text).replace("/*", " "))
                    if not words or words[0].text != "#":
                        raise SourceError("@directive takes a string that starts with '#'", operand.span)
                    placed = [Token(word.kind, word.text, operand.span, word.spaced) for word in words]
                    result += [Run(False, tokens[start:position]), Run(True, placed, operand.span.line + 1)]
                    start = position + 4
        result.append(Run(False, tokens[start:]) if start else run)
    return tuple(run for run in result if run.tokens)


@lru_cache(maxsize=1024)
def _relocate(run: Run, name: str, shift: int) -> list[Token]:
    return [
        Token(t.kind, t.text, Span(name, t.span.line + shift, t.span.column, t.span.length), t.spaced)
        for t in run.tokens
    ]


@lru_cache(maxsize=4096)
def _definition(run: Run, shown_as: tuple[str, int] | None) -> macros.Macro:
    tokens = _relocate(run, *shown_as) if shown_as else run.tokens
    return macros.define(tokens[2:], tokens[1].span)


class _Preprocessor:
    def __init__(self, defined: dict[str, macros.Macro], sources: Sources, folders: tuple[str, ...]) -> None:
        self.expander = macros.Expander({**macros.BUILT_IN, **defined})
        self.sources = sources
        self.folders = folders
        self.files: list[_File] = []
        self.once: set[str] = set()
        self.includes = 0
        self.pushed: dict[str, list[macros.Macro | None]] = {}

    def run(self, path: str, text: str) -> list[Token]:
        self.files.append(_File(path, iter(_runs(path, text))))
        output: list[Token] = []
        while tokens := self.next_text():
            expanded = self.expander.expand(tokens, self.next_text)
            is_plain = _QUOTING.isdisjoint([token.text for token in expanded])
            output += expanded if is_plain else self.unquoted(expanded)
        return output

    def next_text(self) -> list[Token]:
        """Obeys directives up to the next text that is not skipped. Empty at the end."""
        while self.files:
            file = self.files[-1]
            run = next(file.runs, None)
            if run is None:
                if file.conditions:
                    raise SourceError("this condition has no #endif", file.conditions[-1].span)
                self.files.pop()
                continue
            is_active = not file.conditions or file.conditions[-1].is_active
            if not (is_active or run.is_directive):
                continue
            tokens = _relocate(run, *file.shown_as) if file.shown_as else run.tokens
            self.expander.spend(len(tokens), tokens[0].span)
            if not run.is_directive:
                return tokens
            if len(tokens) == 1:
                continue
            if tokens[1].text in (*_OPENERS, *_BRANCHES, "endif"):
                self.branch(file.conditions, tokens[1], tokens[2:], is_active)
            elif is_active and tokens[1].text == "pragma":
                if kept := self.pragma(tokens[2:], file.path):
                    return kept
            elif is_active:
                self.directive(file, run, tokens[1], tokens[2:])
        return []

    def branch(self, stack: list[_Condition], name: Token, rest: list[Token], is_active: bool) -> None:
        if name.text in _OPENERS:
            stack.append(_Condition(name.span, is_active=False, is_settled=not is_active))
        elif not stack:
            raise SourceError(f"#{name.text} has no #if", name.span)
        condition = stack[-1]
        if name.text == "endif":
            stack.pop()
            return
        if condition.has_else:
            raise SourceError(f"#{name.text} comes after #else", name.span)
        condition.has_else = name.text == "else"
        condition.is_active = not condition.is_settled and self.test(name, rest)
        condition.is_settled |= condition.is_active

    def test(self, name: Token, rest: list[Token]) -> bool:
        if name.text.endswith("def"):
            return (_macro_name(name, rest) in self.expander.macros) != name.text.endswith("ndef")
        if name.text == "else":
            return True
        return conditions.holds(self.expander.expand_condition(rest, self.has_include), name.span)

    def has_include(self, keyword: Token, operand: list[Token]) -> bool:
        name, path = self.find(self.files[-1], keyword, operand)
        return path is not None or name in _STANDARD_HEADERS

    def directive(self, file: _File, run: Run, name: Token, rest: list[Token]) -> None:
        match name.text:
            case "define":
                macro = _definition(run, file.shown_as)
                self.expander.macros[macro.name] = macro
            case "undef":
                self.expander.macros.pop(_macro_name(name, rest), None)
            case "include":
                self.include(file, name, rest)
            case "line":
                self.line(file, run, name, self.expander.expand(rest))
            case "error":
                raise SourceError(f"#error {spell(rest)}".rstrip(), name.span)
            case "warning" | "ident":
                pass
            case _ if name.kind == NUMBER:  # `# 12 "file" flags`, as another preprocessor leaves it
                number = Token(NUMBER, name.text.lstrip("0") or "1", name.span)
                self.line(file, run, name, [number, *rest[:1]])
            case _:
                hint = did_you_mean(name.text, _DIRECTIVES)
                raise SourceError(f"unknown directive '#{name.text}'", name.span, hint)

    def find(self, file: _File, directive: Token, rest: list[Token]) -> tuple[str, str | None]:
        """The name that the tokens give, and the file to read for it, if any."""
        if rest and rest[0].kind == NAME:
            rest = self.expander.expand(rest)
        text, span = spell(rest), rest[0].span if rest else directive.span
        if len(text) < 3 or text[0] + text[-1] not in ('""', "<>"):
            raise SourceError('expected "file" or <file>', span)
        name = text[1:-1]
        if text[0] == "<" and name in _STANDARD_HEADERS:
            return name, None
        beside = str(PurePath(file.path).parent)
        folders = (beside, *self.folders) if text[0] == '"' else (*self.folders, beside)
        return name, self.sources.find(name, folders)

    def include(self, file: _File, directive: Token, rest: list[Token]) -> None:
        name, path = self.find(file, directive, rest)
        span = rest[0].span
        if path is None and name not in _STANDARD_HEADERS:
            raise SourceError(f"cannot find '{name}'", span, "list its folder under include_dirs")
        if path is None or path in self.once:
            return
        self.includes += 1
        if len(self.files) > limits.INCLUDE_DEPTH:
            message = f"includes are nested deeper than the limit of {limits.INCLUDE_DEPTH}"
            raise SourceError(message, span, "does a file include itself?")
        if self.includes > limits.INCLUDES:
            raise SourceError(f"there are more includes than the limit of {limits.INCLUDES:,}", span)
        try:
            included = self.sources.read(path)
        except CompileError as error:
            raise SourceError(str(error), span) from None
        self.files.append(_File(path, iter(_runs(path, included))))

    def line(self, file: _File, run: Run, directive: Token, rest: list[Token]) -> None:
        digits = rest[0].text if rest else ""
        is_number = digits.isascii() and digits.isdigit() and len(digits) < 10 and int(digits) > 0
        if not is_number or [token.kind for token in rest[1:]] not in ([], [STRING]):
            raise SourceError('expected #line NUMBER or #line NUMBER "file"', directive.span)
        name = literals.string(rest[1].text) if rest[1:] else directive.span.file
        file.shown_as = name, int(digits) - run.next_line

    def pragma(self, tokens: list[Token], path: str) -> list[Token]:
        """What the parser needs of a pragma. As in C, one that is not known has no effect."""
        if tokens and tokens[0].text == "GCC":
            tokens = tokens[1:]
        word = tokens[0].text if tokens else ""
        if [token.text for token in tokens[:2]] == ["occa", "attributes"]:
            return tokens[2:]
        if word == "once":
            self.once.add(path)
        if word in ("push_macro", "pop_macro") and [token.kind for token in tokens[2:3]] == [STRING]:
            self.push_or_pop(word, literals.string(tokens[2].text))
        if word not in ("unroll", "nounroll"):
            return []
        span = tokens[0].span
        count = tokens[1:] if word == "unroll" else [Token(NUMBER, "1", span)]
        return [Token(OTHER, UNROLL, span), *count, Token(OTHER, UNROLL_END, span)]

    def push_or_pop(self, word: str, name: str) -> None:
        defined, saved = self.expander.macros, self.pushed.setdefault(name, [])
        if word == "push_macro":
            saved.append(defined.get(name))
        elif saved:
            defined.pop(name, None)
            if macro := saved.pop():
                defined[name] = macro

    def unquoted(self, tokens: list[Token]) -> list[Token]:
        output, pending = [], tokens[::-1]
        while pending:
            token = pending.pop()
            if token.text not in _QUOTING:
                output.append(token)
                continue
            match pending[-3:]:
                case [Token(text=")"), Token() as operand, Token(text="(")] if operand.kind == STRING:
                    del pending[-3:]
                case _ if token.text == "OKL":
                    output.append(token)
                    continue
                case _:
                    raise SourceError(f'expected {token.text}("...")', token.span)
            text = literals.string(operand.text).replace("/*", " ")
            words = [Token(word.kind, word.text, token.span, word.spaced) for word in tokenize("", text)]
            if token.text != "_Pragma" and pending and pending[-1].text == ";":
                pending.pop()
            if token.text == "@directive":
                if [word.text for word in words[:2]] != ["#", "pragma"]:
                    raise SourceError("a macro's @directive can only be a #pragma", token.span)
                words = words[2:]
            output += self.expander.expand(
                words if token.text == "OKL" else self.pragma(words, token.span.file)
            )
        return output


def _macro_name(directive: Token, rest: list[Token]) -> str:
    if not rest or rest[0].kind != NAME:
        raise SourceError(f"#{directive.text} needs a macro's name", directive.span)
    return rest[0].text
