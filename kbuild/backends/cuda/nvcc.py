"""Compiles with nvcc what NVRTC cannot take: host code, and the headers of the host's libraries."""

import os
import re
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from kbuild.backends.compiling import Compiled, Options
from kbuild.backends.cuda import host_errors, releases, toolkit
from kbuild.backends.emitting import BATCH_MACRO, Emitted, joined
from kbuild.backends.shared.compilers import tools
from kbuild.core.errors import CompileError, Error
from kbuild.core.files import digest
from kbuild.core.records import frozen

_UNIT = "kbuild_unit"
# What nvcc reads besides its arguments.
_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "CPATH", "CPLUS_INCLUDE_PATH")
_FLAGS = (
    *("--disable-warnings", "--keep"),
    # These only admit more programs, and most projects that need them pass them.
    *("--expt-relaxed-constexpr", "--extended-lambda"),
    # pip may pair nvcc with the headers of another minor release, as it does for PyTorch.
    "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK",
    # The symbols of an unnamed namespace would otherwise hold a hash of the temporary folder.
    *("-Xcicc", f"--orig_src_path_name={_UNIT}.cu"),
)
# The major release from which NVIDIA's wheels share one folder.
_SHARED_FOLDER_SINCE = 13
_WHEELS = {
    **{name: name for name in ("cublas", "cufft", "curand", "cusolver", "cusparse", "nvtx")},
    "cuda_profiler_api": "cuda-profiler-api",
}
_SEARCHED = re.compile(r"#include <\.\.\.> search starts here:\n(.*)End of search list", re.DOTALL)


@frozen
class Nvcc:
    program: str
    version: str
    host_compiler: str
    """It preprocesses, and has the C++ library's headers. Empty if there is none."""
    library_dirs: tuple[str, ...]
    """Where cuBLAS and its kin have their headers, if that is not beside nvcc."""

    @property
    def is_usable(self) -> bool:
        return bool(self.host_compiler)

    def settings(self) -> dict[str, str]:
        folders = os.pathsep.join(self.library_dirs)
        return {
            "nvcc": self.program,
            "nvcc_version": self.version,
            "ccbin": self.host_compiler,
            "libraries": folders,
        }

    @classmethod
    def of(cls, settings: Mapping[str, str]) -> Self | None:
        if "nvcc" not in settings:
            return None
        folders = tuple(filter(None, settings["libraries"].split(os.pathsep)))
        return cls(settings["nvcc"], settings["nvcc_version"], settings["ccbin"], folders)

    def identity(self) -> str:
        """Installing a library changes it too, so that what lacked a header is built again."""
        host = _version_of(self.host_compiler).partition("\n")[0].partition(" ")[2]
        headers = sorted({path.name for folder in self.library_dirs for path in Path(folder).iterdir()})
        return digest(self.version, host, *headers, *(os.environ.get(name, "") for name in _VARIABLES))

    def system_dirs(self) -> list[str]:
        """Where the host's compiler looks for headers."""
        log = tools.finish([self.host_compiler, "-xc++", "-E", "-v", os.devnull]).stderr
        found = _SEARCHED.search(os.fsdecode(log))
        return [line.strip() for line in found[1].splitlines()] if found else []


def _version_of(program: str) -> str:
    with suppress(Error):
        return tools.run([program, "--version"]) if program else ""
    return ""


def _host_compiler() -> str:
    stated = os.environ.get("NVCC_CCBIN")
    if stated and Path(stated).is_dir():
        return shutil.which("g++", path=stated) or ""
    return next(filter(None, map(shutil.which, [stated] if stated else ["g++", "clang++"])), "")


def _library_dirs(major: int) -> Iterator[Path]:
    for root in (Path(entry, "nvidia").absolute() for entry in sys.path):
        if major >= _SHARED_FOLDER_SINCE:
            yield from root.glob(f"cu{major}/include")
        else:
            yield from (
                path for path in sorted(root.glob("*/include")) if not path.parent.name[2:].isdecimal()
            )


def find(found: toolkit.Toolkit, major: int) -> Nvcc | None:
    """One of NVRTC's major release, whose code needs the same driver. The one beside NVRTC comes first."""
    for program in toolkit.programs("nvcc", found.library.parent.parent):
        if version := re.search(rf"\bV({major}\.[\d.]+)", _version_of(program)):
            folders = dict.fromkeys(map(str, (*found.include_dirs, *_library_dirs(major))))
            return Nvcc(program, version[1], _host_compiler(), tuple(folders))
    return None


def how_to_install(major: int) -> str:
    """NVIDIA's wheels before CUDA 13 have ptxas alone."""
    whole = "set CUDA_HOME to a whole toolkit"
    return f"{releases.install(major)}, or {whole}" if major >= _SHARED_FOLDER_SINCE else whole


def wheel_of(header: str, major: int) -> str | None:
    libraries = (library for start, library in _WHEELS.items() if header.startswith(start))
    return next((releases.wheel(library, major) for library in libraries), None)


def hint_for_header(name: str, major: int) -> str:
    if wheel := wheel_of(name, major):
        return f"{name} is NVIDIA's; pip install {wheel}, or set CUDA_HOME"
    return f"list the folder of {name} in `include_dirs`, or install the library that has it"


def _response_file(words: Sequence[str]) -> bytes:
    """nvcc passes its arguments through a shell and splits them at commas, so users' paths go this way."""
    return os.fsencode("".join(re.sub(r"""([\s'"\\])""", r"\\\1", word) + "\n" for word in words))


def compile(nvcc: Nvcc, units: Sequence[Emitted], options: Options) -> Compiled:
    """Raises CompileError with nvcc's own log."""
    text, kind = joined(units), "ptx" if options.arch.startswith("compute_") else "cubin"
    # The file's other kernels are left out of the binary.
    entries = r"\,".join(entry.name for unit in units for entry in unit.entries)
    with tools.scratch_folder() as folder:
        source, searched = folder / f"{_UNIT}.cu", folder / "include_flags"
        source.write_bytes(os.fsencode(text))
        libraries = (word for one in nvcc.library_dirs for word in ("-idirafter", one))
        searched.write_bytes(_response_file([*tools.include_flags(options.include_dirs, text), *libraries]))
        command = [
            *(nvcc.program, f"--{kind}", f"--gpu-architecture={options.arch}", "-ccbin", nvcc.host_compiler),
            *(*_FLAGS, "--keep-dir", str(folder), "-Xcompiler", f"@{searched}"),
            *("-Xptxas", "-v", "-Xptxas", f"--entry={entries}"),
            *["--use_fast_math"] * options.fast_math,
            *[f"-D{BATCH_MACRO}"] * (len(units) > 1),
            *options.flags,
            *("-o", str(source.with_suffix(f".{kind}"))),
        ]
        try:
            log = _run(command, source)
        except CompileError as error:
            log = _despite_host_errors(command, source, error)
        reports = {"log": log, "ptx": source.with_suffix(".ptx").read_text(errors="replace")}
        return Compiled(source.with_suffix(f".{kind}").read_bytes(), f".{kind}", reports)


def _run(command: Sequence[str], source: Path) -> str:
    done = tools.finish([*command, str(source)], source.parent)
    log = os.fsdecode(done.stderr).replace(f"{source.parent}{os.sep}", "")
    if done.returncode:
        # ptxas refuses a program with the status 255, and indented lines quote the user's source.
        status = 1 if done.returncode == 255 and re.search("^ptxas", log, re.MULTILINE) else done.returncode
        error = tools.failure(command[0], status, re.sub(r"(?m)^\s.*", "", log))
        raise CompileError(log or str(error)) if isinstance(error, CompileError) else error
    return log


def _despite_host_errors(command: Sequence[str], source: Path, first: CompileError) -> str:
    """Compiles the preprocessed text again, for as long as there are faulty host functions to leave out."""
    kept, again, ptx = (source.with_suffix(suffix) for suffix in (".cpp1.ii", ".cup", ".ptx"))
    text, error = os.fsdecode(kept.read_bytes()) if kept.exists() else "", first
    while (shorter := host_errors.without_faulty_bodies(text, str(error))) is not None:
        again.write_bytes(os.fsencode(text := shorter))
        try:
            log = _run(command, again)
        except CompileError as later:
            error = later
            continue
        if host_errors.LEFT_OUT in ptx.read_text(errors="replace"):
            raise first
        return log
    raise first if host_errors.LEFT_OUT in str(error) else error
