"""Elaborates statements."""

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import (
    atomics,
    attributes,
    bodies,
    calls,
    declarations,
    exits,
    expressions,
    gotos,
    operands,
    parallel,
    syntax,
)
from kbuild.okl.context import Context, Scope

# Each `else if` is one block deeper, so a longer chain is cut into runs of this many, joined by a flag.
_CHAINED_ARMS = 8


def statement(ctx: Context, node: syntax.Stmt) -> None:
    ctx.descend(node.span)
    match node:
        case syntax.Evaluate():
            expressions.discard(ctx, node.value)
        case syntax.Declaration():
            declarations.declaration(ctx, node)
        case syntax.Block():
            with ctx.within(Scope(ctx.scope)):
                bodies.sequence(ctx, node.body)
        case syntax.If():
            _if(ctx, node)
        case syntax.Loop():
            with ctx.within(Scope(ctx.scope)):
                _loop(ctx, node)
        case syntax.Switch():
            _switch(ctx, node)
        case syntax.Jump():
            _jump(ctx, node)
        case syntax.Labelled():
            gotos.labelled(ctx, node)
        case syntax.Marked(body=None):
            _barrier(ctx, node.attribute)
        case syntax.Marked(body=body) if body:
            atomics.atomic(ctx, body)
        case syntax.Assertion():
            declarations.assertion(ctx, node)
    ctx.depth -= 1


def _barrier(ctx: Context, attribute: syntax.Attribute) -> None:
    """Source for OCCA may have any string, as a label. Every barrier here is of the strongest kind."""
    if attribute.args[1:] or not all(isinstance(arg, syntax.String) for arg in attribute.args):
        raise SourceError('@barrier takes nothing, or a string such as "local"', attribute.span)
    ctx.block.append(ir.Barrier(attribute.span))


def _jump(ctx: Context, node: syntax.Jump) -> None:
    if node.word == "return":
        calls.leave(ctx, node)
        return
    if isinstance(node.value, syntax.Name):
        gotos.goto(ctx, node.value)
        return
    frame = ctx.frames[-1]
    label = frame.breaks if node.word == "break" else frame.continues
    if label is None:
        raise SourceError(f"'{node.word}' is not within a loop", node.span)
    if label.refusal:
        raise SourceError("cannot break out of a parallel loop", node.span, label.refusal)
    label.is_used = True
    ctx.block.append(ir.Break(node.span) if label.is_loop else exits.Exit(node.span, label))


_Arm = tuple[list[ir.Stmt], ir.Expr, list[ir.Stmt], Span]
"""What the test needs to run first, the test, the body, and where."""


def _if(ctx: Context, node: syntax.If) -> None:
    arms: list[_Arm] = []
    last = node.otherwise
    otherwise: list[ir.Stmt] = []
    for condition, body in node.arms:
        with ctx.nested() as before:
            test = operands.condition(ctx, condition)
        if isinstance(test, ir.Const):
            otherwise += before
            if test.value:
                last = body
                break
            continue
        with ctx.nested() as then:
            statement(ctx, body)
        arms.append((otherwise + before, test, then, condition.span))
        otherwise = []
    if not arms:
        ctx.block += otherwise
        with ctx.within(Scope(ctx.scope)):
            bodies.sequence(ctx, [last] if last else [])
        return
    with ctx.nested() as final:
        bodies.sequence(ctx, [last] if last else [])
    ctx.block += _chain(arms, otherwise + final)


def _chain(arms: list[_Arm], otherwise: list[ir.Stmt]) -> list[ir.Stmt]:
    if len(arms) <= _CHAINED_ARMS:
        for before, test, then, span in reversed(arms):
            otherwise = before + exits.branch(test, then, otherwise, span)
        return otherwise
    span = arms[0][-1]
    flag = ir.Var("unmatched", ir.BOOL, span=span)
    result: list[ir.Stmt] = [ir.Declare(flag, build.TRUE, span)]
    for start in range(0, len(arms), _CHAINED_ARMS):
        is_last = start + _CHAINED_ARMS >= len(arms)
        run = _chain(
            arms[start:][:_CHAINED_ARMS], otherwise if is_last else [ir.Store(flag, None, build.TRUE, span)]
        )
        result.append(ir.If(build.load(flag), [ir.Store(flag, None, build.FALSE, span), *run], [], span))
    return result


def _loop(ctx: Context, node: syntax.Loop) -> None:
    marks = attributes.by_name(node.attributes, (*attributes.ON_LOOPS, syntax.UNROLL))
    unroll = _unroll(ctx, marks.pop(syntax.UNROLL, None))
    if marks and parallel.loop(ctx, node, marks):
        return
    if node.start:
        statement(ctx, node.start)
    with ctx.nested() as before:
        test = operands.condition(ctx, node.condition) if node.condition else build.TRUE
    if test == build.FALSE and node.tests_first:
        ctx.block += before
    elif test == build.FALSE and not before:
        done = exits.Label("done")
        ctx.block += exits.remove(bodies.loop_body(ctx, node, done), done, node.span)
    else:
        ctx.block.append(_serial_loop(ctx, node, before, test, unroll))


def _serial_loop(
    ctx: Context, node: syntax.Loop, before: list[ir.Stmt], test: ir.Expr, unroll: int | None
) -> ir.Loop:
    body = bodies.loop_body(ctx, node, exits.Label("", is_loop=True))
    with ctx.nested() as after:
        if node.step:
            expressions.discard(ctx, node.step)
    step = [stmt for stmt in after if isinstance(stmt, ir.Store)]
    if len(step) < len(after):
        body, step = body + after, []
    if before or not node.tests_first:
        check = before + exits.branch(test, [], [ir.Break(node.span)], node.span)
        body, test = check + body if node.tests_first else body + check, build.TRUE
    return ir.Loop(test, body, step, node.span, unroll)


def _unroll(ctx: Context, pragma: syntax.Attribute | None) -> int | None:
    if pragma is None or not pragma.args:
        return None if pragma is None else 0
    count = operands.integer_constant(ctx, attributes.expressions(pragma, 1, 1)[0], "the count to unroll")
    return max(count, 1)


def _switch(ctx: Context, node: syntax.Switch) -> None:
    value = operands.scalar(ctx, node.value)
    if value.type.is_float:
        raise SourceError(f"a switch needs an integer, not {value.type}", node.value.span)
    value = ctx.freeze(build.cast(value, value.type.promoted), node.span, "selector")
    tests = _case_tests(ctx, node, value)
    frame, done = ctx.frames[-1], exits.Label("done")
    outer, frame.breaks = frame.breaks, done
    run: list[ir.Stmt] = []
    fell: ir.Expr = build.FALSE
    with ctx.within(Scope(ctx.scope)) as scope:
        for section, test in zip(node.sections, tests, strict=True):
            if fell != build.FALSE:
                test = ctx.freeze(build.binary("||", fell, test), node.span, "entered")
            with ctx.nested() as body, ctx.within(scope):
                bodies.sequence(ctx, section.body)
            shared, body = exits.split_declarations(body) if scope.names else ([], body)
            ctx.block += shared
            fell = build.FALSE if exits.always_leaves(body) else test
            run += exits.branch(test, body, [], node.span)
            if fell == build.FALSE or section is node.sections[-1]:
                ctx.block += exits.remove(run, done, node.span)
                run = []
    frame.breaks = outer


def _case_tests(ctx: Context, node: syntax.Switch, value: ir.Expr) -> list[ir.Expr]:
    """For each section, whether the switch jumps to it."""
    matches: dict[ir.Const, ir.Expr] = {}
    own: list[list[ir.Expr]] = []
    for section in node.sections:
        own.append([])
        for label in filter(None, section.labels):
            case = build.const(operands.integer_constant(ctx, label, "a case"), value.type)
            if case in matches:
                raise SourceError(f"case {case.value} is given twice", label.span)
            matches[case] = build.binary("==", value, case)
            own[-1].append(matches[case])
    if sum(section.labels.count(None) for section in node.sections) > 1:
        raise SourceError("this switch has more than one default", node.span)
    for section, tests in zip(node.sections, own, strict=True):
        if None in section.labels:
            tests.append(build.unary("!", _any(list(matches.values()))))
    return [_any(tests) for tests in own]


def _any(tests: list[ir.Expr]) -> ir.Expr:
    """A balanced tree, so that many cases do not make a deep one."""
    if len(tests) < 2:
        return tests[0] if tests else build.FALSE
    half = (len(tests) + 1) // 2
    return build.binary("||", _any(tests[:half]), _any(tests[half:]))
