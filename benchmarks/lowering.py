"""The CPU time of the portable compiler: its front end and passes, without printing. It needs no toolchain.

python benchmarks/lowering.py
"""

import tempfile
import time
from collections.abc import Sequence
from contextlib import chdir, suppress
from pathlib import Path
from typing import Any
from unittest import mock

from kbuild.core import json_records
from kbuild.core.errors import Unsupported
from kbuild.core.folder import BuildFolder
from kbuild.core.sources import Sources
from kbuild.graph import emit
from kbuild.graph.generate import generate
from kbuild.graph.jobs import Job
from kbuild.graph.request import Request

SPECS = Path(__file__).parent.parent / "specs"
TARGETS = ("cuda:sm_90", "wgpu", "cpu")
# The least of these is reported.
REPEATS = 3
ELEMENTS = 800
CONTENDED_SPEC = f"""\
name: contended
args:
  x: in f32[n]
  y: inout f32[{ELEMENTS}]
source: contended.okl
"""
CONTENDED_SOURCE = f"""\
@kernel void contended(const int n, const float *x, float *y) {{
  for (int i = 0; i < n; ++i; @tile(256, @outer, @inner)) {{
    float t;
    {" ".join(f"t = y[{k}]; y[{k}] = t + x[i];" for k in range(ELEMENTS))}
  }}
}}
"""


def measure(specs: Path, target: str) -> Sequence[float]:
    """The seconds for each variant."""
    seconds: list[float] = []
    compile_kernel = vars(emit)["compile_kernel"]

    def timed(*arguments: Any, **options: Any) -> object:
        times = []
        for _ in range(REPEATS):
            start = time.process_time()
            program = compile_kernel(*arguments, **options)
            times.append(time.process_time() - start)
        seconds.append(min(times))
        return program

    with tempfile.TemporaryDirectory() as path, mock.patch.object(emit, "compile_kernel", timed):
        folder = BuildFolder(Path(path))
        generate(Request(specs=(str(specs),), targets=(target,), compile=False), folder)
        for batch in (batch for kernel in folder.index.kernels.values() for batch in kernel.batches):
            job = json_records.read(Job, folder.job_path(batch))
            for work in (work for work in job.work if work.body.form != "native"):
                for choice in work.choices:
                    with chdir(folder.path / job.root), suppress(Unsupported):
                        emit.emit(work.signature, work.body, choice, job.target, Sources())
    return seconds


def main() -> None:
    with tempfile.TemporaryDirectory() as path:
        Path(path, "contended.yaml").write_text(CONTENDED_SPEC)
        Path(path, "contended.okl").write_text(CONTENDED_SOURCE)
        for name, specs in (("specs/", SPECS), (f"{ELEMENTS} contended elements", Path(path))):
            for target in TARGETS:
                seconds = measure(specs, target)
                mean_ms = 1e3 * sum(seconds) / len(seconds)
                print(f"{name:24} {target:11} {len(seconds):4} variants {mean_ms:8.2f} ms each", flush=True)


if __name__ == "__main__":
    main()
