"""One variant of portable source, compiled for the host with shadow memory, and what its runs find."""

import ctypes
from collections.abc import Mapping
from dataclasses import replace
from enum import IntEnum

from kbuild import backends, ir
from kbuild.backends.compiling import Options, Toolchain
from kbuild.backends.shared.devices import shared_library
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Span
from kbuild.core.instance import Instance
from kbuild.graph.emit import opening_steps
from kbuild.ir.program import Machine
from kbuild.sanitize.instrument import instrumented
from kbuild.sanitize.printer import ShadowPrinter, Site

# The runs are short, so compiling is most of the time.
_FLAGS = ("-O1", "-fno-openmp", "-fno-strict-aliasing", "-fwrapv", "-w")
_ARCH = backends.HOST.compiler().DEFAULT_ARCH


class _Fault(IntEnum):
    """As templates/sanitize/shadow.c numbers them."""

    STRAY, MISALIGNED, UNSET, RACE, NO_BARRIER = range(5)


class _Finding(ctypes.Structure):
    _fields_ = tuple(
        (name, ctypes.c_longlong) for name in ("kind", "site", "earlier_site", "loop", "element", "count")
    )


def host_machine(target: Machine) -> Machine:
    """The source has the types that it has on the target, and the C library's maths."""
    return Machine(target.index_type, target.narrow_literals, serial=True)


class Shadowed:
    def __init__(
        self, procedure: ir.Procedure, instance: Instance, machine: Machine, toolchain: Toolchain
    ) -> None:
        program, self._facts = instrumented(procedure, instance, machine)
        self._printer = printer = ShadowPrinter(program, instance, _ARCH, self._facts)
        emitted = printer.printed()
        emitted = replace(emitted, text="\n".join([*printer.tables(), emitted.text]))
        compiled = backends.HOST.compiler().compile(toolchain, [emitted], Options(_ARCH, _FLAGS))
        self.plan = replace(program.plan, steps=(*opening_steps(instance, ()), *program.plan.steps))
        self.module = shared_library.load(compiled.binary)
        self._taken = 0
        self._seen: set[object] = set()

    def bind(self, nbytes: Mapping[str, int]) -> None:
        """Before a run, gives the size of each argument and scratch array."""
        written = {param.name for param in self.plan.params if param.kind == "write"}
        for var, number in self._printer.arrays.items():
            if var.space == "global":
                count = ctypes.c_longlong(nbytes[var.name] // DTYPES[var.type.name].size_bytes)
                self.module.kb_bind(number, count, var.name in written)

    def new_findings(self, when: str) -> list[str]:
        """One for each array and pair of lines, however often and in whatever order they meet."""
        count = ctypes.c_int.in_dll(self.module, "kb_finding_count").value
        found, self._taken = (_Finding * count).in_dll(self.module, "kb_findings")[self._taken :], count
        texts = []
        for finding in found:
            site, earlier = self._printer.sites[finding.site], self._printer.sites[finding.earlier_site]
            key = finding.kind, site.var.name, frozenset((_line(site.span), _line(earlier.span)))
            if key not in self._seen:
                self._seen.add(key)
                texts.append(self._described(finding, site, earlier, when))
        return texts

    def _described(self, finding: _Finding, site: Site, earlier: Site, when: str) -> str:
        var = site.var
        # The copies of one element, for the iterations along some axes, are neighbours.
        copies = var.shape[-1] if var.axes else 1
        is_scalar = var.space != "global" and not var.table and len(var.shape) == bool(var.axes)
        element = var.name if is_scalar else f"{var.name}[{finding.element // copies}]"
        access = f"{_line(site.span)} {site.kind}s"
        pair = f"{_line(earlier.span)} {earlier.kind}s {element}, and {access} it"
        match finding.kind:
            case _Fault.STRAY:
                return f"out of bounds at {when}: {access} {element}, of {finding.count // copies} elements"
            case _Fault.MISALIGNED:
                return f"misaligned at {when}: {access} {site.lanes} elements at once from {element}"
            case _Fault.UNSET:
                return f"uninitialised shared memory at {when}: {access} {element}, which nothing has set"
            case _Fault.NO_BARRIER:
                return f"race at {when}: {pair} in another thread, with no barrier between them"
        kind, span = self._facts.loops[finding.loop]
        other = "group of the @outer nest" if kind == "outer" else "iteration of the @inner loop"
        return f"race at {when}: {pair} in another {other} on line {span.line}"


def _line(span: Span) -> str:
    return f"{span.file}:{span.line}"
