"""Whether the calls that `vmap` makes of a kernel can be one call, with the batch as more leading axes."""

from collections.abc import Collection

from kbuild.core.signature import Argument, Signature


def joined_arrays(signature: Signature, batched: Collection[str], given: Collection[str]) -> list[Argument]:
    """The arrays that get the batch's axis. None do, if each member needs a call of its own."""
    size = signature.batch_size
    own = [arg for arg in signature.arrays if size and arg.shape[:1] == (size,)]
    return own if {arg.name for arg in own}.issuperset(batched) and size not in given else []


def take_more_axes(arrays: Collection[Argument]) -> bool:
    """If not, the batch has to be made one with their first axis."""
    return all(arg.leading_axes != "none" for arg in arrays) or all(len(arg.shape) == 1 for arg in arrays)
