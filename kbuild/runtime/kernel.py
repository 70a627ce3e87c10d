"""A kernel as an application calls it."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

from kbuild.core.errors import ArgumentError
from kbuild.core.manifest import Variant
from kbuild.core.signature import Signature
from kbuild.runtime.call import declaration
from kbuild.runtime.call_site import CallSite
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.devices import Devices
from kbuild.runtime.dispatch import Dispatcher
from kbuild.runtime.fast_path import FastPath
from kbuild.runtime.selection import Selection


class Kernel:
    """Call it with the spec's `args`, by keyword or in order. Sizes, and outputs, may be left out."""

    def __init__(self, name: str, catalog: Catalog, devices: Devices) -> None:
        self.name = name
        self._dispatcher = Dispatcher(name, catalog, devices)
        self._sites: dict[tuple[Any, ...], CallSite] = {}
        self._latest = FastPath()
        self._torch_ops: dict[str | None, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    @property
    def signature(self) -> Signature:
        return self._dispatcher.record.signature

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self._dispatcher.record.variants

    def __repr__(self) -> str:
        return f"<kbuild.Kernel {self.name}({', '.join(map(declaration, self.signature.args))})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the best variant for these arguments, and returns the `out` and `inout` arrays."""
        expected = self._latest.follower
        try:
            if (result := expected.attempt(args, kwargs)) is None:
                return self._call(args, kwargs)
        except ArgumentError as error:
            raise self._named(error) from None
        self._latest = expected
        return result

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        values = [*args, *kwargs.values()]
        site = self._sites.get((*kwargs, *map(type, values))) or self._site(values, list(kwargs))
        if site.is_traced:
            return self._stage(site, values)
        prepared, slots = site.find(values)
        result = prepared.complete(values, slots)
        prepared.run(slots)
        if fast_path := site.fast_path(prepared, values):
            self._latest.follower = self._latest = fast_path
        return result

    def bind(self, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """Checks the arguments once. Each call of the result runs the kernel on those same arrays."""
        values = [*args, *kwargs.values()]
        try:
            prepared, slots = self._site(values, list(kwargs)).find(values)
            return prepared.repeater(values, slots, prepared.complete(values, slots))
        except ArgumentError as error:
            raise self._named(error) from None

    def select(self, /, *args: Any, **kwargs: Any) -> Selection:
        """The variant that a call with these arguments would run."""
        values = [*args, *kwargs.values()]
        try:
            return self._site(values, list(kwargs)).find(values)[0].selection
        except ArgumentError as error:
            raise self._named(error) from None

    def torch_op(self, name: str | None = None) -> Callable[..., Any]:
        """Registers a PyTorch custom op, and gives a function for it that `torch.compile` can trace.

        The function takes and returns what the kernel does. `name` is the op's, as `namespace::name`.
        """
        from kbuild.runtime.torch_op import register

        with self._lock:
            if name not in self._torch_ops:
                self._torch_ops[name] = register(self, self.signature, self._dispatcher.usable, name)
            return self._torch_ops[name]

    def jax_function(self) -> Callable[..., Any]:
        """A function that always runs as a step of an XLA program, as a call under `jax.jit` does."""

        def function(*args: Any, **kwargs: Any) -> Any:
            values = [*args, *kwargs.values()]
            try:
                return self._stage(self._site(values, list(kwargs)), values)
            except ArgumentError as error:
                raise self._named(error) from None

        function.__name__ = self.name
        return function

    def _stage(self, site: CallSite, values: Sequence[Any]) -> Any:
        from kbuild.runtime.jax_call import stage

        return stage(self, self._dispatcher, dict(zip(site.names, values, strict=True)))

    def _site(self, values: Sequence[Any], keywords: Sequence[str]) -> CallSite:
        if (key := (*keywords, *map(type, values))) not in self._sites:
            self._sites[key] = CallSite(self._dispatcher, values, keywords)
        return self._sites[key]

    def _named(self, error: ArgumentError) -> ArgumentError:
        return ArgumentError(f"{self.name}: {error}")
