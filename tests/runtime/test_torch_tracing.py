"""Plain and bound calls under PyTorch's tracers, transforms and autograd."""

import copy
import io
import warnings

import numpy as np
import pytest

import kbuild

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("error::kbuild.GradientWarning")


@pytest.fixture(scope="module", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    return request.param


@pytest.fixture
def kernels(built, place):
    return built(place).load()


@pytest.fixture
def x(place):
    return torch.arange(24.0, device=place)


class Module(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def make_fx(function, x, **options):
    from torch.fx.experimental.proxy_tensor import make_fx

    return make_fx(function, **options)(x)


def compiled(function, *, fullgraph=True):
    torch.compiler.reset()
    return torch.compile(function, fullgraph=fullgraph, backend="aot_eager")


TRACERS = {
    "make_fx": make_fx,
    "make_fx before dispatch": lambda function, x: make_fx(function, x, pre_dispatch=True),
    "make_fx with symbols": lambda function, x: make_fx(function, x, tracing_mode="symbolic"),
    "jit": lambda function, x: torch.jit.trace(function, (x,)),
    "fx": lambda function, x: torch.fx.symbolic_trace(Module(function)),
    "export": lambda function, x: torch.export.export(Module(function), (x,)).module(),
    "compile": lambda function, x: compiled(function),
}


@pytest.mark.parametrize("tracer", TRACERS)
@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_a_traced_graph_runs_the_kernels(kernels, x, tracer, earlier_calls):
    def model(x):
        y, last = kernels["add_one"](x * 2, T="f32"), x.new_empty(1)
        kernels["axpy"](2.0, x, y)
        kernels["add_one"](y, y)
        return y + kernels["group_ends"](x, last=last)[0] + 10 * last

    for _ in range(earlier_calls):
        model(x)
    graph, other = TRACERS[tracer](model, x), x.flip(0)
    assert torch.equal(graph(other), 4 * other + 2 + 23)


@pytest.mark.parametrize("tracer", ["make_fx", "make_fx before dispatch", "jit", "compile"])
def test_a_traced_graph_runs_a_bound_call(kernels, x, tracer):
    bound = kernels["add_one"].bind(held := torch.zeros_like(x))
    graph = TRACERS[tracer](lambda x: (held.copy_(x), bound())[1] * 2, x)
    assert torch.equal(graph(x + 5), 2 * x + 12)


def test_what_the_op_cannot_take_breaks_a_compiled_graph_and_stops_other_tracers(kernels, x):
    def model(x):
        return kernels["axpy"](x[2], x, x.clone(), n=(x > -1).sum())

    assert torch.equal(compiled(model, fullgraph=False)(x), 3 * x)
    with pytest.raises(kbuild.ArgumentError, match="'n' must be a Python number"):
        make_fx(model, x)
    with pytest.raises(kbuild.ArgumentError, match="'x' must be a tensor"):
        make_fx(lambda y: kernels["axpy"](np.float32(1), np.ones(24, "f4"), y), x)
    with pytest.raises(kbuild.ArgumentError, match="cannot be bound"):
        make_fx(lambda x: kernels["add_one"].bind(x)(), x)


def test_fake_tensors_give_fake_results(kernels, x):
    from torch._subclasses import FakeTensor, FakeTensorMode

    for _ in range(3):
        kernels["transpose"](a := x.view(4, 6))
    with FakeTensorMode(allow_non_fake_inputs=True) as mode:
        results = [kernels["transpose"](fake := mode.from_tensor(a)), kernels["transpose"](a)]
    for result in (*results, kernels["transpose"](fake)):
        assert (type(result), result.shape) == (FakeTensor, (6, 4))
    with pytest.raises(kbuild.ArgumentError, match=r"'a'.*no memory"):
        kernels["transpose"].select(fake)


def test_transforms_see_a_call(kernels, x):
    add_one = kernels["add_one"]
    for _ in range(3):
        add_one(x)
    assert torch.equal(torch.vmap(add_one)(torch.stack([x, -x])), torch.stack([x, -x]) + 1)
    assert torch.equal(torch.func.functionalize(lambda x: add_one(x.clone().mul_(2)))(x), 2 * x + 1)
    with torch.autograd.forward_ad.dual_level(), pytest.warns(kbuild.GradientWarning):
        add_one(torch.autograd.forward_ad.make_dual(x, x))


@pytest.mark.xfail(
    torch.__version__ < "2.5", reason="it has no custom ops under these", raises=RuntimeError, strict=True
)
def test_transforms_that_differentiate_warn(kernels, x):
    add_one = kernels["add_one"]
    for _ in range(3):
        add_one(x)
    with pytest.warns(kbuild.GradientWarning):
        torch.func.grad(lambda x: (x + add_one(x)).sum())(x)
    with pytest.warns(kbuild.GradientWarning):
        torch.func.jvp(lambda x: x + add_one(x), (x,), (x,))


def test_a_tensor_with_no_memory_is_refused(kernels, x):
    for _ in range(3):
        kernels["add_one"](x)
    freed = x.clone()
    freed.untyped_storage().resize_(0)
    for empty in (freed, torch._efficientzerotensor(24, device=x.device)):
        with pytest.raises(kbuild.ArgumentError, match=r"'x'.*no memory"):
            kernels["add_one"](empty)


def test_every_kind_of_call_warns_of_a_lost_gradient_each_time(kernels, x):
    add_one, y = kernels["add_one"], x.clone()
    calls = [lambda: add_one(x), add_one.bind(x), lambda: add_one.torch_op()(x)]
    calls.append(lambda: kernels["axpy"](x[0] if x.requires_grad else 1.0, y, y.clone()))
    for call in calls * 3:
        call()
    x.requires_grad_()
    for call in [*calls, add_one.bind(x)] * 3:
        with torch.no_grad():
            call()
        with pytest.warns(kbuild.GradientWarning, match="'(x|alpha)' requires a gradient") as caught:
            call()
        assert [one.filename for one in caught if one.category is kbuild.GradientWarning] == [__file__]
    with pytest.warns(kbuild.GradientWarning, match="'alpha'"):
        kernels["axpy"].bind(x[0], y, y.clone())
    with pytest.warns(kbuild.GradientWarning, match="add_one: 'x'"):
        compiled(lambda x: x + add_one(x))(x).sum().backward()


def test_a_gradient_that_the_caller_supplies_is_not_warned_of(kernels, x):
    class AddOne(torch.autograd.Function):
        forward = staticmethod(lambda context, x: kernels["add_one"](x))
        backward = staticmethod(lambda context, gradient: gradient)

    op = kernels["add_one"].torch_op()
    op.op.register_autograd(lambda context, gradient: (gradient, None, None))
    x.requires_grad_()
    (AddOne.apply(x) + op(x)).sum().backward()
    assert x.grad.tolist() == [2] * 24


def test_autograd_notices_that_a_tensor_it_saved_was_overwritten(kernels, x):
    weight, y = x.clone().requires_grad_(), x.clone()
    for call in [lambda: kernels["axpy"](1.0, x, y), kernels["add_one"].bind(x, y)] * 4:
        loss = (weight * y).sum()
        call()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        for _ in range(3):
            assert torch.equal(kernels["axpy"](1.0, x, x.clone()), 2 * x)


def test_a_module_that_holds_a_kernel_or_an_op_is_copied_and_saved(kernels, x, place):
    add_one = kernels["add_one"]
    for function in (add_one, add_one.torch_op(), add_one.torch_op(f"tests::saved_{place}")):
        (module := Module(function))(x)
        torch.save(module, saved := io.BytesIO())
        for other in (copy.deepcopy(module), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)):
            assert torch.equal(other(x), x + 1)


def test_a_data_loaders_workers_call_kernels(built):
    add_one, x = built("cpu").load()["add_one"], torch.zeros(1 << 21)
    add_one(x)
    options = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 60}
    with warnings.catch_warnings(action="ignore"):  # JAX's, of any fork
        batches = list(torch.utils.data.DataLoader([x] * 3, batch_size=None, collate_fn=add_one, **options))
    assert torch.equal(torch.stack(batches), torch.stack([x + 1] * 3))
