"""The exported ES module, in a real browser, beside the Python runtime."""

import json
import math
import random
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from support.browser import answer_of, with_internals
from support.expressions import random_expression
from support.native import device
from support.projects import REPOSITORY, Project, need
from support.shipping import made_up_manifest, write_bundle

import kbuild
from kbuild.core.dtypes import DTYPES
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError, unparse
from kbuild.exporters.js_tables import array_class, tree
from kbuild.runtime.library import open_catalog


def values(*shape, dtype=np.float32):
    return (np.arange(math.prod(shape)) * 7 % 23).astype(dtype).reshape(shape)


# By label: the kernel, what Python is given, and what flat arrays need besides.
CALLS = {
    "inout": ("axpy", {"alpha": 2.5, "x": values(1001), "y": values(1001)}, {"T": "f32"}),
    "bf16": (
        "axpy",
        {"alpha": 0.5, "x": values(37, dtype=ml_dtypes.bfloat16), "y": values(37, dtype=ml_dtypes.bfloat16)},
        {"T": "bf16", "n": 37},
    ),
    "bytes": ("add_one", {"x": values(13, dtype=np.uint8)}, {"T": "u8", "n": 13}),
    "empty": ("add_one", {"x": values(0)}, {"T": "f32"}),
    "two axes": ("transpose", {"a": values(20, 33)}, {"cols": 33}),
    "a size in a sum": ("lengths", {"offsets": values(101, dtype=np.int32)}, {}),
    "two outputs": ("group_ends", {"x": values(48)}, {}),
    "a specialisation": ("powers", {"x": values(9), "ORDER": 3}, {}),
    "no input": ("ramp", {"start": -4, "n": 70}, {}),
    "scratch and a fill": ("shifted_total", {"x": values(300, dtype=np.int32)}, {}),
    "a host loop": ("repeat", {"turns": 3, "step": 0.5, "x": values(10)}, {}),
}
X = values(6)
MISTAKES = {
    "'y' is missing": ("axpy", {"alpha": 1, "x": X}),
    "there is no argument 'beta'": ("axpy", {"beta": 1}),
    "'alpha' takes a number, not string": ("axpy", {"alpha": "1", "x": X, "y": X}),
    "'y' has 5 elements, but [n] (n=6) has 6": ("axpy", {"alpha": 1, "x": X, "y": X[:5]}),
    "'x' is a Int32Array, and must be f32 or u8": ("add_one", {"x": X.astype(np.int32)}),
    "do not settle rows and cols; pass cols": ("transpose", {"a": X}),
    "'a' has 6 elements": ("transpose", {"a": X, "cols": 4}),
    "'b' is written, and overlaps 'a'": ("transpose", {"a": X, "b": {"sameAs": "a"}, "cols": 3}),
    "'start' is 2147483648, which overflows i32": ("ramp", {"start": 2**31, "n": 1}),
    "'start' takes a whole number": ("ramp", {"start": 0.5, "n": 1}),
    "the size 'n' is negative": ("ramp", {"start": 0, "n": -1}),
    "the device's limit is": ("ramp", {"start": 0, "n": 2**31 - 1}),
    "'ORDER' is 4, and the kernel was built for 2, 3": ("powers", {"x": X, "ORDER": 4}),
    "does not hold (n=5)": ("evens", {"x": X[:5]}),
}
HALVES = X.astype(np.float16)
OTHERS = {
    "f16": (("axpy", {"alpha": 1, "x": HALVES, "y": HALVES, "T": "f16"}), {}),
    "in place": (("add_one", {"x": X, "y": {"sameAs": "x"}, "T": "f32"}), {"asBuffers": True}),
    "bound": (("axpy", {"alpha": 2, "x": X, "y": X, "T": "f32"}), {"asBuffers": True, "turns": 3}),
    "bound fill": (("shifted_total", {"x": X.astype(np.int32)}), {"turns": 2}),
    "fill": (("shifted_total", {"x": X.astype(np.int32)}), {}),
}


def class_of(array):
    return array_class(next(one for one in DTYPES.values() if one.numpy() == array.dtype))


def listed(kernel, args, **options):
    def spelled(value):
        is_array = isinstance(value, np.ndarray)
        return {"type": class_of(value), "bytes": list(value.tobytes())} if is_array else value

    return {"kernel": kernel, "args": {name: spelled(value) for name, value in args.items()}, **options}


@pytest.fixture(scope="module")
def outcomes(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    kbuild.export(built("wgpu").build_dir, "js", folder, name="app")
    calls = {
        f"{label} {as_buffers}": listed(kernel, args | more, asBuffers=as_buffers)
        for label, (kernel, args, more) in CALLS.items()
        for as_buffers in (False, True)
    }
    calls |= {label: listed(*call) for label, call in MISTAKES.items()}
    calls |= {label: listed(*call, **options) for label, (call, options) in OTHERS.items()}
    (folder / "calls.json").write_text(json.dumps(calls))
    return answer_of(folder, Path(__file__).with_name("calling.js").read_text())


@pytest.mark.parametrize("as_buffers", [False, True])
@pytest.mark.parametrize("label", CALLS)
def test_a_call_gives_what_python_gives(built, outcomes, label, as_buffers):
    kernel, args, _ = CALLS[label]
    copies = {name: np.copy(one) if isinstance(one, np.ndarray) else one for name, one in args.items()}
    wanted = built("wgpu").load("wgpu")[kernel](**copies)
    wanted, got = wanted if isinstance(wanted, tuple) else (wanted,), outcomes[f"{label} {as_buffers}"]
    stays = as_buffers and label != "no input"
    assert got.get("types") == ["GPUBuffer" if stays else class_of(one) for one in wanted], got
    for one, data in zip(wanted, got["bytes"], strict=True):
        assert bytes(data)[: one.nbytes if stays else None] == one.tobytes()


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(outcomes, message):
    error = outcomes[message]["error"]
    assert error.startswith(f"ArgumentError: {MISTAKES[message][0]}: ") and message in error


def test_a_feature_that_the_adapter_lacks_is_named(outcomes):
    assert (
        outcomes["f16"]["error"] == "Unavailable: axpy: no variant can run here: the device lacks shader-f16"
    )


def test_an_elementwise_output_may_be_its_input(outcomes):
    assert bytes(outcomes["in place"]["bytes"][0]) == (X + 1).tobytes()


def test_a_bound_call_repeats_with_its_fills(outcomes):
    assert bytes(outcomes["bound"]["bytes"][0]) == (7 * X).tobytes()
    assert outcomes["bound fill"]["bytes"][0][:4] == outcomes["fill"]["bytes"][0]


def test_a_new_buffer_remembers_its_dtype_and_shape(outcomes):
    assert outcomes["chained"] == [2, 3, 4, 5, 6, 7]


SELECTING = """
import { load, HARDWARE } from "./app.js";
export default async function () {
  const { limits, shapes } = await (await fetch("cases.json")).json();
  const chosen = (options, more) => {
    const { sums } = load({ queue: {}, features: new Set(), limits: { ...limits, ...more } }, options);
    return shapes.map(([m, n]) => Object.values(sums.select({ x: new Float32Array(m * n), m, n })));
  };
  const tuned = { hardware: HARDWARE[0] };
  const small = chosen(tuned, { maxComputeInvocationsPerWorkgroup: 256 });
  return { tuned: chosen(tuned), untuned: chosen({}), small };
}
"""


def test_it_selects_as_python_does(project):
    need("wgpu")
    spec = "name: sums\nargs:\n  x: in f32[m, n]\n  y: out f32[m]\ncompute: y[r] = sum(x[r, c] for c);"
    # The compiler's own picks fit every device.
    own = "{compute: 'y[r] = sum(x[r, c] for c);', max_inner_dims: [512], constraints: n > 2000}"
    project.write("sums.yaml", f"{spec}\nimplementations: [{own}]")
    project.build(targets=["wgpu"], probe=False)
    rng, here = random.Random(2), device("wgpu")
    workloads = [(4096, 16), (512, 128), (1024, 1024), (2, 65536)]
    record = open_catalog(project.build_dir).record("sums")
    wide = {one.entrypoint_name for one in record.variants if one.tuning["INNER_X"] > 256}

    def microseconds(variant):
        times = {one: 1 + rng.random() for one in workloads}
        return times | {workloads[-1]: 0.5} if variant.entrypoint_name in wide else times

    manifest = made_up_manifest(record, here.info.hardware, microseconds)
    bundles = {
        label: write_bundle(project.root / f"{label}.kbundle", project.build_dir, "sums", manifests)
        for label, manifests in (("tuned", [manifest]), ("untuned", []))
    }
    kbuild.export(bundles["tuned"], "js", project.root, name="app")
    shapes = [(m, n) for m in (0, 1, 3, 300, 5000) for n in (0, 1, 16, 127, 1024, 70000) if m * n < 2**23]
    limits = {
        name.title().replace("-", "").replace("Max", "max"): most for name, most in here.handle.limits.items()
    }
    (project.root / "cases.json").write_text(json.dumps({"limits": limits, "shapes": shapes}))
    got = answer_of(project.root, SELECTING)
    for label, bundle in bundles.items():
        kernel = kbuild.load(bundle, "wgpu")["sums"]
        wanted = [kernel.select(np.empty(shape, np.float32)) for shape in shapes]
        assert got[label] == [[one.entrypoint_name, one.match] for one in wanted]
        assert len({one.entrypoint_name for one in wanted}) > 1
    assert not wide.isdisjoint(name for name, _ in got["tuned"])
    assert wide.isdisjoint(name for name, _ in got["small"])


LONG_ARRAYS = """
kernels:
  - name: gather
    args: {x: "in f32[n]", at: "in i64[m]", y: "out f32[m]"}
    compute: y[i] = x[at[i]];
  - name: best
    args: {x: "in f32[m, n]", at: "out i64[m]"}
    compute: at[r] = argmax(x[r, c] for c);
  - name: next
    args: {x: "inout i64[n]"}
    elementwise: x = x + 1
"""
INDEXING = """
import { load, requestDevice } from "./app.js";
export default async function () {
  const { gather, best } = load(await requestDevice());
  const x = Float32Array.of(5, 9, 7, 6);
  const at = BigInt64Array.of(2n, -1n, 2n ** 32n + 1n, 1n - 2n ** 32n, 2n ** 63n - 1n, 3n);
  const results = [gather({ x, at }), best({ x, n: 2 }), best({ x: new Float32Array(0), m: 1, n: 0 })];
  return (await Promise.all(results)).map((one) => `${one.constructor.name} ${one}`);
}
"""


def test_i64_subscripts_and_positions_run_and_other_i64_is_left_out_by_name(project):
    need("wgpu")
    project.write("kernels.yaml", LONG_ARRAYS)
    project.build(targets=["wgpu"], probe=False)
    result = project.json("export", "build", "--lang", "js", "--name", "app", "-o", ".")
    assert result["left_out_kernels"] == ["next"]
    assert result["notes"] == ["next needs shader-int64, which browsers lack"]
    wanted = ["Float32Array 7,0,0,0,0,6", "BigInt64Array 1,0", "BigInt64Array -1"]
    assert answer_of(project.root, INDEXING) == wanted


def test_random_expressions_have_the_same_value_or_none(built, tmp_path):
    rng = random.Random(7)
    nodes = [random_expression(rng, rng.choice([1, 1, 2, 3]), rng.random() < 0.6) for _ in range(3000)]
    with_internals(built("wgpu").build_dir, tmp_path)
    module = f"""import {{ valueOf }} from "./app.js";
    export default () => {json.dumps(list(map(tree, nodes)))}.map((tree) => {{
      try {{ const value = valueOf(tree, new Map()); return [typeof value, String(value)]; }}
      catch (error) {{ return [error.name, ""]; }}
    }});"""
    for node, (kind, text) in zip(nodes, answer_of(tmp_path, module), strict=True):
        try:
            wanted = evaluate(node, {})
        except ExprError:
            assert kind == "RangeError", unparse(node)
            continue
        assert kind == ("bigint" if isinstance(wanted, int) else "number"), unparse(node)
        close = wanted if kind == "bigint" else pytest.approx(wanted, rel=1e-15, abs=0, nan_ok=True)
        assert type(wanted)(text) == close, unparse(node)


SIMULATING = """
import { requestDevice } from "./generated/reaction.js";
import { simulation } from "./simulation.js";
export default async function () {
  const device = await requestDevice();
  const { advance, stir } = simulation(device, 40, 24, 5);
  await stir(9, 7);
  const usage = GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST;
  const mapped = device.createBuffer({ size: 3840, usage });
  const encoder = device.createCommandEncoder();
  encoder.copyBufferToBuffer(advance(encoder), 0, mapped, 0, mapped.size);
  device.queue.submit([encoder.finish()]);
  await mapped.mapAsync(GPUMapMode.READ);
  return [...new Uint8Array(mapped.getMappedRange())];
}
"""


def test_the_example_paints_what_python_does(tmp_path):
    need("wgpu")
    project = Project(shutil.copytree(REPOSITORY / "examples" / "web_page", tmp_path / "page"))
    project.build(targets=["wgpu"], probe=False)
    project.kbuild("export", "build", "--lang", "js", "--name", "reaction", "-o", "generated")
    kernels = project.load("wgpu")
    u, v = kernels["sow"](seed=5, width=40, height=24)
    kernels["stir"](9, 7, v)
    for _ in range(16):
        u, v = kernels["react"](u, v)
    wanted = kernels["paint"](v).reshape(-1)
    assert len(np.unique(wanted)) > 50
    np.testing.assert_allclose(answer_of(project.root, SIMULATING), wanted.astype(int), atol=1)


def test_a_bundle_without_wgsl_is_refused(built, tmp_path):
    with pytest.raises(kbuild.Error, match="no WGSL that a browser can run; build with --target wgpu"):
        kbuild.export(built("cpu").build_dir, "js", tmp_path)
