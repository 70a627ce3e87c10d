"""Reads the C compiler's stack and call graph reports."""

import re
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from kbuild.backends.compiling import Compiled
from kbuild.backends.cpu import host, macho
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.compilers import call_graph, elf, tools
from kbuild.backends.shared.compilers.limits import UNLIMITED, GroupLimits
from kbuild.core.errors import CompileError, Unavailable
from kbuild.core.info import FunctionInfo, Info

_STACK_LINE = re.compile(r"^.*:([^:\t]+)\t(\d+)\t(\S+)$", re.MULTILINE)
_NODE = re.compile(r'^node: \{ title: "(?:[^"]*:)?([^":]+)"(.*)$', re.MULTILINE)
_EDGE = re.compile(r'sourcename: "(?:[^"]*:)?([^":]+)" targetname: "(?:[^"]*:)?([^":]+)"')
_PARALLEL_REGION = "._omp_fn."


def inspect(compiled: Compiled, units: Sequence[Emitted], arch: str) -> dict[str, Info]:
    stacks = {
        name: None if kind == "dynamic" else int(size)
        for name, size, kind in _STACK_LINE.findall(compiled.reports.get(".su", ""))
    }
    calls = _calls(compiled.reports.get(".ci", ""))
    # The stack report leaves the number off a clone such as `f.constprop.0`.
    stacks |= {name: stacks.get(re.sub(r"\.\d+$", "", name)) for name in calls if name not in stacks}
    sizes = elf.function_sizes(compiled.binary) or macho.function_sizes(compiled.binary)
    infos = {}
    for unit in units:
        unit_calls = _with_parallel_regions(calls, unit.text)
        for entry in unit.entries:
            if entry.name in calls:
                functions = call_graph.describe(unit_calls, entry.name, stacks)
                code_bytes = sum(sizes.get(function.name, 0) for function in functions) or None
            else:
                functions = _without_graph(entry.name, entry.info, stacks)
                code_bytes = sum(sizes.values()) or None if len(units) == 1 else None
            infos[entry.name] = replace(entry.info, functions=functions, binary_bytes=code_bytes)
    return infos


def _calls(graph: str) -> dict[str, set[str]]:
    calls: dict[str, set[str]] = {name: set() for name, rest in _NODE.findall(graph) if "ellipse" not in rest}
    for caller, callee in _EDGE.findall(graph):
        calls.setdefault(caller, set()).add(call_graph.INDIRECT if callee == "__indirect_call" else callee)
    return calls


def _with_parallel_regions(calls: dict[str, set[str]], text: str) -> dict[str, set[str]]:
    """GCC moves each OpenMP region to a function that the runtime calls. Count it as its owner's callee."""
    owners = {name: name.partition(".")[0] for name in calls if _PARALLEL_REGION in name}
    joined = dict(calls)
    for caller, callees in calls.items():
        if any(callee.startswith("GOMP_parallel") for callee in callees):
            own = {region for region, owner in owners.items() if owner == caller.partition(".")[0]}
            # A region keeps the name of a function that was inlined into the caller.
            inlined = (region for region, owner in owners.items() if f"{owner}(" in text)
            joined[caller] = callees | ((own or set(inlined)) - {caller})
    return joined


def _without_graph(entry: str, info: Info, stacks: dict[str, int | None]) -> tuple[FunctionInfo, ...]:
    return tuple(
        replace(function, local_memory_bytes=stacks.get(function.name))
        for function in info.functions or (FunctionInfo(entry),)
    )


def check_limits(unit: Emitted, infos: Sequence[Info], arch: str) -> None:
    GroupLimits("a CPU", UNLIMITED, (), host.MAX_SHARED_BYTES).check(unit, infos)


def _listing(binary: bytes) -> str:
    """GNU's objdump reads only the host's own code, and LLVM's any."""
    for objdump in filter(None, map(shutil.which, ("objdump", "llvm-objdump"))):
        with suppress(CompileError):
            return tools.run_on(binary, ".so", objdump, "-d", "--no-show-raw-insn")
    raise Unavailable(
        "there is no objdump that reads this code; install binutils, or LLVM for another machine's"
    )


def disassemble(binary: bytes, entry: str) -> str:
    listing = _listing(binary)
    if binary.startswith(macho.MAGIC):
        listing = listing.replace("<_", "<")  # C's names have an underscore in front
    bodies = {match[1]: match[0] for match in re.finditer(r"^\w+ <(.+)>:\n(?:.+\n)*", listing, re.MULTILINE)}
    # Following every reference, and not only calls, finds the OpenMP regions too.
    references = {name: re.findall(r"<([^<>+@]+)>", body) for name, body in bodies.items()}
    return "\n".join(bodies[name] for name in call_graph.reachable(references, entry) if name in bodies)
