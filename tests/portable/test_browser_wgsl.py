"""Generated WGSL is valid to Chrome's Dawn, which is stricter than wgpu about uniformity and constants.

KBUILD_DAWN_DIR names a folder where `npm install webgpu` was run.
"""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import kernel_generator as generator
from support.portable import EVERY_ACCESS, EVERY_ACCESS_ARGS, emit, variant

KERNELS = int(os.environ.get("KBUILD_TEST_EXAMPLES", 30))


def findings(texts):
    folder = os.environ.get("KBUILD_DAWN_DIR")
    if not folder or shutil.which("node") is None:
        pytest.skip("needs node, and KBUILD_DAWN_DIR set to a folder where `npm install webgpu` was run")
    command = ["node", Path(__file__).with_name("validate_wgsl.mjs"), folder]
    result = subprocess.run(command, input=json.dumps(texts), text=True, capture_output=True, check=True)
    # Dawn prints its warnings first.
    return json.loads(result.stdout.splitlines()[-1])


def assert_valid(texts):
    for text, errors in zip(texts, findings(texts), strict=True):
        assert not errors, text


def test_dawn_rejects_a_barrier_that_only_some_threads_reach():
    text = """@compute @workgroup_size(2)
    fn k(@builtin(local_invocation_index) i: u32) { if i == 0 { workgroupBarrier(); } }"""
    assert "uniform" in findings([text])[0][0]


def test_generated_kernels_are_valid_in_a_browser():
    kernels = [generator.generate(number, "k", int64=False) for number in range(KERNELS)]
    assert_valid([emit("wgpu", "\n".join(kernel.okl), generator.ARGS).text for kernel in kernels])


def test_every_kind_of_access_and_constant_is_valid_in_a_browser():
    dtypes = ("f32", "f16", "bf16", "f8e4m3", "f8e5m2", "i32", "u32", "i16", "u8")
    assert_valid(
        [emit("wgpu", EVERY_ACCESS, variant(EVERY_ACCESS_ARGS, dtype=dtype)).text for dtype in dtypes]
    )
