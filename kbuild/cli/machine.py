"""`kbuild devices`, `kbuild peaks` and `kbuild cache`."""

import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

from kbuild import backends
from kbuild.backends.survey import DEVICES, TOOLCHAIN, survey
from kbuild.cli.console import Console
from kbuild.core import files
from kbuild.core.errors import Unavailable
from kbuild.core.folder import BuildFolder
from kbuild.core.hardware import Target
from kbuild.core.probing import ProbeOptions
from kbuild.graph import ninja
from kbuild.graph.cache import Cache
from kbuild.graph.request import Request
from kbuild.probe.machine import probe_machine
from kbuild.report import summary, text


def devices(arguments: Namespace, console: Console) -> int:
    surveys = list(survey(dict.fromkeys(backends.BACKENDS, (TOOLCHAIN, DEVICES))).values())
    lines = []
    for found in surveys:
        lines.append(text.bold(found.backend))
        toolchain = found.toolchain.description if found.toolchain else f"none: {found.toolchain_problem}"
        lines.append(f"  toolchain  {toolchain}")
        for device in found.devices:
            memory = [text.size(device.memory_bytes)] if device.memory_bytes else []
            facts = [
                f"target {Target(found.backend, device.arch)}",
                device.kind,
                *memory,
                f"driver {device.driver}",
            ]
            lines.append(f"  device {device.index}   {device.hardware.id} ({', '.join(facts)})")
        if not found.devices:
            lines.append(f"  device     none: {found.device_problem}")
    console.answer(surveys, "\n".join(lines))
    return 0


def peaks(arguments: Namespace, console: Console) -> int:
    from kbuild.graph import generate

    with_devices = (
        () if arguments.target else survey(dict.fromkeys(backends.BACKENDS, (TOOLCHAIN, DEVICES))).values()
    )
    names = arguments.target or [found.backend for found in with_devices if found.devices and found.toolchain]
    with tempfile.TemporaryDirectory(prefix="kbuild-peaks-") as place:
        folder, options = BuildFolder(Path(place)), ProbeOptions()
        targets = generate.generate(Request((), tuple(names), probe=options), folder)
        ninja.compile_all(folder, None)
        result = probe_machine(folder, options, console.progress, targets.surveys, arguments.force)
    found = [(one.manifest, one.manifest.peaks) for one in result.probed if one.manifest.peaks]
    if not result.probed:
        raise Unavailable("; ".join((*result.errors, *result.notes)))
    for line in (*result.notes, *result.errors):
        console.note(line)
    console.answer(
        [{"hardware": manifest.hardware, "driver": manifest.driver, "peaks": own} for manifest, own in found],
        "\n\n".join(summary.peaks(manifest.hardware.id, own) for manifest, own in found),
    )
    return 1 if result.errors or len(found) < len(result.probed) else 0


def cache(arguments: Namespace, console: Console) -> int:
    if arguments.action == "clear":
        Cache().clear()
        shutil.rmtree(files.cache_dir() / "peaks", ignore_errors=True)
    usage = Cache().usage()
    held = f"{text.count(usage.variants, 'variant')} in {text.size(usage.size_bytes)}"
    console.answer(usage, f"{usage.path}: {held}, of at most {text.size(usage.limit_bytes)}")
    return 0
