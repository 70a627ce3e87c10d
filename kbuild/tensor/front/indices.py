"""Finds the indices of a statement or a reduction, and the axes that give them their ranges."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from kbuild.core.errors import SourceError, Span
from kbuild.tensor.front.syntax import Chain, Clauses, Term
from kbuild.tensor.graph import Range

IsKnown = Callable[[str], bool]


class Bound(NamedTuple):
    term: Term
    offset: int
    """What to add, so that a low bound is the first value and a high one is past the last."""


class Stated(NamedTuple):
    """An index that a `for` names."""

    name: Term
    low: Bound | None = None
    high: Bound | None = None


class Use(NamedTuple):
    """A name that stands alone as a subscript."""

    name: Term
    array: Term
    axis: int
    is_indirect: bool = False
    """Whether it only ends the range of the index that stands there, as `c` in `sum(x[j] for j <= c)`."""


def stated(chain: Chain, is_known: IsKnown) -> Stated:
    """Of two names, the index is the left one, unless only that is known already."""
    terms, ops = chain
    is_new = [term.kind == "name" and not is_known(term.text) for term in terms]
    is_second = len(terms) == 3 or (
        len(terms) == 2 and not is_new[0] and (is_new[1] or terms[0].kind != "name")
    )
    name = terms[is_second]
    if name.kind != "name" or len({op[0] for op in ops}) > 1:
        raise SourceError("this is no range", name.span, "write `for k`, `for k < n` or `for a <= k < b`")
    result = Stated(name)
    others = (term for term in terms if term is not name)
    for position, (op, other) in enumerate(zip(ops, others, strict=True)):
        if (op[0] == "<") == (is_second and position == 0):
            result = result._replace(low=Bound(other, int("=" not in op)))
        else:
            result = result._replace(high=Bound(other, int("=" in op)))
    return result


def check_distinct(chains: Sequence[Stated]) -> None:
    for place, (name, *_) in enumerate(chains):
        if any(other.name.text == name.text for other in chains[:place]):
            hint = f"give both ends at once, as in `for a <= {name.text} < b`"
            raise SourceError(f"this names the index '{name.text}' twice", name.span, hint)


def in_order(ranges: list[Range], span: Span) -> tuple[Range, ...]:
    """As written, but with each range after those that its ends depend on."""
    ordered: list[Range] = []
    while ranges:
        waiting = {one.index for one in ranges}
        ready = next((one for one in ranges if waiting.isdisjoint(one.low.free | one.high.free)), None)
        if ready is None:
            message = f"the range of '{ranges[0].index}' depends on itself"
            raise SourceError(message, span, "use another index")
        ordered.append(ready)
        ranges = [one for one in ranges if one is not ready]
    return tuple(ordered)


def ends(clauses: Clauses) -> list[Term]:
    return [term for chain in clauses.chains for term in chain.terms]


def parts(clauses: Clauses) -> list[Term]:
    return [*ends(clauses), *filter(None, [clauses.condition])]


def free_terms(roots: Iterable[Term], is_known: IsKnown) -> Iterator[Use | Term]:
    """The names that no reduction within the terms binds: a `Use` where one is a whole subscript."""
    pending: list[Use | Term] = [*reversed(list(roots))]
    while pending:
        term = pending.pop()
        if isinstance(term, Use) or term.kind == "name":
            yield term
        elif term.clauses:
            chains = [stated(chain, is_known) for chain in term.clauses.chains]
            own = {one.name.text for one in chains}
            inside = list(free_terms([*term.args, *parts(term.clauses)], _also(is_known, own)))
            inside += [one for chain in chains for one in _indirect_uses(chain, inside)]
            yield from (one for one in inside if name_of(one).text not in own)
        else:
            for axis, arg in reversed(list(enumerate(term.args))):
                is_alone = term.kind == "subscript" and arg.kind == "name"
                pending.append(Use(arg, term, axis) if is_alone else arg)


def _indirect_uses(chain: Stated, inside: Sequence[Use | Term]) -> Iterator[Use]:
    uses = [one for one in inside if isinstance(one, Use) and one.name.text == chain.name.text]
    for end in (bound.term for bound in (chain.low, chain.high) if bound):
        is_shifted = end.kind == "binary" and end.text in "+-" and end.args[1].kind == "number"
        if (name := end.args[0] if is_shifted else end).kind == "name":
            yield from (use._replace(name=name, is_indirect=True) for use in uses[:1])


def name_of(found: Use | Term) -> Term:
    return found.name if isinstance(found, Use) else found


def _also(is_known: IsKnown, names: set[str]) -> IsKnown:
    return lambda name: name in names or is_known(name)
