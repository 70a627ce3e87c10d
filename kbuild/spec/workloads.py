"""Reads the keys that say how a kernel is checked and timed."""

import math
from collections.abc import Sequence

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, DType, Number
from kbuild.core.errors import did_you_mean
from kbuild.core.evaluate import INT_LIMIT, bind, evaluate
from kbuild.core.probing import Domain, ProbeSpec, PythonFunction, Workload, confined, is_within
from kbuild.core.signature import Signature
from kbuild.spec import arguments
from kbuild.spec.context import Context
from kbuild.spec.kernel import numeric_defines
from kbuild.spec.models import DEVICE_KINDS, KernelModel, ToleranceModel

# Elements in a default workload's largest array: past the caches, and quick to check.
DEFAULT_ELEMENTS = {"cpu": 2**20, "gpu": 2**24}
# With more sizes than one array has, as in a matrix product, the work outgrows the arrays.
DEFAULT_VOLUME = {"cpu": 2**24, "gpu": 2**30}
# Neither 0 nor 1, which would hide a scalar that is ignored. Each next is 1 more, so that a swap shows.
FIRST_DEFAULT_SCALAR = 1.5
# Only `compute` takes a default for an integer, since no value can make it fault.
FIRST_DEFAULT_INTEGER = 2


def read_testing(model: KernelModel, signature: Signature, context: Context) -> ProbeSpec:
    reference = _function(model.reference, context.at("reference"))
    inputs = _function(model.inputs, context.at("inputs"))
    flops = _cost(model.flops, model, signature, context.at("flops"))
    moved = _cost(model.bytes, model, signature, context.at("bytes"))
    if not context.is_sound("args", "dtypes", "specialize", "workloads", "domain"):
        return ProbeSpec({}, (), reference, inputs)
    domain = _domain(model, signature, context.at("domain"))
    reader = _Workloads(model, signature, domain)
    if model.workloads is None:
        workloads = {
            kind: tuple(confined(one, domain) for one in reader.default(kind, context))
            for kind in DEVICE_KINDS
        }
    else:
        listed: dict[str, tuple[Workload, ...]] = {
            kind: reader.read(values, context.at("workloads", kind))
            for kind, values in model.workloads.items()
            if values
        }
        if not listed:
            context.at("workloads").error("there is no workload")
        workloads = {kind: listed.get(kind) or next(iter(listed.values()), ()) for kind in DEVICE_KINDS}
    tolerance = model.tolerance or ToleranceModel()
    scalars = {arg.name for arg in signature.scalars}
    first = next(iter(workloads["cpu"]), {})
    inherited = {name: value for name, value in first.items() if name in scalars}
    return ProbeSpec(
        workloads=workloads,
        checks=reader.read([inherited | check for check in model.checks], context.at("checks")),
        reference=reference,
        inputs=inputs,
        rtol=tolerance.rtol,
        atol=tolerance.atol,
        flops=flops,
        bytes=moved,
        domain=domain,
    )


def _domain(model: KernelModel, signature: Signature, context: Context) -> Domain:
    dtypes = {arg.name: arg.dtype for arg in signature.args if arg.is_input or not arg.is_array}
    dtypes = dict.fromkeys(signature.sizes, "u64") | dtypes
    domain: Domain = {}
    for name, (low, high) in model.domain.items():
        if name not in dtypes:
            hint = did_you_mean(name, dtypes) or f"a domain is for {', '.join(dtypes) or 'nothing here'}"
            context.key_error(name, f"'{name}' is not an input, a scalar or a size of this kernel", hint)
            continue
        own = (DTYPES[one] for one in arguments.dtypes_behind(dtypes[name], model))
        if lacking := [one.name for one in own if one.within(low, high) is None]:
            context.at(name).error(f"no {lacking[0]} value lies from {low} to {high}")
        else:
            domain[name] = low, high
    return domain


def _function(text: str | None, context: Context) -> PythonFunction | None:
    if text is None:
        return None
    file, _, name = text.strip().rpartition(":")
    if not file.endswith(".py") or not name.strip().isidentifier():
        context.error(f"cannot read '{text}'", "write file.py:function")
        return None
    errors_before, path = len(context.errors), context.path(file)
    return PythonFunction(path, name.strip()) if len(context.errors) == errors_before else None


def _cost(text: str | None, model: KernelModel, signature: Signature, context: Context) -> str | None:
    if text is None:
        return None
    defines, errors_before = numeric_defines(model.defines), len(context.errors)
    known = [*signature.sizes, *signature.specialize, *signature.optional, *defines]
    known += [arg.name for arg in (*signature.scalars, *signature.derived)]
    context.expression(text, known, arguments.type_names(model))
    return expr.unparse(bind(text, defines, {})) if len(context.errors) == errors_before else None


class _Workloads:
    def __init__(self, model: KernelModel, signature: Signature, domain: Domain) -> None:
        self.model, self.signature, self.domain = model, signature, domain
        self.floats = [arg.name for arg in signature.scalars if self.takes_floats(arg.dtype)]
        self.integers = [arg.name for arg in signature.scalars if arg.name not in self.floats]
        floats: Workload = {name: FIRST_DEFAULT_SCALAR + place for place, name in enumerate(self.floats)}
        self.defaults = confined(floats, domain)

    def takes_floats(self, dtype: str) -> bool:
        return any(DTYPES[name].is_float for name in arguments.dtypes_behind(dtype, self.model))

    def scalar_dtypes(self, name: str) -> list[DType]:
        own = (arg.dtype for arg in self.signature.scalars if arg.name == name)
        return [DTYPES[one] for dtype in own for one in arguments.dtypes_behind(dtype, self.model)]

    def read(self, workloads: Sequence[Workload], context: Context) -> tuple[Workload, ...]:
        read = [self.read_one(workload, context.at(index)) for index, workload in enumerate(workloads)]
        return tuple({tuple(workload.items()): workload for workload in read}.values())

    def read_one(self, given: Workload, context: Context) -> Workload:
        required = [*self.signature.sizes, *self.integers]
        known = [*required, *self.floats, *self.signature.specialize, *self.signature.optional]
        unknown = [name for name in given if name not in known]
        for name in unknown:
            if any(arg.name == name for arg in self.signature.derived):
                context.key_error(name, f"'{name}' is derived, so a workload cannot give it", "remove it")
                continue
            hint = did_you_mean(name, known) or f"a workload gives {', '.join(known) or 'nothing here'}"
            context.key_error(name, f"'{name}' is not a size or a scalar of this kernel", hint)
        if not unknown and (missing := [name for name in required if name not in given]):
            listed = ", ".join(f"'{name}'" for name in missing)
            context.error(f"the workload gives no value for {listed}", f"add `{missing[0]}: VALUE`")
        given = self.defaults | given
        return {name: self.value(name, given[name], context.at(name)) for name in known if name in given}

    def value(self, name: str, value: Number, context: Context) -> Number:
        dtypes = self.scalar_dtypes(name)
        if name in self.signature.optional:
            if value not in (0, 1):
                context.error(f"'{name}' is an optional array, so it is true or false here, not {value}")
            return int(value == 1)
        if not is_within({name: value}, self.domain):
            context.error(f"{value} is outside the domain of '{name}', {list(self.domain[name])}")
        if name in self.floats:
            if not math.isfinite(value) and not all(dtype.is_float for dtype in dtypes):
                context.error(f"'{name}' may be an integer, so it cannot be {value}")
            return value
        if name in self.model.specialize:
            if value not in self.model.specialize[name]:
                context.error(f"{value} is not one of the values of '{name}' under `specialize`")
            return value
        is_u64 = dtypes == [DTYPES["u64"]] and name not in self.signature.sizes
        if not math.isfinite(value) or value != int(value) or abs(value) >= INT_LIMIT * (2 if is_u64 else 1):
            context.error(f"'{name}' takes a 64-bit whole number, not {value}")
            return 1
        if value < 0 and name in self.signature.sizes:
            context.error(f"the size '{name}' cannot be negative")
        for dtype in (DTYPES.get(arg.dtype) for arg in self.signature.scalars if arg.name == name):
            if dtype and not dtype.limits[0] <= value <= dtype.limits[1]:
                context.error(f"{value} does not fit in the {dtype.name} '{name}'")
        return int(value)

    def default(self, kind: str, context: Context) -> tuple[Workload, ...]:
        unknown = [] if self.model.compute else [name for name in self.integers if name not in self.domain]
        if unknown or (self.model.inputs and self.signature.sizes):
            cause = f"the scalar '{unknown[0]}'" if unknown else "a kernel with `inputs`"
            context.error(
                f"there is no obvious workload for {cause}", "add `workloads`", context.at("name").node.span
            )
            return ()
        size = 2
        while self.signature.sizes and self.fits(2 * size, kind):
            size *= 2
        integers = {
            name: min(FIRST_DEFAULT_INTEGER + place, *(dtype.limits[1] for dtype in self.scalar_dtypes(name)))
            for place, name in enumerate(self.integers)
        }
        return (dict.fromkeys(self.signature.sizes, size) | integers | self.defaults,)

    def fits(self, size: int, kind: str) -> bool:
        values = {name: max(values) for name, values in self.model.specialize.items()}
        values |= dict.fromkeys(self.signature.sizes, size)
        try:
            largest = max(evaluate(arg.count, values) for arg in self.signature.arrays)
        except (expr.ExprError, ValueError):
            return False
        volume: int = size ** len(self.signature.sizes)
        return max(largest, size) <= DEFAULT_ELEMENTS[kind] and volume <= DEFAULT_VOLUME[kind]
