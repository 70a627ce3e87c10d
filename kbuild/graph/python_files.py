"""Finds the Python files that a spec's `reference` and `inputs` need, without running any."""

import ast
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from kbuild.core import files
from kbuild.core.errors import Diagnostic, Span, SpecError, did_you_mean
from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeSpec, PythonFunction
from kbuild.spec.kernel import KernelSpec

# Parsing takes about a second for each MiB.
MAX_PYTHON_BYTES = 1 << 20


class PythonFiles:
    def __init__(self) -> None:
        self._parsed: dict[Path, tuple[bytes, ast.Module]] = {}
        self._names: dict[Path, set[str]] = {}
        self._copies: dict[Path, str] = {}

    @property
    def read(self) -> list[Path]:
        return list(self._parsed)

    def _parse(self, path: Path) -> ast.Module:
        if path not in self._parsed:
            try:
                with path.open("rb") as file:
                    data = file.read(MAX_PYTHON_BYTES + 1)
                if len(data) > MAX_PYTHON_BYTES:
                    message = f"the file is larger than the limit of {MAX_PYTHON_BYTES >> 20} MiB"
                    raise SpecError(Diagnostic(message, Span(str(path), 1, 1)))
                with warnings.catch_warnings(action="ignore"):  # running the file shows them
                    self._parsed[path] = data, ast.parse(data)
            except OSError as error:
                raise SpecError(Diagnostic(f"cannot read {path}: {error.strerror}")) from None
            except SyntaxError as error:
                raise SpecError(
                    Diagnostic(error.msg, Span(str(path), error.lineno or 1, error.offset or 1))
                ) from None
            except (ValueError, RecursionError, MemoryError) as error:
                raise SpecError(Diagnostic(f"this is not Python: {error}", Span(str(path), 1, 1))) from None
        return self._parsed[path][1]

    def check(self, kernel: KernelSpec) -> Iterator[Diagnostic]:
        for key, function in (("reference", kernel.testing.reference), ("inputs", kernel.testing.inputs)):
            if function is None:
                continue
            path = Path(kernel.root, function.path)
            try:
                names = self._names_in(path)
            except SpecError as error:
                yield from error.diagnostics
                continue
            if not names & {function.name, "*"}:
                hint = did_you_mean(function.name, sorted(names)) or f"add `def {function.name}(...)` to it"
                yield Diagnostic(f"{function.path} defines no '{function.name}'", kernel.spans[key], hint)

    def _names_in(self, path: Path) -> set[str]:
        if path not in self._names:
            self._with_imports(path)
            self._names[path] = set(_bound_names(self._parse(path)))
        return self._names[path]

    def _with_imports(self, path: Path) -> list[Path]:
        """The file, and the modules and packages beside it that it imports."""
        found = [path]
        for file in found:
            for name in _imported_names(self._parse(file)):
                beside = [path.parent / f"{name}.py", *sorted((path.parent / name).rglob("*.py"))]
                found.extend(module for module in beside if module.is_file() and module not in found)
        return found

    def copy(self, kernel: KernelSpec, folder: BuildFolder) -> ProbeSpec:
        """The kernel's testing, pointed at copies in the build folder."""

        def copied(function: PythonFunction | None) -> PythonFunction | None:
            return function and replace(function, path=self._copy(Path(kernel.root, function.path), folder))

        return replace(
            kernel.testing, reference=copied(kernel.testing.reference), inputs=copied(kernel.testing.inputs)
        )

    def _copy(self, path: Path, folder: BuildFolder) -> str:
        if path not in self._copies:
            contents = {
                str(file.relative_to(path.parent)): self._parsed[file][0] for file in self._with_imports(path)
            }
            place = f"python/{files.digest(*contents, *contents.values())[:16]}"
            for name, data in contents.items():
                files.write_if_changed(folder.path / place / name, data)
            self._copies[path] = f"{place}/{path.name}"
        return self._copies[path]


def _bound_names(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.alias):
            yield node.asname or node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _imported_names(module: ast.Module) -> Iterator[str]:
    for node in ast.walk(module):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]
