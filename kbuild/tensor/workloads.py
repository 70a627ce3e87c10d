"""Sizes to time a program at where its spec names none: one of each kind that changes the winner."""

import math
from collections.abc import Iterable, Sequence

from kbuild import ir
from kbuild.core.evaluate import evaluate
from kbuild.core.expr import ExprError
from kbuild.tensor import factoring, graph, polynomial
from kbuild.tensor.contractions.reading import contraction_of
from kbuild.tensor.fusion.reductions import find_scans
from kbuild.tensor.fusion.stages import Stage
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Program
from kbuild.tensor.volumes import Volumes

Sizes = dict[str, int]

# Elements in the largest array: past the caches, and quick to check.
ELEMENTS = {"cpu": 2**19, "gpu": 2**24}
# A CPU's are for two cores, and grow with the cores up to these. Else waking them would decide the winner.
MOST_CORES = 16
# With more indices than one array has, as in a matrix product, the work outgrows the arrays.
POINTS = {"cpu": 2**23, "gpu": 2**28}
# Where the time of the launch itself decides.
FEW_ELEMENTS = 2**12
# Rows that a few threads, a subgroup, a group or the largest group can keep; odd ones that none can; few.
ROW_LENGTHS = {"cpu": (2**11, 2**18), "gpu": (2**7, 2**10, 2**12, 2**14, 2**16 + 1, 2**21)}
COLUMN_COUNTS = {"cpu": (2**10,), "gpu": (2**6, 2**12, 2**19)}
TERMS_IN_A_SPARSE_ROW = {"cpu": (16,), "gpu": (4, 16, 128)}
WINDOW = 3
# The elements of a scatter's target, where its updates wait for each other.
FEW_TARGETS = 2**8
# A product's columns, depth, rows and batch: large, middling, with few rows, and with one.
PRODUCT_SHAPES = {
    "gpu": ((4096, 2048, 8192, 2), (1024, 512, 2048, 2), (4096, 8192, 16, 2), (8192, 4096, 2, 2)),
    "cpu": ((512, 256, 1024, 2), (1024, 512, 2, 2)),
}
# Around a softmax, the scores' depth comes first.
CHAIN_SHAPES = {
    "gpu": ((64, 64, 2048, 1024, 32), (128, 128, 2048, 1024, 32), (128, 128, 4096, 2, 256)),
    "cpu": ((64, 64, 512, 256, 4), (64, 64, 1024, 2, 8)),
}
OTHER_DEPTH = {"cpu": 128, "gpu": 1024}
CONTRACTION_POINTS = {"cpu": 2**27, "gpu": 2**36}


def _sizes(*roots: Node) -> list[str]:
    return [one.data for one in graph.find("size", *roots)]


def default_sizes(program: Program, main: Stage, names: Sequence[str], kind: str, cores: int) -> list[Sizes]:
    """`kind` is that of the device, and `cores` are a CPU's."""
    scale = 1 << (min(max(cores, 2), MOST_CORES) // 2).bit_length() - 1 if kind == "cpu" else 1
    if main.is_contraction and (found := _for_contraction(program, main, names, kind)):
        return found
    chooser = _Chooser(program, names, kind, scale)
    outer = _sizes(*(one.high for one in main.outer))
    ranges = (*main.inner, *(each for one in main.reductions for each in one.ranges if each.is_rectangular))
    inner = [name for name in _sizes(*(one.high for one in ranges)) if name not in outer]
    if chooser.ragged:
        found = [chooser.sparse(terms) for terms in TERMS_IN_A_SPARSE_ROW[kind]]
    elif main.kind in ("row", "scan") and inner and outer:
        row = polynomial.volume(main.inner or max((one.ranges for one in main.reductions), key=len))
        # A row of `128 * blocks` is long where its size is small.
        factor = max(polynomial.of(row).values(), default=1)
        found = [chooser.choose(inner, max(2, length // factor)) for length in ROW_LENGTHS[kind]]
    elif (
        main.kind == "column"
        and inner
        and outer
        and len(names) == len({*inner, *outer})
        and chooser.is_linear
    ):
        found = [chooser.choose(outer, count) for count in COLUMN_COUNTS[kind]]
    else:
        found = [chooser.choose([], 1, FEW_ELEMENTS)] * (kind == "gpu") + [chooser.choose([], 1)]
    targets = _sizes(*filter(None, (store.length for store in main.stores)))
    if targets and set(targets).isdisjoint(outer):
        found.append(chooser.choose(targets, FEW_TARGETS))
    return list({tuple(one.values()): one for one in found}.values())


def _for_contraction(program: Program, main: Stage, names: Sequence[str], kind: str) -> list[Sizes]:
    """Each axis gets about a wanted length, and whatever else is a size stays small."""
    own = contraction_of(main, program.index_type)
    assert own is not None
    chooser, is_gpu = _Chooser(program, names, kind), kind == "gpu"
    chooser.points = CONTRACTION_POINTS[kind]
    # Data may decide how many keys there are, within the range of the scores.
    keys = own.depth.extent or graph.product([one.high for one in own.depth.ranges], ir.I32)
    batch = polynomial.volume(own.batch, own.rows.length.type)
    shapes = CHAIN_SHAPES[kind] if own.softmax else PRODUCT_SHAPES[kind]
    axes = [own.columns.length, keys, own.rows.length, batch]
    if own.softmax:
        axes.insert(0, own.softmax.scores[0].left.depth.length)
    wanted = [_sizes(one) for one in axes]
    guards = (one for side in own.operands for load in graph.find("load", side.value) for one in load.args)
    wanted[-3] = wanted[-3] or [name for name in _sizes(*guards) if not any(name in one for one in wanted)]
    others = (one for one in graph.find("reduce", *program.nodes) if factoring.is_product(one))
    depths = _sizes(*(own.high for one in others for own in one.ranges if own.is_rectangular))
    found, most = [], 2**28 if is_gpu else 2**22
    for shape in shapes:
        sizes, taken = {name: WINDOW if name in chooser.windows else 1 for name in names}, set[str]()
        for axis, own_names, length in zip(axes, wanted, shape[-len(axes) :], strict=True):
            free = [name for name in own_names if name not in taken]
            factor = max(polynomial.of(axis).values(), default=1) if axis.is_uniform else 1
            sizes = chooser.grown(sizes, free, max(2, length // max(1, factor)), most)
            taken.update(free)
        for name in (one for one in depths if one not in taken and one not in chooser.windows):
            sizes = chooser.grown(sizes, [name], OTHER_DEPTH[kind], most)
        found.append(sizes | {name: 2 for name in names if name not in taken and sizes[name] == 1})
    return [one for one in {tuple(one.values()): one for one in found}.values() if chooser.has_elements(one)]


class _Chooser:
    def __init__(self, program: Program, names: Sequence[str], kind: str, scale: int = 1) -> None:
        self.names, self.type = names, program.index_type
        self.elements, self.points = scale * ELEMENTS[kind], scale * POINTS[kind]
        assigns = [find_scans(one) for one in program.live]
        tensors = (*program.inputs.values(), *(one.tensor for one in assigns))
        self.counts = [graph.product(one.shape, self.type) for one in tensors]
        self.extents = [extent for one in tensors for extent in one.shape if not graph.find("scalar", extent)]
        self.along = _sizes(*(one.shape[-1] for one in tensors if one.shape[1:]))
        volumes, nodes = Volumes(assigns, self.type), [one for assign in assigns for one in assign.nodes]
        self.axes, self.volumes = volumes.axes, volumes.counts
        self.is_linear = max(map(len, volumes.scopes)) <= max(len(one.shape) for one in tensors)
        reads = graph.find("read", *nodes)
        places = [pair for read in reads for pair in zip(read.args[1:], read.data.shape, strict=True)]
        self.ragged = _sizes(
            *(extent for at, extent in places if at in self.axes and self.axes[at].high.reads_memory)
        )
        reduced = {index for one in graph.find("reduce", *nodes) for index in one.args[2::3]}
        sliding = (
            index
            for at, _ in places
            if len(at.free) > 1 and not at.reads_memory
            for index in at.free & reduced
        )
        self.windows = set(
            _sizes(*(self.axes[index].high for index in sliding if self.axes[index].high.is_uniform))
        )

    def fits(self, sizes: Sizes, elements: int) -> bool:
        def largest(values: Iterable[Node]) -> float:
            return max(evaluate(graph.spell(one), sizes) for one in values)

        try:
            return (
                max(*sizes.values(), largest(self.counts)) <= elements + elements // 8
                and largest(self.volumes) <= self.points
            )
        except ExprError:
            return False

    def grown(self, sizes: Sizes, names: Sequence[str], most: int, elements: int) -> Sizes:
        """Doubles the named sizes in turn, while all fits and their product stays within `most`."""
        growing = [name for name in names if name not in self.windows]
        while growing:
            name = growing.pop()
            larger = sizes | {name: 2 * sizes[name]}
            if math.prod(larger[one] for one in names) <= most and self.fits(larger, elements):
                sizes = larger
                growing.insert(0, name)
        return sizes

    def choose(self, first: Sequence[str], product: int, elements: int | None = None) -> Sizes:
        elements = elements or self.elements
        sizes = {name: WINDOW if name in self.windows else 1 if name in first else 2 for name in self.names}
        sizes = self.grown(sizes, first, product, elements)
        sizes = self.grown(sizes, [name for name in self.names if name not in first], 2**62, elements)
        sizes |= {name: sizes[name] + product % 2 for name in first[-1:]}
        return self.unequal(sizes, first[-1:], elements)

    def unequal(self, sizes: Sizes, fixed: Sequence[str], elements: int) -> Sizes:
        """So that a swap shows. Axes along memory decide the winner, so the others give way to them."""
        order = list(
            dict.fromkeys([*fixed, *(name for name in self.names[::-1] if name in self.along), *self.names])
        )
        giving = [name for name in order if name not in (*fixed, *self.along, *self.windows)]
        found: Sizes = {}
        for name in order:
            size = sizes[name]
            larger = (
                [size + 2] if name in self.windows else [2 * size] * (name in self.along and bool(giving))
            )
            smaller = [
                one for shift in range(size.bit_length()) for one in (size >> shift, 3 * size >> shift + 2)
            ]
            for one in (size, *larger, *smaller, *range(size, size + len(order))):
                is_last = name in giving[-1:] and one <= size
                if (
                    one
                    and one not in found.values()
                    and (not is_last or self.fits(sizes | found | {name: one}, elements))
                ):
                    found[name] = one
                    break
        found = sizes | found
        return found if self.fits(found, 2 * elements) and self.has_elements(found) else sizes

    def has_elements(self, sizes: Sizes) -> bool:
        return all(evaluate(graph.spell(one), sizes) > 0 for one in self.extents)

    def sparse(self, terms: int) -> Sizes:
        elements = self.elements
        sizes = self.grown(
            dict.fromkeys(self.names, 2),
            [one for one in self.names if one not in self.ragged],
            2**62,
            elements // terms,
        )
        return self.unequal(self.grown(sizes, self.ragged, elements, elements), self.ragged, elements)
