"""Turns an `elementwise` or `reduce` body into portable source, by a template."""

import json
import math
import re
from dataclasses import dataclass, replace
from typing import Literal

from kbuild.core import expr, templates
from kbuild.core.dtypes import DTYPES, DType
from kbuild.core.errors import SourceError, Span
from kbuild.core.signature import Argument, Signature
from kbuild.ir.program import Machine
from kbuild.okl import tokenize
from kbuild.spec.kernel import Body, Choice, Snippet

ENTRY = "declared_body"
# Partial results of a reduction over everything: enough groups to fill any GPU, few enough for one to finish.
MAX_PARTIALS = 2048
# The vectors that a thread asks for before it needs the first. With 4, one wave of threads saturates an H200.
LOADS_IN_FLIGHT = 4
SCALAR_LOADS_IN_FLIGHT = 8
# So that a group of 256 reads all the partials in one wait.
PARTIALS_IN_FLIGHT = 8

Extent = Literal["full", "column", "row", "single"]
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass(frozen=True)
class Declared:
    text: str
    literal_type: DType
    signature: Signature
    """Without the fills that the text does itself."""
    scratch: tuple[Argument, ...]
    preconditions: tuple[str, ...]


@dataclass(frozen=True)
class Operand:
    """An array, as the templates see it."""

    name: str
    dtype: str
    value_type: str
    extent: Extent
    is_read: bool
    is_written: bool
    start: str
    """An element's first value, where it is not read."""


@dataclass(frozen=True)
class Pass:
    """One walk over the elements: a reduction, or the statements that come last."""

    code: str
    operands: tuple[Operand, ...]
    name: str = ""
    op: str = ""
    identity: str = ""

    @property
    def is_per_element(self) -> bool:
        return any(one.extent in ("full", "column") for one in self.operands)


class _Names:
    """Gives the templates' own variables names that none of the user's has."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = taken

    def __getitem__(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        return name


def declare(signature: Signature, body: Body, choice: Choice, machine: Machine) -> Declared:
    snippets = [*(reduction.operand for reduction in body.reductions), *filter(None, [body.statements])]
    macros = {word for text in body.defines.values() for word in re.findall(r"\w+", text)}
    used = {snippet: _identifiers(snippet) | macros for snippet in snippets}
    results = [reduction.name for reduction in body.reductions]
    taken = {*(arg.name for arg in signature.args), *signature.sizes, *choice.tuning, *choice.specialize}
    names = _Names(taken.union(results, body.defines, *used.values()))
    where = snippets[-1].span
    shape, is_by_row, operands = _layout(signature, choice, bool(results), where)
    compute = _compute_type(operands, bool(results))
    passes = [
        Pass(
            _placed(reduction.operand),
            tuple(
                one for one in operands if one.is_read and one.name in used[reduction.operand] - {*results}
            ),
            reduction.name,
            reduction.op,
            _identity(reduction.op, compute),
        )
        for reduction in body.reductions
    ]
    stated = used[body.statements] if body.statements else set()
    code = f"{_placed(body.statements)};" if body.statements else ""
    if stated & {"break", "continue"}:  # they would leave the template's loop, and skip its stores
        code = f"do {{ {code} }} while (0);"
    last = Pass(code, tuple(one for one in operands if one.name in stated - {*results}))
    _check_outputs(operands, last, results, where)
    kept, split = (int(choice.tuning[name]) if name in body.knobs else 0 for name in ("KEEP", "SPLIT"))
    split = (split if is_by_row else split or MAX_PARTIALS) if results else 0
    scratch = _partials(
        [names[f"{name}_partials"] for name in results if split], compute, shape, is_by_row, split
    )
    literal_type = compute if DTYPES[compute].is_float else "f64" if DTYPES[compute].bits == 64 else "f32"
    vector_size = choice.tuning["VEC"]
    stored_results = [one for one in operands if one.name in results]
    # Repeats are harmless only if all threads read before any stores, and an empty row has no result.
    repeats = bool(kept and results) and last.is_per_element and not (stored_results or machine.serial)
    text = templates.render(
        f"declarative/{'split' if split else 'rows' if is_by_row else 'elementwise'}.okl.j2",
        entry=ENTRY,
        parameters=_parameters(signature, choice, scratch, compute),
        n=names,
        compute=compute,
        rows=_c_product(shape[:-1], where),
        length=_c_product(shape[-1:] if is_by_row else shape, where),
        is_by_row=is_by_row,
        reductions=passes,
        last=last,
        stored_results=stored_results,
        axes="xyz"[: len(choice.max_inner_dims or "x")],
        keepable=[one for one in operands if one.is_read and one.extent == "full"],
        is_serial=machine.serial,
        kept=kept,
        repeats=repeats,
        split=split,
        loads_in_flight=LOADS_IN_FLIGHT if vector_size > 1 else SCALAR_LOADS_IN_FLIGHT,
        partials_in_flight=PARTIALS_IN_FLIGHT,
    )
    preconditions = (f"({shape[-1]}) % {vector_size} == 0",) if is_by_row and vector_size > 1 else ()
    unread = {one.name for one in operands if not one.is_read}
    args = tuple(replace(arg, fill=None) if arg.name in unread else arg for arg in signature.args)
    return Declared(text, DTYPES[literal_type], replace(signature, args=args), scratch, preconditions)


def _partials(
    names: list[str], dtype: str, shape: tuple[str, ...], is_by_row: bool, split: int
) -> tuple[Argument, ...]:
    """Each row has a partial for each of its `ceil_div(split, rows)` groups, and then its result."""
    rows = " * ".join(f"({axis})" for axis in shape[:-1]) if is_by_row else ""
    count = f"{split} + 2 * {rows}" if rows else str(split + 1)
    return tuple(Argument(name, "scratch", dtype, (count,)) for name in names)


def _identifiers(snippet: Snippet) -> set[str]:
    """The words of a snippet, which must be whole C: nothing in it may reach out into the template."""
    open_brackets: list[str] = []
    tokens = tokenize(snippet.span.file, snippet.text)
    for token in tokens:
        if token.text in _CLOSERS:
            open_brackets.append(_CLOSERS[token.text])
        elif token.text in _CLOSERS.values() and open_brackets and open_brackets[-1] == token.text:
            open_brackets.pop()
        elif token.text in (*_CLOSERS.values(), "#", "@", "\\", "return"):
            raise SourceError(f"'{token.text}' cannot stand here", _within(snippet, token.span))
    if open_brackets:
        raise SourceError(f"a '{open_brackets[-1]}' is missing", snippet.span)
    return {token.text for token in tokens if token.text.isidentifier()}


def _within(snippet: Snippet, inner: Span) -> Span:
    return Span(snippet.span.file, snippet.span.line + inner.line - 1, snippet.span.column + inner.column - 1)


def _placed(snippet: Snippet) -> str:
    """The snippet at the line and column that it has in the spec, so that errors point there."""
    span, lines = snippet.span, snippet.text.rstrip().split("\n")
    indented = "\n".join(" " * (span.column - 1) + line for line in lines)
    last = f"#line {span.line + len(lines) - 1}\n{' ' * (span.column - 1 + len(lines[-1]))}"
    return f"\n#line {span.line} {json.dumps(span.file, ensure_ascii=False)}\n{indented}\n{last}"


def _layout(
    signature: Signature, choice: Choice, reduces: bool, where: Span
) -> tuple[tuple[str, ...], bool, list[Operand]]:
    """The full shape, whether the work goes row by row, and how each array lies against that shape."""
    shape = max((arg.shape for arg in signature.arrays), key=lambda own: (len(own), own[-1:] != ("1",)))
    operands = []
    for arg in (arg.typed(choice.types) for arg in signature.arrays):
        extents: dict[tuple[str, ...], Extent] = {shape[:-1]: "row", (*shape[:-1], "1"): "row"}
        if not arg.is_output:
            extents[shape[-1:]] = "column"
        extents[()] = extents[("1",)] = "single"
        extents[shape] = "full"
        if arg.shape not in extents or (arg.is_output and arg.shape != shape and not reduces):
            own, full = ", ".join(arg.shape), ", ".join(shape)
            message = f"'{arg.name}' has the shape [{own}], which does not fit [{full}]"
            raise SourceError(
                message, where, "an input may also span just the last axis, all but it, or none"
            )
        value_type = DTYPES[arg.dtype].accumulator.name
        # With no reduction, an output may be an input too, which a fill before the launch would wipe out.
        is_read = arg.is_input or (reduces and arg.fill is not None)
        operands.append(
            Operand(arg.name, arg.dtype, value_type, extents[arg.shape], is_read, arg.is_output, _start(arg))
        )
    has_total = any(one.extent == "single" and one.is_written for one in operands)
    has_rows = any(one.extent in ("row", "column") for one in operands)
    if has_total and has_rows:
        raise SourceError("a reduction over everything cannot take arrays of one row or column", where)
    return shape, has_rows or (reduces and len(shape) > 1 and not has_total), operands


def _start(arg: Argument) -> str:
    if arg.fill is None:
        return "0"
    dtype = DTYPES[arg.dtype]
    value = dtype.convert(arg.fill)
    if not dtype.is_float:
        return f"({dtype.name}){value % 2**dtype.bits}u"
    return repr(value) if math.isfinite(value) else repr(value).upper().replace("INF", "INFINITY")


def _check_outputs(operands: list[Operand], last: Pass, results: list[str], where: Span) -> None:
    for one in operands:
        if one.name in results and (one.extent == "full" or not one.is_written):
            raise SourceError(f"'{one.name}' names both a reduction and an array that cannot hold it", where)
        if one.is_written and one not in last.operands and one.name not in results:
            raise SourceError(f"the output '{one.name}' is never assigned", where)
    for one in last.operands:
        if last.is_per_element and one.is_written and one.is_read and one.extent != "full":
            raise SourceError(f"every element would update '{one.name}'; make it an `out` array", where)


def _compute_type(operands: list[Operand], reduces: bool) -> str:
    dtypes = [DTYPES[one.value_type] for one in operands]
    widest = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.size_bytes))
    if reduces and widest.bits == 32 and widest.is_integer:
        names, kinds = {dtype.name for dtype in dtypes}, {dtype.kind for dtype in dtypes}
        if "u32" in names and "signed" in kinds:
            return "i64"  # neither type orders the values of both
    return widest.promoted.name


def _identity(op: str, dtype: str) -> str:
    if op == "sum":
        return "0"
    if DTYPES[dtype].is_float:
        return "INFINITY" if op == "min" else "-INFINITY"
    low, high = DTYPES[dtype].limits
    return f"({dtype}){high}u" if op == "min" else f"({dtype})({low + 1}) - 1"


def _parameters(
    signature: Signature, choice: Choice, scratch: tuple[Argument, ...], compute: str
) -> list[str]:
    parameters = [f"const index_t {size}" for size in signature.sizes]
    for arg in (arg.typed(choice.types) for arg in (*signature.args, *scratch)):
        if arg.is_array:
            parameters.append(f"{'const ' if arg.role == 'in' else ''}{arg.dtype} *{arg.name}")
        elif arg.name not in signature.sizes:
            is_computed = DTYPES[arg.dtype].is_float and DTYPES[compute].is_float
            parameters.append(f"const {compute if is_computed else arg.dtype} {arg.name}")
    return parameters


def _c_product(axes: tuple[str, ...], where: Span) -> str:
    return " * ".join(_c_expression(expr.parse(axis), where) for axis in axes) or "1"


def _c_expression(node: expr.Expr, where: Span) -> str:
    if not isinstance(node, expr.Apply):
        return expr.unparse(node)
    operands = [_c_expression(operand, where) for operand in node.operands]
    if node.op == "ceil_div":
        return "(({0} + {1} - 1) / {1})".format(*operands)
    if node.op == "**":
        if not operands[1].isdigit() or int(operands[1]) > 63:
            raise SourceError("in this kernel's shapes, an exponent must be a small number", where)
        return f"({' * '.join(['(index_t)1', *[operands[0]] * int(operands[1])])})"
    if node.op.isidentifier():
        return f"{'__' * (node.op in ('min', 'max'))}{node.op}({', '.join(operands)})"
    if node.op == "?:":
        return "({} ? {} : {})".format(*operands)
    return f"({node.op}{operands[0]})" if len(operands) == 1 else f"({f' {node.op} '.join(operands)})"
