"""Finds spec files, and reads them with their projects' settings into kernels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kbuild.core.errors import Diagnostic, SpecError, UsageError, did_you_mean
from kbuild.core.folder import MARKER
from kbuild.spec.arguments import read_signature
from kbuild.spec.bodies import read_implementations
from kbuild.spec.context import Context, Language, Settings
from kbuild.spec.document import Node, read_documents
from kbuild.spec.kernel import Kernel
from kbuild.spec.models import KernelModel, ProjectModel
from kbuild.spec.validate import ANCHOR_PREFIXES, validate
from kbuild.spec.workloads import read_testing

SUFFIXES = (".yaml", ".yml")
SETTINGS_NAMES = ("kbuild.yaml", "kbuild.yml")


@dataclass(frozen=True)
class Project:
    kernels: tuple[Kernel, ...]
    targets: tuple[str, ...]
    """What the settings narrow the automatic choice to. Empty if they do not."""
    watched: tuple[Path, ...]
    """The files that were read, and the folders where one may appear."""
    errors: tuple[Diagnostic, ...]
    """`kernels` leaves out the kernels that these are about."""

    def raise_errors(self, *more: Diagnostic) -> None:
        if errors := list(dict.fromkeys([*self.errors, *more])):
            errors.sort(key=lambda error: (error.span.file, error.span.line) if error.span else ("", 0))
            raise SpecError(*errors)


def read_project(paths: Sequence[Path], languages: Mapping[str, Language]) -> Project:
    reader = _Reader(languages)
    for path in paths:
        if path.is_dir():
            reader.read_folder(path, None)
        elif not path.is_file():
            raise UsageError(f"no such file or folder: {path}")
        elif path.name not in SETTINGS_NAMES:
            reader.read_file(path, reader.settings_in(path.parent) or Settings(path.parent))
    if not reader.kernels and not reader.errors:
        raise UsageError(f"no kernel is specified in {', '.join(map(str, paths))}; `kbuild init` writes one")
    narrowed = all(reader.targets_by_kernel)
    targets = dict.fromkeys(target for targets in reader.targets_by_kernel for target in targets if narrowed)
    return Project(
        tuple(reader.kernels.values()), tuple(targets), tuple(reader.watched), tuple(reader.errors)
    )


class _Reader:
    def __init__(self, languages: Mapping[str, Language]) -> None:
        self.languages = languages
        self.errors: list[Diagnostic] = []
        self.kernels: dict[str, Kernel] = {}
        self.targets_by_kernel: list[tuple[str, ...]] = []
        self.watched: list[Path] = []
        self.seen: set[Path] = set()

    def is_new(self, path: Path) -> bool:
        """Links and overlapping arguments may reach one file or folder twice."""
        if (real := path.resolve()) in self.seen:
            return False
        self.seen.add(real)
        self.watched.append(path)
        return True

    def read_folder(self, folder: Path, inherited: Settings | None) -> None:
        if not self.is_new(folder):
            return
        settings = self.settings_in(folder) or inherited or Settings(folder)
        for path in sorted(folder.iterdir()):
            if path.name.startswith(".") or path.name in SETTINGS_NAMES:
                continue
            if not path.is_dir():
                if path.suffix.lower() in SUFFIXES:
                    self.read_file(path, settings)
            elif not any(os.path.lexists(path / name) for name in (MARKER, "pyvenv.cfg")):
                self.read_folder(path, settings)

    def settings_in(self, folder: Path) -> Settings | None:
        paths = [folder / name for name in SETTINGS_NAMES if (folder / name).is_file()]
        if not paths:
            return None
        self.watched.append(paths[0])
        nodes = [node for path in paths for node in read_documents(path, self.errors)]
        if len(nodes) > 1:
            self.errors.append(Diagnostic("the folder's settings are given twice", nodes[1].span))
        settings = Settings(folder)
        if not nodes or (model := validate(ProjectModel, nodes[0], self.errors)) is None:
            return settings
        context = Context(nodes[0], settings, self.languages, self.errors)
        for index, target in enumerate(model.targets):
            context.at("targets", index).check_target(target)
        for backend in model.flags:
            context.check_backend(backend, nodes[0].key_span("flags", backend))
        folders = enumerate(model.include_dirs)
        return Settings(
            root=folder,
            targets=tuple(model.targets),
            include_dirs=tuple(context.at("include_dirs", i).path(text, folder=True) for i, text in folders),
            flags={backend: tuple(flags) for backend, flags in model.flags.items()},
            defaults=nodes[0].children.get("defaults"),
        )

    def read_file(self, path: Path, settings: Settings) -> None:
        if not self.is_new(path):
            return
        for document in read_documents(path, self.errors):
            for node in self.kernel_nodes(document):
                context = Context(_with_defaults(node, settings), settings, self.languages, self.errors)
                if (kernel := _read_kernel(path, context)) is not None:
                    self.add(kernel, context)

    def kernel_nodes(self, document: Node) -> Iterator[Node]:
        if not isinstance(document.value, dict) or "kernels" not in document.value:
            yield document
            return
        for key in map(str, document.keys):
            if key != "kernels" and not key.startswith(ANCHOR_PREFIXES):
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

    def add(self, kernel: Kernel, context: Context) -> None:
        if (first := self.kernels.setdefault(kernel.name.lower(), kernel)) is not kernel:
            hint = f"'{first.name}' stands at {first.span.file}:{first.span.line}"
            context.at("name").error(f"duplicate kernel name '{kernel.name}'", hint)
        self.targets_by_kernel.append(context.settings.targets)


def _with_defaults(node: Node, settings: Settings) -> Node:
    if settings.defaults is None or not isinstance(node.value, dict):
        return node
    node = node.copy()
    for key in settings.defaults.children:
        node.set_default(key, settings.defaults)
    return node


def _read_kernel(path: Path, outer: Context) -> Kernel | None:
    # Its own list, so that a mistake in a shared default counts against every kernel that takes it.
    context = replace(outer, errors=[])
    try:
        if (model := validate(KernelModel, context.node, context.errors)) is None:
            return None
        signature = read_signature(model, context)
        if len(signature.args) < len(model.args):
            return None
        implementations = read_implementations(model, signature, context)
        in_place = all(found.body.form == "elementwise" for found in implementations)
        kernel = Kernel(
            signature=replace(signature, in_place=in_place),
            root=str(context.settings.root),
            file=context.relative(path),
            spans={str(key): node.span for key, node in context.node.children.items()},
            specialize={name: tuple(values) for name, values in model.specialize.items()},
            implementations=tuple(implementations),
            testing=read_testing(model, signature, context),
            max_variants=model.max_variants,
        )
        return None if context.errors else kernel
    finally:
        outer.errors.extend(context.errors)
