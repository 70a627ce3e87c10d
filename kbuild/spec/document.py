"""Reads YAML into plain values, and keeps where each came from.

It builds from the parser's events, so that every limit applies before anything is expanded.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from kbuild.core.encoding import decode
from kbuild.core.errors import Diagnostic, Span, SpecError, did_you_mean
from kbuild.spec import limits
from kbuild.spec.scalars import Extent

Key = str | int
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
# Stricter than YAML 1.1, which reads 010 as 8 and 1:30 as 90, and wider, as it reads 1e-3 as text.
_INTEGER = re.compile(r"[-+]?[0-9][0-9_]{0,40}")
_FLOAT = re.compile(r"[-+]?([0-9][0-9_]*(\.[0-9_]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_UNPRINTABLE = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_TOO_DEEP = f"values are nested deeper than the limit of {limits.NESTING}"
# By words in the parser's message.
_SYNTAX_HINTS = {
    "mapping values": "check the indentation, and that a space follows each key's ':'; "
    "a value with ': ' in it, such as 'a ? b : c', goes in quotes",
    "quoted": "close the quote; between double quotes, a backslash is written twice",
    "simple key": "a key ends with ':' and a space",
    "cannot start any token": "put the value in quotes",
    "alias": "put a value that starts with '*' in quotes",
    "block mapping": "indent this line like the keys beside it, or quote the whole value",
    "block collection": "indent this line like the items beside it",
}


@dataclass(slots=True)
class Node:
    """A YAML value. A mapping's or list's `value` holds plain values, and `children` their nodes."""

    value: Any
    span: Span
    children: dict[Key, "Node"] = field(default_factory=dict)
    keys: dict[Key, Span] = field(default_factory=dict)
    extent: Extent | None = None
    """How a scalar stands in its file."""
    size: int = 1
    height: int = 0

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

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    def copy(self) -> "Node":
        return Node(dict(self.value), self.span, dict(self.children), dict(self.keys))


def read_documents(path: Path, errors: list[Diagnostic]) -> list[Node]:
    """The file's documents that are not empty. Mistakes are added to `errors`."""
    top = Span(str(path), 1, 1)
    try:
        with path.open("rb") as file:
            data = file.read(limits.FILE_BYTES + 1)
    except OSError as error:
        errors.append(Diagnostic(f"cannot read {path}: {error.strerror}"))
        return []
    if len(data) > limits.FILE_BYTES:
        errors.append(Diagnostic(f"the file is larger than the limit of {limits.FILE_BYTES >> 20} MiB", top))
        return []
    text = decode(data)
    if odd := _UNPRINTABLE.search(text):
        errors.append(_unprintable(str(path), text, odd.start()))
        return []
    builder = _Builder(str(path), text, errors)
    try:
        return [node for node in builder.documents() if node.value is not None]
    except yaml.MarkedYAMLError as error:
        errors.append(builder.explain(error))
    except SpecError as error:
        errors.extend(error.diagnostics)
    return []


def _unprintable(file: str, text: str, position: int) -> Diagnostic:
    span = Span(file, text.count("\n", 0, position) + 1, position - text.rfind("\n", 0, position))
    hint = "remove it, and save the file as UTF-8"
    return Diagnostic(f"a spec cannot hold the character U+{ord(text[position]):04X}", span, hint)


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
    def __init__(self, file: str, text: str, errors: list[Diagnostic]) -> None:
        self.file = file
        self.lines = text.split("\n")
        self.events: Iterator[Any] = yaml.parse(text, _LOADER)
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
        aliased = self.anchors.get(str(event.anchor)) if isinstance(event, yaml.AliasEvent) else None
        if depth + (aliased.height if aliased else 0) > limits.NESTING:
            raise SpecError(Diagnostic(_TOO_DEEP, span))
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                hint = did_you_mean(str(event.anchor), self.anchors) or "quote a value that starts with '*'"
                raise SpecError(
                    Diagnostic(f"no anchor '&{event.anchor}' is complete before here", span, hint)
                )
            self.count(self.anchors[event.anchor].size, span)
            return self.anchors[event.anchor]
        self.count(1 + len(getattr(event, "value", "")) // limits.CHARACTERS_PER_VALUE, span)
        if event.tag is not None and not event.tag.endswith("2002:str"):
            hint = "put text that starts with '!' in quotes"
            raise SpecError(Diagnostic(f"specs take no YAML tags, and '{event.tag}' is one", span, hint))
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar_value(event.value) if event.implicit[0] else event.value
            node = Node(value, span, extent=self.extent(event, span))
        elif isinstance(event, yaml.SequenceStartEvent):
            items = [self.node(item, depth + 1) for item in self.until(yaml.SequenceEndEvent)]
            node = Node([item.value for item in items], span, dict(enumerate(items)))
        else:
            node = self.mapping(span, depth)
        node.size = self.values - before
        if node.children:
            node.height = 1 + max(child.height for child in node.children.values())
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def extent(self, event: Any, span: Span) -> Extent:
        return Extent(self.lines, span, event.end_mark.line + 1, event.value)

    def count(self, values: int, span: Span) -> None:
        self.values += values
        if self.values > limits.VALUES:
            message = (
                f"with its aliases expanded, the file holds more than the limit of {limits.VALUES:,} values"
            )
            raise SpecError(Diagnostic(message, span))

    def until(self, end: type) -> Iterator[Any]:
        while not isinstance(event := next(self.events), end):
            yield event

    def mapping(self, span: Span, depth: int) -> Node:
        node = Node({}, span)
        merged: list[Node] = []
        for event in self.until(yaml.MappingEndEvent):
            key, child = self.node(event, depth + 1), self.node(next(self.events), depth + 1)
            if key.value == "<<":
                merged += child.children.values() if isinstance(child.value, list) else [child]
            else:
                self.add_entry(node, key, child)
        for other in merged:
            if not isinstance(other.value, dict):
                raise SpecError(Diagnostic("'<<' merges mappings only", other.span))
            for name in other.children:
                node.set_default(name, other)
        return node

    def add_entry(self, node: Node, key: Node, child: Node) -> None:
        name = key.extent.text if key.extent else ""
        if not isinstance(key.value, str):
            self.errors.append(_not_a_name(key, name))
            if not name.isidentifier():  # a word such as `on` is kept, so that its uses are not errors too
                return
        if name in node.keys:
            hint = f"it first stands on line {node.keys[name].line}"
            self.errors.append(Diagnostic(f"duplicate key '{name}'", key.span, hint))
        else:
            node.value[name], node.children[name], node.keys[name] = child.value, child, key.span

    def explain(self, error: yaml.MarkedYAMLError) -> Diagnostic:
        mark, opened = error.problem_mark or error.context_mark, error.context_mark
        problem, context = error.problem or "it cannot be read", error.context or ""
        if "nesting" in problem:  # libyaml looks ahead, and may meet its own limit before we meet ours
            problem = _TOO_DEEP
        if opened and ("quoted" in context or "simple key" in context):
            mark = opened  # the parser notices these only further on
        span = Span(self.file, mark.line + 1, mark.column + 1) if mark else Span(self.file, 1, 1)
        line = self.line(span.line)
        if "\t" in line[: span.column] or ("tab" in problem and "\t" in line):
            span = Span(self.file, span.line, line.index("\t") + 1)
            return Diagnostic("YAML does not allow a tab here", span, "indent with spaces")
        hint = next((hint for word, hint in _SYNTAX_HINTS.items() if word in f"{context} {problem}"), None)
        # A no-break space after a key's ':' makes the line a text, which the parser minds on the next one.
        for number in (span.line, span.line - 1):
            if number and (column := self.line(number).partition("#")[0].find("\xa0") + 1):
                span, hint = Span(self.file, number, column), "type a plain space instead"
                return Diagnostic("YAML does not take a no-break space for a space", span, hint)
        if line.startswith("```"):
            hint = "remove the Markdown fence around the spec"
        elif "flow" in context and opened:
            hint = (
                f"close the bracket from line {opened.line + 1}, and quote any value in it that has [ or {{"
            )
        if not line.strip():  # the file ended too soon, so point at its last character
            written = "\n".join(self.lines[: span.line]).rstrip().split("\n")
            span = Span(self.file, len(written), max(1, len(written[-1])))
        return Diagnostic(f"invalid YAML: {problem}", span, hint)

    def line(self, number: int) -> str:
        return self.lines[number - 1] if number <= len(self.lines) else ""


def _not_a_name(key: Node, text: str) -> Diagnostic:
    if isinstance(key.value, bool):
        hint = f'write "{text}" in quotes'
        return Diagnostic(f"YAML reads {text} as a boolean, not a name", key.span, hint)
    if re.fullmatch(r"[0-9]{3}", text):
        return Diagnostic("YAML ends a number at a comma", key.span, "write 1000000 or 1_000_000")
    return Diagnostic(f"a key must be a name, and {text[:40] or 'this'} is not", key.span)
