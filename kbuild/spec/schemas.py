"""JSON Schemas for editors and other tools, made from the records that kbuild itself reads."""

from typing import Any

from pydantic import BaseModel, ConfigDict, RootModel

from kbuild.core.manifest import Manifest
from kbuild.spec.models import KernelModel, ProjectModel

Schema = dict[str, Any]

_DIALECT = "https://json-schema.org/draft/2020-12/schema"
_ANCHORS: Schema = {r"^(x-|\.)": {"description": "Holds anchors for the rest of the file."}}
_KERNEL = {"$ref": "#/$defs/Kernel"}


def _schema_of(model: type[BaseModel]) -> Schema:
    schema = model.model_json_schema()
    schema.setdefault("$defs", {})
    for record in (schema, *schema["$defs"].values()):
        record["patternProperties"] = _ANCHORS
        for name, described in record["properties"].items():
            _allow_nothing(described, is_optional=name not in record.get("required", ()))
    return schema


def _allow_nothing(described: Schema, *, is_optional: bool) -> None:
    """A key with nothing after it counts as absent. Titles and defaults would only crowd the hover text."""
    text = described.pop("description")
    rest = {key: described.pop(key) for key in list(described)}
    rest = {key: value for key, value in rest.items() if key not in ("title", "default")}
    choices = rest.get("anyOf", [rest])
    if is_optional and {"type": "null"} not in choices:
        rest = {"anyOf": [*choices, {"type": "null"}]}
    described.update(description=text, **rest)


def _kernel_and_definitions() -> tuple[Schema, Schema]:
    kernel = _schema_of(KernelModel)
    definitions = kernel.pop("$defs")
    # `args` may come from the project's defaults, and `name` from a key under `kernels`.
    del kernel["required"], kernel["title"]
    return kernel, definitions | {"Kernel": kernel}


def spec_schema() -> Schema:
    kernel, definitions = _kernel_and_definitions()
    kernels = {
        "description": "Several kernels: a list, or a mapping by name.",
        "anyOf": [
            {"type": "array", "items": _KERNEL | {"required": ["name"]}, "minItems": 1},
            {"type": "object", "additionalProperties": _KERNEL, "minProperties": 1},
        ],
    }
    return {
        "$schema": _DIALECT,
        "title": "kbuild spec",
        **kernel,
        "properties": kernel["properties"] | {"kernels": kernels},
        "if": {"required": ["kernels"]},
        "then": {"propertyNames": {"pattern": r"^(kernels$|x-|\.)"}},
        "else": {"required": ["name"]},
        "$defs": definitions,
    }


def project_schema() -> Schema:
    schema = _schema_of(ProjectModel)
    schema["properties"]["defaults"]["anyOf"] = [_KERNEL, {"type": "null"}]
    return {"$schema": _DIALECT, **schema, "title": "kbuild.yaml", "$defs": _kernel_and_definitions()[1]}


def manifest_schema() -> Schema:
    class Stored(RootModel[Manifest]):
        model_config = ConfigDict(use_attribute_docstrings=True)

    schema = Stored.model_json_schema()
    definitions = schema["$defs"]
    return {
        "$schema": _DIALECT,
        **definitions.pop("Manifest"),
        "title": "kbuild manifest",
        "$defs": definitions,
    }


SCHEMAS = {"spec": spec_schema, "project": project_schema, "manifest": manifest_schema}
