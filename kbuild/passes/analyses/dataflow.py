"""Follows the value of one element of memory through an iteration, to see what the iteration makes of it."""

from collections.abc import Callable

from kbuild import ir
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses import reductions
from kbuild.passes.analyses.guards import conjuncts
from kbuild.passes.analyses.host_values import returned
from kbuild.passes.analyses.linear import as_linear

# What a value is to the element: one of these, or the operation by which others were folded into it.
SAME = reductions.UNCHANGED
DERIVED = "computed from it in another way"
UNSURE = "perhaps computed from it"
UNRELATED = "not computed from it"
NO_FOLDS = (DERIVED, UNSURE, UNRELATED)

# Loops within loops may each need several turns to settle. Past this many in all, nothing is assumed.
MAX_TURNS = 200

Element = tuple[ir.Var, frozenset[tuple[ir.Expr | None, int]]]
"""An array and an index, which is the same however its sum is written."""
State = dict[ir.Load, str]
"""The local scalars and array elements that are not `UNRELATED`."""


def element(var: ir.Var, index: ir.Expr | None) -> Element:
    terms = {} if index is None else as_linear(index)
    return var, frozenset((term, times) for term, times in terms.items() if times)


def may_change(stmt: ir.Stmt, place: ir.Load) -> bool:
    """Whether the statement itself may store to the place."""
    if not isinstance(stmt, (ir.Store, ir.Atomic)) or stmt.var is not place.var:
        return place.var in effects.targets(stmt)
    differences = element(stmt.var, stmt.index)[1] ^ element(place.var, place.index)[1]
    return not differences or any(term is not None for term, _ in differences)


def live_between_blocks(body: list[ir.Stmt]) -> set[ir.Var]:
    """The variables that some run of plain statements reads without having set them first."""
    live: set[ir.Var] = set()
    fresh: set[ir.Var] = set()
    for stmt in body:
        if blocks := walk.blocks(stmt):
            fresh = set()
            live.update(*map(live_between_blocks, blocks))
        live |= effects.own_reads(stmt) - fresh
        if isinstance(stmt, (ir.Declare, ir.Store)) and not stmt.var.shape:
            fresh.add(stmt.var)
    return live


def _joined(a: str, b: str) -> str:
    if a == b:
        return a
    if {a, b} & {UNSURE, UNRELATED}:
        return UNSURE
    return (a or b) if SAME in (a, b) else DERIVED


def _merged(a: State, b: State) -> State:
    return {cell: _joined(a.get(cell, UNRELATED), b.get(cell, UNRELATED)) for cell in a | b}


def _is_cell(place: ir.Load) -> bool:
    return place.index is None or isinstance(place.index, ir.Const)


class Trace:
    """What `body` does with the value of `place`. Statements are given by their `id`.

    `local` variables belong to an iteration, and only the `live` ones carry a value out of a branch.
    `may_reach` says whether the value can get to a statement. While no variable holds it, only `starts`
    matter: those that are or contain an access to the element, a vector store or a break. Skipping the rest
    keeps a kernel with many elements fast.
    """

    def __init__(
        self,
        body: list[ir.Stmt],
        place: ir.Load,
        local: set[ir.Var],
        live: set[ir.Var],
        starts: set[int],
        may_reach: Callable[[ir.Stmt], bool],
    ) -> None:
        self.stores: dict[int, str] = {}
        """What each store to the element puts there."""
        self.copies: set[int] = set()
        """The statements that take its value into a local variable, or on to another."""
        self.leaks: set[int] = set()
        """The statements that surely take its value beyond the iteration."""
        self.comparisons: set[ir.Expr] = set()
        """The conditions that ask whether its value is less or greater than another."""
        self.is_observed = False
        """Whether its value is used for anything but folding others into it."""
        self.place, self.element = place, element(place.var, place.index)
        self.index_reads = {load.var for load in walk.loads(place)} - {place.var}
        self.local, self.live, self.starts, self.may_reach = local, live, starts, may_reach
        self.breaks: list[State] = []
        self.turns = 0
        self._block(body, {})

    def _block(self, body: list[ir.Stmt], state: State) -> State:
        for stmt in body:
            if not state and id(stmt) not in self.starts:
                continue
            if isinstance(stmt, ir.If):
                state = self._branch(stmt, state)
            elif isinstance(stmt, (ir.Loop, ir.Parallel)):
                state = self._loop(stmt, state)
            elif isinstance(stmt, ir.Break):
                self.breaks.append(state)
            elif isinstance(stmt, ir.Barrier):
                state = dict.fromkeys(state, UNSURE)
            elif isinstance(stmt, ir.Print):
                self._observe(stmt.args, state)
            elif isinstance(stmt, ir.Store) and effects.is_vector_store(stmt):
                state = self._wide(stmt, state)
            elif isinstance(stmt, (ir.Declare, ir.Store, ir.Atomic)) and self._matters(stmt, state):
                state = self._assign(stmt, self._fold(stmt.value, state) if stmt.value else UNRELATED, state)
        return state

    def _matters(self, stmt: ir.Declare | ir.Store | ir.Atomic, state: State) -> bool:
        if self.may_reach(stmt) or stmt.var in self.index_reads:
            return True
        return stmt.var is self.place.var and any(how not in NO_FOLDS for how in state.values())

    def _wide(self, access: ir.Store, state: State) -> State:
        """Those at an index that all iterations share have been split up, so this one is of another place."""
        self._observe(walk.own_expressions(access), state)
        changed = {access.var, *([access.value.var] if isinstance(access.value, ir.Load) else [])}
        self.is_observed |= self.place.var in changed
        if changed & {self.place.var, *self.index_reads, *(cell.var for cell in state)}:
            return dict.fromkeys(state, UNSURE)
        return state

    def _loop(self, loop: ir.Loop | ir.Parallel, state: State) -> State:
        outer_breaks, self.breaks = self.breaks, []
        if isinstance(loop, ir.Parallel) and loop.index in self.index_reads:
            state = dict.fromkeys(state, UNSURE)
        before = None
        while before != state:
            self.turns += before is not None
            if self.turns > MAX_TURNS:
                self.is_observed = True
            self._observe(walk.own_expressions(loop), state)
            before = after = state
            for block in walk.blocks(loop):
                after = self._block(block, after)
            # What the body declares is gone when it goes round.
            own = {stmt.var for stmt in loop.body if isinstance(stmt, ir.Declare)}
            state = _merged(before, {cell: how for cell, how in after.items() if cell.var not in own})
            if self.turns > MAX_TURNS:
                before = state = dict.fromkeys(state, UNSURE)
        for left in self.breaks:
            state = _merged(state, left)
        self.breaks = outer_breaks
        return state

    def _branch(self, branch: ir.If, state: State) -> State:
        tests = [test for test in conjuncts(branch.condition) if self._related(test, state)]
        if len(tests) == 1 and (chosen := self._choice(branch, tests[0], state)) is not None:
            return chosen
        self._observe(tuple(tests), state)
        for test in tests:
            is_sure = UNSURE not in self._related(test, state).values()
            if is_sure and isinstance(test, ir.Binary) and test.op in reductions.ORDERINGS:
                self.comparisons.add(test)
        merged = _merged(self._block(branch.then, state), self._block(branch.otherwise, state))
        return {cell: how for cell, how in merged.items() if cell.var in self.live}

    def _choice(self, branch: ir.If, test: ir.Expr, state: State) -> State | None:
        """The state after `if (v > m) m = v`, with or without `else m = m`. None for anything else."""
        match branch.then, branch.otherwise:
            case [ir.Store() as store], []:
                kept: ir.Expr = build.target(store)
            case [ir.Store() as store], [ir.Store() as other] if test is branch.condition:
                if (other.var, other.index) != (store.var, store.index):
                    return None
                kept = other.value
            case _:
                return None
        how = self._fold(ir.Select(test, store.value, kept, kept.type), state)
        if how not in ("min", "max"):
            return None
        for stmt in branch.otherwise:
            assert isinstance(stmt, ir.Store)
            self._assign(stmt, how, state)
        return self._assign(store, how, state)

    def _assign(self, stmt: ir.Declare | ir.Store | ir.Atomic, how: str, state: State) -> State:
        target = ir.Load(stmt.var, None if isinstance(stmt, ir.Declare) else stmt.index, stmt.var.type)
        in_index = self._related(target.index, state) if target.index else {}
        is_local = stmt.var in self.local and stmt.var.space == "private" and not isinstance(stmt, ir.Atomic)
        self.is_observed |= bool(in_index) or how in (DERIVED, UNSURE)
        if isinstance(stmt, ir.Atomic):
            self._observe(walk.own_expressions(stmt), state)
        if self._is_element(target):
            self.stores[id(stmt)] = _joined(self.stores.get(id(stmt), how), how)
            return {cell: UNSURE if old == UNSURE else DERIVED for cell, old in state.items()}
        if stmt.var in self.index_reads or may_change(stmt, self.place):
            state = dict.fromkeys(state, UNSURE)
        if not is_local:
            self.is_observed |= how != UNRELATED
            self.leaks.discard(id(stmt))
            if stmt.var not in self.local and {how, *in_index.values()} - {UNRELATED, UNSURE}:
                self.leaks.add(id(stmt))
            return state
        if not _is_cell(target):
            self.is_observed |= how != UNRELATED
            return {cell: UNSURE if cell.var is stmt.var else old for cell, old in state.items()}
        if how == UNRELATED:
            return {cell: old for cell, old in state.items() if cell != target} if target in state else state
        self.copies.add(id(stmt))
        return state | {target: how}

    def _is_element(self, load: ir.Load) -> bool:
        return load.var is self.place.var and element(load.var, load.index) == self.element

    def _observe(self, exprs: tuple[ir.Expr, ...], state: State) -> None:
        self.is_observed |= any(self._related(expr, state) for expr in exprs)

    def _related(self, expr: ir.Expr, state: State) -> State:
        """The loads in an expression that have to do with the element."""
        found = {}
        for load in walk.loads(expr):
            if self._is_element(load):
                found[load] = SAME
            elif state and _is_cell(load):
                found |= {load: state[load]} if load in state else {}
            elif any(cell.var is load.var for cell in state):
                found[load] = UNSURE
        return found

    def _fold(self, value: ir.Expr, state: State) -> str:
        related = self._related(value, state)
        kinds = set(related.values())
        if not kinds or kinds == {UNSURE}:
            return UNSURE if kinds else UNRELATED
        if kinds & {DERIVED, UNSURE} or (len(related) > 1 and kinds != {SAME}):
            return DERIVED
        total = ir.Load(ir.Var("total", self.place.type), None, self.place.type)
        value = rewrite.bottom_up(
            value, lambda node: build.cast(total, node.type) if node in related else node
        )
        op = reductions.folding(rewrite.bottom_up(value, _plainer(total)), total)
        return DERIVED if op is None else _joined(op, kinds.pop())


def _plainer(total: ir.Load) -> Callable[[ir.Expr], ir.Expr]:
    """A rewrite that keeps how a value is folded into `total`, though not always the value."""

    def has_total(expr: ir.Expr) -> bool:
        return effects.reads(expr, {total.var})

    def plainer(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Call) and node.function.stands_for:
            return ir.Builtin(node.function.stands_for, node.args, node.type)
        if isinstance(node, ir.Call) and has_total(node) and (value := returned(node)):
            return rewrite.bottom_up(value, plainer)
        if isinstance(node, ir.Select) and has_total(node.condition):
            node = reductions.as_extreme(node) or node
        elif isinstance(node, ir.Select) and has_total(node):
            ops = [reductions.folding(arm, total) for arm in (node.then, node.otherwise)]
            if None not in ops and (SAME in ops or ops[0] == ops[1]):
                return node.then if ops[0] else node.otherwise
        elif isinstance(node, ir.Binary) and node.op == "/" and node.type.is_float:
            return node if has_total(node.right) else ir.Binary("*", node.left, node.right, node.type)
        # An atomic compares as the element's type does, and a signed type of its size does not.
        is_extreme = isinstance(node, ir.Builtin) and node.name in ("min", "max")
        if is_extreme and build.common_type(total.type, node.type) != node.type and has_total(node):
            return ir.Builtin("no fold", walk.operands(node), node.type)
        return node

    return plainer
