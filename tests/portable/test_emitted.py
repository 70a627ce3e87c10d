"""What is refused, and what is promised of the source and the plan. None of this needs a GPU."""

import re

import numpy as np
import pytest
from support import kernel_generator as generator
from support.native import toolchain
from support.portable import (
    EVERY_ACCESS,
    EVERY_ACCESS_ARGS,
    NUMBERS,
    THREADED,
    build,
    compile_units,
    emit,
    variant,
)

from kbuild import backends
from kbuild.backends.compiling import Options
from kbuild.core.errors import ArgumentError, SourceError, Unsupported
from kbuild.runtime.schedules import resolve

ARGS = "n: i32; x: in f32[n]; y: inout f32[n]"
GROUP = "for (int g = 0; g < n; ++g; @outer)"
INNER = "for (int i = 0; i < 16; ++i; @inner)"


def kernel(body):
    return f"@kernel void k(const int n, const float *x, float *y) {{\n{body}\n}}"


def assert_refused(backend, body, message):
    """The error must be on the line that is marked `// here`."""
    text = kernel(body)
    with pytest.raises(SourceError, match=message) as caught:
        emit(backend, text, ARGS)
    span = caught.value.diagnostic.span
    assert span.file == "k.okl" and text.split("\n")[span.line - 1].endswith("// here")


@pytest.mark.parametrize("backend", backends.BACKENDS)
@pytest.mark.parametrize(
    ("body", "message"),
    [
        (f"@max_inner_dims(8) {GROUP}\n{INNER} y[i] = 0; // here", "needs 16 @inner iterations"),
        (
            f"@max_inner_dims(128) {GROUP} for (int j = 0; j < 16; ++j; @inner) // here\n{INNER} y[i] = 0;",
            "needs 256",
        ),
        (f"y[0] = 1; // here\n{GROUP} {INNER} y[i] = 0;", "outside any @outer loop"),
        (f"float a = y[0]; // here\n{GROUP} {INNER} y[i] = a;", "may write it"),
        (f"int m = x[0];\nfor (int g = 0; g < m; ++g; @outer) // here\n{INNER} y[i] = 0;", "cannot compute"),
        (f"if (x[0] > 0) // here\n{GROUP} {INNER} y[i] = 0;", "cannot compute"),
        (f"float s = 0; {GROUP} {{\ns += 1; // here\n{INNER} y[i] = s; }}", "out of an iteration"),
        (f"{GROUP} {{ @exclusive float e; {INNER} e = i;\ny[g] = e; // here\n}}", "none is chosen"),
        (
            f"{GROUP} {{ @exclusive float e;\nfor (int i = 0; i < (int)x[g]; ++i; @inner) e = i; // here\n"
            f"{INNER} y[i] = e; }}",
            "not known before the launch",
        ),
    ],
)
def test_what_no_backend_can_run_is_refused_at_its_line(backend, body, message):
    assert_refused(backend, body, message)


@pytest.mark.parametrize("backend", THREADED)
@pytest.mark.parametrize(
    ("statements", "message"),
    [
        (f"{INNER} {{\nv += x[i]; // here\ny[i] = v; }}", "from one iteration"),
        (f"{INNER} {{\nif (x[i] > 0) v = x[i]; // here\ny[i] = v; }}", "from one iteration"),
        (f"{INNER} {{\nv = v * 2 + x[i]; // here\n}} y[g] = v;", "from one iteration"),
        (f"int m = 0; {INNER}\nm = max(m, (unsigned)i); // here\ny[g] = m;", "from one iteration"),
        (f"int m = 0; {INNER}\nm = (char)(m + i * n); // here\ny[g] = m;", "from one iteration"),
        (f"{INNER}\nv = x[i]; // here\n{INNER} y[i] = v;", "overwrites 'v'"),
        (f"{INNER} if (i < n)\nv = x[i]; // here\n{INNER} y[i] = v;", "overwrites 'v'"),
        (f"{INNER} if (i < 3)\nv = 1; // here\nelse v = 2; y[g] = v;", "overwrites 'v'"),
        (f"float r[2]; {INNER} {{\nr[0] = x[i]; // here\n}} {INNER} y[i] = r[0];", "overwrites 'r'"),
    ],
)
def test_a_result_that_depends_on_the_order_of_iterations_is_refused(backend, statements, message):
    assert_refused(backend, f"{GROUP} {{ float v = 0; {statements} }}", message)


@pytest.mark.parametrize(
    ("attribute", "loops", "launch_bounds", "workgroup_size"),
    [
        ("", INNER, "16", "16, 1, 1"),
        ("@max_inner_dims(1024)", INNER, "1024", "1024, 1, 1"),
        ("@max_inner_dims(16, 32)", f"for (int j = 0; j < n; ++j; @inner) {INNER}", "512", "16, 32, 1"),
        ("@max_inner_dims(100)", f"for (int j = 0; j < 3; ++j; @inner) {INNER}", "100", "100, 1, 1"),
        ("", "for (int i = 0; i < n; ++i; @inner)", None, "256, 1, 1"),
    ],
)
def test_the_launch_bound_is_stated_or_inferred_or_absent(attribute, loops, launch_bounds, workgroup_size):
    text = kernel(f"{attribute} {GROUP} {loops} y[i] = x[i];")
    found = re.search(r"__launch_bounds__\((\d+)\)", emit("cuda", text, ARGS).text)
    assert (found and found[1]) == launch_bounds
    assert f"@workgroup_size({workgroup_size})" in emit("wgpu", text, ARGS).text


@pytest.mark.parametrize(
    ("statements", "barriers"),
    [
        (f"{INNER} s[i] = x[i]; {INNER} y[i] = s[15 - i];", 1),
        (f"{INNER} s[i] = x[i]; @barrier; {INNER} y[i] = s[15 - i];", 1),
        (f"@nobarrier {INNER} s[i] = x[i]; {INNER} y[i] = s[i];", 0),
        (f"{INNER} s[i] = x[i]; {INNER} y[i] = x[15 - i];", 0),
        (f"s[0] = 1; s[1] = s[0]; {INNER} y[i] = x[i];", 0),
        (f"for (int j = 0; j < n; ++j) {{ {INNER} s[i] = x[j]; {INNER} y[i] += s[15 - i]; }}", 2),
    ],
)
def test_barriers_stand_only_where_they_are_needed(statements, barriers):
    text = kernel(f"{GROUP} {{ @shared float s[16]; {statements} }}")
    assert emit("cuda", text, ARGS).text.count("__syncthreads") == barriers


@pytest.mark.parametrize("backend", backends.BACKENDS)
def test_the_info_lists_shared_variables_and_call_depths(backend):
    helpers = "float leaf(float a) { return a * a; }\nfloat branch(float a) { return leaf(a) + 1; }\n"
    body = f"{GROUP} {{ @shared float s[4][4]; {INNER} s[i / 4][i % 4] = branch(x[i]); y[g] = s[1][1]; }}"
    unit = emit(backend, helpers + kernel(body), ARGS)
    (entry,) = unit.entries
    (allocation,) = entry.info.shared_memory.allocations
    assert (allocation.name, allocation.element_type, allocation.count, allocation.bytes) == (
        "s",
        "f32",
        16,
        64,
    )
    assert [function.max_call_depth for function in entry.info.functions] == [2, 1, 0]
    assert unit.text.startswith("// k.yaml::k<T=f32>\n")


def test_an_array_too_long_for_32_bit_indices_is_named():
    text = kernel(f"{GROUP} {INNER} y[i] = 0;")
    plan = emit("wgpu", text, "n: i32; x: in f32[n]; y: out f32[n, n]").plan
    with pytest.raises(ArgumentError, match="'y' has more elements"):
        resolve(plan, {"n": 50_000})


def test_wgsl_has_no_64_bit_atomics_and_says_where_one_is():
    text = f"@kernel void k(const int n, double *y) {{ {GROUP} {INNER} {{\n@atomic y[0] += 1; }} }}"
    with pytest.raises(Unsupported, match=r"k.okl:2:.*no atomics on f64"):
        emit("wgpu", text, "n: i32; y: inout f64[n]")


@pytest.mark.parametrize(("dtype", "width"), [("f32", 4), ("f64", 4), ("bf16", 8), ("f16", 8), ("u8", 16)])
def test_cuda_moves_a_vector_in_16_byte_instructions(dtype, width):
    text = f"""@kernel void k(const int n, const T *x, T *y) {{ {GROUP} {INNER} {{
      const vec<ACC, VEC> v = vload<VEC>(x + (g * 16 + i) * VEC);
      vstore(y + (g * 16 + i) * VEC, (vec<T, VEC>)(v * v));
    }} }}"""
    unit = emit(
        "cuda", text, variant("n: i32; x: in T[n]; y: out T[n]", dtype=dtype, constants={"VEC": width})
    )
    compiled = backends.get("cuda").compiler().compile(toolchain("cuda"), [unit], Options("sm_90"))
    ptx = next(report for report in compiled.reports.values() if ".entry" in report)
    accesses = re.findall(r"\b(?:ld|st)\.global\S*", ptx)
    assert accesses and all(re.search(r"\.v4\.\w32|\.v2\.\w64", access) for access in accesses)
    assert unit.plan.alignment_bytes == {"x": 16, "y": 16}
    assert (f"cvt.rn.{dtype}x2" in ptx) == (dtype in ("f16", "bf16"))


@pytest.mark.parametrize("condition", ["i == 0", "n > 2 && g * 16 + i == n - 1", "t == 3"])
def test_a_total_that_one_iteration_updates_needs_no_atomic(condition):
    text = kernel(f"{GROUP} {INNER} {{ const int t = 2 * i + 1; if ({condition}) y[g] += x[i]; }}")
    assert "atomic" not in emit("cuda", text, ARGS).text


def test_the_plain_oracle_adds_floats_in_the_order_of_the_loop():
    body = "for (int g = 0; g < 1; ++g; @outer) { float s = 0; for (int i = 0; i < n; ++i; @inner) s += x[i];"
    built = build(backends.HOST.name, kernel(body + " y[0] = s; }"), ARGS, plain=True)
    x = np.random.default_rng(3).normal(size=5000).astype(np.float32)
    assert built.run(n=x.size, x=x, y=x)["y"][0] == np.cumsum(x)[-1]


def test_cuda_variants_of_every_dtype_compile_together_without_a_gpu():
    variants = [variant(EVERY_ACCESS_ARGS, dtype=dtype) for dtype in NUMBERS]
    units = [emit("cuda", EVERY_ACCESS, each) for each in variants]
    for number in range(4):
        text = "\n".join(generator.generate(number, "k").okl)
        units.append(emit("cuda", text, variant(generator.ARGS, name=f"generated{number}")))
    assert all(built.info.registers for built in compile_units("cuda", units))
