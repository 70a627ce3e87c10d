"""Has clang preprocess and parse a user's file.

It needs no toolchain: a short header stands in for each language's own. What that lacks is an error that
clang recovers from, so a tree may have holes, and the real compiler has the last word.
"""

import ctypes
import os
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import PurePath

from clang import cindex

from kbuild.backends.shared.front import libclang
from kbuild.core.errors import CompileError
from kbuild.core.installation import TEMPLATES_DIR
from kbuild.core.records import frozen

PRELUDE = "/kbuild/prelude.h"
# A header that is missing does not end the parse.
_KEEP_GOING = 0x200
_FLAGS = ("-nostdinc", "-Wno-everything", "-ferror-limit=0", "-fno-spell-checking")
_MISSING = re.compile(r"'(.*)' file not found")
_USED = re.compile(r"'(.*)' is deprecated: kbuild$")
_UNDECLARED = re.compile(r"(?:use of undeclared identifier|unknown type name|no template named) '(\w+)'")


@frozen
class Dialect:
    header: str
    flags: tuple[str, ...]


_LINUX = "--target=x86_64-linux-gnu"
_CPP = ("-xc++", "-std=gnu++20", _LINUX)
_NVCC_MACROS = (
    "-D__CUDACC__",
    "-D__CUDACC_VER_MAJOR__=13",
    "-D__CUDACC_VER_MINOR__=0",
    "-D__CUDACC_VER_BUILD__=0",
)
_HIP_MACROS = (
    "-D__HIPCC__",
    "-D__HIP__",
    "-D__HIP_PLATFORM_AMD__",
    "-D__HIP_DEVICE_COMPILE__",
    "-D__AMDGCN__",
)
C = Dialect("c.h", ("-xc", _LINUX, "-D_OPENMP"))
CUDA = Dialect("cuda.h", (*_CPP, *_NVCC_MACROS))
HIP = Dialect("cuda.h", (*_CPP, *_HIP_MACROS))
METAL = Dialect("metal.h", (*_CPP, "-D__METAL_VERSION__=300"))
OPENCL = Dialect("opencl.h", ("-xcl", "-cl-std=CL2.0", "-cl-no-stdinc", "--target=spir64"))
SYCL = Dialect("sycl.h", (*_CPP, "-D__SYCL_DEVICE_ONLY__", "-DSYCL_LANGUAGE_VERSION"))
# With these, CUDA and HIP source has its launches understood. Without, a kernel is a plain function.
LAUNCHES = (
    "-xcuda",
    "--cuda-host-only",
    "-nocudainc",
    "-nocudalib",
    "--cuda-path=/kbuild",
    "-DKBUILD_LAUNCHES",
    "-Wdeprecated-declarations",
)


@frozen
class Tree:
    unit: cindex.TranslationUnit
    path: str
    texts: Mapping[str, bytes]
    """The user's files as clang read them, by `key_of` their names."""

    def missing_headers(self) -> list[str]:
        return self._named_by(_MISSING)

    def used_kernels(self) -> list[str]:
        """With LAUNCHES: each kernel that the file's code names, with all of its template arguments."""
        return self._named_by(_USED)

    def undeclared_names(self) -> list[str]:
        return self._named_by(_UNDECLARED)

    def _named_by(self, pattern: re.Pattern[str]) -> list[str]:
        return list(dict.fromkeys(match[1] for text in self._messages if (match := pattern.match(text))))

    @cached_property
    def _messages(self) -> list[str]:
        return [message_of(one) for one in self.unit.diagnostics]


def message_of(diagnostic: cindex.Diagnostic) -> str:
    return libclang.text("clang_getDiagnosticSpelling", (ctypes.c_void_p,), diagnostic.ptr)


def key_of(path: str) -> str:
    return os.path.normpath(path)


@cache
def _index() -> cindex.Index:
    return cindex.Index.create()


@cache
def _header(dialect: Dialect) -> str:
    return "".join((TEMPLATES_DIR / "front" / name).read_text() for name in ("common.h", dialect.header))


def _word(path: str) -> str:
    """To clang, a leading `-` or `@` is not part of a name."""
    return os.path.join(os.curdir, path)  # noqa: PTH118 (Path drops the dot)


def parse(
    dialect: Dialect,
    path: str,
    texts: Mapping[str, str],
    prelude: str = "",
    include_dirs: Sequence[str] = (),
    flags: Sequence[str] = (),
) -> Tree:
    """`texts` has `path` and its headers. `prelude` is read first, as if it stood beside that file."""
    encoded = {name: os.fsencode(text) for name, text in texts.items()}
    unsaved = [(os.fsencode(_word(name)), data) for name, data in encoded.items()]
    unsaved.append((PRELUDE.encode(), os.fsencode(_header(dialect) + prelude)))
    folders = [f"-iquote{_word(str(PurePath(path).parent))}", *(f"-I{_word(one)}" for one in include_dirs)]
    arguments = [*dialect.flags, *_FLAGS, *folders, *flags, "-include", PRELUDE]
    try:
        unit = _index().parse(
            os.fsencode(_word(path)), list(map(os.fsencode, arguments)), unsaved, _KEEP_GOING
        )
    except cindex.TranslationUnitLoadError:
        raise CompileError(f"clang could not read {path}") from None
    return Tree(unit, path, {key_of(name): data for name, data in encoded.items()})
