"""`kbuild bundle` and `kbuild export`."""

from argparse import Namespace

from kbuild.cli.console import Console
from kbuild.core import files
from kbuild.report import text
from kbuild.runtime.bundle import BundleCatalog
from kbuild.runtime.bundling import make_bundle
from kbuild.runtime.library import open_catalog


def bundle(arguments: Namespace, console: Console) -> int:
    data = make_bundle([open_catalog(folder) for folder in arguments.folders])
    files.write_output(arguments.output, data)
    made = BundleCatalog(data, str(arguments.output))
    variants = [variant for name in made.names for variant in made.record(name).variants]
    targets = sorted({variant.target for variant in variants})
    hardware = [manifest.hardware.id for manifest in made.manifests]
    console.answer(
        {
            "bundle": made.origin,
            "bytes": len(data),
            "kernels": made.names,
            "variants": len(variants),
            "targets": targets,
            "hardware": hardware,
        },
        f"{made.origin}: {text.size(len(data))}, {text.count(len(made.names), 'kernel')}, "
        f"{text.count(len(variants), 'variant')}\n"
        f"  built for {', '.join(targets)}\n  tuned on {', '.join(hardware) or 'no hardware'}",
    )
    return 0


def export(arguments: Namespace, console: Console) -> int:
    from kbuild.exporters import c

    catalog = open_catalog(arguments.bundle)
    if not isinstance(catalog, BundleCatalog):
        # A build folder still holds the variants that lost.
        catalog = BundleCatalog(make_bundle([catalog]), catalog.origin)
    made = c.export(catalog, arguments.name or c.default_name(arguments.bundle.absolute().stem))
    paths = [str(arguments.output / name) for name in made.files]
    for name, source in made.files.items():
        files.write_output(arguments.output / name, source.encode())
    lines = [
        f"{', '.join(paths)}: {text.count(len(made.functions), 'function')} for {', '.join(made.backends)}"
    ]
    if made.left_out_backends:
        lines.append(f"  left out, because C cannot run them: {', '.join(made.left_out_backends)}")
    if made.left_out_kernels:
        lines.append(f"  kernels that only those have: {', '.join(made.left_out_kernels)}")
    console.answer({**vars(made), "files": paths}, "\n".join(lines))
    return 0
