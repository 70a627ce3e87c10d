"""Portable source as C11: groups share out over the cores, and @inner loops fill vector lanes."""

from collections.abc import Sequence
from typing import ClassVar

from kbuild import ir
from kbuild.backends.cfamily.printer import OPERATION_NAMES, CPrinter
from kbuild.backends.cpu import host
from kbuild.backends.shared.text.c_names import C_TYPES
from kbuild.backends.shared.text.printing import ATOM, SUM
from kbuild.ir import build, walk
from kbuild.ir.program import INT32_MAX, Entry, Machine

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

_EMULATED = frozenset((name, ir.F32) for name in ("exp", "log", "tanh", "erf", "sin", "cos"))
# The C library's fmin and fmax are calls, which stop a loop from vectorising.
_FORMULAS = {
    "min": "a < b ? a : b",
    "max": "a > b ? a : b",
    "abs": "a < 0 ? -a : a",
    "fmin": "((a < b) | (b != b)) ? a : b",
    "fmax": "((a > b) | (b != b)) ? a : b",
}


def machine(arch: str) -> Machine:
    features = host.ARCHS.get(arch, host.BASELINE)
    return Machine(
        emulated=_EMULATED,
        serial=True,
        vectorise=True,
        f16_lanes=features.f16_lanes,
        max_threads=INT32_MAX,
        shared_bytes=host.MAX_SHARED_BYTES,
        simd_bytes=features.simd_bytes,
        vector_registers=features.vector_registers,
    )


class CpuPrinter(CPrinter):
    prelude = "c/prelude.j2"
    tiles = "c/tiles.j2"
    type_names: ClassVar = {**C_TYPES, "bool": "_Bool"}
    vector_literal = "({}){{{}}}"
    printf = "__builtin_printf"

    def may_restrict(self, entry: Entry) -> bool:
        return True

    def function_qualifiers(self, function: ir.Function) -> str:
        is_small = len(walk.functions(function.body)) <= MAX_INLINED_CALLEES
        return "static inline __attribute__((always_inline))" if is_small else "static inline"

    def entry(self, entry: Entry) -> None:
        """A group is a function of its own, because compilers heed `restrict` only on parameters."""
        assert entry.groups is not None
        parameters = self.parameters(entry)
        group = f"kb_group_{entry.name}"
        self.define_entry(f"static inline void {group}", ["const long long kb_group", *parameters], entry)
        self.line("")
        self.mark(entry.span)
        self.line(f"void {entry.name}(const void *packed) {{")
        with self.scope():
            variables = self.program.params
            if variables:
                self.line(f"const struct {{ {'; '.join(parameters)}; }} *const kb_args = packed;")
            names = {var: self.names[var] for var in variables}
            self.names.update({var: f"kb_args->{name}" for var, name in names.items()})
            few = MIN_PARALLEL_STATEMENTS // max(1, _statements_run(entry.body))
            self.line(f"const long long kb_groups = {self.expr(entry.groups)};")
            if not entry.is_ordered:
                self.line(f"#pragma omp parallel for schedule(static) if (kb_groups > {max(1, few)})")
            self.line("for (long long kb_group = 0; kb_group < kb_groups; ++kb_group)")
            self.line(f"  {group}({', '.join(['kb_group', *(self.names[var] for var in variables)])});")
        self.line("}")

    def operation(self, expr: ir.Expr) -> tuple[str, int]:
        if isinstance(expr, ir.Load) and expr.type == ir.BOOL and expr.var.space == "global":
            # gcc vectorises no loop that loads a _Bool.
            return f"(*(const unsigned char *){self.address(expr.var, expr.index)} != 0)", ATOM
        return super().operation(expr)

    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        name, type, listed = call.name, call.type, ", ".join(args)
        suffix = "f" if type == ir.F32 else ""
        if name == "group_x":
            return "kb_group"
        if name in _FORMULAS:
            parameters = tuple("ab"[: len(args)])
            function = self.piece(
                "function", self.type(type), parameters, _FORMULAS[name], name=f"{name}_{type}"
            )
            return f"{function}({listed})"
        if name == "rsqrt":
            return f"(1.0{suffix} / __builtin_sqrt{suffix}({listed}))"
        if type == ir.BOOL:
            return f"(__builtin_{name}({listed}) != 0)"
        return f"__builtin_{name}{suffix}({listed})"

    def barrier(self) -> str:
        raise AssertionError("a serial machine's program has no barriers")

    def parallel(self, loop: ir.Parallel) -> None:
        count = self.expr(build.cast(loop.count, loop.index.type), SUM)
        reductions = "".join(f" reduction({op}: {self.names[var]})" for op, var in loop.simd or ())
        pragma = None if loop.simd is None else f"#pragma omp simd{reductions}"
        with self.scope(indents=False):
            type, index = self.type(loop.index.type), self.name(loop.index)
            self.repeat(pragma, f"for ({type} {index} = 0; {index} < {count}; ++{index})", loop)

    def unroll(self, count: int) -> str:
        return f"#pragma GCC unroll {min(count or FULL_UNROLL, MAX_UNROLL)}"

    def vector_type(self, type: ir.Type) -> str:
        return self.piece("vector", self.type(type.element), type.size_bytes, name=type.name)

    def convert_float(self, value: str, source: ir.Type, target: ir.Type) -> str:
        if source.lanes == 1:
            return super().convert_float(value, source, target)
        types = self.vector_type(source), self.vector_type(target)
        return f"{self.piece(f'{source}_to_{target}', *types)}({value})"

    def print(self, stmt: ir.Print) -> None:
        """Into a pipe, C would hold the text back until the process exits."""
        super().print(stmt)
        self.line(f"{self.piece('flush')}();")

    def fetch_atomic(self, stmt: ir.Atomic) -> str | None:
        if stmt.op in ("+", "-", "&", "|", "^") and stmt.var.type.is_integer and stmt.value.type.is_integer:
            place, value = self.address(stmt.var, stmt.index), self.expr(stmt.value)
            return f"__atomic_fetch_{OPERATION_NAMES[stmt.op]}({place}, {value}, __ATOMIC_RELAXED)"
        return None


def _statements_run(body: list[ir.Stmt]) -> int:
    """A rough count of the statements that one run of the body executes."""
    total = 0
    for stmt in body:
        end = stmt.count if isinstance(stmt, ir.Parallel) else None
        if isinstance(stmt, ir.Loop):
            end = stmt.condition.right if isinstance(stmt.condition, ir.Binary) else stmt.condition
        turns = 1 if end is None else ASSUMED_TURNS
        if isinstance(end, ir.Builtin) and end.name == "min":
            end = end.args[1]
        if isinstance(end, ir.Const) and end.type.is_integer:
            turns = max(1, int(end.value))
        inside = [_statements_run(block) for block in walk.blocks(stmt)]
        total += 1 + turns * (min(inside) if isinstance(stmt, ir.If) and stmt.otherwise else sum(inside))
    return total


emit = CpuPrinter.emit
