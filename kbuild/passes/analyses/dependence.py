"""Which variables depend on others, by data or by control."""

from collections.abc import Callable, Iterable

from kbuild import ir
from kbuild.ir import effects, walk


def dependents(
    body: list[ir.Stmt],
    seeds: Iterable[ir.Var],
    is_source: Callable[[ir.Expr], bool] | None = None,
    is_settled: Callable[[ir.Stmt], bool] = lambda stmt: False,
) -> set[ir.Var]:
    """The seeds, and every local variable whose value depends on one or on a source, by data or control.

    The condition of a statement that `is_settled` depends on nothing. An atomic's old value is always a
    source, since each thread that asks gets another.
    """
    found = set(seeds)
    flows: list[tuple[set[ir.Var], set[ir.Var]]] = []
    for stmt in walk.statements(body):
        inputs = [stmt]
        if isinstance(stmt, (ir.If, ir.Loop)):
            outputs = set() if is_settled(stmt) else set(effects.escaping([stmt]))
            if isinstance(stmt, ir.Loop):
                inputs += [inner for inner in walk.statements(stmt.body) if effects.breaks_out([inner])]
        elif isinstance(stmt, ir.Parallel):
            outputs = {stmt.index}
        else:
            outputs = set(effects.defined(stmt))
            if type(stmt) is ir.Atomic and stmt.old:
                found.add(stmt.old)
        outputs = {var for var in outputs if var.space not in ir.MEMORY}
        if not outputs:
            continue
        exprs = (expr for each in inputs for expr in walk.own_expressions(each))
        if is_source and any(map(is_source, walk.subexpressions(*exprs))):
            found |= outputs
        flows.append((set().union(*map(effects.own_reads, inputs)), outputs))
    known = -1
    while known < len(found):
        known = len(found)
        for sources, outputs in flows:
            if not found.isdisjoint(sources):
                found |= outputs
    return found


def invariant_stores(loop: ir.Parallel, variables: set[ir.Var]) -> set[ir.Var]:
    """Those of the variables that the loop stores to at an index which is the same in every iteration."""
    statements = walk.statements(loop.body) if variables else ()
    stores = [stmt for stmt in statements if isinstance(stmt, ir.Store) and stmt.var in variables]
    stores = [store for store in stores if not effects.reads(store.index, {loop.index})]
    varying = dependents(loop.body, [loop.index]) if stores else set()
    return {store.var for store in stores if not effects.reads(store.index, varying)}
