"""A small project with every kind of input, and ways to tell what a build of it really holds."""

import os
import re
import shutil
import textwrap
from pathlib import Path

import numpy as np
import yaml

import kbuild
from support.projects import KBUILD, Project, copy_kbuild

ARGS = "dtypes: [f32]\nargs: {x: 'in T[n]', y: 'out T[n]', n: i32}\nworkloads: [{n: 64}]\n"
# Each kernel multiplies by a factor that reaches it by another way.
FILES = {
    "kbuild.yaml": "include_dirs: [first, second]\n",
    "first/.keep": "",
    "second/inner.h": "#define FACTOR 3\n",
    "outer.h": "#include <inner.h>\n",
    "native.yaml": f"name: native\n{ARGS}source: {{cpu: native.c}}\n",
    "native.c": """
        #include "outer.h"
        void native(const T *x, T *y, int n) { for (int i = 0; i < n; ++i) y[i] = FACTOR * x[i]; }
    """,
    "portable.yaml": f"name: portable\n{ARGS}source: portable.okl\nreference: references.py:triple\n",
    "portable.okl": """
        #include "outer.h"
        @kernel void portable(const T *x, T *y, const int n) {
          for (int i = 0; i < n; ++i; @tile(16, @outer, @inner)) y[i] = FACTOR * x[i];
        }
    """,
    "templated.yaml": f"name: templated\n{ARGS}source: {{cpu: templated.c.j2}}\n",
    "templated.c.j2": """
        void templated(const T *x, T *y, int n) {
          for (int i = 0; i < n; ++i) y[i] = {% include "factor.j2" %} * x[i];
        }
    """,
    "factor.j2": "4",
    "flagged.yaml": (
        f"name: flagged\n{ARGS}source: {{cpu: flagged.c}}\n"
        "flags: {cpu: [-DA=5, -Ivendor, -include, vendor/forced.h]}\n"
    ),
    "flagged.c": """
        #include <far.h>
        void flagged(const T *x, T *y, int n) { for (int i = 0; i < n; ++i) y[i] = A * B * C * x[i]; }
    """,
    "vendor/far.h": "#define B 1\n",
    "vendor/forced.h": "#define C 1\n",
    "inline.yaml": f"name: doubled\n{ARGS}vector_sizes: [1, 4]\nelementwise: y = 2 * x\n",
    "references.py": "def triple(x):\n    return 3 * x\n",
}
FACTORS = {"doubled": 2, "flagged": 5, "native": 3, "portable": 3, "templated": 4}
VARIANTS = 6
COMMAND = (*KBUILD, "specs", "--target", "cpu", "--no-probe")


def install_with_one_probe(folder):
    """A copy of kbuild that builds but cannot time. All the probes would be most of each new build."""
    path = copy_kbuild(folder) / "templates" / "probes" / "probes.yaml"
    (probe,) = (one for one in yaml.safe_load(path.read_text())["kernels"] if one["name"] == "kbuild_copy")
    path.write_text(yaml.safe_dump(probe, sort_keys=False))
    return folder


class GraphProject(Project):
    """It has a cache of its own, so what a build compiles does not depend on other tests."""

    def __init__(self, root, installed):
        super().__init__(root)
        self.cache, self.installed = root / "cache", installed
        self.env = {"KBUILD_CACHE_DIR": str(self.cache), "PYTHONPATH": str(installed)}

    def copy(self, root, *, with_build=True):
        left_out = shutil.ignore_patterns(*([] if with_build else ["build"]))
        shutil.copytree(self.root, root, ignore=left_out, dirs_exist_ok=True)
        return GraphProject(root, self.installed)

    def compiled(self, *options, status=0):
        return self.build(*options, probe=False, status=status)["compiled"]

    def factors(self):
        kernels, x = kbuild.load(self.build_dir, "cpu"), np.ones(40, np.float32)
        return {name: float(kernels[name](x)[-1]) for name in kernels}

    def edit_unseen(self, name, old, new):
        """An edit that leaves the size alone and makes the file older, as unpacking an archive can."""
        assert len(old) == len(new)
        earlier = (self.specs / name).stat().st_mtime - 1000
        self.edit(name, old, new)
        os.utime(self.specs / name, (earlier, earlier))

    def rerun_by_ninja(self, status=0):
        """The kernels whose edges a bare `ninja` runs."""
        return set(re.findall(r"\] cpu:\S+ (\w+) \(", self.ninja(status=status).stdout))

    def is_settled(self):
        return "no work to do" in self.ninja().stdout

    def wrap_compiler(self, before="", flags=""):
        """Makes CC a script that runs some shell first, and adds flags."""
        path = self.root / "wrapped-cc"
        path.write_text(f'#!/bin/sh\n{textwrap.dedent(before)}\nexec cc {flags} "$@"\n')
        path.chmod(0o755)
        self.env["CC"] = str(path)


def tree(folder, *parts):
    """The bytes of each file under these parts of a folder."""
    paths = (path for part in parts or ["."] for path in (folder / part, *(folder / part).rglob("*")))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths if path.is_file()}


def leftovers(folder):
    return [*Path(folder).rglob("*.kbuild-tmp"), *Path(folder).rglob("*.stale")]
