"""The expression language reads, prints and computes as C does."""

import ctypes
import ctypes.util
import itertools
import math
import random
import subprocess

import pytest
from support.native import toolchain

from kbuild.core import expr
from kbuild.core.evaluate import MATHS_FUNCTIONS, bind, evaluate, simplify
from kbuild.core.expr import Apply, ExprError, Literal, Name

VALUES = {"a": 7, "b": -3, "c": 2**40 + 5, "z": 0}
BINARY = ["+", "-", "*", "/", "%", "<<", ">>", "&", "|", "^", "==", "!=", "<", "<=", ">", ">=", "&&", "||"]
OPERATIONS = [
    *((op, 2) for op in (*BINARY, "**", "min", "max", "ceil_div")),
    *((op, 1) for op in ("-", "!", "~", "abs")),
    ("?:", 3),
]
C_FUNCTIONS = """
#include <stdio.h>
typedef long long I;
static I min(I a, I b) { return a < b ? a : b; }
static I max(I a, I b) { return a > b ? a : b; }
static I magnitude(I a) { return a < 0 ? -a : a; }
static I ceil_div(I a, I b) { return a / b + (a % b != 0 && (a < 0) == (b < 0)); }
static I power(I a, I b) { return b == 0 ? 1 : b % 2 ? a * power(a, b - 1) : power(a * a, b / 2); }
"""


def random_tree(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([*map(Name, VALUES), *map(Literal, (0, 1, 2, 5, 31, 2**62))])
    op, arity = rng.choice(OPERATIONS)
    return Apply(op, tuple(random_tree(rng, depth - 1) for _ in range(arity)))


def trees(count):
    rng = random.Random(1)
    return [random_tree(rng, rng.randint(1, 5)) for _ in range(count)]


def value_of(tree, values=VALUES):
    try:
        return evaluate(tree, values)
    except ExprError:
        return None


def as_c(tree):
    if not isinstance(tree, Apply):
        return f"(I){expr.unparse(tree)}"
    operands = [as_c(operand) for operand in tree.operands]
    op = {"**": "power", "abs": "magnitude"}.get(tree.op, tree.op)
    if op.isidentifier():
        return f"{op}({', '.join(operands)})"
    pattern = {1: f"{op}{{}}", 2: f"{{}} {op} {{}}", 3: "{} ? {} : {}"}[len(operands)]
    return f"(I)({pattern.format(*operands)})"


def computed_by_c(tmp_path, texts):
    toolchain("cpu")
    variables = "".join(f"volatile I {name} = {value};" for name, value in VALUES.items())
    prints = "\n".join(f'printf("%lld\\n", (I)({text}));' for text in texts)
    (tmp_path / "a.c").write_text(f"{C_FUNCTIONS}int main(void) {{ {variables}\n{prints} }}")
    subprocess.run(["cc", "-w", "-fwrapv", "a.c"], cwd=tmp_path, check=True)
    return list(map(int, subprocess.check_output([tmp_path / "a.out"]).split()))


def test_printing_then_parsing_gives_the_same_tree():
    for tree in trees(3000):
        assert expr.parse(expr.unparse(tree)) == tree


def test_every_value_is_the_one_that_c_computes(tmp_path):
    defined = [tree for tree in trees(1500) if value_of(tree) is not None]
    assert len(defined) > 700
    assert computed_by_c(tmp_path, map(as_c, defined)) == [value_of(tree) for tree in defined]


def test_text_without_brackets_groups_as_in_c(tmp_path):
    rng, arithmetic = random.Random(2), ["+", "-", "*", "/", "%", "&&", "||", "* -", "+ !", "- ~"]
    texts = []
    for others in (["<<", ">>", "&", "|", "^"], ["<", "==", ">="]):
        for _ in range(300):
            texts.append(
                "a" + "".join(f" {rng.choice(arithmetic + others)} {rng.choice('ab')}" for _ in range(4))
            )
    # In C, `!a` is only 32 bits wide, which a shift would show.
    texts = [text for text in texts if "!" not in text or not ("<<" in text or ">>" in text)]
    defined = [text for text in texts if value_of(text) is not None]
    assert len(defined) > 300
    assert computed_by_c(tmp_path, defined) == [value_of(text) for text in defined]


def test_binding_and_simplifying_keep_the_value():
    for tree in trees(2000):
        if (value := value_of(tree)) is None:
            continue
        bound = bind(expr.unparse(tree), {"b": -3, "z": 0}, {})
        assert evaluate(expr.unparse(bound), VALUES) == value
        try:
            simple = simplify(bound)
        except ExprError:  # in a branch that these values do not take
            assert {"?:", "&&", "||"} & {node.op for node in expr.walk(tree) if isinstance(node, Apply)}
        else:
            assert evaluate(expr.unparse(simple), VALUES) == value


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("a & 3 == 3", 1),
        ("-2**2", -4),
        ("2**3**2", 512),
        ("not a == 8 and true", 1),
        ("-7 // 2", -3),
        ("1_000 + 0x10 + 010", 1026),
        ("z != 0 && a / z", 0),
        ("4 ** 0.5 / 4", 0.5),
        ("u8(257) + f16(0.1)", 1.0999755859375),
    ],
)
def test_what_the_language_adds_to_c(text, value):
    assert evaluate(text, VALUES) == value


@pytest.mark.parametrize(
    "text",
    [
        "a / z",
        "2**63",
        "c * c",
        "1 << 64",
        "2 ** b",
        "1.5 % 1",
        "1 < a < 9",
        "a +",
        "a b",
        "q",
        "a.b",
        "exit(1)",
    ],
)
def test_what_has_no_value_is_an_error(text):
    with pytest.raises(ExprError):
        evaluate(text, VALUES)


def test_the_maths_functions_give_what_libm_gives_at_the_edges():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    edges = [sign * x for x in (0.0, 0.5, 1.0, 2.0, 3.0, 1e300, math.inf, math.nan) for sign in (1, -1)]
    for name, ours in MATHS_FUNCTIONS.items():
        theirs = getattr(libm, name)
        theirs.restype = ctypes.c_double
        for operands in itertools.product(edges, repeat=2 if name in ("pow", "atan2", "fmod") else 1):
            assert repr(ours(*operands)) == repr(theirs(*map(ctypes.c_double, operands))), (name, operands)
