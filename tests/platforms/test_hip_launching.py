"""Launching on AMD GPUs, against a stand-in for HIP's runtime that is compiled with HIP's headers."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import emulation
from support.exports import Exported, run
from support.platforms import installed
from support.projects import Project, need
from support.shipping import SPECS

from kbuild.backends.hip import inspect
from kbuild.runtime.library import open_catalog

HERE = Path(__file__).with_name("hip")
KERNELS = ("transpose", "shifted_total", "repeat", "ramp", "add_to", "twice", "mixed", "weighted")
MORE = """
kernels:
  - {name: add_to, args: {alpha: f32, x: "in f32[n]", y: "inout f32[n]"}, source: more.okl}
  - {name: twice, args: {x: "in f32[n]", y: "out f32[n]"}, source: more.okl}
  - name: mixed
    args: {a: i8, y: "out f64[5]", b: f64, c: u16, d: i64, e: f32}
    source: more.okl
    workloads: [{a: 1, b: 2, c: 3, d: 4, e: 5}]
  - name: weighted
    args: {taps: "in constant f32[4]", x: "inout f32[8]"}
    source: {hip: weighted.hip}
    max_inner_dims: [8]
    grid: 1
"""
PORTABLE = """
@kernel void add_to(const int n, const float alpha, const float *x, float *y) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) y[i] += alpha * x[i];
}
@kernel void twice(const int n, const float *x, float *y) {
  for (int i = 0; i < n; ++i; @tile(64, @outer, @inner)) y[i] = 2 * x[i];
}
@kernel void mixed(const char a, double *y, const double b, const unsigned short c,
                   const long d, const float e) {
  for (int i = 0; i < 1; ++i; @tile(64, @outer, @inner)) { y[0] = a; y[1] = b; y[2] = c; y[3] = d; y[4] = e; }
}
"""
NATIVE = """
__constant__ float taps[4];
__global__ void weighted(float *x) { x[threadIdx.x] *= taps[threadIdx.x % 4]; }
"""
TORCH = "import ctypes; hip = ctypes.CDLL(f'{__path__[0]}/lib/libamdhip64.so')"


def describe_kernels(project, folder):
    """What runtime.c reads: each entry point's metadata, and the portable kernels compiled for the CPU."""
    catalog, units = open_catalog(project.build_dir), []
    for name in KERNELS:
        for variant in catalog.record(name).variants:
            for kernel in inspect._metadata(catalog.binary(variant))["amdhsa.kernels"]:
                figures = (".max_flat_workgroup_size", ".group_segment_fixed_size", ".vgpr_count")
                stated = [one for one in kernel[".args"] if not one[".value_kind"].startswith("hidden")]
                layout = (f"{one['.offset']} {one['.size']}" for one in stated)
                (folder / kernel[".name"]).write_text(
                    " ".join([*(str(kernel[one]) for one in figures), *layout])
                )
            if name != "weighted":
                text = (project.build_dir / variant.source).read_text()
                units.append(SimpleNamespace(text=text, plan=variant.plan, entries=variant.entry_points))
    (folder / "emulated.so").write_bytes(emulation.compile_units("hip", units)[0].library)


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    """A build, and three copies of the runtime: the system's, PyTorch's and another framework's."""
    need("hip", to_run=False)
    project = Project(root := tmp_path_factory.mktemp("amd"))
    shutil.copytree(SPECS, project.specs, ignore=shutil.ignore_patterns("scalars.*"))
    for name, text in {"more.yaml": MORE, "more.okl": PORTABLE, "weighted.hip": NATIVE}.items():
        project.write(name, text)
    project.build(*(word for name in KERNELS for word in ("-k", name)), targets=["hip:gfx942"], probe=False)
    describe_kernels(project, root)

    copies = SimpleNamespace(
        system=root / "rocm/lib/libamdhip64.so.6",
        torch=root / "site packages/torch/lib/libamdhip64.so",
        other=root / "other libs/libamdhip64-1a2b3c.so.6.3",
    )
    flags = ["-Wall", "-Werror", "-D__HIP_PLATFORM_AMD__", "-isystem", installed("hip-headers")]
    flags += ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libamdhip64.so.6"]
    run("cc", *flags, HERE / "runtime.c", "-o", root / "runtime.so", "-ldl")
    for path in vars(copies).values():
        path.parent.mkdir(parents=True)
        shutil.copy(root / "runtime.so", path)
    copies.torch.parents[1].joinpath("__init__.py").write_text(TORCH)

    def application(*arguments, has_torch=False):
        folders = [
            *[str(copies.torch.parents[2])] * has_torch,
            str(HERE.parents[1]),
            os.environ.get("PYTHONPATH", ""),
        ]
        project.env = {"ROCM_PATH": str(root / "rocm"), "HIP_STAND_IN": str(root)}
        project.env["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        project.run([sys.executable, HERE / "application.py", *arguments])

    return application, copies


def test_properties_memory_timing_and_launches_follow_hips_headers(machine):
    application, copies = machine
    application("alone", copies.system)


def test_exported_c_launches_on_the_threads_device_and_stream(machine, tmp_path):
    application, copies = machine
    Exported(copies.system.parents[2] / "build", tmp_path)
    application("exported", copies.other, tmp_path)


def test_pytorchs_copy_is_used_though_another_was_loaded_before_it(machine):
    application, copies = machine
    application("torch_first", copies.system, has_torch=True)


def test_pytorchs_copy_is_used_before_pytorch_is_imported(machine):
    application, _ = machine
    application("torch_later", has_torch=True)


def test_a_copy_that_is_loaded_beats_those_that_are_only_installed(machine):
    application, copies = machine
    application("another_framework", copies.other, has_torch=True)
