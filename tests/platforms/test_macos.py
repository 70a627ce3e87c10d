"""Builds for macOS, with clang's Darwin target, LLVM's linker, and the interface of Apple's C library."""

import shlex
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from support.exports import LIBRARIES, STRICT, run
from support.native import device
from support.platforms import installed, program
from support.projects import Project

import kbuild
from kbuild.backends.cpu import compile, macho
from kbuild.runtime.library import open_catalog

SPEC = 'name: wave\nargs: {x: "inout f32[n]"}\nsource: k.okl\nflags: {cpu: [-g]}'
SOURCE = """
@kernel void wave(const int n, float *x) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) x[i] = sin(x[i]) * cos(x[i]);
}
"""
SYSCTL = Path(__file__).with_name("macos") / "sysctl.c"
DESCRIBE_IN_PYTHON = """
import os, types
from kbuild.backends.cpu import host
os.uname = lambda: types.SimpleNamespace(sysname="Darwin", machine="x86_64")
info = host.describe()
print(info.arch, info.hardware.name, info.cache_bytes)
"""
DESCRIBE_IN_C = """
#include "k.c"
int main(void) { kb_cpu_describe(), printf("%s %s", kb_cpu_device.fingerprint, kb_cpu_device.name); }
"""


@pytest.fixture(scope="module")
def apple_clang(tmp_path_factory):
    """Gives the command for one of Apple's archs."""
    sdk = tmp_path_factory.mktemp("sdk")
    (sdk / "usr/lib").mkdir(parents=True)
    (sdk / "usr/include").symlink_to(installed("macos-headers"))
    for name in ("System", "m", "dl", "pthread"):
        (sdk / f"usr/lib/lib{name}.tbd").symlink_to(installed("macos-libraries") / "libSystem.tbd")
    program("ld.lld")
    return lambda arch: [
        program("clang"),
        f"--target={arch}-apple-macos12",
        f"-isysroot{sdk}",
        "-fuse-ld=lld",
    ]


@pytest.fixture(scope="module")
def built(apple_clang, tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("mac"))
    project.write("k.yaml", SPEC)
    project.write("k.okl", SOURCE)
    project.env["CC"] = shlex.join(apple_clang("arm64"))
    assert project.build(targets=["cpu:aarch64"], probe=False)["statuses"] == {"built": 1}
    return project


def test_a_compiler_keeps_its_identity(apple_clang, monkeypatch):
    monkeypatch.setenv("CC", shlex.join(apple_clang("x86_64")))
    first = compile.find()
    assert compile.find() == first
    assert "-fopenmp-simd" in first.settings["flags"] and "one core" in first.description


def test_a_second_build_folder_is_filled_from_the_cache(built):
    again = built.json("specs", "-B", "again", "--target", "cpu:aarch64", "--no-probe")
    assert (again["statuses"], again["compiled"]) == ({"built": 1}, 0)


def test_a_binary_holds_no_temporary_path_and_is_inspected(built):
    program("llvm-objdump")
    binaries = [path.read_bytes() for path in built.build_dir.rglob("*.so")]
    assert binaries and all(one.startswith(macho.MAGIC) and b"/kbuild-" not in one for one in binaries)
    assert all(0 < one["info"]["binary_bytes"] < 20_000 for one in built.info())
    assert "fmul" in built.kbuild("info", "wave", "--asm").stdout


def test_a_library_for_macos_is_refused_on_linux_by_name(built):
    catalog = open_catalog(built.build_dir)
    variant = catalog.record("wave").variants[0]
    with pytest.raises(kbuild.DeviceError, match="is a library for macOS, and this is Linux"):
        device("cpu").load(replace(variant, target="cpu"), catalog.binary(variant))


def test_exported_c_compiles_and_links(apple_clang, built, tmp_path):
    kbuild.export(built.build_dir, "c", tmp_path, name="k")
    run(*apple_clang("arm64"), *STRICT, "-shared", "k.c", "-o", "k.dylib", *LIBRARIES)
    assert Path("k.dylib").read_bytes().startswith(macho.MAGIC)


def test_python_and_c_ask_macos_for_the_processor(built, tmp_path):
    run("cc", "-shared", "-fPIC", SYSCTL, "-o", mock := tmp_path / "sysctl.so")
    arch, name, cache_bytes = run(sys.executable, "-c", DESCRIBE_IN_PYTHON, LD_PRELOAD=str(mock)).split()
    assert (arch, int(cache_bytes)) == ("x86-64-v3", 12 << 20) and "9750H" in name

    kbuild.export(built.build_dir, "c", tmp_path, name="k")
    Path("sys").mkdir()
    Path("sys/sysctl.h").symlink_to(SYSCTL)
    Path("main.c").write_text(DESCRIBE_IN_C)
    run("cc", "-D__APPLE__", "-I.", "main.c", "-o", "main", *LIBRARIES)
    assert run(tmp_path / "main") == f"{arch} {name}"
