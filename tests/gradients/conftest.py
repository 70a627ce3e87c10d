import shutil
from pathlib import Path

import pytest
from support.projects import Project, need

from kbuild.core import files


@pytest.fixture(scope="session")
def trained(common_folder, place):
    """The project of specs/ beside this file, which one worker builds for all."""
    need(place)
    project = Project(common_folder / f"gradients-{place}")
    with files.locked(common_folder / f"gradients-{place}.lock"):
        if not project.specs.exists():
            shutil.copytree(Path(__file__).with_name("specs"), project.specs)
            assert not project.build("--strict", targets=[place])["failures"]
    return project


@pytest.fixture
def kernels(trained):
    return trained.load()
