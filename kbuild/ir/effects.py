"""What statements read, write and declare, and where they jump."""

from collections import Counter
from collections.abc import Iterable, Iterator

from kbuild import ir
from kbuild.ir import tiles, walk

WRITERS = (ir.Store, ir.Atomic, ir.TileOp)


def targets(stmt: ir.Stmt) -> tuple[ir.Var, ...]:
    """The variables that the statement itself stores to. Declaring is not storing."""
    if type(stmt) is ir.Atomic:
        return (stmt.var, stmt.old) if stmt.old else (stmt.var,)
    if type(stmt) is ir.TileOp:
        return tuple(place.var for place in stmt.places[: tiles.OPERATIONS[stmt.name][0]])
    return (stmt.var,) if type(stmt) is ir.Store else ()


def defined(stmt: ir.Stmt) -> tuple[ir.Var, ...]:
    """The variables that the statement itself stores to or declares."""
    return (stmt.var,) if isinstance(stmt, (ir.Declare, ir.Store)) else targets(stmt)


def store_counts(body: Iterable[ir.Stmt]) -> Counter[ir.Var]:
    return Counter(var for stmt in walk.statements(body) for var in targets(stmt))


def _all_targets(statements: list[ir.Stmt]) -> set[ir.Var]:
    return {var for stmt in statements if isinstance(stmt, WRITERS) for var in targets(stmt)}


def written(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    return _all_targets(walk.statements(body))


def read(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    """The variables that are loaded. An `Atomic`'s target is only `written`."""
    return set().union(*map(own_reads, walk.statements(body)))


def declared(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    found = walk.statements(body)
    indices = {stmt.index for stmt in found if type(stmt) is ir.Parallel}
    return indices | {stmt.var for stmt in found if type(stmt) is ir.Declare}


def escaping(body: Iterable[ir.Stmt]) -> dict[ir.Var, ir.Stmt]:
    """The variables that the statements store to and do not declare, each with its first store."""
    local, found = set(), dict[ir.Var, ir.Stmt]()
    for stmt in walk.statements(body):
        if type(stmt) is ir.Declare:
            local.add(stmt.var)
        elif isinstance(stmt, WRITERS):
            for var in targets(stmt):
                if var not in local:
                    found.setdefault(var, stmt)
    return found


def own_reads(stmt: ir.Stmt) -> frozenset[ir.Var]:
    # Most passes ask, and most statements outlive them, so a statement keeps the answer.
    found: frozenset[ir.Var] | None = stmt.__dict__.get("reads")
    if found is None:
        loaded = [load.var for load in walk.loads(*walk.own_expressions(stmt))]
        found = frozenset([var for _, var in stmt.items] if type(stmt) is ir.Reduce else loaded)
        stmt.__dict__["reads"] = found
    return found


def mentioned(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    """The variables that are read or stored to."""
    found = walk.statements(body)
    return _all_targets(found).union(*map(own_reads, found))


def reads(expr: ir.Expr | None, variables: set[ir.Var]) -> bool:
    return expr is not None and any(load.var in variables for load in walk.loads(expr))


def breaks_out(body: Iterable[ir.Stmt]) -> bool:
    """Whether a `Break` among the statements leaves a loop around them."""
    return any(
        isinstance(stmt, ir.Break) or (isinstance(stmt, ir.If) and breaks_out(stmt.then + stmt.otherwise))
        for stmt in body
    )


def is_vector_store(stmt: ir.Stmt) -> bool:
    return isinstance(stmt, ir.Store) and stmt.value.type.lanes > stmt.var.type.lanes


def vector_accesses(body: Iterable[ir.Stmt]) -> Iterator[tuple[ir.Var, ir.Type]]:
    """Each load or store of several elements of memory at once."""
    for stmt in walk.statements(body):
        if isinstance(stmt, (ir.Store, ir.Declare)) and stmt.value and stmt.value.type.lanes > 1:
            if stmt.var.space in ir.MEMORY:
                yield stmt.var, stmt.value.type
            for load in walk.loads(stmt.value):
                if load.type.lanes > 1 and load.var.space in ir.MEMORY:
                    yield load.var, load.type
        elif type(stmt) is ir.TileOp:
            for var in (place.var for place in stmt.places if place.var.space in ir.MEMORY):
                yield var, var.type.vector(tiles.PIECE_BYTES // var.type.size_bytes)
