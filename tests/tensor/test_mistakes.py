"""Each mistake in a `compute` body is a spec error at its place, which says the fix."""

import pytest
from support import formulas

from kbuild.core.errors import SpecError

ARGS = """
  x: in f32[rows, cols]
  w: in f32[cols]
  at: in i32[rows]
  k: i32
  counts: inout i32[rows]
  y: out f32[rows, cols]"""
BODY_LINE, BODY_COLUMN = 10, 3

# `$` marks the place, and is no part of the body.
MISTAKES = [
    ("y[$rows, cols] = x[rows, cols];", "is the size of this axis", "a name of its own"),
    ("y[r]$[c] = x[r][c];", "expected '='", "one pair of brackets"),
    ("y[r, c] = max(x[r, $:]);", "expected a value", "no slices"),
    ("y[r, c] = x[$..., c];", "expected a value", "take one index"),
    ("y[r, c] = $max(x[r]);", "no index to run over", "max(x[r, c] for c)"),
    ("y[r, c] = $sum(x[r, j], j);", "no index to run over", "sum(x[r, c] for c)"),
    ("y[r, c] = sum(x, axis$=1);", "expected ')'", "no keyword arguments"),
    ("y[r, c] = sum($[x[r, j] for j]);", "no lists", "sum(x[r, c] for c)"),
    ("y[r, c] = sum(x[r, j] for j $in range(cols));", "found 'in'", "`for k < n`"),
    ("y[r, c] = sum(x[r, j] for j $where j > c);", "found 'where'", "after `if`"),
    ("y[r, c] = sum(x[r, j] for j < cols $step 2);", "found 'step'", "multiply the index"),
    ("y[r, c] = sum(x[r, j] $if j > c for j);", "follows a reduction's `for`", "for c if c > 0"),
    ("y[r, c] = sum(x[r, j] for j) / $j;", "not on the left side", "sum(... for j)"),
    ("h[r, c] = $h[r, c - 1] + x[r, c]; y[r, c] = h[r, c];", "unknown array", "a scan is"),
    ("y[r, c] = ($T)x[r, c];", "unknown type 'T'", "`dtypes`"),
    ("y[r, c] = x[r, c] $\N{MINUS SIGN} 1;", "expected ';'", "ASCII"),
    ("y[r, c] = $sign(x[r, c]);", "unknown function", "(x > 0) - (x < 0)"),
    ("y[r, c] = sum(x[r, j] for j $!= c);", "expected a range", "after `if`"),
    ("y[r, c] = sum(x[r, k] for $k);", "'k' is a scalar or a size", "another name"),
    ("y[r, c] = sum(x[r, cols] / cols for $cols);", "'cols' is a scalar or a size", "another name"),
    ("y[r, c] = sum(x[r, c + j] for $j);", "cannot be inferred", "`for j < n`"),
    ("y[r, c] = sum(x[j, c] * w[$j] for j);", "over cols here, but over rows in 'x'", "`for j < rows`"),
    ("t[j] = 1 for $j < sum(p < 5 for p < cols); y[r, c] = t[c];", "before the launch", "add a condition"),
    ("t[j] = 1 for $j < (int)erf(k); y[r, c] = t[c];", "before the launch", "add a condition"),
    ("y[r, c] = $sum(w[j] for j < j);", "depends on itself", "another index"),
    ("y[r, c] = x[r, c] for c < 3, $c > 1;", "twice", "`for a <= c < b`"),
    ("y[r, c] = $mean(x[r, j] for j);", "no reduction", "divide a sum by the size"),
    ("y[r, c] = $fmax(x[r, j] for j);", "no reduction", "max(x[r, c] for c)"),
    ("y[r, c] = $max(x[r, c], 0, 1);", "takes 2 arguments", "max(a, max(b, c))"),
    ("y[r, c] = $random();", "takes 2 arguments", "random(seed, i)"),
    ("y[r, c] = $relu(x[r, c]);", "unknown function", "fmax(x, 0)"),
    ("y[r, c] = x[r, c] / $len(w);", "unknown function", "name the size"),
    ("y[r, c] = $sigmod(x[r, c]);", "unknown function", "'sigmoid'"),
    ("y[r, c] = $x(r, c);", "is an array", "square brackets"),
    ("y[r, c] = $exp[x[r, c]];", "unknown array", "exp(x)"),
    ("y[r, c] = $np.exp(x[r, c]);", "not Python", "exp(x)"),
    ("y[r, c] = x[r, c] if c > 0 $else 0;", "found 'else'", "condition ? a : b"),
    ("y[r, c] = r > 0 $and c > 0;", "found 'and'", "&&"),
    ("y[r, c] = $not x[r, c];", "not Python", "!"),
    ("y[r, c] = 1 if 0 < c $< 3;", "the 0 or 1", "&&"),
    ("y[r, c] = x[r, c] $** 2;", "no '**'", "pow(x, 2)"),
    ("y[r, c] = x[r, c] $^ 2;", "needs integers", "pow(x, 2)"),
    ("y[r, c] = x[r, c] $% 2;", "needs integers", "fmod"),
    ("y[r, c] = x[r, c] $@ w[c];", "cannot stand here", "sum(a[i, k] * b[k, j] for k)"),
    ("y[r, c] = x$[r, c // 2];", "']' is missing", "starts a comment"),
    ("y[r, c] = 1; $# one", "cannot stand here", "starts with //"),
    ("y[r, c] = x[r, c $* 0.5];", "must be an integer", "(int)"),
    ("$y = x * 2;", "takes 2 subscripts, not 0", "y[i, j]"),
    ("t[r] = x[r, 0]; y[r, c] = $t[r, c];", "takes 1 subscript, not 2", "[rows]"),
    ("$yy[r, c] = x[r, c];", "'y' is never assigned", "did you mean 'y'"),
    ("y[r, c] = $X[r, c];", "unknown array", "did you mean 'x'"),
    ("y[r, c] = $top[r]; top[r] = x[r, 0];", "unknown array", "assign it first"),
    ("y[r, c] = x[r, $j];", "not on the left side", "sum(... for j)"),
    ("y[r, c] = x[r, c] + $eps;", "unknown name", "`eps: f32`"),
    ("y[r, c] = -$inf;", "unknown name", "INFINITY"),
    ("float $t = 3; y[r, c] = t;", "expected '='", "no declaration"),
    ("t[r] = x[r, 0] $y[r, c] = t[r];", "expected ';'", "end each statement"),
    ("$total[r] += x[r, c];", "no value to update", "assign it first"),
    ("counts[at[r]]$++;", "expected '='", "+="),
    ("$counts[at[r]] /= 2;", "several points may update one element", "a temporary"),
    ("$x[r, c] = 1;", "is an `in` array", "`inout`"),
    ("$k[r] = x[r, 0];", "cannot be assigned", "another name"),
    ("$for (int r = 0; r < rows; ++r) y[r, 0] = 1;", "found 'for'", "needs no loop"),
    ("$if (k > 0) y[r, c] = 1;", "found 'if'", "a condition follows the statement"),
]


@pytest.mark.parametrize(("body", "message", "fix"), MISTAKES, ids=[one[0] for one in MISTAKES])
def test_it_is_located_and_says_the_fix(body, message, fix):
    with pytest.raises(SpecError) as caught:
        formulas.read(f"name: k\nargs:{ARGS}\ncompute: |\n  {body.replace('$', '')}\n  counts[r] += 1;")
    (error,) = caught.value.diagnostics
    assert message in error.message
    assert fix in error.hint
    assert (error.span.line, error.span.column) == (BODY_LINE, BODY_COLUMN + body.index("$"))


@pytest.mark.parametrize(
    "value",
    [
        "(" * 500 + "1" + ")" * 500,
        "- " * 500 + "1",
        "sum(" * 40 + "1" + "".join(f" for j{n} < k)" for n in range(40)),
    ],
    ids=["brackets", "signs", "reductions"],
)
def test_nesting_without_end_is_an_error_that_gives_the_limit(value):
    with pytest.raises(SpecError, match="the limit of"):
        formulas.read(f"name: k\nargs:{ARGS}\ncompute: |\n  y[r, c] = {value}; counts[r] += 1;")
