"""A plain call is all that PyTorch needs."""

import io
import pickle

import pytest

import kbuild
from kbuild.runtime.extension import core

torch = pytest.importorskip("torch")
F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("error::kbuild.GradientWarning")
EPS = 1e-3
needs_a_later_torch = pytest.mark.xfail(torch.__version__ < "2.5", reason="see docs/platforms.md")


@pytest.fixture
def rand(place):
    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    torch.manual_seed(0)
    torch.compiler.reset()
    return lambda *shape: torch.randn(shape, device=place).requires_grad_()


class Reference:
    """The same kernels from PyTorch's own operations."""

    def __getitem__(self, name):
        return getattr(self, name)

    def norm(self, x, weight, eps):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight

    def loss(self, logits, target):
        return logits.logsumexp(-1) - logits.gather(-1, target.long()[..., None])[..., 0]

    def turn(self, x, angle):
        return x * angle.cos()[..., None]

    def blend(self, rate, x, bias, y):
        return y.copy_(y.clone() ** 2 + rate * x + (0 if bias is None else bias))

    def ramp(self, x):
        return x * x * torch.arange(x.shape[0], device=x.device)[:, None], x.sum(), x.argmax(1).int()

    def grow(self, x):
        return x.exp()


def model(kernels, x, weight, rate):
    hidden = kernels["turn"](kernels["norm"](x, weight, EPS), x.detach()[..., 0])
    hidden = kernels["blend"](rate, kernels["grow"](hidden), None, hidden * 0.5)
    ramped, total, best = kernels["ramp"](hidden.flatten(0, -2))
    return kernels["loss"](ramped * 0.01, best).sum() + total


def assert_trains_alike(ours, theirs, *inputs, **tolerances):
    results = [function(*inputs) for function in (ours, theirs)]
    torch.testing.assert_close(*results, **{"rtol": 1e-4, "atol": 1e-4} | tolerances)
    gradients = [
        torch.autograd.grad(one.sum(), [own for own in inputs if own.requires_grad]) for one in results
    ]
    torch.testing.assert_close(*gradients, **{"rtol": 1e-4, "atol": 1e-4} | tolerances)


class Module(torch.nn.Module):
    def __init__(self, kernels):
        super().__init__()
        self.kernels = kernels

    def forward(self, x, weight, rate):
        return model(self.kernels, x, weight, rate)


def through_ops(module):
    return Module({name: one.torch_op() for name, one in module.kernels.items()})


def checkpointed(module):
    from torch.utils.checkpoint import checkpoint

    return lambda *own: checkpoint(module, *own, use_reentrant=False)


WAYS = {
    "eagerly": lambda module: module,
    "through ops": through_ops,
    "checkpointed": checkpointed,
    "compiled": lambda module: torch.compile(module, fullgraph=True, backend="aot_eager"),
    "pickled": lambda module: pickle.loads(
        pickle.dumps(
            Module({name: module.kernels[name] for name in ("norm", "turn", "blend", "grow", "ramp", "loss")})
        )
    ),
}


@pytest.mark.parametrize("way", WAYS)
def test_gradients_are_pytorchs(kernels, rand, way):
    inputs = rand(2, 3, 8), rand(8), rand()
    assert_trains_alike(WAYS[way](Module(kernels)), Module(Reference()), *inputs)


def test_inductor_compiles_one_graph_for_every_shape(kernels, rand):
    compiled = torch.compile(Module(kernels), fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for shape in ((2, 3, 8), (5, 7, 12)):
            assert_trains_alike(compiled, Module(Reference()), rand(*shape), rand(shape[-1]), rand())


def test_a_backward_op_exists_before_any_backward_pass_is_traced(kernels, rand):
    """As a graph from torch.compile's disk cache needs."""
    kernels["loss"].torch_op()
    assert kernels["loss_saving_backward"]._torch_ops and kernels["loss_backward"]._torch_ops


def test_an_exported_program_is_saved_and_then_trained(kernels, rand):
    def small(own):
        class Small(torch.nn.Module):
            def forward(self, x, weight):
                return own["loss"](own["norm"](x, weight, EPS), (x[:, 0] > 0).int())

        return Small()

    shapes, saved = ({0: torch.export.Dim("rows")}, None), io.BytesIO()
    program = torch.export.export(
        small(kernels), (rand(3, 8).detach(), rand(8).detach()), dynamic_shapes=shapes
    )
    torch.export.save(program, saved)
    loaded = torch.export.load(io.BytesIO(saved.getvalue())).module()
    assert_trains_alike(loaded, small(Reference()), rand(5, 8), rand(8))


@needs_a_later_torch
def test_a_scalar_that_changes_does_not_recompile(kernels, rand):
    x, y = rand(6).detach(), rand(6).detach()
    for rates in ([0.5, 0.25, 3.0], [torch.tensor(one, device=x.device) for one in (0.5, 0.25, 3.0)]):
        torch.compiler.reset()
        step = torch.compile(
            lambda rate: kernels["step"](rate, x, y), fullgraph=True, dynamic=True, backend="aot_eager"
        )
        with torch._dynamo.config.patch(error_on_recompile=True):
            for rate in rates:
                wanted = y - rate * x
                torch.testing.assert_close(step(rate), wanted)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_autocast_converts_what_fits_no_case(kernels, rand, place, is_compiled):
    def layer(own):
        def run(x, matrix, weight):
            with torch.autocast(place, torch.bfloat16):
                hidden = own["norm"](x @ matrix, weight, EPS)
                assert own is not kernels or hidden.dtype == torch.bfloat16
                return own["grow"](hidden).float()

        return (
            torch.compile(run, fullgraph=True, backend="aot_eager") if is_compiled and own is kernels else run
        )

    inputs = rand(3, 4), rand(4, 8), rand(8)
    assert_trains_alike(layer(kernels), layer(Reference()), *inputs, rtol=0.1, atol=0.3)
    with torch.no_grad():
        assert layer(kernels)(*inputs).shape == (3, 8)
    with pytest.raises(kbuild.ArgumentError, match="'weight' has the dtype"):
        kernels["norm"](inputs[0].bfloat16(), rand(4), EPS)


@pytest.fixture
def launches(monkeypatch):
    """The calls that got as far as running."""
    made, call = [], core.call

    def counted(kernel, dispatcher, *rest):
        result = call(kernel, dispatcher, *rest)
        made.extend([dispatcher.name] * (result is not None))
        return result

    monkeypatch.setattr(core, "call", counted)
    return made


@needs_a_later_torch
def test_vmap_is_one_call_where_rows_are_independent(kernels, rand, launches):
    x, weight, angle = rand(3, 5, 8), rand(8), rand(3).detach()
    for name, inputs, axes, calls in [
        ("norm", (x, weight), (1, None), 1),
        ("turn", (x, angle), (1, None), 1),
        ("norm", (x[0], rand(4, 8)), (None, 0), 4),
        ("ramp", (x,), (0,), 3),
    ]:

        def mapped(own, name=name, axes=axes):
            rest = [EPS] * (name == "norm")
            return torch.vmap(lambda *arrays: own[name](*arrays, *rest)[0 if name == "ramp" else ...], axes)

        launches.clear()
        mapped(kernels)(*inputs)
        assert len(launches) == calls
        assert_trains_alike(mapped(kernels), mapped(Reference()), *inputs)


@needs_a_later_torch
def test_per_sample_gradients_by_torch_func(kernels, rand):
    x, weight = rand(4, 3, 8).detach(), rand(8).detach()

    def each(own):
        def total(weight, x):
            return own["loss"](own["norm"](x, weight, EPS), (x[..., 0] > 0).int()).sum()

        inner = torch.func.grad(lambda weight: torch.vmap(total, (None, 0))(weight, x).sum())(weight)
        return torch.vmap(torch.func.grad(total), (None, 0))(weight, x), inner

    torch.testing.assert_close(each(kernels), each(Reference()), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("through_op", [False, True])
def test_a_second_derivative_raises(kernels, rand, through_op):
    x, norm = rand(3, 8), kernels["norm"].torch_op().op if through_op else kernels["norm"]
    (first,) = torch.autograd.grad(norm(x, rand(8), EPS).sum(), x, create_graph=True)
    with pytest.raises(kbuild.GradientError, match="'norm' has no second derivative"):
        (first.sum() + x.sum()).backward()


@pytest.mark.parametrize("way", ["plain", "op", "mapped", "compiled"])
def test_forward_mode_raises(kernels, rand, way):
    x, grow = rand(3, 8).detach(), kernels["grow"]
    own = {"op": grow.torch_op(), "mapped": torch.vmap(grow)}.get(way, grow)

    def tangent(x):
        return torch.func.jvp(own, (x,), (x,))[1]

    with pytest.raises(kbuild.GradientError, match="no forward-mode"):
        (torch.compile(tangent, backend="aot_eager") if way == "compiled" else tangent)(x)


@needs_a_later_torch
def test_batches_of_gradients_and_of_nothing(kernels, rand):
    x, grow = rand(2, 3).detach(), kernels["grow"]
    torch.testing.assert_close(
        *(torch.autograd.functional.jacobian(one, x, vectorize=True) for one in (grow, torch.exp))
    )
    torch.testing.assert_close(torch.func.grad(lambda x: grow.torch_op()(x).sum())(x), x.exp())
    assert torch.vmap(kernels["ramp"])(x.new_zeros(0, 2, 3))[0].shape == (0, 2, 3)


def test_an_input_that_is_not_differentiated_is_warned_of(kernels, rand):
    with pytest.warns(kbuild.GradientWarning, match="turn: 'angle'") as caught:
        y = kernels["turn"](x := rand(3, 8), rand(3))
    assert caught[0].filename == __file__
    assert torch.autograd.grad(y.sum(), x)[0].shape == x.shape


def test_only_what_the_backward_kernel_reads_is_kept(kernels, rand):
    kept, x = [], rand(3, 8)
    with torch.autograd.graph.saved_tensors_hooks(
        lambda one: kept.append(tuple(one.shape)) or one, lambda one: one
    ):
        kernels["turn"](x, x.detach()[:, 0])
        kernels["loss"](x, torch.zeros(3, dtype=torch.int32, device=x.device))
    assert kept == [(3,), (3, 8), (3,), (3,), (3,)]


def test_an_output_that_is_passed_gets_the_gradient(kernels, rand):
    def into(own):
        def run(x, weight):
            hidden = x * 2
            if own is kernels:
                assert own["grow"](hidden, hidden) is hidden
                own["norm"](hidden, weight, EPS, y := torch.empty_like(x))
                return y
            return own["norm"](own["grow"](hidden), weight, EPS)

        return run

    assert_trains_alike(into(kernels), into(Reference()), rand(3, 8), rand(8))


def test_a_bound_call_trains_again_and_again(kernels, rand):
    bound = kernels["grow"].bind(x := rand(3, 8))
    for _ in range(2):
        bound().sum().backward()
    torch.testing.assert_close(x.grad, 2 * x.detach().exp())


def test_the_backward_kernel_is_an_ordinary_one(kernels, rand):
    x, weight, seed = rand(2, 3, 8), rand(8), rand(2, 3, 8).detach()
    wanted = torch.autograd.grad(Reference().norm(x, weight, EPS), (x, weight), seed)
    with torch.no_grad():
        got = kernels["norm_backward"](x=x, weight=weight, eps=EPS, grad_y=seed)
    torch.testing.assert_close(got, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.gpu
def test_a_whole_step_is_captured_in_a_cuda_graph(kernels, rand, place):
    if place != "cuda":
        pytest.skip("it is for CUDA")
    x, weight, target = rand(64, 128), rand(128), torch.zeros(64, dtype=torch.int32, device=place)

    def step(own):
        return torch.autograd.grad(own["loss"](own["norm"](x, weight, EPS), target).sum(), (x, weight))

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        step(kernels)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        got = step(kernels)
    with torch.no_grad():
        x.normal_()
    graph.replay()
    torch.testing.assert_close(got, step(Reference()), rtol=1e-3, atol=1e-4)
    with (
        pytest.raises(kbuild.ArgumentError, match=r"rate: in f32\[\]"),
        torch.no_grad(),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        kernels["step"](weight[0], x, x.clone())
