"""The extension in c/python/. It reads what `tables` writes.

It calls back `dispatch.Dispatcher`, `sites.Site`, `recording.Recording`, and what `arrays` has.
"""

from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, NewType

Kernel = NewType("Kernel", object)
Call = NewType("Call", object)

def configure(
    argument_error: type,
    device_error: type,
    format_error: type,
    arrays: ModuleType,
    dtypes: dict[tuple[int, int], str],
    /,
) -> None: ...
def configure_torch(
    is_watched: tuple[Callable[[], object], ...],
    has_function_mode: Callable[[], bool],
    is_before_dispatch: Callable[[], bool],
    forward_ad: ModuleType,
    is_grad_enabled: Callable[[], bool],
    mark_written: Callable[[Sequence[Any]], object],
    empty_like: Callable[[Any], Any],
    /,
) -> None: ...
def open_kernel(table: bytes, /) -> Kernel: ...
def call(
    kernel: Kernel, dispatcher: object, args: tuple[Any, ...], kwargs: dict[str, Any], is_vetted: bool, /
) -> Any: ...
def prepare(
    kernel: Kernel, dispatcher: object, args: tuple[Any, ...], kwargs: dict[str, Any], stage: int, /
) -> Call: ...
def describe(call: Call, /) -> tuple[Any, ...]: ...
def repeat(call: Call, /) -> Any: ...
def record_into(recording: object, /) -> None: ...
def recorder() -> Any: ...
def to_dlpack(
    owner: object,
    address: int,
    place: tuple[int, int],
    code_and_bits: tuple[int, int],
    shape: tuple[int, ...],
    is_versioned: bool,
    is_copy: bool,
    /,
) -> object: ...
def resolve(
    kernel_table: bytes, site_table: bytes, values: tuple[int | float, ...], /
) -> tuple[Any, ...]: ...
