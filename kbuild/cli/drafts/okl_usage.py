"""Guesses roles, shapes and a workload from what a portable kernel's IR does with its arrays."""

from collections.abc import Collection, Sequence

from kbuild import ir
from kbuild.cli.drafts.found import Parameter, Usage
from kbuild.cli.drafts.okl_extents import Extent, Polynomial, Reach, value_at
from kbuild.ir import effects, walk

_WORKLOAD_ELEMENTS = 1 << 20
"""About how many the workload's largest array has, or how many iterations its largest nest."""


def usage_of(
    parameters: Sequence[Parameter], procedure: ir.Procedure | None, macros: Collection[str]
) -> Usage:
    """With no procedure, each array has a size of its own."""
    body = procedure.body if procedure else []
    reach = Reach(procedure) if procedure else None
    extents = {var.name: extent for var, extent in reach.extents.items()} if reach else {}
    names = [var.name for var in reach.sizes] if reach else []
    size = _workload_size([reach.iterations, *(one.terms for one in extents.values())] if reach else [])
    updated = {stmt.var for stmt in walk.statements(body) if isinstance(stmt, ir.Atomic)}
    read, written = (_arrays(found) for found in (effects.read(body) | updated, effects.written(body)))
    taken = {*macros, *(one.name for one in parameters)}
    roles, shapes, constraints = {}, {}, []
    sizes: dict[str, int] = {}
    for array in (one for one in parameters if one.is_array):
        name, extent = array.name, extents.get(array.name, Extent())
        shapes[name] = least = _spelled(extent.terms, names)
        sizes |= {names[unknown]: size for term in extent.terms for unknown in term}
        if extent.is_indirect or not extent.terms:
            shapes[name] = f"{name}_size"
            while shapes[name] in taken:
                shapes[name] += "_"
            taken.add(shapes[name])
            sizes[shapes[name]] = max(value_at(extent.terms, size), 1)
            constraints += [f"{shapes[name]} >= {least}"] * bool(extent.terms)
        is_whole = name not in read and shapes[name] in names and not extent.is_masked
        is_input = name not in written if procedure else array.is_const
        roles[name] = "in" if is_input else "out" if is_whole else "inout"
    indices = _arrays({var for var in reach.indices if var.type.is_integer}) if reach else set()
    return Usage(roles, shapes, tuple(constraints), tuple(one for one in roles if one in indices), sizes)


def _workload_size(counts: Sequence[Polynomial]) -> int:
    size = _WORKLOAD_ELEMENTS
    while size > 1 and any(value_at(count, size) > _WORKLOAD_ELEMENTS * 3 // 2 for count in counts):
        size //= 2
    return size


def _arrays(variables: set[ir.Var]) -> set[str]:
    return {var.name for var in variables if var.space == "global"}


def _spelled(terms: Polynomial, names: Sequence[str]) -> str:
    products = (
        [str(terms[term])] * (terms[term] != 1 or not term) + [names[unknown] for unknown in term]
        for term in sorted(terms, key=lambda term: (-len(term), term))
    )
    return " + ".join(" * ".join(factors) for factors in products)
