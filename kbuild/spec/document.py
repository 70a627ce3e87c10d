"""Reads YAML into plain values, and keeps where each came from.

It builds from the parser's events, so that every limit applies before anything is expanded.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kbuild.core.errors import Diagnostic, Span, SpecError

MAX_FILE_BYTES = 1 << 20
MAX_NESTING = 32
MAX_VALUES = 100_000

Key = str | int
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Stricter than YAML 1.1, which reads 010 as 8 and 1:30 as 90, and wider, as it reads 1e-3 as text.
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,40}")
_FLOAT = re.compile(r"[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")


@dataclass
class Node:
    """A YAML value. A mapping's or list's `value` holds plain values, and `children` their nodes."""

    value: Any
    span: Span
    children: dict[Key, "Node"] = field(default_factory=dict)
    keys: dict[Key, Span] = field(default_factory=dict)
    text_start: Span | None = None
    """Where a scalar's own text begins, after any quote or block header."""
    size: int = 1

    def at(self, *path: Key) -> "Node":
        """The nearest node on a path. A missing step, as for a scalar read as a list, is skipped."""
        node = self
        for step in path:
            node = node.children.get(step, node)
        return node

    def key_span(self, *path: Key) -> Span:
        parent = self.at(*path[:-1])
        return parent.keys.get(path[-1], parent.span)

    def set_default(self, key: Key, other: "Node") -> None:
        """Takes a key from another mapping, unless this one has it."""
        if key not in self.children:
            self.value[key], self.children[key] = other.value[key], other.children[key]
            self.keys[key] = other.keys[key]

    def copy(self) -> "Node":
        return Node(dict(self.value), self.span, dict(self.children), dict(self.keys))


def read_documents(path: Path, errors: list[Diagnostic]) -> list[Node]:
    """The file's documents that are not empty. Mistakes are added to `errors`."""
    top = Span(str(path), 1, 1)
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        errors.append(Diagnostic(f"cannot read {path}: {error.strerror}"))
        return []
    if len(data) > MAX_FILE_BYTES:
        errors.append(Diagnostic(f"the file is larger than the limit of {MAX_FILE_BYTES >> 20} MiB", top))
        return []
    builder = _Builder(str(path), data, errors)
    try:
        return [node for node in builder.documents() if node.value is not None]
    except yaml.MarkedYAMLError as error:
        errors.append(builder.explain(error))
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        message = f"the file is not UTF-8 or UTF-16 text: {error.reason}"
        errors.append(Diagnostic(message, Span(top.file, line, 1), "save it as UTF-8"))
    except SpecError as error:
        errors.extend(error.diagnostics)
    return []


def _scalar_value(text: str) -> object:
    if text in _NULLS:
        return None
    if _INTEGER.fullmatch(text):
        return int(text.replace("_", ""))
    if _FLOAT.fullmatch(text):
        return float(text.replace("_", ""))
    if text.lower() in (".inf", "-.inf", "+.inf", ".nan"):
        return float(text.replace(".", ""))
    return _BOOLEANS.get(text.lower(), text)


class _Builder:
    def __init__(self, file: str, data: bytes, errors: list[Diagnostic]) -> None:
        self.file = file
        self.lines = data.decode("utf-8-sig", errors="replace").splitlines()
        self.events: Iterator[Any] = yaml.parse(data, _LOADER)
        self.errors = errors
        self.anchors: dict[str, Node] = {}
        self.values = 0

    def documents(self) -> Iterator[Node]:
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                yield self.node(next(self.events), 0)

    def span(self, event: Any) -> Span:
        start, end = event.start_mark, event.end_mark
        length = end.column - start.column if end.line == start.line else 1
        return Span(self.file, start.line + 1, start.column + 1, max(1, length))

    def node(self, event: Any, depth: int) -> Node:
        span, before = self.span(event), self.values
        if depth > MAX_NESTING:
            raise SpecError(Diagnostic(f"values are nested deeper than the limit of {MAX_NESTING}", span))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise SpecError(Diagnostic(f"no anchor '&{event.anchor}' is complete before here", span))
            self.count(self.anchors[event.anchor].size, span)
            return self.anchors[event.anchor]
        self.count(1, span)
        if event.tag is not None and not event.tag.endswith("2002:str"):
            hint = "put text that starts with '!' in quotes"
            raise SpecError(Diagnostic(f"specs take no YAML tags, and '{event.tag}' is one", span, hint))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar_value(event.value) if event.implicit[0] else event.value
            node = Node(value, span, text_start=self.text_start(event, span))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self.node(item, depth + 1) for item in self.until(yaml.SequenceEndEvent)]
            node = Node([item.value for item in items], span, dict(enumerate(items)))
        else:
            node = self.mapping(span, depth)
        node.size = self.values - before
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def count(self, values: int, span: Span) -> None:
        self.values += values
        if self.values > MAX_VALUES:
            message = (
                f"with its aliases expanded, the file holds more than the limit of {MAX_VALUES:,} values"
            )
            raise SpecError(Diagnostic(message, span))

    def until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self.events), end):
            yield event

    def mapping(self, span: Span, depth: int) -> Node:
        node = Node({}, span)
        merged: Sequence[Node] = ()
        for event in self.until(yaml.MappingEndEvent):
            key, child = self.node(event, depth + 1), self.node(next(self.events), depth + 1)
            if key.value == "<<":
                merged = [*merged, *(child.children.values() if isinstance(child.value, list) else [child])]
            elif not isinstance(key.value, str):
                self.errors.append(_not_a_name(key, getattr(event, "value", "this")))
            elif key.value in node.keys:
                hint = f"it first stands on line {node.keys[key.value].line}"
                self.errors.append(Diagnostic(f"duplicate key '{key.value}'", key.span, hint))
            else:
                node.value[key.value], node.children[key.value] = child.value, child
                node.keys[key.value] = key.span
        for other in merged:
            if not isinstance(other.value, dict):
                raise SpecError(Diagnostic("'<<' merges mappings only", other.span))
            for name in other.children:
                node.set_default(name, other)
        return node

    def text_start(self, event: Any, span: Span) -> Span:
        if event.style in ("|", ">"):
            line = self.line(span.line + 1 + len(event.value) - len(event.value.lstrip("\n")))
            return Span(self.file, span.line + 1, len(line) - len(line.lstrip()) + 1)
        return Span(self.file, span.line, span.column + (1 if event.style else 0))

    def line(self, number: int) -> str:
        return self.lines[number - 1] if number <= len(self.lines) else ""

    def explain(self, error: yaml.MarkedYAMLError) -> Diagnostic:
        mark = error.problem_mark or error.context_mark
        span = Span(self.file, mark.line + 1, mark.column + 1) if mark else Span(self.file, 1, 1)
        line, problem = self.line(span.line), error.problem or "it cannot be read"
        if "\t" in line[: span.column]:
            span = Span(self.file, span.line, line.index("\t") + 1)
            return Diagnostic("YAML does not allow a tab here", span, "indent with spaces")
        hint = None
        if "\xa0" in line:
            hint = "this line has a no-break space; type plain spaces instead"
        elif "mapping values" in problem:
            hint = (
                "check the indentation; if the value itself has ': ', as 'a ? b : c' does, put it in quotes"
            )
        elif "flow" in (error.context or "") and error.context_mark:
            opened = error.context_mark.line + 1
            hint = (
                f"close the bracket from line {opened}; inside brackets, quote any value with [ ] or a comma"
            )
        return Diagnostic(f"invalid YAML: {problem}", span, hint)


def _not_a_name(key: Node, text: str) -> Diagnostic:
    if isinstance(key.value, bool):
        return Diagnostic(
            f"YAML reads {text} as a boolean, not a name", key.span, f'write "{text}" in quotes'
        )
    return Diagnostic(f"a key must be a name, and {text or 'this'} is not", key.span)
