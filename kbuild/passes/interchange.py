"""Turns the GPU's way through an array into the CPU's, for a machine that runs a group on one thread.

In `for (t ...; @inner) for (c = start + t; c < end; c += stride)`, neighbouring iterations touch neighbouring
elements, and each one alone jumps by the stride. Iterations are independent, so the two loops may swap, and
then the @inner loop runs through consecutive elements, which vectorises.
"""

from collections.abc import Callable
from dataclasses import replace

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses import reductions
from kbuild.passes.analyses.dependence import invariant_stores
from kbuild.passes.analyses.linear import as_linear
from kbuild.passes.axes import axis_of
from kbuild.passes.context import Context

# Fewer iterations do not fill a vector, and hardly jump.
MIN_ITERATIONS = 8
# What iterations carry across the swap lives on the stack, and should stay in the first cache level.
MAX_CARRIED_BYTES = 16 << 10
# Values made of others that are used twice double in size with each step.
MAX_REPEATED_NODES = 64


@frozen
class _Strided:
    """A loop whose counter begins at `start + index * spacing`. Iterations share its stride and end."""

    counter: ir.Var
    start: ir.Expr
    spacing: int
    condition: ir.Binary
    stride: ir.Expr
    body: list[ir.Stmt]


def interchange_loops(launch: ir.Launch, context: Context) -> ir.Launch:
    """A strided loop within an innermost @inner loop is around it instead."""
    return replace(launch, body=rewrite.innermost_loops(launch.body, _interchange))


def _interchange(loop: ir.Parallel) -> list[ir.Stmt]:
    count = int(loop.count.value) if isinstance(loop.count, ir.Const) else 0
    if count < MIN_ITERATIONS or not any(isinstance(stmt, ir.Loop) for stmt in loop.body):
        return [loop]
    stored = effects.written(loop.body)
    changing = stored | effects.declared(loop.body)
    fixed: dict[ir.Var, ir.Expr] = {}
    for position, stmt in enumerate(loop.body):
        if not isinstance(stmt, ir.Declare) or stmt.value is None:
            continue
        before, later = loop.body[:position], loop.body[position + 1 :]
        if strided := _strided(stmt, later, loop.index, fixed, changing):
            if _depends_on_order(loop):
                break
            return _swap(loop, before, strided, later[1:], fixed) or [loop]
        if stmt.var not in stored and _is_steady(value := rewrite.substitute(stmt.value, fixed), changing):
            fixed[stmt.var] = value
    return [loop]


def _depends_on_order(loop: ir.Parallel) -> bool:
    """Whether iterations print, or all store to one place other than by a reduction."""
    if walk.contains(loop.body, ir.Print):
        return True
    outer = {var for var in effects.escaping(loop.body) if loop.axis not in var.axes}
    return any(
        reductions.reduction_operation(loop.body, var) is None for var in invariant_stores(loop, outer)
    )


def _is_steady(expr: ir.Expr, changing: set[ir.Var]) -> bool:
    """Whether it is short, and gives the same value wherever in the loop it is computed."""
    return walk.is_within(expr, MAX_REPEATED_NODES - 1) and all(
        load.var not in changing and load.var.space in ("private", "param") for load in walk.loads(expr)
    )


def _factor(expr: ir.Expr, var: ir.Var, changing: set[ir.Var]) -> int:
    """`k`, if the expression is `k * var` plus something steady. Otherwise 0."""
    terms = as_linear(expr)
    factor = terms.pop(build.load(var), 0)
    return factor if all(term is None or _is_steady(term, changing | {var}) for term in terms) else 0


def _strided(
    first: ir.Declare,
    later: list[ir.Stmt],
    index: ir.Var,
    fixed: dict[ir.Var, ir.Expr],
    changing: set[ir.Var],
) -> _Strided | None:
    counter, changing = first.var, changing | {index}
    match later[:1]:
        case [
            ir.Loop(
                ir.Binary(op="<" | "<=") as test, body, [ir.Store(var, None, ir.Binary("+", old, stride))]
            )
        ]:
            if var is not counter or old != build.load(counter) or first.value is None:
                return None
        case _:
            return None
    start, stride = rewrite.substitute(first.value, fixed), rewrite.substitute(stride, fixed)
    test = replace(
        test, left=rewrite.substitute(test.left, fixed), right=rewrite.substitute(test.right, fixed)
    )
    if not {counter.type, test.left.type} <= {ir.I32, ir.I64} or not _is_steady(stride, changing):
        return None
    spacing = _factor(start, index, changing)
    if spacing <= 0 or _factor(test.left, counter, changing) != 1 or not _is_steady(test.right, changing):
        return None
    if effects.breaks_out(body) or counter in effects.written(body) | effects.mentioned(later[1:]):
        return None
    return _Strided(
        counter, rewrite.substitute(start, {index: build.const(0, index.type)}), spacing, test, stride, body
    )


def _swap(
    loop: ir.Parallel,
    before: list[ir.Stmt],
    strided: _Strided,
    after: list[ir.Stmt],
    fixed: dict[ir.Var, ir.Expr],
) -> list[ir.Stmt] | None:
    assert isinstance(loop.count, ir.Const)
    span, index, count = loop.span, build.load(loop.index), int(loop.count.value)
    needed = effects.mentioned(strided.body + after)
    kept = [s.var for s in before if isinstance(s, ir.Declare) and s.var in needed and s.var not in fixed]
    arrays = {var: replace(var, shape=(*var.shape, count), axes=frozenset([axis_of(loop)])) for var in kept}
    if sum((array.count or 0) * array.type.size_bytes for array in arrays.values()) > MAX_CARRIED_BYTES:
        return None

    def mover(array: ir.Var) -> Callable[[ir.Expr | None], rewrite.Place]:
        return lambda element: (
            array,
            build.flat_index([index, element or build.ZERO], [loop.count, build.ONE]),
        )

    def piece(body: list[ir.Stmt], length: ir.Expr) -> ir.Parallel:
        return replace(
            loop, count=length, body=rewrite.relocate(body, {v: mover(a) for v, a in arrays.items()})
        )

    first: list[ir.Stmt] = []
    for stmt in before:
        first += build.initial_store(stmt) if isinstance(stmt, ir.Declare) and stmt.var in arrays else [stmt]
    # Each piece computes the steady values again, which keeps its indices plain to the vectoriser.
    again: list[ir.Stmt] = [ir.Declare(var, value, span) for var, value in fixed.items() if var in needed]
    result: list[ir.Stmt] = [ir.Declare(array, None, span) for array in arrays.values()]
    result += [piece(first, loop.count)] if first else []
    result += _strips(loop, strided, lambda body, length: piece(again + body, length))
    return result + (_interchange(piece(again + after, loop.count)) if after else [])


def _strips(
    loop: ir.Parallel, strided: _Strided, piece: Callable[[list[ir.Stmt], ir.Expr], ir.Parallel]
) -> list[ir.Stmt]:
    """One turn of the strided loop at a time, for the iterations that have not left it."""
    span, counter, test = loop.span, strided.counter, strided.condition
    start, active = ir.Var(f"{counter.name}_start", counter.type), ir.Var("active", loop.index.type)
    left = rewrite.substitute(test.left, {counter: build.load(start)})
    room = build.arithmetic(
        "-", build.arithmetic("-", build.cast(test.right, ir.I64), left), int(test.op == "<")
    )
    fitting = build.arithmetic("+", build.arithmetic("/", room, strided.spacing), 1)
    length = build.builtin("min", (fitting, build.cast(loop.count, ir.I64)), ir.I64)
    offset = build.arithmetic("*", build.cast(build.load(loop.index), counter.type), strided.spacing)
    position = build.cast(build.arithmetic("+", build.load(start), offset), counter.type)
    body: list[ir.Stmt] = [
        ir.Declare(active, build.cast(length, active.type), span),
        piece([ir.Declare(counter, position, span), *strided.body], build.load(active)),
    ]
    declaration, strips = build.stepping(start, strided.start, test.right, strided.stride, body, span)
    return [declaration, replace(strips, condition=replace(test, left=left))]
