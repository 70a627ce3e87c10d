"""How fast the kernels of specs/ are on views, beside contiguous arrays and beside a copy first.

    python benchmarks/views.py BUILD [cuda|cpu]

BUILD is a probed build of specs/. It needs PyTorch.
"""

import statistics
import sys
import time

import torch

import kbuild

ROUNDS = 15
GOAL = 0.95


def cases(device):
    """A name, the kernel, whether each last axis is contiguous, and the arguments."""
    tokens = 4096 if device == "cuda" else 256

    def rand(*shape):
        return torch.randn(*shape, device=device).bfloat16()

    qkv, halves, heads = rand(2, tokens, 3, 32, 128), rand(2 * tokens, 8192), rand(2, tokens, 32, 128)
    turns = rand(tokens, 64).expand(2, tokens, 64)
    yield "rope, q of a fused QKV", "rope", True, (qkv[:, :, 0], turns, turns)
    yield "silu_mul, two halves", "silu_mul", True, halves.chunk(2, -1)
    yield "gelu, half of each row", "gelu", True, (halves[:, :4096],)
    yield "gelu, heads before tokens", "gelu", True, (heads.transpose(1, 2),)
    yield "rmsnorm, half of each row", "rmsnorm", True, (halves[:, :4096], rand(4096), 1e-5)
    yield "rmsnorm, each head of q", "rmsnorm", True, (qkv[:, :, 0], rand(128), 1e-5)
    yield "softmax, every other row", "softmax", True, (halves[::2],)
    yield "softmax, odd width of a padded row", "softmax", True, (halves[:, :4099],)
    yield "sum, half of each row", "sum", True, (halves[:, :4096],)
    yield "transpose, half of each row", "transpose", True, (halves[:, :4096],)
    yield "gelu, every other element", "gelu", False, (halves[:, ::2],)
    yield "gelu, transposed", "gelu", False, (halves[:, :4096].T,)
    yield "softmax, transposed", "softmax", False, (halves[:, :4096].T,)


def seconds_each(calls, device):
    """Medians. The calls take turns, each after the caches have been filled with something else."""
    other, samples = torch.empty(128 << 20, dtype=torch.uint8, device=device), [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, own in zip(calls, samples, strict=True):
            other.max()
            if device == "cuda":
                start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
                other.max(), start.record(), call(), end.record(), end.synchronize()
                own.append(start.elapsed_time(end) / 1e3)
            else:
                start = time.perf_counter()
                call()
                own.append(time.perf_counter() - start)
    return list(map(statistics.median, samples))


def measure(kernel, views, device):
    def copied():
        return [one.contiguous() if torch.is_tensor(one) else one for one in views]

    dense = copied()
    result = kernel(*dense)
    torch.testing.assert_close(kernel(*views), result, rtol=2e-2, atol=1e-2 * result.abs().max().item())
    calls = [
        lambda: kernel(*views, result),
        lambda: kernel(*dense, result),
        lambda: kernel(*copied(), result),
    ]
    return seconds_each(calls, device)


def main(build, device="cuda"):
    kernels, ratios = kbuild.load(build), []
    print(
        f"{torch.cuda.get_device_name() if device == 'cuda' else 'CPU'}, bf16: a view's speed as a share of"
    )
    print(f"{'':36}{'contiguous':>11}{'copy first':>11}  variant")
    for name, kernel, is_in_rows, views in cases(device):
        on_view, on_dense, with_copy = measure(kernels[kernel], views, device)
        ratios += [on_dense / on_view] * is_in_rows
        verdict = "  MISSED" * (is_in_rows and on_dense / on_view < GOAL)
        chosen = kernels[kernel].select(*views).entrypoint_name
        print(f"{name:36}{on_dense / on_view:11.2f}{with_copy / on_view:11.2f}  {chosen}{verdict}")
    summary = f"median {statistics.median(ratios):.2f}, least {min(ratios):.2f}"
    print(f"with contiguous last axes: {summary}, goal {GOAL}")


if __name__ == "__main__":
    main(*sys.argv[1:])
