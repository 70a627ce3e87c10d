"""Prints entry points and statements as C. A language that descends from C overrides what differs."""

import re
from abc import abstractmethod
from functools import cache
from typing import NamedTuple

from kbuild import ir
from kbuild.backends.cfamily.expressions import CExpressionPrinter
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.text.framing import comment, line_directive
from kbuild.backends.shared.text.pieces import OWN_PREFIX, render_piece
from kbuild.backends.shared.text.printing import legal_characters, rows_of, updates_in_place
from kbuild.core.errors import GENERATED, Span
from kbuild.core.installation import TEMPLATES_DIR
from kbuild.core.instance import Instance
from kbuild.ir import build, effects, formats, total
from kbuild.ir.program import MAX_VECTOR_BYTES, Entry, Program

FRAME = "c/frame.j2"
OPERATION_NAMES = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "%": "mod",
    "min": "min",
    "max": "max",
    "&": "and",
    "|": "or",
    "^": "xor",
    "<<": "shl",
    ">>": "shr",
    "=": "store",
}

# Where kbuild is installed must not show in what it generates.
_OWN_FILES = str(TEMPLATES_DIR)
_line_directive = cache(line_directive)


class AtomicPiece(NamedTuple):
    """What a prelude's `atomic` takes."""

    space: str
    dtype: ir.Type
    element: str
    operands: str
    """The declarations of `value`, and before it of `wanted` for a compare-and-swap."""
    update: str
    """The new element, from `old` and those."""
    gives_old: bool
    """Whether its result, the old element, is used."""


class CPrinter(CExpressionPrinter):
    table_qualifiers = "static const"
    shared_qualifiers = ""
    pointer_qualifiers = ""
    restrict = "restrict"
    printf = "printf"
    tiles = ""
    """The template whose macros are the operations on tiles."""

    def __init__(self, program: Program, instance: Instance, arch: str) -> None:
        super().__init__(program)
        self.instance, self.arch = instance, arch
        self._marked: tuple[str, int] | None = None

    @classmethod
    def emit(cls, program: Program, instance: Instance, arch: str) -> Emitted:
        return cls(program, instance, arch).printed()

    def printed(self) -> Emitted:
        """The text may be joined with others: its prelude is guarded, and its other names are unique."""
        program, definitions = self.program, []
        for entry in program.entries:
            self.fences_global = entry.fences_global
            with self.definition(entry.name) as lines:
                self.entry(entry)
            definitions.append("\n".join(lines))
        prelude = [render_piece(FRAME, "guarded", piece) for piece in self.pieces.items()]
        text = "\n\n".join(
            [f"// {comment(self.instance.debug_name)}", *prelude, *self.declarations, *definitions]
        )
        return Emitted(text + "\n", program.plan, tuple(map(self.describe, program.entries)), shareable=True)

    @abstractmethod
    def entry(self, entry: Entry) -> None:
        """Prints an entry point, by way of `define_entry`."""

    def module_name(self, wanted: str) -> str:
        return self.own_name(f"{OWN_PREFIX}{legal_characters(wanted)}_{self.instance.name}", in_module=True)

    def mark(self, span: Span, *, always: bool = False, lines_before: int = 0) -> None:
        """Says where the line after the next `lines_before` comes from, unless counting lines gives that."""
        file, line = span.file, max(1, span.line - lines_before)
        if file.startswith(_OWN_FILES):
            file = GENERATED + file.removeprefix(_OWN_FILES)
        if not always and self._marked is not None and self._marked[0] == file:
            # Nobody can open kbuild's own text, so its line numbers would only be noise.
            if file.startswith(GENERATED) or self._marked[1] == line - len(self.lines):
                return
            self.lines.append(f"#line {line}")
        else:
            self.lines.append(_line_directive(file, line))
        self._marked = file, line - len(self.lines)

    def locate(self, stmt: ir.Stmt) -> None:
        """Only where a compiler or a profiler may have something to say. Loops mark themselves."""
        if isinstance(stmt, ir.Declare):
            is_trivial = stmt.value is None or isinstance(build.uncast(stmt.value), ir.Const)
        else:
            is_block = isinstance(stmt, ir.If) and stmt.condition == build.TRUE
            is_trivial = is_block or isinstance(stmt, (ir.Loop, ir.Parallel, ir.Break))
        if not is_trivial:
            self.mark(stmt.span)

    def may_restrict(self, entry: Entry) -> bool:
        """NVIDIA's compiler merges one branch's load of a restrict input with the other's of an output, and
        then reads both through the read-only cache. So an entry that reads an output gets no `restrict`."""
        updated = effects.read(entry.body) & effects.written(entry.body)
        return not any(var.space == "global" for var in updated)

    def parameters(self, entry: Entry) -> list[str]:
        """Names the parameters, and gives their declarations."""
        # A compiler may move accesses through a restrict pointer across a barrier.
        is_alone = not (self.instance.in_place or entry.fences_global) and self.may_restrict(entry)
        restrict = f"{self.restrict} " if is_alone else ""
        declarations = []
        for var, param in zip(self.program.params, self.program.plan.params, strict=True):
            if param.kind == "scalar":
                declarations.append(f"const {self.type(var.type)} {self.name(var)}")
            else:
                qualifiers = self.pointer_qualifiers + "const " * (param.kind == "read")
                declarations.append(f"{qualifiers}{self._type(var)} *{restrict}{self.name(var)}")
        return declarations

    def define_entry(self, head: str, parameters: list[str], entry: Entry) -> None:
        self.mark(entry.span, always=True)
        self.line(f"{head}({', '.join(parameters)}) {{")
        self.use.add(entry.body)
        with self.scope():
            self.prologue(entry)
            self.block(entry.body)
        self.line("}")

    def prologue(self, entry: Entry) -> None:
        """Declares the shared variables."""
        # Only arrays that have vector accesses are aligned for them, so that no other is padded.
        aligned = {var for var, _ in effects.vector_accesses(entry.body if entry.shared else ())}
        for var in entry.shared:
            alignment = f" __attribute__((aligned({MAX_VECTOR_BYTES})))" if var in aligned else ""
            self.line(f"{self.shared_qualifiers}{self._declarator(var)}{alignment};")

    def function_qualifiers(self, function: ir.Function) -> str:
        return "static inline"

    def function(self, function: ir.Function, name: str) -> None:
        outer, result = self._marked, self.type(function.type)
        parameters = ", ".join(f"const {self._declarator(var)}" for var in function.params) or "void"
        self.mark(function.span, always=True)
        self.braced(f"{self.function_qualifiers(function)} {result} {name}({parameters})", function.body)
        self._marked = outer

    def table(self, var: ir.Var) -> str:
        head = f"{self.table_qualifiers} {self.type(var.type)} {self.names[var]}[{len(var.table)}]"
        return f"{head} = {{{rows_of([self.table_element(ir.Const(one, var.type)) for one in var.table])}}};"

    def table_element(self, constant: ir.Const) -> str:
        return self.constant(constant)

    def _type(self, var: ir.Var) -> str:
        return "volatile " * (var.volatile and var.type.lanes == 1) + self.type(var.type)

    def _declarator(self, var: ir.Var) -> str:
        return f"{self._type(var)} {self.name(var)}" + ("" if var.count is None else f"[{max(1, var.count)}]")

    def declaration(self, stmt: ir.Declare) -> str:
        if stmt.value is None:
            # Compilers mishandle a scalar that only some threads have set before a barrier, though only those
            # read it. NVRTC reuses it for an equal expression in all threads, and Intel's runtime crashes.
            return self._declarator(stmt.var) + " = 0" * (stmt.var.count is None)
        const = "" if stmt.var in self.use.stored else "const "
        return f"{const}{self._declarator(stmt.var)} = {self.expr(stmt.value)}"

    def store(self, store: ir.Store) -> None:
        self.line(f"{self._store(store)};")

    def _store(self, store: ir.Store) -> str:
        if store.index and effects.is_vector_store(store):
            place = self.vector_place(store.var, store.index, store.value.type, "")
            return f"{place} = {self.expr(store.value)}"
        place = self.place(store.var, store.index)
        if not store.var.volatile and (update := updates_in_place(store)):
            if update.op in "+-" and update.type.is_integer and update.right == ir.Const(1, update.type):
                return f"{update.op * 2}{place}"
            return f"{place} {update.op}= {self.expr(update.right)}"
        return f"{place} = {self.expr(store.value)}"

    def unroll(self, count: int) -> str:
        """What goes before a loop to unroll it, fully if `count` is 0."""
        return f"#pragma unroll {count}" if count else "#pragma unroll"

    def loop(self, loop: ir.Loop, start: str) -> None:
        condition = "" if loop.condition == build.TRUE else self.expr(loop.condition)
        step = ", ".join(map(self._store, loop.step))
        pragma = self.unroll(loop.unroll) if loop.unroll is not None and condition else None
        header = f"while ({condition})" if condition and not step else f"for ({start}; {condition}; {step})"
        self.repeat(pragma, header, loop)

    def repeat(self, pragma: str | None, header: str, loop: ir.Loop | ir.Parallel) -> None:
        self.mark(loop.span, lines_before=1 if pragma else 0)
        if pragma:
            self.line(pragma)
        self.braced(header, loop.body)

    def atomic(self, stmt: ir.Atomic) -> None:
        self.keep_old(stmt, self.fetch_atomic(stmt) or self.exchanging_atomic(stmt))

    def keep_old(self, stmt: ir.Atomic, call: str) -> None:
        self.line(f"{self.variable(stmt.old)} = {call};" if stmt.old else f"{call};")

    def atomic_operands(self, stmt: ir.Atomic) -> str:
        return ", ".join(self.expr(operand) for operand in (stmt.expected, stmt.value) if operand)

    @abstractmethod
    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        """The call that does the whole update and gives the old element, where the language has one."""

    def exchanging_atomic(self, stmt: ir.Atomic) -> str:
        """By compare and exchange, which serves for every operation and type."""
        function = self.atomic_piece(stmt, "")
        return f"{function}({self.address(stmt.var, stmt.index)}, {self.atomic_operands(stmt)})"

    def atomic_piece(self, stmt: ir.Atomic, space: str) -> str:
        element, operand = stmt.var.type, stmt.value.type
        old, value, wanted = ir.Var("old", element), ir.Var("value", operand), ir.Var("wanted", operand)
        self.names.update({var: var.name for var in (old, value, wanted)})
        expected = stmt.expected and build.load(wanted)
        update = self.expr(total.updated(stmt.op, build.load(old), build.load(value), expected))
        operands = f"{self.type(operand)} wanted, " * bool(expected) + f"{self.type(operand)} value"
        piece = AtomicPiece(space, element, self.type(element), operands, update, bool(stmt.old))
        action = "fetch_" * bool(stmt.old) + ("swap" if expected else OPERATION_NAMES[stmt.op])
        name = f"atomic_{action}_{f'{stmt.var.space}_' if space else ''}{element}_{operand}"
        return self.piece("atomic", piece, name=name)

    def tile_op(self, stmt: ir.TileOp) -> None:
        name = OWN_PREFIX + legal_characters("_".join(map(str, (stmt.name, *stmt.form))))
        self.pieces[name] = render_piece(self.tiles, stmt.name, (name, *stmt.form))
        self.line(f"{name}({', '.join(self.tile_operands(stmt))});")

    def tile_operands(self, stmt: ir.TileOp) -> list[str]:
        return [*(self.address(one.var, one.index) for one in stmt.places), *map(self.expr, stmt.args)]

    def print(self, stmt: ir.Print) -> None:
        types = (arg.type for arg in stmt.args)

        def sized(match: re.Match[str]) -> str:
            is_long = match["letter"] != "%" and next(types) in (ir.I64, ir.U64)
            return match[0][:-1] + self.literal_suffixes[ir.I64] * is_long + match["letter"]

        text = _string(formats.CONVERSION.sub(sized, stmt.format))
        self.line(f"{self.printf}(")
        self.lines[-1] += f"{', '.join([text, *map(self.expr, stmt.args)])});"  # a string cannot be wrapped


def _string(text: str) -> str:
    """As a literal. `?` could start a trigraph."""
    codes = text.encode(errors="surrogateescape")
    spelled = (chr(code) if 32 <= code < 127 and code not in b'"\\?' else f"\\{code:03o}" for code in codes)
    return '"' + "".join(spelled).replace("\\012", "\\n") + '"'
