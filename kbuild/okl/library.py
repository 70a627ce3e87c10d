"""The functions that are written in OKL.

templates/maths.okl is for machines that lack their own maths or whose own is poor. Every source sees
templates/extras.okl.
"""

from functools import cache

from kbuild import ir
from kbuild.core.errors import Span
from kbuild.core.installation import TEMPLATES_DIR
from kbuild.core.sources import Sources
from kbuild.ir.program import Machine
from kbuild.okl import bodies, prelude, syntax
from kbuild.okl.context import Helper, Overloads, Scope
from kbuild.okl.elaborator import Elaborator
from kbuild.okl.parser import Parser
from kbuild.okl.preprocessor import preprocess

# In that file, `portable_exp` stands in for `exp`.
_PORTABLE = "portable_"


def function(name: str, type: ir.Type, machine: Machine) -> ir.Function:
    """`(name, type)` is one of `maths.LIBRARY`. Kernels share the result, so no pass may change it."""
    ctx = Elaborator(machine, type, _scope(type), function)
    ctx.functions = _elaborated(machine)
    found = ctx.scope.names[_PORTABLE + name]
    assert isinstance(found, Overloads)
    made = bodies.as_function(ctx, *found.helpers)
    made.stands_for = name
    return made


@cache
def _elaborated(machine: Machine) -> dict[tuple[int, int], ir.Function]:
    return {}


def _functions(name: str, given: dict[str, str]) -> list[syntax.Function]:
    path, sources = str(TEMPLATES_DIR / name), Sources()
    defined = prelude.standard_macros() | {name: prelude.macro(name, text) for name, text in given.items()}
    tokens = preprocess(path, sources.read(path), defined, sources, ())
    items = Parser(tokens, prelude.TYPE_NAMES, Span(path, 1, 1)).unit(None).items
    return [item for item in items if isinstance(item, syntax.Function)]


@cache
def extras() -> dict[str, list[syntax.Function]]:
    return {function.name: [function] for function in _functions("extras.okl", {})}


@cache
def outermost_scope(index_type: ir.Type) -> Scope:
    scope = Scope(prelude.scope(index_type))
    scope.names = {name: Overloads((Helper(function, scope),)) for name, (function,) in extras().items()}
    return scope


@cache
def _scope(type: ir.Type) -> Scope:
    scope = Scope(prelude.scope(ir.I32))
    for item in _functions("maths.okl", {"real": type.name, "IS_F64": str(int(type == ir.F64))}):
        renamed = item._replace(name=f"{item.name.removeprefix(_PORTABLE)}_{type}")
        scope.names[item.name] = Overloads((Helper(renamed, scope),))
    return scope
