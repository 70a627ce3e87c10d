"""Plans' expressions mean in C what they mean in Python."""

import math
import random

from support.exports import LIBRARIES, compile_export, run
from support.shipping import write_bundle

from kbuild.core.dtypes import DTYPES
from kbuild.core.evaluate import TOTAL_NAMES, WRAPPING_NAMES, evaluate
from kbuild.core.expr import Apply, ExprError, Literal, unparse
from kbuild.exporters.plans import expression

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


def test_random_expressions_have_the_same_value_or_none(built, tmp_path):
    rng = random.Random(7)
    nodes = [random_expression(rng, rng.choice([1, 1, 2, 3]), rng.random() < 0.6) for _ in range(700)]
    compile_export(write_bundle(tmp_path / "k.kbundle", built("cpu").build_dir, "ramp"), tmp_path)
    (tmp_path / "main.c").write_text(
        """#include "k.c"
        static kb_run own, *run = &own;
        static void show(kb_value a) {
          if (run->fault) puts("none");
          else if (a.is_real) printf("real %a\\n", a.real);
          else if (a.whole < 0) printf("whole %lld\\n", (long long)a.whole);
          else printf("whole %llu\\n", (unsigned long long)a.whole);
          run->fault = NULL;
        }
        """
        + "".join(f"void f{i}(void) {{ show({expression(node)}); }}\n" for i, node in enumerate(nodes))
        + f"int main(void) {{ {''.join(f'f{i}();' for i in range(len(nodes)))} }}"
    )
    run("cc", tmp_path / "main.c", "-o", tmp_path / "main", *LIBRARIES)
    for node, line in zip(nodes, run(tmp_path / "main").splitlines(), strict=True):
        kind, _, digits = line.partition(" ")
        found = None if kind == "none" else float.fromhex(digits) if kind == "real" else int(digits)
        try:
            wanted = evaluate(node, {})
        except ExprError:
            wanted = None
        assert repr(found) == repr(wanted), unparse(node)
