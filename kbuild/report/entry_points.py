"""`kbuild info`: one record for each entry point and target."""

import textwrap
from collections.abc import Sequence

from kbuild.driver.inspecting import EntryRecord, Stage
from kbuild.report import text


def overview(records: Sequence[EntryRecord]) -> str:
    rows = []
    for record in records:
        info, names = record.info, [record.entrypoint_name, record.target, record.status]
        used = [info.registers, info.spill_bytes, info.shared_bytes, info.local_memory_bytes]
        rows.append([*names, *used, text.percent(info.occupancy)])
    figures = [">registers", ">spill bytes", ">shared bytes", ">local bytes", ">occupancy"]
    return text.table(["entry point", "target", "status", *figures], rows)


def details(record: EntryRecord) -> str:
    info = record.info
    limiter = f", limited by {info.occupancy_limiter}" if info.occupancy_limiter else ""
    facts = [
        ("debug name", record.debug_name),
        ("status", record.status),
        ("reason", record.reason and textwrap.indent(record.reason, " " * 20).lstrip()),
        ("source", record.source),
        ("binary", record.binary),
        ("code bytes", info.binary_bytes),
        ("registers", info.registers),
        ("spill bytes", info.spill_bytes),
        ("occupancy", info.occupancy and f"{text.percent(info.occupancy)}{limiter}"),
        ("best group size", info.min_group_size),
        ("groups to fill", info.min_grid_size),
        ("shared bytes", info.shared_bytes),
    ]
    for one in info.shared_memory.allocations:
        shape = f"{one.element_type}[{one.count}], " if one.element_type and one.count is not None else ""
        facts.append(("shared", f"{one.name}: {shape}{one.bytes} bytes"))
    for function in info.functions:
        local_bytes = text.UNKNOWN if function.local_memory_bytes is None else function.local_memory_bytes
        depth = text.UNKNOWN if function.max_call_depth is None else function.max_call_depth
        recursive = ", recursive" if function.recursive else ""
        facts.append(
            ("function", f"{function.name}: {local_bytes} local bytes, call depth {depth}{recursive}")
        )
    lines = [f"  {name:<18}{value}" for name, value in facts if value is not None]
    return "\n".join([text.bold(f"{record.entrypoint_name} on {record.target}"), *lines])


def stages(record: EntryRecord, found: Sequence[Stage] | None) -> str:
    """The same for all entry points of a variant."""
    heading = f"// {record.debug_name} on {record.target}"
    if found is None:
        return f"{heading} is native source, which has no IR\n"
    parts = [
        f"// after {one.name}\n{one.text.rstrip()}\n" if one.text else f"// {one.name} changed nothing"
        for one in found
    ]
    if record.reason and not record.source:
        parts.append(textwrap.indent(f"{record.status}: {record.reason}", "// "))
    return "\n".join([text.bold(heading), *parts]).rstrip() + "\n"
