"""The state of one elaboration: what names mean, where statements go, and how much is left of the limits."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.ir.program import Machine
from kbuild.okl import ctype, limits, syntax
from kbuild.okl.exits import Label
from kbuild.okl.values import Alias, Value


class Dimensions(NamedTuple):
    """From `@dim` and `@dimOrder`. The extents are evaluated at each use."""

    extents: list[syntax.Expr]
    order: list[int]
    """The positions of the indices, fastest first."""
    scope: "Scope"


class Qualified(NamedTuple):
    """A type as it is declared, and what a typedef means."""

    type: ctype.Type
    is_const: bool = False
    is_volatile: bool = False
    dimensions: Dimensions | None = None


class Helper(NamedTuple):
    function: syntax.Function
    scope: "Scope"
    """For an instance of a template, one in which its parameters have their arguments."""

    @property
    def key(self) -> tuple[int, int]:
        return id(self.function), id(self.scope)


class Overloads(NamedTuple):
    """All the functions of one name."""

    helpers: tuple[Helper, ...]


class Template(NamedTuple):
    struct: syntax.StructTemplate
    scope: "Scope"


TemplateArguments = tuple[ctype.Type | ir.Const, ...]
Binding = Value | Qualified | Overloads | Template


class Scope:
    __slots__ = ("dimensions", "names", "parent")

    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.names: dict[str, Binding] = {}
        self.dimensions: dict[str, Dimensions] = {}

    def owner(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope is not None and name not in scope.names:
            scope = scope.parent
        return scope

    def over(self, other: "Scope") -> "Scope":
        """One with this scope's names, and then the other's."""
        result = Scope(other if self.parent is None else self.parent.over(other))
        result.names, result.dimensions = self.names, self.dimensions
        return result

    def find(self, name: str) -> Binding | None:
        owner = self.owner(name)
        return None if owner is None else owner.names[name]

    def bind(self, name: str, binding: Binding, span: Span) -> None:
        if name and name in self.names:
            raise SourceError(f"'{name}' is already declared in this block", span)
        self.names[name] = binding

    def visible(self) -> list[str]:
        names: list[str] = []
        scope: Scope | None = self
        while scope is not None:
            names += scope.names
            scope = scope.parent
        return names


@dataclass(eq=False, slots=True)
class Frame:
    """The function whose body is being elaborated."""

    helper: Helper
    result_type: ctype.Type
    body: list[ir.Stmt]
    returns: Label | None
    """None in an `ir.Function`, which has a real `Return`."""
    breaks: Label | None = None
    continues: Label | None = None
    result: Value | None = None
    declarations: list[ir.Stmt] | None = None
    """Of `result`, where that is a variable that several `return`s store to."""
    labels: Mapping[str, Callable[[Span], list[ir.Stmt]]] = field(default_factory=dict)
    """How to go to each label of the blocks that are open."""
    fetches: int | None = None
    """Within an `@atomic` statement, how many of its updates have given a value so far."""

    @property
    def function(self) -> syntax.Function:
        return self.helper.function


Library = Callable[[str, ir.Type, Machine], ir.Function]
"""Gives the function that stands in for maths that a machine lacks."""


class Context(ABC):
    def __init__(self, machine: Machine, literal_type: ir.Type, scope: Scope, library: Library) -> None:
        self.library = library
        self.machine = machine
        self.literal_type = literal_type
        self.scope = scope
        self.block: list[ir.Stmt] = []
        self.frames: list[Frame] = []
        self.level = "host"
        """`host`, `outer` or `inner` within a kernel, and `function` within an `ir.Function`."""
        self.in_loop_header = False
        self.is_evaluated = True
        """False within `sizeof`, and in the arm of a `?:` that a constant rules out."""
        self.names_double = False
        self.depth = 0
        self.operations = 0
        self.height = 0
        """Grows at least as fast as the expression that is being built gets deep."""
        self.fixed: set[ir.Var] = set()
        """Scalars that never change while they are in scope."""
        self.definitions: dict[ir.Var, ir.Expr] = {}
        """The values of the `fixed` integers."""
        self.mutable: set[ir.Var] = set()
        self.reducible: frozenset[ir.Var] = frozenset()
        """Those of `mutable` that are declared outside the nearest parallel loop."""
        self.volatile: set[ir.Var] = set()
        """Memory that a volatile pointer reaches. It is marked once the whole kernel has been read."""
        self.inputs: set[ir.Var] = set()
        self.iterators: set[ir.Var] = set()
        self.spent: set[ir.Var] = set()
        """Variables that a parallel loop used as its iterator, and that have had no value since."""
        self.stores: list[ir.Var] = []
        """The target of every store so far, in order."""
        self.aliases: dict[ir.Var, Alias] = {}
        self.root_numbers: dict[ir.Var, int] = {}
        self.presence: dict[ir.Var, ir.Var] = {}
        """For each optional array, the parameter that says whether it is given."""
        self.nulls: set[ir.Var] = set()
        """The aliases that stand for nothing."""
        self.pools: dict[int, tuple[ctype.StoredPointer, tuple[Alias, ...]]] = {}
        """By the `id` of a stored pointer's type, the aliases for all that any such pointer is given."""
        self.functions: dict[tuple[int, int], ir.Function] = {}
        """By `Helper.key`."""
        self.instances: dict[tuple[int, TemplateArguments], Scope] = {}
        """By the `id` of a template's syntax and its arguments, the scope that binds them."""

    @abstractmethod
    def evaluate(self, node: syntax.Expr, /) -> Value: ...

    @abstractmethod
    def statement(self, node: syntax.Stmt, /) -> None: ...

    @abstractmethod
    def fetch(self, node: syntax.Assign, /) -> ir.Expr | None:
        """Makes an update atomically and gives its value, unless no other thread can reach its target."""

    def descend(self, span: Span) -> None:
        self.depth += 1
        self.operations += 1
        if self.depth > limits.NESTING:
            raise SourceError(f"this is nested deeper than the limit of {limits.NESTING}", span)
        if self.operations > limits.OPERATIONS:
            self.spend(0, span)

    def spend(self, operations: int, span: Span) -> None:
        self.operations += operations
        if self.operations > limits.OPERATIONS:
            message = (
                f"with its helpers inlined, the kernel passes the limit of {limits.OPERATIONS:,} operations"
            )
            raise SourceError(message, span)

    @contextmanager
    def nested(self) -> Iterator[list[ir.Stmt]]:
        """Collects statements apart from the current block, in a scope of their own."""
        block, scope = self.block, self.scope
        self.block, self.scope = [], Scope(scope)
        yield self.block
        self.block, self.scope = block, scope

    @contextmanager
    def within(self, scope: Scope) -> Iterator[Scope]:
        previous, self.scope = self.scope, scope
        yield scope
        self.scope = previous

    @contextmanager
    def unevaluated(self) -> Iterator[None]:
        was_evaluated, self.is_evaluated = self.is_evaluated, False
        with self.nested():
            yield
        self.is_evaluated = was_evaluated

    def declare(self, name: str, type: ir.Type, value: ir.Expr | None, span: Span) -> ir.Var:
        var = ir.Var(name, type, span=span)
        self.block.append(ir.Declare(var, value, span))
        return var

    def is_stable(self, value: ir.Expr) -> bool:
        value = build.uncast(value)
        return isinstance(value, ir.Const) or (isinstance(value, ir.Load) and value.var in self.fixed)

    def freeze(self, value: ir.Expr, span: Span, name: str = "tmp") -> ir.Expr:
        """The value as it is now, in a form that is cheap to repeat and that no later store changes."""
        if self.is_stable(value):
            return value
        var = self.declare(name, value.type, value, span)
        self.fixed.add(var)
        self.definitions[var] = value
        return ir.Load(var, None, var.type)
