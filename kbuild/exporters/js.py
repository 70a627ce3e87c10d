"""Writes a bundle as one ES module for WebGPU, and its type declarations."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from kbuild.core import files, templates
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import UsageError
from kbuild.core.hardware import Target
from kbuild.core.manifest import KernelRecord
from kbuild.core.records import frozen
from kbuild.core.signature import Signature
from kbuild.exporters.js_tables import BACKEND, Json, Tables, array_class, browsers_lack, wgsl_variants
from kbuild.exporters.result import ExportResult
from kbuild.runtime.arguments import declaration
from kbuild.runtime.catalog import Catalog


@frozen
class _Member:
    name: str
    type: str
    is_optional: bool
    note: str


@frozen
class _Declared:
    name: str
    members: list[_Member]
    outputs: list[tuple[str, str]]
    """Each one's name, and its type on the host."""


def default_name(stem: str) -> str:
    return re.sub(r"[^\w.-]+", "_", stem).strip("_.") or "kernels"


def export(catalog: Catalog, name: str, folder: Path) -> ExportResult:
    if name != default_name(name):
        raise UsageError(f"'{name}' cannot name a module; use letters, digits, _ and -")
    tables, records = Tables(catalog), [catalog.record(one) for one in catalog.names]
    built = {Target.parse(one.target).backend for own in records for one in own.variants if one.is_usable}
    notes = tuple(note for record in records for note in _notes(record))
    if not tables.kernels:
        advice = "; ".join(notes) or f"build with --target {BACKEND}"
        raise UsageError(f"{catalog.origin} has no WGSL that a browser can run; {advice}")
    declared = [_declared(catalog.record(one["name"]).signature, one) for one in tables.kernels]
    values = {
        "name": name,
        "kernels": declared,
        "tables": json.dumps(tables.as_json(), separators=(",", ":")),
    }
    paths = {suffix: folder / f"{name}.{suffix}" for suffix in ("js", "d.ts")}
    for suffix, path in paths.items():
        files.write_output(path, templates.render(f"export/kernels.{suffix}.j2", **values).encode())
    exported = tuple(one.name for one in declared)
    return ExportResult(
        files=tuple(map(str, paths.values())),
        functions=exported,
        backends=(BACKEND,),
        left_out_backends=tuple(sorted(built - {BACKEND})),
        left_out_kernels=tuple(one for one in catalog.names if one not in exported),
        notes=notes,
    )


def _notes(record: KernelRecord) -> Iterator[str]:
    """Of the cases that are left out though they have WGSL."""
    variants = wgsl_variants(record)
    kept = {one.case for one in variants if not browsers_lack(one)}
    for case, variant in {one.case: one for one in variants if one.case not in kept}.items():
        label = " ".join([record.signature.name, *(str(value) for _, value in case)])
        yield f"{label} needs {' and '.join(browsers_lack(variant))}, which browsers lack"


def _declared(signature: Signature, row: Json) -> _Declared:
    def on_host(name: str) -> str:
        dtypes = [DTYPES[case["dtypes"][name]] for case in row["cases"]]
        classes = [array_class(one) for one in dtypes]
        classes += ["Uint8ClampedArray"] * (DTYPES["u8"] in dtypes)
        # Not by its name, which TypeScript knows only for the newest targets.
        classes += ['(ArrayBufferView & { [Symbol.toStringTag]: "Float16Array" })'] * (
            DTYPES["f16"] in dtypes
        )
        return " | ".join(dict.fromkeys(classes))

    members = [
        _Member(
            arg.name,
            f"{on_host(arg.name)} | GPUBuffer",
            arg.is_optional or not arg.is_input,
            declaration(arg),
        )
        for arg in signature.arrays
    ]
    members += [
        _Member(arg.name, "number | bigint | boolean", False, declaration(arg)) for arg in signature.scalars
    ]
    members += [
        _Member(name, "number | bigint", True, "Needed where the arrays' lengths do not settle it.")
        for name in (*signature.sizes, *signature.specialize)
    ]
    for name in row["cases"][0]["types"]:
        offered = dict.fromkeys(json.dumps(case["types"][name]) for case in row["cases"])
        members.append(_Member(name, " | ".join(offered), True, "Needed where no array settles it."))
    outputs = [(arg.name, on_host(arg.name)) for arg in signature.arrays if arg.is_output]
    return _Declared(signature.name, members, outputs)
