"""The grammar of statements, functions and files. A function's body is parsed when it is first needed."""

from copy import copy
from functools import partial

from kbuild.core.errors import SourceError
from kbuild.okl import attributes, syntax
from kbuild.okl.lexer import ATTRIBUTE, END, NAME, STRING
from kbuild.okl.parse_declarations import HINT, DeclarationParser
from kbuild.okl.parse_expressions import KEYWORDS, OPERATOR_WORDS, Meaning

_ASSERTIONS = ("static_assert", "_Static_assert")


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
        unit = syntax.Unit([], [])
        self.bodies: dict[int, syntax.Body] = {}
        open_blocks = 0
        while self.token.kind != END:
            if self.accept(";"):
                continue
            if self.token.text == "extern" and self.peek().kind == STRING:
                self.seek(self.position + 2)
                open_blocks += self.accept("{")
                continue
            if open_blocks and self.accept("}"):
                open_blocks -= 1
                continue
            if (self.token.text, self.peek().text, self.peek(3).text) == ("@kernel", "void", "("):
                unit.kernels.append(self.peek(2).text)
                if unit.kernels[-1] != entry:
                    self.skip_kernel()
                    continue
            if self.token.text in _ASSERTIONS:
                unit.items.append(self.assertion())
            elif self.token.text == "template" and self.peek().text == "<":
                unit.items.append(self.template())
            elif [self.token.text, self.peek().text, self.peek(2).text] == ["using", "namespace", "std"]:
                self.seek(self.position + 3)
            else:
                unit.items.append(self.alias() if self.starts_alias() else self.definition())
        if open_blocks:
            raise self.expected("'}'")
        return unit._replace(items=_after_their_structs(unit.items))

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
        item = self.definition(params)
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
        self, template: list[syntax.TemplateParameter] | None = None
    ) -> syntax.Declaration | syntax.Function:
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
            body = partial(self.function_body, start, own | {param.name: param for _, param in params})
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

    def function_body(self, start: int, own_names: dict[str, Meaning], depth: int) -> syntax.Body:
        if start not in self.bodies:
            parser = copy(self)
            parser.names = self.names | own_names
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
                return self.switch()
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

    def if_statement(self) -> syntax.If:
        span, arms = self.token.span, []
        while self.accept("if"):
            self.accept("constexpr")
            arms.append((self.condition(), self.statement()))
            if not self.accept("else"):
                return syntax.If(arms, None, span)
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

    def switch(self) -> syntax.Switch:
        span = self.take().span
        value = self.condition()
        self.expect("{")
        outer_names, self.names = self.names, dict(self.names)
        sections = [syntax.Section([], [])]
        while not self.accept("}"):
            if self.token.text not in ("case", "default"):
                sections[-1].body.append(self.statement())
                continue
            if sections[-1].body:
                sections.append(syntax.Section([], []))
            sections[-1].labels.append(self.assignment() if self.take().text == "case" else None)
            self.expect(":")
        self.names = outer_names
        return syntax.Switch(value, sections, span)
