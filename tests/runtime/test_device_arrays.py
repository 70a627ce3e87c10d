import copy
import gc
import pickle
import threading

import ml_dtypes
import numpy as np
import pytest
from support.projects import Project, need

import kbuild

SPECS = """
kernels:
  - name: shifted
    args: {x: "in f32[rows, cols]", y: "out f32[rows, cols]", by: f32}
    compute: "y[r, c] = x[r, c] + by;"
    <<: &quick {vector_sizes: [1], max_inner_dims: [32], views: false}
  - name: add_total
    args: {x: "in f32[n]", total: "inout f32[1]"}
    compute: total[0] += sum(x[i] for i);
    <<: *quick
  - name: count
    args: {ids: "in i32[n]", counts: "out i32[4]"}
    compute: counts[ids[i]] += 1;
    <<: *quick
"""
BACKENDS = ["cpu", "wgpu", "opencl", pytest.param("cuda", marks=pytest.mark.gpu)]
X = np.arange(15, dtype=np.float32).reshape(3, 5)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folders = {}

    def folder(backend):
        need(backend)
        if backend not in folders:
            project = Project(tmp_path_factory.mktemp(backend))
            project.write("k.yaml", SPECS)
            project.build(targets=[backend], probe=False)
            folders[backend] = project.build_dir
        return folders[backend]

    return folder


@pytest.fixture(params=BACKENDS)
def library(request, built):
    return kbuild.load(built(request.param))


def test_results_stay_on_the_device_until_they_are_read(library):
    y = library["shifted"](library["shifted"](x := library.array(X), 1), 2)
    assert (type(y), y.backend, y.shape, y.dtype) == (kbuild.Array, x.backend, X.shape, X.dtype)
    assert (y.numpy() == X + 3).all()
    x.write(7)
    assert library["shifted"](x, y=y, by=1) is y
    assert (np.asarray(y.reshape(-1)) == 8).all()


@pytest.mark.parametrize(
    "values",
    [
        X.T,
        X.astype(">f4"),
        X.astype(ml_dtypes.bfloat16),
        X > 3,
        np.int8(3),
        np.zeros((0, 3), np.int64),
        [1.5],
    ],
)
def test_an_array_holds_a_copy_of_any_values(library, values):
    for array in (library.array(values), copy.copy(library.array(values))):
        assert array.shape == np.shape(values)
        assert (array.numpy() == values).all()


def test_mistakes_with_arrays_are_named(library):
    x = library.array(X)
    for mistake, message in [
        (lambda: library["shifted"](x, y=x.reshape(3, 5), by=1), "overlap"),
        (lambda: library["shifted"](library.array(X, "f16"), 1), "f16"),
        (lambda: library.array(["a"]), "dtype"),
        (lambda: library.array([300], "u8"), "out of bounds"),
        (lambda: library.array(None, "f32"), "dtype"),
        (lambda: library.zeros((2, -1)), "negative"),
        (lambda: x.reshape(4, -1), "cannot take the shape"),
        (lambda: x.write(np.ones(4)), "cannot write"),
    ]:
        with pytest.raises(kbuild.ArgumentError, match=message):
            mistake()
    assert (x.numpy() == X).all()


def test_a_replay_runs_the_calls_on_what_the_arrays_hold_then(library):
    x, total, ids = library.zeros((300, 500)), library.zeros(1), library.array([1, 3, 3], "i32")
    with library.record() as step:
        library["add_total"](library["shifted"](x, 1), total)
        counts = library["count"].bind(ids)()
    assert total.numpy() == 0
    gc.collect()
    with pytest.raises(TypeError, match="cannot be copied"):
        copy.deepcopy(step)
    step()
    x.write(1)
    ids.write([0, 0, 2])
    with library.record() as twice:
        step()
        step()
    twice()
    assert total.numpy() == 5 * x.size
    assert counts.numpy().tolist() == [2, 0, 1, 0]


def test_a_recording_that_failed_is_not_replayed_and_other_threads_are_not_recorded(library):
    x, results = library.array(X), []
    with pytest.raises(kbuild.ArgumentError, match="have not run"), library.record() as step:
        thread = threading.Thread(target=lambda: results.append(library["shifted"](x, 1).numpy()))
        thread.start()
        thread.join()
        library["shifted"](x, 1).numpy()
    assert (results[0] == X + 1).all()
    with pytest.raises(kbuild.ArgumentError, match="without an error"):
        step()
    assert (library["shifted"](x, 2).numpy() == X + 2).all()


def test_a_replay_on_wgpu_is_one_submission(built, monkeypatch):
    import wgpu

    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    library, sent = kbuild.load(built("wgpu"), "wgpu", device=device), []
    x = library.array(X)
    with library.record() as step:
        for one in [library, kbuild.load(built("wgpu"), "wgpu", device=device)] * 50:
            x = one["shifted"](x, 1)
    submit = device.queue.submit
    monkeypatch.setattr(device.queue, "submit", lambda buffers: (sent.append(len(buffers)), submit(buffers)))
    step()
    assert sent == [1]
    assert (x.numpy() == X + 100).all()
    with pytest.raises(kbuild.ArgumentError, match="device object"):
        kbuild.load(built("wgpu"))["shifted"](x, 1)


def test_a_host_array_is_recorded_only_where_it_is_not_copied(built):
    with kbuild.load(built("cpu")).record() as step:
        y = kbuild.load(built("cpu"))["shifted"](X, 1)
    step()
    assert (y == X + 1).all()
    library = kbuild.load(built("wgpu"))
    with pytest.raises(kbuild.ArgumentError, match=r"'x' is not on the device"), library.record():
        library["shifted"](X, 1)
    with pytest.raises(BufferError, match="copy on the host"):
        np.from_dlpack(library.array(X))
    assert (np.from_dlpack(library.array(X), device="cpu") == X).all()


@pytest.mark.parametrize("backend", ["cpu", BACKENDS[-1]])
def test_dlpack_shares_the_memory_and_keeps_it_alive(built, backend):
    torch = pytest.importorskip("torch")
    library = kbuild.load(built(backend))
    array = library.array(torch.from_numpy(X).to(backend, torch.bfloat16).T)
    tensor, old_style = torch.from_dlpack(array), torch.from_dlpack(array.__dlpack__())
    tensor += 1
    assert (array.numpy() == X.T + 1).all()
    assert library.array(torch.tensor([1 + 2j]).conj().imag).numpy() == -2
    del array
    gc.collect()
    library.zeros(15)
    assert old_style.tolist() == tensor.tolist() == (X.T + 1).tolist()
    with pytest.raises(kbuild.ArgumentError, match="not Tensor"), library.record():
        library["shifted"](tensor.float().contiguous(), 1)
    assert pickle.loads(pickle.dumps(library)).array(X).backend == backend
