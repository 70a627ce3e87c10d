"""Prints the lowered IR as C, or as a dialect of it."""

import math
from collections.abc import Callable
from functools import cache

from kbuild import ir
from kbuild.backends.cfamily.dialect import Dialect
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.text.framing import GENERATED, comment, line_directive
from kbuild.backends.shared.text.pieces import OWN_PREFIX, render_piece
from kbuild.backends.shared.text.printing import (
    Printer,
    decimal,
    legal_characters,
    rows_of,
    updates_in_place,
)
from kbuild.core.errors import Span
from kbuild.core.instance import Instance
from kbuild.core.templates import TEMPLATES_DIR
from kbuild.ir import build, effects, walk
from kbuild.ir.program import MAX_VECTOR_BYTES, Entry, Program

FRAME = "c/frame.j2"

_CHOICE, _LOOSE, _COMPARISON, _SUM, _PRODUCT, _PREFIX, _ATOM = range(7)
_LEVELS = {
    **dict.fromkeys(("&&", "||"), _LOOSE),
    **dict.fromkeys((*build.COMPARISONS, "&", "|", "^", "<<", ">>"), _COMPARISON),
    **dict.fromkeys("+-", _SUM),
    **dict.fromkeys("*/%", _PRODUCT),
}
# Where kbuild is installed must not show in what it generates.
_OWN_FILES = str(TEMPLATES_DIR)
_line_directive = cache(line_directive)


def print_program(program: Program, instance: Instance, dialect: Dialect) -> Emitted:
    """The text may be joined with others: its prelude is guarded, and its other names are unique."""
    printer = CPrinter(program, instance, dialect)
    definitions = []
    for entry in program.entries:
        with printer.definition(entry.name) as lines:
            dialect.entry(printer, entry)
        definitions.append("\n".join(lines))
    prelude = [render_piece(FRAME, "guarded", piece) for piece in printer.pieces.items()]
    text = "\n\n".join([f"// {comment(instance.debug_name)}", *prelude, *printer.declarations, *definitions])
    return Emitted(text + "\n", program.plan, tuple(map(printer.describe, program.entries)), shareable=True)


def _is_worth_a_mark(stmt: ir.Stmt) -> bool:
    """Whether a compiler or a profiler may have something to say of its line. Loops mark themselves."""
    if isinstance(stmt, ir.Declare):
        return stmt.value is not None and not isinstance(build.uncast(stmt.value), ir.Const)
    if isinstance(stmt, ir.If):
        return stmt.condition != build.TRUE
    return not isinstance(stmt, (ir.Loop, ir.Parallel, ir.Break))


class CPrinter(Printer):
    def __init__(self, program: Program, instance: Instance, dialect: Dialect) -> None:
        super().__init__(dialect.is_reserved)
        self.program = program
        self.instance = instance
        self.dialect = dialect
        self.types = dialect.types
        self.fences_global = False
        self._marked: tuple[str, int] | None = None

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

    def parameters(self, entry: Entry) -> list[str]:
        """Names the parameters, and gives their declarations."""
        # A compiler may move accesses through a restrict pointer across a barrier.
        is_alone = not (self.instance.in_place or entry.fences_global) and self.dialect.may_restrict(entry)
        restrict = f"{self.dialect.restrict} " if is_alone else ""
        declarations = []
        for var, param in zip(self.program.params, self.program.plan.params, strict=True):
            if param.kind == "scalar":
                declarations.append(f"const {self.types[var.type]} {self.name(var)}")
                continue
            const = "const " if param.kind == "read" else ""
            declarations.append(
                f"{self.dialect.pointer_qualifiers}{const}{self._type(var)} *{restrict}{self.name(var)}"
            )
        return declarations

    def entry_body(self, entry: Entry) -> None:
        self.fences_global = entry.fences_global
        self.use.add(entry.body)
        with self.scope():
            self.dialect.declare_shared(self, entry)
            self.block(entry.body)

    def shared_variables(self, entry: Entry) -> None:
        # Only arrays that have vector accesses are aligned for them, so that no other is padded.
        aligned = {var for var, _ in effects.vector_accesses(entry.body if entry.shared else ())}
        for var in entry.shared:
            alignment = f" __attribute__((aligned({MAX_VECTOR_BYTES})))" if var in aligned else ""
            self.line(f"{self.dialect.shared_qualifiers}{self._declarator(var)}{alignment};")

    def function(self, function: ir.Function, name: str) -> None:
        outer = self._marked
        parameters = ", ".join(f"const {self._declarator(var)}" for var in function.params) or "void"
        self.mark(function.span, always=True)
        qualifiers = self.dialect.function_qualifiers(function)
        self.line(f"{qualifiers} {self.types[function.type]} {name}({parameters}) {{")
        self.nested(function.body)
        self.line("}")
        self._marked = outer

    def table(self, var: ir.Var) -> str:
        head = f"{self.dialect.table_qualifiers} {self.types[var.type]} {self.names[var]}[{len(var.table)}]"
        return f"{head} = {{{rows_of([self._constant(ir.Const(value, var.type)) for value in var.table])}}};"

    def formula(self, make: Callable[..., ir.Expr], **types: ir.Type) -> str:
        """An expression over variables with the given names, for a piece of the prelude."""
        variables = [ir.Var(name, type) for name, type in types.items()]
        self.names.update({var: var.name for var in variables})
        return self.expr(make(*map(build.load, variables)))

    def _type(self, var: ir.Var) -> str:
        if var.type.lanes > 1:
            return self.dialect.vector_type(self, var.type)
        return f"volatile {self.types[var.type]}" if var.volatile else self.types[var.type]

    def _declarator(self, var: ir.Var) -> str:
        return f"{self._type(var)} {self.name(var)}" + ("" if var.count is None else f"[{max(1, var.count)}]")

    def block(self, body: list[ir.Stmt]) -> None:
        for stmt, start in self.use.with_headers(body):
            if _is_worth_a_mark(stmt):
                self.mark(stmt.span)
            match stmt:
                case ir.Store():
                    self.line(f"{self._store(stmt)};")
                case ir.Declare() if stmt.var.space != "constant":
                    self.line(f"{self._declaration(stmt)};")
                case ir.If():
                    self.branch(stmt)
                case ir.Loop():
                    self._loop(stmt, start)
                case ir.Parallel():
                    self._counted_loop(stmt)
                case ir.Atomic():
                    self.line(f"{self.dialect.atomic(self, stmt)};")
                case ir.Barrier():
                    self.line(f"{self.dialect.barrier(self.fences_global)};")
                case ir.Break():
                    self.line("break;")
                case ir.Return():
                    self.line(f"return {self.expr(stmt.value)};")

    def _declaration(self, stmt: ir.Declare) -> str:
        if stmt.value is None:
            # Compilers mishandle a scalar that only some threads have set before a barrier, though only those
            # read it. NVRTC reuses it for an equal expression in all threads, and Intel's runtime crashes.
            return self._declarator(stmt.var) + " = 0" * (stmt.var.count is None)
        const = "" if stmt.var in self.use.stored else "const "
        return f"{const}{self._declarator(stmt.var)} = {self.expr(stmt.value)}"

    def _store(self, store: ir.Store) -> str:
        if store.index and effects.is_vector_store(store):
            place = self.dialect.vector_place(self, store.var, store.index, store.value.type, "")
            return f"{place} = {self.expr(store.value)}"
        place = self.place(store.var, store.index)
        if not store.var.volatile and (update := updates_in_place(store)):
            if update.op in "+-" and update.type.is_integer and update.right == ir.Const(1, update.type):
                return f"{update.op * 2}{place}"
            return f"{place} {update.op}= {self.expr(update.right)}"
        return f"{place} = {self.expr(store.value)}"

    def condition(self, test: ir.Expr) -> str:
        return f"({self.expr(test)})"

    def _loop(self, loop: ir.Loop, start: ir.Declare | None) -> None:
        with self.scope(indents=False):
            first = self._declaration(start) if start else ""
            condition = "" if loop.condition == build.TRUE else self.expr(loop.condition)
            step = ", ".join(map(self._store, loop.step))
            pragma = self.dialect.unroll(loop.unroll) if loop.unroll is not None and condition else None
            header = (
                f"while ({condition})" if condition and not step else f"for ({first}; {condition}; {step})"
            )
            self._repeat(pragma, header, loop)

    def _counted_loop(self, loop: ir.Parallel) -> None:
        count = self.expr(build.cast(loop.count, loop.index.type), _SUM)
        pragma = None
        if loop.simd is not None:
            pragma = "#pragma omp simd" + "".join(
                f" reduction({op}: {self.names[var]})" for op, var in loop.simd
            )
        with self.scope(indents=False):
            type, index = self.types[loop.index.type], self.name(loop.index)
            self._repeat(pragma, f"for ({type} {index} = 0; {index} < {count}; ++{index})", loop)

    def _repeat(self, pragma: str | None, header: str, loop: ir.Loop | ir.Parallel) -> None:
        self.mark(loop.span, lines_before=1 if pragma else 0)
        if pragma:
            self.line(pragma)
        self.line(f"{header} {{")
        self.nested(loop.body)
        self.line("}")

    def place(self, var: ir.Var, index: ir.Expr | None) -> str:
        name = self.variable(var)
        return name if index is None else f"{name}[{self.expr(index)}]"

    def address(self, var: ir.Var, index: ir.Expr | None) -> str:
        address = f"&{self.place(var, index)}"
        return f"({self.types[var.type]} *){address}" if var.volatile else address

    def expr(self, expr: ir.Expr, context: int = _CHOICE) -> str:
        """In parentheses if it binds less tightly than `context`."""
        if isinstance(expr, ir.Load):
            if expr.index and expr.type != expr.var.type:
                return self.dialect.vector_place(self, expr.var, expr.index, expr.type, "const ")
            return self.place(expr.var, expr.index)
        text, level = self._operation(expr)
        return f"({text})" if level < context else text

    def operand(self, expr: ir.Expr) -> str:
        """In a form that may follow a cast."""
        return self.expr(expr, _PREFIX)

    def _operation(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Binary():
                return self._binary(expr)
            case ir.Const():
                text = self._constant(expr)
                return text, _PREFIX if text[0] == "-" else _ATOM
            case ir.Cast() if expr.type.is_narrow_float or expr.operand.type.is_narrow_float:
                return self.dialect.convert_float(
                    self, self.expr(expr.operand), expr.operand.type, expr.type
                ), _ATOM
            case ir.Cast():
                return f"({self.types[expr.type]}){self.operand(expr.operand)}", _PREFIX
            case ir.Unary():
                return expr.op + self.expr(expr.operand, _ATOM), _PREFIX
            case ir.Select():
                return "{} ? {} : {}".format(
                    *(self.expr(part, _LOOSE) for part in walk.operands(expr))
                ), _CHOICE
            case ir.Builtin(name="bitcast", args=[value]):
                return self.dialect.bitcast(self, self.expr(value), value.type, expr.type), _ATOM
            case ir.Builtin():
                return self.dialect.builtin(self, expr, [self.expr(arg) for arg in expr.args]), _ATOM
            case ir.Pack():
                return self.dialect.pack(self, expr), _PREFIX
            case ir.Lane():
                return self.dialect.lane(self.expr(expr.operand), expr.operand.type, expr.lane), _PREFIX
        assert isinstance(expr, ir.Call)
        return f"{self.callee(expr.function)}({', '.join(map(self.expr, expr.args))})", _ATOM

    def _binary(self, expr: ir.Binary) -> tuple[str, int]:
        """Levels are coarser than C's, so the operators whose order few remember get parentheses."""
        level = _LEVELS[expr.op]
        continues = level >= _SUM or (
            level == _LOOSE and isinstance(expr.left, ir.Binary) and expr.left.op == expr.op
        )
        tighter = _PRODUCT if level == _COMPARISON and expr.op not in build.COMPARISONS else level + 1
        left, right = self.expr(expr.left, level if continues else tighter), self.expr(expr.right, tighter)
        return f"{left} {expr.op} {right}", level

    def _constant(self, constant: ir.Const) -> str:
        value, type = constant.value, constant.type
        suffix = self.dialect.literal_suffixes.get(type, "")
        if type.is_narrow_float:
            return f"0x{int(type.to_storage(value)):0{type.bits // 4}x}"
        if type.is_float:
            if math.isfinite(value):
                return decimal(value, type) + suffix
            return self.dialect.non_finite(value, type)
        # C reads `-2147483648` as the negation of a number that is too large for the type.
        if type in (ir.I32, ir.I64) and value == type.limits[0]:
            return f"({value + 1}{suffix} - 1)"
        return f"{int(value)}{suffix}"
