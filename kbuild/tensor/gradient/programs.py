"""The programs of the kernels that `gradients` adds. What each takes and gives is read from its signature."""

from dataclasses import replace

from kbuild.core.signature import GRADIENT_PREFIX, Signature
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.gradient.activity import Activity, Source
from kbuild.tensor.gradient.backward import Backward
from kbuild.tensor.gradient.statements import Statements
from kbuild.tensor.program import Assign, Program, Tensor, fresh_name

SAVED_PREFIX = "saved_"


def statistics(statements: Statements, forward: Signature) -> dict[str, Assign]:
    """The forward pass's reductions, by the name of the array that each would be saved in."""
    taken = {*(arg.name for arg in forward.all_args), *forward.sizes, *forward.specialize}
    own = (one for one in statements.forward if one.value.kind == "reduce")
    return {fresh_name(SAVED_PREFIX + one.tensor.name, taken): one for one in own}


def source_of(forward: Program, name: str) -> Source:
    return forward.inputs.get(name, name)


def reaches_an_output(forward: Program, name: str) -> bool:
    """Whether floats lead from an argument to an output."""
    active = Activity(forward.assigns, [source_of(forward, name)]).sources
    return any(one in active and one.type.is_float for one in forward.outputs.values())


def derived_program(forward: Program, own: Arguments) -> Program:
    """The backward pass, or for a kernel that has a `backward`, the forward pass and its statistics."""
    theirs = own.formula.derived_from
    assert theirs is not None
    statements = Statements(forward)
    saved = {name: one for name, one in statistics(statements, theirs).items() if name in own.arrays}
    inputs = {name: forward.inputs.get(name, one) for name, one in own.inputs.items()}
    if own.signature.backward:
        outputs = forward.outputs | {name: one.tensor for name, one in saved.items()}
    else:
        outputs = _gradients(forward, own, statements)
        loaded = {one.tensor: inputs[name].read(*one.indices) for name, one in saved.items()}
        statements.assigns = [
            replace(one, value=loaded.get(one.tensor, one.value)) for one in statements.assigns
        ]
    program = Program(inputs, tuple(statements.assigns), outputs, forward.index_type)
    return replace(program, assigns=tuple(program.live))


def _gradients(forward: Program, own: Arguments, statements: Statements) -> dict[str, Tensor]:
    given = ((one, own.inputs.get(GRADIENT_PREFIX + name)) for name, one in forward.outputs.items())
    wanted = {
        name: source_of(forward, name.removeprefix(GRADIENT_PREFIX))
        for name, arg in own.arrays.items()
        if arg.is_output
    }
    backward = Backward(statements, list(wanted.values()), {output: seed for output, seed in given if seed})
    # The largest come first, so that a launch along the rows can take in the sums down the columns.
    in_order = sorted(wanted, key=lambda name: -len(own.tensors[name].shape))
    made = {name: backward.gradient(wanted[name], own.tensors[name]) for name in in_order}
    return {name: made[name] for name in wanted}
