"""`evict_inputs`, a hint to NVIDIA's L2 cache."""

import re

import numpy as np
import pytest
from support.declared import kernel
from support.native import toolchain
from support.portable import RUNNING, emit, variant

from kbuild import backends
from kbuild.backends.compiling import Options

ARGS = "n: i32; x: in f32[n]; y: inout f32[n]"
TEXT = """@kernel void k(const int n, const float *x, float *y) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) y[i] += 2 * x[i];
}"""


@pytest.mark.parametrize("backend", RUNNING)
@kernel(TEXT, ARGS, evict_inputs="last")
def test_the_hint_changes_no_result(compiled):
    x = np.arange(100, dtype=np.float32)
    result = compiled.run(n=x.size, x=x, y=x)
    np.testing.assert_array_equal(result["y"], 3 * x)


@pytest.mark.parametrize(
    ("arch", "when", "policies"),
    [("sm_90", "first", ["first"]), ("sm_80", "last", ["last"]), ("sm_90", None, []), ("sm_75", "last", [])],
)
def test_only_the_inputs_load_is_hinted_and_only_where_the_chip_can(arch, when, policies):
    unit = emit("cuda", TEXT, variant(ARGS, evict_inputs=when), arch=arch)
    ptx = backends.get("cuda").compiler().compile(toolchain("cuda"), [unit], Options(arch)).reports["ptx"]
    assert re.findall(r"L2::evict_(\w+)", ptx) == policies
    loads = re.findall(r"ld\.global\S*", ptx)
    assert len(loads) == 2
    assert sum("cache_hint" in load for load in loads) == len(policies)
