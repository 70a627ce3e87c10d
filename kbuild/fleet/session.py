"""A fleet, as one command sees it."""

import os
import re
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kbuild import backends
from kbuild.backends.compiling import Toolchain
from kbuild.backends.survey import DEVICES, TOOLCHAIN, Survey
from kbuild.core.errors import Error, Unavailable, UsageError
from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.core.process import Child
from kbuild.fleet import channel, edges, link
from kbuild.fleet.messages import Connect, Member, Questions, Roll
from kbuild.fleet.probing import probe_fleet
from kbuild.graph import ninja
from kbuild.graph.request import Request
from kbuild.graph.targets import Targets, parse_target
from kbuild.probe.hardware import Progress
from kbuild.probe.machine import targets_by_backend
from kbuild.probe.results import MachineResult

# Anything else would have Dask start a cluster of its own, or a kind of transport that is not tested.
_ADDRESS = re.compile(r"(?:(?:tcp|tls)://)?(?:[\w.-]+|\[[0-9A-Fa-f:.]+\]):(?P<port>[0-9]{1,5})")
_LAST_PORT = 65535
# One job runs in a worker's thread while the source of the next is written here.
EDGES_PER_THREAD = 2
# Each edge is two processes on this machine. `-j` goes beyond this.
MAX_EDGES = 128


class Fleet:
    def __init__(self, address: str, to_link: socket.socket) -> None:
        self.address, self._link = address, to_link
        self._toolchains: dict[str, Toolchain] = {}

    def _call_roll(self) -> Roll:
        roll: Roll = channel.call(self._link, "roll")
        return roll

    @cached_property
    def _first_roll(self) -> Roll:
        roll = self._call_roll()
        if not roll.members:
            lack = "no worker that can be used" if roll.refusals else "no workers"
            raise Unavailable("\n".join([f"the scheduler at {self.address} has {lack}", *roll.refusals]))
        return roll

    def with_devices(self, request: Request) -> Request:
        """The request, with the devices whose archs its bare targets stand for."""
        request = replace(request, is_for_fleet=True)
        if request.targets and all(parse_target(text).arch for text in request.targets):
            return request  # so the specs are read while the workers answer
        found = {
            (device.hardware.id, device.arch): replace(device, index=0, slot="")
            for member in self._first_roll.members
            for device in member.report.places.values()
        }
        return replace(request, devices=tuple(found[key] for key in sorted(found)))

    def compile_all(self, folder: BuildFolder, targets: Targets, jobs: int | None, *, is_quiet: bool) -> int:
        """Runs the compile edges, and returns how many variants a compiler ran for."""
        members = self._first_roll.members
        own = {build.target.backend: build.toolchain for build in targets.chosen if build.toolchain}
        self._toolchains = own | ({backends.HOST.name: targets.host} if targets.host else {})
        sent = self._backends_of(members)
        # Without an arch the binary is source, which is only validated, and that depends on the device.
        if sent.isdisjoint(own) and any(build.toolchain and build.target.arch for build in targets.chosen):
            headline = f"no worker of {self.address} has this machine's compiler for {', '.join(own)}"
            raise Unavailable("\n".join([headline, *self._refusals(self._first_roll)]))
        if not sent:
            return ninja.compile_all(folder, jobs, is_quiet=is_quiet)
        threads = sum(member.threads for member in members if self._backends_of([member]))
        program = (edges.__name__, str(self._link.fileno()), *sorted(sent))
        jobs = jobs or min(EDGES_PER_THREAD * threads, MAX_EDGES)
        return ninja.compile_all(folder, jobs, is_quiet=is_quiet, program=program)

    def _backends_of(self, members: Sequence[Member]) -> set[str]:
        """Those for which one of the workers has the compiler of this build."""
        return {
            backend
            for backend, toolchain in self._toolchains.items()
            if any(member.report.toolchain(backend, toolchain.identity) for member in members)
        }

    def _refusals(self, roll: Roll) -> Iterator[str]:
        yield from roll.refusals
        for member in roll.members:
            for backend in sorted(self._toolchains.keys() - self._backends_of([member])):
                reason = _difference(member.report.surveys[backend], self._toolchains[backend])
                yield f"worker {member.label} is refused for compiling {backend}: {reason}"

    def notes(self) -> list[str]:
        """Who did the compiling, and who was refused."""
        roll = self._call_roll()
        lines = list(self._refusals(roll))
        if kept := sorted(self._toolchains.keys() - self._backends_of(self._first_roll.members)):
            lines.append(f"no worker has the compiler for {', '.join(kept)}, so this machine compiles that")
        if roll.compiled:
            shares = (f"{count:,} on {label}" for label, count in sorted(roll.compiled.items()))
            lines.append(f"compile jobs: {', '.join(shares)}")
        return lines

    def probe(
        self,
        folder: BuildFolder,
        options: ProbeOptions,
        progress: Progress,
        surveys: Mapping[str, Survey],
        afresh: bool = False,
    ) -> MachineResult:
        """As `probe_machine`, on the workers' devices. This machine's `surveys` play no part."""
        # A worker that has left since is waited for or reported, and one that has joined takes its share.
        members = (*self._first_roll.members, *self._call_roll().members)
        return probe_fleet(self._link, members, folder, options, progress, afresh)


def _difference(theirs: Survey, ours: Toolchain) -> str:
    if theirs.toolchain is None:
        return str(theirs.toolchain_problem)
    return (
        f"its compiler is {theirs.toolchain.description} ({theirs.toolchain.identity[:12]}), "
        f"and this machine's is {ours.description} ({ours.identity[:12]})"
    )


def _questions(work: Request | BuildFolder) -> Questions:
    if isinstance(work, BuildFolder):
        return dict.fromkeys(targets_by_backend(work), (DEVICES,))
    wanted = [parse_target(text) for text in work.targets or backends.BACKENDS]
    toolchain = (TOOLCHAIN,) * work.compile
    questions: Questions = {backends.HOST.name: toolchain}  # for the oracles
    for name in {target.backend for target in wanted}:
        is_bare = any(target.backend == name and not target.arch for target in wanted)
        questions[name] = toolchain + (DEVICES,) * (is_bare or work.probe is not None)
        if work.compile:
            questions[name] += tuple(str(target) for target in wanted if target.backend == name)
    return questions


@contextmanager
def connected(address: str, work: Request | BuildFolder) -> Iterator[Fleet]:
    """For building a request, or probing a folder. A scheduler that is not there shows at first need."""
    questions = _questions(work)
    match = _ADDRESS.fullmatch(address)
    if match is None or not 0 < int(match["port"]) <= _LAST_PORT:
        raise UsageError(
            f"'{address}' is not a scheduler's address; write tcp://HOST:PORT or tls://HOST:PORT"
        )
    dask_config = sys.modules.get("dask.config")
    with ExitStack() as stack:
        sending, listening = socket.socketpair()
        stack.enter_context(sending)
        with listening, Path(os.devnull).open("w") as nowhere:  # for Dask's log
            child = Child(link.__name__, (), (listening.fileno(), nowhere.fileno(), nowhere.fileno()))
        stack.callback(child.stop)
        sending.set_inheritable(True)
        channel.call(sending, Connect(address, questions, dask_config.config if dask_config else {}))
        try:
            yield Fleet(address, sending)
        finally:
            with suppress(Error):
                channel.call(sending, "goodbye")
