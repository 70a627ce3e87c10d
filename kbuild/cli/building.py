"""`kbuild build`, `kbuild probe`, `kbuild replay`, `kbuild peaks` and `kbuild check`."""

from argparse import Namespace

from kbuild.core.errors import Unavailable, UsageError
from kbuild.core.folder import BuildFolder
from kbuild.core.probing import ProbeOptions
from kbuild.core.remote_cache import Remote
from kbuild.driver import building
from kbuild.graph.request import Request
from kbuild.report import summary, text
from kbuild.report.console import Console


def probe_options(arguments: Namespace) -> ProbeOptions:
    return ProbeOptions(
        arguments.budget, arguments.caches, arguments.timeout, arguments.strict, arguments.exhaustive
    )


def remote_of(arguments: Namespace) -> Remote | None:
    if arguments.cache_read_only and not arguments.cache:
        raise UsageError("--cache-read-only needs --cache URL")
    return Remote(arguments.cache, arguments.cache_read_only) if arguments.cache else None


def build(arguments: Namespace, console: Console) -> int:
    request = Request(
        specs=tuple(arguments.specs),
        targets=tuple(arguments.target),
        kernels=tuple(arguments.kernel),
        compile=not arguments.no_compile,
        probe=None if arguments.no_probe or arguments.no_compile else probe_options(arguments),
        sanitize=arguments.sanitize,
    )
    folder, listen = BuildFolder(arguments.build_dir), summary.narrator(console)
    result = building.build(
        request,
        folder,
        listen,
        jobs=arguments.jobs,
        scheduler=arguments.scheduler,
        is_quiet=False,
        remote=remote_of(arguments),
    )
    summary.conclude(console, result)
    console.answer(result)
    return result.exit_status


def probe(arguments: Namespace, console: Console) -> int:
    options, listen = probe_options(arguments), summary.narrator(console)
    result = building.probe(
        arguments.build_dir,
        options,
        listen,
        scheduler=arguments.scheduler,
        afresh=arguments.force,
        remote=remote_of(arguments),
        sanitize=arguments.sanitize,
    )
    summary.conclude(console, result)
    if not result.manifests and not result.errors:
        owner = "the workers" if arguments.scheduler else "this machine"
        raise Unavailable(f"no device of {owner} runs {', '.join(result.targets)}")
    console.answer(result)
    return result.exit_status


def replay(arguments: Namespace, console: Console) -> int:
    from kbuild.driver import replaying

    found = replaying.replay(
        BuildFolder(arguments.build_dir), arguments.name, arguments.target, arguments.output
    )
    verdict = (
        f"failed on {found.hardware}: {found.entrypoint_name}\n  {found.reason}"
        if found.reason
        else f"{found.entrypoint_name} passes this time, on {found.hardware}"
    )
    console.answer(found, f"{verdict}\nsaved {', '.join(found.arrays)} in {found.output}")
    return found.exit_status


def peaks(arguments: Namespace, console: Console) -> int:
    result = building.peaks(arguments.target, summary.narrator(console), afresh=arguments.force)
    found = [(one.manifest, one.manifest.peaks) for one in result.probed if one.manifest.peaks]
    for line in (*result.notes, *result.errors):
        console.note(line)
    console.answer(
        [{"hardware": manifest.hardware, "driver": manifest.driver, "peaks": own} for manifest, own in found],
        "\n\n".join(summary.peaks(manifest.hardware.id, own) for manifest, own in found),
    )
    return 1 if result.errors or len(found) < len(result.probed) else 0


def check(arguments: Namespace, console: Console) -> int:
    names = building.check(arguments.specs)
    console.answer(
        {"exit_status": 0, "kernels": names},
        f"{text.count(len(names), 'kernel')}, no errors: {', '.join(names)}",
    )
    return 0
