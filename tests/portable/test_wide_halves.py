"""f16 vectors on a CPU with F16C give what they give without it."""

import numpy as np
import pytest
from support.native import local_arch
from support.portable import compile_units, variant

from kbuild.backends.cpu import emit_portable
from kbuild.core.sources import Sources
from kbuild.graph.portable import compile_kernel

ARGS = "n: i32; x: in f16[n]; y: out f16[n]"
LANES = "for (int k = 0; k < VEC; ++k)"


@pytest.mark.parametrize("width", [8, 16])
@pytest.mark.parametrize(
    ("statements", "reference", "instructions"),
    [
        (f"{LANES} b[k] = a[k] * 1.7f;", lambda x: x * np.float32(1.7), {"vcvtph2ps", "vcvtps2ph"}),
        (
            f"{LANES} b[k] = a[k] * 1.7f; {LANES} b[k] = b[k] * 1.7f;",
            lambda x: (x * np.float32(1.7)).astype(np.float16).astype(np.float32) * np.float32(1.7),
            {"vcvtph2ps"},
        ),
        (f"{LANES} b[k] = a[k];", lambda x: x, set()),
    ],
)
def test_every_f16_is_converted_and_rounded_as_numpy_does(width, statements, reference, instructions):
    arch = local_arch("cpu")
    if not emit_portable.machine(arch).f16_lanes:
        pytest.skip("this CPU has no F16C")
    text = f"""@kernel void k(const int n, const half *x, half *y) {{
      for (int i = 0; i < n; i += VEC; @tile(64, @outer, @inner)) {{
        vec<half, VEC> a = vload<VEC>(x + i), b;
        {statements}
        vstore(y + i, b);
      }}
    }}"""
    instance = variant(ARGS, constants={"VEC": width})
    program = compile_kernel("k.okl", text, "k", instance, emit_portable.machine(arch), Sources())
    unit = emit_portable.emit(program, instance, arch)
    assert {name for name in ("vcvtph2ps", "vcvtps2ph") if name in unit.text} == instructions
    x = np.arange(2**16, dtype=np.uint16).view(np.float16)
    with np.errstate(all="ignore"):
        wanted = reference(x.astype(np.float32)).astype(np.float16)
    np.testing.assert_array_equal(compile_units("cpu", [unit])[0].run(n=x.size, x=x, y=x)["y"], wanted)
