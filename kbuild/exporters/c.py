"""Writes a bundle as one C99 header and one source file."""

import re
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from pathlib import Path

from kbuild import backends
from kbuild.core import files, templates
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import UsageError
from kbuild.core.hardware import Target
from kbuild.core.records import frozen
from kbuild.exporters import spelling
from kbuild.exporters.result import ExportResult
from kbuild.runtime import compiling, library_tables
from kbuild.runtime.arguments import declaration
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.tables import Tables

# What the header declares besides the kernels and the backends' queues.
_OWN_NAMES = (
    "queue",
    "status",
    "argument",
    "last_error",
    "last_variant",
    "last_match",
    "load_bundle",
    "call_kernel",
)
# A kernel may have one of these names, which then gains an underscore.
_YIELDING_NAMES = (
    *("array_new", "array_write", "array_read", "array_free"),
    *("recording", "record_begin", "record_end", "record_replay", "record_free"),
)
_INTERNAL_PREFIX = "kb"


@frozen
class _Function:
    """A function as its callers see it, and how it hands its parameters on."""

    name: str
    summary: str
    parameters: list[tuple[str, str]]
    """Each one's type, and its name in the spec."""
    kernel: str
    place: int
    interface: int
    types: list[str]
    values: list[str]
    arrays: list[str]

    @property
    def declared(self) -> str:
        taken = {name for _, name in self.parameters}
        return ", ".join(kind + _free_name(name, taken) for kind, name in self.parameters)

    @property
    def defined(self) -> str:
        """The source includes system headers, whose macros a plain name could meet."""
        return ", ".join(f"{kind}v_{name}" for kind, name in self.parameters)


def _free_name(name: str, taken: set[str]) -> str:
    return _untaken(name, taken) if name in spelling.RESERVED or name.endswith("_t") else name


def _untaken(name: str, taken: Container[str]) -> str:
    return _untaken(f"{name}_", taken) if name in taken else name


def default_name(stem: str) -> str:
    name = re.sub(r"[^A-Za-z0-9]+", "_", stem).strip("_")
    return name if _is_prefix(name) else f"kernels_{name}".rstrip("_")


def _is_prefix(name: str) -> bool:
    is_ours = name.lower().partition("_")[0] in (_INTERNAL_PREFIX, "v")
    return bool(re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)) and not is_ours


def core_source() -> str:
    """The runtime's core, with its own files in the place of their `#include` lines."""
    text = (compiling.SOURCES / "core.c").read_text()
    return re.sub(r'#include "(.*)"', lambda match: (compiling.SOURCES / match[1]).read_text(), text)


def export(catalog: Catalog, prefix: str, folder: Path, *, embed: bool = True) -> ExportResult:
    if not _is_prefix(prefix):
        raise UsageError(f"'{prefix}' cannot start C names; use letters, digits and _, and not kb or v")
    records = [catalog.record(name) for name in catalog.names]
    runnable = [(record, own) for record in records if (own := library_tables.runnable_from_c(record))]
    built = {
        Target.parse(one.target).backend for record in records for one in record.variants if one.is_usable
    }
    exportable = [backend for backend in backends.BACKENDS.values() if backend.is_exportable]
    exporters = {backend.name: backend.exporter() for backend in exportable if backend.name in built}
    left_out = sorted(built - exporters.keys())
    if not runnable:
        raise UsageError(
            f"{catalog.origin} has code for {', '.join(left_out) or 'no backend'}, "
            f"and C can run only {', '.join(one.name for one in exportable)}; build for one of those"
        )
    functions = [
        function
        for place, (record, own) in enumerate(runnable)
        for function in _functions(Tables(record.signature, own), place)
    ]
    names = Counter([*_OWN_NAMES, *exporters, *(function.name for function in functions)])
    if clash := next((name for name, count in names.items() if count > 1), None):
        raise UsageError(f"two things would be called {prefix}_{clash} in C; rename the kernel")
    embedded = {}
    if embed:
        embedded = {str(one.binary): catalog.binary(one) for _, own in runnable for one in own}
        kernels = ((record, catalog.probed(record)) for record, _ in runnable)
        embedded[library_tables.MEMBER] = library_tables.library_table(kernels)
    values = {
        "prefix": prefix,
        "spelled": {name: f"{prefix}_{_untaken(name, names)}" for name in _YIELDING_NAMES},
        "core": core_source(),
        "tables_member": library_tables.MEMBER,
        "tables_version": library_tables.VERSION,
        "embedded": embedded,
        "functions": functions,
        "exporters": exporters,
        "left_out": left_out,
        "spell": spelling,
    }
    texts = {
        folder / f"{prefix}.{suffix}": templates.render(f"export/kernels.{suffix}.j2", **values)
        for suffix in "hc"
    }
    for path, text in texts.items():
        files.write_output(path, text.encode())
    exported = {function.kernel for function in functions}
    return ExportResult(
        files=tuple(map(str, texts)),
        functions=tuple(f"{prefix}_{function.name}" for function in functions),
        backends=tuple(exporters),
        left_out_backends=tuple(left_out),
        left_out_kernels=tuple(name for name in catalog.names if name not in exported),
    )


def _functions(tables: Tables, place: int) -> Iterator[_Function]:
    """One for each choice of dtypes."""
    signature, firsts = tables.signature, [own[0] for own in tables.cases]
    # A size is 64 bits wide whatever the kernel takes, so that one which overflows is refused and not cut.
    stated = dict.fromkeys(tables.sizes, "i64")
    for name in signature.specialize:
        stated[name] = "i64" if all(isinstance(one.specialize[name], int) for one in firsts) else "f64"
    for types, case in {tuple(one.dtypes.values()): case for case, one in enumerate(firsts)}.items():
        dtypes = tables.dtypes(case)
        args = [replace(arg, dtype=dtypes[arg.name]) for arg in signature.args if arg.role != "scratch"]
        numbers = {name: stated.get(name) or dtypes[name] for name in tables.stated}
        kinds = {name: f"{spelling.scalar_type(dtype)} " for name, dtype in numbers.items()}
        for arg in (arg for arg in args if arg.is_array):
            kinds[arg.name] = f"{'' if arg.is_output else 'const '}{spelling.element_type(arg.dtype)} *"
        order = dict.fromkeys([*(arg.name for arg in args), *tables.sizes, *signature.specialize])
        yield _Function(
            "_".join([signature.name, *types]),
            f"{signature.name}({', '.join(map(declaration, args))})",
            [(kinds[name], name) for name in order],
            signature.name,
            place,
            library_tables.interface_digest(tables),
            list(types),
            [
                f"kb_real(v_{name})" if DTYPES[one].is_float else f"kb_int((int64_t)v_{name})"
                for name, one in numbers.items()
            ],
            tables.arrays,
        )
