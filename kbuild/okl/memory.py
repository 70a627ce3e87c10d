"""Addressing, reading, converting and writing values."""

from kbuild import ir
from kbuild.core.errors import SourceError, Span, did_you_mean
from kbuild.ir import build, walk
from kbuild.okl import ctype
from kbuild.okl.context import Context
from kbuild.okl.values import (
    ZERO,
    Alias,
    Bundle,
    Cell,
    Nothing,
    Place,
    Pointer,
    PointerVariable,
    RValue,
    Value,
)

_WIDE_SPACES = ("global", "shared")
_LANE_NAMES = {name: lane for lane, name in enumerate("xyzw")} | {f"s{lane:x}": lane for lane in range(16)}
_SWIZZLE_LANES = 4
_KEEPS_TYPE = "memory keeps its scalar type; for a value's bits, use as_int, as_float and the like"
NULL_SELECTOR = ir.Const(-1, ir.I32)


def is_array(var: ir.Var) -> bool:
    return var.count is not None or var.space == "global"


def offset_type(ctx: Context, var: ir.Var) -> ir.Type:
    return ctx.machine.index_type if var.space == "global" else ir.I32


def _is_zero(value: ir.Expr) -> bool:
    return isinstance(value, ir.Const) and value.value == 0


def _moved(ctx: Context, cell: Cell, steps: ir.Expr, stride: int = 1, op: str = "+") -> Cell:
    if _is_zero(steps):
        return cell
    if stride == 1 and op == "+" and _is_zero(cell.offset):
        return Cell(cell.var, steps)
    type = offset_type(ctx, cell.var)
    distance = build.binary("*", build.cast(steps, type), build.const(stride, type))
    return Cell(cell.var, build.binary(op, build.cast(cell.offset, type), distance))


def check_typed(type: ctype.PointerTo, span: Span) -> None:
    if type.target == ctype.VOID:
        raise SourceError("a void * can only be passed on, tested and cast back", span, "give it a type")


def advance(ctx: Context, pointer: Pointer, steps: ir.Expr, span: Span, op: str = "+") -> Pointer:
    if steps.type.is_float:
        raise SourceError(f"an index must be an integer, not {steps.type}", span)
    steps = build.cast(steps, steps.type.promoted)
    check_typed(pointer.type, span)
    strides = ctype.layout(pointer.type.target)
    cells = [_moved(ctx, cell, steps, strides[cell.var.type], op) for cell in pointer.cells]
    return Pointer(pointer.type, tuple(cells))


def part(ctx: Context, place: Place, field: ctype.Field) -> Place:
    starts = field.starts
    cells = [
        _moved(ctx, c, ir.Const(starts[c.var.type], ir.I32)) for c in place.cells if c.var.type in starts
    ]
    return Place(field.type, tuple(cells), place.is_const)


def member(ctx: Context, base: Value, name: str, span: Span) -> Value:
    type = base.type.pointer if isinstance(base.type, ctype.StoredPointer) else base.type
    if isinstance(type, ctype.Struct) and name in type.fields:
        field = type.fields[name]
        if isinstance(base, Bundle) and not type.is_union:  # so that the host can read a parameter's members
            by_leaf = dict(zip(ctype.leaves(type), base.lanes, strict=True))
            own = tuple(by_leaf[leaf] for leaf in ctype.leaves(*field))
            if not isinstance(field.type, ctype.Array):
                return own[0] if isinstance(field.type, ir.Type) else Bundle(field.type, own)
        return part(ctx, addressable(ctx, base, span), field)
    if isinstance(type, ctype.Struct):
        raise SourceError(
            f"{ctype.describe(type)} has no member '{name}'", span, did_you_mean(name, type.fields)
        )
    if not isinstance(type, ctype.Vector):
        hint = "use ->" if isinstance(type, ctype.PointerTo) else None
        raise SourceError(f"{ctype.describe(type)} has no members", span, hint)
    lanes = [_LANE_NAMES.get(letter, type.lanes) for letter in ([name] if name in _LANE_NAMES else name)]
    if max(lanes) >= type.lanes or len(lanes) > _SWIZZLE_LANES:
        raise SourceError(f"{ctype.describe(type)} has no lane '{name}'", span)
    if len(lanes) == 1:
        return subscript(ctx, base, ir.Const(lanes[0], ir.I32), span)
    whole = frozen(ctx, read(ctx, base, span), span)
    assert isinstance(whole, Bundle)
    return Bundle(ctype.Vector(type.element, len(lanes)), tuple(whole.lanes[lane] for lane in lanes))


def subscript(ctx: Context, base: Value, index: ir.Expr, span: Span) -> Value:
    if isinstance(base.type, ctype.Vector):
        if isinstance(index, ir.Const) and index.type.is_integer:
            if 0 <= index.value < base.type.lanes and isinstance(base, Bundle):
                return base.lanes[int(index.value)]
            if not 0 <= index.value < base.type.lanes and ctx.is_evaluated:
                raise SourceError(f"{ctype.describe(base.type)} has no lane {index.value}", span)
        place = addressable(ctx, base, span)
        pointer: RValue = Pointer(ctype.PointerTo(base.type.element, place.is_const), place.cells)
    else:
        pointer = read(ctx, base, span)
    if not isinstance(pointer, Pointer):
        raise SourceError(f"{ctype.describe(base.type)} cannot be indexed", span)
    return advance(ctx, pointer, index, span).target


def allocate(
    ctx: Context,
    name: str,
    type: ctype.Object,
    span: Span,
    space: ir.Space = "private",
    volatile: bool = False,
) -> Place:
    """Declares the variables of a new object."""
    slots, cells = ctype.layout(type), []
    for scalar, count in slots.items():
        own_name = name if len(slots) == 1 else f"{name}_{scalar}"
        var = ir.Var(own_name, scalar, space, _shape(type, count), span, volatile=volatile)
        ctx.block.append(ir.Declare(var, None, span))
        cells.append(Cell(var, ZERO))
    return Place(type, tuple(cells))


def _shape(type: ctype.Object, count: int) -> tuple[int, ...]:
    """An array's own extents, and then the `count` slots' share of each element."""
    if isinstance(type, ctype.Array) and type.length:
        return type.length, *_shape(type.element, count // type.length)
    return () if isinstance(type, ir.Type) else (count,)


def as_object(ctx: Context, type: ctype.Type) -> ctype.Object:
    """The type of what holds such a value in memory."""
    return ctype.stored(type, ctx.machine.index_type) if isinstance(type, ctype.PointerTo) else type


def addressable(ctx: Context, value: Value, span: Span) -> Place:
    """The value's own place, or else a constant copy."""
    if isinstance(value, Place):
        return value
    if isinstance(value, Nothing):
        raise SourceError("this has no address", span)
    place = allocate(ctx, "tmp", as_object(ctx, value.type), span)
    write(ctx, place, value, span)
    return Place(place.type, place.cells, is_const=True)


def _index(ctx: Context, cell: Cell, span: Span) -> ir.Expr | None:
    var, offset = cell
    if isinstance(offset, ir.Const) and ctx.is_evaluated:
        is_past_end = var.space != "global" and offset.value >= (var.count or 1)
        if is_past_end or offset.value < 0:
            size = "" if var.space == "global" else f", which has {var.count or 1}"
            raise SourceError(f"element {offset.value} is outside '{var.name}'{size}", span)
    return offset if is_array(var) else None


def _load(ctx: Context, cell: Cell, span: Span) -> ir.Expr:
    if cell.var in ctx.spent:
        hint = "declare the loop's variable in its `for`"
        raise SourceError(f"'{cell.var.name}' has no value after its parallel loop", span, hint)
    return build.load(cell.var, _index(ctx, cell, span))


def _leaves(ctx: Context, place: Place, span: Span) -> list[Cell]:
    count = sum(ctype.layout(place.type).values())
    ctx.spend(count, span)
    starts = {}
    for var, offset in place.cells:
        # An offset that several leaves use is saved, unless it is a plain variable, which none of them is.
        plain = build.uncast(offset)
        is_repeatable = count == 1 or (isinstance(plain, ir.Load) and plain.index is None)
        starts[var.type] = Cell(var, offset if is_repeatable else ctx.freeze(offset, span, "at"))
    return [_moved(ctx, starts[scalar], ir.Const(slot, ir.I32)) for scalar, slot in ctype.leaves(place.type)]


def _is_wide(ctx: Context, place: Place) -> bool:
    type, (var, offset) = place.type, place.cells[0]
    if not isinstance(type, ctype.Vector) or type.alignment == 1 or var.space not in _WIDE_SPACES:
        return False
    return (
        is_array(var)
        and not (var.volatile or var in ctx.volatile)
        and not (isinstance(offset, ir.Const) and offset.value % type.lanes)
    )


def read(ctx: Context, value: Value, span: Span) -> RValue:
    """What an expression gives where its value is needed. An array becomes a pointer."""
    if isinstance(value, Place):
        type = value.type
        if isinstance(type, ir.Type):
            loaded = _load(ctx, value.cells[0], span)
            return loaded if loaded.type is type else reinterpreted(loaded, type)
        if isinstance(type, ctype.Array):
            return Pointer(ctype.PointerTo(type.element, value.is_const), value.cells)
        if _is_wide(ctx, value):
            return read(ctx, _load_wide(ctx, allocate(ctx, "loaded", type, span), value, span), span)
        value = Bundle(type, tuple([_load(ctx, cell, span) for cell in _leaves(ctx, value, span)]))
    if isinstance(value, Bundle) and isinstance(value.type, ctype.StoredPointer):
        value = _unpacked(ctx, value.type, value.lanes, span)
    if isinstance(value, PointerVariable):
        return Pointer(value.type, tuple(Cell(one.var, build.load(one.offset)) for one in value.aliases))
    if isinstance(value, Nothing):
        raise SourceError("this has no value", span)
    return value


def _load_wide(ctx: Context, target: Place, source: Place, span: Span) -> Place:
    assert isinstance(source.type, ctype.Vector)
    cells = _leaves(ctx, target, span)
    start, *_ = [_index(ctx, cell, span) for cell in cells]
    var, offset = source.cells[0]
    _index(ctx, source.cells[0], span)
    if any(load.var is cells[0].var or load.var in ctx.aliases for load in walk.loads(offset)):
        offset = ctx.freeze(offset, span, "at")
    ctx.block.append(
        ir.Store(cells[0].var, start, ir.Load(var, offset, var.type.vector(source.type.lanes)), span)
    )
    return target


def frozen(ctx: Context, value: RValue, span: Span, name: str = "tmp") -> RValue:
    """The value as it is now, whatever is stored later."""
    if isinstance(value, Bundle):
        return Bundle(value.type, tuple([ctx.freeze(lane, span, name) for lane in value.lanes]))
    if not isinstance(value, Pointer):
        return ctx.freeze(value, span, name)
    if value.cells[0].var in ctx.aliases and value.cells[0].var not in ctx.nulls:
        copy = pointer_variable(ctx, name, value.type, span)
        write(ctx, copy, value, span)
        return read(ctx, copy, span)
    cells = [Cell(cell.var, ctx.freeze(cell.offset, span, f"{name}_offset")) for cell in value.cells]
    return Pointer(value.type, tuple(cells))


def convert(ctx: Context, value: Value, type: ctype.Type, span: Span, is_cast: bool = False) -> RValue:
    if isinstance(type, ctype.StoredPointer):
        pointer = convert(ctx, value, type.pointer, span)
        assert isinstance(pointer, Pointer)
        return _packed(ctx, pointer, type, span)
    value = read(ctx, value, span)
    if isinstance(value, Pointer):
        if type == ir.BOOL:
            return is_given(ctx, value)
        if isinstance(type, ctype.PointerTo):
            return _repoint(ctx, value, type, span, is_cast)
    elif isinstance(value, Bundle):
        if value.type == type:
            return value
        if isinstance(type, ctype.Vector) and isinstance(value.type, ctype.Vector):
            is_same_width = type.lanes == value.type.lanes
            if is_same_width:
                return Bundle(type, tuple([build.cast(lane, type.element) for lane in value.lanes]))
    elif isinstance(type, ir.Type) and type.kind != "opaque":
        return build.cast(value, type)
    elif isinstance(type, ctype.Vector):
        return Bundle(type, (ctx.freeze(build.cast(value, type.element), span),) * type.lanes)
    elif isinstance(type, ctype.PointerTo) and is_null(value):
        aliases = _aliases(ctx, "NULL", type, span)
        ctx.nulls.update(alias.var for alias in aliases)
        return Pointer(type, tuple(Cell(alias.var, ZERO) for alias in aliases))
    raise SourceError(f"cannot convert {ctype.describe(value.type)} to {ctype.describe(type)}", span)


def reinterpreted(value: ir.Expr, type: ir.Type) -> ir.Expr:
    """Its bits as another type of the same size, as a union's member gives them."""
    if value.type == type:
        return value
    return (
        build.builtin("bitcast", (value,), type)
        if value.type.is_float or type.is_float
        else build.cast(value, type)
    )


def address(place: Place, span: Span) -> Pointer:
    if isinstance(place.type, ir.Type) and place.type != place.cells[0].var.type:
        raise SourceError("this member of a union is held as another type, so it has no address", span)
    return Pointer(ctype.PointerTo(place.type, place.is_const), place.cells)


def is_null(value: Value) -> bool:
    return isinstance(value, ir.Const) and value.type.is_integer and value.value == 0


def is_given(ctx: Context, pointer: Pointer) -> ir.Expr:
    """Whether it is not null."""
    var = pointer.cells[0].var
    if var in ctx.presence:
        return build.load(ctx.presence[var])
    return build.binary("!=", selector(ctx, var), NULL_SELECTOR)


def _pool(ctx: Context, type: ctype.StoredPointer, span: Span) -> tuple[Alias, ...]:
    if id(type) not in ctx.pools:
        ctx.pools[id(type)] = type, _aliases(ctx, "stored", type.pointer, span)
    return ctx.pools[id(type)][1]


def _packed(ctx: Context, value: Pointer, type: ctype.StoredPointer, span: Span) -> Bundle:
    """Variables are counted from 1 here, so that memory which is zeroed holds null."""
    cells, lanes = {cell.var.type: cell for cell in value.cells}, []
    for alias in _pool(ctx, type, span):
        var, offset = cells[alias.var.type]
        alias.sources[var] = None
        lanes += [offset, build.arithmetic("+", selector(ctx, var), 1)]
    return Bundle(type, tuple(build.cast(lane, ctx.machine.index_type) for lane in lanes))


def _unpacked(
    ctx: Context, type: ctype.StoredPointer, lanes: tuple[ir.Expr, ...], span: Span
) -> PointerVariable:
    copy = pointer_variable(ctx, "pointer", type.pointer, span)
    for old, new, offset, number in zip(
        _pool(ctx, type, span), copy.aliases, lanes[::2], lanes[1::2], strict=True
    ):
        new.sources[old.var] = None
        ctx.block.append(ir.Store(new.offset, None, offset, span))
        ctx.block.append(
            ir.Store(new.selector, None, build.arithmetic("-", build.cast(number, ir.I32), 1), span)
        )
    return copy


def _join_pools(ctx: Context, first: ctype.Object, second: ctype.Object, span: Span) -> None:
    """Two declarations of one type are about to name the same memory."""
    if isinstance(first, ctype.Array) and isinstance(second, ctype.Array):
        _join_pools(ctx, first.element, second.element, span)
    elif isinstance(first, ctype.StoredPointer) and isinstance(second, ctype.StoredPointer):
        for one, other in zip(_pool(ctx, first, span), _pool(ctx, second, span), strict=True):
            one.sources[other.var] = other.sources[one.var] = None
        _join_pools(ctx, first.pointer.target, second.pointer.target, span)


def _repoint(ctx: Context, value: Pointer, type: ctype.PointerTo, span: Span, is_cast: bool) -> Pointer:
    old, new = value.type.target, type.target
    if new == ctype.VOID and ctype.holds_pointer(old):
        raise SourceError("a void * cannot point to what holds a pointer", span)
    if old == new and old is not new:
        _join_pools(ctx, old, new, span)
    if old == ctype.VOID and new != old and {var.type for var, _ in value.cells} != ctype.layout(new).keys():
        held = " and ".join(var.type.name for var, _ in value.cells)
        raise SourceError(f"this points to {held}, not to {ctype.describe(new)}", span, _KEEPS_TYPE)
    if old != new and ctype.VOID not in (old, new):
        mismatch = f"cannot convert {ctype.describe(value.type)} to {ctype.describe(type)}"
        is_mixed = len(value.cells) > 1 or ctype.holds_pointer(old) or ctype.holds_pointer(new)
        if is_mixed or ctype.layout(old).keys() != ctype.layout(new).keys():
            raise SourceError(mismatch, span, _KEEPS_TYPE)
        if not is_cast:
            raise SourceError(mismatch, span, "add a cast")
    for var, _ in value.cells:
        if type.is_volatile and var.space in _WIDE_SPACES:
            ctx.volatile.add(var)
        is_unchangeable = var in ctx.fixed or var.space == "constant"
        if value.type.is_const and not type.is_const and is_unchangeable:
            return Pointer(ctype.PointerTo(new, is_const=True), value.cells)
    return Pointer(ctype.PointerTo(new, type.is_const), value.cells)


def _aliases(
    ctx: Context, name: str, type: ctype.PointerTo, span: Span, space: ir.Space = "private"
) -> tuple[Alias, ...]:
    aliases = []
    check_typed(type, span)
    for scalar in ctype.layout(type.target):
        offset = ir.Var(f"{name}_offset", ctx.machine.index_type, space, span=span)
        selector = ir.Var(f"{name}_target", ir.I32, space, span=span)
        alias = Alias(ir.Var(name, scalar, "global", span=span), offset, selector, {})
        ctx.aliases[alias.var] = alias
        aliases.append(alias)
    return tuple(aliases)


def pointer_variable(
    ctx: Context, name: str, type: ctype.PointerTo, span: Span, space: ir.Space = "private"
) -> PointerVariable:
    aliases = _aliases(ctx, name, type, span, space)
    ctx.block += [ir.Declare(var, None, span) for alias in aliases for var in (alias.offset, alias.selector)]
    return PointerVariable(type, aliases)


def variable(ctx: Context, name: str, type: ctype.Type, span: Span) -> Place | PointerVariable:
    if isinstance(type, ctype.PointerTo):
        return pointer_variable(ctx, name, type, span)
    return allocate(ctx, name, type, span)


def selector(ctx: Context, var: ir.Var) -> ir.Expr:
    """The number of the variable that a cell's `var` is, or stands for."""
    if var in ctx.nulls:
        return NULL_SELECTOR
    if var in ctx.aliases:
        return build.load(ctx.aliases[var].selector)
    number = ir.Const(ctx.root_numbers.setdefault(var, len(ctx.root_numbers)), ir.I32)
    return (
        build.select(build.load(ctx.presence[var]), number, NULL_SELECTOR) if var in ctx.presence else number
    )


def _point(ctx: Context, target: PointerVariable, value: Pointer, span: Span) -> None:
    by_scalar = {cell.var.type: cell for cell in value.cells}
    for alias in target.aliases:
        var, offset = by_scalar[alias.var.type]
        ctx.block.append(ir.Store(alias.offset, None, build.cast(offset, alias.offset.type), span))
        ctx.stores.append(alias.offset)
        if var is not alias.var:
            alias.sources[var] = None
            ctx.block.append(ir.Store(alias.selector, None, selector(ctx, var), span))


def refuse_store(var: ir.Var, span: Span) -> SourceError:
    if var.space != "global":
        return SourceError(f"'{var.name}' is constant", span)
    hint = "make it 'out' or 'inout' there"
    return SourceError(f"'{var.name}' is written here, but the spec has it as an 'in' array", span, hint)


def _check_writable(ctx: Context, place: Place, span: Span) -> None:
    for var, _ in place.cells:
        if var in ctx.iterators:
            raise SourceError(f"'{var.name}' counts a parallel loop, so its body cannot change it", span)
        if place.is_const:
            raise SourceError(f"'{var.name}' is constant here", span)
        if var in ctx.inputs:
            raise refuse_store(var, span)
        ctx.stores.append(var)
        ctx.spent.discard(var)


def write(ctx: Context, target: Value, value: Value, span: Span) -> None:
    if isinstance(target, PointerVariable):
        pointer = convert(ctx, value, target.type, span)
        if isinstance(pointer, Pointer) and _reads_own_offsets(target, pointer):
            pointer = frozen(ctx, pointer, span)
        assert isinstance(pointer, Pointer)
        _point(ctx, target, pointer, span)
        return
    if not isinstance(target, Place) or isinstance(target.type, ctype.Array):
        raise SourceError(
            "this cannot be assigned to", span, "it is a constant, an array or a computed value"
        )
    _check_writable(ctx, target, span)
    is_local = target.cells[0].var.space not in _WIDE_SPACES
    if isinstance(value, Place) and value.type == target.type and is_local and _is_wide(ctx, value):
        _load_wide(ctx, target, value, span)
        return
    converted = convert(ctx, value, target.type, span)
    if isinstance(converted, Bundle):
        _write_lanes(ctx, target, converted.lanes, span)
    elif not isinstance(converted, Pointer):
        cell = target.cells[0]
        ctx.block.append(
            ir.Store(cell.var, _index(ctx, cell, span), reinterpreted(converted, cell.var.type), span)
        )


def _reads_own_offsets(target: PointerVariable, value: Pointer) -> bool:
    """Whether storing one offset could change another, as in `p += p->next` on a struct of two types."""
    if len(target.aliases) == 1:
        return False
    own = {alias.var for alias in target.aliases}
    return any(load.var in own for load in walk.loads(*(cell.offset for cell in value.cells)))


def _write_lanes(ctx: Context, target: Place, lanes: tuple[ir.Expr, ...], span: Span) -> None:
    written = {cell.var for cell in target.cells}
    is_anywhere = any(var in ctx.aliases for var in written)
    is_global = any(var.space == "global" for var in written)

    def settled(value: ir.Expr, own: ir.Expr | None = None) -> ir.Expr:
        """The value, computed first if a store to another lane could change it."""
        for load in walk.loads(value):
            var = load.var
            may_overlap = is_anywhere or var in ctx.aliases or (is_global and var.space == "global")
            if (may_overlap or var in written) and load != own:
                return ctx.freeze(value, span)
        return value

    if _is_wide(ctx, target):
        var, offset = target.cells[0]
        _index(ctx, target.cells[0], span)
        ctx.block.append(ir.Store(var, settled(offset), build.pack([settled(lane) for lane in lanes]), span))
        return
    places = [
        ir.Load(cell.var, _index(ctx, cell, span), cell.var.type) for cell in _leaves(ctx, target, span)
    ]
    values = [settled(lane, place) for lane, place in zip(lanes, places, strict=True)]
    ctx.block += [ir.Store(p.var, p.index, value, span) for p, value in zip(places, values, strict=True)]


def refer(ctx: Context, value: Value, type: ctype.PointerTo, span: Span, is_cast: bool = False) -> Pointer:
    """The address that a C++ reference to the value holds."""
    if not is_cast and not (isinstance(value, Place) and value.type == type.target):
        if not type.is_const:
            raise SourceError(f"a reference needs a variable of type {ctype.describe(type.target)}", span)
        value = convert(ctx, value, type.target, span)
    pointer = convert(ctx, address(addressable(ctx, value, span), span), type, span, is_cast)
    assert isinstance(pointer, Pointer)
    return pointer
