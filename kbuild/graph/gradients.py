"""The kernels that `gradients` adds. They are ordinary ones, whose formulas say what they are derived from.

`NAME_backward` computes again what it needs of the forward pass. Where that costs a pass over memory,
autograd uses `NAME_saving`, which also gives those reductions, and `NAME_saving_backward`, which takes them.
"""

from collections.abc import Iterator, Sequence
from contextlib import chdir, suppress
from dataclasses import replace

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Diagnostic, SourceError, SpecError, Unsupported
from kbuild.core.hardware import Target
from kbuild.core.signature import GRADIENT_PREFIX, Argument, Role, Signature
from kbuild.graph import declarative
from kbuild.graph.declarative import Reading
from kbuild.spec.kernel import INNER_NAMES, Budget, Implementation, KernelSpec
from kbuild.tensor import graph, polynomial
from kbuild.tensor.gradient import programs
from kbuild.tensor.gradient.statements import Statements
from kbuild.tensor.program import Tensor
from kbuild.tensor.schedules import lowering
from kbuild.tensor.schedules.tiles import choices as tilings


def with_derived_kernels(kernel: KernelSpec) -> list[KernelSpec]:
    """A mistake in the body is left for the check of bodies."""
    kernel = replace(kernel, signature=replace(kernel.signature, backward=f"{kernel.name}_backward"))
    plain = replace(kernel, implementations=tuple(_implementations(kernel)), max_variants=None, gradients={})
    backward = _backward(plain, kernel, kernel.signature, [])
    with suppress(SourceError, Unsupported), chdir(kernel.root):
        if forwards := declarative.readings(plain):
            _check_reached(kernel, forwards)
            backward = _with_unread_optional(backward)
            if all(one.is_automatic for one in kernel.implementations) and (
                pair := _saving(plain, kernel, backward)
            ):
                return [
                    replace(kernel, signature=replace(kernel.signature, saving=pair[0].name)),
                    backward,
                    *pair,
                ]
    return [kernel, backward]


def _implementations(kernel: KernelSpec) -> Iterator[Implementation]:
    """The first declarative body of each choice of float dtypes, untuned, wherever the kernel is built."""
    every, seen = kernel.implementations, list[dict[str, tuple[str, ...]]]()
    targets = (
        ()
        if not all(one.targets for one in every)
        else tuple(dict.fromkeys(t for one in every for t in one.targets))
    )
    named = {Target.parse(target).backend for one in every for target in one.targets}
    general = [set(one.excluded) for one in every if not one.targets]
    excluded = tuple(sorted(set.intersection(*general) - named)) if general else ()
    floats = {
        "T" if arg.dtype == "ACC" else arg.dtype
        for arg in kernel.signature.args
        if arg.is_output or arg.name in kernel.gradients
    }
    for own in every:
        if not own.body.formula:
            continue
        dtypes = {
            name: tuple(one for one in choices if DTYPES[one].is_float or name not in floats) or choices
            for name, choices in own.dtypes.items()
        }
        if not any(_covers(earlier, dtypes) for earlier in seen):
            seen.append(dtypes)
            tuned = {"VEC", *INNER_NAMES, *own.params}
            yield Implementation(
                body=replace(own.body, knobs=(), budget=Budget(), evict_inputs=None),
                name=None,
                targets=targets,
                excluded=excluded,
                dtypes=dtypes,
                vector_sizes=None,
                max_inner_dims=None,
                params={
                    name: values[:1] for name, values in own.params.items() if name not in own.body.knobs
                },
                constraints=tuple(
                    one for one in own.constraints if tuned.isdisjoint(expr.names(expr.parse(one)))
                ),
                max_variants=None,
            )


def _covers(earlier: dict[str, tuple[str, ...]], dtypes: dict[str, tuple[str, ...]]) -> bool:
    return all(set(own) <= set(earlier[name]) for name, own in dtypes.items())


def _derived(plain: KernelSpec, signature: Signature) -> KernelSpec:
    def derived(own: Implementation) -> Implementation:
        assert own.body.formula is not None
        return replace(
            own, body=replace(own.body, formula=replace(own.body.formula, derived_from=plain.signature))
        )

    testing = plain.testing
    if not any(one.body.fast_math for one in plain.implementations):
        testing = replace(testing, rtol=None, atol=None)
    return replace(
        plain,
        signature=signature,
        implementations=tuple(map(derived, plain.implementations)),
        testing=replace(testing, reference=None, flops=None, bytes=None),
    )


def _backward(
    plain: KernelSpec, kernel: KernelSpec, forward: Signature, saved: Sequence[Argument]
) -> KernelSpec:
    """The gradient of an `inout` array is `inout` too, since one name stands for both of its values."""

    def gradient(arg: Argument, role: Role) -> Argument:
        is_both = arg.role == "inout" and arg.name in kernel.gradients
        own: Role = "inout" if is_both else role
        return Argument(GRADIENT_PREFIX + arg.name, own, arg.dtype, arg.shape, leading_axes=arg.leading_axes)

    def is_float(arg: Argument) -> bool:
        name = "T" if arg.dtype == "ACC" else arg.dtype
        return any(
            DTYPES[one].is_float for own in plain.implementations for one in own.dtypes.get(name, [name])
        )

    args = {arg.name: arg for arg in plain.signature.args if arg.role != "scratch"}
    inputs = [
        replace(arg, role="in", is_constant=False) if arg.is_input else arg
        for arg in args.values()
        if arg.role != "out"
    ]
    seeds = [gradient(arg, "in") for arg in args.values() if arg.is_output and is_float(arg)]
    results = [gradient(args[name], "out") for name in kernel.gradients]
    own = (
        *inputs,
        *(replace(arg, role="in") for arg in saved),
        *(one for one in seeds if one not in results),
        *results,
    )
    signature = Signature(
        forward.backward,
        own,
        forward.sizes,
        forward.specialize,
        derived=forward.derived,
        takes_views=forward.takes_views,
    )
    backward = _derived(plain, signature)
    return replace(backward, testing=replace(backward.testing, forwards={forward.name: ""}))


def _check_reached(kernel: KernelSpec, forwards: Sequence[Reading]) -> None:
    for name, span in kernel.gradients.items():
        if not any(programs.reaches_an_output(one.program, name) for one in forwards):
            hint = "comparisons, subscripts and conversions to integers have no slope"
            raise SpecError(Diagnostic(f"no float output varies smoothly with '{name}'", span, hint))


def _read(kernel: KernelSpec) -> set[str]:
    """The inputs that it reads in some case."""
    found = set()
    for program, _ in declarative.readings(kernel):
        tensors = {one.data for one in graph.find("read", *program.nodes)} | {
            one.previous for one in program.assigns
        }
        found |= {name for name, tensor in program.inputs.items() if tensor in tensors}
    return found


def _with_unread_optional(backward: KernelSpec) -> KernelSpec:
    """Autograd need not keep an input that is never read, if another array has its axes and its dtype."""
    signature, read = backward.signature, _read(backward)
    known = [arg for arg in signature.arrays if arg.name in read and not arg.is_optional]

    def is_spare(arg: Argument) -> bool:
        is_told = any((one.shape, one.dtype) == (arg.shape, arg.dtype) for one in known)
        return (
            arg.role == "in" and arg.name not in read and is_told and not arg.name.startswith(GRADIENT_PREFIX)
        )

    args = tuple(replace(arg, is_optional=True) if is_spare(arg) else arg for arg in signature.args)
    moved = (
        f"{arg.count} * sizeof({arg.dtype})"
        for arg in signature.arrays
        for _ in range((arg.name in read) + arg.is_output)
    )
    testing = replace(
        backward.testing, bytes=None if signature.optional else " + ".join(f"({one})" for one in moved)
    )
    return replace(backward, signature=replace(signature, args=args), testing=testing)


def _saving(plain: KernelSpec, kernel: KernelSpec, backward: KernelSpec) -> list[KernelSpec]:
    """The two kernels that hand the reductions over, or none if that saves no pass."""
    readings = declarative.readings(plain)
    main = lowering.main_contraction(readings[0].program, plain.signature, readings[0].case)
    if main and tilings.has_softmax(main, readings[0].program.index_type):
        return []  # its scores would be among what is saved
    by_case = [dict(_savable(plain.signature, one)) for one in readings]
    choices = {
        name: [one for one in own if all(one in other.get(name, ()) for other in by_case)]
        for name, own in by_case[0].items()
    }
    saved = [own[0] for own in choices.values() if own]
    name = f"{kernel.name}_saving"
    signature = replace(
        plain.signature, name=name, backward=f"{name}_backward", in_place=False, parameters=()
    )
    if not saved or any(arg.role == "inout" for arg in signature.args):
        return []
    read = _read(_backward(plain, kernel, signature, saved))
    saved = [arg for arg in saved if arg.name in read]
    taking = _backward(plain, kernel, signature, saved)
    if _passes(taking) >= _passes(backward):
        return []
    return [
        _derived(plain, replace(signature, args=(*signature.args, *saved))),
        _with_unread_optional(taking),
    ]


def _savable(signature: Signature, forward: Reading) -> Iterator[tuple[str, list[Argument]]]:
    """The ways to declare each reduction whose axes are among one argument's, so that it is no larger."""
    program, types = forward.program, forward.case.types
    tensors = program.outputs | program.inputs
    for name, assign in programs.statistics(Statements(program), signature).items():
        own = assign.tensor
        for arg in (one for one in signature.arrays if not one.is_optional):
            if (axes := _axes_among(own, tensors[arg.name])) is not None:
                shape = tuple(arg.shape[axis] for axis in axes)
                dtypes = [*["ACC"] * (types.get("ACC") == own.type.name), own.type.name]
                leading = arg.leading_axes if axes[:1] == [0] else "none"
                yield name, [Argument(name, "out", dtype, shape, leading_axes=leading) for dtype in dtypes]
                break


def _axes_among(tensor: Tensor, other: Tensor) -> list[int] | None:
    axes: list[int] = []
    for extent in tensor.shape:
        own = (
            axis
            for axis, one in enumerate(other.shape)
            if axis not in axes and polynomial.are_equal(one, extent)
        )
        if (axis := next(own, None)) is None:
            return None
        axes.append(axis)
    return axes


def _passes(kernel: KernelSpec) -> int:
    """A launch that reduces counts twice."""
    first = declarative.readings(kernel)[0]
    stages = lowering.plan_for(first.program, kernel.signature, first.case, narrow=False).stages
    return sum(1 + bool(graph.find("reduce scan", *one.nodes)) for one in stages)
