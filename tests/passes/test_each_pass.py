"""Runs one pass on IR text, and compares the text that it leaves.

cases/NAME.ir has the cases of the pass NAME. Each is `# case: what it shows`, perhaps `# machine: FIELDS` and
`# instance: FIELDS`, the input, and then `# becomes` and the output, `# stays` or `# is refused: WORDS`.
"""

import ast
import re
from pathlib import Path

import pytest
from support.ir_reader import read, type_named

from kbuild.core.errors import SourceError
from kbuild.core.instance import Instance
from kbuild.ir.program import Machine
from kbuild.ir.text import show
from kbuild.ir.verify import verify
from kbuild.passes import PASSES

FOLDER = Path(__file__).parent / "cases"
CASE = re.compile(
    r"(?P<title>.*)\n(?:# machine: (?P<machine>.*)\n)?(?:# instance: (?P<instance>.*)\n)?"
    r"(?s:(?P<before>.*?))# (?:becomes\n(?s:(?P<after>.*))|stays\n|is refused: (?P<refusal>.*)\n)"
)


def cases_of(step):
    path = FOLDER / f"{step.name}.ir"
    texts = path.read_text().split("# case: ")[1:] if path.exists() else []
    return [CASE.fullmatch(text.rstrip() + "\n") for text in texts]


def fields(text):
    found = {
        each.arg: ast.literal_eval(each.value)
        for each in ast.parse(f"f({text or ''})").body[0].value.keywords
    }
    return found | ({"vectors": frozenset(map(type_named, found["vectors"]))} if "vectors" in found else {})


def run(step, case, procedure):
    machine = Machine(**fields(case["machine"]))
    assert step.applies(machine)
    return step.run(procedure, Instance("k", "k", (), **fields(case["instance"])), machine)


@pytest.mark.parametrize(
    ("step", "case"),
    [
        pytest.param(step, case, id=f"{step.name}: {case['title']}")
        for step in PASSES
        for case in cases_of(step)
    ],
)
def test_a_pass_does_what_its_case_says(step, case):
    procedure = read(case["before"])
    verify(procedure)
    before = show(procedure)
    if case["refusal"]:
        with pytest.raises(SourceError, match=re.escape(case["refusal"])):
            run(step, case, procedure)
    else:
        result = run(step, case, procedure)
        assert show(result) == (case["after"] or before)
        verify(result, step.removes)
    assert show(procedure) == before


@pytest.mark.parametrize("step", PASSES, ids=lambda step: step.name)
def test_every_pass_has_a_one_line_contract_and_a_case_that_it_changes(step):
    assert len(step.run.__doc__.splitlines()) == 1
    assert any(case["after"] not in (None, show(read(case["before"]))) for case in cases_of(step))


def test_every_file_of_cases_is_for_a_pass_of_its_own():
    assert sorted(path.stem for path in FOLDER.iterdir()) == sorted(step.name for step in PASSES)
