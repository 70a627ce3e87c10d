"""What an export reports."""

from kbuild.core.records import frozen


@frozen
class ExportResult:
    files: tuple[str, ...]
    functions: tuple[str, ...]
    backends: tuple[str, ...]
    left_out_backends: tuple[str, ...]
    """Those that the language cannot run."""
    left_out_kernels: tuple[str, ...]
    """Those that have no variant which it can run."""
    notes: tuple[str, ...] = ()
