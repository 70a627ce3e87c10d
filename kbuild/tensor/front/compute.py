"""Gives the statements of `compute` their indices, ranges and types."""

from collections.abc import Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import GENERATED, SourceError, Span, did_you_mean
from kbuild.core.sources import Sources
from kbuild.ir import build, maths
from kbuild.okl import literals, prelude
from kbuild.okl.preprocessor import preprocess
from kbuild.tensor import folds, graph, polynomial
from kbuild.tensor.front import functions, indices, snippets, syntax, updates
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.front.indices import Bound, Stated, Use
from kbuild.tensor.front.syntax import Statement, Term
from kbuild.tensor.graph import Fold, Node, Range
from kbuild.tensor.program import Assign, Program, Tensor

MAX_STATEMENTS = 256
# The evaluator gives each an axis of its own, and NumPy's broadcasting takes no more.
MAX_INDICES = 32
_INTEGER_ONLY = ("%", "&", "|", "^", "<<", ">>", "~")
_CONSTANTS = {"inf": "INFINITY", "infinity": "INFINITY", "nan": "NAN", "pi": "M_PI"}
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
    tokens = preprocess(GENERATED, snippets.placed(snippet), macros, Sources(), ())
    reader = _Reader(arguments)
    statements = syntax.parse(tokens, reader.types, snippet.span)
    if len(statements) > MAX_STATEMENTS:
        message = f"the body has more statements than the limit of {MAX_STATEMENTS}"
        raise SourceError(message, statements[MAX_STATEMENTS].target.span)
    for statement in statements:
        reader.statement(statement)
    for name, arg in arguments.arrays.items():
        if arg.is_output and name not in arguments.assigned:
            message, hint = f"the output '{name}' is never assigned", "assign it, or remove it"
            for target in (one.target for one in statements if one.target.text not in arguments.arrays):
                if typo := did_you_mean(target.text, [name]):
                    raise SourceError(message, target.span, f"this makes a temporary; {typo}")
            raise SourceError(message, snippet.span, hint)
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
        self.reduced: set[str] = set()
        """The names that reductions have had for their indices."""
        self.target, self.is_in_subscript = "", False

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
        if target.text in self.tensors and target.text not in self.arguments.arrays:
            old = self.widened(old, value, op, target.span)
        assign = Assign(
            replace(old), ranges, subscripts, value, target.span, old, graph.all_of(conditions), op
        )
        self.arguments.add(updates.simplest(assign))

    def widened(self, old: Tensor, value: Node, op: str, span: Span) -> Tensor:
        """A temporary has no declared type, so one that began as `0` must still take fractions."""
        type = build.common_type(old.type, value.type)
        if (op == "=" and value.type == old.type) or (type.is_float, type.bits) <= (
            old.type.is_float,
            old.type.bits,
        ):
            return old
        self.arguments.add(Assign.of_all(replace(old, type=type), old.read, span))
        return self.tensors[old.name]

    def check_target(self, statement: Statement) -> None:
        target, arg = statement.target, self.arguments.arrays.get(self.target)
        if self.target in self.values:
            message = f"'{self.target}' is a scalar or a size, and cannot be assigned"
            raise SourceError(message, target.span, "give the temporary another name")
        if arg and arg.role == "in":
            raise SourceError(f"'{self.target}' is an `in` array", target.span, "make it `out` or `inout`")
        if self.target in self.tensors:
            self.check_sizes_as_indices(statement, self.tensor(target))
        elif statement.op != "=":
            hint = did_you_mean(self.target, self.tensors) or "assign it first, or add it to `args`"
            raise SourceError(f"'{self.target}' has no value to update", target.span, hint)

    def check_sizes_as_indices(self, statement: Statement, tensor: Tensor) -> None:
        """`y[n] = x[n]` is within the rules, and does nothing."""
        right = indices.free_terms([statement.value], self.is_known)
        names = {one.name.text for one in right if isinstance(one, Use) and not one.is_indirect}
        for term, extent in zip(statement.target.args, tensor.shape, strict=True):
            if term.kind == "name" and term.text in names and self.values.get(term.text) is extent:
                message = f"'{term.text}' is the size of this axis, so it is past its end"
                raise SourceError(message, term.span, "an index needs a name of its own, such as `i`")

    def domain(self, statement: Statement) -> tuple[tuple[Range, ...], list[Node]]:
        """A statement's ranges. One that is a part of an axis on the left becomes a condition."""
        chains = [indices.stated(chain, self.is_value) for chain in statement.clauses.chains]
        indices.check_distinct(chains)
        left = list(indices.free_terms([statement.target][: len(statement.target.args)], self.is_value))
        own = {one.name.text: one for one in chains}
        names = [*map(indices.name_of, left), *(one.name for one in chains)]
        is_known = {name.text for name in names}.union(self.values, self.tensors).__contains__
        right = list(indices.free_terms([statement.value, *indices.parts(statement.clauses)], is_known))
        ends = {
            indices.name_of(one).text for one in indices.free_terms(indices.ends(statement.clauses), is_known)
        }
        uses = [one for one in right if isinstance(one, Use) and not one.is_indirect]
        names += [one.name for one in uses if statement.op != "=" or one.name.text in ends]
        new = {
            name.text: name for name in reversed(names) if name.text in own or not self.is_value(name.text)
        }
        order = list(dict.fromkeys(name.text for name in names if name.text in new))
        self.indices = {name: self.new_index(new[name]) for name in order}
        on_left = [one for one in left if isinstance(one, Use) and one.array.text in self.tensors]
        placed = {self.indices.get(indices.name_of(one).text) for one in left}
        ranges, conditions = [], []
        for name in order:
            uses = [one for one in on_left if one.name.text == name]
            direct = [one for one in uses if one.array is statement.target][:1]
            stated = own.get(name) or Stated(new[name])
            found = self.range(stated, direct or uses or right)
            is_axis = any(arg.kind == "name" and arg.text == name for arg in statement.target.args)
            # Each `i` sets its own run in `y[p] = x[i] for starts[i] <= p < starts[i + 1]`.
            is_run = (
                direct and stated.low and stated.high and not (found.low.free | found.high.free) <= placed
            )
            if is_axis and not (found.is_rectangular or is_run) and (direct or not found.high.is_uniform):
                if not any(isinstance(one, Use) and one.name.text == name for one in direct or right):
                    message = f"this end of '{name}' sizes a temporary, so it must be known before the launch"
                    hint = f"end it at a size and add a condition, as in `for {name} < n if {name} < count`"
                    raise SourceError(message, stated.name.span, hint)
                conditions += [found.low <= found.index] * bool(stated.low)
                conditions += [found.index < found.high] * bool(stated.high)
                found = self.range(Stated(stated.name), direct or right)
            ranges.append(found)
        for one in ranges:
            placed.update(one.low.free | one.high.free if one.index in placed else ())
        for one in ranges:
            if statement.op == "=" and one.index not in placed:
                raise self.stray(new[one.index.data.name])
        return indices.in_order(ranges, statement.target.span), conditions

    def stray(self, name: Term) -> SourceError:
        hint = f"reduce over it, as in sum(... for {name.text}), or give the left side that subscript"
        return SourceError(f"the index '{name.text}' is not on the left side", name.span, hint)

    def new_index(self, name: Term, *, may_hide: bool = False) -> Node:
        if self.is_value(name.text) and not may_hide:
            what = "an array" if name.text in self.tensors else "a scalar or a size"
            raise SourceError(
                f"'{name.text}' is {what}, and cannot be an index", name.span, "choose another name"
            )
        if len(self.indices) >= MAX_INDICES:
            raise SourceError(f"this is one index more than the limit of {MAX_INDICES}", name.span)
        return graph.index(name.text, self.index_type)

    def range(self, stated: Stated, found: Sequence[Use | Term]) -> Range:
        def bound(given: Bound) -> Node:
            return self.integer(given.term, "a range's end") + given.offset

        low = bound(stated.low) if stated.low else graph.const(0, self.index_type)
        high = bound(stated.high) if stated.high else self.extent(stated.name, found)
        return Range(self.indices[stated.name.text], low, high)

    def extent(self, name: Term, found: Sequence[Use | Term]) -> Node:
        uses = [one for one in found if isinstance(one, Use) and one.name.text == name.text]
        uses = [one for one in uses if not one.is_indirect] or uses[:1]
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
            if term.text == self.target:
                hint = "a statement reads only earlier ones' values; a scan is sum(x[j] for j <= i)"
            hint = f"call it, as in {term.text}(x)" if term.text in maths.ARITIES else hint
            raise SourceError(f"unknown array '{term.text}'", term.span, hint)
        tensor = self.tensors[term.text]
        if len(term.args) != (count := len(tensor.shape)):
            message = f"'{term.text}' takes {count} subscript{'s' * (count != 1)}, not {len(term.args)}"
            places = (
                "0" if graph.is_const(one, 1) else name
                for one, name in zip(tensor.shape, "ijklpq", strict=False)
            )
            example = f"{term.text}[{', '.join(places)}]"
            hint = f"its shape is [{', '.join(map(str, tensor.shape))}], so an element is {example}"
            raise SourceError(message, term.span, hint)
        return tensor

    def integer(self, term: Term, what: str) -> Node:
        outside, self.is_in_subscript = self.is_in_subscript, True
        value = self.value(term)
        self.is_in_subscript = outside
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
        """A long sum leans to the left, and is read without recursion."""
        chain = []
        while term.kind == "binary":
            chain.append(term)
            term = term.args[0]
        value = self.operand(term)
        for one in reversed(chain):
            right = self.value(one.args[1])
            self.check_operands(one.text, [value, right], one.span)
            value = graph.binary(one.text, value, right)
        return value

    def operand(self, term: Term) -> Node:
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
        if term.kind == "call":
            self.check_call(term)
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
        return graph.promoted(args[0]) if term.text == "+" else graph.unary(term.text, args[0])

    def named(self, term: Term) -> Node:
        if found := self.indices.get(term.text) or self.values.get(term.text):
            return found
        constant = _CONSTANTS.get(term.text.lower())
        hint = did_you_mean(term.text, [*self.indices, *self.values, *self.tensors])
        if term.text in self.reduced or (self.is_in_subscript and (len(term.text) <= 2 or not hint)):
            raise self.stray(term)
        hint = f"write {constant}" if constant else hint
        hint = hint or f"add a scalar to `args`, as in `{term.text}: f32`, or a constant to `defines`"
        raise SourceError(f"unknown name '{term.text}'", term.span, hint)

    def check_call(self, term: Term) -> None:
        """What is better said before any mistake in the operands."""
        if term.text in self.tensors and not functions.exists(term.text):
            raise SourceError(f"'{term.text}' is an array", term.span, "subscripts go in square brackets")
        is_binary = term.text in ("max", "min") and len(term.args) > 1
        if term.text in functions.REDUCTIONS and not is_binary:
            hint = f"write {term.text}(x[r, c] for c)"
            raise SourceError(f"this '{term.text}' has no index to run over", term.span, hint)
        if not (functions.exists(term.text) or term.text in self.types):
            raise functions.unknown(term.text, term.span)

    def is_only_an_index(self, name: Term, term: Term, clauses: syntax.Clauses) -> bool:
        """In `sum(a[i, k] * b[k, j] for k)`, a size `k` could not be meant: it would be past each axis."""
        if name.text not in self.values:
            return False
        found = indices.free_terms([*term.args, *indices.parts(clauses)], self.is_known)
        return all(
            isinstance(one, Use) and self.tensor(one.array).shape[one.axis] is self.values[name.text]
            for one in found
            if indices.name_of(one).text == name.text and one is not name
        )

    def reduction(self, term: Term, clauses: syntax.Clauses) -> Node:
        op, outer = term.text, self.indices
        if op not in functions.REDUCTIONS or len(term.args) != 1:
            hint = f"a reduction is one of {' '.join(functions.REDUCTIONS)}, of one expression"
            raise SourceError(f"this '{op}' is no reduction", term.span, functions.HINTS.get(op, hint))
        self.indices, chains = dict(outer), []
        for chain in clauses.chains:
            chains.append(indices.stated(chain, self.is_known))
            name = chains[-1].name
            self.indices[name.text] = self.new_index(
                name, may_hide=self.is_only_an_index(name, term, clauses)
            )
        indices.check_distinct(chains)
        found = list(indices.free_terms([*term.args, *indices.parts(clauses)], self.is_known))
        ranges = indices.in_order([self.range(one, found) for one in chains], term.span)
        value = self.value(term.args[0])
        value = graph.cast(value, ir.BOOL) if op in ("any", "all") else graph.promoted(value)
        condition = graph.cast(self.value(clauses.condition), ir.BOOL) if clauses.condition else graph.TRUE
        self.indices = outer
        self.reduced.update(one.name.text for one in chains)
        reduction = graph.reduce(Fold(op, self.target), value, condition, ranges)
        if not op.startswith("arg") or len(ranges) == 1:
            return folds.one_scan_at_a_time(reduction)
        if not all(one.is_rectangular for one in ranges):
            raise SourceError(f"with several indices, those of '{op}' must run over whole axes", term.span)
        return folds.flattened(reduction)
