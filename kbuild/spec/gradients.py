"""Reads `gradients` and `backward`, and holds a hand-written backward kernel to the forward's names."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import product

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, with_accumulator
from kbuild.core.errors import Diagnostic, Span, did_you_mean
from kbuild.core.evaluate import evaluate
from kbuild.core.signature import GRADIENT_PREFIX, Argument, Signature
from kbuild.spec import arguments
from kbuild.spec.context import Context
from kbuild.spec.kernel import Implementation, KernelSpec
from kbuild.spec.models import KernelModel


def read_gradients(
    model: KernelModel, signature: Signature, implementations: list[Implementation], context: Context
) -> dict[str, Span]:
    """The arguments to differentiate, and where each is named."""
    if not model.gradients or not context.is_sound("args", "dtypes"):
        return {}

    def is_float(arg: Argument) -> bool:
        return any(DTYPES[name].is_float for name in arguments.dtypes_behind(arg.dtype, model))

    args, found = {arg.name: arg for arg in signature.all_args}, dict[str, Span]()
    eligible = [
        arg.name for arg in (*signature.arrays, *signature.scalars) if arg.role != "out" and is_float(arg)
    ]
    for place, name in enumerate(model.gradients):
        at, hint = context.at("gradients", place), f"these may have one: {', '.join(eligible) or 'none'}"
        if name not in args:
            at.error(f"'{name}' is not one of the kernel's `args`", did_you_mean(name, eligible) or hint)
        elif name not in eligible:
            at.error(f"'{name}' is not a float input, so it has no gradient", hint)
        elif user := next(
            (one for one in signature.derived if name in expr.names(expr.parse(one.value))), None
        ):
            at.error(
                f"no gradient flows through the derived scalar '{user.name}'", "compute that in the body"
            )
        found.setdefault(name, at.node.span)
    outputs = [arg.name for arg in signature.arrays if arg.is_output and is_float(arg)]
    if not outputs:
        context.key_error("gradients", "no output is a float, so nothing can be differentiated")
    if model.backward:
        return found
    if implementations and not any(one.body.formula for one in implementations):
        hint = "write the backward kernel too, and name it under `backward`"
        context.key_error(
            "gradients", "only `compute`, `elementwise` and `reduce` can be differentiated", hint
        )
    taken = {*args, *signature.sizes, *model.specialize, *model.params, *model.defines}
    for name in (GRADIENT_PREFIX + one for one in dict.fromkeys([*found, *outputs])):
        if name in taken:
            context.key_error(
                "gradients", f"the backward kernel needs the name '{name}'", "rename what has it"
            )
    return found


def _dtypes(kernel: KernelSpec, arg: Argument) -> set[str]:
    cases = (
        dict(zip(one.dtypes, case, strict=True))
        for one in kernel.implementations
        for case in product(*one.dtypes.values())
    )
    return {arg.typed(with_accumulator(one)).dtype for one in cases}


def _must_match(arg: Argument, other: Argument) -> bool:
    """The frameworks convert scalars, and the gradients that they are given."""
    return arg.is_array and other.is_array and arg.is_input


def _shapes_differ(arg: Argument, other: Argument) -> bool:
    """One axis may stand for all. Extents are compared only where both are in the same sizes."""
    if len(arg.shape) != len(other.shape):
        return len(arg.shape) != 1
    counts = [expr.parse(one.count) for one in (arg, other)]
    own, theirs = (set(expr.names(one)) for one in counts)
    sizes = {name: 840 * place for place, name in enumerate(sorted(own), 1)}
    with suppress(expr.ExprError):
        return own == theirs and evaluate(counts[0], sizes) != evaluate(counts[1], sizes)
    return False


def check_backward(forward: KernelSpec, kernels: dict[str, KernelSpec]) -> Iterator[Diagnostic]:
    name, span = forward.signature.backward, forward.spans["backward"]
    if name not in kernels or name == forward.name:
        others = [one for one in kernels if one != forward.name]
        hint = did_you_mean(name, others) or "it must be in the specs that are built with this one"
        yield Diagnostic(f"there is no other kernel named '{name}'", span, hint)
        return
    own, theirs = kernels[name].signature, forward.signature
    plain = {arg.name: arg for arg in (*theirs.arrays, *theirs.scalars)}
    gradients = {GRADIENT_PREFIX + name: arg for name, arg in plain.items()}
    taken = plain | {name: arg for name, arg in gradients.items() if arg.is_output}
    given = {name: arg for name, arg in gradients.items() if arg.role != "out"}
    for arg in (*own.arrays, *own.scalars):
        for verb, known in [("takes", taken)] * (arg.role != "out") + [("gives", given)] * arg.is_output:
            if arg.name not in known and not (arg.name in theirs.sizes and not arg.is_array):
                hint = did_you_mean(arg.name, known) or f"it may only {verb[:-1]} {', '.join(known)}"
                yield Diagnostic(f"'{name}' {verb} '{arg.name}', which '{forward.name}' lacks", span, hint)
        other = (gradients | plain).get(arg.name)
        if (
            other
            and _dtypes(kernels[name], arg).isdisjoint(_dtypes(forward, other))
            and _must_match(arg, other)
        ):
            own_dtypes, wanted_dtypes = (
                " or ".join(sorted(one)) for one in (_dtypes(kernels[name], arg), _dtypes(forward, other))
            )
            yield Diagnostic(
                f"'{arg.name}' is {own_dtypes} in '{name}', but '{other.name}' is {wanted_dtypes}", span
            )
        elif other and arg.is_array and other.is_array and _shapes_differ(arg, other):
            shapes = f"{arg.spelled_shape} in '{name}', but '{other.name}' is {other.spelled_shape}"
            yield Diagnostic(f"'{arg.name}' is {shapes}", span)
        elif other and arg.name in plain and arg.is_array != other.is_array:
            yield Diagnostic(f"'{arg.name}' is an array in only one of '{name}' and '{forward.name}'", span)
    if not any(arg.is_input and arg.name in taken and arg.name not in plain for arg in own.arrays):
        wanted = ", ".join(one for one in taken if one not in plain)
        yield Diagnostic(f"'{name}' takes no output's gradient", span, f"give it {wanted}")
    for wanted, at in forward.gradients.items():
        if not any(arg.is_output and arg.name == GRADIENT_PREFIX + wanted for arg in own.arrays):
            yield Diagnostic(f"'{name}' has no output '{GRADIENT_PREFIX}{wanted}'", at)
