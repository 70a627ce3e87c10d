"""Lays a bundle's WGSL variants out as the JSON that the exported module reads."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, assert_never

from kbuild.backends.shared.devices.packing import plan_of
from kbuild.backends.wgpu import adapters, pipelines, transfers
from kbuild.core import expr
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, DType, with_accumulator
from kbuild.core.hardware import Hardware, Target
from kbuild.core.manifest import KernelRecord, Variant
from kbuild.core.signature import Signature
from kbuild.runtime import selection
from kbuild.runtime.catalog import Catalog

Json = dict[str, Any]

BACKEND = "wgpu"
# wgpu's features that browsers have too: their name there, and the directive that only browsers want.
BROWSER_FEATURES = {"shader-f16": ("shader-f16", ""), "subgroup": ("subgroups", "enable subgroups;\n")}


def array_class(dtype: DType) -> str:
    """The typed array that holds it, or else its bits."""
    stored = dtype.storage
    kind = "Float" if stored.is_float else "Int" if stored.is_signed else "Uint"
    return f"{'Big' * (stored.is_integer and stored.bits == 64)}{kind}{stored.bits}Array"


def browsers_lack(variant: Variant) -> list[str]:
    return [name for name in variant.features if name not in BROWSER_FEATURES]


def wgsl_variants(record: KernelRecord) -> list[Variant]:
    return [one for one in record.variants if one.is_usable and Target.parse(one.target).backend == BACKEND]


def tree(node: expr.Expr) -> object:
    if isinstance(node, expr.Name):
        return node.name
    if isinstance(node, expr.Apply):
        return [node.op, *map(tree, node.operands)]
    # As text, since JSON has no infinity, and JavaScript would round a long integer.
    return [type(node.value).__name__, repr(node.value).replace("inf", "Infinity")]


def _dtype(dtype: DType) -> Json:
    row: Json = {"kind": dtype.kind, "bytes": dtype.size_bytes, "array": array_class(dtype)}
    if dtype.is_narrow_float and (own := dtype.format):
        row["format"] = {
            "mantissaBits": own.mantissa_bits,
            "minExponent": own.min_exponent,
            "overflow": own.overflow,
            "signBit": own.sign_bit,
            "hasInfinity": own.has_infinity,
        }
    return row


def _limits(variant: Variant) -> dict[str, int]:
    """What it needs of a device, by the names that browsers give the limits."""
    most: dict[str, int] = {}
    for need in adapters.needs_of(variant):
        first, *rest = need.limit.split("-")
        name = first + "".join(word.title() for word in rest)
        most[name] = max(need.amount, most.get(name, 0))
    return most


class Tables:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._expressions: dict[str, int] = {}
        self._shaders: dict[str, int] = {}
        records = [catalog.record(name) for name in catalog.names]
        probed = (hardware for record in records for hardware, _ in catalog.probed(record))
        self._hardware = list(dict.fromkeys(one for one in probed if one.runtime == BACKEND))
        self.kernels = [kernel for record in records if (kernel := self._kernel(record))]

    def as_json(self) -> Json:
        parsed = {text: expr.parse(text) for text in self._expressions}
        return {
            "kernels": self.kernels,
            "hardware": [{"id": one.id, "name": one.name} for one in self._hardware],
            "shaders": list(self._shaders),
            "expressions": [
                {"text": text, "names": expr.names(node), "tree": tree(node)} for text, node in parsed.items()
            ],
            "dtypes": {name: _dtype(dtype) for name, dtype in DTYPES.items()},
            "transfer": {
                "shader": transfers.SHADER,
                "params": [asdict(one) for one in transfers.PARAMS],
                "threads": transfers.GROUP_THREADS,
                "maxGroups": transfers.MAX_GROUPS,
            },
            "slackBytes": adapters.SLACK_BYTES,
            "uniformPaddingBytes": pipelines.UNIFORM_PADDING_BYTES,
        }

    def _expression(self, text: str) -> int:
        return self._expressions.setdefault(text, len(self._expressions))

    def _kernel(self, record: KernelRecord) -> Json | None:
        signature = record.signature
        by_case: dict[object, list[Variant]] = {}
        for variant in (one for one in wgsl_variants(record) if not browsers_lack(one)):
            by_case.setdefault(variant.case, []).append(variant)
        if not by_case:
            return None
        arrays = [
            {
                "name": arg.name,
                "shape": list(map(self._expression, arg.shape)),
                "count": self._expression(arg.count),
                "spelled": arg.spelled_shape,
                "isInput": arg.is_input,
                "isOutput": arg.is_output,
                "isOptional": arg.is_optional,
                "strides": arg.stride_names,
            }
            for arg in signature.arrays
        ]
        return {
            "name": signature.name,
            "arrays": arrays,
            "scalars": [arg.name for arg in signature.scalars],
            "sizes": signature.sizes,
            "rowCounts": sorted(selection.row_counts(signature)),
            "specialize": signature.specialize,
            "inPlace": signature.in_place,
            "cases": [self._case(record, variants) for variants in by_case.values()],
        }

    def _case(self, record: KernelRecord, variants: Sequence[Variant]) -> Json:
        signature, first, probed = record.signature, variants[0], self._catalog.probed(record)
        rankings = (
            selection.rank(variants, hardware, probed)
            for hardware in (*self._hardware, Hardware.of(BACKEND, "", "", 0))
        )
        return {
            "types": first.dtypes,
            "dtypes": {arg.name: arg.typed(with_accumulator(first.dtypes)).dtype for arg in signature.args},
            "specialize": {
                name: self._expression(expr.unparse(expr.Literal(value)))
                for name, value in first.specialize.items()
            },
            "variants": list(map(self._variant, variants)),
            "rankings": [_ranking(signature, variants, ranking) for ranking in rankings],
        }

    def _variant(self, variant: Variant) -> Json:
        plan, features = plan_of(variant), [BROWSER_FEATURES[name] for name in variant.features]
        shader = "".join(directive for _, directive in features) + self._catalog.binary(variant).decode()
        return {
            "name": variant.entrypoint_name,
            "shader": self._shaders.setdefault(shader, len(self._shaders)),
            "features": [name for name, _ in features],
            "limits": _limits(variant),
            "params": [
                asdict(one) | {"alignment": plan.alignment_bytes.get(one.name, 1)} for one in plan.params
            ],
            "steps": list(map(self._step, plan.steps)),
            "cost": self._expression(variant.cost or "0"),
        }

    def _step(self, step: plans.Step) -> Json:
        row, place = {"op": step.op}, self._expression
        match step:
            case plans.Let():
                return row | {"name": step.name, "value": place(step.value)}
            case plans.Require():
                return row | {"condition": place(step.condition), "message": step.message}
            case plans.Scratch():
                return row | {"array": step.array, "dtype": step.dtype, "count": place(step.count)}
            case plans.Fill():
                element = DTYPES[step.dtype].to_bytes(step.value)
                words = list(element * math.ceil(transfers.WORD_BYTES / len(element)))
                return row | {
                    "array": step.array,
                    "dtype": step.dtype,
                    "count": place(step.count),
                    "pattern": words,
                }
            case plans.Launch():
                grid, group = list(map(place, step.grid)), list(map(place, step.group))
                return row | {"entry": step.entry, "grid": grid, "group": group}
            case plans.If():
                then, otherwise = list(map(self._step, step.then)), list(map(self._step, step.otherwise))
                return row | {"condition": place(step.condition), "then": then, "otherwise": otherwise}
            case plans.While():
                return row | {"condition": place(step.condition), "body": list(map(self._step, step.body))}
            case plans.Copy():
                raise AssertionError("WGSL has no variables that the host can fill")
            case _:
                assert_never(step)


def _ranking(signature: Signature, variants: Sequence[Variant], ranking: selection.Ranking) -> Json:
    places = {variant.key: place for place, variant in enumerate(variants)}
    workloads = [
        {
            "sizes": [workload.get(name, 1) for name in signature.sizes],
            "order": [places[one.key] for one in best_first],
        }
        for workload, best_first in ranking.by_workload
    ]
    return {
        "workloads": workloads,
        "untimed": [places[one.key] for one in (*ranking.passed, *ranking.unchecked)],
        "passed": len(ranking.passed),
    }
