"""Runs the schedules for matrix units on the CPU, through emulated/tiles.h. It checks their logic only."""

import json
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

from kbuild import backends
from kbuild.backends.hip.emit_portable import HipPrinter
from kbuild.core.hardware import Target
from kbuild.core.sources import Sources
from kbuild.graph import declarative, emit
from kbuild.passes import verifier
from kbuild.spec import variants
from support import emulation, formulas

TARGETS = {"wgmma": "cuda:sm_90a", "mma": "cuda:sm_80", "mfma": "hip:gfx942"}
# Few, so that each persists through several tiles.
GROUPS = 3


class Printer(HipPrinter):
    def tile_op(self, stmt):
        operands = [*map(json.dumps, stmt.form), *self.tile_operands(stmt)]
        self.line(f"tiles::{stmt.name}({', '.join(operands)});")

    def builtin(self, call, args):
        return "(int)(threadIdx.x / 32)" if call.name == "subgroup" else super().builtin(call, args)

    def prologue(self, entry):
        for var in entry.shared:
            self.line(f"alignas(1024) static {self._declarator(var)};")


def machine_of(unit):
    target = Target.parse(TARGETS[unit])
    real = backends.get(target.backend).portable().machine(target.arch)
    return replace(real, paired_floats=(), extras=frozenset(), saturating_casts=())


def emit_variants(kernel, unit, pick=list, *, for_views=False):
    """Those that run on the unit."""
    machine, body = machine_of(unit), kernel.implementations[0].body
    choices = variants.expand(kernel, [0], propose=declarative.proposer(kernel, machine))
    if for_views:
        choices = variants.for_views(kernel, choices, declarative.view_proposer(kernel, machine))
    level, emitter = max(one.level for one in machine.matrix_units), SimpleNamespace(emit=Printer.emit)
    emitter.machine, found = lambda arch: machine, {}
    with mock.patch.object(backends.Backend, "portable", lambda self: emitter):
        for choice in pick([one for one in choices if one.knobs.get("UNIT") == level]):
            knobs = choice.knobs | {"CLUSTER": 0, "BULK": GROUPS * ("BULK" in choice.knobs)}
            own = replace(choice, knobs=knobs)
            found[choice.name] = emit.emit(
                kernel.signature, body, own, Target("hip"), Sources(), after=verifier()
            )
    return found


def compile_variants(unit, units):
    flags = ["-O1", "-include", "tiles.h", *["-DCDNA"] * (unit == "mfma")]
    built = emulation.compile_units("hip", list(units.values()), flags)
    return {name: formulas.Loaded(one, None) for name, one in zip(units, built, strict=True)}
