"""Lists in braces, with C's rules: inner braces may be left out, and what is not listed is zero."""

from collections import deque
from typing import NamedTuple

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import ctype, memory, operands, syntax
from kbuild.okl.context import Context
from kbuild.okl.values import ZERO, Bundle, Cell, Place, Pointer, RValue, Value

# Up to this many zeros are stored one by one, which lets a compiler keep a small array in registers.
_UNROLLED_ZEROS = 32

Entries = dict[tuple[ir.Type, int], ir.Expr]
"""Values by scalar type and slot."""


class _Item(NamedTuple):
    value: "RValue | deque[_Item]"
    span: Span


def _item(ctx: Context, node: syntax.Expr) -> _Item:
    if not isinstance(node, syntax.Braces):
        return _Item(operands.rvalue(ctx, node), node.span)
    ctx.descend(node.span)
    ctx.spend(len(node.items), node.span)
    items = deque([_item(ctx, item) for item in node.items])
    ctx.depth -= 1
    return _Item(items, node.span)


def _fill(ctx: Context, field: ctype.Field, items: deque[_Item], entries: Entries) -> int:
    """Gives an object's members the first items. Returns how many members got one."""
    count = 0
    for member in [field] if isinstance(field.type, ir.Type) else ctype.members(field.type, field.starts):
        if not items:
            break
        value, span = items[0]
        if isinstance(value, deque):
            items.popleft()
            _fill_exactly(ctx, member, value, entries)
        elif isinstance(member.type, ir.Type) or _is_whole(value, member.type):
            items.popleft()
            converted = memory.convert(ctx, value, member.type, span)
            assert not isinstance(converted, Pointer)
            lanes = converted.lanes if isinstance(converted, Bundle) else (converted,)
            if isinstance(member.type, ir.Type) and member.type not in member.starts:  # within a union
                (held,) = member.starts
                lanes, member = (memory.reinterpreted(lanes[0], held),), member._replace(type=held)
            entries.update(zip(ctype.leaves(*member), lanes, strict=True))
        else:
            _fill(ctx, member, items, entries)
        count += 1
    return count


def _is_whole(value: RValue, type: ctype.Object) -> bool:
    if isinstance(type, ctype.StoredPointer):
        return True
    return value.type == type or (isinstance(value.type, ctype.Vector) and isinstance(type, ctype.Vector))


def _fill_exactly(ctx: Context, field: ctype.Field, items: deque[_Item], entries: Entries) -> int:
    count = _fill(ctx, field, items, entries)
    if items:
        raise SourceError(f"too many values for {ctype.describe(field.type)}", items[0].span)
    return count


def listed(ctx: Context, type: ctype.Object, node: syntax.Braces) -> tuple[ctype.Object, Entries]:
    """The values that a list gives, and the type, which has its length if it was an array with none."""
    items = _item(ctx, node).value
    assert isinstance(items, deque)
    entries: Entries = {}
    count = _fill_exactly(ctx, ctype.Field(type, dict.fromkeys(ctype.layout(type), 0)), items, entries)
    if isinstance(type, ctype.Array) and type.length is None:
        if count == 0:
            raise SourceError("an array needs at least one element", node.span)
        type = ctype.Array(type.element, count)
    return type, entries


def initial_value(ctx: Context, type: ctype.Type, node: syntax.Expr) -> Value:
    """An expression, or a list in braces for an object of that type."""
    if not isinstance(node, syntax.Braces):
        return ctx.evaluate(node)
    if isinstance(type, ctype.PointerTo) or type in (ctype.VOID, ctype.AUTO):
        raise SourceError(f"a list in braces cannot give {ctype.describe(type)}", node.span)
    type, entries = listed(ctx, type, node)
    if isinstance(type, ctype.Array):
        place = memory.allocate(ctx, "list", type, node.span)
        store(ctx, place, entries, node.span)
        return place
    ctx.spend(sum(ctype.layout(type).values()), node.span)
    lanes = [entries.get(leaf) or build.const(0, leaf[0]) for leaf in ctype.leaves(type)]
    return lanes[0] if isinstance(type, ir.Type) else Bundle(type, tuple(lanes))


def store(ctx: Context, place: Place, entries: Entries, span: Span) -> None:
    """Initialises an aggregate that has just been declared."""
    for var, _ in place.cells:
        values = {slot: value for (scalar, slot), value in entries.items() if scalar == var.type}
        count, zero = var.count or 1, build.const(0, var.type)
        if count - len(values) <= _UNROLLED_ZEROS:
            values = {slot: values.get(slot, zero) for slot in range(count)}
        else:
            k = ir.Var("k", ir.I32, span=span)
            clear = ir.Store(var, build.load(k), zero, span)
            ctx.block += build.stepping(k, ZERO, build.const(count), build.const(1), [clear], span)
        ctx.block += [ir.Store(var, ir.Const(slot, ir.I32), value, span) for slot, value in values.items()]


def table(ctx: Context, name: str, type: ctype.Object, entries: Entries, span: Span) -> Place | None:
    """A constant table, unless a value is only known at run time."""
    numbers = {leaf: value.value for leaf, value in entries.items() if isinstance(value, ir.Const)}
    if len(numbers) < len(entries):
        return None
    cells = []
    for scalar, count in ctype.layout(type).items():
        ctx.spend(count // _UNROLLED_ZEROS, span)
        zero = build.const(0, scalar).value
        values = tuple([numbers.get((scalar, slot), zero) for slot in range(count)])
        cells.append(Cell(ir.Var(name, scalar, "constant", (count,), span, values), ZERO))
    return Place(type, tuple(cells), is_const=True)
