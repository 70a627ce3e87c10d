"""The reads that give the same result whether or not they see another iteration's store."""

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.ir import build, effects, walk
from kbuild.passes.analyses.reductions import ORDERINGS


def harmless_stale_reads(stmt: ir.Stmt) -> set[tuple[Span, str]]:
    """The statements, each with the name of the array that it reads. Their stores are still watched."""
    match stmt:
        # `y[k] = fabs(y[k])`. If a second turn changes it again, two stores differ.
        case ir.Store() if _loads_only_target(stmt.value, stmt, of_any_array=True):
            return {(stmt.span, stmt.var.name)}
        # `if (!y[k]) y[k] = 1`
        case ir.If(test, [ir.Store(value=ir.Const()) as store], []) if _loads_only_target(test, store):
            return {(stmt.span, store.var.name)}
        # `if (v > y[k]) y[k] = max(y[k], v)`
        case ir.If(ir.Binary() as test, [*_, ir.Atomic() as update], []) if _only_saves(test, update, stmt):
            return {(inner.span, update.var.name) for inner in walk.statements([stmt])}
    return set()


def guesses_before_swaps(body: list[ir.Stmt]) -> set[tuple[Span, str]]:
    """The reads that give a compare-and-swap what to expect, or decide whether to try it. It checks both."""
    statements, found = walk.statements(body), set()
    for swap in (stmt for stmt in statements if isinstance(stmt, ir.Atomic) and stmt.expected):
        assert swap.expected is not None
        feeding = {load.var for load in walk.loads(swap.expected)}
        setters: list[ir.Stmt] = []
        while len(more := [one for one in statements if _sets_local(one, feeding)]) > len(setters):
            setters = more
            feeding.update(*map(effects.own_reads, setters))
        guards = [one for one in statements if any(inner is swap for inner in walk.statements([one]))]
        found |= {(one.span, swap.var.name) for one in setters + guards if swap.var in effects.own_reads(one)}
    return found


def _sets_local(stmt: ir.Stmt, variables: set[ir.Var]) -> bool:
    return (
        isinstance(stmt, (ir.Declare, ir.Store)) and stmt.var in variables and stmt.var.space not in ir.MEMORY
    )


def _loads_only_target(expr: ir.Expr, store: ir.Store, *, of_any_array: bool = False) -> bool:
    """Otherwise, only of the array that is stored to."""
    loads = {load for load in walk.loads(expr) if of_any_array or load.var is store.var}
    return loads <= set(walk.loads(build.target(store)))


def _only_saves(test: ir.Binary, update: ir.Atomic, branch: ir.If) -> bool:
    """Whether the test skips just a minimum or maximum that would change nothing."""
    if test.op not in ORDERINGS or update.op not in ("min", "max"):
        return False
    is_new_left = (test.op[0] == ">") == (update.op == "max")
    new, old = map(build.uncast, (test.left, test.right) if is_new_left else (test.right, test.left))
    is_all_it_does = list(effects.escaping(branch.then).values()) == [update]
    return is_all_it_does and old == build.target(update) and new in walk.expressions(branch.then)
