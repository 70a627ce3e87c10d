"""specs/, through the whole pipeline."""

import re
import shutil
from collections import Counter

import ml_dtypes
import numpy as np
import pytest
import yaml
from support.browser import answer_of, with_internals
from support.projects import REPOSITORY, Project, need
from support.sampling import RUNS_ALL, is_sampled
from support.shipped_kernels import EXPECTATIONS, check_kernel

from kbuild import backends

KERNELS = sorted(EXPECTATIONS)
OTHERS = [name for name in backends.BACKENDS if name not in ("cpu", "wgpu", "cuda")]
# One of each kind of stage, and all that have source of their own.
SAMPLE = "axpy gelu softmax transpose stencil cumsum column_sum matmul histogram scale".split()  # noqa: SIM905
OWN_ARCH = {"cuda": "cuda:sm_90a", "hip": "hip:gfx942"}


def copy_of_specs(folder):
    project = Project(folder)
    shutil.copytree(REPOSITORY / "specs", project.specs)
    return project


def lightened(project, dtypes, *, keeps_gradients=False, sample=SAMPLE):
    """Views and gradients have tests of their own. The elementwise kernels keep two dtypes, and only
    those of the sample keep their candidates."""
    for path in project.specs.glob("*.yaml") if not RUNS_ALL else ():
        own = dtypes if path.stem != "elementwise" else "[f32, bf16]"
        spec = yaml.safe_load(path.read_text().replace("[f32, f16, bf16]", own))
        for kernel in spec.get("kernels", [spec] * ("compute" in spec)):
            kernel.update(views=False, **{} if kernel["name"] in sample else {"vector_sizes": [1]})
            if not keeps_gradients:
                kernel.pop("gradients", None)
        path.write_text(yaml.safe_dump(spec, sort_keys=False))
    return project


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    need("cpu")
    need("wgpu")
    project = copy_of_specs(tmp_path_factory.mktemp("specs"))
    lightened(project, "[bf16]", sample=["softmax", "transpose"])
    done = project.kbuild("specs", "--target", "cpu", "--target", "wgpu")
    project.printed = done.stdout + done.stderr
    return project


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_every_variant_that_runs_passes_and_every_case_has_a_winner(tuned, backend):
    kernels = tuned.manifest(backend)["kernels"]
    assert sorted(name for name in kernels if not name.endswith(("_backward", "_saving"))) == KERNELS
    left_out = 0
    for record in kernels.values():
        statuses = Counter(one["status"] for one in record["variants"])
        left_out += statuses.pop("built", 0)
        assert list(statuses) == ["ok"]
        assert {str(one["dtypes"]) for one in record["winners"]} == {
            str(one["dtypes"]) for one in record["variants"]
        }
    # A software adapter runs a sample, and says how many that leaves.
    noted = re.search(rf"{backend}_\S+ only stands in for a GPU, so ([\d,]+) variants", tuned.printed)
    assert left_out == (int(noted[1].replace(",", "")) if noted else 0)


def test_the_build_ends_on_a_table_of_winners(tuned):
    assert re.search(r"kernel +dtype +workload +winner +us +GB/s +of peak", tuned.printed)
    assert re.search(
        r"^gelu +bf16 +n=\d+ +gelu_bf16_v\d+_b\w+ +[\d,.]+ +[\d,.]+ +\d+%$", tuned.printed, re.MULTILINE
    )


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
@pytest.mark.parametrize("name", KERNELS)
def test_each_kernel_computes_what_its_name_says(tuned, backend, name):
    """A build checks a variant against its own spec. This checks the spec."""
    check_kernel(tuned.load(backend)[name])


@pytest.mark.parametrize("backend", ["cpu", "wgpu"])
def test_the_winners_run_on_numpy_arrays_of_any_size(tuned, backend):
    kernels = tuned.load(backend)
    a = np.arange(15, dtype=ml_dtypes.bfloat16).reshape(3, 5)
    assert kernels["transpose"](a).tolist() == a.T.tolist()
    assert kernels["matmul"](a, a.T.copy())[0].tolist() == [30, 80, 130]
    assert kernels["sum"](a) == 105
    assert kernels["cast"](np.float32([1.5]), U="f16").dtype == np.float16
    assert kernels["histogram"](a, 0, 0.25, bins=3).tolist() == [4, 4, 4]
    assert kernels["axpy"](alpha=2, x=a, y=a.copy()).tolist() == (3 * a).tolist()
    assert kernels["gelu"](np.float32([])).shape == (0,)
    assert kernels["matmul"](a[:, :0].copy(), a[:0].copy()).tolist() == [[0] * 5] * 3


VALIDATING = """
import { TABLES, Pipelines, lack, requestDevice } from "./app.js";
export default async function () {
  const [device, found] = [await requestDevice(), {}];
  for (const { name, cases } of TABLES.kernels) {
    for (const variant of cases.flatMap((one) => one.variants).filter((one) => !lack(device, one))) {
      device.pushErrorScope("validation");
      device.createShaderModule({ code: TABLES.shaders[variant.shader] });
      (found[name] ??= []).push(device.popErrorScope().then((error) => error?.message));
    }
    found[name] = (await Promise.all(found[name])).filter(Boolean);
  }
  return found;
}
"""


def test_a_browser_accepts_every_kernel(tmp_path):
    need("wgpu")
    project = lightened(copy_of_specs(tmp_path), "[bf16]", keeps_gradients=True)
    project.build(targets=["wgpu"], probe=False)
    with_internals(project.build_dir, page := tmp_path / "page")
    assert answer_of(page, VALIDATING) == {name: [] for name in project.load()}


@pytest.fixture(scope="module")
def cubins(tmp_path_factory):
    need("cuda", to_run=False)
    project = copy_of_specs(tmp_path_factory.mktemp("cubins"))
    lightened(project, "[f32]")
    named = (word for name in (KERNELS if RUNS_ALL else SAMPLE) for word in ("-k", name))
    project.build(*named, targets=["cuda:sm_90a"], probe=False)
    return project


def test_cubins_are_introspected_without_a_gpu(cubins):
    records = cubins.info()
    assert len({one["entrypoint_name"] for one in records}) == len(records)
    for one in records:
        assert one["status"] == "built"
        assert re.match(rf"{one['kernel']}_(f32|f16|bf16)_", one["entrypoint_name"])
        assert one["info"]["registers"] > 0
        assert 0 < one["info"]["occupancy"] <= 1


def test_a_transposes_tile_is_shared_memory_with_padded_rows_unless_a_thread_holds_it(cubins):
    records = cubins.info("transpose_f32_v4*TILE*")
    sides = [int(re.search(r"TILE(\d+)", one["entrypoint_name"])[1]) for one in records]
    for one, side in zip(records, sides, strict=True):
        count = side * (side + 1) + side // 4  # a word after each row, and one more after each four
        tile = {"name": "a_tile", "element_type": "f32", "count": count, "bytes": 4 * count}
        assert one["info"]["shared_memory"]["allocations"] == [tile] * (side > 4)
    assert max(sides) > 4


@pytest.mark.parametrize(
    "name",
    ["gelu_f32_v4", "axpy_bf16_v8", "transpose_f32_v4*TILE*", "softmax_f32_v4*KEEP*", "stencil_f32_v4"],
)
def test_vector_sizes_give_wide_loads_and_stores(cubins, name):
    for one in cubins.info(name, "--asm"):
        assert "LDG.E.128" in one["asm"], one["entrypoint_name"]
        assert "STG.E.128" in one["asm"], one["entrypoint_name"]


@pytest.mark.parametrize("backend", OTHERS)
def test_the_specs_give_source_for_every_other_backend(tmp_path, backend):
    """They share a printer, so by default they share the kernels out."""
    project = lightened(copy_of_specs(tmp_path), "[bf16]", keeps_gradients=True)
    kernels = KERNELS[OTHERS.index(backend) :: len(OTHERS)] if is_sampled(backend) else KERNELS
    named = (word for name in kernels for word in ("-k", name))
    result = project.build("--no-compile", *named, targets=[OWN_ARCH.get(backend, backend)])
    assert list(result["statuses"]) == ["generated"]
    assert sorted({one["kernel"] for one in project.info()} & {*KERNELS}) == kernels
