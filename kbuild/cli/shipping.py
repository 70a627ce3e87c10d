"""`kbuild bundle` and `kbuild export`."""

from argparse import Namespace

from kbuild.driver import shipping
from kbuild.report import text
from kbuild.report.console import Console


def bundle(arguments: Namespace, console: Console) -> int:
    made = shipping.bundle(arguments.folders, arguments.output)
    console.answer(
        made,
        f"{made.bundle}: {text.size(made.bytes)}, {text.count(len(made.kernels), 'kernel')}, "
        f"{text.count(made.variants, 'variant')}\n"
        f"  built for {', '.join(made.targets)}\n  tuned on {', '.join(made.hardware) or 'no hardware'}"
        + "".join(f"\n  {note}" for note in made.notes),
    )
    return 0


def export(arguments: Namespace, console: Console) -> int:
    options = {"name": arguments.name, "embed": not arguments.no_embed}
    made = shipping.export(arguments.bundle, arguments.lang, arguments.output, **options)
    functions = text.count(len(made.functions), "function")
    lines = [f"{', '.join(made.files)}: {functions} for {', '.join(made.backends)}"]
    if made.left_out_backends:
        language = {"c": "C", "js": "a browser"}[arguments.lang]
        lines.append(f"  left out, because {language} cannot run them: {', '.join(made.left_out_backends)}")
    if made.left_out_kernels:
        lines.append(f"  kernels that are left out: {', '.join(made.left_out_kernels)}")
    console.answer(made, "\n".join([*lines, *(f"  {note}" for note in made.notes)]))
    return 0
