"""Calls. A helper from scalars to a scalar becomes an `ir.Function`; every other is inlined."""

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import (
    bodies,
    ctype,
    declarations,
    exits,
    initializers,
    intrinsics,
    memory,
    operands,
    syntax,
)
from kbuild.okl.context import Context, Dimensions, Frame, Helper, Qualified, Scope
from kbuild.okl.values import NOTHING, Bundle, Pointer, Value

# Elaborating a call takes this many times the Python stack that an operator does.
_CALL_DEPTH = 2
# And about this many times as long.
_CALL_OPERATIONS = 16


def call(ctx: Context, node: syntax.Call) -> Value:
    owner = ctx.scope.owner(node.name)
    if owner is None:
        return intrinsics.call(ctx, node)
    binding = owner.names[node.name]
    if node.name in owner.dimensions:
        return _indexed(ctx, node, owner.dimensions[node.name])
    if not isinstance(binding, Helper):
        raise SourceError(f"'{node.name}' is not a function, and has no @dim", node.span)
    if binding.function.body is None:
        return intrinsics.call(ctx, node)
    if binding.function.attributes:
        raise SourceError("a @kernel cannot be called", node.span)
    operands.check_count(node, len(binding.function.params))
    with ctx.within(Scope(binding.scope)):
        params = [declarations.parameter_type(ctx, *param) for param in binding.function.params]
    args = [
        initializers.initial_value(ctx, param.type, arg) for param, arg in zip(params, node.args, strict=True)
    ]
    return _apply(ctx, binding, args, [arg.span for arg in node.args], node.span)


def _indexed(ctx: Context, node: syntax.Call, dimensions: Dimensions) -> Value:
    operands.check_count(node, len(dimensions.extents))
    base = memory.read(ctx, ctx.evaluate(syntax.Name(node.name, node.span)), node.span)
    if not isinstance(base, Pointer):
        raise SourceError(f"'{node.name}' has a @dim, but is not a pointer or an array", node.span)
    type = memory.offset_type(ctx, base.cells[0].var)

    def integer(operand: syntax.Expr) -> ir.Expr:
        value = operands.scalar(ctx, operand)
        if value.type.is_float:
            raise SourceError(f"an index must be an integer, not {value.type}", operand.span)
        return build.cast(value, type)

    indices = [integer(arg) for arg in node.args]
    offset = indices[dimensions.order[-1]]
    with ctx.within(dimensions.scope):
        for axis in dimensions.order[-2::-1]:
            offset = build.binary(
                "+", indices[axis], build.binary("*", integer(dimensions.extents[axis]), offset)
            )
    return memory.advance(ctx, base, offset, node.span).target


def _is_parallel(helper: Helper, depth: int) -> bool:
    """Whether the helper, or any that it calls, has loops or memory that belong to a kernel."""
    pending, seen = [helper], set()
    while pending:
        function, scope = pending.pop()
        if function.body is None or function.name in seen:
            continue
        seen.add(function.name)
        body = function.parse(depth)
        if body.is_parallel:
            return True
        pending += [callee for name in body.calls if isinstance(callee := scope.find(name), Helper)]
    return False


def _apply(ctx: Context, helper: Helper, args: list[Value], spans: list[Span], span: Span) -> Value:
    function = helper.function
    if any(frame.function is function for frame in ctx.frames):
        raise SourceError(f"'{function.name}' is recursive, which is not supported", span, "use a loop")
    ctx.depth += _CALL_DEPTH
    ctx.spend(_CALL_OPERATIONS, span)
    function.parse(ctx.depth)
    with ctx.within(Scope(helper.scope)):
        params = [declarations.parameter_type(ctx, *param) for param in function.params]
        result = declarations.named_type(ctx, function.result).type
        if result != ctype.VOID and not isinstance(result, ctype.PointerTo):
            declarations.complete(result, function.span)
        for position, param in enumerate(params):
            if not (isinstance(param.type, ctype.PointerTo) and param.type.is_reference):
                args[position] = memory.convert(ctx, args[position], param.type, spans[position])
        frame = Frame(function, result, [], exits.Label("returned"))
        is_pure = _is_scalar(result, *(param.type for param in params)) and not _is_parallel(
            helper, ctx.depth
        )
        value = _call_pure(ctx, helper, frame, params, args) if is_pure else _inline(ctx, frame, params, args)
    ctx.depth -= _CALL_DEPTH
    return value


def _is_scalar(*types: ctype.Type) -> bool:
    return all(isinstance(type, ir.Type) and type != ctype.VOID for type in types)


def _call_pure(
    ctx: Context, helper: Helper, frame: Frame, params: list[Qualified], args: list[Value]
) -> Value:
    # The host's launch plan has no functions, and it also works out the ranges of parallel loops.
    if ctx.level == "host" or ctx.in_loop_header:
        return _inline(ctx, frame, params, args)
    scalars = tuple([arg for arg in args if isinstance(arg, ir.Expr)])
    if all(isinstance(arg, ir.Const) for arg in scalars):
        with ctx.nested():
            value = _inline(ctx, frame, params, args)
        if isinstance(value, ir.Const):
            return value
    function = bodies.as_function(ctx, helper)
    return ir.Call(function, scalars, function.type)


def _inline(ctx: Context, frame: Frame, params: list[Qualified], args: list[Value]) -> Value:
    function = frame.function
    for (_, declarator), declared, arg in zip(function.params, params, args, strict=True):
        is_reused = isinstance(declared.type, ir.Type) and not declarator.is_changed
        if not (is_reused and isinstance(arg, ir.Expr) and ctx.is_stable(arg)):
            arg = declarations.define(ctx, declarator, declared, arg, "private")
        declarations.bind(ctx, declarator, declared, arg)
    body = bodies.elaborate_body(ctx, frame)
    ctx.block += [*(frame.declarations or ()), *body]
    if frame.result_type == ctype.VOID:
        return NOTHING
    if frame.result is None:
        raise SourceError(f"'{function.name}' returns no value", function.span)
    value = memory.read(ctx, frame.result, function.span)
    is_reference = isinstance(frame.result_type, ctype.PointerTo) and frame.result_type.is_reference
    return value.target if is_reference and isinstance(value, Pointer) else value


def leave(ctx: Context, node: syntax.Jump) -> None:
    """Elaborates `return`."""
    frame, span = ctx.frames[-1], node.span
    type, label = frame.result_type, frame.returns
    if label is not None and label.refusal:
        raise SourceError("cannot return from within a parallel loop", span, label.refusal)
    value = NOTHING if node.value is None else initializers.initial_value(ctx, type, node.value)
    if (value.type == ctype.VOID) != (type == ctype.VOID):
        raise SourceError(f"'{frame.function.name}' must return {ctype.describe(type)}", span)
    if isinstance(type, ctype.PointerTo) and type.is_reference:
        value = memory.refer(ctx, value, type, span)
    if type != ctype.VOID:
        result = memory.convert(ctx, value, type, span)
        if label is None:
            assert not isinstance(result, (Pointer, Bundle))
            ctx.block.append(ir.Return(result, span))
        elif ctx.block is frame.body and frame.result is None:
            frame.result = memory.frozen(ctx, result, span, frame.function.name)
        else:
            if frame.result is None:
                with ctx.nested() as frame.declarations:
                    frame.result = memory.variable(ctx, frame.function.name, type, span)
            memory.write(ctx, frame.result, result, span)
    if label is not None:
        label.is_used = True
        ctx.block.append(exits.Exit(span, label))
