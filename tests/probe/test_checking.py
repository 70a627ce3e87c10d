"""One build of many broken kernels. In each, FAULT picks the bug, and 0 is the right variant."""

import re

import numpy as np
import pytest
from support.projects import Project, need

FAULTS = {
    "half": (1, r"wrong result at n=1: y\[0\]: got nan \(never written\), wanted -?\d"),
    "tail": (2, r"wrong result at n=\d+: y\[\d+\]: got nan"),
    "past_the_end": (3, r"writes out of bounds at n=1: y\[1\], of 1 elements"),
    "before_the_start": (4, r"writes out of bounds at n=1: y\[-1\]"),
    "input": (5, r"changes the `in` array at n=1: x\[0\]"),
    "crash": (6, r"crashes while running at n=1: SIGSEGV"),
    "hang": (7, r"hangs: no answer in 3 s of running at n=1"),
    "compile": (8, r"faulty\.c:\d+.*error"),
    "large_only": (9, r"wrong result at n=600001: y\[600000\]: got .*, wanted .*; 1 of 600,001"),
    "large_input": (10, r"changes the `in` array at n=600001: x\[300000\]"),
    "large_past_the_end": (11, r"writes out of bounds at n=600001: y\[600001\]"),
    "large_nan": (12, r"wrong result at n=600001: y\[7\]: got nan"),
    "scratch": (13, r"writes out of bounds at n=1: byte 8 of 'work'"),
}

FAULTY = """
void faulty(T *x, T *y, T *work, int n) {
  const int end = FAULT == 1 ? n / 2 : FAULT == 2 && n > 4 ? n / 4 * 4 : n;
  for (int i = 0; i < end; ++i) y[i] = 2 * x[i];
  const int is_large = n > 500000;
  if (FAULT == 3 || (FAULT == 11 && is_large)) y[n] = 2 * x[n];
  if (FAULT == 4) y[-1] += 1;
  if (FAULT == 5 || (FAULT == 10 && is_large)) x[n / 2] = 0;
  if (FAULT == 6) *(volatile int *)8 = 1;
  for (volatile int spin = FAULT == 7; spin;) {}
#if FAULT == 8
  not C at all
#endif
  if (FAULT == 9 && is_large) y[n - 1] *= 1.001f;
  if (FAULT == 12 && is_large) y[7] = __builtin_nanf("");
  if (FAULT == 13) work[2] = 1;
}
"""

EXTREMES = {
    "starts_at_0": (1, "negative"),
    "starts_at_the_output": (2, "negative"),
    "starts_at_the_other_output": (3, "positive"),
    "reads_past_the_end": (4, "positive"),
}

EXTREME = """
void extreme(const T *x, T *high, T *low, int n) {
  T most = FAULT == 1 && n > 1 ? 0 : FAULT == 2 ? *high : x[0], least = FAULT == 3 ? *low : x[0];
  for (int i = 0; i < n; ++i) most = most > x[i] ? most : x[i];
  for (int i = 0; i < n + (FAULT == 4); ++i) least = least < x[i] ? least : x[i];
  *high = most, *low = least;
}
"""

SPECS = """
x-vector: &vector
  dtypes: [f32]
  args:
    x: in T[n]
    y: out T[n]
    n: i32
  workloads: [{n: 1000}]

kernels:
  - name: faulty
    dtypes: [f32]
    params: {FAULT: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 0]}
    args:
      x: in T[n]
      y: out T[n]
      work: scratch T[2]
      n: i32
    source: faulty.c
    reference: references.py:twice
    workloads: [{n: 600001}]

  - name: against_portable
    <<: *vector
    params: {FACTOR: [3, 2]}
    vector_sizes: [1]
    source: {portable: twice.okl, cpu: factor.c}
    entry: twice

  - name: by_majority
    <<: *vector
    params: {FACTOR: [3, 2], UNUSED: [0, 1]}
    constraints: [FACTOR == 2 or UNUSED == 0]
    source: factor.c
    entry: twice

  - name: no_majority
    <<: *vector
    params: {FACTOR: [3, 2]}
    vector_sizes: [1]
    source: factor.c
    entry: twice

  - {name: lazy, <<: *vector, source: lazy.okl}
  - {name: raising, <<: *vector, elementwise: y = x, reference: "references.py:raising"}
  - {name: misshapen, <<: *vector, elementwise: y = x, reference: "references.py:misshapen"}
  - &rough
    name: rough
    <<: *vector
    vector_sizes: [1]
    elementwise: y = 2.001 * x
    reference: references.py:twice
  - {<<: *rough, name: tolerated, tolerance: 1e-3}
  - {name: huge, <<: *vector, elementwise: y = 2 * x, workloads: [{n: 100}, {n: 2**50}]}

  - name: extreme
    <<: *vector
    dtypes: [f32, i32]
    params: {FAULT: [0, 1, 2, 3, 4]}
    args: {x: "in T[n]", high: "out T[]", low: "out T[]", n: i32}
    source: extreme.c
    reference: references.py:extremes

  - name: long_sum
    <<: *vector
    args: {x: "in T[n]", y: "out T[] = 0", n: i32}
    source: {portable: long_sum.okl, cpu: long_sum.c}
    workloads: [{n: 2**23}]

  - name: hashed
    args: {x: "in u64[n]", seed: u64, y: "out u64[n]"}
    elementwise: y = x * seed
    vector_sizes: [1]
    reference: references.py:hashed
    workloads: [{n: 10, seed: 0x9E3779B97F4A7C15}]

  - name: own_edge
    <<: *vector
    params: {TILE: [8, 16, 64]}
    source: own_edge.c

  - name: tiny_total
    <<: *vector
    params: {FACTOR: [3, 2]}
    vector_sizes: [1]
    args: {x: "in T[n]", y: "out T[]"}
    reduce: {y: sum(FACTOR * 1e-12 * x)}
    reference: references.py:tiny_total

  - name: swapped_scalars
    <<: *vector
    args: {a: f32, b: f32, x: "in T[n]", y: "out T[n]"}
    elementwise: y = b * x + a
    vector_sizes: [1]
    reference: references.py:line

  - name: pairs
    <<: *vector
    args: {x: "in T[n]", y: "out T[n - 1]", n: i32}
    source: pairs.c
    reference: references.py:pairs

  - name: whole_fours
    <<: *vector
    constraints: [n % 4 == 0]
    source: fours.c
    reference: references.py:twice

  - name: accumulate
    dtypes: [f32, i32]
    args:
      x: in T[n]
      y: inout T[n]
    vector_sizes: [1, 4]
    elementwise: y += x
    reference: references.py:add_in_place
    workloads: [{n: 400000}]

  - name: gather
    dtypes: [f32]
    args:
      table: in T[entries]
      indices: in i32[n]
      y: out T[n]
    source: gather.okl
    inputs: references.py:indices
    reference: references.py:gather
    workloads: [{n: 1000, entries: 50}]
    checks: [{n: 3, entries: 2}]
"""

REFERENCES = """
from helpers import FACTOR

def twice(x):
    return FACTOR * x

def raising(x):
    return x.no_such_thing

def misshapen(x):
    return x[1:]

def add_in_place(x, y):
    y += x
    return y

def indices(rng, n, entries):
    assert (n, entries) in [(1000, 50), (3, 2)]
    return {"indices": rng.integers(entries, size=n)}

def gather(table, indices):
    return table[indices]

def extremes(x):
    return x.max(), x.min()

def tiny_total(x):
    return 2e-12 * x.sum()

def hashed(x, seed):
    return x * seed

def line(a, b, x):
    return a * x + b

def pairs(x):
    import numpy
    return numpy.convolve(x, [1, 1], "valid")
"""

EACH = "for (int i = 0; i < n; ++i; @tile(16, @outer, @inner))"
SOURCES = {
    "faulty.c": FAULTY,
    "extreme.c": EXTREME,
    "long_sum.okl": f"@kernel void long_sum(const T *x, T *y, int n) {{"
    f" {EACH} {{ @atomic *y += x[i] * x[i]; }} }}",
    "long_sum.c": "void long_sum(const T *x, T *y, int n) {"
    " double sum = 0; while (n--) sum += x[n] * x[n]; *y = sum; }",
    "own_edge.c": "void own_edge(const T *x, T *y, int n) {"
    " for (int i = 0; i < n; ++i) y[i] = TILE == 64 && n == 65 ? 0 : x[i]; }",
    "pairs.c": "void pairs(const T *x, T *y, int n) { while (--n) y[n - 1] = x[n - 1] + x[n]; }",
    "references.py": REFERENCES,
    "helpers.py": "FACTOR = 2",
    "factor.c": "void twice(const T *x, T *y, int n) { for (int i = 0; i < n; ++i) y[i] = FACTOR * x[i]; }",
    "fours.c": "void whole_fours(T *x, T *y, int n) {"
    " for (int i = 0; i < (n + 3) / 4 * 4; ++i) y[i] = 2 * x[i]; }",
    "twice.okl": f"@kernel void twice(const T *x, T *y, int n) {{ {EACH} y[i] = 2 * x[i]; }}",
    "lazy.okl": f"@kernel void lazy(const T *x, T *y, int n) {{ {EACH} if (i < n / 2) y[i] = x[i]; }}",
    "gather.okl": f"@kernel void gather(T *table, int *indices, T *y, int n) {{"
    f" {EACH} y[i] = table[indices[i]]; }}",
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("checking"))
    for name, text in {"kernels.yaml": SPECS, **SOURCES}.items():
        project.write(name, text)
    project.result = project.build("--timeout", "3", status=1)
    project.kernels = project.manifest()["kernels"]
    return project


def verdicts(built, kernel):
    return [(one["status"], one["checked_against"]) for one in built.kernels[kernel]["variants"]]


def reason(built, kernel):
    return built.kernels[kernel]["variants"][0]["reason"]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_variant_is_named_with_its_reason_and_never_timed(built, fault):
    number, pattern = FAULTS[fault]
    (variant,) = (one for one in built.kernels["faulty"]["variants"] if one["tuning"]["FAULT"] == number)
    assert (variant["status"], variant["timings"]) == ("failed", [])
    assert re.search(pattern, variant["reason"]), variant["reason"]
    assert variant["entrypoint_name"] in [one["entrypoint_name"] for one in built.result["failures"]]


def test_the_one_right_variant_wins_and_is_what_a_call_runs(built):
    assert [one["entrypoint_name"] for one in built.kernels["faulty"]["winners"]] == ["faulty_f32_FAULT0"]
    kernel, x = built.load()["faulty"], np.arange(5, dtype=np.float32)
    assert kernel.select(x).entrypoint_name == "faulty_f32_FAULT0"
    assert kernel(x).tolist() == [0, 2, 4, 6, 8]
    assert [one["status"] for one in built.info("faulty")] == ["failed"] * len(FAULTS) + ["ok"]


def test_without_a_reference_native_source_is_held_to_the_portable_meaning(built):
    assert verdicts(built, "against_portable") == [("failed", None), ("ok", "portable")]


def test_with_no_oracle_the_majority_of_variants_decides_even_against_the_first(built):
    assert verdicts(built, "by_majority") == [("failed", None), ("ok", "variants"), ("ok", "variants")]


def test_two_variants_that_disagree_both_fail(built):
    assert verdicts(built, "no_majority") == [("failed", None)] * 2
    assert "add a `reference`" in reason(built, "no_majority")


def test_portable_source_that_leaves_output_unwritten_fails_without_a_reference(built):
    assert "never writes y[0]" in reason(built, "lazy")


def test_a_failing_reference_shows_its_own_traceback_and_none_of_ours(built):
    assert 'File "references.py", line 7, in raising' in reason(built, "raising")
    assert "no_such_thing" in reason(built, "raising")
    assert "kbuild" not in reason(built, "raising")


def test_a_reference_of_the_wrong_shape_is_named(built):
    assert "misshapen gave the shape (0,) for 'y'" in reason(built, "misshapen")


def test_a_small_error_fails_unless_the_spec_tolerates_it(built):
    assert verdicts(built, "rough") == [("failed", None)]
    assert verdicts(built, "tolerated") == [("ok", "reference")]


@pytest.mark.parametrize("fault", EXTREMES)
def test_a_maximum_or_minimum_that_takes_in_a_stray_value_fails_on_inputs_of_one_sign(built, fault):
    number, signs = EXTREMES[fault]
    variants = built.kernels["extreme"]["variants"]
    assert [one["status"] for one in variants if one["tuning"]["FAULT"] == 0] == ["ok", "ok"]
    for_f32, for_i32 = (one for one in variants if one["tuning"]["FAULT"] == number)
    assert f"at n=3 with {signs} inputs" in for_f32["reason"]
    assert for_i32["status"] == "failed"


def test_with_no_oracle_the_others_vote_at_one_variants_own_edge(built):
    assert verdicts(built, "own_edge") == [("ok", "variants"), ("ok", "variants"), ("failed", None)]


def test_a_failure_says_so_where_the_portable_sum_itself_may_have_drifted(built):
    assert re.search("wrong result at n=8388608.*may drift.*add a `reference`", reason(built, "long_sum"))


def test_a_u64_scalar_takes_its_whole_range_in_a_workload(built):
    assert verdicts(built, "hashed") == [("ok", "reference")]


def test_a_single_tiny_result_is_judged_on_its_own_scale(built):
    assert verdicts(built, "tiny_total") == [("failed", None), ("ok", "reference")]


def test_scalars_that_a_workload_leaves_out_differ_so_that_a_swap_shows(built):
    assert verdicts(built, "swapped_scalars") == [("failed", None)]


def test_a_reference_need_not_cope_with_an_edge_that_empties_an_array(built):
    assert verdicts(built, "pairs") == [("ok", "reference")]


def test_a_workload_too_big_for_the_device_is_skipped_by_name(built):
    record = built.kernels["huge"]
    assert [one["workload"] for one in record["winners"]] == [{"n": 100}]
    assert [one["workload"] for one in record["skipped_workloads"]] == [{"n": 2**50}]


def test_edge_sizes_honour_the_constraints(built):
    assert verdicts(built, "whole_fours") == [("ok", "reference")]


def test_inout_data_is_restored_for_each_variant_whatever_the_reference_does_to_it(built):
    assert verdicts(built, "accumulate") == [("ok", "reference")] * 4


def test_a_kernel_with_its_own_inputs_passes_over_the_sizes_that_they_refuse(built):
    assert verdicts(built, "gather") == [("ok", "reference")]
    assert [one["workload"] for one in built.kernels["gather"]["winners"]] == [{"entries": 50, "n": 1000}]
