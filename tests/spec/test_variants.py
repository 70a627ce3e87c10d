"""Constraints, sampling and names."""

import re

from support.specs import AXPY, TRANSPOSE, changed, choices, names, read

AXIS = list(range(1, 21))
HUGE = changed(TRANSPOSE, "{TILE: [16, 32]}", str(dict.fromkeys("ABCDEFGHIJ", AXIS)))


def test_a_constraint_over_build_values_prunes(project):
    (kernel,) = read(project, AXPY + "constraints: VEC * sizeof(T) <= 8 and INNER_X == 128\n")
    assert {(one.dtypes["T"], one.tuning["VEC"]) for one in choices(kernel)} == {
        *(("f32", size) for size in (1, 2)),
        *((dtype, size) for dtype in ("f16", "bf16") for size in (1, 2, 4)),
    }


def test_a_constraint_that_names_a_size_becomes_a_precondition(project):
    (kernel,) = read(project, AXPY + "constraints: n % VEC == 0\n")
    by_size = {one.tuning["VEC"]: one.preconditions for one in choices(kernel)}
    assert by_size == {1: (), 2: ("n % 2 == 0",), 4: ("n % 4 == 0",), 8: ("n % 8 == 0",)}


def test_the_build_values_of_a_mixed_constraint_still_prune(project):
    (kernel,) = read(project, TRANSPOSE + "constraints: TILE < 32 && rows % TILE == 0\n")
    assert names(kernel) == ["transpose_f32_TILE16", "transpose_i32_TILE16"]


def test_an_elementwise_kernel_always_has_a_variant_for_unaligned_arrays(project):
    (kernel,) = read(project, changed(AXPY, "[1, 2, 4, 8]", "[4]") + "max_variants: 3\n")
    assert [(one.dtypes["T"], one.tuning["VEC"]) for one in choices(kernel)] == [
        (dtype, 1) for dtype in ("f32", "f16", "bf16")
    ]


def test_max_variants_samples_a_huge_space_the_same_way_each_time(project):
    text = HUGE + "max_variants: 25\nconstraints: A + B == 5\n"
    (kernel,) = read(project, text)
    assert len(set(names(kernel))) == 25
    assert all(one.tuning["A"] + one.tuning["B"] == 5 for one in choices(kernel))
    assert {one.dtypes["T"] for one in choices(kernel)} == {"f32", "i32"}
    assert names(read(project, "# moved down\n" + text)[0]) == names(kernel)


def test_a_small_cap_finds_the_one_variant_that_the_constraints_allow(project):
    text = changed(TRANSPOSE, "{TILE: [16, 32]}", str(dict.fromkeys("ABC", AXIS)))
    (kernel,) = read(project, text + "max_variants: 2\nconstraints: A + B + C == 60\n")
    assert names(kernel) == ["transpose_f32_A20_B20_C20", "transpose_i32_A20_B20_C20"]


def test_names_stay_when_a_list_gains_a_value(project):
    before = names(read(project, changed(AXPY, "[[128], [256], [512]]", "[128]"))[0])
    assert set(before) < set(names(read(project, AXPY)[0]))


def test_names_are_distinct_identifiers_whatever_the_values(project):
    long_names = {f"A_RATHER_LONG_NAME_{index}": 1 for index in range(20)}
    params = long_names | {"EPS": [-1, 1, 1.0, 0.5, 1e-9, 1e30]}
    twins = "implementations: [{source: scale.okl, name: i3}, {source: scale.okl}]\n"
    (kernel,) = read(project, changed(TRANSPOSE, "{TILE: [16, 32]}", str(params)) + twins)
    assert len(set(names(kernel))) == 2 * 6 * 3
    assert all(re.fullmatch(r"transpose_[fi]32_\w{1,190}", name, re.ASCII) for name in names(kernel))
