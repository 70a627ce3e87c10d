"""Compiles the runtime's core into the wheel, or for an editable install into the checkout."""

import runpy
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface
from packaging.tags import sys_tags

# The oldest Python whose stable ABI has all that the extension uses.
PYTHON_TAG = "cp311"


class CompileCore(BuildHookInterface):
    def initialize(self, version, build_data):
        runtime = Path(self.root, "kbuild/runtime")
        compiling = runpy.run_path(str(runtime / "compiling.py"))
        self.folder = tempfile.TemporaryDirectory()
        extension = Path(runtime if version == "editable" else self.folder.name, compiling["FILE_NAME"])
        compiling["compile_extension"](extension)
        if version != "editable":
            platform = next(tag.platform for tag in sys_tags() if "linux" not in tag.platform[1:])
            build_data["force_include"][str(extension)] = f"kbuild/runtime/{extension.name}"
            build_data.update(pure_python=False, tag=f"{PYTHON_TAG}-abi3-{platform}")

    def finalize(self, version, build_data, artifact_path):
        self.folder.cleanup()
