"""`kbuild info`: one record for each entry point and target."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from kbuild.core.info import Info
from kbuild.core.manifest import EntryPoint, Status, Variant
from kbuild.report import text


@dataclass(frozen=True)
class EntryRecord:
    kernel: str
    target: str
    entrypoint_name: str
    debug_name: str
    status: Status
    reason: str | None
    source: str | None
    binary: str | None
    info: Info

    def matches(self, pattern: str) -> bool:
        """A kernel's name, a glob, or the start of an entry point's name up to a '_'."""
        return fnmatchcase(self.kernel, pattern) or any(
            fnmatchcase(self.entrypoint_name, pattern + end) for end in ("", "_*")
        )


def entry_records(kernel: str, variants: Sequence[Variant]) -> Iterator[EntryRecord]:
    for one in variants:
        for entry in one.entry_points or (EntryPoint(one.entrypoint_name),):
            yield EntryRecord(
                kernel,
                one.target,
                entry.name,
                one.debug_name,
                one.status,
                one.reason,
                one.source,
                one.binary,
                entry.info,
            )


def overview(records: Sequence[EntryRecord]) -> str:
    header = [
        "entry point",
        "target",
        "status",
        ">registers",
        ">spill bytes",
        ">shared bytes",
        ">local bytes",
        ">occupancy",
    ]
    rows = []
    for record in records:
        info = record.info
        local_bytes = info.functions[0].local_memory_bytes if info.functions else None
        figures = [
            info.registers,
            info.spill_bytes,
            info.shared_memory.total_bytes,
            local_bytes,
            text.percent(info.occupancy),
        ]
        rows.append([record.entrypoint_name, record.target, record.status, *figures])
    return text.table(header, rows)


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
        ("shared bytes", info.shared_memory.total_bytes),
    ]
    for one in info.shared_memory.allocations:
        shape = f"{one.element_type}[{one.count}], " if one.element_type and one.count is not None else ""
        facts.append(("shared", f"{one.name}: {shape}{one.bytes} bytes"))
    for function in info.functions:
        local_bytes = text.UNKNOWN if function.local_memory_bytes is None else function.local_memory_bytes
        depth = text.UNKNOWN if function.max_call_depth is None else function.max_call_depth
        recursive = ", recursive" if function.recursive else ""
        facts.append(
            (
                "function",
                f"{function.name}: {local_bytes} local bytes, call depth {depth}{recursive}",
            )
        )
    lines = [f"  {name:<18}{value}" for name, value in facts if value is not None]
    return "\n".join([text.bold(f"{record.entrypoint_name} on {record.target}"), *lines])
