"""A few of the cases in Helion, a row or a tile of elements to a program, for its autotuner to shape."""

import helion
import helion.language as hl
import torch
from kernel_cases import EPS


def silu_mul(gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(gate)
    for tile in hl.tile(y.size()):
        wide = gate[tile].to(torch.float32)
        y[tile] = (wide * torch.sigmoid(wide) * up[tile].to(torch.float32)).to(y.dtype)
    return y


def softmax(x: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        y[rows, :] = torch.softmax(x[rows, :].to(torch.float32), dim=1).to(y.dtype)
    return y


def rmsnorm(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    y = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        wide = x[rows, :].to(torch.float32)
        scale = torch.rsqrt(torch.mean(wide * wide, dim=-1) + EPS)
        y[rows, :] = (wide * scale[:, None] * weight[:].to(torch.float32)).to(y.dtype)
    return y


FUNCTIONS = {"silu_mul:bf16": silu_mul, "softmax:bf16": softmax, "rmsnorm:bf16": rmsnorm}


def tunable(label, seconds):
    """Its first call tunes it, and starts no new round after that many seconds."""
    return helion.kernel(
        FUNCTIONS[label],
        static_shapes=True,
        autotune_effort="quick",
        autotune_budget_seconds=seconds,
        autotune_compile_timeout=seconds,
        autotune_ignore_errors=True,
        autotune_progress_bar=False,
        autotune_log_level=30,
    )
