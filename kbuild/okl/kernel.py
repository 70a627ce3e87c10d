"""Elaborates a file's own declarations, and one kernel with its parameters matched to the spec."""

from dataclasses import replace

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, did_you_mean
from kbuild.core.expr import names, parse
from kbuild.core.instance import Instance
from kbuild.core.signature import Argument
from kbuild.ir import build, rewrite, walk
from kbuild.okl import (
    attributes,
    bodies,
    ctype,
    declarations,
    exits,
    limits,
    namespaces,
    overloads,
    pointers,
    syntax,
)
from kbuild.okl.context import Context, Frame, Helper, Overloads, Qualified, Scope, Template
from kbuild.okl.values import ZERO, Bundle, Cell, Place, Pointer, Value


def file_scope(ctx: Context, items: list[syntax.Item]) -> None:
    for item in items:
        if isinstance(item, syntax.Namespace):
            _namespace(ctx, item)
        elif isinstance(item, syntax.Using):
            _use(ctx, item.name)
        elif isinstance(item, syntax.Assertion):
            declarations.assertion(ctx, item)
        elif isinstance(item, syntax.Function):
            overloads.declare(ctx, item)
        elif isinstance(item, syntax.StructTemplate):
            ctx.scope.bind(item.record.tag or "", Template(item, ctx.scope), item.record.span)
        else:
            declarations.declaration(ctx, item)
            if ctx.block:
                message = "a variable outside a function needs a value that is known at compile time"
                raise SourceError(message, item.declarators[-1].span if item.declarators else item.span)


def _namespace(ctx: Context, node: syntax.Namespace) -> None:
    with ctx.within(Scope(ctx.scope)) as scope:
        _use(ctx, node.name)
        file_scope(ctx, node.items)
    ctx.scope.names |= namespaces.exported(scope.names, {}, node.name)
    ctx.scope.dimensions |= namespaces.exported(scope.dimensions, {}, node.name)
    for name, found in scope.names.items():  # a spec names a kernel as OCCA's hosts do, by its own name
        if isinstance(found, Overloads) and found.helpers[0].function.attributes:
            ctx.scope.names[name] = found


def _use(ctx: Context, namespace: str) -> None:
    scope = ctx.scope
    visible = {name: found for name in scope.visible() if (found := scope.find(name)) is not None}
    for name, found in namespaces.members(visible, namespace).items():
        own = scope.names.setdefault(name, found)
        if isinstance(own, Overloads) and isinstance(found, Overloads):
            scope.names[name] = Overloads(
                tuple({one.key: one for one in own.helpers + found.helpers}.values())
            )


def kernel(ctx: Context, function: syntax.Function, instance: Instance) -> ir.Procedure:
    """The context's scope is the one that declares it."""
    if declarations.named_type(ctx, function.result).type != ctype.VOID:
        raise SourceError("a @kernel returns void", function.span)
    function.parse(ctx.depth)
    helper = Helper(function, ctx.scope)
    with ctx.nested() as body:
        structs = {one.name: one for one in instance.parameters if one.fields}
        params: list[ir.Var] = []
        for specifiers, declarator in function.params:
            if declarator.name in structs:
                params += _struct(ctx, specifiers, declarator, list(structs[declarator.name].leaves()))
            else:
                params.append(_parameter(ctx, specifiers, declarator, instance))
        of_host = {name for arg in instance.derived for name in (arg.name, *names(parse(arg.value)))}
        of_host -= {arg.name for arg in instance.args if arg.is_array}
        for arg in instance.args:
            if arg.name not in (*instance.sizes, *of_host) and all(
                param.name != arg.name for param in params
            ):
                raise SourceError(
                    f"the spec's argument '{arg.name}' is not a parameter of this kernel", function.span
                )
        body += bodies.elaborate_body(ctx, Frame(helper, ctype.VOID, [], exits.Label("returned")))
    for block in (body, *(each.body for each in ctx.functions.values())):
        _check_depth(block)
    body = pointers.resolve(ctx, body)
    marked = {var: replace(var, volatile=True) for var in ctx.volatile}
    flags = [var for var in ctx.presence.values() if all(param.name != var.name for param in params)]
    passed = tuple(marked.get(var, var) for var in (*params, *flags))
    return ir.Procedure(passed, rewrite.rename(body, marked), function.span)


def _check_depth(body: list[ir.Stmt]) -> None:
    for _ in range(limits.BLOCK_DEPTH):
        body = [inner for stmt in body for block in walk.blocks(stmt) for inner in block]
        if not body:
            return
    raise SourceError(f"blocks are nested deeper than the limit of {limits.BLOCK_DEPTH}", body[0].span)


def _parameter(
    ctx: Context, specifiers: syntax.Specifiers, declarator: syntax.Declarator, instance: Instance
) -> ir.Var:
    name, span = declarator.name, declarator.span
    arg = next((arg for arg in instance.args if arg.name == name), None)
    if arg is None and name not in instance.sizes:
        known = [*(arg.name for arg in instance.args), *instance.sizes]
        raise SourceError(f"the spec has no argument or size '{name}'", span, did_you_mean(name, known))
    if arg is not None and arg.is_array and specifiers.base == "char" and arg.dtype == "u8":
        specifiers = specifiers._replace(base="u8")
    if [step.op for step in declarator.derivations] == ["&"] and not (arg and arg.is_array):
        declarator = replace(declarator, derivations=[])  # OCCA's CPU modes take scalars by reference
    attributes.by_name(specifiers.attributes + declarator.attributes, attributes.ON_NAMES)
    declared = declarations.parameter_type(ctx, specifiers, declarator)
    type = declared.type
    if isinstance(type, ir.Type) == (arg is not None and arg.is_array):
        wanted = "an array" if isinstance(type, ir.Type) else "a scalar"
        raise SourceError(f"'{name}' is {ctype.describe(type)} here, but {wanted} in the spec", span)
    if arg is not None and arg.is_array:
        return _array(ctx, declarator, declared, arg, instance.presence.get(name))
    if arg is not None and DTYPES[arg.dtype].is_float and isinstance(type, ir.Type) and not type.is_float:
        raise SourceError(f"'{name}' is {type} here, but {arg.dtype} in the spec", span)
    return bodies.scalar_parameter(ctx, specifiers, declarator, "param")


def _struct(
    ctx: Context, specifiers: syntax.Specifiers, declarator: syntax.Declarator, fields: list[str]
) -> list[ir.Var]:
    """A struct or a vector by value, whose numbers the spec has as scalars."""
    declared, span = declarations.parameter_type(ctx, specifiers, declarator), declarator.span
    type = declared.type
    is_plain = isinstance(type, (ctype.Struct, ctype.Vector)) and not ctype.holds_pointer(type)
    if isinstance(type, ctype.PointerTo) or not is_plain or len(ctype.leaves(type)) != len(fields):
        wanted = f"a struct of {len(fields)} numbers"
        raise SourceError(
            f"'{declarator.name}' is {ctype.describe(type)} here, but {wanted} in the spec", span
        )
    scalars = [scalar for scalar, _ in ctype.leaves(type)]
    params = [
        ir.Var(name, one.promoted, "param", span=span) for name, one in zip(fields, scalars, strict=True)
    ]
    ctx.fixed.update(params)
    value: Value = Bundle(type, tuple(map(build.cast, map(build.load, params), scalars)))
    if declarator.is_changed:
        value = declarations.define(ctx, declarator, declared, value, "private")
    declarations.bind(ctx, declarator, declared, value)
    return params


def _array(
    ctx: Context, declarator: syntax.Declarator, declared: Qualified, arg: Argument, flag: str | None
) -> ir.Var:
    type, name, span = declared.type, declarator.name, declarator.span
    target = type.target if isinstance(type, ctype.PointerTo) else type
    if ctype.holds_pointer(target):
        raise SourceError(
            f"'{name}' holds pointers, which an argument cannot", span, "pass each array by itself"
        )
    if target != ctype.VOID and list(ctype.layout(target)) != [DTYPES[arg.dtype]]:
        held = " and ".join(scalar.name for scalar in ctype.layout(target))
        raise SourceError(f"'{name}' holds {held} here, but {arg.dtype} in the spec", span)
    var = ir.Var(name, DTYPES[arg.dtype], "global", span=span)
    if arg.role == "in":
        ctx.inputs.add(var)
    if flag:
        ctx.presence[var] = ir.Var(flag, ir.BOOL, "param", span=span)
        ctx.fixed.add(ctx.presence[var])
    cells = (Cell(var, ZERO),)
    value: Value
    if not isinstance(type, ctype.PointerTo):
        _check_by_value(target, arg, declarator)
        value = Place(target, cells, declared.is_const)
    elif type.is_reference:
        value = Place(target, cells, type.is_const)
    else:
        value = declarations.define(ctx, declarator, declared, Pointer(type, cells), "private")
    declarations.bind(ctx, declarator, declared, value)
    return var


def _check_by_value(type: ctype.Object, arg: Argument, declarator: syntax.Declarator) -> None:
    count = ctype.layout(type)[DTYPES[arg.dtype]]
    if arg.role != "in" or (arg.count.isdigit() and int(arg.count) != count):
        message = f"'{arg.name}' is passed by value, so the spec must have it as 'in {arg.dtype}[{count}]'"
        raise SourceError(message, declarator.span)
