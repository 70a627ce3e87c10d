"""Turns a group's code into one thread's."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.ir import build, effects, rewrite, walk
from kbuild.ir.program import Machine
from kbuild.passes.axes import axis_of
from kbuild.passes.barriers import is_leader_store
from kbuild.passes.collectives import SharedMemory, Threads, expand_reduce
from kbuild.passes.context import Context
from kbuild.passes.fission import split_loops
from kbuild.passes.group_size import WHOLE_GROUP
from kbuild.passes.sharing import LEADER

# A few turns of a strided loop are worth unrolling, so that their loads are in flight together.
MAX_UNROLLED_TURNS = 8


def strip_mine(launch: ir.Launch, context: Context) -> ir.Launch:
    """Barriers and reductions between two @inner levels are at group level, where all threads reach them."""
    return replace(launch, body=split_loops(_in_strips(launch.body, launch.group), threaded=True))


def map_to_threads(launch: ir.Launch, context: Context) -> ir.Launch:
    """The body is one thread's: @inner loops are guards and strides, and reductions are exchanges."""
    prologue, threads = _locate(launch.group, context.machine, launch.span)
    mapper = _Mapper(threads)
    body = rewrite.rename(mapper.level(launch.body, frozenset(), False), mapper.private)
    # A shared variable that is declared between @inner levels has a part for each row.
    moves = {var: _row_part(var, threads) for var in mapper.shared.variables if var.axes}
    if moves:
        body = rewrite.relocate(body, moves)
    shared = tuple(moves[var](None)[0] if var.axes else var for var in mapper.shared.variables)
    return replace(launch, body=prologue + body, per_thread=True, shared=shared)


def first_thread(group: ir.Group) -> ir.Expr:
    return build.all_of(build.binary("==", coordinate, build.ZERO) for coordinate in _hardware(group))


def _hardware(group: ir.Group) -> list[ir.Expr]:
    return [
        build.ZERO if size == build.ONE else ir.Builtin(f"thread_{name}", (), ir.I32)
        for name, size in zip("xyz", group.launched, strict=True)
    ]


def _locate(group: ir.Group, machine: Machine, span: Span) -> tuple[list[ir.Stmt], Threads]:
    hardware = _hardware(group)
    if group.flat_size is None:
        number = build.flat_index(hardware, group.extents)
        return [], Threads(group, tuple(hardware), number, machine.subgroup_size)
    prologue: list[ir.Stmt] = []
    coordinates: list[ir.Expr] = [build.ZERO] * 3
    last = max((axis for axis in range(3) if group.extents[axis] != build.ONE), default=0)
    rest = hardware[0]
    for axis, extent in enumerate(group.extents[: last + 1]):
        # Spare threads lie beyond the end of the last axis.
        var = ir.Var(f"thread_{'xyz'[axis]}", ir.I32)
        prologue.append(ir.Declare(var, rest if axis == last else build.binary("%", rest, extent), span))
        coordinates[axis], rest = build.load(var), build.binary("/", rest, extent)
    return prologue, Threads(group, tuple(coordinates), hardware[0], machine.subgroup_size)


def _row_part(var: ir.Var, threads: Threads) -> Callable[[ir.Expr | None], rewrite.Place]:
    row, rows = threads.rank(var.axes), threads.most(var.axes)
    whole = replace(var, shape=(rows, *var.shape), axes=frozenset())
    start = build.arithmetic("*", row, var.count or 1)
    return lambda index: (whole, build.arithmetic("+", start, index or 0))


def _in_strips(body: list[ir.Stmt], group: ir.Group) -> list[ir.Stmt]:
    """Runs each strided loop that holds a barrier as a series of loops with a thread for each iteration."""

    def in_strips(loop: ir.Parallel) -> list[ir.Stmt]:
        if not loop.innermost:
            loop = replace(loop, body=_in_strips(loop.body, group))
        if loop.innermost or not (loop.strided and walk.contains(loop.body, ir.Barrier)):
            return [loop]
        index, span, extent = loop.index, loop.span, group.extents[axis_of(loop)]
        start, offset = ir.Var(f"{index.name}_start", index.type), ir.Var(f"{index.name}_offset", index.type)
        position = ir.Declare(index, build.binary("+", build.load(start), build.load(offset)), span)
        inside = ir.If(build.arithmetic("<", build.load(index), loop.count), loop.body, [], span)
        strip = replace(loop, index=offset, count=extent, body=[position, inside], strided=False)
        # The next strip uses the same rows of shared memory.
        reuses = any(var.space == "shared" for var in effects.declared(loop.body))
        turn: list[ir.Stmt] = [strip, ir.Barrier(span)] if reuses else [strip]
        return [*build.stepping(start, build.ZERO, loop.count, extent, turn, span)]

    return rewrite.outermost(body, ir.Parallel, in_strips)


class _Mapper:
    def __init__(self, threads: Threads) -> None:
        self.threads = threads
        self.shared = SharedMemory()
        self.private: dict[ir.Var, ir.Var] = {}
        """The thread's own copy of each exclusive."""

    def level(self, body: list[ir.Stmt], axes: frozenset[int], repeats: bool) -> list[ir.Stmt]:
        """Code outside the innermost loops. `axes` are those of the loops around it."""
        result: list[ir.Stmt] = []
        leader = self.threads.is_first(ir.AXES - axes)
        for stmt in body:
            if isinstance(stmt, ir.Parallel):
                result += self._loop(stmt, axes, repeats)
            elif isinstance(stmt, ir.Reduce):
                result += expand_reduce(stmt, self.threads, self.shared, repeats)
            elif is_leader_store(stmt):
                last = result[-1] if result else None
                if isinstance(last, ir.If) and last.condition is leader:
                    result[-1] = replace(last, then=[*last.then, stmt])
                else:
                    result += build.guarded(leader, [stmt], stmt.span)
            elif isinstance(stmt, ir.If) and stmt.condition == LEADER:
                result += build.guarded(leader, self._thread(stmt.then), stmt.span)
            elif walk.blocks(stmt):
                again = repeats or isinstance(stmt, ir.Loop)
                result.append(rewrite.map_blocks(stmt, partial(self.level, axes=axes, repeats=again)))
            else:
                result += self._thread([stmt])
        return result

    def _thread(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        """Code that each thread runs for itself."""

        def own(stmt: ir.Stmt) -> list[ir.Stmt]:
            if isinstance(stmt, ir.Atomic) and stmt.var.space not in ir.MEMORY:
                return build.as_stores(stmt)
            if isinstance(stmt, ir.Declare) and stmt.var.space == "shared":
                self.shared.variables.append(stmt.var)
                return []
            if isinstance(stmt, ir.Declare) and stmt.var.space == "exclusive":
                self.private[stmt.var] = replace(stmt.var, space="private", axes=frozenset())
            return [stmt]

        return rewrite.outermost(body, (ir.Declare, ir.Atomic), own)

    def _loop(self, loop: ir.Parallel, axes: frozenset[int], repeats: bool) -> list[ir.Stmt]:
        threads, axis = self.threads, axis_of(loop)
        if axis == WHOLE_GROUP:
            size = build.product(threads.group.launched)
            return _iterations(loop, self._thread(loop.body), threads.number, size, build.TRUE)
        axes |= {axis}
        takes_part = threads.is_real()
        if loop.innermost:
            body = self._thread(loop.body)
            takes_part = build.binary("&&", takes_part, threads.is_first(ir.AXES - axes))
        else:
            body = self.level(loop.body, axes, repeats)
        return _iterations(loop, body, threads.coordinates[axis], threads.group.extents[axis], takes_part)


def _iterations(
    loop: ir.Parallel, body: list[ir.Stmt], first: ir.Expr, stride: ir.Expr, takes_part: ir.Expr
) -> list[ir.Stmt]:
    """Runs a thread's share of the loop, in a block of its own."""
    index, count, span = loop.index, loop.count, loop.span
    in_range = build.arithmetic("<", build.load(index), count)
    if isinstance(count, ir.Const) and isinstance(stride, ir.Const):
        turns, remainder = divmod(max(0, int(count.value)), int(stride.value))
        if turns and not remainder:
            in_range = build.TRUE

    def iteration(number: ir.Expr) -> list[ir.Stmt]:
        return [ir.Declare(index, build.cast(number, index.type), span), *build.guarded(in_range, body, span)]

    if not loop.strided:
        mine = iteration(first)
    elif isinstance(count, ir.Const) and isinstance(stride, ir.Const):
        turn, turns = ir.Var(f"{index.name}_turn", ir.I32), turns + bool(remainder)
        each = iteration(build.arithmetic("+", first, build.arithmetic("*", build.load(turn), stride)))
        start, repeat = build.stepping(turn, build.ZERO, build.const(turns), build.ONE, each, span)
        mine = [start, replace(repeat, unroll=0 if turns <= MAX_UNROLLED_TURNS else None)]
    else:
        mine = [*build.stepping(index, first, count, stride, body, span)]
    return [ir.If(takes_part, mine, [], span)]
