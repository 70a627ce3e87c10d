"""kbuild: a declarative build system for GPU kernels."""

from kbuild.core.errors import Error

__all__ = ["Error"]
