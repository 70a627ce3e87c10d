"""A caller's wgpu buffers, with no usage but STORAGE."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from support.native import device
from support.projects import Project, need

import kbuild

SPEC = """
kernels:
  - name: add_one
    dtypes: [f32, f16, u8]
    vector_sizes: [4]
    args: {x: "in T[n]", y: "out T[n]"}
    elementwise: y = x + 1
    workloads: [{n: 1000}]
  - name: first
    dtypes: [f32, f16, u8, i64]
    args: {sevens: "out T[n] = 7", zeros: "out T[n] = 0"}
    source: first.okl
    workloads: [{n: 1000}]
"""
FIRST = """
@kernel void first(T *sevens, T *zeros) {
  for (int g = 0; g < 1; ++g; @outer)
    for (int i = 0; i < 1; ++i; @inner) sevens[i] = zeros[i] = 1;
}
"""
READER = """
@group(0) @binding(0) var<storage, read> a: array<u32>;
@group(0) @binding(1) var<storage, read_write> b: array<u32>;
@compute @workgroup_size(1) fn main(@builtin(global_invocation_id) id: vec3u) { b[id.x] = a[id.x]; }
"""
USAGES = ["STORAGE", "STORAGE|COPY_SRC", "STORAGE|COPY_SRC|COPY_DST"]
COUNTS = [1, 1000, 1001, 1002, 4099]


@pytest.fixture(scope="module")
def own():
    return device("wgpu").handle


@pytest.fixture(scope="module")
def kernels(tmp_path_factory, own):
    need("wgpu")
    project = Project(tmp_path_factory.mktemp("buffers"))
    project.write("kernels.yaml", SPEC)
    project.write("first.okl", FIRST)
    project.build(targets=["wgpu"], probe=False)
    return kbuild.load(project.build_dir, "wgpu", device=own)


@pytest.fixture(scope="module")
def read(own):
    stage = {"module": own.create_shader_module(code=READER), "entry_point": "main"}
    pipeline = own.create_compute_pipeline(layout="auto", compute=stage)

    def read(buffer, dtype):
        copy = own.create_buffer(size=buffer.size, usage="STORAGE|COPY_SRC")
        entries = [{"binding": index, "resource": one} for index, one in enumerate([buffer, copy])]
        encoder = own.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(
            0, own.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)
        )
        compute.dispatch_workgroups(buffer.size // 4)
        compute.end()
        own.queue.submit([encoder.finish()])
        return np.frombuffer(own.queue.read_buffer(copy), dtype)

    return read


def whole_words(count, dtype):
    """An array of at least `count` elements."""
    size = np.dtype(dtype).itemsize
    return (np.arange(count + -(count * size) % 4 // size) % 100 + 20).astype(dtype)


@pytest.mark.parametrize("usage", USAGES)
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8])
def test_any_size_works_in_place_and_apart(kernels, own, read, dtype, usage):
    for n in COUNTS:
        data = whole_words(n, dtype)
        x, y = (own.create_buffer_with_data(data=data, usage=usage) for _ in range(2))
        kernels["add_one"](x, y, n=n, T=dtype)
        kernels["add_one"](y, y, n=n, T=dtype)
        assert_array_equal(read(x, dtype), data)
        assert_array_equal(read(y, dtype), [*(data[:n] + 2), *data[n:]])


@pytest.mark.parametrize("usage", USAGES[::2])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64])
def test_a_fill_ends_with_the_array(kernels, own, read, dtype, usage):
    for n in COUNTS:
        data = whole_words(n, dtype)
        buffers = [own.create_buffer_with_data(data=data, usage=usage) for _ in range(2)]
        kernels["first"](*buffers, n=n, T=dtype)
        for buffer, fill in zip(buffers, (7, 0), strict=True):
            assert_array_equal(read(buffer, dtype), [1, *[fill] * (n - 1), *data[n:]])


def test_a_buffer_that_no_shader_can_reach_is_named(kernels, own):
    with pytest.raises(kbuild.ArgumentError, match=r"'x' holds 1001 bytes.*STORAGE.*1004"):
        kernels["add_one"](own.create_buffer(size=1001, usage="STORAGE"), T="u8")
    with pytest.raises(kbuild.ArgumentError, match=r"'x'.*STORAGE usage"):
        kernels["add_one"](own.create_buffer(size=4, usage="COPY_SRC"), T="u8")
