"""The grammar of attributes, types and declarations."""

from kbuild.core.errors import SourceError, Span, UnknownName, did_you_mean
from kbuild.okl import attributes, syntax
from kbuild.okl.lexer import ATTRIBUTE, NAME, Token
from kbuild.okl.parse_expressions import KEYWORDS, ExpressionParser, is_changing_reference

_RESTRICT = ("restrict", "__restrict", "__restrict__")
_QUALIFIERS = {
    **{word: word for word in ("const", "volatile", "static", "typedef")},
    **dict.fromkeys(("constexpr", "__constant__"), "const"),
    **dict.fromkeys((*_RESTRICT, "inline", "extern", "register", "mutable", "__inline", "__inline__"), ""),
    **dict.fromkeys(("__device__", "__host__", "__forceinline__", "__noinline__"), ""),
}
OVERLOADABLE = frozenset(("+", "-", "*", "/", "%", "&", "|", "^", "<<", ">>"))
OVERLOADABLE |= {f"{op}=" for op in OVERLOADABLE} | {"==", "!=", "<", "<=", ">", ">=", "~"}
HINT = "__attribute__"
# `aligned` and `packed` are not among them, since they would move a struct's members.
_HARMLESS_HINTS = (
    "always_inline",
    "noinline",
    "flatten",
    "unused",
    "const",
    "pure",
    "hot",
    "cold",
    "fallthrough",
)
_INTEGER_BITS = {"char": 8, "short": 16, "": 32, "long": 64, "long long": 64}
_OTHER_TYPES = {
    "float": "f32",
    "double": "f64",
    "bool": "bool",
    "_Bool": "bool",
    "void": "void",
    "auto": "auto",
}
_TYPE_WORDS = frozenset(("char", "short", "int", "long", "signed", "unsigned", *_OTHER_TYPES))
_TYPE_STARTS = _TYPE_WORDS | _QUALIFIERS.keys() | {"struct", "union", "enum"}
_MISPLACED_WORDS = {
    "class": "use a struct, and functions that take it",
    **dict.fromkeys(("template", "namespace"), "it goes outside functions"),
}

_NamedType = syntax.Name | syntax.Record | syntax.Enumeration | syntax.VectorOf | syntax.Instantiation


def _builtin_type(words: list[str], span: Span) -> str:
    if len(words) == 1 and words[0] in (*_OTHER_TYPES, "char"):
        return _OTHER_TYPES.get(words[0], "char")
    if sorted(words) == ["double", "long"]:
        return "f64"  # as in CUDA
    width = " ".join(word for word in words if word not in ("int", "signed", "unsigned"))
    if width not in _INTEGER_BITS or words.count("int") > 1 or {"signed", "unsigned"} <= set(words):
        raise SourceError(f"'{' '.join(words)}' is not a supported type", span)
    return f"{'u' if 'unsigned' in words else 'i'}{_INTEGER_BITS[width]}"


class DeclarationParser(ExpressionParser):
    is_parallel = False
    declares_variable = False
    """Whether this is a local variable's declaration, whose alignment no result depends on."""

    def attributes(self) -> list[syntax.Attribute]:
        found = []
        while self.token.kind == ATTRIBUTE or self.token.text == HINT:
            if not self.skip_hints():
                found.append(self.attribute())
        return found

    def skip_hints(self) -> bool:
        """Moves past a `__attribute__((...))` that changes no result. Any other is an error."""
        if not self.accept(HINT):
            return False
        self.expect("(")
        self.expect("(")
        while self.token.kind == NAME:
            word = self.take()
            if word.text.strip("_") == "aligned" and self.declares_variable:
                self.arguments()
            elif word.text.strip("_") not in _HARMLESS_HINTS:
                raise SourceError(f"{HINT}(({word.text})) is not supported", word.span, "leave it out")
            self.accept(",")
        self.expect(")")
        self.expect(")")
        return True

    def attribute(self) -> syntax.Attribute:
        token = self.take()
        if token.text not in attributes.PLACES:
            hint = did_you_mean(token.text, attributes.PLACES)
            raise SourceError(f"unknown attribute '{token.text}'", token.span, hint)
        self.is_parallel |= token.text not in attributes.ON_NAMES
        args: list[syntax.Expr | syntax.Attribute | None] = []
        if self.token.text == "(" and self.peek().text == ")":
            self.seek(self.position + 2)
        elif token.text not in attributes.WITHOUT_ARGUMENTS and self.accept("("):
            self.descend()
            args = self.listed(self.attribute_argument)
            self.depth -= 1
        return syntax.Attribute(token.text, args, token.span)

    def attribute_argument(self) -> syntax.Expr | syntax.Attribute | None:
        if self.token.text in (",", ")"):
            return None
        return self.attribute() if self.token.kind == ATTRIBUTE else self.assignment()

    def starts_type(self, ahead: int = 0) -> bool:
        text = self.tokens[self.position + ahead].text
        if text in self.names and isinstance(self.names[text], syntax.StructTemplate | None):
            return True
        if text == "vec" and self.peek(ahead + 1).text == "<":
            element = self.peek(ahead + 2).text
            return text not in self.names or element in _TYPE_STARTS or self.names.get(element, 0) is None
        return text in _TYPE_STARTS

    def specifiers(self) -> syntax.Specifiers:
        self.descend()
        span = self.token.span
        base: _NamedType | None = None
        type_words, words, marks = [], set(), []
        while True:
            text = self.token.text
            if text in _QUALIFIERS:
                words.add(_QUALIFIERS[self.take().text])
                self.declares_variable &= text != "typedef"
            elif text in _TYPE_WORDS and base is None:
                type_words.append(self.take().text)
            elif self.token.kind == ATTRIBUTE or text == HINT:
                marks += self.attributes()
            elif base is None and not type_words:
                base = self.named_type()
            else:
                break
        self.depth -= 1
        return syntax.Specifiers(base or _builtin_type(type_words, span), frozenset(words), marks, span)

    def named_type(self) -> _NamedType:
        token = self.token
        if token.text in _MISPLACED_WORDS and token.text not in self.names:
            raise SourceError(
                f"'{token.text}' is not supported here", token.span, _MISPLACED_WORDS[token.text]
            )
        if not self.starts_type():
            raise self.unknown_type() if token.kind == NAME else self.expected("a type")
        self.take()
        if token.text in ("struct", "union"):
            return self.record(token)
        if token.text == "enum":
            return self.enumeration()
        if token.text == "vec" and self.accept("<"):
            element = self.type_name()
            self.expect(",")
            vector = syntax.VectorOf(element, self.template_value())
            self.close_angle()
            return vector
        if isinstance(self.names.get(token.text), syntax.StructTemplate):
            return syntax.Instantiation(token.text, self.angled(self.template_argument), token.span)
        return syntax.Name(token.text, token.span)

    def unknown_type(self) -> SourceError:
        types = [*_TYPE_WORDS, *(name for name, meaning in self.names.items() if meaning is None)]
        name = self.token.text
        hint = did_you_mean(name, sorted(types)) or "give it under the spec's dtypes or defines"
        return UnknownName(f"unknown type '{name}'", self.token.span, hint, name, is_type=True)

    def tag(self) -> str | None:
        """As in C++, a tag also names its type, unless the name is taken."""
        if self.token.text == "{":
            return None
        tag = self.identifier().text
        if self.token.text == "{":
            self.names.setdefault(tag, None)
        return tag

    def record(self, keyword: Token) -> syntax.Record:
        tag = self.tag()
        if not self.accept("{"):
            return syntax.Record(tag, None, keyword.span)
        outer_names, self.names = self.names, dict(self.names)
        fields, self.declares_variable = [], False
        while not self.accept("}"):
            if not self.accept(";"):
                fields.append(self.field())
        self.names = outer_names
        return syntax.Record(tag, fields, keyword.span, keyword.text == "union")

    def field(self) -> syntax.Declaration:
        specifiers = self.specifiers()
        base = specifiers.base
        if self.token.text == ";" and isinstance(base, syntax.Record) and base.tag is None:
            raise SourceError("a struct within a struct needs a member's name", base.span)
        # A member's name hides nothing, so `half half;` may be followed by another `half`.
        names, self.names = self.names, dict(self.names)
        field = self.declaration(specifiers)
        self.names = names
        return field

    def enumeration(self) -> syntax.Enumeration:
        tag, members = self.tag(), []
        if self.accept("{"):
            while self.token.text != "}":
                name = self.identifier()
                members.append((name, self.assignment() if self.accept("=") else None))
                self.names[name.text] = syntax.Declarator(name.text, [], [], name.span)
                if not self.accept(","):
                    break
            self.expect("}")
        return syntax.Enumeration(tag, members)

    def type_name(self) -> syntax.TypeName:
        specifiers = self.specifiers()
        declarator = self.declarator(needs_name=False)
        if declarator.name:
            raise SourceError(f"expected a type alone, found the name '{declarator.name}'", declarator.span)
        attributes.by_name(specifiers.attributes + declarator.attributes, attributes.ON_POINTERS)
        return syntax.TypeName(specifiers, declarator.derivations)

    def declarator(self, needs_name: bool = True) -> syntax.Declarator:
        derivations, marks = [], []
        while self.token.text in ("*", "&"):
            op, is_const = self.take(), False
            marks += self.attributes()
            while self.token.text in ("const", "volatile", *_RESTRICT):
                is_const |= self.take().text == "const"
                marks += self.attributes()
            derivations.append(syntax.Derivation(op.text, None, is_const, op.span))
        inner = syntax.Declarator("", [], [], self.token.span)
        is_named = needs_name and self.peek().kind == NAME
        if self.token.text == "(" and (self.peek().text in ("*", "&") or is_named):
            self.descend()
            self.take()
            inner = self.declarator(needs_name)
            self.expect(")")
            self.depth -= 1
        elif needs_name or (self.token.kind == NAME and self.token.text not in KEYWORDS):
            inner.name = self.identifier().text
            if inner.name == "operator" and self.token.text in OVERLOADABLE and self.peek().text == "(":
                inner.name += self.take().text
        inner.derivations = derivations + self.extents()[::-1] + inner.derivations
        inner.attributes += marks + self.attributes()
        return inner

    def extents(self) -> list[syntax.Derivation]:
        found = []
        while self.token.text == "[":
            span = self.take().span
            while self.token.text in ("static", "const", *_RESTRICT):  # as in a parameter `a[static 3]`
                self.take()
            size = None if self.token.text == "]" else self.assignment()
            self.expect("]")
            found.append(syntax.Derivation("[", size, False, span))
        return found

    def declaration(
        self, specifiers: syntax.Specifiers, first: syntax.Declarator | None = None
    ) -> syntax.Declaration:
        """The rest of a declaration, with its semicolon."""
        declarators: list[syntax.Declarator] = []
        while first or declarators or self.token.text != ";":
            declarator = first if first and not declarators else self.declarator()
            declarators.append(declarator)
            self.names[declarator.name] = None if "typedef" in specifiers.words else declarator
            if self.accept("=") or self.token.text == "{":
                declarator.value = self.initializer()
                declarator.attributes += self.attributes()
                if is_changing_reference(specifiers, declarator):
                    self.mark_changed(declarator.value, is_addressed=True)
            if not self.accept(","):
                break
        self.expect(";")
        return syntax.Declaration(specifiers, declarators, specifiers.span)

    def starts_alias(self) -> bool:
        return self.token.text == "using" and self.peek(2).text == "="

    def alias(self) -> syntax.Declaration:
        """C++'s `using name = type;`."""
        self.take()
        name = self.identifier()
        self.expect("=")
        specifiers, derivations = self.type_name()
        declarator = syntax.Declarator(name.text, derivations, [], name.span)
        return self.declaration(specifiers._replace(words=specifiers.words | {"typedef"}), declarator)

    def assertion(self) -> syntax.Assertion:
        span = self.take().span
        args = self.arguments()
        self.expect(";")
        messages = [arg.value for arg in args[1:] if isinstance(arg, syntax.String)]
        if len(args) != len(messages) + 1:
            raise SourceError("static_assert takes a condition and a message", span)
        return syntax.Assertion(args[0], " ".join(messages), span)
