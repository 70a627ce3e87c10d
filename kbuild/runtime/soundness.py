"""Checks that a stored kernel's parts agree, so that what uses them later need not."""

from collections.abc import Iterator

from kbuild.core import expr
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, with_accumulator
from kbuild.core.errors import FormatError
from kbuild.core.evaluate import INT_LIMIT
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.core.signature import Signature

AXES = 3


def check_record(record: KernelRecord, name: str, origin: str) -> None:
    try:
        fault = next(_faults(record, name), None)
    except expr.ExprError as error:
        fault = str(error)
    if fault:
        raise FormatError(f"{origin} is damaged: in '{name}', {fault}")


def _faults(record: KernelRecord, name: str) -> Iterator[str]:
    signature = record.signature
    names = [name, *(arg.name for arg in signature.args), *signature.sizes, *signature.specialize]
    if signature.name != name or not all(one.isascii() and one.isidentifier() for one in names):
        yield "a name is not valid"
    if not any(arg.is_output for arg in signature.args) or not record.variants:
        yield "there is no output or no variant"
    if len({arg.name for arg in signature.args}) != len(signature.args):
        yield "two arguments have one name"
    used = {name for arg in signature.arrays for axis in arg.shape for name in expr.names(expr.parse(axis))}
    if unknown := used - {*signature.sizes, *signature.specialize}:
        yield f"a shape uses the unknown size '{min(unknown)}'"
    if any(arg.leading_axes != "none" and not arg.shape for arg in signature.args):
        yield "an argument with no axes has leading ones"
    if any(arg.is_optional and arg.role != "in" for arg in signature.args):
        yield "an optional argument is not an `in` array"
    for variant in record.every_variant:
        if (*variant.dtypes, *variant.specialize) != (*record.variants[0].dtypes, *signature.specialize):
            yield f"{variant.entrypoint_name} binds other names than the kernel has"
        yield from (f"{variant.entrypoint_name} {fault}" for fault in _variant_faults(signature, variant))


def _variant_faults(signature: Signature, variant: Variant) -> Iterator[str]:
    if not (variant.is_usable and variant.plan and variant.entry_points and variant.binary_sha256):
        yield "was not built"
        return
    steps, params = list(plans.walk(variant.plan.steps)), variant.plan.params
    buffers = [step for step in steps if isinstance(step, plans.Scratch | plans.Fill | plans.Copy)]
    if not DTYPES.keys() >= {*variant.dtypes.values(), *(one.dtype for one in (*params, *buffers))}:
        yield "has an unknown dtype"
        return
    if any(arg.typed(with_accumulator(variant.dtypes)).dtype not in DTYPES for arg in signature.args):
        yield "leaves an argument without a dtype"
    arrays = {arg.name for arg in signature.arrays}
    arrays |= {step.array for step in steps if isinstance(step, plans.Scratch)}
    if not arrays >= {*(one.name for one in params if one.kind != "scalar"), *(one.array for one in buffers)}:
        yield "takes an unknown array"
    if not {one.name for one in params} >= {one.array for one in steps if isinstance(one, plans.Copy)}:
        yield "copies an array that it does not take"
    if any(one.name in arrays for one in params if one.kind == "scalar"):
        yield "takes an array as a scalar"
    if any(size < 1 or size & (size - 1) for size in variant.plan.alignment_bytes.values()):
        yield "has an alignment that is no power of two"
    if any(
        not 0 < variant.tuning.get(name, 1) < INT_LIMIT for name in ("VEC", "INNER_X", "INNER_Y", "INNER_Z")
    ):
        yield "has a vector or a group of no size"
    entries = {entry.name for entry in variant.entry_points}
    for step in steps:
        if isinstance(step, plans.Launch) and (
            step.entry not in entries or (len(step.grid), len(step.group)) != (AXES, AXES)
        ):
            yield "has a launch that is not valid"
