"""Runs one check again, and saves its arrays."""

import io
from contextlib import ExitStack
from typing import Any

import numpy as np

from kbuild.core import files
from kbuild.probe.bench import Bench
from kbuild.probe.checking import Checker
from kbuild.probe.messages import AskReplay, Report, variant_id
from kbuild.probe.problems import Problem
from kbuild.probe.tolerance import Tolerance
from kbuild.probe.wanted import Arrays


def replay(bench: Bench, ask: AskReplay, report: Report) -> str | None:
    """The file is written before each step too, since that may crash."""
    kernel = bench.folder.index.kernels[ask.kernel]
    built = [one for one in bench.folder.variants(ask.kernel, kernel.batches) if bench.runs(one)]
    (variant,) = (one for one in built if variant_id(one) == ask.variant_id)
    voters = [one for one in built if variant_id(one) in ask.voter_ids]
    checker = Checker(bench, kernel, [variant], ask.options.timeout_seconds, report)
    problem = Problem.of_check(kernel.signature, variant, ask.check)
    saved: dict[str, Any] = dict(problem.values)

    def save(prefix: str, arrays: Arrays) -> None:
        # NumPy alone cannot read ml_dtypes' floats back, and an f32 holds them exactly.
        saved.update(
            {
                prefix + name: one if one.dtype.isbuiltin == 1 else one.astype("f4")
                for name, one in arrays.items()
            }
        )
        np.savez(archive := io.BytesIO(), **saved)
        files.write(ask.output, archive.getvalue())

    save("", checker.inputs(problem))
    with ExitStack() as memory:
        arena, wanted = checker.prepare(problem, voters, {}, memory)
        save("wanted_", wanted.outputs)
        for name, grid in wanted.grids.items():
            save(f"places_of_{name}_", {str(axis): places for axis, places in enumerate(grid)})
        runs = checker.judge(arena, wanted, variant)
        runs.tolerances = {
            **runs.tolerances,
            **{name: Tolerance(*one) for name, one in ask.check.tolerances.items()},
        }
        fault = checker.run(runs, variant)
        save("got_", runs.outputs())
    return fault and fault.reason
