"""Reads specs and finds all that is wrong with them. It runs no compiler and none of their code."""

from collections.abc import Iterable, Sequence
from contextlib import chdir
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from kbuild import backends
from kbuild.core.errors import Diagnostic, SourceError, SpecError, UsageError, did_you_mean
from kbuild.core.sources import Sources
from kbuild.graph.python_files import PythonFiles
from kbuild.graph.targets import parse_target
from kbuild.spec import variants
from kbuild.spec.context import Language
from kbuild.spec.kernel import Kernel
from kbuild.spec.project import Project, read_project


def _target_problem(target: str) -> str | None:
    try:
        parse_target(target)
    except UsageError as error:
        return str(error)
    return None


LANGUAGES = {
    name: Language(backend.source_suffix, not backend.is_host, _target_problem)
    for name, backend in backends.BACKENDS.items()
}


def read_specs(paths: Sequence[Path], patterns: Sequence[str], python: PythonFiles) -> Project:
    """The project, narrowed to the patterns. Bodies written in a spec are left for `check_bodies`."""
    project = read_project(paths, LANGUAGES)
    errors: list[Diagnostic] = []
    sound = []
    for kernel in project.kernels:
        try:
            variants.check_size(kernel)
            sound.append(kernel)
            python.check(kernel)
        except SpecError as error:
            errors += error.diagnostics
    if project.errors or errors:
        project.raise_errors(*errors, *check_bodies(sound))
    names = [kernel.name for kernel in sound]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise UsageError(
                f"no kernel matches '{pattern}'; {did_you_mean(pattern, names) or ', '.join(names)}"
            )
    wanted = [one for one in sound if any(fnmatchcase(one.name, pattern) for pattern in patterns or ["*"])]
    return replace(project, kernels=tuple(wanted))


def check_bodies(kernels: Iterable[Kernel]) -> list[Diagnostic]:
    """Type-checks each `elementwise` and `reduce` in each of its dtypes, and sees that variants remain."""
    errors: list[Diagnostic] = []
    for kernel in kernels:
        try:
            _check_body(kernel)
        except SpecError as error:
            errors += error.diagnostics
        except SourceError as error:
            span = error.diagnostic.span or kernel.span
            path = Path(kernel.root, span.file)
            span = replace(span, file=str(path)) if path.is_file() else kernel.span
            errors.append(replace(error.diagnostic, span=span))
    return errors


def _check_body(kernel: Kernel) -> None:
    from kbuild.graph.emit import type_check  # the compiler is slow to import, and a no-op build skips it

    is_empty = True
    for index, implementation in enumerate(kernel.implementations):
        by_case = {choice.case: choice for choice in variants.expand(kernel, [index], capped=False)}
        is_empty &= not by_case
        if implementation.body.is_declarative:
            with chdir(kernel.root):
                for choice in by_case.values():
                    type_check(kernel.signature, implementation.body, choice, Sources())
    if is_empty:
        span = kernel.spans.get("constraints", kernel.span)
        raise SpecError(Diagnostic(f"the constraints of '{kernel.name}' leave no variant", span))
