"""`kbuild tune`."""

from argparse import Namespace
from dataclasses import replace

from kbuild.cli.building import probe_options, remote_of
from kbuild.core.folder import BuildFolder
from kbuild.driver import tuning
from kbuild.graph.request import Request
from kbuild.report import summary, text
from kbuild.report.console import Console

PARAMETERS_SHOWN = 3


def tune(arguments: Namespace, console: Console) -> int:
    options = replace(probe_options(arguments), budget_seconds=None)  # --budget is for the whole search
    request = Request(
        tuple(arguments.specs),
        tuple(arguments.target),
        tuple(arguments.kernel),
        probe=options,
        sanitize=arguments.sanitize,
    )
    result = tuning.tune(
        request,
        BuildFolder(arguments.build_dir),
        summary.narrator(console),
        trials=arguments.trials,
        seconds=arguments.budget,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
        remote=remote_of(arguments),
    )
    rows = [
        [
            one.kernel,
            one.case,
            one.target,
            one.trials,
            one.statuses.get("ok", 0),
            one.locked,
            _shares(one.importance),
        ]
        for one in result.searches
    ]
    console.result(
        text.table(["kernel", "case", "target", ">trials", ">ok", ">locked", "what mattered"], rows)
    )
    console.result("".join(f"the locked variants are in {path}\n" for path in result.locks))
    summary.conclude(console, result)
    console.answer(result)
    return result.exit_status


def _shares(importance: dict[str, float]) -> str:
    return ", ".join(f"{name} {share:.0%}" for name, share in list(importance.items())[:PARAMETERS_SHOWN])
