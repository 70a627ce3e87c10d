"""The other releases and toolchains that tests/platforms/ use."""

import os
import shutil
from pathlib import Path

import pytest


def installed(name):
    """One of the folders that .ci/platforms.sh makes."""
    folder = Path(os.environ.get("KBUILD_PLATFORMS_DIR", os.devnull), name)
    if not folder.is_dir():
        pytest.skip(f"{name} is not installed; run .ci/platforms.sh DIR and set KBUILD_PLATFORMS_DIR")
    return folder.absolute()


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not installed")
