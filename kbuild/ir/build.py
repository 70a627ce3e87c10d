"""Constructors of IR that fold constants and drop operations that do nothing."""

from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce

from kbuild.core import expr
from kbuild.core.dtypes import BOOL, F32, F64, I32, I64, U32, U64, Number
from kbuild.core.errors import Span
from kbuild.ir import fold
from kbuild.ir.nodes import (
    Atomic,
    Binary,
    Builtin,
    Cast,
    Const,
    Declare,
    Expr,
    If,
    Lane,
    Load,
    Loop,
    Pack,
    Select,
    Stmt,
    Store,
    Type,
    Unary,
    Var,
)

COMPARISONS = expr.COMPARISONS
TRUE, FALSE = Const(1, BOOL), Const(0, BOOL)
ZERO, ONE = Const(0, I32), Const(1, I32)

_RANK = {name: rank for rank, name in enumerate((I32, U32, I64, U64, F32, F64))}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def common_type(a: Type, b: Type) -> Type:
    """C's usual arithmetic conversions."""
    a, b = a.promoted, b.promoted
    return a if a is b or _RANK[a] >= _RANK[b] else b


def const(value: Number, type: Type = I32) -> Const:
    return Const(fold.convert(value, type), type)


def load(var: Var, index: Expr | None = None) -> Expr:
    if var.table and isinstance(index, Const) and 0 <= index.value < len(var.table):
        return Const(var.table[int(index.value)], var.type)
    return Load(var, index, var.type)


def cast(operand: Expr, type: Type) -> Expr:
    """C's conversion. It never makes a `Cast` to bool, and reaches a narrow float only from and to f32."""
    source = operand.type
    if source == type:
        return operand
    if source.lanes > 1:
        return Cast(operand, type)
    if isinstance(operand, Const):
        return const(operand.value, type)
    if isinstance(operand, Cast) and holds(source, operand.operand.type):
        inner = operand.operand
        if inner.type == type or (not inner.type.is_float and source.is_integer and not type.is_float):
            return cast(inner, type)
    if type == BOOL:
        wide = source.promoted
        return binary("!=", cast(operand, wide), const(0, wide))
    if F32 not in (source, type) and (source.is_narrow_float or type.is_narrow_float):
        return Cast(cast(operand, F32), type)
    return Cast(operand, type)


def uncast(value: Expr) -> Expr:
    """What is within any conversions."""
    while isinstance(value, Cast):
        value = value.operand
    return value


def holds(wide: Type, narrow: Type) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow == BOOL:
        return True
    if wide.size_bytes <= narrow.size_bytes or wide.is_float != narrow.is_float:
        return False
    return not (wide.is_unsigned and narrow.is_signed)


def unary(op: str, operand: Expr) -> Expr:
    type = operand.type
    if isinstance(operand, Const):
        value = operand.value
        return const(-value if op == "-" else not value if op == "!" else ~int(value), type)
    if isinstance(operand, Unary) and operand.op == op:
        return operand.operand
    # Only for integers: with a NaN, `!(a < b)` is not `a >= b`.
    if isinstance(operand, Binary) and operand.op in _NEGATED and not operand.left.type.is_float:
        return Binary(_NEGATED[operand.op], operand.left, operand.right, BOOL)
    return Unary(op, operand, type)


def binary(op: str, left: Expr, right: Expr) -> Expr:
    """The operands already have one type (bool for `&&` and `||`), except for a shift's count."""
    type = BOOL if op in COMPARISONS else left.type
    simpler = None
    if isinstance(right, Const):
        if isinstance(left, Const):
            return const(fold.binary(op, left.value, right.value, left.type), type)
        if not left.type.is_float:
            simpler = _with_constant_right(op, left, right)
    elif isinstance(left, Const) and not left.type.is_float:
        simpler = _with_constant_left(op, left, right)
    return simpler or Binary(op, left, right, type)


def _with_constant_left(op: str, left: Const, right: Expr) -> Expr | None:
    if left.value == 0:
        return right if op in ("+", "|", "^", "||") else left if op in ("*", "&", "&&") else None
    if left.value == 1:
        return right if op in ("*", "&&") else left if op == "||" else None
    return None


def _with_constant_right(op: str, left: Expr, right: Const) -> Expr | None:
    value, type = int(right.value), left.type
    if op in ("+", "-"):
        return _plus_constant(left, value if op == "+" else -value)
    if op in ("<<", ">>"):
        if not 0 <= value < type.bits:
            keeps_sign = op == ">>" and type.is_signed
            return Binary(op, left, Const(type.bits - 1, right.type), type) if keeps_sign else Const(0, type)
        return None if value else left
    if op in ("/", "%") and value in (-1, 0, 1):
        return Const(0, type) if op == "%" or value == 0 else left if value == 1 else unary("-", left)
    if op in ("==", "!=") and value == 0 and isinstance(left, Cast) and left.operand.type == BOOL:
        return left.operand if op == "!=" else unary("!", left.operand)
    return _with_constant_left(op, right, left)


def _plus_constant(left: Expr, value: int) -> Expr | None:
    type = left.type
    if isinstance(left, Binary) and left.op in ("+", "-") and isinstance(left.right, Const):
        value += int(left.right.value if left.op == "+" else -left.right.value)
        left = left.left
    if value == 0:
        return left
    if abs(value) > type.limits[1]:
        return None
    return Binary("+" if value > 0 else "-", left, Const(abs(value), type), type)


def arithmetic(op: str, left: Expr | int, right: Expr | int) -> Expr:
    """`left op right` after C's usual conversions. A Python integer is an `int`, or a `long` if need be."""
    a = _integer(left) if isinstance(left, int) else left
    b = _integer(right) if isinstance(right, int) else right
    if op in ("<<", ">>"):
        return binary(op, cast(a, a.type.promoted), cast(b, b.type.promoted))
    type = BOOL if op in ("&&", "||") else common_type(a.type, b.type)
    return binary(op, a, b) if a.type is type is b.type else binary(op, cast(a, type), cast(b, type))


@lru_cache(maxsize=1024)
def _integer(value: int) -> Const:
    return Const(int(value), I32 if abs(value) < 2**31 else I64)


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Select(condition, then, otherwise, then.type)


def builtin(name: str, args: tuple[Expr, ...], type: Type) -> Expr:
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) < len(args) or not args:
        return Builtin(name, args, type)
    if name == "bitcast":
        return const(fold.bitcast(values[0], args[0].type, type), type)
    return const(fold.call(name, values), type)


def pack(lanes: Sequence[Expr]) -> Expr:
    return Pack(tuple(lanes), lanes[0].type.vector(len(lanes))) if len(lanes) > 1 else lanes[0]


def part(vector: Expr, first: int, lanes: int = 1) -> Expr:
    """Consecutive lanes of a vector. Where it is loaded or packed, only they are."""
    type = vector.type.vector(lanes)
    if type == vector.type:
        return vector
    match vector:
        case Pack():
            return pack(vector.args[first : first + lanes])
        case Cast():
            return cast(part(vector.operand, first, lanes), type)
        case Load(var, index) if index is not None and var.type.lanes == 1:
            return Load(var, arithmetic("+", index, first), type)
    return pack([Lane(vector, first + lane, type.element) for lane in range(lanes)])


def all_of(conditions: Iterable[Expr]) -> Expr:
    result: Expr = TRUE
    for condition in conditions:
        result = binary("&&", result, condition)
    return result


def product(factors: Iterable[Expr]) -> Expr:
    one: Expr = ONE
    return reduce(lambda a, b: arithmetic("*", a, b), factors, one)


def constants(values: Sequence[Expr]) -> tuple[int, ...] | None:
    """The values as numbers, if all are constant."""
    numbers = tuple(int(value.value) for value in values if isinstance(value, Const))
    return numbers if len(numbers) == len(values) else None


def flat_index(coordinates: Sequence[Expr], extents: Sequence[Expr]) -> Expr:
    """The first coordinate runs fastest."""
    index: Expr = ZERO
    for coordinate, extent in reversed(list(zip(coordinates, extents, strict=True))):
        index = arithmetic("+", coordinate, arithmetic("*", index, extent))
    return index


def guarded(condition: Expr, body: list[Stmt], span: Span) -> list[Stmt]:
    return body if condition == TRUE or not body else [If(condition, body, [], span)]


def stepping(
    index: Var, start: Expr, end: Expr, step: Expr, body: list[Stmt], span: Span
) -> tuple[Declare, Loop]:
    """`for (index = start; index < end; index += step) body`."""
    advance = Store(index, None, binary("+", load(index), cast(step, index.type)), span)
    loop = Loop(arithmetic("<", load(index), end), body, [advance], span)
    return Declare(index, cast(start, index.type), span), loop


def combine(op: str, left: Expr, right: Expr) -> Expr:
    """`left op right` in `left`'s type, for the operation of an atomic or a reduction."""
    if op == "=":
        return cast(right, left.type)
    if op in ("min", "max"):
        type = common_type(left.type, right.type)
        name = f"f{op}" if type.is_float else op
        result = builtin(name, (cast(left, type), cast(right, type)), type)
    else:
        result = arithmetic(op, left, right)
    return cast(result, left.type)


def target(store: Store | Atomic) -> Load:
    """What it overwrites."""
    return Load(store.var, store.index, store.var.type)


def swapped(old: Expr, expected: Expr, new: Expr) -> Expr:
    """What a compare-and-swap leaves. It compares bits, so a NaN can be swapped out and -0 is not 0."""
    sides = [cast(old, expected.type), expected]
    if expected.type.is_float:
        sides = [builtin("bitcast", (side,), expected.type.unsigned) for side in sides]
    return select(binary("==", *sides), cast(new, old.type), old)


def as_stores(atomic: Atomic) -> list[Stmt]:
    """What does the same to an element that no other thread can reach."""
    place, span = target(atomic), atomic.span
    if atomic.expected:
        value = swapped(place, atomic.expected, atomic.value)
    else:
        value = combine(atomic.op, place, atomic.value)
    update = Store(atomic.var, atomic.index, value, span)
    return [Store(atomic.old, None, place, span), update] if atomic.old else [update]


def initial_store(declaration: Declare) -> list[Stmt]:
    """What sets the variable once it is declared elsewhere, without its value."""
    var, value = declaration.var, declaration.value
    return [] if value is None else [Store(var, None, value, declaration.span, initialises=True)]
