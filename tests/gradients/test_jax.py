"""A plain call is all that JAX needs."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import kbuild
from kbuild.runtime.kernel import Kernel

jax = pytest.importorskip("jax")
jnp = jax.numpy
pytestmark = pytest.mark.filterwarnings("error::kbuild.GradientWarning")
EPS = 1e-3
REFERENCE = {
    "norm": lambda x, weight, eps: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + eps) * weight,
    "loss": lambda x, target: jax.nn.logsumexp(x, -1) - jnp.take_along_axis(x, target[..., None], -1)[..., 0],
    "turn": lambda x, angle: x * jnp.cos(angle)[..., None],
    "blend": lambda rate, x, bias, y: y * y + rate * x,
    "ramp": lambda x: (x * x * jnp.arange(x.shape[0])[:, None], x.sum(), x.argmax(1)),
    "grow": jnp.exp,
}


@pytest.fixture
def rand(place):
    try:
        device, rng = jax.devices(place)[0], np.random.default_rng(0)
    except RuntimeError as error:
        pytest.skip(str(error))
    with jax.default_device(device):
        yield lambda *shape: jnp.asarray(rng.standard_normal(shape, np.float32))


def model(kernels):
    def run(x, weight, rate):
        hidden = kernels["turn"](kernels["norm"](x, weight, EPS), jax.lax.stop_gradient(x)[..., 0])
        hidden = kernels["blend"](rate, kernels["grow"](hidden), None, hidden * 0.5)
        ramped, _, best = kernels["ramp"](hidden.reshape(-1, x.shape[-1]))
        return kernels["loss"](ramped * 0.01, best).sum()

    return run


def assert_alike(got, wanted):
    for ours, theirs in zip(*map(jax.tree.leaves, (got, wanted)), strict=True):
        assert_allclose(ours, theirs, rtol=2e-4, atol=1e-4)


def with_gradients(function):
    return jax.value_and_grad(function, (0, 1, 2))


WAYS = {
    "grad": with_gradients,
    "jit of grad": lambda function: jax.jit(with_gradients(function)),
    "grad of jit": lambda function: with_gradients(jax.jit(function)),
    "remat": lambda function: jax.jit(with_gradients(jax.checkpoint(function))),
    "vmap of grad": lambda function: jax.jit(jax.vmap(with_gradients(function), (1, None, None))),
    "grad of vmap": lambda function: with_gradients(
        lambda *own: jax.vmap(function, (0, None, None))(*own).sum()
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_gradients_are_jaxs(kernels, rand, way):
    inputs = rand(2, 3, 8), rand(8), rand()
    assert_alike(WAYS[way](model(kernels))(*inputs), WAYS[way](model(REFERENCE))(*inputs))


def test_vmap_is_one_call_where_rows_are_independent(kernels, rand, monkeypatch):
    launches, call, x = [], Kernel._call_vetted, rand(4, 3, 5, 8)
    monkeypatch.setattr(Kernel, "_call_vetted", lambda *own: launches.append(1) or call(*own))
    for name, inputs, axes, calls in [
        ("norm", (x, rand(8), EPS), (1, None, None), 1),
        ("turn", (x, rand(3, 5)), (0, None), 1),
        ("norm", (x, rand(4, 8), EPS), (0, 0, None), 4),
        ("norm", (x, rand(8), rand(4) ** 2), (0, None, 0), 4),
        ("ramp", (x[0],), (0,), 3),
    ]:
        launches.clear()
        assert_alike(jax.vmap(kernels[name], axes)(*inputs), jax.vmap(REFERENCE[name], axes)(*inputs))
        assert len(launches) == calls
    launches.clear()
    assert_alike(jax.vmap(jax.vmap(kernels["grow"]))(x), jnp.exp(x))
    assert len(launches) == 1


def test_what_has_no_gradient_raises_or_warns(kernels, rand):
    x = rand(3, 8)
    with pytest.raises(kbuild.GradientError, match="'step' has no gradient"):
        jax.grad(lambda x: kernels["step"](0.5, x, x).sum())(x)
    first = jax.grad(lambda x: (kernels["norm"](x, x[0], EPS) ** 3).sum())
    with pytest.raises(kbuild.GradientError, match="'norm' has no second derivative"):
        jax.grad(lambda x: first(x).sum())(x)
    with pytest.warns(kbuild.GradientWarning, match="turn: 'angle'"):
        jax.grad(lambda angle: kernels["turn"](x, angle).sum())(x[:, 0])


PRELUDE = """
import sys, jax, jax.export, kbuild, numpy as np
jax.config.update("jax_num_cpu_devices", 2)
jax.config.update("jax_platforms", sys.argv[1])
kernels = kbuild.load("build")
x, weight = np.arange(32, dtype="f4").reshape(4, 8) / 9, np.arange(8, dtype="f4")
def total(x, weight):
    return kernels["loss"](kernels["norm"](x, weight, 1e-3), (x[:, 0] > 1).astype("i4")).sum()
wanted = jax.grad(total, (0, 1))(x, weight)
def check(got):
    for ours, theirs in zip(got, wanted):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)
"""
SHARDED = """
P, mesh = jax.sharding.PartitionSpec, jax.sharding.Mesh(np.array(jax.devices()), ("data",))
def sharded(function, out_specs):
    return jax.shard_map(function, mesh=mesh, in_specs=(P("data"), P()), out_specs=out_specs)
check(jax.jit(jax.grad(sharded(lambda *own: jax.lax.psum(total(*own), "data"), P()), (0, 1)))(x, weight))
check(jax.jit(sharded(jax.grad(total, (0, 1)), (P("data"), P())))(x, weight))
if hasattr(jax, "set_mesh"):
    with jax.set_mesh(jax.make_mesh((len(jax.devices()),), ("data",))):
        check(jax.jit(jax.grad(total, (0, 1)))(jax.device_put(x, P("data")), weight))
"""
EXPORTING = """
shapes = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 8"), "f4"), weight
open(sys.argv[2], "wb").write(jax.export.export(jax.jit(jax.grad(total, (0, 1))))(*shapes).serialize())
"""
IMPORTING = """
import sys, jax, jax.export, kbuild, numpy as np
jax.config.update("jax_platforms", sys.argv[1])
program = jax.export.deserialize(bytearray(open(sys.argv[2], "rb").read()))
inputs = np.ones((3, 8), "f4"), np.ones(8, "f4")
kernels = kbuild.load("build")
kernels["norm"].jax_function()
try:
    jax.block_until_ready(program.call(*inputs))
except Exception as error:
    print(error)
kernels["loss"].jax_function()
print(program.call(*inputs)[1].tolist()[:2])
"""


def test_gradients_under_shard_map(trained, rand, place):
    trained.run([sys.executable, "-c", PRELUDE + SHARDED, place])


def test_an_exported_gradient_runs_in_another_process_at_another_shape(trained, rand, place, tmp_path):
    pytest.importorskip("flatbuffers")
    trained.run([sys.executable, "-c", PRELUDE + EXPORTING, place, tmp_path / "program"])
    *error, last = trained.run(
        [sys.executable, "-c", IMPORTING, place, tmp_path / "program"]
    ).stdout.splitlines()
    assert "load the 'loss_saving' that this program was made with" in "".join(error)
    assert_allclose(eval(last), [-21 / 8, 3 / 8], rtol=1e-2)
