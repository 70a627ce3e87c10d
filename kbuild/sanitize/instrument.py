"""Lowers portable source so that its iterations run in order, and say where each begins and ends.

The passes for a threaded machine come first, so that the atomics, reductions and barriers are those that a
GPU gets. What is left to race is the source's own doing.
"""

from dataclasses import dataclass, field, replace

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.core.instance import Instance
from kbuild.ir import build, rewrite, walk
from kbuild.ir.program import Machine, Program
from kbuild.passes import PASSES
from kbuild.passes.arithmetic import define_arithmetic
from kbuild.passes.axes import axis_of
from kbuild.passes.context import Context, each_launch
from kbuild.passes.grid import place_grid
from kbuild.passes.group_size import WHOLE_GROUP
from kbuild.passes.link import link
from kbuild.passes.serialise import mark_simd_loops, serialised
from kbuild.passes.sharing import LEADER
from kbuild.sanitize.stale_reads import guesses_before_swaps, harmless_stale_reads

EVENTS = ("enter", "iterate", "leave", "barrier")
"""The `Builtin`s that tell the shadow memory of the loops."""
_THREADS_PLACED = [step.name for step in PASSES].index("size_group") + 1


@dataclass
class Facts:
    """What the lowered program no longer shows."""

    stated_atomics: set[Span]
    loops: list[tuple[str, Span]] = field(default_factory=list)
    """The kind and place of each parallel loop, by the number that `enter` is given."""
    grids: dict[str, int] = field(default_factory=dict)
    """That number for each entry point's groups."""
    settled: set[tuple[Span, str]] = field(default_factory=set)
    stale_reads: set[tuple[Span, str]] = field(default_factory=set)
    """The statements that may see an old value of the array of that name."""


def instrumented(procedure: ir.Procedure, instance: Instance, machine: Machine) -> tuple[Program, Facts]:
    """`machine` is a serial one."""
    facts = Facts({stmt.span for stmt in walk.statements(procedure.body) if isinstance(stmt, ir.Atomic)})

    def instrument(launch: ir.Launch, context: Context) -> ir.Launch:
        facts.settled |= launch.settled
        facts.stale_reads.update(launch.settled, *map(harmless_stale_reads, walk.statements(launch.body)))
        facts.stale_reads |= guesses_before_swaps(launch.body)
        facts.grids[launch.name] = len(facts.loops)
        facts.loops.append(("outer", launch.span))
        if not is_threaded:
            launch = mark_simd_loops(launch, context)
        body = rewrite.everywhere(launch.body, lambda node: build.TRUE if node == LEADER else node)
        marker = _Marker(facts, launch.group if is_threaded else None)
        body = marker.iteration(body, ir.AXES, build.ZERO, launch.span)
        launch = replace(launch, body=rewrite.rename(body, marker.copied))
        return serialised(launch, keeps_sharing=True)

    try:
        procedure, is_threaded = _with_groups(procedure, instance, replace(machine, serial=False)), True
    except SourceError:  # only a serial machine takes it, and runs in order what it cannot vectorise
        procedure, is_threaded = _with_groups(procedure, instance, machine), False
    for step in (each_launch(instrument), define_arithmetic, each_launch(place_grid)):
        procedure = step(procedure, instance, machine)
    return link(procedure, instance, machine), facts


def _with_groups(procedure: ir.Procedure, instance: Instance, machine: Machine) -> ir.Procedure:
    for step in PASSES[:_THREADS_PLACED]:
        if step.applies(machine):
            procedure = step.run(procedure, instance, machine)
    return procedure


def _event(name: str, span: Span, *args: ir.Expr) -> ir.Stmt:
    return ir.Declare(ir.Var(name, ir.I32), ir.Builtin(name, args, ir.I32), span)


class _Marker:
    def __init__(self, facts: Facts, group: ir.Group | None) -> None:
        """With no `group`, one thread runs it all."""
        self.facts, self.group = facts, group
        self.copied: dict[ir.Var, ir.Var] = {}
        """Variables with only the axes that their declaration stands outside of, and so is an array along."""

    def iteration(
        self, body: list[ir.Stmt], free: frozenset[int], thread_offset: ir.Expr, span: Span
    ) -> list[ir.Stmt]:
        """The threads along the `free` axes all run the body."""
        are_several = any(self.group.extents[axis] != build.ONE for axis in free) if self.group else False
        return [_event("iterate", span, thread_offset, build.const(are_several)), *self._block(body, free)]

    def _block(self, body: list[ir.Stmt], free: frozenset[int]) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        for stmt in body:
            if isinstance(stmt, ir.Parallel):
                result += self._loop(stmt, free)
            elif type(stmt) is ir.Barrier:
                result.append(_event("barrier", stmt.span))
            elif not isinstance(stmt, ir.Reduce):  # in order, one part is already the whole
                result.append(rewrite.map_blocks(stmt, lambda block: self._block(block, free)))
            if isinstance(stmt, ir.Declare) and stmt.var.axes - free:
                self.copied[stmt.var] = replace(stmt.var, axes=stmt.var.axes & free)
        return result

    def _loop(self, loop: ir.Parallel, free: frozenset[int]) -> list[ir.Stmt]:
        free = frozenset() if loop.innermost else free - {axis_of(loop)}
        if not self.group and loop.simd is None:
            return [replace(loop, body=self._block(loop.body, free))]
        count, span = ir.Var("count", loop.count.type), loop.span
        body = self.iteration(loop.body, free, self._thread_offset(loop), span)
        self.facts.loops.append((loop.kind, span))
        return [
            ir.Declare(count, loop.count, span),
            _event("enter", span, build.const(len(self.facts.loops) - 1)),
            replace(loop, count=build.load(count), body=body, simd=None),
            _event("leave", span),
        ]

    def _thread_offset(self, loop: ir.Parallel) -> ir.Expr:
        """What an iteration adds to the number of the thread that runs it."""
        if not self.group:
            return build.ZERO
        axis, extents = axis_of(loop), self.group.extents
        threads = build.product(self.group.launched) if axis == WHOLE_GROUP else extents[axis]
        stride = build.ONE if axis == WHOLE_GROUP else build.product(extents[:axis])
        coordinate = build.arithmetic("%", build.load(loop.index), threads)
        return build.cast(build.arithmetic("*", coordinate, stride), ir.I32)
