"""Splits @inner loops at their barriers, so that every barrier stands at group level.

A variable that is used on both sides of a split becomes exclusive. Control flow around a barrier moves out
of the loops where it is the same for the whole group; otherwise each iteration remembers its own path.
"""

from dataclasses import replace

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.axes import axis_of
from kbuild.passes.context import Context

Frames = tuple[ir.Parallel | ir.Var, ...]
"""The loops around a statement, and the flags that must be set for it to run, outermost first."""


def split_at_barriers(launch: ir.Launch, context: Context) -> ir.Launch:
    """No @inner loop holds a barrier of the source's."""
    return replace(launch, body=split_loops(launch.body, threaded=False))


def split_loops(body: list[ir.Stmt], *, threaded: bool) -> list[ir.Stmt]:
    """`threaded` says that private variables already belong to threads, so votes need a `Reduce`."""

    def split(loop: ir.Parallel) -> list[ir.Stmt]:
        return _Splitter(loop, threaded).run() if walk.contains(loop.body, ir.Barrier) else [loop]

    return rewrite.outermost(body, ir.Parallel, split)


class _Splitter:
    def __init__(self, loop: ir.Parallel, threaded: bool) -> None:
        self.loop = loop
        self.threaded = threaded
        self.stores = effects.store_counts([loop])
        self.varying = effects.declared([loop]) | set(self.stores)
        self.hoisted: list[ir.Stmt] = []
        self.exclusive: dict[ir.Var, ir.Var] = {}

    def run(self) -> list[ir.Stmt]:
        pieces = self._block(self.loop.body, (self.loop,))
        return rewrite.rename(self.hoisted + pieces, self.exclusive)

    def _block(self, body: list[ir.Stmt], frames: Frames) -> list[ir.Stmt]:
        result: list[ir.Stmt] = []
        run: list[ir.Stmt] = []
        for position, stmt in enumerate(body):
            if isinstance(stmt, ir.Declare) and self._moves_out(stmt, body[position + 1 :], frames):
                self.varying.discard(stmt.var)
                result.append(stmt)
            elif walk.contains([stmt], ir.Barrier):
                first, pieces = self._statement(stmt, frames)
                result += _wrap(self._keep(run + first, body[position:], frames), frames) + pieces
                run = []
            else:
                run.append(stmt)
        return result + _wrap(run, frames)

    def _keep(self, run: list[ir.Stmt], later: list[ir.Stmt], frames: Frames) -> list[ir.Stmt]:
        """Declares at group level the variables of `run` that outlive it."""
        needed = effects.mentioned(later)
        result: list[ir.Stmt] = []
        for stmt in run:
            if isinstance(stmt, ir.Declare) and stmt.var in needed:
                self._hoist(stmt.var, frames, stmt.span)
                result += build.initial_store(stmt)
            else:
                result.append(stmt)
        return result

    def _hoist(self, var: ir.Var, frames: Frames, span: Span) -> None:
        if var.space == "private":
            axes = frozenset(axis_of(frame) for frame in frames if isinstance(frame, ir.Parallel))
            self.exclusive[var] = replace(var, space="exclusive", axes=axes)
        # Threads that skip the loop still take part in a `Reduce`, and must not read an undefined value.
        needs_value = self.threaded and var.space != "shared" and var.count is None
        self.hoisted.append(ir.Declare(var, build.const(0, var.type) if needs_value else None, span))

    def _flag(self, flag: ir.Var, frames: Frames, span: Span) -> ir.Var:
        self._hoist(flag, frames, span)
        self.varying.add(flag)
        return flag

    def _statement(self, stmt: ir.Stmt, frames: Frames) -> tuple[list[ir.Stmt], list[ir.Stmt]]:
        """What each iteration runs first, and then the statements at group level."""
        if isinstance(stmt, ir.Parallel):
            return [], self._block(stmt.body, (*frames, stmt))
        if isinstance(stmt, ir.If):
            return self._branch(stmt, frames)
        if isinstance(stmt, ir.Loop):
            if self._is_uniform_loop(stmt):
                return [], [replace(stmt, body=self._block(stmt.body, _hoisted_from(frames)))]
            return self._varying_loop(stmt, frames)
        return [], [stmt]

    def _branch(self, branch: ir.If, frames: Frames) -> tuple[list[ir.Stmt], list[ir.Stmt]]:
        if self._is_uniform(branch.condition):
            return [], [rewrite.map_blocks(branch, lambda block: self._block(block, _hoisted_from(frames)))]
        first: list[ir.Stmt] = []
        pieces: list[ir.Stmt] = []
        condition = branch.condition
        for name, block in (("taken", branch.then), ("not_taken", branch.otherwise)):
            if block:
                flag = self._flag(ir.Var(name, ir.BOOL, is_predicate=True), frames, branch.span)
                first.append(ir.Store(flag, None, condition, branch.span, initialises=True))
                pieces += self._block(block, (*frames, flag))
                condition = build.load(flag)
            condition = build.unary("!", condition)
        return first, pieces

    def _varying_loop(self, loop: ir.Loop, frames: Frames) -> tuple[list[ir.Stmt], list[ir.Stmt]]:
        """The group goes round for as long as any iteration would."""
        span = loop.span
        running, anyone = self._flag(ir.Var("running", ir.BOOL), frames, span), ir.Var("anyone", ir.I32)
        inside = (*frames, running)
        test = ir.Store(running, None, loop.condition, span)
        vote = ir.Store(anyone, None, build.binary("|", build.load(anyone), build.ONE), span)
        body: list[ir.Stmt] = [ir.Declare(anyone, build.ZERO, span), *_wrap([vote], inside)]
        if self.threaded:
            body.append(ir.Reduce(span, items=(("|", anyone),), axes=ir.AXES))
        body.append(ir.If(build.binary("==", build.load(anyone), build.ZERO), [ir.Break(span)], [], span))
        body += self._block(rewrite.without_breaks([*loop.body, *loop.step, test], running), inside)
        return [test], [ir.Loop(build.TRUE, body, [], span)]

    def _is_uniform(self, expr: ir.Expr, also: frozenset[ir.Var] = frozenset()) -> bool:
        """Whether all iterations give it one value, and it is safe to compute when none of them would."""
        for node in walk.subexpressions(expr):
            if isinstance(node, ir.Load) and node.var not in also:
                if node.var in self.varying or node.index or node.var.space not in ("private", "param"):
                    return False
            elif isinstance(node, ir.Call) or (isinstance(node, ir.Binary) and _may_trap(node)):
                return False
        return True

    def _moves_out(self, declaration: ir.Declare, later: list[ir.Stmt], frames: Frames) -> bool:
        """Whether it declares a uniform constant, or the counter of a loop that will move to group level."""
        var = declaration.var
        if var.space != "private" or declaration.value is None or not self._is_uniform(declaration.value):
            return False
        if not self.stores[var]:
            return not any(isinstance(stmt, ir.Reduce) for stmt in later if var in effects.own_reads(stmt))
        for stmt in later:
            if isinstance(stmt, ir.Loop) and [store.var for store in stmt.step] == [var]:
                is_counter = self.stores[var] == 1 and walk.contains(stmt.body, ir.Barrier)
                return is_counter and self._has_uniform_control(stmt, frames)
        return False

    def _is_uniform_loop(self, loop: ir.Loop) -> bool:
        return len(loop.step) == 1 and loop.step[0].var not in self.varying

    def _has_uniform_control(self, loop: ir.Loop, frames: Frames) -> bool:
        counter = frozenset([loop.step[0].var])
        controls = loop.condition, loop.step[0].value
        if effects.breaks_out(loop.body) or not all(self._is_uniform(expr, counter) for expr in controls):
            return False
        # The group runs the loop even if no iteration reaches it, so it had better end.
        is_reached = all(
            isinstance(frame, ir.Parallel) and isinstance(frame.count, ir.Const) for frame in frames
        )
        return is_reached or _surely_ends(loop)


def _hoisted_from(frames: Frames) -> Frames:
    return tuple(
        replace(frame, hoisted=frame.hoisted + 1) if isinstance(frame, ir.Parallel) else frame
        for frame in frames
    )


def _may_trap(node: ir.Binary) -> bool:
    return node.op in ("/", "%") and node.type.is_integer and not isinstance(node.right, ir.Const)


def _surely_ends(loop: ir.Loop) -> bool:
    counter = build.load(loop.step[0].var)
    match loop.condition, loop.step[0].value:
        case ir.Binary(op=test, left=tested, right=end), ir.Binary(op, stepped, ir.Const(value=amount)):
            if tested != counter or stepped != counter or amount <= 0:
                return False
            shrinks = op in (">>", "/") and test == ">" and isinstance(end, ir.Const) and end.value >= 0
            return shrinks or (op, test) in (("+", "<"), ("-", ">"))
    return False


def _wrap(body: list[ir.Stmt], frames: Frames) -> list[ir.Stmt]:
    if all(isinstance(stmt, ir.Declare) and stmt.value is None for stmt in body):
        return []
    for frame in reversed(frames):
        if isinstance(frame, ir.Parallel):
            body = [replace(frame, body=body)]
        else:
            body = [ir.If(build.load(frame), body, [], body[0].span)]
    return body
