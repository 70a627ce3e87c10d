"""Compiles, checks and tunes 48 variants of one CUDA gelu with kbuild and with Kernel Tuner.

Both get the same source and the same NumPy reference. kbuild's time is the whole command, from an empty
build cache with the peaks known, and includes making the inputs and the answer. Kernel Tuner's is its one
call, with its answer check.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

COUNT = 2**26
VECTOR_SIZES, GROUP_SIZES, TURNS = [1, 2, 4], [128, 256, 512, 1024], [1, 2, 4, 8]

SOURCE = """
struct alignas(4 * VEC) Lanes { float at[VEC]; };
__device__ float gelu_of(float x) {
  return 0.5f * x * (1 + tanhf(0.7978845608f * (x + 0.044715f * x * x * x)));
}

extern "C" __global__ void gelu(const float *x, float *y, int n) {
  for (int turn = 0; turn < TURNS; ++turn) {
    const int i = ((blockIdx.x * TURNS + turn) * blockDim.x + threadIdx.x) * VEC;
    if (i + VEC <= n) {
      Lanes lanes = *reinterpret_cast<const Lanes *>(x + i);
      for (int lane = 0; lane < VEC; ++lane) lanes.at[lane] = gelu_of(lanes.at[lane]);
      *reinterpret_cast<Lanes *>(y + i) = lanes;
    } else {
      for (int at = i; at < n; ++at) y[at] = gelu_of(x[at]);
    }
  }
}
"""
REFERENCE = """
import numpy as np

def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))
"""
SPEC = f"""
name: gelu
dtypes: [f32]
vector_sizes: {VECTOR_SIZES}
max_inner_dims: {[[size] for size in GROUP_SIZES]}
params: {{TURNS: {TURNS}}}
args:
  x: in T[n]
  y: out T[n]
  n: i32
source: gelu.cu
grid: ["ceil_div(n, INNER_X * VEC * TURNS)"]
reference: reference.py:gelu
workloads: [{{n: {COUNT}}}]
"""


def with_kbuild(folder):
    def run(*arguments):
        command = [sys.executable, "-m", "kbuild", *arguments, "--target", "cuda", "--json"]
        environment = os.environ | {"KBUILD_CACHE_DIR": str(folder / "cache")}
        return json.loads(
            subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, check=True).stdout
        )

    run("peaks")
    shutil.rmtree(folder / "cache" / "content")
    start = time.perf_counter()
    result = run("gelu.yaml")
    seconds = time.perf_counter() - start
    assert result["compiled"] == result["timed"] == 48
    (winner,) = json.loads((folder / result["manifests"][0]).read_text())["kernels"]["gelu"]["winners"]
    print(f"kbuild: {seconds:.2f} s; {winner['entrypoint_name']}, {winner['median_us']:.1f} us")
    return seconds


def with_kernel_tuner():
    import kernel_tuner

    reference = {}
    exec(REFERENCE, reference)
    x = np.random.default_rng(0).uniform(-2, 3, COUNT).astype(np.float32)
    answer = [None, reference["gelu"](x), None]
    start = time.perf_counter()
    results, _ = kernel_tuner.tune_kernel(
        "gelu",
        SOURCE,
        COUNT,
        [x, np.zeros_like(x), np.int32(COUNT)],
        {"block_size_x": GROUP_SIZES, "VEC": VECTOR_SIZES, "TURNS": TURNS},
        grid_div_x=["block_size_x", "VEC", "TURNS"],
        answer=answer,
        atol=1e-5,
        lang="cupy",
        quiet=True,
    )
    seconds, best = time.perf_counter() - start, min(results, key=lambda result: result["time"])
    assert len(results) == 48
    winner = (
        f"VEC={best['VEC']} block={best['block_size_x']} TURNS={best['TURNS']}, {best['time'] * 1e3:.1f} us"
    )
    print(f"Kernel Tuner {kernel_tuner.__version__}: {seconds:.2f} s; {winner}")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peer", action="store_true", help="time kbuild alone")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as place:
        folder = Path(place)
        for name, text in {"gelu.cu": SOURCE, "reference.py": REFERENCE, "gelu.yaml": SPEC}.items():
            (folder / name).write_text(text)
        ours = with_kbuild(folder)
        if not arguments.no_peer:
            os.environ["CUPY_CACHE_DIR"] = str(folder / "cupy")
            print(f"kbuild is {with_kernel_tuner() / ours:.1f}x as fast")


if __name__ == "__main__":
    main()
