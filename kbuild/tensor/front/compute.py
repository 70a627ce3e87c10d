"""Gives the statements of `compute` their indices, ranges and types."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, Span, did_you_mean
from kbuild.core.sources import Sources
from kbuild.okl import literals, prelude
from kbuild.okl.preprocessor import preprocess
from kbuild.tensor import graph, polynomial
from kbuild.tensor.front import functions, indices, snippets, syntax
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.front.indices import Bound, Stated, Use
from kbuild.tensor.front.syntax import Statement, Term
from kbuild.tensor.graph import Fold, Node, Range
from kbuild.tensor.program import Assign, Program, Tensor

MAX_STATEMENTS = 256
_INTEGER_ONLY = ("%", "&", "|", "^", "<<", ">>", "~")
_C_TYPES = {
    **{f"{dtype.numpy_name}_t": dtype for dtype in DTYPES.values() if dtype.is_integer},
    **prelude.ELEMENT_TYPES,
    **DTYPES,
    "bfloat16": ir.BF16,
    "unsigned": ir.U32,
    "long long": ir.I64,
    "signed char": ir.I8,
    "signed": ir.I32,
    **{f"unsigned {name}": type.unsigned for name, type in prelude.ELEMENT_TYPES.items() if type.is_signed},
    "unsigned long long": ir.U64,
}


def read_compute(arguments: Arguments) -> Program:
    (snippet,) = arguments.formula.snippets
    snippets.identifiers(snippet)
    macros = prelude.instance_macros(arguments.instance, snippet.span)
    tokens = preprocess(snippets.GENERATED, snippets.placed(snippet), macros, Sources(), ())
    reader = _Reader(arguments)
    statements = syntax.parse(tokens, reader.types, snippet.span)
    if len(statements) > MAX_STATEMENTS:
        message = f"the body has more statements than the limit of {MAX_STATEMENTS}"
        raise SourceError(message, statements[MAX_STATEMENTS].target.span)
    for statement in statements:
        reader.statement(statement)
    for name, arg in arguments.arrays.items():
        if arg.is_output and name not in arguments.assigned:
            raise SourceError(
                f"the output '{name}' is never assigned", snippet.span, "assign it, or remove it"
            )
    return arguments.program()


class _Reader:
    def __init__(self, arguments: Arguments) -> None:
        self.arguments, self.tensors = arguments, arguments.tensors
        self.index_type = arguments.index_type
        named = {name: DTYPES[dtype] for name, dtype in arguments.case.types.items()}
        types = {**_C_TYPES, "index_t": self.index_type, "size_t": self.index_type.unsigned, **named}
        taken = {*arguments.args, *arguments.scalars}
        self.types = {name: type for name, type in types.items() if name not in taken}
        self.values = {"true": graph.TRUE, "false": graph.FALSE, **arguments.scalars}
        self.indices: dict[str, Node] = {}
        self.target = ""

    def is_value(self, name: str) -> bool:
        return name in self.values or name in self.tensors

    def is_known(self, name: str) -> bool:
        return name in self.indices or self.is_value(name)

    def statement(self, statement: Statement) -> None:
        target, self.target, self.indices = statement.target, statement.target.text, {}
        self.check_target(statement)
        ranges, conditions = self.domain(statement)
        subscripts = tuple(self.integer(term, "a subscript") for term in target.args)
        if statement.clauses.condition:
            conditions.append(graph.cast(self.value(statement.clauses.condition), ir.BOOL))
        value, op = self.value(statement.value), statement.op[:-1] or "="
        old = self.tensors.get(target.text) or self.temporary(target, ranges, subscripts, value)
        if op != "=":
            self.check_operands(op, [value, old.read()], target.span)
        assign = Assign(
            replace(old), ranges, subscripts, value, target.span, old, graph.all_of(conditions), op
        )
        self.arguments.add(_simplest(assign))

    def check_target(self, statement: Statement) -> None:
        target, arg = statement.target, self.arguments.arrays.get(self.target)
        if self.target in self.values:
            raise SourceError(f"'{self.target}' is a scalar or a size, and cannot be assigned", target.span)
        if arg and arg.role == "in":
            raise SourceError(f"'{self.target}' is an `in` array", target.span, "make it `out` or `inout`")
        if self.target in self.tensors:
            self.tensor(target)
        elif statement.op != "=":
            hint = did_you_mean(self.target, self.tensors) or "assign it first, or add it to `args`"
            raise SourceError(f"'{self.target}' has no value to update", target.span, hint)

    def domain(self, statement: Statement) -> tuple[tuple[Range, ...], list[Node]]:
        """A statement's ranges. One that is a part of an axis on the left becomes a condition."""
        chains = [indices.stated(chain, self.is_value) for chain in statement.clauses.chains]
        left = list(indices.free_terms([statement.target][: len(statement.target.args)], self.is_value))
        own = {one.name.text: one for one in chains}
        names = [*map(indices.name_of, left), *(one.name for one in chains)]
        is_known = {name.text for name in names}.union(self.values, self.tensors).__contains__
        right = list(indices.free_terms([statement.value, *indices.parts(statement.clauses)], is_known))
        if statement.op != "=":
            names += [one.name for one in right if isinstance(one, Use)]
        new = {
            name.text: name for name in reversed(names) if name.text in own or not self.is_value(name.text)
        }
        order = list(dict.fromkeys(name.text for name in names if name.text in new))
        self.indices = {name: self.new_index(new[name]) for name in order}
        on_left = [one for one in left if isinstance(one, Use) and one.array.text in self.tensors]
        ranges, conditions = [], []
        for name in order:
            uses = [one for one in on_left if one.name.text == name]
            direct = [one for one in uses if one.array is statement.target][:1]
            stated = own.get(name) or Stated(new[name])
            found = self.range(stated, direct or uses or right)
            is_axis = any(arg.kind == "name" and arg.text == name for arg in statement.target.args)
            if is_axis and not found.is_rectangular and (direct or not found.high.is_uniform):
                conditions += [found.low <= found.index] * bool(stated.low)
                conditions += [found.index < found.high] * bool(stated.high)
                found = self.range(Stated(stated.name), direct or right)
            ranges.append(found)
        for one in ranges:
            if statement.op == "=" and one.index.data.name not in {
                indices.name_of(each).text for each in left
            }:
                raise self.stray(new[one.index.data.name])
        return _in_order(ranges, statement.target.span), conditions

    def stray(self, name: Term) -> SourceError:
        hint = f"reduce over it, as in sum(... for {name.text}), or give the left side that subscript"
        return SourceError(f"the index '{name.text}' is not on the left side", name.span, hint)

    def new_index(self, name: Term) -> Node:
        if self.is_value(name.text):
            raise SourceError(
                f"'{name.text}' is taken, and cannot be an index", name.span, "choose another name"
            )
        return graph.index(name.text, self.index_type)

    def range(self, stated: Stated, found: Sequence[Use | Term]) -> Range:
        def bound(given: Bound) -> Node:
            return self.integer(given.term, "a range's end") + given.offset

        low = bound(stated.low) if stated.low else graph.const(0, self.index_type)
        high = bound(stated.high) if stated.high else self.extent(stated.name, found)
        return Range(self.indices[stated.name.text], low, high)

    def extent(self, name: Term, found: Sequence[Use | Term]) -> Node:
        uses = [one for one in found if isinstance(one, Use) and one.name.text == name.text]
        if not uses:
            hint = f"it stands alone as no subscript, so state its range: `for {name.text} < n`"
            raise SourceError(f"the range of '{name.text}' cannot be inferred", name.span, hint)
        first, *others = [self.tensor(use.array).shape[use.axis] for use in uses]
        for use, other in zip(uses[1:], others, strict=True):
            if not polynomial.are_equal(first, other):
                message = (
                    f"'{name.text}' ranges over {other} here, but over {first} in '{uses[0].array.text}'"
                )
                hint = f"give both axes one size, or state the range: `for {name.text} < {first}`"
                raise SourceError(message, use.name.span, hint)
        return first

    def temporary(
        self, target: Term, ranges: Sequence[Range], subscripts: Sequence[Node], value: Node
    ) -> Tensor:
        extents = {one.index: one.high for one in ranges if one.high.is_uniform}
        for term, subscript in zip(target.args, subscripts, strict=True):
            if subscript not in extents:
                hint = (
                    did_you_mean(target.text, self.tensors) or "first assign all of it, or add it to `args`"
                )
                raise SourceError(
                    f"the shape of the temporary '{target.text}' cannot be inferred", term.span, hint
                )
        shape = tuple(polynomial.at_least_zero(extents[one]) for one in subscripts)
        tensor = Tensor(target.text, value.type.promoted if value.type.is_float else value.type, shape)
        self.arguments.fill(tensor, 0)
        return tensor

    def tensor(self, term: Term) -> Tensor:
        if term.text not in self.tensors:
            if self.is_known(term.text):
                raise SourceError(f"'{term.text}' is not an array", term.span)
            hint = did_you_mean(term.text, self.tensors) or "add it to `args`, or assign it first"
            raise SourceError(f"unknown array '{term.text}'", term.span, hint)
        tensor = self.tensors[term.text]
        if len(term.args) != (count := len(tensor.shape)):
            message = f"'{term.text}' takes {count} subscript{'s' * (count != 1)}, not {len(term.args)}"
            raise SourceError(message, term.span, f"its shape is [{', '.join(map(str, tensor.shape))}]")
        return tensor

    def integer(self, term: Term, what: str) -> Node:
        value = self.value(term)
        if value.type.is_float:
            raise SourceError(
                f"{what} must be an integer, not {value.type}", term.span, "convert it with (int)"
            )
        if value.type.bits > self.index_type.bits:
            # What no index reaches must not wrap into range.
            limits = [
                graph.const(max(limit, value.type.limits[0]), value.type) for limit in self.index_type.limits
            ]
            value = graph.extreme("min", graph.extreme("max", value, limits[0]), limits[1])
        return graph.cast(value, self.index_type)

    def check_operands(self, op: str, operands: Sequence[Node], span: Span) -> None:
        for operand in operands:
            if op in _INTEGER_ONLY and operand.type.is_float:
                hint = {"%": "use fmod", "^": "write pow(x, 2), or x * x"}.get(op)
                raise SourceError(f"'{op}' needs integers, not {operand.type.promoted}", span, hint)

    def value(self, term: Term) -> Node:
        if term.kind == "number":
            number = literals.number(term.text, term.span, self.arguments.real)
            return graph.const(number.value, number.type)
        if term.kind == "name" and term.text not in self.tensors:
            return self.named(term)
        if term.kind in ("name", "subscript"):
            element = self.tensor(term).read(*(self.integer(arg, "a subscript") for arg in term.args))
            return graph.cast(element, element.type.accumulator)
        if term.clauses:
            return self.reduction(term, term.clauses)
        if term.text == "sizeof" and len(term.args) == 1 and term.args[0].text in self.types:
            return graph.const(self.types[term.args[0].text].size_bytes, self.index_type)
        args = [self.value(arg) for arg in term.args]
        if term.kind == "cast" or (term.text in self.types and len(args) == 1):
            if term.text not in self.types:
                raise SourceError(f"unknown type '{term.text}'", term.span)
            return graph.cast(args[0], self.types[term.text])
        if term.kind == "call":
            return functions.call(term.text, args, self.arguments.real, term.span)
        if term.kind == "select":
            return graph.select(*args)
        self.check_operands(term.text, args, term.span)
        if term.kind == "binary":
            return graph.binary(term.text, *args)
        return graph.promoted(args[0]) if term.text == "+" else graph.unary(term.text, args[0])

    def named(self, term: Term) -> Node:
        if found := self.indices.get(term.text) or self.values.get(term.text):
            return found
        if len(term.text) <= 2 and (self.indices or not did_you_mean(term.text, self.values)):
            raise self.stray(term)
        hint = did_you_mean(term.text, [*self.indices, *self.values, *self.tensors])
        raise SourceError(f"unknown name '{term.text}'", term.span, hint or self.stray(term).diagnostic.hint)

    def reduction(self, term: Term, clauses: syntax.Clauses) -> Node:
        op, outer = term.text, self.indices
        if op not in functions.REDUCTIONS or len(term.args) != 1:
            hint = f"a reduction is one of {' '.join(functions.REDUCTIONS)}, of one expression"
            raise SourceError(f"this '{op}' is no reduction", term.span, hint)
        self.indices, chains = dict(outer), []
        for chain in clauses.chains:
            chains.append(indices.stated(chain, self.is_known))
            self.indices[chains[-1].name.text] = self.new_index(chains[-1].name)
        if len({one.name.text for one in chains}) < len(chains):
            raise SourceError("this names an index twice", chains[-1].name.span)
        found = list(indices.free_terms([*term.args, *indices.parts(clauses)], self.is_known))
        ranges = _in_order([self.range(one, found) for one in chains], term.span)
        value = self.value(term.args[0])
        value = graph.cast(value, ir.BOOL) if op in ("any", "all") else graph.promoted(value)
        condition = graph.cast(self.value(clauses.condition), ir.BOOL) if clauses.condition else graph.TRUE
        self.indices = outer
        if op.startswith("arg") and len(ranges) > 1:
            if not all(one.is_rectangular for one in ranges):
                raise SourceError(
                    f"with several indices, those of '{op}' must run over whole axes", term.span
                )
            flat = Range(graph.index("position", self.index_type), ranges[0].low, polynomial.volume(ranges))
            places = polynomial.unravel(flat.index, ranges)
            value, condition, ranges = (
                graph.substitute(value, places),
                graph.substitute(condition, places),
                (flat,),
            )
        return graph.reduce(Fold(op, self.target), value, condition, ranges)


def _in_order(ranges: list[Range], span: Span) -> tuple[Range, ...]:
    """As written, but with each range after those that its ends depend on."""
    ordered: list[Range] = []
    while ranges:
        waiting = {one.index for one in ranges}
        ready = next((one for one in ranges if waiting.isdisjoint(one.low.free | one.high.free)), None)
        if ready is None:
            raise SourceError(
                f"the range of '{ranges[0].index}' depends on itself", span, "use another index"
            )
        ordered.append(ready)
        ranges = [one for one in ranges if one is not ready]
    return tuple(ordered)


def _simplest(assign: Assign) -> Assign:
    """Where the subscripts are indices over whole axes, one value for every element and so no scatter."""
    old, tensor, value, op = assign.previous, assign.tensor, assign.value, assign.op
    assert old is not None
    by_index = {one.index: one for one in assign.ranges if one.is_rectangular}
    own = [by_index.get(subscript) for subscript in assign.subscripts]
    axes = tuple(one for one, extent in zip(own, old.shape, strict=True) if one and _spans(one, extent))
    others = [one for one in assign.ranges if one not in axes]
    if len(set(axes)) < len(own) or (others and op not in ("+", "-", "*")):
        type = tensor.type if op == "=" else tensor.type.promoted
        return replace(assign, value=graph.cast(value, type))
    element, condition = old.read(*assign.subscripts), assign.condition
    if others:
        how = Fold("prod" if op == "*" else "sum", tensor.name)
        value, condition = graph.reduce(how, graph.promoted(value), condition, others), graph.TRUE
    value = graph.cast(value if op == "=" else graph.binary(op, element, value), tensor.type)
    return Assign(tensor, axes, assign.subscripts, graph.select(condition, value, element), assign.span)


def _spans(one: Range, extent: Node) -> bool:
    return polynomial.are_equal(one.high, extent) or polynomial.at_least_zero(one.high) is extent
