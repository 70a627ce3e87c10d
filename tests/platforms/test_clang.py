"""clang as CC, under a Python that lacks what macOS's lacks."""

import os
from pathlib import Path

import pytest
from support import portable
from support.native import local_arch
from support.platforms import program

from kbuild.backends.compiling import Options
from kbuild.backends.cpu import compile

SPEC = """
kernels:
  - name: softmax
    dtypes: [f16]
    vector_sizes: [4]
    max_inner_dims: [64]
    args: {x: "in T[rows, cols]", y: "out T[rows, cols]"}
    compute: |
      top[r] = max(x[r, c] for c);
      total[r] = sum(exp(x[r, c] - top[r]) for c);
      y[r, c] = exp(x[r, c] - top[r]) / total[r];
    workloads: [{rows: 8, cols: 100}]
  - name: halve
    dtypes: [f32, bf16]
    args: {x: "inout T[n]", n: i32}
    source: {cpu: halve.c}
    workloads: [{n: 100}]
"""
HALVE = """
void halve(T *x, int n) {
#pragma omp parallel for
  for (int i = 0; i < n; ++i) x[i] = x[i] / 2;
}
"""


@pytest.mark.parametrize("command", ["clang", "clang -g", "gcc -g"])
def test_no_temporary_or_working_folder_changes_a_compilers_identity_or_its_binaries(command, monkeypatch):
    program(command.split()[0])
    monkeypatch.setenv("CC", command)
    unit = portable.emit("cpu", portable.EVERY_ACCESS, portable.variant(portable.EVERY_ACCESS_ARGS))
    results = []
    for _ in range(2):
        Path("inner").mkdir()
        monkeypatch.chdir("inner")
        toolchain = compile.find()
        results.append((toolchain, compile.compile(toolchain, [unit], Options(local_arch("cpu"))).binary))
    assert results[0] == results[1]
    assert "omp parallel" in unit.text and "one core" not in toolchain.description


def test_kernels_are_built_checked_and_timed(project):
    project.write("k.yaml", SPEC)
    project.write("halve.c", HALVE)
    folders = [str(Path(__file__).with_name("macos")), os.environ.get("PYTHONPATH", "")]
    project.env = {"CC": program("clang"), "PYTHONPATH": os.pathsep.join(filter(None, folders))}
    project.build()
    kernels = project.manifest()["kernels"]
    assert all(one["status"] == "ok" and one["timings"] for one in kernels["softmax"]["variants"])
    single, narrow = sorted(kernels["halve"]["variants"], key=lambda one: one["dtypes"]["T"] == "bf16")
    assert single["timings"]
    assert narrow["timings"] or "has no __bf16" in narrow["reason"]
    assert b"clang version" in (project.build_dir / single["binary"]).read_bytes()
