"""What the kernel benchmarks run: each case's inputs, its peer in PyTorch, its bytes and its check."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import torch
from torch.nn import functional

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}
# On the norm of the error over the norm of the result: a few roundings in the result's type.
ERROR_ALLOWED = {torch.float32: 2e-6, torch.bfloat16: 4e-3, torch.float8_e4m3fn: 4e-2, torch.int64: 0.0}
EPS, RATE, VOCAB, LARGEST_F8E4M3 = 1e-5, 0.125, 50257, 448

# No workload, stated or default, has the `odd` or the `narrow` shapes.
SHAPE_SETS = ("main", "odd", "narrow", "cpu")
MATRIX = {"main": (16384, 4096), "odd": (12000, 5003), "narrow": (300000, 200), "cpu": (4096, 4096)}
LOGITS = {"main": (4096, VOCAB), "odd": (1000, 128003), "narrow": (65536, 1000), "cpu": (512, VOCAB)}
HEADS = {"main": (16384, 32, 128), "odd": (12001, 52, 90), "narrow": (120000, 8, 64), "cpu": (4096, 32, 128)}
IMAGES = {
    "main": (64, 256, 56, 56),
    "odd": (96, 387, 37, 37),
    "narrow": (512, 2048, 7, 7),
    "cpu": (16, 256, 56, 56),
}
# Rows, which is also the columns, and the mean of the terms in a row.
SPARSE = {"cpu": (500000, 16)}


@dataclass(frozen=True)
class Source:
    """Makes random arrays."""

    dtype: torch.dtype
    device: str

    def floats(self, *shape):
        # Off centre, so that a sum is no difference of large numbers.
        return (torch.randn(shape, device=self.device) + 0.25).to(self.dtype)

    def below(self, limit, count, dtype=torch.int64):
        return torch.randint(limit, (count,), dtype=dtype, device=self.device)


def one_array(make, *shape):
    return [make.floats(*shape)]


def all_bytes(arrays, results):
    return sum(array.nbytes for array in (*arrays, *results))


@dataclass(frozen=True)
class Case:
    name: str
    dtype: str
    peer: Callable
    inputs: Callable = one_array
    shapes: Mapping[str, tuple[int, ...]] | None = None
    scalars: tuple[float, ...] = ()
    kernel_name: str | None = None
    bytes_moved: Callable = all_bytes
    """The fewest that any implementation must read and write."""
    reference: Callable | None = None
    """Where the peer would round the float64 that it is given."""
    error_allowed: float | None = None
    scipy: Callable | None = None
    """Takes the inputs as NumPy arrays, and gives the call to time."""
    is_traceable: bool = True
    is_apart: bool = False
    """Whether it stays out of the GPU's means."""

    @property
    def label(self):
        return f"{self.name}:{self.dtype}"

    @property
    def kernel(self):
        return self.kernel_name or self.name

    def shape(self, shape_set, shrink=1):
        if shape := (self.shapes or MATRIX).get(shape_set):
            return (max(2, shape[0] // shrink), *shape[1:])
        return None

    def arrays(self, shape, device):
        torch.manual_seed(0)
        return self.inputs(Source(DTYPES[self.dtype], device), *shape)

    def wanted(self, arrays):
        wide = (array.double() if array.is_floating_point() else array for array in arrays)
        return as_tuple((self.reference or self.peer)(*wide))

    def check(self, results, wanted):
        """The largest relative error of the outputs, as text, and whether each is within its bound."""
        errors = [relative_error(got, own) for got, own in zip(results, wanted, strict=True)]
        bounds = [self.error_allowed or ERROR_ALLOWED[got.dtype] for got in results]
        is_right = all(error <= bound for error, bound in zip(errors, bounds, strict=True))
        return f"{max(errors):.0e}" + " WRONG" * (not is_right), is_right


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def relative_error(got, wanted):
    got, wanted = got.to(wanted.device).flatten(), wanted.flatten()
    if not wanted.is_floating_point():
        return float((got != wanted).double().mean())
    return float(torch.linalg.norm(got.float().double() - wanted) / torch.linalg.norm(wanted))


def rmsnorm(x, weight):
    return functional.rms_norm(x, weight.shape, weight, EPS)


def add_rmsnorm(x, residual, weight):
    added = x + residual
    return rmsnorm(added, weight), added


def swiglu(x):
    gate, up = x.chunk(2, dim=-1)
    return functional.silu(gate) * up


def rope(x, cos, sin):
    first, second = x.chunk(2, dim=-1)
    cos, sin = cos[:, None], sin[:, None]
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)


def rope_inputs(make, tokens, heads, width):
    return [make.floats(tokens, heads, width), *(make.floats(tokens, width // 2) for _ in range(2))]


def cross_entropy(logits, target):
    return functional.cross_entropy(logits, target, reduction="none")


def scaled_rows(x):
    scale = x.abs().amax(dim=1).to(torch.promote_types(x.dtype, torch.float32)).clamp(min=1e-12)
    scale = scale / LARGEST_F8E4M3
    return x / scale[:, None], scale


def quantise_rows(x):
    scaled, scale = scaled_rows(x)
    return scaled.to(torch.float8_e4m3fn), scale


def stencil(x):
    padded = functional.pad(x[None], (1, 1, 1, 1), mode="replicate")[0]
    around = padded[:-2, 1:-1] + padded[2:, 1:-1] + padded[1:-1, :-2] + padded[1:-1, 2:]
    return x + RATE * (around - 4 * x)


def scipy_stencil(x):
    from scipy import ndimage

    return lambda: x + RATE * ndimage.laplace(x, mode="nearest")


def csr_inputs(make, rows, terms):
    lengths = make.below(2 * terms - 1, rows) + 1
    starts = functional.pad(lengths.cumsum(0), (1, 0)).to(torch.int32)
    count = int(starts[-1])
    return [make.floats(count), make.below(rows, count, torch.int32), starts, make.floats(rows)]


def csr_matvec(values, columns, starts, x):
    shape = (len(starts) - 1, len(x))
    return torch.sparse_csr_tensor(starts, columns, values, shape, check_invariants=False) @ x


def scipy_csr_matvec(values, columns, starts, x):
    from scipy import sparse

    return partial(sparse.csr_array((values, columns, starts), shape=(len(starts) - 1, len(x))).dot, x)


def in_both_dtypes(name, *arguments, **options):
    return [Case(name, dtype, *arguments, **options) for dtype in DTYPES]


CASES = [
    *in_both_dtypes("gelu", lambda x: functional.gelu(x)),
    *in_both_dtypes(
        "silu_mul",
        lambda gate, up: functional.silu(gate) * up,
        lambda make, *shape: [make.floats(*shape), make.floats(*shape)],
    ),
    *in_both_dtypes("sum", lambda x: x.sum()),
    *in_both_dtypes("softmax", lambda x: x.softmax(1)),
    *in_both_dtypes(
        "rmsnorm",
        rmsnorm,
        lambda make, rows, cols: [make.floats(rows, cols), make.floats(cols)],
        scalars=(EPS,),
    ),
    *in_both_dtypes("transpose", lambda a: a.t().contiguous()),
    Case(
        "add_rmsnorm",
        "bf16",
        add_rmsnorm,
        lambda make, rows, cols: [make.floats(rows, cols), make.floats(rows, cols), make.floats(cols)],
        scalars=(EPS,),
    ),
    # The shape is the output's, as it is for silu_mul.
    Case("swiglu", "bf16", swiglu, lambda make, rows, half: [make.floats(rows, 2 * half)]),
    Case(
        "embedding",
        "bf16",
        lambda table, ids: functional.embedding(ids, table),
        lambda make, tokens, width: [
            make.floats(min(VOCAB, 4 * tokens), width),
            make.below(min(VOCAB, 4 * tokens), tokens),
        ],
        bytes_moved=lambda arrays, results: arrays[1].nbytes + 2 * results[0].nbytes,
    ),
    Case(
        "cross_entropy",
        "bf16",
        lambda logits, target: cross_entropy(logits, target).float(),
        lambda make, rows, vocab: [make.floats(rows, vocab), make.below(vocab, rows)],
        LOGITS,
        reference=cross_entropy,
    ),
    Case("argmax", "bf16", lambda x: x.argmax(1)),
    Case("rope", "bf16", rope, rope_inputs, HEADS),
    Case("softmax_wide", "bf16", lambda x: x.softmax(1), shapes=LOGITS, kernel_name="softmax"),
    # A running sum in f32 gathers a rounding from each of thousands of terms.
    Case("cumsum", "f32", lambda x: x.cumsum(1), error_allowed=1e-5),
    Case("column_sum", "bf16", lambda x: x.sum(0)),
    Case("quantise_rows", "bf16", quantise_rows, reference=scaled_rows),
    Case("channel_mean", "bf16", lambda x: x.mean((0, 2, 3)), shapes=IMAGES),
    Case("nchw_to_nhwc", "bf16", lambda x: x.permute(0, 2, 3, 1).contiguous(), shapes=IMAGES),
    Case("stencil", "f32", stencil, scalars=(RATE,), scipy=scipy_stencil, is_apart=True),
    Case("stencil", "bf16", stencil, shapes=MATRIX | {"cpu": None}, scalars=(RATE,), is_apart=True),
    Case("csr_matvec", "f32", csr_matvec, csr_inputs, SPARSE, scipy=scipy_csr_matvec, is_traceable=False),
]
