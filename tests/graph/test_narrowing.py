"""`-k` in a folder that has other kernels."""

import numpy as np
from support.projects import DOUBLE, need


def test_the_other_kernels_stay_as_they_were_with_their_timings(project):
    need("cpu")
    for name in ("first", "second", "third"):
        project.write(
            f"{name}.yaml", DOUBLE.replace("double_it", name).replace("[1, 4]", "[1]") + "views: false"
        )
    project.build()
    before = project.manifest()["kernels"]
    project.edit("first.yaml", "2 * x", "23 * x")
    project.edit("second.yaml", "2 * x", "29 * x")
    (project.specs / "third.yaml").unlink()
    result = project.build("-k", "first")
    assert (result["compiled"], result["timed"], result["statuses"]) == (1, 1, {"ok": 1})
    assert project.manifest()["kernels"]["second"] == before["second"]
    assert {name: one(np.float32([1]))[0] for name, one in project.load().items()} == {
        "first": 23,
        "second": 2,
    }
    project.edit("second.yaml", "29 * x", "2 * x")
    assert project.build()["timed"] == 0
