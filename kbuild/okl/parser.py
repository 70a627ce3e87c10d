"""The grammar of statements, functions and files. A function's body is parsed when it is first needed."""

from copy import copy
from functools import partial

from kbuild.core.errors import SourceError
from kbuild.okl import attributes, syntax
from kbuild.okl.lexer import ATTRIBUTE, END, NAME, STRING
from kbuild.okl.parse_declarations import HINT, DeclarationParser
from kbuild.okl.parse_expressions import KEYWORDS

_ASSERTIONS = ("static_assert", "_Static_assert")

Item = syntax.Declaration | syntax.Assertion | syntax.Function


def _after_their_structs(items: list[Item]) -> list[Item]:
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
    def unit(self, entry: str | None) -> syntax.Unit:
        """The whole file, less the kernels other than `entry`."""
        unit = syntax.Unit([], [])
        self.bodies: dict[int, syntax.Body] = {}
        while self.token.kind != END:
            if self.accept(";"):
                continue
            if self.token.text == "extern" and self.peek().kind == STRING:
                self.seek(self.position + 2)
            if (self.token.text, self.peek().text, self.peek(3).text) == ("@kernel", "void", "("):
                unit.kernels.append(self.peek(2).text)
                if unit.kernels[-1] != entry:
                    self.skip_kernel()
                    continue
            if self.token.text in _ASSERTIONS:
                unit.items.append(self.assertion())
            else:
                unit.items.append(self.alias() if self.starts_alias() else self.definition())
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

    def definition(self) -> syntax.Declaration | syntax.Function:
        specifiers = self.specifiers()
        declarator = None if self.token.text == ";" else self.declarator()
        if declarator is None or self.token.text != "(":
            return self.declaration(specifiers, declarator)
        params = self.parameters()
        marks = specifiers.attributes + declarator.attributes + self.attributes()
        attributes.by_name(marks, ("@kernel",))
        start, body = self.position, None
        if self.token.text == "{":
            self.skip_braces()
            body = partial(self.function_body, start, [param for _, param in params])
        else:
            self.expect(";")
        result = syntax.TypeName(specifiers, declarator.derivations)
        function = syntax.Function(declarator.name, result, params, marks, body, declarator.span)
        self.names[function.name] = function
        return function

    def parameters(self) -> list[tuple[syntax.Specifiers, syntax.Declarator]]:
        self.expect("(")
        if self.token.text == "void" and self.peek().text == ")":
            self.take()
        if self.accept(")"):
            return []
        return self.listed(lambda: (self.specifiers(), self.declarator(needs_name=False)))

    def function_body(self, start: int, params: list[syntax.Declarator], depth: int) -> syntax.Body:
        if start not in self.bodies:
            parser = copy(self)
            parser.names = self.names | {param.name: param for param in params}
            parser.calls, parser.is_parallel, parser.depth = set(), False, depth
            parser.seek(start)
            self.bodies[start] = syntax.Body(parser.block(), parser.calls, parser.is_parallel)
        return self.bodies[start]

    def block(self) -> syntax.Block:
        span = self.expect("{").span
        outer_names, self.names = self.names, dict(self.names)
        body = []
        while not self.accept("}"):
            body.append(self.statement())
        self.names = outer_names
        return syntax.Block(body, span)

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
                raise SourceError("goto is not supported", token.span, "use a loop, break or return")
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
            token.text in KEYWORDS or token.text in self.names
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
