"""What an entry point uses. A figure that its backend cannot know is None, never 0 or a guess."""

from dataclasses import field

from kbuild.core.records import frozen


@frozen
class Allocation:
    name: str
    element_type: str | None
    count: int | None
    bytes: int


@frozen
class SharedMemory:
    total_bytes: int | None = None
    allocations: tuple[Allocation, ...] = ()


@frozen
class FunctionInfo:
    name: str
    local_memory_bytes: int | None = None
    max_call_depth: int | None = None
    """0 for a function that calls none; None where recursion leaves it unbounded."""
    recursive: bool = False


@frozen
class ConstantVariable:
    """A variable in constant memory."""

    name: str
    symbol: str
    bytes: int
    is_read: bool | None = None
    """By this entry point."""
    has_initializer: bool | None = None


@frozen
class Info:
    registers: int | None = None
    spill_bytes: int | None = None
    occupancy: float | None = None
    occupancy_limiter: str | None = None
    min_group_size: int | None = None
    """The group size that gives the best occupancy."""
    min_grid_size: int | None = None
    """The fewest groups of that size that fill the device. Only a device can say."""
    binary_bytes: int | None = None
    """The size of this entry point's code."""
    shared_memory: SharedMemory = field(default_factory=SharedMemory)
    functions: tuple[FunctionInfo, ...] = ()
    constants: tuple[ConstantVariable, ...] = ()

    @property
    def shared_bytes(self) -> int | None:
        return self.shared_memory.total_bytes

    @property
    def local_memory_bytes(self) -> int | None:
        return self.functions[0].local_memory_bytes if self.functions else None
