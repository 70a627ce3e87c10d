"""The kernels of specs/, called through `kbuild.load`, beside PyTorch. Results are checked in float64.

kbuild specs/ && python benchmarks/kernels.py build [PART...]
"""

import argparse
import itertools
import statistics
import timeit
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from gpu_timing import REPLAYS, copy_gb_per_s, seconds_each
from torch.nn import functional

import kbuild
from kbuild import backends
from kbuild.backends.devices import Trial
from kbuild.core.folder import BuildFolder
from kbuild.probe.bench import Bench, as_bytes
from kbuild.probe.timing import make_evictor, warm_up
from kbuild.report.text import table

SHAPE = (16384, 4096)
UNTUNED_SHAPES = [(16384, 4095), (1024, 50257), (64, 1048576), (1048576, 64)]
CPU_SHAPE = (4096, 4096)
DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# On the norm of the error over the norm of the result: a few roundings in each type.
ERROR_ALLOWED = {torch.float32: 2e-6, torch.bfloat16: 4e-3}
EPS = 1e-5
INPUT_COPIES = 5


@dataclass(frozen=True)
class Case:
    name: str
    peer: Callable
    inputs: tuple[str, ...] = ("x",)
    scalars: tuple[float, ...] = ()

    def arrays(self, shape, dtype, device):
        # Off centre, so that the sum is no difference of large numbers.
        return [
            (torch.randn(shape[1:] if name == "weight" else shape, device=device) + 0.25).to(dtype)
            for name in self.inputs
        ]


CASES = [
    Case("gelu", functional.gelu),
    Case("silu_mul", lambda gate, up: functional.silu(gate) * up, ("gate", "up")),
    Case("sum", torch.sum),
    Case("softmax", lambda x: torch.softmax(x, 1)),
    Case(
        "rmsnorm",
        lambda x, weight: functional.rms_norm(x, weight.shape, weight, EPS),
        ("x", "weight"),
        (EPS,),
    ),
    Case("transpose", lambda a: a.t().contiguous(), ("a",)),
]


def check(name, got, peer, arrays):
    wanted = peer(*(array.double() for array in arrays))
    error = float(
        torch.linalg.norm((got.to(wanted) - wanted).flatten()) / torch.linalg.norm(wanted.flatten())
    )
    if not error <= ERROR_ALLOWED[arrays[0].dtype]:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2e}")
    return error


def rates(kernels, case, arrays, peers, timer):
    """Our GB/s, each peer's, and our error."""
    kernel = kernels[case.name]
    result = kernel(*arrays, *case.scalars)
    error = check(case.name, result, case.peer, arrays)
    moved = sum(array.nbytes for array in (*arrays, result))
    # Calls take copies in turn, so that nobody finds part of the input still in the cache.
    copies = itertools.cycle([[array.clone() for array in arrays] for _ in range(INPUT_COPIES)])
    contenders = [lambda *own: kernel(*own, *case.scalars), *peers]
    calls = [lambda contender=contender: contender(*next(copies)) for contender in contenders]
    return [moved / seconds / 1e9 for seconds in timer(calls)], error


def against_peers(kernels, shape, dtypes, device, timer, compiled):
    rows, ratios = [], []
    for case in CASES:
        for name in dtypes:
            arrays = case.arrays(shape, DTYPES[name], device)
            torch.compiler.reset()
            peers = [case.peer, *([torch.compile(case.peer, dynamic=False)] if compiled else [])]
            (ours, *theirs), error = rates(kernels, case, arrays, peers, timer)
            ratios.append(ours / max(theirs))
            winner = kernels[case.name].select(*arrays, *case.scalars).entrypoint_name
            figures = [f"{rate:,.0f}" if rate > 100 else f"{rate:.1f}" for rate in (ours, *theirs)]
            rows.append([case.name, name, *figures, f"{ratios[-1]:.2f}", f"{error:.0e}", winner])
    peers = [">eager", *[">compile"] * compiled]
    print(f"\n{shape[0]} x {shape[1]} on {device}, GB/s")
    print(table(["kernel", "dtype", ">kbuild", *peers, ">ratio", ">error", "variant"], rows))
    mean = statistics.geometric_mean(ratios)
    print(f"ratio to the better peer: least {min(ratios):.2f}, geometric mean {mean:.2f}")


def memory_bound(arguments):
    print(f"\n{torch.cuda.get_device_name()}: a device copy moves {copy_gb_per_s(2**28):,.0f} GB/s")
    against_peers(kbuild.load(arguments.build), SHAPE, DTYPES, "cuda", seconds_each, not arguments.eager_only)


def untuned(arguments):
    for shape in UNTUNED_SHAPES:
        against_peers(kbuild.load(arguments.build), shape, DTYPES, "cuda", seconds_each, False)


def matmul(arguments):
    kernel, size, rows = kbuild.load(arguments.build)["matmul"], 4096, []
    torch.backends.cuda.matmul.allow_tf32 = False
    for name, dtype in DTYPES.items():
        a, b = (torch.randn(size, size, device="cuda").to(dtype) for _ in range(2))
        error = check("matmul", kernel(a, b), torch.matmul, [a, b])
        calls = [partial(function, a, b) for function in (kernel, torch.matmul)]
        ours, theirs = (2 * size**3 / seconds / 1e12 for seconds in seconds_each(calls))
        rows.append(
            [
                name,
                f"{ours:.1f}",
                f"{theirs:.1f}",
                f"{ours / theirs:.2f}",
                f"{error:.0e}",
                kernel.select(a, b).entrypoint_name,
            ]
        )
    print(f"\nmatmul {size}^3, TFLOP/s")
    print(table(["dtype", ">kbuild", ">cuBLAS", ">ratio", ">error", "variant"], rows))


def device_rate(build, backend, case, arrays):
    """PyTorch's timer cannot see another API's queue, so each backend's own device timer is used."""
    kernel, on_host = kbuild.load(build, backend)[case.name], [array.numpy() for array in arrays]
    result = kernel(*on_host, *case.scalars)
    check(
        f"{case.name} on {backend}", torch.from_numpy(result), case.peer, [array.cuda() for array in arrays]
    )
    device = backends.get(backend).driver().open_device()
    sizes = {"n": on_host[0].size, "rows": SHAPE[0], "cols": SHAPE[1], "eps": EPS}
    bench = Bench(device, BuildFolder(build))
    executable = bench.executable(kernel.select(*on_host, *case.scalars).variant, sizes)
    buffers = {name: device.allocate(nbytes) for name, nbytes in executable.schedule.scratch_bytes.items()}
    for arg, array in zip(kernel.signature.arrays, [*on_host, result], strict=True):
        buffers[arg.name] = device.allocate(array.nbytes)
        device.upload(buffers[arg.name], as_bytes(array))
    # As the tuner times: one launch, queued behind a read that empties the cache.
    with ExitStack() as memory:
        trial = Trial(bench.work(executable, buffers), make_evictor(bench, memory))
        warm_up(device, trial)
        seconds = statistics.median(device.time([trial] * 4 * REPLAYS))
    for buffer in buffers.values():
        device.free(buffer)
    return sum(array.nbytes for array in (*on_host, result)) / seconds / 1e9


def other_backends(arguments):
    manifests = BuildFolder(arguments.build).manifests()
    others = [one.hardware.runtime for one in manifests if one.hardware.runtime in ("wgpu", "opencl")]
    rows = []
    for case in CASES:
        arrays = case.arrays(SHAPE, torch.float32, "cpu")
        cuda, *rest = (device_rate(arguments.build, backend, case, arrays) for backend in ("cuda", *others))
        rows.append([case.name, f"{cuda:,.0f}", *(f"{rate:,.0f} ({rate / cuda:.2f})" for rate in rest)])
    print(f"\nf32 on one GPU, GB/s\n{table(['kernel', '>cuda', *(f'>{name}' for name in others)], rows)}")


def host_seconds(calls):
    return [statistics.median(timeit.repeat(call, number=1, repeat=REPLAYS)) for call in calls]


def cpu(arguments):
    torch.set_num_threads(threads := backends.HOST.driver().devices()[0].hardware.parallelism)
    print(f"\n{threads} threads each")
    against_peers(kbuild.load(arguments.build, "cpu"), CPU_SHAPE, ["f32"], "cpu", host_seconds, False)


def profiler(arguments):
    kernels = kbuild.load(arguments.build)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        for dtype in (torch.float32, torch.float16):
            kernels["gelu"](torch.empty(2**26, device="cuda", dtype=dtype))
        kernels["scale"](torch.empty(2**20, device="cuda"), 3.0)
        torch.cuda.synchronize()
    on_device = [
        event.name for event in profile.events() if event.device_type == torch.autograd.DeviceType.CUDA
    ]
    print(f"\nthe CUDA profiler lists: {', '.join(on_device)}")


PARTS = {part.__name__: part for part in (memory_bound, untuned, matmul, other_backends, cpu, profiler)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument(
        "parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; the default is all"
    )
    parser.add_argument(
        "--eager-only", action="store_true", help="leave out torch.compile, which takes a minute"
    )
    arguments = parser.parse_args()
    for name in arguments.parts or PARTS:
        PARTS[name](arguments)
