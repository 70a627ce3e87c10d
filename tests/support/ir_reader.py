"""Reads what `kbuild.ir.text.show` prints. It folds and checks nothing, so it can make bad IR too."""

import ast
import re
import textwrap
from dataclasses import fields, replace

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Span
from kbuild.ir import build

_NODES = (
    "Add Sub Mult Div Mod BitAnd BitOr BitXor LShift RShift Eq NotEq Lt LtE Gt GtE And Or Not USub Invert"
)
_SIGNS = "+ - * / % & | ^ << >> == != < <= > >= && || ! - ~"
OPERATORS = {getattr(ast, node): sign for node, sign in zip(_NODES.split(), _SIGNS.split(), strict=True)}
LITERALS = {bool: ir.BOOL, int: ir.I32, float: ir.F32}
SIMPLE_STATEMENTS = {"barrier": ir.Barrier, "reduce": ir.Reduce, "require": ir.Require, "print": ir.Print}


def read(text):
    return Reader().procedure(ast.parse(textwrap.dedent(text).lstrip("\n")).body)


def span_of(node):
    return Span("ir", node.lineno, node.col_offset + 1)


def type_named(name):
    element, lanes = re.fullmatch(r"(\w+?)(?:x(\d+))?", name).groups()
    return DTYPES[element].vector(int(lanes or 1)) if element in DTYPES else None


def number(node):
    """None if it is no literal."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name("inf" | "nan" as name):
            return float(name)
        case ast.UnaryOp(ast.USub(), operand) if (value := number(operand)) is not None:
            return -value
    return None


class Reader:
    def __init__(self):
        self.names = {}

    def procedure(self, nodes):
        *definitions, kernel = nodes
        for node in definitions:
            if isinstance(node, ast.AnnAssign):
                self.declare(node.target.id, node.annotation)
                continue
            stands_for = next((mark.args[0].value for mark in node.decorator_list), None)
            head = node.name, self.params(node), type_named(node.returns.id), span_of(node)
            self.names[node.name] = ir.Function(*head, self.block(node.body), stands_for)
        params = self.params(kernel)
        aligned = [(self.names[mark.args[0].value], mark.args[1].value) for mark in kernel.decorator_list]
        return ir.Procedure(params, self.block(kernel.body), span_of(kernel), tuple(aligned))

    def params(self, function):
        return tuple(self.declare(arg.arg, arg.annotation) for arg in function.args.args)

    def declare(self, name, node):
        """A name always stands for one variable, which may be declared in several places."""
        space, options, span = "private", {}, span_of(node)
        if isinstance(node, ast.Call):
            space, options, node = node.func.id.lower(), self.options(ir.Var, node), node.args[0]
        if isinstance(node, ast.Subscript):
            shape, node = ast.literal_eval(node.slice), node.value
            options["shape"] = shape if isinstance(shape, tuple) else (shape,)
        return self.names.setdefault(name, ir.Var(name, type_named(node.id), space, span=span, **options))

    def options(self, kind, call):
        """The call's keywords, as the fields of a class."""
        hints = {field.name: str(field.type) for field in fields(kind)}
        given = {
            each.arg: self.value(each.value, hints[each.arg]) for each in call.keywords if each.arg != "type"
        }
        return given | ({"span": span_of(call)} if "span" in hints and kind is not ir.Var else {})

    def value(self, node, hint):
        match node:
            case ast.List(items):
                return (frozenset if "frozenset" in hint else tuple)(self.value(item, hint) for item in items)
            case ast.NamedExpr(target, annotation):
                return self.declare(target.id, annotation)
            case ast.Call(ast.Name("Trips" | "Group" | "GridLoop" as name)):
                return getattr(ir, name)(**self.options(getattr(ir, name), node))
        if "Const" in hint:
            return self.expr(node)
        return self.names[node.id] if number(node) is None else number(node)

    def block(self, nodes):
        return [self.statement(node) for node in nodes if not isinstance(node, ast.Pass)]

    def statement(self, node):
        span = span_of(node)
        match node:
            case ast.AnnAssign(target, annotation, value):
                value = value and self.expr(value)
                return ir.Declare(self.declare(target.id, annotation), value, span)
            case ast.Assign([target], value) | ast.Expr(ast.NamedExpr(target, value)):
                place = self.expr(target)
                return ir.Store(place.var, place.index, self.expr(value), span, isinstance(node, ast.Expr))
            case ast.Expr(ast.Call(ast.Name("atomic"), [op, target, value], keywords)):
                place, more = self.expr(target), {each.arg: self.expr(each.value) for each in keywords}
                old, expected = more["old"].var if "old" in more else None, more.get("expected")
                return ir.Atomic(op.value, place.var, place.index, self.expr(value), span, old, expected)
            case ast.Expr(ast.Call(ast.Name(name)) as call):
                return SIMPLE_STATEMENTS[name](**self.options(SIMPLE_STATEMENTS[name], call))
            case ast.If(test, then, otherwise):
                return ir.If(self.expr(test), self.block(then), self.block(otherwise), span)
            case ast.While(ast.Call(ast.Name("unroll"), [count, test]), body):
                return replace(self.loop(test, body, span), unroll=count.value)
            case ast.While(test, body):
                return self.loop(test, body, span)
            case ast.For(target, call, body):
                type = next((each.value.id for each in call.keywords if each.arg == "type"), "i32")
                index, count = self.declare(target.id, ast.copy_location(ast.Name(type), node)), call.args[0]
                options = self.options(ir.Parallel, call)
                return ir.Parallel(call.func.id, index, self.expr(count), self.block(body), **options)
            case ast.With([ast.withitem(call)], body):
                options = self.options(ir.Launch, call)
                return ir.Launch(call.args[0].value, self.block(body), **options)
            case ast.Break():
                return ir.Break(span)
            case ast.Return(value):
                return ir.Return(self.expr(value), span)
        raise SyntaxError(f"line {span.line} is no statement of the IR")

    def loop(self, test, body, span):
        match body:
            case [*body, ast.With([ast.withitem(ast.Name("step"))], step)]:
                return ir.Loop(self.expr(test), self.block(body), self.block(step), span)
        return ir.Loop(self.expr(test), self.block(body), [], span)

    def expr(self, node):
        if (value := number(node)) is not None:
            return build.const(value, LITERALS[type(value)])
        match node:
            case ast.Name(name):
                return ir.Load(self.names[name], None, self.names[name].type)
            case ast.Subscript(ast.Name(name), ast.Slice(first, lanes)):
                var = self.names[name]
                return ir.Load(var, self.expr(first), var.type.vector(ast.literal_eval(lanes)))
            case ast.Subscript(ast.Name(name), index):
                return ir.Load(self.names[name], self.expr(index), self.names[name].type)
            case ast.UnaryOp(op, operand):
                operand = self.expr(operand)
                return ir.Unary(OPERATORS[type(op)], operand, operand.type)
            case (
                ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) | ast.BoolOp(op, [left, right])
            ):
                op, left = OPERATORS[type(op)], self.expr(left)
                return ir.Binary(
                    op, left, self.expr(right), ir.BOOL if op in build.COMPARISONS else left.type
                )
            case ast.BoolOp(op, [*first, last]):
                return self.expr(ast.BoolOp(op, [ast.BoolOp(op, first), last]))
            case ast.IfExp(test, then, otherwise):
                then = self.expr(then)
                return ir.Select(self.expr(test), then, self.expr(otherwise), then.type)
            case ast.List(items):
                lanes = tuple(map(self.expr, items))
                return ir.Pack(lanes, lanes[0].type.vector(len(lanes)))
            case ast.Attribute(vector, lane):
                vector = self.expr(vector)
                return ir.Lane(vector, int(lane.removeprefix("lane")), vector.type.element)
            case ast.Call(ast.Subscript(name, result), args):
                return ir.Builtin(name.id, tuple(map(self.expr, args)), type_named(result.id))
            case ast.Call(ast.Name(name), args):
                return self.call(name, args)
        raise SyntaxError(f"{ast.unparse(node)} is no expression of the IR")

    def call(self, name, nodes):
        if result := type_named(name):
            value = number(nodes[0])
            return ir.Cast(self.expr(nodes[0]), result) if value is None else ir.Const(value, result)
        args = tuple(map(self.expr, nodes))
        if isinstance(function := self.names.get(name), ir.Function):
            return ir.Call(function, args, function.type)
        return ir.Builtin(name, args, args[0].type if args else ir.I32)
