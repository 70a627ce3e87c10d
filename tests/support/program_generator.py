"""Writes random `compute` programs, each also as plain Python for `support.plain_loops`.

Inputs are small whole numbers, so that arithmetic is exact in any order. What `exp` or a division has made
inexact never decides a comparison, a subscript or a conversion to an integer.
"""

import math
import random
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kbuild.core.dtypes import DTYPES

FLOATS = ["f32"] * 6 + ["f16", "f16", "bf16", "bf16", "f8e4m3", "f8e5m2"]
INTEGERS = ["i32", "i32", "i32", "i64", "i8", "u8", "i16", "u16"]
MAX_INDICES = 4
MAX_POINTS = 300_000
SCALARS = {"gain": ("f32", 1.5), "shift": ("i32", 2), "seed": ("u32", 3_000_000_007)}
# Past what the largest group keeps in registers, and long enough to be split among groups.
LONG = (144, 1031, 1040, 4112, 9001, 17_008, 33_040)


class Code(NamedTuple):
    c: str
    python: str
    is_float: bool = False
    is_exact: bool = True


def same(text):
    return Code(str(text), str(text))


def form(c, python, *parts, is_float=None, is_exact=True):
    return Code(
        c.format(*(one.c for one in parts)),
        (python or c).format(*(one.python for one in parts)),
        any(one.is_float for one in parts) if is_float is None else is_float,
        is_exact and all(one.is_exact for one in parts),
    )


@dataclass
class Array:
    name: str
    role: str
    """in, out, inout or temporary."""
    dtype: str
    shape: tuple[str, ...]
    holds: str = "numbers"
    """Or subscripts, distinct subscripts, or the offsets of rows."""
    extent: str = ""
    """What those are within."""
    fill: int | None = None
    is_exact: bool = True

    @property
    def is_float(self):
        return DTYPES[self.dtype].is_float


@dataclass(eq=False)
class Index:
    name: str
    extent: str
    low: Code | None = None
    high: Code | None = None
    axes: set[str] = field(default_factory=set)
    """The extents of the axes where it stands alone."""

    @property
    def loop(self):
        low, high = self.low or same(0), self.high or same(self.extent)
        return f"for {self.name} in range({low.python}, {high.python})"

    @property
    def is_inferred(self):
        return not (self.low or self.high) and self.axes == {self.extent}

    @property
    def clause(self):
        if self.is_inferred:
            return self.name
        high = (self.high or same(self.extent)).c
        end = f"<= {high.removesuffix(' + 1')}" if high.endswith(" + 1") else f"< {high}"
        return f"{self.low.c} <= {self.name} {end}" if self.low else f"{self.name} {end}"


class Generated:
    def __init__(self, seed, *, is_short=False, floats=FLOATS):
        """A short one is mostly one launch, of each kind about as often, and so is quick to compile."""
        self.seed, self.rng = seed, random.Random(seed)
        self.sizes = ("m", "n", "p")[: self.weighted({1: 2, 2: 6, 3: 3})]
        self.arrays, self.c, self.python, self.volumes = {}, [], [], []
        self.indices_made = 0
        self.has_specials = self.chance(0.25)
        self.float = self.rng.choice(floats)
        self.add("in", self.dtype(), self.sizes)
        for _ in range(self.rng.randint(0, 2)):
            self.add(self.weighted({"in": 2, "inout": 0.2 if is_short else 1}), self.dtype(), self.shape())
        kinds = {self.temporary: 4, self.output: 2, self.update: 3, self.softmax: 1, self.halves: 0.5}
        for _ in range(0 if is_short else self.rng.randint(0, 4)):
            self.weighted(kinds)()
        shorts = {self.reduced: 4, self.normalised: 2, self.scanned: 3, self.permuted: 2, self.output: 2}
        self.weighted(
            shorts | {self.softmax: 1.5, self.halves: 0.5, self.update: 2} if is_short else {self.output: 1}
        )()
        for array in list(self.arrays.values()):
            if array.role == "inout" and not any(line.startswith(f"{array.name}[") for line in self.c):
                self.update(array)

    def chance(self, share):
        return self.rng.random() < share

    def weighted(self, weights):
        return self.rng.choices(list(weights), list(weights.values()))[0]

    def dtype(self):
        return self.weighted({self.float: 6, "f32": 1, self.rng.choice(INTEGERS): 2, "bool": 0.4})

    def extent(self):
        size = self.rng.choice(self.sizes)
        return self.weighted({size: 12, f"{size} + 1": 1, f"2 * {size}": 1, "3": 1, "1": 0.3, "40": 0.3})

    def shape(self):
        sizes = self.sizes
        others = [sizes, sizes, sizes, sizes[:-1], sizes[:-1], sizes[1:], sizes[::-1]]
        others.append(tuple(self.extent() for _ in range(self.rng.randint(0, 2))))
        return self.rng.choice(others)

    def add(self, role, dtype, shape, **fields):
        name = f"{ {'in': 'x', 'out': 'y', 'inout': 'z', 'temporary': 't'}[role] }{len(self.arrays)}"
        self.arrays[name] = Array(name, role, dtype, tuple(shape), **fields)
        return self.arrays[name]

    def index(self, extent):
        self.indices_made += 1
        return Index(f"{'ijkl'[self.indices_made % 4]}{self.indices_made // 4 or ''}", extent)

    def element(self, array, subscripts):
        c, python = (", ".join(one[at] for one in subscripts) for at in range(2))
        text = f"{array.name}[{c}]" if subscripts or array.role != "temporary" else array.name
        return Code(text, f"{array.name}.at({python})", array.is_float, array.is_exact)

    def alone(self, index, extent):
        index.axes.add(extent)
        return same(index.name)

    def gather(self, scope, extent, holds="subscripts"):
        own = self.rng.sample(scope, min(len(scope), self.weighted({1: 4, 2: 1})))
        dtype = self.rng.choice(["i32", "i32", "i64"])
        array = self.add("in", dtype, [one.extent for one in own], holds=holds, extent=extent)
        return self.element(array, [self.alone(one, one.extent) for one in own])

    def odd_subscript(self, scope, extent):
        if not scope:
            return same(self.rng.choice([0, 1, f"{extent} - 1", "shift"]))
        if self.chance(0.2) and len(self.arrays) < 7:
            return self.gather(scope, extent)
        i, j, e = same(self.rng.choice(scope).name), same(self.rng.choice(scope).name), same(f"({extent})")
        k = same(self.rng.randint(1, 4))
        forms = [
            *((text, None) for text in ("{0} + {3}", "{0} - {3}", "{2} - 1 - {0}", "{2} - {0}", "{0} * {3}")),
            *(
                (text, None)
                for text in ("{0} + {1} - 1", "{0} - {1}", "2 * {0} + 1", "{0} + shift", "{3} - 1")
            ),
            *(
                (text, None)
                for text in ("min({0} + {3}, {2} - 1)", "max({0} - {3}, 0)", "{0} ^ 1", "{0} >> 1")
            ),
            *((text, None) for text in ("{2} - 1", "min({0}, {1})", "abs({0} - {3})", "{0} * {2} + {1}")),
            ("{0} / {3}", "quotient({0}, {3})"),
            ("({0} - 2) / {3}", "quotient({0} - 2, {3})"),
            ("{0} + {2} / 2", "{0} + quotient({2}, 2)"),
            ("{0} % {3}", "remainder({0}, {3})"),
            ("({0} + {3}) % {2}", "remainder({0} + {3}, {2})"),
            ("({0} - {3}) % {2}", "remainder({0} - {3}, {2})"),
            ("{0} / {2}", "quotient({0}, {2})"),
            ("{0} < {3} ? {1} : {0} - {3}", "({1} if {0} < {3} else {0} - {3})"),
        ]
        return form(*self.rng.choice(forms), i, j, e, k)

    def read(self, scope, *, exact=False, integer=False):
        """Favours what was assigned last, and what lies along the innermost index."""
        extents = [one.extent for one in scope]
        weights = {
            array.name: (1 + 3 * (array.role != "in"))
            * (1 + 8 * (extents[-1:] <= list(array.shape) and set(extents[-1:]) <= set(array.shape)))
            * (1 + 4 * (set(array.shape) <= set(extents)))
            for array in self.arrays.values()
            if array.holds == "numbers"
            and (array.is_exact or not (exact or DTYPES[array.dtype].is_narrow_float))
            and not (integer and array.is_float)
        }
        if not weights:
            return same(self.rng.choice(scope).name if scope else "shift")
        array, unused, subscripts = self.arrays[self.weighted(weights)], list(scope), []
        for extent in array.shape:
            fitting = [one for one in unused if one.extent == extent] or scope[-1:] * self.chance(0.3)
            if fitting and self.chance(0.85):
                index = fitting[-1] if self.chance(0.8) else self.rng.choice(fitting)
                unused = [one for one in unused if one is not index]
                subscripts.append(self.alone(index, extent))
            else:
                subscripts.append(
                    self.odd_subscript(fitting[-1:] if fitting and self.chance(0.7) else scope, extent)
                )
        return self.element(array, subscripts)

    def condition(self, scope, depth=0):
        op = self.rng.choice(["<", "<=", ">", ">=", "==", "!="])
        if scope and self.chance(0.35):
            other = self.rng.choice([*(one.name for one in scope), "2", "shift", self.sizes[0]])
            return same(f"({self.rng.choice(scope).name} {op} {other})")
        if depth and self.chance(0.3):
            if len(scope) < MAX_INDICES and self.chance(0.5):
                return self.reduction(scope, depth, self.rng.choice(["any", "all"]))
            forms = [("({} && {})", "({} and {})"), ("({} || !{})", "({} or not {})")]
            return form(*self.rng.choice(forms), self.condition(scope), self.condition(scope))
        right = same(self.rng.randint(-1, 2)) if self.chance(0.6) else self.read(scope, exact=True)
        return form(f"({{}} {op} {{}})", None, self.value(scope, depth, exact=True), right, is_float=False)

    def value(self, scope, depth, *, exact=False, integer=False):
        def part(**wanted):
            return self.value(scope, depth - 1, **{"exact": exact or integer, "integer": integer, **wanted})

        weights = {"read": 3, "leaf": 0.3}
        if depth > 0:
            weights = {"read": 1, "sum": 3, "product": 1, "select": 1, "extreme": 0.7, "integer": 0.7}
            weights |= {
                "reduction": 4 * (len(scope) < MAX_INDICES),
                "inexact": 0.7 * (not exact and not integer),
            }
        match self.weighted(weights):
            case "read":
                return self.read(scope, exact=exact, integer=integer)
            case "leaf":
                counter = self.rng.choice(scope).name if scope else "5"
                floats = [Code(text, text, True) for text in ("gain", "0.5", f"random(seed, {counter})")]
                floats[-1] = floats[-1]._replace(is_exact=False)
                integers = map(same, [2, "shift", counter, self.sizes[-1]])
                return self.rng.choice([*integers, *floats[: 0 if integer else 2 if exact else 3]])
            case "sum":
                return form(f"({{}} {self.rng.choice('+-')} {{}})", None, part(), part())
            case "product":
                factor = self.read(scope, exact=exact, integer=integer)
                return form("({} * clamp({}, -2, 2))", None, part(), factor)
            case "select":
                return form(
                    "({} ? {} : {})",
                    "({1} if {0} else {2})",
                    self.condition(scope, depth - 1),
                    part(),
                    part(),
                )
            case "extreme":
                return form(f"{self.rng.choice(['min', 'max'])}({{}}, {{}})", None, part(), part())
            case "integer":
                whole = form(
                    "(int)clamp({}, -99, 99)",
                    "int(clamp({}, -99, 99))",
                    part(exact=True, integer=False),
                    is_float=False,
                )
                forms = [
                    ("({} / {})", "quotient({}, {})"),
                    ("({} % {})", "remainder({}, {})"),
                    ("({} & {})", None),
                ]
                forms += [("({} ^ ~{})", None), ("({} >> ({} & 3))", None), ("abs({} - {})", None)]
                return form(*self.rng.choice(forms), whole, self.read(scope, integer=True))
            case "inexact":
                text = self.rng.choice(["sigmoid({})", "sqrt(fabs({}) + 1)", "({} / 3.0)", "exp(-fabs({}))"])
                return form(text, None, part(exact=True), is_float=True, is_exact=False)
        ops = {"sum": 5, "max": 2, "min": 1, "prod": 0.6, "argmax": 1, "argmin": 0.6, "any": 0.3, "all": 0.3}
        return self.reduction(scope, depth, self.weighted(ops), exact=exact, integer=integer)

    def bound(self, index, scope):
        """Gives an index a range that is not its whole axis. Returns the index that a scan runs along."""
        alike = [one for one in scope if one.extent == index.extent]
        outer = self.rng.choice(alike or scope) if scope else None
        at = outer.name if outer else "shift"
        kind = self.weighted(
            {"scan": 6 * bool(alike), "triangle": 1, "window": 1, "part": 1, "data": bool(scope)}
        )
        if kind in ("scan", "triangle"):
            end = same(self.rng.choice([at, f"{at} + 1"]))
            index.low, index.high = (end, None) if self.chance(0.35) else (None, end)
        elif kind == "window":
            index.low, index.high = (
                same(f"{at} - {self.rng.randint(0, 2)}"),
                same(f"{at} + {self.rng.choice([1, 2, 30])}"),
            )
        elif kind == "part":
            index.low = self.rng.choice([None, same(1), same(-2), same("shift")])
            half = Code(f"({index.extent}) / 2", f"({index.extent}) // 2")
            index.high = self.rng.choice([half, same(f"{index.extent} - 1"), same(f"{index.extent} + 2")])
        else:
            starts = self.add(
                "in",
                "i64" if self.seed % 3 == 0 else "i32",
                [f"{outer.extent} + 1"],
                holds="offsets",
                extent=index.extent,
            )
            index.high = self.element(starts, [same(f"{at} + 1")])
            index.low = (
                self.element(starts, [self.alone(outer, starts.shape[0])]) if self.chance(0.7) else None
            )
        return outer if kind == "scan" else None

    def reduction(self, scope, depth, op, **wanted):
        missing = [size for size in self.sizes if size not in [one.extent for one in scope]]
        count = min(self.weighted({1: 4, 2: 1, len(missing) or 1: 2}), MAX_INDICES - len(scope))
        extents = (missing[-count:] if self.chance(0.8) else []) + [self.sizes[-1]] * self.chance(0.6)
        own = [self.index(extent) for extent in [*extents, *(self.extent() for _ in range(count))][:count]]
        inside = list(scope)
        for index in own:
            is_bounded = self.chance(0.25 if index.extent in missing else 0.6)
            if is_bounded and not (op.startswith("arg") and count > 1):
                along = self.bound(index, inside)
                inside = [one for one in inside if one is not along]
            inside.append(index)
        is_linear = count == 1 and not op.startswith("arg")
        self.volumes.append([one.extent for one in (inside if is_linear else [*scope, *own])])
        if op in ("any", "all"):
            term = self.condition(inside, depth - 1)
        elif op == "prod":
            term = form(
                f"({{}} ? -1 : {self.rng.choice(['1', '1.0'][: 2 - wanted['integer']])})",
                "(-1 if {} else 1)",
                self.condition(inside),
            )
            term = term._replace(is_float=term.c.endswith(".0)"))
        elif op.startswith("arg"):
            term = self.value(inside, depth - 1, exact=True)
        else:
            term = self.value(inside, depth - 1, **wanted)
        return self.closed(op, term, own, inside)

    def closed(self, op, term, own, inside):
        # The identity of an empty range depends on the type, and an integer's would overflow.
        if op in ("max", "min") and not term.is_float:
            term = form("(int){}", "{}", term)
        count = len(own)
        test = self.condition(inside) if self.chance(0.2) else None
        c = f"{op}({term.c} for {', '.join(one.clause for one in own)}{f' if {test.c}' if test else ''})"
        place = (
            own[0].name
            if count == 1 or not op.startswith("arg")
            else f"ravel([{', '.join(f'({one.name}, {one.extent})' for one in own)}])"
        )
        loops = f"{' '.join(one.loop for one in own)}{f' if {test.python}' if test else ''}"
        python = f"fold('{op}', {term.is_float}, [({place}, {term.python}) {loops}])"
        result = Code(c, python, term.is_float and not op.startswith("arg"), term.is_exact)
        is_unbounded = op in ("max", "min") and not term.is_float
        return form("clamp({}, -999, 999)", None, result) if is_unbounded else result

    def assign(self, array, scope, subscripts, value, op="=", test=None, is_new=False):
        alone = {one.c: extent for one, extent in zip(subscripts, array.shape, strict=True)}
        stated = [
            one.clause
            for one in scope
            if not (
                one.is_inferred
                or (
                    not is_new
                    and not (one.low or one.high)
                    and alone.get(one.name) == one.extent
                    and len(alone) == len(subscripts)
                )
            )
        ]
        clauses = f"{' for ' * bool(stated)}{', '.join(stated)}{f' if {test.c}' if test else ''}"
        self.c.append(f"{self.element(array, subscripts).c} {op} {value.c}{clauses};")
        loops = " ".join(one.loop for one in scope) or "for _ in [0]"
        place = ", ".join(one.python for one in subscripts)
        points = f"[([{place}], {value.python}) {loops}{f' if {test.python}' if test else ''}]"
        self.python.append(f"{array.name}.assign('{op}', {points})")
        self.volumes.append([one.extent for one in scope])
        array.is_exact &= value.is_exact

    def whole(self, role, shape, make):
        scope = [self.index(extent) for extent in shape]
        value = make(scope)
        test = self.condition(scope) if self.chance(0.1) else None
        if role == "temporary":
            dtype, fill = "f32" if value.is_float else "i64", None
        else:
            dtype = self.weighted({self.float: 3, "f32": 1}) if value.is_float else self.dtype()
            fill = 3 if dtype != "bool" and (test or self.chance(0.1)) else None
        array = self.add(role, dtype, shape, fill=fill)
        self.assign(
            array, scope, [same(one.name) for one in scope], value, test=test, is_new=role == "temporary"
        )
        return array

    def temporary(self):
        self.whole("temporary", self.shape(), lambda scope: self.value(scope, self.rng.randint(1, 2)))

    def output(self):
        self.whole("out", self.shape(), lambda scope: self.value(scope, self.rng.randint(0, 3)))

    def plain(self, scope):
        """Mostly the first input, along its own axes."""
        by_extent = {one.extent: one for one in scope}
        own = self.element(self.arrays["x0"], [self.alone(by_extent[size], size) for size in self.sizes])
        return (
            own
            if self.chance(0.5)
            else form("({} - {})", None, own, self.value(scope, self.rng.randint(0, 1), exact=True))
        )

    def folded(self, scope, own):
        ops = ["sum", "sum", "sum", "max", "min", "argmax", "argmin", "any", "all", "prod"]
        is_scan = any(one.low or one.high for one in own)
        op = self.rng.choice([one for one in ops if not (is_scan and one.startswith("arg"))])
        inside = [*(one for one in scope if one.extent != own[0].extent), *own]
        term = self.plain(inside)
        if op == "prod":
            term = form("({} > 0 ? -1 : 1)", "(-1 if {} > 0 else 1)", term, is_float=False)
        elif op in ("any", "all"):
            term = form("({} > 3)" if op == "any" else "({} > -4)", None, term, is_float=False)
        return self.closed(op, term, own, inside)

    def reduced(self):
        over = self.rng.sample(
            self.sizes, self.weighted({1: 3, len(self.sizes): 1, min(2, len(self.sizes)): 1})
        )
        kept = [size for size in self.sizes if size not in over]
        for _ in range(self.weighted({1: 2, 2: 1})):
            self.whole("out", kept, lambda scope: self.folded(scope, list(map(self.index, sorted(over)))))

    def normalised(self):
        rows = self.rng.randrange(len(self.sizes))

        def make(scope):
            value = self.plain(scope)
            for _ in range(self.rng.randint(1, 2)):
                value = form(
                    "{} - {}",
                    None,
                    value,
                    self.folded(scope[:rows], list(map(self.index, self.sizes[rows:]))),
                )
            return value

        self.whole("out", self.sizes, make)

    def scanned(self):
        at = self.rng.choice([-1, -1, self.rng.randrange(len(self.sizes))])

        def make(scope):
            own, end = self.index(self.sizes[at]), same(scope[at].name + self.rng.choice(["", " + 1"]))
            own.low, own.high = (end, None) if self.chance(0.4) else (None, end)
            value = self.folded(scope, [own])
            return value if self.chance(0.6) else form("{} + {}", None, value, self.plain(scope))

        self.whole("out", self.sizes, make)

    def permuted(self):
        self.whole("out", self.rng.choice([self.sizes[::-1], self.sizes[1:] + self.sizes[:1]]), self.plain)

    def softmax(self):
        """Along any axis, perhaps under a mask of minus infinity."""
        shape = self.sizes
        at = self.rng.choice([len(shape) - 1, self.rng.randrange(len(shape))])

        def masked(scope):
            value = form("clamp({} * 1.0, -20, 20)", None, self.read(scope, exact=True), is_float=True)
            if self.chance(0.5):
                return value
            return form("({} ? {} : -INFINITY)", "({1} if {0} else -INFINITY)", self.condition(scope), value)

        def reduced(op, term):
            def make(scope):
                own = self.index(shape[at])
                value = term([*scope[:at], own, *scope[at:]])
                python = f"fold('{op}', True, [(0, {value.python}) {own.loop}])"
                return Code(f"{op}({value.c} for {own.clause})", python, True, value.is_exact)

            return self.whole("temporary", shape[:at] + shape[at + 1 :], make)

        def at_point(array, scope):
            own = scope if len(array.shape) == len(scope) else scope[:at] + scope[at + 1 :]
            return self.element(array, [self.alone(one, one.extent) for one in own])

        def exponential(scope):
            difference = form(
                "clamp({}, -INFINITY, 0)" if self.chance(0.1) else "{}",
                None,
                form("{} - {}", None, at_point(scores, scope), at_point(top, scope)),
            )
            return form("exp({})", None, difference, is_exact=False)

        scores = self.whole("temporary", shape, masked)
        top = reduced("max", lambda scope: at_point(scores, scope))
        total = reduced("sum", exponential)
        self.whole(
            "out",
            shape,
            lambda scope: form("{} / {}", "divided({}, {})", exponential(scope), at_point(total, scope)),
        )

    def halves(self):
        """Two statements that together set an output, side by side or interleaved."""
        *rows, half = self.sizes
        values = []
        for text in self.rng.choice(
            [("{0}", "{0} + {1}"), ("2 * {0}", "2 * {0} + 1"), ("{0} + 1", "{0} + {1}")]
        ):
            scope = [self.index(extent) for extent in self.sizes]
            scope[-1].high = same(half)
            subscripts = [*(same(one.name) for one in scope[:-1]), same(text.format(scope[-1].name, half))]
            values.append((scope, subscripts, self.value(scope, 1)))
        array = self.add("out", self.float, [*rows, f"2 * {half}"])
        for scope, subscripts, value in values:
            self.assign(array, scope, subscripts, value)

    def update(self, array=None):
        if array is None:
            known = [one for one in self.arrays.values() if one.role != "in" and one.is_exact]
            is_new = not known or self.chance(0.3)
            array = self.add("inout", self.dtype(), self.shape()) if is_new else self.rng.choice(known)
        ops = {"=": 5, "+=": 4, "-=": 1, "*=": 0.5} | (
            {} if array.is_float else {"|=": 0.5, "^=": 0.5, "&=": 0.3}
        )
        op = self.weighted({"=": 3, "|=": 1, "&=": 0.5} if array.dtype == "bool" else ops)
        scope, subscripts = [], []
        for extent in array.shape:
            index = self.index(extent)
            kind = self.weighted({"whole": 8, "part": 1.5, "affine": 2, "fixed": 1, "scatter": 2})
            if kind == "fixed":
                again = [same(one.name) for one in scope[:1] if one.extent == extent]
                subscripts.append(self.rng.choice([same(0), same(f"{extent} - 1"), same("shift"), *again]))
                continue
            if kind == "part":
                self.bound(index, scope)
            elif kind != "whole":
                index.extent = self.extent() if self.chance(0.5) else extent
            scope.append(index)
            if kind == "affine":
                texts = ["{0} + 1", "{0} - 2", "2 * {0}", "2 * {0} + 1", "{1} - 1 - {0}", "{0} + shift"]
                subscripts.append(same(self.rng.choice(texts).format(index.name, extent)))
            elif kind == "scatter" and op == "=":
                subscripts.append(self.gather([index], extent, "distinct"))
            elif kind == "scatter":
                subscripts.append(
                    self.gather(scope, extent) if self.chance(0.6) else self.odd_subscript(scope, extent)
                )
                index.high = index.high or same(index.extent)
            else:
                subscripts.append(self.alone(index, extent))
        if op != "=" and len(scope) < MAX_INDICES - 1 and self.chance(0.3):
            extra = self.index(self.extent())
            extra.high = same(extra.extent)
            if self.chance(0.4):
                self.bound(extra, scope)
            scope.append(extra)
        if op == "*=":
            value = form("({} ? -1 : 1)", "(-1 if {} else 1)", self.condition(scope))
        else:
            value = self.value(scope, self.rng.randint(0, 2), exact=True, integer=not array.is_float)
        if op == "=" and array.is_float and self.chance(0.4):
            value = form(
                "{} + {}",
                None,
                value,
                self.element(
                    array,
                    [
                        self.odd_subscript(scope, one) if self.chance(0.4) else at
                        for at, one in zip(subscripts, array.shape, strict=True)
                    ],
                ),
            )
            for index in scope:
                index.high = index.high or same(index.extent)
        test = self.condition(scope) if self.chance(0.2) else None
        self.assign(array, scope, subscripts, value, op, test)

    @property
    def arguments(self):
        return [one for one in self.arrays.values() if one.role != "temporary"]

    def spec(self, name, keys=""):
        args = [
            f"  {one.name}: {one.role} {one.dtype}[{', '.join(one.shape)}]"
            + f" = {one.fill}" * bool(one.fill)
            for one in self.arguments
        ]
        args += [f"  {scalar}: {dtype}" for scalar, (dtype, _) in SCALARS.items()]
        return "\n".join(
            [f"name: {name}", "args:", *args, "compute: |", *(f"  {one}" for one in self.c), keys]
        )

    def tuning_keys(self):
        """What a user might write, who does not mind what suits the hardware."""
        rng = random.Random(self.seed)
        bounds = [[1], [7], [24], [32], [96], [5, 3], [16, 4], [32, 3], [1, 6], [4, 2, 3], [64, 2]]
        params = {"KEEP": [rng.choice([1, 2, 3])], "SPLIT": [rng.choice([2, 5, 64])]}
        chosen = {name: values for name, values in params.items() if rng.random() < 0.5}
        lines = [f"vector_sizes: [1, {rng.choice([2, 4, 8])}]", f"max_inner_dims: [{rng.choice(bounds)}]"]
        return "\n".join([*lines, *[f"params: {chosen}"] * bool(chosen)])

    def points(self, sizes):
        scopes = [*self.volumes, *(one.shape for one in self.arrays.values())]
        return max(math.prod(max(1, eval(extent, {}, sizes)) for extent in scope) for scope in scopes)

    def small_sizes(self):
        rng = random.Random(self.seed)
        choices = [(1,), (0, 2, 3), (2, 3, 4, 5), (1, 2, 6, 7)]
        return [{name: rng.choice(own) for name in self.sizes} for own in choices]

    def larger_sizes(self, most=MAX_POINTS):
        """Whole vectors, odd lengths, and each size long in turn."""
        rng, found = random.Random(self.seed), []
        wanted = [
            {name: rng.choice(own) for name in self.sizes} for own in [(16, 32, 48, 80), (9, 19, 37, 67)]
        ]
        for long in (*self.sizes, self.sizes[-1]):
            wanted.append({name: rng.choice(LONG if name == long else (1, 2, 3, 16)) for name in self.sizes})
        for sizes in wanted:
            while self.points(sizes) > most and (size := max(sizes.values())) > 1:
                sizes[max(sizes, key=sizes.get)] = (
                    size // 32 * 16 if size % 16 == 0 and size > 16 else size // 2
                )
            found.append(sizes)
        return found

    def inputs(self, sizes):
        rng, made = np.random.default_rng(self.seed), {}
        for array in (one for one in self.arguments if one.role != "out"):
            shape, dtype = [eval(extent, {}, sizes) for extent in array.shape], DTYPES[array.dtype]
            count, extent = math.prod(shape), eval(array.extent or "0", {}, sizes)
            if array.holds == "distinct":
                values = rng.permutation(max(count, extent + 2))[:count] - 1
            elif array.holds == "offsets":
                values = np.sort(rng.integers(-1, extent + 2, count))
            elif array.holds == "subscripts":
                far = rng.choice([*dtype.limits, dtype.limits[1] // 2 + 2], count)
                values = np.where(rng.random(count) < 0.05, far, rng.integers(-1, extent + 1, count))
            else:
                values = rng.integers(
                    max(-4, 0 if dtype.kind in ("unsigned", "bool") else -4),
                    2 if dtype.kind == "bool" else 5,
                    count,
                )
                if dtype.is_float and self.has_specials and count:
                    values = values.astype(float)
                    values[rng.integers(0, count, 3)] = rng.choice([np.nan, np.inf, -np.inf, -np.inf], 3)
            made[array.name] = values.astype(dtype.numpy()).reshape(shape)
        return made
