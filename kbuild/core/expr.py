"""The expression language of shapes, grids, constraints and launch plans: its tree, parser and printer.

Specs use the integer part. Plans also use float literals, casts named after dtypes (`f32(x)`) and C's
maths functions, so that they can hold the scalars that portable source computes between launches.
`evaluate.py` gives the meaning.
"""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache

from kbuild.core.dtypes import Number
from kbuild.core.errors import Error
from kbuild.core.records import frozen

MAX_DEPTH = 100


@frozen
class Literal:
    value: Number


@frozen
class Name:
    name: str


@frozen
class Apply:
    """An operator (`-` may have one operand, `?:` has three) or a function, with its operands."""

    op: str
    operands: tuple["Expr", ...]


Expr = Literal | Name | Apply


class ExprError(Error):
    """An expression cannot be read or has no value. `offset` is where in its text, if that is known."""

    def __init__(self, message: str, offset: int = 0) -> None:
        super().__init__(message)
        self.offset = offset


# Bitwise operators bind tighter than comparisons, so `n & 3 == 0` means what it seems to.
_LEVELS = ("?:", "||", "&&", "not", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %", "unary", "**")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_COMPARISON, _UNARY = _PRECEDENCE["=="], _PRECEDENCE["unary"]
_BINARY = _PRECEDENCE.keys() - {"?:", "not", "unary"}
COMPARISONS = frozenset(_LEVELS[_COMPARISON].split())
_SYNONYMS = {"and": "&&", "or": "||", "//": "/"}
KEYWORDS = frozenset({"and", "or", "not", "true", "false", "True", "False"})
_TOKEN = re.compile(
    r"0[xX][0-9a-fA-F]+|(?:[0-9][0-9_]*(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[A-Za-z_][A-Za-z0-9_]*"
    r"|\*\*|//|<<|>>|[<>=!]=|&&|\|\||\S"
)


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = [(_SYNONYMS.get(m[0], m[0]), m.start()) for m in _TOKEN.finditer(text)]
        self.tokens.append(("", len(text)))
        self.position = 0

    @property
    def next(self) -> str:
        return self.tokens[self.position][0]

    def take(self) -> str:
        self.position += 1
        return self.tokens[self.position - 1][0]

    def error(self, message: str) -> ExprError:
        return ExprError(message, self.tokens[self.position][1])

    def unexpected(self, wanted: str) -> ExprError:
        return self.error(f"expected {wanted}, found " + (f"'{self.next}'" if self.next else "the end"))

    def expect(self, token: str) -> None:
        if self.next == "=":
            raise self.error("a comparison is written '=='")
        if self.next != token:
            raise self.unexpected(f"'{token}'" if token else "an operator")
        self.take()

    def expression(self, level: int, depth: int) -> Expr:
        left = self.operand(depth)
        while self.next in _BINARY and _PRECEDENCE[self.next] >= level:
            op = self.take()
            depth += 1
            right = self.expression(_UNARY if op == "**" else _PRECEDENCE[op] + 1, depth)
            left = Apply(op, (left, right))
            if _PRECEDENCE[op] == _COMPARISON == _PRECEDENCE.get(self.next):
                raise self.error("comparisons do not chain; join them with 'and'")
        if level == 0 and self.next == "?":
            self.take()
            then = self.expression(0, depth + 1)
            self.expect(":")
            return Apply("?:", (left, then, self.expression(0, depth + 1)))
        return left

    def operand(self, depth: int) -> Expr:
        token = self.next
        if depth > MAX_DEPTH:
            raise self.error(f"the expression is more than {MAX_DEPTH} operations deep")
        if token == "not":
            self.take()
            return Apply("!", (self.expression(_COMPARISON, depth + 1),))
        if token in ("-", "+", "!", "~"):
            self.take()
            operand = self.expression(_UNARY, depth + 1)
            return operand if token == "+" else Apply(token, (operand,))
        if token == "(":
            self.take()
            inner = self.expression(0, depth + 1)
            self.expect(")")
            return inner
        if token in KEYWORDS:
            return Literal(int(self.take().lower() == "true"))
        if token.isascii() and token.isidentifier():
            self.take()
            return Apply(token, self.arguments(depth + 1)) if self.next == "(" else Name(token)
        return self.number()

    def arguments(self, depth: int) -> tuple[Expr, ...]:
        self.expect("(")
        operands = [self.expression(0, depth)]
        while self.next == ",":
            self.take()
            operands.append(self.expression(0, depth))
        self.expect(")")
        return tuple(operands)

    def number(self) -> Literal:
        text = self.next.replace("_", "").lower()
        try:
            value = int(text, 16) if text.startswith("0x") else int(text) if text.isdigit() else float(text)
        except ValueError:
            raise self.unexpected("a number or a name") from None
        self.take()
        return Literal(value)


@lru_cache(maxsize=4096)
def parse(text: str) -> Expr:
    parser = _Parser(text)
    expr = parser.expression(0, 0)
    parser.expect("")
    if height(expr) > MAX_DEPTH:  # chains within chains nest deeper than the parser recurses
        raise ExprError(f"the expression is more than {MAX_DEPTH} operations deep")
    return expr


def height(expr: Expr) -> int:
    """The most operations on a way from the top to a name or a number."""
    level, levels = [expr], 0
    while level := [operand for node in level if isinstance(node, Apply) for operand in node.operands]:
        levels += 1
    return levels


def unparse(expr: Expr, level: int = 0) -> str:
    """Text that `parse` reads back to the same value. Plans store expressions in this form."""
    if isinstance(expr, Name):
        return expr.name
    if isinstance(expr, Literal):
        text = repr(expr.value).replace("inf", "1e999").replace("nan", "(1e999 - 1e999)")
        return f"({text})" if text.startswith("-") and level > _UNARY else text
    op, operands = expr.op, expr.operands
    if op.isidentifier():
        return f"{op}({', '.join(unparse(operand) for operand in operands)})"
    own = _UNARY if len(operands) == 1 else _PRECEDENCE[op]
    if op == "?:":
        text = "{} ? {} : {}".format(*(unparse(operand, 1) for operand in operands))
    elif len(operands) == 1:
        text = op + unparse(operands[0], own + 1)
    else:
        left_level = own + 1 if op == "**" or own == _COMPARISON else own
        text = f"{unparse(operands[0], left_level)} {op} {unparse(operands[1], own + 1)}"
    return f"({text})" if own < level else text


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    if isinstance(expr, Apply):
        for operand in expr.operands:
            yield from walk(operand)


def names(expr: Expr) -> list[str]:
    """The names an expression reads, in order of first use."""
    return list(dict.fromkeys(node.name for node in walk(expr) if isinstance(node, Name)))


def replace(expr: Expr, replacements: Mapping[Expr, Expr]) -> Expr:
    if not isinstance(expr, Apply) or expr in replacements:
        return replacements.get(expr, expr)
    return Apply(expr.op, tuple(replace(operand, replacements) for operand in expr.operands))
