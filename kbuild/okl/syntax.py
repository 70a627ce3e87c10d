"""The parser's tree. It has no types yet, since an array's size may need the value of a constant."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from kbuild.core.errors import Span
from kbuild.okl.lexer import Token

# The preprocessor puts these two tokens around the count of a `#pragma unroll`.
UNROLL, UNROLL_END = "#pragma unroll", "the end of the #pragma"


class Name(NamedTuple):
    text: str
    span: Span


class Number(NamedTuple):
    """Also a character constant."""

    text: str
    span: Span


class String(NamedTuple):
    value: str
    span: Span


class Prefix(NamedTuple):
    op: str
    operand: "Expr"
    span: Span


class Chain(NamedTuple):
    """Binary operators to apply from left to right. It is flat, so a long sum is not a deep tree."""

    first: "Expr"
    rest: list[tuple[Token, "Expr"]]
    span: Span


class Assign(NamedTuple):
    op: str
    """The operator before the `=`, if any. `++x` is `x += 1`."""
    target: "Expr"
    value: "Expr"
    span: Span
    gives_old_value: bool = False


class Conditional(NamedTuple):
    condition: "Expr"
    then: "Expr"
    otherwise: "Expr"
    span: Span


class Call(NamedTuple):
    name: str
    args: list["Expr"]
    span: Span
    given: "list[TypeName | Expr] | None" = None
    """A template's arguments, such as the `N` of `vload<N>`."""


class Subscript(NamedTuple):
    base: "Expr"
    position: "Expr"
    span: Span


class Member(NamedTuple):
    base: "Expr"
    name: str
    span: Span


class Braces(NamedTuple):
    items: list["Expr"]
    span: Span


class Cast(NamedTuple):
    """With `Braces` as its operand, this is a compound literal."""

    type: "TypeName"
    operand: "Expr"
    span: Span


class SizeOf(NamedTuple):
    operand: "TypeName | Expr"
    span: Span


Expr = (
    Name
    | Number
    | String
    | Prefix
    | Chain
    | Assign
    | Conditional
    | Call
    | Subscript
    | Member
    | Braces
    | Cast
    | SizeOf
)


class Attribute(NamedTuple):
    name: str
    """With its `@`."""
    args: list["Expr | Attribute | None"]
    span: Span


class Record(NamedTuple):
    """A struct's definition, or with no `fields` a mention of its tag."""

    tag: str | None
    fields: list["Declaration"] | None
    span: Span
    is_union: bool = False


class Enumeration(NamedTuple):
    tag: str | None
    members: list[tuple[Token, Expr | None]]


class VectorOf(NamedTuple):
    element: "TypeName"
    lanes: Expr


class Instantiation(NamedTuple):
    """A struct template's name, with its arguments."""

    name: str
    given: "list[TypeName | Expr]"
    span: Span


class Specifiers(NamedTuple):
    """What the declarators of one declaration share."""

    base: str | Name | Record | Enumeration | VectorOf | Instantiation
    """A string is a dtype, `bool`, `void`, `auto` or plain `char`. A `Name` is a typedef's."""
    words: frozenset[str]
    """Of `const`, `volatile`, `static` and `typedef`."""
    attributes: list[Attribute]
    span: Span


class Derivation(NamedTuple):
    op: str
    """`*`, `&` or `[`."""
    size: Expr | None
    is_const: bool
    span: Span


class TypeName(NamedTuple):
    specifiers: Specifiers
    derivations: list[Derivation]


@dataclass(eq=False, slots=True)
class Declarator:
    name: str
    derivations: list[Derivation]
    """In the order they apply to the base type."""
    attributes: list[Attribute]
    span: Span
    value: Expr | None = None
    is_changed: bool = False
    """Whether anything in its scope assigns to it as a whole, or takes its address."""
    is_addressed: bool = False


class Declaration(NamedTuple):
    specifiers: Specifiers
    declarators: list[Declarator]
    span: Span


class Block(NamedTuple):
    body: list["Stmt"]
    span: Span


class Evaluate(NamedTuple):
    value: Expr
    span: Span


class If(NamedTuple):
    arms: list[tuple[Expr, "Stmt"]]
    """The `if` and each `else if`."""
    otherwise: "Stmt | None"
    span: Span


class Loop(NamedTuple):
    start: "Stmt | None"
    condition: Expr | None
    step: Expr | None
    body: "Stmt"
    attributes: list[Attribute]
    span: Span
    tests_first: bool = True


class Section(NamedTuple):
    labels: list[Expr | None]
    """None is `default`."""
    body: list["Stmt"]


class Switch(NamedTuple):
    value: Expr
    sections: list[Section]
    span: Span


class Jump(NamedTuple):
    word: str
    value: Expr | None
    """What is returned, or a `goto`'s label as a `Name`."""
    span: Span


class Labelled(NamedTuple):
    """The statements of a block, cut at each of its labels."""

    names: list[str]
    parts: list[list["Stmt"]]
    """One more than there are names."""
    goes_back: bool
    span: Span


class Marked(NamedTuple):
    """`@barrier`, with no body, or `@atomic` and its statement."""

    attribute: Attribute
    body: "Stmt | None"
    span: Span


class Assertion(NamedTuple):
    condition: Expr
    message: str
    span: Span


Stmt = Declaration | Block | Evaluate | If | Loop | Switch | Jump | Labelled | Marked | Assertion


class Body(NamedTuple):
    block: Block
    calls: set[str]
    is_parallel: bool
    """Whether it has an attribute that only means something within a kernel's loops."""


class TemplateParameter(NamedTuple):
    name: str
    type: TypeName | None
    """None where it stands for a type, and not for a number."""
    default: TypeName | Expr | None


class StructTemplate(NamedTuple):
    params: list[TemplateParameter]
    record: Record


class Function(NamedTuple):
    name: str
    result: TypeName
    params: list[tuple[Specifiers, Declarator]]
    attributes: list[Attribute]
    body: Callable[[int], Body] | None
    """None for a prototype."""
    span: Span
    template: list[TemplateParameter] | None = None
    """Empty in a specialisation."""
    given: list[TypeName | Expr] | None = None
    """The arguments that a specialisation is for, where it lists them."""

    def parse(self, depth: int) -> Body:
        """Parses the body, once, for a call that is nested so deep.

        Only after that do the parameters know whether they are changed.
        """
        assert self.body is not None
        return self.body(depth)


class Namespace(NamedTuple):
    name: str
    items: list["Item"]
    span: Span


class Using(NamedTuple):
    """`using namespace name;`"""

    name: str


Item = Declaration | Assertion | Function | StructTemplate | Namespace | Using


class Unit(NamedTuple):
    items: list[Item]
    kernels: list[str]
    """The names of all kernels, whether or not they are among `items`."""
