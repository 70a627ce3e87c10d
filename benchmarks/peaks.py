"""Three runs of `kbuild peaks` on CUDA, beside PyTorch's copy and the limits that the card itself reports."""

import json
import os
import subprocess
import sys
import tempfile
import time

import pynvml
import torch
from gpu_timing import copy_gb_per_s

from kbuild.report.text import table

RUNS = 3
# Multiply-adds that a multiprocessor finishes each clock, by compute capability, from NVIDIA's tables.
LANES = {
    (8, 0): {"f32": 64, "f64": 32, "f16": 256, "f16 tensor": 1024, "bf16 tensor": 1024},
    (9, 0): {"f32": 128, "f64": 64, "f16": 256, "bf16": 256, "f16 tensor": 2048, "bf16 tensor": 2048},
}


def run_peaks():
    """From an empty cache, so the time includes compiling the probes."""
    with tempfile.TemporaryDirectory() as cache:
        start = time.perf_counter()
        command = [sys.executable, "-m", "kbuild", "peaks", "--target", "cuda", "--json"]
        done = subprocess.run(
            command, env=os.environ | {"KBUILD_CACHE_DIR": cache}, capture_output=True, text=True, check=False
        )
    if done.returncode:
        raise SystemExit(done.stderr)
    peaks = json.loads(done.stdout)[0]["peaks"]
    figures = {f"{name} GB/s": peaks[f"{name}_gb_per_s"] for name in ("read", "write", "copy")}
    for one in peaks["arithmetic"]:
        figures[f"{one['dtype']}{' tensor' * (one['unit'] == 'tensor')} Top/s"] = one["ops_per_s"] / 1e12
    return figures | {
        "launch us": peaks["launch_overhead_us"],
        "whole command s": time.perf_counter() - start,
    }


def limits():
    pynvml.nvmlInit()
    card, properties = pynvml.nvmlDeviceGetHandleByIndex(0), torch.cuda.get_device_properties(0)
    clock, memory_clock = (
        pynvml.nvmlDeviceGetMaxClockInfo(card, kind) * 1e6
        for kind in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM)
    )
    bandwidth = 2 * memory_clock * pynvml.nvmlDeviceGetMemoryBusWidth(card) / 8 / 1e9
    lanes = LANES.get((properties.major, properties.minor), {})
    rates = {
        f"{name} Top/s": properties.multi_processor_count * count * 2 * clock / 1e12
        for name, count in lanes.items()
    }
    return rates | {f"{name} GB/s": bandwidth for name in ("read", "write", "copy")}


def main():
    runs, limit, rows = [run_peaks() for _ in range(RUNS)], limits(), []
    for name in runs[0]:
        values = [run[name] for run in runs]
        of_limit = (
            [f"{limit[name]:,.1f}", f"{max(values) / limit[name]:.1%}"] if name in limit else [None, None]
        )
        rows.append(
            [name, *(f"{value:,.1f}" for value in values), f"{max(values) / min(values) - 1:.1%}", *of_limit]
        )
    print(torch.cuda.get_device_name())
    print(
        table(
            ["figure", *(f">run {number + 1}" for number in range(RUNS)), ">spread", ">limit", ">of limit"],
            rows,
        )
    )
    theirs = copy_gb_per_s(2**30)
    print(f"PyTorch's copy: {theirs:,.1f} GB/s; ours is {runs[0]['copy GB/s'] / theirs:.1%} of it")


if __name__ == "__main__":
    main()
