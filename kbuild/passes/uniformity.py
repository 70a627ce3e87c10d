"""Makes the conditions around barriers provably the same in all threads.

They already are the same. But WGSL's analysis does not believe that of anything read from writable memory,
so such a condition is computed by one thread and handed to the others by `uniform_load`.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses.dependence import dependents
from kbuild.passes.context import Context
from kbuild.passes.threads import first_thread


def prove_uniform(launch: ir.Launch, context: Context) -> ir.Launch:
    """No condition around a barrier depends on the thread or on writable memory, but by `uniform_load`."""
    body, shared = launch.body, launch.shared
    critical: set[int] = set()
    _find_critical(body, False, critical)
    if not critical:
        return launch
    written_arrays = [var for var in effects.written(context.procedure.body) if var.space == "global"]
    varying = dependents(body, [*shared, *written_arrays], _is_thread, lambda stmt: id(stmt) in critical)
    verdict = ir.Var("verdict", ir.I32, "shared")

    def block(stmts: list[ir.Stmt]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for old in stmts:
            stmt = rewrite.map_blocks(old, block) if id(old) in critical else old
            if id(old) in critical and effects.own_reads(old) & varying:
                result += _broadcast(stmt, verdict, first_thread(launch.group))
            else:
                result.append(stmt)
        return result

    body = block(body)
    return replace(launch, body=body, shared=(*launch.shared, *effects.written(body) & {verdict}))


def _is_thread(expr: ir.Expr) -> bool:
    return isinstance(expr, ir.Builtin) and expr.name.startswith("thread_")


def _find_critical(body: list[ir.Stmt], loop_waits: bool, found: set[int]) -> None:
    """Finds the branches and loops that decide whether a barrier is reached."""
    for stmt in body:
        if isinstance(stmt, (ir.If, ir.Loop)):
            waits = walk.contains([stmt], ir.Barrier)
            if waits or (loop_waits and effects.breaks_out([stmt])):
                found.add(id(stmt))
                for block in walk.blocks(stmt):
                    _find_critical(block, waits if isinstance(stmt, ir.Loop) else loop_waits, found)


def _broadcast(stmt: ir.Stmt, verdict: ir.Var, is_first: ir.Expr) -> list[ir.Stmt]:
    assert isinstance(stmt, (ir.If, ir.Loop))
    span, holds = stmt.span, ir.Var("holds", ir.I32)
    # Mesa's software adapter pads a group with lanes that read only zeros, and they must leave loops too.
    is_inverted = isinstance(stmt, ir.If) and effects.breaks_out(stmt.then)
    sent = build.unary("!", stmt.condition) if is_inverted else stmt.condition
    steps = [
        *build.guarded(is_first, [ir.Store(verdict, None, build.cast(sent, ir.I32), span)], span),
        ir.Declare(holds, ir.Builtin("uniform_load", (build.load(verdict),), ir.I32), span),
    ]
    condition = build.binary("==" if is_inverted else "!=", build.load(holds), build.ZERO)
    if isinstance(stmt, ir.If):
        return [*steps, replace(stmt, condition=condition)]
    leave = ir.If(build.unary("!", condition), [ir.Break(span)], [], span)
    return [replace(stmt, condition=build.TRUE, body=[*steps, leave, *stmt.body])]
