"""What all native source shares: plans, includes and call graphs. None of it needs a toolchain."""

from pathlib import Path

import pytest
from support.native import emit, instance

from kbuild.backends.shared.compilers import call_graph
from kbuild.backends.shared.text import framing
from kbuild.core.errors import ArgumentError
from kbuild.core.instance import NativeStep
from kbuild.core.sources import Sources
from kbuild.runtime.schedules import resolve

KERNEL = "__global__ void k() {}\n"


def test_a_step_becomes_a_launch_with_its_constants_folded():
    inst = instance("x: in T[n]; n: i64", "f16", group=(16, 4), constants={"VEC": 4, "TILE": 10})
    unit = emit(
        "cuda", KERNEL, inst, [NativeStep("k", ("ceil_div(n, INNER_X * VEC)", "2"), "TILE * sizeof(T)")]
    )
    (dispatch,) = resolve(unit.plan, {"n": 2**32}).dispatches
    assert (dispatch.grid, dispatch.group, dispatch.shared_bytes) == ((2**26, 2, 1), (16, 4, 1), 20)
    assert unit.entries[0].dynamic_shared_bytes == 20
    assert unit.plan.alignment_bytes == {"x": 8}


def test_an_array_too_large_for_32_bit_sizes_is_named():
    unit = emit("cuda", KERNEL, instance("a: in T[n, m]; n: i32; m: i32"))
    assert resolve(unit.plan, {"n": 1, "m": 2**31 - 1}).dispatches
    with pytest.raises(ArgumentError, match="'a' has more than 2,147,483,647 elements"):
        resolve(unit.plan, {"n": 2**16, "m": 2**15})


def test_a_vector_parameter_needs_alignment_whatever_vec_is():
    unit = emit("cuda", "__global__ void k(const float4 *a, T *b) {}", instance("a: in T[n]; b: out T[n]"))
    assert unit.plan.alignment_bytes == {"a": 16}


def test_every_file_that_could_be_included_is_a_dependency():
    files = {
        "a.h": '#include "sub/b.h"\n#include "a.h"\n',
        "sub/b.h": '#define LATER "c.h"\n#if 0\n#include <d.h>\n#endif\n',
        "c.h": "",
        "inc/d.h": "",
        "e.h": "",
        "f.h": "",
        "commented.h": "",
    }
    for path, text in files.items():
        Path(path).parent.mkdir(exist_ok=True)
        Path(path).write_text(text)
    text = """#include "a.h"
    #include LATER
    #include CHOSEN
    #include STRING(f.h)
    #include "absent.h"
    /*
    #include "commented.h"
    */"""
    sources = Sources()
    inst = instance("x: in T[n]", include_dirs=("inc",), defines={"CHOSEN": '"e.h"'})
    unit = emit("cuda", text + KERNEL, inst, sources=sources)
    assert set(unit.includes) == files.keys() - {"commented.h"}
    assert sources.digests["absent.h"] is None


@pytest.mark.parametrize("path", ["k.cu", 'a "b"\\c\n#error.cu', "é $:??/.cu"])
def test_a_path_stays_on_one_line_and_is_found_again(path):
    directive = framing.line_directive(path)
    assert "\n" not in directive + framing.comment(path) and "\\" not in framing.comment(path)
    assert framing.user_file(f"// title\n{directive}\nint x;") == (path, 2)


def test_depth_is_unknown_above_recursion_and_indirect_calls():
    calls = {"k": {"a", "p", "deep"}, "a": {"b"}, "b": {"a"}, "p": {call_graph.INDIRECT}, "deep": {"sinf"}}
    found = {f.name: (f.max_call_depth, f.recursive) for f in call_graph.describe(calls, "k", {})}
    unknown = (None, False)
    assert found == {"k": unknown, "p": unknown, "a": (None, True), "b": (None, True), "deep": (1, False)}
