import pytest
from support.graphs import FACTORS, FILES, VARIANTS, GraphProject, install_with_one_probe
from support.projects import need


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    return install_with_one_probe(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="session")
def original(tmp_path_factory, installed):
    need("cpu")
    project = GraphProject(tmp_path_factory.mktemp("original"), installed)
    for name, text in FILES.items():
        project.write(name, text)
    assert project.compiled() == VARIANTS
    assert project.factors() == FACTORS
    return project


@pytest.fixture
def built(original, tmp_path):
    """A copy of the built project, with its timestamps and its cache."""
    return original.copy(tmp_path)


@pytest.fixture
def unbuilt(original, tmp_path):
    """The specs and a warm cache, with no build folder."""
    return original.copy(tmp_path, with_build=False)
