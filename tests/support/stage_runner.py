"""Runs the stages that fusion makes, a point at a time, and fails on a stray access or a race."""

import itertools
import math

import numpy as np

from kbuild.ir import fold
from support import formulas, plain_loops

MATHS = {
    "isnan": math.isnan,
    "isinf": math.isinf,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def run(plan, arrays, values):
    """The arrays after the stages."""
    memory = {name: array.reshape(-1).copy() for name, array in arrays.items()}
    for scratch in plan.scratch:
        count = _Stage(memory, values).value(scratch.count, {}, None)
        memory[scratch.name] = formulas.poisoned([count], scratch.type.numpy())
    with np.errstate(all="ignore"):
        for stage in plan.stages:
            _Stage(memory, values).run(stage)
    return {name: memory[name].reshape(array.shape) for name, array in arrays.items()}


class _Stage:
    """A row's reductions come first, then its elements in any order, and last its own stores."""

    def __init__(self, memory, values):
        self.memory, self.values = memory, values
        self.readers, self.known, self.row_wide, self.inner = {}, {}, set(), ()

    def points(self, ranges, at, who):
        if not ranges:
            yield at
            return
        index, low, high = ranges[0]
        for step in range(self.value(low, at, who), self.value(high, at, who)):
            yield from self.points(ranges[1:], at | {index: step}, who)

    def run(self, stage):
        writes, self.row_wide, self.inner = [], set(stage.reductions), stage.inner
        for number, row in enumerate(self.points(stage.outer, {}, None)):
            for store in stage.stores:
                ranges = (*(() if store.is_per_row else stage.inner), *store.loops)
                for element, at in enumerate(self.points(ranges, row, (number, "any"))):
                    who = number, element if ranges else "last"
                    value, offset, holds = (self.value(one, at, who) for one in store.nodes[:3])
                    if holds:
                        assert 0 <= offset < self.memory[store.buffer].size, (
                            f"it writes {store.buffer}[{offset}]"
                        )
                        writes.append((store, offset, value, who))
        stored = {}
        for store, offset, value, who in writes:
            place, array = (store.buffer, offset), self.memory[store.buffer]
            for row, element in self.readers.get(place, ()):
                assert row == who[0] and (element in (who[1], "first") or who[1] == "last"), (
                    f"a race on {place}"
                )
            if store.op == "=" or not store.is_atomic:
                assert stored.setdefault(place, repr(value)) == repr(value), f"two values for {place}"
            if store.op != "=":
                value = fold.binary(store.op, array[offset].item(), value, store.value.type)
            array[offset] = np.array(value).astype(array.dtype)

    def value(self, one, at, who):
        if one in self.row_wide:
            who = who[0], "first"
        key = one, who if one.reads_memory else None, *map(at.get, one.free)
        if key not in self.known:
            self.known[key] = self.converted(self.worked_out(one, at, who), one.type)
        return self.known[key]

    def converted(self, value, type):
        if type.is_narrow_float:
            return float(np.float32(value).astype(type.numpy()))
        return fold.convert(value, type)

    def worked_out(self, one, at, who):
        if one.kind in ("reduce", "scan"):
            return self.folded(one, at, who)
        args = [self.value(arg, at, who) for arg in one.args]
        match one.kind:
            case "const":
                return one.data
            case "size" | "scalar":
                return self.values[one.data]
            case "index":
                return at[one]
            case "cast":
                return args[0]
            case "select":
                return args[1] if args[0] else args[2]
            case "unary":
                return {"-": lambda x: -x, "!": lambda x: not x, "~": lambda x: ~x}[one.data](*args)
            case "binary":
                return fold.binary(one.data, *args, one.args[0].type)
            case "call":
                return MATHS[one.data](*args) if one.data in MATHS else fold.call(one.data, args)
        if not args[0]:
            return 0
        assert 0 <= args[1] < self.memory[one.data].size, f"it reads {one.data}[{args[1]}]"
        self.readers.setdefault((one.data, args[1]), set()).add(who)
        return self.memory[one.data][args[1]].item()

    def folded(self, one, at, who):
        how, term = one.data, one.args[0]
        if one.kind == "reduce":
            points = list(self.points(one.ranges, at, who))
            terms = [(own[one.args[2]], self.value(term, own, who)) for own in points]
            pairs = list(itertools.compress(terms, [self.value(one.args[1], own, who) for own in points]))
        else:
            along, length = one.args[1], self.value(self.inner[0].high, at, who)
            steps = range(at[along], length) if how.is_reversed else range(at[along], -1, -1)
            pairs = [(0, self.value(term, at | {along: step}, (who[0], step))) for step in steps]
            pairs = pairs[how.is_exclusive :]
        if not pairs and how.op in ("max", "min") and not term.type.is_float:
            return term.type.limits[how.op == "min"]
        return plain_loops.fold(how.op, term.type.is_float, pairs)
