"""Slices, transposes, broadcasts and reversals, as inputs and as outputs."""

import random
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_array_equal
from support.projects import Project, need
from support.shipping import FIRST_FORMAT

import kbuild

SPECS = Path(__file__).with_name("view_specs")
UNTOUCHED = -77


@cache
def _build(base, backend):
    project = Project(base / f"views-{backend}")
    shutil.copytree(SPECS, project.specs)
    chosen = ["-k", "blend", "-k", "row_sums"] * (backend == "wgpu")
    assert not project.build(*chosen, targets=[backend])["failures"]
    return project


@pytest.fixture
def viewing(tmp_path_factory):
    return lambda backend: need(backend) or _build(tmp_path_factory.getbasetemp(), backend)


@pytest.fixture
def kernels(viewing):
    return viewing("cpu").load()


def random_view(rng, shape, dtype=np.float32, *, may_repeat=False):
    """Of small whole numbers, within a block whose other elements are `UNTOUCHED`."""
    is_in_rows = rng.random() < 0.5
    order = list(range(len(shape)))
    order = (
        [*rng.sample(order[:-1], len(order[:-1])), *order[-1:]]
        if is_in_rows
        else rng.sample(order, len(order))
    )
    steps = [rng.choice([1, 1, 2, -1, -3]) for _ in shape]
    steps[-1:] = [1] * len(steps[-1:]) if is_in_rows else steps[-1:]
    own = [1 if may_repeat and rng.random() < 0.2 else length for length in shape]
    block = np.full(
        [own[axis] * abs(steps[axis]) + rng.choice([0, 0, 3]) for axis in order], UNTOUCHED, dtype
    )
    view = block.transpose(np.argsort(order))[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*(slice(length) for length in own), ...)]
    view[...] = np.random.default_rng(rng.getrandbits(32)).integers(0, 50, own)
    return (np.broadcast_to(view, shape) if own != list(shape) else view), block


def random_shape(rng, least, most):
    return tuple(rng.choice([1, 2, 3, 5, 16]) for _ in range(rng.randint(least, most)))


class OnHost:
    def __init__(self, backend):
        self.backend = backend

    def call(self, kernel, *pairs):
        return kernel(*(view for view, _ in pairs))


class OnGpu:
    """Copies the blocks over, and calls with the same views of them."""

    backend = "cuda"

    def call(self, kernel, *pairs):
        cupy = pytest.importorskip("cupy")
        blocks = [block if block is None else cupy.asarray(block) for _, block in pairs]

        def moved(view, block, there):
            start = there.data + (view.ctypes.data - block.ctypes.data)
            return cupy.ndarray(view.shape, view.dtype, start, view.strides)

        results = kernel(
            *(
                view if there is None else moved(view, block, there)
                for (view, block), there in zip(pairs, blocks, strict=True)
            )
        )
        for (_, block), there in zip(pairs, blocks, strict=True):
            if block is not None:
                block[...] = there.get()
        return tuple(one.get() for one in results) if isinstance(results, tuple) else results.get()


GPU = pytest.param(OnGpu(), marks=pytest.mark.gpu, id="cuda")
IN_PLACE = [pytest.param(OnHost("cpu"), id="cpu"), GPU]
EVERYWHERE = [*IN_PLACE, pytest.param(OnHost("wgpu"), id="wgpu")]


def assert_only_written(view, block, wanted):
    assert_array_equal(view, wanted)
    assert np.count_nonzero(block != UNTOUCHED) == view.size


@pytest.mark.parametrize("place", EVERYWHERE)
def test_an_elementwise_kernel_takes_views_of_any_rank(viewing, place):
    blend, rng = viewing(place.backend).load()["blend"], random.Random(1)
    for _ in range(150 if place.backend == "cpu" else 25):
        shape = random_shape(rng, 0, 5)
        a, b = (random_view(rng, shape, may_repeat=True) for _ in range(2))
        y = random_view(rng, shape)
        assert_array_equal(place.call(blend, a, b), 2 * a[0] + b[0], strict=True)
        place.call(blend, a, b, y)
        assert_only_written(*y, 2 * a[0] + b[0])


@pytest.mark.parametrize("place", IN_PLACE)
def test_reductions_take_views_with_leading_axes(viewing, place):
    kernels, rng = viewing(place.backend).load(), random.Random(2)
    for _ in range(150):
        shape = (*random_shape(rng, 0, 4), rng.choice([1, 7, 32, 100]))
        whole = random_view(rng, shape, np.int32, may_repeat=True)
        assert place.call(kernels["total"], whole) == whole[0].sum()
        x, w = random_view(rng, shape, may_repeat=True), random_view(rng, shape[-1:], may_repeat=True)
        y, top, w = random_view(rng, shape), random_view(rng, shape[:-1]), rng.choice([w, (None, None)])
        place.call(kernels["centred"], x, w, y, top)
        assert_only_written(*top, x[0].max(-1))
        assert_only_written(*y, x[0] - x[0].max(-1, keepdims=True) + (0 if w[0] is None else w[0]))


@pytest.mark.parametrize("place", EVERYWHERE)
def test_source_that_declares_strides_is_given_them(viewing, place):
    row_sums, rng = viewing(place.backend).load()["row_sums"], random.Random(3)
    for _ in range(25):
        shape = random_shape(rng, 2, 2)
        x, y = random_view(rng, shape, may_repeat=True), random_view(rng, shape[:1])
        place.call(row_sums, x, y)
        assert_only_written(*y, x[0].sum(1))
        assert_array_equal(place.call(row_sums, x), x[0].sum(1))


@pytest.mark.parametrize("place", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_slices_of_a_fused_tensor_are_updated_where_they_lie(viewing, place):
    torch, rope = pytest.importorskip("torch"), viewing(place).load()["rope"]
    qkv = torch.arange(2 * 5 * 3 * 4 * 32.0, device=place).reshape(2, 5, 3, 4, 32)
    wanted, turn = qkv.clone(), torch.arange(5 * 16.0, device=place).reshape(5, 16).expand(2, 5, 16)
    wanted[:, :, :2, :, :16] -= wanted[:, :, :2, :, 16:] * turn[:, :, None, None]
    q, k, _ = qkv.unbind(2)
    assert rope.select(q, k, turn).variant.twin_of
    rope(q, k, turn)
    assert torch.equal(qkv, wanted)


def test_a_traced_call_takes_views_too(kernels):
    torch = pytest.importorskip("torch")
    x = torch.arange(12.0).reshape(3, 4)
    compiled = torch.compile(lambda x: kernels["blend"](x.T, x.T), fullgraph=True, backend="aot_eager")
    assert torch.equal(compiled(x), 3 * x.T)
    assert torch.equal(kernels["dense_only"].torch_op()(x.T), x.T + 1)


def test_inductor_keeps_writes_to_several_views_of_one_tensor(kernels):
    torch = pytest.importorskip("torch")

    def step(x, fused):
        kernels["blend"](x, x, y=fused[0, :, 0])
        kernels["blend"](x, 2 * x, y=fused[0, :, 1])

    x, wanted, got = torch.arange(20.0).reshape(4, 5), torch.ones(3, 4, 2, 5), torch.ones(3, 4, 2, 5)
    step(x, wanted)
    torch.compile(step, fullgraph=True)(x, got)
    assert torch.equal(got, wanted)


def test_a_bound_call_follows_a_tensor_that_moves(kernels):
    torch = pytest.importorskip("torch")
    x = torch.ones(1 << 18)
    bound = kernels["blend"].bind(x, x)
    x.share_memory_().fill_(2)
    assert torch.equal(bound(), 3 * x)
    x.data = torch.full_like(x, 5)
    assert torch.equal(bound(), 3 * x)


def test_a_contiguous_call_never_runs_a_variant_for_views(kernels, viewing):
    x = np.zeros((4, 32), np.float32)
    assert not kernels["blend"].select(x[:1, :5], x[:1, 1:6]).variant.is_for_views
    assert kernels["blend"].select(x[:, :16], x[:, :16]).variant.tuning["VEC"] > 1
    record = viewing("cpu").manifest()["kernels"]["blend"]
    assert not any(one["is_for_views"] for one in record["variants"])
    assert {(one["status"], len(one["timings"])) for one in record["view_variants"]} == {("ok", 0)}


def test_a_large_array_with_its_axes_in_another_order_keeps_its_schedule(kernels):
    x = np.empty((4, 4096, 64, 128), np.float32).transpose(0, 2, 1, 3)
    assert "VIEW1" in kernels["blend"].select(x, x).entrypoint_name


def test_arrays_are_refused_just_when_they_share_an_element(kernels):
    rng, memory = random.Random(4), np.zeros(200, np.float32)
    verdicts = set()
    for _ in range(1500):
        shape = tuple(rng.randint(1, 4) for _ in range(rng.randint(1, 3)))
        a, y = (
            as_strided(memory[100 + rng.randint(-6, 6) :], shape, [4 * rng.randint(-7, 7) for _ in shape])
            for _ in range(2)
        )
        places = [one.ctypes.data + np.tensordot(one.strides, np.indices(shape), 1) for one in (a, y)]
        is_apart = np.array_equal(*places) or not np.intersect1d(*places).size
        is_sound = is_apart and np.unique(places[1]).size == y.size
        verdicts.add(is_sound)
        if is_sound:
            kernels["blend"].select(a, np.zeros(shape, np.float32), y)
        else:
            with pytest.raises(kbuild.ArgumentError, match="overlap"):
                kernels["blend"].select(a, np.zeros(shape, np.float32), y)
    assert verdicts == {True, False}


def test_what_cannot_be_taken_is_named(kernels):
    x, deep = np.zeros((6, 6), np.float32), np.zeros((3,) * 7, np.float32)[(slice(2),) * 7]
    for name, args, keywords, message in [
        ("dense_only", [x.T], {}, "'x' is not contiguous"),
        ("blend", [x[:2, :3], x[:3, :2]], {}, "the axes of 'b' .* too unevenly"),
        ("blend", [deep, deep], {}, "the axes of 'a' .* too unevenly"),
        ("blend", [np.zeros(4, "f4,u1")["f0"]] * 2, {}, "'a'.* not whole elements"),
        ("row_sums", [x], {"x_stride0": 7}, "'x_stride0' is 7"),
    ]:
        with pytest.raises(kbuild.ArgumentError, match=f"^{name}: .*{message}"):
            kernels[name](*args, **keywords)
    with pytest.raises(kbuild.ArgumentError, match="'x' is not contiguous"):
        kbuild.load(FIRST_FORMAT, "cpu")["axpy"](2, x.T, x.copy())


def test_a_bundle_keeps_what_views_need(viewing, tmp_path):
    kbuild.bundle(viewing("cpu").build_dir, tmp_path / "k.kbundle")
    blend, x = kbuild.load(tmp_path / "k.kbundle")["blend"], np.arange(96.0, dtype="f4").reshape(3, 32)
    for view in (x[:, :16], x.T):
        assert_array_equal(blend(view, view), 3 * view)
        assert blend.select(view, view).match == "exact"


def test_source_that_ignores_its_strides_fails_its_check(project):
    need("cpu")
    shutil.copytree(SPECS, project.specs)
    project.edit("kernels.okl", "c * x_stride1", "c")
    (failure,) = project.build("-k", "row_sums", status=1)["failures"]
    assert "wrong result" in failure["reason"] and "x has the shape" in failure["reason"]


@pytest.mark.parametrize(
    ("declaration", "message"),
    [
        ('y: "out strided f32[n] = 0"', "cannot be filled"),
        ('y: "out f32[n]", s: "scratch strided f32[n]"', "cannot be strided"),
        ('y: "out f32[n]", x: "in constant strided f32[4]"', "cannot read"),
        ('y: "out strided f32[n]", y_stride0: f32', "must be an integer"),
        ('y: "out strided f32[y_stride0]"', "this array's stride"),
    ],
)
def test_a_mistake_with_strided_is_a_spec_error(project, declaration, message):
    project.write("k.yaml", f"name: k\nargs: {{{declaration}}}\nelementwise: y = 1")
    assert message in project.kbuild("check", "specs", status=2).stderr
