"""`kbuild schema` accepts what the reader accepts, and flags slips."""

import json

import pytest
import yaml
from jsonschema import Draft202012Validator
from support.projects import REPOSITORY
from support.specs import AXPY, EXAMPLES, changed, read

from kbuild.cli.main import main
from kbuild.spec.models import KernelModel

SHARED = 'x-shared: &shared {dtypes: Half, args: {x: "inout T[n]"}, elementwise: x = -x, params: }\n'


@pytest.fixture
def validator(capsys):
    def of(*kind):
        assert main(["schema", *kind]) == 0
        schema = json.loads(capsys.readouterr().out)
        Draft202012Validator.check_schema(schema)
        return Draft202012Validator(schema)

    return of


@pytest.mark.parametrize(
    "text",
    [
        *EXAMPLES,
        changed(AXPY, "[[128], [256], [512]]", "2**7"),
        SHARED + "kernels: [{name: a, <<: *shared}]",
        SHARED + "kernels: {a: *shared}",
    ],
    ids=range(len(EXAMPLES) + 3),
)
def test_what_the_reader_takes_is_valid(project, validator, text):
    read(project, text)
    validator().validate(yaml.safe_load(text))


def test_the_projects_own_specs_are_valid(validator):
    spec, settings = validator(), validator("project")
    paths = [*(REPOSITORY / "specs").rglob("*.yaml"), *(REPOSITORY / "templates").rglob("*.yaml")]
    assert len(paths) > 5
    for path in paths:
        for document in yaml.safe_load_all(path.read_text()):
            (settings if path.name == "kbuild.yaml" else spec).validate(document)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("dtypes", "dtype"),
        ("f16,", "f23,"),
        ("4, 8]", "3]"),
        ("name: axpy", ""),
        ("gpu:", "cuda:"),
        ("name:", "kernels:"),
    ],
)
def test_a_slip_is_invalid(validator, old, new):
    assert not validator().is_valid(yaml.safe_load(changed(AXPY, old, new)))


def test_the_defaults_of_a_project_are_a_kernels_keys(validator):
    settings = validator("project")
    assert settings.is_valid({"targets": "cpu", "defaults": {"dtypes": ["f32"]}})
    assert not settings.is_valid({"defaults": {"dtype": ["f32"]}})


def test_every_key_has_hover_text(validator):
    properties = validator().schema["properties"]
    assert all(properties[key]["description"] for key in KernelModel.model_fields)
