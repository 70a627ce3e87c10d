"""What shadow memory finds in portable source, and what it lets be. KBUILD_TEST_EXAMPLES=N runs more."""

import os
import re

import numpy as np
import pytest
from support import kernel_generator as generator
from support.native import device, toolchain
from support.portable import variant

from kbuild.core.manifest import Variant
from kbuild.core.sources import Sources
from kbuild.ir.program import Machine
from kbuild.okl import translate
from kbuild.runtime.executable import Executable
from kbuild.runtime.schedules import resolve
from kbuild.sanitize.shadow import Shadowed, host_machine

N, SLOTS = 200, 128
TILED = "for (int i = 0; i < n; ++i; @tile(32, @outer, @inner))"
GROUP = "for (int g = 0; g < 1; ++g; @outer)"
GROUPS = "for (int g = 0; g < 3; ++g; @outer)"
INNER = "for (int i = 0; i < 32; ++i; @inner)"
ROWS = "for (int j = 0; j < 2; ++j; @inner)"
LOOSE = "for (int i = 0; i < 32; ++i; @inner @nobarrier)"


def run(text, instance, values, arrays):
    machine = host_machine(Machine())
    shadowed = Shadowed(
        translate("k.okl", text, "k", instance, machine, Sources()), instance, machine, toolchain("cpu")
    )
    record = Variant("k", "k", "cpu", {}, {}, {}, "built", plan=shadowed.plan)
    executable = Executable(device("cpu"), shadowed.module, record, resolve(shadowed.plan, values))
    shadowed.bind({name: array.nbytes for name, array in arrays.items()})
    executable.launch([arrays[param.name].ctypes.data for param in executable.array_params], 0)
    return shadowed.new_findings("n")


def findings(nests):
    """Each nest has its own part of `y`, called `r`. The first is on line 2."""
    body = "\n".join(f"{{ int *r = y + {SLOTS * k}; {nest} }}" for k, nest in enumerate(nests))
    text = f"@kernel void k(const int n, const int *x, int *y) {{\n{body}\n}}"
    arrays = {
        "x": np.random.default_rng(0).integers(1, 50, N, np.int32),
        "y": np.full(SLOTS * len(nests), 9, np.int32),
    }
    instance = variant("n: i32; x: in i32[n]; y: inout i32[size]")
    return run(text, instance, {"n": N, "size": arrays["y"].size}, arrays)


# Each line break puts what follows on the next line, and every access that is named starts a line.
FAULTS = [
    (f"{TILED} {{\nr[1 + atomicAdd(r, 1) % 50] = i; }}", r":1 writes y\[\d+\], and :1 writes it"),
    (
        f"{TILED} {{\natomicCAS(r, 9, i);\nif (i == 70) r[1] = r[0]; }}",
        r":1 updates y\[\d+\], and :2 reads it",
    ),
    (f'{TILED}\nprintf("%d", x[i + 1]);', r":1 reads x\[200\]"),
    (
        f"{TILED}\nr[x[i]] += 1;",
        r"race .* :1 writes y\[\d+\], and :1 writes it in another iteration .* line \d+$",
    ),
    (f"{TILED} {{\nif (i == 0) r[0] = 0;\nr[0] += x[i]; }}", r":1 writes y\[\d+\], and :2 updates it"),
    (f"{TILED} {{\nr[0] += x[i];\nif (i == n - 1) r[1] = r[0]; }}", r":1 updates y\[\d+\], and :2 reads it"),
    (f"{TILED} {{\nif (i == 5) r[0] *= 2;\nr[0] += x[i]; }}", r":2 updates y\[\d+\], and :1 updates it"),
    (
        f"{TILED} {{ int t[2];\nfor (int k = 0; k < 2; ++k) t[k] = r[k];\n"
        "for (int k = 0; k < 2; ++k) r[k] = t[k] + x[i]; }",
        r":2 writes y\[\d+\], and :1 reads it",
    ),
    (f"{GROUP} {ROWS} {INNER}\nif (2 * j + i == 7) r[0] = r[0] * 2 + x[i];", r":1 writes .* :1 reads"),
    (
        f"{GROUPS} {{ @exclusive int at; {INNER} at = i; {INNER}\nr[at] += g + 1; }}",
        r":1 writes y\[\d+\], and :1 reads it in another group",
    ),
    (
        f"{GROUPS} {{ @shared int at; at = 1; {INNER} if (i == 0)\nr[at] += 2; }}",
        r":1 writes .* another group",
    ),
    (f"{TILED}\nif (r[0] < 20) r[0] = max(r[0], x[i]);", r":1 updates y\[\d+\], and :1 reads it"),
    (f"{TILED}\nr[i / 2] = i;", r":1 writes y\[\d+\], and :1 writes it"),
    (f"{GROUP} {INNER} {{\nint v = r[i + 1];\nr[i] = v + i; }}", r":1 reads y\[\d+\], and :2 writes it"),
    (
        f"{GROUP} for (int i = 0; i < n; ++i; @inner) if (i % 128 == 0)\nr[x[0]] = i;",
        r":1 writes .* :1 writes",
    ),
    (
        f"{GROUP} {{ int last; {INNER} if (x[i] > 9)\nlast = i; r[0] = last; }}",
        r":1 writes last, and :1 writes",
    ),
    (
        f"{GROUP} {{ @shared int s[32]; {LOOSE}\ns[i] = x[i]; {INNER}\nr[i] = s[31 - i]; }}",
        r":1 writes s\[31\], and :2 reads it in another thread, with no barrier",
    ),
    (
        f"{GROUP} {{ @shared int s[32]; {INNER} s[i] = x[i]; {LOOSE}\nr[i] = s[0]; {INNER}\ns[i] = -1; }}",
        r":1 reads s\[0\], and :2 writes it in another thread, with no barrier",
    ),
    (
        f"{GROUP} {{ @shared int s[32]; {LOOSE}\ns[i] = i;\nint v = s[0]; {INNER} r[i] = v; }}",
        ":1 writes .* :2 reads",
    ),
    (
        f"{GROUP} {{ @shared int s[32]; {INNER} {{\ns[i] = x[i];\nif (i) r[i] = s[i - 1]; }} }}",
        r":1 writes s\[0\], and :2 reads it in another iteration",
    ),
    (
        f"{TILED}\nr[0] += 0 * x[i + 1] + (x[i + 1] > 99);",
        rf"out of bounds .* :1 reads x\[{N}\], of {N} elements",
    ),
    (f"{GROUP} {INNER}\nr[i] = 99 / x[i - 1];", r"out of bounds .* :1 reads x\[-1\]"),
    (f"{GROUP} {INNER}\ny[-1 - i] = 1;", r"out of bounds .* :1 writes y\[-1\]"),
    (
        f"{GROUP} {{ @shared int s[31]; {INNER}\ns[i] = 1; r[0] = s[0]; }}",
        r":1 writes s\[31\], of 31 elements",
    ),
    (f"{GROUP} {INNER} {{ int t[4] = {{0}};\nr[i] = t[i % 5]; }}", r":1 reads t\[4\], of 4 elements"),
    (
        f"{GROUP} {{ @exclusive int t[2]; {INNER}\nt[i % 3] = 1; {INNER} r[i] = t[0]; }}",
        r"t\[2\], of 2 elements",
    ),
    (f"{GROUP} {INNER} if (i == 0)\nvstore(r, vload<4>(x + 1 + i));", r"misaligned .* :1 reads 4 elements"),
    (
        f"{GROUPS} {{ @shared int s[32]; {INNER} if (!g || i) s[i] = 1; {INNER}\nr[32 * g + i] = s[i]; }}",
        r"uninitialised .* :1 reads s\[0\]",
    ),
    (f"{GROUP} {{ int k = 0;\nwhile (x[k] != -1) ++k; {INNER} r[i] = k; }}", rf":1 reads x\[{N}\]"),
]


def test_each_fault_is_found_with_its_lines():
    found, first = findings([nest for nest, _ in FAULTS]), 2
    for nest, wanted in FAULTS:
        relative = (
            re.sub(r"k\.okl:(\d+)", lambda m, first=first: f":{int(m[1]) - first}", one) for one in found
        )
        assert any(re.search(wanted, one) for one in relative), (nest, found)
        first += nest.count("\n") + 1


HARMLESS = [
    *(
        f"{loop} {{ {statement} }}"
        for loop in (TILED, f"{GROUP} {INNER}")
        for statement in (
            "if (i < 100) r[atomicAdd(r, 1)] = x[i];",
            "int a = r[0], was; do { was = a; a = atomicCAS(r, was, was * 3 % 7); } while (a != was);",
            "if (r[x[i]] == 9) atomicCAS(r + x[i], 9, i);",
            "r[0] += x[i]; r[0] -= 1; if (i == 0) r[0] += 5;",
            "int t = r[0]; r[0] = t + x[i];",
            "if (x[i] > r[0]) r[0] = x[i];",
            "int t = r[0]; if (x[i] > t) t = x[i]; r[0] = t;",
            "if (x[i] > r[0]) r[0] = max(r[0], x[i]);",
            "if (x[i] > r[0]) r[0] = r[0] > x[i] ? r[0] : x[i];",
            "r[0] = r[0] - r[0] % 4;",
            "r[0] = r[0] || x[i] == 7; r[1] = r[1] && x[i] != 7;",
            "r[0] = x[i] > 40 ? 1 : r[0];",
            "int f = r[0]; if (x[i] > 40) f = 0; r[0] = f;",
            "r[0] = 2; for (int j = 0; j < 3; ++j) r[0] += x[j];",
            "r[0] = n; @atomic r[x[i]] += r[0];",
            "if (r[x[i]] != 7) r[x[i]] = 7;",
            "if (x[i] > 20 && r[0] != 7) r[0] = 7;",
            "@atomic r[0] += x[i]; @atomic r[0] &= 255;",
        )
    ),
    f"{GROUPS} {{ int sum = 0, t; {INNER} {{ t = x[i]; sum += t; }} {INNER} r[32 * g + i] = sum; }}",
    f"{GROUPS} {{ @shared int s[32]; {LOOSE} s[i] = x[i]; {INNER} r[32 * g + i] = s[i]; }}",
    f"{GROUP} {{ @shared int s[32]; {LOOSE} s[i] = x[i]; r[0] = s[0]; @barrier; {INNER} r[i] = s[31 - i]; }}",
    f"{GROUP} {ROWS} {{ @shared int s[32]; {INNER} s[i] = x[i + j]; {INNER} r[32 * j + i] = s[31 - i]; }}",
    f"{GROUP} {{ @shared int s[32]; {INNER} {{ s[i] = x[i]; @barrier; r[i] = s[31 - i]; }} }}",
]


def test_what_the_compiler_makes_right_is_let_be():
    assert findings(HARMLESS) == []


def test_what_only_the_cpu_takes_is_no_race_where_it_runs_in_order():
    (found,) = findings(
        [f"{GROUP} {INNER} r[0] = r[0] / 2 + x[i];", f"{GROUPS} {INNER} if (!i) r[x[i]] = g;"]
    )
    assert "k.okl:3 writes it in another group" in found


@pytest.mark.parametrize("seed", range(int(os.environ.get("KBUILD_TEST_EXAMPLES", 4))))
def test_a_generated_kernel_has_no_finding(seed):
    sizes = {"a": generator.INPUTS, "b": generator.GROUPS * generator.MAX_SLOTS, "c": generator.TALLIES}
    rng = np.random.default_rng(seed)
    arrays = {
        "source": rng.integers(0, 2**32, sizes["a"], np.uint32),
        "out": rng.integers(0, 100, sizes["b"], np.uint32),
        "tally": np.ones(sizes["c"], np.uint32),
        "mass": np.zeros(sizes["c"], np.float32),
        "tiny": rng.integers(-100, 100, sizes["b"], np.int16),
    }
    text = "\n".join(generator.generate(seed, "k").okl)
    assert run(text, variant(generator.ARGS), {"n": generator.N, "m": generator.M, **sizes}, arrays) == [], (
        text
    )
