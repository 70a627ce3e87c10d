"""A formula's `Program`: the body as it is written, or what is derived from it."""

from kbuild.core.formula import Formula
from kbuild.core.signature import Signature
from kbuild.tensor.front.arguments import Arguments
from kbuild.tensor.front.compute import read_compute
from kbuild.tensor.front.short_forms import read_short_form
from kbuild.tensor.gradient.programs import derived_program
from kbuild.tensor.program import Case, Program


def read_program(signature: Signature, formula: Formula, case: Case) -> Program:
    """Mistakes raise `SourceError`."""
    arguments = Arguments(formula.derived_from or signature, formula, case)
    written = read_compute(arguments) if formula.form == "compute" else read_short_form(arguments)
    return derived_program(written, Arguments(signature, formula, case)) if formula.derived_from else written
