"""The portable compiler from end to end."""

from dataclasses import replace

from kbuild.core.instance import Instance
from kbuild.core.sources import Sources
from kbuild.ir.program import Machine, Program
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
    return lower(kernel, instance, machine, after)
