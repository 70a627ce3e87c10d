"""Macro definitions and their expansion, by C's rules.

A token that comes from a macro's body is located where the macro is used; an argument keeps its own place.
"""

from collections.abc import Callable
from itertools import count
from typing import NamedTuple

from kbuild.core.errors import SourceError, Span
from kbuild.okl import limits
from kbuild.okl.lexer import END, NAME, NUMBER, OTHER, STRING, Token, kind_of, spell

_VARIADIC = "__VA_ARGS__"
_OPTIONAL = "__VA_OPT__"
_COMPUTED = ("__LINE__", "__FILE__", "__COUNTER__")
_HAS_INCLUDE = "__has_include"


class Macro(NamedTuple):
    name: str
    params: tuple[str, ...] | None
    variadic: bool
    body: list[Token]
    plain: bool
    """Whether the body is used just as it is."""


BUILT_IN = {name: Macro(name, None, False, [], False) for name in (*_COMPUTED, _HAS_INCLUDE)}


IncludeTest = Callable[[Token, list[Token]], bool]
"""Answers a `__has_include`, given that token and its operand."""


def define(tokens: list[Token], span: Span) -> Macro:
    """Reads what follows `#define`."""
    if not tokens or tokens[0].kind != NAME or tokens[0].text == "defined":
        raise SourceError("expected a macro's name", tokens[0].span if tokens else span)
    params, variadic, body = None, False, tokens[1:]
    if body and body[0].text == "(" and not body[0].spaced:
        params, variadic, body = _parameters(body)
    for position, token in enumerate(body):
        following = body[position + 1].text if position + 1 < len(body) else None
        if token.text == "##" and (position == 0 or following in (None, "##")):
            raise SourceError("'##' needs a token on each side", token.span)
        if token.text == "#" and params is not None and following not in params:
            raise SourceError("'#' must be followed by a parameter of the macro", token.span)
    plain = params is None and all(token.text != "##" for token in body)
    return Macro(tokens[0].text, params, variadic, body, plain)


def _parameters(tokens: list[Token]) -> tuple[tuple[str, ...], bool, list[Token]]:
    close = next((position for position, token in enumerate(tokens) if token.text == ")"), None)
    if close is None:
        raise SourceError("the macro's parameters are never closed", tokens[0].span)
    listed = tokens[1:close]
    variadic = bool(listed) and listed[-1].text == "..."
    if variadic:
        dots = listed.pop()
        if not listed or listed[-1].text == ",":
            listed.append(Token(NAME, _VARIADIC, dots.span))
    names: dict[str, None] = {}
    for position, token in enumerate(listed):
        if position % 2 and token.text == "," and position + 1 < len(listed):
            continue
        if position % 2 or token.kind != NAME or token.text in names:
            raise SourceError("a macro's parameters are different names, with commas between", token.span)
        names[token.text] = None
    return tuple(names), variadic, tokens[close + 1 :]


class Expander:
    def __init__(self, macros: dict[str, Macro]) -> None:
        self.macros = macros
        self._active: set[str] = set()
        self._spent = 0
        self._depth = 0
        self._counter = count()
        self._has_include: IncludeTest | None = None
        """Set while a condition is expanded."""

    def spend(self, tokens: int, span: Span) -> None:
        self._spent += tokens
        if self._spent > limits.TOKENS:
            raise SourceError(f"the source expands to more than the limit of {limits.TOKENS:,} tokens", span)

    def expand_condition(self, tokens: list[Token], has_include: IncludeTest) -> list[Token]:
        """Also replaces each `defined` and `__has_include` by its answer, even one that a macro gives."""
        self._has_include = has_include
        result = self.expand(tokens)
        self._has_include = None
        return result

    def expand(self, tokens: list[Token], more: Callable[[], list[Token]] = list) -> list[Token]:
        """`more` gives the text after the next directives, for a call whose arguments run past them."""
        macros, output = self.macros, []
        # An `END` token among these marks where the macro it names may be expanded again.
        pending = tokens[::-1]
        while pending:
            token = pending.pop()
            if self._has_include and token.text == "defined":
                output.append(self._defined(token, pending))
            elif token.text not in macros and token.kind is not END:
                output.append(token)
            elif token.kind is END:
                self._active.discard(token.text)
            elif token.final or token.text in self._active:
                output.append(Token(NAME, token.text, token.span, token.spaced, final=True))
            elif not self._call(macros[token.text], token, pending, more):
                output.append(token)
        return output

    def _call(self, macro: Macro, use: Token, pending: list[Token], more: Callable[[], list[Token]]) -> bool:
        span = use.span
        if macro.plain:
            result = [Token(token.kind, token.text, span, token.spaced) for token in macro.body]
        elif macro is BUILT_IN.get(macro.name):
            result = [self._built_in(use, pending)]
        elif macro.params is None:
            result = self._substitute(macro, {}, span)
        elif self._opens(pending):
            most = len(macro.params) if macro.variadic else None
            arguments = _match(macro, self._arguments(use, pending, most, more), span)
            result = self._substitute(macro, arguments, span)
        else:
            return False
        self.spend(len(result) + 1, span)
        if result and result[0].spaced != use.spaced:
            result[0] = Token(result[0].kind, result[0].text, result[0].span, use.spaced, result[0].final)
        self._active.add(macro.name)
        pending.append(Token(END, macro.name, span))
        pending.extend(result[::-1])
        return True

    def _opens(self, pending: list[Token]) -> bool:
        """Whether a `(` is next, after any macros that end here."""
        while pending and pending[-1].kind is END:
            self._active.discard(pending.pop().text)
        return bool(pending) and pending[-1].text == "("

    def _defined(self, use: Token, pending: list[Token]) -> Token:
        operand = self._arguments(use, pending)[0] if self._opens(pending) else pending and [pending.pop()]
        if [token.kind for token in operand] != [NAME]:
            raise SourceError("'defined' needs a macro's name", use.span)
        return Token(NUMBER, str(int(operand[0].text in self.macros)), use.span)

    def _built_in(self, use: Token, pending: list[Token]) -> Token:
        name, span = use.text, use.span
        if name == _HAS_INCLUDE and self._has_include and self._opens(pending):
            return Token(NUMBER, str(int(self._has_include(use, self._arguments(use, pending)[0]))), span)
        if name == _HAS_INCLUDE:  # It counts as defined, and means nothing elsewhere.
            return Token(NAME, name, span, final=True)
        if name == "__FILE__":
            return Token(STRING, _quote(span.file), span)
        return Token(NUMBER, str(span.line if name == "__LINE__" else next(self._counter)), span)

    def _arguments(
        self, use: Token, pending: list[Token], most: int | None = 1, more: Callable[[], list[Token]] = list
    ) -> list[list[Token]]:
        """What is within the parentheses that come next. The last of `most` keeps its commas."""
        pending.pop()
        arguments: list[list[Token]] = [[]]
        depth = 0
        while True:
            if not pending:
                pending.extend(more()[::-1])
            if not pending:
                raise SourceError(f"the arguments of macro '{use.text}' are never closed", use.span)
            token = pending.pop()
            if token.kind is END:
                self._active.discard(token.text)
            elif token.text == ")" and depth == 0:
                self.spend(sum(map(len, arguments)), use.span)
                return arguments
            elif token.text == "," and depth == 0 and len(arguments) != most:
                arguments.append([])
            else:
                depth += (token.text == "(") - (token.text == ")")
                if token.text in self._active:
                    token = Token(NAME, token.text, token.span, token.spaced, final=True)
                arguments[-1].append(token)

    def _substitute(self, macro: Macro, arguments: dict[str, list[Token]], span: Span) -> list[Token]:
        result: list[Token] = []
        expanded: dict[str, list[Token]] = {}
        body = macro.body
        if macro.params and macro.variadic and any(token.text == _OPTIONAL for token in body):
            rest = macro.params[-1]
            expanded[rest] = self._expand_argument(arguments[rest], span)
            body = _options(body, bool(expanded[rest]))
            arguments = {**arguments, _OPTIONAL: []}
        texts = ["", *(token.text for token in body), ""]
        joinable = False
        for position, token in enumerate(body):
            before, text, after = texts[position : position + 3]
            if text == "##" or (before == "#" and text in arguments):
                continue
            if text == "#" and after in arguments:
                piece = [_stringify(arguments[after], span)]
            elif text not in arguments:
                piece = [Token(token.kind, text, span)]
            elif "##" in (before, after):
                piece = arguments[text]
            else:
                if text not in expanded:
                    expanded[text] = self._expand_argument(arguments[text], span)
                piece = expanded[text]
            if len(piece) > 1:
                self.spend(len(piece), span)
            if before == "##" and joinable:
                _join(result, piece, is_rest=macro.variadic and (text,) == (macro.params or ())[-1:])
            else:
                joinable = bool(piece)
                result += [Token(t.kind, t.text, t.span, token.spaced, t.final) for t in piece[:1]]
                result += piece[1:]
        return result

    def _expand_argument(self, tokens: list[Token], span: Span) -> list[Token]:
        self._depth += 1
        if self._depth > limits.MACRO_DEPTH:
            raise SourceError(f"macro calls are nested deeper than the limit of {limits.MACRO_DEPTH}", span)
        result = self.expand(tokens)
        self._depth -= 1
        return result


def _match(macro: Macro, arguments: list[list[Token]], span: Span) -> dict[str, list[Token]]:
    params = macro.params or ()
    if not params and arguments == [[]]:
        return {}
    if macro.variadic and len(arguments) == len(params) - 1:
        arguments.append([])
    if len(arguments) != len(params):
        raise SourceError(f"macro '{macro.name}' takes {len(params)} arguments, not {len(arguments)}", span)
    return dict(zip(params, arguments, strict=True))


def _options(body: list[Token], are_wanted: bool) -> list[Token]:
    """The body with each `__VA_OPT__(...)` opened, or else as its name alone, which stands for nothing."""
    result, depth = [], 0
    for before, token in zip([None, *body], body, strict=False):
        opens = token.text == "(" and before is not None and before.text == _OPTIONAL
        if not (depth or opens):
            result.append(token)
            continue
        depth += (token.text == "(") - (token.text == ")")
        if depth and not opens and are_wanted:
            if result[-1].text == _OPTIONAL:
                result.pop()
            result.append(token)
    return result


def _join(result: list[Token], piece: list[Token], is_rest: bool) -> None:
    """Pastes onto the last token. As in GCC, `, ## __VA_ARGS__` drops a comma that nothing follows."""
    if is_rest and result and result[-1].text == ",":
        result[-1:] = [result[-1], *piece] if piece else []
    elif piece and result:
        left = result[-1]
        text = left.text + piece[0].text
        if len(text) > limits.TOKEN_LENGTH:
            raise _too_long(left.span)
        kind = kind_of(text)
        if kind is None:
            raise SourceError(f"pasting '{left.text}' and '{piece[0].text}' does not give a token", left.span)
        result[-1:] = [Token(kind, text, left.span, left.spaced), *piece[1:]]


def _too_long(span: Span) -> SourceError:
    return SourceError(
        f"a macro makes a token longer than the limit of {limits.TOKEN_LENGTH} characters", span
    )


def _quote(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _stringify(tokens: list[Token], span: Span) -> Token:
    escaped = [
        token if token.kind == OTHER else Token(token.kind, _quote(token.text)[1:-1], span, token.spaced)
        for token in tokens
    ]
    text = f'"{spell(escaped)}"'
    if len(text) > limits.TOKEN_LENGTH:
        raise _too_long(span)
    return Token(STRING, text, span)
