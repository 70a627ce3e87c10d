"""Converts f16 a vector at a time, for a machine whose compiler does not when it vectorises a loop.

A local f16 vector that only carries values between memory and a loop over its lanes is held as f32, and its
load or store converts. That instruction keeps the @inner loop from vectorising, so the loop over the lanes is
left rolled, to be vectorised instead.
"""

from collections import Counter
from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.context import Context


def convert_half_vectors(launch: ir.Launch, context: Context) -> ir.Launch:
    """An f16 vector that only carries values to or from a loop over its lanes is held as f32."""
    floats = {var: replace(var, type=ir.F32) for var in _carriers(launch.body, context.machine.f16_lanes)}
    if not floats:
        return launch
    held = set(floats.values())

    def load(node: ir.Expr) -> ir.Expr:
        """A cast around a load that has become f32 folds away."""
        if isinstance(node, ir.Load) and node.var in floats:
            return ir.Load(floats[node.var], node.index, ir.F32)
        return node

    def finish(stmt: ir.Stmt) -> ir.Stmt:
        match stmt:
            case ir.Declare(var) if var in floats:
                return replace(stmt, var=floats[var])
            case ir.Store(var, _, ir.Cast(value)) if var in floats:
                return replace(stmt, var=floats[var], value=value)
            case ir.Store(var, _, value) if effects.is_vector_store(stmt):
                var = floats.get(var, var)
                return replace(stmt, var=var, value=build.cast(value, var.type.vector(value.type.lanes)))
            case ir.Parallel() if held & effects.mentioned([stmt]):
                return replace(stmt, simd=None)
            case ir.Loop() if _is_innermost_loop(stmt) and held & effects.mentioned([stmt]):
                return replace(stmt, unroll=1)
        return stmt

    return replace(launch, body=rewrite.everywhere(launch.body, load, finish))


def _whole_vector(stmt: ir.Stmt, lanes: int) -> ir.Var | None:
    """The local array that holds every lane of an f16 vector on its way from or to memory."""
    if not isinstance(stmt, ir.Store) or stmt.var.type != ir.F16 or stmt.value.type.lanes % lanes:
        return None
    holder: ir.Var | None
    if isinstance(stmt.value, ir.Load):
        holder, memory, index = stmt.var, stmt.value.var, stmt.value.index
    else:
        holders = {lane.var if isinstance(lane, ir.Load) else None for lane in walk.operands(stmt.value)}
        holder, memory, index = holders.pop() if len(holders) == 1 else None, stmt.var, stmt.index
    if holder is None or holder.space != "private" or holder.volatile or memory.volatile:
        return None
    return None if effects.reads(index, {holder}) or memory.space not in ir.MEMORY else holder


def _lane_read(expr: ir.Expr) -> ir.Var | None:
    """The array, if this converts one of its elements at an index that varies."""
    if isinstance(expr, ir.Cast) and isinstance(expr.operand, ir.Load):
        return None if isinstance(expr.operand.index, ir.Const) else expr.operand.var
    return None


def _is_innermost_loop(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Loop) and not walk.contains(stmt.body, (ir.Loop, ir.Parallel))


def _updates_a_scalar(loop: ir.Stmt) -> bool:
    return any(var.space == "private" and var.count is None for var in effects.escaping(walk.blocks(loop)[0]))


def _uses(stmt: ir.Stmt, lanes: int) -> list[tuple[ir.Var, str]]:
    """How a statement uses each variable: `loaded` or `stored` whole, `read` or `set` by lane, or `other`."""
    nodes = list(walk.subexpressions(*walk.own_expressions(stmt)))
    found = [(var, "read") for var in filter(None, map(_lane_read, nodes))]
    other_reads = Counter(node.var for node in nodes if isinstance(node, ir.Load))
    other_reads.subtract(var for var, _ in found)
    whole = _whole_vector(stmt, lanes)
    if whole and isinstance(stmt, ir.Store) and whole is not stmt.var:
        other_reads[whole] -= stmt.value.type.lanes
        found.append((whole, "stored"))
    elif whole:
        found.append((whole, "loaded"))
    elif isinstance(stmt, ir.Store) and isinstance(stmt.value, ir.Cast):
        found.append((stmt.var, "other" if isinstance(stmt.index, ir.Const) else "set"))
    else:
        found += [(var, "other") for var in effects.targets(stmt)]
    if _is_innermost_loop(stmt) and _updates_a_scalar(stmt):
        # The compiler may not reorder a sum over the lanes, but it may one over the @inner loop.
        found += [(var, "other") for var in effects.mentioned([stmt])]
    return found + [(var, "other") for var, count in other_reads.items() if count]


def _carriers(body: list[ir.Stmt], lanes: int) -> set[ir.Var]:
    """Vectors that are only loaded whole and read by lane, or only set by lane and stored whole.

    One that is set and then read by lane is not among them: its value must be rounded in between.
    """
    statements = walk.statements(body)
    uses: dict[ir.Var, set[str]] = {
        var: set() for var in filter(None, (_whole_vector(stmt, lanes) for stmt in statements))
    }
    if not uses:
        return set()
    for stmt in statements:
        for var, use in _uses(stmt, lanes):
            if var in uses:
                uses[var].add(use)
    return {var for var, kinds in uses.items() if kinds in ({"loaded", "read"}, {"set", "stored"})}
