"""The parser's base: moving over tokens, and C's expressions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TypeVar

from kbuild.core.errors import SourceError, Span
from kbuild.okl import limits, literals, syntax
from kbuild.okl.lexer import CHARACTER, END, NAME, NUMBER, STRING, Token

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
OPERATOR_WORDS = {"and": "&&", "or": "||", "xor": "^", "bitand": "&", "bitor": "|", "not_eq": "!="}
OPERATOR_WORDS |= {"not": "!", "compl": "~"}
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_PRECEDENCE |= {word: _PRECEDENCE[op] for word, op in OPERATOR_WORDS.items() if op in _PRECEDENCE}
_ASSIGNMENTS = frozenset(op + "=" for op in ("", "+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"))
_PREFIXES = frozenset(("-", "+", "!", "~", "*", "&", "++", "--", "sizeof"))
_POSTFIXES = frozenset(("[", ".", "->", "++", "--"))
_NAMED_CASTS = ("static_cast", "reinterpret_cast", "const_cast")
_LOOKAHEAD = 4

KEYWORDS = frozenset(
    (
        *("if", "else", "for", "while", "do", "switch", "case", "default", "break", "continue", "return"),
        *("goto", "sizeof", "struct", "union", "enum", "typedef", "const", "volatile", "static", "extern"),
        *("void", "char", "short", "int", "long", "float", "double", "signed", "unsigned", "bool", "auto"),
    )
)

T = TypeVar("T")
Meaning = syntax.Declarator | list[syntax.Function] | syntax.StructTemplate | None
"""What the parser knows of a name. None is a type."""


class ExpressionParser(ABC):
    def __init__(self, tokens: list[Token], names: Mapping[str, Meaning], start: Span) -> None:
        end = Token(END, "", tokens[-1].span if tokens else start)
        self.tokens = tokens + [end] * _LOOKAHEAD
        self.position = 0
        self.token = self.tokens[0]
        self.names = dict(names)
        self.calls: set[str] = set()
        self.depth = 0
        self.open_parentheses = 0

    @abstractmethod
    def starts_type(self, ahead: int = 0) -> bool: ...

    @abstractmethod
    def specifiers(self) -> syntax.Specifiers: ...

    @abstractmethod
    def type_name(self) -> syntax.TypeName: ...

    def seek(self, position: int) -> None:
        self.position = position
        self.token = self.tokens[position]

    def take(self) -> Token:
        token = self.token
        self.position += 1
        self.token = self.tokens[self.position]
        return token

    def peek(self, ahead: int = 1) -> Token:
        return self.tokens[self.position + ahead]

    def accept(self, text: str) -> bool:
        if self.token.text != text:
            return False
        self.take()
        return True

    def expected(self, what: str) -> SourceError:
        if self.token.kind == END:
            return SourceError(f"expected {what}, but nothing follows", self.token.span)
        return SourceError(f"expected {what}, found '{self.token.text}'", self.token.span)

    def expect(self, text: str) -> Token:
        if self.token.text != text:
            raise self.expected(f"'{text}'")
        return self.take()

    def listed(self, item: Callable[[], T]) -> list[T]:
        """One item or more with commas between, and the closing parenthesis."""
        items = [item()]
        while self.accept(","):
            items.append(item())
        self.expect(")")
        return items

    def expect_end(self) -> None:
        if self.token.kind != END:
            raise self.expected("an operator")

    def close_angle(self) -> None:
        if self.token.text == ">>":
            self.token = Token(self.token.kind, ">", self.token.span)
        else:
            self.expect(">")

    def identifier(self) -> Token:
        if self.token.kind != NAME or self.token.text in KEYWORDS:
            raise self.expected("a name")
        return self.take()

    def descend(self) -> None:
        self.depth += 1
        if self.depth > limits.NESTING:
            raise SourceError(f"this is nested deeper than the limit of {limits.NESTING}", self.token.span)

    def mark_changed(self, node: syntax.Expr, *, is_addressed: bool = False) -> None:
        if isinstance(node, syntax.Name):
            meaning = self.names.get(node.text)
            if isinstance(meaning, syntax.Declarator):
                meaning.is_changed = True
                meaning.is_addressed |= is_addressed

    def expression(self) -> syntax.Expr:
        first = self.assignment()
        rest = []
        while self.token.text == ",":
            rest.append((self.take(), self.assignment()))
        return syntax.Chain(first, rest, first.span) if rest else first

    def assignment(self) -> syntax.Expr:
        self.descend()
        node = self.binary(0)
        op = self.token
        if op.text in _ASSIGNMENTS:
            self.take()
            self.mark_changed(node)
            node = syntax.Assign(op.text[:-1], node, self.initializer(), node.span)
        elif op.text == "?":
            self.take()
            then = self.expression()
            self.expect(":")
            node = syntax.Conditional(node, then, self.assignment(), op.span)
        self.depth -= 1
        return node

    def initializer(self) -> syntax.Expr:
        if self.token.text != "{":
            return self.assignment()
        self.descend()
        span = self.take().span
        items = []
        while self.token.text != "}":
            if self.token.text in (".", "["):
                hint = "list the values in order"
                raise SourceError("designated initialisers are not supported", self.token.span, hint)
            items.append(self.initializer())
            if not self.accept(","):
                break
        self.expect("}")
        self.depth -= 1
        return syntax.Braces(items, span)

    def binary(self, lowest: int) -> syntax.Expr:
        first = self.unary()
        if self.token.text == ";" and self.open_parentheses and self.peek().text in _PRECEDENCE:
            self.take()  # OCCA passes over the one in `(a; + b)`
        if _PRECEDENCE.get(self.token.text, -1) < lowest:
            return first
        self.descend()
        rest = []
        while (level := _PRECEDENCE.get(self.token.text, -1)) >= lowest:
            rest.append((_as_symbol(self.take()), self.binary(level + 1)))
        self.depth -= 1
        return syntax.Chain(first, rest, first.span)

    def template_argument(self) -> syntax.TypeName | syntax.Expr:
        is_type = self.starts_type() and self.peek().text != "("
        return self.type_name() if is_type else self.template_value()

    def template_value(self) -> syntax.Expr:
        return self.binary(_PRECEDENCE["+"])

    def angled(self, item: Callable[[], T]) -> list[T]:
        """Any number of items between `<` and `>`."""
        self.descend()
        self.expect("<")
        items = [] if self.token.text in (">", ">>") else [item()]
        while self.accept(","):
            items.append(item())
        self.close_angle()
        self.depth -= 1
        return items

    def unary(self) -> syntax.Expr:
        token = self.token
        if token.text in _PREFIXES or (token.text in ("not", "compl") and token.text not in self.names):
            self.descend()
            node = self.prefix(_as_symbol(self.take()))
            self.depth -= 1
            return node
        if token.text == "(" and (type := self.parenthesised_type()):
            if self.token.text == "{":
                return self.postfix(syntax.Cast(type, self.initializer(), token.span))
            self.descend()
            node = syntax.Cast(type, self.unary(), token.span)
            self.depth -= 1
            return node
        node = self.primary()
        return self.postfix(node) if self.token.text in _POSTFIXES else node

    def parenthesised_type(self) -> syntax.TypeName | None:
        if self.token.text != "(" or not self.starts_type(1):
            return None
        start = self.position
        self.take()
        self.specifiers_ahead()
        is_value = self.token.text == "{" or (self.token.text == "(" and not self.starts_pointer_to_array())
        self.seek(start + (not is_value))
        if is_value:  # as in `(float(n) / 2)`
            return None
        type = self.type_name()
        self.expect(")")
        return type

    def specifiers_ahead(self) -> None:
        """Moves past a type's first word, and past the `<...>` of a vector or a template."""
        self.take()
        depth = 0
        while self.token.kind != END and (self.token.text == "<" or depth > 0):
            depth += {"<": 1, ">": -1, ">>": -2}.get(self.take().text, 0)

    def starts_pointer_to_array(self) -> bool:
        return self.peek().text == "*" and self.peek(2).text in (")", "const", "volatile")

    def prefix(self, op: Token) -> syntax.Expr:
        if op.text == "sizeof":
            return syntax.SizeOf(self.parenthesised_type() or self.unary(), op.span)
        operand = self.unary()
        if op.text in ("&", "++", "--"):
            self.mark_changed(operand, is_addressed=op.text == "&")
        if op.text in ("++", "--"):
            return syntax.Assign(op.text[0], operand, syntax.Number("1", op.span), operand.span)
        return syntax.Prefix(op.text, operand, op.span)

    def postfix(self, node: syntax.Expr) -> syntax.Expr:
        while self.token.text in _POSTFIXES:
            op = self.take()
            if op.text == "[":
                node = syntax.Subscript(node, self.expression(), node.span)
                self.expect("]")
            elif op.text in ("++", "--"):
                self.mark_changed(node)
                node = syntax.Assign(op.text[0], node, syntax.Number("1", op.span), node.span, True)
            else:
                name = self.identifier()
                base = node if op.text == "." else syntax.Prefix("*", node, op.span)
                node = syntax.Member(base, name.text, name.span)
        return node

    def primary(self) -> syntax.Expr:
        token = self.token
        if token.kind == NAME:
            return self.named()
        if token.kind in (NUMBER, CHARACTER):
            return syntax.Number(self.take().text, token.span)
        if token.kind == STRING:
            value = ""
            while self.token.kind == STRING:
                value += literals.string(self.take().text)
            return syntax.String(value, token.span)
        if not self.accept("("):
            raise self.expected("an expression")
        self.open_parentheses += 1
        node = self.expression()
        self.open_parentheses -= 1
        self.expect(")")
        if isinstance(node, syntax.Name) and self.token.text == "(":  # `(max)(a, b)` keeps a macro away
            return self.call(Token(NAME, node.text, node.span), None)
        return node

    def named(self) -> syntax.Expr:
        token, following = self.token, self.peek().text
        if following in ("(", "{", "<") and self.starts_type():
            return self.construction()
        if token.text in KEYWORDS:
            raise self.expected("an expression")
        self.take()
        if following == "(":
            return self.call(token, None)
        if following == "<" and self.is_template(token.text):
            return self.call(token, self.angled(self.template_argument))
        if following == "<" and token.text in _NAMED_CASTS:
            self.take()
            type = self.type_name()
            self.close_angle()
            return self.converted(type, token.span)
        return syntax.Name(token.text, token.span)

    def is_template(self, name: str) -> bool:
        if name not in self.names:
            return name == "vload"
        meaning = self.names[name]
        return isinstance(meaning, list) and any(function.template for function in meaning)

    def construction(self) -> syntax.Expr:
        """C++'s `float(n)` and `float2{x, y}`."""
        span = self.token.span
        type = syntax.TypeName(self.specifiers(), [])
        if self.token.text == "{":
            return syntax.Cast(type, self.initializer(), span)
        return self.converted(type, span)

    def converted(self, type: syntax.TypeName, span: Span) -> syntax.Expr:
        args = self.arguments()
        return syntax.Cast(type, args[0] if len(args) == 1 else syntax.Braces(args, span), span)

    def arguments(self) -> list[syntax.Expr]:
        self.expect("(")
        return [] if self.accept(")") else self.listed(self.initializer)

    def call(self, name: Token, given: list[syntax.TypeName | syntax.Expr] | None) -> syntax.Call:
        args = self.arguments()
        self.calls.add(name.text)
        callees = self.names.get(name.text)
        for callee in callees if isinstance(callees, list) else ():
            for (specifiers, param), arg in zip(callee.params, args, strict=False):
                if is_changing_reference(specifiers, param):
                    self.mark_changed(arg, is_addressed=True)
        return syntax.Call(name.text, args, name.span, given)


def _as_symbol(token: Token) -> Token:
    return (
        Token(token.kind, OPERATOR_WORDS[token.text], token.span)
        if token.kind == NAME and token.text in OPERATOR_WORDS
        else token
    )


def is_changing_reference(specifiers: syntax.Specifiers, declarator: syntax.Declarator) -> bool:
    match declarator.derivations:
        case [*_, syntax.Derivation(op="*", is_const=is_const), syntax.Derivation(op="&")]:
            return not is_const
        case [*_, syntax.Derivation(op="&")]:
            return "const" not in specifiers.words
    return False
