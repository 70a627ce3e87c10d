"""Each vendor's spelling of the launch bound, as folded numbers."""

import numpy as np
import pytest
from support import portable
from support.declared import kernel

ARGS = "n: i32; y: inout i32[size]"
KERNEL = """@kernel void k(const int n, int *y) {
  @max_inner_dims(2 * 8, 1 << 2) for (int g = 0; g < 2; ++g; @outer)
    for (int r = 0; r < 3; ++r; @inner) for (int c = 0; c < n; ++c; @inner) y[(g * 3 + r) * n + c] += 1;
}"""


@pytest.mark.parametrize(
    ("backend", "bound"),
    [
        ("opencl", "__attribute__((reqd_work_group_size(16, 4, 1)))"),
        ("sycl", "[[sycl::reqd_work_group_size(1, 4, 16)]]"),
        ("hip", "__launch_bounds__(64)"),
        ("metal", "[[max_total_threads_per_threadgroup(64)]]"),
    ],
)
def test_the_stated_bound_is_written_in_the_backends_own_words(backend, bound):
    assert bound in portable.emit(backend, KERNEL, ARGS).text


@pytest.mark.parametrize("backend", portable.RUNNING)
@pytest.mark.parametrize("n", [1, 5, 16])
@kernel(KERNEL, ARGS)
def test_ranges_below_the_bound_run_each_iteration_once(compiled, n):
    y = compiled.run(n=n, size=200, y=np.zeros(200, np.int32))["y"]
    np.testing.assert_array_equal(y, np.arange(200) < 6 * n)
