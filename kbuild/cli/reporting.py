"""`kbuild report` and `kbuild diff`."""

from argparse import Namespace

from kbuild.core import files
from kbuild.core.errors import UsageError
from kbuild.report import diff_text, page, text
from kbuild.report.builds import open_build
from kbuild.report.console import Console
from kbuild.report.diff import compare


def report(arguments: Namespace, console: Console) -> int:
    output = arguments.output
    if output.is_dir():
        raise UsageError(f"{output} is a folder; name a file, such as {output / 'report.html'}")
    html = page.render(open_build(arguments.build_dir)).encode(errors="replace")
    files.write_output(output, html)
    console.answer({"report": str(output), "bytes": len(html)}, f"wrote {output} ({text.size(len(html))})")
    return 0


def diff(arguments: Namespace, console: Console) -> int:
    comparison = compare(open_build(arguments.old), open_build(arguments.new), arguments.threshold / 100)
    console.answer(
        comparison, (diff_text.as_markdown if arguments.markdown else diff_text.as_text)(comparison)
    )
    return comparison.exit_status
