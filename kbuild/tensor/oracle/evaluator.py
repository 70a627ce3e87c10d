"""Evaluates a program statement by statement, over blocks of points that fit the cache.

Each index in scope has an axis of its own, and every value has all the axes, so NumPy broadcasts.
"""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from kbuild import ir
from kbuild.core.dtypes import Number
from kbuild.tensor import graph, polynomial
from kbuild.tensor.folds import is_scan
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.oracle import interpreter, operations, products
from kbuild.tensor.oracle.operations import Array, held_as
from kbuild.tensor.program import Assign, Program, Tensor

BLOCK_POINTS = 1 << 18
# A block with fewer terms than this is summed term by term, with every rounding that a term may have.
LEAST_PRODUCT_POINTS = 1 << 17
# The sides of a matrix product may be this much larger than a block.
PRODUCT_BLOCKS = 8
# What a range is taken to hold whose ends vary.
ASSUMED_LENGTH = 64
# Four units in the last place of an f32: about what a GPU's maths functions may be off by.
NUDGE = 2.0**-21
NUDGED_RUNS = 8
# The roundings of a sum of so many terms are within one nudge.
TERMS_IN_A_NUDGE = 256

_FOLDS: dict[str, Any] = {
    "sum": np.add,
    "prod": np.multiply,
    "any": np.logical_or,
    "all": np.logical_and,
    "max": np.maximum,
    "min": np.minimum,
    "fmax": np.fmax,
    "fmin": np.fmin,
}
_SCATTERS: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
}
Known = dict[Node, Array]


def evaluate(program: Program, inputs: Mapping[str, Array], values: Mapping[str, Number]) -> dict[str, Array]:
    """The outputs, in their dtypes. `values` are the sizes and scalars."""
    return _Evaluator(program, inputs, values, None).run()


def evaluate_inexactly(
    program: Program, inputs: Mapping[str, Array], values: Mapping[str, Number], rounding: float = 0.0
) -> Iterator[dict[str, Array]]:
    """What f32 arithmetic may rightly give instead: with each result rounded, then with each a little off.

    They differ from the exact outputs where a comparison, a rounding or a cancellation is too close to call.
    With `rounding`, each term of a matrix product may also be off by half that share, as on a matrix unit.
    """
    for run in range(bool(rounding), 1 + NUDGED_RUNS):
        own = _Evaluator(program, inputs, values, run)
        own.rounding = rounding
        yield own.run()


def evaluate_smoothly(
    program: Program, inputs: Mapping[str, Array], values: Mapping[str, Number], roundings: list[Array]
) -> dict[str, Array]:
    """For finite differences. Floats come and go as f64, and each rounding adds what it did in the first run,
    which fills `roundings`. So a rounding has a slope of 1."""
    return _SmoothEvaluator(program, inputs, values, roundings).run()


def number(program: Program, value: Node, values: Mapping[str, Number]) -> int:
    """Of an integer that the sizes and scalars decide."""
    with np.errstate(all="ignore"):
        return _Evaluator(replace(program, inputs={}), {}, values, None).number(value)


def _identity(op: str, type: ir.Type) -> Array:
    if op in ("sum", "any", "prod", "all"):
        return np.array(op in ("prod", "all"), held_as(type))
    low, high = (-math.inf, math.inf) if type.is_float else type.limits
    return np.array(low if op.endswith("max") else high, held_as(type))


def _depth(root: Node) -> int:
    depths: dict[Node, int] = {}
    for one in graph.walk(root):
        depths[one] = max((depths[arg] for arg in one.args), default=0) + len(one.ranges)
    return depths[root]


class _Evaluator:
    workers, rounding = os.cpu_count(), 0.0

    def __init__(
        self, program: Program, inputs: Mapping[str, Array], values: Mapping[str, Number], run: int | None
    ) -> None:
        self.program, self.scalars, self.inexact_run = program, values, run
        self.arrays: dict[Tensor, Array] = {tensor: inputs[name] for name, tensor in program.inputs.items()}
        self.axes = 0

    def run(self) -> dict[str, Array]:
        with np.errstate(all="ignore"), ThreadPoolExecutor(self.workers) as pool:
            for assign in self.program.live:
                self.assign(assign, pool)
            outputs = self.program.outputs.items()
            return {name: self.output(one) for name, one in outputs}

    def output(self, tensor: Tensor) -> Array:
        return self.arrays[tensor].astype(tensor.type.numpy(), copy=False)

    def held_as(self, type: ir.Type) -> np.dtype[Any]:
        return held_as(type)

    def cast(self, value: Array, source: ir.Type, type: ir.Type) -> Array:
        return operations.cast(value, source, type)

    def number(self, value: Node) -> int:
        return int(self.value(value, {}, 0).item())

    def assign(self, assign: Assign, pool: ThreadPoolExecutor) -> None:
        self.axes = len(assign.ranges) + max(map(_depth, assign.nodes))
        type = assign.tensor.type
        if assign.previous is None:
            result = np.empty([self.number(extent) for extent in assign.tensor.shape], self.held_as(type))

            def fill(block: tuple[Known, Array]) -> None:
                with np.errstate(all="ignore"):
                    value = self.value(assign.value, dict(block[0]), len(assign.ranges))
                places = tuple(
                    slice(int(block[0][at].min()), int(block[0][at].max()) + 1) for at in assign.indices
                )
                result[places] = value.reshape(value.shape[: result.ndim])

            blocks = list(self.blocks(assign.ranges, {}, 0, assign.nodes))
            list(pool.map(fill, blocks) if blocks[1:] else map(fill, blocks))
        else:
            wide = type.accumulator if assign.op != "=" else type
            result = self.arrays[assign.previous].astype(self.held_as(wide))
            for known, mask in self.blocks(assign.ranges, {}, 0, assign.nodes):
                self.scatter(assign, result, known, mask)
            result = self.cast(result, wide, type)
        self.arrays[assign.tensor] = result

    def scatter(self, assign: Assign, result: Array, known: Known, mask: Array) -> None:
        parts = (assign.value, assign.condition, *assign.subscripts)
        value, holds, *subscripts = (self.value(part, known, len(assign.ranges)) for part in parts)
        for subscript, extent in zip(subscripts, result.shape, strict=True):
            holds = holds & (subscript >= 0) & (subscript < extent)
        # An index that nothing mentions still repeats the update.
        shape = np.broadcast_shapes(mask.shape, *(known[index].shape for index in assign.indices))
        chosen, value, *subscripts = (
            np.broadcast_to(one, shape) for one in (mask & holds, value, *subscripts)
        )
        places = np.zeros(np.count_nonzero(chosen), np.intp)
        for subscript, extent in zip(subscripts, result.shape, strict=True):
            places = places * extent + subscript[chosen]
        flat, value = result.reshape(-1), value[chosen]
        if assign.op == "=":
            # Any of an element's points may store last, so the runs try the least and the greatest.
            run = self.inexact_run
            order = slice(None) if run is None else np.argsort(value.astype(float))[:: (-1) ** run]
            flat[places[order]] = value[order]
        elif assign.op == "/" and not assign.tensor.type.is_float:
            for place, divisor in zip(places, value, strict=True):
                flat[place] = operations.binary(
                    "/", flat[place].astype(value.dtype), divisor, assign.value.type
                )
        else:
            _SCATTERS.get(assign.op, np.divide).at(flat, places, value.astype(flat.dtype))

    def blocks(
        self, ranges: Sequence[Range], known: Known, depth: int, body: Sequence[Node], outside: int = 1
    ) -> Iterator[tuple[Known, Array]]:
        """The indices' values in each block, and which of its points are in the ranges."""
        steps = self.block_shape(ranges, body, outside)

        def split(position: int, known: Known, mask: Array) -> Iterator[tuple[Known, Array]]:
            if position == len(ranges):
                yield known, mask
                return
            index, axis = ranges[position].index, depth + position
            low, high = (self.value(end, known, axis) for end in ranges[position][1:])
            length = int(np.where(mask, high - low, 0).max(initial=0))
            for first in range(0, length, steps[index]):
                steps_taken = np.arange(first, min(first + steps[index], length), dtype=low.dtype)
                values = low + self.along(steps_taken, axis)
                inside = mask if low.size == high.size == 1 else mask & (values < high)
                yield from split(position + 1, known | {index: values}, inside)

        return split(0, known, self.along(np.ones(1, bool), 0))

    def along(self, values: Array, axis: int) -> Array:
        return values.reshape([-1 if one == axis else 1 for one in range(self.axes)])

    def length(self, one: Range) -> int:
        """For the size of blocks. A window's ends move, but its length stays."""
        if one.low.is_uniform and one.high.is_uniform:
            return max(1, self.number(one.high) - self.number(one.low))
        length = polynomial.normal(one.high - one.low)
        return max(1, self.number(length)) if length.is_uniform else ASSUMED_LENGTH

    def block_shape(self, ranges: Sequence[Range], body: Sequence[Node], outside: int) -> dict[Node, int]:
        """Halves the slowest axes until neither the block nor any reduction within it is too large."""
        steps = {
            one.index: self.length(one) if one.high.is_uniform else BLOCK_POINTS // outside + 1
            for one in ranges
        }
        loads, whole = [(frozenset(steps), outside)], set[Node]()
        for reduction in graph.find("reduce", *body):
            if is_scan(reduction):
                whole |= reduction.free - reduction.args[0].free
                continue
            terms = outside * math.prod(map(self.length, reduction.ranges))
            if found := products.sides(reduction):
                loads += [(products.indices_of(side), terms // PRODUCT_BLOCKS) for side in found]
            else:
                loads.append((reduction.free, terms))
        for (indices, weight), one in itertools.product(loads, ranges):
            while one.index in indices - whole and one.high.is_uniform and steps[one.index] > 1:
                lengths = (
                    min(steps[each.index], self.length(each)) for each in ranges if each.index in indices
                )
                if weight * math.prod(lengths) <= BLOCK_POINTS:
                    break
                steps[one.index] = -(-steps[one.index] // 2)
        return steps

    def value(self, root: Node, known: Known, depth: int) -> Array:
        """`depth` axes are taken. `known` gains all that is worked out."""
        for one in graph.walk(root, enters=lambda one: one not in known and one.kind != "reduce"):
            if one not in known:
                result = self.reduce(one, known, depth) if one.kind == "reduce" else self.operate(one, known)
                known[one] = np.asarray(result).reshape(result.shape or (1,) * self.axes)
        return known[root]

    def operate(self, one: Node, known: Known) -> Array:
        args = [known[arg] for arg in one.args]
        match one.kind:
            case "const" | "size" | "scalar":
                return np.array(
                    one.data if one.kind == "const" else self.scalars[one.data], self.held_as(one.type)
                )
            case "read":
                return self.read(self.arrays[one.data], args[1:]).astype(self.held_as(one.type), copy=False)
            case "select":
                return np.where(*args)
            case "unary":
                return operations.unary(one.data, *args)
            case "apply":
                return interpreter.run(one.data, args, lambda value, type: self.finish(value, type, one.key))
            case "cast":
                result = self.cast(args[0], one.args[0].type, one.type)
            case "binary":
                result = operations.binary(one.data, args[0], args[1], one.args[0].type)
            case _:
                result = operations.call(one.data, args, one.args[0].type, one.type)
        return self.finish(np.asarray(result), one.type, one.key)

    def finish(self, value: Array, type: ir.Type, key: int, scale: Array | None = None) -> Array:
        """A result of arithmetic as this run has it. One that an f32 holds exactly stays as it is."""
        run = self.inexact_run
        if run is None or type != ir.F32:
            return value
        nearest = operations.rounded(value)
        if run == 0:
            return nearest
        is_exact = (value == nearest) | ~np.isfinite(nearest)
        moved = value + NUDGE * self.shares(key, value.shape) * (value if scale is None else scale)
        return np.where(is_exact, nearest, moved)

    def shares(self, key: int, shape: tuple[int, ...]) -> Array:
        """Runs come in opposite pairs. The first scales all elements alike, and others each its own way."""
        pair, sign = divmod((self.inexact_run or 0) - 1, 2)
        rng = np.random.default_rng([key % 2**63, pair])
        shares = rng.uniform(-1, 1, shape) if pair else rng.choice([-1, 1]) * rng.uniform(0.5, 1)
        return np.asarray(shares if sign else -shares)

    def finish_total(self, total: Array, reduction: Node, squares: Array, count: Array) -> Array:
        """Its roundings add up as a random walk does, each by the size of the running total."""
        running = np.abs(total) + (np.sqrt(squares) if reduction.data.op == "sum" else 0)
        scale = running * np.maximum(1, np.sqrt(count / TERMS_IN_A_NUDGE))
        total = self.finish(total, reduction.type, reduction.key, np.nan_to_num(scale, posinf=0))
        if self.inexact_run and reduction.type == ir.F32 and products.sides(reduction):
            # Tiles add the terms in their own order, so even an exact total may have rounded on the way.
            spread = max(self.rounding, NUDGE) / 2 * np.nan_to_num(np.sqrt(squares), posinf=0)
            return np.asarray(total + spread * self.shares(reduction.key, total.shape))
        return total

    def read(self, array: Array, subscripts: Sequence[Array]) -> Array:
        shape = np.broadcast_shapes((1,) * self.axes, *(one.shape for one in subscripts))
        if not array.size:
            return np.zeros(shape, array.dtype)
        axes = [int(np.argmax(one.shape)) if one.size > 1 else -1 - at for at, one in enumerate(subscripts)]
        if len(set(axes)) == len(axes) and all(map(_is_run, subscripts, array.shape)):
            runs = (slice(int(one.flat[0]), int(one.flat[-1]) + 1) for one in subscripts)
            return np.asarray(array[tuple(runs)]).transpose(np.argsort(axes)).reshape(shape)
        inside = [(one >= 0) & (one < extent) for one, extent in zip(subscripts, array.shape, strict=True)]
        result = array[tuple(np.where(ok, one, 0) for ok, one in zip(inside, subscripts, strict=True))]
        for ok in inside:
            result = result if ok.all() else np.where(ok, result, np.zeros((), array.dtype))
        return result

    def terms(self, reduction: Node, known: Known, mask: Array, depth: int) -> tuple[Array, Array]:
        """The terms of a block, with the identity for those that do not count, and which do."""
        term, holds = (self.value(part, known, depth) for part in reduction.args[:2])
        mask = mask & holds
        shape = np.broadcast_shapes(term.shape, mask.shape, *(known[at].shape for at in reduction.args[2::3]))
        identity = _identity(reduction.data.op, reduction.args[0].type)
        if reduction.data.op in ("fmax", "fmin"):
            mask = mask & ~np.isnan(term)
        return np.broadcast_to(term if mask.all() else np.where(mask, term, identity), shape), mask

    def reduce(self, reduction: Node, known: Known, depth: int) -> Array:
        op, ranges = reduction.data.op, reduction.ranges
        if is_scan(reduction):
            return self.scan(reduction, known, depth)
        axes = tuple(range(depth, depth + len(ranges)))
        outside = max(1, math.prod(np.broadcast_shapes(*(known[index].shape for index in reduction.free))))
        is_large = outside * math.prod(map(self.length, ranges)) >= LEAST_PRODUCT_POINTS
        if is_large and (product := self.product(reduction, known, depth)) is not None:
            return product
        total = self.along(_identity(op, reduction.args[0].type), 0)
        place = self.along(np.array(-1, held_as(self.program.index_type)), 0)
        squares, count = np.zeros(()), np.zeros(())
        for inner, mask in self.blocks(ranges, known, depth, reduction.args[:2], outside):
            terms, mask = self.terms(reduction, inner, mask, axes[-1] + 1)
            if op in _FOLDS:
                total = _FOLDS[op](total, _FOLDS[op].reduce(terms, axes, terms.dtype, keepdims=True))
                if self.inexact_run and reduction.type == ir.F32:
                    squares = squares + np.square(terms).sum(axes, keepdims=True)
                    count = count + np.broadcast_to(mask, terms.shape).sum(axes, keepdims=True)
                continue
            best = _FOLDS[op[3:]].reduce(terms, depth, keepdims=True)
            is_best = mask & ((terms == best) | (terms != terms))
            first = np.argmax(is_best, depth, keepdims=True)
            found = np.take_along_axis(np.broadcast_to(inner[ranges[0].index], terms.shape), first, depth)
            beats = ~((best <= total) if op == "argmax" else (best >= total)) & (total == total)
            wins = is_best.any(depth, keepdims=True) & (beats | (place < 0))
            total, place = np.where(wins, best, total), np.where(wins, found, place)
        if op not in ("sum", "prod") or self.inexact_run is None:
            return np.asarray(total if op in _FOLDS else place)
        return self.finish_total(total, reduction, squares, count)

    def product(self, reduction: Node, known: Known, depth: int) -> Array | None:
        """None unless it is a matrix product of finite numbers."""
        if (sides := products.sides(reduction)) is None:
            return None
        axes, total = range(depth, depth + len(reduction.ranges)), self.along(np.zeros(1), 0)
        shapes = ((known[at].shape for at in products.indices_of(one) & reduction.free) for one in sides)
        outside = max(math.prod(np.broadcast_shapes(*one)) for one in shapes) // PRODUCT_BLOCKS + 1
        squares, count = total, total
        for inner, mask in self.blocks(reduction.ranges, known, depth, reduction.args[:2], outside):
            mask = mask & self.value(reduction.args[1], inner, axes.stop)
            lengths = np.broadcast_shapes(*(inner[one.index].shape for one in reduction.ranges))
            ones = np.ones([length if axis in axes else 1 for axis, length in enumerate(lengths)])
            left, right = (
                math.prod((self.value(one, inner, axes.stop) for one in side), start=ones) for side in sides
            )
            left = left if mask.all() else np.where(mask, left, 0)
            if not (np.isfinite(left).all() and np.isfinite(right).all()):
                return None
            total = total + products.contracted(left, right, axes)
            if self.inexact_run is not None:
                squares = squares + products.contracted(np.square(left), np.square(right), axes)
                count = count + (mask * ones).sum(tuple(axes), keepdims=True)
        return total if self.inexact_run is None else self.finish_total(total, reduction, squares, count)

    def scan(self, reduction: Node, known: Known, depth: int) -> Array:
        (one,), op = reduction.ranges, reduction.data.op
        low, high = self.value(one.low, known, depth), self.value(one.high, known, depth)
        counts = np.maximum(high - low, 0)
        taken = self.along(np.arange(counts.max(initial=0), dtype=low.dtype), depth)
        inner = known | {one.index: low + taken if one.low.is_uniform else high - 1 - taken}
        terms, _ = self.terms(reduction, inner, np.ones((), bool), depth + 1)
        start = np.broadcast_to(
            _identity(op, reduction.type), (*terms.shape[:depth], 1, *terms.shape[depth + 1 :])
        )

        def running(terms: Array) -> Array:
            totals = _FOLDS[op].accumulate(np.concatenate([start, terms], depth), depth, terms.dtype)
            if self.inexact_run and op == "prod" and reduction.type == ir.F32:
                totals = _saturated(totals, depth)
            return np.take_along_axis(totals, counts, depth)

        if op not in ("sum", "prod") or self.inexact_run is None or reduction.type != ir.F32:
            return running(terms)
        return self.finish_total(running(terms), reduction, running(np.square(terms)), counts)


class _SmoothEvaluator(_Evaluator):
    workers = 1  # so that the roundings come in one order

    def __init__(
        self,
        program: Program,
        inputs: Mapping[str, Array],
        values: Mapping[str, Number],
        roundings: list[Array],
    ) -> None:
        super().__init__(program, inputs, values, None)
        self.roundings, self.earlier = roundings, iter(list(roundings))

    def output(self, tensor: Tensor) -> Array:
        return self.arrays[tensor]

    def held_as(self, type: ir.Type) -> np.dtype[Any]:
        return held_as(ir.F64 if type.is_float else type)

    def cast(self, value: Array, source: ir.Type, type: ir.Type) -> Array:
        if not (source.is_float and type.is_float):
            return operations.cast(value, source, type)
        if type.bits >= source.bits:
            return value
        if (error := next(self.earlier, None)) is None:
            error = np.nan_to_num(
                operations.cast(value, source, type).astype(float) - value, posinf=0, neginf=0
            )
            self.roundings.append(error)
        return value + error if error.shape == value.shape else value


def _saturated(products: Array, axis: int) -> Array:
    """A running product that comes near an end of an f32's range may leave it, and then never returns."""
    limits, sizes = np.finfo(np.float32), np.abs(products)
    has_overflowed = np.maximum.accumulate(sizes, axis) > limits.max / 2
    has_vanished = np.minimum.accumulate(sizes, axis) < limits.tiny * 2
    return np.where(has_overflowed, np.copysign(np.inf, products), np.where(has_vanished, 0, products))


def _is_run(subscript: Array, extent: int) -> bool:
    """Whether it counts up along one axis, within the range."""
    flat = subscript.reshape(-1)
    is_line = flat.size > 0 and flat.size == max(subscript.shape, default=1)
    return bool(is_line and 0 <= flat[0] <= flat[-1] < extent and (np.diff(flat) == 1).all())
