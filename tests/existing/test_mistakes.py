"""What the spec reader, the compilers and the checks say of a host that is described wrongly."""

import jsonschema
import numpy as np
import pytest
import yaml
from support.native import local_arch, toolchain
from support.projects import REPOSITORY, need
from support.specs import mistakes, read

import kbuild
from kbuild.backends import get
from kbuild.backends.compiling import Options
from kbuild.backends.shared.compilers import constants
from kbuild.core.errors import CompileError
from kbuild.core.hardware import Target
from kbuild.core.sources import Sources
from kbuild.graph.emit import emit
from kbuild.runtime.arguments import arrange
from kbuild.spec.schemas import spec_schema
from kbuild.spec.variants import expand

SPEC = "name: k\nsource: {}\ngrid: 1\nargs:\n  y: out f32[n]\n  {}\n"


@pytest.mark.parametrize(
    ("text", "message", "column"),
    [
        ("a: out optional f32[n]", "only an `in` array can be optional", 10),
        ("a: in optinal f32[n]", "did you mean 'optional'", 9),
        ("a: in optional constant f32[n]", "and not both", 9),
        ("a: optional f32[n]", "write `in optional`", 6),
        ("a: i32 = 2 * m", "unknown name 'm'", 16),
        ("a: i32 = y", "unknown name 'y'", 12),
        ("a: i32 = b\n  b: i32 = a + 1", "is made from itself", 6),
        ("a: u8 = 256", "256 does not fit in the u8", 11),
        ("a: f32 = sqrt(1 / n)", "write 1.0 * 1 / n", 12),
        ("a: f32 = rsqrt(n)", "there is no function 'rsqrt'", 12),
        ("a: in f32[b]\n  b: i32 = sqrt(n)", "cannot stand in a shape", 6),
        ("a: in f32[b]\n  b: i32 = INNER_X", "the tuner chooses 'INNER_X'", 6),
        ("a: {x: u32 = min(n, 3)}", "put the value in quotes", 23),
        ("a: {x: 3}", "the field 'x' holds 3", 7),
        ("a: {x: {y: u23}}", "unknown dtype 'u23'", 14),
        ("a: {x: f32}\n  a_x: f32", "known as 'a_x'", 7),
        ("n: {x: f32}", "cannot be a struct", 6),
        ("a: i32 = n\nworkloads: [{n: 3, a: 3}]", "'a' is derived", 20),
        ("a: in optional f32[n]\nworkloads: [{n: 3, a: 2}]", "true or false", 23),
        ("a: f32\nsteps: [{args: [y, n]}]", "add `n: i32`", 20),
        ("a: f32\nsteps: [{max_inner_dims: [n]}]", "unknown name 'n'", 27),
        ("a: f32\nsteps: [{max_inner_dims: [4, 0]}]", "1 or more", 30),
    ],
)
def test_a_mistake_in_the_spec_is_located(project, text, message, column):
    found = mistakes(project, SPEC.format("scale.cu", text))
    assert any(message in str(one) and one.span.column == column for one in found), found


def test_derived_scalars_come_in_any_order_and_may_stand_in_shapes(project):
    text = "a: in f32[half]\n  half: i32 = whole / 2\n  whole: i32 = rows * n"
    (kernel,) = read(project, SPEC.format("scale.cu", text))
    assert kernel.signature.arrays[1].shape == ("rows * n / 2",)
    assert [arg.name for arg in kernel.signature.derived] == ["whole", "half"]


def test_values_in_order_that_could_mean_two_things_are_refused(project):
    (kernel,) = read(project, SPEC.format("scale.cu", "x: in f32[n]\n  bias: in optional f32[n]"))
    assert arrange(kernel.signature, [], 1, ["bias"]) == ("x", "bias")
    assert arrange(kernel.signature, [], 2, ["bias"]) == arrange(kernel.signature, [], 3, [])
    with pytest.raises(kbuild.ArgumentError, match="pass bias by keyword"):
        arrange(kernel.signature, [], 2, [])


def test_the_json_schema_takes_every_form():
    jsonschema.validate(
        yaml.safe_load((REPOSITORY / "tests/existing/specs/kernels.yaml").read_text()), spec_schema()
    )


def compiled(project, backend, source, text):
    """The one variant's plan, with no build folder."""
    name = f"k{get(backend).source_suffix}"
    project.write(name, source)
    (kernel,) = read(project, SPEC.format(name, text))
    target = Target(backend, local_arch(backend))
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(project.specs)
        unit = emit(
            kernel.signature, kernel.implementations[0].body, expand(kernel, [0])[0], target, Sources()
        )
        binary = get(backend).compiler().compile(toolchain(backend), [unit], Options(target.arch))
        infos = get(backend).inspector().inspect(binary, [unit], target.arch)
    return constants.linked(unit.plan, list(infos.values()))


KERNELS = {
    "cpu": "{}\nvoid k(float *y, {} a) {{}}",
    "cuda": "{}\n__global__ void k(float *y, {} a) {{}}",
    "hip": "{}\n__global__ void k(float *y, {} a) {{}}",
    "opencl": "{}\n__kernel void k(__global float *y, {} a) {{}}",
}
PAIR = "typedef struct { int x; float v[2]; } Pair;"


@pytest.mark.parametrize("backend", ["cpu", "cuda", "opencl"])
@pytest.mark.parametrize("fields", ["{x: i32 = 1, u: f32}", "{x: i32 = 1, u: f32, v: f32, w: f32}"])
def test_a_struct_with_other_members_fails_the_build(project, backend, fields):
    with pytest.raises(CompileError, match=r"more members|size of th"):
        compiled(project, backend, KERNELS[backend].format(PAIR, "Pair"), f"a: {fields}")


def test_a_member_that_cannot_hold_its_field_fails_the_build(project):
    with pytest.raises(CompileError, match="cannot hold the dtype"):
        compiled(project, "cuda", KERNELS["cuda"].format("", "int2"), "a: {x: f32, y: f32}")


@pytest.mark.parametrize(
    ("backend", "declared", "type", "fields"),
    [
        *((backend, PAIR, "const Pair", "{x: i32 = 1, u: f32, v: f32}") for backend in KERNELS),
        ("cuda", "", "dim3", "{x: u32 = 1, y: u32 = 2, z: u32 = 3}"),
        ("cuda", "class D { int d; float2 v; public: D(int); };", "D", "{d: i32 = 1, v: {x: f32, y: f32}}"),
        ("opencl", "", "float3", "{x: f32, y: f32, z: f32}"),
    ],
)
def test_array_members_vectors_and_classes_are_taken(project, backend, declared, type, fields):
    plan = compiled(project, backend, KERNELS[backend].format(declared, type), f"a: {fields}")
    assert len(plan.params) == 4


@pytest.mark.parametrize("backend", ["metal", "wgpu"])
def test_a_language_that_binds_by_number_refuses_a_struct(project, backend):
    with pytest.raises(CompileError, match="cannot take the struct 'a'"):
        compiled(project, backend, "", "a: {x: f32}")


READS = "__global__ void k(float *y) { y[0] = taps[1]; }"


@pytest.mark.parametrize(
    ("backend", "source", "message"),
    [
        ("cuda", f"__constant__ float taps[2];\n{READS}", "room for only 2 of f32"),
        ("cuda", f"__constant__ float tap[3];\n{READS.replace('taps', 'tap')}", "did you mean 'tap'"),
        ("cpu", "float taps[2];\nvoid k(float *y) {}", "taps is smaller"),
        ("cpu", "const float taps[3];\nvoid k(float *y) {}", "taps is const"),
    ],
)
def test_a_constant_array_needs_a_variable_that_holds_it(project, backend, source, message):
    with pytest.raises(CompileError, match=message):
        compiled(project, backend, source, "taps: in constant f32[3]")


@pytest.mark.parametrize(("backend", "linkage"), [("cuda", "static"), ("hip", "")])
def test_a_constant_array_of_any_length_is_bounded_by_its_variable(project, backend, linkage):
    plan = compiled(
        project, backend, f"{linkage} __constant__ float taps[8];\n{READS}", "taps: in constant f32[m]"
    )
    assert [step.condition for step in plan.steps if step.op == "require"] == ["(m) <= 8"]


def test_constant_memory_that_nothing_fills_is_warned_of(project):
    need("cuda", to_run=False)
    source = "__constant__ float taps[2], unread[2], set[2] = {1, 2};\n" + READS.replace(
        "1]", "1] + set[(int)y[1]]"
    )
    project.write("k.cu", source)
    project.write("k.yaml", SPEC.format("k.cu", ""))
    (warning,) = project.build(targets=["cuda:sm_90"], probe=False)["warnings"]
    assert "variable 'taps', which nothing fills" in warning


def test_a_kernel_that_is_wrong_only_without_its_optional_array_fails(project):
    need("cpu")
    body = "for (int i = 0; i < n; ++i) y[i] = a ? a[i] : BAD;"
    project.write("k.c", f"void k(float *y, const float *a, int n) {{ {body} }}")
    project.write("r.py", "import numpy\ndef k(a, n): return numpy.zeros(n) if a is None else a")
    more = "\nparams: {BAD: [0, 1]}\nreference: r.py:k\nworkloads: [{n: 100}]"
    project.write("k.yaml", SPEC.format("k.c", f"a: in optional f32[n]\n  n: i32{more}"))
    (failure,) = project.build(status=1)["failures"]
    assert (failure["entrypoint_name"], "no a" in failure["reason"]) == ("k_f32_BAD1", True)
    assert "y[0]: got 1.0" in project.kbuild("replay", "k_f32_BAD1", status=None).stdout
    assert np.array_equal(project.load()["k"](n=2), [0, 0])
