"""`max_variants` draws again for the variants that a target must skip."""

from support.projects import need

from kbuild.runtime.library import open_catalog

SPEC = """
name: stage
dtypes: DTYPES
params: {TILE: [TILES], UNUSED: [1, 2, 3]}
max_inner_dims: [32]
max_variants: 5
args:
  x: inout T[n]
source: SOURCE
"""
CUDA = """
__global__ void stage(T *x) {
  __shared__ T tile[TILE];
  tile[threadIdx.x * UNUSED] = x[threadIdx.x];
  __syncthreads();
  x[threadIdx.x] = tile[(int)x[0]];
}
"""
PORTABLE = """
@kernel void stage(const int n, T *x) {
  for (int i = 0; i < n; ++i; @tile(32, @outer, @inner)) x[i] += TILE * UNUSED;
}
"""


def variants(project, target, dtypes, tiles, source):
    project.write("stage.cu", CUDA)
    project.write("stage.okl", PORTABLE)
    project.write("k.yaml", SPEC.replace("DTYPES", dtypes).replace("TILES", tiles).replace("SOURCE", source))
    project.build(*["--no-compile"] * (target == "metal"), targets=[target], probe=False)
    return open_catalog(project.build_dir).record("stage").variants


def test_variants_that_only_the_compiler_finds_too_large_are_replaced(project):
    need("cuda", to_run=False)
    tiles = "128, 256, 20000, 30000, 40000, 50000"
    found = variants(project, "cuda:sm_90", "[f32]", tiles, "stage.cu\ngrid: 1")
    assert [one.status for one in found] == ["built"] * 5

    found = variants(project, "cuda:sm_90", "[f32]", "128, 20000, 30000", "stage.cu\ngrid: 1")
    assert sorted(one.status for one in found) == ["built"] * 3 + ["skipped"] * 2


def test_a_dtype_that_the_target_lacks_gives_up_its_places_and_says_why(project):
    found = variants(project, "metal", "[f32, f64]", "1, 2, 3", "stage.okl")
    assert [one.dtypes["T"] for one in found if one.status != "skipped"] == ["f32"] * 5
    assert ["f64" in one.reason for one in found if one.status == "skipped"] == [True]
    assert "def kernel" in project.kbuild("info", found[-1].entrypoint_name, "--ir").stdout
