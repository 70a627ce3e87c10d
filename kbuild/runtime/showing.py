"""Kernels and libraries as text and as HTML: their signatures, and the variants that won."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from kbuild.core.errors import Error
from kbuild.runtime.arguments import declaration

if TYPE_CHECKING:
    from kbuild.runtime.callee import Callee

_COLUMNS = ("hardware", "case", "workload", "winner", "us", "GB/s")


class Help:
    """As a class's `__doc__`, it lets `help` describe each instance, by its method `_help`."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __get__(self, instance: Any, owner: type) -> str:
        return self._text if instance is None else f"{instance._help()}\n\n{self._text}"


def heading(kernel: "Callee") -> str:
    return f"{kernel.name}({', '.join(map(declaration, kernel.signature.args))})"


def _facts(kernel: "Callee") -> Iterator[str]:
    signature, usable = kernel.signature, [one for one in kernel.variants if one.is_usable]
    cases = dict.fromkeys(" ".join(f"{name}={value}" for name, value in one.case) for one in usable)
    targets = ", ".join(dict.fromkeys(one.target for one in usable)) or "no target"
    yield f"built for {targets}" + (f", with {', '.join(cases)}" if any(cases) else "")
    if signature.backward:
        yield f"gradients of {', '.join(kernel._pairing.wanted)}, by {signature.backward}"


def _winners(kernel: "Callee", *, only_largest: bool) -> list[tuple[str, ...]]:
    rows = {}
    for hardware, record in kernel.read().probed:
        for place, one in enumerate(
            sorted(record.winners, key=lambda one: (*one.dtypes.values(), one.bytes))
        ):
            case = " ".join(
                [*one.dtypes.values(), *(f"{name}={value}" for name, value in one.specialize.items())]
            )
            sizes = " ".join(
                f"{name}={one.workload[name]}" for name in record.signature.sizes if name in one.workload
            )
            figures = f"{one.median_us:,.1f}", f"{one.gb_per_s:,.1f}"
            rows[hardware.id, case, only_largest or place + 2] = (
                hardware.id,
                case,
                sizes,
                one.entrypoint_name,
                *figures,
            )
    return list(rows.values())


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def lines(kernel: "Callee", *, only_largest: bool = True) -> list[str]:
    """What follows the heading. With `only_largest`, a case has just the winner of its largest workload."""
    rows = _winners(kernel, only_largest=only_largest)
    return [*_facts(kernel), *(_aligned([_COLUMNS, *rows]) if rows else ["nothing was timed"])]


def as_text(kernels: Iterable["Callee"]) -> str:
    def described(kernel: "Callee") -> list[str]:
        try:
            return [heading(kernel), *lines(kernel)]
        except Error as error:  # one that is damaged must not hide the others
            return [kernel.name, str(error)]

    return "\n".join("\n  ".join(described(one)) for one in kernels)


def as_html(kernel: "Callee", *, only_largest: bool) -> str:
    from html import escape  # which loading has no time for

    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    rows = "".join(row("td", one) for one in _winners(kernel, only_largest=only_largest))
    table = f"<table>{row('th', _COLUMNS)}{rows}</table>" if rows else ""
    return f"<p><code>{escape(heading(kernel))}</code><br>{escape('; '.join(_facts(kernel)))}</p>{table}"
