"""A default workload gives different sizes different values, where the kernel allows it."""

from dataclasses import replace

import pytest
from support import formulas

from kbuild.graph import declarative
from kbuild.spec.default_sizes import with_unequal_sizes


def workloads(args, body, keys=""):
    lines = "".join(f"\n  {one.strip()}" for one in args.split(";"))
    kernel = formulas.read(f"name: k\nargs:{lines}\n{body}\n{keys}")
    return declarative.probing(replace(kernel, testing=with_unequal_sizes(kernel))).workloads


@pytest.mark.parametrize(
    ("args", "body"),
    [
        ("x: in f32[m, n]; y: out f32[n, m]", "y[j, i] = x[i, j];"),
        ("x: in f32[m, n]; y: out f32[m]", "y[i] = sum(x[i, j] for j);"),
        ("x: in f32[m, k]; w: in f32[k, n]; y: out f32[m, n]", "y[i, j] = sum(x[i, p] * w[p, j] for p);"),
        ("x: in f32[b, c, h, w]; y: out f32[b, h, w, c]", "y[i, k, l, j] = x[i, j, k, l];"),
        (
            "x: in f32[m, n]; w: in f32[p, q]; y: out f32[m, n]",
            "y[i, j] = sum(x[i + a, j + b] * w[a, b] for a, b);",
        ),
    ],
)
def test_those_of_compute_differ(args, body):
    for own in workloads(args, f"compute: |\n  {body}").values():
        assert all(len(set(one.values())) == len(one) for one in own), own


@pytest.mark.parametrize(
    ("constraint", "wanted"),
    [
        ("n > 0", (4096, 3072)),
        ("m <= n", (3072, 4096)),
        ("n % 2048 == 0", (3072, 4096)),
        ("m == n", (4096, 4096)),
    ],
)
def test_others_differ_as_far_as_the_constraints_allow(constraint, wanted):
    keys = f"vector_sizes: [1]\nconstraints: ['{constraint}']"
    (found,) = workloads("x: in f32[m, n]; y: out f32[m, n]", "elementwise: y = x", keys)["gpu"]
    assert (found["m"], found["n"]) == wanted
