"""The timers that the GPU benchmarks share. They are PyTorch's, so kbuild does not time itself."""

import statistics

import torch

CALLS_PER_GRAPH = 10
REPLAYS = 15


def elapsed_seconds(work):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def seconds_each(call):
    """The median of back-to-back calls, replayed from a CUDA graph so that no one's Python counts."""
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            call()
    for _ in range(5):
        graph.replay()
    return statistics.median(elapsed_seconds(graph.replay) for _ in range(REPLAYS)) / CALLS_PER_GRAPH


def copy_gb_per_s(nbytes):
    """A device-to-device copy of random data, counting the bytes read and the bytes written.

    It is not replayed from a graph, where a large copy runs at two thirds of the speed.
    """
    source = torch.rand(nbytes // 4, device="cuda")
    destination = torch.empty_like(source)

    def copies():
        for _ in range(CALLS_PER_GRAPH):
            destination.copy_(source)

    return 2 * nbytes * CALLS_PER_GRAPH / min(elapsed_seconds(copies) for _ in range(REPLAYS)) / 1e9
