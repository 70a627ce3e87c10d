"""Finds ROCm's libraries."""

from pathlib import Path

from kbuild.backends.shared.compilers import prefixes
from kbuild.core.errors import Unavailable

_INSTALL = "install ROCm 6 or later (or conda-forge's hip-runtime-amd and rocm-device-libs), or set ROCM_PATH"


def library(name: str) -> Path:
    candidates = prefixes.candidates(prefixes.from_variables("ROCM_PATH", "HIP_PATH"), "/opt/rocm")
    if found := prefixes.library(candidates, name):
        return found
    raise Unavailable(f"there is no {name}; {_INSTALL}")
