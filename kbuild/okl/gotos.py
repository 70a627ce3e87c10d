"""`goto`, to a label in a block that holds it. A variable says from which of the block's parts to go on."""

from collections.abc import Callable
from functools import partial

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build, effects
from kbuild.okl import bodies, exits, syntax
from kbuild.okl.context import Context


def goto(ctx: Context, label: syntax.Name) -> None:
    jump = ctx.frames[-1].labels.get(label.text)
    if jump is None:
        hint = "a goto may leave blocks and plain loops, but may not enter one, or leave a parallel loop"
        raise SourceError(f"no block around this has the label '{label.text}'", label.span, hint)
    ctx.block += jump(label.span)


def labelled(ctx: Context, node: syntax.Labelled) -> None:
    frame, span, count = ctx.frames[-1], node.span, len(node.parts)
    resume = ctx.declare("resume", ir.I32, build.ZERO, span)
    end = exits.Label("jumped")

    def jump(part: int, place: Span) -> list[ir.Stmt]:
        end.is_used = True
        return [ir.Store(resume, None, build.const(part), place), exits.Exit(place, end)]

    own: dict[str, Callable[[Span], list[ir.Stmt]]] = {
        name: partial(jump, part) for part, name in enumerate(node.names, 1)
    }
    outer, frame.labels = frame.labels, {**frame.labels, **own}
    turn: list[ir.Stmt] = []
    for number, part in enumerate(node.parts):
        scope = ctx.scope
        with ctx.nested() as body, ctx.within(scope):
            bodies.sequence(ctx, part)
        declarations, body = exits.split_declarations(body)
        ctx.block += declarations
        ctx.fixed -= effects.declared(declarations)
        if not exits.always_leaves(body):
            body.append(ir.Store(resume, None, build.const(number + 1), span))
        is_next = build.arithmetic("==", build.load(resume), number)
        turn += exits.branch(is_next, exits.remove(body, end, span), [], span)
    frame.labels = outer
    if not node.goes_back:
        ctx.block += turn
    elif any(map(_breaks, turn)):
        raise SourceError(
            "a block that a goto runs again cannot also break out of a loop", span, "use a goto"
        )
    else:
        ctx.block.append(ir.Loop(build.arithmetic("<", build.load(resume), count), turn, [], span))


def _breaks(stmt: ir.Stmt) -> bool:
    return type(stmt) is ir.Break or (
        isinstance(stmt, ir.If) and any(map(_breaks, stmt.then + stmt.otherwise))
    )
