"""`kbuild init` writes projects and drafts that build."""

import numpy as np
import pytest
import yaml
from support.projects import need

from kbuild.cli.main import main

CUDA = """
#include <cuda_fp16.h>
#define THREADS 128
typedef float real;
// __global__ void commented_out(float *x) {}
__device__ float twice(float x) { return 2 * x; }

extern "C" __global__ void __launch_bounds__(THREADS)
saxpy(int n, real a, const real *__restrict__ x, real *y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * twice(x[i]) + y[i];
}

namespace ops {
template <typename T, int UNROLL = 4>
__global__ void flip(T *a, T *b, unsigned int rows, unsigned int cols) {
  const unsigned c = blockIdx.x * blockDim.x + threadIdx.x, r = blockIdx.y * blockDim.y + threadIdx.y;
  if (r >= rows || c >= cols) return;
  b[c * rows + r] = a[r * cols + c];
}
}

__global__ void total(const float4 *x, const __half w[], float *sum, size_t count, int shift) {
  size_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) atomicAdd(&sum[0], x[i].x * __half2float(w[i]) + shift);
}
"""
OPENCL = """
__kernel __attribute__((reqd_work_group_size(64, 1, 1)))
void widen(__global const uchar *x, __global long *y, const uint n) {
  size_t i = get_global_id(0);
  if (i < n) y[i] = x[i];
}
"""
OKL = """
@kernel void addVectors(const int entries, @restrict const dfloat *a, const dfloat *b, dfloat *ab) {
  for (int i = 0; i < entries; ++i; @tile(16, @outer, @inner)) ab[i] = a[i] + b[i];
}
"""
WGSL = """
struct Params { gain: f32, count: u32, _pad: vec2<f32> }
@group(0) @binding(2) var<storage, read_write> result: array<vec2f>;
@group(0) @binding(1) var<storage, read> data: array<f32>;
@group(0) @binding(0) var<uniform> params: Params;

@compute @workgroup_size(64)
fn main(@builtin(global_invocation_id) gid: vec3<u32>) {
  let i = gid.x;
  if (i >= params.count) { return; }
  result[i] = vec2f(data[i], params.gain * data[i]);
}
"""


def drafted(project, name, text):
    path = project.write(name, text)
    assert main(["init", str(path)]) == 0
    return list(yaml.safe_load_all(path.with_suffix(".yaml").read_text()))


def test_a_new_project_builds_and_runs(project):
    need("cpu")
    assert "kbuild specs" in project.kbuild("init").stdout
    project.build(probe=False)
    x = np.arange(10, dtype=np.float32)
    np.testing.assert_allclose(project.load()["smooth"](x), x[1:-1])


def test_nothing_is_written_if_one_file_is_in_the_way(project, capsys):
    project.write("references.py", "mine")
    assert main(["init", str(project.root)]) == 2
    assert "never overwrites" in capsys.readouterr().err
    assert [(path.name, path.read_text()) for path in project.specs.iterdir()] == [("references.py", "mine")]


def test_each_kernel_of_a_cuda_file_gets_a_draft_that_compiles(project):
    saxpy, flip, total = drafted(project, "mine.cu", CUDA)
    assert saxpy["args"] == {"n": "i32", "a": "f32", "x": "in f32[n]", "y": "inout f32[n]"}
    assert (saxpy["max_inner_dims"], saxpy["grid"]) == ([128], ["ceil_div(n, INNER_X)"])
    assert flip["args"] == {"a": "in T[rows, cols]", "b": "out T[cols, rows]", "rows": "u32", "cols": "u32"}
    assert (flip["entry"], flip["params"]) == ("ops::flip<T, UNROLL>", {"UNROLL": [4]})
    assert flip["grid"] == ["ceil_div(cols, INNER_X)", "ceil_div(rows, INNER_Y)"]
    assert list(total["args"].values()) == ["in f32[4 * count]", "in f16[count]", "inout f32[]", "u64", "i32"]
    need("cuda", to_run=False)
    assert project.build(targets=["cuda:sm_90"], probe=False)["statuses"] == {"built": 3}


def test_a_draft_ties_a_templates_block_size_to_the_group_and_notes_a_missing_guard(project):
    text = """template <int BLOCK_SIZE> __global__ void add_up(const int *x, int *total) {
      atomicAdd(total, x[blockIdx.x * BLOCK_SIZE + threadIdx.x]);
    }"""
    (spec,) = drafted(project, "mine.cu", text)
    assert spec["args"] == {"x": "in i32[n]", "total": "inout i32[]"}
    assert (spec["entry"], spec["constraints"]) == ("add_up<INNER_X>", ["n % INNER_X == 0"])
    assert main(["check", str(project.specs)]) == 0


@pytest.mark.parametrize(
    ("opening", "entry", "group"),
    [("template <int B>", "sums<INNER_X>", 256), ("constexpr int B = 64;", "sums", 64)],
)
def test_a_draft_has_the_group_that_cub_was_told_and_a_result_for_each_row(project, opening, entry, group):
    body = """__global__ void sums(const float *x, float *y, int rows, int cols) {
      int row = blockIdx.x;
      y[row] = cub::BlockReduce<float, B>().Sum(x[row * cols + threadIdx.x]);
    }"""
    (spec,) = drafted(project, "mine.cu", f"{opening} {body}")
    assert (spec.get("entry", "sums"), spec["max_inner_dims"]) == (entry, [group])
    assert (spec["args"]["x"], spec["args"]["y"]) == ("in f32[rows, cols]", "out f32[rows]")


def test_a_draft_of_a_square_matrix_has_a_workload_that_fits_in_memory(project):
    text = "__global__ void k(float *x, int n) { int r = 0; if (r < n) x[r * n + threadIdx.x] = 0; }"
    (spec,) = drafted(project, "mine.cu", text)
    assert (spec["args"]["x"], spec["workloads"]) == ("out f32[n, n]", [{"n": 1024}])


def test_an_opencl_draft_keeps_the_required_group_size(project):
    (spec,) = drafted(project, "mine.cl", OPENCL)
    assert spec["args"] == {"x": "in u8[n]", "y": "out i64[n]", "n": "u32"}
    assert (spec["max_inner_dims"], spec["grid"]) == ([64, 1, 1], ["ceil_div(n, INNER_X)"])


def test_an_okl_draft_in_another_folder_runs(project):
    need("cpu")
    (project.root / "my: kernel.okl").write_text(OKL)
    project.kbuild("init", ".", "--from", "my: kernel.okl")
    project.build(probe=False)
    a = np.arange(100, dtype=np.float32)
    np.testing.assert_array_equal(project.load()["addVectors"](a, a), 2 * a)


SOLVER = """
typedef struct { dlong count; dfloat2 line; } Shape;
@kernel void gather(const dlong N, const dlong offset, @ restrict const dlong *ids, const Real *q, Real *y) {
  for (dlong first = 0; first < N; first += p_Nblock; @outer)
    for (int t = 0; t < p_Nblock; ++t; @inner)
      if (first + t < N) for (int k = 0; k < 3; ++k) y[3 * (first + t) + k] = q[ids[first + t] + k * offset];
}
@kernel void line(const Shape s, dfloat *y) {
  for (int i = 0; i < s.count; ++i; @tile(16, @outer, @inner)) y[i] = s.line.x * i + s.line.y;
}
#if WITH_MORE
@kernel void more(int n) {}
#endif
@kernel void rows(float **y) {}
@kernel void broken(float *y) { y[0] = shuffle(1); }
"""


def test_okl_drafts_follow_macros_and_guess_those_that_are_missing(project):
    need("cpu")
    (project.root / "solver.okl").write_text(SOLVER)
    result = project.kbuild("init", ".", "solver.okl", "-D", "Real=double", "-D", "dlong=long long int")
    for words in ("'rows': solver.okl:14:", "'broken' will not build", "needs dfloat2, dfloat, p_Nblock"):
        assert words in result.stderr
    path = project.root / "specs" / "solver.yaml"
    gather, line, _ = yaml.safe_load_all(path.read_text())
    assert gather["args"] == {
        "N": "i64",
        "offset": "i64",
        "ids": "in i64[N]",
        "q": "in f64[q_size]",
        "y": "inout f64[3 * N]",
    }
    assert (gather["constraints"], gather["domain"]) == (["q_size >= 2 * offset + 1"], {"ids": [0, 0]})
    path.write_text(yaml.safe_dump_all([gather, line], sort_keys=False))
    project.build()
    assert list(project.load()["line"](s_count=3, s_line_x=2, s_line_y=1)) == [1, 3, 5]


def test_a_wgsl_draft_takes_the_files_name_and_runs(project):
    (spec,) = drafted(project, "2-fold.wgsl", WGSL)
    assert (spec["name"], spec["entry"]) == ("_2_fold", "main")
    need("wgpu")
    project.build(targets=["wgpu"], probe=False)
    data = np.arange(1000, dtype=np.float32)
    np.testing.assert_array_equal(project.load()["_2_fold"](data=data, gain=3)[1::2], 3 * data)


@pytest.mark.parametrize(
    ("name", "text", "words"),
    [
        ("a.cu", "int main() {}", "defines no kernel"),
        ("a.cu", "__global__ void k(float **x) {}", "cannot describe"),
        ("a.cu", "__global__ void k(Options o, float *x) {}", "a.cu:1:19: unknown type name 'Options'"),
        ("a.cu", "/* never closed", "a.cu:1:1"),
        ("a.wgsl", "@group(0) @binding(0) var t: texture_2d<f32>;", "bindings"),
        ("a.txt", "", ".cu"),
    ],
)
def test_source_that_cannot_be_drafted_is_refused_with_the_reason(project, capsys, name, text, words):
    assert main(["init", str(project.write(name, text))]) == 2
    assert words in capsys.readouterr().err
    assert not list(project.specs.glob("*.yaml"))


@pytest.mark.parametrize(("name", "text"), [("a.cu", CUDA), ("a.wgsl", WGSL)], ids=["cuda", "wgsl"])
def test_source_with_a_piece_missing_never_crashes_the_drafting(project, name, text):
    for start in range(0, len(text), 9):
        path = project.write(name, text[:start] + text[start + 9 :])
        assert main(["init", str(path)]) in (0, 2)
        path.with_suffix(".yaml").unlink(missing_ok=True)
