"""The IR as text, with all that it holds but source positions.

The syntax is Python's, so that editors colour it and `ast` reads it. The operators mean what C's do. `1` is
an i32 and `1.0` an f32, `x[i:+4]` is a vector of four elements, and a field that has its default is left out.
"""

import keyword
import math
import re
from collections import Counter
from dataclasses import fields, is_dataclass
from typing import Any, assert_never

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.ir import maths, walk

_LEVELS = ("if", "||", "&&", "!", "== != < <= > >=", "|", "^", "&", "<< >>", "+ -", "* / %", "~")
_PRECEDENCE = {op: level for level, ops in enumerate(_LEVELS) for op in ops.split()}
_WORDS = {"||": "or", "&&": "and", "!": "not "}


def show(procedure: ir.Procedure) -> str:
    return _Printer().procedure(procedure)


class _Printer:
    def __init__(self) -> None:
        self.names: dict[ir.Var | ir.Function, str] = {}
        self.clashes: Counter[str] = Counter()
        self.taken = {*keyword.kwlist, *DTYPES, *maths.BUILTINS, *ir.INTRINSICS, *ir.HARDWARE}

    def procedure(self, procedure: ir.Procedure) -> str:
        head = f"def kernel({', '.join(map(self.declare, procedure.params))}):"
        functions = walk.functions(procedure.body)
        nodes = walk.expressions([*procedure.body, *(stmt for each in functions for stmt in each.body)])
        tables = dict.fromkeys(node.var for node in nodes if isinstance(node, ir.Load) and node.var.table)
        lines = [self.declare(table) for table in tables]
        for function in functions:
            lines += [f"@stands_for({function.stands_for!r})"] if function.stands_for else []
            params = ", ".join(map(self.declare, function.params))
            lines += [f"def {self.name(function)}({params}) -> {function.type}:", *self.block(function.body)]
        lines += [f"@aligned({self.name(var)!r}, {size})" for var, size in procedure.alignments]
        return "\n".join([*lines, head, *self.block(procedure.body), ""])

    def name(self, named: ir.Var | ir.Function) -> str:
        if named not in self.names:
            name = stem = re.sub(r"\W|^\d", "_", named.name, flags=re.ASCII)
            while name in self.taken:
                self.clashes[stem] += 1
                name = f"{stem}_{self.clashes[stem]}"
            self.taken.add(name)
            self.names[named] = name
        return self.names[named]

    def declare(self, var: ir.Var, sign: str = ":") -> str:
        type = f"{var.type}{list(var.shape) or ''}"
        options = self.options(var, "name", "type", "space", "shape")
        if options or var.space != "private":
            type = f"{var.space.title()}({', '.join([type, *options])})"
        return f"{self.name(var)}{sign} {type}"

    def options(self, node: Any, *shown: str) -> list[str]:
        return [
            f"{field.name}={self.value(value)}"
            for field in fields(node)
            if field.repr and field.name not in (*shown, "span", "body")
            if (value := getattr(node, field.name)) != field.default
        ]

    def value(self, value: object) -> str:
        if isinstance(value, ir.Expr):
            return self.expr(value)
        if isinstance(value, ir.Var):
            return self.name(value) if value in self.names else f"({self.declare(value, ' :=')})"
        if isinstance(value, (tuple, frozenset)):
            return f"[{', '.join(map(self.value, value if isinstance(value, tuple) else sorted(value)))}]"
        if is_dataclass(value):
            return f"{type(value).__name__}({', '.join(self.options(value))})"
        return repr(value)

    def block(self, body: list[ir.Stmt]) -> list[str]:
        return _indented([line for stmt in body for line in self.statement(stmt)] or ["pass"])

    def statement(self, stmt: ir.Stmt) -> list[str]:
        match stmt:
            case ir.Declare(var, value):
                return [self.declare(var) + (f" = {self.expr(value)}" if value else "")]
            case ir.Store(var, index, value):
                place, text = self.expr(ir.Load(var, index, value.type)), self.expr(value)
                return [f"({place} := {text})" if stmt.initialises else f"{place} = {text}"]
            case ir.Atomic(op, var, index, value):
                operands = [repr(op), self.expr(ir.Load(var, index, var.type)), self.expr(value)]
                return [f"atomic({', '.join(operands + self.options(stmt, 'op', 'var', 'index', 'value'))})"]
            case ir.If(condition, then, otherwise):
                lines = [f"if {self.expr(condition)}:", *self.block(then)]
                return [*lines, "else:", *self.block(otherwise)] if otherwise else lines
            case ir.Loop(condition, body, step):
                test = self.expr(condition)
                test = test if stmt.unroll is None else f"unroll({stmt.unroll}, {test})"
                lines = [f"while {test}:", *self.block(body)]
                return lines + _indented(["with step:", *self.block([*step])] if step else [])
            case ir.Parallel(kind, index, count, body):
                options = [self.expr(count), *self.options(stmt, "kind", "index", "count")]
                options += [f"type={index.type}"] if index.type != ir.I32 else []
                return [f"for {self.name(index)} in {kind}({', '.join(options)}):", *self.block(body)]
            case ir.Launch(name, body):
                options = _indented([f"{option}," for option in self.options(stmt, "name")])
                head = [f"with launch({name!r},", *options, "):"] if options else [f"with launch({name!r}):"]
                return head + self.block(body)
            case ir.Barrier() | ir.Require() | ir.Print():
                return [f"{type(stmt).__name__.lower()}({', '.join(self.options(stmt))})"]
            case ir.TileOp(name, form, places, args):
                return [f"tile.{name}{list(form) or ''}({', '.join(map(self.expr, (*places, *args)))})"]
            case ir.Break():
                return ["break"]
            case ir.Return(value):
                return [f"return {self.expr(value)}"]
        assert_never(stmt)

    def expr(self, expr: ir.Expr, least: int = 0) -> str:
        """In parentheses if it binds less tightly than the level `least`."""
        match expr:
            case ir.Const():
                return _constant(expr)
            case ir.Load(var, index):
                lanes = f":+{expr.type.lanes}" if expr.type.lanes > var.type.lanes else ""
                return self.name(var) + (f"[{self.expr(index)}{lanes}]" if index else "")
            case ir.Cast(operand):
                return f"{expr.type}({self.expr(operand)})"
            case ir.Builtin(name, args):
                type = "" if expr.type == (args[0].type if args else ir.I32) else f"[{expr.type}]"
                return f"{name}{type}({', '.join(map(self.expr, args))})"
            case ir.Call(function, args):
                return f"{self.name(function)}({', '.join(map(self.expr, args))})"
            case ir.Pack(args):
                return self.value(args)
            case ir.Lane(operand, lane):
                return f"{self.expr(operand, len(_LEVELS))}.lane{lane}"
            case ir.Unary(op, operand):
                level = _PRECEDENCE["!" if op == "!" else "~"]
                text = _WORDS.get(op, op) + self.expr(operand, level)
            case ir.Binary(op, left, right):
                level = _PRECEDENCE[op]
                # Python would read `a < b == c` as a chain.
                first = self.expr(left, level + (level == _PRECEDENCE["=="]))
                text = f"{first} {_WORDS.get(op, op)} {self.expr(right, level + 1)}"
            case ir.Select(condition, then, otherwise):
                level = _PRECEDENCE["if"]
                text = f"{self.expr(then, 1)} if {self.expr(condition, 1)} else {self.expr(otherwise)}"
            case _:
                assert_never(expr)
        return f"({text})" if level < least else text


def _constant(const: ir.Const) -> str:
    if const.type == ir.BOOL:
        return str(bool(const.value))
    text = repr(float(const.value) if const.type.is_float else const.value)
    return text if const.type in (ir.I32, ir.F32) and math.isfinite(const.value) else f"{const.type}({text})"


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
