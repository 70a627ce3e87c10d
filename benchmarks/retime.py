"""Times every CUDA variant of a build again, at length and with PyTorch's timer, and sees how far each
winner is from the best. It shares only the launcher with kbuild's tuner.

    kbuild specs/ && python benchmarks/retime.py build

benchmarks/short_launches.yaml, in the place of specs/, has only launches of under 10 us.
"""

import random
import statistics
import sys
from pathlib import Path

import torch

from kbuild import backends
from kbuild.backends.devices import Buffer
from kbuild.core.dtypes import DTYPES
from kbuild.core.folder import BuildFolder
from kbuild.probe.bench import Bench
from kbuild.probe.problems import Problem
from kbuild.report.text import assignments, table

SAMPLES = 150
# A sample jitters by half a microsecond, so telling 1% of a short launch takes this many.
SHORT_SAMPLES = 600
# After these, a variant that takes this many times as long as the best is timed no more.
FIRST_SAMPLES, HOPELESS = 5, 1.5
SHORT_MICROSECONDS = 10
# Far more than the cache, so that the GPU is still reading it when the timed launch has been queued.
EVICTED_BYTES = 1 << 29


def random_tensor(arg, shape):
    return (torch.rand(shape, device="cuda") * 5 - 2).to(
        getattr(torch, DTYPES[arg.dtype].numpy_name) if DTYPES[arg.dtype].is_float else torch.int32
    )


def microseconds(bench, problem, variants, evicted, samples):
    """The mean of each variant's samples, without the extreme tenths."""
    tensors = {arg.name: random_tensor(arg, problem.shapes[arg.name]) for arg in problem.arrays}
    originals = {arg.name: tensors[arg.name].clone() for arg in problem.arrays if arg.role == "inout"}
    executables = {one.entrypoint_name: bench.executable(one, problem.values) for one in variants}
    for executable in executables.values():
        tensors |= {
            name: torch.empty(size, dtype=torch.uint8, device="cuda")
            for name, size in executable.schedule.scratch_bytes.items()
        }
    buffers = {name: Buffer(tensor.data_ptr(), tensor.nbytes) for name, tensor in tensors.items()}
    events = {name: [] for name in executables}
    for _ in range(samples):
        for name in random.sample(list(executables), len(executables)):
            for array, original in originals.items():
                tensors[array].copy_(original)
            evicted.max()
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            start.record()
            executables[name].run(buffers)
            end.record()
            events[name].append((start, end))
    torch.cuda.synchronize()
    times = {name: sorted(start.elapsed_time(end) for start, end in own) for name, own in events.items()}
    cut = 1 + samples // 10
    return {name: statistics.fmean(own[cut:-cut]) * 1e3 for name, own in times.items()}


def main(build):
    folder = BuildFolder(Path(build))
    bench = Bench(backends.get("cuda").driver().open_device(), folder)
    (manifest,) = (one for one in folder.manifests() if one.hardware == bench.device.info.hardware)
    evicted = torch.rand(EVICTED_BYTES // 4, device="cuda")
    rows = []
    for name, record in manifest.kernels.items():
        by_length = {"long": [], "short": []}
        for winner in record.winners:
            rivals = [
                one
                for one in record.variants
                if one.status == "ok" and (one.dtypes, one.specialize) == (winner.dtypes, winner.specialize)
            ]
            problem = Problem.of(record.signature, rivals[0], winner.workload)
            rivals = [one for one in rivals if not problem.refusal(one)]
            times = microseconds(bench, problem, rivals, evicted, FIRST_SAMPLES)
            limit = max(HOPELESS * min(times.values()), times[winner.entrypoint_name])
            rivals = [one for one in rivals if times[one.entrypoint_name] <= limit]
            is_short = min(times.values()) < SHORT_MICROSECONDS
            times = microseconds(bench, problem, rivals, evicted, SHORT_SAMPLES if is_short else SAMPLES)
            best, sizes = min(times.values()), assignments(winner.workload, record.signature.sizes)
            by_length["short" if best < SHORT_MICROSECONDS else "long"].append(
                (
                    times[winner.entrypoint_name] / best - 1,
                    f"{winner.entrypoint_name} at {sizes}, {best:.1f} us",
                )
            )
        rows += [
            [name, length, len(gaps), f"{max(gaps)[0]:.2%}", max(gaps)[1]]
            for length, gaps in by_length.items()
            if gaps
        ]
    print(manifest.hardware.id)
    print(table(["kernel", "launches", ">winners", ">worst gap to the best", "where"], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
