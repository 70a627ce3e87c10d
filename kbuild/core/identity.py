"""Which kbuild this is. Cached results are keyed by it, so an upgrade or an edit never meets a stale one."""

from functools import cache
from pathlib import Path

from kbuild.core import files
from kbuild.core.installation import DATA_DIR, PACKAGE_DIR, TEMPLATES_DIR


@cache
def code_files() -> tuple[Path, ...]:
    templates = (path for path in TEMPLATES_DIR.rglob("*") if path.is_file())
    sources = (*PACKAGE_DIR.rglob("*.py"), *(PACKAGE_DIR / "runtime").rglob("*.c"))
    return (*sorted(sources), *sorted(templates), DATA_DIR / "build.ninja.in")


@cache
def code_sha256() -> str:
    return files.digest(*(path.read_bytes() for path in code_files()))
