"""`kbuild init` and `kbuild schema`."""

import os
import shlex
from argparse import Namespace
from pathlib import Path

from kbuild.cli.drafts.drafting import FINDERS, Names, draft_file
from kbuild.cli.drafts.options import Options
from kbuild.core import files, installation, json_records
from kbuild.core.errors import UsageError
from kbuild.report.console import Console

SPECS = "specs"


def init(arguments: Namespace, console: Console) -> int:
    named = [path for path in arguments.paths if path.suffix.lower() in FINDERS or path.is_file()]
    folders = [path for path in arguments.paths if path not in named]
    if len(folders) > 1:
        raise UsageError(f"`kbuild init` takes one folder, and {folders[0]} and {folders[1]} are two")
    folder = _specs_folder(folders[0]) if folders else None
    left_out: list[dict[str, str]] = []
    if sources := [*named, *arguments.sources]:
        wanted, left_out = _drafts(sources, folder, arguments)
        advice, built = "Check what is marked as a guess, then build it:", list(wanted)
    elif arguments.defines or arguments.include_dirs or arguments.include:
        raise UsageError("-D, -I and --include are for drafting from source; name its file")
    else:
        built = [folder or Path(SPECS)]
        starters = sorted(path for path in (installation.TEMPLATES_DIR / "init").iterdir() if path.is_file())
        wanted = {built[0] / path.name: path.read_text(encoding="utf-8") for path in starters}
        advice = "Build, check and tune it:"
    if taken := [str(path) for path in wanted if os.path.lexists(path)]:
        raise UsageError(f"nothing was written, since `kbuild init` never overwrites: {', '.join(taken)}")
    for path, text in wanted.items():
        files.write(path, text)
    command = shlex.join(["kbuild", *map(str, built)])
    lines = [*(f"wrote {path}" for path in wanted), "", advice, f"  {command}"]
    for one in left_out:
        console.note(f"warning: {_why_not(one)}")
    answer = {"exit_status": 0, "written": list(map(str, wanted)), "left_out": left_out}
    console.answer(answer, "\n".join(lines))
    return 0


def _specs_folder(project: Path) -> Path:
    return project if project.resolve().name == SPECS else project / SPECS


def _drafts(
    sources: list[Path], folder: Path | None, arguments: Namespace
) -> tuple[dict[Path, str], list[dict[str, str]]]:
    """Each spec's text, and the kernels and files that have none, with the reason."""
    paths = [(folder or source.parent) / f"{source.stem}.yaml" for source in sources]
    if len(set(paths)) < len(paths):
        raise UsageError("two of these files would give specs of one name; draft them one at a time")
    options = Options.of(arguments.defines, arguments.include_dirs, arguments.include)
    wanted, left_out, names = {}, [], Names()
    for path, source in zip(paths, sources, strict=True):
        text, refusals = draft_file(source, path.parent, options, names)
        left_out += [{"file": str(source), "kernel": one.name, "reason": one.reason} for one in refusals]
        if text:
            wanted[path] = text
    if not wanted:
        raise UsageError("\n".join(map(_why_not, left_out)))
    return wanted, left_out


def _why_not(left_out: dict[str, str]) -> str:
    if not left_out["kernel"]:
        return left_out["reason"]
    return f"{left_out['file']}: cannot draft '{left_out['kernel']}': {left_out['reason']}"


def schema(arguments: Namespace, console: Console) -> int:
    from kbuild.spec.schemas import SCHEMAS  # with pydantic, which `init` has no need of

    value = SCHEMAS[arguments.kind]()
    console.answer(value, json_records.dumps(value, indent=2).rstrip())
    return 0
