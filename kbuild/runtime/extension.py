"""The core, ready to use. A wheel carries it. In a checkout it is compiled when its source changes."""

from pathlib import Path

from kbuild.core.errors import ArgumentError, DeviceError, FormatError, Unavailable
from kbuild.core.installation import IS_CHECKOUT
from kbuild.runtime import arrays, dlpack

__all__ = ["core"]


def _bring_up_to_date() -> None:
    from kbuild.runtime import compiling

    if not compiling.is_current(path := Path(__file__).with_name(compiling.FILE_NAME)):
        from subprocess import CalledProcessError

        try:
            compiling.compile_extension(path)
        except (OSError, CalledProcessError) as error:
            raise Unavailable(
                f"cannot compile {path}, which takes a C compiler and Python's headers (python3-dev): {error}"
            ) from None


if IS_CHECKOUT:
    _bring_up_to_date()

import kbuild.runtime._core as core  # noqa: E402 (it may only just have been made)

core.configure(ArgumentError, DeviceError, FormatError, arrays, dlpack.DTYPE_NAMES)
