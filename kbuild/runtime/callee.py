"""A kernel as the frameworks' adapters see it. They cannot import `Kernel`, which imports them."""

from collections.abc import Sequence
from typing import Any, Protocol

from kbuild.core.manifest import Variant
from kbuild.core.signature import Signature
from kbuild.runtime.dispatch import Dispatcher
from kbuild.runtime.pairing import Pairing


class Callee(Protocol):
    name: str

    @property
    def signature(self) -> Signature: ...

    @property
    def variants(self) -> tuple[Variant, ...]: ...

    @property
    def _pairing(self) -> Pairing: ...

    @property
    def _torch(self) -> Any: ...

    def read(self) -> Dispatcher: ...

    def torch_op(self) -> Any: ...

    def _related(self, name: str) -> "Callee": ...

    def _family(self) -> Sequence["Callee"]: ...

    def _call_vetted(self, given: dict[str, Any]) -> Any: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any: ...

    def __hash__(self) -> int: ...
