"""Prints an instrumented program as C in which every access to an array goes through the shadow memory."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

from kbuild import ir
from kbuild.backends.cpu.emit_portable import CpuPrinter
from kbuild.backends.shared.text.printing import ATOM
from kbuild.core.errors import Span
from kbuild.core.installation import TEMPLATES_DIR
from kbuild.core.instance import Instance
from kbuild.core.records import frozen
from kbuild.ir.program import MAX_VECTOR_BYTES, Entry, Program
from kbuild.passes.barriers import is_leader_store
from kbuild.passes.races import kind_of
from kbuild.sanitize.instrument import EVENTS, Facts

Kind = Literal["read", "write", "update"]


@frozen
class Site:
    """One access in the source."""

    kind: Kind
    var: ir.Var
    span: Span
    lanes: int
    by_leader: bool
    operation: str
    """How it folds, if lowering made it atomic."""


class ShadowPrinter(CpuPrinter):
    def __init__(self, program: Program, instance: Instance, arch: str, facts: Facts) -> None:
        super().__init__(program, instance, arch)
        self.facts = facts
        self.sites: list[Site] = []
        self.arrays: dict[ir.Var, int] = {}
        self._span, self._by_leader = program.entries[0].span, False

    def tables(self) -> list[str]:
        """What goes before the program's own text, once that is printed."""
        operations = list(dict.fromkeys(["", *(site.operation for site in self.sites)]))

        def site_row(site: Site) -> tuple[int, ...]:
            var = site.var
            widest = MAX_VECTOR_BYTES // var.type.size_bytes if var.space in ir.MEMORY else 1
            harmless = self.facts.stale_reads if site.kind == "read" else self.facts.settled
            is_settled = (site.span, var.name) in harmless
            place = self.arrays[var], site.lanes, min(site.lanes, widest)
            return *place, site.by_leader, is_settled, operations.index(site.operation)

        def array_row(var: ir.Var) -> tuple[int, ...]:
            count = len(var.table) or (1 if var.count is None else var.count)
            return count, var.type.size_bytes, var.space == "shared"

        def table(head: str, rows: Sequence[tuple[int, ...]]) -> str:
            lines = "".join(f"  {{{', '.join(str(int(value)) for value in row)}}},\n" for row in rows)
            return f"{head}[] = {{\n{lines}  {{0}}}};"

        return [
            (TEMPLATES_DIR / "sanitize/shadow.c").read_text(encoding="utf-8"),
            table("const kb_site kb_sites", list(map(site_row, self.sites))),
            table("kb_array kb_arrays", list(map(array_row, self.arrays))),
        ]

    def _array(self, var: ir.Var) -> int:
        return self.arrays.setdefault(var, len(self.arrays))

    def _access(
        self, kind: Kind, var: ir.Var, index: ir.Expr | None, type: ir.Type, value: str = "0", fold: str = ""
    ) -> str:
        """A call that checks an access and gives its address. It makes a store itself."""
        start, at = (self.variable(var), self.expr(index)) if index else (f"&{self.variable(var)}", "0")
        self._array(var)
        self.sites.append(Site(kind, var, self._span, type.lanes // var.type.lanes, self._by_leader, fold))
        return f"kb_at(KB_{kind.upper()}, {len(self.sites) - 1}, (const void *){start}, {at}, {value})"

    def entry(self, entry: Entry) -> None:
        inner = f"kb_all_{entry.name}"
        super().entry(replace(entry, name=inner))
        self.line(f"void {entry.name}(const void *packed) {{")
        self.line(f"  kb_launch({self.facts.grids[entry.name]});")
        self.line(f"  if (!__builtin_setjmp(kb_way_out)) {inner}(packed);")
        self.line("}")

    def may_restrict(self, entry: Entry) -> bool:
        return False

    def vector_type(self, type: ir.Type) -> str:
        """Vectors are left whole, so that their alignment is checked, and C has none of bools."""
        return super().vector_type(ir.U8.vector(type.lanes) if type.element == ir.BOOL else type)

    def unroll(self, count: int) -> str:
        return ""

    def locate(self, stmt: ir.Stmt) -> None:
        self._span, self._by_leader = stmt.span, is_leader_store(stmt)

    def function(self, function: ir.Function, name: str) -> None:
        outer = self._span, self._by_leader
        super().function(function, name)
        self._span, self._by_leader = outer

    def builtin(self, call: ir.Builtin, args: Sequence[str]) -> str:
        return f"kb_{call.name}({', '.join(args)})" if call.name in EVENTS else super().builtin(call, args)

    def declaration(self, stmt: ir.Declare) -> str:
        text = super().declaration(stmt)
        return f"{text}; kb_declare({self._array(stmt.var)})" if stmt.var.space == "shared" else text

    def operation(self, expr: ir.Expr) -> tuple[str, int]:
        if isinstance(expr, ir.Load) and _is_watched(expr):
            address = self._access("read", expr.var, expr.index, expr.type)
            return f"(*(const {self.type(expr.type)} *){address})", ATOM
        return super().operation(expr)

    def _store(self, store: ir.Store) -> str:
        self.locate(store)
        if not _is_watched(store):
            return f"{self.variable(store.var)} = {self.expr(store.value)}"
        value = f"({self.type(store.value.type)}[]){{{self.expr(store.value)}}}"
        return self._access("write", store.var, store.index, store.value.type, value)

    def atomic(self, stmt: ir.Atomic) -> None:
        # The steps of one settled update, such as `y = y && c`, are of different kinds and yet commute.
        is_vouched = (
            stmt.span in self.facts.stated_atomics or (stmt.span, stmt.var.name) in self.facts.settled
        )
        address = self._access(
            "update", stmt.var, stmt.index, stmt.var.type, fold=kind_of([stmt]) * (not is_vouched)
        )
        self.keep_old(stmt, f"{self.atomic_piece(stmt, '')}({address}, {self.atomic_operands(stmt)})")

    def print(self, stmt: ir.Print) -> None:
        """Only what it reads is of interest."""
        for arg in stmt.args:
            self.line(f"(void){self.operand(arg)};")


def _is_watched(access: ir.Load | ir.Store) -> bool:
    return access.index is not None or access.var.space == "shared"
