"""templates/maths.okl against NumPy and `math`, over every magnitude and the special values."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from support.front_end import front, kernel
from support.portable import build, compile_units, variant

from kbuild import backends
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import Unsupported
from kbuild.core.sources import Sources
from kbuild.graph.portable import compile_kernel
from kbuild.ir.maths import ARITIES, LIBRARY
from kbuild.ir.program import Machine

REFERENCES = {
    "erf": np.vectorize(math.erf),
    "erfc": np.vectorize(math.erfc),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "round": lambda x: np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x),
}
EXACT = ("round", "fmod", "fmin", "fmax", "copysign", "isnan", "isinf")
ULPS = {**dict.fromkeys(EXACT, 0), "erfc": 8, "tan": 5}
USUAL_ULPS = 4
WHOLE = np.arange(-120.0, 121)
# The software adapter takes long to compile f64, so it gets the functions that the others are built on.
IN_WGSL = [pair for pair in LIBRARY if pair[1].name == "f32" or pair[0] in (*EXACT, "exp", "log", "sin")]
VECTORISED_ULPS = {"exp": 1.5, "log": 1.5, "tanh": 2, "erf": 2, "sin": 2.5, "cos": 2.5}


def names(backend, dtype):
    return sorted(name for name, own in (IN_WGSL if backend == "wgpu" else LIBRARY) if own.name == dtype)


@cache
def inputs(dtype):
    rng, kind = np.random.default_rng(0), DTYPES[dtype].numpy()
    info = np.finfo(kind)
    special = [0.0, 0.5, 1, 2, 2.5, 3, 1000, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal]
    special = np.array(special + [-value for value in special], kind)

    def spread():
        anywhere = np.exp2(rng.uniform(info.minexp - info.nmant, info.maxexp, 4000)) * rng.choice(
            [-1, 1], 4000
        )
        usual = [rng.uniform(-limit, limit, 4000) for limit in (1, 4, 30, 1.1 * np.log(info.max))]
        return np.concatenate([anywhere, *usual, np.arange(1000) * np.pi / 2]).astype(kind)

    x = np.concatenate([np.repeat(special, len(special)), spread(), WHOLE**3, np.full(WHOLE.size, 2)])
    w = np.concatenate([np.tile(special, len(special)), rng.permutation(spread()), WHOLE, WHOLE])
    return x.astype(kind), w.astype(kind)


@cache
def results(backend, dtype):
    """Every function of the library, whether or not the backend would choose it."""
    calls = [f"{name}({'x[i], w[i]' if ARITIES[name] == 2 else 'x[i]'})" for name in names(backend, dtype)]
    body = " ".join(f"y[{row} * n + i] = {call};" for row, call in enumerate(calls))
    text = kernel(body).replace("const float *x, float *y", "const T *x, const T *w, T *y")
    inst = variant("n: i32; x: in T[n]; w: in T[n]; y: out T[n]", dtype=dtype)
    emitter = backends.get(backend).portable()
    machine = replace(emitter.machine(""), emulated=LIBRARY)
    program = compile_kernel("k.okl", text, "k", inst, machine, Sources())
    x, w = inputs(dtype)
    (built,) = compile_units(backend, [emitter.emit(program, inst, "")])
    y = built.run(n=len(x), x=x, w=w, y=np.zeros((len(calls), len(x)), x.dtype))["y"]
    return dict(zip(names(backend, dtype), y, strict=True))


def errors_in_ulps(backend, name, dtype):
    x, w = inputs(dtype)
    got, operands = results(backend, dtype)[name], [a.astype(np.float64) for a in (x, w)[: ARITIES[name]]]
    with np.errstate(all="ignore"):
        exact = (REFERENCES.get(name) or getattr(np, name))(*operands).astype(np.float64)
        rounded = exact.astype(x.dtype)
        errors = np.abs(got - exact) / np.spacing(np.minimum(np.abs(rounded), np.finfo(x.dtype).max / 2))
        if name == "pow":  # exp(y * log(x)) magnifies the error of the logarithm.
            errors /= np.clip(np.abs(np.log(np.abs(exact))) + np.minimum(np.abs(w), 64) / 4, 1, 800)
    errors = np.where(
        (got == rounded) | (np.isnan(got) & np.isnan(exact)), 0, np.nan_to_num(errors, nan=np.inf)
    )
    if dtype == "f64" and name in ("sin", "cos", "tan"):
        assert np.isnan(got[np.abs(x) >= 2**31]).all()
        errors[np.abs(x) >= 2**31] = 0
    return errors, rounded


@pytest.mark.parametrize(("name", "dtype"), sorted((name, dtype.name) for name, dtype in LIBRARY))
def test_each_function_is_within_a_few_ulps(name, dtype):
    errors, _ = errors_in_ulps("cpu", name, dtype)
    bound = (dtype == "f32" and VECTORISED_ULPS.get(name)) or ULPS.get(name, USUAL_ULPS)
    assert errors.max() <= bound, [values[errors.argmax()] for values in inputs(dtype)]


@pytest.mark.parametrize(("name", "dtype"), sorted((name, dtype.name) for name, dtype in IN_WGSL))
def test_each_function_holds_in_wgsl_too(name, dtype):
    """WGSL may flush subnormals, and its own division and square root may be a few ulps off."""
    errors, expected = errors_in_ulps("wgpu", name, dtype)
    tiny = np.finfo(expected.dtype).tiny * 2**24
    for values in (*inputs(dtype)[: ARITIES[name]], expected):
        errors[(values != 0) & (np.abs(values) < tiny)] = 0
    assert errors.max() <= 3 * ULPS.get(name, USUAL_ULPS), [
        values[errors.argmax()] for values in inputs(dtype)
    ]


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_zeros_keep_their_sign(dtype):
    for name in set(names("cpu", dtype)) - {"fmin", "fmax"}:  # C lets these two give either zero
        got, expected = results("cpu", dtype)[name], errors_in_ulps("cpu", name, dtype)[1]
        zeros = (got == 0) & (expected == 0)
        np.testing.assert_array_equal(np.signbit(got[zeros]), np.signbit(expected[zeros]), err_msg=name)


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_powers_of_two_and_roots_of_cubes_are_exact(dtype):
    got = results("cpu", dtype)
    np.testing.assert_array_equal(got["pow"][-WHOLE.size :], 2**WHOLE)
    np.testing.assert_array_equal(got["cbrt"][-2 * WHOLE.size : -WHOLE.size], WHOLE)


def test_an_angle_in_wgsl_is_as_in_c_at_zeros_infinities_and_nan():
    """With the functions that the backend chooses."""
    special = np.float32([0, -0.0, 1, -1, np.inf, -np.inf, np.nan])
    x = np.concatenate([np.repeat(special, special.size), np.tile(special, special.size)])
    n, text = x.size // 2, kernel("y[i] = atan2(x[i], x[n + i]); y[n + i] = atan2(x[i], sin(x[n + i]));")
    got = build("wgpu", text, "n: i32; x: in f32[n]; y: out f32[n]").run(n=n, x=x, y=np.zeros_like(x))["y"]
    with np.errstate(invalid="ignore"):
        wanted = np.arctan2(np.tile(x[:n], 2), np.concatenate([x[n:], np.sin(x[n:])]))
    np.testing.assert_allclose(got, wanted, rtol=1e-6)


def test_a_function_that_neither_the_machine_nor_the_library_has_is_unsupported():
    machine = Machine(emulated=frozenset({("tgamma", DTYPES["f32"])}))
    with pytest.raises(Unsupported, match=r"k\.okl:4:12: .* no tgamma in f32"):
        front(kernel("y[i] = tgamma(x[i]);"), machine=machine)


def test_the_library_does_not_see_the_users_macros():
    machine = Machine(emulated=LIBRARY)
    text = kernel("y[i] = exp(x[i]);", "#define real int\n#define clamped 1 +\n#undef M_LOG2E")
    assert front(text, machine=machine).params
