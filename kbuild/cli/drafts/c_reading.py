"""Has the front end read a file as its own build would."""

import re
from collections.abc import Collection
from contextlib import suppress
from functools import cached_property

from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.cuda import compile as cuda_compile
from kbuild.backends.cuda import emit_native, headers, nvcc
from kbuild.backends.shared.front import cursors, declarations, directives, parsing
from kbuild.backends.shared.front.parsing import Tree
from kbuild.cli.drafts.found import Request
from kbuild.core.errors import Unavailable
from kbuild.core.sources import Sources, include_lines

_DIALECTS = {"cuda": parsing.CUDA, "hip": parsing.HIP, "opencl": parsing.OPENCL}
# What a file may leave to its build to define as a type.
_OPEN_TYPE = re.compile(r"[A-Z]\w?|dfloat|dlong|real(_t)?|scalar_t")
# To clang, `__device__` is only an annotation here, so it would refuse every call that a kernel makes.
_CALLABLE_FROM_KERNELS = "#pragma clang force_cuda_host_device begin\n"


class FileReading:
    def __init__(self, request: Request, backend: str) -> None:
        self.request, self.backend = request, backend
        sources, text = Sources(), f"{request.text}\n\n{include_lines(request.include)}"
        self.files = directives.with_includes(
            request.path, text, request.include_dirs, request.defines, sources
        )
        self._texts = {request.path: request.text} | {
            one.path: sources.read(one.path) for one in self.files[1:]
        }
        self._flags = [] if backend == "opencl" else [*parsing.LAUNCHES]
        self._flags += [f"-D{macro}" for macro in emit_native.arch_macros("") if backend == "cuda"]
        self.open_types: list[str] = []
        """The types that its kernels take and that it does not declare, so that a spec must."""
        self.tree = self.parse()
        self._has_system_headers = bool(self._unknown(headers.DEVICE_ONLY)) and self._add_system_headers()
        if self._has_system_headers:
            self.tree = self.parse()
        if not self.missing_headers():
            self.open_types = self._open_types()
            self.tree = self.parse() if self.open_types else self.tree

    def parse(self, more: str = "") -> Tree:
        request = self.request
        prelude = "" if self.backend == "opencl" else _CALLABLE_FROM_KERNELS
        prelude += "".join(f"typedef float {name};\n" for name in self.open_types)
        prelude += "".join(f"#define {name} {body}\n" for name, body in request.defines.items())
        texts = self._texts | {request.path: f"{request.text}\n\n{more}"}
        prelude += include_lines(request.include)
        return parsing.parse(
            _DIALECTS[self.backend], request.path, texts, prelude, request.include_dirs, self._flags
        )

    def _unknown(self, known: Collection[str]) -> list[str]:
        return [name for name in self.tree.missing_headers() if name not in known]

    def _add_system_headers(self) -> bool:
        """Those that nvcc would read. With them, the host's code shows how the kernels are instantiated."""
        with suppress(Unavailable):
            found = nvcc.Nvcc.of(cuda_compile.find().settings) if self.backend == "cuda" else None
            if found and found.is_usable:
                folders = (*found.library_dirs, *found.system_dirs())
                self._flags += [
                    "-DKBUILD_SYSTEM_HEADERS",
                    "-std=gnu++17",
                    *(f"-isystem{folder}" for folder in folders),
                ]
                return True
        return False

    def missing_headers(self) -> list[str]:
        """Without the system's headers, only one in quotes is surely the user's own."""
        quoted = {
            one.rest[1:-1] for file in self.files for one in file.directives if one.rest.startswith('"')
        }
        names = self._unknown(() if self._has_system_headers else headers.stand_ins())
        return [name for name in names if self._has_system_headers or name in quoted]

    def first_error(self, within: Cursor | None = None) -> str | None:
        """In the user's files, or on the lines of one declaration."""
        for error in self.tree.unit.diagnostics:
            place, message = error.location, parsing.message_of(error)
            path = cursors.name_of_file(place.file)
            is_within = within is None or (
                path == cursors.file_of(within)
                and within.extent.start.line <= place.line <= within.extent.end.line
            )
            if (
                error.severity >= error.Error
                and path in self.tree.texts
                and is_within
                and "file not found" not in message
            ):
                return f"{path}:{place.line}:{place.column}: {message}"
        return None

    def device_words(self) -> set[str]:
        """The names in its device code, and in the macros that this uses."""
        tree = self.tree
        own = (one for one in cursors.declarations(tree) if cursors.marks(one) or cursors.is_invalid(one))
        texts = (directives.without_comments(cursors.written(tree, one)) for one in own)
        used = {word for text in texts for word in directives.words(text)}
        return directives.expand_names(used, directives.macros_of(self.files, self.request.defines))

    def undeclared(self) -> set[str]:
        """Some are built-ins that clang is not told of, and one error may hide the next."""
        return {*self.tree.undeclared_names(), *self.open_types}

    def _open_types(self) -> list[str]:
        kernels = (one for one in declarations.functions_of(self.tree) if "kernel" in cursors.marks(one))
        texts = (text for one in kernels for text in declarations.describe(self.tree, one).parameters)
        taken = {word for text in texts for word in directives.words(text)[:-1]}
        return [name for name in self.tree.undeclared_names() if name in taken and _OPEN_TYPE.fullmatch(name)]

    @cached_property
    def declared_names(self) -> frozenset[str]:
        """What the user's files declare or define, outside all functions and classes."""
        outermost = list(cursors.declarations(self.tree))
        enums = (one for one in outermost if cursors.is_a(one, Kind.ENUM_DECL))
        declared = (
            one.spelling for one in (*outermost, *(own for one in enums for own in cursors.children(one)))
        )
        macros = (macro.name for macro in directives.macros_of(self.files, self.request.defines))
        return frozenset({*declared, *macros, *(name for one in outermost for name in cursors.scope_of(one))})

    @cached_property
    def taken_names(self) -> frozenset[str]:
        """Those that would clash with the file's own, or change its meaning, as a spec's dtypes or params."""
        tested, expanded = directives.needed_names(self.files, self.request.defines)
        return self.declared_names.union(tested, expanded, self.open_types)
