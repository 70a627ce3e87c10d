"""Ordinary mistakes, each beside a right variant, and honest ways of rounding that must all pass.

In each kernel FORM picks one of the bodies. The first is always right.
"""

import json
import re

import numpy as np
import pytest
import yaml
from support.projects import Project, need

EACH = "for (int i = 0; i < n; ++i)"
UNARY = {"x": "in T[n]", "y": "out T[n]", "n": "i32"}
BINARY = {"x": "in T[n]", "w": "in T[n]", "y": "out T[n]", "n": "i32"}
SCALED = {"a": "T", **UNARY}
TOTAL = {"x": "in T[n]", "y": "out T[]", "n": "i32"}
ROWS = {"x": "in T[m, n]", "y": "out T[m, n]", "m": "i32", "n": "i32"}
C_TYPES = {"T": "T", "i32": "int", "i64": "long", "f32": "float", "i8": "signed char"}


def kernel(args, reference, *forms, dtype="f32", **keys):
    return {"args": args, "reference": reference, "forms": forms, "dtypes": [dtype], **keys}


def each(*values):
    return [f"{EACH} y[i] = {value};" for value in values]


def by_row(*bodies):
    return [f"for (int r = 0; r < m; ++r, x += n, y += n) {{ {body} }}" for body in bodies]


def softmax(top, term="expf(x[i] - top)", scaled="y[i] / total"):
    return f"float top = {top}; float total = 0; {EACH} total += y[i] = {term}; {EACH} y[i] = {scaled};"


def greatest(start):
    return f"{start}; {EACH} top = fmaxf(top, x[i])"


def normalised(statistics):
    return f"{statistics} {EACH} y[i] = (x[i] - mean) / sqrtf(variance + 1e-5f);"


STABLE = softmax(greatest("-INFINITY"))
SOFTMAX = "(lambda e: e / e.sum(1, keepdims=True))(np.exp(x - x.max(1, keepdims=True)))"
TWO_PASS = f"float mean = 0, variance = 0; {EACH} mean += x[i]; mean /= n;"
TWO_PASS += f"{EACH} variance += (x[i] - mean) * (x[i] - mean); variance /= n;"
LAYERNORM = "(x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5)"
ARGMAX = "int at = 0; " + EACH + " if (x[i] {} x[at] || (x[i] != x[i] && x[at] == x[at])) at = i; *y = at;"
FROM_ZERO = {"domain": {"x": [0, float("inf")]}}

# By name: the inputs that show the mistake, and the kernel.
MISTAKES = {
    "no_maximum": ("halves|large", kernel(ROWS, SOFTMAX, *by_row(STABLE, softmax("0")))),
    "short_index": (
        "a long axis",
        kernel(UNARY, "x", *each("x[i]", "x[(unsigned short)i]"), workloads=[{"n": 99}]),
    ),
    "maximum_from_a_big_number": (
        "large magnitudes",
        kernel(ROWS, SOFTMAX, *by_row(STABLE, softmax(greatest("-20")))),
    ),
    "online_softmax_of_a_mask": (
        "infinities",
        kernel(
            ROWS,
            SOFTMAX,
            *by_row(
                STABLE,
                f"float top = -INFINITY, total = 0; {EACH} {{ float next = fmaxf(top, x[i]);"
                "total = total * expf(top - next) + expf(x[i] - next); top = next; }"
                f"{EACH} y[i] = expf(x[i] - top) / total;",
            ),
        ),
    ),
    "one_pass_variance": (
        "large offset",
        kernel(
            ROWS,
            LAYERNORM,
            *by_row(
                normalised(TWO_PASS),
                normalised(
                    f"double sum = 0, squares = 0; {EACH} sum += x[i], squares += x[i] * x[i];"
                    "float mean = sum / n, variance = n > 3 ? squares / n - mean * mean : 0;"
                    f"if (n <= 3) {EACH} variance += (x[i] - mean) * (x[i] - mean) / n;"
                ),
            ),
        ),
    ),
    "cut_to_32_bits": (
        "integers",
        kernel(BINARY, "x + w", *each("x[i] + w[i]", "(int)x[i] + (int)w[i]"), dtype="i64"),
    ),
    "integers_through_a_float": (
        "integers",
        kernel(
            BINARY, "np.maximum(x, w)", *each("x[i] > w[i] ? x[i] : w[i]", "fmaxf(x[i], w[i])"), dtype="i32"
        ),
    ),
    "no_saturation": (
        "integers",
        kernel(
            BINARY,
            "np.minimum(x.astype(int) + w, 255)",
            *each("x[i] + w[i] > 255 ? 255 : x[i] + w[i]", "x[i] + w[i]"),
            dtype="u8",
        ),
    ),
    "signed_shift": ("integers", kernel(UNARY, "x >> 1", *each("x[i] >> 1", "(int)x[i] >> 1"), dtype="u32")),
    "step_at_zero": ("zeros", kernel(UNARY, "x > 0", *each("x[i] > 0", "x[i] >= 0"))),
    "sign_of_zero": (
        "zeros",
        kernel(UNARY, "np.copysign(1, x)", *each("copysignf(1, x[i])", "x[i] < 0 ? -1 : 1")),
    ),
    "step_at_a_scalar": (
        "ties",
        kernel(SCALED, "x > a", *each("x[i] > a", "x[i] >= a"), workloads=[{"n": 99, "a": 0.3}]),
    ),
    "step_at_six": ("halves", kernel(UNARY, "x.astype('f4') < 6", *each("x[i] < 6", "x[i] <= 6"))),
    "last_of_equals": (
        "zeros",
        kernel({**TOTAL, "y": "out i32[]"}, "x.argmax()", ARGMAX.format(">"), ARGMAX.format(">=")),
    ),
    "halves_away_from_zero": (
        "ties|halves",
        kernel(UNARY, "np.rint(x)", *each("rintf(x[i])", "roundf(x[i])")),
    ),
    "truncated_through_an_int": (
        "huge",
        kernel(UNARY, "np.trunc(x)", *each("truncf(x[i])", "(volatile int){x[i]}")),
    ),
    "no_upper_clamp": (
        "halves",
        kernel(UNARY, "np.clip(x, -6, 6)", *each("x[i] < -6 ? -6 : x[i] > 6 ? 6 : x[i]", "x[i]")),
    ),
    "softplus_overflows": (
        "halves",
        kernel(
            UNARY, "np.logaddexp(x, 0)", *each("x[i] > 20 ? x[i] : log1pf(expf(x[i]))", "log1pf(expf(x[i]))")
        ),
    ),
    "exp_minus_one": ("tiny", kernel(UNARY, "np.expm1(x)", *each("expm1f(x[i])", "expf(x[i]) - 1"))),
    "scalar_ignored": (
        "a=0.14",
        kernel(SCALED, "a * x", *each("a * x[i]", "x[i]"), workloads=[{"n": 99, "a": 1}]),
    ),
    "integer_scalar_ignored": (
        "a=3",
        kernel(
            SCALED, "x // 1 * a", *each("a * x[i]", "2 * x[i]"), dtype="i32", workloads=[{"n": 9, "a": 2}]
        ),
    ),
    "nan_is_lost": (
        "NaN",
        kernel(UNARY, "np.maximum(x, 0)", *each("x[i] < 0 ? 0 : x[i]", "x[i] > 0 ? x[i] : 0")),
    ),
    "maximum_from_the_least_number": (
        "huge|infinities",
        kernel(
            TOTAL,
            "np.fmax.reduce(np.minimum(x, -x), initial=-np.inf)",
            *(f"*y = {start}; {EACH} *y = fmaxf(*y, -fabsf(x[i]));" for start in ("-INFINITY", "-1e4f")),
        ),
    ),
    "maximum_from_minus_1e30": (
        "infinities",
        kernel(
            TOTAL,
            "np.fmax.reduce(x, initial=-np.inf)",
            *(f"*y = {start}; {EACH} *y = fmaxf(*y, x[i]);" for start in ("-INFINITY", "-1e30f")),
        ),
    ),
    "flushes_subnormals": (
        "subnormals",
        kernel(UNARY, "x != 0", *each("x[i] != 0", "!(fabsf(x[i]) < 1.17549435e-38f)")),
    ),
    "division_crashes": (
        "crashes while running at n=.* with zeros: SIGFPE",
        kernel(
            BINARY,
            "x - np.fmod(x, w)",
            *each("w[i] == 0 || w[i] == -1 ? x[i] : x[i] / w[i] * w[i]", "x[i] - x[i] % w[i]"),
            dtype="i32",
        ),
    ),
    "lost_tail_with_inputs": (
        "wrong result at n=3",
        kernel(
            UNARY,
            "2 * x",
            f"{EACH} y[i] = 2 * x[i];",
            f"n = n / 4 * 4; {EACH} y[i] = 2 * x[i];",
            inputs="references.py:at_least_three",
            specialize={"HIGH": [7]},
            workloads=[{"n": 64}],
        ),
    ),
    "lost_tail_with_inputs_that_refuse_every_edge": (
        "wrong result at n=2049",
        kernel(
            UNARY,
            "2 * x",
            f"{EACH} y[i] = 2 * x[i];",
            f"n = n / 4 * 4; {EACH} y[i] = 2 * x[i];",
            inputs="references.py:only_long",
            workloads=[{"n": 2048}],
        ),
    ),
    "step_at_a_tie_that_inputs_holds": (
        "wrong result at n=1:",
        kernel(UNARY, "x > 0.75", *each("x[i] > 0.75f", "x[i] >= 0.75f"), inputs="references.py:tied"),
    ),
    "rounding_beyond_a_stated_tolerance": (
        r"wrong result at n=\d+:",
        kernel(
            UNARY,
            "x / np.float32(3)",
            *each("x[i] / 3", "x[i] * (1 / 3.f)"),
            tolerance={"rtol": 0, "atol": 0},
        ),
    ),
}

HONEST = {
    "layernorm": kernel(
        ROWS,
        LAYERNORM.replace("x", "x.astype(float)"),
        *by_row(
            normalised(TWO_PASS),
            normalised(TWO_PASS.replace("float", "double")),
            normalised(TWO_PASS.replace("mean /= n", "mean *= 1.0f / n")),
            normalised(
                f"float mean = 0, variance = 0; {EACH} {{ float step = x[i] - mean; mean += step / (i + 1);"
                "variance += step * (x[i] - mean); } variance /= n;"
            ),
        ),
        workloads=[{"m": 8, "n": 500}],
    ),
    "softmax": kernel(
        ROWS,
        SOFTMAX,
        *by_row(
            STABLE,
            softmax(greatest("x[0]"), scaled="y[i] * (1 / total)"),
            softmax(greatest("-INFINITY"), term="exp2f((x[i] - top) * 1.44269504f)"),
        ),
    ),
    "beside_a_poor_reference": kernel(
        ROWS, "np.exp(x) / np.exp(x).sum(1, keepdims=True)", *by_row(STABLE), domain={"x": [-1e30, 1e30]}
    ),
    "sum": kernel(
        TOTAL,
        "x.sum(dtype=float)",
        f"float sum = 0; {EACH} sum += x[i]; *y = sum;",
        f"double sum = 0; {EACH} sum += x[i]; *y = sum;",
        f"float sum[2] = {{0}}; {EACH} sum[i % 2] += x[n - 1 - i]; *y = sum[0] + sum[1];",
        workloads=[{"n": 5000}],
    ),
    "difference_of_squares": kernel(
        BINARY,
        "x.astype(float) ** 2 - w.astype(float) ** 2",
        *each("x[i] * x[i] - w[i] * w[i]", "fmaf(x[i], x[i], -w[i] * w[i])"),
    ),
    "sigmoid": kernel(
        UNARY,
        "1 / (1 + np.exp(-x.astype(float)))",
        *each("1 / (1 + expf(-x[i]))", "0.5f * tanhf(x[i] / 2) + 0.5f"),
    ),
    "sine": kernel(
        SCALED, "np.sin(float(a) * x.astype(float))", *each("sinf(a * x[i])", "sin((double)a * x[i])")
    ),
    "quantise": kernel(
        {**UNARY, "y": "out i8[n]"},
        "np.clip(np.rint(x * 8), -127, 127).astype(np.int8)",
        *each("fminf(fmaxf(rintf(x[i] * 8), -127), 127)", "fmaxf(fminf(rintf(x[i] * 8), 127), -127)"),
    ),
    "quantise_by_a_scale": kernel(
        {**SCALED, "y": "out i8[n]"},
        "np.clip(np.rint(x / float(a)), -127, 127).astype(np.int8)",
        *each("fminf(fmaxf(rintf(x[i] / a), -127), 127)", "fminf(fmaxf(rintf(x[i] * (1 / a)), -127), 127)"),
        workloads=[{"n": 1 << 18, "a": 0.023}],
        domain={"a": [0.023, 0.023001], "x": [-1000, 1000]},
    ),
    "near_a_pole": kernel(
        UNARY, "np.tan(x.astype(float) * 3.1)", *each("tanf(x[i] * 3.1f)"), domain={"x": [-3, 3]}
    ),
    "near_a_pole_with_no_oracle": kernel(
        UNARY, None, *each("tanf(x[i] * 3.1f)", "tan(x[i] * (double)3.1f)"), domain={"x": [-3, 3]}
    ),
    "reciprocal": kernel(BINARY, "x / w", *each("x[i] / w[i]", "x[i] * (1 / w[i])")),
    "interpolation": kernel(
        BINARY, "x + (w - x) / 4", *each("x[i] + (w[i] - x[i]) / 4", "0.75f * x[i] + 0.25f * w[i]")
    ),
    "product": kernel(
        TOTAL,
        "x.prod(dtype=float)",
        f"double all = 1; {EACH} all *= x[i]; *y = all;",
        f"double part[32]; for (int k = 0; k < 32; ++k) part[k] = 1; {EACH} part[i % 32] *= x[i];"
        "*y = 1; for (int k = 0; k < 32; ++k) *y *= (float)part[k];",
    ),
    "gather": kernel(
        {"x": "in T[16]", "at": "in i32[n]", "y": "out T[n]", "n": "i32"},
        "x[at]",
        *each("x[at[i]]"),
        domain={"at": [0, 15]},
    ),
    "in_its_domain": kernel(
        SCALED,
        "a * x if 2 <= a <= 3 and (x >= 100).all() and (x <= 200).all() and len(x) > 9 else None",
        *each("a < 2 || a > 3 || !(x[i] >= 100 && x[i] <= 200) || n < 10 ? *(volatile int *)8 : a * x[i]"),
        domain={"x": [100, 200], "a": [2, 3], "n": [10, 5000]},
    ),
    "fast": kernel(UNARY, "np.maximum(x, 0)", *each("x[i] > 0 ? x[i] : 0"), fast_math=True),
}

WEAK = {
    "weak_softmax": kernel(ROWS, SOFTMAX, *by_row(softmax("0"), softmax("0", scaled="y[i] * (1 / total)"))),
    "weak_relu": kernel(UNARY, "np.maximum(x, 0)", *each("fmaxf(x[i], 0)")),
    "weak_step": kernel(UNARY, "x < 250", *each("x[i] <= 250")),
    "weak_division": kernel(BINARY, "np.fmod(x, w)", *each(*["x[i] % w[i]"] * 6), dtype="u32"),
    "weak_loop": kernel(
        UNARY, "x", f"{EACH} {{ y[i] = x[i]; for (volatile float left = x[i]; left > 1;) left /= 2; }}"
    ),
}
OTHERS = {
    "lone": kernel(UNARY, None, *each("x[i]")),
    "disputed": kernel(UNARY, None, *each("x[i] > 6 ? 6 : x[i]", "x[i]")),
    "disputed_tail": kernel(
        UNARY, None, *each("x[i]", "i < n / 4 * 4 ? x[i] : 0"), inputs="references.py:tied"
    ),
    "random_reference": kernel(UNARY, "x + np.random.normal(size=x.shape)", *each("x[i]")),
}
KERNELS = {name: one for name, (_, one) in MISTAKES.items()} | HONEST | WEAK | OTHERS

INPUTS = """
def at_least_three(rng, n, **more):
    assert n >= 3
    return {"x": rng.uniform(0, more["HIGH"], n)}

def only_long(rng, n):
    assert n >= 2000
    return {"x": rng.uniform(0, 1, n)}

def tied(n):
    return {"x": np.full(n, 0.75)}
"""


def write(project, kernels):
    specs, source, references = [], ["#include <math.h>"], ["import numpy as np", INPUTS]
    for name, one in kernels.items():
        keys = {key: value for key, value in one.items() if key not in ("forms", "reference")}
        kinds = {arg: text.partition("[")[0].split() for arg, text in one["args"].items()}
        params = ", ".join(f"{C_TYPES[kind[-1]]} {'*' * (len(kind) > 1)}{arg}" for arg, kind in kinds.items())
        bodies = "".join(f"if (FORM == {number}) {{ {form} }}" for number, form in enumerate(one["forms"]))
        project.write(f"{name}.c", "\n".join([*source, f"void {name}({params}) {{ {bodies} }}"]))
        taken = [arg for arg, kind in kinds.items() if kind[0] != "out" and arg not in "mn"]
        if one["reference"]:
            references.append(f"def {name}({', '.join(taken)}): return {one['reference']}")
            keys["reference"] = f"references.py:{name}"
        if "domain" not in keys:
            keys.setdefault("workloads", [{"m": 4, "n": 100} if "m" in kinds else {"n": 100}])
        specs.append(
            {"name": name, "source": f"{name}.c", "params": {"FORM": [*range(len(one["forms"]))]}} | keys
        )
    project.write("kernels.yaml", yaml.safe_dump({"kernels": specs}, sort_keys=False))
    project.write("references.py", "\n".join(references))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need("cpu")
    project = Project(tmp_path_factory.mktemp("hard"))
    write(project, KERNELS)
    project.result = project.build("--timeout", "8", "--budget", "0.5", status=1)
    project.kernels = project.manifest()["kernels"]
    return project


def statuses(built, name):
    return [one["status"] for one in built.kernels[name]["variants"]]


def weaknesses(built, name):
    return {one["inputs"]: one["reason"] for one in built.kernels[name]["weaknesses"]}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_fails_beside_a_right_variant_which_wins(built, name):
    right, wrong = built.kernels[name]["variants"]
    assert (right["status"], wrong["status"]) == ("ok", "failed"), (right["reason"], wrong["reason"])
    assert re.search(MISTAKES[name][0], wrong["reason"]), wrong["reason"]
    assert {one["entrypoint_name"] for one in built.kernels[name]["winners"]} == {right["entrypoint_name"]}
    assert weaknesses(built, name) == {}


@pytest.mark.parametrize("name", HONEST)
def test_honest_rounding_raises_no_alarm(built, name):
    assert [one["reason"] for one in built.kernels[name]["variants"]] == [None] * len(HONEST[name]["forms"])
    assert weaknesses(built, name) == {}


@pytest.mark.parametrize("name", WEAK)
def test_where_all_variants_are_wrong_they_keep_their_winner_and_the_build_warns(built, name):
    assert set(statuses(built, name)) == {"ok"}
    assert built.kernels[name]["winners"]
    assert weaknesses(built, name)
    assert any(f"every variant of '{name}' is wrong" in one for one in built.result["warnings"])


def test_variants_with_no_oracle_that_part_on_a_hard_input_are_warned_of(built):
    assert statuses(built, "disputed") == ["ok", "ok"]
    assert "give 6.0 and 6.5 for y[0]" in weaknesses(built, "disputed")["halves and whole numbers"]
    assert any("some variant of 'disputed' is wrong" in one for one in built.result["warnings"])
    assert "disagree" in built.json("replay", "disputed_f32_FORM0", status=1)["reason"]


def test_inputs_excuses_no_disagreement_at_an_edge(built):
    assert statuses(built, "disputed_tail") == ["failed", "failed"]


def test_a_reference_that_varies_by_itself_excuses_nothing(built):
    assert statuses(built, "random_reference") == ["failed"]


def test_the_warning_has_the_smallest_input(built):
    assert weaknesses(built, "weak_relu") == {
        "NaN": "wrong result at n=1 with NaN: y[0]: got 0.0, wanted nan; 1 of 1 elements differ; x = [nan]"
    }
    assert weaknesses(built, "weak_step")["halves and whole numbers"].endswith("x = [250.0]")
    assert "at m=1, n=1 with large magnitudes" in weaknesses(built, "weak_softmax")["large magnitudes"]


def test_a_crash_or_a_hang_on_a_hard_input_is_a_weakness_like_any_other(built):
    assert "SIGFPE" in weaknesses(built, "weak_division")["zeros"]
    assert "hangs" in weaknesses(built, "weak_loop")["infinities"]


def test_strict_makes_the_warning_a_failure_also_for_ninja(tmp_path):
    need("cpu")
    project = Project(tmp_path)
    write(project, {"weak_relu": WEAK["weak_relu"]})
    assert (
        "warning: every variant of 'weak_relu' is wrong on NaN"
        in project.kbuild("specs", "--target", "cpu").stderr
    )
    result = project.build("--strict", status=1)
    assert (result["warnings"], result["timed"]) == ([], 0)
    assert "x = [nan]" in result["errors"][0]
    assert "wrong on NaN" in project.ninja(status=1).stderr


def test_a_lone_variant_with_no_oracle_is_shown_as_unverified(built):
    shown = built.kbuild("probe", "--timeout", "8", "--budget", "0.5", status=1).stdout
    assert re.findall(r"(\w+) is unverified", shown) == ["lone_f32_FORM0"]
    assert [one["checked_against"] for one in built.kernels["lone"]["variants"]] == ["unverified"]
    built.kbuild("report")
    assert (built.root / "report.html").read_text().count('<td class="unverified">') == 1


def test_replay_saves_the_inputs_the_results_and_what_was_wanted(built):
    reason = built.kernels["step_at_a_scalar"]["variants"][1]["reason"]
    assert built.json("replay", "step_at_a_scalar_f32_FORM1", status=1)["reason"] == reason
    saved = np.load(built.root / "step_at_a_scalar_f32_FORM1.npz")
    np.testing.assert_array_equal(saved["wanted_y"], saved["x"] > np.float32(saved["a"]))
    np.testing.assert_array_equal(saved["got_y"], saved["x"] >= np.float32(saved["a"]))


def test_replay_of_a_warning_saves_its_smallest_input(built):
    built.kbuild("replay", "weak_step_f32_FORM0", "-o", "step.npz", status=1)
    assert np.load(built.root / "step.npz")["x"].tolist() == [250]


def test_replay_of_a_crash_still_saves_the_inputs(built):
    result = built.json("replay", "division_crashes_i32_FORM1", status=1)
    assert "SIGFPE" in result["reason"]
    assert (np.load(built.root / result["output"])["w"] == 0).any()
    assert "got_y" not in result["arrays"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("sum_f32_FORM0", "has no failed check"),
        ("step_at_sux_f32_FORM1", "did you mean 'step_at_six_f32_FORM1'"),
    ],
)
def test_replay_says_why_there_is_nothing_to_run(built, name, message):
    assert message in json.dumps(built.json("replay", name, status=2))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("domain: {z: [0, 1]}", "'z' is not an input"),
        ("domain: {y: [0, 1]}", "'y' is not an input"),
        ("domain: {x: [1, 0]}", "the least value comes first"),
        ("domain: {x: 3}", "write [0, 1]"),
        ("domain: {x: [.nan, 1]}", "no number lies"),
        ("domain: {k: [0.2, 0.8]}", "no i32 value lies from 0.2 to 0.8"),
        ("domain: {k: [1, 4]}\nworkloads: [{n: 9, k: 5}]", "5 is outside the domain of 'k'"),
    ],
)
def test_a_mistake_in_a_domain_is_located(tmp_path, keys, message):
    project = Project(tmp_path)
    args = "{x: 'in f32[n]', k: i32, y: 'out f32[n]'}"
    project.write("k.yaml", f"name: k\nargs: {args}\ncompute: y[i] = k * x[i];\n{keys}")
    shown = project.kbuild("check", "specs", status=2).stderr
    assert message in shown
    assert re.search(r"k\.yaml:[45]:\d+: error", shown)
