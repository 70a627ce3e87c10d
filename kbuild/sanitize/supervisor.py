"""Sanitizes a build folder: picks the tools for each batch, starts their processes and reads their output."""

import os
import re
import signal
import subprocess
import textwrap
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache

from kbuild import backends
from kbuild.backends.compiling import Toolchain
from kbuild.backends.sanitizing import Tool
from kbuild.backends.shared.compilers.tools import scratch_folder, shorten
from kbuild.core import files, json_records
from kbuild.core.errors import Interrupted, Unavailable
from kbuild.core.folder import BuildFolder
from kbuild.core.identity import code_sha256
from kbuild.core.process import OWNER_VARIABLE, machine_lock, python_command
from kbuild.graph.jobs import Job
from kbuild.sanitize.messages import MARK, Step, Task

_STEP = re.compile(rf"^{MARK}(.*)\n", re.MULTILINE)
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


@dataclass
class _Verdicts:
    findings: dict[str, list[str]] = field(default_factory=dict)
    """By variant key."""
    obstacles: list[str] = field(default_factory=list)

    def add(self, other: "_Verdicts") -> None:
        for key, own in other.findings.items():
            self.findings.setdefault(key, []).extend(own)
        self.obstacles += other.obstacles


def sanitize(
    folder: BuildFolder,
    timeout_seconds: float,
    progress: Callable[[str], None],
    jobs: int | None,
    afresh: bool,
) -> list[str]:
    """Leaves the folder's `findings`, which fail their variants. Returns notes on what was not sanitized."""
    folder.write_findings({})
    notes: list[str] = []
    tasks = {_digest(folder, task): task for task in _tasks(folder, timeout_seconds, notes)}
    record = folder.state / "sanitized.json"
    stored = {} if afresh else json_records.read_if_sound(dict[str, _Verdicts], record) or {}
    done = {key: stored[key] for key in tasks if key in stored and not stored[key].obstacles}
    pending = [key for key in tasks if key not in done]
    # Not a `with` block: on Ctrl-C it would wait for every task.
    pool = ThreadPoolExecutor(jobs or os.cpu_count())
    try:
        with machine_lock(shared=True):
            for key, future in [(key, pool.submit(_run, folder, tasks[key])) for key in pending]:
                progress(f"[{len(done) + 1}/{len(tasks)}] sanitizing {tasks[key].kernel}")
                done[key] = future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        files.write_if_changed(record, json_records.dumps(done))
    every = _Verdicts()
    for key in tasks:
        every.add(done[key])
    folder.write_findings({key: shorten("\n".join(own)) for key, own in every.findings.items()})
    return list(dict.fromkeys([*notes, *every.obstacles]))


def _digest(folder: BuildFolder, task: Task) -> str:
    """The batch's inputs count because a variant's key leaves out its lines, which findings name."""
    about = task, folder.index.kernels[task.kernel].testing, folder.summary(task.batch)
    return files.digest(code_sha256(), json_records.dumps(list(about)))


def _tasks(folder: BuildFolder, timeout_seconds: float, notes: list[str]) -> Iterator[Task]:
    host_toolchain = cache(backends.HOST.compiler().find)
    for name, kernel in folder.index.chosen.items():
        for batch in kernel.batches:
            job = json_records.read(Job, folder.job_path(batch))
            usable = {one.debug_name: one.key for one in folder.variants(name, [batch]) if one.is_usable}
            for work in job.work:
                keys = tuple(usable[one.debug_name] for one in work.candidates if one.debug_name in usable)
                try:
                    for tool, toolchain in _tools(job, work.body.form, host_toolchain) if keys else ():
                        yield Task(batch, name, keys, tool, toolchain, timeout_seconds)
                except Unavailable as error:
                    notes.append(f"{job.target} is not fully sanitized: {error}")


def _tools(
    job: Job, form: str, host_toolchain: Callable[[], Toolchain]
) -> Iterator[tuple[Tool | None, Toolchain]]:
    assert job.toolchain is not None
    backend = backends.get(job.target.backend)
    if form == "portable":
        yield None, host_toolchain()
    if sanitizer := backend.sanitizer():
        yield from ((tool, job.toolchain) for tool in sanitizer.tools(job.toolchain, form))
    elif form == "native":
        raise Unavailable(f"kbuild knows no sanitizer for native {backend.name} source")


def _run(folder: BuildFolder, task: Task) -> _Verdicts:
    """A tool may report late, or once, or end the process. So after trouble each variant runs alone."""
    status, output = _watched(folder, task)
    parts = _STEP.split(output)
    steps = [json_records.loads(Step, text) for text in parts[1::2]]
    reports = _reports(task.tool, steps, parts[2::2]) if task.tool else []
    verdicts = _Verdicts()
    if (reports or (status and steps)) and len(task.keys) > 1:
        for key in task.keys:
            verdicts.add(_run(folder, replace(task, keys=(key,))))
        return verdicts
    name = task.tool.name if task.tool else "shadow memory"
    obstacles = [step.obstacle for step in steps if step.obstacle]
    verdicts.findings = {task.keys[0]: reports} if reports else {}
    for step in (one for one in steps if one.findings):
        verdicts.findings.setdefault(step.key, []).extend(step.findings)
    running = steps[-1].running if steps else None
    if status == -signal.SIGALRM:
        obstacles.append(f"it is too slow{f' at {running}' if running else ''}; raise --timeout")
    elif status and not reports:
        ending = signal.Signals(-status).name if status < 0 else shorten(parts[-1]) or f"exit status {status}"
        if running and task.tool:  # shadow memory lets no access of the source's do harm
            verdicts.findings.setdefault(task.keys[0], []).append(
                f"it crashes at {running}, under {name}: {ending}"
            )
        else:
            obstacles.append(ending)
    if not reports:
        verdicts.obstacles = [
            f"'{task.kernel}' is not fully sanitized under {name}: {one}" for one in obstacles
        ]
    return verdicts


def _reports(tool: Tool, steps: list[Step], outputs: list[str]) -> list[str]:
    """The first report, which is from the smallest problem. `outputs` holds what followed each step."""
    if not (found := re.search(f"^(?:{tool.finding})", "".join(outputs), re.MULTILINE)):
        return []
    problem, offset = None, 0
    for step, output in zip(steps, outputs, strict=True):
        problem = (step.running or problem) if offset <= found.start() else problem
        offset += len(output)
    report = re.sub(tool.noise, "", found[0], flags=re.MULTILINE).expandtabs(2).strip()
    return [f"{tool.name} found{f', at {problem}' if problem else ''}:\n{textwrap.indent(report, '  ')}"]


def _watched(folder: BuildFolder, task: Task) -> tuple[int, str]:
    """The exit status of a worker, and all that it and its tool printed."""
    tool = task.tool or Tool("", "")
    with scratch_folder() as scratch:
        (task_file := scratch / "task.json").write_text(json_records.dumps(task), encoding="utf-8")
        # Not a pipe: a tool's helper, such as LLVM's symbolizer, can outlive the worker and keep one open.
        with (log := scratch / "output").open("ab") as output:
            child = subprocess.Popen(
                [*tool.command, *python_command("kbuild.sanitize.worker", str(folder.path), str(task_file))],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=os.environ
                | tool.environment
                | {"TMPDIR": str(scratch), OWNER_VARIABLE: str(os.getpid())},
                process_group=0,
            )
        status = child.wait()
        with suppress(OSError):  # unless nothing is left of its group
            os.killpg(child.pid, signal.SIGKILL)
        if -status in _KILLS:
            raise Interrupted(f"the process that sanitized {task.kernel} was killed")
        return status, log.read_text(encoding="utf-8", errors="replace").replace(f"{scratch}/", "")
