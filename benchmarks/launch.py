"""What a call costs the host, beside PyTorch's own ops, Triton, CuPy and the bare driver.

    python benchmarks/launch.py [--cpu]

It needs an NVIDIA GPU, PyTorch, Triton, CuPy and a C compiler. With `--cpu` it needs no GPU, and runs only
the comparison with PyTorch, on one thread. To start from a build made on a machine with no GPU, run
`kbuild benchmarks/launch_parts --target cuda:sm_90 --no-probe -B DIR` there, and pass `--from-build DIR`
here. Either way the build is probed, bundled and run with no kernel compiler in reach.
"""

import argparse
import compileall
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import kbuild
from kbuild.runtime.library import open_catalog
from kbuild.runtime.schedules import resolve

PARTS = Path(__file__).parent / "launch_parts"
KBUILD = (sys.executable, "-m", "kbuild")
N = 4096
# Few enough launches that the driver's queue never fills, so the host's cost is what is timed.
LAUNCHES, ROUNDS = 200, 101

RAW_AXPY = """
extern "C" __global__ void axpy(float alpha, const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = alpha * x[i] + y[i];
}"""
# An empty PATH hides compilers that are programs. This, in every Python process, hides the one that is not.
NO_NVRTC = """
import sys
def refuse(event, args):
    if event == "ctypes.dlopen" and "nvrtc" in str(args[0]) or event == "import" and args[0] == "cupy":
        raise (OSError if event == "ctypes.dlopen" else ImportError)(f"{args[0]} is out of reach")
sys.addaudithook(refuse)
"""
RUN_ALONE = """
import sys, numpy, kbuild
axpy, x = kbuild.load(sys.argv[1], "cuda")["axpy"], numpy.ones(4096, "f4")
assert set(axpy(2, x, x.copy())) == {3} and axpy.select(2, x, x.copy()).match == "exact"
assert "nvrtc" not in open("/proc/self/maps").read()
"""


def run(*command, env=None):
    return subprocess.run(
        list(map(str, command)), env=env, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def without_compilers(folder):
    (folder / "sitecustomize.py").write_text(NO_NVRTC)
    python_path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    return os.environ | {"PATH": str(folder), "CC": "none", "PYTHONPATH": python_path}


def make_bundle(folder, from_build, bare_env):
    build, bundle = folder / "build", folder / "app.kbundle"
    if from_build:
        shutil.copytree(from_build, build)
    else:
        run(*KBUILD, PARTS, "--target", "cuda", "--no-probe", "-B", build)
    run(*KBUILD, "probe", "-B", build, env=bare_env)
    run(*KBUILD, "bundle", build, "-o", bundle, env=bare_env)
    run(sys.executable, "-c", RUN_ALONE, bundle, env=bare_env | {"CUDA_DISABLE_PTX_JIT": "1"})
    return bundle


def python_launches(bundle):
    """Microseconds a call, the card's name, and the variant that ran."""
    import cupy
    import torch
    from launch_parts.triton_axpy import BLOCK
    from launch_parts.triton_axpy import axpy as triton_axpy

    axpy, raw = kbuild.load(bundle)["axpy"], cupy.RawKernel(RAW_AXPY, "axpy")
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    cupy_x, cupy_y = cupy.from_dlpack(x), cupy.from_dlpack(y)
    raw_args, bound = (cupy.float32(1), cupy_x, cupy_y, cupy.int32(N)), axpy.bind(1.0, x, y)
    raw_grid, triton_grid = (N // 256,), (N // BLOCK,)
    calls = {
        "checked": lambda: axpy(1.0, x, y),
        "checked_keywords": lambda: axpy(alpha=1.0, x=x, y=y),
        "checked_cupy": lambda: axpy(1.0, cupy_x, cupy_y),
        "bound": lambda: bound(),
        "triton": lambda: triton_axpy[triton_grid](1.0, x, y, N, BLOCK=BLOCK),
        "raw_kernel": lambda: raw(raw_grid, (256,), raw_args),
    }
    samples = {name: [] for name in calls}
    # Taking turns spreads the machine's drift over all of them.
    for _ in range(ROUNDS):
        for name, call in calls.items():
            start = time.perf_counter()
            for _ in range(LAUNCHES):
                call()
            samples[name].append((time.perf_counter() - start) / LAUNCHES * 1e6)
            torch.cuda.synchronize()
    assert set(y.tolist()) == {len(calls) * ROUNDS * LAUNCHES}
    medians = {name: statistics.median(times) for name, times in samples.items()}
    return medians, torch.cuda.get_device_name(), axpy.select(1.0, x, y).variant


def c_launches(folder, bundle, variant, bare_env):
    program, cubin = folder / "launch", folder / "axpy.cubin"
    run(*KBUILD, "export", bundle, "--lang", "c", "-o", folder, env=bare_env)
    run(
        "cc",
        "-O2",
        f"-I{folder}",
        PARTS / "launch.c",
        folder / "app.c",
        "-o",
        program,
        "-ldl",
        "-lm",
        "-lpthread",
    )
    cubin.write_bytes(open_catalog(bundle).binary(variant))
    (dispatch,) = resolve(variant.plan, {"n": N, "alpha": 1.0}).dispatches
    shape, params = (N, dispatch.grid[0], dispatch.group[0]), (one.name for one in variant.plan.params)
    times = run(program, cubin, dispatch.entry, *shape, *params, env=bare_env | {"CUDA_DISABLE_PTX_JIT": "1"})
    return dict(zip(("c", "cuLaunchKernel"), map(float, times.split()), strict=True))


def first_results(bundle):
    # An installed package has its bytecode, as Triton does here. A checkout may not.
    compileall.compile_dir(Path(kbuild.__file__).parent, quiet=1)
    return json.loads(run(sys.executable, PARTS / "first_result.py", bundle))


def show(card, us, ms):
    rows = [
        ("checked call, torch tensors", us["checked"], "Triton", us["triton"], "us", 0.5),
        ("  by keyword", us["checked_keywords"], "Triton", us["triton"], "us", 0.5),
        ("  CuPy arrays", us["checked_cupy"], "Triton", us["triton"], "us", None),
        ("bound call", us["bound"], "CuPy RawKernel", us["raw_kernel"], "us", 1.0),
        ("call from C", us["c"], "cuLaunchKernel", us["cuLaunchKernel"], "us", 1.1),
        ("import, load, first result", ms["kbuild"], "Triton, cold cache", ms["triton_cold"], "ms", 1 / 20),
        ("", ms["kbuild"], "Triton, warm cache", ms["triton_warm"], "ms", None),
    ]
    print(f"{card}: medians, axpy on {N:,} floats. Probed and run from Python and C with no compiler.")
    for what, ours, rival, theirs, unit, goal in rows:
        verdict = "" if goal is None else f"goal {goal:.2f}: {'met' if ours <= goal * theirs else 'MISSED'}"
        times = f"{what:28}{ours:8.2f} {unit}   {rival:19}{theirs:8.2f} {unit}"
        print(f"{times}   ratio {ours / theirs:.3f}  {verdict}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--from-build", type=Path, metavar="DIR", help="a folder compiled elsewhere")
    parser.add_argument("--cpu", action="store_true", help="compare on the processor")
    arguments = parser.parse_args()
    if arguments.cpu:
        os.environ["OMP_NUM_THREADS"] = "1"
    from launch_parts import shapes

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if arguments.cpu:
            run(*KBUILD, PARTS, "--target", "cpu", "-B", folder / "build")
            return shapes.show(shapes.measure(folder / "build", "cpu"))
        bare_env = without_compilers(folder)
        bundle = make_bundle(folder, arguments.from_build, bare_env)
        ms = first_results(bundle)
        us, card, variant = python_launches(bundle)
        show(card, us | c_launches(folder, bundle, variant, bare_env), ms)
        return shapes.show(shapes.measure(bundle, "cuda"))


if __name__ == "__main__":
    main()
