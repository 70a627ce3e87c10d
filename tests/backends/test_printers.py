"""What the printers refuse, and what each backend says of its archs."""

from dataclasses import dataclass

import pytest
from support.portable import variant

from kbuild import backends, ir
from kbuild.core.errors import Span
from kbuild.core.plan import Plan
from kbuild.ir import build
from kbuild.ir.program import Entry, Program

SPAN = Span("k.okl", 1, 1)


@dataclass
class Unheard:
    span: Span = SPAN


def emit(backend, stmt):
    entry = Entry("k", [stmt], SPAN, groups=build.ONE)
    return backends.get(backend).portable().emit(Program((entry,), Plan((), ()), ()), variant("n: i32"), "")


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_a_statement_that_a_printer_does_not_know_raises_and_does_not_vanish(backend):
    known = ir.Declare(ir.Var("kept", ir.I32), build.ONE, SPAN)
    assert "kept = 1" in emit(backend, known).text
    with pytest.raises(AssertionError, match="Unheard"):
        emit(backend, Unheard())


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_a_reduction_that_was_not_lowered_is_not_taken_for_a_barrier(backend):
    with pytest.raises(AssertionError, match="lowering left a Reduce"):
        emit(backend, ir.Reduce(SPAN))


@pytest.mark.parametrize(
    ("target", "field", "value"),
    [
        ("cpu:x86-64-v2", "simd_bytes", 16),
        ("cpu:x86-64-v3", "simd_bytes", 32),
        ("cpu:x86-64-v4", "simd_bytes", 64),
        ("cpu:aarch64", "simd_bytes", 16),
        ("cuda:sm_75", "paired_floats", ()),
        ("cuda:compute_86", "paired_floats", (ir.F16, ir.BF16)),
        ("cuda:sm_90a", "max_threads", 1024),
        ("cuda:sm_90a", "shared_bytes", 48 << 10),
        ("hip:gfx942", "shared_bytes", 64 << 10),
        ("hip:gfx950", "shared_bytes", 160 << 10),
        ("metal:", "shared_bytes", 32 << 10),
        ("wgpu:", "max_threads", 256),
    ],
)
def test_a_machine_has_its_archs_features(target, field, value):
    backend, _, arch = target.partition(":")
    assert getattr(backends.get(backend).portable().machine(arch), field) == value
