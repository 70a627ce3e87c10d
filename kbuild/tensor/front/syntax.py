"""The grammar of `compute`: C's expressions, with subscript lists, reductions and `for` clauses."""

from collections.abc import Callable, Container, Sequence
from typing import NamedTuple, TypeVar

from kbuild.core.errors import SourceError, Span
from kbuild.okl import lexer
from kbuild.okl.lexer import Token

# Deeper nesting would overflow Python's stack here or in a later stage.
MAX_NESTING = 100
ASSIGNMENTS = ("=", "+=", "-=", "*=", "/=", "&=", "|=", "^=")
ORDERINGS = ("<", "<=", ">", ">=")
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_Item = TypeVar("_Item")
_KEYWORDS = ("for", "if", "else", "while", "return")
_HINTS = {
    "and": "write &&",
    "or": "write ||",
    "else": "choose between two values with `condition ? a : b`",
    "in": "write `for k`, or state the range as `for k < n`",
    "if": "a condition follows the statement: `y[i] = x[i] if i < k;`",
    "for": "a statement runs over all of its indices, so it needs no loop: `y[i] = x[i];`",
    "[": "write all the subscripts in one pair of brackets: `x[i, j]`",
    ":": "there are no slices; name an index",
    "where": "a condition follows the range, after `if`: sum(x[r, c] for c if c > 0)",
    "step": "a range has no step, so multiply the index: sum(x[2 * k] for k < n / 2)",
    "...": "leading axes are `...rows` in `args`, and take one index here",
}
_ASSIGNMENT_HINT = f"a statement assigns to one array, with one of {' '.join(ASSIGNMENTS)}"
_RANGE_HINT = "write `for k`, `for k < n` or `for a <= k < b`, and then any other condition after `if`"


class Term(NamedTuple):
    """A piece of an expression. `kind` is number, name, subscript, call, cast, unary, binary or select."""

    kind: str
    text: str
    span: Span
    args: tuple["Term", ...] = ()
    clauses: "Clauses | None" = None
    """Of a call that is a reduction."""


class Chain(NamedTuple):
    """`k`, `k < n` or `a <= p < b`, after `for`."""

    terms: tuple[Term, ...]
    ops: tuple[str, ...]


class Clauses(NamedTuple):
    chains: tuple[Chain, ...] = ()
    condition: Term | None = None


class Statement(NamedTuple):
    target: Term
    op: str
    value: Term
    clauses: Clauses


def parse(tokens: Sequence[Token], type_names: Container[str], start: Span) -> list[Statement]:
    last = tokens[-1].span if tokens else start
    end = Token(lexer.END, "", Span(last.file, last.line, last.column + last.length))
    return _Parser([*tokens, end], type_names).statements()


class _Parser:
    def __init__(self, tokens: list[Token], type_names: Container[str]) -> None:
        self.tokens, self.type_names = tokens, type_names
        self.position = self.depth = 0

    @property
    def token(self) -> Token:
        return self.tokens[self.position]

    def take(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, text: str) -> bool:
        is_there = self.token.text == text
        self.position += is_there
        return is_there

    def unexpected(self, wanted: str, hint: str | None = None) -> SourceError:
        found = f"'{self.token.text}'" if self.token.text else "the end"
        if not self.token.text.isascii():
            return SourceError(f"expected {wanted}, found {found}", self.token.span, "retype it in ASCII")
        return SourceError(
            f"expected {wanted}, found {found}", self.token.span, _HINTS.get(self.token.text, hint)
        )

    def expect(self, text: str, hint: str | None = None) -> None:
        if not self.accept(text):
            raise self.unexpected(f"'{text}'", hint)

    def statements(self) -> list[Statement]:
        found = []
        while self.token.kind != lexer.END:
            if not self.accept(";"):
                found.append(self.statement())
        return found

    def statement(self) -> Statement:
        if self.token.kind != lexer.NAME or self.token.text in _KEYWORDS:
            raise self.unexpected("an array or a temporary to assign to")
        target = self.named(self.take())
        if target.kind == "call" or self.token.text not in ASSIGNMENTS:
            is_declaration = self.token.kind == lexer.NAME and not target.args
            raise self.unexpected(
                "'='", "a temporary needs no declaration" if is_declaration else _ASSIGNMENT_HINT
            )
        statement = Statement(target, self.take().text, self.expression(), self.clauses())
        if self.token.kind != lexer.END:
            self.expect(";", _ASSIGNMENT_HINT if self.token.text == "=" else "end each statement with ';'")
        return statement

    def clauses(self) -> Clauses:
        chains = []
        while self.accept("for"):
            chains += self.listed(self.chain)
        return Clauses(tuple(chains), self.expression() if self.accept("if") else None)

    def chain(self) -> Chain:
        level = _PRECEDENCE["<<"]
        terms, ops = [self.binary(level)], list[str]()
        while self.token.text in ORDERINGS and len(ops) < 2:
            ops.append(self.take().text)
            terms.append(self.binary(level))
        if self.token.text in ("=", "==", "!=", "&&", "||"):
            raise self.unexpected("a range", _RANGE_HINT)
        return Chain(tuple(terms), tuple(ops))

    def listed(self, item: Callable[[], _Item]) -> list[_Item]:
        items = [item()]
        while self.accept(","):
            items.append(item())
        return items

    def descend(self) -> None:
        self.depth += 1
        if self.depth > MAX_NESTING:
            message = f"this is nested deeper than the limit of {MAX_NESTING}"
            raise SourceError(message, self.token.span, "give a part of it to a temporary")

    def expression(self) -> Term:
        self.descend()
        result = self.binary(0)
        if self.token.text == "?":
            span, then = self.take().span, self.expression()
            self.expect(":")
            result = Term("select", "?", span, (result, then, self.expression()))
        self.depth -= 1
        return result

    def binary(self, least: int) -> Term:
        left, was_ordering = self.unary(), False
        while (level := _PRECEDENCE.get(self.token.text, -1)) >= least:
            op = self.take()
            if op.text == self.token.text == "*":
                raise SourceError("C has no '**'", op.span, "write pow(x, 2), or x * x")
            if was_ordering and op.text in ORDERINGS:
                message = "in C, this compares the 0 or 1 that the first comparison gives"
                raise SourceError(message, op.span, "write `a <= b && b < c`")
            self.descend()
            left = Term("binary", op.text, op.span, (left, self.binary(level + 1)))
            self.depth, was_ordering = self.depth - 1, op.text in ORDERINGS
        return left

    def unary(self) -> Term:
        token = self.token
        is_cast = token.text == "(" and self.tokens[self.position + 1].text in self.type_names
        if not is_cast and token.text not in ("-", "+", "!", "~"):
            return self.primary()
        self.take()
        words = []
        while is_cast and self.token.text in self.type_names:
            words.append(self.take().text)
        if is_cast:
            self.expect(")")
        self.descend()
        operand = self.unary()
        self.depth -= 1
        return Term("cast" if is_cast else "unary", " ".join(words) or token.text, token.span, (operand,))

    def primary(self) -> Term:
        if self.token.kind in (lexer.NUMBER, lexer.CHARACTER):
            return Term("number", self.token.text, self.take().span)
        if self.token.text == "not" and self.tokens[self.position + 1].kind == lexer.NAME:
            raise SourceError("a body is C, not Python", self.token.span, "write !")
        if self.token.kind == lexer.NAME and self.token.text not in _KEYWORDS:
            return self.named(self.take())
        if self.token.text == "[":
            raise SourceError("there are no lists", self.token.span, "a reduction is sum(x[r, c] for c)")
        if not self.accept("("):
            raise self.unexpected("a value")
        inner = self.expression()
        self.expect(")")
        is_followed = self.token.kind in (lexer.NAME, lexer.NUMBER) and self.token.text not in _KEYWORDS
        if inner.kind == "name" and is_followed and self.token.span.line == inner.span.line:
            hint = "cast to a dtype such as f32, a type of C, or the T that `dtypes` gives"
            raise SourceError(f"unknown type '{inner.text}'", inner.span, hint)
        return inner

    def named(self, name: Token) -> Term:
        if self.token.text == ".":
            raise SourceError("a body is C, not Python", name.span, "write pow(x, 2), fmax(x, 0) or exp(x)")
        closer = {"[": "]", "(": ")"}.get(self.token.text)
        if closer is None:
            return Term("name", name.text, name.span)
        self.take()
        args = () if self.token.text == closer else tuple(self.listed(self.expression))
        if closer == ")" and self.token.text == "if":
            hint = "write sum(x[r, c] for c if c > 0), or choose with `condition ? a : b`"
            raise SourceError("a condition follows a reduction's `for`", self.token.span, hint)
        clauses = self.clauses() if closer == ")" and self.token.text == "for" else None
        self.expect(
            closer,
            "there are no keyword arguments; a reduction is sum(x[r, c] for c)"
            if self.token.text == "="
            else None,
        )
        return Term("subscript" if closer == "]" else "call", name.text, name.span, args, clauses)
