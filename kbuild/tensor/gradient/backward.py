"""Walks a program's statements from last to first, and hands each tensor's adjoint on to what it reads."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.tensor import graph, polynomial
from kbuild.tensor.gradient import invariance, inversion, reductions, rules
from kbuild.tensor.gradient.activity import Activity, Source
from kbuild.tensor.gradient.adjoints import Adjoint, Use, moved, total
from kbuild.tensor.gradient.statements import Statements
from kbuild.tensor.gradient.sums import summed
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign, Tensor
from kbuild.tensor.tiling import tiling

# A longer adjoint gets a tensor, since each read of its statement copies it.
MAX_INLINED_NODES = 64


class Backward:
    def __init__(
        self, statements: Statements, sources: Sequence[Source], seeds: Mapping[Tensor, Tensor]
    ) -> None:
        """`seeds` has the gradient of each output."""
        self.statements, forward = statements, statements.forward
        shifts = (
            one for one in forward if one.value.kind == "reduce" and one.value.data.op[-3:] in ("max", "min")
        )
        fixed = [one.tensor for one in shifts if invariance.is_cancelled(one, forward, seeds)]
        self.activity = Activity(forward, sources, fixed)
        self.definitions = {one.tensor: one for one in forward}
        self.uses: dict[Source, list[Use]] = {}
        for output, seed in seeds.items():
            self._add_whole(output, Adjoint(graph.cast(self._element(seed), seed.type.accumulator)))
        for run in _runs(forward)[::-1]:
            if run[-1].tensor in self.uses and run[-1].tensor in self.activity.sources:
                statements.span = run[-1].span
                self._undo(run, self._adjoint(run[-1].tensor))

    def gradient(self, source: Source, like: Tensor) -> Tensor:
        """A tensor with the name and the type of `like`."""
        places, uses = self.statements.places(like.shape), self.uses.get(source, [])
        if tiled := self._in_parts(uses, like):
            return tiled
        value, last = self._gathered(uses, like).masked, self.statements.assigns[-1]
        if last.previous and last.tensor.type == like.type and value is self._element(last.tensor):
            return last.tensor  # a scatter needs no copy
        return self.statements.define(like.name, places, graph.cast(value, like.type))

    def _element(self, tensor: Tensor) -> Node:
        return tensor.read(*(one.index for one in self.statements.places(tensor.shape)))

    def _add_whole(self, tensor: Tensor, adjoint: Adjoint) -> None:
        """The adjoint is in terms of the tensor's places."""
        places = self.statements.places(tensor.shape)
        self.uses.setdefault(tensor, []).append(Use(places, tuple(one.index for one in places), adjoint))

    def _adjoint(self, tensor: Tensor) -> Adjoint:
        like = replace(tensor, name=f"grad_{tensor.name}")
        adjoint = self._gathered(self.uses.pop(tensor), like)
        if sum(1 for _ in graph.walk(*adjoint)) <= MAX_INLINED_NODES:
            return adjoint
        stored = self._element(
            self.statements.define(like.name, self.statements.places(like.shape), adjoint.masked)
        )
        return Adjoint(stored) if adjoint.mask is graph.TRUE else Adjoint.where_not_zero(stored)

    def _gathered(self, uses: Sequence[Use], like: Tensor) -> Adjoint:
        """The total of the uses at each place. Those that cannot be solved for the place are scattered."""
        statements, parts, scattered = self.statements, list[Adjoint](), []
        places, type = statements.places(like.shape), like.type.accumulator if like.type.is_float else ir.F32
        for use in uses:
            if use.ranges == places and use.subscripts == tuple(one.index for one in places):
                parts.append(use.adjoint)
            elif solution := inversion.solve(use.ranges, use.subscripts, places):
                adjoint = use.adjoint.at(solution.values).where(solution.condition)
                parts += summed(adjoint, solution.ranges, like.name, partial(statements.named, ranges=places))
            else:
                scattered.append(use)
        if not scattered:
            return total(parts, type)
        tensor = statements.temporary(like.name, places, total(parts, type).masked)
        for ranges, subscripts, (value, mask) in scattered:
            tensor = statements.update(tensor, ranges, subscripts, "+", value, mask)
        return Adjoint.where_not_zero(self._element(tensor))

    def _in_parts(self, uses: Sequence[Use], like: Tensor) -> Tensor | None:
        """Where the uses tile a tensor, as its two halves do, each point stores to all the parts at once."""
        statements, parts = self.statements, dict[tuple[tuple[Range, ...], tuple[Node, ...]], list[Adjoint]]()
        for ranges, subscripts, adjoint in uses:
            own = [one for at in subscripts for one in ranges if one.index in at.free]
            if len(set(own)) < len(own) or not all(one.is_rectangular for one in ranges):
                return None
            places = statements.places([one.high for one in own])
            names = {old.index: new.index for old, new in zip(own, places, strict=True)}
            others, named = (
                [one for one in ranges if one not in own],
                partial(statements.named, ranges=places),
            )
            key = places, tuple(polynomial.normal(moved(at, names)) for at in subscripts)
            parts.setdefault(key, []).extend(summed(adjoint.at(names), others, like.name, named))
        zero = graph.const(0, like.type)
        if len(parts) < 2 or not all(
            tiling([Assign(like, *key, zero, statements.span, like) for key in parts])
        ):
            return None
        tensor = statements.temporary(like.name, statements.places(like.shape), zero)
        for key, adjoints in parts.items():
            tensor = statements.update(
                tensor, *key, "=", total(adjoints, like.type.accumulator).masked, graph.TRUE
            )
        return tensor

    def _undo(self, run: Sequence[Assign], adjoint: Adjoint) -> None:
        """The assignments set parts of one tensor that lie apart."""
        places, before = self.statements.places(run[0].tensor.shape), adjoint
        for assign in run:
            if assign.op in ("*", "/"):
                before, own = self._of_scattered_product(assign, adjoint)
            else:
                own = adjoint.at({one.index: at for one, at in zip(places, assign.subscripts, strict=True)})
            if assign.previous:
                own = own.where(
                    assign.condition,
                    inversion.in_range(assign.subscripts, assign.tensor.shape, assign.ranges),
                )
            self._propagate(assign.value, own.negated() if assign.op == "-" else own, assign.ranges)
        if (previous := run[0].previous) and previous in self.activity.sources:
            for assign in (one for one in run if one.op == "="):
                before = self._where_kept(assign, before)
            self._add_whole(previous, before)

    def _where_kept(self, assign: Assign, adjoint: Adjoint) -> Adjoint:
        statements, places = self.statements, self.statements.places(assign.tensor.shape)
        solution = inversion.solve(assign.ranges, assign.subscripts, places)
        if solution and not solution.ranges:
            is_written = graph.all_of([solution.condition, moved(assign.condition, solution.values)])
            return adjoint.where(graph.unary("!", is_written))
        tensor, zero = (
            statements.temporary(f"grad_{assign.tensor.name}", places, adjoint.masked),
            graph.const(0, ir.F32),
        )
        tensor = statements.update(tensor, assign.ranges, assign.subscripts, "=", zero, assign.condition)
        return Adjoint.where_not_zero(self._element(tensor))

    def _of_scattered_product(self, assign: Assign, adjoint: Adjoint) -> tuple[Adjoint, Adjoint]:
        """The adjoint of the tensor before it, and that of its value."""
        assert assign.previous is not None
        statements, places, value = self.statements, self.statements.places(assign.tensor.shape), assign.value
        factor, tensors = value if assign.op == "*" else graph.const(1, value.type) // value, []
        for op, part in zip("*+", reductions.without_zeros(factor), strict=True):
            start = statements.temporary(
                f"{assign.tensor.name}_factors", places, graph.const(op == "*", part.type)
            )
            tensors.append(
                statements.update(start, assign.ranges, assign.subscripts, op, part, assign.condition)
            )
        product, zeros = map(self._element, tensors)
        at = {one.index: subscript for one, subscript in zip(places, assign.subscripts, strict=True)}
        scaled = adjoint.times(graph.cast(self._element(assign.previous), value.type)).at(at)
        own = reductions.of_factor(scaled, factor, moved(product, at), moved(zeros, at))
        before = adjoint.times(product).where(graph.binary("==", zeros, 0))
        return before, own if assign.op == "*" else own.times(factor, factor).negated()

    def _propagate(self, root: Node, seed: Adjoint, ranges: tuple[Range, ...]) -> None:
        is_active, pending = self.activity.is_active, {root: [seed]}
        order = graph.walk(root, enters=lambda one: one.kind not in ("read", "reduce") and is_active(one))
        for one in reversed(list(order)):
            if one not in pending or not is_active(one):
                continue
            if not one.type.is_float:
                raise self._refusal(one)
            if (adjoint := total(pending[one], one.type.accumulator)).mask is graph.FALSE:
                continue
            if one.kind in ("read", "scalar"):
                self.uses.setdefault(one.data, []).append(Use(ranges, one.args[1:], adjoint))
            elif one.kind == "reduce":
                share = reductions.of_terms(one, adjoint, partial(self.statements.named, ranges=ranges))
                self._propagate(share.term, share.adjoint, (*ranges, *share.ranges))
            elif (shares := rules.of_operands(one, adjoint, is_active, self._may_overflow)) is None:
                raise self._refusal(one)
            else:
                for arg, own in zip(one.args, shares, strict=True):
                    pending.setdefault(arg, []).extend(filter(None, [own]))

    def _may_overflow(self, value: Node) -> bool:
        """Whether an exponential goes into it with no reduction between."""
        pending, seen = [value], set[Tensor]()
        while pending:
            for one in graph.walk(pending.pop(), enters=lambda one: one.kind != "reduce"):
                if one.kind == "call" and one.data in ("exp", "exp2", "expm1", "cosh", "sinh"):
                    return True
                if one.kind == "read" and one.data in self.definitions and one.data not in seen:
                    seen.add(one.data)
                    pending.append(self.definitions[one.data].value)
        return False

    def _refusal(self, one: Node) -> SourceError:
        what = "a loop or a local array" if one.kind == "apply" else "arithmetic on a float's bits"
        hint = "write it with reductions and functions, or name a kernel of your own under `backward`"
        return SourceError(f"{what} cannot be differentiated", self.statements.span, hint)


def _runs(assigns: Sequence[Assign]) -> list[list[Assign]]:
    """Updates in a row that lie apart go together, unless a version between them is read."""
    read = {one.data for assign in assigns for one in graph.find("read", *assign.nodes)}
    runs: list[list[Assign]] = []
    for assign in assigns:
        last = runs[-1] if runs else []
        follows = (
            last and last[-1].previous and assign.previous is last[-1].tensor and assign.previous not in read
        )
        if follows and all(one.op == "=" for one in (*last, assign)) and tiling([*last, assign])[0]:
            last.append(assign)
        else:
            runs.append([assign])
    return runs
