"""Random expressions of the kind that launch plans hold."""

import math

from kbuild.core.dtypes import DTYPES
from kbuild.core.evaluate import TOTAL_NAMES, WRAPPING_NAMES
from kbuild.core.expr import Apply, Literal

WHOLE = [0, 1, 2, 3, 7, 63, 64, 255, 2**31, 2**32 + 5, 2**53 + 1, 2**62, 2**63 - 1, 2**64 - 1]
REAL = [0.0, 0.1, 2.5, 2049.0, 1e-7, 7e4, 1e19, 1e39, math.inf]
ANY_OF_TWO = ["+", "-", "*", "/", "**", "==", "!=", "<", "<=", ">", ">=", "&&", "||", "min", "max"]
WHOLE_OF_TWO = ["%", "<<", ">>", "&", "|", "^", "ceil_div", *TOTAL_NAMES.values()]
WHOLE_OF_TWO += [WRAPPING_NAMES[op] for op in "+-*"]
WHOLE_OF_ONE = ["~", "wrapping_abs", "saturate"]


def random_expression(rng, depth, is_whole):
    def operands(count, are_whole=is_whole):
        return tuple(random_expression(rng, depth - 1, are_whole or rng.random() < 0.3) for _ in range(count))

    if not depth:
        literal = Literal(rng.choice(WHOLE[: rng.choice([6, 99])] if is_whole else REAL))
        return Apply("-", (literal,)) if rng.random() < 0.3 else literal
    casts = [name for name, dtype in DTYPES.items() if dtype.is_float != is_whole]
    op = rng.choice(
        [*ANY_OF_TWO, *casts, "?:", "!", "abs", *(WHOLE_OF_TWO + WHOLE_OF_ONE if is_whole else [])]
    )
    if op == "saturate":
        limits = rng.choice([dtype.limits for dtype in DTYPES.values() if dtype.is_integer])
        return Apply(op, (*operands(1, False), *map(Literal, limits)))
    if op in casts:
        return Apply(op, operands(1, rng.random() < 0.5))
    return Apply(op, operands(3 if op == "?:" else 1 if op in ("!", "abs", *WHOLE_OF_ONE) else 2))
