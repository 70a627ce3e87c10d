"""`kbuild.build`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.core.remote_cache import Remote
from kbuild.driver import building, spec_texts
from kbuild.driver.finish import BuildResult
from kbuild.graph.request import Request
from kbuild.report import summary
from kbuild.report.console import Console


def build(
    *specs: spec_texts.Spec | list[spec_texts.Spec],
    build_dir: str | os.PathLike[str] | None = None,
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
    cache: str | os.PathLike[str] | None = None,
    cache_read_only: bool = False,
) -> BuildResult:
    """Does what `kbuild SPECS...` does. A bad spec raises `SpecError`; a failed variant is in the result.

    A spec is a path, YAML text or a dict. The folder is `build`, or a temporary one if no spec is a path.
    """
    every = [one for spec in specs for one in (spec if isinstance(spec, list | tuple) else [spec])]
    read = [(spec, spec_texts.text_of(spec)) for spec in (every if specs else ["specs"])]
    texts = [text for _, text in read if text is not None]
    options = ProbeOptions(budget_seconds, caches, timeout_seconds, strict, exhaustive)
    request = Request(
        specs=tuple(os.fspath(spec) for spec, text in read if text is None and not isinstance(spec, Mapping)),
        targets=(targets,) if isinstance(targets, str) else tuple(targets),
        kernels=(kernels,) if isinstance(kernels, str) else tuple(kernels),
        compile=compile,
        probe=options if compile and probe else None,
        sanitize=sanitize,
        texts_from=str(Path.cwd()) * bool(texts),
    )
    if build_dir is None:
        build_dir = "build" if request.specs else spec_texts.own_folder(repr(request), *texts)
    console = Console(is_quiet=quiet)
    folder, listen = BuildFolder(Path(build_dir)), summary.narrator(console)
    if texts:
        request = replace(request, specs=(*request.specs, *spec_texts.write(texts, folder)))
    remote = Remote(os.fspath(cache), cache_read_only) if cache else None
    result = building.build(
        request, folder, listen, jobs=jobs, scheduler=scheduler, is_quiet=quiet, remote=remote
    )
    summary.conclude(console, result)
    return result
