"""Generated kernels are right, so a build finds nothing. KBUILD_TEST_EXAMPLES=N makes it a long run."""

import os
import random

import pytest
from support import kernel_generator
from support.program_generator import SCALARS, Generated
from support.projects import Project, need

KERNELS = int(os.environ.get("KBUILD_TEST_EXAMPLES", 3))
UNARY = ["exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "rsqrt", "cbrt", "tanh", "erf", "sin", "cos"]
UNARY += ["atan", "fabs", "floor", "rint", "sigmoid", "silu"]
BINARY = [
    "({} + {})",
    "({} - {})",
    "({} * {})",
    "({} / {})",
    "fmax({}, {})",
    "hypot({}, {})",
    "atan2({}, {})",
]
TOTALS = ["sum", "sum", "max", "min"]


def maths(rng, depth):
    if depth == 0:
        return rng.choice(["x[r, c]", "x[r, c]", "x[r, c]", "w[c]", "a", str(rng.choice([1, 0.5, 3, 0.1]))])
    first, second = maths(rng, depth - 1), maths(rng, rng.randrange(depth))
    if rng.random() < 0.1:
        return f"({first} > {second} ? {maths(rng, 0)} : {maths(rng, 0)})"
    return f"{rng.choice(UNARY)}({first})" if rng.random() < 0.5 else rng.choice(BINARY).format(first, second)


def inexact_program(project, seed):
    rng = random.Random(seed)
    total = f"t[r] = {rng.choice(TOTALS)}({maths(rng, 2)} + x[r, c] for c) for r < m;"
    body = f"{total} y[r, c] = {rng.choice(BINARY).format(maths(rng, 2), 't[r]')};"
    body = body if seed % 2 else f"y[r, c] = {maths(rng, 3)};"
    args = "{x: 'in T[m, n]', w: 'in T[n]', a: f32, y: 'out T[m, n]'}"
    dtype = rng.choice(["f32", "f32", "f16", "bf16"])
    keys = f"name: i{seed}\ndtypes: [{dtype}]\nargs: {args}\nworkloads: [{{m: 9, n: 40}}]"
    project.write(f"i{seed}.yaml", f"{keys}\ncompute: |\n  {body}\n")


def exact_program(project, seed):
    generated = Generated(seed)
    workload = dict.fromkeys(generated.sizes, 8) | {name: value for name, (_, value) in SCALARS.items()}
    project.write(f"g{seed}.yaml", f"{generated.spec(f'g{seed}')}\nworkloads: [{workload}]\n")


def portable_kernel(project, seed):
    generator = kernel_generator
    sizes = {"a": generator.INPUTS, "b": generator.GROUPS * generator.MAX_SLOTS, "c": generator.TALLIES}
    args = generator.ARGS
    for name, size in sizes.items():
        args = args.replace(f"[{name}]", f"[{size}]")
    values = {"n": generator.N, "m": generator.M}
    lines = [f"name: p{seed}", f"source: p{seed}.okl", f"workloads: [{values}]", "args:"]
    lines += [f"  {arg}" for arg in args.split("; ")]
    lines.append(f"domain: { ({name: [value, value] for name, value in values.items()}) }")
    project.write(f"p{seed}.yaml", "\n".join(lines))
    project.write(f"p{seed}.okl", "\n".join(generator.generate(seed, f"p{seed}").okl))


@pytest.mark.parametrize("backend", ["cpu", "wgpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_no_variant_fails_and_nothing_is_warned_of(tmp_path, backend):
    need(backend)
    project = Project(tmp_path)
    first = {"cpu": 0, "wgpu": 1000, "cuda": 2000}[backend]
    for seed in range(first, first + (max(1, KERNELS // 3) if backend == "wgpu" else KERNELS)):
        for write in (inexact_program, exact_program, portable_kernel):
            write(project, seed)
    result = project.build("--budget", "0.1", targets=[backend], status=None)
    found = [f"{one['entrypoint_name']}: {one['reason']}" for one in result["failures"]] + result["warnings"]
    assert not found, "\n".join(found)
    assert result["statuses"]["ok"] >= KERNELS
