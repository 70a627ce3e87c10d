"""Chooses among the functions of one name, and deduces a template's arguments, by C++'s rules."""

from collections.abc import Sequence
from typing import NamedTuple

from kbuild import ir
from kbuild.core.errors import SourceError, Span
from kbuild.ir import build
from kbuild.okl import ctype, declarations, memory, syntax
from kbuild.okl.context import Context, Helper, Overloads, Scope, TemplateArguments
from kbuild.okl.values import Place, Pointer, Value

# How well an argument fits a parameter, the best first. C++ has no conversions of vectors.
_EXACT, _MADE_CONST, _PROMOTED, _CONVERTED, _LANES_CONVERTED, _BROADCAST = range(6)

_Deduced = dict[str, ctype.Type | ir.Const]
_Given = Sequence[syntax.TypeName | syntax.Expr]


class _Candidate(NamedTuple):
    helper: Helper
    fits: list[int]
    arguments: TemplateArguments


def _parameter_types(ctx: Context, helper: Helper) -> list[ctype.Type]:
    names_double = ctx.names_double  # only the function that is chosen counts
    with ctx.within(Scope(helper.scope)):
        types = [declarations.parameter_type(ctx, *param).type for param in helper.function.params]
    ctx.names_double = names_double
    return types


def declare(ctx: Context, function: syntax.Function) -> None:
    """A definition takes the place of its prototype."""
    new, earlier = Helper(function, ctx.scope), ctx.scope.names.get(function.name)
    if not isinstance(earlier, Overloads):
        ctx.scope.bind(function.name, Overloads((new,)), function.span)
        return
    same = next((old for old in earlier.helpers if _is_same(ctx, old, new)), None)
    if same and function.body is None:
        return
    if same and same.function.body is not None:
        raise SourceError(f"'{function.name}' is defined twice, with the same parameters", function.span)
    for (_, old), (_, own) in zip(same.function.params if same else (), function.params, strict=False):
        own.value = own.value or old.value
    ctx.scope.names[function.name] = Overloads((*(old for old in earlier.helpers if old is not same), new))


def _is_same(ctx: Context, first: Helper, second: Helper) -> bool:
    a, b = first.function, second.function
    if len(a.params) != len(b.params) or (a.template is None) != (b.template is None):
        return False
    if a.template is None:
        return _parameter_types(ctx, first) == _parameter_types(ctx, second)
    is_repeated = bool(a.template and b.template) and None in (a.body, b.body)
    return is_repeated and _specificity(a) == _specificity(b)


def choose(
    ctx: Context,
    found: Overloads,
    args: Sequence[Value | None],
    given: _Given | None,
    span: Span,
    *,
    is_optional: bool,
) -> Helper | None:
    """None among `args` is a list in braces.

    `is_optional` says that kbuild has its own of that name. It is left the calls that nothing here fits, or
    fits only by making a vector of a number.
    """
    tried = (_candidate(ctx, one, args, given, span) for one in found.helpers if one.function.template != [])
    viable = [one for one in tried if one and not (is_optional and _BROADCAST in one.fits)]
    best = [one for one in viable if all(one is other or _is_better(one, other) for other in viable)]
    if best:
        return _specialised(ctx, found, best[0])
    if is_optional and not viable:
        return None
    name = found.helpers[0].function.name
    types = ", ".join("a list" if arg is None else ctype.describe(arg.type) for arg in args)
    if viable:
        lines = " and ".join(str(one.helper.function.span.line) for one in viable[:2])
        hint = f"those on lines {lines} both fit; cast an argument"
        raise SourceError(f"this call of '{name}' with ({types}) is ambiguous", span, hint)
    is_template = any(one.function.template for one in found.helpers)
    advice = f"a template's arguments may be given, as in {name}<float>(...)" if is_template else None
    raise SourceError(f"no function '{name}' takes ({types})", span, advice)


def _is_better(one: _Candidate, other: _Candidate) -> bool:
    if one.fits != other.fits:
        return all(a <= b for a, b in zip(one.fits, other.fits, strict=True))
    return _specificity(one.helper.function) > _specificity(other.helper.function)


def _specificity(function: syntax.Function) -> tuple[bool, int]:
    """A plain function beats a template. Then `T *` and `float` beat `T`, and `(T, T)` beats `(T, U)`."""
    if function.template is None:
        return True, 0
    names = {param.name for param in function.template}
    bases = [one.base.text for one, _ in function.params if isinstance(one.base, syntax.Name)]
    steps = sum(step.op != "&" for _, declarator in function.params for step in declarator.derivations)
    return False, steps - len(names.intersection(bases))


def _candidate(
    ctx: Context, helper: Helper, args: Sequence[Value | None], given: _Given | None, span: Span
) -> _Candidate | None:
    params, template = helper.function.params, helper.function.template
    if len(args) > len(params) or any(declarator.value is None for _, declarator in params[len(args) :]):
        return None
    arguments: TemplateArguments = ()
    if template:
        known = _template_arguments(ctx, helper, args, given or ())
        made = None if known is None else declarations.instance(ctx, template, helper.scope, known, span)
        if made is None:
            return None
        helper, arguments = helper._replace(scope=made[0]), made[1]
    elif given is not None:
        return None
    fits = [_fit(arg, type) for arg, type in zip(args, _parameter_types(ctx, helper), strict=False)]
    return None if None in fits else _Candidate(helper, [fit or _EXACT for fit in fits], arguments)


def _specialised(ctx: Context, found: Overloads, chosen: _Candidate) -> Helper:
    template = chosen.helper.function.template
    for other in (one for one in found.helpers if template and one.function.template == []):
        with ctx.within(other.scope):
            stated = _stated(ctx, template or [], other.function.given or ())
        own = [value.value if isinstance(value, ir.Const) else value for value in chosen.arguments]
        theirs = [value.value if isinstance(value, ir.Const) else value for value in (stated or {}).values()]
        is_for_these = stated is not None and own[: len(theirs)] == theirs and other.function.body is not None
        if is_for_these and _parameter_types(ctx, other) == _parameter_types(ctx, chosen.helper):
            return other
    return chosen.helper


def _fit(arg: Value | None, wanted: ctype.Type) -> int | None:
    if isinstance(wanted, ctype.PointerTo) and wanted.is_reference:
        if isinstance(arg, Place) and arg.type == wanted.target:
            return _qualified(arg.is_const, wanted)
        fit = _fit(arg, ctype.decayed(wanted.target)) if wanted.is_const else None
        return _MADE_CONST if fit == _EXACT else fit
    if arg is None:
        return None if isinstance(wanted, ctype.PointerTo) else _CONVERTED
    type = _decayed(arg)
    if isinstance(type, ctype.PointerTo):
        if isinstance(wanted, ctype.PointerTo) and type.target == wanted.target:
            return _qualified(type.is_const, wanted)
        is_untyped = isinstance(wanted, ctype.PointerTo) and wanted.target == ctype.VOID
        return _CONVERTED if wanted == ir.BOOL or is_untyped else None
    if type == wanted:
        return _EXACT
    if isinstance(wanted, ctype.PointerTo):
        return _CONVERTED if memory.is_null(arg) else None
    if isinstance(type, ir.Type) and type != ctype.VOID and isinstance(wanted, ir.Type):
        return _PROMOTED if type.promoted == wanted or (type, wanted) == (ir.F32, ir.F64) else _CONVERTED
    if isinstance(wanted, ctype.Vector) and isinstance(type, ctype.Vector):
        return _LANES_CONVERTED if type.lanes == wanted.lanes else None
    return _BROADCAST if isinstance(wanted, ctype.Vector) and isinstance(type, ir.Type) else None


def _qualified(is_const: bool, wanted: ctype.PointerTo) -> int:
    """C only warns of a dropped `const`, and a store to an input is refused where it is made."""
    return _EXACT if is_const == wanted.is_const else _CONVERTED if is_const else _MADE_CONST


def _decayed(arg: Value) -> ctype.Type:
    if isinstance(arg, Place) and isinstance(arg.type, ctype.Array):
        return ctype.PointerTo(arg.type.element, arg.is_const)
    if isinstance(arg, Pointer):
        return ctype.PointerTo(arg.type.target, arg.type.is_const)
    return ctype.decayed(arg.type)


def _stated(ctx: Context, template: list[syntax.TemplateParameter], given: _Given) -> _Deduced | None:
    pairs = list(zip(template, given, strict=False))
    if len(pairs) < len(given) or any(
        isinstance(arg, syntax.TypeName) == bool(one.type) for one, arg in pairs
    ):
        return None
    return {param.name: declarations.template_argument(ctx, param, arg) for param, arg in pairs}


def _template_arguments(
    ctx: Context, helper: Helper, args: Sequence[Value | None], given: _Given
) -> _Deduced | None:
    template = helper.function.template or []
    if (stated := _stated(ctx, template, given)) is None:
        return None
    deduction = _Deduction({param.name for param in template} - stated.keys())
    for (specifiers, declarator), arg in zip(helper.function.params, args, strict=False):
        steps = declarator.derivations
        if arg is not None and steps and steps[-1].op == "&":
            deduction.match(specifiers.base, steps[:-1], arg.type)
        elif arg is not None:
            outermost = [step._replace(op="*") for step in steps[-1:]]
            deduction.match(specifiers.base, steps[:-1] + outermost, _decayed(arg))
    return stated | deduction.found if deduction.agrees else None


class _Deduction:
    """A type that does not have the parameter's form deduces nothing, and is found not to fit later."""

    def __init__(self, names: set[str]) -> None:
        self.names, self.agrees = names, True
        self.found: _Deduced = {}

    def match(self, base: object, steps: list[syntax.Derivation], type: ctype.Type) -> None:
        for step in reversed(steps):
            if step.op == "[" and isinstance(type, ctype.Array):
                self.note(step.size, build.const(type.length or 0, ir.I64))
                type = type.element
            elif step.op == "*" and isinstance(pointer := ctype.decayed(type), ctype.PointerTo):
                type = pointer.target
            else:
                return
        if isinstance(base, syntax.VectorOf) and isinstance(type, ctype.Vector):
            self.match(base.element.specifiers.base, [], type.element)
            self.note(base.lanes, build.const(type.lanes, ir.I64))
        elif isinstance(base, syntax.Instantiation) and isinstance(type, ctype.Struct) and type.made_from:
            for node, argument in zip(base.given, type.made_from[1], strict=False):
                if isinstance(argument, ir.Const):
                    self.note(node, build.const(argument.value, ir.I64))
                elif isinstance(node, syntax.TypeName):
                    self.match(node.specifiers.base, node.derivations, argument)
        else:
            self.note(base, type.pointer if isinstance(type, ctype.StoredPointer) else type)

    def note(self, node: object, value: ctype.Type | ir.Const) -> None:
        if isinstance(node, syntax.Name) and node.text in self.names:
            self.agrees &= self.found.setdefault(node.text, value) == value
