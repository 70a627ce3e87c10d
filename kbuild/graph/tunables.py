"""One body's variants for a case and a target: as points of a space, as text, and as what is built."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kbuild import backends
from kbuild.core import expr
from kbuild.core.errors import Error
from kbuild.graph.targets import BuildTarget
from kbuild.search.space import Axis, Space
from kbuild.spec.kernel import Choice, KernelSpec
from kbuild.spec.variants import BOUND, Combinations

Point = tuple[int, ...]
Values = Mapping[str, str]
IMPLEMENTATION, SCHEDULE = "implementation", "schedule."


class Misfit(Error):
    """The values are those of no variant of the spec."""


def _spelled(value: Any) -> str:
    return "x".join(map(str, value)) if isinstance(value, tuple) else str(value)


class Tunable:
    def __init__(self, lists: Combinations, case: tuple[Any, ...], build: BuildTarget) -> None:
        self.lists, self.case, self.own = lists, case, lists.own
        dtypes, specialize = lists.split(case)
        self.case_values = {name: str(value) for name, value in (dtypes | specialize).items()}
        self.fixed = dict(self.case_values)
        if len(lists.kernel.implementations) > 1:
            self.fixed[IMPLEMENTATION] = self.own.name or str(lists.index + 1)
        self._build = build

    @cached_property
    def _scheduler(self) -> Any:
        """None unless kbuild picks the schedules."""
        general = next(self.lists.allowed(self.case), (0, None))[1] if self.own.is_automatic else None
        if general is None:
            return None
        from kbuild.graph.declarative import Scheduler  # the compiler is slow to import

        machine = backends.get(self._build.target.backend).portable().machine(self._build.target.arch)
        return Scheduler(
            self.lists.kernel.signature, self.own.body, general, machine, self._build.adds_schedules(self.own)
        )

    @cached_property
    def _values(self) -> dict[str, Sequence[Any]]:
        """By axis: `VEC`, the launch bound, the params, and the rest of a schedule."""
        if self._scheduler is None:
            return self.lists.named_axes
        own = self._scheduler.space
        knobs = {SCHEDULE + name: values for name, values in own.knobs.items()}
        return self.lists.named_axes | {"VEC": own.vectors, BOUND: own.threads} | knobs

    @cached_property
    def space(self) -> Space:
        axes: dict[str, Axis] = self.lists.axes(self._values)
        conditions = [condition for _, condition in self.lists.filters(self.case)]
        if self._scheduler:
            axes[BOUND] = {**axes[BOUND], f"{SCHEDULE}RANK": list(map(len, self._values[BOUND]))}
            names = {
                expr.Name(one): expr.Name(SCHEDULE + one) for one in (*self._scheduler.space.knobs, "RANK")
            }
            conditions.append(expr.replace(expr.parse(self._scheduler.space.condition), dict(names.items())))
        return Space(axes, conditions)

    @cached_property
    def first_points(self) -> list[Point]:
        """What a search starts with: the general schedule and the candidates, or else one variant."""
        _, general = next(self.lists.allowed(self.case), (0, None))
        if general is None:
            return []
        own = {"VEC": general.tuning["VEC"], BOUND: general.max_inner_dims}
        own |= {name: general.tuning[name] for name in self.own.params}
        found = [own]
        if self._scheduler:
            unset = dict.fromkeys(self._values, 0)
            found = [
                unset | own | {"VEC": one.vector, BOUND: one.threads}
                | {SCHEDULE + name: value for name, value in one.knobs.items()}
                for one in self._scheduler.candidates
            ]  # fmt: skip
        points = (tuple(values.index(one[name]) for name, values in self._values.items()) for one in found)
        return [one for one in points if self.choice(one)]

    def choice(self, point: Point) -> Choice | None:
        """None if a constraint rules it out."""
        chosen = {name: values[at] for (name, values), at in zip(self._values.items(), point, strict=True)}
        knobs = {name.removeprefix(SCHEDULE): one for name, one in chosen.items() if one and SCHEDULE in name}
        plain = tuple(chosen[name] for name in self.lists.named_axes)
        choice = self.lists.choice(self.case, plain, knobs=self._scheduler and self._scheduler.ordered(knobs))
        return replace(choice, cost=self._scheduler.cost(choice)) if choice and self._scheduler else choice

    def text(self, point: Point) -> dict[str, str]:
        """It leaves out what the spec has no key for, and the parts of a schedule that are off."""
        is_implied = {"VEC": not (self.own.vector_sizes or self.lists.is_declarative)}
        chosen = ((name, values[at]) for (name, values), at in zip(self._values.items(), point, strict=True))
        return self.fixed | {
            name: _spelled(one)
            for name, one in chosen
            if one is not None and not is_implied.get(name) and (one or SCHEDULE not in name)
        }

    def point(self, text: Values) -> Point:
        """Of any case. Raises `Misfit`."""
        if unknown := [name for name in text if name not in (*self._values, *self.fixed, IMPLEMENTATION)]:
            raise Misfit(f"it has no '{unknown[0]}'")
        point = []
        for name, values in self._values.items():
            spellings = list(map(_spelled, values))
            given = text.get(name, "0" if SCHEDULE in name else spellings[0] if len(values) == 1 else None)
            if given not in spellings:
                raise Misfit(f"{name} cannot be {given}" if given else f"{name} has no value")
            point.append(spellings.index(given))
        if not len(self.space.allowed(np.array([point]))) or not self.choice(tuple(point)):
            raise Misfit("the constraints rule it out")
        return tuple(point)

    def is_meant(self, text: Values) -> bool:
        """A spec that gains bodies keeps what was found for its first."""
        given = {IMPLEMENTATION: self.lists.kernel.implementations[0].name or "1", **text}
        return all(given.get(name) == value for name, value in self.fixed.items())


def tunables(kernel: KernelSpec, build: BuildTarget) -> Iterator[Tunable]:
    """Bodies that share a case's names are told apart as in any build, but whatever is sampled."""
    earlier: list[Combinations] = []
    for index, own in enumerate(kernel.implementations):
        if build.takes(own):
            lists = Combinations(kernel, index, own.name or "")
            if any(one.may_share_names(lists) for one in earlier):
                lists = Combinations(kernel, index, f"i{index + 1}")
            earlier.append(lists)
            yield from (Tunable(lists, case, build) for case in lists.every_case())
