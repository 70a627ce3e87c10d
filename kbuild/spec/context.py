"""What the checks of one kernel share: its YAML, its project, and the list of mistakes."""

import os.path
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import field, replace
from pathlib import Path

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Diagnostic, Span, did_you_mean
from kbuild.core.evaluate import INT_LIMIT, INTEGER_FUNCTIONS, MATHS_FUNCTIONS, MATHS_OF_TWO
from kbuild.core.hardware import Target
from kbuild.core.records import frozen
from kbuild.spec import limits
from kbuild.spec.document import Key, Node

_ARITIES = {"ceil_div": (2,), "abs": (1,), "sizeof": (1,)}
_ARITIES |= {name: (1 + (name in MATHS_OF_TWO),) for name in (*MATHS_FUNCTIONS, *DTYPES)}


class TooManyErrors(Exception):
    """Stops the reading of a kernel."""


@frozen
class Language:
    """What the spec reader needs to know of a backend."""

    suffix: str
    needs_grid: bool
    target_problem: Callable[[str], str | None]


@frozen
class Settings:
    """A project's folder, and its kbuild.yaml."""

    root: Path
    targets: tuple[str, ...] = ()
    include_dirs: tuple[str, ...] = ()
    flags: dict[str, tuple[str, ...]] = field(default_factory=dict)
    defaults: Node | None = None
    is_base: bool = False
    """Whether paths are relative to `root`, and not to the file that names them."""


@frozen
class Context:
    node: Node
    settings: Settings
    languages: Mapping[str, Language]
    errors: list[Diagnostic]
    unsound: set[str] = field(default_factory=set)
    """Keys that had a mistake, and were left out or stood in for. What follows from that is no news."""

    def at(self, *path: Key) -> "Context":
        return replace(self, node=self.node.at(*path))

    def error(self, message: str, hint: str | None = None, span: Span | None = None) -> None:
        self.errors.append(Diagnostic(message, span or self.node.span, hint))
        if len(self.errors) > limits.ERRORS:
            raise TooManyErrors

    def is_sound(self, *keys: str) -> bool:
        return self.unsound.isdisjoint(keys)

    def key_error(self, key: str, message: str, hint: str | None = None) -> None:
        self.error(message, hint, self.node.key_span(key))

    def span_of(self, offset: int, length: int = 1) -> Span:
        """A place within this node's text."""
        return self.node.extent.span_of(offset, length) if self.node.extent else self.node.span

    def relative(self, path: str | Path) -> str:
        return os.path.relpath(path, self.settings.root)

    @property
    def folder(self) -> Path:
        """What this node's paths are relative to."""
        return self.settings.root if self.settings.is_base else Path(self.node.span.file).parent

    def path(self, text: str, *, folder: bool = False) -> str:
        """A path that this node names, relative to the project's folder."""
        path = self.folder / text.strip().replace("\\", "/")
        if not (os.path.isdir if folder else os.path.isfile)(path):
            hint = (
                did_you_mean(path.name, _siblings(path)) or "paths are relative to the file that names them"
            )
            self.error(f"no such {'folder' if folder else 'file'}: {text}", hint)
        return self.relative(path)

    def check_backend(self, name: str, span: Span | None = None, also: Collection[str] = ()) -> bool:
        choices = [*also, *self.languages]
        if name not in choices:
            hint = did_you_mean(name, choices) or f"expected one of {', '.join(choices)}"
            self.error(f"unknown backend '{name}'", hint, span)
        return name in choices

    def check_target(self, text: str) -> None:
        backend = Target.parse(text).backend
        if self.check_backend(backend) and (problem := self.languages[backend].target_problem(text)):
            self.error(problem)

    def expression(
        self,
        text: str,
        known: Collection[str] | None,
        types: Collection[str] = (),
        offset: int = 0,
        *,
        reals: bool = False,
    ) -> list[str]:
        """Checks an expression, and returns the names it reads. With no `known`, any name will do.

        Only with `reals` may it have floats, maths functions and casts.
        """
        try:
            if expr.height(tree := expr.parse(text)) > limits.EXPRESSION_DEPTH:
                raise expr.ExprError(f"the expression is deeper than the limit of {limits.EXPRESSION_DEPTH}")
            return self._names(tree, known if self.is_sound("args") else None, types, text, reals)
        except expr.ExprError as error:
            word = re.split(r"[^\w.]", text[error.offset :])[0]
            hint = _name_hint(word, known or (), types) if str(error).startswith("unknown") else None
            self.error(str(error), hint, self.span_of(offset + error.offset, max(1, len(word))))
            return []

    def _names(
        self, node: expr.Expr, known: Collection[str] | None, types: Collection[str], text: str, reals: bool
    ) -> list[str]:
        if isinstance(node, expr.Literal):
            if isinstance(node.value, float) and not reals:
                start = _find(r"[0-9_]*\.|[0-9_]+[eE]", text)
                raise expr.ExprError(f"expressions take whole numbers only, not {node.value}", start)
            if isinstance(node.value, int) and node.value >= INT_LIMIT:
                raise expr.ExprError("the number does not fit in 64 bits", _find(r"[0-9]\w{15}", text))
            return []
        if isinstance(node, expr.Name):
            if known is not None and node.name not in known:
                raise expr.ExprError(f"unknown name '{node.name}'", _find(rf"{node.name}\b", text))
            return [node.name]
        if node.op.isidentifier():
            _check_call(node, _find(rf"{node.op}\s*\(", text), reals)
        if node.op == "sizeof":
            if node.operands[0] not in [expr.Name(name) for name in (*types, *DTYPES)]:
                message = "sizeof takes a dtype, or outside a caller's shape a name from `dtypes`"
                raise expr.ExprError(message, _find("sizeof", text))
            return []
        return [name for operand in node.operands for name in self._names(operand, known, types, text, reals)]


def _find(pattern: str, text: str) -> int:
    match = re.search(rf"(?<!\w)(?:{pattern})", text)
    return match.start() if match else 0


def _name_hint(word: str, known: Collection[str], types: Collection[str]) -> str:
    if word in types or word in DTYPES:
        return "a dtype is no number; use sizeof(T), or give an implementation its own `dtypes`"
    return did_you_mean(word, known) or f"the names here are {', '.join(dict.fromkeys(known)) or 'none'}"


def _siblings(path: Path) -> list[str]:
    try:
        return [sibling.name for sibling in path.parent.iterdir() if sibling.suffix == path.suffix]
    except OSError:
        return []


def _check_call(call: expr.Apply, offset: int, reals: bool) -> None:
    functions = [*INTEGER_FUNCTIONS, "sizeof", *(MATHS_FUNCTIONS if reals else ())]
    if call.op not in functions and not (reals and call.op in DTYPES):
        raise expr.ExprError(f"there is no function '{call.op}'; use {', '.join(functions)}", offset)
    if len(call.operands) not in _ARITIES.get(call.op, range(2, limits.EXPRESSION_LENGTH)):
        raise expr.ExprError(f"'{call.op}' cannot take {len(call.operands)} argument(s)", offset)
