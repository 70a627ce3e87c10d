"""Specs with contractions, and sizes that leave every kind of tile with ragged edges."""

import re
from typing import NamedTuple


class Example(NamedTuple):
    args: str
    body: str
    sizes: list
    more: str = ""

    def text(self, name, dtype):
        args = "".join(f"  {one.strip()}\n" for one in self.args.split(";"))
        body = "".join(f"  {line.strip()}\n" for line in self.body.strip().splitlines())
        return f"name: {name}\ndtypes: [{dtype}]\nargs:\n{args}compute: |\n{body}{self.more}"


def sizes(text):
    return [{name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", one)} for one in text.split(";")]


MATRICES = sizes("m=136 n=264 k=200; m=3 n=72 k=1096; m=37 n=67 k=75")
HEADS = "q: in T[B, H, m, D]; k: in T[B, H, n, D]; v: in T[B, H, n, D]; o: out T[B, H, m, D]; scale: f32"
SEQUENCES = sizes("B=1 H=2 m=150 n=200 D=64; B=2 H=1 m=3 n=290 D=72; B=1 H=1 m=21 n=37 D=13")
SCORES = "s[b, h, i, j] = sum(q[b, h, i, d] * k[b, h, j, d] for d) * scale;"


def softmax(clause):
    return f"""
    top[b, h, i] = max(s[b, h, i, j] for {clause});
    total[b, h, i] = sum(exp(s[b, h, i, j] - top[b, h, i]) for {clause});
    o[b, h, i, d] = sum(exp(s[b, h, i, j] - top[b, h, i]) * v[b, h, j, d] for {clause}) / total[b, h, i];
    """


PRODUCTS = {
    "plain": Example(
        "a: in T[m, k]; b: in T[k, n]; c: out T[m, n]", "c[i, j] = sum(a[i, p] * b[p, j] for p);", MATRICES
    ),
    "linear": Example(
        "x: in T[...m, k]; w: in T[n, k]; bias: in T[n]; y: inout T[...m, n]",
        "y[i, j] = y[i, j] + fmax(sum(x[i, p] * w[j, p] for p) + bias[j], 0);",
        MATRICES,
    ),
    "batched_and_turned": Example(
        "a: in T[e, k, m]; b: in T[e, k, n]; c: out f32[e, m, n]; alpha: f32",
        "c[g, i, j] = sum(alpha * a[g, p, i] * b[g, p, j] for p);",
        sizes("e=3 m=72 n=80 k=70; e=2 m=5 n=7 k=3"),
    ),
    "gated": Example(
        "x: in T[m, k]; w: in T[2 * n, k]; y: out T[m, n]",
        "y[i, j] = sigmoid(sum(x[i, p] * w[j, p] for p) / k) * sum(x[i, p] * w[j + n, p] for p);",
        MATRICES,
    ),
    "four_bits": Example(
        "x: in T[m, 32 * g]; w: in u8[n, 16 * g]; scales: in T[n, g]; y: out T[m, n]",
        "y[i, j] = sum(x[i, p] * (((w[j, p / 2] >> 4 * (p % 2)) & 15) - 8) * scales[j, p / 32] for p);",
        sizes("m=70 n=72 g=5; m=1 n=37 g=35"),
    ),
    "experts": Example(
        "x: in T[e, m, k]; w: in T[count, k, n]; which: in i32[e]; y: out T[e, m, n]",
        "y[g, i, j] = sum(x[g, i, p] * w[which[g], p, j] for p);",
        sizes("e=5 count=3 m=20 n=72 k=80"),
    ),
    "convolution": Example(
        "x: in T[b, h, w, c]; f: in T[3, 3, c, n]; y: out T[b, h, w, n]",
        "y[g, i, j, o] = sum(x[g, i + u - 1, j + v - 1, p] * f[u, v, p, o] for u, v, p);",
        sizes("b=2 h=7 w=9 c=16 n=24; b=1 h=3 w=4 c=3 n=5"),
    ),
    "triangle": Example(
        "a: in T[m, m]; b: in T[m, n]; c: out T[m, n]",
        "c[i, j] = sum(a[i, p] * b[p, j] for p <= i);",
        sizes("m=136 n=72; m=13 n=5"),
    ),
    "two_depths": Example(
        "x: in T[m, k]; w: in T[k, n]; t: in T[m, r]; u: in T[r, n]; y: out T[m, n]",
        "y[i, j] = sum(x[i, p] * w[p, j] for p) + sum(t[i, p] * u[p, j] for p);",
        sizes("m=40 n=72 k=80 r=8"),
    ),
    "normed": Example(
        "x: in T[m, k]; gain: in T[k]; w: in T[n, k]; y: out T[m, n]",
        """r[i] = rsqrt(sum(x[i, p] * x[i, p] for p) / k + 0.00001);
        y[i, j] = sum(x[i, p] * r[i] * gain[p] * w[j, p] for p);""",
        MATRICES[1:],
    ),
}
CHAINS = {
    "attention": Example(HEADS, SCORES + softmax("j"), SEQUENCES),
    "causal": Example(HEADS, SCORES + softmax("j <= i + n - m"), SEQUENCES),
    "window_and_bias": Example(
        f"{HEADS}; bias: in T[H, m, n]; window: i32; lse: out f32[B, H, m]",
        SCORES.replace(";", " + bias[h, i, j];")
        + softmax("j if j <= i && i - j < window")
        + "lse[b, h, i] = top[b, h, i] + log(total[b, h, i]);",
        [one | {"window": 70} for one in SEQUENCES],
    ),
    "with_sinks_in_base_two": Example(
        f"{HEADS}; sinks: in f32[H]; lse: out f32[B, H, m]",
        SCORES
        + """top[b, h, i] = fmax(max(s[b, h, i, j] for j < i), sinks[h]);
        total[b, h, i] = sum(exp2((s[b, h, i, j] - top[b, h, i]) * 3) for j < i);
        lse[b, h, i] = top[b, h, i] + log2(total[b, h, i] + exp2((sinks[h] - top[b, h, i]) * 3)) / 3;
        o[b, h, i, d] = sum(exp2((s[b, h, i, j] - lse[b, h, i]) * 3) * v[b, h, j, d] for j < i);""",
        SEQUENCES,
    ),
    "normalised_first": Example(
        "q: in T[m, h, 64]; k: in T[n, g, 64]; v: in T[n, g, 64]; o: out T[m, h, 64]",
        """s[a, i, j] = j > i ? -INFINITY : sum(q[i, a, d] * k[j, a / (h / g), d] for d) / 8;
        top[a, i] = max(s[a, i, j] for j);
        e[a, i, j] = exp(s[a, i, j] - top[a, i]);
        p[a, i, j] = e[a, i, j] / sum(e[a, i, t] for t);
        o[i, a, d] = sum(p[a, i, j] * v[j, a / (h / g), d] for j);""",
        sizes("m=140 n=140 h=4 g=2; m=2 n=300 h=6 g=2"),
    ),
    "paged": Example(
        "q: in T[B, h, D]; k: in T[pages, 16, g, D]; v: in T[pages, 16, g, D]; table: in i32[B, most];"
        "lengths: in i32[B]; o: out T[B, h, D]; scale: f32",
        """s[b, a, j] = sum(q[b, a, d] * k[table[b, j / 16], j % 16, a / (h / g), d] for d) * scale
        for j < 16 * most;
        top[b, a] = max(s[b, a, j] for j < lengths[b]);
        total[b, a] = sum(exp(s[b, a, j] - top[b, a]) for j < lengths[b]);
        o[b, a, d] = sum(exp(s[b, a, j] - top[b, a]) * v[table[b, j / 16], j % 16, a / (h / g), d]
        for j < lengths[b]) / total[b, a];""",
        sizes("B=3 h=4 g=2 D=64 pages=50 most=19; B=2 h=3 g=3 D=5 pages=4 most=2"),
    ),
}
EXAMPLES = PRODUCTS | CHAINS
