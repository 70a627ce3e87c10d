"""The functions that need no declaration: maths, bit casts, and those that make, move and measure vectors."""

from collections.abc import Callable
from functools import partial, reduce

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Diagnostic, SourceError, Span, Unsupported, did_you_mean
from kbuild.core.evaluate import MATHS_FUNCTIONS
from kbuild.ir import build, maths
from kbuild.okl import (
    atomic_functions,
    ctype,
    declarations,
    memory,
    operands,
    operators,
    prelude,
    printf,
    syntax,
)
from kbuild.okl.context import Context
from kbuild.okl.values import NOTHING, Bundle, Place, Pointer, RValue, Value

# The templates write `__min` and `__max`, since a user's own names may hide the plain ones.
_SYNONYMS = {"nearbyint": "rint", "labs": "abs", "llabs": "abs", "__min": "min", "__max": "max"}
_BIT_CASTS = {
    **{f"as_{name}": type for name, type in prelude.ELEMENT_TYPES.items()},
    **{f"as_{type}": type for type in DTYPES.values() if type != ir.BOOL},
}
_HINTS = {
    **dict.fromkeys(("barrier", "__syncwarp"), "use @barrier"),
    **dict.fromkeys(("__threadfence", "mem_fence"), "read other groups' results in a later @outer nest"),
}


def exists(name: str) -> bool:
    name = _SYNONYMS.get(name, name)
    tables = (
        maths.ARITIES,
        _DERIVED,
        _GEOMETRY,
        _BIT_CASTS,
        atomic_functions.NAMES,
        ("vload", "vstore", "printf"),
    )
    is_maker = name.startswith("make_") and name.removeprefix("make_") in prelude.VECTOR_TYPES
    return is_maker or any(name in table for table in tables) or name.removesuffix("f") in maths.ARITIES


def call(ctx: Context, node: syntax.Call) -> Value:
    name, span = _SYNONYMS.get(node.name, node.name), node.span
    if name in ("vload", "vstore"):
        return _vload(ctx, node) if name == "vload" else _vstore(ctx, node)
    if name in atomic_functions.NAMES:
        return atomic_functions.call(ctx, node)
    if name == "printf":
        return printf.call(ctx, node)
    made = prelude.VECTOR_TYPES.get(name.removeprefix("make_")) if name.startswith("make_") else None
    if made is not None:
        operands.check_count(node, made.lanes)
        return Bundle(made, tuple([build.cast(operands.scalar(ctx, arg), made.element) for arg in node.args]))
    if name in _GEOMETRY:
        count, measure = _GEOMETRY[name]
        operands.check_count(node, count)
        return measure(ctx, span, *[_vector(ctx, arg) for arg in node.args])
    count, function = _scalar_function(ctx, name, span)
    operands.check_count(node, count)
    args = [operands.rvalue(ctx, arg) for arg in node.args]
    return operators.lanewise(ctx, partial(function, ctx, span), args, span)


def _scalar_function(ctx: Context, name: str, span: Span) -> tuple[int, Callable[..., ir.Expr]]:
    if name in maths.ARITIES:
        return maths.ARITIES[name], partial(_maths, name, None)
    if name in _DERIVED:
        return _DERIVED[name]
    if name in _BIT_CASTS:
        return 1, partial(_bit_cast, _BIT_CASTS[name])
    if name.endswith("f") and (stem := _SYNONYMS.get(name[:-1], name[:-1])) in maths.ARITIES:
        return maths.ARITIES[stem], partial(_maths, stem, ir.F32)
    if ctx.scope.find(name) is not None:
        raise SourceError(f"'{name}' is declared but never defined", span)
    known = [*maths.ARITIES, *_DERIVED, *_GEOMETRY, *atomic_functions.NAMES, "printf", *ctx.scope.visible()]
    raise SourceError(f"unknown function '{name}'", span, _HINTS.get(name) or did_you_mean(name, known))


def _maths(name: str, type: ir.Type | None, ctx: Context, span: Span, *args: ir.Expr) -> ir.Expr:
    if type is None:
        floats = [arg.type.promoted for arg in args if arg.type.is_float]
        type = max(floats, key=lambda one: one.bits, default=ctx.literal_type)
    args = tuple([build.cast(arg, type) for arg in args])
    if name == "pow" and args[1] == ir.Const(2, type):
        base = ctx.freeze(args[0], span)
        return build.binary("*", base, base)
    native = build.builtin(name, args, ir.BOOL if name in maths.PREDICATES else type)
    is_planned = ctx.level == "host" and name in (*MATHS_FUNCTIONS, "fmin", "fmax")
    is_emulated = (name, type) in ctx.machine.emulated and ctx.is_evaluated
    if not is_emulated or isinstance(native, ir.Const) or is_planned:
        return native
    if (name, type) not in maths.LIBRARY:
        raise Unsupported(str(Diagnostic(f"this target has no {name} in {type}", span)))
    function = ctx.library(name, type, ctx.machine)
    return ir.Call(function, args, function.type)


def _extreme(name: str, ctx: Context, span: Span, a: ir.Expr, b: ir.Expr) -> ir.Expr:
    type = build.common_type(a.type, b.type)
    if type.is_float:
        return _maths(f"f{name}", type, ctx, span, a, b)
    return build.builtin(name, (build.cast(a, type), build.cast(b, type)), type)


def _abs(ctx: Context, span: Span, x: ir.Expr) -> ir.Expr:
    x = build.cast(x, x.type.promoted)
    if x.type.is_float:
        return _maths("fabs", None, ctx, span, x)
    return build.builtin("abs", (x,), x.type) if x.type.is_signed else x


def _clamp(ctx: Context, span: Span, x: ir.Expr, low: ir.Expr, high: ir.Expr) -> ir.Expr:
    return _extreme("min", ctx, span, _extreme("max", ctx, span, x, low), high)


def _is_finite(ctx: Context, span: Span, x: ir.Expr) -> ir.Expr:
    x = ctx.freeze(x, span)
    either = build.binary("||", _maths("isnan", None, ctx, span, x), _maths("isinf", None, ctx, span, x))
    return build.unary("!", either)


def _bit_cast(type: ir.Type, ctx: Context, span: Span, x: ir.Expr) -> ir.Expr:
    if x.type == ir.BOOL or x.type.size_bytes != type.size_bytes:
        raise SourceError(f"{x.type} and {type} differ in size, so their bits cannot be exchanged", span)
    return memory.reinterpreted(x, type)


_DERIVED: dict[str, tuple[int, Callable[..., ir.Expr]]] = {
    "min": (2, partial(_extreme, "min")),
    "max": (2, partial(_extreme, "max")),
    "abs": (1, _abs),
    "clamp": (3, _clamp),
    "isfinite": (1, _is_finite),
}


def _vector(ctx: Context, node: syntax.Expr) -> Bundle:
    """An operand whose lanes may be used many times."""
    value = operands.rvalue(ctx, node)
    if not isinstance(value, Bundle) or not isinstance(value.type, ctype.Vector):
        raise SourceError(f"expected a vector, found {ctype.describe(value.type)}", node.span)
    lanes = [lane if _is_plain(lane) else ctx.freeze(lane, node.span) for lane in value.lanes]
    return Bundle(value.type, tuple(lanes))


def _is_plain(lane: ir.Expr) -> bool:
    return isinstance(lane, ir.Load) and isinstance(lane.index, ir.Const | None)


def _dot(ctx: Context, span: Span, a: Bundle, b: Bundle) -> ir.Expr:
    products = operators.binary(ctx, "*", a, b, span)
    assert isinstance(products, Bundle)
    return reduce(partial(build.binary, "+"), products.lanes)


def _length(ctx: Context, span: Span, a: Bundle) -> ir.Expr:
    return _maths("sqrt", None, ctx, span, _dot(ctx, span, a, a))


def _normalize(ctx: Context, span: Span, a: Bundle) -> RValue:
    return operators.binary(ctx, "/", a, _length(ctx, span, a), span)


def _cross(ctx: Context, span: Span, a: Bundle, b: Bundle) -> RValue:
    if len(a.lanes) != 3 or len(b.lanes) != 3:
        raise SourceError("cross takes vectors of 3 lanes", span)
    ahead = operators.binary(ctx, "*", _rotated(a, 1), _rotated(b, 2), span)
    behind = operators.binary(ctx, "*", _rotated(a, 2), _rotated(b, 1), span)
    return operators.binary(ctx, "-", ahead, behind, span)


def _rotated(vector: Bundle, by: int) -> Bundle:
    return Bundle(vector.type, vector.lanes[by:] + vector.lanes[:by])


_GEOMETRY: dict[str, tuple[int, Callable[..., RValue]]] = {
    "dot": (2, _dot),
    "length": (1, _length),
    "normalize": (1, _normalize),
    "cross": (2, _cross),
}


def _vector_at(ctx: Context, node: syntax.Expr, lanes: int) -> Place:
    pointer = operands.rvalue(ctx, node)
    if not isinstance(pointer, Pointer) or not isinstance(pointer.type.target, ir.Type):
        raise SourceError(f"expected a pointer to numbers, found {ctype.describe(pointer.type)}", node.span)
    memory.check_typed(pointer.type, node.span)
    return Place(ctype.Vector(pointer.type.target, lanes), pointer.cells, pointer.type.is_const)


def _vload(ctx: Context, node: syntax.Call) -> Value:
    operands.check_count(node, 1)
    if not node.given or len(node.given) > 1 or isinstance(lanes := node.given[0], syntax.TypeName):
        raise SourceError("vload needs a number of lanes", node.span, "write vload<4>(pointer)")
    return _vector_at(ctx, node.args[0], declarations.lane_count(ctx, lanes))._replace(is_const=True)


def _vstore(ctx: Context, node: syntax.Call) -> Value:
    operands.check_count(node, 2)
    value = ctx.evaluate(node.args[1])
    if not isinstance(value.type, ctype.Vector):
        raise SourceError(f"expected a vector, found {ctype.describe(value.type)}", node.args[1].span)
    memory.write(ctx, _vector_at(ctx, node.args[0], value.type.lanes), value, node.span)
    return NOTHING
