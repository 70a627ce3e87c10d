"""Most passes change one launch at a time. This makes whole passes of them."""

from collections.abc import Callable
from dataclasses import field, replace
from functools import wraps

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.core.instance import Instance
from kbuild.core.records import frozen
from kbuild.ir import build, rewrite
from kbuild.ir.program import Machine

Run = Callable[[ir.Procedure, Instance, Machine], ir.Procedure]


@frozen
class Context:
    procedure: ir.Procedure
    instance: Instance
    machine: Machine
    host_code: list[ir.Stmt] = field(default_factory=list)
    """What the pass has the host do just before the launch."""

    def bind(self, name: str, value: ir.Expr, span: Span) -> ir.Expr:
        """Something cheap for a kernel to read that has the value which `value` has before the launch."""
        if isinstance(value, ir.Const) or (isinstance(value, ir.Load) and value.var in self.procedure.params):
            return value
        var = ir.Var(name, value.type, "param")
        self.host_code.append(ir.Declare(var, value, span))
        return build.load(var)

    def require(self, condition: ir.Expr, message: str, span: Span) -> None:
        if condition != build.TRUE:
            self.host_code.append(ir.Require(condition, message, span))


def each_launch(change: Callable[[ir.Launch, Context], ir.Launch], *, per_thread_too: bool = True) -> Run:
    @wraps(change)
    def run(procedure: ir.Procedure, instance: Instance, machine: Machine) -> ir.Procedure:
        def changed(launch: ir.Launch) -> list[ir.Stmt]:
            context = Context(procedure, instance, machine)
            result = change(launch, context) if per_thread_too or not launch.per_thread else launch
            return [*context.host_code, result]

        body = rewrite.outermost(procedure.body, ir.Launch, changed)
        return procedure if body is procedure.body else replace(procedure, body=body)

    return run


def each_group(change: Callable[[ir.Launch, Context], ir.Launch]) -> Run:
    """Leaves alone a launch that a schedule has already mapped to threads."""
    return each_launch(change, per_thread_too=False)
