"""Matrix products and attention from `compute` specs, beside cuBLAS, Triton, torch.compile and cuDNN.

kbuild benchmarks/contraction_specs -B BUILD && python benchmarks/contractions.py BUILD [PART...]
"""

import argparse
import statistics
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import torch
from contraction_cases import PARTS, exact, normal
from gpu_timing import cold_seconds_each, seconds_each
from kernel_run import in_turn
from kernel_variants import Backend, Placed

import kbuild
from kbuild.core.errors import ArgumentError
from kbuild.core.folder import BuildFolder

# Calls take copies of their inputs in turn, until those are several times the cache or this many.
ROTATED_BYTES, MOST_COPIES = 1 << 28, 5
# Of the result's norm. One rounding to bf16 is a sixth of it.
MOST_ERROR = 0.01
CPU_SHAPES = [(512, 512, 512), (1024, 1024, 1024), (2048, 2048, 2048), (300, 5003, 700)]


def verdict(got, wanted):
    error = ((got.float() - wanted).norm() / wanted.norm()).item()
    return "" if error < MOST_ERROR else f"WRONG by {error:.2g}"


def rate(case, placed, seconds):
    """TFLOP/s, or GB/s."""
    return case.flops / seconds / 1e12 if case.flops else placed.nbytes / seconds / 1e9


def variant_calls(placed, copies, wanted, is_chosen):
    buffers = [placed.with_inputs(one) for one in copies]
    for variant in filter(is_chosen, placed.rivals()):
        try:
            executable, scratch = placed.loaded(variant)
        except ArgumentError:
            continue

        def run(own, executable=executable, scratch=scratch):
            executable.run(own | scratch, torch.cuda.current_stream().cuda_stream)

        name = f"{variant.entrypoint_name} {verdict(placed.results(executable, scratch)[0], wanted)}"
        yield name, in_turn([partial(run, own) for own in buffers])


def compare(backend, case, options):
    """Each contender's rate in a graph, and alone from cold caches."""
    arrays = case.arrays("cuda")
    count = min(MOST_COPIES, -(-ROTATED_BYTES // sum(one.nbytes for one in arrays)))
    copies = [arrays, *([one.clone() for one in arrays] for _ in range(count - 1))]
    wanted = case.reference(*(one.float() if one.is_floating_point() else one for one in arrays))
    kernel = backend.kernels[case.kernel]
    functions = {"kbuild": lambda *own: kernel(*own, scale=case.scalars[0]) if case.scalars else kernel(*own)}
    functions |= {name: one for name, one in case.peers.items() if name not in options.without}
    calls = {name: in_turn([partial(one, *own) for own in copies]) for name, one in functions.items()}
    with ExitStack() as memory:
        placed, before = Placed(backend, case, arrays, memory), torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        result = functions["kbuild"](*arrays)
        scratch = (torch.cuda.max_memory_allocated() - before - result.nbytes) / 1e6
        name = placed.winner.entrypoint_name
        print(f"{case.label}: {name}, {scratch:.1f} MB of scratch {verdict(result, wanted)}")

        def is_chosen(variant):
            if options.variants:
                return (
                    not variant.is_for_views
                    and variant.is_picked
                    and options.variants in variant.entrypoint_name
                )
            return case.kernel == "matmul" and variant.tuning.get("UNIT") == 1 and not variant.is_for_views

        calls |= dict(variant_calls(placed, copies, wanted, is_chosen))
        timers = (seconds_each, cold_seconds_each)
        rates = dict(
            zip(calls, zip(*(timer(list(calls.values())) for timer in timers), strict=True), strict=True)
        )
    rates = {name: [rate(case, placed, seconds) for seconds in own] for name, own in rates.items()}
    if not options.variants and (subgroups := [rates.pop(name) for name in calls if name not in functions]):
        rates["mma.sync"] = [max(own) for own in zip(*subgroups, strict=True)]
    for name, (warm, cold) in rates.items():
        ours = rates["kbuild"]
        print(f"  {warm:8.4g} {cold:8.4g}  {ours[0] / warm:5.2f} {ours[1] / cold:5.2f}  {name}")
    return rates


def on_cuda(part, options):
    with ExitStack() as memory:
        backend = Backend(options.build, "cuda", memory)
        found = [compare(backend, case, options) for case in PARTS[part]()]
    for name in (name for name in found[0] if name != "kbuild" and all(name in one for one in found)):
        means = (
            statistics.geometric_mean(one["kbuild"][at] / one[name][at] for one in found) for at in (0, 1)
        )
        print(f"geometric mean against {name}:", *(f"{one:.2f}" for one in means))


def backward(options):
    """Causal attention's forward and backward passes under autograd, beside PyTorch's own."""
    kernel, shape = kbuild.load(options.build)["trained"], (1, 16, 4096, 128)
    *inputs, seed = (one.requires_grad_() for one in normal(*[shape] * 4)("cuda"))
    theirs = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=True)
    exact_inputs = [one.float() for one in inputs]
    wanted = torch.autograd.grad(theirs(*exact_inputs), exact_inputs, seed.float())
    for name, forward in {"kbuild": partial(kernel, scale=shape[-1] ** -0.5), "PyTorch": theirs}.items():

        def step(forward=forward):
            return torch.autograd.grad(forward(*inputs), inputs, seed)

        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        notes = [verdict(*pair) for pair in zip(step(), wanted, strict=True)]
        peak = (torch.cuda.max_memory_allocated() - before) / 1e6
        print(f"{name}, {shape}: {1e3 * cold_seconds_each([step])[0]:.2f} ms, {peak:.0f} MB", *notes)


def portable(options):
    """The f32 product on each backend of the same card, by their own timers."""
    (case,) = exact()
    arrays = case.arrays("cpu")
    built = {target.partition(":")[0] for target in BuildFolder(options.build).index.targets}
    for name in (one for one in ("cuda", "wgpu", "opencl") if one in built):
        with ExitStack() as memory:
            placed = Placed(Backend(options.build, name, memory), case, arrays, memory)
            loaded = placed.loaded(placed.winner)
            note = verdict(placed.results(*loaded)[0][:64].cpu(), arrays[0][:64] @ arrays[1])
            seconds = placed.nbytes / placed.own_rates([loaded], 10)[0] / 1e9
            print(f"{name}: {rate(case, placed, seconds):.1f} TFLOP/s {placed.winner.entrypoint_name} {note}")


def cpu(options):
    """The f32 product beside NumPy's BLAS. Each has its turn alone, since idle threads spin for a while."""
    kernel, rng = kbuild.load(options.build, "cpu")["matmul_f32"], np.random.default_rng(0)
    for m, n, k in CPU_SHAPES:
        a, b = rng.standard_normal((m, k), np.float32), rng.standard_normal((k, n), np.float32)
        np.testing.assert_allclose(kernel(a, b), a @ b, atol=1e-3)
        rates = []
        for function in (kernel, np.matmul):
            time.sleep(0.3)
            samples = []
            for _ in range(11):
                start = time.perf_counter()
                function(a, b)
                samples.append(time.perf_counter() - start)
            rates.append(2 * m * n * k / statistics.median(samples) / 1e9)
        print(
            f"{m} x {n} x {k}: kbuild {rates[0]:.0f} GFLOP/s, NumPy {rates[1]:.0f}, {rates[0] / rates[1]:.2f}"
        )


def main():
    others = {"backward": backward, "portable": portable, "cpu": cpu}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join([*PARTS, *others]))
    parser.add_argument("--variants", metavar="TEXT", help="also time each variant with this in its name")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER")
    options = parser.parse_args()
    print("TFLOP/s or GB/s in a graph and from cold caches, and kbuild's against them")
    for part in options.parts or [*PARTS, *others]:
        others[part](options) if part in others else on_cuda(part, options)


if __name__ == "__main__":
    main()
