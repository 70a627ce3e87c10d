"""Runs the front end's stages in order."""

from kbuild import ir
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, Span, did_you_mean
from kbuild.core.instance import Instance
from kbuild.core.sources import Sources
from kbuild.ir.program import Machine
from kbuild.okl import kernel, library, prelude, syntax
from kbuild.okl.context import Context, Helper, Overloads, Qualified, Scope
from kbuild.okl.elaborator import Elaborator
from kbuild.okl.lexer import Token
from kbuild.okl.parser import Parser
from kbuild.okl.preprocessor import preprocess


def translate(
    path: str,
    text: str,
    entry: str,
    instance: Instance,
    machine: Machine,
    sources: Sources,
    *,
    literal_type: ir.Type | None = None,
) -> ir.Procedure:
    """The @kernel named `entry`. Raises `SourceError`, or `Unsupported` for maths that the machine lacks.

    A float dtype as `literal_type` is the type of floats with no suffix, and of maths on integers.
    """
    unit = parser_of(path, tokens_of(path, text, instance, machine, sources), instance).unit(entry)
    forced = literal_type.promoted if literal_type and literal_type.is_float else None

    def elaborate(literals: ir.Type) -> tuple[ir.Procedure, bool]:
        ctx = file_context(unit, instance, machine, forced or ir.F64)
        ctx.literal_type, ctx.names_double = literals, False
        function, ctx.scope = entry_of(ctx.scope, unit, entry, path)
        return kernel.kernel(ctx, function, instance), ctx.names_double

    has_double_array = any(arg.is_array and arg.dtype == "f64" for arg in instance.args)
    if machine.narrow_literals and not forced and not has_double_array:
        result, names_double = elaborate(ir.F32)
        if not names_double:
            return result
    return elaborate(forced or ir.F64)[0]


def tokens_of(path: str, text: str, instance: Instance, machine: Machine, sources: Sources) -> list[Token]:
    defined = prelude.machine_macros(machine) | prelude.instance_macros(instance, Span(path, 1, 1))
    return preprocess(path, text, defined, sources, instance.include_dirs)


def parser_of(path: str, tokens: list[Token], instance: Instance) -> Parser:
    names = {**library.extras(), **prelude.TYPE_NAMES, **dict.fromkeys(instance.types)}
    return Parser(tokens, names, Span(path, 1, 1))


def file_context(unit: syntax.Unit, instance: Instance, machine: Machine, literal_type: ir.Type) -> Context:
    """One whose scope has all that the file declares."""
    given = Scope(library.outermost_scope(machine.index_type))
    given.names = {name: Qualified(DTYPES[dtype]) for name, dtype in instance.types.items()}
    ctx = Elaborator(machine, literal_type, Scope(given), library.function)
    kernel.file_scope(ctx, unit.items)
    return ctx


def entry_of(scope: Scope, unit: syntax.Unit, entry: str, path: str) -> Helper:
    found, start = scope.names.get(entry), Span(path, 1, 1)
    if not isinstance(found, Overloads):
        listed = f"it has {', '.join(unit.kernels)}; name one with 'entry'" if unit.kernels else None
        raise SourceError(
            f"this file has no @kernel '{entry}'", start, did_you_mean(entry, unit.kernels) or listed
        )
    kernels = [helper for helper in found.helpers if helper.function.attributes]
    if not kernels or kernels[0].function.body is None:
        raise SourceError(f"'{entry}' needs @kernel before it, and a body", found.helpers[0].function.span)
    if len(kernels) > 1 or kernels[0].function.template is not None:
        message = "a @kernel cannot be overloaded or be a template"
        raise SourceError(
            message, kernels[-1].function.span, "the spec's dtypes and specialize make its versions"
        )
    return kernels[0]
