"""Finds the compute entry points of a WGSL shader."""

import re
from collections.abc import Iterator

from kbuild.backends.wgpu import wgsl
from kbuild.backends.wgpu.reflect import Reflection, Unknown
from kbuild.cli.drafts.found import FoundKernel, Parameter, Request
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import UsageError


def find_kernels(request: Request) -> Iterator[FoundKernel]:
    reflection = Reflection(wgsl.parse(request.text))
    declarations = reflection.declarations.values()
    bound = [one for one in declarations if "binding" in one.attributes]
    try:
        bound.sort(key=lambda one: reflection.attribute(one, "binding") or 0)
        parameters = tuple(parameter for one in bound for parameter in _parameters(one, reflection))
    except Unknown:
        raise UsageError(
            f"cannot work out the bindings of {request.path}; they may hold only numbers"
        ) from None
    for function in (one for one in declarations if "compute" in one.attributes):
        body = " ".join(token.text for token in function.value).replace("> =", ">=")
        body = re.sub(r"([-+*/=!<]) =", r"\1=", body)
        for uniform in (one.name.text for one in bound if "uniform" in one.qualifiers):
            body = body.replace(f" {uniform} . ", " ")
        body = re.sub(r"\b[iu]32 \( ([\w. ]+) \)", r"\1", body)
        name = function.name.text
        yield FoundKernel(name, name, parameters, body, group=reflection.group(name), keeps_own_group=True)


def _parameters(variable: wgsl.Declaration, reflection: Reflection) -> Iterator[Parameter]:
    name, struct = variable.name.text, reflection.struct(variable.type)
    if "uniform" in variable.qualifiers:
        for member in wgsl.members(struct) if struct else [variable]:
            if not member.name.text.startswith("_") and "pad" not in member.name.text.lower():
                yield Parameter(member.name.text, _scalar(reflection.layout(member.type).element))
        return
    layout = reflection.layout(wgsl.members(struct)[-1].type if struct and struct.value else variable.type)
    dtype = _scalar(layout.scalar)
    lanes = layout.element_bytes // DTYPES[dtype].size_bytes
    yield Parameter(name, dtype, True, "read_write" not in variable.qualifiers, lanes)


def _scalar(name: str | None) -> str:
    if name is None or name not in DTYPES:
        raise Unknown
    return name
