"""Works out WGSL's constants, type layouts, workgroup memory and calls."""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise

from kbuild.backends.shared.compilers import call_graph
from kbuild.backends.wgpu import wgsl
from kbuild.backends.wgpu.wgsl import Declaration, Module, Tokens
from kbuild.core.dtypes import DTYPES
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.core.info import Allocation, Info, SharedMemory
from kbuild.core.records import frozen
from kbuild.core.rounding import round_up

SCALARS = ("f16", "f32", "f64", "i32", "u32", "i64", "u64")
TYPE_FEATURES = {"f16": "shader-f16", "f64": "shader-f64", "i64": "shader-int64", "u64": "shader-int64"}
_SHORT_SUFFIXES = {"f": "f32", "h": "f16", "i": "i32", "u": "u32"}
# No real shader nests aliases or constants this deep; one that refers to itself does.
MAX_NESTING = 32


class Unknown(Exception):
    """The text is wrong, or uses more of WGSL than is read here."""


@frozen
class TypeLayout:
    size: int
    alignment: int
    scalar: str | None
    """What it is made of. None for a struct."""
    element: str
    """The type inside all its arrays."""
    element_bytes: int
    count: int = 1


class Reflection:
    def __init__(self, module: Module) -> None:
        self.declarations = module.declarations
        self._values: dict[str, int] = {}

    def integer(self, tokens: Tokens, depth: int = 0) -> int:
        """The value of a constant expression."""
        if depth > MAX_NESTING:
            raise Unknown
        for token in tokens:
            declaration = self.declarations.get(token.text)
            is_constant = declaration is not None and declaration.keyword in ("const", "override")
            if declaration and is_constant and token.text not in self._values:
                self._values[token.text] = self.integer(declaration.value, depth + 1)
        text = re.sub(r"\b(\d+|0[xX][0-9a-fA-F]+)l?[iu]\b", r"\1", wgsl.spell(tokens))
        try:
            return int(evaluate(text, self._values))
        except (ExprError, ValueError, OverflowError):
            raise Unknown from None

    def resolve(self, tokens: Tokens) -> Tokens:
        """The type behind any aliases."""
        for _ in range(MAX_NESTING):
            declaration = self.declarations.get(tokens[0].text) if tokens else None
            if declaration is None or declaration.keyword != "alias":
                break
            tokens = declaration.value
        return tokens

    def struct(self, tokens: Tokens) -> Declaration | None:
        declaration = self.declarations.get(wgsl.spell(self.resolve(tokens)))
        return declaration if declaration and declaration.keyword == "struct" else None

    def layout(self, tokens: Tokens, depth: int = 0) -> TypeLayout:
        """An array with no length counts as one element."""
        tokens = self.resolve(tokens)
        if not tokens or depth > MAX_NESTING:
            raise Unknown
        name, arguments = tokens[0].text, wgsl.split_commas(tokens[2:-1])
        if name in (*SCALARS, "bool"):
            return _scalar(name)
        if struct := self.struct(tokens):
            return self._struct_layout(struct, depth)
        inner = self.layout(arguments[0], depth + 1) if arguments else None
        if name == "atomic" and inner:
            return inner
        if name == "array" and inner:
            length = self.integer(arguments[1]) if len(arguments) > 1 else 1
            size = length * round_up(inner.size, inner.alignment)
            return replace(inner, size=size, count=length * inner.count)
        shape = re.fullmatch(r"(vec|mat([234])x)([234])([fhiu])?", name)
        if shape is None or (inner := _scalar(_SHORT_SUFFIXES[shape[4]]) if shape[4] else inner) is None:
            raise Unknown
        rows = int(shape[3])
        alignment = inner.size * (4 if rows == 3 else rows)
        size = int(shape[2]) * alignment if shape[2] else inner.size * rows
        return TypeLayout(size, alignment, inner.scalar, f"{shape[1]}{rows}<{inner.element}>", size)

    def fields(self, struct: Declaration, depth: int = 0) -> list[tuple[Declaration, int, TypeLayout]]:
        """Each member with its offset."""
        fields, end = [], 0
        for member in wgsl.members(struct):
            layout = self.layout(member.type, depth + 1)
            size = self.attribute(member, "size") or layout.size
            alignment = self.attribute(member, "align") or layout.alignment
            offset = round_up(end, alignment)
            fields.append((member, offset, replace(layout, size=size, alignment=alignment)))
            end = offset + size
        return fields

    def _struct_layout(self, struct: Declaration, depth: int) -> TypeLayout:
        fields = self.fields(struct, depth)
        alignment = max((layout.alignment for _, _, layout in fields), default=1)
        size = round_up(max((offset + layout.size for _, offset, layout in fields), default=0), alignment)
        return TypeLayout(size, alignment, None, struct.name.text, size)

    def attribute(self, declaration: Declaration, name: str) -> int | None:
        attribute = declaration.attributes.get(name)
        return self.integer(attribute.arguments[0]) if attribute and attribute.arguments else None

    def group(self, entry: str) -> tuple[int, ...] | None:
        """An entry point's workgroup size, if its text tells."""
        attribute = self.declarations[entry].attributes.get("workgroup_size")
        if attribute and attribute.arguments:
            with suppress(Unknown):
                return (*map(self.integer, attribute.arguments), 1, 1)[:3]
        return None

    def info(self, entry: str) -> Info:
        uses = {
            name: {token.text for token in declaration.value}
            for name, declaration in self.declarations.items()
            if declaration.keyword == "fn"
        }
        calls = {name: self._callees(name) for name in uses}
        functions = call_graph.describe(calls, entry, {})
        used = set().union(*(uses[function.name] for function in functions))
        variables = [one for name, one in self.declarations.items() if name in used]
        try:
            allocations = tuple(self._allocation(one) for one in variables if "workgroup" in one.qualifiers)
        except Unknown:
            return Info(functions=functions)
        total = sum(allocation.bytes for allocation in allocations)
        return Info(shared_memory=SharedMemory(total, allocations), functions=functions)

    def _callees(self, function: str) -> set[str]:
        body = self.declarations[function].value
        called = {name.text for name, after in pairwise(body) if after.text == "("}
        return {name for name in called & self.declarations.keys() if self.declarations[name].keyword == "fn"}

    def _allocation(self, variable: Declaration) -> Allocation:
        layout = self.layout(variable.type)
        return Allocation(variable.name.text, layout.element, layout.count, layout.size)


def _scalar(name: str) -> TypeLayout:
    size = DTYPES[name].size_bytes if name in DTYPES else 4
    return TypeLayout(size, size, name, name, size)
