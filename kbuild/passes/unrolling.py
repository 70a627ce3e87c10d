"""Carries out `#pragma unroll`, which WGSL does not have.

wgpu adds a counter to every loop so that none is endless. Drivers then unroll nothing, and each array that a
loop indexes falls out of the registers.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.context import Context

# The most statements that one loop may become.
MAX_STATEMENTS = 4096


def unroll_loops(launch: ir.Launch, context: Context) -> ir.Launch:
    """Each loop that asks for it is unrolled, wholly if its turns are few and plain to count."""
    return replace(launch, body=_unrolled(launch.body))


def _unrolled(body: list[ir.Stmt]) -> list[ir.Stmt]:
    result: list[ir.Stmt] = []
    for position, stmt in enumerate(body):
        stmt = rewrite.map_blocks(stmt, _unrolled)
        if not isinstance(stmt, ir.Loop) or stmt.unroll is None:
            result.append(stmt)
            continue
        most = MAX_STATEMENTS // (1 + len(walk.statements(stmt.body)))
        turns = _turns(result[-1], stmt, min(most, stmt.unroll or most)) if result else None
        if turns is None or effects.declared(result[-1:]) & effects.mentioned(body[position + 1 :]):
            result.append(_repeated(stmt, min(most, stmt.unroll)))
        else:
            result[-1:] = [ir.If(build.TRUE, [turn, *stmt.body], [], stmt.span) for turn in turns]
    return result


def _turns(start: ir.Stmt, loop: ir.Loop, most: int) -> list[ir.Declare] | None:
    """The counter's declaration for each turn, if the loop plainly has so few."""
    if not isinstance(start, ir.Declare) or [step.var for step in loop.step] != [start.var]:
        return None
    if start.var in effects.written(loop.body) or effects.breaks_out(loop.body):
        return None
    turns: list[ir.Declare] = []
    value = start.value
    while isinstance(value, ir.Const) and len(turns) <= most:
        goes_on = rewrite.substitute(loop.condition, {start.var: value})
        if not isinstance(goes_on, ir.Const):
            return None
        if not goes_on.value:
            return turns
        turns.append(ir.Declare(start.var, value, start.span))
        value = rewrite.substitute(loop.step[0].value, {start.var: value})
    return None


def _repeated(loop: ir.Loop, times: int) -> ir.Loop:
    """A loop that does several of its turns in each."""
    if times < 2:
        return loop
    turn = ir.If(build.TRUE, loop.body, [], loop.span)
    leave = ir.If(build.unary("!", loop.condition), [ir.Break(loop.span)], [], loop.span)
    between: list[ir.Stmt] = [*loop.step, leave, turn]
    return replace(loop, body=[turn, *between * (times - 1)])
