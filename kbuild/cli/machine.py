"""`kbuild devices` and `kbuild cache`."""

import shutil
from argparse import Namespace

from kbuild import backends
from kbuild.backends.survey import DEVICES, TOOLCHAIN, survey
from kbuild.core import files
from kbuild.core.hardware import Target
from kbuild.graph.cache import Cache
from kbuild.report import text
from kbuild.report.console import Console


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
        if found.mismatch:
            lines.append(f"  problem    {found.mismatch}")
        if not found.devices:
            lines.append(f"  device     none: {found.device_problem}")
    console.answer(surveys, "\n".join(lines))
    return 0


def cache(arguments: Namespace, console: Console) -> int:
    if arguments.action == "clear":
        Cache().clear()
        shutil.rmtree(files.cache_dir() / "peaks", ignore_errors=True)
    usage = Cache().usage()
    held = f"{text.count(usage.variants, 'variant')} in {text.size(usage.size_bytes)}"
    console.answer(usage, f"{usage.path}: {held}, of at most {text.size(usage.limit_bytes)}")
    return 0
