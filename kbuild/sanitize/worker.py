"""The child process that compiles variants anew, in no build folder, and runs them where a tool can watch.

python -m kbuild.sanitize.worker FOLDER TASK_FILE
"""

import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from kbuild import backends
from kbuild.backends.devices import Device
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import json_records
from kbuild.core.errors import ArgumentError, Error
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.manifest import Variant
from kbuild.core.process import die_with_parent
from kbuild.graph.emit import instance_of, read_source
from kbuild.graph.jobs import Job, Work
from kbuild.okl import translate
from kbuild.probe.bench import Bench, as_bytes
from kbuild.probe.checking import Checker
from kbuild.probe.problems import Array, Problem
from kbuild.probe.user_code import OracleError
from kbuild.runtime.executable import Executable
from kbuild.runtime.schedules import resolve
from kbuild.sanitize.messages import MARK, Step, Task
from kbuild.sanitize.problems import small_problems
from kbuild.sanitize.shadow import Shadowed, host_machine
from kbuild.spec.kernel import Choice

# Compiling, or making inputs, may take this many times as long as a run may.
PATIENCE = 10


def _say(step: Step) -> None:
    os.write(2, f"\n{MARK}{json_records.dumps(step).strip()}\n".encode())


class _Runner:
    def __init__(self, folder: BuildFolder, task: Task, job: Job) -> None:
        self.folder, self.task, self.job = folder, task, job
        self.kernel, self.backend = folder.index.kernels[task.kernel], backends.get(job.target.backend)
        sanitizer = self.backend.sanitizer() if task.tool else None
        self.device: Device = sanitizer.open_device() if sanitizer else backends.HOST.driver().open_device()

    def run(self, variant: Variant) -> None:
        self._allow(PATIENCE)
        work, choice = next(
            (work, one)
            for work in self.job.work
            for one in work.candidates
            if one.debug_name == variant.debug_name
        )
        shadowed = None if self.task.tool else self._shadowed(work, choice)
        if shadowed:
            twin, module = replace(variant, plan=shadowed.plan), shadowed.module
        else:
            twin, module = self._recompiled(work, variant)
        has_run = False
        for problem, inputs in self._problems(variant):
            with suppress(ArgumentError):
                executable = Executable(
                    self.device, module, twin, resolve(plan_of(twin), problem.values_for(twin))
                )
                nbytes = {arg.name: problem.nbytes(arg) for arg in problem.arrays}
                nbytes |= executable.schedule.scratch_bytes
                if shadowed:
                    shadowed.bind(nbytes)
                _say(Step(variant.key, running=str(problem)))
                self._launch(executable, nbytes, inputs)
                _say(
                    Step(variant.key, findings=tuple(shadowed.new_findings(str(problem))) if shadowed else ())
                )
                has_run = True
        if not has_run:
            raise Error("it takes no small problem; add one to `checks`")

    def _allow(self, timeouts: float) -> None:
        signal.setitimer(signal.ITIMER_REAL, timeouts * self.task.timeout_seconds)

    def _shadowed(self, work: Work, choice: Choice) -> Shadowed:
        body, target, sources = work.body, self.job.target, self.folder.copies(self.task.batch)
        instance = instance_of(work.signature, body, choice)
        machine = host_machine(self.backend.portable().machine(target.arch))
        text = read_source(body.path, instance, target, sources)
        procedure = translate(body.path, text, body.steps[0].entry, instance, machine, sources)
        return Shadowed(procedure, instance, machine, self.task.toolchain)

    def _recompiled(self, work: Work, variant: Variant) -> tuple[Variant, Any]:
        """For the device's own arch, if it does not run the variant's."""
        assert self.task.tool is not None
        target = self.job.target
        if self.device.preference(target.arch) is None:
            target = Target(target.backend, self.device.info.arch)
        options = work.options(target)
        options = replace(options, flags=(*options.flags, *self.task.tool.flags))
        text = os.fsdecode((self.folder.path / str(variant.source)).read_bytes())
        compiled = self.backend.compiler().compile(
            self.task.toolchain, [Emitted(text, plan_of(variant), ())], options
        )
        twin = replace(variant, target=str(target))
        if lack := self.device.lacks(twin):
            raise Error(lack)
        return twin, self.device.load(twin, compiled.binary)

    def _problems(self, variant: Variant) -> Iterator[tuple[Problem, Mapping[str, Array]]]:
        checker = Checker(Bench(self.device, self.folder), self.kernel, [variant], 0, lambda activity: None)

        def serves(problem: Problem) -> bool:
            self._allow(PATIENCE)
            try:
                checker.made_inputs(problem)
            except OracleError:
                return False
            return True

        for problem in small_problems(self.kernel, variant, serves):
            self._allow(PATIENCE)
            yield problem, checker.inputs(problem)

    def _launch(self, executable: Executable, nbytes: Mapping[str, int], inputs: Mapping[str, Array]) -> None:
        device = self.device
        buffers = {name: device.allocate(size) for name, size in nbytes.items()}
        for name, buffer in buffers.items():
            if name in inputs:
                device.upload(buffer, as_bytes(inputs[name]))
            else:
                device.fill(buffer, b"\0")
        self._allow(1)
        executable.run(buffers)
        device.synchronize()
        for buffer in buffers.values():
            device.free(buffer)


def main(place: str, task_file: str) -> None:
    die_with_parent()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    sys.dont_write_bytecode = True  # beside the copies of the specs' Python files
    folder, task = BuildFolder(Path(place).absolute()), json_records.read(Task, Path(task_file))
    if task.tool:  # the tool is for this process, and not for the compiler that it starts
        for name in ("LD_PRELOAD", "DYLD_INSERT_LIBRARIES"):
            os.environ.pop(name, None)
    job = json_records.read(Job, folder.job_path(task.batch))
    with suppress(OSError):  # only a source's includes are found from there
        os.chdir(folder.path / job.root)
    runner = None
    for variant in (one for one in folder.variants(task.kernel, [task.batch]) if one.key in task.keys):
        try:
            runner = runner or _Runner(folder, task, job)
            runner.run(variant)
        except Error as error:
            _say(Step(variant.key, obstacle=str(error)))


if __name__ == "__main__":
    main(*sys.argv[1:])
