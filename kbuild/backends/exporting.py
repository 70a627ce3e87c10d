"""What a backend's `export` module provides, if C applications can use the backend."""

from collections.abc import Mapping
from typing import Protocol


class Exporter(Protocol):
    TEMPLATE: str
    """C that defines `kb_<backend>`, a `kb_driver` as templates/export/library.c describes it."""
    HAS_STREAMS: bool
    PURPOSE: str
    """The header's comment on the function that makes this backend's queue."""
    VALUES: Mapping[str, object]
    """What the template sees as `own`."""
