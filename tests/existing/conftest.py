import shutil
from functools import cache
from pathlib import Path

import pytest
from support.projects import Project, need

PROBED = ("cpu", "cuda")


@pytest.fixture(scope="session")
def hosted(tmp_path_factory):
    """`hosted("cpu")` is a build of specs/, which is checked and timed on some targets."""

    @cache
    def build(target):
        need(target.partition(":")[0], to_run=":" not in target)
        project = Project(tmp_path_factory.mktemp("hosted"))
        shutil.copytree(Path(__file__).with_name("specs"), project.specs)
        # OpenCL allows no pointer in a struct, so it has no `last`.
        names = "[!l]*" if target == "opencl" else "*"
        project.result = project.build("--strict", "-k", names, targets=[target], probe=target in PROBED)
        return project

    return build
