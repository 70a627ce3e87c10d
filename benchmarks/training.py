"""Forward and backward together, from plain specs, beside eager, torch.compile and liger-kernel.

    python benchmarks/training.py BUILD [-k NAME]... [--kernels]

BUILD is a probed build of specs/ for CUDA. It needs PyTorch and liger-kernel.
"""

import argparse
import statistics

import torch
from gpu_timing import copy_gb_per_s, seconds_each
from torch.nn import functional as F
from torch.profiler import ProfilerActivity, profile

import kbuild

EPS, HEAD = 1e-5, 128
SHAPES = {"usual": (16384, 4096), "narrow": (65536, 1024), "wide": (8192, 8192)}
VOCABULARIES = {"usual": (4096, 50257), "narrow": (8192, 32000), "wide": (2048, 128256)}
PEERS = ("eager", "compile", "liger")
LEAST, MEAN = 0.97, 1.15


def rand(*shape):
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def norms(kernels, name, rows, cols):
    from liger_kernel.ops import LigerLayerNormFunction, LigerRMSNormFunction

    inputs = [rand(rows, cols), *(rand(cols) for _ in range(1 + (name == "layernorm")))]
    own = F.layer_norm if name == "layernorm" else F.rms_norm
    liger = LigerLayerNormFunction if name == "layernorm" else LigerRMSNormFunction
    return {
        "kbuild": (lambda *arrays: kernels[name](*arrays, EPS), inputs),
        "eager": (lambda x, *rest: own(x, (cols,), *rest, EPS), inputs),
        "liger": (lambda *arrays: liger.apply(*arrays, EPS), inputs),
    }


def softmax(kernels, name, rows, cols):
    from liger_kernel.ops import LigerSoftmaxFunction

    functions = {
        "kbuild": kernels[name],
        "eager": lambda x: x.softmax(-1),
        "liger": LigerSoftmaxFunction.apply,
    }
    inputs = [rand(rows, cols)]
    return {who: (function, inputs) for who, function in functions.items()}


def swiglu(kernels, name, rows, cols):
    """The peers get the halves apart, which spares them joining the gradients."""
    from liger_kernel.ops import LigerSiLUMulFunction

    x = rand(rows, 2 * cols)
    halves = [one.contiguous() for one in x.chunk(2, -1)]
    return {
        "kbuild": (kernels[name], [x]),
        "eager": (lambda gate, up: F.silu(gate) * up, halves),
        "liger": (LigerSiLUMulFunction.apply, halves),
    }


def rope(kernels, name, rows, cols):
    """Liger takes queries and keys, so it gets half of the heads as each."""
    from liger_kernel.ops import LigerRopeFunction

    x, (cos, sin) = rand(rows, cols // HEAD, HEAD), rand(2, rows, HEAD // 2)
    wide = [one.repeat(1, 2)[None] for one in (cos, sin)]

    def eager(x):
        a, b = x.chunk(2, -1)
        return torch.cat([a * cos[:, None] - b * sin[:, None], b * cos[:, None] + a * sin[:, None]], -1)

    parts = [one.contiguous()[None].transpose(1, 2) for one in x.chunk(2, 1)]
    return {
        "kbuild": (lambda x: kernels[name](x, cos, sin), [x]),
        "eager": (eager, [x]),
        "liger": (lambda q, k: LigerRopeFunction.apply(q, k, *wide), parts),
    }


def cross_entropy(kernels, name, rows, cols):
    from liger_kernel.ops import LigerCrossEntropyFunction

    inputs, target = [rand(rows, cols)], torch.randint(cols, (rows,), device="cuda")
    return {
        "kbuild": (lambda x: kernels[name](x, target).mean(), inputs),
        "eager": (lambda x: F.cross_entropy(x, target), inputs),
        "liger": (lambda x: LigerCrossEntropyFunction.apply(x, target, None)[0], inputs),
    }


# How each is set up, and how many arrays of rows by columns it has to move at the least.
CASES = {
    "rmsnorm": (norms, 5),
    "layernorm": (norms, 5),
    "swiglu": (swiglu, 8),
    "rope": (rope, 4),
    "softmax": (softmax, 5),
    "cross_entropy": (cross_entropy, 3),
}


def as_step(function, inputs):
    """Each contender has its own arrays, since liger-kernel overwrites some."""
    leaves = [one.clone().requires_grad_() for one in inputs]

    def outputs():
        results = function(*leaves)
        return results if isinstance(results, tuple) else (results,)

    torch.manual_seed(0)
    seeds = [torch.randn_like(one) if one.dim() else torch.ones_like(one) for one in outputs()]

    def step():
        results = outputs()
        return [one.detach() for one in results], torch.autograd.grad(results, leaves, seeds)

    return step


def busy_seconds(step):
    """The time of each of its kernels, without the gaps between them."""
    with profile(activities=[ProfilerActivity.CUDA]) as found:
        for _ in range(10):
            step()
        torch.cuda.synchronize()
    return {one.key: one.device_time_total / 1e7 for one in found.key_averages() if one.device_time_total}


def peak_bytes(step):
    """Beyond the inputs and the outputs' gradients."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return torch.cuda.max_memory_allocated() - before


def check(steps, contenders):
    """Against eager, in f32."""
    function, inputs = contenders["eager"]
    (result,), gradients = steps["kbuild"]()
    leaves = [one.float().requires_grad_() for one in inputs]
    torch.manual_seed(0)
    seed = torch.randn_like(result) if result.dim() else torch.ones_like(result)
    wanted = torch.autograd.grad(own := function(*leaves), leaves, seed.float())
    wanted = [torch.cat(wanted, -1)] if len(wanted) > len(gradients) else wanted
    for ours, theirs in zip((result, *gradients), (own, *wanted), strict=True):
        assert (ours - theirs).norm() < 2**-7 * theirs.norm()


def measure(kernels, name, shape, shows_kernels):
    contenders = CASES[name][0](kernels, name, *shape)
    torch.compiler.reset()
    eager, inputs = contenders["eager"]
    contenders["compile"] = torch.compile(eager, mode="max-autotune-no-cudagraphs", dynamic=False), inputs
    steps = {who: as_step(*one) for who, one in contenders.items()}
    check(steps, contenders)
    for step in steps.values():
        step()
    # Liger's cross entropy waits for the device, so it cannot be captured.
    waiting = ["liger"] * (name == "cross_entropy")
    captured = {who: step for who, step in steps.items() if who not in waiting}
    seconds = dict(zip(captured, seconds_each(captured.values()), strict=True))
    seconds |= {who: sum(busy_seconds(steps[who]).values()) for who in waiting}
    for who in steps if shows_kernels else ():
        print(
            f"    {who}:",
            ", ".join(f"{key[:60]} {one * 1e6:.1f}" for key, one in busy_seconds(steps[who]).items()),
        )
    return seconds, {who: peak_bytes(step) for who, step in steps.items()}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build")
    parser.add_argument("-k", action="append", choices=CASES, help="only this case")
    parser.add_argument("--shape", action="append", choices=SHAPES, help="only these shapes")
    parser.add_argument("--kernels", action="store_true", help="also show each launch's microseconds")
    options = parser.parse_args()
    kernels, copy, everyone = kbuild.load(options.build), copy_gb_per_s(1 << 29), ("kbuild", *PEERS)
    print(f"{torch.cuda.get_device_name()}, bf16; a copy moves {copy:,.0f} GB/s. Microseconds, then peak MB.")
    names = "".join(f"{who:>9}" for who in everyone)
    print(f"{'':28}{names}  of best  of copy{names}")
    for label in options.shape or SHAPES:
        ratios = []
        for name in options.k or CASES:
            rows, cols = shape = (VOCABULARIES if name == "cross_entropy" else SHAPES)[label]
            seconds, peaks = measure(kernels, name, shape, options.kernels)
            ratios.append(min(seconds[who] for who in PEERS) / seconds["kbuild"])
            share = CASES[name][1] * rows * cols * 2 / seconds["kbuild"] / copy / 1e9
            times, sizes = (
                "".join(f"{own[who] * unit:9.0f}" for who in everyone)
                for own, unit in ((seconds, 1e6), (peaks, 1e-6))
            )
            print(f"{f'{name} {rows} x {cols}':28}{times}{ratios[-1]:9.2f}{share:9.2f}{sizes}", flush=True)
        mean = statistics.geometric_mean(ratios)
        print(f"least {min(ratios):.2f}, goal {LEAST}; geometric mean {mean:.2f}, goal {MEAN}")


if __name__ == "__main__":
    main()
