"""Reads specs and finds all that is wrong with them. It runs no compiler and none of their code."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from kbuild import backends
from kbuild.core import lockfile
from kbuild.core.errors import Diagnostic, SourceError, Span, SpecError, Unsupported, UsageError, did_you_mean
from kbuild.core.formula import Snippet
from kbuild.graph.locking import read_locks, sampled_if_large
from kbuild.graph.python_files import PythonFiles
from kbuild.graph.targets import parse_target
from kbuild.spec import limits, variants
from kbuild.spec.context import Language
from kbuild.spec.gradients import check_backward
from kbuild.spec.kernel import Body, Choice, KernelSpec
from kbuild.spec.project import Project, read_project

# Types hardly depend on a constant's value. A mistake that only a later one shows fails that variant.
SPECIALISATIONS_CHECKED = 4
EXPANDED_WHEN_REFUSING = 5_000
_DERIVED_SUFFIXES = ("_backward", "_saving", "_saving_backward")
_PYTHON_HABIT = re.compile(r"\*\*|\b(?:np|numpy|math|torch|jnp)\.")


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


def read_specs(
    paths: Sequence[Path],
    patterns: Sequence[str],
    python: PythonFiles,
    bases: Mapping[Path, Path] = {},
    *,
    is_searched: bool = False,
) -> Project:
    """The project, narrowed to the patterns. Bodies written in a spec are left for `check_bodies`."""
    project = read_project(paths, LANGUAGES, bases)
    locks = read_locks(project.kernels)
    locked = {one.kernel for own in locks.values() for one in own}
    kernels = (sampled_if_large(one) if is_searched or one.name in locked else one for one in project.kernels)
    present = (folder / lockfile.NAME for folder in locks if (folder / lockfile.NAME).is_file())
    project = replace(project, kernels=tuple(kernels), watched=(*project.watched, *present))
    wanted, errors = _wanted(project.kernels, patterns), list(_check_pairs(project))
    wanted_ids = set(map(id, wanted))
    sizes: list[tuple[KernelSpec, int]] = []
    for kernel in (*project.kernels, *project.flawed):
        errors += python.check(kernel)
        try:
            sizes.append((kernel, variants.count(kernel)))
        except SpecError as error:
            errors += error.diagnostics if not patterns or id(kernel) in wanted_ids else ()
    errors += _check_total([(kernel, size) for kernel, size in sizes if id(kernel) in wanted_ids])
    if project.errors or errors:
        project.raise_errors(*errors, *check_bodies(_quick_to_check(sizes)))
    wanted = _with_gradients(wanted, project)
    names = list(dict.fromkeys(kernel.name for kernel in (*project.kernels, *wanted)))
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            hint = did_you_mean(pattern, names) or f"the kernels are {', '.join(names)}"
            raise UsageError(f"no kernel matches '{pattern}'; {hint}")
    chosen = {one.name for one in wanted}
    others = (one for one in project.kernels if one.name not in chosen and _is_derived_from(one))
    derived = (one.name + end for one in others for end in _DERIVED_SUFFIXES)
    return replace(project, kernels=tuple(wanted), names=(*names, *derived))


def _wanted(kernels: Sequence[KernelSpec], patterns: Sequence[str]) -> list[KernelSpec]:
    """A kernel and its backward kernel are built together."""

    def names(kernel: KernelSpec) -> list[str]:
        derived = [kernel.name + suffix for suffix in _DERIVED_SUFFIXES if _is_derived_from(kernel)]
        return [kernel.name, *derived, *filter(None, [kernel.signature.backward])]

    def matches(name: str) -> bool:
        return any(fnmatchcase(name, own) for own in patterns or ["*"])

    chosen, count = {name for kernel in kernels for name in names(kernel) if matches(name)}, 0
    while count < (count := len(chosen)):
        chosen.update(*(names(one) for one in kernels if not chosen.isdisjoint(names(one))))
    return [one for one in kernels if one.name in chosen]


def _is_derived_from(kernel: KernelSpec) -> bool:
    return bool(kernel.gradients and not kernel.signature.backward)


def _check_pairs(project: Project) -> Iterator[Diagnostic]:
    kernels = {one.name: one for one in project.kernels}
    flawed, lower = {one.name for one in project.flawed}, {name.lower(): one for name, one in kernels.items()}
    for kernel in project.kernels:
        if kernel.signature.backward and kernel.signature.backward not in flawed:
            yield from check_backward(kernel, kernels)
        for suffix in _DERIVED_SUFFIXES if _is_derived_from(kernel) else ():
            if other := lower.get(f"{kernel.name}{suffix}".lower()):
                message = f"`gradients` needs the name '{other.name}', which another kernel has"
                yield Diagnostic(
                    message, kernel.spans["gradients"], f"rename it, or use it: `backward: {other.name}`"
                )


def _with_gradients(kernels: Sequence[KernelSpec], project: Project) -> list[KernelSpec]:
    found, errors = [], list[Diagnostic]()
    for kernel in kernels:
        forwards = {one.name: "" for one in kernels if one.signature.backward == kernel.name}
        # A backward kernel's own reference overrules differences, as a straight-through estimator's must.
        if forwards and not kernel.testing.reference:
            kernel = replace(kernel, testing=replace(kernel.testing, forwards=forwards))
        if not _is_derived_from(kernel):
            found.append(kernel)
            continue
        from kbuild.graph.gradients import with_derived_kernels  # the compiler is slow to import

        try:
            found += with_derived_kernels(kernel)
        except SpecError as error:
            errors += error.diagnostics
    if errors:
        project.raise_errors(*errors, *check_bodies(found))
    return found


def _check_total(sizes: Sequence[tuple[KernelSpec, int]]) -> Iterator[Diagnostic]:
    if (total := sum(size for _, size in sizes)) > limits.VARIANTS:
        largest, size = max(sizes, key=lambda pair: pair[1])
        message = f"the kernels have {total:,} variants together, and the limit is {limits.VARIANTS:,}"
        hint = f"this one has the most, {size:,}; sample with `max_variants`, or build some kernels with -k"
        yield Diagnostic(message, largest.span, hint)


def _quick_to_check(sizes: Sequence[tuple[KernelSpec, int]]) -> Iterator[KernelSpec]:
    """A run that is refused anyway looks for more mistakes only while that takes no time."""
    left = EXPANDED_WHEN_REFUSING
    for kernel, size in sorted(sizes, key=lambda pair: pair[1])[: limits.ERRORS]:
        if 0 < size <= left:
            left -= size
            yield kernel


def check_bodies(kernels: Iterable[KernelSpec]) -> list[Diagnostic]:
    """Type-checks each declarative body in each of its dtypes, and sees that variants remain."""
    errors: list[Diagnostic] = []
    for kernel in kernels:
        try:
            by_body = [variants.expand(kernel, [i], capped=False) for i in range(len(kernel.implementations))]
        except SpecError as error:
            errors += error.diagnostics
            continue
        if not any(by_body):
            message = f"the constraints of '{kernel.name}' leave no variant"
            errors.append(Diagnostic(message, kernel.spans.get("constraints", kernel.span), "loosen them"))
        for implementation, choices in zip(kernel.implementations, by_body, strict=True):
            if implementation.body.formula:
                errors += _type_errors(kernel, implementation.body, choices)
    return errors


def _type_errors(kernel: KernelSpec, body: Body, choices: Sequence[Choice]) -> Iterator[Diagnostic]:
    """One error for each place, however many dtypes meet it."""
    from kbuild.graph.declarative import case_of, program_of  # slow to import, and a no-op build skips it

    by_dtypes: dict[object, dict[object, Choice]] = {}
    for choice in choices:
        by_dtypes.setdefault(tuple(choice.dtypes.values()), {}).setdefault(choice.case, choice)
    found: dict[Span | None, Diagnostic] = {}
    for choice in (one for own in by_dtypes.values() for one in list(own.values())[:SPECIALISATIONS_CHECKED]):
        try:
            with chdir(kernel.root):
                program_of(kernel.signature, body, case_of(body, choice))
        except SourceError as error:
            diagnostic = _in_the_spec(kernel, body, error.diagnostic)
            found.setdefault(diagnostic.span, diagnostic)
        except Unsupported:
            continue  # each target says so for itself
    yield from found.values()


def _in_the_spec(kernel: KernelSpec, body: Body, diagnostic: Diagnostic) -> Diagnostic:
    """An error in the frame around a body is shown at that body."""
    snippets = body.formula.snippets if body.formula else []
    span = diagnostic.span
    if span is None or not any(_holds(snippet, span) for snippet in snippets):
        span = snippets[-1].span
    hint = diagnostic.hint
    if any(_holds(snippet, span) and _PYTHON_HABIT.search(snippet.text) for snippet in snippets):
        hint = hint or "a body is C, not Python: write pow(x, 2), fmax(x, 0) or exp(x)"
    return replace(diagnostic, span=replace(span, file=str(Path(kernel.root, span.file))), hint=hint)


def _holds(snippet: Snippet, span: Span) -> bool:
    lines_down = span.line - snippet.span.line
    return span.file == snippet.span.file and 0 <= lines_down <= snippet.text.count("\n")
