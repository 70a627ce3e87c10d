"""Stored names, which must never change, and dtypes."""

import numpy as np
import pytest
from support.floats import NARROW_FLOATS, assert_same, converted, every_value, rounding_cases

from kbuild.core.dtypes import DTYPES
from kbuild.core.hardware import Hardware


def test_a_hardware_id_is_spelled_as_manifests_store_it():
    hardware = Hardware.of("cuda", "ptx_sm89", "NVIDIA L4", 58)
    assert hardware.id == "cuda_ptx-sm89_NVIDIA-L4_par58"
    assert hardware.id_with_memory(5 << 30) == "cuda_ptx-sm89_NVIDIA-L4_mem5368709120_par58"


def test_every_odd_character_of_an_id_becomes_one_dash_at_construction():
    hardware = Hardware.of("wgpu", "spirv_4318_8712", "../é (TM)", 0)
    assert hardware.id == "wgpu_spirv-4318-8712_------TM-_par0"
    assert hardware == Hardware.of("wgpu", "spirv-4318-8712", "------TM-", 0)


@pytest.mark.parametrize("dtype", DTYPES.values(), ids=DTYPES)
def test_a_scalar_is_packed_as_numpy_stores_it(dtype):
    floats = np.float32([0.1, -2.5, 1.00390625, 1e-7, 70000, 3.4e38, np.inf])
    values = floats if dtype.is_float else np.int64([0, 1, -1, 300, -(2**40) - 7])
    with np.errstate(over="ignore"):
        assert b"".join(map(dtype.to_bytes, values.tolist())) == values.astype(dtype.numpy()).tobytes()


def test_a_whole_number_too_large_for_f16_becomes_infinity():
    assert DTYPES["f16"].convert(-70000) == -np.inf


@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_a_narrow_float_is_read_and_rounded_as_numpy_and_ml_dtypes_do(name):
    dtype, every, cases = DTYPES[name], every_value(name), rounding_cases(name)
    read = [dtype.from_bytes(value.tobytes()) for value in every]
    assert_same(np.float32(read), converted(every, "f32"))
    packed = b"".join(map(dtype.to_bytes, cases.tolist()))
    assert_same(np.frombuffer(packed, dtype.numpy()), converted(cases, name))
