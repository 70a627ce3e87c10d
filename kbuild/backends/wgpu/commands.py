"""Records wgpu commands: submitted with each call, but held back while timing so the host leaves no gaps."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kbuild.backends.devices import Buffer, Trial
from kbuild.core.errors import DeviceError

# A query set holds at most 4096 timestamps, and a short submission keeps the driver's watchdog content.
TRIALS_PER_SUBMISSION = 64
LAUNCHES_PER_SUBMISSION = 64
TIMESTAMP_BYTES = 8


class Commands:
    def __init__(self, device: Any) -> None:
        import wgpu

        self.device = device
        self._errors = (wgpu.GPUError, wgpu.GPUPipelineError, RuntimeError, ValueError)
        self._lock = threading.RLock()
        self._encoder: Any = None
        self._pass: Any = None
        self._is_holding = False
        self._is_gathering = self._is_encoding = False
        self._unsent_launches = 0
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
                self._encoder = self._pass = None
                raise DeviceError(f"wgpu: {' '.join(str(error).split())}") from None

    @contextmanager
    def recording(self) -> Iterator[Any]:
        """The encoder, outside any pass."""
        with self.guarded():
            self._end_pass()
            yield self._open_encoder()
            self._send_if_due()

    def dispatch(self, label: str, pipeline: Any, group: Any, grid: Sequence[int]) -> None:
        """WebGPU orders the dispatches of a pass as it does passes, so they share one."""
        with self.guarded():
            if self._pass is None:
                self._pass = self._open_encoder().begin_compute_pass(label=label)
            self._pass.set_pipeline(pipeline)
            self._pass.set_bind_group(0, group)
            self._pass.dispatch_workgroups(*grid)
            self._unsent_launches += 1
            self._send_if_due()

    @contextmanager
    def gathering(self) -> Iterator[None]:
        """The launches within share a pass and a submission, each of which costs microseconds."""
        with self.guarded():
            was_gathering, self._is_gathering = self._is_gathering, True
            try:
                # After an error of wgpu's, this drops what was recorded before it can be sent.
                with self.guarded():
                    yield
            finally:
                self._is_gathering = was_gathering
                self._send_if_due()

    def replayer(self, parts: Sequence[Callable[[], None]]) -> Callable[[], None]:
        """A command buffer runs only once. So the next is encoded while the device runs this one."""
        waiting = [self._encoded(parts)]

        def replay() -> None:
            with self.guarded():
                commands = waiting.pop() if waiting else self._encoded(parts)
                self.flush()
                self.device.queue.submit([commands])
                waiting.append(self._encoded(parts))

        return replay

    def _encoded(self, parts: Sequence[Callable[[], None]]) -> Any:
        with self.guarded():
            self.flush()
            self._is_encoding = True
            try:
                for part in parts:
                    part()
                self._end_pass()
                return self._open_encoder().finish()
            finally:
                self._is_encoding, self._encoder, self._pass = False, None, None

    def copy(self, to: Buffer, source: Buffer, nbytes: int) -> None:
        with self.recording() as encoder:
            encoder.copy_buffer_to_buffer(source.handle, source.offset, to.handle, to.offset, nbytes)

    def _open_encoder(self) -> Any:
        if self._encoder is None:
            self._encoder = self.device.create_command_encoder()
        return self._encoder

    def _end_pass(self) -> None:
        compute, self._pass = self._pass, None
        if compute is not None:
            compute.end()

    def _send_if_due(self) -> None:
        if self._is_encoding or (self._is_gathering and self._unsent_launches < LAUNCHES_PER_SUBMISSION):
            return
        self._end_pass()
        self._unsent_launches = 0
        if not self._is_holding:
            self.flush()

    def flush(self) -> None:
        self._end_pass()
        # Both are taken first, since the garbage collector may free an array, and so come here, at any time.
        encoder, retired, self._retired, self._encoder = self._encoder, self._retired, [], None
        if encoder is not None:
            self.device.queue.submit([encoder.finish()])
        for buffer in retired:
            buffer.destroy()

    def destroy(self, buffer: Any) -> None:
        """wgpu waits for work that was submitted, but refuses work that was only recorded."""
        with self.guarded():
            self._retired.append(buffer)
            if self._encoder is None and not self._is_encoding:
                self.flush()

    def time(self, trials: Sequence[Trial]) -> list[float]:
        """A trial that is a pipeline's first use runs twice, and the second time counts."""
        seconds = []
        for start in range(0, len(trials), TRIALS_PER_SUBMISSION):
            batch = trials[start : start + TRIALS_PER_SUBMISSION]
            timed = self._time_batch(batch)
            repeated = [trial for trial, (_, cold) in zip(batch, timed, strict=True) if cold]
            again = iter(self._time_batch(repeated))
            seconds += [next(again)[0] if cold else elapsed for elapsed, cold in timed]
        return seconds

    def _time_batch(self, trials: Sequence[Trial]) -> list[tuple[float, bool]]:
        if not trials:
            return []
        count = 2 * len(trials)
        nbytes = count * TIMESTAMP_BYTES
        with self._lock:
            with self.guarded():
                queries = self.device.create_query_set(type="timestamp", count=count)
                results = self.device.create_buffer(size=nbytes, usage="QUERY_RESOLVE|COPY_SRC")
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
