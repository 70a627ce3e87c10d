"""Fills a `max_variants` sample up again. Only building a variant tells whether its target must skip it."""

from collections import Counter
from collections.abc import Callable, Sequence

from kbuild.core.manifest import Variant
from kbuild.graph.jobs import Work
from kbuild.spec.kernel import Choice


def with_redraws(work: Work, build: Callable[[Sequence[Choice]], list[Variant]]) -> list[Variant]:
    """A skipped variant is kept only where nothing took its place, or to say why its case has none."""
    tried, spares = list(zip(work.choices, build(work.choices), strict=True)), list(work.spares)
    if not spares:
        return [variant for _, variant in tried]
    wanted: Counter[object] = Counter(choice.case for choice in work.choices)
    while drawn := _draw(spares, wanted, _kept(tried)):
        tried += zip(drawn, build(drawn), strict=True)
    kept, variants = _kept(tried), []
    room = wanted.total() - kept.total()
    for choice, variant in tried:
        if variant.status != "skipped":
            variants.append(variant)
        elif not kept[choice.case] or (room > 0 and kept[choice.case] < wanted[choice.case]):
            variants.append(variant)
            kept[choice.case] += 1
            room -= 1
    return variants


def _kept(tried: Sequence[tuple[Choice, Variant]]) -> Counter[object]:
    return Counter(choice.case for choice, variant in tried if variant.status != "skipped")


def _draw(spares: list[Choice], wanted: Counter[object], kept: Counter[object]) -> list[Choice]:
    """Takes spares of the cases that are short. Once those have none left, the others get their places."""
    short, drawn = wanted - kept, []
    for spare in spares:
        if short[spare.case] > 0:
            short[spare.case] -= 1
            drawn.append(spare)
    drawn = (drawn or spares)[: max(0, wanted.total() - kept.total())]
    taken = {one.name for one in drawn}
    spares[:] = [one for one in spares if one.name not in taken]
    return drawn
