"""A stage's contraction, in whichever form it has."""

from dataclasses import replace
from functools import lru_cache

from kbuild import ir
from kbuild.tensor.contractions import products, softmax
from kbuild.tensor.contractions.forms import Contraction
from kbuild.tensor.fusion.stages import Stage


@lru_cache(maxsize=64)
def contraction_of(stage: Stage, wide: ir.Type, *, joins_heads: bool = False) -> Contraction | None:
    """`wide` is the type of a body's own indices. If it `joins_heads`, those that share keys are rows."""
    if not stage.outer:
        return None
    type = stage.outer[0].index.type
    found = products.find(stage.outer, stage.stores, type, wide)
    found = found or softmax.find(stage.outer, stage.stores, type, wide)
    if joins_heads and found and found.softmax:
        split = softmax.with_heads_as_rows(stage.outer, stage.stores, found)
        if split and (joined := softmax.find(split[0], split[1], type, wide)):
            return replace(joined, at_most=split[2])
    return found
