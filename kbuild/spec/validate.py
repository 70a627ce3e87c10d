"""Runs a pydantic model on a YAML node, and turns its complaints into located diagnostics.

After a complaint it mends the value and tries again, so that one mistake does not hide the kernel's others.
"""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kbuild.core.dtypes import canonical_dtype
from kbuild.core.errors import Span, did_you_mean
from kbuild.spec import limits, models
from kbuild.spec.context import Context
from kbuild.spec.document import Node
from kbuild.spec.fields import describe, name_hint

M = TypeVar("M", bound=models.Model)

_NESTED: dict[str | int, type[models.Model]] = {
    "implementations": models.ImplementationModel,
    "steps": models.StepModel,
    "budget": models.BudgetModel,
    "tolerance": models.ToleranceModel,
}
_WANTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "bool_type": "true or false",
    "bool_parsing": "true or false",
}
# What people call a key elsewhere, where the spelling is no guide.
_SYNONYMS = {
    **dict.fromkeys(("arguments", "parameters", "signature"), "args"),
    **dict.fromkeys(("block", "block_size", "workgroup_size", "threads", "launch_bounds"), "max_inner_dims"),
    **dict.fromkeys(("file", "src", "path"), "source"),
    **dict.fromkeys(("sizes", "shapes"), "workloads"),
    **dict.fromkeys(("body", "code", "expression"), "elementwise"),
    **dict.fromkeys(("grad", "grads", "differentiable", "requires_grad"), "gradients"),
    "ref": "reference",
}
# Values that let the rest of a kernel be read, where a name's own value is unusable.
_STAND_INS = {"params": 1, "specialize": 1, "defines": 1}


def validate(model: type[M], context: Context) -> M | None:
    """Complaints go to the context, and so do the keys that were mended. None if nothing can be."""
    try:
        return model.model_validate(context.node.value)
    except ValidationError as error:
        complaints = error.errors(include_url=False)[: 2 * limits.ERRORS + 2]
        bad_keys = {details["loc"][:-1] for details in complaints if details["loc"][-1:] == ("[key]",)}
        for details in complaints:
            if details["loc"] not in bad_keys:
                context.error(*_diagnose(model, context.node, details))
    if not isinstance(context.node.value, dict):
        return None
    try:
        return model.model_validate(_mended(model, context.node.value, context.unsound))
    except ValidationError:
        return None


def _diagnose(model: type[models.Model], node: Node, details: ErrorDetails) -> tuple[str, str | None, Span]:
    path, kind, context = details["loc"], details["type"], details.get("ctx", {})
    if kind == "extra_forbidden":
        owner = next((_NESTED[step] for step in reversed(path[:-1]) if step in _NESTED), model)
        key = str(path[-1])
        return f"unknown key {describe(key)}", _key_hint(key, owner), node.key_span(*path)
    if kind == "missing":
        hint = "add a line such as " + (
            "`name: my_kernel`" if path[-1] == "name" else "`args:`, with one below it"
        )
        return f"the key '{path[-1]}' is missing", hint, node.at(*path).span
    span = node.key_span(*path[:-1]) if path and path[-1] == "[key]" else _culprit(node, details).span
    if kind == "kbuild":
        return context["message"], context["hint"], span
    wanted = context.get("expected") or _WANTED.get(kind)
    message = f"expected {wanted}, found {describe(details['input'])}" if wanted else details["msg"]
    return message, _shape_hint(details) if wanted == "a mapping" else None, span


def _culprit(node: Node, details: ErrorDetails) -> Node:
    """A shorthand adds steps to the path that the file does not have, so the path may lead astray."""
    path, found = details["loc"], node.at(*details["loc"])
    if found.children or found.value == details["input"]:
        return found
    key = max((index for index, step in enumerate(path) if isinstance(step, str)), default=0)
    return next((one for one in node.at(*path[: key + 1]).walk() if one.value == details["input"]), found)


def _shape_hint(details: ErrorDetails) -> str:
    if not details["loc"] and isinstance(details["input"], list):
        return "a list of kernels goes under `kernels:`"
    return "write `name: value` pairs, with a space after each ':' and no '-' before them"


def _meant(key: str, owner: type[models.Model]) -> str | None:
    if _SYNONYMS.get(key) in owner.model_fields:
        return _SYNONYMS[key]
    hint = did_you_mean(key, owner.model_fields)
    return hint and hint.split("'")[1]


def _key_hint(key: str, owner: type[models.Model]) -> str:
    if not key.isascii() or ":" in key:
        return name_hint(key)
    if key in models.KernelModel.model_fields and owner is models.ImplementationModel:
        return "it belongs to the kernel, not to one implementation"
    if key in models.KernelModel.model_fields and owner is models.ProjectModel:
        return "a key for every kernel goes under `defaults`"
    if key in models.ProjectModel.model_fields and owner is models.KernelModel:
        return "it belongs in kbuild.yaml" + (", or to one of `implementations`" if key == "targets" else "")
    if meant := _meant(key, owner):
        return f"did you mean '{meant}'?"
    return f"the keys here are {', '.join(sorted(owner.model_fields))}"


def _mended(model: type[models.Model], value: dict[str, Any], unsound: set[str]) -> dict[str, Any]:
    """The mapping with misspelt keys renamed, and bad values left out or stood in for."""
    mended = {key: inner for key, inner in value.items() if key in model.model_fields}
    for key in [key for key in value if key not in mended and not key.startswith(models.ANCHOR_PREFIXES)]:
        if meant := _meant(key, model):
            mended.setdefault(meant, value[key])
            unsound.add(meant)
        elif isinstance(text := value[key], str) and (canonical_dtype(text) or text == "T" or "[" in text):
            unsound.add("args")  # an argument that lost its indentation
    if isinstance(bodies := mended.get("implementations"), list) and len(bodies) <= limits.ITEMS:
        mended["implementations"] = [
            _mended(models.ImplementationModel, body, unsound) if isinstance(body, dict) else body
            for body in bodies
        ]
    try:
        model.model_validate(mended)
    except ValidationError as error:
        for key in {str(details["loc"][0]) for details in error.errors(include_url=False)}:
            mended[key] = _stand_in(key, mended.get(key), unsound)
    return mended


def _stand_in(key: str, value: Any, unsound: set[str]) -> object:
    if key == "dtypes" and isinstance(value, list):
        known = [name for name in value if isinstance(name, str) and canonical_dtype(name)]
        if known:
            return known
    unsound.add(key)
    names = value if isinstance(value, dict) else {}
    if key == "dtypes":
        return dict.fromkeys(names or ["T"], "f32")
    if key in _STAND_INS:
        unsound.update(() if names else ["args"])  # expressions may use names that are lost
        return dict.fromkeys(names, _STAND_INS[key])
    if key == "args":
        return {}
    return "unnamed" if key == "name" else None
