"""The portable compiler from end to end."""

from dataclasses import replace

from kbuild.core.instance import Instance
from kbuild.core.sources import Sources
from kbuild.ir import Atomic, walk
from kbuild.ir.program import Entry, Machine, Program
from kbuild.okl import translate
from kbuild.passes import Observer, lower


def compile_kernel(
    path: str,
    text: str,
    entry: str,
    instance: Instance,
    machine: Machine,
    sources: Sources,
    *,
    plain: bool = False,
    after: Observer | None = None,
) -> Program:
    """Compiles the @kernel `entry` in `text`, which was read from `path`. Raises SourceError or Unsupported.

    `plain` gives the oracle that other variants are checked against: on a serial machine, its @inner loops
    run in order and its maths is the C library's. `after` is given each pass's name and result.
    """
    if plain:
        machine = replace(machine, emulated=frozenset(), vectorise=False)
    kernel = translate(path, text, entry, instance, machine, sources)
    program = lower(kernel, instance, machine, after)
    return replace(program, entries=tuple(map(_repeatable, program.entries))) if plain else program


def _repeatable(entry: Entry) -> Entry:
    """Atomics on several cores round differently in each run, and an oracle's own noise excuses errors."""
    bodies = [entry.body, *(function.body for function in walk.functions(entry.body))]
    return replace(entry, is_ordered=any(walk.contains(body, Atomic) for body in bodies))
