"""Runs a pydantic model on a YAML node, and turns its complaints into located diagnostics."""

from typing import TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kbuild.core.errors import Diagnostic, did_you_mean
from kbuild.spec import models
from kbuild.spec.document import Node
from kbuild.spec.fields import describe

M = TypeVar("M", bound=models.Model)

# Keys that hold anchors for the rest of a file, as Compose and GitLab spell them.
ANCHOR_PREFIXES = ("x-", ".")
_NESTED: dict[str | int, type[models.Model]] = {
    "implementations": models.ImplementationModel,
    "steps": models.StepModel,
    "budget": models.BudgetModel,
    "tolerance": models.ToleranceModel,
}
_WANTED = {"dict_type": "a mapping", "model_type": "a mapping", "bool_type": "true or false"}


def validate(model: type[M], node: Node, errors: list[Diagnostic]) -> M | None:
    value = node.value
    if isinstance(value, dict):
        value = {key: inner for key, inner in value.items() if not key.startswith(ANCHOR_PREFIXES)}
    try:
        return model.model_validate(value)
    except ValidationError as error:
        errors.extend(dict.fromkeys(_diagnose(model, node, details) for details in error.errors()))
        return None


def _diagnose(model: type[models.Model], node: Node, details: ErrorDetails) -> Diagnostic:
    path, kind, context = details["loc"], details["type"], details.get("ctx", {})
    if kind == "extra_forbidden":
        owner = next((_NESTED[step] for step in reversed(path[:-1]) if step in _NESTED), model)
        hint = did_you_mean(str(path[-1]), owner.model_fields)
        if path[-1] in models.KernelModel.model_fields and owner is models.ImplementationModel:
            hint = "it belongs to the kernel, not to one implementation"
        return Diagnostic(f"unknown key '{path[-1]}'", node.key_span(*path), hint)
    if kind == "missing":
        return Diagnostic(f"the key '{path[-1]}' is missing", node.at(*path).span)
    span = node.key_span(*path[:-1]) if path and path[-1] == "[key]" else node.at(*path).span
    if kind == "kbuild":
        return Diagnostic(context["message"], span, context["hint"])
    wanted = context.get("expected") or _WANTED.get(kind)
    message = f"expected {wanted}, found {describe(details['input'])}" if wanted else details["msg"]
    return Diagnostic(message, span)
