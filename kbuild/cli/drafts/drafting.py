"""Writes the specs of one source file."""

import json
import re
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from kbuild import backends
from kbuild.cli.drafts import shaders
from kbuild.cli.drafts.found import C_FAMILY, Finder, FoundKernel, Refused, Request
from kbuild.cli.drafts.guessing import Draft, draft_of
from kbuild.cli.drafts.options import Options, way_to
from kbuild.core import files, templates
from kbuild.core.errors import CompileError, UsageError


def _with_front_end(request: Request) -> Iterable[FoundKernel | Refused]:
    from kbuild.cli.drafts import c_family  # with clang and pydantic, which nothing else here needs

    return c_family.find_kernels(request)


def _with_portable_compiler(request: Request) -> Iterable[FoundKernel | Refused]:
    from kbuild.cli.drafts import okl_kernels

    return okl_kernels.find_kernels(request)


FINDERS: dict[str, Finder] = {
    **dict.fromkeys(C_FAMILY, _with_front_end),
    ".okl": _with_portable_compiler,
    ".wgsl": shaders.find_kernels,
}
# Names that say nothing in a profiler, so the file's is taken instead.
_BLAND_NAMES = ("main", "kernel")
_PLAIN_YAML = re.compile(
    r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)[A-Za-z_./][\w./-]*|0|-?[1-9][0-9]{0,17}"
)


class Names:
    """Gives each kernel of a run a name of its own, whatever the case, so that the drafts build together."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wanted: str, stem: str) -> str:
        name = stem if wanted in _BLAND_NAMES else wanted
        name = f"{stem}_{name}" if name.lower() in self._taken and name != stem else name
        numbered = (f"{name[:60]}_{number}" for number in range(2, len(self._taken) + 3))
        name = next(one for one in (name[:64], *numbered) if one.lower() not in self._taken)
        self._taken.add(name.lower())
        return name


def draft_file(source: Path, folder: Path, options: Options, names: Names) -> tuple[str, list[Refused]]:
    """A document for each kernel that can be drafted, and the others. One with no name is the whole file."""
    if (find_kernels := FINDERS.get(source.suffix.lower())) is None:
        raise UsageError(f"cannot draft a spec from {source}; it reads {', '.join(FINDERS)} files")
    try:
        found = list(find_kernels(options.request(source))) or [Refused("", f"{source} defines no kernel")]
    except (CompileError, UsageError) as error:
        return "", [Refused("", str(error))]
    stem = re.sub(r"^(?=\d)|\W", "_", source.stem, flags=re.ASCII)
    documents, refused = [], [one for one in found if isinstance(one, Refused)]
    for kernel in (one for one in found if isinstance(one, FoundKernel)):
        draft = draft_of(kernel, names.take(kernel.name, stem))
        if mistake := _mistake_in(draft, source, options):
            refused.append(Refused(kernel.name, f"no spec can describe it: {mistake}"))
        else:
            documents.append(_document(draft, source, folder, options))
    return "---\n".join(documents), refused


def _document(draft: Draft, source: Path, folder: Path, options: Options) -> str:
    way, backend = _yaml(way_to(source, folder)), C_FAMILY.get(source.suffix.lower())
    is_header = backend is not None and backends.get(backend).source_suffix != source.suffix.lower()
    expected = [way_to(Path(one), folder) for one in draft.kernel.expected_headers]
    guessed = {_yaml(name): _yaml(text) for name, text in draft.kernel.guessed_defines.items()}
    return templates.render(
        "draft.yaml.j2",
        draft=replace(draft, kernel=replace(draft.kernel, guessed_defines=guessed)),
        source=f"{{{backend}: {way}}}" if is_header else way,
        include_dirs=[_yaml(way_to(one, folder)) for one in options.include_dirs],
        include=list(map(_yaml, (*options.headers_from(folder), *expected))),
        defines={_yaml(name): _yaml(text) for name, text in options.defines.items()},
    )


def _mistake_in(draft: Draft, source: Path, options: Options) -> str | None:
    """One spec that is refused would stop the build of all the others."""
    from kbuild.graph.check import LANGUAGES  # with pydantic, which a new project has no need of
    from kbuild.spec.project import read_project

    with tempfile.TemporaryDirectory(prefix="kbuild-") as name:
        path = Path(name).resolve() / "draft.yaml"
        files.write(path, _document(draft, source, path.parent, options))
        return next((error.message for error in read_project([path], LANGUAGES).errors), None)


def _yaml(text: str) -> str:
    return text if _PLAIN_YAML.fullmatch(text) else json.dumps(text, ensure_ascii=False)
