"""Matrix units, and the operations on tiles that a `TileOp` may name.

A backend prints an operation as a call of the macro of that name in its tiles.j2. The macro is given the
operation's form, and the function that it makes is given the places' addresses and then the arguments.
"""

from enum import IntEnum
from typing import NamedTuple

from kbuild.core.dtypes import DType

LINE_BYTES = 128
"""A swizzled tile is cut into panels this wide. In line `n` of one, piece `p` lies at `p ^ n % 8`."""
PIECE_BYTES = 16
SWIZZLE_PERIOD = LINE_BYTES // PIECE_BYTES
MAP_BYTES = 128

OPERATIONS = {
    # Each with how many of its first places it writes, and what it does.
    "multiply": (1, "a subgroup adds the product of two fragments to a third"),
    "multiply_shared": (1, "a warpgroup starts the same, from swizzled tiles or a left fragment"),
    "multiply_block": (1, "a CPU does the same with blocks of arrays"),
    "begin_multiplies": (0, "goes before `multiply_shared`, once its registers have been written"),
    "commit_multiplies": (0, "closes a batch of them"),
    "wait_multiplies": (0, "until at most so many batches are under way"),
    "pin": (1, "no use of these registers moves past it"),
    "load_fragments": (1, "a subgroup loads four squares of 8 x 8, of which each thread names one line"),
    "copy": (1, "starts to copy a piece to shared memory, or zeros if the condition fails"),
    "commit_copies": (0, "closes a batch of them"),
    "wait_copies": (0, "until at most so many batches are under way"),
    "publish": (0, "lets warpgroups' multiplies and bulk stores see this thread's stores to shared memory"),
    "map_input": (2, "a subgroup describes an array by lines, for bulk copies, by way of shared memory"),
    "map_output": (3, "the same, of an array that they will write"),
    "acquire_map": (0, "goes before a thread's first use of a map"),
    "bulk_load": (2, "starts to copy a box to a swizzled tile, with zeros outside the array"),
    "bulk_store": (0, "starts to copy a swizzled tile to a box, as far as that is within the array"),
    "wait_bulk_stores": (0, "until all but so many have read their tiles"),
    "start_gate": (1, "a gate in shared memory, which flips its phase after so many arrivals"),
    "arrive": (1, "at the gate of one group of the cluster"),
    "expect": (1, "arrives, and keeps the gate from flipping until so many bytes have come"),
    "pass_gate": (0, "waits until the phase is not the given one"),
    "subgroup_barrier": (0, "for the threads of a subgroup"),
    "cluster_barrier": (0, "for the threads of all groups of a cluster, whose size it states"),
    "set_registers": (0, "a warpgroup gives up or takes registers"),
    "expect_groups": (0, "tells the compiler to leave registers for so many groups on a multiprocessor"),
}


class Level(IntEnum):
    """Who multiplies together."""

    THREAD = 0
    SUBGROUP = 1
    WARPGROUP = 2


class Layout(NamedTuple):
    """Where a thread's elements of a fragment lie: the step that each bit of two numbers makes.

    A step is across and along: by rows and columns in a result, and by rows or columns and depth otherwise.
    """

    thread_bits: tuple[tuple[int, int], ...]
    element_bits: tuple[tuple[int, int], ...]

    @property
    def elements(self) -> list[tuple[int, int]]:
        found = [(0, 0)]
        for across, along in self.element_bits:
            found += [(a + across, b + along) for a, b in found]
        return found


class MatrixUnit(NamedTuple):
    """An instruction that adds products to f32 sums."""

    level: Level
    type: DType
    rows: int
    columns: int
    """A warpgroup's takes any multiple of them at once."""
    depth: int
    result: Layout
    left: Layout
    right: Layout
    transposes: bool = True
    """Whether it takes tiles whose lines run across the depth."""
    loads_fragments: bool = False
    error: float = 0.0
    """What it may lose of each product, beyond f32's rounding."""

    @property
    def threads(self) -> int:
        return 1 << len(self.result.thread_bits)
