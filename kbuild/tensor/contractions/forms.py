"""A contraction: sums of products over one depth, whose sides vary by row and by column."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kbuild import ir
from kbuild.core.records import frozen
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node, Range


@frozen
class Axis:
    """Ranges from 0, taken as one. There may be none."""

    ranges: tuple[Range, ...]
    index: Node
    """The row-major position. A value may use it as well as the ranges' own indices."""
    extent: Node | None
    """None where data or the batch decides how far it goes."""
    lows: tuple[Node, ...] = ()
    highs: tuple[Node, ...] = ()
    """Of a depth that is not simply all of its extent: it runs from the greatest low to the least high."""

    @classmethod
    def of(cls, ranges: Sequence[Range], type: ir.Type) -> "Axis":
        index = ranges[0].index if len(ranges) == 1 else graph.index("position", type)
        return cls(tuple(ranges), index, polynomial.volume(ranges, type))

    @property
    def is_whole(self) -> bool:
        return not self.highs

    @property
    def length(self) -> Node:
        assert self.extent is not None
        return self.extent

    @property
    def indices(self) -> frozenset[Node]:
        return frozenset([self.index, *(one.index for one in self.ranges)])


@frozen
class Operand:
    value: Node
    across: Axis
    depth: Axis
    is_padded: bool = False
    """Whether its lines in memory go on with zeros, to the end of a whole vector."""


@frozen
class Product:
    result: Node
    """An index node, which stands for the sum in what follows."""
    left: Operand
    right: Operand


@frozen
class Total:
    """A sum along a softmax's row."""

    result: Node
    factor: Node
    is_rescaled: bool
    """Whether its terms are also times `exp(a - m)`."""


@frozen
class Softmax:
    """What makes the left side of a contraction's one product, a tile at a time."""

    scores: tuple[Product, ...]
    greatest: Node | None
    """It stands for `m`."""
    exponent: Node | None
    """`a`, in terms of the scores."""
    totals: tuple[Total, ...]
    is_rescaled: bool
    """As a total's, of the product. Its left side is then the factor."""
    mask: Node
    """What a term must meet besides the depth's ends."""


@frozen
class Contraction:
    batch: tuple[Range, ...]
    rows: Axis
    columns: Axis
    depth: Axis
    products: tuple[Product, ...]
    stores: tuple[Store, ...]
    softmax: Softmax | None = None
    at_most: tuple[tuple[Node, int], ...] = ()
    """What it asks of the sizes."""
    masks_by_zeros: bool = False
    """Whether a term that is left out may still meet an infinity or a NaN, or the other way round."""

    @property
    def type(self) -> ir.Type:
        return self.products[0].result.type

    @property
    def operands(self) -> list[Operand]:
        """Those that come from memory."""
        products = self.softmax.scores if self.softmax else self.products
        sides = [side for one in products for side in (one.left, one.right)]
        return list(dict.fromkeys([*sides, self.products[0].right]))

    def with_operands(self, change: Callable[[Operand], Operand]) -> "Contraction":
        new = {one: change(one) for one in self.operands}

        def changed(products: Sequence[Product]) -> tuple[Product, ...]:
            return tuple(Product(one.result, new.get(one.left, one.left), new[one.right]) for one in products)

        softmax = self.softmax and replace(self.softmax, scores=changed(self.softmax.scores))
        return replace(self, products=changed(self.products), softmax=softmax)
