"""The sizes at which variants are checked."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import expr, views
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, Number, with_accumulator
from kbuild.core.errors import ArgumentError
from kbuild.core.evaluate import evaluate
from kbuild.core.manifest import Check, Variant
from kbuild.core.probing import EVERYWHERE, Domain, Workload, is_within
from kbuild.core.records import frozen
from kbuild.core.signature import Argument, Signature
from kbuild.runtime.schedules import resolve

Array = NDArray[Any]

# Those of a backward kernel that is held to finite differences. `draw` says which forward kernel's.
OF_FORWARD = "the forward pass's"
LARGE_OF_FORWARD, SCALARS_OF_FORWARD = (
    "large magnitudes in the forward pass",
    "other scalars in the forward pass",
)
# Inputs of one sign show a maximum or minimum that starts from the wrong value. Other names are hard.
GENTLE_INPUTS = ("ordinary", "negative", "positive", OF_FORWARD)
# What the other sizes are while one is at an edge: odd, and unequal so that swapped sizes show.
OTHER_SIZES = (3, 5, 7, 11)
# The steps to which an edge is rounded up in search of a size that the constraints allow.
ROUNDINGS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MAX_EDGE_BYTES = 8 << 20


@frozen
class Problem:
    """One case of a kernel at one set of sizes and scalars."""

    signature: Signature
    arrays: tuple[Argument, ...]
    """With real dtypes. An optional one is left out where the workload gives 0 for it."""
    workload: Workload
    values: dict[str, Number]
    """The workload with scalars in their dtypes, the specialisation, and 1 for each optional array."""
    types: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    inputs: str = "ordinary"
    draw: int = 0
    cut_from: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """These three are as in a `Check`."""
    is_edge: bool = False

    @classmethod
    def of(cls, signature: Signature, case: Variant, workload: Workload) -> "Problem":
        types = with_accumulator(case.dtypes)
        values = dict.fromkeys(signature.optional, 1) | workload | case.specialize
        values |= {
            arg.name: DTYPES[arg.typed(types).dtype].convert(values[arg.name]) for arg in signature.scalars
        }
        arrays = tuple(arg.typed(types) for arg in signature.arrays if values.get(arg.name, 1))
        return cls(
            signature, arrays, workload, values, types, {arg.name: shape_of(arg, values) for arg in arrays}
        )

    @classmethod
    def of_check(cls, signature: Signature, case: Variant, check: Check) -> "Problem":
        problem = cls.of(signature, case, check.workload)
        return replace(problem, inputs=check.inputs, draw=check.draw, cut_from=check.cut_from)

    @property
    def check(self) -> Check:
        return Check(self.workload, self.inputs, self.draw, self.cut_from)

    @property
    def is_differenced(self) -> bool:
        return self.inputs in (OF_FORWARD, LARGE_OF_FORWARD, SCALARS_OF_FORWARD)

    @property
    def is_hard(self) -> bool:
        return self.inputs not in GENTLE_INPUTS

    def at(self, changed: Workload) -> "Problem":
        """The same with other values of some sizes or scalars."""
        values = self.values | changed
        shapes = {arg.name: shape_of(arg, values) for arg in self.arrays}
        return replace(self, workload=self.workload | changed, values=values, shapes=shapes)

    @property
    def derived(self) -> dict[str, Number]:
        """The derived scalars that are the same in all variants and have a value here, and the strides."""
        values = self.launch_values if self.signature.strides else dict(self.values)
        for step in plans.derivations(self.signature.derived, {}, self.types):
            with suppress(expr.ExprError):
                values[step.name] = evaluate(step.value, values)
        own = (*(arg.name for arg in self.signature.derived), *self.signature.strides)
        return {name: value for name, value in values.items() if name in own}

    def cut(self, name: str, start: int, length: int) -> "Problem":
        """The part that has only these places along one size."""
        before, whole = self.cut_from.get(name, (0, int(self.values[name])))
        return replace(self.at({name: length}), cut_from=self.cut_from | {name: (before + start, whole)})

    @property
    def whole(self) -> "Problem":
        return replace(self.at({name: size for name, (_, size) in self.cut_from.items()}), cut_from={})

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={self.values[name]}" for name in self.signature.sizes) or "its only size"
        if absent := [name for name in self.signature.optional if not self.values[name]]:
            sizes += f", no {' or '.join(absent)}"
        if (scalar := self.inputs.removeprefix("scalar ")) != self.inputs:
            return f"{sizes} with {scalar}={self.values[scalar]:.9g}"
        return (
            sizes
            if self.inputs == "ordinary"
            else f"{sizes} with {self.inputs}{' inputs' * (not self.is_hard)}"
        )

    def place(self, name: str, flat: int) -> str:
        index = np.unravel_index(flat, self.shapes[name] or (1,))
        return f"{name}[{', '.join(map(str, index))}]"

    def nbytes(self, arg: Argument) -> int:
        return math.prod(self.shapes[arg.name]) * DTYPES[arg.dtype].size_bytes

    @property
    def footprint_bytes(self) -> int:
        return sum(map(self.nbytes, self.arrays))

    @property
    def launch_values(self) -> dict[str, Number]:
        """With what tells a variant that the arrays are contiguous."""
        return self.values | views.contiguous_values(self.signature, self.shapes)

    def values_for(self, variant: Variant) -> dict[str, Number]:
        return self.launch_values if variant.is_for_views or self.signature.strides else self.values

    def refusal(self, variant: Variant, values: Mapping[str, Number] | None = None) -> str | None:
        """Why the variant does not take this problem, if it does not."""
        try:
            resolve(plan_of(variant), values or self.values_for(variant))
        except ArgumentError as error:
            return str(error)
        return None


def shape_of(arg: Argument, values: Mapping[str, Number]) -> tuple[int, ...]:
    try:
        shape = tuple(int(evaluate(axis, values)) for axis in arg.shape)
    except expr.ExprError as error:
        raise ArgumentError(f"the shape of '{arg.name}' has no value: {error}") from None
    if min(shape, default=0) < 0:
        raise ArgumentError(f"the shape of '{arg.name}' would be {shape}")
    return shape


Serves = Callable[[Problem], bool]
"""Whether there are inputs at these sizes."""


def applies(workload: Workload, case: Variant) -> bool:
    """A workload that names a specialised constant is for that value alone."""
    return all(workload.get(name, value) == value for name, value in case.specialize.items())


def edge_sizes(variant: Variant) -> list[int]:
    """1, odd, and to either side of a vector, a group, a group of vectors, and each tuned constant."""
    vector, tuning = int(variant.tuning["VEC"]), variant.tuning
    spans = [vector, int(tuning["INNER_X"]), int(tuning["INNER_X"]) * vector]
    spans += [
        value
        for name, value in tuning.items()
        if isinstance(value, int) and 1 < value <= 4096 and name != "VEC"
    ]
    # Whole vectors in a ragged last group, for variants that take nothing but whole vectors.
    ragged = (2 * int(tuning["INNER_X"]) + 1) * vector
    return sorted({1, 37, ragged, *(span + step for span in spans for step in (-1, 1))} - {0})


def with_and_without(signature: Signature, workload: Workload) -> list[Workload]:
    """The workload, then with all optional arrays, with none, with each alone and with all but each."""
    names = signature.optional
    given = {name: value for name, value in workload.items() if name not in names}
    own = [name for name in names if not workload.get(name, 1)]
    choices = [own, [], names, *([name] for name in names)]
    choices += [[other for other in names if other != name] for name in names]
    return [
        workload,
        *(given | dict.fromkeys(one, 0) for one in list(dict.fromkeys(map(tuple, choices)))[1:]),
    ]


def edge_problems(
    signature: Signature, variant: Variant, base: Workload, domain: Domain, serves: Serves
) -> Iterator[Problem]:
    for workload in with_and_without(signature, base):
        yield from _edges(variant, _Search(signature, workload, domain, serves))


def _edges(variant: Variant, search: "_Search") -> Iterator[Problem]:
    sizes = search.signature.sizes
    candidates = [search.others | {name: edge} for edge in edge_sizes(variant) for name in sizes]
    if len(sizes) > 1:
        candidates += [dict.fromkeys(sizes, 1), {name: 64 + small for name, small in search.others.items()}]
    for wanted in candidates:
        if problem := search.nearest_allowed(variant, wanted):
            yield replace(problem, is_edge=True)
    if problem := search.nearest_allowed(variant, search.others):
        yield replace(problem, is_edge=True, inputs="negative")
        yield replace(problem, is_edge=True, inputs="positive")


def hard_sizes(
    signature: Signature,
    variants: Sequence[Variant],
    base: Workload,
    domain: Domain,
    serves: Serves,
    elements: int,
) -> list[Problem]:
    """A few long rows of odd length, many short rows of whole vectors, and one for each variant left out."""
    sizes, search = signature.sizes, _Search(signature, base, domain, serves)
    widest = max(signature.arrays, key=lambda arg: len(arg.shape))
    last = [name for name in sizes if widest.shape and name in expr.names(expr.parse(widest.shape[-1]))]
    last = last[:1] or list(sizes[-1:])
    rest = [name for name in sizes if name not in last]
    spread = math.prod(search.others[name] for name in rest)
    wide = search.others | dict.fromkeys(last, 3 * elements // max(3, spread) + 5 | 1)
    tall = dict.fromkeys(rest, 2) | dict.fromkeys(last, min(32, elements // 2) if rest else elements)
    tall |= dict.fromkeys(rest[:1], max(8, min(72, elements // 2) >> len(rest[1:])))
    general_first = sorted(variants, key=_strictness)
    found: list[Problem] = []
    for wanted, variant in [(wide, general_first[0]), *((tall, one) for one in general_first)]:
        if wanted is wide or all(one.refusal(variant) for one in found[1:]):
            found += filter(None, [search.nearest_allowed(variant, wanted)])
    return list({str(one): one for one in found}.values())


def long_along(
    signature: Signature, variants: Sequence[Variant], base: Workload, domain: Domain, name: str, length: int
) -> Problem | None:
    """One size is at least this long, and the others are small."""
    search = _Search(signature, base, domain, lambda _: True)
    problem = search.nearest_allowed(min(variants, key=_strictness), search.others | {name: length})
    return problem if problem and problem.values[name] >= length else None


def _strictness(variant: Variant) -> int:
    return len(plan_of(variant).steps)


class _Search:
    def __init__(self, signature: Signature, base: Workload, domain: Domain, serves: Serves) -> None:
        self.signature, self.base, self.domain, self.serves = signature, base, domain, serves
        self.others = dict(zip(signature.sizes, itertools.cycle(OTHER_SIZES)))

    def nearest_allowed(self, variant: Variant, wanted: dict[str, int]) -> Problem | None:
        moved = {name for name, size in wanted.items() if size != self.others[name]}
        wanted = {name: self._in_domain(name, size) for name, size in wanted.items()}
        # Round as few sizes as will do, so that the rest stay odd.
        subsets: Sequence[Sequence[str]] = [*([name] for name in wanted), list(wanted)]
        rounded = [
            wanted | {name: -(-wanted[name] // step) * step for name in names}
            for step in ROUNDINGS
            for names in subsets
        ]
        # Failing that, leave the others at the workload's, and last go no further than its neighbours.
        at_workload = [{name: wanted[name] for name in moved}]
        beside = [{name: int(self.base[name]) + step for name in moved} for step in (1, -1)]
        found = (self._first_taken(variant, one) for one in (rounded, at_workload, beside))
        return next((one for one in found if one and self.serves(one)), None)

    def _first_taken(self, variant: Variant, attempts: Sequence[dict[str, int]]) -> Problem | None:
        for sizes in {tuple(attempt.items()): attempt for attempt in attempts}.values():
            try:
                problem = Problem.of(self.signature, variant, self.base | sizes)
            except ArgumentError:
                continue
            fits = problem.footprint_bytes <= MAX_EDGE_BYTES and is_within(problem.workload, self.domain)
            if fits and problem.refusal(variant) is None:
                return problem
        return None

    def _in_domain(self, name: str, size: int) -> int:
        low, high = self.domain.get(name, EVERYWHERE)
        return size if low <= size <= high else math.ceil(low) if size < low else math.floor(high)
