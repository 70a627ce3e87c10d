"""Takes the structs among `args` apart. A field is an argument like any other, named for both: `shape_x`."""

from dataclasses import replace

from pydantic_core import PydanticCustomError

from kbuild.core.signature import Parameter
from kbuild.spec import limits
from kbuild.spec.context import Context
from kbuild.spec.fields import describe, identifier
from kbuild.spec.models import KernelModel

_SPLIT = "YAML splits a value at a comma between '{' and '}'; put the value in quotes"


def flatten(model: KernelModel, context: Context) -> tuple[tuple[Parameter, ...], dict[str, Context]]:
    """The parameters, and where each argument and field is declared. That node's value is text."""
    declared: dict[str, Context] = {}
    bodies = (model, *model.implementations)
    taken = {*model.args, *model.specialize}
    taken.update(name for body in bodies for name in (*body.dtypes, *body.params, *body.defines))

    def read(name: str, written: object, at: Context) -> Parameter:
        if not isinstance(written, dict):
            declared[name] = replace(at, node=replace(at.node, value=written))
            return Parameter(name)
        fields = []
        for key, value in written.items():
            whole = f"{name}_{key}"
            if problem := _problem(key, value, whole):
                at.key_error(key, *problem)
            elif whole in taken:
                at.key_error(key, f"this field is known as '{whole}', and that name is already used")
            else:
                taken.add(whole)
                fields.append(read(whole, value, at.at(key)))
        return Parameter(name, tuple(fields))

    parameters = tuple(read(name, written, context.at(name)) for name, written in model.args.items())
    if len(declared) > limits.ITEMS:
        context.error(f"there are {len(declared):,} arguments and fields, and the limit is {limits.ITEMS}")
        return (), {}
    return parameters, declared


def _problem(key: str, value: object, whole: str) -> tuple[str, str | None] | None:
    if value is None and not key.isidentifier():
        return f"{describe(key)} is not a field", _SPLIT
    try:
        identifier(key)
        identifier(whole)
    except PydanticCustomError as error:
        return error.message(), (error.context or {}).get("hint")
    if not isinstance(value, str | dict) or not value:
        hint = "write a dtype, as in `x: u32 = cols`; an array's elements are a field each"
        return f"the field '{key}' holds {describe(value or None)}", hint
    return None
