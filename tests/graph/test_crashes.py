"""A compiler that is a library may take its process down, which fails just the variant at fault."""

import os

import pytest
from support.projects import Project, need

SPEC = """
name: doubled
params: {P: [1, 2, 3, 4, 5]}
args: {x: "in f32[n]", y: "out f32[n]"}
elementwise: y = P * x
vector_sizes: [1]
max_inner_dims: [64]
"""
# Each Python that the build starts reads this.
CRASHING = """
import ctypes, os, resource, signal
from kbuild.backends.shared.compilers.rtc import RuntimeCompiler

def compile(self, name, text, *rest, real=RuntimeCompiler.compile):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if "_P1" in text:
        ctypes.string_at(1)
    if "_P3" in text:
        os.write(2, b"an assertion failed")
        os.abort()
    if "_P4" in text:
        os.kill(os.getpid(), signal.SIGKILL)
    return real(self, name, text, *rest)

RuntimeCompiler.compile = compile
"""
REASONS = {"P1": "Segmentation fault", "P3": "Aborted)\nan assertion failed", "P4": "Killed"}


def assert_only_the_crashes_failed(project):
    for one in project.info("doubled"):
        reason = REASONS.get(one["entrypoint_name"][-2:])
        assert one["status"] == ("failed" if reason else "built")
        assert not reason or f"crashed ({reason}" in one["reason"]


@pytest.mark.parametrize("target", ["cuda:sm_90", "hip:gfx942"])
def test_a_crash_fails_one_variant_until_the_next_build(target, tmp_path):
    need(target.partition(":")[0], to_run=False)
    project = Project(tmp_path)
    project.write("doubled.yaml", SPEC)
    site = project.write("../site/sitecustomize.py", CRASHING).parent
    project.env["PYTHONPATH"] = os.pathsep.join([str(site), *filter(None, [os.environ.get("PYTHONPATH")])])
    project.build(targets=[target], probe=False, status=1)
    assert_only_the_crashes_failed(project)

    if target.startswith("cuda"):  # hipRTC is slow to start again
        project.edit("doubled.yaml", "P * x", "P + x")
        project.ninja(status=1)
        assert_only_the_crashes_failed(project)

    project.env.clear()
    assert project.build(targets=[target], probe=False)["statuses"] == {"built": 5}
