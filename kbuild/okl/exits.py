"""Removes `continue`, early `return` and a switch's `break`, which all leave some block before its end."""

from dataclasses import dataclass, replace

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.ir import build, rewrite, walk

# Each exit puts the rest of its block one level deeper. Past this many in a block, a flag keeps it flat.
_NESTED_EXITS = 4


@dataclass(eq=False, slots=True)
class Label:
    """The end of a block that statements may jump to."""

    flag_name: str
    is_loop: bool = False
    """Whether a plain `ir.Break` gets there."""
    refusal: str | None = None
    is_used: bool = False


@dataclass(frozen=True, slots=True)
class Exit(ir.Break):
    label: Label


def always_leaves(block: list[ir.Stmt]) -> bool:
    last = block[-1] if block else None
    if isinstance(last, ir.If):
        return always_leaves(last.then) and always_leaves(last.otherwise)
    return isinstance(last, (ir.Break, ir.Return))


def branch(condition: ir.Expr, then: list[ir.Stmt], otherwise: list[ir.Stmt], span: Span) -> list[ir.Stmt]:
    """An `If`, or less where that does the same."""
    if isinstance(condition, ir.Const):
        return then if condition.value else otherwise
    if then:
        return [ir.If(condition, then, otherwise, span)]
    return [ir.If(build.unary("!", condition), otherwise, [], span)] if otherwise else []


def split_declarations(block: list[ir.Stmt]) -> tuple[list[ir.Stmt], list[ir.Stmt]]:
    """The block's own declarations without their values, and the block with stores in their places."""
    declarations: list[ir.Stmt] = []
    rest: list[ir.Stmt] = []
    for stmt in block:
        if not isinstance(stmt, ir.Declare):
            rest.append(stmt)
            continue
        declarations.append(ir.Declare(stmt.var, None, stmt.span))
        if stmt.value is not None:
            rest.append(ir.Store(stmt.var, None, stmt.value, stmt.span))
    return declarations, rest


def remove(block: list[ir.Stmt], label: Label, span: Span) -> list[ir.Stmt]:
    """The block, for which `label` is the end, with no `Exit` to that label."""
    if not label.is_used:
        return block
    remover = _Remover(label, ir.Var(label.flag_name, ir.BOOL, span=span))
    result = remover.block(block, is_last=True)
    return [ir.Declare(remover.flag, build.FALSE, span), *result] if remover.is_flag_set else result


class _Remover:
    """`is_last` says that nothing runs between a block's end and the label, so no flag need be set."""

    def __init__(self, label: Label, flag: ir.Var) -> None:
        self.label = label
        self.flag = flag
        self.is_flag_set = False

    def exits(self, *block: ir.Stmt) -> bool:
        return any(isinstance(stmt, Exit) and stmt.label is self.label for stmt in walk.statements(block))

    def block(self, block: list[ir.Stmt], is_last: bool) -> list[ir.Stmt]:
        positions = [position for position, stmt in enumerate(block) if self.exits(stmt)]
        if not positions:
            return block
        if len(positions) > _NESTED_EXITS:
            return self.flat(block, is_last)
        before, stmt, rest = block[: positions[0]], block[positions[0]], block[positions[0] + 1 :]
        if isinstance(stmt, ir.If) and always_leaves(stmt.then):
            stmt, rest = ir.If(stmt.condition, stmt.then, stmt.otherwise + rest, stmt.span), []
        elif isinstance(stmt, ir.If) and always_leaves(stmt.otherwise):
            stmt, rest = ir.If(stmt.condition, stmt.then + rest, stmt.otherwise, stmt.span), []
        return before + self.statement(stmt, is_last and not rest) + self.guard(self.block(rest, is_last))

    def flat(self, block: list[ir.Stmt], is_last: bool) -> list[ir.Stmt]:
        result, block = split_declarations(block)
        runs: list[list[ir.Stmt]] = [[]]
        for stmt in block:
            if self.exits(stmt):
                runs[-1] += self.statement(stmt, is_last and stmt is block[-1])
                runs.append([])
            else:
                runs[-1].append(stmt)
        return result + runs[0] + [stmt for run in runs[1:] for stmt in self.guard(run)]

    def guard(self, block: list[ir.Stmt]) -> list[ir.Stmt]:
        return branch(build.load(self.flag), [], block, block[0].span) if block else []

    def raise_flag(self, span: Span, is_last: bool) -> list[ir.Stmt]:
        self.is_flag_set |= not is_last
        return [] if is_last else [ir.Store(self.flag, None, build.TRUE, span)]

    def statement(self, stmt: ir.Stmt, is_last: bool) -> list[ir.Stmt]:
        if isinstance(stmt, ir.If):
            then, otherwise = self.block(stmt.then, is_last), self.block(stmt.otherwise, is_last)
            return branch(stmt.condition, then, otherwise, stmt.span)
        if isinstance(stmt, ir.Loop):
            return [replace(stmt, body=self.loop_body(stmt.body, is_last))]
        return self.raise_flag(stmt.span, is_last)

    def loop_body(self, block: list[ir.Stmt], is_last: bool) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in block:
            if isinstance(stmt, ir.If):
                result.append(rewrite.map_blocks(stmt, lambda arm: self.loop_body(arm, is_last)))
            elif not self.exits(stmt):
                result.append(stmt)
            elif isinstance(stmt, ir.Loop):
                loop = replace(stmt, body=self.loop_body(stmt.body, is_last=False))
                result += [loop, ir.If(build.load(self.flag), [ir.Break(stmt.span)], [], stmt.span)]
            else:
                result += [*self.raise_flag(stmt.span, is_last), ir.Break(stmt.span)]
        return result
