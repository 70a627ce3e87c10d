"""What the generator does not write, on a serial and a threaded backend, against the evaluator."""

import numpy as np
import pytest
from support import formulas
from support.native import device
from support.sampling import is_sampled

from kbuild.tensor.oracle import evaluator

VALUES = {"k": 3, "none": 0, "minus": -2, "share": 0.5, "big": 2**40}
SCALARS = "k: i32; none: u32; minus: i8; share: f32; big: i64"
LINE = "x: in f32[n]; y: out f32[n]"
ROWS = "x: in f32[m, n]; y: out f32[m, n]"
# Each array of such a name holds these, over and over.
GARBAGE = {"wild": [1, 2**63 - 1, -(2**63), 0, 2**32 + 1, -1], "ends": [0, 2, 2**31 - 1, -(2**31)]}

PROGRAMS = {
    "a temporary as long as a scalar": (LINE, "t[j] = 0 for j < k; t[i % k] += x[i]; y[i] = t[i];"),
    "a temporary of no length": (LINE, "t[j] = 1 for j < minus; t[i / 2] += x[i]; y[i] = t[i];"),
    "a length divided by 0": (LINE, "t[j] = 1 for j < n / none; t[i / 2] += x[i]; y[i] = t[i];"),
    "a length from a float": (LINE, "t[j] = 1 for j < (int)floor(n * share); t[i / 2] += x[i]; y[i] = t[i];"),
    "a length from a narrow cast": (LINE, "t[j] = 1 for j < (u8)minus; t[i * 7] += x[i]; y[i] = t[i * 7];"),
    "a length that wraps": (LINE, "t[j] = 1 for j < (none - 1) % 100; t[i * 2] += x[i]; y[i] = t[i * 2];"),
    "a length from a choice": (
        LINE,
        "t[j] = 1 for j < (share > 0 && !none ? n : 1); t[i / 2] += x[i]; y[i] = t[i];",
    ),
    "a part as long as any maths says": (
        LINE,
        "y[i + 1] = x[i] for i < (int)fmax(rint(erf(share) * n), 1);",
    ),
    "a range that a reduction ends": (
        LINE,
        "count = sum(x[i] > 0 for i); y[i] = sum(x[j] for j < count) for i < count;",
    ),
    "a part as long as data says": (LINE, "count = sum(x[i] > 0 for i); y[i + 1] = x[i] for i < count;"),
    "reductions that load nothing": (
        LINE,
        "y[i] = sum(j * j for j < n) + max(j for j < k) + sum(1 for j <= i);",
    ),
    "a range that a reduction of nothing ends": (LINE, "y[i + 1] = x[i] for i < sum(j < 5 for j < n);"),
    "a subscript that is a reduction": (ROWS, "y[r, argmax(x[r, j] for j)] = x[r, argmin(x[r, j] for j)];"),
    "a condition that is a reduction": (ROWS, "y[r, c + 1] = x[r, c] for c < n if all(x[r, j] > -4 for j);"),
    "scans both ways at once": (
        ROWS,
        "y[r, c] = sum(x[r, j] for j < c) - max(x[r, j] for j >= c) + sum(x[p, c] for p <= r);",
    ),
    "a table of sums": (ROWS, "y[r, c] = sum(x[p, j] for p <= r, j <= c);"),
    "scans down the columns": (ROWS, "y[r, c] = sum(x[p, c] for p > r) + max(x[p, c] for p >= r);"),
    "costly maths around a scan": (ROWS, "y[r, c] = log(1 + sum(exp(x[r, j]) for j > c));"),
    "quotients of an index": (
        "q: in u8[m, 16 * n]; s: in f32[m, n]; y: out f32[m, 32 * n]; z: out f32[m]",
        "y[r, c] = (q[r, c >> 1] >> (c & 1) * 4) * s[r, c / 32];"
        "z[r] = sum(q[r, j / 2] * s[r, j / 32] for j < 32 * n);",
    ),
    "histograms": (
        "at: in u8[n]; x: in f32[n]; counts: out i32[7]; totals: inout f32[m]",
        "counts[at[i]] += 1; totals[at[i]] -= x[i];",
    ),
    "wrapping neighbours": (
        ROWS,
        "y[r, c] = x[r, (c + 1) % n] - x[(r + 1) % m, (c + n - 2) % n]"
        " + sum(x[r, (j + 3) % n] * j for j < n);",
    ),
    "a scatter of rows": ("at: in u8[m]; x: in f32[m, n]; z: inout f32[3, n]", "z[at[r], c] += x[r, c];"),
    "a scatter along diagonals": ("x: in f32[m, n]; z: inout f32[m + n]", "z[r + c] += x[r, c];"),
    "a scan into a part": (ROWS, "y[r, c + 1] = sum(x[r, j] for j <= c) for c < n;"),
    "a scan that decides a scatter": (LINE, "y[sum(x[j] > 0 for j < i)] = x[i] if x[i] > 0;"),
    "a position over several axes": ("x: in f32[m, n]; y: out i64[]", "y = argmax(x[r, c] for r, c);"),
    "one index on two axes": (
        "x: in f32[n, n]; y: out f32[n, n]; s: out f32[]",
        "y[i, i] = x[i, i]; s = sum(x[i, i] for i);",
    ),
    "nothing to do": ("z: inout f32[n]", "z[i] = z[i];"),
    "a swap": ("a: inout f32[n]; b: inout f32[n]", "t[i] = a[i]; a[i] = b[n - 1 - i]; b[i] = t[i];"),
    "f64": (
        ROWS.replace("f32", "f64"),
        "top[r] = max(x[r, c] for c); y[r, c] = exp(x[r, c] - top[r]) / sum(exp(x[r, j] - top[r]) for j);",
    ),
    "unsigned reductions": (
        "x: in u64[m, n]; w: in u32[n]; y: out u64[m]",
        "y[r] = max(x[r, c] for c) ^ min(w[c] for c) ^ argmin(x[r, c] for c) ^ sum(x[r, j] * w[j] for j);",
    ),
    "subscripts of every type": (
        LINE + "; a: in u64[n]; b: in u8[n]; c: in bool[n]; d: in u32[n]",
        "y[i] = x[a[i]] + x[b[i] - 1] + x[c[i]] + x[d[i] + i] + x[big] + x[none - 1];",
    ),
    "garbage for subscripts": (
        LINE + "; wild: in i64[n]",
        "y[i] = x[wild[i]] + x[wild[i] + i] + x[wild[i] % n] + x[wild[i] / minus];",
    ),
    "garbage for an empty range": (
        LINE + "; ends: in i32[n]",
        "y[i] = sum(x[p] + 1 for max(ends[i], -1) <= p < min(ends[i + 1], 3));",
    ),
    "scatters of every kind": (
        "at: in u8[n]; a: inout i8[m]; b: inout u16[m]; c: inout f32[m]; d: inout f8e4m3[m]",
        "a[at[i]] -= 77; b[at[i]] ^= i; c[at[i]] /= -1; d[at[i]] += 0.25;",
    ),
    "shapes that are expressions": (
        "x: in f32[n]; y: out f32[ceil_div(n, 4), min(n, 4)]",
        "y[i, j] = x[4 * i + j];",
    ),
    "names that generated source has": (
        "group: in f32[m, n]; thread: out f32[m, n]; value: out f32[m]",
        "value[step] = sum(group[step, lane] for lane); part[int_, row] = group[int_, row];"
        "thread[kernel, var] = part[kernel, var] - value[kernel] + sum(part[kernel, loop] for loop <= var);",
    ),
}


def spec(number, args, body):
    lines = "".join(f"\n  {one.strip()}" for one in f"{args}; {SCALARS}".split(";"))
    return formulas.read(f"name: k{number}\nargs:{lines}\ncompute: |\n  {body}\n")


@pytest.fixture(scope="module", params=["cpu", "hip", pytest.param("cuda", marks=pytest.mark.gpu)])
def compiled(request):
    """Of each program, the general variant and the last. A slow toolchain gets the two in turn."""
    if request.param == "cuda":
        device("cuda")  # skips before the compiling
    kernels, units = {}, {}
    for number, (name, parts) in enumerate(PROGRAMS.items()):
        kernels[name] = spec(number, *parts)
        places = [-(number % 2)] if is_sampled(request.param) else [0, -1]
        own = formulas.emit_variants(
            kernels[name], request.param, lambda choices, places=places: [choices[at] for at in places]
        )
        units |= {(name, variant): unit for variant, unit in own.items()}
    return kernels, formulas.compile_variants(request.param, units)


@pytest.mark.parametrize("name", PROGRAMS)
def test_it_gives_what_the_evaluator_gives(compiled, name):
    program, rng = formulas.program_of(compiled[0][name]), np.random.default_rng(0)
    for sizes in ({"m": 3, "n": 37}, {"m": 2, "n": 16}, {"m": 1, "n": 0}):
        values, inputs = sizes | VALUES, {}
        for array, tensor in program.inputs.items():
            shape = [evaluator.number(program, extent, values) for extent in tensor.shape]
            drawn = np.resize(GARBAGE[array], shape) if array in GARBAGE else rng.integers(-4, 5, shape)
            inputs[array] = drawn.astype(tensor.type.numpy())
        wanted = evaluator.evaluate(program, inputs, values)
        arrays = {array: formulas.poisoned(one.shape, one.dtype) for array, one in wanted.items()} | inputs
        for (own, variant), one in compiled[1].items():
            if own == name and formulas.takes(one.built.unit, values):
                got = formulas.run(one, arrays, values)
                for array, elements in wanted.items():
                    assert not formulas.differences(got[array], elements).any(), (variant, sizes, array)


@pytest.mark.parametrize("backend", ["cpu", "cuda", "wgpu"])
@pytest.mark.parametrize(
    ("args", "body"),
    [
        ("x: in f32[m, n + 1]; y: out f32[m, n]", "y[r, c] = x[r, c + 1];"),
        (
            "x: in f32[m, n]; y: out f32[m - 2, n - 2]",
            "y[r, c] = x[r, c] + x[r + 1, c + 1] + x[r + 2, c + 2];",
        ),
    ],
)
def test_with_rows_of_two_lengths_every_variant_takes_some_size(backend, args, body):
    for name, unit in formulas.emit_variants(spec(0, args, body), backend).items():
        assert any(formulas.takes(unit, {"m": 8, "n": n} | VALUES) for n in range(64, 80)), name


@pytest.mark.parametrize(
    ("args", "body"),
    [
        ("x: in u8[m, n]; y: out i32[n]", "y[c] = argmin(x[r, c] for r);"),
        (
            "x: in f32[m, n]; z: in f32[m, n]; w: in i64[m, n]; y: out f32[n, m]",
            "y[c, r] = x[r, c] + z[r, c] + w[r, c];",
        ),
    ],
)
def test_every_picked_variant_fits_shared_memory(args, body):
    for name, unit in formulas.emit_variants(spec(0, args, body), "metal").items():
        for entry in unit.entries:
            taken = sum(one.bytes for one in entry.info.shared_memory.allocations)
            assert taken <= formulas.machine_of("metal").shared_bytes, name
