"""Small projects on disk, and the real commands run on them."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import ninja

import kbuild
from support.native import device, toolchain

REPOSITORY = Path(__file__).parents[2]
KBUILD = [sys.executable, "-P", "-m", "kbuild"]
NINJA = str(Path(ninja.BIN_DIR, "ninja"))

DOUBLE = """
name: double_it
dtypes: [f32]
vector_sizes: [1, 4]
args:
  x: in T[n]
  y: out T[n]
elementwise: y = 2 * x
workloads: [{n: 1000}]
"""


def need(backend, *, to_run=True):
    """Skips the test, naming what is missing, unless the backend compiles (and runs) here."""
    toolchain(backend)
    if to_run:
        device(backend)


def copy_kbuild(folder):
    """For PYTHONPATH, in a test that changes kbuild itself."""
    for name in ("kbuild", "templates"):
        shutil.copytree(REPOSITORY / name, folder / name)
    shutil.copy(REPOSITORY / "build.ninja.in", folder)
    return folder


class Project:
    """A folder with specs/ in it. Commands run with that folder as their working directory."""

    def __init__(self, root):
        self.root, self.specs, self.build_dir = root, root / "specs", root / "build"
        self.env = {}

    def write(self, name, text):
        path = self.specs / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def edit(self, name, old, new):
        text = (self.specs / name).read_text()
        assert old in text
        (self.specs / name).write_text(text.replace(old, new))

    def run(self, command, status=0):
        done = subprocess.run(
            list(map(str, command)),
            cwd=self.root,
            env=os.environ | self.env,
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert status is None or done.returncode == status, f"{done.stdout}\n{done.stderr}"
        return done

    def kbuild(self, *arguments, status=0):
        return self.run([*KBUILD, *arguments], status)

    def json(self, *arguments, status=0):
        return json.loads(self.kbuild(*arguments, "--json", status=status).stdout)

    def ninja(self, *arguments, status=0):
        return self.run([NINJA, "-C", self.build_dir, *arguments], status)

    def build(self, *options, targets=("cpu",), probe=True, status=0):
        """`kbuild specs`, and its JSON result."""
        named = [word for target in targets for word in ("--target", target)]
        return self.json(
            "specs", "-B", self.build_dir, *named, *["--no-probe"] * (not probe), *options, status=status
        )

    def info(self, *arguments):
        return self.json("info", "-B", self.build_dir, *arguments)

    def manifest(self, backend="cpu"):
        (path,) = (self.build_dir / "manifests").glob(f"{backend}_*.json")
        return json.loads(path.read_text())

    def load(self, backend=None):
        return kbuild.load(self.build_dir, backend)
