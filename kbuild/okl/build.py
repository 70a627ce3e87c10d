"""Constructors of IR expressions that fold constants and drop operations that do nothing."""

from kbuild.core.dtypes import DTYPES, Number
from kbuild.okl import fold
from kbuild.okl.ir import Binary, Builtin, Cast, Const, Expr, Load, Select, Unary, Var

FLOATS = frozenset(name for name, dtype in DTYPES.items() if dtype.is_float)
SIGNED = frozenset(name for name, dtype in DTYPES.items() if dtype.kind == "signed")
UNSIGNED = frozenset(name for name, dtype in DTYPES.items() if dtype.kind == "unsigned")
INTEGERS = SIGNED | UNSIGNED
SIZE_BYTES = {"bool": 1} | {name: dtype.size_bytes for name, dtype in DTYPES.items()}
COMPARISONS = frozenset(fold.COMPARISONS)
TRUE, FALSE = Const(1, "bool"), Const(0, "bool")

_PROMOTED = {"f16": "f32", "bf16": "f32", "bool": "i32", "i8": "i32", "u8": "i32", "i16": "i32", "u16": "i32"}
_RANK = {name: rank for rank, name in enumerate(("i32", "u32", "i64", "u64", "f32", "f64"))}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


def promoted(type: str) -> str:
    """The type that arithmetic on `type` is done in."""
    return _PROMOTED.get(type, type)


def common_type(a: str, b: str) -> str:
    """C's usual arithmetic conversions."""
    a, b = _PROMOTED.get(a, a), _PROMOTED.get(b, b)
    return a if _RANK[a] >= _RANK[b] else b


def const(value: Number, type: str = "i32") -> Const:
    return Const(fold.convert(value, type), type)


def load(var: Var, index: Expr | None = None) -> Expr:
    if var.table and isinstance(index, Const) and 0 <= index.value < len(var.table):
        return Const(var.table[int(index.value)], var.type)
    return Load(var, index, var.type)


def cast(operand: Expr, type: str) -> Expr:
    """C's conversion. It never makes a `Cast` to bool, and reaches f16 and bf16 only from and to f32."""
    source = operand.type
    if source == type:
        return operand
    if isinstance(operand, Const):
        return const(operand.value, type)
    if isinstance(operand, Cast) and _holds(source, operand.operand.type):
        inner = operand.operand
        if inner.type == type or (inner.type not in FLOATS and source in INTEGERS and type not in FLOATS):
            return cast(inner, type)
    if type == "bool":
        wide = promoted(source)
        return binary("!=", cast(operand, wide), const(0, wide))
    if "f32" not in (source, type) and (source in ("f16", "bf16") or type in ("f16", "bf16")):
        return Cast(cast(operand, "f32"), type)
    return Cast(operand, type)


def uncast(value: Expr) -> Expr:
    """What is within any conversions."""
    while isinstance(value, Cast):
        value = value.operand
    return value


def _holds(wide: str, narrow: str) -> bool:
    """Whether every value of `narrow` is one of `wide`."""
    if narrow == "bool":
        return True
    if SIZE_BYTES[wide] <= SIZE_BYTES[narrow] or (wide in FLOATS) != (narrow in FLOATS):
        return False
    return not (wide in UNSIGNED and narrow in SIGNED)


def unary(op: str, operand: Expr) -> Expr:
    type = operand.type
    if isinstance(operand, Const):
        value = operand.value
        return const(-value if op == "-" else not value if op == "!" else ~int(value), type)
    if isinstance(operand, Unary) and operand.op == op:
        return operand.operand
    # Only for integers: with a NaN, `!(a < b)` is not `a >= b`.
    if isinstance(operand, Binary) and operand.op in _NEGATED and operand.left.type not in FLOATS:
        return Binary(_NEGATED[operand.op], operand.left, operand.right, "bool")
    return Unary(op, operand, type)


def binary(op: str, left: Expr, right: Expr) -> Expr:
    """The operands already have one type (bool for `&&` and `||`), except for a shift's count."""
    type = "bool" if op in COMPARISONS else left.type
    simpler = None
    if isinstance(right, Const):
        if isinstance(left, Const):
            return const(fold.binary(op, left.value, right.value, left.type), type)
        if left.type not in FLOATS:
            simpler = _with_constant_right(op, left, right)
    elif isinstance(left, Const) and left.type not in FLOATS:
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
        count = value % (8 * SIZE_BYTES[type])
        return Binary(op, left, Const(count, right.type), type) if count else left
    if op in ("/", "%") and value in (0, 1):
        return left if (op, value) == ("/", 1) else Const(0, type)
    if op in ("==", "!=") and value == 0 and isinstance(left, Cast) and left.operand.type == "bool":
        return left.operand if op == "!=" else unary("!", left.operand)
    return _with_constant_left(op, right, left)


def _plus_constant(left: Expr, value: int) -> Expr | None:
    type = left.type
    if isinstance(left, Binary) and left.op in ("+", "-") and isinstance(left.right, Const):
        value += int(left.right.value if left.op == "+" else -left.right.value)
        left = left.left
    if value == 0:
        return left
    if abs(value) > DTYPES[type].limits[1]:
        return None
    return Binary("+" if value > 0 else "-", left, Const(abs(value), type), type)


def arithmetic(op: str, left: Expr | int, right: Expr | int) -> Expr:
    """`left op right` after C's usual conversions. A Python integer is an `int`, or a `long` if need be."""
    a, b = _operand(left), _operand(right)
    if op in ("<<", ">>"):
        return binary(op, cast(a, promoted(a.type)), cast(b, promoted(b.type)))
    type = "bool" if op in ("&&", "||") else common_type(a.type, b.type)
    return binary(op, cast(a, type), cast(b, type))


def _operand(value: Expr | int) -> Expr:
    if isinstance(value, int):
        return Const(value, "i32" if abs(value) < 2**31 else "i64")
    return value


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const):
        return then if condition.value else otherwise
    return Select(condition, then, otherwise, then.type)


def builtin(name: str, args: tuple[Expr, ...], type: str) -> Expr:
    values = [arg.value for arg in args if isinstance(arg, Const)]
    if len(values) < len(args) or not args:
        return Builtin(name, args, type)
    if name == "bitcast":
        return const(fold.bitcast(values[0], args[0].type, type), type)
    return const(fold.call(name, values), type)
