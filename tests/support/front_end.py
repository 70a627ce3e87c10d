"""Runs the front end alone."""

import pytest

from kbuild.core.errors import SourceError
from kbuild.core.sources import Sources
from kbuild.ir import walk
from kbuild.ir.program import Machine
from kbuild.okl import translate
from support.native import instance

ARGS = "n: i32; x: in f32[n]; y: out f32[n]"
HEAD = "@kernel void k(int n, const float *x, float *y)"
MARK = "»"


def kernel(body, before=""):
    """A kernel whose `body` runs for each `i` below `n`."""
    loop = "for (int i = 0; i < n; ++i; @tile(16, @outer, @inner))"
    return f"{before}\n{HEAD} {{\n  {loop} {{\n    {body}\n  }}\n}}\n"


def front(text, args=ARGS, machine=None, literal_type=None, **fields):
    inst = instance(args, **fields)
    return translate("k.okl", text, "k", inst, machine or Machine(), Sources(), literal_type=literal_type)


def find(result, kind):
    """The statements and expressions of one class."""
    nodes = [*walk.statements(result.body), *walk.expressions(result.body)]
    return [node for node in nodes if isinstance(node, kind)]


def refusal(text, **options):
    with pytest.raises(SourceError) as caught:
        front(text, **options)
    return caught.value.diagnostic


def assert_refused_at_mark(text, words, **options):
    """The error's caret must be just after the `MARK` in the text."""
    before = text[: text.index(MARK)].split("\n")
    diagnostic = refusal(text.replace(MARK, ""), **options)
    assert words in str(diagnostic)
    assert str(diagnostic).startswith(f"k.okl:{len(before)}:{len(before[-1]) + 1}: error: ")
