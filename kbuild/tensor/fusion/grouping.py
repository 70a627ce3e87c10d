"""Inlines what need not be stored, and puts assignments that can share a launch into one group.

A reduction is inlined where that computes it once: at each point of a group's ranges, or once for each row,
beside the code on the row's elements. Anywhere else it is stored.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion.buffers import Buffers
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.program import Assign, Tensor

# A temporary of this many loads that is read at as many places is stored, or stencils would multiply.
MANY = 3
# So is one whose copies would have more nodes than this together, or a chain would double at each step.
MAX_COPIED_NODES = 256
# And any that is longer than this, since each link of a chain copies all those before it.
MAX_INLINED_NODES = 1024


class MustStore(Exception):
    def __init__(self, tensor: Tensor, reason: str) -> None:
        self.tensor, self.reason = tensor, reason


@dataclass
class Group:
    ranges: tuple[Range, ...]
    assigns: list[Assign]
    """With all else inlined, and on the group's indices."""
    rows: frozenset[Node] | None = None
    """The outer indices, if it also has work for each element of a row."""
    inlined: dict[Tensor, None] = field(default_factory=dict)
    is_closed: bool = False

    @property
    def nodes(self) -> list[Node]:
        return [one for assign in self.assigns for one in assign.nodes]

    @property
    def reads(self) -> set[Tensor]:
        return {one.data for one in graph.find("read", *self.nodes)}


def is_axis(one: Range) -> bool:
    return one.low.is_uniform and one.high.is_uniform


class Inliner:
    def __init__(
        self,
        definitions: Mapping[Tensor, Assign],
        *,
        is_optional: Iterable[Tensor] = (),
        takes_guards: bool = False,
    ) -> None:
        """If it `takes_guards`, a reduction is inlined also where its subscripts may be out of range."""
        self.definitions, self.optional, self.takes_guards = definitions, set(is_optional), takes_guards
        self.inlined: dict[Tensor, None] = {}
        self.places: dict[Tensor, set[tuple[Node, ...]]] = {}
        self.bodies: dict[Tensor, Node] = {}

    def assign(self, assign: Assign) -> Assign:
        for one in reversed(list(self.needed(assign))):
            self.bodies[one.tensor] = self.expand(one).value
        return self.expand(assign)

    def needed(self, assign: Assign) -> Iterator[Assign]:
        wanted = {one.data for one in graph.find("read", *assign.nodes)}
        for tensor, definition in reversed(list(self.definitions.items())):
            if tensor in wanted and tensor not in self.bodies:
                wanted.update(one.data for one in graph.find("read", definition.value))
                yield definition

    def expand(self, assign: Assign) -> Assign:
        inner = (one for reduction in graph.find("reduce", *assign.nodes) for one in reduction.ranges)
        extents = {one.index: one.high for one in (*assign.ranges, *inner) if one.is_rectangular}
        return assign.map(graph.rewriter(lambda one: self.read(one, extents) if one.kind == "read" else one))

    def read(self, read: Node, extents: Mapping[Node, Node]) -> Node:
        tensor, (guard, *subscripts) = read.data, read.args
        if tensor not in self.bodies:
            return read
        body, ranges = self.bodies[tensor], self.definitions[tensor].ranges
        values = {
            one.index: graph.cast(at, one.index.type) for one, at in zip(ranges, subscripts, strict=True)
        }
        places = self.places.setdefault(tensor, set())
        places.add(tuple(at for at in subscripts if at.kind != "index"))
        reason = None
        if found := graph.find("reduce scan", body):
            is_plain = all(at.kind == "index" for at in values.values()) and len(set(subscripts)) == len(
                subscripts
            )
            along = [
                one
                for one in ranges
                if any(each.kind == "scan" and each.args[1] is one.index for each in found)
            ]
            if (
                not is_plain
                or (guard is not graph.TRUE and not self.takes_guards)
                or any(extents.get(values[one.index]) is not one.high for one in along)
            ):
                reason = "it takes a reduction, and is read at subscripts that are not its own indices"
        elif len(places) >= MANY and len(graph.find("read", body)) >= MANY:
            reason = "it takes several loads, and is read at several places"
        elif len(places) * _size(body) > (MAX_COPIED_NODES if len(places) > 1 else MAX_INLINED_NODES):
            reason = "it is too long to repeat where it is read"
        if reason and tensor in self.optional:
            return read
        if reason:
            raise MustStore(tensor, reason)
        self.inlined[tensor] = None
        outside = set(graph.walk(*subscripts, guard))
        return _guarded(graph.substitute(body, values), guard, outside, sparingly=bool(found))


def _size(value: Node) -> int:
    return sum(bool(one.free) for one in graph.walk(value))


def _guarded(value: Node, guard: Node, outside: set[Node], *, sparingly: bool) -> Node:
    """The reads within a temporary are only known to be in range where its own subscripts are.

    Where those are plain indices it can go `sparingly`: a read gets only the tests of its own indices.
    """
    if guard is graph.TRUE:
        return value
    done: dict[Node, Node] = {}
    for old in graph.walk(value, enters=lambda one: one not in outside):
        new = old if old in outside else graph.with_args(old, [done[arg] for arg in old.args])
        if new.kind == "read" and old not in outside:
            tests = (one for one in graph.conjuncts(guard) if one.free & new.free or not sparingly)
            new = graph.with_args(new, [graph.all_of([*tests, new.args[0]]), *new.args[1:]])
        done[old] = new
    return graph.select(guard, done[value], graph.const(0, value.type))


def rows_of(ranges: Sequence[Range], assigns: Sequence[Assign]) -> frozenset[Node] | None:
    """The indices of a row, if there is work both for each row and for each element. Raises `MustStore`."""
    extents = {one.index: one.high for one in ranges if is_axis(one)}
    every = frozenset(extents)
    found = graph.find("reduce scan", *(one for assign in assigns for one in assign.nodes))
    scans = [one for one in found if one.kind == "scan"]
    rows = every - {scans[0].args[1]} if scans and scans[0].args[1] in every else None
    spanning = (one for one in found if one.kind == "reduce" and one.free < every)
    by_row = next((one for one in spanning if _spans_row(one, extents, assigns)), None)
    if rows is None and by_row:
        rows = by_row.free
    if any(not is_axis(one) for assign in assigns for one in assign.ranges):
        rows = None
    within = {inner for one in found for inner in graph.find("reduce scan", *one.args)}
    for one in found:
        if one.kind == "scan":
            is_alike = (one.args[1], one.data.is_reversed) == (scans[0].args[1], scans[0].data.is_reversed)
            is_placed = rows is not None and one.free == every and is_alike and one not in within
        elif one.free <= every:
            is_placed = (
                one.free == every if rows is None else one.free == rows and _spans_row(one, extents, assigns)
            )
        else:
            around = (
                other
                for other in found
                if not one.free.isdisjoint(other.args[2::3]) and other.kind == "reduce"
            )
            is_placed = all(one.free >= other.free.union(other.args[2::3]) for other in around)
        if is_placed or not one.data.origin:
            continue
        # What is stored already can only be helped by storing what stands in its way.
        is_stored = len(assigns) == 1 and one.data.origin is assigns[0].tensor
        culprit = by_row if is_stored else one
        if culprit and culprit.data.origin and not (is_stored and (culprit is one or scans)):
            raise MustStore(culprit.data.origin, "where it is used, it would be computed many times over")
    return rows


def _spans_row(reduction: Node, extents: Mapping[Node, Node], assigns: Sequence[Assign]) -> bool:
    """Whether it runs over as much as the other indices do, and they are the ones along memory."""
    others = [extent for index, extent in extents.items() if index not in reduction.free]
    type = reduction.ranges[0].index.type
    is_as_long = polynomial.are_equal(polynomial.volume(reduction.ranges), graph.product(others, type))
    lasts = (one.subscripts[-1] for one in assigns if one.subscripts and set(one.indices) != reduction.free)
    is_along = bool(graph.find("scan", *(one.value for one in assigns))) or not any(
        last.free & reduction.free for last in lasts
    )
    return is_as_long and is_along and all(one.is_rectangular for one in reduction.ranges)


def group(
    buffers: Buffers, stored: Iterable[Tensor], copies: Iterable[Tensor], leaders: Mapping[Tensor, Tensor]
) -> list[Group]:
    """Raises `MustStore`, after which the caller tries again with that tensor stored.

    `copies` keep what is about to be overwritten, so they are never inlined. Tensors that have one of the
    `leaders` are a group, which no other joins.
    """
    stored = {*stored, *buffers.homes, *leaders}
    totals = {assign.tensor: assign for assign in buffers.assigns if assign.previous is None}
    for copy in copies:
        totals.pop(copy, None)
    inlinable = {tensor: assign for tensor, assign in totals.items() if tensor not in stored}
    groups: list[Group] = []
    for assign in (one for one in buffers.assigns if one.tensor in stored):
        if leaders.get(assign.tensor, assign.tensor) is not assign.tensor:
            groups[-1].assigns.append(assign)
            continue
        inliner = Inliner(inlinable)
        alone = Group(assign.ranges, [inliner.assign(assign)], inlined=inliner.inlined)
        if assign.tensor in leaders:
            rows_of(alone.ranges, alone.assigns)
            groups.append(replace(alone, is_closed=True))
            continue
        for position in reversed(range(len(groups))):
            earlier = groups[position]
            own = {one.tensor for one in earlier.assigns} & totals.keys()
            inliner = Inliner(
                {key: one for key, one in totals.items() if key in inlinable or key in own}, is_optional=own
            )
            if merged := _merged(
                earlier, inliner.assign(assign) if own & alone.reads else alone.assigns[0], buffers
            ):
                groups[position] = replace(merged, inlined=earlier.inlined | alone.inlined)
                break
            if _must_follow(alone, earlier, buffers):
                groups.append(replace(alone, rows=rows_of(alone.ranges, alone.assigns)))
                break
        else:
            groups.append(replace(alone, rows=rows_of(alone.ranges, alone.assigns)))
    for tensor in _repeated(groups):
        raise MustStore(tensor, "it takes a reduction, and is used in several places")
    return _without_unread(groups, buffers)


def _without_unread(groups: list[Group], buffers: Buffers) -> list[Group]:
    """A stored tensor whose readers all joined its group needs no memory after all."""
    needed = {*buffers.homes, *(tensor for one in groups for tensor in one.reads)}
    for each in groups:
        spanned = {one.indices for one in each.assigns if one.tensor in needed}
        unread = {one.tensor for one in each.assigns if one.tensor not in needed and one.indices in spanned}
        each.assigns = [one for one in each.assigns if one.tensor not in unread]
        each.inlined |= dict.fromkeys(sorted(unread, key=lambda one: one.name))
    return groups


def _must_follow(later: Group, earlier: Group, buffers: Buffers) -> bool:
    def homes(tensors: Iterable[Tensor]) -> set[Tensor]:
        return {buffers.homes.get(tensor, tensor) for tensor in tensors}

    return not homes(one.tensor for one in earlier.assigns).isdisjoint(
        homes([*later.reads, later.assigns[0].tensor])
    )


def _merged(earlier: Group, assign: Assign, buffers: Buffers) -> Group | None:
    assigns = [*earlier.assigns, assign]
    if earlier.is_closed or not all(is_axis(one) for each in assigns for one in each.ranges):
        return None
    reads, home = Group((), [assign]).reads, buffers.homes.get(assign.tensor)
    for other in earlier.assigns:
        shares_memory = home is not None and buffers.homes.get(other.tensor) is home
        is_apart = buffers.disjoint.get(other.tensor, other.tensor) is buffers.disjoint.get(assign.tensor)
        if buffers.homes.get(other.tensor, other.tensor) in reads or (shares_memory and not is_apart):
            return None
        reads |= earlier.reads if shares_memory else set()
    # The outputs of one `elementwise` body have the same ranges, and any of them may be an input's memory.
    if reads.isdisjoint(earlier.reads) and assign.ranges != earlier.ranges:
        return None
    unused, names, ranges = list(earlier.ranges), {}, list(earlier.ranges)
    for one in assign.ranges:
        twin = next((other for other in unused if other[1:] == one[1:]), None)
        if twin:
            unused.remove(twin)
        else:
            twin = Range(graph.index(one.index.data.name, one.index.type), one.low, one.high)
            ranges.append(twin)
        names[one.index] = twin.index
    assigns[-1] = assign = assign.map(lambda one: graph.substitute(one, names))
    if unused and len(ranges) > len(earlier.ranges):
        return None
    ordered = assign.ranges if len(ranges) > len(earlier.ranges) else earlier.ranges
    try:
        rows = rows_of(ordered, assigns)
    except MustStore:
        return None
    whole = [one for one in assigns if frozenset(one.indices) != rows]
    if any(one.indices != whole[0].indices or len(one.ranges) < len(ordered) for one in whole):
        return None
    merged = Group(ordered, assigns, rows)
    return merged if {*_repeated([merged])} <= {*_repeated([earlier])} else None


def _repeated(groups: Sequence[Group]) -> Iterator[Tensor]:
    seen: set[Tensor] = set()
    for one in (one for each in groups for one in graph.find("reduce scan", *each.nodes)):
        if one.data.origin in seen:
            yield one.data.origin
        seen.update(filter(None, [one.data.origin]))


def overwritten_too_soon(groups: Sequence[Group], buffers: Buffers, before: Tensor, after: Tensor) -> bool:
    """Whether an `inout` array's first version may be read where a later one already lies."""
    is_written = False
    for each in groups:
        own = [one for one in each.assigns if buffers.homes.get(one.tensor) is after]
        if before in each.reads and (is_written or (own and not _reads_own_elements(each, own, before))):
            return True
        is_written |= bool(own)
    return False


def _reads_own_elements(each: Group, own: Sequence[Assign], tensor: Tensor) -> bool:
    """Each point reads what only it writes, or a reduction reads the row that is written after it."""
    if not all(one.is_injective for one in own):
        return False
    written = {one.subscripts for one in own}
    rows = each.rows or frozenset()
    outside = set(graph.walk(*each.nodes, enters=lambda one: one.kind != "reduce" or not one.free <= rows))
    for read in graph.find("read", *each.nodes):
        if read.data is tensor and read.args[1:] not in written:
            pairs = [pair for one in own for pair in zip(one.subscripts, read.args[1:], strict=True)]
            is_same_row = all(a is b for a, b in pairs if a in rows) and rows <= {a for a, _ in pairs}
            if read in outside or each.rows is None or not is_same_row:
                return False
    return True
