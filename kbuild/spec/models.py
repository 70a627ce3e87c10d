"""The keys of spec files. The descriptions become an editor's hover text, through `kbuild schema`."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from kbuild.core.instance import Eviction
from kbuild.spec.fields import (
    Amount,
    Axes,
    Bounds,
    Choices,
    Constant,
    Count,
    Declaration,
    DTypeName,
    Expression,
    Few,
    HeaderName,
    Identifier,
    Interval,
    MacroName,
    MacroText,
    Many,
    Named,
    Shorthand,
    StepBounds,
    Text,
    Unsplit,
    Value,
    VectorSize,
)

# Stands for the key of a `source` that is one path. The file's suffix then says which language it is in.
BY_SUFFIX = ""
DEVICE_KINDS = ("cpu", "gpu")
# Keys that hold anchors for the rest of a file, as Compose and GitLab spell them.
ANCHOR_PREFIXES = ("x-", ".")

Workload = Named[Value]


def _by_kind(value: object) -> object:
    is_by_kind = isinstance(value, dict) and any(isinstance(inner, list | dict) for inner in value.values())
    return value if is_by_kind else dict.fromkeys(DEVICE_KINDS, value)


def _tolerance(value: object) -> object:
    return value if isinstance(value, dict) else {"rtol": value}


class Model(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True, use_attribute_docstrings=False)

    @model_validator(mode="before")
    @classmethod
    def _without_idle_keys(cls, value: Any) -> Any:
        """A key with nothing after it counts as absent, as when its lines are commented out."""
        if not isinstance(value, dict):
            return value
        optional = {name for name, field in cls.model_fields.items() if not field.is_required()}
        return {
            name: inner
            for name, inner in value.items()
            if not name.startswith(ANCHOR_PREFIXES) and not (inner is None and name in optional)
        }


def key(description: str, default: Any = None) -> Any:
    return Field(default=default, description=description)


class LaunchModel(Model):
    entry: Text | None = key("The function to launch. The default is the kernel's name.")
    grid: Annotated[Axes[Expression], Unsplit] | None = key("Groups along each axis, x first.")
    shared_bytes: Expression | None = key("Dynamic shared memory, such as `TILE * sizeof(T)`.")


class StepModel(LaunchModel):
    args: Many[Identifier] | None = key("The names of what its function takes. The default is all of `args`.")
    max_inner_dims: StepBounds | None = key("Its own group, x first, or a list of groups for the tuner.")


class BudgetModel(Model):
    registers: Amount | None = key("The most registers a thread may use.")
    spill_bytes: Amount | None = key("The most bytes a thread may spill.")
    shared_bytes: Amount | None = key("The most shared memory a group may use.")
    occupancy: Amount | None = key("The least theoretical occupancy, from 0 to 1.")


class ToleranceModel(Model):
    rtol: Amount | None = key("The error allowed, as a share of the wanted value.")
    atol: Amount | None = key("The error allowed on top of that. The default is rtol times a typical value.")


class BodyModel(LaunchModel):
    """The keys that a kernel and each of its implementations may both have."""

    dtypes: Annotated[Named[Choices[DTypeName]], Shorthand("T")] = key(
        "A list binds `T`; a mapping binds several names. The caller's arrays choose.", {}
    )
    vector_sizes: Choices[VectorSize] | None = key("Values of `VEC`. The tuner chooses.")
    max_inner_dims: Bounds | None = key("The launch bound, x first, or a list of bounds for the tuner.")
    params: Named[Choices[Constant]] = key("Constants that change speed and not results.", {})
    defines: Annotated[dict[MacroName, MacroText], Few] = key("Fixed macros.", {})
    include: Many[HeaderName] = key("Headers that are read before the source, as with -include.", [])
    include_dirs: Many[Text] = key("Where `#include` looks, before the project's `include_dirs`.", [])
    constraints: Annotated[Many[Expression], Unsplit] = key(
        "Conditions on build values, or preconditions on sizes.", []
    )
    compute: Text | None = key("Statements in index notation, such as `y[r] = sum(x[r, c] for c);`.")
    elementwise: Text | None = key("C statements on one element, computed in `ACC`.")
    reduce: Named[Text] | None = key(
        "Names for `sum(...)`, `max(...)` or `min(...)` over each row or all elements, in order."
    )
    source: Annotated[dict[str, Text], Few, Shorthand(BY_SUFFIX)] = key(
        "A path, or paths under `portable` and backend names.", {}
    )
    steps: Many[StepModel] | None = key("For native source that takes several launches.")
    max_variants: Count | None = key("Caps the variants of each target by a seeded sample.")
    budget: BudgetModel | None = key("Resources past which a variant fails.")
    fast_math: bool | None = key("Lets the compiler trade accuracy for speed.")
    evict_inputs: Eviction | None = key("When CUDA's L2 cache gives up what portable source only reads.")
    flags: Annotated[dict[str, Many[Text]], Few] = key("Compiler flags by backend, after the project's.", {})


class ImplementationModel(BodyModel):
    name: Identifier | None = key("A suffix for its entry points' names.")
    targets: Many[Text] = key("Where it is built, such as `cuda` or `cuda:sm_90a`. The default is all.", [])
    exclude: Many[Text] = key("Backends where it is not built.", [])


class KernelModel(BodyModel):
    name: Identifier = key("The kernel's name, and its function's unless `entry` gives another.", ...)
    args: Named[Declaration] = key(
        "`DTYPE` for a scalar, `DTYPE = expression` for a derived one, a mapping of fields for a struct, "
        "else `in|out|inout|scratch [optional|constant|strided] DTYPE[...rows, size]`.",
        ...,
    )
    description: Text | None = key("For people to read.")
    specialize: Named[Choices[Constant]] = key("Constants that the caller chooses.", {})
    implementations: Many[ImplementationModel] = key("Bodies by target. All that fit a target compete.", [])
    reference: Text | None = key("`file.py:function`, which computes the outputs with NumPy.")
    inputs: Text | None = key("`file.py:function`, which makes inputs that cannot be random.")
    workloads: (
        Annotated[
            dict[Literal["cpu", "gpu"], Many[Workload]],
            BeforeValidator(_by_kind, Many[Workload] | dict[Literal["cpu", "gpu"], Many[Workload]]),
        ]
        | None
    ) = key("Sizes and scalars to check and time: a list, or lists under `cpu` and `gpu`.")
    checks: Many[Workload] = key("More sizes to check, which are not timed.", [])
    domain: Named[Interval] = key("The least and greatest value that checks give an argument or a size.", {})
    tolerance: Annotated[ToleranceModel, BeforeValidator(_tolerance, Amount | ToleranceModel)] | None = key(
        "The relative error allowed, or `rtol` and `atol`. The default goes by dtype."
    )
    views: bool | None = key("With `false`, a declarative body takes only contiguous arrays.")
    gradients: Many[Identifier] = key("The float inputs to differentiate. It adds `NAME_backward`.", [])
    backward: Identifier | None = key("A kernel of your own that gives the gradients, as `grad_INPUT`.")
    flops: Expression | None = key("Floating-point operations in one call.")
    bytes: Expression | None = key("Bytes that one call must move. The default is the arrays' sizes.")


class ProjectModel(Model):
    """kbuild.yaml"""

    targets: Many[Text] = key("Narrows the automatic choice of targets to these.", [])
    include_dirs: Many[Text] = key("Where `#include` looks, after the including file's folder.", [])
    flags: Annotated[dict[str, Many[Text]], Few] = key("Compiler flags by backend.", {})
    defaults: dict[str, Any] = key("Keys that each kernel takes unless it has its own.", {})
