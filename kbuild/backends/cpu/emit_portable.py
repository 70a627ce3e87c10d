"""Portable source as C11: groups share out over the cores, and @inner loops fill vector lanes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from kbuild.backends.cfamily.dialect import OPERATION_NAMES, TYPES, Dialect
from kbuild.backends.cfamily.printer import CPrinter, print_program
from kbuild.backends.cpu import wide_halves
from kbuild.backends.emitting import Emitted
from kbuild.core.instance import Instance
from kbuild.okl import build, ir, walk
from kbuild.okl.program import Entry, Machine, Program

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

_MACHINE = Machine(
    emulated=frozenset((name, "f32") for name in ("exp", "log", "tanh", "erf", "sin", "cos")),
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
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    if arch in wide_halves.ARCHS and any(var.type == "f16" for var in program.params):
        entries = (replace(entry, body=wide_halves.hold_as_floats(entry.body)) for entry in program.entries)
        program = replace(program, entries=tuple(entries))
    return print_program(program, instance, CpuDialect())


class CpuDialect(Dialect):
    prelude = "c/prelude.j2"
    types: ClassVar = {**TYPES, "bool": "_Bool"}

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
        suffix = "f" if type == "f32" else ""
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
        if type == "bool":
            return f"(__builtin_{name}({listed}) != 0)"
        return f"__builtin_{name}{suffix}({listed})"

    def barrier(self, fences_global: bool) -> str:
        raise AssertionError("a serial machine's program has no barriers")

    def unroll(self, count: int) -> str | None:
        return f"#pragma GCC unroll {min(count or FULL_UNROLL, MAX_UNROLL)}"

    def wide_access(self, printer: CPrinter, stmt: ir.WideLoad | ir.WideStore) -> None:
        if wide_halves.converts(stmt):
            wide_halves.print_access(printer, stmt)
        else:
            super().wide_access(printer, stmt)

    def atomic(self, printer: CPrinter, stmt: ir.Atomic) -> str:
        if stmt.op in ("+", "-", "&", "|", "^") and {stmt.var.type, stmt.value.type} <= build.INTEGERS:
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
        if isinstance(end, ir.Const) and end.type in build.INTEGERS:
            turns = max(1, int(end.value))
        inside = [_statements_run(block) for block in walk.blocks(stmt)]
        total += 1 + turns * (min(inside) if isinstance(stmt, ir.If) and stmt.otherwise else sum(inside))
    return total
