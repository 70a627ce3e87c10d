"""Prints the lowered IR as C, or as a dialect of it."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache

from kbuild.backends.cfamily.dialect import Dialect
from kbuild.backends.emitting import Emitted
from kbuild.backends.framing import GENERATED, comment, line_directive
from kbuild.backends.printing import (
    OWN_PREFIX,
    Printer,
    decimal,
    legal_characters,
    render_piece,
    rows_of,
    updates_in_place,
)
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Span
from kbuild.core.instance import Instance
from kbuild.core.templates import TEMPLATES_DIR
from kbuild.okl import build, ir, walk
from kbuild.okl.lower import edits
from kbuild.okl.program import Entry, Program

FRAME = "c/frame.j2"
HALVES = ("f16", "bf16")
# What the widest access needs. Only arrays that have wide accesses get it, so that no other is padded.
WIDE_ALIGNMENT_BYTES = 16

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

    def mark(self, span: Span, *, always: bool = False) -> None:
        """Says that the next line comes from this place, unless counting lines already gives that."""
        if span.file.startswith(_OWN_FILES):
            span = replace(span, file=f"{GENERATED}{span.file.removeprefix(_OWN_FILES)}")
        if always or self._marked != (span.file, span.line - len(self.lines)):
            is_same_file = not always and self._marked is not None and self._marked[0] == span.file
            self.lines.append(f"#line {span.line}" if is_same_file else _line_directive(span.file, span.line))
            self._marked = span.file, span.line - len(self.lines)

    def parameters(self, entry: Entry) -> list[str]:
        """Names the parameters, and gives their declarations."""
        declarations = []
        for var, param in zip(self.program.params, self.program.plan.params, strict=True):
            if param.kind == "scalar":
                declarations.append(f"const {self.types[var.type]} {self.name(var)}")
                continue
            # A compiler may move accesses through a restrict pointer across a barrier.
            is_alone = not (self.instance.in_place or (param.kind == "write" and entry.fences_global))
            restrict = f"{self.dialect.restrict} " if is_alone else ""
            const = "const " if param.kind == "read" else ""
            declarations.append(
                f"{self.dialect.pointer_qualifiers}{const}{self._type(var)} *{restrict}{self.name(var)}"
            )
        return declarations

    def entry_body(self, entry: Entry) -> None:
        self.fences_global = entry.fences_global
        with self.scope():
            self.dialect.declare_shared(self, entry)
            self.block(entry.body)

    def shared_variables(self, entry: Entry) -> None:
        wide = (ir.WideLoad, ir.WideStore)
        aligned = entry.shared and {
            stmt.var for stmt in walk.statements(entry.body) if isinstance(stmt, wide)
        }
        for var in entry.shared:
            alignment = f" __attribute__((aligned({WIDE_ALIGNMENT_BYTES})))" if var in aligned else ""
            self.line(f"{self.dialect.shared_qualifiers}{self._declarator(var)}{alignment};")

    def function(self, function: ir.Function, name: str) -> None:
        outer = self._marked
        parameters = ", ".join(f"const {self._declarator(var)}" for var in function.params) or "void"
        self.mark(function.span, always=True)
        qualifiers = self.dialect.function_qualifiers(function)
        self.line(f"{qualifiers} {self.types[function.type]} {name}({parameters}) {{")
        self._nested(function.body)
        self.line("}")
        self._marked = outer

    def table(self, var: ir.Var) -> str:
        head = f"{self.dialect.table_qualifiers} {self.types[var.type]} {self.names[var]}[{len(var.table)}]"
        return f"{head} = {{{rows_of([self._constant(ir.Const(value, var.type)) for value in var.table])}}};"

    def formula(self, make: Callable[..., ir.Expr], **types: str) -> str:
        """An expression over variables with the given names, for a piece of the prelude."""
        variables = [ir.Var(name, type) for name, type in types.items()]
        self.names.update({var: var.name for var in variables})
        return self.expr(make(*map(edits.value_of, variables)))

    def _type(self, var: ir.Var) -> str:
        return f"volatile {self.types[var.type]}" if var.volatile else self.types[var.type]

    def _declarator(self, var: ir.Var) -> str:
        return f"{self._type(var)} {self.name(var)}" + ("" if var.count is None else f"[{max(1, var.count)}]")

    def block(self, body: list[ir.Stmt]) -> None:
        for stmt in body:
            match stmt:
                case ir.Store():
                    self.line(f"{self._store(stmt)};")
                case ir.Declare() if stmt.var.space != "constant":
                    declarator = self._declarator(stmt.var)
                    self.line(
                        f"{declarator};" if stmt.value is None else f"{declarator} = {self.expr(stmt.value)};"
                    )
                case ir.If():
                    self._branch(stmt)
                case ir.Loop():
                    self._loop(stmt)
                case ir.Parallel():
                    self._counted_loop(stmt)
                case ir.WideLoad() | ir.WideStore():
                    self.dialect.wide_access(self, stmt)
                case ir.Atomic():
                    self.line(f"{self.dialect.atomic(self, stmt)};")
                case ir.Barrier():
                    self.line(f"{self.dialect.barrier(self.fences_global)};")
                case ir.Break():
                    self.line("break;")
                case ir.Return():
                    self.line(f"return {self.expr(stmt.value)};")

    def _nested(self, body: list[ir.Stmt]) -> None:
        with self.scope():
            self.block(body)

    def _store(self, store: ir.Store) -> str:
        place = self.place(store.var, store.index)
        if not store.var.volatile and (update := updates_in_place(store)):
            return f"{place} {update.op}= {self.expr(update.right)}"
        return f"{place} = {self.expr(store.value)}"

    def _branch(self, branch: ir.If) -> None:
        if branch.condition == build.TRUE:
            self.mark(branch.span)
            self.line("{")
        else:
            self.line(f"if ({self.expr(branch.condition)}) {{")
        self._nested(branch.then)
        if branch.otherwise and branch.condition != build.TRUE:
            self.line("} else {")
            self._nested(branch.otherwise)
        self.line("}")

    def _loop(self, loop: ir.Loop) -> None:
        condition = "" if loop.condition == build.TRUE else self.expr(loop.condition)
        step = ", ".join(map(self._store, loop.step))
        self.mark(loop.span)
        if loop.unroll is not None and condition and (pragma := self.dialect.unroll(loop.unroll)):
            self.line(pragma)
        self.line(f"while ({condition}) {{" if condition and not step else f"for (; {condition}; {step}) {{")
        self._nested(loop.body)
        self.line("}")

    def _counted_loop(self, loop: ir.Parallel) -> None:
        count = self.expr(build.cast(loop.count, loop.index.type), _SUM)
        self.mark(loop.span)
        if loop.simd is not None:
            self.line(
                "#pragma omp simd" + "".join(f" reduction({op}: {self.names[var]})" for op, var in loop.simd)
            )
        start = len(self.lines)
        with self.scope():
            index = self.name(loop.index)
            self.block(loop.body)
        self.line(f"for ({self.types[loop.index.type]} {index} = 0; {index} < {count}; ++{index}) {{")
        self.lines.insert(start, self.lines.pop())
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
            return self.place(expr.var, expr.index)
        text, level = self._operation(expr)
        return f"({text})" if level < context else text

    def _operation(self, expr: ir.Expr) -> tuple[str, int]:
        match expr:
            case ir.Binary():
                return self._binary(expr)
            case ir.Const():
                text = self._constant(expr)
                return text, _PREFIX if text[0] == "-" else _ATOM
            case ir.Cast() if expr.type in HALVES or expr.operand.type in HALVES:
                return self.dialect.convert_half(
                    self, self.expr(expr.operand), expr.operand.type, expr.type
                ), _ATOM
            case ir.Cast():
                return f"({self.types[expr.type]}){self.expr(expr.operand, _PREFIX)}", _PREFIX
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
        if type in HALVES:
            return f"0x{int(DTYPES[type].to_storage(value)):04x}"
        if type in build.FLOATS:
            if math.isfinite(value):
                return decimal(value, type) + suffix
            return self.dialect.non_finite(value, type)
        # C reads `-2147483648` as the negation of a number that is too large for the type.
        if type in ("i32", "i64") and value == DTYPES[type].limits[0]:
            return f"({value + 1}{suffix} - 1)"
        return f"{int(value)}{suffix}"
