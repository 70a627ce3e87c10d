"""NVIDIA's tensor cores, with the fragments of `mma.sync` and `wgmma` as the PTX manual lays them out."""

from kbuild.core.dtypes import BF16, F8E4M3, F8E5M2, F16, F32
from kbuild.ir.tiles import Layout, Level, MatrixUnit

_ROWS = ((1, 0), (2, 0), (4, 0))
_PAIRS, _SINGLES = ((0, 2), (0, 4), *_ROWS), ((0, 1), (0, 2), *_ROWS)
_RESULT = Layout(_PAIRS, ((0, 1), (8, 0)))
_HALVES = Layout(_PAIRS, ((0, 1), (8, 0), (0, 8))), Layout(_PAIRS, ((0, 1), (0, 8)))
_WORDS = Layout(_SINGLES, ((8, 0), (0, 4))), Layout(_SINGLES, ((0, 4),))
_OF_FOUR_WARPS = _RESULT._replace(thread_bits=(*_PAIRS, (16, 0), (32, 0)))
# Both factors are cut to 11 bits.
_TF32_ERROR = 2.0**-9
# Hopper keeps about 14 bits of a sum of 8-bit products.
_FP8_ERROR = 2.0**-10

MMA = (
    *(
        MatrixUnit(Level.SUBGROUP, one, 16, 8, 16, _RESULT, *_HALVES, loads_fragments=True)
        for one in (F16, BF16)
    ),
    MatrixUnit(Level.SUBGROUP, F32, 16, 8, 8, _RESULT, *_WORDS, error=_TF32_ERROR),
)
WGMMA = (
    *(MatrixUnit(Level.WARPGROUP, one, 64, 8, 16, _OF_FOUR_WARPS, *_HALVES) for one in (F16, BF16)),
    MatrixUnit(Level.WARPGROUP, F32, 64, 8, 8, _OF_FOUR_WARPS, *_WORDS, False, error=_TF32_ERROR),
    *(
        MatrixUnit(Level.WARPGROUP, one, 64, 8, 32, _OF_FOUR_WARPS, *_HALVES, False, error=_FP8_ERROR)
        for one in (F8E4M3, F8E5M2)
    ),
)
