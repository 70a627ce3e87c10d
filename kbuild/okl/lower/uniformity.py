"""Makes the conditions around barriers provably the same in all threads.

They already are the same. But WGSL's analysis does not believe that of anything read from writable memory,
so such a condition is computed by one thread and handed to the others by `uniform_load`.
"""

from dataclasses import replace

from kbuild.okl import build, ir, walk
from kbuild.okl.lower import edits


def prove_uniform(
    body: list[ir.Stmt], shared: list[ir.Var], written_arrays: set[ir.Var], is_first: ir.Expr
) -> list[ir.Stmt]:
    """Adds to `shared` the variable that it needs."""
    critical: set[int] = set()
    _find_critical(body, False, critical)
    if not critical:
        return body
    varying = edits.dependents(
        body, [*shared, *written_arrays], _is_thread, lambda stmt: id(stmt) in critical
    )
    verdict = ir.Var("verdict", "i32", "shared")

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in stmts:
            if not isinstance(stmt, (ir.If, ir.Loop)) or id(stmt) not in critical:
                result.append(stmt)
            elif edits.reads(stmt.condition, varying):
                if verdict not in shared:
                    shared.append(verdict)
                result += _broadcast(walk.map_blocks(stmt, block), verdict, is_first)
            else:
                result.append(walk.map_blocks(stmt, block))
        return result

    return block(body)


def _is_thread(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Builtin) and expr.name.startswith("thread_")


def _find_critical(body: list[ir.Stmt], loop_waits: bool, found: set[int]) -> None:
    """Finds the branches and loops that decide whether a barrier is reached."""
    for stmt in body:
        if isinstance(stmt, (ir.If, ir.Loop)):
            waits = edits.contains([stmt], ir.Barrier)
            if waits or (loop_waits and edits.breaks_out([stmt])):
                found.add(id(stmt))
                for block in walk.blocks(stmt):
                    _find_critical(block, waits if isinstance(stmt, ir.Loop) else loop_waits, found)


def _broadcast(stmt: ir.Stmt, verdict: ir.Var, is_first: ir.Expr) -> list[ir.Stmt]:
    assert isinstance(stmt, (ir.If, ir.Loop))
    span, holds = stmt.span, ir.Var("holds", "i32")
    # Mesa's software adapter pads a group with lanes that read only zeros, and they must leave loops too.
    is_inverted = isinstance(stmt, ir.If) and edits.breaks_out(stmt.then)
    sent = build.unary("!", stmt.condition) if is_inverted else stmt.condition
    steps = [
        *edits.guarded(is_first, [ir.Store(verdict, None, build.cast(sent, "i32"), span)], span),
        ir.Declare(holds, ir.Builtin("uniform_load", (edits.value_of(verdict),), "i32"), span),
    ]
    condition = build.binary("==" if is_inverted else "!=", edits.value_of(holds), edits.ZERO)
    if isinstance(stmt, ir.If):
        return [*steps, replace(stmt, condition=condition)]
    leave = ir.If(build.unary("!", condition), [ir.Break(span)], [], span)
    return [replace(stmt, condition=build.TRUE, body=[*steps, leave, *stmt.body])]
