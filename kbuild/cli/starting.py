"""`kbuild init` and `kbuild schema`."""

import json
import os
import re
import shlex
from argparse import Namespace
from pathlib import Path

from kbuild.cli.drafts import c_family, shaders
from kbuild.cli.drafts.guessing import draft_of
from kbuild.core import files, json_records, templates
from kbuild.core.errors import CompileError, UsageError
from kbuild.core.sources import Sources
from kbuild.report.console import Console

SPECS = "specs"
_FINDERS = {
    **dict.fromkeys((".cu", ".hip", ".cl", ".okl"), c_family.find_kernels),
    ".wgsl": shaders.find_kernels,
}
# Names that say nothing in a profiler, so the file's is taken instead.
_BLAND_NAMES = ("main", "kernel")


def init(arguments: Namespace, console: Console) -> int:
    named = [path for path in arguments.paths if path.suffix.lower() in _FINDERS or path.is_file()]
    folders = [path for path in arguments.paths if path not in named]
    if len(folders) > 1:
        raise UsageError(f"`kbuild init` takes one folder, and {folders[0]} and {folders[1]} are two")
    folder = _specs_folder(folders[0]) if folders else None
    if sources := [*named, *arguments.sources]:
        paths = [(folder or source.parent) / f"{source.stem}.yaml" for source in sources]
        if len(set(paths)) < len(paths):
            raise UsageError("two of these files would give specs of one name; draft them one at a time")
        wanted = {path: _draft(source, path.parent) for path, source in zip(paths, sources, strict=True)}
        advice, built = "Check the guesses in it, then build it:", paths
    else:
        built = [folder or Path(SPECS)]
        starters = sorted(path for path in (templates.TEMPLATES_DIR / "init").iterdir() if path.is_file())
        wanted = {built[0] / path.name: path.read_text(encoding="utf-8") for path in starters}
        advice = "Build, check and tune it:"
    if taken := [str(path) for path in wanted if os.path.lexists(path)]:
        raise UsageError(f"nothing was written, since `kbuild init` never overwrites: {', '.join(taken)}")
    for path, text in wanted.items():
        files.write(path, text)
    command = shlex.join(["kbuild", *map(str, built)])
    lines = [*(f"wrote {path}" for path in wanted), "", advice, f"  {command}"]
    console.answer({"exit_status": 0, "written": list(map(str, wanted))}, "\n".join(lines))
    return 0


def _specs_folder(project: Path) -> Path:
    return project if project.resolve().name == SPECS else project / SPECS


def _draft(source: Path, folder: Path) -> str:
    """One document for each of the file's kernels."""
    if (find_kernels := _FINDERS.get(source.suffix.lower())) is None:
        raise UsageError(f"cannot draft a spec from {source}; it reads {', '.join(_FINDERS)} files")
    try:
        kernels = list(find_kernels(str(source), Sources().read(str(source))))
    except CompileError as error:
        raise UsageError(str(error)) from None
    if not kernels:
        raise UsageError(f"{source} defines no kernel")
    way = os.path.relpath(source.resolve(), folder.resolve())
    way = way if re.fullmatch(r"[\w./-]+", way) else json.dumps(way, ensure_ascii=False)
    stem = re.sub(r"^(?=\d)|\W", "_", source.stem, flags=re.ASCII)
    drafts = [draft_of(one, stem if one.name in _BLAND_NAMES else one.name) for one in kernels]
    return "---\n".join(templates.render("draft.yaml.j2", draft=draft, source=way) for draft in drafts)


def schema(arguments: Namespace, console: Console) -> int:
    from kbuild.spec.schemas import SCHEMAS  # with pydantic, which `init` has no need of

    value = SCHEMAS[arguments.kind]()
    console.answer(value, json_records.dumps(value, indent=2).rstrip())
    return 0
