"""Expands a kernel into named variants."""

import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kbuild.core import expr, files
from kbuild.core.dtypes import Number, with_accumulator
from kbuild.core.errors import Diagnostic, SpecError
from kbuild.core.evaluate import bind, evaluate, simplify
from kbuild.spec import limits
from kbuild.spec.kernel import (
    DEFAULT_INNER_DIMS,
    INNER_NAMES,
    Body,
    Choice,
    Implementation,
    KernelSpec,
    numeric_defines,
)

# Draws from a kernel's large spaces, before its constraints are taken to leave too few: under a second.
DRAWS = 40_000
LEAST_DRAWS_PER_VARIANT = 4
BOUND = "max_inner_dims"
# A sample fills up unless the target skips all but one in so many. Past the most, drawing would be slow.
SPARES_PER_VARIANT, LEAST_SPARES, MOST_SPARES = 16, 128, 2048


class Proposal(NamedTuple):
    vector_size: int
    bound: tuple[int, ...]
    knobs: dict[str, int]
    cost: str


Propose = Callable[[Body, Choice], Iterable[Proposal]]
"""The candidates to try on a target, the given one first, for a body with no tuning keys."""


def count(kernel: KernelSpec) -> int:
    """The most variants that a target can get. Refuses a space past the limit, without expanding it."""
    spaces = [Combinations(kernel, index, "") for index in range(len(kernel.implementations))]
    total = sum(space.most for space in spaces)
    if total > limits.VARIANTS:
        amount = f"{total:,}" if total < 10**18 else f"about 10^{math.log10(total):.0f}"
        message = f"the kernel has {amount} variants, and the limit is {limits.VARIANTS:,}"
        is_too_many_cases = any(space.cases > limits.VARIANTS for space in spaces)
        hint = "shorten the lists" + (
            "" if is_too_many_cases else ", sample with `max_variants`, or run `kbuild tune`"
        )
        raise SpecError(Diagnostic(message, kernel.span, hint))
    for space in spaces:
        if space.cap and space.cases > space.cap and (not space.own.constraints or space.cases > DRAWS):
            raise _too_few(kernel, space.cap, space.cases)
    return total


def with_scalar_variants(kernel: KernelSpec, chosen: Sequence[Choice]) -> list[Choice]:
    """Each case of a declarative body gets one for unaligned arrays, as in `expand`."""
    served, added = {one.case for one in chosen if one.tuning["VEC"] == 1}, []
    for one in chosen:
        lists = Combinations(
            kernel, one.implementation, kernel.implementations[one.implementation].name or ""
        )
        if lists.is_declarative and one.case not in served:
            served.add(one.case)
            params = (one.tuning[name] for name in lists.own.params)
            added.append(lists.choice(one.case, (1, one.max_inner_dims, *params), prune=False))
    return [*chosen, *filter(None, added)]


def _too_few(kernel: KernelSpec, cap: int, cases: int) -> SpecError:
    message = f"max_variants is {cap}, but each of the {cases:,} dtypes and specialisations needs a variant"
    span = kernel.spans.get("max_variants", kernel.span)
    return SpecError(Diagnostic(message, span, f"raise it to {cases} or more"))


def expand(
    kernel: KernelSpec, implementations: Sequence[int], *, capped: bool = True, propose: Propose | None = None
) -> list[Choice]:
    """The variants of the implementations, given by index, that compete on one target."""
    choices: list[Choice] = []
    names: set[str] = set()
    for index in implementations:
        scalar_cases = {choice.case for choice in choices if choice.tuning["VEC"] == 1}
        own = Combinations(kernel, index, kernel.implementations[index].name or "").choices(
            scalar_cases, propose
        )
        suffix = ""
        while any(choice.name in names for choice in own):
            suffix += f"i{index + 1}"
            own = Combinations(kernel, index, suffix).choices(scalar_cases, propose)
        names.update(choice.name for choice in own)
        choices += own
    return _capped(kernel, choices, kernel.max_variants) if capped and kernel.max_variants else choices


def for_views(kernel: KernelSpec, chosen: Sequence[Choice], propose: Propose) -> Iterator[Choice]:
    """For each case among `chosen`, the variants of its first declarative body that take views."""

    def schedule(choice: Choice) -> tuple[object, ...]:
        knobs = (item for item in choice.knobs.items() if item[0] != "VIEW")
        return choice.implementation, choice.case, *choice.tuning.values(), *knobs

    declarative = [one for one in chosen if kernel.implementations[one.implementation].body.formula]
    names = {schedule(one): one.debug_name for one in declarative if one.knobs}
    for first in reversed({one.case: one for one in reversed(declarative)}.values()):
        space = Combinations(kernel, first.implementation, "")
        params = [first.tuning[name] for name in space.own.params]
        for vector_size, bound, knobs, cost in propose(space.own.body, first):
            # The spec's constraints on build values were written for its own variants, and may leave none.
            if choice := space.choice(first.case, (vector_size, bound, *params), vector_size > 1, knobs):
                yield replace(
                    choice, cost=cost, twin_of=names.get(schedule(choice), "") * (knobs["VIEW"] == 1)
                )


def spares(
    kernel: KernelSpec, implementations: Sequence[int], chosen: Sequence[Choice], propose: Propose | None
) -> list[Choice]:
    """Variants that `max_variants` left out of `chosen`, in a seeded order."""
    if not (kernel.max_variants or any(kernel.implementations[at].max_variants for at in implementations)):
        return []
    more = min(max(LEAST_SPARES, SPARES_PER_VARIANT * len(chosen)), MOST_SPARES)
    wider = replace(
        kernel,
        max_variants=kernel.max_variants and kernel.max_variants + more,
        implementations=tuple(
            replace(one, max_variants=one.max_variants and one.max_variants + more)
            for one in kernel.implementations
        ),
    )

    def values(choice: Choice) -> tuple[object, ...]:
        """A suffix of its name may differ from one sample to another."""
        return choice.implementation, choice.case, *choice.tuning.values(), *choice.knobs.items()

    taken = {*map(values, chosen), *(one.name for one in chosen)}
    drawn = expand(wider, implementations, propose=propose)
    left = [one for one in drawn if one.name not in taken and values(one) not in taken]
    return random.Random(kernel.name).sample(left, len(left))


def _capped(kernel: KernelSpec, choices: list[Choice], cap: int) -> list[Choice]:
    """Takes from each case in turn, so that every dtype keeps a variant, and its most general one first."""
    by_case: dict[object, list[Choice]] = {}
    for choice in random.Random(kernel.name).sample(choices, len(choices)):
        by_case.setdefault(choice.case, []).append(choice)
    if len(by_case) > cap:
        raise _too_few(kernel, cap, len(by_case))
    for own in by_case.values():
        general = min(
            own, key=lambda choice: (len(choice.preconditions), choice.tuning["VEC"], len(choice.knobs))
        )
        own.sort(key=lambda choice: choice is not general)
    in_turn = (choice for turn in itertools.zip_longest(*by_case.values()) for choice in turn if choice)
    kept = {choice.name for choice in itertools.islice(in_turn, cap)}
    return [choice for choice in choices if choice.name in kept]


def _distinct(numbers: Iterator[int]) -> Iterator[int]:
    seen: set[int] = set()
    for number in numbers:
        if number not in seen:
            seen.add(number)
            yield number


def _shortened(name: str) -> str:
    if len(name) <= limits.ENTRY_NAME_LENGTH:
        return name
    suffix = f"_{files.digest(name)[:12]}"
    return name[: limits.ENTRY_NAME_LENGTH - len(suffix)].rstrip("_") + suffix


def _label(value: Number) -> str:
    return repr(value).replace("-", "m").replace(".", "p").replace("+", "")


class Combinations:
    def __init__(self, kernel: KernelSpec, index: int, suffix: str) -> None:
        self.kernel, self.index, self.suffix = kernel, index, suffix
        self.own: Implementation = kernel.implementations[index]
        self.is_declarative = self.own.body.formula is not None
        default_bound = DEFAULT_INNER_DIMS if self.is_declarative else None
        self.case_axes: list[Sequence[Any]] = [*self.own.dtypes.values(), *kernel.specialize.values()]
        self.tuning_axes: list[Sequence[Any]] = [
            self.own.vector_sizes or (1,),
            self.own.max_inner_dims or (default_bound,),
            *self.own.params.values(),
        ]
        self.cap = min(filter(None, (self.own.max_variants, kernel.max_variants)), default=None)
        self.cases = math.prod(map(len, self.case_axes))
        self.points = math.prod(map(len, self.tuning_axes))
        self.per_case = min(self.points, -(-self.cap // self.cases)) if self.cap else self.points
        self.most = self.cases * self.per_case
        self.defines = numeric_defines(self.own.body.defines)

    @property
    def named_axes(self) -> dict[str, Sequence[Any]]:
        return dict(zip(("VEC", BOUND, *self.own.params), self.tuning_axes, strict=True))

    @property
    def is_large(self) -> bool:
        """Whether a case has more variants than are built beside a lock."""
        return self.points > min(limits.BUILT_WHOLE, self.per_case)

    @property
    def needs_scalar_variant(self) -> bool:
        """Whether a build may add one to those that a search has tried."""
        return self.is_declarative and max(self.own.vector_sizes or (1,)) > 1

    def every_case(self) -> Iterator[tuple[Any, ...]]:
        return itertools.product(*self.case_axes)

    def may_share_names(self, other: "Combinations") -> bool:
        def form(one: Combinations) -> tuple[object, ...]:
            has_own = (
                bool(own or one.is_declarative) for own in (one.own.vector_sizes, one.own.max_inner_dims)
            )
            return one.suffix, *has_own, *one.own.params

        return form(self) == form(other) and not set(self.every_case()).isdisjoint(other.every_case())

    def axes(self, named: Mapping[str, Sequence[Any]]) -> dict[str, Mapping[str, Sequence[Number]]]:
        """Under the names that constraints use."""
        bounds = zip(*((*(one or DEFAULT_INNER_DIMS), 1, 1)[:3] for one in named[BOUND]), strict=True)
        inner: Mapping[str, Sequence[Number]] = dict(zip(INNER_NAMES, bounds, strict=True))
        return {name: inner if name == BOUND else {name: values} for name, values in named.items()}

    def choices(self, scalar_cases: set[tuple[object, ...]], propose: Propose | None) -> list[Choice]:
        """`scalar_cases` already have a variant for unaligned arrays."""
        choices = [
            choice for case in self.every_case() for choice in self.of_case(case, case not in scalar_cases)
        ]
        if propose and self.own.is_automatic:
            choices = [one for general in choices for one in self.proposed(general, propose)]
        cap = self.own.max_variants
        return choices if cap is None else _capped(self.kernel, choices, cap)

    def proposed(self, general: Choice, propose: Propose) -> Iterator[Choice]:
        params = [general.tuning[name] for name in self.own.params]
        for vector_size, bound, knobs, cost in propose(self.own.body, general):
            if choice := self.choice(general.case, (vector_size, bound, *params), knobs=knobs):
                yield replace(choice, cost=cost)

    def allowed(self, case: tuple[Any, ...]) -> Iterator[tuple[int, Choice]]:
        """With their numbers, in the order of a sample."""
        filters = self.filters(case)
        for number in self.point_numbers(case):
            if self.passes(point := self.point(number), filters) and (choice := self.choice(case, point)):
                yield number, choice

    def of_case(self, case: tuple[Any, ...], needs_scalar: bool) -> list[Choice]:
        kept = sorted(itertools.islice(self.allowed(case), self.per_case), key=lambda pair: pair[0])
        choices = [choice for _, choice in kept]
        if (
            needs_scalar
            and self.is_declarative
            and kept
            and all(choice.tuning["VEC"] > 1 for choice in choices)
        ):
            for_unaligned = self.choice(case, (1, *self.point(kept[0][0])[1:]), prune=False)
            choices += [for_unaligned] if for_unaligned else []
        return choices

    def point_numbers(self, case: tuple[Any, ...]) -> Iterator[int]:
        if self.per_case == self.points:
            return iter(range(self.points))
        rng = random.Random(f"{self.kernel.name}{case}")
        share = DRAWS // (self.cases * len(self.kernel.implementations))
        draws = max(share, self.per_case * LEAST_DRAWS_PER_VARIANT)
        if self.points <= draws:
            return iter(rng.sample(range(self.points), self.points))
        drawn = (rng.randrange(self.points) for _ in range(draws))
        return _distinct(itertools.chain(drawn, self.solved_numbers(case)))

    def solved_numbers(self, case: tuple[Any, ...]) -> Iterator[int]:
        """For constraints that are too tight for draws."""
        import numpy as np  # slow to import

        from kbuild.search.space import EFFORT, Space

        conditions = [condition for _, condition in self.filters(case)]
        space = Space(
            self.axes(self.named_axes), conditions, EFFORT // (self.cases * len(self.kernel.implementations))
        )
        for point in space.sample(np.random.default_rng(0), LEAST_DRAWS_PER_VARIANT * self.per_case).tolist():
            yield sum(at * math.prod(space.shape[axis + 1 :]) for axis, at in enumerate(point))

    def filters(self, case: tuple[Any, ...]) -> list[tuple[str, expr.Expr]]:
        """The constraints over build values alone, which reject most of a large space cheaply."""
        dtypes, specialize = self.split(case)
        values, types = self.defines | specialize, with_accumulator(dtypes)
        bound = [(text, bind(text, values, types)) for text in self.own.constraints]
        tuned = {"VEC", *INNER_NAMES, *self.own.params}
        return [(text, condition) for text, condition in bound if tuned.issuperset(expr.names(condition))]

    def passes(self, point: tuple[Any, ...], filters: list[tuple[str, expr.Expr]]) -> bool:
        tuning = self.tuning(point) if filters else {}
        for text, condition in filters:
            try:
                if not evaluate(condition, tuning):
                    return False
            except expr.ExprError as error:
                raise self.meaningless(text, error, tuning) from None
        return True

    def meaningless(self, text: str, error: expr.ExprError, tuning: dict[str, Number]) -> SpecError:
        given = ", ".join(f"{name}={tuning[name]}" for name in expr.names(expr.parse(text)) if name in tuning)
        span = self.kernel.spans.get("constraints", self.kernel.span)
        return SpecError(Diagnostic(f"in the constraint '{text}': {error}", span, given and f"with {given}"))

    def split(self, case: tuple[Any, ...]) -> tuple[dict[str, str], dict[str, Number]]:
        dtypes = dict(zip(self.own.dtypes, case, strict=False))
        return dtypes, dict(zip(self.kernel.specialize, case[len(dtypes) :], strict=True))

    def tuning(self, point: tuple[Any, ...]) -> dict[str, Number]:
        vector_size, bound, *values = point
        inner = zip(INNER_NAMES, (*(bound or DEFAULT_INNER_DIMS), 1, 1), strict=False)
        return {"VEC": vector_size, **dict(inner), **dict(zip(self.own.params, values, strict=True))}

    def point(self, number: int) -> tuple[Any, ...]:
        values = []
        for axis in reversed(self.tuning_axes):
            number, position = divmod(number, len(axis))
            values.append(axis[position])
        return tuple(reversed(values))

    def choice(
        self,
        case: tuple[Any, ...],
        point: tuple[Any, ...],
        prune: bool = True,
        knobs: dict[str, int] | None = None,
    ) -> Choice | None:
        (dtypes, specialize), tuning = self.split(case), self.tuning(point)
        vector_size, bound, *values = point
        params = dict(zip(self.own.params, values, strict=True))
        preconditions = []
        for text in self.own.constraints:
            condition = bind(text, self.defines | specialize | tuning, with_accumulator(dtypes))
            try:
                condition = simplify(condition)
            except expr.ExprError as error:
                if prune:
                    raise self.meaningless(text, error, tuning) from None
                continue
            if not isinstance(condition, expr.Literal):
                preconditions.append(expr.unparse(condition))
            elif prune and not condition.value:
                return None
        names = self.names(dtypes, specialize, vector_size, bound, [*params.items(), *(knobs or {}).items()])
        return Choice(
            *names, self.index, dtypes, specialize, tuning, bound, tuple(preconditions), knobs or {}
        )

    def names(
        self,
        dtypes: dict[str, str],
        specialize: dict[str, Number],
        vector_size: int,
        bound: tuple[int, ...] | None,
        params: Sequence[tuple[str, Number]],
    ) -> tuple[str, str]:
        """The entry point's name and the debug name. Neither changes when a list gains a value."""
        kernel = self.kernel
        parts = [(dtype, f"{name}={dtype}") for name, dtype in dtypes.items()]
        parts = parts or [(kernel.signature.arrays[0].dtype, "")]
        parts += [(f"{name}{_label(value)}", f"{name}={value}") for name, value in specialize.items()]
        if self.own.vector_sizes or self.is_declarative:
            parts.append((f"v{vector_size}", f"VEC={vector_size}"))
        if bound:
            dims = "x".join(map(str, bound))
            parts.append((f"b{dims}", f"max_inner_dims={dims}"))
        parts += [(f"{name}{_label(value)}", f"{name}={value}") for name, value in params]
        if self.suffix:
            parts.append((self.suffix, f"implementation={self.suffix}"))
        values = ", ".join(long for _, long in parts if long)
        name = _shortened("_".join([kernel.name, *(short for short, _ in parts)]))
        return name, f"{kernel.file}::{kernel.name}<{values}>"
