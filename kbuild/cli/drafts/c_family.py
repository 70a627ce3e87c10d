"""Finds the kernels of CUDA, HIP and OpenCL source, in the tree that the front end makes of it."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from clang.cindex import Cursor
from clang.cindex import CursorKind as Kind

from kbuild.backends.cuda import nvcc, releases
from kbuild.backends.cuda.emit_native import SPELLINGS
from kbuild.backends.shared.front import cursors, declarations, directives, parsing, types
from kbuild.backends.shared.front.declarations import Declaration
from kbuild.cli.drafts import c_bodies, c_includers, c_parameters, c_templates
from kbuild.cli.drafts.c_parameters import Undescribable
from kbuild.cli.drafts.c_reading import FileReading
from kbuild.cli.drafts.c_templates import Instance
from kbuild.cli.drafts.found import C_FAMILY, FoundKernel, Parameter, Refused, Request
from kbuild.core import expr
from kbuild.core.dtypes import canonical_dtype
from kbuild.core.evaluate import evaluate
from kbuild.spec import limits
from kbuild.spec.bodies import ENTRY

_DTYPES = {spelling: dtype for dtype, spelling in SPELLINGS.items()}
# What kbuild, its expressions and YAML give a meaning of their own.
_RESERVED = re.compile(
    rf"VEC|ACC|INNER_[XYZ]|{'|'.join(expr.KEYWORDS)}|restrict|(?i:on|off|yes|no|true|false|null)"
)
_MAX_NAME = 40
_WHOLE_NUMBER = re.compile(r"(-?\d{1,9})[UL]*")


def find_kernels(request: Request) -> Iterator[FoundKernel | Refused]:
    backend = C_FAMILY[PurePath(request.path).suffix.lower()]
    reading, expected = c_includers.completed(FileReading(request, backend))
    for name in reading.missing_headers():
        wheel = nvcc.wheel_of(name, max(releases.EXTRAS))
        fix = f"pip install {wheel}" if wheel else "give its folder with -I"
        yield Refused(
            "", f"{request.path} includes '{name}', which was not found; {fix}, or its drafts will not build"
        )
    if warning := c_includers.unmet(reading):
        yield Refused("", warning)
    kernels, groups = _kernels_of(reading), dict(reversed(list(c_bodies.launched_groups(reading.tree))))
    if not kernels and (error := reading.first_error()):
        yield Refused("", f"{request.path} defines no kernel that could be read: {error}")
    code = "\n".join(file.code for file in reading.files)
    _, instances = c_templates.resolve(reading.tree, kernels, code, reading.parse)
    for kernel, own in zip(kernels, instances, strict=True):
        used = [
            f"{kernel.spelling}<{', '.join(one)}>"
            for one in c_templates.used_instances(reading.tree, kernel, code)
        ]
        reasons = []
        for instance in own:
            try:
                found = _Drafter(reading, kernel, instance).found(groups.get(kernel.spelling))
            except Undescribable as error:
                reasons.append(str(error))
                continue
            chosen = f"{kernel.spelling}<{', '.join(instance.arguments)}>"
            yield replace(
                found,
                other_entries=tuple(one for one in used if one != chosen and one.isprintable()),
                expected_headers=expected.headers,
                guessed_defines=expected.defines,
            )
            break
        else:
            reason = "no arguments were found for its template; write a spec whose `entry` names them"
            yield Refused(kernel.spelling, next(iter(reasons), _unreadable(reading, kernel) or reason))


def _kernels_of(reading: FileReading) -> list[Cursor]:
    """The file's own, or if it has none, those of its headers that it uses."""
    tree = reading.tree
    every = [
        one
        for one in declarations.functions_of(tree)
        if one.is_definition() and "kernel" in cursors.marks(one)
    ]
    used = set(map(declarations.name_in, tree.used_kernels()))
    own = [one for one in every if cursors.file_of(one) == parsing.key_of(tree.path)]
    return own or [one for one in every if one.spelling in used]


def _unreadable(reading: FileReading, kernel: Cursor) -> str | None:
    if not cursors.is_invalid(kernel) and not any(
        map(cursors.is_invalid, declarations.parameters_of(kernel))
    ):
        return None
    error = reading.first_error(kernel) or "its declaration has an error"
    return f"{error}; the -D, -I or --include of its own build may help"


class _Drafter:
    def __init__(self, reading: FileReading, kernel: Cursor, instance: Instance) -> None:
        self.reading, self.kernel, self.instance = reading, kernel, instance
        self.declaration: Declaration = declarations.describe(reading.tree, kernel)
        self.taken = set(reading.request.defines) | set(reading.open_types)
        self.renamed: dict[str, str] = {}
        self.dtypes: dict[str, str] = {}
        self.constants: dict[str, int] = {}
        self.type_names: dict[str, str] = {name: name for name in reading.open_types}
        """The spec's name for each type of the source's that it binds."""

    def found(self, launched: tuple[int, ...] | None) -> FoundKernel:
        if reason := _unreadable(self.reading, self.kernel):
            raise Undescribable(reason)
        tree, declaration = self.reading.tree, self.declaration
        reached = cursors.reached(tree, [self.kernel, *self._functions_given()])
        variables = {
            one.hash: one
            for _, named in reached.values()
            for one in named
            if cursors.is_a(one, Kind.VAR_DECL)
        }
        constants = list(filter(None, map(c_parameters.constant_of, variables.values())))
        self.taken.update(one.name for one in constants)
        written, has_local = self._parameters()
        body = c_bodies.tokens_of(tree, self.kernel, self.renamed)
        entry, tied = self._entry(body)
        if not ENTRY.fullmatch(entry):
            raise Undescribable(f"`entry` cannot name {entry}")
        parameters = (*(self._bound(one, own, body) for one, own in written), *constants)
        if not parameters or len(parameters) > limits.ITEMS:
            raise Undescribable(
                f"it has {len(parameters)} arguments and fields, and a spec has 1 to {limits.ITEMS}"
            )
        is_dynamic = (
            "shared" in cursors.marks(one) and None in types.extents_of(one.type)[1]
            for one in variables.values()
        )
        bound = self.instance.bound and (self.instance.bound,)
        groups = (
            tied,
            self._stated_group(),
            c_templates.required_group(tree, self.kernel) and bound,
            launched,
            bound,
        )
        return FoundKernel(
            name=declaration.name,
            entry=entry,
            parameters=parameters,
            body=body,
            group=next((one for one in groups if one and c_bodies.is_group(one)), None),
            type_names=tuple(self.type_names.values()),
            constants=self.constants,
            dtypes=self.dtypes,
            is_entry_guessed=self.instance.is_guess,
            has_dynamic_shared=has_local or any(is_dynamic) or "extern __shared__" in body,
        )

    def _functions_given(self) -> list[Cursor]:
        """Those that the template's arguments name."""
        names = set(directives.words(" ".join(self.instance.arguments)))
        return (
            [one for one in cursors.declarations(self.reading.tree) if one.spelling in names] if names else []
        )

    def _free(self, wanted: str, also: frozenset[str] = frozenset()) -> str:
        name = re.sub(r"[^A-Za-z0-9_]", "_", wanted).lstrip("_")[:_MAX_NAME]
        name = name if name[:1].isalpha() else f"arg{name}"
        while name in self.taken or name in also or _RESERVED.fullmatch(name) or canonical_dtype(name):
            name += "_"
        self.taken.add(name)
        return name

    def _parameters(self) -> tuple[list[tuple[Parameter, str]], bool]:
        """Each with the text that declares it, and whether there is OpenCL's pointer to local memory too."""
        own, found = declarations.parameters_of(self.instance.function), []
        has_local = bool(own) and "__local" in types.spelled(own[-1].type)
        texts = [
            " = ".join(filter(None, pair))
            for pair in zip(self.declaration.parameters, self.declaration.defaults, strict=False)
        ]
        for index, cursor in enumerate(own[:-1] if has_local else own):
            text = texts[min(index, len(texts) - 1)]
            name = self._free(
                f"{cursor.spelling or 'arg'}{index if '...' in text or not cursor.spelling else ''}"
            )
            try:
                if "__local" in types.spelled(cursor.type):
                    raise Undescribable("local memory that is not the last parameter")
                for leaf in c_parameters.leaves((name,), cursor.type):
                    is_void = leaf.is_type_guessed and not leaf.path
                    leaf = c_parameters.as_it_is_cast(self.kernel, cursor, leaf) if is_void else leaf
                    found.append((self._as_field(leaf) if leaf.path else leaf, "" if leaf.path else text))
                    self.renamed[" . ".join((cursor.spelling or name, *leaf.path[1:]))] = found[-1][0].name
            except Undescribable as error:
                raise Undescribable(f"it takes `{text}`, and a spec cannot describe {error}") from None
        return found, has_local

    def _as_field(self, leaf: Parameter) -> Parameter:
        path = [f"{name}_" if _RESERVED.fullmatch(name) else name for name in leaf.path]
        while "_".join(path) in self.taken:
            path[-1] += "_"
        self.taken.add("_".join(path))
        return replace(leaf, name="_".join(path), path=tuple(path))

    def _entry(self, body: str) -> tuple[str, tuple[int, ...] | None]:
        """With names from the spec for the arguments that it can vary. One may be tied to the group."""
        declaration, tied = self.declaration, None
        arguments = list(self.instance.arguments)
        for index, (parameter, text) in enumerate(zip(declaration.template, arguments, strict=False)):
            wanted, number = (
                parameter.name.upper() if parameter.name.islower() else parameter.name,
                _WHOLE_NUMBER.fullmatch(text),
            )
            is_group = c_templates.is_group_size(self.reading.tree, self.kernel, parameter.name)
            if parameter.is_pack or not parameter.name:
                break
            if parameter.is_type and text in _DTYPES:
                arguments[index] = self.type_names[parameter.name] = self._free(
                    wanted, self.reading.taken_names
                )
                self.dtypes[arguments[index]] = _DTYPES[text]
            elif (
                number
                and is_group
                and not tied
                and c_bodies.is_group((int(number[1]),))
                and not re.search(r"threadIdx \. [yz]", body)
            ):
                arguments[index], tied = "INNER_X", (int(number[1]),)
            elif number:
                arguments[index] = self._free(wanted, self.reading.taken_names)
                self.constants[arguments[index]] = int(number[1])
        name = "::".join((*declaration.scope, declaration.name))
        return f"{name}<{', '.join(arguments)}>" if declaration.template else name, tied

    def _bound(self, parameter: Parameter, text: str, body: str) -> Parameter:
        """With the spec's name for its type, if the source has one."""
        declared, _, default = text.partition(" = ")
        words = [
            word
            for word in directives.words(declared)
            if not re.fullmatch(r"const|volatile|_*(restrict|global|constant)_*", word)
        ]
        is_named = len(words) <= 2 and words[:1] != [] and words[0] in self.type_names
        as_condition = rf"(?:if \(|&&) (?:! )?{parameter.name} (?:\)|&&)"
        is_tested = re.search(rf"{as_condition}|\b{parameter.name} (?:[!=]= (?:nullptr|NULL)|\?)", body)
        return replace(
            parameter,
            dtype=self.type_names[words[0]] if is_named else parameter.dtype,
            is_optional=parameter.is_array and bool(is_tested or default in ("nullptr", "NULL")),
        )

    def _stated_group(self) -> tuple[int, ...] | None:
        return _numbers(self.declaration.attribute("reqd_work_group_size") or [])


def _numbers(texts: Sequence[str]) -> tuple[int, ...] | None:
    try:
        return tuple(int(evaluate(re.sub(r"(?<=\d)[uU]\b", "", text), {})) for text in texts)
    except expr.ExprError:
        return None
