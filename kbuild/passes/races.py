"""Resolves races on an element of memory that several iterations of a parallel loop read and overwrite.

Updates that may be reordered become atomic. Others are refused where the race is certain. In between, the
language's rule that iterations are independent is trusted.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, cast

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build, effects, rewrite, walk
from kbuild.passes.analyses import dataflow, reductions
from kbuild.passes.analyses.dependence import dependents
from kbuild.passes.analyses.guards import Path, are_nested, with_paths
from kbuild.passes.analyses.reachability import Reachability, runs_once

# Folding in what is already there changes nothing, so an old copy of the element does no harm.
_IDEMPOTENT = ("min", "max", "&", "|")
_ARITHMETIC = ("+", "-", "*", "/", "^", "<<", ">>", "~", "!", "fma")
# An index is written out in full up to this many nodes. `b = a * a; c = b * b;` doubles it each time.
MAX_INDEX_NODES = 32
_REORDER = (
    "use a plain loop, or update it by just one of + - * / & | ^ min max, "
    "in its own type and with no other use of the old value"
)
_READ_LATER = "read it in a later @inner loop or @outer nest, or use a plain loop"
Vars = set[ir.Var]
Settled = set[tuple[Span, str]]


class OrderMatters(SourceError):
    """The loop gives its result only if its iterations run one after another."""


class _Store(NamedTuple):
    stmt: ir.Store
    path: Path


def resolve_races(
    body: list[ir.Stmt], around: Path, reach: Reachability, settled: Settled, beside: Iterable[ir.Var] = ()
) -> list[ir.Stmt]:
    """`around` ends at a parallel loop. An iteration runs `body` for each value of the indices `beside`.

    What belongs in `Launch.settled` is added to `settled`.
    """
    loop = _loop_of(around)
    spaces = ir.MEMORY if loop.kind == "inner" else ("global",)
    statements = [] if runs_once(loop.count) else walk.statements(body)
    stores = [stmt for stmt in statements if type(stmt) is ir.Store and stmt.var.space in spaces]
    stores = [each for each in stores if loop.axis not in each.var.axes]
    inputs = set().union(*map(effects.own_reads, statements if stores else ()))
    stores = [each for each in stores if each.var in inputs and not effects.reads(each.index, {loop.index})]
    if not stores:
        return body
    own_spaces = ("exclusive",) if loop.kind == "inner" else ("exclusive", "shared")
    varying = dependents(body, [loop.index, *(var for var in inputs if var.space in own_spaces)])
    arrays = {store.var for store in stores if not effects.reads(store.index, varying)}
    if not (arrays := arrays - effects.declared(body)):
        return body
    plain = _with_full_indices(_by_element(body, arrays, varying), arrays, varying, {})
    return _Races(plain, around, varying, reach, set(beside), settled).resolved(arrays) or body


def _loop_of(around: Path) -> ir.Parallel:
    return cast(ir.Parallel, around[-1].stmt)


def _as_written(around: Path) -> Path:
    """Without what was hoisted from the loop. A group takes that as one, so it picks no iteration."""
    nest = next(depth for depth, guard in enumerate(around) if isinstance(guard.stmt, ir.Parallel))
    return around[: nest - _loop_of(around).hoisted] + around[nest:]


def _is_common(access: ir.Store | ir.Load, arrays: Vars, varying: Vars) -> bool:
    return access.var in arrays and not effects.reads(access.index, varying)


def _by_element(body: list[ir.Stmt], arrays: Vars, varying: Vars) -> list[ir.Stmt]:
    """The body with no wide access that all iterations share, and no store to memory in a loop's step."""

    def loop(stmt: ir.Loop) -> list[ir.Stmt]:
        whole = rewrite.with_private_step(stmt)
        return [replace(whole, body=rewrite.outermost(whole.body, ir.Loop, loop))]

    def store(stmt: ir.Store) -> list[ir.Stmt]:
        access = stmt.value if isinstance(stmt.value, ir.Load) else stmt
        is_wide = effects.is_vector_store(stmt) and _is_common(access, arrays, varying)
        return rewrite.scalarised(stmt) if is_wide else [stmt]

    return rewrite.outermost(rewrite.outermost(body, ir.Loop, loop), ir.Store, store)


def _with_full_indices(
    body: list[ir.Stmt], arrays: Vars, varying: Vars, known: dict[ir.Var, ir.Expr]
) -> list[ir.Stmt]:
    """Writes `y[k]` as `y[g + 1]` after `k = g + 1`, since each call of a helper has its own such `k`."""
    written = effects.written(body)

    def is_steady(value: ir.Expr) -> bool:
        return walk.is_within(value, MAX_INDEX_NODES) and all(
            load.index is None and load.var.space not in ir.MEMORY and load.var not in written
            for load in walk.loads(value)
        )

    def in_full(node: ir.Expr) -> ir.Expr:
        if isinstance(node, ir.Load) and node.var in arrays and node.index:
            return ir.Load(node.var, rewrite.substitute(node.index, known), node.type)
        return node

    result: list[ir.Stmt] = []
    for stmt in body:
        if known:
            stmt = rewrite.map_own(stmt, lambda expr: rewrite.bottom_up(expr, in_full))
        match stmt:
            case ir.Store(var, index) if var in arrays and index:
                stmt = replace(stmt, index=rewrite.substitute(index, known))
            case ir.Declare(var, value) if value and var not in varying and var not in written:
                if var.type.is_integer and is_steady(full := rewrite.substitute(value, known)):
                    known[var] = full
        result.append(
            rewrite.map_blocks(stmt, lambda block: _with_full_indices(block, arrays, varying, known))
        )
    return result


class _Races:
    def __init__(
        self,
        body: list[ir.Stmt],
        around: Path,
        varying: Vars,
        reach: Reachability,
        beside: Vars,
        settled: Settled,
    ) -> None:
        self.body, self.varying, self.reach = body, varying, reach
        self.loop, self.around = _loop_of(around), _as_written(around)
        outer_loops = (guard.stmt for guard in around if isinstance(guard.stmt, ir.Loop))
        self.outer_counters = {store.var for loop in outer_loops for store in loop.step}
        self.local = effects.declared(body)
        self.counters = reach.counters(body) | beside
        self.live = dataflow.live_between_blocks(body) & self.local
        self.counted = dependents(body, self.counters)
        self.located = {id(stmt): (stmt, path) for stmt, path in with_paths(body)}
        self.keys = list(self.located)
        self.order = {key: position for position, key in enumerate(self.keys)}
        self.names: dict[int, Vars] = {}
        """The local variables that each statement reads or sets."""
        self.feeds: dict[ir.Var, Vars] = defaultdict(set)
        """For each of those, the ones that are set by a statement which names it."""
        self.values: dict[ir.Var, set[ir.Expr | None]] = defaultdict(set)
        """All that each of them is set to."""
        for key, (stmt, _) in self.located.items():
            defined = self.local.intersection(effects.defined(stmt))
            self.names[key] = defined | (effects.own_reads(stmt) & self.local)
            for var in self.names[key]:
                self.feeds[var] |= defined
            for var in defined:
                self.values[var].add(
                    stmt.value if isinstance(stmt, (ir.Declare, ir.Store)) else build.load(var)
                )
        self.always_traced = self._with_guards(
            key
            for key, (stmt, _) in self.located.items()
            if isinstance(stmt, ir.Break) or effects.is_vector_store(stmt)
        )
        self.changes: dict[int, list[ir.Stmt]] = {}
        self.settled = settled

    def resolved(self, arrays: Vars) -> list[ir.Stmt] | None:
        """None if nothing needs to change."""
        stores, readers = defaultdict(list), defaultdict(set)
        for key, (stmt, path) in self.located.items():
            if isinstance(stmt, ir.Store) and _is_common(stmt, arrays, self.varying):
                stores[dataflow.element(stmt.var, stmt.index)].append(_Store(stmt, path))
            for load in walk.loads(*walk.own_expressions(stmt)):
                if load.var in arrays:
                    readers[dataflow.element(load.var, load.index)].add(key)
        for element, own in stores.items():
            if not readers[element] or all(map(self._is_exclusive, own)):
                continue
            if len(own) == 1 and self._guard_flag(own[0]):
                continue
            is_scratch = len(own) > 1 and self._is_scratch(own, readers[element])
            if not (is_scratch and self._keep_locally(own, readers[element])):
                self._make_atomic(own, readers[element], is_scratch)
        return self._changed(self.body) if self.changes else None

    def _changed(self, body: list[ir.Stmt]) -> list[ir.Stmt]:
        parts = (self.changes.get(id(stmt), [stmt]) for stmt in body)
        return [rewrite.map_blocks(stmt, self._changed) for part in parts for stmt in part]

    def _settle(self, keys: Iterable[int], array: ir.Var) -> None:
        self.settled.update((self.located[key][0].span, array.name) for key in keys)

    def _replace_loads(self, keys: Iterable[int], place: ir.Load, value: ir.Expr) -> None:
        for key in keys:
            parts = self.changes.get(key, [self.located[key][0]])
            self.changes[key] = [
                rewrite.map_own(part, lambda expr: _with(expr, place, value)) for part in parts
            ]

    def _is_exclusive(self, store: _Store) -> bool:
        # Under `i == j`, each `j` has one `i`, and `y[j]` is another element for each.
        counters = set() if effects.reads(store.stmt.index, self.counted) else self.counters
        return self.reach.at_most_one(store.path, self.loop.index, self.varying, counters)

    def _is_scratch(self, stores: list[_Store], readers: set[int]) -> bool:
        """Whether each iteration sets the element before it does anything else with it."""
        first, users = stores[0], readers | {id(store.stmt) for store in stores}
        if id(first.stmt) in readers or min(users, key=self.order.__getitem__) != id(first.stmt):
            return False
        paths = [self.located[key][1] for key in users]
        is_before_all = all(len(path) >= len(first.path) and are_nested(path, first.path) for path in paths)
        return is_before_all and self._is_one_element(first.stmt.index) and not self._is_exclusive(first)

    def _keep_locally(self, stores: list[_Store], readers: set[int]) -> bool:
        """Where all iterations compute the same in the element, each reads back a copy of its own."""
        first, mine = stores[0].stmt, {id(store.stmt) for store in stores}
        depth = len(stores[0].path)
        users = mine | readers
        for key in self._stretch(users, depth):
            stmt, path = self.located[key]
            if key in users:
                inside = [guard.stmt for guard in path[depth:]]
                if any(isinstance(each, ir.Parallel) for each in inside):
                    return False
                if key in mine and any(effects.own_reads(each) & self.varying for each in (stmt, *inside)):
                    return False
            elif isinstance(stmt, ir.Barrier) or dataflow.may_change(stmt, build.target(first)):
                return False
        copy = ir.Var(f"{first.var.name}_own", first.var.type)
        for stmt, _ in stores:
            value, span = stmt.value, stmt.span
            kept = ir.Declare(copy, value, span) if stmt is first else ir.Store(copy, None, value, span)
            self.changes[id(stmt)] = [kept, replace(stmt, value=build.load(copy))]
        self._replace_loads(readers, build.target(first), build.load(copy))
        self._settle(mine, first.var)
        return True

    def _stretch(self, keys: set[int], depth: int) -> list[int]:
        """From the first of the statements to the end of what holds the last, `depth` levels down."""
        last, path = self.located[max(keys, key=self.order.__getitem__)]
        end = walk.statements([path[depth].stmt if len(path) > depth else last])[-1]
        return self.keys[min(self.order[key] for key in keys) : self.order[id(end)] + 1]

    def _make_atomic(self, stores: list[_Store], readers: set[int], is_scratch: bool) -> None:
        place = build.target(stores[0].stmt)
        # A kernel may have thousands of totals, and most are read only where they are updated.
        mine = {id(store.stmt) for store in stores}
        units = [_with_own_condition(store) for store in stores]
        body = units if readers <= mine.union(map(id, units)) else self.body
        users = readers | mine
        reached = self._reached(users)

        def may_reach(stmt: ir.Stmt) -> bool:
            return id(stmt) in users or not reached.isdisjoint(self.names[id(stmt)])

        starts = self._with_guards(users) | self.always_traced
        trace = dataflow.Trace(body, place, self.local, self.live, starts, may_reach)
        copies = {var for key in trace.copies for var in effects.defined(self.located[key][0])}
        ops = {trace.stores[id(stmt)] for stmt, _ in stores} - {dataflow.SAME, dataflow.UNRELATED}
        is_one_fold = len(ops) == 1 and not trace.is_observed and ops.isdisjoint(dataflow.NO_FOLDS)
        only = ops.pop() if is_one_fold else None
        resolved = set()
        for stmt, _ in stores:
            op = trace.stores[id(stmt)]
            op = only if only and op == dataflow.SAME else op
            is_whole = only is not None or op in _IDEMPOTENT or not effects.reads(stmt.value, copies)
            if atomics := _atomics(stmt, op if is_whole else dataflow.DERIVED):
                self.changes[id(stmt)] = atomics
                resolved |= {id(stmt)} if is_whole and not is_scratch else set()
                if isinstance(atomics[0], ir.If):
                    self._settle([id(stmt)], place.var)
        if only in _IDEMPOTENT:
            self._settle(readers, place.var)
        if only and only not in _IDEMPOTENT:
            # The copies gather only this iteration's share, and the atomic folds that in.
            self._replace_loads(trace.copies, place, reductions.identity(only, place.type))
        if is_scratch or not only:
            self._check_order(stores, trace, resolved)

    def _guard_flag(self, store: _Store) -> bool:
        """Where `y = c ? 1 : y` is the only store, leaves it out unless it stores the 1."""
        stmt, value = store.stmt, store.stmt.value
        if not isinstance(value, ir.Load) or value.index is not None or value.var not in self.local:
            return False
        sources, place = self.values[value.var], build.target(stmt)
        match list(sources - {None, place}):
            case [ir.Const() as flag] if place in sources and math.isfinite(flag.value):
                is_raised = build.arithmetic("==", value, flag)
            case _:
                return False
        if effects.reads(stmt.index, self.counted) or not self._is_one_element(stmt.index):
            return False
        # A lone iteration may be putting back a value that it saved.
        around = tuple(guard for guard in self.around if not _holds_for_group(guard.stmt))
        if not self.reach.surely_several(around + store.path, self.loop.index, lambda test: False):
            return False
        self.changes[id(stmt)] = [ir.If(is_raised, [replace(stmt)], [], stmt.span)]
        self._settle((key for key in self.keys if value.var in self.names[key]), stmt.var)
        return True

    def _with_guards(self, keys: Iterable[int]) -> set[int]:
        return {found for key in keys for found in (key, *(id(guard.stmt) for guard in self.located[key][1]))}

    def _reached(self, keys: set[int]) -> Vars:
        """The local variables that the statements set, and those that these feed, and so on."""
        found: Vars = set()
        pending = self.local.intersection(
            var for key in keys for var in effects.defined(self.located[key][0])
        )
        while pending:
            found |= pending
            pending = set().union(*(self.feeds[var] for var in pending)) - found
        return found

    def _check_order(self, stores: list[_Store], trace: dataflow.Trace, resolved: set[int]) -> None:
        def is_sure(path: Path) -> bool:
            return self.reach.surely_several(
                self.around + path, self.loop.index, trace.comparisons.__contains__
            )

        first = stores[0].stmt
        several = f"several iterations of the @{self.loop.kind} loop on line {self.loop.span.line}"
        what = f"'{first.var.name}'" if first.index is None else f"one element of '{first.var.name}'"
        updated = [store for store in stores if self._is_update(store, trace) and is_sure(store.path)]
        # `y -= y % 4` and `y |= a; z |= y` are right in any order, though nothing here can prove it. Under a
        # predicate, and at an outer loop's counter, the language trusts what may be of that kind.
        for stmt, path in updated:
            may_be_idempotent = id(stmt) not in self.changes and not effects.reads(stmt.value, self.varying)
            if id(stmt) not in resolved and not (may_be_idempotent and _is_predicated(path)):
                message = f"{several} read {what} and then overwrite it, so their order matters"
                raise OrderMatters(message, stmt.span, _REORDER)
        if not updated or not self._is_one_element(first.index):
            return
        updated = [store for store in updated if id(store.stmt) in resolved]
        sums = [path for stmt, path in updated if kind_of(self.changes[id(stmt)]) == "+"]
        for stmt, path in updated:
            if kind_of(self.changes[id(stmt)]) == "*" and any(are_nested(path, other) for other in sums):
                message = f"{several} both add to {what} and scale it, so their order matters"
                raise OrderMatters(message, stmt.span, _REORDER)
        is_counted = effects.reads(first.index, self.outer_counters)
        for key in sorted(trace.leaks, key=self.order.__getitem__):
            user, path = self.located[key]
            is_kept_apart = isinstance(user, ir.Store) and effects.reads(user.index, self.varying)
            if (is_counted or _is_predicated(path)) and not is_kept_apart:
                continue
            if any(are_nested(path, store.path) for store in updated) and is_sure(path):
                message = f"this uses {what} while {several} update it, so their order matters"
                raise OrderMatters(message, user.span, _READ_LATER)

    def _is_update(self, store: _Store, trace: dataflow.Trace) -> bool:
        """Whether it depends on the element, and changes it each time, as `y[0] = fabs(y[0])` does not."""
        how, value = trace.stores[id(store.stmt)], store.stmt.value
        if how == dataflow.SAME:
            return False
        if how == dataflow.UNSURE:
            return effects.reads(value, self.varying)
        if how == dataflow.UNRELATED:
            return effects.reads(value, self.varying) and _is_compared(store.path, trace)
        if effects.reads(value, self.varying):
            return True
        is_fabs = isinstance(build.uncast(value), ir.Unary) and _is_compared(store.path, trace)
        return _operation(value) in _ARITHMETIC and not is_fabs

    def _is_one_element(self, index: ir.Expr | None) -> bool:
        """Whether two statements with this index mean one element. Two loops may share a counter."""
        loads = walk.loads(index) if index else ()
        counters = self.counters | self.outer_counters
        return all(self.reach.stores[load.var] <= (load.var in counters) for load in loads)


def _holds_for_group(stmt: ir.Stmt) -> bool:
    """A branch or loop around a barrier is taken by all iterations or by none."""
    return not isinstance(stmt, ir.Parallel) and walk.contains([stmt], ir.Barrier)


def _is_predicated(path: Path) -> bool:
    return any(var.is_predicate for guard in path for var in effects.own_reads(guard.stmt))


def _with_own_condition(store: _Store) -> ir.Stmt:
    """The `if` that holds nothing but the store, or else the store."""
    around = store.path[-1].stmt if store.path else None
    is_own = isinstance(around, ir.If) and len(around.then) == 1 and not around.otherwise
    return around if around and is_own else store.stmt


def _is_compared(path: Path, trace: dataflow.Trace) -> bool:
    conditions = (guard.stmt.condition for guard in path if isinstance(guard.stmt, ir.If) and guard.holds)
    return any(part in trace.comparisons for part in walk.subexpressions(*conditions))


def _operation(value: ir.Expr) -> str:
    value = build.uncast(value)
    if isinstance(value, (ir.Binary, ir.Unary)):
        return value.op
    return value.name if isinstance(value, ir.Builtin) else ""


def kind_of(atomics: list[ir.Stmt]) -> str:
    op = atomics[0].op if isinstance(atomics[0], ir.Atomic) else ""
    return {"-": "+", "/": "*", "<<": "*", ">>": "*"}.get(op, op)


def _with(expr: ir.Expr, place: ir.Load, value: ir.Expr) -> ir.Expr:
    """The expression as it would be if the element held `value`."""
    element = dataflow.element(place.var, place.index)

    def change(node: ir.Expr) -> ir.Expr:
        is_element = isinstance(node, ir.Load) and dataflow.element(node.var, node.index) == element
        return value if is_element else node

    return rewrite.bottom_up(expr, change)


def _atomics(store: ir.Store, op: str) -> list[ir.Stmt]:
    """What does the store's work in any order, if anything does. `op` is how it folds."""
    place = build.target(store)
    if plain := reductions.as_atomic(store):
        return [plain]
    if op in (*dataflow.NO_FOLDS, dataflow.SAME):
        return [] if place.type == ir.BOOL else _logical(store, place)
    share = _with(store.value, place, reductions.identity(op, place.type))
    if place.type == ir.BOOL:
        # All who store at all store the same, so no atomic is needed.
        decides, result = (share, build.TRUE) if op == "|" else (build.unary("!", share), build.FALSE)
        return [ir.If(decides, [replace(store, value=result)], [], store.span)] if op in ("|", "&") else []
    # The conversion back to a narrow element is the atomic's.
    if isinstance(share, ir.Cast) and share.operand.type == place.type.promoted:
        share = share.operand
    return [ir.Atomic(op, store.var, store.index, build.cast(share, place.type.promoted), store.span)]


def _logical(store: ir.Store, place: ir.Load) -> list[ir.Stmt]:
    """`y = y || c` and `y = y && c`, which also turn every other number into 1."""
    value, wide = build.uncast(store.value), place.type.promoted
    if not isinstance(value, ir.Binary) or value.op not in ("||", "&&"):
        return []
    others = [side for side in (value.left, value.right) if side != build.cast(place, ir.BOOL)]
    if len(others) != 1 or effects.reads(others[0], {place.var}):
        return []

    def atomic(op: str, operand: ir.Expr) -> ir.Stmt:
        return ir.Atomic(op, store.var, store.index, build.cast(operand, wide), store.span)

    if value.op == "||":
        return [ir.If(value, [atomic("=", build.ONE)], [], store.span)]
    if place.type.is_float:
        return []
    # Each of these keeps a zero, so none can undo another iteration's.
    steps = [atomic("min", build.ONE), *[atomic("max", build.const(-1))] * (place.type.is_signed)]
    changes = build.arithmetic("!=", place, value)
    return [ir.If(changes, [*steps, atomic("&", others[0])], [], store.span)]
