"""The sizes at which variants are checked, and the inputs they get there."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, DType, Number, with_accumulator
from kbuild.core.errors import ArgumentError
from kbuild.core.manifest import Variant
from kbuild.core.probing import Workload
from kbuild.core.signature import Argument, Signature
from kbuild.runtime.shapes import shape_of

Array = NDArray[Any]
Signs = Literal["mixed", "negative", "positive"]

SEED = 0
# Both signs, past the bend of the usual activations, and off centre so that long sums do not cancel.
FLOAT_RANGE = (-2.0, 3.0)
# Never 0, so that kernels may divide; small, so that sums and products stay in range.
INTEGER_RANGE = (1, 11)
# What the other sizes are while one is at an edge: odd, and unequal so that swapped sizes show.
OTHER_SIZES = (3, 5, 7, 11)
# The steps to which an edge is rounded up in search of a size that the constraints allow.
ROUNDINGS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MAX_EDGE_BYTES = 8 << 20
# Larger inputs repeat. The period is prime, so no stride or tile that a wrong index follows can match it.
RANDOM_PERIOD = 1_000_003


@dataclass(frozen=True)
class Problem:
    """One case of a kernel at one set of sizes and scalars."""

    signature: Signature
    arrays: tuple[Argument, ...]
    """With real dtypes."""
    workload: Workload
    values: dict[str, Number]
    """The workload with scalars in their dtypes, and the specialisation."""
    types: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    signs: Signs = "mixed"
    """Of the random inputs. With one sign, a maximum or minimum that starts from the wrong value shows."""
    is_edge: bool = False

    @classmethod
    def of(cls, signature: Signature, case: Variant, workload: Workload) -> "Problem":
        types = with_accumulator(case.dtypes)
        values = workload | case.specialize
        values |= {
            arg.name: DTYPES[arg.typed(types).dtype].convert(values[arg.name]) for arg in signature.scalars
        }
        arrays = tuple(arg.typed(types) for arg in signature.arrays)
        return cls(
            signature, arrays, workload, values, types, {arg.name: shape_of(arg, values) for arg in arrays}
        )

    def __str__(self) -> str:
        sizes = ", ".join(f"{name}={self.values[name]}" for name in self.signature.sizes) or "its only size"
        return sizes if self.signs == "mixed" else f"{sizes} with {self.signs} inputs"

    def nbytes(self, arg: Argument) -> int:
        return math.prod(self.shapes[arg.name]) * DTYPES[arg.dtype].size_bytes

    @property
    def footprint_bytes(self) -> int:
        return sum(map(self.nbytes, self.arrays))

    def refusal(self, variant: Variant) -> str | None:
        """Why the variant does not take this problem, if it does not."""
        try:
            plans.resolve(plan_of(variant), self.values)
        except ArgumentError as error:
            return str(error)
        return None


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


def edge_problems(signature: Signature, variant: Variant, base: Workload) -> Iterator[Problem]:
    sizes = signature.sizes
    others = dict(zip(sizes, itertools.cycle(OTHER_SIZES)))
    candidates = [others | {name: edge} for edge in edge_sizes(variant) for name in sizes]
    if len(sizes) > 1:
        candidates += [dict.fromkeys(sizes, 1), {name: 64 + small for name, small in others.items()}]
    for wanted in candidates:
        if (problem := _nearest_allowed(signature, variant, base, wanted, others)) is not None:
            yield replace(problem, is_edge=True)
    if (problem := _nearest_allowed(signature, variant, base, others, others)) is not None:
        yield replace(problem, is_edge=True, signs="negative")
        yield replace(problem, is_edge=True, signs="positive")


def _nearest_allowed(
    signature: Signature, variant: Variant, base: Workload, wanted: dict[str, int], others: dict[str, int]
) -> Problem | None:
    moved = {name: size for name, size in wanted.items() if size != others[name]}
    # Round as few sizes as will do, so that the rest stay odd; last, leave the others at the workload's.
    subsets: Sequence[Sequence[str]] = [*([name] for name in wanted), list(wanted)]
    attempts = itertools.chain(
        (
            wanted | {name: -(-wanted[name] // step) * step for name in names}
            for step in ROUNDINGS
            for names in subsets
        ),
        [moved],
    )
    for sizes in {tuple(attempt.items()): attempt for attempt in attempts}.values():
        try:
            problem = Problem.of(signature, variant, base | sizes)
        except ArgumentError:
            continue
        if problem.footprint_bytes <= MAX_EDGE_BYTES and problem.refusal(variant) is None:
            return problem
    return None


def random_array(rng: np.random.Generator, dtype: DType, shape: tuple[int, ...], signs: Signs) -> Array:
    count = min(math.prod(shape), RANDOM_PERIOD)
    if dtype.is_float:
        low, high = FLOAT_RANGE
        values = rng.uniform(0 if signs == "positive" else low, 0 if signs == "negative" else high, count)
    elif dtype.kind == "bool":
        values = rng.choice({"mixed": [0, 1], "negative": [0], "positive": [1]}[signs], size=count)
    else:
        factors = {"mixed": [-1, 1], "negative": [-1], "positive": [1]}[signs]
        factor = rng.choice(factors if dtype.kind == "signed" else [1], size=count)
        values = rng.integers(*INTEGER_RANGE, size=count) * factor
    return np.resize(values.astype(dtype.numpy()), shape)


def with_random_inputs(problem: Problem, made: Mapping[str, Array]) -> dict[str, Array]:
    """The same problem always gets the same inputs."""
    rng = np.random.default_rng(SEED)
    others = (arg for arg in problem.arrays if arg.is_input and arg.name not in made)
    return {
        **made,
        **{
            arg.name: random_array(rng, DTYPES[arg.dtype], problem.shapes[arg.name], problem.signs)
            for arg in others
        },
    }


def converted(array: Array, dtype: DType) -> Array:
    """The array in another dtype, in row-major order. NumPy converts narrow floats slowly, on one core."""
    if array.dtype == dtype.numpy() and array.flags.c_contiguous:
        return array
    result = np.empty(array.shape, dtype.numpy())

    def convert(to: Array, values: Array) -> None:
        with np.errstate(all="ignore"):
            np.copyto(to, values, casting="unsafe")

    if array.size <= RANDOM_PERIOD:
        convert(result, array)
        return result
    parts = os.cpu_count() or 1
    with ThreadPoolExecutor(parts) as pool:
        list(pool.map(convert, np.array_split(result, parts), np.array_split(array, parts)))
    return result
