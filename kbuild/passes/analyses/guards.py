"""The branches and loops that decide whether a statement runs."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from kbuild import ir
from kbuild.ir import build, walk


class Guard(NamedTuple):
    """A statement around another. `holds` is False in an `else`."""

    stmt: ir.If | ir.Loop | ir.Parallel
    holds: bool = True

    def conditions(self) -> list[ir.Expr]:
        if isinstance(self.stmt, ir.Parallel):
            return [build.arithmetic("<", build.load(self.stmt.index), self.stmt.count)]
        return conjuncts(self.stmt.condition if self.holds else build.unary("!", self.stmt.condition))


Path = tuple[Guard, ...]
"""The guards of a statement, outermost first."""


def path_into(stmt: ir.Stmt, block: list[ir.Stmt]) -> Path:
    if isinstance(stmt, ir.Launch):
        return tuple(Guard(loop.as_parallel()) for loop in stmt.loops)
    assert isinstance(stmt, (ir.If, ir.Loop, ir.Parallel))
    return (Guard(stmt, not (isinstance(stmt, ir.If) and block is stmt.otherwise)),)


def with_paths(body: Iterable[ir.Stmt], path: Path = ()) -> Iterator[tuple[ir.Stmt, Path]]:
    for stmt in body:
        yield stmt, path
        for block in walk.blocks(stmt):
            yield from with_paths(block, path + path_into(stmt, block))


def are_nested(a: Path, b: Path) -> bool:
    """Whether one path begins with the other, so that no condition keeps their statements apart."""
    return all(x.stmt is y.stmt and x.holds == y.holds for x, y in zip(a, b, strict=False))


def conjuncts(condition: ir.Expr) -> list[ir.Expr]:
    match condition:
        case ir.Binary(op="&&"):
            return conjuncts(condition.left) + conjuncts(condition.right)
        case ir.Unary(op="!", operand=ir.Binary("||", left, right)):
            return conjuncts(build.unary("!", left)) + conjuncts(build.unary("!", right))
    return [condition]
