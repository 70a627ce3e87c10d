"""Every backend gives what the same loops give as plain C. KBUILD_TEST_EXAMPLES=N makes it a long run."""

import ctypes
import math
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from support import kernel_generator as generator
from support import portable
from support.ir_reader import read
from support.native import toolchain
from support.sampling import is_sampled

from kbuild import backends
from kbuild.backends.compiling import Options
from kbuild.core.sources import Sources
from kbuild.graph.portable import compile_kernel
from kbuild.ir.text import show
from kbuild.passes import PASSES, verifier

# Compilers take far longer to start than to compile one more kernel.
BATCH = 8
KERNELS = int(os.environ.get("KBUILD_TEST_EXAMPLES", 2 * BATCH))
# A long run is cut into tests of this many kernels, so that `pytest -n` shares them out.
PART = 8 * BATCH
# Hypothesis also draws the constants in imported source. None is this large, so edits do not move the draws.
FAR = 7**30
SEEDS = st.integers(FAR, FAR + 2**32).map(lambda drawn: drawn - FAR)
BATCHES = st.lists(SEEDS, min_size=BATCH, max_size=BATCH, unique=True)
# With `slot` left unset in the idle threads, NVRTC 13 made them store through it.
PARTLY_SET_INDEX_SEED = 23
# It loads an input or an output, and then comes a barrier. NVRTC 13 moved both loads past it.
MERGED_LOAD_SEED = 46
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


@contextmanager
def blaming(number, kernel):
    try:
        yield
    except Exception as error:
        error.add_note("\n".join([f"The kernel of seed {number}:", *kernel.okl]))
        raise


def emit(backend, number, kernel):
    with blaming(number, kernel):
        variant = portable.variant(generator.ARGS, name=kernel.name)
        return portable.emit(backend, "\n".join(kernel.okl), variant, entry=kernel.name)


def compare(built, plain):
    expected = inputs(np.random.default_rng(0))
    actual = built.run(n=generator.N, m=generator.M, **SIZES, **expected)
    plain(generator.N, generator.M, *(ctypes.c_void_p(array.ctypes.data) for array in expected.values()))
    for name, array in expected.items():
        np.testing.assert_array_equal(actual[name], array, err_msg=f"'{name}' differs")


def check(backend, seeds):
    kernels = {number: generator.generate(number, f"k{number}") for number in seeds}
    units = [emit(backend, number, kernel) for number, kernel in kernels.items()]
    plain = as_plain_c(kernels.values())
    for (number, kernel), built in zip(kernels.items(), portable.compile_units(backend, units), strict=True):
        with blaming(number, kernel):
            compare(built, plain[kernel.name])


@pytest.mark.parametrize("first", range(0, KERNELS, PART))
@pytest.mark.parametrize("backend", portable.RUNNING)
def test_a_generated_kernel_gives_what_its_loops_give_as_plain_c(backend, first):
    failures = []
    is_short = is_sampled(backend) and "KBUILD_TEST_EXAMPLES" not in os.environ

    @seed(20260101 + first)
    @settings(
        max_examples=1 if is_short else math.ceil(min(PART, KERNELS - first) / BATCH),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    @given(seeds=BATCHES)
    def each_batch(seeds):
        # Hypothesis repeats a failure. After a fault a GPU fails every kernel, so the blame would move.
        if not failures:
            try:
                check(backend, seeds)
            except Exception as error:
                failures.append(error)
        if failures:
            raise failures[0]

    each_batch()


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_each_pass_leaves_valid_ir_whose_text_is_all_that_the_next_one_needs(backend):
    machine, variant = backends.get(backend).portable().machine(""), portable.variant(generator.ARGS)
    steps = [step for step in PASSES if step.applies(machine)]
    for number in range(KERNELS // BATCH):
        kernel, check, states = generator.generate(number, "k"), verifier(), []

        def after(name, state, check=check, states=states):
            check(name, state)
            states.append((state, show(state)))

        with blaming(number, kernel):
            compile_kernel("k.okl", "\n".join(kernel.okl), "k", variant, machine, Sources(), after=after)
            for step, ((state, text), (_, wanted)) in zip(steps, pairwise(states), strict=True):
                assert show(state) == text, f"a later pass changed the input of {step.name}"
                assert show(read(text)) == text
                assert shape_of(show(step.run(read(text), variant, machine))) == shape_of(wanted), step.name


def shape_of(text):
    """Without what comes from source positions, or from the order in which equal names were told apart."""
    return re.sub(r"_\d+(?![0-9a-z])| at \S+:\d+", "", text)


@pytest.mark.parametrize("backend", [pytest.param("cuda", marks=pytest.mark.gpu), "hip"])
def test_an_index_that_only_some_threads_keep_across_a_barrier_is_not_used_by_the_others(backend):
    check(backend, [PARTLY_SET_INDEX_SEED])


def test_cuda_source_leaves_no_scalar_of_a_thread_unset():
    """The fault that the test above is for shows only on a GPU. Its cause shows anywhere."""
    text = emit("cuda", PARTLY_SET_INDEX_SEED, generator.generate(PARTLY_SET_INDEX_SEED, "k")).text
    kernel = text[text.index("__global__") :]
    assert "int slot = 0;" in kernel
    assert not re.findall(r"(?m)^ *(?:bool|int|unsigned|float) \w+;", kernel)


def test_nvrtc_takes_no_load_as_constant_where_a_barrier_orders_global_memory():
    unit = emit("cuda", MERGED_LOAD_SEED, generator.generate(MERGED_LOAD_SEED, "k"))
    ptx = backends.get("cuda").compiler().compile(toolchain("cuda"), [unit], Options("sm_90")).reports["ptx"]
    assert "ld.global" in ptx
    assert "ld.global.nc" not in ptx


def test_nvrtc_takes_no_load_as_constant_where_an_output_is_read():
    text = """@kernel void k(const int n, const int *x, int *y) {
      for (int i = 0; i < n; ++i; @tile(32, @outer, @inner))
        for (int k = 0; k < n; ++k) y[i] = 3 * (x[k] > i ? y[i] : x[i]) + k;
    }"""
    unit = portable.emit("cuda", text, portable.variant("n: i32; x: in i32[n]; y: inout i32[n]"))
    ptx = backends.get("cuda").compiler().compile(toolchain("cuda"), [unit], Options("sm_90")).reports["ptx"]
    assert "ld.global" in ptx
    assert "ld.global.nc" not in ptx
