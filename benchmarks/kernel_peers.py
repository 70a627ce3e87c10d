"""torch.compile in the kernel benchmarks. Compiling is most of a run, so `warm` does it in parallel."""

import fcntl
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from pathlib import Path

import torch
from kernel_cases import CASES

# Its own CUDA graphs could not be captured in the timer's.
MODES = {"compile": "default", "autotune": "max-autotune-no-cudagraphs"}
# Each holds a CUDA context and a case's arrays.
MAX_WORKERS = 16

# A pool of compilers takes longer to start than a case's one or two kernels take to compile.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


def modes_at(shape_set):
    """On a CPU, max-autotune changes only matrix products."""
    return ["compile"] if shape_set == "cpu" else list(MODES)


def compiled(case, mode):
    return torch.compile(case.peer, mode=MODES[mode], dynamic=False, fullgraph=True)


@contextmanager
def _alone_on_the_gpu(lock_path):
    with Path(lock_path).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()


def _start_worker(lock_path, threads):
    """Inductor times its candidates. Workers take turns at that, or a peer would be tuned on noise."""
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    bench = CachingAutotuner.bench

    def bench_alone(*args, **kwargs):
        with _alone_on_the_gpu(lock_path):
            return bench(*args, **kwargs)

    CachingAutotuner.bench = bench_alone
    torch.set_num_threads(threads)


def _compile(label, shape, device, mode):
    (case,) = (one for one in CASES if one.label == label)
    torch.compiler.reset()
    compiled(case, mode)(*case.arrays(shape, device))
    if device == "cuda":
        torch.cuda.empty_cache()


def warm(run):
    """Fills Inductor's caches on disk. It times on the GPU, so beside it kbuild may compile but not probe."""
    jobs = [
        (case.label, shape, "cpu" if shape_set == "cpu" else run.device, mode)
        for shape_set in run.shape_sets("main", "odd", "narrow", "cpu")
        for mode in reversed(modes_at(shape_set))
        for case, shape in run.cases_at(shape_set)
        if case.is_traceable
    ]
    start, workers = time.perf_counter(), max(1, min(len(jobs), len(os.sched_getaffinity(0)), MAX_WORKERS))
    with tempfile.NamedTemporaryFile() as lock:
        context, setup = multiprocessing.get_context("spawn"), (lock.name, torch.get_num_threads())
        with ProcessPoolExecutor(workers, context, _start_worker, setup) as pool:
            futures = {pool.submit(_compile, *job): job for job in jobs}
            for done, future in enumerate(as_completed(futures), 1):
                with run.surviving(f"compiling {futures[future]}"):
                    future.result()
                if done % 25 == 0 or done == len(jobs):
                    print(f"compiled {done} of {len(jobs)} peers in {time.perf_counter() - start:.0f} s")
