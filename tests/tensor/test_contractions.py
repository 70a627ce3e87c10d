"""Contractions in tiles, against the evaluator: on real devices, and on emulated matrix units."""

import numpy as np
import pytest
from support import formulas, matrix_units
from support.contractions import CHAINS, EXAMPLES, SEQUENCES
from support.projects import Project, need
from support.sampling import RUNS_ALL

from kbuild.core.dtypes import DTYPES
from kbuild.core.evaluate import evaluate
from kbuild.graph import declarative
from kbuild.probe.tolerance import Tolerance, wrong_places
from kbuild.spec import variants
from kbuild.tensor.oracle import evaluator
from kbuild.tensor.oracle.subscripts import subscript_inputs


def tiled(choices):
    return [one for one in choices if one.knobs.keys() & {"ROWS", "BLOCK"}]


def a_few(choices):
    """The one for large sizes. A group of threads is slow to emulate."""
    return tiled(choices)[: None if RUNS_ALL else 1]


def arrays_for(kernel, dtype, values):
    rng, arrays = np.random.default_rng(0), {}
    for arg in kernel.signature.arrays:
        own, shape = DTYPES[arg.typed({"T": dtype}).dtype], [evaluate(axis, values) for axis in arg.shape]
        made = rng.normal(size=shape) if own.is_float else rng.integers(256, size=shape)
        arrays[arg.name] = made.astype(own.numpy()) if arg.is_input else formulas.poisoned(shape, own.numpy())
    return arrays | subscript_inputs(formulas.program_of(kernel), values, rng, may_stray=False)


def check(name, dtype, where, pick):
    kernel = formulas.read(EXAMPLES[name].text(name, dtype))
    support = matrix_units if where in matrix_units.TARGETS else formulas
    units = support.emit_variants(kernel, where, pick)
    loaded, runs = support.compile_variants(where, units), 0
    for values in ({"scale": 0.125, "alpha": 0.75} | one for one in EXAMPLES[name].sizes):
        arrays = arrays_for(kernel, dtype, values)
        wanted = evaluator.evaluate(formulas.program_of(kernel), arrays, values)
        for variant in (one for one in units if formulas.takes(units[one], values)):
            got, runs = formulas.run(loaded[variant], arrays, values), runs + 1
            for output, own in wanted.items():
                rtol = max(2 * DTYPES[dtype].epsilon, 2e-5)
                typical = np.abs(own[np.isfinite(own)].astype(float)).mean()
                tolerance = Tolerance(rtol, (rtol + 2 * units[variant].rounding) * typical)
                assert not wrong_places(got[output], own, tolerance).size, (variant, values, output)
    assert runs


@pytest.mark.parametrize("name", EXAMPLES)
def test_tiles_are_right_on_the_cpu(name):
    need("cpu")
    check(name, "f32", "cpu", a_few)


@pytest.mark.parametrize(("unit", "name"), [("wgmma", "causal"), ("mma", "four_bits"), ("mfma", "linear")])
def test_tiles_are_right_on_an_emulated_matrix_unit(unit, name):
    check(name, "bf16", unit, a_few)


@pytest.mark.gpu
@pytest.mark.parametrize("name", EXAMPLES)
def test_every_variant_passes_its_checks_on_a_gpu(name, tmp_path):
    need("cuda")
    project = Project(tmp_path)
    workloads = f"workloads: [{EXAMPLES[name].sizes[0]}]\n"
    project.write("k.yaml", EXAMPLES[name].text(name, "bf16") + workloads)
    project.build(targets=["cuda"])
    probed = project.load()[name].read().probed[0][1].every_variant
    assert [(one.entrypoint_name, one.reason) for one in probed if one.status != "ok"] == []
    assert any("UNIT" in one.tuning for one in probed)


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_stores_no_scores(name):
    kernel = formulas.read(CHAINS[name].text(name, "bf16"))
    (unit,) = matrix_units.emit_variants(kernel, "mma", lambda choices: choices[:1]).values()
    values = {"scale": 1.0} | CHAINS[name].sizes[0]
    # At most two totals of each row.
    assert sum(formulas.resolve(unit.plan, values).scratch_bytes.values()) <= 2 * 4 * 2 * SEQUENCES[0]["m"]


def test_a_sink_takes_all_of_a_row_whose_scores_are_minus_infinity():
    kernel = formulas.read(CHAINS["with_sinks_in_base_two"].text("a", "f32"))
    values = {"scale": np.inf} | SEQUENCES[-1]
    arrays = arrays_for(kernel, "f32", values)
    arrays["q"][:], arrays["k"][:] = 1, -1
    units = formulas.emit_variants(kernel, "cpu", lambda choices: tiled(choices)[:1])
    (loaded,) = formulas.compile_variants("cpu", units).values()
    assert not formulas.run(loaded, arrays, values)["o"].any()


def test_weights_that_are_cut_to_integers_are_no_softmax_to_rescale():
    text = CHAINS["attention"].text("a", "f32").replace("top[b, h, i]) * v", "top[b, h, i])) * v")
    kernel = formulas.read(text.replace("d] = sum(exp(", "d] = sum((int)(15 * exp("))
    (unit,) = formulas.emit_variants(kernel, "cpu", lambda choices: tiled(choices)[:1]).values()
    assert "s_stored" in formulas.resolve(unit.plan, {"scale": 1.0} | SEQUENCES[0]).scratch_bytes


@pytest.mark.parametrize("backend", ["cpu", "cuda"])
def test_where_nothing_was_timed_large_attention_runs_in_tiles(backend):
    kernel = formulas.read(CHAINS["causal"].text("a", "bf16"))
    machine = matrix_units.machine_of("mma") if backend == "cuda" else formulas.machine_of(backend)
    choices = variants.expand(kernel, [0], propose=declarative.proposer(kernel, machine))
    sizes = {"B": 1, "H": 32, "m": 4096, "n": 4096, "D": 128}
    assert "ROWS" in min(choices, key=lambda one: evaluate(one.cost, sizes)).knobs


@pytest.mark.parametrize("target", ["cuda:sm_90a", "hip:gfx942"])
def test_matrix_instructions_compile(target, tmp_path):
    need(target.partition(":")[0], to_run=False)
    project = Project(tmp_path)
    project.write("k.yaml", EXAMPLES["plain"].text("a", "f16") + "views: false")
    project.build(targets=[target], probe=False)
    assert {one["status"] for one in project.info() if "UNIT" in one["entrypoint_name"]} == {"built"}


def test_attention_keeps_its_fused_forward_pass_under_autograd():
    kernels = formulas.read_all(CHAINS["causal"].text("a", "bf16") + "gradients: [q, k, v]")
    assert [one.name for one in kernels] == ["a", "a_backward"]


@pytest.mark.parametrize(("more", "wanted"), [("", False), ("fast_math: true", True)])
def test_f32_meets_a_matrix_unit_only_with_fast_math(more, wanted):
    kernel = formulas.read(EXAMPLES["plain"]._replace(more=more).text("a", "f32"))
    assert bool(matrix_units.emit_variants(kernel, "mma", a_few)) == wanted


def test_a_packed_operand_that_was_rounded_says_so():
    kernel = formulas.read(EXAMPLES["normed"].text("a", "bf16"))
    units = matrix_units.emit_variants(
        kernel, "mma", lambda choices: [one for one in choices if "PACK" in one.knobs]
    )
    assert {one.rounding for one in units.values()} == {DTYPES["bf16"].epsilon}


def test_the_oracle_allows_a_matrix_unit_the_rounding_of_its_terms_and_no_more():
    program = formulas.program_of(formulas.read(EXAMPLES["plain"].text("a", "f32")))
    arrays = {"a": np.float32([[3, -3], [0.03, -0.03]]), "b": np.ones((2, 2), np.float32)}
    runs = evaluator.evaluate_inexactly(program, arrays, {"m": 2, "n": 2, "k": 2}, 0.01)
    spreads = np.abs([one["c"] for one in runs]).max((0, 2)) / (0.005 * 2**0.5 * np.array([3, 0.03]))
    assert ((spreads > 0.5) & (spreads <= 1)).all()
