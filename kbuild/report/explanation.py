"""`kbuild explain`, as text."""

import textwrap
from collections.abc import Iterator

from kbuild.core.manifest import EntryPoint
from kbuild.driver.explaining import ExplainedVariant, Explanation, Win
from kbuild.probe.bottleneck import Limit
from kbuild.report import text
from kbuild.tensor.explanation import Account, ArrayUse, LaunchAccount, Obstacle

LABEL_WIDTH = 12

_KINDS = {
    "contraction": "a product in tiles",
    "map": "a map",
    "transpose": "a transpose",
    "column": "a reduction across memory",
    "row": "a reduction along rows",
    "scan": "a scan along rows",
}
_OBSTACLES: dict[Obstacle, str] = {
    "atomic": "updated atomically, since several points may meet at one element",
    "gathered": "gathered, through a subscript that is read from memory",
    "scattered": "scattered, through a subscript that is read from memory",
    "strided": "strided: neighbouring points are not neighbours in memory",
    "irregular": "its subscript is clamped, divided or otherwise not linear",
    "broadcast": "broadcast: neighbouring points read the same element",
    "per_row": "one element for each row",
    "sequential": "one thread goes through it in order",
    "guarded": "each element has a bounds check or a condition of its own",
    "unaligned": "its start is not known to be aligned to a vector",
    "dtype": "the backend has no vectors of its dtype",
    "schedule": "this schedule uses no vectors",
}
_LIMITS: dict[Limit, str] = {
    "launch": "launch overhead",
    "memory": "memory bandwidth",
    "arithmetic": "arithmetic",
    "spills": "register spills",
    "occupancy": "low occupancy",
    "groups": "too few groups to fill the device",
    "unknown": "nothing that kbuild measures: look at its accesses, and at maths that `flops` leaves out",
}

_Fact = tuple[str, str]


def explanation(found: Explanation) -> str:
    rebuilds = [
        ("rebuilt", f"on {one.target} at {one.time}: {'; '.join(cause.message for cause in one.causes)}")
        for one in found.rebuilds
    ]
    sections = [_section(found.kernel, [*rebuilds, *(("note", note) for note in found.notes)])]
    sections += [
        _section(f"{one.entrypoint_name} on {one.target}", list(_facts(one))) for one in found.variants
    ]
    return "\n\n".join(sections)


def _section(heading: str, facts: list[_Fact]) -> str:
    margin = " " * (LABEL_WIDTH + 2)
    lines = (f"  {label:<{LABEL_WIDTH}}{textwrap.indent(value, margin).lstrip()}" for label, value in facts)
    return "\n".join([text.bold(heading), *lines])


def _facts(variant: ExplainedVariant) -> Iterator[_Fact]:
    if variant.reason:
        yield variant.status, variant.reason.strip()
    for win in variant.wins:
        yield "wins", _win(win)
    if not (variant.wins or variant.reason):
        yield "wins", "at no workload" if variant.status == "ok" else "not known, since it was not timed"
    for entry in variant.entry_points:
        if used := _resources(entry):
            yield "uses", used + f" ({entry.name})" * (len(variant.entry_points) > 1)
    if variant.compiler:
        yield from _compiler(variant.compiler)


def _win(win: Win) -> str:
    found = win.bottleneck
    shares = {"memory": found.memory_share, "arithmetic": found.arithmetic_share}
    figures = [
        f"{text.percent(share)} of the {name} roof" for name, share in shares.items() if share is not None
    ]
    if found.launch_share is not None:
        figures.append(f"{text.percent(found.launch_share)} launch overhead")
    is_sure = found.limits[0] in ("launch", "memory", "arithmetic", "unknown")
    return (
        f"{text.assignments(win.workload) or 'its workload'} on {win.hardware}\n"
        f"{', '.join([f'{text.figure(win.median_us)} us', f'{text.figure(win.gb_per_s)} GB/s', *figures])}\n"
        f"{'limited' if is_sure else 'may be limited'} by {', '.join(_LIMITS[one] for one in found.limits)}"
    )


def _resources(entry: EntryPoint) -> str:
    info = entry.info
    counts = {"register": info.registers, "spill byte": info.spill_bytes, "shared byte": info.shared_bytes}
    parts = [text.count(count, noun) for noun, count in counts.items() if count is not None]
    if info.occupancy is not None:
        limiter = f", limited by {info.occupancy_limiter}" if info.occupancy_limiter else ""
        parts.append(f"{text.percent(info.occupancy)} occupancy{limiter}")
    return ", ".join(parts)


def _compiler(account: Account) -> Iterator[_Fact]:
    launches = "one launch" if len(account.launches) == 1 else f"{len(account.launches)} launches"
    yield "fused", f"into {launches}" + f", never storing {', '.join(account.fused)}" * bool(account.fused)
    for one in account.stored:
        yield "stored", f"{one.name}, {one.dtype}[{one.count}]: {one.reason}"
    if not account.stored:
        yield "stored", "nothing but the outputs"
    for name in account.online:
        yield "online", f"{name} is summed in the pass that finds its maximum, as in online softmax"
    for number, launch in enumerate(account.launches, 1):
        arrays = () if launch.kind == "contraction" else launch.arrays  # which come in tiles, or were packed
        yield f"launch {number}", "\n".join([_launch(launch), *map(_array, arrays)])
    if account.preconditions:
        yield "needs", ", ".join(account.preconditions)


def _launch(launch: LaunchAccount) -> str:
    reductions = f" ({', '.join(launch.reductions)})" if launch.reductions else ""
    if launch.kind == "contraction":
        reductions = ", of a softmax of another," * ("max" in launch.reductions)
    threads = [f"{' x '.join(map(str, launch.threads))} threads"] if launch.threads else []
    schedule = " ".join([*threads, text.assignments(launch.knobs)]).strip()
    return (
        f"{_KINDS[launch.kind]}{reductions} that writes {', '.join(launch.writes)}"
        + f"; {schedule}" * bool(schedule)
    )


def _array(use: ArrayUse) -> str:
    obstacles = "; ".join(_OBSTACLES[one] for one in use.obstacles)
    if use.vector and use.vector > 1:
        return f"{use.name}: vectorised, up to {use.vector} at once" + f"; in part, {obstacles}" * bool(
            obstacles
        )
    if obstacles:
        return f"{use.name}: {'' if use.vector is None else 'not vectorised; '}{obstacles}"
    return f"{use.name}: consecutive, in a loop for the backend's compiler to vectorise"
