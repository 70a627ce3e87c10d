"""Loaded by each Python that the fleet's tests start. It makes up devices, and records what happens."""

import json
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

RECORDS = Path(os.environ["FLEET_RECORDS"])
NAME = os.environ.get("FLEET_WORKER", "client")


def record(kind, **facts):
    with (RECORDS / f"{kind}.jsonl").open("a") as file:
        file.write(json.dumps({"by": NAME, "pid": os.getpid(), **facts}) + "\n")


def stall_if_trapped(kind):
    """The first job to meet a trap waits in it, for the test to kill its worker."""
    try:
        (RECORDS / f"trap-{kind}").rename(RECORDS / f"trapped-{NAME}")
    except FileNotFoundError:
        return
    time.sleep(600)


def watch_compiles():
    from kbuild.backends.cpu import compile as compiler

    real = compiler.compile

    def compile(toolchain, units, options):
        stall_if_trapped("compile")
        if NAME != "client" and any("lethal" in unit.text for unit in units):
            os.kill(os.getppid(), signal.SIGKILL)  # the worker
        if NAME != "client" and any("fragile" in unit.text or "lethal" in unit.text for unit in units):
            os.kill(os.getpid(), signal.SIGKILL)
        record("compiles", entries=[unit.entries[0].name for unit in units])
        return real(toolchain, units, options)

    compiler.compile = compile


def make_up_gpus(cards):
    """The processor, under the name of each `model:slot`."""
    from kbuild.backends.cpu import device as driver
    from kbuild.backends.cpu.host import describe
    from kbuild.core.hardware import Hardware

    class Card(driver.CpuDevice):
        def time(self, trials):
            stall_if_trapped(f"timing-{self.info.hardware.name}")
            start = time.time()
            seconds = super().time(trials)
            record("timings", slot=self.info.slot, start=start, end=time.time(), parent=os.getppid())
            return seconds

    infos = [
        replace(describe(), hardware=Hardware.of("cpu", "test", model, 1), index=index, kind="gpu", slot=slot)
        for index, (model, slot) in enumerate(card.split(":") for card in cards.split())
    ]
    infos = [replace(info, memory_bytes=8 << 20, cache_bytes=1 << 18) for info in infos]
    driver.devices = lambda: infos
    driver.open_device = lambda which=0: Card(infos[which])


def hurry():
    """A GPU is given time to raise its clocks and work to fill it, which are most of these tests' time."""
    from kbuild.probe import arithmetic_peaks, case, sampling, timing

    arithmetic_peaks.GROUPS_PER_UNIT["gpu"] = arithmetic_peaks.OUTWEIGHS_FIRST["gpu"] = 1
    arithmetic_peaks.MAX_ITERATIONS["gpu"] = 64
    sampling.MAX_REPEATS = 2
    case.DEFAULT_SECONDS["gpu"] = 0.02
    sampling.PATIENCE_SECONDS["gpu"] = 0
    timing.warm_up = lambda device, trial: None


def make_up_cuda(arch):
    from kbuild.backends.cuda import device as driver
    from kbuild.core.hardware import DeviceInfo, Hardware

    driver.devices = lambda: [DeviceInfo(Hardware.of("cuda", arch, "Test", 1), 0, "gpu", "test", arch)]


def watch_sockets(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto"):
        record("sockets", event=event, address=arguments[1])


if "-m" in sys.orig_argv or "-c" in sys.orig_argv:
    module = " ".join(sys.orig_argv)
    if NAME == "client":
        sys.addaudithook(watch_sockets)
    if NAME == "client" or "kbuild.fleet.compiler" in module:
        watch_compiles()
    if "FLEET_GPUS" in os.environ:
        make_up_gpus(os.environ["FLEET_GPUS"])
        if "kbuild.probe.worker" in module:
            hurry()
    if "FLEET_CUDA" in os.environ and "survey cuda" in module:
        make_up_cuda(os.environ["FLEET_CUDA"])
