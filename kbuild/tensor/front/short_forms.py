"""Reads `elementwise` and `reduce`, whose indices are implied by how each array lies against the largest."""

from collections.abc import Collection
from dataclasses import replace

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError
from kbuild.core.formula import Snippet
from kbuild.tensor import graph
from kbuild.tensor.front import snippets
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.front.scalar_code import run_code
from kbuild.tensor.graph import Fold, Node, Range
from kbuild.tensor.program import Assign, Program, Tensor, whole

_TERM = "kb_term"


def read_short_form(arguments: Arguments) -> Program:
    return _Reader(arguments).read()


class _Reader:
    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.formula, self.span = arguments, arguments.formula, arguments.span
        self.arrays = {arg.name: arg for arg in arguments.signature.arrays}
        self.initial = dict(arguments.tensors)
        largest = max(self.arrays.values(), key=lambda arg: (len(arg.shape), arg.shape[-1:] != ("1",)))
        self.shape, self.extents = largest.shape, self.initial[largest.name].shape
        self.axes = {name: self.axes_of(name) for name in self.arrays}
        """For each axis of an array, which of the largest's it is. None for one that has one element."""
        spread = {name: set(axes) - {None} for name, axes in self.axes.items()}
        has_total = any(not spread[name] and arg.is_output for name, arg in self.arrays.items())
        if has_total and any(0 < len(axes) < len(self.shape) for axes in spread.values()):
            raise SourceError(
                "a reduction over everything cannot take arrays of one row or column", self.span
            )
        self.row_axes = 0 if has_total else max(0, len(self.shape) - 1)
        self.by_element = {name for name, axes in spread.items() if len(self.shape) - 1 in axes}
        self.results: dict[str, Tensor] = {}

    def axes_of(self, name: str) -> tuple[int | None, ...]:
        arg, shape = self.arrays[name], self.shape
        rows = tuple(range(len(shape) - 1))
        layouts: dict[tuple[str, ...], tuple[int | None, ...]] = {
            shape[:-1]: rows,
            (*shape[:-1], "1"): (*rows, None),
        }
        if not arg.is_output:
            layouts[shape[-1:]] = (len(rows),)
        layouts |= {(): (), ("1",): (None,), shape: tuple(range(len(shape)))}
        if arg.shape not in layouts or (arg.is_output and arg.shape != shape and not self.formula.reductions):
            message = (
                f"'{name}' has the shape [{', '.join(arg.shape)}], which does not fit [{', '.join(shape)}]"
            )
            hint = (
                "an input may also span just the last axis, all but it, or none; `compute` takes any shapes"
            )
            raise SourceError(message, self.span, hint)
        return layouts[arg.shape]

    def read(self) -> Program:
        statements, names = self.formula.statements, [one.name for one in self.formula.reductions]
        stated = self.words(statements) - {*names} if statements else set()
        self.check_outputs(stated, names)
        for reduction in self.formula.reductions:
            ranges = self.ranges()
            values = self.values(self.words(reduction.operand) - {*names}, ranges)
            values[_TERM] = graph.const(0, self.term_type())
            code = f"{_TERM} = ({snippets.placed(reduction.operand)});"
            term = run_code(self.arguments, code, values, [_TERM])[_TERM]
            op = f"f{reduction.op}" if reduction.op != "sum" and term.type.is_float else reduction.op
            value = graph.reduce(
                Fold(op, reduction.name), term, graph.TRUE, ranges[self.row_axes :] or self.once()
            )
            rows = ranges[: self.row_axes]
            result = self.results[reduction.name] = Tensor(
                reduction.name, value.type, self.extents[: len(rows)]
            )
            self.arguments.assigns.append(
                Assign(result, rows, tuple(one.index for one in rows), value, self.span)
            )
            if reduction.name in self.arrays:
                self.store(reduction.name, result.read(*(one.index for one in rows)), ranges)
        if statements:
            ranges = self.ranges()
            changed = [name for name, arg in self.arrays.items() if arg.is_output and name in stated]
            code = f"{snippets.placed(statements)};"
            for name, value in run_code(self.arguments, code, self.values(stated, ranges), changed).items():
                self.store(name, value, ranges)
        return self.arguments.program()

    def check_outputs(self, stated: Collection[str], results: Collection[str]) -> None:
        for name, arg in self.arrays.items():
            if name in results and (name in self.by_element or not arg.is_output):
                raise SourceError(
                    f"'{name}' names both a reduction and an array that cannot hold it", self.span
                )
            if arg.is_output and name not in (*stated, *results):
                raise SourceError(f"the output '{name}' is never assigned", self.span)
            is_updated = name in stated and arg.is_output and (arg.is_input or arg.fill is not None)
            if is_updated and name not in self.by_element and not self.by_element.isdisjoint(stated):
                raise SourceError(f"every element would update '{name}'; make it an `out` array", self.span)

    def words(self, snippet: Snippet) -> set[str]:
        return snippets.identifiers(snippet) | replace(self.formula, statements=None, reductions=()).words

    def ranges(self) -> tuple[Range, ...]:
        names = [*(f"row{axis or ''}" for axis in range(len(self.extents) - 1)), "i"]
        return tuple(whole(name, extent) for name, extent in zip(names, self.extents, strict=False))

    def once(self) -> tuple[Range]:
        return (whole("i", graph.const(1, self.arguments.index_type)),)

    def values(self, words: Collection[str], ranges: tuple[Range, ...]) -> dict[str, Node]:
        """What the code may name, at one element."""
        values = dict(self.arguments.scalars)
        zero = graph.const(0, self.arguments.index_type)
        for name in filter(words.__contains__, self.arrays):
            element = self.initial[name].read(
                *(zero if at is None else ranges[at].index for at in self.axes[name])
            )
            values[name] = graph.cast(element, element.type.accumulator)
        rows = [one.index for one in ranges[: self.row_axes]]
        return values | {name: result.read(*rows) for name, result in self.results.items()}

    def store(self, name: str, value: Node, ranges: tuple[Range, ...]) -> None:
        """An output with one value a row takes that of the row's first element."""
        own = tuple(self.once()[0] if at is None else ranges[at] for at in self.axes[name])
        value = graph.substitute(value, {one.index: one.low for one in ranges if one not in own})
        tensor = replace(self.initial[name])
        subscripts = tuple(one.index for one in own)
        self.arguments.add(Assign(tensor, own, subscripts, graph.cast(value, tensor.type), self.span))

    def term_type(self) -> ir.Type:
        dtypes = [DTYPES[self.arguments.arrays[name].dtype].accumulator for name in self.arrays]
        widest = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.bits))
        if widest in (ir.I32, ir.U32) and ir.U32 in dtypes and any(dtype.is_signed for dtype in dtypes):
            return ir.I64  # neither type orders the values of both
        return widest.promoted
