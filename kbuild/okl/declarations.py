"""Elaborates types, and the declarations of variables."""

from collections.abc import Mapping

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import (
    attributes,
    ctype,
    initializers,
    limits,
    memory,
    operands,
    syntax,
)
from kbuild.okl.context import Context, Dimensions, Qualified, Scope, Template, TemplateArguments
from kbuild.okl.values import ZERO, Bundle, Cell, Place, Pointer, Value

_MOST_DIMENSIONS = 8

_KEYWORD_TYPES = {**DTYPES, "char": ir.I8, "void": ctype.VOID, "auto": ctype.AUTO}


def base_type(ctx: Context, specifiers: syntax.Specifiers) -> Qualified:
    base, span = specifiers.base, specifiers.span
    if isinstance(base, str):
        declared = Qualified(_KEYWORD_TYPES[base])
    elif isinstance(base, syntax.Name):
        declared = _typedef(ctx, base.text, base.span)
    elif isinstance(base, syntax.Record):
        declared = _record(ctx, base)
    elif isinstance(base, syntax.Instantiation):
        declared = _instantiation(ctx, base)
    elif isinstance(base, syntax.Enumeration):
        declared = _enumeration(ctx, base)
    else:
        declared = Qualified(_vector(ctx, base, span))
    type, is_const, is_volatile, dimensions = declared
    target = type.target if isinstance(type, ctype.PointerTo) else type
    ctx.names_double |= ir.F64 in ctype.layout(target)
    words = specifiers.words
    return Qualified(type, is_const or "const" in words, is_volatile or "volatile" in words, dimensions)


def _typedef(ctx: Context, name: str, span: Span) -> Qualified:
    binding = ctx.scope.find(name)
    if not isinstance(binding, Qualified):
        raise SourceError(f"'{name}' is not a type that is defined here", span)
    return binding


def _vector(ctx: Context, node: syntax.VectorOf, span: Span) -> ctype.Vector:
    element = named_type(ctx, node.element).type
    if not isinstance(element, ir.Type) or element.kind == "opaque":
        raise SourceError(f"a vector holds numbers, not {ctype.describe(element)}", span)
    return ctype.Vector(element, lane_count(ctx, node.lanes))


def lane_count(ctx: Context, node: syntax.Expr) -> int:
    lanes = operands.integer_constant(ctx, node, "a vector's length")
    if not 1 <= lanes <= limits.VECTOR_LANES:
        raise SourceError(f"a vector has 1 to {limits.VECTOR_LANES} lanes, not {lanes}", node.span)
    return lanes


def _record(ctx: Context, node: syntax.Record) -> Qualified:
    if node.fields is None:
        return _typedef(ctx, f"struct {node.tag}", node.span)
    members: dict[str, ctype.Object] = {}
    for declaration in node.fields:
        base = base_type(ctx, declaration.specifiers)
        for declarator in declaration.declarators:
            attributes.by_name(
                declaration.specifiers.attributes + declarator.attributes, attributes.ON_POINTERS
            )
            if declarator.name in members or declarator.value is not None:
                raise SourceError("a member has a name of its own, and no default value", declarator.span)
            members[declarator.name] = _part(
                ctx, derive(ctx, base, declarator.derivations).type, declarator.span
            )
    if not members:
        raise SourceError("a struct needs at least one member", node.span)
    made = _union(node, members) if node.is_union else ctype.struct(node.tag or "", members)
    declared = Qualified(_within_limits(made, node.span))
    if node.tag:
        ctx.scope.names[f"struct {node.tag}"] = declared
        ctx.scope.names.setdefault(node.tag, declared)
    return declared


def _union(node: syntax.Record, members: dict[str, ctype.Object]) -> ctype.Struct:
    """Memory keeps its scalar type, so members overlap as runs of one type, or are scalars of one size."""
    types = list(members.values())
    sizes = {type.size_bytes if isinstance(type, ir.Type) and type != ir.BOOL else 0 for type in types}
    is_punned = len(sizes) == 1 and 0 not in sizes
    scalars = {scalar for type in types for scalar in ctype.layout(type)}
    if not is_punned and (len(scalars) > 1 or any(map(ctype.holds_pointer, types))):
        message = "a union's members must be numbers of one size, or all be made of one type of number"
        raise SourceError(message, node.span, "for a value's bits, use as_int, as_float and the like")
    return ctype.union(node.tag or "", members)


def template_argument(
    ctx: Context, param: syntax.TemplateParameter, node: syntax.TypeName | syntax.Expr
) -> ctype.Type | ir.Const:
    span = node.specifiers.span if isinstance(node, syntax.TypeName) else node.span
    if isinstance(node, syntax.TypeName) != (param.type is None):
        raise SourceError(f"'{param.name}' stands for a {'number' if param.type else 'type'}", span)
    if isinstance(node, syntax.TypeName):
        return named_type(ctx, node).type
    return build.const(operands.integer_constant(ctx, node, "a template's argument"), ir.I64)


def instance(
    ctx: Context,
    template: list[syntax.TemplateParameter],
    home: Scope,
    known: Mapping[str, ctype.Type | ir.Const],
    span: Span,
) -> tuple[Scope, TemplateArguments] | None:
    """The scope in which a template has these arguments, and its defaults. None if one is missing."""
    arguments = []
    with ctx.within(Scope(home)) as scope:
        for param in template:
            value = known.get(param.name)
            if value is None and param.default is None:
                return None
            if value is None and param.default is not None:
                value = template_argument(ctx, param, param.default)
            assert value is not None
            if isinstance(value, ir.Const) and param.type:
                type = named_type(ctx, param.type).type
                if not isinstance(type, ir.Type) or not (type.is_integer or type == ir.BOOL):
                    raise SourceError(f"'{param.name}' must be an integer or a bool", span)
                value = build.const(value.value, type)
            scope.bind(param.name, value if isinstance(value, ir.Const) else Qualified(value), span)
            arguments.append(value)
    return ctx.instances.setdefault((id(template), tuple(arguments)), scope), tuple(arguments)


def _instantiation(ctx: Context, node: syntax.Instantiation) -> Qualified:
    found = ctx.scope.find(node.name)
    if not isinstance(found, Template):
        raise SourceError(f"'{node.name}' is not a template that is defined here", node.span)
    params, record = found.struct
    known = {one.name: template_argument(ctx, one, arg) for one, arg in zip(params, node.given, strict=False)}
    made = instance(ctx, params, found.scope, known, node.span) if len(node.given) <= len(params) else None
    if made is None:
        raise SourceError(f"'{node.name}' has {len(params)} parameters, not {len(node.given)}", node.span)
    scope, arguments = made
    with ctx.within(scope):
        if "struct" not in scope.names:  # no source can take that name
            declared = scope.names["struct"] = _record(ctx, record._replace(tag=None))
            assert isinstance(declared.type, ctype.Struct)
            declared.type.name, declared.type.made_from = node.name, (found.struct, arguments)
        return _typedef(ctx, "struct", node.span)


def _enumeration(ctx: Context, node: syntax.Enumeration) -> Qualified:
    value = -1
    for name, given in node.members:
        value = value + 1 if given is None else operands.integer_constant(ctx, given, "an enum's value")
        ctx.scope.bind(
            name.text, build.const(value, ir.I32 if -(2**31) <= value < 2**31 else ir.I64), name.span
        )
    if node.tag and node.members:
        ctx.scope.names.setdefault(node.tag, Qualified(ir.I32))
    return Qualified(ir.I32)


def _within_limits(type: ctype.Object, span: Span) -> ctype.Object:
    if ctype.depth(type) > limits.TYPE_DEPTH:
        raise SourceError(f"this type is nested deeper than the limit of {limits.TYPE_DEPTH}", span)
    if sum(ctype.layout(type).values()) > limits.ARRAY_ELEMENTS:
        raise SourceError(f"this is larger than the limit of {limits.ARRAY_ELEMENTS:,} elements", span)
    return type


def complete(type: ctype.Type, span: Span) -> ctype.Object:
    """The type, if objects can be made of it."""
    if isinstance(type, ctype.PointerTo):
        raise SourceError(
            "a reference cannot be a member or an element, or be pointed to", span, "use a pointer"
        )
    if type in (ctype.VOID, ctype.AUTO):
        raise SourceError(f"'{type}' cannot be used here", span, "name the type")
    if isinstance(type, ctype.Array) and type.length is None:
        raise SourceError("this array needs a size", span)
    return type


def _pointed_to(type: ctype.PointerTo, span: Span) -> None:
    if type.target != ctype.VOID or type.is_reference:
        complete(type.target, span)


def _part(ctx: Context, type: ctype.Type, span: Span) -> ctype.Object:
    """As a member, an element or a pointer's target."""
    if isinstance(type, ctype.PointerTo) and not type.is_reference:
        _pointed_to(type, span)
        return _within_limits(memory.as_object(ctx, type), span)
    return complete(type, span)


def derive(ctx: Context, base: Qualified, derivations: list[syntax.Derivation]) -> Qualified:
    type, is_const, is_volatile, dimensions = base
    for op, size, is_const_pointer, span in derivations:
        if op != "[":
            target = type if isinstance(type, ir.Type) else _part(ctx, type, span)
            type = ctype.PointerTo(target, is_const, is_volatile, is_reference=op == "&")
            is_const, is_volatile = is_const_pointer, False
            continue
        length = None if size is None else operands.integer_constant(ctx, size, "an array's size")
        if size is not None and length is not None and length < 1:
            raise SourceError(f"an array needs at least one element, not {length}", size.span)
        type = _within_limits(ctype.Array(_part(ctx, type, span), length), span)
    return Qualified(type, is_const, is_volatile, dimensions)


def named_type(ctx: Context, node: syntax.TypeName) -> Qualified:
    declared = derive(ctx, base_type(ctx, node.specifiers), node.derivations)
    if isinstance(declared.type, ctype.PointerTo):
        _pointed_to(declared.type, node.specifiers.span)
    return declared


def parameter_type(ctx: Context, specifiers: syntax.Specifiers, declarator: syntax.Declarator) -> Qualified:
    derivations = declarator.derivations
    if derivations and derivations[-1].op == "[":  # Its size means nothing, and need not be a constant.
        derivations = [*derivations[:-1], derivations[-1]._replace(op="*")]
    declared = named_type(ctx, syntax.TypeName(specifiers, derivations))
    if isinstance(declared.type, ctype.Array):
        declared = Qualified(ctype.PointerTo(declared.type.element, declared.is_const, declared.is_volatile))
    elif not isinstance(declared.type, ctype.PointerTo):
        complete(declared.type, declarator.span)
    # On a pointer, @shared only says where it points, as @global does.
    allowed = (*attributes.ON_NAMES, *["@shared"] * isinstance(declared.type, ctype.PointerTo))
    marks = attributes.by_name(specifiers.attributes + declarator.attributes, allowed)
    return _marked(ctx, declared, marks)


def _marked(ctx: Context, declared: Qualified, marks: dict[str, syntax.Attribute]) -> Qualified:
    for name, mark in marks.items():
        if name in attributes.ON_NAMES and not isinstance(declared.type, (ctype.PointerTo, ctype.Array)):
            raise attributes.misplaced(mark)
    dimensions = declared.dimensions
    if "@dim" in marks:
        extents = attributes.expressions(marks["@dim"], 1, _MOST_DIMENSIONS)
        dimensions = Dimensions(extents, list(range(len(extents))), ctx.scope)
    if "@dimOrder" in marks:
        mark = marks["@dimOrder"]
        nodes = attributes.expressions(mark, 1, _MOST_DIMENSIONS)
        order = [operands.integer_constant(ctx, node, "an axis") for node in nodes]
        if dimensions is None or sorted(order) != sorted(dimensions.order):
            raise SourceError("@dimOrder lists each axis of a @dim once, counting from 0", mark.span)
        dimensions = dimensions._replace(order=order)
    return declared._replace(dimensions=dimensions) if marks else declared


def declaration(ctx: Context, node: syntax.Declaration) -> None:
    specifiers = node.specifiers
    if not node.declarators:
        attributes.by_name(specifiers.attributes, ())
        if isinstance(specifiers.base, syntax.Record) and specifiers.base.fields is None:
            return
    base = base_type(ctx, specifiers)
    is_typedef = "typedef" in specifiers.words
    allowed = attributes.ON_VARIABLES if ctx.frames and not is_typedef else attributes.ON_NAMES
    for declarator in node.declarators:
        marks = attributes.by_name(specifiers.attributes + declarator.attributes, allowed)
        declared = _marked(ctx, derive(ctx, base, declarator.derivations), marks)
        if is_typedef:
            _define_type(ctx, declarator, declared)
            continue
        if "static" in specifiers.words and ctx.frames and not declared.is_const and "@shared" not in marks:
            raise SourceError("a static variable must be const", declarator.span)
        if not ctx.frames:
            declared = declared._replace(is_const=True)
        bind(ctx, declarator, declared, _variable(ctx, declarator, declared, _space(marks)))


def _define_type(ctx: Context, declarator: syntax.Declarator, declared: Qualified) -> None:
    target = declared.type.target if isinstance(declared.type, ctype.PointerTo) else declared.type
    if declarator.value is not None or target == ctype.AUTO:
        raise SourceError("a typedef names a type, and has no value", declarator.span)
    if ctx.scope.names.get(declarator.name) != declared:
        ctx.scope.bind(declarator.name, declared, declarator.span)


def _space(marks: dict[str, syntax.Attribute]) -> ir.Space:
    if "@shared" in marks and "@exclusive" in marks:
        raise SourceError("a variable cannot be both @shared and @exclusive", marks["@exclusive"].span)
    return "shared" if "@shared" in marks else "exclusive" if "@exclusive" in marks else "private"


def bind(ctx: Context, declarator: syntax.Declarator, declared: Qualified, value: Value) -> None:
    ctx.scope.bind(declarator.name, value, declarator.span)
    if declared.dimensions:
        ctx.scope.dimensions[declarator.name] = declared.dimensions


def _variable(ctx: Context, declarator: syntax.Declarator, declared: Qualified, space: ir.Space) -> Value:
    node, type, span = declarator.value, declared.type, declarator.span
    if isinstance(node, syntax.Braces) and isinstance(type, (ctype.Array, ctype.Struct)):
        type, entries = initializers.listed(ctx, type, node)
        declared = declared._replace(type=_within_limits(type, span))
        return _aggregate(ctx, declarator, declared, entries, space)
    if isinstance(type, ctype.Array) and node is not None:
        raise SourceError("an array's value is a list in braces", node.span)
    value = None if node is None else initializers.initial_value(ctx, type, node)
    if node is not None and value is not None and isinstance(type, ir.Type):
        value = memory.read(ctx, value, node.span)
    if value is not None and type == ctype.AUTO:
        declared = declared._replace(type=ctype.decayed(value.type))
    elif value is not None and isinstance(type, ctype.PointerTo) and type.target == ctype.AUTO:
        deduced = (
            memory.addressable(ctx, value, span).type if type.is_reference else _target(ctx, value, span)
        )
        declared = declared._replace(type=ctype.PointerTo(deduced, type.is_const, False, type.is_reference))
    return define(ctx, declarator, declared, value, space)


def _target(ctx: Context, value: Value, span: Span) -> ctype.Object:
    pointer = memory.read(ctx, value, span)
    if not isinstance(pointer, Pointer):
        raise SourceError(f"expected a pointer, found {ctype.describe(pointer.type)}", span)
    return pointer.type.target


def define(
    ctx: Context, declarator: syntax.Declarator, declared: Qualified, value: Value | None, space: ir.Space
) -> Value:
    """Makes a variable, or a helper's parameter, and gives what its name then means."""
    type, span = declared.type, declarator.span
    if isinstance(type, ctype.PointerTo):
        return _pointer(ctx, declarator, type, value, space)
    type = complete(type, span)
    if isinstance(type, ir.Type):
        initial = None if value is None else memory.convert(ctx, value, type, span)
        assert not isinstance(initial, (Pointer, Bundle))
        return _scalar(ctx, declarator, declared, initial, space)
    if isinstance(value, Bundle) and value.type == type:
        entries = dict(zip(ctype.leaves(type), value.lanes, strict=True))
        return _aggregate(ctx, declarator, declared, entries, space)
    place = _allocate(ctx, declarator, declared, space)
    if value is not None:
        memory.write(ctx, place, value, span)
    return place._replace(is_const=declared.is_const)


def _allocate(ctx: Context, declarator: syntax.Declarator, declared: Qualified, space: ir.Space) -> Place:
    type = complete(declared.type, declarator.span)
    return memory.allocate(ctx, declarator.name, type, declarator.span, space, declared.is_volatile)


def _aggregate(
    ctx: Context,
    declarator: syntax.Declarator,
    declared: Qualified,
    entries: initializers.Entries,
    space: ir.Space,
) -> Place:
    name, span = declarator.name, declarator.span
    is_constant = declared.is_const and space == "private"
    if is_constant and (table := initializers.table(ctx, name, complete(declared.type, span), entries, span)):
        return table
    place = _allocate(ctx, declarator, declared, space)
    initializers.store(ctx, place, entries, span)
    return place._replace(is_const=declared.is_const)


def _scalar(
    ctx: Context, declarator: syntax.Declarator, declared: Qualified, value: ir.Expr | None, space: ir.Space
) -> Value:
    if declared.is_const and isinstance(value, ir.Const):
        return value
    span = declarator.span
    assert isinstance(declared.type, ir.Type)
    var = ir.Var(declarator.name, declared.type, space, span=span, volatile=declared.is_volatile)
    ctx.block.append(ir.Declare(var, None if space == "shared" else value, span))
    if space == "shared" and value is not None:
        ctx.block.append(ir.Store(var, None, value, span))
    is_fixed = value is not None and space == "private" and (declared.is_const or not declarator.is_changed)
    if is_fixed and value is not None:
        ctx.fixed.add(var)
        ctx.definitions[var] = value
    elif space != "exclusive":
        ctx.mutable.add(var)
    return Place(var.type, (Cell(var, ZERO),), is_fixed or declared.is_const)


def _pointer(
    ctx: Context, declarator: syntax.Declarator, type: ctype.PointerTo, value: Value | None, space: ir.Space
) -> Value:
    name, span = declarator.name, declarator.span
    _pointed_to(type, span)
    if type.is_reference:
        if value is None:
            raise SourceError("a reference needs something to refer to", span)
        pointer = memory.frozen(ctx, memory.refer(ctx, value, type, span), span, name)
        assert isinstance(pointer, Pointer)
        return pointer.target
    variable: Value
    if declarator.is_addressed or space == "shared":
        variable = memory.allocate(ctx, name, memory.as_object(ctx, type), span, space)
    elif value is not None and not declarator.is_changed:
        return memory.frozen(ctx, memory.convert(ctx, value, type, span), span, name)
    else:
        variable = memory.pointer_variable(ctx, name, type, span, space)
    if value is not None:
        memory.write(ctx, variable, value, span)
    return variable


def assertion(ctx: Context, node: syntax.Assertion) -> None:
    if not operands.integer_constant(ctx, node.condition, "a static_assert's condition"):
        raise SourceError(f"static_assert failed: {node.message}".removesuffix(": "), node.condition.span)
