"""The system's C compiler, and the host as a device."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from support.native import SCALE, SCALE_ARGS, build, device, instance, local_arch, toolchain

from kbuild.backends.compiling import Options
from kbuild.backends.cpu import compile, host, inspect
from kbuild.core.errors import CompileError, Crashed, DeviceError, Interrupted, Unavailable, Unsupported

ARGS = "x: inout T[n]; n: i32"


def use_compiler(monkeypatch, script):
    path = Path("my cc").absolute()
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    monkeypatch.setenv("CC", f"'{path}'")


def test_each_scalar_type_arrives_intact():
    args = "a: i8; out: out f64[8]; b: f64; c: u16; d: f16; e: i64; f: u8; g: f32; h: u32"
    text = """void k(signed char a, double *out, double b, unsigned short c, _Float16 d, long long e,
                     unsigned char f, float g, unsigned h) {
      double all[] = {a, b, c, d, e, f, g, h};
      for (int i = 0; i < 8; ++i) out[i] = all[i];
    }"""
    values = {"a": -3, "b": 0.1, "c": 65535, "d": 1.5, "e": -(2**40), "f": 255, "g": 0.25, "h": 2**32 - 1}
    result = build("cpu", text, instance(args)).run(out=np.zeros(8), **values)
    assert result["out"].tolist() == list(values.values())


@pytest.mark.parametrize("parameters", ["int *x, int n", "float *x", "float x, int n", "float *x, float n"])
def test_parameters_that_do_not_fit_the_args_fail_at_the_functions_line(parameters):
    with pytest.raises(CompileError, match=r"k\.c:3:\d+: error"):
        build("cpu", f"\n\nvoid k({parameters}) {{}}", instance(ARGS))


def test_a_function_that_nothing_defines_fails_the_build():
    with pytest.raises(CompileError, match="missing"):
        build("cpu", "void missing(void); void k(T *x, int n) { missing(); }", instance(ARGS))


def test_libraries_with_the_same_names_stay_apart():
    text = (
        "#include <math.h>\nfloat step(void) { return sqrtf(V * V); }\nvoid k(T *x, int n) { *x = step(); }"
    )
    builds = [build("cpu", text, instance(ARGS, constants={"V": value})) for value in (1, -2, 3)]
    assert [built.run(x=np.zeros(1, np.float32), n=1)["x"][0] for built in builds] == [1, 2, 3]


def test_a_quoted_include_comes_from_beside_the_file():
    Path("-src").mkdir()
    Path("-src/v.h").write_text("#define V 5\n")
    Path("v.h").write_text("#error not this one\n")
    built = build("cpu", '#include "v.h"\nvoid k(T *x, int n) { *x = V; }', instance(ARGS), path="-src/k.c")
    assert built.run(x=np.zeros(1, np.float32), n=1)["x"][0] == 5


def test_a_binary_does_not_depend_on_the_folder_even_with_debug_information(monkeypatch, tmp_path):
    first = build("cpu", SCALE["cpu"], instance(SCALE_ARGS), flags=("-g",)).compiled.binary
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / "other")
    assert build("cpu", SCALE["cpu"], instance(SCALE_ARGS), flags=("-g",)).compiled.binary == first


def test_a_compiler_is_known_by_what_it_does_and_not_by_its_path(monkeypatch):
    original = toolchain("cpu")
    use_compiler(monkeypatch, f'exec {original.settings["command"]} "$@"')
    assert compile.find().identity == original.identity
    use_compiler(monkeypatch, f'exec {original.settings["command"]} "$@" -O1')
    assert compile.find().identity != original.identity


def test_a_missing_compiler_is_named_with_what_to_install(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(Unavailable, match="no-such-compiler'; install gcc"):
        compile.find()


@pytest.mark.parametrize(
    ("script", "is_crash"),
    [
        ("kill -9 $$", False),
        ("echo 'as: No space left on device' >&2; exit 1", False),
        ("echo 'LLVM ERROR: out of memory' >&2; exit 134", False),
        ("exit 134", True),
        (
            "echo 'cc: Segmentation fault signal terminated program cc1' >&2; exit 4",
            True,
        ),
    ],
)
def test_a_killed_compiler_or_a_full_disk_is_not_the_sources_fault(monkeypatch, script, is_crash):
    unit = build("cpu", SCALE["cpu"], instance(SCALE_ARGS)).unit
    use_compiler(monkeypatch, script)
    broken = replace(toolchain("cpu"), settings=toolchain("cpu").settings | {"command": "'./my cc'"})
    with pytest.raises(Interrupted) as raised:
        compile.compile(broken, [unit], Options(local_arch("cpu")))
    assert isinstance(raised.value, Crashed) == is_crash


def test_a_type_works_or_is_unsupported_as_the_compiler_says():
    def build_bf16():
        return build("cpu", "void k(T *x, int n) { x[0] = x[1]; }", instance(ARGS, "bf16"))

    if not compile.has_type(toolchain("cpu"), Options(local_arch("cpu")), "__bf16"):
        with pytest.raises(Unsupported, match="has no __bf16"):
            build_bf16()
    else:
        assert build_bf16().run(x=np.array([1, 2], np.uint16), n=2)["x"].tolist() == [2, 2]


def test_functions_have_their_stack_and_depth():
    if "-fcallgraph-info" not in toolchain("cpu").settings["flags"]:
        pytest.skip("the C compiler writes no call graph; gcc 10 and later do")
    text = """
    __attribute__((noipa)) static int leaf(int n) { volatile int a[500]; a[n] = n; return a[1]; }
    __attribute__((noipa)) int fib(int n) { return n < 2 ? leaf(n) : fib(n - 1) * fib(n - 2) / 3; }
    static void k(T *x, int n) {
    #pragma omp parallel for
      for (int i = 0; i < n; ++i) x[i] = fib(i);
    }"""
    built = build("cpu", text, instance(ARGS))
    functions = {function.name: function for function in built.info.functions}
    assert functions["leaf"].max_call_depth == 0 and functions["leaf"].local_memory_bytes > 1800
    assert functions["fib"].recursive and not functions["k_f32"].recursive
    assert functions["k_f32"].max_call_depth is None
    assert built.info.binary_bytes > 0 and built.info.registers is None
    if shutil.which("objdump"):
        assert "<leaf>:" in inspect.disassemble(built.compiled.binary, "k_f32")


def test_the_level_is_the_highest_whose_flags_are_all_there():
    v3 = set(f"{host.X86_LEVELS['x86-64-v2']} {host.X86_LEVELS['x86-64-v3']}".split())
    assert host.level("x86_64", v3 | {"avx512f"}) == "x86-64-v3"
    assert host.level("x86_64", v3 - {"popcnt"}) == "x86-64"
    assert host.level("arm64", set()) == "aarch64"


def test_code_for_a_higher_level_or_another_family_never_runs():
    assert host.rank("x86-64-v4", "x86-64-v3") is None and host.rank("aarch64", "x86-64") is None
    assert host.rank("x86-64-v3", "x86-64-v4") > host.rank("x86-64", "x86-64-v4")
    built = build("cpu", SCALE["cpu"], instance(SCALE_ARGS))
    foreign = "x86-64" if local_arch("cpu") == "aarch64" else "aarch64"
    with pytest.raises(DeviceError, match=f"is for {foreign}"):
        device("cpu").load(replace(built.variant, target=f"cpu:{foreign}"), built.compiled.binary)
    with pytest.raises(Unsupported, match="set CC"):
        build("cpu", SCALE["cpu"], instance(SCALE_ARGS), arch=foreign)
