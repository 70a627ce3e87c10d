"""How a body uses its local variables, so that a printer can declare them as a person would."""

from kbuild import ir
from kbuild.ir import effects, walk


class VariableUse:
    def __init__(self) -> None:
        self.stored: set[ir.Var] = set()
        self._finished: set[ir.Var] = set()
        """Counters whose loop has ended."""
        self._outliving: set[ir.Var] = set()

    def add(self, body: list[ir.Stmt]) -> None:
        previous = None
        for stmt in body:
            targets = effects.targets(stmt)
            self.stored.update(targets)
            if isinstance(stmt, ir.Declare):
                self._finished.discard(stmt.var)
            if self._finished:
                self._outliving |= self._finished & effects.own_reads(stmt).union(targets)
            for block in walk.blocks(stmt):
                self.add(block)
            if counter := _counter(previous, stmt):
                self._finished.add(counter)
            previous = stmt

    def with_headers(self, body: list[ir.Stmt]) -> list[tuple[ir.Stmt, ir.Declare | None]]:
        """The statements, each loop paired with the declaration that can move into its header."""
        paired: list[tuple[ir.Stmt, ir.Declare | None]] = []
        for stmt in body:
            previous = paired[-1][0] if paired else None
            counter = _counter(previous, stmt)
            if isinstance(previous, ir.Declare) and counter and counter not in self._outliving:
                paired[-1] = stmt, previous
            else:
                paired.append((stmt, None))
        return paired


def _counter(previous: ir.Stmt | None, stmt: ir.Stmt) -> ir.Var | None:
    """The variable that is given its first value just before a loop that steps it."""
    if not (isinstance(stmt, ir.Loop) and isinstance(previous, ir.Declare) and previous.value is not None):
        return None
    return previous.var if any(store.var is previous.var for store in stmt.step) else None
