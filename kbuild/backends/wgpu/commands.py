"""Records wgpu commands: submitted at once, but held back while timing so the host leaves no gaps."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kbuild.backends.running import Trial
from kbuild.core.errors import DeviceError

# A query set holds at most 4096 timestamps, and a short submission keeps the driver's watchdog content.
TRIALS_PER_SUBMISSION = 64
TIMESTAMP_BYTES = 8


class Commands:
    def __init__(self, device: Any) -> None:
        import wgpu

        self.device = device
        self._errors = (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError, ValueError)
        self._lock = threading.RLock()
        self._encoder: Any = None
        self._is_holding = False
        self._retired: list[Any] = []
        self.first_dispatches = 0
        """Counts pipelines run for the first time, which is when some drivers really compile them."""

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """One thread at a time, with wgpu's errors turned into ours."""
        with self._lock:
            try:
                yield
            except self._errors as error:
                self._encoder = None
                raise DeviceError(f"wgpu: {' '.join(str(error).split())}") from None

    @contextmanager
    def recording(self) -> Iterator[Any]:
        with self.guarded():
            if self._encoder is None:
                self._encoder = self.device.create_command_encoder()
            yield self._encoder
            if not self._is_holding:
                self.flush()

    def flush(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is not None:
            self.device.queue.submit([encoder.finish()])
        while self._retired:
            self._retired.pop().destroy()

    def destroy(self, buffer: Any) -> None:
        """wgpu waits for work that was submitted, but refuses work that was only recorded."""
        with self.guarded():
            self._retired.append(buffer)
            if self._encoder is None:
                self.flush()

    def time(self, trials: Sequence[Trial]) -> list[float]:
        """A trial that is a pipeline's first use runs twice, and the second time counts."""
        seconds = []
        for start in range(0, len(trials), TRIALS_PER_SUBMISSION):
            batch = trials[start : start + TRIALS_PER_SUBMISSION]
            timed = self._time_batch(batch)
            again = iter(
                self._time_batch([trial for trial, (_, cold) in zip(batch, timed, strict=True) if cold])
            )
            seconds += [next(again)[0] if cold else elapsed for elapsed, cold in timed]
        return seconds

    def _time_batch(self, trials: Sequence[Trial]) -> list[tuple[float, bool]]:
        if not trials:
            return []
        count = 2 * len(trials)
        with self._lock:
            with self.guarded():
                queries = self.device.create_query_set(type="timestamp", count=count)
                results = self.device.create_buffer(
                    size=count * TIMESTAMP_BYTES, usage="QUERY_RESOLVE|COPY_SRC"
                )
            self._is_holding = True
            try:
                were_cold = [self._record(trial, queries, 2 * index) for index, trial in enumerate(trials)]
            finally:
                self._is_holding = False
            with self.recording() as encoder:
                encoder.resolve_query_set(queries, 0, count, results, 0)
            with self.guarded():
                ticks = self.device.queue.read_buffer(results).cast("Q")
        tick = self._tick_seconds()
        return [((ticks[2 * i + 1] - ticks[2 * i]) * tick, cold) for i, cold in enumerate(were_cold)]

    def _record(self, trial: Trial, queries: Any, index: int) -> bool:
        trial.setup()
        before = self.first_dispatches
        self._stamp(queries, index, "end_of_pass_write_index")
        trial.work()
        self._stamp(queries, index + 1, "beginning_of_pass_write_index")
        return self.first_dispatches != before

    def _stamp(self, queries: Any, index: int, moment: str) -> None:
        with self.recording() as encoder:
            encoder.begin_compute_pass(timestamp_writes={"query_set": queries, moment: index}).end()

    def _tick_seconds(self) -> float:
        # Native wgpu counts in the device's own ticks, and its Python layer does not wrap this call.
        from wgpu.backends.wgpu_native import lib

        return float(lib.wgpuQueueGetTimestampPeriod(self.device.queue._internal)) * 1e-9
