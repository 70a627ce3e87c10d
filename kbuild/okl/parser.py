"""The grammar of statements, functions and files. A function's body is parsed when it is first needed."""

from copy import copy
from functools import partial

from kbuild.core.errors import SourceError, Span
from kbuild.okl import attributes, namespaces, syntax
from kbuild.okl.lexer import ATTRIBUTE, END, NAME, STRING
from kbuild.okl.parse_declarations import HINT, DeclarationParser
from kbuild.okl.parse_expressions import KEYWORDS, OPERATOR_WORDS, Meaning

_ASSERTIONS = ("static_assert", "_Static_assert")
_BEFORE_KERNEL_NAME = ("@kernel", "void", "static", "inline")


def _after_their_structs(items: list[syntax.Item]) -> list[syntax.Item]:
    """Moves `struct S;` and `typedef struct S T;` from before the definition of `S` to just after it."""
    records = {
        position: (item.specifiers.base, item)
        for position, item in enumerate(items)
        if isinstance(item, syntax.Declaration) and isinstance(item.specifiers.base, syntax.Record)
    }
    definitions = {base.tag: position for position, (base, _) in records.items() if base.fields is not None}
    places = {position: (position, 0) for position in range(len(items))}
    for position, (base, item) in records.items():
        is_forward = base.fields is None and definitions.get(base.tag, 0) > position
        if is_forward and ("typedef" in item.specifiers.words or not item.declarators):
            places[position] = definitions[base.tag], 1
    return [items[position] for position in sorted(places, key=places.__getitem__)]


class Parser(DeclarationParser):
    gotos: list[str]
    """The labels that the function has jumped to so far."""

    def unit(self, entry: str | None) -> syntax.Unit:
        """The whole file, less the kernels other than `entry`."""
        self.bodies: dict[int, syntax.Body] = {}
        self.entry, self.kernels = entry, list[str]()
        self.tokens = namespaces.joined(self.tokens)
        self.seek(0)
        return syntax.Unit(self.items(is_braced=False), self.kernels)

    def items(self, *, is_braced: bool) -> list[syntax.Item]:
        self.descend()
        items: list[syntax.Item] = []
        while not (self.accept("}") if is_braced else self.token.kind == END):
            first, second = self.token.text, self.peek().text
            if self.token.kind == END:
                raise self.expected("'}'")
            if self.accept(";"):
                continue
            if name := self.kernel_at(self.position):
                self.kernels.append(name)
            if name and name != self.entry:
                self.skip_kernel()
            elif (first == "extern" and self.peek().kind == STRING) or (first, second) == ("namespace", "{"):
                self.seek(self.position + 1 + (first == "extern"))
                items += self.items(is_braced=True) if self.accept("{") else []
            elif first == "namespace" and self.peek(2).text == "{":
                items.append(self.namespace())
            elif (first, second) == ("using", "namespace"):
                self.seek(self.position + 2)
                items.append(using := syntax.Using(self.identifier().text))
                self.names |= namespaces.members(self.names, using.name)
            elif first in _ASSERTIONS:
                items.append(self.assertion())
            elif (first, second) == ("template", "<"):
                items.append(self.template())
            else:
                items.append(self.alias() if self.starts_alias() else self.definition())
        self.depth -= 1
        return _after_their_structs(items)

    def namespace(self) -> syntax.Namespace:
        self.take()
        name, outer = self.identifier(), self.names
        self.expect("{")
        before = outer | namespaces.members(outer, name.text)
        self.names = dict(before)
        items = self.items(is_braced=True)
        outer |= namespaces.exported(self.names, before, name.text)
        self.names = outer
        return syntax.Namespace(name.text, items, name.span)

    def kernel_at(self, start: int) -> str | None:
        """The name of the function whose declaration starts there, if that has `@kernel` before it."""
        is_kernel = False
        for position in range(start, len(self.tokens) - 1):
            token = self.tokens[position]
            if is_kernel and token.kind == NAME and self.tokens[position + 1].text == "(":
                return token.text
            if token.text not in _BEFORE_KERNEL_NAME:
                break
            is_kernel |= token.text == "@kernel"
        return None

    def kernel_names(self) -> list[str]:
        """Without parsing, so that no type need be known."""
        starts = (position for position, token in enumerate(self.tokens) if token.text == "@kernel")
        return list(dict.fromkeys(filter(None, map(self.kernel_at, starts))))

    def skip_kernel(self) -> None:
        while self.token.text not in ("{", ";"):
            if self.token.kind == END:
                raise self.expected("'{'")
            self.take()
        if not self.accept(";"):
            self.skip_braces()

    def skip_braces(self) -> None:
        depth = 0
        for position in range(self.position, len(self.tokens)):
            text = self.tokens[position].text
            if text == "{":
                depth += 1
            elif text == "}":
                depth -= 1
                if depth == 0:
                    self.seek(position + 1)
                    return
        raise SourceError("this '{' is never closed", self.token.span)

    def template(self) -> syntax.Function | syntax.StructTemplate:
        span = self.take().span
        file_names, self.names = self.names, dict(self.names)
        params = self.angled(self.template_parameter)
        item = self.definition(params, file_names)
        if isinstance(item, syntax.Function):
            file_names[item.name], self.names = self.names[item.name], file_names
            return item
        record = item.specifiers.base
        if not (params and isinstance(record, syntax.Record) and record.tag and record.fields):
            raise SourceError("only a function or a struct with its members can be a template", span)
        made = syntax.StructTemplate(params, record)
        file_names[record.tag], self.names = made, file_names
        return made

    def template_parameter(self) -> syntax.TemplateParameter:
        type = None if self.accept("typename") or self.accept("class") else self.specifiers()
        name = self.identifier()
        default = None if not self.accept("=") else self.template_value() if type else self.type_name()
        self.names[name.text] = type and syntax.Declarator(name.text, [], [], name.span)
        return syntax.TemplateParameter(name.text, type and syntax.TypeName(type, []), default)

    def definition(
        self, template: list[syntax.TemplateParameter] | None = None, outer: dict[str, Meaning] | None = None
    ) -> syntax.Declaration | syntax.Function:
        """`outer` has the names outside the template."""
        specifiers = self.specifiers()
        declarator = None if self.token.text == ";" else self.declarator()
        given = self.angled(self.template_argument) if template == [] and self.token.text == "<" else None
        if declarator is None or self.token.text != "(":
            return self.declaration(specifiers, declarator)
        params = self.parameters()
        marks = specifiers.attributes + declarator.attributes + self.attributes()
        attributes.by_name(marks, ("@kernel",))
        start, body = self.position, None
        if self.token.text == "{":
            self.skip_braces()
            own = {one.name: self.names[one.name] for one in template or ()}
            own |= {param.name: param for _, param in params}
            body = partial(self.function_body, start, outer or self.names, own)
        else:
            self.expect(";")
        result = syntax.TypeName(specifiers, declarator.derivations)
        function = syntax.Function(
            declarator.name, result, params, marks, body, declarator.span, template, given
        )
        earlier = self.names.get(function.name)
        self.names[function.name] = [*earlier, function] if isinstance(earlier, list) else [function]
        return function

    def parameters(self) -> list[tuple[syntax.Specifiers, syntax.Declarator]]:
        self.expect("(")
        if self.token.text == "void" and self.peek().text == ")":
            self.take()
        if self.accept(")"):
            return []
        return self.listed(self.parameter)

    def parameter(self) -> tuple[syntax.Specifiers, syntax.Declarator]:
        specifiers, declarator = self.specifiers(), self.declarator(needs_name=False)
        if self.accept("="):
            declarator.value = self.initializer()
        return specifiers, declarator

    def function_body(
        self, start: int, names: dict[str, Meaning], own: dict[str, Meaning], depth: int
    ) -> syntax.Body:
        if start not in self.bodies:
            parser = copy(self)
            parser.names = self.names | names | own
            parser.calls, parser.is_parallel, parser.depth = set(), False, depth
            parser.gotos = []
            parser.seek(start)
            self.bodies[start] = syntax.Body(parser.block(), parser.calls, parser.is_parallel)
        return self.bodies[start]

    def block(self) -> syntax.Block:
        span = self.expect("{").span
        outer_names, self.names = self.names, dict(self.names)
        parts: list[list[syntax.Stmt]] = [[]]
        labels: list[str] = []
        goes_back = False
        while not self.accept("}"):
            if self.peek().text == ":" and self.token.text not in KEYWORDS:
                if self.token.text in labels:
                    raise SourceError(f"the label '{self.token.text}' is given twice", self.token.span)
                labels.append(self.identifier().text)
                parts.append([])
                self.take()
                continue
            seen = len(self.gotos)
            parts[-1].append(self.statement())
            goes_back |= any(name in labels for name in self.gotos[seen:])
        self.names = outer_names
        return syntax.Block([syntax.Labelled(labels, parts, goes_back, span)] if labels else parts[0], span)

    def statement(self) -> syntax.Stmt:
        self.descend()
        self.declares_variable = True
        has_marks = self.token.kind == ATTRIBUTE or self.token.text in (syntax.UNROLL, HINT)
        node = self.marked_statement() if has_marks else self.plain_statement()
        self.depth -= 1
        return node

    def marked_statement(self) -> syntax.Stmt:
        span = self.token.span
        if self.token.text == "@barrier":
            attribute = self.attribute()
            self.accept(";")
            return syntax.Marked(attribute, None, span)
        if self.token.text == "@atomic":
            return syntax.Marked(self.attribute(), self.statement(), span)
        marks = self.attributes()
        while self.token.text == syntax.UNROLL:
            marks += [self.unroll(), *self.attributes()]
        is_last = self.token.text in ("}", "case", "default")
        node = syntax.Block([], span) if is_last else self.plain_statement()
        if isinstance(node, syntax.Loop):
            node.attributes.extend(marks)
            return node
        # A pragma is only a hint, so one that no loop follows does nothing, as in C.
        marks = [mark for mark in marks if mark.name != syntax.UNROLL]
        if isinstance(node, syntax.Declaration):
            node.specifiers.attributes.extend(marks)
        elif marks:
            raise attributes.misplaced(marks[0])
        return node

    def unroll(self) -> syntax.Attribute:
        span = self.take().span
        count = None if self.token.text == syntax.UNROLL_END else self.assignment()
        self.accept(";")
        self.expect(syntax.UNROLL_END)
        return syntax.Attribute(syntax.UNROLL, [count] if count else [], span)

    def plain_statement(self) -> syntax.Stmt:
        token = self.token
        if self.is_declaring():
            return self.declaring_statement()
        match token.text:
            case "{":
                return self.block()
            case "if":
                return self.if_statement()
            case "for":
                return self.for_loop()
            case "while" | "do":
                return self.while_loop()
            case "switch":
                self.take()
                return self.switch_body(self.condition(), token.span)
            case "break" | "continue" | "return":
                self.take()
                value = self.expression_or_braces() if token.text == "return" else None
                self.expect(";")
                return syntax.Jump(token.text, value, token.span)
            case "goto":
                self.take()
                label = self.identifier()
                self.expect(";")
                self.gotos.append(label.text)
                return syntax.Jump("goto", syntax.Name(label.text, label.span), token.span)
            case "case" | "default":
                raise SourceError(f"'{token.text}' must stand directly within a switch's braces", token.span)
        return self.assertion() if token.text in _ASSERTIONS else self.simple_statement()

    def expression_or_braces(self) -> syntax.Expr | None:
        if self.token.text == ";":
            return None
        return self.initializer() if self.token.text == "{" else self.expression()

    def simple_statement(self) -> syntax.Stmt:
        token = self.token
        if self.accept(";"):
            return syntax.Block([], token.span)
        if self.starts_alias():
            return self.alias()
        if self.starts_type():
            return self.declaration(self.specifiers())
        if token.kind == self.peek().kind == NAME and not (
            token.text in KEYWORDS or token.text in self.names or token.text in OPERATOR_WORDS
        ):
            raise self.unknown_type()
        value = self.expression()
        self.expect(";")
        return syntax.Evaluate(value, token.span)

    def condition(self) -> syntax.Expr:
        self.expect("(")
        value = self.expression()
        self.expect(")")
        return value

    def is_declaring(self) -> bool:
        """Whether this keyword's condition is a declaration, as in C++'s `if (int v = f())`."""
        is_conditional = self.token.text in ("if", "while", "switch") and self.peek().text == "("
        return is_conditional and self.starts_type(2) and self.peek(3).text not in ("(", "{", "<")

    def declaring_statement(self) -> syntax.Stmt:
        keyword, span = self.token.text, self.take().span
        outer_names, self.names = self.names, dict(self.names)
        self.expect("(")
        specifiers, declarator = self.specifiers(), self.declarator()
        self.names[declarator.name] = declarator
        self.expect("=")
        declarator.value = self.initializer()
        self.expect(")")
        value = syntax.Name(declarator.name, declarator.span)
        node: syntax.Stmt
        if keyword == "switch":
            node = self.switch_body(value, span)
        elif keyword == "while":
            node = syntax.If([(value, self.statement())], syntax.Jump("break", None, span), span)
        else:
            node = syntax.If(
                [(value, self.statement())], self.statement() if self.accept("else") else None, span
            )
        self.names = outer_names
        block = syntax.Block([syntax.Declaration(specifiers, [declarator], span), node], span)
        return syntax.Loop(None, None, None, block, [], span) if keyword == "while" else block

    def if_statement(self) -> syntax.If:
        span, arms = self.token.span, []
        while self.accept("if"):
            self.accept("constexpr")
            arms.append((self.condition(), self.statement()))
            if not self.accept("else"):
                return syntax.If(arms, None, span)
            if self.is_declaring():
                break
        return syntax.If(arms, self.statement(), span)

    def for_loop(self) -> syntax.Loop:
        span = self.take().span
        outer_names, self.names = self.names, dict(self.names)
        self.expect("(")
        start = self.simple_statement()
        condition = None if self.token.text == ";" else self.expression()
        self.expect(";")
        step = None if self.token.text in (";", ")") else self.expression()
        marks: list[syntax.Attribute] = []
        while self.accept(";") or (marks and self.accept(",")):
            marks += self.attributes()
        self.expect(")")
        body = self.statement()
        self.names = outer_names
        return syntax.Loop(start, condition, step, body, marks, span)

    def while_loop(self) -> syntax.Loop:
        keyword = self.take()
        if keyword.text == "while":
            return syntax.Loop(None, self.condition(), None, self.statement(), [], keyword.span)
        body = self.statement()
        self.expect("while")
        condition = self.condition()
        self.expect(";")
        return syntax.Loop(None, condition, None, body, [], keyword.span, tests_first=False)

    def switch_body(self, value: syntax.Expr, span: Span) -> syntax.Switch:
        is_braced = self.accept("{")
        outer_names, self.names = self.names, dict(self.names)
        sections = [syntax.Section([], [])]
        while not (self.accept("}") if is_braced else sections[-1].body):
            if self.token.text not in ("case", "default"):
                sections[-1].body.append(self.statement())
                continue
            if sections[-1].body:
                sections.append(syntax.Section([], []))
            sections[-1].labels.append(self.assignment() if self.take().text == "case" else None)
            self.expect(":")
        self.names = outer_names
        return syntax.Switch(value, sections, span)
