"""Writes the tables that the core reads: one for a kernel, and one for each of its cases on each backend.

They are little-endian 32-bit words, in the order in which c/tables.c reads them.
"""

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from kbuild.backends.shared.devices.packing import plan_of
from kbuild.core import expr, views
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, Number, with_accumulator
from kbuild.core.evaluate import INT_LIMIT
from kbuild.core.manifest import Variant
from kbuild.core.signature import Signature
from kbuild.runtime.selection import Ranking, row_counts

_OPERATIONS = (
    (0, "literal name invalid"),
    (1, "cast - ~ ! abs wrapping_abs"),
    (1, "sqrt exp log log2 log10 sin cos tan asin acos atan tanh floor ceil trunc fabs"),
    (2, "&& || + - * / ** ceil_div min max == != < <= > >= pow atan2 fmod % << >> & | ^"),
    (2, "total_divide total_remainder total_left total_right"),
    (2, "wrapping_add wrapping_subtract wrapping_multiply"),
    (3, "?: saturate"),
)
_CODES = {
    key: struct.pack("<i", code)
    for code, key in enumerate((name, count) for count, names in _OPERATIONS for name in names.split())
}
_STEPS = ("let", "require", "scratch", "fill", "copy", "launch", "if", "while")
_LEADING_AXES = ("none", "any", "extra")
_WHOLE, _LARGE, _REAL = 1, 2, 3
_LENGTH, _ROW_COUNT, _STRIDE = range(3)
_NONE = -1
_WORD_LIMIT = 2**31 - 2


def words(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}i", *numbers)


def text(value: str) -> bytes:
    data = value.encode(errors="replace")
    return words(len(data) // 4 + 1) + data + bytes(4 - len(data) % 4)


def listed(items: Iterable[bytes]) -> bytes:
    own = list(items)
    return words(len(own)) + b"".join(own)


def _literal(value: Number) -> bytes:
    if isinstance(value, float) or not -INT_LIMIT <= value < 2 * INT_LIMIT:
        return struct.pack("<id", _REAL, value)
    return struct.pack("<iQ", _LARGE, value) if value >= INT_LIMIT else struct.pack("<iq", _WHOLE, value)


def _bounded(amount: int) -> int:
    return min(max(amount, 0), _WORD_LIMIT)


@lru_cache(maxsize=4096)
def _prefix_form(source: str) -> tuple[bytes | str, ...]:
    """A name is left as text, and a cast's dtype as text with a colon, since each table numbers them anew."""

    def pieces(node: expr.Expr) -> Iterator[bytes | str]:
        if isinstance(node, expr.Name):
            yield from (_CODES["name", 0], node.name)
        elif isinstance(node, expr.Literal):
            is_valid = isinstance(node.value, float) or node.value < 2 * INT_LIMIT
            yield _CODES["literal", 0] + _literal(node.value) if is_valid else _CODES["invalid", 0]
        elif node.op in ("min", "max") and node.operands[2:]:
            half = len(node.operands) // 2
            parts = (node.operands[:half], node.operands[half:])
            yield from pieces(
                expr.Apply(node.op, tuple(expr.Apply(node.op, one) if one[1:] else one[0] for one in parts))
            )
        elif node.op in DTYPES and len(node.operands) == 1:
            yield from (_CODES["cast", 1], f":{node.op}", *pieces(node.operands[0]))
        elif node.op != "cast" and (code := _CODES.get((node.op, len(node.operands)))):
            yield code
            for operand in node.operands:
                yield from pieces(operand)
        else:
            yield _CODES["invalid", 0]

    return text(source), *pieces(expr.parse(source))


class _Numbering(dict[str, int]):
    """Gives a name the next number when it is first asked for."""

    def __init__(self, names: Iterable[str] = ()) -> None:
        super().__init__((name, place) for place, name in enumerate(names))

    def __missing__(self, name: str) -> int:
        return self.setdefault(name, len(self))


class _Writer:
    def __init__(self) -> None:
        self.dtypes = _Numbering()

    def expression(self, source: str, values: _Numbering) -> bytes:
        return b"".join(
            one if isinstance(one, bytes) else words(self.dtypes[one[1:]] if one[0] == ":" else values[one])
            for one in _prefix_form(source)
        )

    def dtype_list(self) -> bytes:
        """It stands first in a table, and is written last."""
        return listed(map(_dtype, self.dtypes))

    def plan(self, plan: plans.Plan, given: Sequence[str], arrays: Sequence[str]) -> bytes:
        values, own, entries = (
            _Numbering(given),
            _Numbering(array_names(arrays, plan)),
            _Numbering(entry_names(plan)),
        )

        def step(one: plans.Step) -> bytes:
            match one:
                case plans.Let():
                    sources, rest = [one.value], words(values[one.name])
                case plans.Require():
                    sources, rest = [one.condition], text(one.message)
                case plans.Launch():
                    sources, rest = [*one.grid, *one.group, one.shared_bytes], words(entries[one.entry])
                case plans.If():
                    sources, rest = (
                        [one.condition],
                        listed(map(step, one.then)) + listed(map(step, one.otherwise)),
                    )
                case plans.While():
                    sources, rest = [one.condition], listed(map(step, one.body))
                case _:
                    sources, rest = [one.count], words(own[one.array], self.dtypes[one.dtype])
                    rest += text(one.symbol) if isinstance(one, plans.Copy) else b""
                    if isinstance(one, plans.Fill):
                        rest += DTYPES[one.dtype].to_bytes(one.value).ljust(8, b"\0")
            return b"".join(
                [words(_STEPS.index(one.op)), *(self.expression(each, values) for each in sources), rest]
            )

        params = listed(
            words(1, self.dtypes[one.dtype], values[one.name])
            if one.kind == "scalar"
            else words(0, own[one.name])
            for one in plan.params
        )
        steps = listed(map(step, plan.steps))
        names = listed(map(text, list(values)[len(given) :]))
        return words(len(given)) + names + words(len(own)) + listed(map(text, entries)) + params + steps


def _dtype(name: str) -> bytes:
    dtype = DTYPES[name]
    start = text(name) + words(ord(dtype.kind[0]), dtype.size_bytes.bit_length() - 1)
    if not (dtype.is_narrow_float and (own := dtype.format)):
        return start + words(0)
    limits = struct.pack("<2d", own.decode(own.overflow - 1), own.decode(own.overflow))
    return start + words(own.mantissa_bits, own.min_exponent, own.overflow, own.nan) + limits


def array_names(given: Iterable[str], plan: plans.Plan) -> list[str]:
    scratch = (step.array for step in plans.walk(plan.steps) if isinstance(step, plans.Scratch))
    return list(dict.fromkeys([*given, *scratch]))


def entry_names(plan: plans.Plan) -> list[str]:
    return list(
        dict.fromkeys(step.entry for step in plans.walk(plan.steps) if isinstance(step, plans.Launch))
    )


class Tables:
    def __init__(self, signature: Signature, usable: Iterable[Variant]) -> None:
        self.signature, self._layouts = signature, views.layouts(signature)
        by_case: dict[object, list[Variant]] = {}
        for variant in usable:
            by_case.setdefault(variant.case, []).append(variant)
        self.cases = list(by_case.values())
        """The variants of each, on every target."""
        self.types = list(self.cases[0][0].dtypes)
        self.arrays = [arg.name for arg in signature.arrays]
        self.sizes = [*signature.sizes, *signature.strides]
        self.stated = [*self.sizes, *signature.specialize, *(arg.name for arg in signature.scalars)]
        """The values that a caller may give."""
        self._plain = [*self.stated, *signature.optional]
        self.values = list(dict.fromkeys([*self._plain, *self._layouts.names * signature.takes_views]))

    def dtypes(self, case: int) -> dict[str, str]:
        """Of each argument."""
        types = with_accumulator(self.cases[case][0].dtypes)
        return {arg.name: types.get(arg.dtype, arg.dtype) for arg in self.signature.args}

    def of_kernel(self) -> bytes:
        signature, writer, values = self.signature, _Writer(), _Numbering(self.values)
        strides, rows = signature.strides, row_counts(signature)
        kinds = (
            _STRIDE if name in strides else _ROW_COUNT if name in rows else _LENGTH for name in self.sizes
        )
        firsts, shapes, arrays = (
            [arg.shape[:1] for arg in signature.arrays],
            [arg.shape for arg in signature.arrays],
            [],
        )
        for arg in signature.arrays:
            layout = self._layouts.arrays.get(arg.name, views.Layout(()))
            row = text(arg.name) + text(arg.spelled_shape)
            row += words(
                arg.is_input,
                arg.is_output,
                arg.is_strided,
                _LEADING_AXES.index(arg.leading_axes),
                len(arg.shape),
            )
            row += words(
                values[arg.name] if arg.is_optional else _NONE,
                firsts.index(arg.shape[:1]),
                shapes.index(arg.shape),
            )
            row += words(
                *(
                    values[names[0]] if names else _NONE
                    for names in (layout.strides, layout.periods, layout.steps)
                )
            )
            for axis in arg.shape:
                row += writer.expression(axis, values) + listed(
                    words(values[name]) for name in expr.names(expr.parse(axis))
                )
            arrays.append(row)
        cases = []
        for place, (first, *_) in enumerate(self.cases):
            own = self.dtypes(place)
            dtypes = [
                *first.dtypes.values(),
                *(own[arg.name] for arg in (*signature.arrays, *signature.scalars)),
            ]
            cases.append(
                words(*(writer.dtypes[name] for name in dtypes))
                + b"".join(map(_literal, first.specialize.values()))
            )
        return b"".join(
            [
                *(
                    text(signature.name),
                    writer.dtype_list(),
                    listed(map(text, self.types)),
                    listed(map(text, self.values)),
                ),
                words(len(self.sizes), len(signature.specialize), len(signature.scalars), *kinds),
                words(signature.in_place, signature.takes_views),
                words(
                    *(
                        values[name] if signature.takes_views else _NONE
                        for name in (self._layouts.levels, self._layouts.reach)
                    )
                ),
                *(listed(arrays), listed(cases)),
            ]
        )

    def of_site(self, case: int, variants: Sequence[Variant], rankings: Sequence[Ranking]) -> bytes:
        """`variants` are some of the case's, and the rankings' own are among them."""
        writer, dtypes, rows = _Writer(), self.dtypes(case), []
        for one in variants:
            plan, values = plan_of(one), self.values if one.is_for_views else self._plain
            shared_bytes = max(entry.info.shared_memory.total_bytes or 0 for entry in one.entry_points)
            needs = (plan.alignment_bytes.get(name, DTYPES[dtypes[name]].size_bytes) for name in self.arrays)
            row = text(one.entrypoint_name) + text(one.target) + text(str(one.binary))
            row += words(
                one.is_for_views, _bounded(shared_bytes), *(min(size.bit_length() - 1, 30) for size in needs)
            )
            row += words(1) + writer.expression(one.cost, _Numbering(values)) if one.cost else words(0)
            rows.append(row + writer.plan(plan, values, self.arrays))
        places = {one.key: words(place) for place, one in enumerate(variants)}

        def order(own: Iterable[Variant]) -> bytes:
            return listed(places[one.key] for one in own)

        def ranking(own: Ranking) -> bytes:
            workloads = (
                struct.pack(f"<{len(self.sizes)}d", *(sizes.get(name, 1) for name in self.sizes))
                + order(best_first)
                for sizes, best_first in own.by_workload
            )
            hardware = (
                text(own.hardware.fingerprint)
                + text(own.hardware.name)
                + words(_bounded(own.hardware.parallelism))
            )
            return hardware + listed(workloads) + order(own.passed) + order(own.unchecked)

        return writer.dtype_list() + listed(rows) + listed(map(ranking, rankings))


def of_plan(plan: plans.Plan, values: Sequence[str], arrays: Sequence[str]) -> tuple[bytes, bytes]:
    """The two tables of a kernel that has nothing but this plan."""
    writer = _Writer()
    row = text("") * 2 + words(0, 0, 0, 0, 0, _NONE, 0, 0, _NONE, _NONE, _NONE)
    kernel = text("") + listed([_dtype("u8")]) + words(0) + listed(map(text, values))
    kernel += (
        words(0, 0, 0, 0, 0, _NONE, _NONE) + listed(row for _ in arrays) + words(1, *(0 for _ in arrays))
    )
    variant = text("") * 3 + words(0, 0, *(0 for _ in arrays), 0) + writer.plan(plan, values, arrays)
    return kernel, writer.dtype_list() + listed([variant]) + listed([text("") * 2 + words(0, 0, 0, 0)])
