"""The calls of benchmarks/contraction_specs, each with its reference and its peers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import torch
from torch.nn import functional

SHAPES = [
    (4096, 4096, 4096),
    (8192, 8192, 8192),
    (1024, 1024, 1024),
    (2048, 14336, 4096),
    (2048, 4096, 14336),
    (16, 4096, 4096),
    (1, 14336, 4096),
    (4096, 50257, 768),
]
PAGE = 16


@dataclass
class Case:
    kernel: str
    label: str
    arrays: Callable
    reference: Callable
    flops: int = 0
    """With none, it is measured by the bytes of its inputs."""
    peers: dict = field(default_factory=dict)
    scalars: tuple = ()

    def bytes_moved(self, inputs, outputs):
        return sum(one.nbytes for one in inputs)


def normal(*shapes, dtype=torch.bfloat16):
    return lambda device: [torch.randn(shape, device=device).to(dtype) for shape in shapes]


def tuned(function, backends="ATEN,TRITON"):
    options = {"max_autotune": True, "max_autotune_gemm_backends": backends}
    return torch.compile(function, dynamic=False, options=options)


@cache
def triton_matmul():
    """The usual blocked kernel with grouped tiles, tuned over the sizes that suit Hopper."""
    import triton
    import triton.language as tl

    tiles = [
        (128, 256, 64, 3, 8),
        (128, 128, 64, 4, 8),
        (64, 128, 64, 4, 4),
        (16, 64, 256, 4, 4),
        (16, 32, 256, 4, 2),
    ]
    configs = [triton.Config({"M": m, "N": n, "K": k}, num_stages=s, num_warps=w) for m, n, k, s, w in tiles]

    @triton.autotune(configs, key=["m", "n", "k"])
    @triton.jit
    def kernel(a, b, c, m, n, k, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
        band = 8 * tl.cdiv(n, N)
        top, place = tl.program_id(0) // band * 8, tl.program_id(0) % band
        height = min(tl.cdiv(m, M) - top, 8)
        rows, columns = (top + place % height) * M + tl.arange(0, M), place // height * N + tl.arange(0, N)
        left = a + (rows % m)[:, None] * k + tl.arange(0, K)[None, :]
        right = b + tl.arange(0, K)[:, None] * n + (columns % n)[None, :]
        sums = tl.zeros((M, N), tl.float32)
        for _ in range(0, k, K):
            sums = tl.dot(tl.load(left), tl.load(right), sums)
            left, right = left + K, right + K * n
        inside = (rows[:, None] < m) & (columns[None, :] < n)
        tl.store(c + rows[:, None] * n + columns[None, :], sums.to(c.dtype.element_ty), inside)

    def matmul(a, b):
        (m, k), n = a.shape, b.shape[1]
        c = a.new_empty(m, n)
        kernel[lambda own: (triton.cdiv(m, own["M"]) * triton.cdiv(n, own["N"]),)](a, b, c, m, n, k)
        return c

    return matmul


def matmuls():
    peers = {"cuBLAS": torch.matmul, "Triton": lambda a, b: triton_matmul()(a, b)}
    for m, n, k in SHAPES:
        yield Case("matmul", f"{m} x {n} x {k}", normal((m, k), (k, n)), torch.matmul, 2 * m * n * k, peers)


def exact():
    arrays = normal((4096, 4096), (4096, 4096), dtype=torch.float32)
    yield Case("matmul_f32", "f32, 4096^3", arrays, torch.matmul, 2 * 4096**3, {"cuBLAS": torch.matmul})


def fused():
    def linear_gelu(x, w, bias):
        return functional.gelu(functional.linear(x, w, bias))

    def gated(x, gate, up):
        return functional.silu(x @ gate.T) * (x @ up.T)

    def scaled(a, b):
        return torch._scaled_mm(a, b.T, one(), one(), out_dtype=torch.bfloat16)

    one, (m, n, k) = cache(lambda: torch.ones((), device="cuda")), (4096, 14336, 4096)
    for name, function, last, products in (
        ("linear_gelu", linear_gelu, (n,), 1),
        ("gated", gated, (n, k), 2),
    ):
        peers = {"max-autotune": tuned(function), "eager": function}
        yield Case(name, name, normal((m, k), (n, k), last), function, 2 * products * m * n * k, peers)
    arrays = normal((m, k), (n, k), dtype=torch.float8_e4m3fn)
    yield Case("matmul_fp8", "fp8", arrays, lambda a, b: a @ b.T, 2 * m * n * k, {"cuBLAS": scaled})


def four_bits():
    def reference(x, w, scales):
        whole = torch.stack([w & 15, w >> 4], -1).float().reshape(*scales.shape, -1) - 8
        return x @ (whole * scales[..., None]).flatten(1).T

    def arrays(m, n, k, device):
        x, scales = normal((m, k), (n, k // 128))(device)
        return [x, torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device), scales]

    for m, n, k in ((1, 28672, 8192), (1, 14336, 4096), (16, 14336, 4096)):
        yield Case("four_bits", f"4 bits, {m} x {n} x {k}", partial(arrays, m, n, k), reference)


def attention():
    from torch.nn.attention import SDPBackend, flex_attention, sdpa_kernel

    def by(backend, is_causal, q, k, v):
        with sdpa_kernel(backend):
            return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)

    @cache
    def causal_mask():
        return flex_attention.create_block_mask(lambda b, h, i, j: j <= i, None, None, 4096, 4096)

    def flex(is_causal, q, k, v):
        return compiled(q, k, v, block_mask=causal_mask() if is_causal else None)

    compiled = torch.compile(flex_attention.flex_attention, dynamic=False)
    for dim, is_causal in ((128, False), (128, True), (64, True)):
        peers = {
            "FlexAttention": partial(flex, is_causal),
            "cuDNN": partial(by, SDPBackend.CUDNN_ATTENTION, is_causal),
            "FlashAttention-2": partial(by, SDPBackend.FLASH_ATTENTION, is_causal),
        }
        yield Case(
            "causal" if is_causal else "attention",
            f"head {dim}{', causal' * is_causal}",
            normal(*[(4, 32, 4096, dim)] * 3),
            partial(by, SDPBackend.EFFICIENT_ATTENTION, is_causal),
            4 * 4 * 32 * 4096**2 * dim // (1 + is_causal),
            peers,
            (dim**-0.5,),
        )


def decoding():
    def arrays(batch, length, device):
        pages = batch * length // PAGE
        table = torch.randperm(pages, device=device).int().reshape(batch, -1)
        lengths = torch.full((batch,), length, dtype=torch.int32, device=device)
        return [*normal((batch, 32, 128), *[(pages, PAGE, 8, 128)] * 2)(device), table, lengths]

    def reference(q, k, v, table, lengths):
        k, v = (one[table.long()].flatten(1, 2).transpose(1, 2) for one in (k, v))
        return functional.scaled_dot_product_attention(q.unflatten(1, (8, 4)), k, v).flatten(1, 2)

    for batch, length in ((64, 4096), (8, 8192), (1, 32768)):
        label = f"paged, {batch} x {length}"
        yield Case("decode", label, partial(arrays, batch, length), reference, scalars=(128**-0.5,))


PARTS = {part.__name__: part for part in (matmuls, exact, fused, four_bits, attention, decoding)}
