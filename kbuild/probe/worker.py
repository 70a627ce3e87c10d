"""The child process that touches one device: `python -m kbuild.probe.worker FOLDER BACKEND INDEX FD`.

A variant may crash it or hang it, so it says what it is about to do before it does it.
"""

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache
from multiprocessing.connection import Connection
from pathlib import Path

from kbuild import backends
from kbuild.backends.devices import Trial
from kbuild.core.errors import Error
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.manifest import Peaks
from kbuild.core.process import die_with_parent
from kbuild.probe.arithmetic_peaks import arithmetic_peaks
from kbuild.probe.bench import Bench
from kbuild.probe.case import CaseProbe
from kbuild.probe.memory_peaks import MemoryProbe
from kbuild.probe.messages import MEASURING, Activity, AskCase, AskPeaks, AskReplay, AskTargets, Verdict
from kbuild.probe.replay import replay
from kbuild.probe.sampling import PeakError, seconds_each
from kbuild.probe.timing import make_evictor, warm_up
from kbuild.probe.turns import Turns

PEAKS_SECONDS_ALLOWED = 300
# The worker that it waits for has a limit of its own.
_WAITING = Activity("waiting for its turn", 24 * 3600)


def measure_peaks(bench: Bench, evict: Callable[[], None]) -> Peaks:
    if failures := bench.probe_failures():
        raise PeakError(f"{failures[0].entrypoint_name} did not compile: {failures[0].reason}")
    warm_up(bench.device, Trial(evict))
    with ExitStack() as memory:
        curve = tuple(MemoryProbe(bench, memory, evict).curve())
    with bench.buffer(4) as word:
        smallest = bench.executable(bench.probes("write")[0], {"n": 1, "value": 1})
        overhead = seconds_each(bench.device, bench.work(smallest, {"y": word}), evict)
    rates = curve[-1].read_gb_per_s, curve[-1].write_gb_per_s, curve[-1].copy_gb_per_s
    return Peaks(*rates, round(overhead * 1e6, 3), tuple(arithmetic_peaks(bench)), curve)


def serve(bench: Bench, parent: Connection) -> None:
    lasting = ExitStack()
    evictor = cache(lambda: make_evictor(bench, lasting))
    turns = Turns(bench.folder.state / "turns", lambda: parent.send(_WAITING))

    def report(news: Activity | Verdict) -> None:
        if bench.device.info.kind == "cpu" and isinstance(news, Activity):
            turns.take(alone=news.is_timed)
        parent.send(news)

    while True:
        match ask := parent.recv():
            case AskTargets():
                ranks = {one: bench.device.preference(Target.parse(one).arch) for one in ask.targets}
                parent.send(tuple(one for one, rank in ranks.items() if rank is not None))
            case AskPeaks():
                report(Activity(MEASURING, PEAKS_SECONDS_ALLOWED))
                parent.send(measure_peaks(bench, evictor()))
            case AskReplay():
                parent.send(replay(bench, ask, parent.send))
            case AskCase():
                parent.send(CaseProbe(bench, ask, report, evictor).run())
        turns.leave()


def main(folder: str, backend: str, index: str, descriptor: str) -> None:
    die_with_parent()
    sys.dont_write_bytecode = True  # beside the copies of the specs' Python files
    parent = Connection(int(descriptor))
    os.set_inheritable(parent.fileno(), False)  # or a reference function's children would hide a crash
    try:
        device = backends.get(backend).driver().open_device(int(index))
        serve(Bench(device, BuildFolder(Path(folder).absolute())), parent)
    except (Error, MemoryError) as error:
        parent.send(Error(str(error) or "out of memory"))
    except EOFError:  # there are no more questions
        pass
    os._exit(0)  # a broken context can hang a driver's own shutdown


if __name__ == "__main__":
    main(*sys.argv[1:])
