"""Runs a spec's `reference` and `inputs` functions."""

import importlib.util
import inspect
import sys
import traceback
import warnings
from collections.abc import Callable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from kbuild.core.dtypes import DTYPES, F64, DType
from kbuild.core.errors import Error
from kbuild.core.probing import PythonFunction
from kbuild.core.signature import Argument
from kbuild.probe.inputs import SEED, converted
from kbuild.probe.problems import Array, Problem

# NumPy's words for a float that no integer of the type stands for. Its result there is the processor's whim.
UNDEFINED_CAST = "invalid value encountered in cast"


class OracleError(Error):
    """The inputs or the wanted outputs cannot be had, so no variant of the case can pass."""


@cache
def _module(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(f"kbuild_user_{path.parent.name}", path)
    assert spec is not None and spec.loader is not None
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _enter(folder: Path) -> None:
    """Lets the file import the modules beside it, and none that were beside another spec's file."""
    if str(folder) in sys.path:
        return
    all_copies = str(folder.parent)
    sys.path[:] = [str(folder), *(entry for entry in sys.path if not entry.startswith(all_copies))]
    for name, module in list(sys.modules.items()):
        if (vars(module).get("__file__") or "").startswith(all_copies):
            del sys.modules[name]


def _call(function: PythonFunction, root: Path, problem: Problem, arguments: Mapping[str, Any]) -> Any:
    """Passes what the function takes of the arguments, and any size or constant that it names."""
    path = root / function.path
    try:
        _enter(path.parent)
        target: Callable[..., Any] = getattr(_module(path), function.name)
        taken = inspect.signature(target).parameters
        takes_all = any(one.kind is one.VAR_KEYWORD for one in taken.values())
        given = {name: value for name, value in (problem.derived | problem.values).items() if name in taken}
        given |= {name: value for name, value in arguments.items() if takes_all or name in taken}
        with np.errstate(all="ignore", invalid="warn"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if problem.is_hard:
                warnings.filterwarnings("error", UNDEFINED_CAST)
            return target(**given)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        first = next(
            (i for i, frame in enumerate(frames) if frame.filename.startswith(str(path.parent))), len(frames)
        )
        lines = [*traceback.format_list(frames[first:]), *traceback.format_exception_only(error)]
        trace = "".join(lines).replace(f"{path.parent}/", "").rstrip()
        raise OracleError(f"{path.name}:{function.name} failed at {problem}:\nTraceback:\n{trace}") from None


def _as_array(value: Any, arg: Argument, problem: Problem, function: PythonFunction) -> Array:
    shape, array = problem.shapes[arg.name], np.asarray(value)
    fits = array.shape == shape or (array.size == np.prod(shape) and min(array.ndim, len(shape)) <= 1)
    if array.dtype.kind in "OUSc" or not fits:
        found = f"the shape {array.shape}" if array.dtype.kind not in "OUSc" else type(value).__name__
        raise OracleError(
            f"{function.name} gave {found} for '{arg.name}', whose shape at {problem} is {shape}"
        )
    dtype = DTYPES[arg.dtype]
    if problem.is_hard and dtype.is_integer and array.dtype.kind == "f":
        low, high = dtype.limits
        if not ((array > float(low - 1)) & (array < float(high + 1))).all():
            raise OracleError(f"{function.name} gave '{arg.name}' a float that no {dtype} stands for")
    return converted(array, dtype).reshape(shape)


def make_inputs(problem: Problem, function: PythonFunction | None, root: Path) -> dict[str, Array]:
    """Those that the spec's `inputs` function makes."""
    rng, wanted = np.random.default_rng(SEED), {arg.name: arg for arg in problem.arrays if arg.is_input}
    made = {}
    if function is not None:
        given = _call(function, root, problem, {"rng": rng, **problem.values, **problem.workload})
        if not isinstance(given, Mapping) or not given.keys() <= wanted.keys():
            raise OracleError(f"{function.name} must return a dict with some of: {', '.join(wanted)}")
        made = {name: _as_array(value, wanted[name], problem, function) for name, value in given.items()}
    return made


def reference_outputs(
    problem: Problem,
    function: PythonFunction,
    root: Path,
    inputs: Mapping[str, Array],
    *,
    in_f64: bool = False,
) -> dict[str, Array]:
    """The function gets copies, which it may change."""

    def given_as(name: str) -> DType:
        return F64 if in_f64 and DTYPES[name].is_float else DTYPES[name].accumulator

    arguments: dict[str, Any] = {
        arg.name: converted(inputs[arg.name], given_as(arg.dtype), copy=True)
        for arg in problem.arrays
        if arg.is_input
    }
    arguments |= {name: None for name in problem.signature.optional if name not in arguments}
    for arg in problem.signature.scalars:
        dtype = given_as(arg.typed(problem.types).dtype)
        arguments[arg.name] = dtype.numpy().type(problem.values[arg.name])
    outputs = [arg for arg in problem.arrays if arg.is_output]
    returned = _call(function, root, problem, arguments)
    is_several = isinstance(returned, tuple) or (isinstance(returned, list) and outputs[1:])
    values = returned if is_several else (returned,)
    if len(values) != len(outputs):
        names = ", ".join(arg.name for arg in outputs)
        raise OracleError(f"{function.name} returned {len(values)} values, and must return: {names}")
    return {
        arg.name: _as_array(value, arg, problem, function) for arg, value in zip(outputs, values, strict=True)
    }
