"""What every printer of the IR needs: legal names, lines, statements, prelude pieces and kernel info."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import ClassVar, assert_never

from kbuild import ir
from kbuild.backends.emitting import EmittedEntry
from kbuild.backends.shared.compilers import call_graph
from kbuild.backends.shared.text.pieces import OWN_PREFIX, render_conversion, render_piece
from kbuild.backends.shared.text.variable_use import VariableUse
from kbuild.backends.shared.text.wrapping import wrapped
from kbuild.core.info import Allocation, Info, SharedMemory
from kbuild.ir import build
from kbuild.ir.program import Entry, Program

INDENT = "  "
COMPOUND_OPERATORS = frozenset(("+", "-", "*", "/", "%", "&", "|", "^"))
# How tightly an expression binds.
CHOICE, LOOSE, COMPARISON, SUM, PRODUCT, PREFIX, ATOM = range(7)

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_]")


def legal_characters(name: str) -> str:
    return name if name.isascii() and name.isidentifier() else _NOT_IN_A_NAME.sub("_", name)


def decimal(value: float, type: ir.Type) -> str:
    """A finite float's digits, which read back as the same value."""
    if type == ir.F64:
        return repr(float(value))
    text = f"{value:.6g}"
    if ir.F32.convert(float(text)) != value:
        text = f"{value:.9g}"
    return text if "." in text or "e" in text else f"{text}.0"


def updates_in_place(store: ir.Store) -> ir.Binary | None:
    """The store's value, if `place op= right` says the same."""
    value = store.value
    if not (isinstance(value, ir.Binary) and value.op in COMPOUND_OPERATORS and value.type != ir.BOOL):
        return None
    old = value.left
    return value if isinstance(old, ir.Load) and old.var is store.var and old.index == store.index else None


class Printer(ABC):
    """Collects one source file: its prelude, its module-level declarations and its entry points."""

    prelude: ClassVar[str]
    """The template whose macros are the prelude's pieces. It also sets the `syntax` of floats.j2."""
    if_head = "if ({})"

    def __init__(self, program: Program) -> None:
        self.program = program
        self.fences_global = False
        """That of the entry point that is being printed."""
        self.lines: list[str] = []
        self.declarations: list[str] = []
        """Tables and helper functions, each after those that it uses."""
        self.pieces: dict[str, str] = {}
        self.names: dict[ir.Var | ir.Function, str] = {}
        self.use = VariableUse()
        self._depth = 0
        self._module_names: set[str] = set()
        self._local_names: dict[str, None] = {}
        self._every_local_name: set[str] = set()
        self._calls: dict[str, set[str]] = {}
        self._callees: set[str] = set()

    def line(self, text: str) -> None:
        self.lines += wrapped(INDENT * self._depth, text)

    @contextmanager
    def scope(self, *, indents: bool = True) -> Iterator[None]:
        visible = len(self._local_names)
        self._depth += indents
        yield
        self._depth -= indents
        while len(self._local_names) > visible:
            self._local_names.popitem()

    def fresh(self, wanted: str, *, in_module: bool = False) -> str:
        """A name that hides no other, as near to the wanted one as the language allows."""
        stem = legal_characters(wanted)
        if not stem[:1].isalpha() or stem.lower().startswith(OWN_PREFIX):
            stem = f"v{stem}"
        if self.is_reserved(stem):
            stem = f"v_{stem}" if self.is_reserved(f"{stem}_") else f"{stem}_"
        return self.own_name(stem, in_module=in_module)

    def own_name(self, stem: str, *, in_module: bool = False) -> str:
        name, number = stem, 1
        # A module-level name may be made in the middle of functions, and none of their locals may hide it.
        locals_ = self._every_local_name if in_module else self._local_names
        while name in self._module_names or name in locals_:
            number += 1
            name = f"{stem}_{number}"
        if in_module:
            self._module_names.add(name)
        else:
            self._local_names[name] = None
            self._every_local_name.add(name)
        return name

    def name(self, var: ir.Var, *, in_module: bool = False) -> str:
        self.names[var] = self.fresh(var.name, in_module=in_module)
        return self.names[var]

    def piece(self, macro: str, *arguments: object, name: str | None = None) -> str:
        """Puts a function into the prelude, and gives its name. The macro takes that name first."""
        name = OWN_PREFIX + (name or macro)
        if name not in self.pieces:
            self.pieces[name] = render_piece(self.prelude, macro, (name, *arguments))
        return name

    def convert_float(self, value: str, source: ir.Type, target: ir.Type) -> str:
        """Between f32 and a narrow float's bits."""
        name = f"{OWN_PREFIX}{source}_to_{target}"
        self.pieces[name] = render_conversion(self.prelude, name, source, target)
        return f"{name}({value})"

    @contextmanager
    def definition(self, name: str) -> Iterator[list[str]]:
        """Prints a function, even in the middle of another, into lines of its own."""
        outer = self.lines, self._depth, self._local_names, self._callees
        self.lines, self._depth, self._local_names = [], 0, {}
        self._callees = self._calls[name] = set()
        yield self.lines
        self.lines, self._depth, self._local_names, self._callees = outer

    def callee(self, function: ir.Function) -> str:
        """A helper's name. It is printed when it is first called."""
        if function not in self.names:
            name = self.names[function] = self.module_name(function.name)
            self.use.add(function.body)
            with self.definition(name) as lines:
                self.function(function, name)
            self.declarations.append("\n".join(lines))
        self._callees.add(self.names[function])
        return self.names[function]

    def variable(self, var: ir.Var) -> str:
        """A variable's name. A table is printed when it is first used."""
        if var not in self.names and var.space == "constant":
            self.names[var] = self.module_name(var.name)
            self.declarations.append(self.table(var))
        return self.names[var]

    def expr(self, expr: ir.Expr, context: int = CHOICE) -> str:
        """In parentheses if it binds less tightly than `context`."""
        text, level = self.operation(expr)
        return f"({text})" if level < context else text

    def block(self, body: list[ir.Stmt]) -> None:
        for stmt, start in self.use.with_headers(body):
            self.locate(stmt)
            match stmt:
                case ir.Store():
                    self.store(stmt)
                case ir.Declare():
                    if stmt.var.space != "constant":
                        self.line(f"{self.declaration(stmt)};")
                case ir.If():
                    self._branch(stmt)
                case ir.Loop():
                    with self.scope(indents=False):
                        self.loop(stmt, self.declaration(start) if start else "")
                case ir.Parallel():
                    self.parallel(stmt)
                case ir.Atomic():
                    self.atomic(stmt)
                case ir.Print():
                    self.print(stmt)
                case ir.TileOp():
                    self.tile_op(stmt)
                case ir.Reduce() | ir.Launch() | ir.Require():
                    raise AssertionError(f"lowering left a {type(stmt).__name__} in an entry point")
                case ir.Barrier():
                    self.line(f"{self.barrier()};")
                case ir.Break():
                    self.line("break;")
                case ir.Return():
                    self.line(f"return {self.expr(stmt.value)};")
                case _:
                    assert_never(stmt)

    def braced(self, head: str, body: list[ir.Stmt]) -> None:
        self.line(f"{head} {{".lstrip())
        with self.scope():
            self.block(body)
        self.line("}")

    def _branch(self, branch: ir.If) -> None:
        if branch.condition == build.TRUE:
            self.braced("", branch.then)
            return
        self.braced(self.if_head.format(self.expr(branch.condition)), branch.then)
        if branch.otherwise:
            self.lines.pop()
            self.braced("} else", branch.otherwise)

    def parallel(self, loop: ir.Parallel) -> None:
        raise AssertionError("only a serial machine's program has @inner loops")

    def print(self, stmt: ir.Print) -> None:
        raise AssertionError("the front end refuses printf for a machine that has none")

    def tile_op(self, stmt: ir.TileOp) -> None:
        raise AssertionError("a schedule uses only the operations that its machine has")

    @abstractmethod
    def is_reserved(self, name: str) -> bool: ...

    @abstractmethod
    def locate(self, stmt: ir.Stmt) -> None:
        """Notes where the lines that follow come from."""

    @abstractmethod
    def operation(self, expr: ir.Expr) -> tuple[str, int]:
        """The text, and how tightly it binds."""

    @abstractmethod
    def declaration(self, stmt: ir.Declare) -> str: ...

    @abstractmethod
    def store(self, store: ir.Store) -> None: ...

    @abstractmethod
    def loop(self, loop: ir.Loop, start: str) -> None: ...

    @abstractmethod
    def atomic(self, stmt: ir.Atomic) -> None: ...

    @abstractmethod
    def barrier(self) -> str: ...

    @abstractmethod
    def module_name(self, wanted: str) -> str: ...

    @abstractmethod
    def function(self, function: ir.Function, name: str) -> None: ...

    @abstractmethod
    def table(self, var: ir.Var) -> str: ...

    def shared_element_bytes(self, var: ir.Var) -> int:
        return var.type.size_bytes

    def describe(self, entry: Entry) -> EmittedEntry:
        """What the IR tells of an entry point that has been printed."""
        allocations = tuple(
            Allocation(
                var.name, var.type.name, var.count or 1, (var.count or 1) * self.shared_element_bytes(var)
            )
            for var in entry.shared
        )
        shared = SharedMemory(sum(allocation.bytes for allocation in allocations), allocations)
        functions = call_graph.describe(self._calls, entry.name, {})
        return EmittedEntry(entry.name, entry.group, 0, Info(shared_memory=shared, functions=functions))


def rows_of(values: Sequence[str], per_row: int = 8) -> str:
    """A table's values, a few to a line."""
    if len(values) <= per_row:
        return ", ".join(values)
    rows = (", ".join(values[start : start + per_row]) for start in range(0, len(values), per_row))
    return f"\n{INDENT}" + f",\n{INDENT}".join(rows) + "\n"
