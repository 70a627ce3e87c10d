"""Replaces each pointer variable's alias by the variable it points into, branching where that varies."""

from dataclasses import replace
from itertools import filterfalse
from math import prod

from kbuild import ir
from kbuild.core.errors import SourceError
from kbuild.ir import build, effects, rewrite, walk
from kbuild.okl import exits, limits, memory
from kbuild.okl.context import Context


def resolve(ctx: Context, body: list[ir.Stmt]) -> list[ir.Stmt]:
    return _Resolver(ctx, body).block(body) if ctx.aliases else body


class _Resolver:
    def __init__(self, ctx: Context, body: list[ir.Stmt]) -> None:
        self.ctx = ctx
        self.pools = {alias.var for _, aliases in ctx.pools.values() for alias in aliases}
        self.pooled: set[ir.Var] = set()
        """The aliases that come from stored pointers. Their roots are those of all such pointers together."""
        self.nullable: set[ir.Var] = set()
        self.roots = {var: self.find_roots(var) for var in ctx.aliases}
        self.known = {
            alias.selector: memory.selector(ctx, roots[0]) if roots else memory.NULL_SELECTOR
            for alias, roots in zip(ctx.aliases.values(), self.roots.values(), strict=True)
            if len(roots) + (alias.var in self.nullable) < 2
        }
        self.declared = {stmt.var for stmt in walk.statements(body) if isinstance(stmt, ir.Declare)}
        self.in_scope: set[ir.Var] = set()

    def find_roots(self, start: ir.Var) -> list[ir.Var]:
        seen, pending = {start: None}, [start]
        while pending:
            alias = self.ctx.aliases[pending.pop()]
            assert alias.var.span is not None
            self.ctx.spend(len(alias.sources), alias.var.span)
            new = [var for var in alias.sources if var not in seen]
            seen.update(dict.fromkeys(new))
            pending += [var for var in new if var in self.ctx.aliases]
        roots = [var for var in seen if var not in self.ctx.aliases]
        if not self.pools.isdisjoint(seen):
            self.pooled.add(start)
        if start in self.pooled or not seen.keys().isdisjoint({*self.ctx.nulls, *self.ctx.presence}):
            self.nullable.add(start)
        if start in self.ctx.volatile:
            self.ctx.volatile.update(root for root in roots if root.space in ir.MEMORY)
        return roots

    def block(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        result = [new for stmt in body for new in self.statement(stmt)]
        self.in_scope -= {stmt.var for stmt in body if isinstance(stmt, ir.Declare)}
        return result

    def candidates(self, stmt: ir.Stmt) -> dict[ir.Var, list[ir.Var]]:
        """For each alias that the statement itself uses, what it may point into there."""
        used = [load.var for load in walk.loads(*walk.own_expressions(stmt))]
        if isinstance(stmt, (ir.Store, ir.Atomic)):
            used.append(stmt.var)
        found = {var: list(filter(self.is_visible, self.roots[var])) for var in used if var in self.roots}
        if isinstance(stmt, (ir.Store, ir.Atomic)) and stmt.var in self.pooled:
            found[stmt.var] = list(filterfalse(self.is_read_only, found[stmt.var])) or found[stmt.var]
        for var, roots in found.items():
            if not roots and var in self.nullable:
                roots.append(var)  # it stands for itself in code that a test for null must keep from running
            elif not roots:
                raise SourceError(f"'{var.name}' points to nothing that exists here", stmt.span)
        if prod(map(len, found.values())) > limits.POINTER_CASES:
            message = f"these pointers can point in more ways than the limit of {limits.POINTER_CASES}"
            raise SourceError(message, stmt.span)
        return found

    def is_read_only(self, var: ir.Var) -> bool:
        return var in self.ctx.inputs or var in self.ctx.fixed or bool(var.table)

    def is_visible(self, var: ir.Var) -> bool:
        return var in self.in_scope or var not in self.declared

    def statement(self, stmt: ir.Stmt) -> list[ir.Stmt]:
        if isinstance(stmt, (ir.Declare, ir.Store)) and stmt.var in self.known:
            return []
        if isinstance(stmt, ir.Declare):
            self.in_scope.add(stmt.var)
        candidates = self.candidates(stmt)
        varies = any(len(roots) > 1 for roots in candidates.values())
        if simpler := self.simplified(stmt, varies):
            return [new for part in simpler for new in self.statement(part)]
        return self.cases(rewrite.map_blocks(stmt, self.block), list(candidates.items()), {})

    def simplified(self, stmt: ir.Stmt, varies: bool) -> list[ir.Stmt]:
        """Moves what needs branches into stores of its own, so that no block is copied."""
        span = stmt.span
        if isinstance(stmt, ir.Loop):
            if varies:
                check = exits.branch(stmt.condition, [], [ir.Break(span)], span)
                return [replace(stmt, condition=build.TRUE, body=check + stmt.body)]
            if any(
                len(self.roots.get(var, ())) > 1
                for var in effects.read(stmt.step) | effects.written(stmt.step)
            ):
                return [rewrite.with_step_in_body(stmt)]
        if varies and isinstance(stmt, ir.Declare):
            return [part for parts in exits.split_declarations([stmt]) for part in parts]
        if varies and isinstance(stmt, (ir.If, ir.Parallel, ir.Return)):
            (value,) = walk.own_expressions(stmt)
            var = ir.Var("tmp", value.type, span=span)
            return [ir.Declare(var, value, span), rewrite.map_own(stmt, lambda _: build.load(var))]
        return []

    def cases(
        self, stmt: ir.Stmt, pending: list[tuple[ir.Var, list[ir.Var]]], chosen: dict[ir.Var, ir.Var]
    ) -> list[ir.Stmt]:
        if not pending:
            return self.bound(stmt, chosen)
        (var, roots), rest = pending[0], pending[1:]
        if len(roots) == 1:
            return self.cases(stmt, rest, chosen | {var: roots[0]})
        roots = sorted(roots, key=self.ctx.root_numbers.__getitem__)
        low, high = roots[: len(roots) // 2], roots[len(roots) // 2 :]
        test = build.arithmetic("<", memory.selector(self.ctx, var), self.ctx.root_numbers[high[0]])
        then, otherwise = (self.cases(stmt, [(var, half), *rest], chosen) for half in (low, high))
        return exits.branch(test, then, otherwise, stmt.span)

    def bound(self, stmt: ir.Stmt, chosen: dict[ir.Var, ir.Var]) -> list[ir.Stmt]:
        def index(root: ir.Var, offset: ir.Expr | None, type: ir.Type) -> ir.Expr | None:
            if type.lanes > 1 and not memory.is_array(root):
                raise SourceError(f"'{root.name}' is one number, not a vector", stmt.span)
            if offset is None or not memory.is_array(root):
                return None
            return build.cast(offset, memory.offset_type(self.ctx, root))

        def change(expr: ir.Expr) -> ir.Expr:
            if isinstance(expr, ir.Load) and expr.var in chosen:
                if (root := chosen[expr.var]) is expr.var:
                    zero = build.const(0, root.type)
                    return zero if expr.type == root.type else build.pack([zero] * expr.type.lanes)
                moved = ir.Load(root, index(root, expr.index, expr.type), expr.type)
                if root.space in ir.MEMORY:
                    return moved
                lanes = [
                    build.arithmetic("+", moved.index, lane)
                    for lane in range(1, expr.type.lanes)
                    if moved.index
                ]
                return build.pack([build.load(root, at) for at in (moved.index, *lanes)])
            return self.known.get(expr.var, expr) if isinstance(expr, ir.Load) else expr

        self.ctx.spend(len(chosen), stmt.span)
        if chosen or not self.known.keys().isdisjoint(effects.own_reads(stmt)):
            stmt = rewrite.map_own(stmt, lambda expr: rewrite.bottom_up(expr, change))
        if not isinstance(stmt, (ir.Store, ir.Atomic)) or stmt.var not in chosen:
            return [stmt]
        root = chosen[stmt.var]
        if root is stmt.var:
            return []
        if self.is_read_only(root):
            raise memory.refuse_store(root, stmt.span)
        if isinstance(stmt, ir.Atomic) and root.space not in ir.MEMORY and stmt.var not in self.pooled:
            message = f"@atomic needs an argument or @shared memory, but this may be '{root.name}'"
            raise SourceError(message, stmt.span)
        stmt = replace(stmt, var=root, index=index(root, stmt.index, stmt.value.type))
        return (
            rewrite.scalarised(stmt)
            if isinstance(stmt, ir.Store) and root.space not in ir.MEMORY and effects.is_vector_store(stmt)
            else [stmt]
        )
