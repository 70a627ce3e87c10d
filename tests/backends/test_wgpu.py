"""Native WGSL, and what is particular to wgpu's devices."""

import os
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
from support import native
from support.native import SCALE, SCALE_ARGS, build, device, emit, instance, to_device, to_host

from kbuild.backends.wgpu import adapters
from kbuild.backends.wgpu.commands import LAUNCHES_PER_SUBMISSION
from kbuild.backends.wgpu.device import open_device
from kbuild.core.errors import ArgumentError, SourceError, Unsupported
from kbuild.core.info import Allocation
from kbuild.core.instance import NativeStep

SHADER = SCALE["wgpu"]
LENGTH = """
@group(0) @binding(0) var<storage, read_write> x: array<ELEMENT>;
@group(0) @binding(1) var<storage, read_write> length: array<u32>;
@compute @workgroup_size(1) fn k() { length[0] = arrayLength(&x); }"""
VECTORS = """
@group(0) @binding(0) var<storage, read_write> x: array<vec4<T>>;
@compute @workgroup_size(1) fn k() { for (var i = 0u; i < arrayLength(&x); i++) { x[i] += vec4(1.0); } }"""
ONCE = [NativeStep("k")]


def test_the_entry_point_gets_our_name_and_the_specs_size():
    text = SHADER.replace("(INNER_X)", "(\n7\n) /* fn k /* nested */ */").replace(
        "{\n  if", "{ let k = 1;\n  if"
    )
    built = build("wgpu", text, instance(SCALE_ARGS, "f16", group=(32,)))
    assert "@workgroup_size(32, 1, 1)" in built.unit.text and "let k = 1" in built.unit.text
    assert built.unit.features == ("shader-f16",)
    x = np.arange(100, dtype=np.float16)
    assert np.array_equal(built.run(x=x, y=x, factor=2, n=100)["y"], 2 * x)


@pytest.mark.parametrize("size", ["8", "WIDTH", "OVERRIDDEN"])
def test_the_shaders_own_size_holds_where_the_spec_states_none(size):
    text = SHADER.replace("INNER_X", size) + "const WIDTH = 2u * 4u; override OVERRIDDEN: u32 = 8;"
    built = build("wgpu", text, instance(SCALE_ARGS))
    assert built.unit.entries[0].group == (8, 1, 1)
    x = np.arange(100, dtype=np.float32)
    assert np.array_equal(built.run(x=x, y=x, factor=2, n=100)["y"], 2 * x)


def test_an_override_takes_the_specs_value():
    text = SHADER.replace("ACC(scalars.factor)", "GAIN") + "override GAIN: f32 = 1.0;"
    built = build("wgpu", text, instance(SCALE_ARGS, constants={"GAIN": 5}))
    assert built.run(x=np.ones(1, np.float32), y=np.ones(1, np.float32), factor=0, n=1)["y"][0] == 5


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("read> x: array<T>", "read> x: array<f32>", 3, "'x' holds f32, but 'x' holds f16"),
        ("read_write> y", "read> y", 4, "must be read_write"),
        ("@binding(2)", "@binding(3)", 5, "no argument for 'scalars'"),
        ("@group(0) @binding(1)", "@group(1) @binding(1)", 4, "no argument for 'y'"),
        ("factor: f32, n: u32", "n: u32, factor: f32", 2, "'n' is u32, but 'factor' is f32"),
        ("factor: f32, n: u32", "factor: f32", 2, "no member for 'n'"),
        ("n: u32", "@align(16) n: u32", 2, "'n' is at byte 16"),
        ("n: u32", "n: u32, m: u32", 2, "no scalar for 'm'"),
        ("fn k", "fn main", 7, "no @compute function 'k'"),
        ("struct", "const VEC = 2; struct", 2, "VEC is 2 here and 1 in the spec"),
        ("id.x < scalars.n", "id.x < oops", 8, "oops"),
        ("y[id.x] = T", "x[id.x] = T", 8, "not permitted"),
    ],
)
def test_a_mistake_is_reported_at_the_users_line(old, new, line, message):
    with pytest.raises(SourceError, match=message) as caught:
        build("wgpu", SHADER.replace(old, new), instance(SCALE_ARGS, "f16"))
    assert (caught.value.diagnostic.span.file, caught.value.diagnostic.span.line) == ("k.wgsl", line)


def test_an_input_that_the_shader_declares_writable_is_bound_so():
    built = build("wgpu", SHADER.replace("read> x", "read_write> x"), instance(SCALE_ARGS))
    assert [param.kind for param in built.unit.plan.params] == ["write", "write", "scalar", "scalar"]


@pytest.mark.parametrize(("element", "n", "length"), [("f32", 5, 5), ("vec4f", 5, 2), ("vec4f", 1, 1)])
def test_a_binding_is_as_long_as_its_array(element, n, length):
    built = build("wgpu", LENGTH.replace("ELEMENT", element), instance("x: in T[n]; length: out u32[]"), ONCE)
    assert built.run(x=np.zeros(n, np.float32), length=np.zeros(1, np.uint32))["length"][0] == length


def test_an_empty_array_binds():
    built = build("wgpu", VECTORS, instance("x: inout T[n]", "f64"), ONCE)
    assert built.run(x=np.zeros(0))["x"].size == 0


def test_workgroup_memory_and_calls_are_read_from_the_text():
    text = """
    struct Pair { a: vec3f, b: T }
    var<workgroup> tile: array<array<T, TILE + 1>, TILE>;
    var<workgroup> pairs: array<Pair, 2u>;
    var<workgroup> count: atomic<u32>;
    var<workgroup> unused: f32;
    fn leaf() { atomicAdd(&count, 1u); }
    fn middle() { leaf(); pairs[0].b = 1.0; }
    @compute @workgroup_size(1) fn k() { middle(); tile[0][0] = 1.0; }"""
    info = build("wgpu", text, instance("x: in T[n]", constants={"TILE": 4}), ONCE).info
    assert info.shared_memory.allocations == (
        Allocation("tile", "f32", 20, 80),
        Allocation("pairs", "Pair", 2, 32),
        Allocation("count", "u32", 1, 4),
    )
    assert [(f.name, f.max_call_depth) for f in info.functions] == [("k_f32", 2), ("middle", 1), ("leaf", 0)]


def test_what_wgsl_or_the_adapter_lacks_is_unsupported():
    with pytest.raises(Unsupported, match="WGSL has no bf16"):
        emit("wgpu", SHADER, instance(SCALE_ARGS, "bf16"))
    with pytest.raises(Unsupported, match="4,096 threads in a group"):
        build("wgpu", SHADER, instance(SCALE_ARGS, group=(64, 64)))
    text = "var<workgroup> big: array<f32, 65536>; @compute @workgroup_size(1) fn k() { big[0] = 1.0; }"
    with pytest.raises(Unsupported, match="262,144 bytes of workgroup memory"):
        build("wgpu", text, instance("x: in T[n]"), ONCE)


def test_a_grid_beyond_the_devices_limit_is_refused_before_the_launch():
    built = build("wgpu", SHADER, instance(SCALE_ARGS), [NativeStep("k", ("1", "n"))])
    buffer = device("wgpu").allocate(4)
    with pytest.raises(ArgumentError, match="groups along y"):
        built.launches({"x": buffer, "y": buffer}, factor=1, n=2**31 - 1)


def test_a_callers_device_and_buffer_are_used_as_they_are(monkeypatch):
    built = build("wgpu", VECTORS, instance("x: inout T[n]"), ONCE)
    theirs = adapters.adapters()[0].request_device_sync()
    mine, adopted = device("wgpu"), open_device(theirs)
    array = theirs.create_buffer_with_data(data=np.zeros(5, np.float32), usage="STORAGE|COPY_SRC|COPY_DST")
    monkeypatch.setattr(native, "device", lambda backend: adopted)
    built.launches({"x": adopted.adopt(array)})[0]()
    assert to_host(adopted, adopted.adopt(array), np.float32).tolist() == [1] * 5
    assert adopted.adopt(np.zeros(1)) is None
    assert "shader-f16" in adopted.lacks(build("wgpu", SHADER, instance(SCALE_ARGS, "f16")).variant)
    with pytest.raises(ArgumentError, match="another wgpu device"):
        mine.adopt(array)


def open_in_new_process(prefix="", **variables):
    environment = {name: value for name, value in os.environ.items() if name != "XDG_RUNTIME_DIR"}
    script = f"{prefix}from kbuild.backends.wgpu import device; device.open_device().synchronize()"
    return subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=environment | variables
    )


def test_opening_a_device_prints_nothing():
    device("wgpu")
    done = open_in_new_process()
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux depends on a Vulkan driver")
def test_opengl_is_never_taken_in_the_place_of_vulkan():
    done = open_in_new_process("import wgpu; ", VK_DRIVER_FILES=os.devnull, VK_ICD_FILENAMES=os.devnull)
    assert "Unavailable: wgpu found no Vulkan" in done.stderr and "mesa-vulkan-drivers" in done.stderr


@pytest.mark.parametrize(("count", "submissions"), [(3, 1), (2 * LAUNCHES_PER_SUBMISSION + 1, 3)])
def test_a_calls_launches_run_in_order_and_share_submissions(monkeypatch, count, submissions):
    built, wgpu = build("wgpu", VECTORS, instance("x: inout T[n]"), ONCE), device("wgpu")
    buffer = to_device(wgpu, np.zeros(4096, np.float32))
    (launch,) = built.launches({"x": buffer})
    submit = Mock(wraps=wgpu.handle.queue.submit)
    monkeypatch.setattr(wgpu.handle.queue, "submit", submit)
    with wgpu.gathering():
        for _ in range(count):
            launch()
    assert submit.call_count == submissions
    assert set(to_host(wgpu, buffer, np.float32)) == {count}
