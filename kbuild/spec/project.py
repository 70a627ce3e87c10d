"""Finds spec files, and reads them with their projects' settings into kernels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from kbuild.core.errors import Diagnostic, SpecError, UsageError, did_you_mean
from kbuild.core.folder import MARKER
from kbuild.core.records import frozen
from kbuild.spec import limits
from kbuild.spec.arguments import read_signature, with_extra_leading_axes
from kbuild.spec.bodies import read_implementations
from kbuild.spec.context import Context, Language, Settings, TooManyErrors
from kbuild.spec.document import Node, read_documents
from kbuild.spec.gradients import read_gradients
from kbuild.spec.kernel import KernelSpec
from kbuild.spec.models import ANCHOR_PREFIXES, KernelModel, ProjectModel
from kbuild.spec.validate import validate
from kbuild.spec.workloads import read_testing

SUFFIXES = (".yaml", ".yml")
SETTINGS_NAMES = ("kbuild.yaml", "kbuild.yml")
# With a mistake in one of these, a type error in the body may be only its echo.
_TYPING_KEYS = ("args", "dtypes", "params", "specialize", "defines", "constraints", "elementwise", "reduce")


@frozen
class Project:
    kernels: tuple[KernelSpec, ...]
    targets: tuple[str, ...]
    """What the settings narrow the automatic choice to. Empty if they do not."""
    watched: tuple[Path, ...]
    """The files that were read, and the folders where one may appear."""
    errors: tuple[Diagnostic, ...]
    """`kernels` leaves out the kernels that these are about."""
    flawed: tuple[KernelSpec, ...] = ()
    """What could be read of those kernels. It serves only to find more mistakes."""
    names: tuple[str, ...] = ()
    """Of all that could be built, where `kernels` is narrowed."""

    def raise_errors(self, *more: Diagnostic) -> None:
        if errors := list(dict.fromkeys([*self.errors, *more])):
            errors.sort(key=_place)
            if len(errors) > limits.ERRORS:
                errors[limits.ERRORS :] = [Diagnostic(f"stopped after {limits.ERRORS} errors")]
            raise SpecError(*errors)


def _place(error: Diagnostic) -> tuple[str, int, int]:
    return (error.span.file, error.span.line, error.span.column) if error.span else ("", 0, 0)


def read_project(
    paths: Sequence[Path], languages: Mapping[str, Language], bases: Mapping[Path, Path] = {}
) -> Project:
    """A file in `bases` is read as though it lay in that folder."""
    reader = _Reader(languages)
    for path in paths:
        if os.path.isdir(path):  # noqa: PTH112 (Path raises on a long name)
            reader.read_folder(path, None)
        elif not os.path.isfile(path):  # noqa: PTH113
            reader.errors.append(Diagnostic(f"no such file or folder: {path}"))
        elif path.suffix.lower() in {".okl", *(language.suffix for language in languages.values())}:
            hint = f"`kbuild init {path}` drafts a spec for it"
            reader.errors.append(Diagnostic(f"{path} is source, and kbuild builds specs", hint=hint))
        elif path in bases:
            reader.read_file(path, Settings(bases[path], is_base=True))
        elif path.name not in SETTINGS_NAMES:
            reader.read_file(path, reader.settings_in(path.parent) or Settings(path.parent))
    if not reader.kernels and not reader.errors:
        raise UsageError(f"no kernel is specified in {', '.join(map(str, paths))}; `kbuild init` writes one")
    narrowed = all(reader.targets_by_kernel)
    targets = dict.fromkeys(target for targets in reader.targets_by_kernel for target in targets if narrowed)
    kernels, watched = tuple(reader.kernels), tuple(reader.watched)
    return Project(kernels, tuple(targets), watched, tuple(reader.errors), tuple(reader.flawed))


class _Reader:
    def __init__(self, languages: Mapping[str, Language]) -> None:
        self.languages = languages
        self.errors: list[Diagnostic] = []
        self.kernels: list[KernelSpec] = []
        self.flawed: list[KernelSpec] = []
        # By lower-case name: two that differ only in case would share files on some file systems.
        self.names: dict[str, KernelSpec] = {}
        self.targets_by_kernel: list[tuple[str, ...]] = []
        self.watched: list[Path] = []
        self.seen: set[str] = set()

    @property
    def has_seen_enough(self) -> bool:
        return len(self.errors) > limits.ERRORS

    def is_new(self, path: Path) -> bool:
        """Links and overlapping arguments may reach one file or folder twice."""
        if (real := os.path.realpath(path)) in self.seen:
            return False
        self.seen.add(real)
        self.watched.append(path)
        return True

    def read_folder(self, folder: Path, inherited: Settings | None) -> None:
        if not self.is_new(folder):
            return
        try:
            paths = sorted(folder.iterdir())
        except OSError as error:
            self.errors.append(Diagnostic(f"cannot read {folder}: {error.strerror}"))
            return
        settings = self.settings_in(folder) or inherited or Settings(folder)
        for path in paths:
            if path.name.startswith(".") or path.name in SETTINGS_NAMES:
                continue
            if not path.is_dir():
                if path.suffix.lower() in SUFFIXES and not path.is_fifo():
                    self.read_file(path, settings)
            elif not any(os.path.lexists(path / name) for name in (MARKER, "pyvenv.cfg")):
                self.read_folder(path, settings)

    def settings_in(self, folder: Path) -> Settings | None:
        paths = [folder / name for name in SETTINGS_NAMES if (folder / name).is_file()]
        if not paths:
            return None
        self.watched.append(paths[0])
        errors: list[Diagnostic] = []
        nodes = [node for path in paths for node in read_documents(path, errors)]
        if len(nodes) > 1:
            errors.append(Diagnostic("the folder's settings are given twice", nodes[1].span))
        settings = Settings(folder)
        if nodes:
            with suppress(TooManyErrors):
                settings = _read_settings(Context(nodes[0], settings, self.languages, errors))
        self.note(errors)
        return settings

    def note(self, errors: list[Diagnostic]) -> None:
        self.errors = list(dict.fromkeys([*self.errors, *errors]))

    def read_file(self, path: Path, settings: Settings) -> None:
        if not self.is_new(path) or self.has_seen_enough:
            return
        for document in read_documents(path, self.errors):
            for node in self.kernel_nodes(document):
                if self.has_seen_enough:
                    return
                # Its own list, so that a mistake in a shared default counts against each kernel taking it.
                context = Context(_with_defaults(node, settings), settings, self.languages, [])
                with suppress(TooManyErrors):
                    if kernel := _read_kernel(path, context):
                        self.add(kernel, context)
                self.note(context.errors)

    def kernel_nodes(self, document: Node) -> Iterator[Node]:
        if not isinstance(document.value, dict) or "kernels" not in document.value:
            yield document
            return
        for key in map(str, document.keys):
            if key != "kernels" and not key.startswith(ANCHOR_PREFIXES) and not self.has_seen_enough:
                hint = did_you_mean(key, ["kernels"]) or "a key that only holds anchors starts with 'x-'"
                self.errors.append(
                    Diagnostic(f"unknown key '{key}' beside `kernels`", document.keys[key], hint)
                )
        kernels = document.children["kernels"]
        if not kernels.children:
            self.errors.append(Diagnostic("`kernels` holds a list of kernels", kernels.span))
        for name, node in kernels.children.items():
            if isinstance(name, str) and isinstance(node.value, dict):
                span, node = kernels.keys[name], node.copy()
                node.set_default(
                    "name", Node({"name": name}, span, {"name": Node(name, span)}, {"name": span})
                )
            yield node

    def add(self, kernel: KernelSpec, context: Context) -> None:
        first = self.names.setdefault(kernel.name.lower(), kernel) if context.is_sound("name") else kernel
        if first is not kernel:
            hint = f"'{first.name}' stands at {first.span.file}:{first.span.line}"
            context.at("name").error(f"duplicate kernel name '{kernel.name}'", hint)
        if context.errors:
            self.flawed.append(
                kernel if context.is_sound(*_TYPING_KEYS) else replace(kernel, implementations=())
            )
        else:
            self.kernels.append(kernel)
            self.targets_by_kernel.append(context.settings.targets)


def _read_settings(context: Context) -> Settings:
    if (model := validate(ProjectModel, context)) is None:
        return context.settings
    for index, target in enumerate(model.targets):
        context.at("targets", index).check_target(target)
    for backend in model.flags:
        context.check_backend(backend, context.node.key_span("flags", backend))
    defaults = context.node.children.get("defaults") if model.defaults else None
    if defaults and defaults.size > limits.DEFAULT_VALUES:
        context.key_error(
            "defaults", f"the defaults hold more than the limit of {limits.DEFAULT_VALUES:,} values"
        )
        defaults = None
    folders = enumerate(model.include_dirs)
    return replace(
        context.settings,
        targets=tuple(model.targets),
        include_dirs=tuple(context.at("include_dirs", i).path(text, folder=True) for i, text in folders),
        flags={backend: tuple(flags) for backend, flags in model.flags.items()},
        defaults=defaults,
    )


def _with_defaults(node: Node, settings: Settings) -> Node:
    if settings.defaults is None or not isinstance(node.value, dict):
        return node
    node = node.copy()
    for key in settings.defaults.children:
        node.set_default(key, settings.defaults)
    return node


def _read_kernel(path: Path, context: Context) -> KernelSpec | None:
    """With mistakes in `context.errors`, the kernel is what could be read of it."""
    if (model := validate(KernelModel, context)) is None:
        return None
    signature = read_signature(model, context)
    implementations = read_implementations(model, signature, context)
    in_place = all(
        found.body.formula and found.body.formula.form == "elementwise" for found in implementations
    )
    formulas = (found.body.formula for found in implementations)
    if any(formula and formula.form != "compute" for formula in formulas):
        signature = with_extra_leading_axes(signature)
    takes_views = model.views is not False and any(found.body.formula for found in implementations)
    spans = {str(key): node.span for key, node in context.node.children.items()}
    return KernelSpec(
        signature=replace(
            signature, in_place=in_place, takes_views=takes_views, backward=model.backward or ""
        ),
        root=str(context.settings.root),
        file=context.relative(path),
        spans=dict.fromkeys(("name", "reference", "inputs"), context.node.span) | spans,
        specialize={name: tuple(values) for name, values in model.specialize.items()},
        implementations=tuple(implementations),
        testing=read_testing(model, signature, context),
        max_variants=model.max_variants,
        gradients=read_gradients(model, signature, implementations, context),
    )
