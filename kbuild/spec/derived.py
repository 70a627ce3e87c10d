"""Checks derived scalars, such as `stride: i32 = cols`, and puts them in the order to work them out in."""

import graphlib
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.evaluate import MATHS_FUNCTIONS, bind, evaluate
from kbuild.core.signature import Argument
from kbuild.spec import limits
from kbuild.spec.context import Context

# As in `1.0f`, which people copy from their host code.
_FLOAT_SUFFIX = re.compile(r"(?<![\w.])((?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)[fF]\b")
_ARITHMETIC = ("+", "-", "*", "/", "**", "min", "max", "abs")


class Scalars:
    def __init__(
        self, args: Sequence[Argument], places: Mapping[str, Context], dtypes: Callable[[str], list[str]]
    ) -> None:
        """`dtypes` gives those that an argument's type may stand for."""
        self.args, self.places, self.dtypes = args, places, dtypes
        self.derived = {
            arg.name: replace(arg, value=_FLOAT_SUFFIX.sub(r"\1 ", arg.value)) for arg in args if arg.value
        }
        self.floats = {
            arg.name
            for arg in args
            if not arg.is_array and any(DTYPES[one].is_float for one in dtypes(arg.dtype))
        }
        self.trees: dict[str, expr.Expr] = {}
        for name, arg in self.derived.items():
            with suppress(expr.ExprError):  # `checked` reports it
                self.trees[name] = expr.parse(arg.value)

    def spelled_out(self, axis: str, context: Context) -> str:
        """The axis with each derived scalar's expression in its place."""
        text = axis
        for _ in range(limits.EXPRESSION_DEPTH):
            tree = expr.parse(text)
            if not (used := [name for name in expr.names(tree) if name in self.trees]):
                return text
            for name in used:
                if name in self.floats or any(map(_is_real_or_cast, expr.walk(self.trees[name]))):
                    context.error(f"'{name}' is made with floats or casts, so it cannot stand in a shape")
                    return axis
            tree = expr.replace(tree, {expr.Name(name): self.trees[name] for name in used})
            text = expr.unparse(tree)
            if len(text) > limits.EXPRESSION_LENGTH or expr.height(tree) > limits.EXPRESSION_DEPTH:
                break
        context.error(f"with its derived scalars written out, '{axis}' is too long or has no end")
        return axis

    def checked(
        self, others: Sequence[str], defines: Mapping[str, Number], types: Collection[str]
    ) -> tuple[Argument, ...]:
        """`others` are the sizes and constants."""
        known = [*(arg.name for arg in self.args if arg.is_optional or not arg.is_array), *others, *defines]
        sound: dict[str, Argument] = {}
        needs: dict[str, list[str]] = {}
        for name, arg in self.derived.items():
            context = self.places[name]
            errors_before, offset = len(context.errors), context.node.value.index("=") + 1
            used = context.expression(arg.value, known, types, offset, reals=True)
            if len(context.errors) == errors_before:
                tree = bind(arg.value, defines, {})
                if problem := self._problem(arg, tree):
                    start = offset + len(arg.value) - len(arg.value.lstrip())
                    context.error(*problem, context.span_of(start, len(arg.value.strip())))
                sound[name], needs[name] = replace(arg, value=expr.unparse(tree)), used
        try:
            in_order = list(graphlib.TopologicalSorter(needs).static_order())
        except graphlib.CycleError as error:
            circle = error.args[1][::-1]
            self.places[circle[0]].error(f"'{circle[0]}' is made from itself: {' -> '.join(circle)}")
            in_order = list(sound)
        return tuple(sound[name] for name in in_order if name in sound)

    def _problem(self, arg: Argument, tree: expr.Expr) -> tuple[str, str | None] | None:
        if arg.name in self.floats and (whole := next(self._whole_divisions(tree), None)):
            text = expr.unparse(whole)
            hint = f"write 1.0 * {text} for the fraction, or i64({text}) to drop it"
            return f"'{text}' is ambiguous: '/' on whole numbers drops the remainder", hint
        if expr.names(tree):
            return None
        try:
            value = evaluate(tree, {})
        except expr.ExprError as error:
            return str(error), None
        for dtype in (DTYPES[name] for name in self.dtypes(arg.dtype)):
            if dtype.is_integer and not dtype.limits[0] <= value <= dtype.limits[1]:
                return f"{value} does not fit in the {dtype.name} '{arg.name}'", None
        return None

    def _is_real(self, node: expr.Expr) -> bool:
        if isinstance(node, expr.Name):
            return node.name in self.floats
        if isinstance(node, expr.Literal):
            return isinstance(node.value, float)
        if node.op in (*_ARITHMETIC, "?:"):
            return any(map(self._is_real, node.operands[node.op == "?:" :]))
        return node.op in MATHS_FUNCTIONS or (node.op in DTYPES and DTYPES[node.op].is_float)

    def _whole_divisions(self, node: expr.Expr) -> Iterator[expr.Expr]:
        """Those whose result goes into a float."""
        if isinstance(node, expr.Apply) and (node.op in _ARITHMETIC or self._is_real(node)):
            if node.op == "/" and not self._is_real(node):
                yield node
            for operand in node.operands[node.op == "?:" :]:
                yield from self._whole_divisions(operand)


def _is_real_or_cast(node: expr.Expr) -> bool:
    if isinstance(node, expr.Apply):
        return node.op in MATHS_FUNCTIONS or node.op in DTYPES
    return isinstance(node, expr.Literal) and isinstance(node.value, float)
