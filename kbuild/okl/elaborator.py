"""Closes the recursion of C's grammar, in which a type holds expressions and a call holds statements."""

from kbuild.okl import atomics, expressions, statements
from kbuild.okl.context import Context


class Elaborator(Context):
    evaluate = expressions.evaluate
    statement = statements.statement
    fetch = atomics.fetch
