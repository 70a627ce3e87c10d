"""Makes small mistakes in a kernel's text, one at a time."""

import re
from dataclasses import dataclass

OPERATORS = {
    "+": ["-"],
    "-": ["+"],
    "*": ["+", "/"],
    "/": ["*"],
    "%": ["/"],
    "&": ["|"],
    "&&": ["||"],
    "+=": ["=", "-="],
    "*=": ["="],
    "min": ["max"],
    "max": ["min"],
    "fmax": ["fmin"],
    "sum": ["max"],
    "argmax": ["argmin"],
    "exp": ["exp2"],
    "log": ["log2"],
    "erf": ["tanh"],
    "rsqrt": ["sqrt"],
    "silu": ["sigmoid"],
    "fabs": [""],
}
COMPARISONS = {"<": ["<="], "<=": ["<"], ">": [">="], ">=": [">"]}
C_TYPES = {"float": ["f16"], "ACC": ["f16"], "int": ["i8"], "unsigned": ["u8"], "index_t": ["i16"]}
_TOKEN = re.compile(r"//[^\n]*|\"[^\"]*\"|@?[A-Za-z_]\w*|\d(?:e-|[\w.])*|\+\+|[-+*<>=!]=|&&|\S")
_ELEMENT = re.compile(r"\b(\w+)\[([\w, +]+)\]")


@dataclass(frozen=True)
class Mutant:
    kind: str
    original: str
    start: int
    end: int
    new: str

    @property
    def text(self):
        return self.original[: self.start] + self.new + self.original[self.end :]

    def __str__(self):
        """The change, with its line's number and what is around it."""
        before = self.original[: self.start].rpartition("\n")[2].lstrip()[-28:]
        after = self.original[self.end :].partition("\n")[0][:20]
        line = self.original.count("\n", 0, self.start) + 1
        return f"{line}: {before}«{self.original[self.start : self.end]} → {self.new}»{after}"


def _of_tokens(text):
    for token in _TOKEN.finditer(text):
        word, is_spaced = token[0], text[token.end() :].startswith(" ")
        changes = [("operator", new) for new in OPERATORS.get(word, ()) if is_spaced or word.isalpha()]
        changes += [("bound", new) for new in COMPARISONS.get(word, ()) if is_spaced]
        if word.isdigit():
            changes.append(("bound", str(int(word) + 1)))
        elif word[0].isdigit():
            changes.append(("operator", repr(float(word.rstrip("fu")) * 1.05)))
        yield from (Mutant(kind, text, *token.span(), new) for kind, new in changes)


def of_declarative(text, args):
    """`args` are the spec's."""
    yield from _of_tokens(text)
    axes = {name: re.findall(r"[^[\].,]+(?=[],])", said) for name, said in args.items()}
    sizes = list(dict.fromkeys(re.findall(r"[a-z]\w*", " ".join(map(" ".join, axes.values())))))
    extents = {}
    for element in _ELEMENT.finditer(text):
        extents |= dict(zip(element[2].split(", "), axes.get(element[1], ()), strict=False))
        for index in re.finditer(r"\b[a-z]\b", element[2]):
            place = (text, element.start(2) + index.start(), element.start(2) + index.end())
            yield from (Mutant("index", *place, new) for new in (f"{index[0]} + 1", f"{index[0]} / 2"))
        narrower = "i8" if " i" in args.get(element[1], "") else "f16"
        yield Mutant("type", text, *element.span(), f"({narrower}){element[0]}")
    for name in re.finditer(r"\b[a-z]\w*\b(?![(\[])", text):
        if name[0] in sizes:
            yield Mutant("bound", text, *name.span(), f"({name[0]} - 1)")
            yield Mutant("index", text, *name.span(), sizes[sizes.index(name[0]) - 1])
        elif name[0] in args:
            yield from (Mutant("type", text, *name.span(), f"({type}){name[0]}") for type in ("int", "f16"))
    for clause in re.finditer(r"for (?:\w, )*(\w)(?=\))", text):
        tests = [
            f"{clause[1]} > 0",
            *([f"{clause[1]} + 1 < {extents[clause[1]]}"] if clause[1] in extents else []),
        ]
        yield from (Mutant("bound", text, *clause.span(), f"{clause[0]} if {test}") for test in tests)


def of_portable(text):
    yield from _of_tokens(text)
    for token in _TOKEN.finditer(text):
        is_parameter = "@kernel" in text[: token.start()].rpartition("{")[2]
        if not is_parameter:
            yield from (Mutant("type", text, *token.span(), new) for new in C_TYPES.get(token[0], ()))
        if token[0] == "@inner":
            yield Mutant("barrier", text, *token.span(), "@inner @nobarrier")
        elif token[0] == "@atomic":
            yield Mutant("barrier", text, *token.span(), "")
    for subscript in re.finditer(r"(?<=\[)[a-z]\w*(?=\])", text):
        yield Mutant("index", text, *subscript.span(), f"{subscript[0]} + 1")
    for first, second in (
        "xy",
        "ij",
        "mn",
        "nk",
        ("row", "col"),
        ("rows", "cols"),
        ("top", "left"),
        ("ready", "arriving"),
    ):
        for name in re.finditer(
            rf"(?<!int )\b({first}|{second})\b", re.sub(r"//.*", lambda one: " " * len(one[0]), text)
        ):
            yield Mutant("index", text, *name.span(), second if name[0] == first else first)
