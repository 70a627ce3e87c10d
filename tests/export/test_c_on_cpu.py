"""Exported C, compiled and run on this machine's processor."""

import random
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_int32

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.exports import (
    BAD_ARGUMENT,
    LIBRARIES,
    OK,
    STRICT,
    UNAVAILABLE,
    Exported,
    run,
    scalars_of_each_type,
)
from support.native import device
from support.projects import Project, need
from support.shipping import made_up_manifest, write_bundle

import kbuild
from kbuild.core.hardware import Hardware
from kbuild.exporters import spelling
from kbuild.runtime.library import open_catalog


@pytest.fixture(scope="module")
def c(built, tmp_path_factory):
    return Exported(built("cpu").build_dir, tmp_path_factory.mktemp("c"), "-O2")


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_each_kind_of_plan_gives_its_result(c):
    x, y, b = floats(100), floats(101), np.empty((5, 20), np.float32)
    assert c("axpy_f32", 2.0, x, y[1:], 100) == OK
    assert_array_equal(y[1:], 3 * x + 1)
    assert c("transpose_f32", x, b, 20, 5) == OK
    assert_array_equal(b, x.reshape(20, 5).T)
    assert c("repeat", c_int32(3), 0.5, x, 100) == c("add_one_f32", x, x, 100) == OK
    assert_array_equal(x, floats(100) + 4)
    total = np.zeros(1, np.int32)
    assert c("shifted_total", np.arange(300, dtype=np.int32) << 8, total, 300) == OK
    assert total == 7 + sum(range(300))
    assert c("powers", x, b, 2, 3) == c("add_one_f32", None, None, 0) == OK
    assert list(b[0, :6]) == [4, 16, 64, 5, 25, 125]


@pytest.mark.parametrize("real", [0.1, -65519.0, 65520.0, 2.0**-24 * 1.5, -0.0, 3.4e38, 1e-40, float("nan")])
def test_each_type_of_scalar_arrives_as_it_does_from_python(c, built, real):
    real = float(np.float32(real))
    values, typed = scalars_of_each_type(real)
    whole, reals = np.zeros(9, np.int64), np.zeros(4)
    assert c("scalars", *typed, whole, reals) == OK
    wanted = built("cpu").load()["scalars"](*values)
    assert (whole.tobytes(), reals.tobytes()) == (wanted[0].tobytes(), wanted[1].tobytes())


X, Y = floats(8), floats(8)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (("add_one_f32", X, Y, -1), "the size 'n' is negative"),
        (("add_one_f32", X, None, 8), "'y' is NULL"),
        (("add_one_f32", X, X[1:], 7), "'x' and 'y' overlap"),
        (("add_one_f32", X.view(np.uint8)[1:], Y, 7), "'x' is not aligned to 4 bytes"),
        (("transpose_f32", X, X, 2, 4), "'a' and 'b' overlap"),
        (("transpose_f32", X, Y, 2**40, 2**40), "the shape of 'a' overflows"),
        (("group_ends", X, Y, Y, 2**62), "the shape of 'x' does not fit"),
        (("powers", X, Y, 1, 4), "'ORDER' is 4"),
        (("evens_f32", X, Y, 7), "n % 2 == 0 does not hold (n=7)"),
        (("ramp", c_int32(0), Y, 2**31), "2147483648"),
        (("repeat", c_int32(2**30), 1.0, Y, 8), "runs over 1000000 times"),
    ],
)
def test_a_mistake_is_a_code_and_a_message_and_nothing_runs(c, call, message):
    assert c(*call) == BAD_ARGUMENT
    assert c.last("error").startswith(f"k_{call[0]}: ")
    assert message in c.last("error")
    assert_array_equal([X, Y], [floats(8)] * 2)
    assert c("add_one_f32", None, None, 0) == OK
    assert c.last("error") == ""


def test_each_thread_has_its_own_message(c):
    assert c("add_one_f32", X, Y, -1) == BAD_ARGUMENT
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(c.last, "error").result() == ""


@pytest.mark.parametrize("match", ["exact", "fingerprint", "untuned"])
def test_c_and_python_select_alike(built, tmp_path, match):
    build_dir, here, rng = built("cpu").build_dir, device("cpu").info.hardware, random.Random(1)
    record = open_catalog(build_dir).record("add_one")
    tuned = [Hardware.of("cpu", "another", here.name, here.parallelism)]
    if match != "untuned":
        tuned += [Hardware.of("cpu", here.fingerprint, name, 999) for name in ("A", here.name)]
    tuned += [here] * (match == "exact")
    manifests = [
        made_up_manifest(record, one, lambda _: {n: rng.random() for n in (10, 1000, 100000)})
        for one in tuned
    ]
    bundle = write_bundle(tmp_path / "k.kbundle", build_dir, "add_one", manifests)
    c, python, chosen = Exported(bundle, tmp_path), kbuild.load(bundle)["add_one"], set()
    for n in (0, 1, 99, 100, 101, 9999, 10000, 10001, 200000):
        for start in (0, 1):
            x = floats(n + 1)[start:][:n]
            assert c("add_one_f32", x, x, n) == OK
            selection = python.select(x, x)
            assert (c.last("variant"), c.last("match")) == (selection.entrypoint_name, match)
            chosen.add(selection.entrypoint_name)
    assert len(chosen) > 1


def test_with_no_timings_c_and_python_choose_a_schedule_that_suits_the_shape(tmp_path):
    project = Project(tmp_path)
    spec = "name: sums\nargs:\n  x: in f32[m, n]\n  y: out f32[m]\ncompute: y[r] = sum(x[r, c] for c);"
    project.write("sums.yaml", spec)
    project.build(probe=False)
    project.kbuild("bundle", project.build_dir, "-o", bundle := tmp_path / "k.kbundle")
    c, python = Exported(bundle, tmp_path), kbuild.load(bundle)["sums"]
    for m, n, is_split in ((1, 2**22, True), (2**10, 2**12, False), (2**16, 8, False), (0, 0, False)):
        x, y = np.ones((m, n), np.float32), np.empty(m, np.float32)
        assert c("sums", x, y, m, n) == OK
        assert c.last("variant") == python.select(x, y).entrypoint_name
        assert ("SPLIT" in c.last("variant")) == is_split
        assert_array_equal(y, n)


def test_the_length_of_rows_decides_before_their_number_unless_they_are_few(tmp_path):
    project = Project(tmp_path)
    spec = "name: sums\nargs:\n  x: in f32[m, n]\n  y: out f32[m]\ncompute: y[r] = sum(x[r, c] for c);"
    project.write("sums.yaml", spec + "\nvector_sizes: [1]\nmax_inner_dims: [[32], [64], [128]]")
    project.build(probe=False)
    winners = {(4096, 16): 32, (512, 128): 64, (2, 256): 128}

    def times(variant):
        return {sizes: 1 + (variant.tuning["INNER_X"] != size) for sizes, size in winners.items()}

    record, here = open_catalog(project.build_dir).record("sums"), device("cpu").info.hardware
    manifest = made_up_manifest(record, here, times)
    bundle = write_bundle(tmp_path / "k.kbundle", project.build_dir, "sums", [manifest])
    c, python = Exported(bundle, tmp_path), kbuild.load(bundle)["sums"]
    for m, n, size in ((16384, 128, 64), (300, 16, 32), (3, 128, 128), (2000, 256, 64)):
        x, y = np.ones((m, n), np.float32), np.empty(m, np.float32)
        assert c("sums", x, y, m, n) == OK
        assert c.last("variant") == python.select(x, y).entrypoint_name == f"sums_f32_v1_b{size}"


def test_code_for_another_instruction_set_never_runs(built, tmp_path):
    build_dir = built("cpu").build_dir
    bundle = write_bundle(tmp_path / "k.kbundle", build_dir, "add_one", target="cpu:another")
    c = Exported(bundle, tmp_path)
    assert c("add_one_f32", X, Y, 8) == UNAVAILABLE
    assert "built for cpu:another" in c.last("error")


def test_the_command_writes_c_that_cpp_can_call_whatever_the_names(tmp_path):
    need("cpu")
    need("wgpu")
    project = Project(tmp_path)
    project.write(
        "k.yaml",
        """
        name: shift
        args: {queue: f32, errno: f32, new: "in f32[class]", stdin: "out f32[class]"}
        elementwise: stdin = new * queue + errno
        """,
    )
    project.build(targets=["cpu", "wgpu"], probe=False)
    project.kbuild("bundle", "build", "-o", "my-app.kbundle")
    assert (
        "C cannot run them: wgpu"
        in project.kbuild("export", "my-app.kbundle", "--lang", "c", "-o", "out").stdout
    )
    (tmp_path / "main.cpp").write_text(
        '#include <cerrno>\n#include <cstdio>\n#include "out/my_app.h"\n'
        "int main() { float x[] = {1, 2}, y[2];\n"
        "return my_app_shift(my_app_cpu(), 3, 1, x, y, 2) || y[1] != 7; }"
    )
    run("clang", *STRICT, "-c", tmp_path / "out/my_app.c", "-o", tmp_path / "k.o")
    run("c++", *STRICT[1:], tmp_path / "main.cpp", tmp_path / "k.o", "-o", tmp_path / "main", *LIBRARIES)
    run(tmp_path / "main")
    assert (
        "cannot start C names"
        in project.kbuild("export", "build", "-o", "out", "--name", "1", status=2).stderr
    )


def test_a_bundle_that_c_cannot_run_is_refused(built, project):
    assert (
        "has code for wgpu" in project.kbuild("export", built("wgpu").build_dir, "-o", "out", status=2).stderr
    )


def test_any_text_stays_text(tmp_path):
    text = 'a "quote", a \\, ??/ */ /* %s\n#error é'
    source = f"#include <stdio.h>\n/* {spelling.comment(text)} */\n"
    source += f"int main(void) {{ fputs({spelling.string(text)}, stdout); }}\n"
    (tmp_path / "main.c").write_text(source)
    run("cc", *STRICT, tmp_path / "main.c", "-o", tmp_path / "main")
    assert run(tmp_path / "main") == text
