"""Whether the places along a program's first axis are separate problems, so that batches may be joined."""

from kbuild.tensor import graph
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign, Program, Tensor


def batch_size(program: Program) -> str:
    """The size of that axis, or nothing."""
    firsts = {one.shape[:1] for one in program.outputs.values()}
    if len(firsts) > 1 or not (first := firsts.pop()) or (size := first[0]).kind != "size":
        return ""
    arrays = (*program.inputs.values(), *program.outputs.values())
    is_first = all(one.shape[:1] == first or _lacks(one, size) for one in arrays) and all(
        size not in graph.walk(*one.shape[1:]) for one in arrays
    )
    return size.data if is_first and all(_is_apart(one, size) for one in program.live) else ""


def _lacks(tensor: Tensor, size: Node) -> bool:
    return size not in graph.walk(*tensor.shape)


def _is_apart(assign: Assign, size: Node) -> bool:
    """Whether an index along the axis only ever selects along it, and nothing else knows its length."""
    row = next((one for one in assign.ranges if one.is_rectangular and one.high is size), None)

    def others(tensor: Tensor, subscripts: tuple[Node, ...]) -> list[Node]:
        """With each extent, so that any other use of the size shows."""
        pairs = zip(subscripts, tensor.shape, strict=True)
        return [part for pair in pairs if not (row and pair == (row.index, size)) for part in pair]

    def without_row(one: Node) -> Node:
        return (
            graph.node("call", one.type, others(one.data, one.args[1:]), "read")
            if one.kind == "read"
            else one
        )

    ends = (end for one in assign.ranges if one is not row for end in one[1:])
    values = map(
        graph.rewriter(without_row),
        (assign.value, assign.condition, *ends, *others(assign.tensor, assign.subscripts)),
    )
    used = set(graph.walk(*values))
    return size not in used and not (row and (row.index in used or row.index not in assign.subscripts))
