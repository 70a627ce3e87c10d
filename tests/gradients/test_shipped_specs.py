"""The differentiable kernels of specs/, in f64, under PyTorch's own checks and in a model."""

import pytest
import yaml
from support.projects import REPOSITORY, need

import kbuild

torch = pytest.importorskip("torch")
F = torch.nn.functional

FILES = [yaml.safe_load((REPOSITORY / "specs" / name).read_text()) for name in ("rows.yaml", "indexing.yaml")]
SPECS = {one["name"]: one for file in FILES for one in file["kernels"] if "gradients" in one}
SIZES = {"rows": 3, "tokens": 3, "cols": 8, "vocab": 8, "half": 4, "heads": 2}
WIDTH, VOCABULARY, EPS = 16, 24, 1e-5


@pytest.fixture(scope="module")
def kernels(place):
    need(place)
    specs = [one | {"dtypes": ["f64"], "views": False, "max_variants": 2} for one in SPECS.values()]
    return kbuild.build(*specs, targets=place, probe=False).load()


def arguments(kernel, place):
    for arg in kernel.signature.args:
        shape = [eval(axis, {}, SIZES) for axis in arg.shape]
        if not arg.is_array:
            yield EPS
        elif arg.dtype == "i64":
            yield torch.randint(8, shape, device=place)
        elif arg.is_input:
            yield torch.randn(shape, dtype=torch.float64, device=place).requires_grad_(
                arg.name in SPECS[kernel.name]["gradients"]
            )


def test_these_are_all_that_have_gradients():
    assert sum(one.read_text().count("gradients:") for one in (REPOSITORY / "specs").glob("*.yaml")) == len(
        SPECS
    )


@pytest.mark.parametrize("name", SPECS)
def test_gradcheck_and_opcheck_pass(kernels, place, name):
    inputs = tuple(arguments(kernels[name], place))
    assert torch.autograd.gradcheck(kernels[name], inputs)
    torch.library.opcheck(kernels[name].torch_op().op, inputs)


def rope(x, cos, sin):
    (a, b), cos, sin = x.chunk(2, -1), cos[..., None, :], sin[..., None, :]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


PYTORCHS = {
    "rmsnorm": lambda x, weight, eps: x * torch.rsqrt((x * x).mean(-1, keepdim=True) + eps) * weight,
    "layernorm": lambda x, weight, bias, eps: F.layer_norm(x, weight.shape, weight, bias, eps),
    "softmax": lambda x: x.softmax(-1),
    "swiglu": lambda x: F.silu(x.chunk(2, -1)[0]) * x.chunk(2, -1)[1],
    "rope": rope,
    "cross_entropy": lambda logits, target: F.cross_entropy(logits.mT, target, reduction="none"),
}


class Transformer(torch.nn.Module):
    def __init__(self, kernels):
        super().__init__()
        self.kernels, self.embedding = kernels, torch.nn.Embedding(VOCABULARY, WIDTH)
        self.qkv, self.up, self.head = (
            torch.nn.Linear(WIDTH, size) for size in (3 * WIDTH, 2 * WIDTH, VOCABULARY)
        )
        self.first, self.second, self.bias = (torch.nn.Parameter(torch.rand(WIDTH) + 0.5) for _ in range(3))

    def forward(self, tokens):
        own, x = self.kernels, self.embedding(tokens)
        angles = (torch.arange(tokens.shape[1])[:, None] / 3.0 ** torch.arange(4)).to(x).repeat(len(x), 1, 1)
        q, k, v = self.qkv(own["rmsnorm"](x, self.first, EPS)).unflatten(-1, (3, 2, 8)).unbind(2)
        q, k = (own["rope"](one.contiguous(), angles.cos(), angles.sin()) for one in (q, k))
        weights = own["softmax"](torch.einsum("bihd,bjhd->bhij", q, k).contiguous())
        x = x + torch.einsum("bhij,bjhd->bihd", weights, v).flatten(2)
        x = x + own["swiglu"](self.up(own["layernorm"](x, self.second, self.bias, EPS)))
        return own["cross_entropy"](self.head(x), tokens.roll(-1, 1)).mean()


def losses(kernels, place):
    torch.manual_seed(0)
    model, tokens = Transformer(kernels).to(place, torch.float64), torch.randint(VOCABULARY, (4, 6)).to(place)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        optimizer.zero_grad()
        (loss := model(tokens)).backward()
        optimizer.step()
        yield loss.item()


def test_a_transformer_learns_as_it_does_with_pytorchs_operations(kernels, place):
    ours, theirs = list(losses(kernels, place)), list(losses(PYTORCHS, place))
    assert ours == pytest.approx(theirs, rel=1e-6)
    assert ours[-1] < ours[0] / 10
