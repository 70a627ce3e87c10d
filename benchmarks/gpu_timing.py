"""The timers that the GPU benchmarks share. They are PyTorch's, so kbuild does not time itself."""

import statistics

import torch

CALLS_PER_GRAPH = 10
REPLAYS = 15
# Several times any L2 cache.
EVICTED_BYTES = 1 << 28


def elapsed_seconds(work):
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    work()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3


def captured(call):
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(CALLS_PER_GRAPH):
            call()
    return graph


def seconds_each(calls):
    """For each, the median of back-to-back calls, replayed from a CUDA graph so that no one's Python counts.

    They take turns, so that a drift of the clocks is shared. A turn starts by emptying the cache, or loads
    with a streaming hint would go on hitting what another left there. Then comes an untimed replay, during
    which the host queues the timed one.
    """
    graphs, evicted = [captured(call) for call in calls], torch.rand(EVICTED_BYTES // 4, device="cuda")
    samples = [[] for _ in graphs]
    for _ in range(REPLAYS):
        for graph, own in zip(graphs, samples, strict=True):
            evicted.max()
            graph.replay()
            own.append(elapsed_seconds(graph.replay))
    return [statistics.median(own) / CALLS_PER_GRAPH for own in samples]


def cold_seconds_each(calls):
    """For each, the median of single calls after the cache was emptied, which also hides the host's time."""
    evicted, samples = torch.rand(EVICTED_BYTES, device="cuda"), [[] for _ in calls]
    for _ in range(REPLAYS):
        for call, own in zip(calls, samples, strict=True):
            evicted.max()
            own.append(elapsed_seconds(call))
    return list(map(statistics.median, samples))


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
