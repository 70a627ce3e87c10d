"""Reads a declarative body, in any of its three forms, into a `Program`. Mistakes raise `SourceError`."""

from kbuild.core.formula import Formula
from kbuild.core.signature import Signature
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.front.compute import read_compute
from kbuild.tensor.front.short_forms import read_short_form
from kbuild.tensor.program import Case, Program


def read_program(signature: Signature, formula: Formula, case: Case) -> Program:
    arguments = Arguments(signature, formula, case)
    return read_compute(arguments) if formula.form == "compute" else read_short_form(arguments)
