"""Small questions about statements, and small changes to them, that several passes share."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

from kbuild.core.errors import Span
from kbuild.okl import build, ir, walk

AXES = frozenset(range(3))
MEMORY = ("shared", "global")
"""The spaces where one thread sees another's stores."""
ZERO, ONE = ir.Const(0, "i32"), ir.Const(1, "i32")

Place = tuple[ir.Var, ir.Expr | None]


def value_of(var: ir.Var) -> ir.Load:
    return ir.Load(var, None, var.type)


def all_of(conditions: Iterable[ir.Expr]) -> ir.Expr:
    result: ir.Expr = build.TRUE
    for condition in conditions:
        result = build.binary("&&", result, condition)
    return result


def product(factors: Iterable[ir.Expr]) -> ir.Expr:
    one: ir.Expr = ONE
    return reduce(lambda a, b: build.arithmetic("*", a, b), factors, one)


def constants(values: Sequence[ir.Expr]) -> tuple[int, ...] | None:
    """The values as numbers, if all are constant."""
    numbers = tuple(int(value.value) for value in values if isinstance(value, ir.Const))
    return numbers if len(numbers) == len(values) else None


def flat_index(coordinates: Sequence[ir.Expr], extents: Sequence[ir.Expr]) -> ir.Expr:
    """The first coordinate runs fastest."""
    index: ir.Expr = ZERO
    for coordinate, extent in reversed(list(zip(coordinates, extents, strict=True))):
        index = build.arithmetic("+", coordinate, build.arithmetic("*", index, extent))
    return index


def guarded(condition: ir.Expr, body: list[ir.Stmt], span: Span) -> list[ir.Stmt]:
    return body if condition == build.TRUE or not body else [ir.If(condition, body, [], span)]


def stepping(
    index: ir.Var, start: ir.Expr, end: ir.Expr, step: ir.Expr, body: list[ir.Stmt], span: Span
) -> tuple[ir.Declare, ir.Loop]:
    """`for (index = start; index < end; index += step) body`."""
    advance = ir.Store(index, None, build.binary("+", value_of(index), build.cast(step, index.type)), span)
    loop = ir.Loop(build.arithmetic("<", value_of(index), end), body, [advance], span)
    return ir.Declare(index, build.cast(start, index.type), span), loop


def contains(body: Iterable[ir.Stmt], kind: type | tuple[type, ...]) -> bool:
    return any(isinstance(stmt, kind) for stmt in walk.statements(body))


def declared(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    found = set()
    for stmt in walk.statements(body):
        if isinstance(stmt, ir.Declare):
            found.add(stmt.var)
        elif isinstance(stmt, ir.Parallel):
            found.add(stmt.index)
    return found


def escaping(body: Iterable[ir.Stmt]) -> dict[ir.Var, ir.Stmt]:
    """The variables that the statements store to and do not declare, each with its first store."""
    local, found = set(), dict[ir.Var, ir.Stmt]()
    for stmt in walk.statements(body):
        if isinstance(stmt, ir.Declare):
            local.add(stmt.var)
        for var in walk.targets(stmt):
            if var not in local:
                found.setdefault(var, stmt)
    return found


def own_reads(stmt: ir.Stmt) -> set[ir.Var]:
    found: set[ir.Var] = set()
    # Much of lowering's time is spent here, so the commonest nodes do without `walk`.
    pending = list(walk.own_expressions(stmt))
    for node in pending:
        if type(node) is ir.Load:
            found.add(node.var)
            if node.index is not None:
                pending.append(node.index)
        elif type(node) is ir.Binary:
            pending += node.left, node.right
        elif type(node) is not ir.Const:
            pending += walk.operands(node)
    if isinstance(stmt, ir.WideLoad):
        found.add(stmt.var)
    elif isinstance(stmt, ir.Reduce):
        found.update(var for _, var in stmt.items)
    return found


def mentioned(body: Iterable[ir.Stmt]) -> set[ir.Var]:
    """The variables that are read or stored to."""
    found: set[ir.Var] = set()
    for stmt in walk.statements(body):
        found.update(own_reads(stmt), walk.targets(stmt))
    return found


def reads(expr: ir.Expr | None, variables: set[ir.Var]) -> bool:
    return expr is not None and any(load.var in variables for load in walk.loads(expr))


def breaks_out(body: Iterable[ir.Stmt]) -> bool:
    """Whether a `Break` among the statements leaves a loop around them."""
    return any(
        isinstance(stmt, ir.Break) or (isinstance(stmt, ir.If) and breaks_out(stmt.then + stmt.otherwise))
        for stmt in body
    )


def without_breaks(body: list[ir.Stmt], running: ir.Var) -> list[ir.Stmt]:
    """A loop's body that clears `running` and skips the rest of itself where it would have left the loop."""
    for position, stmt in enumerate(body):
        if isinstance(stmt, ir.Break):
            return [*body[:position], ir.Store(running, None, build.FALSE, stmt.span)]
        if breaks_out([stmt]):
            branch = walk.map_blocks(stmt, lambda block: without_breaks(block, running))
            rest = guarded(value_of(running), without_breaks(body[position + 1 :], running), stmt.span)
            return [*body[:position], branch, *rest]
    return body


def with_private_step(loop: ir.Loop) -> ir.Loop:
    """Moves a step that stores to more than private variables into the body, where it can be guarded."""
    if all(store.var.space == "private" for store in loop.step):
        return loop
    return replace(loop, body=[*loop.body, *loop.step], step=[])


def combine(op: str, left: ir.Expr, right: ir.Expr) -> ir.Expr:
    """`left op right` in `left`'s type, for the operation of an atomic or a reduction."""
    if op == "=":
        return build.cast(right, left.type)
    if op in ("min", "max"):
        type = build.common_type(left.type, right.type)
        name = f"f{op}" if type in build.FLOATS else op
        result = build.builtin(name, (build.cast(left, type), build.cast(right, type)), type)
    else:
        result = build.arithmetic(op, left, right)
    return build.cast(result, left.type)


def as_store(atomic: ir.Atomic) -> ir.Store:
    old = ir.Load(atomic.var, atomic.index, atomic.var.type)
    return ir.Store(atomic.var, atomic.index, combine(atomic.op, old, atomic.value), atomic.span)


def width(access: ir.WideLoad | ir.WideStore) -> int:
    return len(access.places if isinstance(access, ir.WideLoad) else access.values)


def one_by_one(access: ir.WideLoad | ir.WideStore) -> list[ir.Stmt]:
    """A wide access as one for each element."""
    array, first, span = access.var, access.index, access.span
    result: list[ir.Stmt] = []
    if reads(first, set(walk.targets(access))):
        saved = ir.Var("first", first.type)
        result.append(ir.Declare(saved, first, span))
        first = value_of(saved)
    for lane in range(width(access)):
        index = build.arithmetic("+", first, lane)
        if isinstance(access, ir.WideStore):
            result.append(ir.Store(array, index, access.values[lane], span))
        else:
            place = access.places[lane]
            result.append(ir.Store(place.var, place.index, build.load(array, index), span))
    return result


def substituted(body: list[ir.Stmt], values: Mapping[ir.Var, ir.Expr]) -> list[ir.Stmt]:
    """Replaces loads of scalars."""
    return walk.rewrite_body(
        body, lambda node: values.get(node.var, node) if isinstance(node, ir.Load) else node
    )


def relocate(body: list[ir.Stmt], moves: Mapping[ir.Var, Callable[[ir.Expr | None], Place]]) -> list[ir.Stmt]:
    """Sends each access to some variables to another place, which is found from its index."""

    def place(var: ir.Var, index: ir.Expr | None) -> Place:
        return moves[var](index) if var in moves else (var, index)

    def load(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.var in moves:
            return ir.Load(*place(node.var, node.index), node.type)
        return node

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for old in stmts:
            if isinstance(old, (ir.WideLoad, ir.WideStore)) and old.var in moves:
                result += block(one_by_one(old))
                continue
            stmt = walk.map_blocks(walk.map_own(old, lambda expr: walk.rewrite(expr, load)), block)
            if isinstance(stmt, (ir.Store, ir.Atomic)):
                stmt.var, stmt.index = place(stmt.var, stmt.index)
            elif isinstance(stmt, ir.WideLoad):
                stmt.places = tuple(ir.Load(*place(p.var, p.index), p.type) for p in stmt.places)
            result.append(stmt)
        return result

    return block(body)


def rename(body: list[ir.Stmt], new: Mapping[ir.Var, ir.Var]) -> list[ir.Stmt]:
    def move_to(var: ir.Var) -> Callable[[ir.Expr | None], Place]:
        return lambda index: (var, index)

    result = relocate(body, {old: move_to(var) for old, var in new.items()})
    for stmt in walk.statements(result):
        if isinstance(stmt, ir.Declare):
            stmt.var = new.get(stmt.var, stmt.var)
    return result


def dependents(
    body: list[ir.Stmt],
    seeds: Iterable[ir.Var],
    is_source: Callable[[ir.Expr], bool] = lambda expr: False,
    is_settled: Callable[[ir.Stmt], bool] = lambda stmt: False,
) -> set[ir.Var]:
    """The seeds, and every local variable whose value depends on one or on a source, by data or control.

    The condition of a statement that `is_settled` depends on nothing.
    """
    found = set(seeds)
    flows: list[tuple[set[ir.Var], set[ir.Var]]] = []
    for stmt in walk.statements(body):
        inputs = [stmt]
        if isinstance(stmt, (ir.If, ir.Loop)):
            outputs = set() if is_settled(stmt) else set(escaping([stmt]))
            if isinstance(stmt, ir.Loop):
                inputs += [inner for inner in walk.statements(stmt.body) if breaks_out([inner])]
        elif isinstance(stmt, ir.Parallel):
            outputs = {stmt.index}
        else:
            outputs = {stmt.var} if isinstance(stmt, ir.Declare) else set(walk.targets(stmt))
        outputs = {var for var in outputs if var.space not in MEMORY}
        if not outputs:
            continue
        nodes = list(walk.subexpressions(*(expr for each in inputs for expr in walk.own_expressions(each))))
        if any(map(is_source, nodes)):
            found |= outputs
        sources = {node.var for node in nodes if isinstance(node, ir.Load)}
        flows.append((sources | ({stmt.var} if isinstance(stmt, ir.WideLoad) else set()), outputs))
    known = -1
    while known < len(found):
        known = len(found)
        for sources, outputs in flows:
            if not found.isdisjoint(sources):
                found |= outputs
    return found
