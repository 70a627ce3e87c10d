"""Compiles the core as a Python extension. A wheel's build runs this, so it imports nothing of kbuild."""

import hashlib
import os
import sys
from pathlib import Path

SOURCES = Path(__file__).with_name("c")
FILE_NAME = "_core.abi3.so"


def sources_sha256() -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(SOURCES.rglob("*.c")))).hexdigest()


def is_current(extension: Path) -> bool:
    return extension.exists() and sources_sha256().encode() in extension.read_bytes()


def compile_extension(output: Path, *flags: str) -> None:
    """The file appears by rename, so several processes may do this at once."""
    import shlex
    import subprocess
    import sysconfig

    temporary = output.with_name(f".{os.getpid()}-{output.name}")
    command = [
        *shlex.split(os.environ.get("CC") or "cc"),
        "-std=gnu99",
        "-O2",
        "-fPIC",
        "-shared",
        "-fvisibility=hidden",
    ]
    command += ["-undefined", "dynamic_lookup"] * (sys.platform == "darwin")
    command += [f"-I{sysconfig.get_paths()['include']}", f'-DKB_SOURCES="{sources_sha256()}"', *flags]
    try:
        subprocess.run([*command, str(SOURCES / "python/module.c"), "-o", str(temporary), "-lm"], check=True)
        temporary.replace(output)
    finally:
        temporary.unlink(missing_ok=True)
