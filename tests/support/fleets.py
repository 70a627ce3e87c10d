"""A real Dask scheduler and `dask worker` processes, which listen on 127.0.0.1 and nowhere else."""

import json
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from support.projects import Project

HOST = "127.0.0.1"
# Dask serves HTTP even with no dashboard, and by default on every address.
PRIVATE = ["--host", HOST, "--no-dashboard", "--dashboard-address", f"{HOST}:0"]
SITE = Path(__file__).parents[1] / "fleet" / "site"
PATIENCE_SECONDS = 120


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return found


def binaries(build_dir):
    return {str(path.relative_to(build_dir)): path.read_bytes() for path in build_dir.glob("**/bin/*/*")}


class Records:
    """What the processes noted through site/sitecustomize.py."""

    def __init__(self, path):
        self.path = path
        path.mkdir()

    def environment(self, *first_paths):
        paths = [*map(str, first_paths), str(SITE), *filter(None, [os.environ.get("PYTHONPATH")])]
        return {
            "PYTHONPATH": os.pathsep.join(paths),
            "FLEET_RECORDS": str(self.path),
            "KBUILD_LOCK_DIR": str(self.path.parent / "locks"),
            # Dozens of Pythons start here, and each would otherwise compile all that it imports.
            "PYTHONDONTWRITEBYTECODE": "",
        }

    def take(self, kind):
        path = self.path / f"{kind}.jsonl"
        found = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
        path.unlink(missing_ok=True)
        return found

    def project(self, root, cache=None):
        """With a cache of its own, unless one is given."""
        project = Project(root)
        project.env = self.environment() | {"KBUILD_CACHE_DIR": str(cache or root / "cache")}
        return project


class Cluster:
    def __init__(self, root, *options, protocol="tcp"):
        self.root, self.options, self.records = (
            root,
            [*options, "--protocol", protocol],
            Records(root / "records"),
        )
        self.processes = {}
        self._start("scheduler", ["scheduler", "--port", "0", "--scheduler-file", root / "address.json"], {})

    def _start(self, name, arguments, environment):
        home = self.root / name
        home.mkdir(exist_ok=True)
        own = {"KBUILD_CACHE_DIR": str(home / "cache"), "TMPDIR": str(home)}
        with (home / "log").open("w") as log:
            self.processes[name] = subprocess.Popen(
                [sys.executable, "-P", "-m", "dask", *map(str, [*arguments, *self.options, *PRIVATE])],
                cwd=home,
                env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | own | environment,
                stdout=log,
                stderr=log,
                process_group=0,
            )

    def _has_logged(self, name, words):
        log = (self.root / name / "log").read_text()
        assert self.processes[name].poll() is None, log
        return words in log

    @property
    def address(self):
        def read():
            self._has_logged("scheduler", "")
            with suppress(OSError, ValueError):
                return json.loads((self.root / "address.json").read_text())["address"]

        return wait_until(read)

    def start_worker(self, name, *first_paths, threads=1, **environment):
        arguments = ["worker", self.address, "--name", name, "--nthreads", threads, "--no-nanny"]
        self._start(
            name, arguments, self.records.environment(*first_paths) | {"FLEET_WORKER": name} | environment
        )

    def wait_for_workers(self):
        for name in self.processes.keys() - {"scheduler"}:
            wait_until(lambda name=name: self._has_logged(name, "Registered to"))

    def kill(self, name):
        process = self.processes.pop(name)
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def with_a_kill(self, kind, command, victim=None):
        """Runs the command, and kills the worker of its first job of that kind. Also returns its name."""
        (self.records.path / f"trap-{kind}").touch()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(command)
            wait_until(lambda: running.done() or list(self.records.path.glob("trapped-*")))
            assert not running.done(), running.result()
            (trapped,) = self.records.path.glob("trapped-*")
            trapped.unlink()
            self.kill(name := victim or trapped.name.removeprefix("trapped-"))
            return running.result(), name

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in list(self.processes):
            self.kill(name)
