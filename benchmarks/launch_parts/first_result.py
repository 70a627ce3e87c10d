"""Prints the milliseconds from an open CUDA context to a first result, each time in a fresh process."""

import gc
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time

import torch

N = 4096
SAMPLES = 3


def with_kbuild(x, y):
    import kbuild

    kbuild.load(sys.argv[1])["axpy"](2.0, x, y)


def with_triton(x, y):
    from triton_axpy import BLOCK, axpy

    axpy[(N // BLOCK,)](2.0, x, y, N, BLOCK=BLOCK)


def measure(first_call, triton_cache):
    os.environ["TRITON_CACHE_DIR"] = triton_cache
    x, y = torch.ones(N, device="cuda"), torch.ones(N, device="cuda")
    torch.cuda.synchronize()
    # A full collection over PyTorch's objects takes 100 ms. If one is due, that is neither contender's doing.
    gc.collect()
    start = time.perf_counter()
    first_call(x, y)
    torch.cuda.synchronize()
    elapsed = time.perf_counter() - start
    assert y.tolist() == [3] * N
    return 1e3 * elapsed


def main():
    samples = {"kbuild": [], "triton_cold": [], "triton_warm": []}
    for _ in range(SAMPLES):
        with tempfile.TemporaryDirectory() as cache:
            for name, first_call in zip(samples, (with_kbuild, with_triton, with_triton), strict=True):
                # A fork has PyTorch imported already, and nothing else: no context, kbuild or Triton.
                with multiprocessing.get_context("fork").Pool(1) as pool:
                    samples[name].append(pool.apply(measure, (first_call, cache)))
    print(json.dumps({name: statistics.median(times) for name, times in samples.items()}))


if __name__ == "__main__":
    main()
