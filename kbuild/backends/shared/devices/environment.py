"""Settings that a driver reads from the environment as it starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def defaulted(name: str, value: str, *overriding: str) -> Iterator[None]:
    """Sets a variable for a while, unless the user has set it or one that overrides it."""
    if is_ours := not any(map(os.environ.get, (name, *overriding))):
        os.environ[name] = value
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(name, None)
