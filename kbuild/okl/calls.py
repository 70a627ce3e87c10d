"""Calls. A helper from scalars to a scalar becomes an `ir.Function`; every other is inlined."""

from collections.abc import Sequence
from typing import NamedTuple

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
    overloads,
    syntax,
)
from kbuild.okl.context import Context, Dimensions, Frame, Helper, Overloads, Qualified, Scope
from kbuild.okl.values import NOTHING, Bundle, Pointer, Value

# Elaborating a call takes this many times the Python stack that an operator does.
_CALL_DEPTH = 2
# And about this many times as long.
_CALL_OPERATIONS = 16


class _Evaluated(NamedTuple):
    value: Value
    span: Span


def call(ctx: Context, node: syntax.Call) -> Value:
    owner = ctx.scope.owner(node.name)
    if owner is None:
        return intrinsics.call(ctx, node)
    binding = owner.names[node.name]
    if node.name in owner.dimensions:
        return _indexed(ctx, node, owner.dimensions[node.name])
    if not isinstance(binding, Overloads):
        raise SourceError(f"'{node.name}' is not a function, and has no @dim", node.span)
    helper, *others = binding.helpers
    if helper.function.body is None and not others:
        return intrinsics.call(ctx, node)
    is_builtin = intrinsics.exists(node.name)
    if not (others or is_builtin or helper.function.template is not None):
        return _apply(ctx, helper, node.args, node.span)
    # A list in braces has no type until the function is chosen.
    args = [
        arg if isinstance(arg, syntax.Braces) else _Evaluated(ctx.evaluate(arg), arg.span)
        for arg in node.args
    ]
    values = [arg.value if isinstance(arg, _Evaluated) else None for arg in args]
    chosen = overloads.choose(ctx, binding, values, node.given, node.span, is_optional=is_builtin)
    if chosen:
        return _apply(ctx, chosen, args, node.span)
    with ctx.within(Scope(ctx.scope)) as scope:  # so that no argument is evaluated again
        scope.names = {f"argument {n}": value for n, value in enumerate(values) if value is not None}
        named: list[syntax.Expr] = [
            syntax.Name(f"argument {n}", arg.span) if isinstance(arg, _Evaluated) else arg
            for n, arg in enumerate(args)
        ]
        return intrinsics.call(ctx, node._replace(args=named))


def operator(ctx: Context, op: str, values: list[Value], span: Span) -> Value | None:
    """Calls the source's own `operator+` or the like, if it has one for these structs or vectors."""
    if not any(isinstance(value.type, (ctype.Struct, ctype.Vector)) for value in values):
        return None
    found = ctx.scope.find(f"operator{op}")
    if not isinstance(found, Overloads):
        return None
    chosen = overloads.choose(ctx, found, values, None, span, is_optional=True)
    return chosen and _apply(ctx, chosen, [_Evaluated(value, span) for value in values], span)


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
    with ctx.within(dimensions.scope.over(ctx.scope)):  # a typedef's extents may name a kernel's parameters
        for axis in dimensions.order[-2::-1]:
            offset = build.binary(
                "+", indices[axis], build.binary("*", integer(dimensions.extents[axis]), offset)
            )
    return memory.advance(ctx, base, offset, node.span).target


def _has_effects(helper: Helper, depth: int) -> bool:
    """Whether the helper, or any that it may call, prints or has loops or memory that belong to a kernel."""
    pending, seen = [helper], set()
    while pending:
        function, scope = pending.pop()
        if function.body is None or id(function) in seen:
            continue
        seen.add(id(function))
        body = function.parse(depth)
        if body.is_parallel or "printf" in body.calls:
            return True
        for name in body.calls:
            pending += found.helpers if isinstance(found := scope.find(name), Overloads) else ()
    return False


def _arguments(
    ctx: Context,
    helper: Helper,
    given: Sequence[syntax.Expr | _Evaluated],
    params: list[Qualified],
    span: Span,
) -> list[Value]:
    """With the defaults of those that are left out, and converted unless the parameter is a reference."""
    function = helper.function
    defaults = [declarator.value for _, declarator in function.params[len(given) :]]
    if len(given) > len(params) or None in defaults:
        wanted = "1 argument" if len(params) == 1 else f"{len(params)} arguments"
        raise SourceError(f"'{function.name}' takes {wanted}, not {len(given)}", span)
    args = [
        arg
        if isinstance(arg, _Evaluated)
        else _Evaluated(initializers.initial_value(ctx, param.type, arg), arg.span)
        for param, arg in zip(params, given, strict=False)
    ]
    with ctx.within(helper.scope):
        for param, node in zip(params[len(given) :], filter(None, defaults), strict=True):
            args.append(_Evaluated(initializers.initial_value(ctx, param.type, node), span))
    return [
        value if _is_reference(param.type) else memory.convert(ctx, value, param.type, place)
        for param, (value, place) in zip(params, args, strict=True)
    ]


def _is_reference(type: ctype.Type) -> bool:
    return isinstance(type, ctype.PointerTo) and type.is_reference


def _apply(ctx: Context, helper: Helper, given: Sequence[syntax.Expr | _Evaluated], span: Span) -> Value:
    function = helper.function
    if function.attributes:
        raise SourceError("a @kernel cannot be called", span)
    if function.body is None:
        raise SourceError(f"'{function.name}' is declared but never defined", span)
    with ctx.within(Scope(helper.scope)):
        params = [declarations.parameter_type(ctx, *param) for param in function.params]
    args = _arguments(ctx, helper, given, params, span)
    if any(frame.helper.key == helper.key for frame in ctx.frames):
        raise SourceError(f"'{function.name}' is recursive, which is not supported", span, "use a loop")
    ctx.depth += _CALL_DEPTH
    ctx.spend(_CALL_OPERATIONS, span)
    function.parse(ctx.depth)
    with ctx.within(Scope(helper.scope)):
        result = declarations.named_type(ctx, function.result).type
        if result not in (ctype.VOID, ctype.AUTO) and not isinstance(result, ctype.PointerTo):
            declarations.complete(result, function.span)
        frame = Frame(helper, result, [], exits.Label("returned"))
        is_pure = _is_scalar(result, *(param.type for param in params)) and not _has_effects(
            helper, ctx.depth
        )
        value = _call_pure(ctx, helper, frame, params, args) if is_pure else _inline(ctx, frame, params, args)
    ctx.depth -= _CALL_DEPTH
    return value


def _is_scalar(*types: ctype.Type) -> bool:
    return all(isinstance(type, ir.Type) and type.kind != "opaque" for type in types)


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
    if frame.result_type in (ctype.VOID, ctype.AUTO):
        return NOTHING
    if frame.result is None:
        raise SourceError(f"'{function.name}' returns no value", function.span)
    value = memory.read(ctx, frame.result, function.span)
    return value.target if _is_reference(frame.result_type) and isinstance(value, Pointer) else value


def leave(ctx: Context, node: syntax.Jump) -> None:
    """Elaborates `return`."""
    frame, span = ctx.frames[-1], node.span
    type, label = frame.result_type, frame.returns
    if label is not None and label.refusal:
        raise SourceError("cannot return from within a parallel loop", span, label.refusal)
    value = NOTHING if node.value is None else initializers.initial_value(ctx, type, node.value)
    if type == ctype.AUTO:
        type = frame.result_type = ctype.decayed(value.type)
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
