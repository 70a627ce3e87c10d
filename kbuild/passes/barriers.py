"""Places a barrier wherever one thread may touch memory that another has touched since the last one.

This is done at group level and between @inner levels alike. All threads run the code at such a level,
except its stores to memory, which one leader makes. Accesses are compared by variable, not by element.
"""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.context import Context

# Atomics of one kind give the same result in any order, unless one's old value is used.
_ATOMIC_KINDS = {"+": "+", "-": "+", **{op: op for op in ("*", "&", "|", "^", "min", "max")}}
_ANY_ARRAY = ir.Var("arguments that may be one array", ir.U8, "global")


class Access(NamedTuple):
    var: ir.Var
    kind: str
    by_leader: bool


@dataclass
class Summary:
    """The accesses of some statements."""

    head: set[Access] = field(default_factory=set)
    """Those that may come before their first barrier."""
    tail: set[Access] = field(default_factory=set)
    """Those that may come after their last."""
    every: set[Access] = field(default_factory=set)
    always_waits: bool = False


def place_barriers(launch: ir.Launch, context: Context) -> ir.Launch:
    """A barrier separates any two accesses to memory by which threads could race."""
    placer = _Placer(context.instance.in_place)
    body, _ = placer.block(launch.body, set())
    return replace(launch, body=body, fences_global=placer.fences_global)


def is_leader_store(stmt: ir.Stmt) -> bool:
    """Output counts as a store: a group prints once."""
    return stmt.var.space in ir.MEMORY if isinstance(stmt, (ir.Store, ir.Atomic)) else type(stmt) is ir.Print


def _hazards(earlier: set[Access], later: set[Access]) -> set[ir.Var]:
    return {
        a.var
        for a in earlier
        for b in later
        if a.var is b.var and (a.kind != b.kind or a.kind == "write") and not (a.by_leader and b.by_leader)
    }


class _Placer:
    def __init__(self, in_place: bool) -> None:
        self.in_place = in_place
        self.fences_global = False

    def block(self, body: list[ir.Stmt], condition: set[Access]) -> tuple[list[ir.Stmt], Summary]:
        """`condition` holds the reads that decide whether the block runs."""
        result: list[ir.Stmt] = []
        total = Summary(set(condition), set(condition), set(condition))
        for old in _normalised(body):
            if type(old) is ir.Barrier:
                self._wait(result, total, old)
                continue
            stmt, summary = self._statement(old)
            self._note(total.every, summary.every)
            if _hazards(total.tail, summary.head):
                self._wait(result, total, stmt)
            result.append(stmt)
            if not total.always_waits:
                total.head |= summary.head
            total.tail = summary.tail | (set() if summary.always_waits else total.tail)
            total.every |= summary.every
            total.always_waits |= summary.always_waits
        return result, total

    def _wait(self, body: list[ir.Stmt], total: Summary, cause: ir.Stmt) -> None:
        if not body or type(body[-1]) is not ir.Barrier:
            body.append(ir.Barrier(cause.span))
        total.tail, total.always_waits = set(), True

    def _note(self, earlier: set[Access], later: set[Access]) -> None:
        self.fences_global |= any(var.space == "global" for var in _hazards(earlier, later))

    def _statement(self, stmt: ir.Stmt) -> tuple[ir.Stmt, Summary]:
        if isinstance(stmt, ir.Parallel):
            return self._parallel(stmt)
        own = self._accesses(stmt, is_leader_store(stmt))
        if isinstance(stmt, ir.If):
            (then, a), (otherwise, b) = self.block(stmt.then, own), self.block(stmt.otherwise, own)
            both = Summary(
                a.head | b.head, a.tail | b.tail, a.every | b.every, a.always_waits and b.always_waits
            )
            return ir.If(stmt.condition, then, otherwise, stmt.span), both
        if isinstance(stmt, ir.Loop):
            return self._loop(stmt, own)
        return stmt, Summary(own, own, own)

    def _loop(self, loop: ir.Loop, condition: set[Access]) -> tuple[ir.Stmt, Summary]:
        loop = rewrite.with_private_step(loop)
        if any(self._accesses(store, False) for store in loop.step):
            loop = rewrite.with_step_in_body(loop)
        body, summary = self.block(loop.body, condition)
        self._note(summary.every, summary.every)
        if _hazards(summary.tail, summary.head):
            self._wait(body, summary, loop)
        tail = summary.every if effects.breaks_out(body) else summary.tail | condition
        return replace(loop, body=body), Summary(summary.head, tail, summary.every)

    def _parallel(self, loop: ir.Parallel) -> tuple[ir.Stmt, Summary]:
        count = self._accesses(loop, False)
        if loop.innermost:
            every = count.union(*(self._accesses(stmt, False) for stmt in walk.statements(loop.body)))
        else:
            body, inside = self.block(loop.body, count)
            every = {access._replace(by_leader=False) for access in inside.every}
            loop = replace(loop, body=body)
        return loop, Summary(every, set() if loop.nobarrier else every, every)

    def _accesses(self, stmt: ir.Stmt, by_leader: bool) -> set[Access]:
        uses = [(var, "read") for var in effects.own_reads(stmt) if var.space in ir.MEMORY]
        if isinstance(stmt, (ir.Store, ir.Atomic)) and stmt.var.space in ir.MEMORY:
            op = stmt.op if isinstance(stmt, ir.Atomic) and not stmt.old else "="
            uses.append((stmt.var, _ATOMIC_KINDS.get(op, "write")))
        return {
            Access(_ANY_ARRAY if self.in_place and var.space == "global" else var, kind, by_leader)
            for var, kind in uses
        }


def _normalised(body: list[ir.Stmt]) -> list[ir.Stmt]:
    """Spells out the stores to variables that were declared private and have moved to shared memory."""
    result: list[ir.Stmt] = []
    for stmt in body:
        if isinstance(stmt, ir.Declare) and stmt.var.space == "shared" and stmt.value is not None:
            result += [ir.Declare(stmt.var, None, stmt.span), *build.initial_store(stmt)]
        elif isinstance(stmt, ir.Store) and stmt.var.space == "shared" and _loads_vector(stmt):
            result += rewrite.scalarised(stmt)
        else:
            result.append(stmt)
    return result


def _loads_vector(store: ir.Store) -> bool:
    return effects.is_vector_store(store) and isinstance(store.value, ir.Load)
