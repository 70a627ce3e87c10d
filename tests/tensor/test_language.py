"""Each statement and rule of `compute`, built and called as a user would, against NumPy."""

import time

import numpy as np
import pytest
from support import formulas, plain_loops
from support.native import RUNNING
from support.projects import need
from support.sampling import RUNS_ALL, representative

import kbuild

# Each kernel is a run of the compiler. These are the ones that the `representative` tests call.
ON_SYCL = ["cross_entropy", "segments"]
pytestmark = pytest.mark.slow_on("sycl")

ROWS = "x: in f32[rows, cols]; y: out f32[rows, cols]"
KERNELS = {
    "cross_entropy": (
        "logits: in f32[rows, vocab]; target: in i32[rows]; loss: out f32[rows]",
        "top[r] = max(logits[r, c] for c); total[r] = sum(exp(logits[r, c] - top[r]) for c);"
        "loss[r] = log(total[r]) + top[r] - logits[r, target[r]];",
    ),
    "swiglu": (
        "x: in f32[rows, 2 * half]; y: out f32[rows, half]",
        "y[r, c] = silu(x[r, c]) * x[r, c + half];",
    ),
    "channel_mean": (
        "x: in f32[batch, channels, height, width]; mean: out f32[channels]",
        "mean[c] = sum(x[b, c, h, w] for b, h, w) / (batch * height * width);",
    ),
    "extremes": (
        "x: in f32[rows, cols]; high: out f32[rows]; low: out f32[rows];"
        "best: out i32[rows]; worst: out i32[rows]",
        "high[r] = max(x[r, c] for c); low[r] = min(x[r, c] for c);"
        "best[r] = argmax(x[r, c] for c); worst[r] = argmin(x[r, c] for c);",
    ),
    "unequal": (
        "x: in f32[n]; w: in f32[n]; differs: out bool[n]; is_true: out bool[n]",
        "differs[i] = x[i] != w[i]; is_true[i] = x[i];",
    ),
    "scaled_softmax": (
        ROWS + "; scale: f32",
        "top[r] = max(x[r, c] * scale for c); total[r] = sum(exp(x[r, c] * scale - top[r]) for c);"
        "y[r, c] = exp(x[r, c] * scale - top[r]) / total[r];",
    ),
    "cumsum": (ROWS, "t[r, c] = sum(x[r, j] for j <= c); y[r, c] = t[r, c];"),
    "sparse": (
        "values: in f32[nnz]; columns: in i32[nnz]; starts: in i32[rows + 1];"
        "x: in f32[cols]; y: out f32[rows]",
        "y[i] = sum(values[p] * x[columns[p]] for starts[i] <= p < starts[i + 1]);",
    ),
    "convolve": (ROWS + "; w: in f32[3, 3]", "y[i, j] = sum(x[i + a - 1, j + b - 1] * w[a, b] for a, b);"),
    "scatter": (
        "table: inout f32[v, d]; index: in i32[n]; grad: in f32[n, d]",
        "table[index[t], c] += grad[t, c];",
    ),
    "dropout": (
        "x: in f32[n]; seed: u32; p: f32; y: out f32[n]; drawn: out f32[n]",
        "y[i] = random(seed, i) < p ? 0 : x[i] / (1 - p); drawn[i] = random(seed, i - 5);",
    ),
    "linear": (
        "a: in f32[m, k]; b: in f32[k, n]; bias: in f32[n]; c: out f32[m, n]",
        "c[i, j] = fmax(sum(a[i, k] * b[k, j] for k) + bias[j], 0);",
    ),
    "attention": (
        "q: in f32[B, H, N, D]; k: in f32[B, H, N, D]; v: in f32[B, H, N, D];"
        "scale: f32; o: out f32[B, H, N, D]",
        "s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * scale;"
        "top[b, h, i] = max(s[b, h, i, j] for j <= i);"
        "total[b, h, i] = sum(exp(s[b, h, i, j] - top[b, h, i]) for j <= i);"
        "o[b, h, i, d] = sum(exp(s[b, h, i, j] - top[b, h, i]) * v[b, h, j, d] for j <= i) / total[b, h, i];",
    ),
    "shuffle": (
        "z: inout i32[n]",
        "z[i] = z[n - 1 - i]; z[i + 1] += z[i] for i < n; z[2 * i] *= 0.5 for i < n;",
    ),
    "neighbours": ("x: in f32[n]; at: in i32[m]; y: out f32[m]", "y[i] = x[at[i]] + x[at[i] + 1];"),
    "segments": (
        "x: in f32[n]; ids: in i32[n]; mean: inout f32[s]; seen: out bool[s]",
        "total[g] = 0 for g < s; count[g] = 0 for g < s; total[ids[i]] += x[i]; count[ids[i]] += 1;"
        "mean[g] = total[g] / count[g] if count[g]; seen[ids[i]] |= x[i] > 0;",
    ),
    "runs": (
        "x: in f32[n]; starts: in i32[n + 1]; y: inout f32[total]",
        "y[p] = x[i] for i < n, starts[i] <= p < starts[i + 1];",
    ),
}


def spec(name):
    args, body = KERNELS[name]
    lines = "".join(f"\n  {one.strip()}" for one in args.split(";"))
    return f"name: {name}\nargs:{lines}\ncompute: |\n  {body}\n"


@pytest.fixture(scope="module", params=RUNNING)
def kernels(request, tmp_path_factory):
    """With one schedule each. The generated programs meet the others."""
    need(request.param)
    root = tmp_path_factory.mktemp("language")
    (root / "specs").mkdir()
    for name in ON_SYCL if request.param == "sycl" and not RUNS_ALL else KERNELS:
        (root / "specs" / f"{name}.yaml").write_text(spec(name) + "max_inner_dims: [32]\n")
    kbuild.build(root / "specs", build_dir=root / "build", targets=request.param, probe=False)
    return kbuild.load(root / "build", request.param)


def values(*shape):
    return np.random.default_rng(sum(shape)).uniform(-2, 3, shape).astype(np.float32)


def integers(*numbers):
    return np.array(numbers, np.int32)


def assert_close(got, wanted):
    np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)


@representative
def test_cross_entropy(kernels):
    logits, target = values(3, 1001), integers(1000, 0, 7)
    logits[1, 1:900] = -np.inf
    wanted = np.log(np.exp(logits).sum(1)) - logits[range(3), target]
    assert_close(kernels["cross_entropy"](logits, target), wanted)


def test_a_scaled_softmax_of_huge_scores_is_one_at_the_greatest(kernels):
    x = values(3, 50) * np.float32(1e20)
    assert_close(kernels["scaled_softmax"](x, scale=0.3), x == x.max(1, keepdims=True))


def test_a_size_may_stand_in_a_subscript(kernels):
    x = values(3, 14)
    assert_close(kernels["swiglu"](x), x[:, :7] / (1 + np.exp(-x[:, :7])) * x[:, 7:])


def test_a_reduction_may_run_over_several_axes(kernels):
    x = values(3, 5, 7, 9)
    assert_close(kernels["channel_mean"](x), x.mean((0, 2, 3)))


def test_nan_is_the_extreme_and_the_first_of_equals_wins(kernels):
    x = np.round(values(5, 333))
    x[1, [70, 300]], x[2], x[3], x[4, [9, 200]] = np.nan, -np.inf, np.inf, np.inf
    wanted = x.max(1), x.min(1), x.argmax(1), x.argmin(1)
    np.testing.assert_array_equal(kernels["extremes"](x), wanted)


def test_nan_differs_from_everything(kernels):
    x, w = np.array([[np.nan, np.nan, 0, 1], [np.nan, 1, np.nan, 1]], np.float32)
    np.testing.assert_array_equal(kernels["unequal"](x, w), [x != w, x != 0])


def test_over_nothing_a_reduction_gives_its_identity_or_no_index(kernels):
    np.testing.assert_array_equal(kernels["extremes"](values(1, 0)), [[-np.inf], [np.inf], [-1], [-1]])


def test_a_scan_takes_linear_time(kernels):
    x = np.round(values(1, 2**20))
    start = time.process_time()
    np.testing.assert_array_equal(kernels["cumsum"](x), x.cumsum(1))
    assert time.process_time() - start < 20, "as a sum for each element, it takes minutes"


def test_data_may_give_a_range(kernels):
    entries, x = values(6), values(4)
    y = kernels["sparse"](entries, integers(0, 3, 1, 1, 2, 3), integers(0, 2, 2, 5, 9), x)
    assert_close(y, [entries[:2] @ x[[0, 3]], 0, entries[2:5] @ x[[1, 1, 2]], entries[5] * x[3]])


def test_a_window_is_padded_with_zeros(kernels):
    x, w = values(5, 37), values(3, 3)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1), (3, 3))
    assert_close(kernels["convolve"](x, w=w), (windows * w).sum((2, 3)))


def test_a_scatter_adds_repeats_and_drops_what_is_out_of_range(kernels):
    table, grad = values(4, 9), values(7, 9)
    wanted = table.copy()
    np.add.at(wanted, [3, 0, 3], grad[:3])
    kernels["scatter"](table, integers(3, 0, 3, -1, 4, 2**31 - 1, -(2**31)), grad)
    assert_close(table, wanted)


def test_a_read_out_of_range_gives_0(kernels):
    x = np.array([1, 2, 4], np.float32)
    at = integers(-2, -1, 0, 2, 3, 2**31 - 1, -(2**31))
    assert kernels["neighbours"](x, at).tolist() == [0, 1, 3, 4, 0, 0, 0]


def test_random_has_the_bits_of_threefry(kernels):
    x, seed = values(300), 2**32 - 5
    y, drawn = kernels["dropout"](x, seed, 0.25)
    wanted = np.array([plain_loops.random(seed, i) for i in range(-5, 300)])
    assert drawn.tolist() == wanted[:300].tolist()
    assert_close(y, np.where(wanted[5:] < 0.25, 0, x / 0.75))


def test_the_threefry_of_these_tests_is_the_one_that_jax_has():
    """JAX's has 20 rounds."""
    jax = pytest.importorskip("jax.extend.random")
    key, counter = (0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3)
    wanted = jax.threefry_2x32(np.array(key, np.uint32), np.array(counter, np.uint32))
    assert list(plain_loops.threefry(key, counter, rounds=20)) == wanted.tolist()


def test_a_product_of_matrices_may_name_its_index_as_its_size(kernels):
    a, b, bias = values(5, 33), values(33, 7), values(7)
    assert_close(kernels["linear"](a, b, bias), np.maximum(a @ b + bias, 0))


def test_causal_attention(kernels):
    q, k, v = values(3, 2, 3, 11, 5)
    weights = np.tril(np.exp(q @ k.swapaxes(2, 3) * 0.3))
    assert_close(kernels["attention"](q, k, v, 0.3), weights @ v / weights.sum(-1, keepdims=True))


def test_a_statement_reads_the_values_from_before_it_began(kernels):
    z = np.arange(5001, dtype=np.int32)
    wanted = z[::-1].copy()
    wanted[1:] += wanted[:-1].copy()
    wanted[::2] //= 2
    kernels["shuffle"](z)
    np.testing.assert_array_equal(z, wanted)


@representative
def test_a_temporary_that_began_as_0_takes_fractions(kernels):
    mean = np.full(3, 9, np.float32)
    _, seen = kernels["segments"](np.array([0.25, -0.5, 0.5], np.float32), integers(0, 2, 0), mean)
    assert mean.tolist() == [0.375, 9, -0.5]
    assert seen.tolist() == [True, False, False]


def test_each_point_may_set_a_run_of_elements(kernels):
    y = np.full(6, 9, np.float32)
    kernels["runs"](np.array([1, 2, 3], np.float32), integers(1, 3, 3, 8), y)
    assert y.tolist() == [9, 1, 1, 3, 3, 3]


def test_a_long_reduction_gives_the_same_bits_in_every_run(kernels):
    x = values(7, 2, 90, 101)
    assert len({kernels["channel_mean"](x).tobytes() for _ in range(5)}) == 1


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_only_variants_with_64_bit_indices_take_more_elements_than_32_bits_count(backend):
    units = formulas.emit_variants(formulas.read(spec("swiglu")), backend)
    assert len(units) > 1
    for sizes, wanted in [({"rows": 2**10, "half": 2**10}, True), ({"rows": 2**16, "half": 2**14}, False)]:
        takers = {name for name, unit in units.items() if formulas.takes(unit, sizes)}
        assert takers
        assert any("NARROW" in name for name in takers) == wanted
