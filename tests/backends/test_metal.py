"""No Metal compiler runs on Linux. Clang checks the source's address spaces, behind a mock xcrun."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import emulation, portable
from support.native import SCALE, SCALE_ARGS, emit, instance

from kbuild.backends.compiling import Options
from kbuild.backends.metal import compile as compiler
from kbuild.backends.metal import device
from kbuild.backends.metal import inspect as inspector
from kbuild.core.errors import CompileError, SourceError, Unavailable, Unsupported
from kbuild.core.info import Allocation

# C++ for OpenCL has the address spaces that Metal has, but a kernel there takes no reference.
XCRUN = f"""#!/bin/sh
echo "$@" >> xcrun.log
[ "$4" = --version ] && {{ printf 'Apple metal version 1.0 (mock)\\nInstalledDir: %s\\n' "$0"; exit; }}
while [ "$2" != -o ]; do shift; done
sed -E 's/constant (\\w+) &/const \\1 /g' "$1" |
  clang -x cl -cl-std=clc++ -target spir64 -cl-no-stdinc -w -I'{emulation.HEADERS}' -fsyntax-only - &&
  cp "$1" "$3"
"""
GROUP = "for (int g = 0; g < n; ++g; @outer)"


@pytest.fixture
def xcrun(tmp_path, monkeypatch):
    if shutil.which("clang") is None:
        pytest.skip("there is no clang")
    path = tmp_path / "tools" / "xcrun"
    path.parent.mkdir()
    path.write_text(XCRUN)
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=os.pathsep)
    return compiler.find()


def test_portable_source_in_every_dtype_goes_through_xcrun_with_exact_maths(xcrun):
    variants = [
        portable.variant(portable.EVERY_ACCESS_ARGS, dtype=dtype)
        for dtype in ("f32", "f16", "bf16", "f8e4m3", "i8", "u8", "i16", "u16", "i32", "u32")
    ]
    units = [portable.emit("metal", portable.EVERY_ACCESS, variant) for variant in variants]
    compiled = compiler.compile(xcrun, units, Options("ios"))
    assert xcrun.description == "Apple metal version 1.0 (mock)" and compiled.suffix == ".metallib"
    assert Path("xcrun.log").read_text().splitlines()[-1].startswith("-sdk iphoneos metal -fno-fast-math")
    info = inspector.inspect(compiled, units, "ios")[units[0].entries[0].name]
    assert info.registers is None and Allocation("stage", "f32", 8, 32) in info.shared_memory.allocations


def test_a_pointer_into_the_wrong_address_space_is_an_error_at_the_users_line(xcrun):
    text = SCALE["metal"].replace("int i =", "threadgroup T *wrong = y; int i =")
    with pytest.raises(CompileError, match=r"k\.metal:7:\d+: error: "):
        compiler.compile(xcrun, [emit("metal", text, instance(SCALE_ARGS))], Options(""))


def test_native_source_gets_our_name_and_bound_and_gives_the_right_values_on_the_cpu():
    unit = emit("metal", SCALE["metal"], instance(SCALE_ARGS, "f16", group=(64,)))
    assert "k_f16 [[max_total_threads_per_threadgroup(64)]]" in unit.text
    x = np.arange(100, dtype=np.float16)
    (built,) = emulation.compile_units("metal", [unit])
    assert np.array_equal(built.run(x=x, y=0 * x, factor=3, n=100)["y"], 3 * x)
    with pytest.raises(SourceError, match="binds buffer 4"):
        emit("metal", SCALE["metal"].replace("buffer(3)", "buffer(4)"), instance(SCALE_ARGS))


@pytest.mark.parametrize(
    ("args", "body", "message"),
    [
        ("double *y", "y[i] = 1;", "k.okl:1:.* Metal has no f64, which 'y' is"),
        (
            "float *y",
            "\n{ double wide = y[g * 8 + i]; y[g * 8 + i] = wide * wide; }",
            "k.okl:2:.* Metal has no f64",
        ),
        ("long *y", "{\n@atomic y[0] += 1; }", "k.okl:2:.* Metal has no atomics on i64"),
    ],
)
def test_a_type_that_metal_lacks_is_unsupported(args, body, message):
    dtype = {"double": "f64", "float": "f32", "long": "i64"}[args.split()[0]]
    text = f"@kernel void k(const int n, {args}) {{ {GROUP} for (int i = 0; i < 8; ++i; @inner) {body} }}"
    with pytest.raises(Unsupported, match=message):
        portable.emit("metal", text, f"n: i32; y: inout {dtype}[n]")


def test_too_much_threadgroup_memory_is_unsupported_with_both_figures():
    text = SCALE["metal"].replace("int i =", "threadgroup T tile[INNER_X][33];\nint i =")
    unit = emit("metal", text, instance(SCALE_ARGS))
    with pytest.raises(Unsupported, match="33,792 bytes of shared memory; the limit of Metal is 32,768"):
        inspector.check_limits(unit, [entry.info for entry in unit.entries], "")


def test_without_xcode_the_way_forward_is_named(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(Unavailable, match=r"Xcode.*--no-compile"):
        compiler.find()
    with pytest.raises(Unavailable, match="wgpu"):
        device.devices()
