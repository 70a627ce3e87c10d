"""What the compiler made of a program under one schedule, and what stood in its way."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from kbuild.core.records import frozen
from kbuild.ir.program import Machine
from kbuild.tensor import graph, polynomial
from kbuild.tensor.contractions.reading import contraction_of
from kbuild.tensor.fusion.stages import Kind, Stage
from kbuild.tensor.graph import Node
from kbuild.tensor.schedules import online
from kbuild.tensor.schedules.lowering import Launch, Lowered

Obstacle = Literal[
    "atomic",
    "gathered",
    "scattered",
    "strided",
    "irregular",
    "broadcast",
    "per_row",
    "sequential",
    "guarded",
    "unaligned",
    "dtype",
    "schedule",
]
_WHEN_STORED: dict[Obstacle | None, Obstacle] = {"gathered": "scattered", "broadcast": "per_row"}


@frozen
class ArrayUse:
    name: str
    vector: int | None
    """The most elements that it is accessed at once. None where the backend's compiler vectorises loops."""
    obstacles: tuple[Obstacle, ...]
    """What keeps some of its accesses from whole vectors."""


@frozen
class LaunchAccount:
    kind: Kind
    writes: tuple[str, ...]
    reductions: tuple[str, ...]
    """Each one's operation, in order. Scans count too."""
    threads: tuple[int, ...] | None
    """None where one thread runs a whole group."""
    knobs: dict[str, int]
    arrays: tuple[ArrayUse, ...]


@frozen
class Stored:
    name: str
    dtype: str
    count: str
    reason: str


@frozen
class Account:
    fused: tuple[str, ...]
    """The temporaries that are never stored."""
    stored: tuple[Stored, ...]
    online: tuple[str, ...]
    """The sums that share a pass with their maximum, by the rule of online softmax."""
    launches: tuple[LaunchAccount, ...]
    preconditions: tuple[str, ...]


def account_of(lowered: Lowered, machine: Machine) -> Account:
    plan = lowered.plan
    return Account(
        fused=plan.inlined,
        stored=tuple(
            Stored(one.name, one.type.name, graph.spell(one.count), one.reason) for one in plan.scratch
        ),
        online=tuple(dict.fromkeys(one.data.name for one in _online(lowered, machine))),
        launches=tuple(_launch(one, machine) for one in lowered.launches),
        preconditions=lowered.preconditions,
    )


def _online(lowered: Lowered, machine: Machine) -> Iterator[Node]:
    """The pieces of a split row are rescaled as they merge. A team rescales unless it keeps the row."""
    scratch = {one.name for one in lowered.plan.scratch}
    for stage in (one for one in lowered.plan.stages if one.is_contraction):
        own = contraction_of(stage, machine.index_type)
        if own and own.softmax:
            yield from (one.result for one in own.softmax.totals if one.is_rescaled)
            yield from [own.products[0].result] * own.softmax.is_rescaled
    found = (one for stage in lowered.plan.stages for one in online.find(stage.reductions))
    yield from (one for one in found if f"{one.data.name}_partials" in scratch)
    for launch in lowered.launches:
        stage, is_kept = launch.stage, launch.stage.kind == "row" and launch.schedule.keep
        if not machine.serial and stage.kind in ("row", "column", "scan") and not is_kept:
            yield from online.find(stage.reductions)


def _launch(launch: Launch, machine: Machine) -> LaunchAccount:
    stage, found = launch.stage, dict[str, set[Obstacle | None]]()
    for load in graph.find("load", *stage.nodes):
        found.setdefault(load.data, set()).add(_of_access(launch, machine, load))
    for store in stage.stores:
        element = graph.node("load", store.value.type, [store.condition, store.offset], store.buffer)
        obstacle = "atomic" if store.is_atomic else _of_access(launch, machine, element)
        found.setdefault(store.buffer, set()).add(_WHEN_STORED.get(obstacle, obstacle))
    for own in found.values():
        if None in own:  # beside a sweep of the array, one more element costs nothing
            own -= {"broadcast", "per_row"}
    return LaunchAccount(
        kind=stage.kind,
        writes=tuple(dict.fromkeys(store.buffer for store in stage.stores)),
        reductions=tuple(one.data.op for one in graph.find("reduce scan", *stage.nodes)),
        threads=None if machine.serial else launch.schedule.threads,
        knobs=(launch.schedule if stage.kind == "transpose" else replace(launch.schedule, tile=0)).knobs,
        arrays=tuple(
            ArrayUse(
                name,
                None if machine.serial else launch.vectors.get(name, 1),
                tuple(sorted(filter(None, obstacles))),
            )
            for name, obstacles in found.items()
        ),
    )


def _lanes(stage: Stage) -> set[Node]:
    """The indices along which neighbouring lanes of a vector lie."""
    if stage.kind in ("row", "scan"):
        return {one.index for one in (*stage.inner[-1:], *(each.ranges[-1] for each in stage.reductions))}
    return {one.index for one in stage.outer[-1:]}


def _of_access(launch: Launch, machine: Machine, element: Node) -> Obstacle | None:
    return _of_offset(launch, machine, element.args[1]) or _of_consecutive(launch, machine, element)


def _of_offset(launch: Launch, machine: Machine, offset: Node) -> Obstacle | None:
    """None if neighbouring lanes have neighbouring elements."""
    stage, lanes = launch.stage, _lanes(launch.stage)
    if stage.is_contraction:  # a tile is filled along whichever axis memory has
        return None
    is_turned = launch.schedule.tile and (launch.schedule.vector > 1 or not machine.serial)
    if stage.kind == "transpose" and stage.transposed and is_turned:
        across, loads = stage.transposed
        lanes = {across.index} if offset in (load.args[1] for load in loads) else lanes
    if not (along := lanes & offset.free):
        if offset.free <= {one.index for one in stage.outer}:
            return "per_row" if stage.kind in ("row", "scan") else "broadcast"
        return "sequential" if stage.kind == "map" else "broadcast"
    if any(along & load.free for load in graph.find("load", offset)):
        return "gathered"
    if all(polynomial.stride(offset, index) == 1 for index in along):
        return "sequential" if machine.serial and stage.scans else None
    is_linear = all(polynomial.split(polynomial.of(offset), index) for index in along)
    return "strided" if is_linear else "irregular"


def _of_consecutive(launch: Launch, machine: Machine, element: Node) -> Obstacle | None:
    widest = max((one.lanes for one in machine.vectors if one.element == element.type), default=1)
    if machine.serial or launch.vectors.get(element.data, 1) >= max(2, min(widest, launch.schedule.vector)):
        return None
    if launch.schedule.vector == 1:
        return "schedule"
    if widest == 1:
        return "dtype"
    return "guarded" if _lanes(launch.stage) & element.args[0].free else "unaligned"
