"""Converts f16 vectors with x86's F16C instructions, eight lanes at a time.

C compilers do not use these when they vectorise a loop. So a local f16 vector that only carries values
between memory and a loop over its lanes is held as f32, and its wide access converts. The instruction keeps
the @inner loop from vectorising, so the loop over the lanes is left rolled, to be vectorised instead.
"""

from collections import Counter
from dataclasses import replace

from kbuild.backends.cfamily.printer import CPrinter
from kbuild.okl import ir, walk
from kbuild.okl.lower import edits

LANES = 8
ARCHS = ("x86-64-v3", "x86-64-v4")

Wide = ir.WideLoad | ir.WideStore


def hold_as_floats(body: list[ir.Stmt]) -> list[ir.Stmt]:
    """Afterwards, `converts` is true of some wide accesses, and only `print_access` can print those."""
    floats = {var: replace(var, type="f32") for var in _carriers(body)}
    return _Rewriter(floats).block(body) if floats else body


def converts(access: Wide) -> bool:
    return _lanes(access)[0].type != access.var.type


def print_access(printer: CPrinter, access: Wide) -> None:
    prelude = printer.dialect.prelude
    vector = printer.piece(prelude, "f32x8")
    for start in range(0, edits.width(access), LANES):
        address = printer.address(access.var, access.index) + (f" + {start}" if start else "")
        lanes = [printer.expr(lane) for lane in _lanes(access)[start : start + LANES]]
        if isinstance(access, ir.WideStore):
            store = printer.piece(prelude, "store_f16x8", vector)
            printer.line(f"{store}({address}, ({vector}){{{', '.join(lanes)}}});")
            continue
        loaded = printer.own_name("kb_wide")
        printer.line(f"const {vector} {loaded} = {printer.piece(prelude, 'load_f16x8', vector)}({address});")
        for number, lane in enumerate(lanes):
            printer.line(f"{lane} = {loaded}[{number}];")


def _lanes(access: Wide) -> tuple[ir.Expr, ...]:
    return access.places if isinstance(access, ir.WideLoad) else access.values


def _whole_vector(stmt: ir.Stmt) -> ir.Var | None:
    """The local array that holds every lane of a wide f16 access, if F16C can do that access."""
    if not isinstance(stmt, Wide) or stmt.var.type != "f16" or edits.width(stmt) % LANES:
        return None
    holders = {lane.var if isinstance(lane, ir.Load) else None for lane in _lanes(stmt)}
    holder = holders.pop()
    if holders or holder is None or holder.space != "private" or holder.volatile or stmt.var.volatile:
        return None
    return None if edits.reads(stmt.index, {holder}) or stmt.var.space not in edits.MEMORY else holder


def _lane_read(expr: ir.Expr) -> ir.Var | None:
    """The array, if this converts one of its elements at an index that varies."""
    if isinstance(expr, ir.Cast) and isinstance(expr.operand, ir.Load):
        return None if isinstance(expr.operand.index, ir.Const) else expr.operand.var
    return None


def _is_innermost_loop(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Loop) and not edits.contains(stmt.body, (ir.Loop, ir.Parallel))


def _updates_a_scalar(loop: ir.Stmt) -> bool:
    return any(var.space == "private" and var.count is None for var in edits.escaping(walk.blocks(loop)[0]))


def _uses(stmt: ir.Stmt) -> list[tuple[ir.Var, str]]:
    """How a statement uses each variable: `loaded` or `stored` whole, `read` or `set` by lane, or `other`."""
    nodes = list(walk.subexpressions(*walk.own_expressions(stmt)))
    found = [(var, "read") for var in filter(None, map(_lane_read, nodes))]
    other_reads = Counter(node.var for node in nodes if isinstance(node, ir.Load))
    other_reads.subtract(var for var, _ in found)
    whole = _whole_vector(stmt)
    if whole and isinstance(stmt, ir.WideStore):
        other_reads[whole] -= edits.width(stmt)
        found.append((whole, "stored"))
    elif whole:
        found.append((whole, "loaded"))
    elif isinstance(stmt, ir.Store) and isinstance(stmt.value, ir.Cast):
        found.append((stmt.var, "other" if isinstance(stmt.index, ir.Const) else "set"))
    else:
        found += [(var, "other") for var in walk.targets(stmt)]
    if isinstance(stmt, Wide):
        found.append((stmt.var, "other"))
    if _is_innermost_loop(stmt) and _updates_a_scalar(stmt):
        # The compiler may not reorder a sum over the lanes, but it may one over the @inner loop.
        found += [(var, "other") for var in edits.mentioned([stmt])]
    return found + [(var, "other") for var, count in other_reads.items() if count]


def _carriers(body: list[ir.Stmt]) -> set[ir.Var]:
    """Vectors that are only loaded whole and read by lane, or only set by lane and stored whole.

    One that is set and then read by lane is not among them: its value must be rounded in between.
    """
    statements = list(walk.statements(body))
    uses: dict[ir.Var, set[str]] = {var: set() for var in filter(None, map(_whole_vector, statements))}
    if not uses:
        return set()
    for stmt in statements:
        for var, use in _uses(stmt):
            if var in uses:
                uses[var].add(use)
    return {var for var, kinds in uses.items() if kinds in ({"loaded", "read"}, {"set", "stored"})}


class _Rewriter:
    def __init__(self, floats: dict[ir.Var, ir.Var]) -> None:
        self.floats = floats

    def block(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        return [self._statement(stmt) for stmt in body]

    def _statement(self, old: ir.Stmt) -> ir.Stmt:
        stmt = walk.map_blocks(walk.map_own(old, lambda expr: walk.rewrite(expr, self._node)), self.block)
        match stmt:
            case ir.Declare() if stmt.var in self.floats:
                return replace(stmt, var=self.floats[stmt.var])
            case ir.Store(value=ir.Cast(operand=value)) if stmt.var in self.floats:
                return replace(stmt, var=self.floats[stmt.var], value=value)
            case ir.WideLoad():
                return replace(stmt, places=tuple(map(self._place, stmt.places)))
            case ir.Parallel() if self._is_affected(old):
                return replace(stmt, simd=None)
            case ir.Loop() if _is_innermost_loop(old) and self._is_affected(old):
                return replace(stmt, unroll=1)
        return stmt

    def _is_affected(self, stmt: ir.Stmt) -> bool:
        return not self.floats.keys().isdisjoint(edits.mentioned([stmt]))

    def _place(self, load: ir.Load) -> ir.Load:
        return ir.Load(self.floats[load.var], load.index, "f32") if load.var in self.floats else load

    def _node(self, node: ir.Expr) -> ir.Expr:
        """A cast around a load that has become f32 folds away."""
        return self._place(node) if isinstance(node, ir.Load) else node
