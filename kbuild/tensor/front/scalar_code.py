"""Turns C on single values, as `elementwise` and `reduce` have it, into nodes.

OKL's front end reads it. Straight code and branches become plain nodes, which every rule of the compiler sees
into. Code with a loop or an array stays a function, which a node applies.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import GENERATED
from kbuild.core.signature import Argument
from kbuild.core.sources import Sources
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import Machine
from kbuild.okl import translate
from kbuild.tensor import graph
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.graph import Node

_ENTRY = "kb_body"
_INPUT, _OUTPUT = "kb_input_", "kb_output_"
# `compute` has these too. A spec's own macro of the same name wins.
_MACROS = {"sigmoid": "(1 / (1 + exp(-(x))))", "silu": "((x) / (1 + exp(-(x))))"}


def run_code(
    arguments: Arguments, code: str, values: Mapping[str, Node], changed: Sequence[str]
) -> dict[str, Node]:
    """What the `changed` variables hold after the code, which sees `values` by name."""
    own = list(enumerate(values.items()))
    args = [Argument(f"{_INPUT}{number}", "scalar", value.type.name) for number, (_, value) in own]
    args += [Argument(_OUTPUT + name, "out", values[name].type.name) for name in changed]
    lines = [
        *(
            f"#ifndef {name}\n#define {name}(x) {text}\n#endif"
            for name, text in _MACROS.items()
            if name in code
        ),
        f"@kernel void {_ENTRY}({', '.join(f'{arg.dtype} {_star(arg)}{arg.name}' for arg in args)}) {{",
        *(
            f"{'const ' * (name not in changed)}{value.type} {name} = {_INPUT}{n};"
            for n, (name, value) in own
        ),
        # The loop is what `break` and `continue` leave.
        f'do {{ {code} }} while (0);\n#line 1 "{GENERATED}"',
        *(f"{_OUTPUT}{name}[0] = {name};" for name in changed),
        "}",
    ]
    instance = replace(arguments.instance, args=tuple(args))
    machine = Machine(index_type=arguments.index_type)
    kernel = translate(
        GENERATED, "\n".join(lines), _ENTRY, instance, machine, Sources(), literal_type=arguments.real
    )
    params = kernel.params[: len(values)]
    given = {var: graph.cast(value, var.type) for var, value in zip(params, values.values(), strict=True)}
    outputs = dict(zip(changed, kernel.params[len(values) :], strict=True))
    body = _without_single_loops(kernel.body)
    if _is_straight(body, set(outputs.values())):
        final = _execute(body, dict(given))
        return {name: final[var] for name, var in outputs.items()}
    return {name: _applied(body, given, var, kernel) for name, var in outputs.items()}


def _star(arg: Argument) -> str:
    return "*" * arg.is_array


def _without_single_loops(body: list[ir.Stmt]) -> list[ir.Stmt]:
    """`do { ... } while (0)` as branches."""
    result: list[ir.Stmt] = []
    for old in body:
        stmt = rewrite.map_blocks(old, _without_single_loops)
        if isinstance(stmt, ir.Loop) and stmt.body and isinstance(stmt.body[-1], ir.Break):
            running = ir.Var("running", ir.BOOL)
            result.append(ir.Declare(running, build.TRUE, stmt.span))
            stmt = ir.If(stmt.condition, rewrite.without_breaks(stmt.body, running), [], stmt.span)
        result.append(stmt)
    return result


def _is_straight(body: list[ir.Stmt], outputs: set[ir.Var]) -> bool:
    variables = (effects.mentioned(body) | effects.declared(body)) - outputs
    has_calls = any(isinstance(expr, ir.Call) for expr in walk.expressions(body))
    return not (has_calls or walk.contains(body, ir.Loop) or any(var.shape for var in variables))


def _execute(body: list[ir.Stmt], values: dict[ir.Var, Node]) -> dict[ir.Var, Node]:
    for stmt in body:
        if isinstance(stmt, ir.If):
            condition = _node(stmt.condition, values)
            then, otherwise = (_execute(block, dict(values)) for block in (stmt.then, stmt.otherwise))
            for var, value in then.items():
                values[var] = graph.select(condition, value, otherwise.get(var, value))
        else:
            assert isinstance(stmt, (ir.Declare, ir.Store))
            values[stmt.var] = _node(stmt.value, values) if stmt.value else graph.const(0, stmt.var.type)
    return values


def _node(expr: ir.Expr, values: Mapping[ir.Var, Node]) -> Node:
    if isinstance(expr, ir.Load):
        return values[expr.var]
    args = [_node(operand, values) for operand in walk.operands(expr)]
    match expr:
        case ir.Const():
            return graph.const(expr.value, expr.type)
        case ir.Unary():
            return graph.unary(expr.op, *args)
        case ir.Binary():
            return graph.cast(graph.binary(expr.op, *args), expr.type)
        case ir.Select():
            return graph.select(*args)
        case ir.Builtin():
            return graph.call(expr.name, args, expr.type)
    assert isinstance(expr, ir.Cast)
    return graph.cast(args[0], expr.type)


def _applied(body: list[ir.Stmt], given: dict[ir.Var, Node], output: ir.Var, kernel: ir.Procedure) -> Node:
    """The stores to the outputs end the body, so the function returns one of them instead."""
    stores = [stmt for stmt in body if isinstance(stmt, ir.Store) and stmt.var.space == "global"]
    result = next(store.value for store in stores if store.var is output)
    params = {var: ir.Var(var.name, var.type) for var in given}
    code = rewrite.rename([*body[: len(body) - len(stores)], ir.Return(result, kernel.span)], params)
    name = output.name.removeprefix(_OUTPUT)
    function = ir.Function(name, tuple(params.values()), output.type, kernel.span, code)
    return graph.node("apply", output.type, list(given.values()), function)
