"""Writes a bundle as one C99 header and one source file."""

import re
from collections import Counter
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import cast

from kbuild import backends
from kbuild.backends.exporting import Exporter
from kbuild.core import expr, files, templates
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import UsageError
from kbuild.core.hardware import Target
from kbuild.core.plan import MAX_LOOP_TURNS
from kbuild.core.signature import Argument
from kbuild.exporters import plans, spelling
from kbuild.exporters.result import ExportResult
from kbuild.exporters.tables import FunctionRow, Tables
from kbuild.runtime import selection
from kbuild.runtime.call import declaration
from kbuild.runtime.catalog import Catalog

# What the header declares besides the kernels and the backends' queues.
_OWN_NAMES = ("queue", "status", "last_error", "last_variant", "last_match")
_INTERNAL_PREFIX = "kb"


@dataclass(frozen=True)
class _Function:
    """A function as its callers see it, and how it hands its parameters on."""

    row: FunctionRow
    name: str
    summary: str
    parameters: list[tuple[str, str]]
    """Each one's type, and its name in the spec."""
    values: list[str]
    arrays: list[Argument]
    measure: list[str]

    @property
    def declared(self) -> str:
        taken = {name for _, name in self.parameters}
        return ", ".join(kind + _free_name(name, taken) for kind, name in self.parameters)

    @property
    def defined(self) -> str:
        """The source includes system headers, whose macros a plain name could meet."""
        return ", ".join(kind + plans.variable(name) for kind, name in self.parameters)


def _free_name(name: str, taken: set[str]) -> str:
    if name in spelling.RESERVED or name.endswith("_t"):
        while name in taken:
            name += "_"
    return name


def _exporters() -> dict[str, Exporter]:
    modules = {name: f"{backends.__name__}.{name}.export" for name in backends.BACKENDS}
    return {name: cast(Exporter, import_module(path)) for name, path in modules.items() if find_spec(path)}


def default_name(stem: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    return name if _is_prefix(name) else f"kernels_{name}".rstrip("_")


def _is_prefix(name: str) -> bool:
    is_ours = name.lower().partition("_")[0] in (_INTERNAL_PREFIX, "v")
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not is_ours


def export(catalog: Catalog, prefix: str, folder: Path) -> ExportResult:
    if not _is_prefix(prefix):
        raise UsageError(f"'{prefix}' cannot start C names; use letters, digits and _, and not kb or v")
    exporters = _exporters()
    tables = Tables(catalog, exporters)
    variants = (one for name in catalog.names for one in catalog.record(name).variants if one.is_usable)
    left_out = sorted({Target.parse(one.target).backend for one in variants} - exporters.keys())
    if not tables.functions:
        raise UsageError(
            f"{catalog.origin} has code for {', '.join(left_out) or 'no backend'}, "
            f"and C can run only {', '.join(exporters)}; build for one of those"
        )
    used = {name: one for name, one in exporters.items() if any(name == t.backend for t in tables.targets)}
    functions = [_function(row) for row in tables.functions]
    names = Counter([*_OWN_NAMES, *used, *(function.name for function in functions)])
    if clash := next((name for name, count in names.items() if count > 1), None):
        raise UsageError(f"two things would be called {prefix}_{clash} in C; rename the kernel")
    values = {
        "prefix": prefix,
        "tables": tables,
        "functions": functions,
        "exporters": used,
        "left_out": left_out,
        "spell": spelling,
        "dtypes": DTYPES,
        "max_loop_turns": MAX_LOOP_TURNS,
        "distance_steps": selection.DISTANCE_STEPS,
        "many_rows": selection.MANY_ROWS,
        "extra_rows_weight": selection.EXTRA_ROWS_WEIGHT,
        "row_counts": selection.row_counts,
    }
    texts = {
        folder / f"{prefix}.{suffix}": templates.render(f"export/kernels.{suffix}.j2", **values)
        for suffix in "hc"
    }
    for path, text in texts.items():
        files.write_output(path, text.encode())
    exported = {row.signature.name for row in tables.functions}
    return ExportResult(
        files=tuple(map(str, texts)),
        functions=tuple(f"{prefix}_{function.name}" for function in functions),
        backends=tuple(used),
        left_out_backends=tuple(left_out),
        left_out_kernels=tuple(name for name in catalog.names if name not in exported),
    )


def _function(row: FunctionRow) -> _Function:
    signature = row.signature
    args = [arg for arg in row.args if arg.role != "scratch"]
    types = {name: f"{spelling.scalar_type(dtype)} " for name, dtype in row.values.items()}
    arrays = [arg for arg in args if arg.is_array]
    for arg in arrays:
        types[arg.name] = f"{'' if arg.is_output else 'const '}{spelling.element_type(arg.dtype)} *"
    order = dict.fromkeys([*(arg.name for arg in args), *signature.sizes, *signature.specialize])
    return _Function(
        row,
        "_".join([signature.name, *row.dtypes.values()]),
        f"{signature.name}({', '.join(map(declaration, args))})",
        [(types[name], name) for name in order],
        [_value(name, dtype, name in signature.optional) for name, dtype in row.values.items()],
        arrays,
        _measure(row.values, arrays),
    )


def _value(name: str, dtype: str, is_array: bool) -> str:
    if is_array:
        return f"kb_int({plans.variable(name)} != NULL)"
    if not DTYPES[dtype].is_float:
        return f"kb_int({plans.variable(name)})"
    return f"kb_real(kb_round({plans.dtype_code(dtype)}, {plans.variable(name)}))"


def _measure(values: dict[str, str], arrays: list[Argument]) -> list[str]:
    """The body of a function that works out each array's bytes."""
    used = {name for arg in arrays for axis in arg.shape for name in expr.names(expr.parse(axis))}
    lines = list(plans.declarations(values, used))
    for place, arg in enumerate(arrays):
        given = f" * (run->arrays[{place}] != 0)" * arg.is_optional
        lines.append(f"run->bytes[{place}] = {DTYPES[arg.dtype].size_bytes}{given};")
        lines += [f"KB_TRY(kb_axis(run, {place}, {plans.expression(axis)}));" for axis in arg.shape]
    return [*lines, "return KB_OK;"]
