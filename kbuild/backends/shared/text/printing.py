"""What every printer of the IR needs: legal names, indented lines, prelude pieces and kernel info."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from kbuild import ir
from kbuild.backends.emitting import EmittedEntry
from kbuild.backends.shared.compilers import call_graph
from kbuild.backends.shared.text.pieces import OWN_PREFIX, render_conversion, render_piece
from kbuild.backends.shared.text.variable_use import VariableUse
from kbuild.backends.shared.text.wrapping import wrapped
from kbuild.core.info import Allocation, Info, SharedMemory
from kbuild.ir import build
from kbuild.ir.program import Entry

INDENT = "  "
COMPOUND_OPERATORS = frozenset(("+", "-", "*", "/", "%", "&", "|", "^"))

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

    def __init__(self, is_reserved: Callable[[str], bool]) -> None:
        self.lines: list[str] = []
        self.declarations: list[str] = []
        """Tables and helper functions, each after those that it uses."""
        self.pieces: dict[str, str] = {}
        self.names: dict[ir.Var | ir.Function, str] = {}
        self.use = VariableUse()
        self._is_reserved = is_reserved
        self._depth = 0
        self._module_names: set[str] = set()
        self._local_names: list[str] = []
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
        del self._local_names[visible:]

    def fresh(self, wanted: str, *, in_module: bool = False) -> str:
        """A name that hides no other, as near to the wanted one as the language allows."""
        stem = legal_characters(wanted)
        if not stem[:1].isalpha() or stem.lower().startswith(OWN_PREFIX):
            stem = f"v{stem}"
        if self._is_reserved(stem):
            stem = f"v_{stem}" if self._is_reserved(f"{stem}_") else f"{stem}_"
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
            self._local_names.append(name)
            self._every_local_name.add(name)
        return name

    def name(self, var: ir.Var, *, in_module: bool = False) -> str:
        self.names[var] = self.fresh(var.name, in_module=in_module)
        return self.names[var]

    def piece(self, template: str, macro: str, *arguments: object, name: str | None = None) -> str:
        """Puts a function into the prelude, and gives its name. The macro takes that name first."""
        name = OWN_PREFIX + (name or macro)
        if name not in self.pieces:
            self.pieces[name] = render_piece(template, macro, (name, *arguments))
        return name

    def conversion(self, template: str, source: ir.Type, target: ir.Type) -> str:
        """The same for the function between f32 and a narrow float's bits."""
        name = f"{OWN_PREFIX}{source}_to_{target}"
        self.pieces[name] = render_conversion(template, name, source, target)
        return name

    @contextmanager
    def definition(self, name: str) -> Iterator[list[str]]:
        """Prints a function, even in the middle of another, into lines of its own."""
        outer = self.lines, self._depth, self._local_names, self._callees
        self.lines, self._depth, self._local_names = [], 0, []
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

    def nested(self, body: list[ir.Stmt]) -> None:
        with self.scope():
            self.block(body)

    def branch(self, branch: ir.If) -> None:
        is_block = branch.condition == build.TRUE
        self.line("{" if is_block else f"if {self.condition(branch.condition)} {{")
        self.nested(branch.then)
        if branch.otherwise and not is_block:
            self.line("} else {")
            self.nested(branch.otherwise)
        self.line("}")

    @abstractmethod
    def block(self, body: list[ir.Stmt]) -> None: ...

    @abstractmethod
    def condition(self, test: ir.Expr) -> str:
        """As it stands after `if`."""

    @abstractmethod
    def module_name(self, wanted: str) -> str: ...

    @abstractmethod
    def function(self, function: ir.Function, name: str) -> None: ...

    @abstractmethod
    def table(self, var: ir.Var) -> str: ...

    def describe(self, entry: Entry, element_bytes: Callable[[ir.Var], int] | None = None) -> EmittedEntry:
        """What the IR tells of an entry point that has been printed."""
        sizes = [element_bytes(var) if element_bytes else var.type.size_bytes for var in entry.shared]
        allocations = tuple(
            Allocation(var.name, var.type.name, var.count or 1, (var.count or 1) * size)
            for var, size in zip(entry.shared, sizes, strict=True)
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
