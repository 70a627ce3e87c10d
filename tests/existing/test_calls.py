"""Optional and constant arrays, derived scalars, structs and steps, in every way of calling."""

import json
import runpy
import zipfile
from ctypes import c_int32
from pathlib import Path

import numpy as np
import pytest
from support.exports import BAD_ARGUMENT, LIBRARIES, OK, Exported, compile_export, run
from support.shipping import FIRST_FORMAT

import kbuild
from kbuild.runtime.schedules import resolve

REFERENCES = runpy.run_path(Path(__file__).with_name("specs") / "references.py")
RNG = np.random.default_rng(0)
X, BIAS, TAPS = (RNG.random(shape, np.float32) for shape in ((3, 40), 40, 3))
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)


def assert_filtered(y, bias, taps=TAPS):
    np.testing.assert_allclose(np.asarray(y), REFERENCES["filtered"](X, bias, taps, 2 / 40**0.5), rtol=1e-5)


@pytest.mark.parametrize("backend", ["cpu", "opencl", CUDA])
def test_each_form_passes_its_checks_and_can_be_called(hosted, backend):
    project = hosted(backend)
    assert set(project.result["statuses"]) <= {"ok", "built"}
    kernels = project.load(backend)
    assert_filtered(kernels["filter"](X, BIAS, TAPS, 2.0), BIAS)
    assert_filtered(kernels["filter"](X, None, TAPS[::-1].copy(), 2.0), None, TAPS[::-1])
    assert_filtered(kernels["filter"](X, TAPS, 2.0), None)
    assert_filtered(kernels["filter"].bind(x=X, taps=TAPS, gain=2)(), None)
    assert kernels["describe"](it_colour_x=3, it_place_y=-9, k=8).tolist() == [200, 3, 0.5, 6, 8, -3, 1, -9]
    assert kernels["total"](np.ones(1000, np.float32)) == 1000
    np.testing.assert_allclose(kernels["affine"](X), X / 40, rtol=1e-6)
    np.testing.assert_allclose(kernels["affine"](X, bias=BIAS), X / 40 + BIAS, rtol=1e-6)
    np.testing.assert_allclose(kernels["affine"](X, BIAS), X / 40 * BIAS, rtol=1e-6)


def test_a_size_that_only_a_missing_array_has_is_zero(hosted):
    last = hosted("cpu").load()["last"]
    assert (last(), last(np.array([1.0, 7.0]))) == (-1, 7)


def test_what_the_host_derives_is_not_the_callers_to_give(hosted):
    kernels = hosted("cpu").load()
    with pytest.raises(kbuild.ArgumentError, match="no argument 'stride'"):
        kernels["filter"](X, TAPS, 2.0, stride=40)
    with pytest.raises(kbuild.ArgumentError, match="'bias' has the shape"):
        kernels["filter"](X, BIAS[1:], TAPS, 2.0)
    assert "bias: in optional T[cols], taps: in constant f32[3]" in repr(kernels["filter"])


@pytest.mark.parametrize("backend", ["cpu", CUDA])
def test_torch_calls_with_and_without_an_array_take_turns(hosted, backend):
    torch = pytest.importorskip("torch")
    kernel = hosted(backend).load(backend)["filter"]
    x, bias, taps = (torch.tensor(one, device=backend) for one in (X, BIAS, TAPS))
    compiled = torch.compile(lambda *args: kernel(*args), backend="aot_eager", fullgraph=True)
    for call in (kernel, kernel, kernel, kernel, kernel.torch_op(), compiled):
        taps += 1
        assert_filtered(call(x, bias, taps, 2.0).cpu(), BIAS, taps.cpu().numpy())
        assert_filtered(call(x, None, taps, 2.0).cpu(), None, taps.cpu().numpy())
        assert_filtered(call(x, taps, 2.0).cpu(), None, taps.cpu().numpy())


@pytest.mark.gpu
def test_a_captured_graph_copies_the_constants_at_each_replay(hosted):
    torch = pytest.importorskip("torch")
    kernel = hosted("cuda").load("cuda")["filter"]
    x, taps = torch.tensor(X, device="cuda"), torch.tensor(TAPS, device="cuda")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        y = kernel(x, taps, 2.0)
    taps *= 2
    graph.replay()
    assert_filtered(y.cpu(), None, TAPS * 2)


def test_jax_traces_a_call_with_and_without_an_array(hosted):
    jax = pytest.importorskip("jax")
    kernel = hosted("cpu").load()["filter"]
    with jax.default_device(jax.devices("cpu")[0]):
        assert_filtered(jax.jit(kernel)(X, BIAS, TAPS, 2.0), BIAS)
        assert_filtered(jax.jit(kernel)(X, None, TAPS, 2.0), None)


def test_exported_c_takes_null_for_an_optional_array_alone(hosted, tmp_path):
    exported, y = Exported(hosted("cpu").build_dir, tmp_path), np.empty_like(X)
    for bias in (BIAS, None):
        assert exported("filter_f32", X, bias, TAPS, y, 2.0, 3, 40) == OK
        assert_filtered(y, bias)
    assert exported("filter_f32", X, BIAS, None, y, 2.0, 3, 40) == BAD_ARGUMENT
    assert exported("affine_f32", X, None, BIAS, y, 3, 40) == OK
    np.testing.assert_allclose(y, X / 40 + BIAS, rtol=1e-6)
    values = np.empty(8)
    assert exported("describe_f32", values, 3.0, c_int32(-9), c_int32(8)) == OK
    assert values.tolist() == [200, 3, 0.5, 6, 8, -3, 1, -9]


def test_exported_c_copies_constants_on_the_stream_before_the_launch(hosted, tmp_path):
    mock, driver = Path(__file__).parents[1] / "export" / "mock_cuda.c", tmp_path / "libcuda.so.1"
    run("cc", "-shared", "-fPIC", mock, "-Wl,-soname,libcuda.so.1", "-o", driver)
    call = "k_filter_f32(k_cuda((void *)9), (void *)0x1000, 0, (void *)0x2000, (void *)0x3000, 2, 3, 40)"
    (tmp_path / "main.c").write_text(f'#include "k.h"\nint main(void) {{ return {call}; }}')
    exported = compile_export(hosted("cuda:sm_90").build_dir, tmp_path)
    run("cc", tmp_path / "main.c", exported, "-o", tmp_path / "main", *LIBRARIES)
    assert run(tmp_path / "main", LD_LIBRARY_PATH=str(tmp_path), MOCK_PARAMS="88884").splitlines()[1:] == [
        "find _ZN6tables4tapsE",
        "copy 0x2000 to 0xc000 x12 stream=9",
        "launch filter_f32_b32 2,3,1 32,1,1 stream=9 1000 0 2000 3000 28",
    ]


def test_each_step_has_its_group_and_derives_scalars_from_it(hosted):
    variants = hosted("cuda:sm_90").load()["total"].variants
    launches = [resolve(one.plan, {"n": 1000}).dispatches for one in variants]
    groups = [[(one.group[0], one.scalars["threads"]) for one in own] for own in launches]
    assert groups == [[(32, 32), (8, 8)], [(32, 32), (16, 16)]]


def test_only_a_bundle_that_format_1_cannot_hold_is_labelled_2(hosted, tmp_path):
    def label(path):
        with zipfile.ZipFile(path) as archive:
            return json.loads(archive.read("bundle.json"))["schema"]

    project = hosted("cpu")
    kbuild.bundle([project.build_dir], tmp_path / "all.kbundle")
    assert (label(FIRST_FORMAT), label(tmp_path / "all.kbundle"), project.manifest()["schema"]) == (1, 2, 2)
    assert_filtered(kbuild.load(tmp_path / "all.kbundle")["filter"](X, TAPS, 2.0), None)
