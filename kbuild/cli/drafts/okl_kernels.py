"""Finds the kernels of OKL source, with the compiler's own front end.

OCCA's hosts give types and constants as macros. Each that the run lacks is guessed as the compiler meets it.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from kbuild import ir, okl
from kbuild.cli.drafts.found import FoundKernel, Parameter, Refused, Request
from kbuild.cli.drafts.okl_usage import usage_of
from kbuild.core import signature
from kbuild.core.errors import Diagnostic, SourceError, UnknownName
from kbuild.core.instance import Instance
from kbuild.core.sources import Sources, after_headers
from kbuild.ir.program import Machine

_INTEGER_TYPE = re.compile(r"long|int|index|idx|size", re.IGNORECASE)
_VECTOR_TYPE = re.compile(r"(\w*[a-z])(2|3|4|8|16)")
_GROUP_SIZE = re.compile(r"block_?size|threads", re.IGNORECASE)
# Each is tried in turn. The first two are small enough that their cubes are legal groups.
_GUESSED_CONSTANTS = ("4", "10", "32", "1")
_GUESSED_GROUP = "256"
_MOST_GUESSES = 128


def find_kernels(request: Request) -> Iterator[FoundKernel | Refused]:
    text, sources = after_headers(request.include, request.text), Sources()
    given = Instance("draft", "draft", (), defines=request.defines, include_dirs=request.include_dirs)
    guessed: dict[str, None] = {}
    for name in okl.kernel_names(request.path, text, given, sources):
        reading = _read(request.path, text, name, given, sources)
        yield from reading.found()
        guessed |= dict.fromkeys(reading.guessed)
    if guessed:
        yield Refused(
            "", f"{request.path} needs {', '.join(guessed)}, for which the draft has guesses; give -D"
        )


def _read(path: str, text: str, entry: str, given: Instance, sources: Sources) -> "_Reading":
    readings = (_Reading(path, text, entry, given, sources, constant) for constant in _GUESSED_CONSTANTS)
    first = next(readings)
    if first.problem and first.constant in map(first.instance.defines.get, first.guessed):
        return next((one for one in readings if not one.problem), first)
    return first


class _Reading:
    """One kernel, translated with `constant` for each number that is missing."""

    def __init__(
        self, path: str, text: str, entry: str, given: Instance, sources: Sources, constant: str
    ) -> None:
        self.path, self.text, self.entry, self.instance, self.sources = path, text, entry, given, sources
        self.constant = constant
        self.guessed: list[str] = []
        self.parameters: tuple[Parameter, ...] | None = None
        self.procedure: ir.Procedure | None = None
        self.problem = ""
        try:
            self.procedure = self.translated()
        except SourceError as error:
            self.problem = _one_line(error.diagnostic)

    def found(self) -> Iterator[FoundKernel | Refused]:
        if self.parameters is None:
            yield Refused(self.entry, self.problem)
            return
        if self.problem:
            yield Refused("", f"the draft of '{self.entry}' will not build: {self.problem}")
        types, defines = self.instance.types, self.instance.defines
        yield FoundKernel(
            self.entry,
            self.entry,
            self.parameters,
            body="",
            usage=usage_of(self.parameters, self.procedure, {*types, *defines}),
            type_names=tuple(types),
            dtypes=types,
            guessed_defines={name: defines[name] for name in self.guessed if name not in types},
        )

    def translated(self) -> ir.Procedure:
        while True:
            try:
                declared = okl.parameters(self.path, self.text, self.entry, self.instance, self.sources)
                self.parameters = tuple(map(self.parameter, declared))
                instance = replace(self.instance, args=_args(declared), parameters=_structs(declared))
                return okl.translate(self.path, self.text, self.entry, instance, Machine(), self.sources)
            except UnknownName as error:
                is_known = error.name in (*self.instance.types, *self.instance.defines)
                if is_known or len(self.guessed) >= _MOST_GUESSES or self.is_variable(error.name):
                    raise
                self.guess(error)

    def is_variable(self, name: str) -> bool:
        """Whether the file sets it somewhere, so that a macro would hide a mistake in its scope."""
        words = [token.text for token in okl.tokenize(self.path, self.text)]
        return (name, "=") in pairwise(words)

    def guess(self, error: UnknownName) -> None:
        name, types, defines = error.name, dict(self.instance.types), dict(self.instance.defines)
        if not error.is_type:
            defines[name] = _GUESSED_GROUP if _GROUP_SIZE.search(name) else self.constant
        elif vector := _VECTOR_TYPE.fullmatch(name):
            defines[name] = f"vec<{vector[1]}, {vector[2]}>"
        else:
            types[name] = "i32" if _INTEGER_TYPE.search(name) else "f32"
        self.instance = replace(self.instance, types=types, defines=defines)
        self.guessed.append(name)

    def parameter(self, one: okl.Declared) -> Parameter:
        dtype = one.type_name if one.type_name in self.instance.types else one.type.name
        return Parameter("_".join(one.path), dtype, one.is_array, one.is_const, path=one.path)


def _args(declared: Sequence[okl.Declared]) -> tuple[signature.Argument, ...]:
    return tuple(
        signature.Argument("_".join(one.path), "inout" if one.is_array else "scalar", one.type.name)
        for one in declared
    )


def _structs(declared: Sequence[okl.Declared]) -> tuple[signature.Parameter, ...]:
    fields: dict[str, list[signature.Parameter]] = {}
    for one in declared:
        if one.path[1:]:
            fields.setdefault(one.path[0], []).append(signature.Parameter("_".join(one.path)))
    return tuple(signature.Parameter(name, tuple(own)) for name, own in fields.items())


def _one_line(diagnostic: Diagnostic) -> str:
    span = diagnostic.span
    return f"{span.file}:{span.line}:{span.column}: {diagnostic.message}" if span else diagnostic.message
