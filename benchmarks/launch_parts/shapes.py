"""The host's time for a call that allocates its output: at one shape, at new ones and at many old ones."""

import itertools
import math
import statistics
import time

import torch
from torch.nn import functional

import kbuild

# Few enough calls that a driver's queue never fills, so the host's cost is what is timed.
CALLS, ROUNDS = 200, 31
COLUMNS = ("one shape", "a new shape", "many shapes")
EPS = 1e-5


@torch.library.custom_op("launch_parts::trivial", mutates_args=())
def trivial(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


def shapes(device):
    """No two are alike. A CPU's have so few elements that the arithmetic takes no time."""
    if device == "cuda":
        return ((rows, 8 * (total - rows)) for total in itertools.count(2) for rows in range(1, total))
    leading = (one for rank in range(8) for one in itertools.product((1, 2, 3), repeat=rank))
    return ((*one, columns) for one in leading for columns in range(1, 1 + 128 // math.prod(one)))


def measure(bundle, device):
    """Median microseconds, by contender and column."""
    kernels = kbuild.load(bundle)
    gelu, rmsnorm, op = kernels["gelu"], kernels["rmsnorm"], kernels["gelu"].torch_op()
    contenders = {
        "kbuild gelu": lambda x, w: gelu(x),
        "torch gelu": lambda x, w: functional.gelu(x),
        "kbuild rmsnorm": lambda x, w: rmsnorm(x, w, EPS),
        "torch rms_norm": lambda x, w: functional.rms_norm(x, w.shape, w, EPS),
        "kbuild torch_op": lambda x, w: op(x),
        "  through the dispatcher": lambda x, w: op.op(x),
        "a trivial custom op": lambda x, w: trivial(x),
    }
    fresh, wait = shapes(device), torch.cuda.synchronize if device == "cuda" else lambda: None

    def inputs(own):
        return [(torch.ones(shape, device=device), torch.ones(shape[-1], device=device)) for shape in own]

    many = inputs(itertools.islice(fresh, CALLS))
    x, w = many[-1]
    torch.testing.assert_close(
        (gelu(x), rmsnorm(x, w, EPS)), (functional.gelu(x), functional.rms_norm(x, w.shape, w, EPS))
    )
    samples = {(name, column): [] for name in contenders for column in COLUMNS}
    # Taking turns spreads the machine's drift over all of them.
    for _ in range(ROUNDS):
        new = inputs(itertools.islice(fresh, CALLS))
        for column, batch in zip(COLUMNS, (many[-1:] * CALLS, new, many), strict=True):
            for name, call in contenders.items():
                wait()
                start = time.perf_counter()
                for x, w in batch:
                    call(x, w)
                samples[name, column].append((time.perf_counter() - start) / CALLS * 1e6)
    return {name: [statistics.median(samples[name, column]) for column in COLUMNS] for name in contenders}


def show(us):
    goals = {
        "kbuild gelu": ("torch gelu", 1),
        "kbuild rmsnorm": ("torch rms_norm", 1),
        "kbuild torch_op": ("a trivial custom op", 1.2),
    }
    print(f"{'host time, us':26}{''.join(f'{column:>14}' for column in COLUMNS)}")
    for name, times in us.items():
        verdict = ""
        if name in goals:
            peer, most = goals[name]
            ratio = max(ours / theirs for ours, theirs in zip(times, us[peer], strict=True))
            verdict = f"   worst ratio {ratio:.2f}, goal {most:.2f}: {'met' if ratio <= most else 'MISSED'}"
        print(f"{name:26}{''.join(f'{one:14.2f}' for one in times)}{verdict}")
