"""The functions that `compute` may call: those of portable source, `sigmoid`, `silu` and `random`."""

from collections.abc import Callable, Sequence

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, Span, did_you_mean
from kbuild.ir import maths
from kbuild.okl.prelude import ELEMENT_TYPES
from kbuild.tensor import graph
from kbuild.tensor.graph import Node

REDUCTIONS = ("sum", "prod", "max", "min", "argmax", "argmin", "any", "all")
_SYNONYMS = {"nearbyint": "rint", "labs": "abs", "llabs": "abs"}
_BIT_CASTS = {f"as_{name}": type for name, type in {**ELEMENT_TYPES, **DTYPES}.items() if type != ir.BOOL}
HINTS = {
    "mean": "divide a sum by the size: sum(x[r, c] for c) / cols",
    "cumsum": "give the sum a range: sum(x[r, j] for j <= c)",
    "count": "sum the condition: sum(x[r, c] > 0 for c)",
    "logsumexp": "take the max of each row first, and add it to log(sum(exp(x[r, c] - top[r]) for c))",
    "ln": "write log(x)",
    "sign": "write (x > 0) - (x < 0)",
    "square": "write pow(x, 2), or x * x",
    "softplus": "write fmax(x, 0) + log1p(exp(-fabs(x)))",
    "relu": "write fmax(x, 0)",
    "where": "write `condition ? a : b`",
    "gelu": "write 0.5 * x * (1 + erf(x * M_SQRT1_2))",
    "softmax": "take three statements: the max of each row, the sum of exp(x - max), and the quotient",
    "len": "name the size that `args` gives that axis",
    "fmax": "the reduction is max(x[r, c] for c)",
    "fmin": "the reduction is min(x[r, c] for c)",
}
_USAGES = {
    "random": "write random(seed, i), with another `i` for each element, such as r * cols + c",
    "max": "write max(a, max(b, c))",
    "min": "write min(a, min(b, c))",
}
# Threefry-2x32 (Salmon and others, 2011) needs only 32-bit adds, rotations and xors, which every backend has.
# Its authors found 13 rounds to pass BigCrush.
_ROUNDS = 13
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
_FLOAT_DIGITS = 24


def _resolved(name: str) -> tuple[str, ir.Type | None]:
    """The plain name, and the type that a suffix asks for."""
    name, stem = _SYNONYMS.get(name, name), _SYNONYMS.get(name[:-1], name[:-1])
    has_suffix = name not in maths.ARITIES and name.endswith("f") and stem in maths.ARITIES
    return (stem, ir.F32) if has_suffix else (name, None)


def exists(name: str) -> bool:
    return any(_resolved(name)[0] in names for names in (maths.ARITIES, _BIT_CASTS, _DERIVED))


def unknown(name: str, span: Span) -> SourceError:
    hint = HINTS.get(name) or did_you_mean(name, [*maths.ARITIES, *_DERIVED, *REDUCTIONS])
    return SourceError(f"unknown function '{name}'", span, hint)


def call(name: str, args: Sequence[Node], real: ir.Type, span: Span) -> Node:
    """`real` is the type of maths on integers."""
    if not exists(name):
        raise unknown(name, span)
    name, forced = _resolved(name)
    count = maths.ARITIES.get(name) or (1 if name in _BIT_CASTS else _DERIVED[name][0])
    if len(args) != count:
        raise SourceError(
            f"'{name}' takes {count} argument{'s' * (count > 1)}, not {len(args)}", span, _USAGES.get(name)
        )
    if name in _BIT_CASTS:
        return _bit_cast(args[0], _BIT_CASTS[name], span)
    if name == "random" and any(arg.type.is_float for arg in args):
        raise SourceError("the seed and the counter of 'random' are integers", span)
    floats = [arg.type.promoted for arg in args if arg.type.is_float]
    type = forced or max(floats, key=lambda one: one.bits, default=real)
    return _maths(name, type, *args) if name in maths.ARITIES else _DERIVED[name][1](type, *args)


def _maths(name: str, type: ir.Type, *args: Node) -> Node:
    floats = [graph.cast(arg, type) for arg in args]
    if name == "pow" and graph.is_const(floats[1], 2):
        return floats[0] * floats[0]
    return graph.call(name, floats, ir.BOOL if name in maths.PREDICATES else type)


def _bit_cast(value: Node, type: ir.Type, span: Span) -> Node:
    if value.kind == "cast" and value.args[0].type.is_narrow_float and value.args[0].type.bits == type.bits:
        value = value.args[0]  # an element, which was widened as it was read
    if value.type == ir.BOOL or value.type.bits != type.bits:
        raise SourceError(f"{value.type} and {type} differ in size, so their bits cannot be exchanged", span)
    if value.type == type or not (value.type.is_float or type.is_float):
        return graph.cast(value, type)
    return graph.call("bitcast", [value], type)


def _abs(type: ir.Type, value: Node) -> Node:
    value = graph.promoted(value)
    if value.type.is_float:
        return _maths("fabs", type, value)
    return graph.call("abs", [value], value.type) if value.type.is_signed else value


def _logistic(type: ir.Type, numerator: Node, value: Node) -> Node:
    return graph.cast(numerator, type) // (_maths("exp", type, graph.unary("-", graph.cast(value, type))) + 1)


def _is_finite(type: ir.Type, value: Node) -> Node:
    return graph.unary("!", graph.binary("||", _maths("isnan", type, value), _maths("isinf", type, value)))


def _words(value: Node) -> list[Node]:
    """The low and high halves of an integer, as though it had 64 bits."""
    value = graph.promoted(value)
    if value.type == ir.U32:
        return [value, graph.const(0, ir.U32)]
    high = graph.binary(">>", value, 31 if value.type == ir.I32 else 32)
    return [graph.cast(value, ir.U32), graph.cast(high, ir.U32)]


def _random(type: ir.Type, seed: Node, counter: Node) -> Node:
    keys = _words(seed)
    keys.append(graph.binary("^", graph.binary("^", keys[0], keys[1]), _KEY_PARITY))
    a, b = (word + key for word, key in zip(_words(counter), keys, strict=False))
    for done in range(1, _ROUNDS + 1):
        bits = _ROTATIONS[(done - 1) % len(_ROTATIONS)]
        a += b
        b = graph.binary(
            "^", graph.binary("|", graph.binary("<<", b, bits), graph.binary(">>", b, 32 - bits)), a
        )
        if done % 4 == 0:
            a, b = a + keys[done // 4 % 3], b + (keys[(done // 4 + 1) % 3] + done // 4)
    digits = graph.cast(graph.binary(">>", a, 32 - _FLOAT_DIGITS), ir.I32)
    return graph.cast(graph.cast(digits, ir.F32) * graph.const(2.0**-_FLOAT_DIGITS, ir.F32), type)


_DERIVED: dict[str, tuple[int, Callable[..., Node]]] = {
    "min": (2, lambda type, a, b: graph.extreme("min", a, b)),
    "max": (2, lambda type, a, b: graph.extreme("max", a, b)),
    "clamp": (3, lambda type, x, low, high: graph.extreme("min", graph.extreme("max", x, low), high)),
    "abs": (1, _abs),
    "isfinite": (1, _is_finite),
    "sigmoid": (1, lambda type, x: _logistic(type, graph.const(1, type), x)),
    "silu": (1, lambda type, x: _logistic(type, x, x)),
    "random": (2, _random),
}
