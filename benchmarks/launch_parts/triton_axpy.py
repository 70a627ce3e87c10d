"""The benchmark's kernel in Triton, which needs it in a file."""

import triton
import triton.language as tl

BLOCK = 1024


@triton.jit
def axpy(alpha, x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = i < n
    tl.store(y + i, alpha * tl.load(x + i, inside) + tl.load(y + i, inside), inside)
