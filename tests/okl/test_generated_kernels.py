"""Every backend gives what the same loops give as plain C. KBUILD_TEST_EXAMPLES=N makes it a long run."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import kernel_generator as generator
import numpy as np
import okl_kit
import pytest

# Compilers take far longer to start than to compile one more kernel.
BATCH = 8
KERNELS = int(os.environ.get("KBUILD_TEST_EXAMPLES", 2 * BATCH))
SIZES = {"a": generator.INPUTS, "b": generator.GROUPS * generator.MAX_SLOTS, "c": generator.TALLIES}


def inputs(rng):
    return {
        "source": rng.integers(0, 2**32, SIZES["a"], dtype=np.uint32),
        "out": rng.integers(0, 100, SIZES["b"], dtype=np.uint32),
        "tally": np.ones(SIZES["c"], np.uint32),
        "mass": np.zeros(SIZES["c"], np.float32),
        "tiny": rng.integers(-100, 100, SIZES["b"], dtype=np.int16),
    }


def as_plain_c(kernels):
    if shutil.which("cc") is None:
        pytest.skip("there is no C compiler, cc")
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(folder, "plain.c"), Path(folder, "plain.so")
        source.write_text(generator.C_HEAD + "\n".join(line for kernel in kernels for line in kernel.c))
        subprocess.run(["cc", "-O0", "-w", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def check(backend, seeds):
    kernels = [generator.generate(number, f"k{number}") for number in seeds]
    texts = ["\n".join(kernel.okl) for kernel in kernels]
    units = [
        okl_kit.emit(backend, text, okl_kit.variant(generator.ARGS, name=kernel.name), entry=kernel.name)
        for kernel, text in zip(kernels, texts, strict=True)
    ]
    plain = as_plain_c(kernels)
    for kernel, text, built in zip(kernels, texts, okl_kit.compile_units(backend, units), strict=True):
        expected = inputs(np.random.default_rng(0))
        actual = built.run(n=generator.N, m=generator.M, **SIZES, **expected)
        plain[kernel.name](
            generator.N, generator.M, *(ctypes.c_void_p(a.ctypes.data) for a in expected.values())
        )
        for name, array in expected.items():
            np.testing.assert_array_equal(actual[name], array, err_msg=f"'{name}' differs after\n{text}")


@pytest.mark.parametrize("backend", okl_kit.RUNNING)
@pytest.mark.parametrize("start", range(0, KERNELS, BATCH))
def test_a_generated_kernel_gives_what_its_loops_give_as_plain_c(backend, start):
    check(backend, range(start, start + BATCH))
