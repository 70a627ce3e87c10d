"""`kbuild init` on source as projects really write it."""

import json

import pytest
import yaml
from support.projects import need

from kbuild.cli.main import main

TYPES = """#pragma once
#if WIDE
typedef double real;
#else
typedef float real;
#endif
struct Range { real limits[2]; const int *table; };
enum class Mode { fast, exact };
"""
KERNELS = """#include "types.h"
#define UNARY(name, expression) __global__ void name##_kernel(real *x, int n) { \\
  int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n) x[i] = expression; }
UNARY(square, x[i] * x[i])
#if 0
__global__ void dead(float *x) {}
#endif
__constant__ float taps[3][3];
__constant__ float known[2] = {1, 2};
__device__ float tap(int i) { return taps[i][i] + known[i]; }
__device__ float halve(float x) { return x / 2; }

static __global__ void shaped(const void *in, real *out, uint3 size, Range range, int T, int not_) {
  out[size.x] = ((const float *)in)[T] * tap(not_) + range.limits[1] + range.table[0];
}
template <float (*op)(float), Mode mode, bool twice, class T, class... More>
__global__ void apply(T *x, const T *bias, int n, More... more) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) x[i] = op(x[i]) + (bias ? bias[i] : 0);
}
template <int LANES, float (*op)(float), Mode mode> __global__ void unused(float *x) {
  static_assert(LANES <= 4, "too wide");
  x[LANES] = op(1);
}
__global__ void gather(float **rows) {}
__device__ float total;
__global__ void tally(const float *x) { total = *x; }
template <float (*op)(float)> void launch(double *x) {
  apply<op, Mode::exact, true><<<1, 128>>>(x, x, 1, (const int *)nullptr);
}
template void launch<halve>(double *);
void run(real *x) { const dim3 group(32, 4); shaped<<<1, group>>>(x, x, {}, {}, 0, 0); }
"""


def init(capsys, *arguments):
    status = main(["init", "--json", *map(str, arguments)])
    return status, json.loads(capsys.readouterr().out)


def specs_of(path):
    return {spec["name"]: spec for spec in yaml.safe_load_all(path.with_suffix(".yaml").read_text())}


def test_every_kernel_that_a_spec_can_describe_is_drafted_and_builds(project, capsys):
    headers, source = project.write("inc/types.h", TYPES).parent, project.write("src/all.cu", KERNELS)
    status, answer = init(capsys, "-D", "WIDE", "-I", headers, source)
    assert status == 0 and [one["kernel"] for one in answer["left_out"]] == ["gather", "tally"]
    specs = specs_of(source)
    assert list(specs) == ["square_kernel", "shaped", "apply", "unused"]
    square, shaped, apply, unused = specs.values()
    assert (square["defines"], square["include_dirs"]) == ({"WIDE": 1}, ["../inc"])
    assert square["args"] == {"x": "inout f64[n]", "n": "i32"}
    assert shaped["args"]["size"] == {"x": "u32", "y": "u32", "z": "u32"}
    assert shaped["args"]["range"]["limits"] == {"e0": "f64", "e1": "f64"}
    assert shaped["args"]["in"].startswith("in f32[") and shaped["max_inner_dims"] == [32, 4]
    assert shaped["args"]["taps"] == "in constant f32[3, 3]" and "known" not in shaped["args"]
    assert (apply["entry"], apply["dtypes"]) == ("apply<&halve, Mode::exact, true, T, const int *>", ["f64"])
    assert apply["args"]["bias"] == "in optional T[n]"
    assert (unused["entry"], unused["params"]) == ("unused<LANES, &halve, Mode::fast>", {"LANES": [4]})
    lines = source.with_suffix(".yaml").read_text().splitlines()
    assert all(
        "# guess" in line for line in lines if line.startswith(("grid:", "  x: inout", 'entry: "unused'))
    )
    need("cuda", to_run=False)
    result = project.build(targets=["cuda:sm_90"], probe=False)
    assert result["statuses"] == {"built": 4} and not result["warnings"]


def test_headers_that_need_another_first_are_drafted_together_under_distinct_names(project, capsys):
    first = project.write("types.h", TYPES)
    text = "__global__ void scale(real *x, int n) { x[n] *= 2; }"
    sources = [project.write(name, text) for name in ("a.cuh", "b.cuh")]
    status, answer = init(capsys, *sources)
    assert status == 0 and specs_of(sources[0])["scale"]["dtypes"] == {"real": ["f32"]}
    for path in answer["written"]:
        project.root.joinpath(path).unlink()
    assert init(capsys, *sources, "--include", first)[0] == 0
    assert specs_of(sources[1])["b_scale"]["include"] == ["types.h"]
    need("cuda", to_run=False)
    assert project.build(targets=["cuda:sm_90"], probe=False)["statuses"] == {"built": 2}


def test_a_header_that_is_not_found_is_named_with_the_option_that_finds_it(project, capsys):
    source = project.write("a.cu", '#include "lost.h"\n__global__ void k(lost_t *x) {}')
    status, answer = init(capsys, source)
    assert status == 2 and "'lost.h', which was not found; give its folder with -I" in str(answer["errors"])


@pytest.mark.parametrize(
    "option", [["-D", "1x"], ["-D", "A=1\nb: 2"], ["-I", "absent"], ["--include", 'a"b']]
)
def test_a_bad_option_writes_nothing(project, capsys, option):
    assert init(capsys, project.write("a.cu", "__global__ void k(int *x) {}"), *option)[0] == 2
    assert not list(project.specs.glob("*.yaml"))


def test_a_block_size_that_is_a_tiles_side_is_not_taken_for_the_group(project, capsys):
    text = """template <int BLOCKSIZE> __global__ void tiled(float *x) {
      __shared__ float tile[BLOCKSIZE * BLOCKSIZE];
      x[threadIdx.x] = tile[threadIdx.x / BLOCKSIZE];
    }"""
    assert init(capsys, source := project.write("a.cu", text))[0] == 0
    assert specs_of(source)["tiled"]["params"] == {"BLOCKSIZE": [32]}


def test_a_header_gets_what_its_includer_declares_before_it_and_nothing_else(project, capsys):
    project.write("unrelated.h", "inline float twice(float x) { return 2 * fabsf(x); }")
    project.write("cells.h", "typedef short cell;\nconst int LANES = 2;")
    project.write("later.h", "#error not yet")
    before = (
        '#include "unrelated.h"\n#include "cells.h"\n#define SIDE (8 * LANES)\n#define AT(i) ((i) % SIDE)\n'
    )
    project.write("main.cu", f'{before}#define RUNS 3\n#include "device/step.cuh"\n#include "later.h"\n')
    source = project.write(
        "device/step.cuh", "__global__ void step(cell *x) { x[AT(threadIdx.x)] = fabsf(1); }"
    )
    assert init(capsys, source)[0] == 0
    spec = specs_of(source)["step"]
    assert spec["include"] == ["../cells.h"] and spec["args"] == {"x": "out i16[n]"}
    assert spec["defines"] == {"SIDE": "(8 * LANES)", "AT(i)": "((i) % SIDE)"}


def test_nested_tiles_are_guessed_so_that_each_divides_the_one_before(project, capsys):
    text = """__device__ int lane();
    template <int OUTER, int MIDDLE, int ROWS, int COLS> __global__ void tiled(float *x) {
      auto mine = lane();
      __syncwarp();
      constexpr int turns = MIDDLE / (16 * ROWS * COLS), each = OUTER / turns;
      x[mine] = each;
    }"""
    source = project.write("a.cu", text)
    assert init(capsys, source)[0] == 0
    params = specs_of(source)["tiled"]["params"]
    assert params == {"OUTER": [32], "MIDDLE": [32], "ROWS": [1], "COLS": [1]}


def test_a_header_that_needs_its_includers_own_constant_names_that_file(project, capsys):
    main_file = project.write("main.cu", 'const float GAIN = sqrtf(2);\n#include "gain.cuh"\n')
    source = project.write("gain.cuh", "__global__ void gain(float *x) { x[0] = GAIN; x[1] = sqrtf(3); }")
    (warning,) = init(capsys, source)[1]["left_out"]
    assert f"needs GAIN from {main_file}; make that file the drafts' `source`" in warning["reason"]


def test_a_templates_argument_may_be_an_instance_of_a_function_template(project, capsys):
    text = """template <class A, class B>
    __device__ void convert(const void *a, void *b) { *(B *)b = *(A *)a; }
    template <void (*move)(const void *, void *)> __global__ void copy(const char *a, char *b) { move(a, b); }
    void run(char *x) { copy<convert<float, int>><<<1, 32>>>(x, x); }"""
    source = project.write("a.cu", text)
    assert init(capsys, source)[0] == 0
    assert specs_of(source)["copy"]["entry"] == "copy<&convert<float, float>>"
