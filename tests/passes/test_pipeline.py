"""The passes together, from IR text to a program."""

import numpy as np
import pytest
from support import portable
from support.ir_reader import read

from kbuild import backends
from kbuild.core import plan
from kbuild.ir.program import Machine
from kbuild.ir.verify import InvalidIR
from kbuild.passes import PASSES, lower, verifier

ARGS = "n: i32; x: in f32[size]; y: out f32[size]"
HEAD = "def kernel(n: Param(i32), x: Global(f32), y: Global(f32)):"
COPY = f"""{HEAD}
    rows: i32 = n / 8
    for g in outer(rows):
        for i in inner(8):
            y[g * 8 + i] = x[g * 8 + i]
"""
REVERSE_BY_THREADS = f"""{HEAD}
    rows: i32 = n / 8
    for g in outer(rows, threads=8):
        stage: Shared(f32[8])
        stage[thread_x()] = x[g * 8 + thread_x()]
        barrier()
        if stage[0] >= 0.0:
            barrier()
            y[g * 8 + thread_x()] = stage[7 - thread_x()]
"""
REVERSE_BY_LANES = f"""{HEAD}
    rows: i32 = n / 8
    for g in outer(rows, threads=1):
        for i in inner(8, simd=[]):
            y[g * 8 + i] = x[g * 8 + 7 - i]
"""


@pytest.mark.parametrize(
    ("machine", "ran", "skipped"),
    [(Machine(), "map_to_threads", "serialise"), (Machine(serial=True), "serialise", "map_to_threads")],
)
def test_the_hook_sees_the_input_and_then_each_pass_that_applies(machine, ran, skipped):
    procedure, seen = read(COPY), {}
    lower(procedure, portable.variant(ARGS), machine, seen.__setitem__)
    assert list(seen) == ["input", *(step.name for step in PASSES if step.applies(machine))]
    assert seen["input"] is procedure
    assert ran in seen
    assert skipped not in seen


def test_host_code_becomes_the_plan_and_its_scalars_are_passed():
    program = lower(read(COPY), portable.variant(ARGS, name="k"), Machine())
    assert program.plan.steps == (
        plan.Let("rows", "n / 8"),
        plan.Launch("k", ("rows", "1", "1"), ("8", "1", "1")),
    )
    assert [(param.name, param.kind) for param in program.plan.params] == [
        ("x", "read"),
        ("y", "write"),
        ("n", "scalar"),
    ]


def test_the_verifier_remembers_what_earlier_passes_removed():
    check = verifier()
    check("privatise", read(COPY))
    check("outline_launches", read(f"{HEAD}\n    pass"))
    with pytest.raises(InvalidIR, match=r"after bound_loops: .* no loop nest in host code may be left"):
        check("bound_loops", read(COPY))


@pytest.mark.parametrize("backend", portable.RUNNING)
def test_a_nest_that_a_schedule_has_mapped_runs_as_it_is_written(backend):
    emitter, variant = backends.get(backend).portable(), portable.variant(ARGS, name="scheduled")
    machine = emitter.machine("")
    program = lower(
        read(REVERSE_BY_LANES if machine.serial else REVERSE_BY_THREADS), variant, machine, verifier()
    )
    assert program.entries[0].group == (1 if machine.serial else 8, 1, 1)
    (built,) = portable.compile_units(backend, [emitter.emit(program, variant, "")])
    x = np.arange(40, dtype=np.float32)
    result = built.run(n=40, size=40, x=x, y=np.zeros_like(x))
    np.testing.assert_array_equal(result["y"], x.reshape(5, 8)[:, ::-1].ravel())
