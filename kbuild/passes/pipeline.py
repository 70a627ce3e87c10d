"""The passes, in order. Each takes a procedure and returns another, and changes nothing that it was given."""

from collections.abc import Callable
from typing import NamedTuple

from kbuild import ir
from kbuild.core.instance import Instance
from kbuild.ir.program import Machine, Program
from kbuild.ir.verify import verify
from kbuild.passes.arithmetic import define_arithmetic
from kbuild.passes.axes import assign_axes
from kbuild.passes.barriers import place_barriers
from kbuild.passes.context import Run, each_group, each_launch
from kbuild.passes.fission import split_at_barriers
from kbuild.passes.grid import form_grid, place_grid
from kbuild.passes.group_size import bound_loops, size_group
from kbuild.passes.half_vectors import convert_half_vectors
from kbuild.passes.interchange import interchange_loops
from kbuild.passes.link import link
from kbuild.passes.outline import outline_launches
from kbuild.passes.privatise import privatise
from kbuild.passes.serialise import mark_simd_loops, serialise
from kbuild.passes.sharing import resolve_sharing
from kbuild.passes.threads import map_to_threads, strip_mine
from kbuild.passes.uniformity import prove_uniform
from kbuild.passes.unrolling import unroll_loops
from kbuild.passes.vectors import require_alignment, split_vectors

Observer = Callable[[str, ir.Procedure], None]


class Pass(NamedTuple):
    """It has the name of its function, whose docstring is its contract."""

    run: Run
    applies: Callable[[Machine], bool] = lambda machine: True
    removes: tuple[str, ...] = ()
    """Those of `verify.FORMS` that the IR no longer has from here on."""

    @property
    def name(self) -> str:
        return self.run.__name__


def _is_threaded(machine: Machine) -> bool:
    return not machine.serial


def _vectorises(machine: Machine) -> bool:
    return machine.serial and machine.vectorise


_GROUP_LEVEL = ("exclusive variable", "shared declaration", "reduction")
PASSES = (
    Pass(privatise),
    Pass(outline_launches, removes=("loop nest in host code",)),
    Pass(each_group(bound_loops)),
    Pass(each_group(form_grid)),
    Pass(each_group(assign_axes), removes=("@outer loop",)),
    Pass(each_group(split_at_barriers)),
    Pass(each_group(resolve_sharing), _is_threaded),
    Pass(each_group(place_barriers), _is_threaded),
    Pass(each_group(size_group)),
    Pass(each_group(interchange_loops), _vectorises),
    Pass(each_group(mark_simd_loops), _vectorises),
    Pass(each_group(serialise), lambda machine: machine.serial, (*_GROUP_LEVEL, "barrier")),
    Pass(each_group(strip_mine), _is_threaded, ("barrier in a parallel loop",)),
    Pass(each_group(map_to_threads), _is_threaded, (*_GROUP_LEVEL, "@inner loop")),
    Pass(each_launch(prove_uniform), lambda machine: machine.proves_uniformity),
    Pass(define_arithmetic),
    Pass(each_launch(place_grid), removes=("launch without a grid",)),
    Pass(require_alignment),
    Pass(each_launch(unroll_loops), lambda machine: not machine.unrolls),
    Pass(each_launch(convert_half_vectors), lambda machine: machine.f16_lanes > 0),
    Pass(each_launch(split_vectors)),
)


def lower(
    procedure: ir.Procedure, instance: Instance, machine: Machine, after: Observer | None = None
) -> Program:
    """Raises SourceError for what would not give the result of the loops run in order.

    `after` is given "input" and the procedure, and then the name and result of each pass that applies.
    """
    if after:
        after("input", procedure)
    for step in PASSES:
        if step.applies(machine):
            procedure = step.run(procedure, instance, machine)
            if after:
                after(step.name, procedure)
    return link(procedure, instance, machine)


def verifier() -> Observer:
    """An `after` for one call of `lower`. It raises InvalidIR at the first pass that leaves bad IR."""
    removed: list[str] = []

    def check(name: str, procedure: ir.Procedure) -> None:
        removed.extend(form for step in PASSES if step.name == name for form in step.removes)
        verify(procedure, removed, f"after {name}")

    return check
