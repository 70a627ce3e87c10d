"""The typed expression graph. Equal expressions are one `Node`, so a common subexpression is found by `is`.

Every node has a value for all operands: an integer divided by 0 is 0, and a read out of range is 0. So both
arms of a choice may be computed, and anything may be computed early.
"""

import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from functools import reduce as fold_left
from typing import Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from kbuild import ir
from kbuild.core.dtypes import Number
from kbuild.core.evaluate import OPERATIONS
from kbuild.ir import build, fold, maths

SHOWN_DEPTH = 8

Kind = Literal[
    "const",  # data: the number
    "size",  # data: its name. It is never negative.
    "scalar",  # data: its name
    "index",  # data: its `Variable`
    "cast",
    "unary",  # data: C's operator
    "binary",  # data: C's operator
    "select",
    "call",  # data: the name of an `ir.Builtin`, or one of `maths.EXTRAS`
    "apply",  # data: an `ir.Function`, for C that has loops
    "read",  # data: a `Tensor`; args: whether the subscripts are in range, then the subscripts
    "load",  # data: a buffer's name; args: whether to load at all, and the offset. Made by fusion.
    "reduce",  # data: a `Fold`; args: the term, its condition, then each range's index, low and high
    "scan",  # data: a `Fold`; args: the term, and the index that it runs along. Made by fusion.
]
_DEVICE_KINDS = frozenset(("read", "load", "reduce", "scan", "apply"))


@dataclass(frozen=True, eq=False)
class Variable:
    name: str


class Fold(NamedTuple):
    op: str
    """`sum prod max min argmax argmin any all`, or `fmax` and `fmin`, which pass over NaN."""
    name: str
    """Of what it is assigned to, for generated source."""
    is_reversed: bool = False
    is_exclusive: bool = False
    origin: Any = None
    """The tensor that holds it, should it be stored."""


class Node:
    __slots__ = ("__weakref__", "args", "data", "free", "key", "kind", "needs_device", "reads_memory", "type")

    def __init__(self, kind: Kind, type: ir.Type, args: tuple["Node", ...], data: Any) -> None:
        self.kind, self.type, self.args, self.data = kind, type, args, data
        free, reads_memory = frozenset([self] if kind == "index" else ()), kind in ("read", "load")
        needs_device = kind in _DEVICE_KINDS or (kind == "call" and data not in OPERATIONS)
        keys = [zlib.crc32(f"{kind}{type.name}{getattr(data, 'name', data)}".encode())]
        for arg in args:
            free = free | arg.free if free else arg.free
            reads_memory |= arg.reads_memory
            needs_device |= arg.needs_device
            keys.append(arg.key)
        self.free: frozenset[Node] = free.difference(args[2::3]) if kind == "reduce" else free
        """The indices that its value depends on."""
        self.reads_memory: bool = reads_memory
        self.needs_device: bool = needs_device
        """Whether a launch plan cannot compute it."""
        self.key: int = hash(tuple(keys))
        """Orders nodes alike in every process."""

    @property
    def is_uniform(self) -> bool:
        """Whether the sizes and scalars alone decide it, in a way that the host can follow."""
        return not self.free and not self.needs_device

    @property
    def ranges(self) -> tuple["Range", ...]:
        """Of a reduction, outermost first."""
        return tuple(
            Range(*self.args[at : at + 3]) for at in range(2, len(self.args), 3) if self.kind == "reduce"
        )

    def __repr__(self) -> str:
        return _shown(self, SHOWN_DEPTH)

    def __add__(self, other: "Node | int") -> "Node":
        return binary("+", self, other)

    def __sub__(self, other: "Node | int") -> "Node":
        return binary("-", self, other)

    def __mul__(self, other: "Node | int") -> "Node":
        return binary("*", self, other)

    def __floordiv__(self, other: "Node | int") -> "Node":
        return binary("/", self, other)

    def __mod__(self, other: "Node | int") -> "Node":
        return binary("%", self, other)

    def __lt__(self, other: "Node | int") -> "Node":
        return binary("<", self, other)

    def __le__(self, other: "Node | int") -> "Node":
        return binary("<=", self, other)


class Range(NamedTuple):
    """`low <= index < high`."""

    index: Node  # type: ignore[assignment]  # it hides tuple.index, which nothing needs
    low: Node
    high: Node

    @property
    def is_rectangular(self) -> bool:
        return is_const(self.low, 0) and self.high.is_uniform


_NODES: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()


def node(kind: Kind, type: ir.Type, args: Sequence[Node] = (), data: Any = None) -> Node:
    """The one node with these parts, as it is. The constructors below simplify."""
    key = (kind, type, tuple(args), repr(data) if kind == "const" else data)
    if (found := _NODES.get(key)) is None:
        found = _NODES[key] = Node(kind, type, tuple(args), data)
    return found


def const(value: Number, type: ir.Type) -> Node:
    if isinstance(value, int):  # as keys of a cache, 0.0 and -0.0 would be one
        return _whole(value, type)
    return node("const", type, (), fold.convert(value, type))


@lru_cache(maxsize=1 << 12, typed=True)
def _whole(value: int, type: ir.Type) -> Node:
    return node("const", type, (), fold.convert(value, type))


TRUE, FALSE = const(1, ir.BOOL), const(0, ir.BOOL)


def is_const(value: Node, number: Number) -> bool:
    return value.kind == "const" and value.data == number


def index(name: str, type: ir.Type) -> Node:
    return node("index", type, (), Variable(name))


def cast(value: Node, type: ir.Type) -> Node:
    if value.type == type:
        return value
    if value.kind == "const":
        return const(value.data, type)
    if value.kind == "cast" and value.args[0].type == type and value.type == type.promoted:
        return value.args[0]
    if type == ir.BOOL:
        return binary("!=", value, 0)
    if ir.F32 not in (type, value.type) and (type.is_narrow_float or value.type.is_narrow_float):
        return cast(cast(value, ir.F32), type)
    return node("cast", type, [value])


def promoted(value: Node) -> Node:
    return cast(value, value.type.promoted)


def unary(op: str, value: Node) -> Node:
    value = cast(value, ir.BOOL) if op == "!" else promoted(value)
    if value.kind == "const":
        return const(-value.data if op == "-" else not value.data if op == "!" else ~value.data, value.type)
    return node("unary", value.type, [value], op)


# The lanes of a vector ask for the same offsets over and over.
@lru_cache(maxsize=1 << 14)
def binary(op: str, left: Node, right: Node | int) -> Node:
    """After C's usual conversions. A Python integer takes the other operand's type."""
    right = const(right, left.type.promoted) if isinstance(right, int) else right
    if op in ("<<", ">>"):
        left, right = promoted(left), promoted(right)
    else:
        common = ir.BOOL if op in ("&&", "||") else build.common_type(left.type, right.type)
        left, right = cast(left, common), cast(right, common)
    type = ir.BOOL if op in build.COMPARISONS else left.type
    if left.kind == right.kind == "const":
        return const(fold.binary(op, left.data, right.data, left.type), type)
    simpler = None if left.type.is_float else _identity(op, left, right)
    return simpler or node("binary", type, [left, right], op)


def _identity(op: str, left: Node, right: Node) -> Node | None:
    if left.kind == "const" and op in ("+", "*", "&&", "||"):
        left, right = right, left
    if is_const(right, 0):
        return left if op in ("+", "-", "||", "<<", ">>", "^", "|") else right if op in ("*", "&&") else None
    if is_const(right, 1):
        return {"*": left, "/": left, "&&": left, "||": right, "%": const(0, left.type)}.get(op)
    return left if left is right and op in ("&&", "||") else None


def select(condition: Node, then: Node, otherwise: Node) -> Node:
    condition = cast(condition, ir.BOOL)
    type = then.type if then.type == otherwise.type else build.common_type(then.type, otherwise.type)
    then, otherwise = cast(then, type), cast(otherwise, type)
    if condition.kind == "const" or then is otherwise:
        return then if condition.data else otherwise
    return node("select", type, [condition, then, otherwise])


def call(name: str, args: Sequence[Node], type: ir.Type) -> Node:
    if name in ("min", "max") and args[0] is args[1]:
        return args[0]
    if all(arg.kind == "const" for arg in args) and name not in maths.EXTRAS:
        folded = build.builtin(name, tuple(ir.Const(arg.data, arg.type) for arg in args), type)
        assert isinstance(folded, ir.Const)
        return const(folded.value, type)
    return node("call", type, args, name)


def extreme(name: str, a: Node, b: Node | int) -> Node:
    """C's `min` or `max` of two numbers."""
    b = const(b, a.type) if isinstance(b, int) else b
    type = build.common_type(a.type, b.type)
    return call(f"f{name}" if type.is_float else name, [cast(a, type), cast(b, type)], type)


def ceil_div(a: Node, b: Node | int) -> Node:
    """For an `a` that is not negative."""
    return (a + (b - 1)) // b


def all_of(conditions: Iterable[Node]) -> Node:
    parts = dict.fromkeys(part for condition in conditions for part in conjuncts(condition))
    return fold_left(lambda a, b: binary("&&", a, b), parts, TRUE)


def conjuncts(condition: Node) -> list[Node]:
    def is_both(one: Node) -> bool:
        return one.kind == "binary" and one.data == "&&"

    return [one for one in walk(condition, enters=is_both) if not is_both(one) and one is not TRUE]


def product(factors: Iterable[Node], type: ir.Type) -> Node:
    return fold_left(Node.__mul__, factors, const(1, type))


def reduce(how: Fold, term: Node, condition: Node, ranges: Sequence[Range]) -> Node:
    type = ranges[0].index.type if how.op in ("argmax", "argmin") else term.type
    return node("reduce", type, [term, condition, *(part for one in ranges for part in one)], how)


def nested(reduction: Node, outer: Sequence[Range], change: Callable[[Node], Node] = lambda one: one) -> Node:
    """The same value as a reduction over some of its ranges, of one over the others, which `change` sees."""
    inner = [one for one in reduction.ranges if one not in outer]
    term = change(reduce(reduction.data, reduction.args[0], reduction.args[1], inner))
    return reduce(reduction.data, term, TRUE, outer)


def with_args(old: Node, args: Sequence[Node]) -> Node:
    if old.args == tuple(args):
        return old
    match old.kind:
        case "cast":
            return cast(args[0], old.type)
        case "unary":
            return unary(old.data, args[0])
        case "binary":
            return binary(old.data, *args)
        case "select":
            return select(*args)
        case "call":
            return call(old.data, args, old.type)
    return node(old.kind, old.type, args, old.data)


def rewriter(change: Callable[[Node], Node]) -> Callable[[Node], Node]:
    """A function that applies `change` to every node, operands first, and remembers what it has done."""
    done: dict[Node, Node] = {}

    def visit(root: Node) -> Node:
        for old in walk(root, enters=lambda one: one not in done):
            if old not in done:
                done[old] = change(with_args(old, [done[arg] for arg in old.args]))
        return done[root]

    return visit


def substitute(root: Node, values: Mapping[Node, Node]) -> Node:
    """Replaces whole nodes. Where those are all indices, what does not depend on them is not entered."""
    done = dict(values)
    indices = frozenset(values) if all(one.kind == "index" for one in values) else None

    def enters(one: Node) -> bool:
        return one not in values and (indices is None or not indices.isdisjoint(one.free))

    for old in walk(root, enters=enters):
        if old not in done:
            done[old] = with_args(old, [done[arg] for arg in old.args]) if enters(old) else old
    return done[root]


def with_own_indices(root: Node, around: Node) -> Node:
    """Renames the indices of the reductions that depend on one around them, so that copies may differ."""
    renamed = {around: around}
    for one in reversed(find("reduce", root)):
        if not one.free.isdisjoint(renamed):
            renamed |= {old: index(old.data.name, old.type) for old in one.args[2::3]}
    return substitute(root, renamed)


def walk(*roots: Node, enters: Callable[[Node], bool] = lambda one: True) -> Iterator[Node]:
    """Each node once, operands first. One that `enters` turns down is given without its operands."""
    seen: set[Node] = set()
    parents: list[tuple[Node, Iterator[Node]]] = []
    siblings = iter(roots)
    while True:
        for one in siblings:
            if one not in seen:
                seen.add(one)
                if one.args and enters(one):
                    parents.append((one, siblings))
                    siblings = iter(one.args)
                    break
                yield one
        else:
            if not parents:
                return
            one, siblings = parents.pop()
            yield one


def find(kinds: str, *roots: Node) -> list[Node]:
    """The nodes of some kinds, which are given with spaces between them."""
    wanted = kinds.split()
    return [one for one in walk(*roots) if one.kind in wanted]


def spell(root: Node) -> str:
    """A uniform value as an expression of a launch plan."""
    texts: dict[Node, str] = {}
    for one in walk(root):
        text = _spelled(one, [texts[arg] for arg in one.args], for_plan=True)
        # A plan computes in 64 bits.
        wraps = one.kind in ("unary", "binary") and one.type == ir.U32
        texts[one] = f"u32({text})" if wraps else text
    return texts[root]


def _shown(value: Node, depth: int) -> str:
    return _spelled(value, [_shown(arg, depth - 1) for arg in value.args], for_plan=False) if depth else "..."


def _is_never_zero(value: Node) -> bool:
    least = value.args[1] if value.kind == "call" and value.data == "max" else value
    return least.kind == "const" and least.data > 0


def _keeps_value(cast: Node) -> bool:
    """An index's arithmetic is known to fit its type. What a scalar gives may wrap."""
    (old,) = cast.args
    is_index = cast.type in (ir.I32, ir.I64) and not find("scalar", old)
    return cast.type.is_integer and old.type.is_integer and (is_index or build.holds(cast.type, old.type))


def _spelled(value: Node, args: Sequence[str], *, for_plan: bool) -> str:
    name = str(getattr(value.data, "name", value.data))
    match value.kind:
        case "cast":
            return args[0] if _keeps_value(value) else f"{value.type}({args[0]})"
        case "unary":
            return f"{name}({args[0]})"
        case "binary":
            left, right = (f"({text})" if " " in text else text for text in args)
            is_total = (
                not for_plan or name not in "/%" or value.type.is_float or _is_never_zero(value.args[1])
            )
            return f"{left} {name} {right}" if is_total else f"({right} ? {left} {name} {right} : 0)"
        case "select":
            return "({} ? {} : {})".format(*args)
        case "read" | "load":
            return f"{name}[{', '.join(args[1:])}]"
        case "reduce" | "scan":
            return f"{value.data.op}({args[0]} for {', '.join(args[2::3] or args[1:])})"
    return f"{name}({', '.join(args)})" if args else name
