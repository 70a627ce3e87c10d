"""`kbuild.build`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.driver import building
from kbuild.driver.finish import BuildResult
from kbuild.graph.request import Request
from kbuild.report import summary
from kbuild.report.console import Console


def build(
    *specs: str | os.PathLike[str],
    build_dir: str | os.PathLike[str] = "build",
    targets: str | Sequence[str] = (),
    kernels: str | Sequence[str] = (),
    compile: bool = True,
    probe: bool = True,
    jobs: int | None = None,
    budget_seconds: float | None = None,
    caches: Literal["cold", "warm"] = "cold",
    timeout_seconds: float = ProbeOptions.timeout_seconds,
    quiet: bool = True,
    scheduler: str | None = None,
    sanitize: bool = False,
    strict: bool = False,
    exhaustive: bool = False,
) -> BuildResult:
    """Does what `kbuild SPECS...` does. A bad spec raises `SpecError`; a failed variant is in the result."""
    options = ProbeOptions(budget_seconds, caches, timeout_seconds, strict, exhaustive)
    request = Request(
        specs=tuple(os.fspath(spec) for spec in specs) or ("specs",),
        targets=(targets,) if isinstance(targets, str) else tuple(targets),
        kernels=(kernels,) if isinstance(kernels, str) else tuple(kernels),
        compile=compile,
        probe=options if compile and probe else None,
        sanitize=sanitize,
    )
    console = Console(is_quiet=quiet)
    folder, listen = BuildFolder(Path(build_dir)), summary.narrator(console)
    result = building.build(request, folder, listen, jobs=jobs, scheduler=scheduler, is_quiet=quiet)
    summary.conclude(console, result)
    return result
