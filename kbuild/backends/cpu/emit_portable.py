"""Portable source as C11: groups share out over the cores, and @inner loops fill vector lanes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.dialect import OPERATION_NAMES, TYPES, Dialect
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.emitting import Emitted
from kbuild.core.instance import Instance
from kbuild.ir import walk
from kbuild.ir.program import Entry, Machine, Program

# Waking the other cores takes a few microseconds, as about this many statements do on one.
MIN_PARALLEL_STATEMENTS = 100_000
# What a loop is taken to run whose range is only known at run time.
ASSUMED_TURNS = 32
# Enough to turn a short vector's elements into registers, which the vectoriser needs.
FULL_UNROLL = 16
# gcc's limit is far higher, but it takes seconds to get near it.
MAX_UNROLL = 64
# A call stops a loop from vectorising, but inlining a deep tree of helpers multiplies their size.
MAX_INLINED_CALLEES = 6
F16C_LANES = 8
F16C_ARCHS = ("x86-64-v3", "x86-64-v4")

_MACHINE = Machine(
    emulated=frozenset((name, ir.F32) for name in ("exp", "log", "tanh", "erf", "sin", "cos")),
    serial=True,
    vectorise=True,
)
# The C library's fmin and fmax are calls, which stop a loop from vectorising.
_FORMULAS = {
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "abs": "a < 0 ? -a : a",
    "fmin": "((a < b) | (b != b)) ? a : b",
    "fmax": "((a > b) | (b != b)) ? a : b",
}


def machine(arch: str) -> Machine:
    return replace(_MACHINE, f16_lanes=F16C_LANES) if arch in F16C_ARCHS else _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    return print_program(program, instance, CpuDialect())


class CpuDialect(Dialect):
    prelude = "c/prelude.j2"
    types: ClassVar = {**TYPES, ir.BOOL: "_Bool"}

    def may_restrict(self, entry: Entry) -> bool:
        return True

    def function_qualifiers(self, function: ir.Function) -> str:
        is_small = len(walk.functions(function.body)) <= MAX_INLINED_CALLEES
        return "static inline __attribute__((always_inline))" if is_small else "static inline"

    def entry(self, printer: CPrinter, entry: Entry) -> None:
        """A group is a function of its own, because compilers heed `restrict` only on parameters."""
        assert entry.groups is not None
        parameters = printer.parameters(entry)
        group = f"kb_group_{entry.name}"
        printer.mark(entry.span, always=True)
        printer.line(f"static inline void {group}({', '.join(['const long long kb_group', *parameters])}) {{")
        printer.entry_body(entry)
        printer.line("}")
        printer.line("")
        printer.mark(entry.span)
        printer.line(f"void {entry.name}(const void *packed) {{")
        with printer.scope():
            variables = printer.program.params
            if variables:
                printer.line(f"const struct {{ {'; '.join(parameters)}; }} *const kb_args = packed;")
            names = {var: printer.names[var] for var in variables}
            printer.names.update({var: f"kb_args->{name}" for var, name in names.items()})
            few = MIN_PARALLEL_STATEMENTS // max(1, _statements_run(entry.body))
            printer.line(f"const long long kb_groups = {printer.expr(entry.groups)};")
            printer.line(f"#pragma omp parallel for schedule(static) if (kb_groups > {max(1, few)})")
            printer.line("for (long long kb_group = 0; kb_group < kb_groups; ++kb_group)")
            printer.line(f"  {group}({', '.join(['kb_group', *(printer.names[var] for var in variables)])});")
        printer.line("}")

    def builtin(self, printer: CPrinter, call: ir.Builtin, args: Sequence[str]) -> str:
        name, type, listed = call.name, call.type, ", ".join(args)
        suffix = "f" if type == ir.F32 else ""
        if name == "group_x":
            return "kb_group"
        if name in _FORMULAS:
            parameters = tuple("ab"[: len(args)])
            function = printer.piece(
                self.prelude, "function", self.types[type], parameters, _FORMULAS[name], name=f"{name}_{type}"
            )
            return f"{function}({listed})"
        if name == "rsqrt":
            return f"(1.0{suffix} / __builtin_sqrt{suffix}({listed}))"
        if type == ir.BOOL:
            return f"(__builtin_{name}({listed}) != 0)"
        return f"__builtin_{name}{suffix}({listed})"

    def barrier(self, fences_global: bool) -> str:
        raise AssertionError("a serial machine's program has no barriers")

    def unroll(self, count: int) -> str | None:
        return f"#pragma GCC unroll {min(count or FULL_UNROLL, MAX_UNROLL)}"

    def vector_type(self, printer: CPrinter, type: ir.Type) -> str:
        return printer.piece(
            self.prelude, "vector", self.types[type.element], type.size_bytes, name=type.name
        )

    def vector(self, vector_type: str, lanes: Sequence[str]) -> str:
        return f"({vector_type}){{{', '.join(lanes)}}}"

    def convert_float(self, printer: CPrinter, value: str, source: ir.Type, target: ir.Type) -> str:
        if source.lanes == 1:
            return super().convert_float(printer, value, source, target)
        types = self.vector_type(printer, source), self.vector_type(printer, target)
        return f"{printer.piece(self.prelude, f'{source}_to_{target}', *types)}({value})"

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        if stmt.op in ("+", "-", "&", "|", "^") and stmt.var.type.is_integer and stmt.value.type.is_integer:
            place, value = printer.address(stmt.var, stmt.index), printer.expr(stmt.value)
            return f"__atomic_fetch_{OPERATION_NAMES[stmt.op]}({place}, {value}, __ATOMIC_RELAXED)"
        return super().atomic(printer, stmt)


def _statements_run(body: list[ir.Stmt]) -> int:
    """A rough count of the statements that one run of the body executes."""
    total = 0
    for stmt in body:
        end = stmt.count if isinstance(stmt, ir.Parallel) else None
        if isinstance(stmt, ir.Loop):
            end = stmt.condition.right if isinstance(stmt.condition, ir.Binary) else stmt.condition
        turns = 1 if end is None else ASSUMED_TURNS
        if isinstance(end, ir.Const) and end.type.is_integer:
            turns = max(1, int(end.value))
        inside = [_statements_run(block) for block in walk.blocks(stmt)]
        total += 1 + turns * (min(inside) if isinstance(stmt, ir.If) and stmt.otherwise else sum(inside))
    return total
