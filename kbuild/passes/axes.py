"""Gives each @inner loop an axis, and each variable the axes along which it has copies."""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.context import Context


def assign_axes(launch: ir.Launch, context: Context) -> ir.Launch:
    """@inner loops and variables with copies have axes, and @outer loops outside the grid are plain loops."""
    body, _ = _assign(launch.body, frozenset())
    marked: dict[ir.Var, ir.Var] = {}
    _mark_variables(body, frozenset(), False, marked)
    body = rewrite.rename(body, marked)
    if exclusives := {var for var in marked.values() if var.space == "exclusive"}:
        _check_reads(body, frozenset(), exclusives)
    return replace(launch, body=body)


def axis_of(loop: ir.Parallel) -> int:
    assert loop.axis is not None
    return loop.axis


def _assign(body: list[ir.Stmt], stated_above: frozenset[int]) -> tuple[list[ir.Stmt], frozenset[int]]:
    used: set[int] = set()

    def assign(loop: ir.Parallel) -> list[ir.Stmt]:
        if loop.kind == "outer":
            inside = rewrite.outermost(loop.body, ir.Parallel, assign)
            return [*build.stepping(loop.index, build.ZERO, loop.count, build.ONE, inside, loop.span)]
        loop, below = _assign_loop(loop, stated_above)
        used.update(below, [axis_of(loop)])
        return [loop]

    return rewrite.outermost(body, ir.Parallel, assign), frozenset(used)


def _assign_loop(loop: ir.Parallel, stated_above: frozenset[int]) -> tuple[ir.Parallel, frozenset[int]]:
    """By default the innermost loop is x."""
    if loop.axis in stated_above:
        raise SourceError(f"an @inner loop around this one is already on axis {loop.axis}", loop.span)
    body, below = _assign(loop.body, stated_above if loop.axis is None else stated_above | {loop.axis})
    axis = min(ir.AXES - below - stated_above, default=None) if loop.axis is None else loop.axis
    if axis not in ir.AXES:
        raise SourceError("@inner loops have three axes, 0 to 2, and none is left for this one", loop.span)
    return replace(loop, body=body, axis=axis, innermost=not below), below


def _mark_variables(
    body: list[ir.Stmt], axes: frozenset[int], innermost: bool, marked: dict[ir.Var, ir.Var]
) -> None:
    for stmt in body:
        if isinstance(stmt, ir.Declare) and stmt.var.space != "private":
            if innermost:
                marked[stmt.var] = replace(stmt.var, space="private")
            elif axes or stmt.var.space == "exclusive":
                marked[stmt.var] = replace(stmt.var, axes=axes)
        elif isinstance(stmt, ir.Parallel):
            _mark_variables(stmt.body, axes | {axis_of(stmt)}, stmt.innermost, marked)
            continue
        # Copies differ only along the axes of the loops that write them.
        if isinstance(stmt, (ir.Store, ir.Atomic)) and (var := marked.get(stmt.var)):
            wanted = ir.AXES if innermost else axes
            if var.space == "exclusive" and not wanted <= var.axes:
                marked[stmt.var] = replace(var, axes=var.axes | wanted)
        for block in walk.blocks(stmt):
            _mark_variables(block, axes, innermost, marked)


def _check_reads(body: list[ir.Stmt], axes: frozenset[int], exclusives: set[ir.Var]) -> None:
    for stmt in body:
        # A store to an exclusive runs for each of its copies.
        targets = effects.defined(stmt)
        chosen = targets[0].axes if targets and targets[0] in exclusives else axes
        if unclear := sorted(var.name for var in effects.own_reads(stmt) & exclusives if var.axes - chosen):
            message = f"'{unclear[0]}' has a copy for each @inner iteration, and none is chosen here"
            raise SourceError(message, stmt.span, "read it inside the innermost @inner loop")
        if not isinstance(stmt, ir.Parallel):
            for block in walk.blocks(stmt):
                _check_reads(block, axes, exclusives)
        elif not stmt.innermost:
            _check_reads(stmt.body, axes | {axis_of(stmt)}, exclusives)
