"""What `compute` means, one element at a time, for the Python that `support.program_generator` writes."""

import math
import operator

import numpy as np

from kbuild.core.dtypes import DTYPES
from support.program_generator import SCALARS

UPDATES = {
    "=": lambda old, new: new,
    "+=": operator.add,
    "-=": operator.sub,
    "*=": operator.mul,
    "&=": operator.and_,
    "|=": operator.or_,
    "^=": operator.xor,
}


def threefry(key, counter, rounds=13):
    """Threefry-2x32 of two pairs of words, from Salmon and others, "Parallel random numbers" (2011)."""
    mask, schedule = 2**32 - 1, [*key, 0x1BD11BDA ^ key[0] ^ key[1]]
    x0, x1 = (counter[0] + key[0]) & mask, (counter[1] + key[1]) & mask
    for number in range(rounds):
        turn = (13, 15, 26, 6, 17, 29, 16, 24)[number % 8]
        x0 = (x0 + x1) & mask
        x1 = ((x1 << turn | x1 >> 32 - turn) & mask) ^ x0
        if number % 4 == 3:
            injection = number // 4 + 1
            x0 = (x0 + schedule[injection % 3]) & mask
            x1 = (x1 + schedule[(injection + 1) % 3] + injection) & mask
    return x0, x1


def random(seed, counter):
    key, counter = (divmod(value % 2**64, 2**32)[::-1] for value in (seed, counter))
    return (threefry(key, counter)[0] >> 8) / 2**24


class Elements:
    def __init__(self, values, dtype):
        self.values, self.dtype = values, DTYPES[dtype]

    def holds(self, subscripts):
        return all(0 <= at < extent for at, extent in zip(subscripts, self.values.shape, strict=True))

    def at(self, *subscripts):
        value = self.values[tuple(map(int, subscripts))] if self.holds(subscripts) else 0
        return float(value) if self.dtype.is_float else int(value)

    def assign(self, op, points):
        """An element is rounded once, however many points update it."""
        changed = {}
        for subscripts, value in points:
            if self.holds(place := tuple(map(int, subscripts))):
                changed[place] = UPDATES[op](changed.get(place, self.at(*place)), value)
        for place, value in changed.items():
            self.values[place] = value if self.dtype.is_float else self.dtype.convert(value)


def fold(op, is_float, pairs):
    terms = [term for _, term in pairs]
    if op in ("sum", "prod", "any", "all"):
        return {"sum": sum, "prod": math.prod, "any": any, "all": all}[op](terms)
    best, is_max = (max if op.endswith("max") else min), op.endswith("max")
    if not pairs:
        limit = math.inf if is_float else 2**31 - 1
        return -1 if op.startswith("arg") else -limit if is_max else limit
    nans = [pair for pair in pairs if math.isnan(pair[1])]
    return (nans[0] if nans else best(pairs, key=operator.itemgetter(1)))[not op.startswith("arg")]


def ravel(pairs):
    return int(np.ravel_multi_index(*zip(*pairs, strict=True)))


def quotient(a, b):
    return b and abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def least(a, b):
    return b if math.isnan(a) or b < a else a


def greatest(a, b):
    return b if math.isnan(a) or b > a else a


FUNCTIONS = {
    "fold": fold,
    "ravel": ravel,
    "quotient": quotient,
    "remainder": lambda a, b: b and a - quotient(a, b) * b,
    "divided": lambda a, b: float(np.float64(a) / b),
    "min": least,
    "max": greatest,
    "clamp": lambda x, low, high: least(greatest(x, low), high),
    "fabs": math.fabs,
    "sqrt": math.sqrt,
    "exp": lambda x: float(np.exp(x)),
    "sigmoid": lambda x: float(1 / (1 + np.exp(-float(x)))),
    "random": random,
    "INFINITY": math.inf,
}


def run(generated, sizes, inputs):
    """The outputs."""
    arrays = {}
    for name, array in generated.arrays.items():
        held_as = float if array.dtype == "f32" else DTYPES[array.dtype].numpy()
        shape = [eval(extent, {}, sizes) for extent in array.shape]
        first = inputs[name] if name in inputs else np.full(shape, array.fill or 0)
        arrays[name] = Elements(first.astype(held_as), array.dtype)
    scalars = {name: value for name, (_, value) in SCALARS.items()}
    with np.errstate(all="ignore"):
        exec("\n".join(generated.python), FUNCTIONS | sizes | scalars | arrays)
    return {one.name: arrays[one.name].values for one in generated.arguments if one.role != "in"}
