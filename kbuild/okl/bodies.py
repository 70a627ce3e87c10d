"""Elaborates the bodies of blocks, loops and functions."""

from collections.abc import Iterable

from kbuild import ir
from kbuild.ir import build
from kbuild.okl import declarations, exits, pointers, syntax
from kbuild.okl.context import Context, Frame, Helper
from kbuild.okl.values import ZERO, Cell, Place, Value


def sequence(ctx: Context, nodes: Iterable[syntax.Stmt]) -> None:
    """Statements that nothing can reach are left out."""
    for node in nodes:
        ctx.statement(node)
        if exits.always_leaves(ctx.block):
            return


def loop_body(ctx: Context, node: syntax.Loop, breaks: exits.Label) -> list[ir.Stmt]:
    frame, continues = ctx.frames[-1], exits.Label("skip")
    outer = frame.breaks, frame.continues
    frame.breaks, frame.continues = breaks, continues
    with ctx.nested() as body:
        ctx.statement(node.body)
    frame.breaks, frame.continues = outer
    return exits.remove(body, continues, node.span)


def elaborate_body(ctx: Context, frame: Frame) -> list[ir.Stmt]:
    ctx.frames.append(frame)
    with ctx.nested() as frame.body:
        sequence(ctx, frame.function.parse(ctx.depth).block.body)
    ctx.frames.pop()
    return exits.remove(frame.body, frame.returns, frame.function.span) if frame.returns else frame.body


def as_function(ctx: Context, helper: Helper) -> ir.Function:
    source, span = helper.function, helper.function.span
    source.parse(ctx.depth)
    if helper.key in ctx.functions:
        return ctx.functions[helper.key]
    state = ctx.level, ctx.in_loop_header, ctx.is_evaluated, ctx.pools
    ctx.level, ctx.in_loop_header, ctx.is_evaluated, ctx.pools = "function", False, True, {}
    with ctx.within(helper.scope), ctx.nested() as body:
        type = declarations.named_type(ctx, source.result).type
        assert isinstance(type, ir.Type)
        params = tuple([scalar_parameter(ctx, *param) for param in source.params])
        body += elaborate_body(ctx, Frame(helper, type, [], None))
    if not body or not isinstance(body[-1], ir.Return):
        body.append(ir.Return(build.const(0, type), span))
    ctx.functions[helper.key] = ir.Function(source.name, params, type, span, pointers.resolve(ctx, body))
    ctx.level, ctx.in_loop_header, ctx.is_evaluated, ctx.pools = state
    return ctx.functions[helper.key]


def scalar_parameter(
    ctx: Context, specifiers: syntax.Specifiers, declarator: syntax.Declarator, space: ir.Space = "private"
) -> ir.Var:
    """Binds a parameter of an `ir.Function` or a kernel. One that the source changes gets a local copy."""
    declared = declarations.parameter_type(ctx, specifiers, declarator)
    type = declared.type
    assert isinstance(type, ir.Type)
    passed = type.promoted if space == "param" else type
    var = ir.Var(declarator.name or "unused", passed, space, span=declarator.span)
    ctx.fixed.add(var)
    value: Value = Place(type, (Cell(var, ZERO),), is_const=True)
    if passed != type:
        value = build.cast(build.load(var), type)
    if declarator.is_changed and not declared.is_const:
        value = declarations.define(ctx, declarator, declared, value, "private")
    declarations.bind(ctx, declarator, declared, value)
    return var
