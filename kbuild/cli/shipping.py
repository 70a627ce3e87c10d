"""`kbuild bundle`."""

from argparse import Namespace

from kbuild.cli.console import Console
from kbuild.core import files
from kbuild.report import text
from kbuild.runtime.bundle import BundleCatalog
from kbuild.runtime.bundling import make_bundle
from kbuild.runtime.library import open_catalog


def bundle(arguments: Namespace, console: Console) -> int:
    data = make_bundle([open_catalog(folder) for folder in arguments.folders])
    files.write(arguments.output, data)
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
