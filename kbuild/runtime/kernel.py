"""A kernel as an application calls it."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakValueDictionary

from kbuild import backends
from kbuild.core import forks
from kbuild.core.errors import ArgumentError
from kbuild.core.manifest import Variant
from kbuild.core.signature import Signature
from kbuild.runtime import frameworks, showing
from kbuild.runtime.arguments import number_in
from kbuild.runtime.arrays import is_compiling, is_numpy_scalar, is_tensor, is_traced, kind_of
from kbuild.runtime.bound import Bound
from kbuild.runtime.catalog import Catalog
from kbuild.runtime.devices import Devices
from kbuild.runtime.dispatch import Dispatcher, Stage
from kbuild.runtime.extension import core
from kbuild.runtime.selection import Selection

if TYPE_CHECKING:
    from kbuild.runtime.pairing import Pairing
    from kbuild.runtime.torch_calls import TorchCalls
    from kbuild.runtime.torch_op import TorchOp

# A pool's worker is sent its kernel again with each task, and must not load it each time.
KEPT_UNPICKLED = 64


class Kernel:
    __doc__ = showing.Help(
        "Call it with the spec's `args`, by keyword or in order. Sizes, and outputs, may be left out."
    )

    _own_op: "TorchOp"

    def __init__(
        self,
        name: str,
        catalog: Catalog,
        devices: Devices,
        others: "WeakValueDictionary[str, Kernel] | None" = None,
    ) -> None:
        """`others` are the kernels of the same library."""
        self._others, self._held = WeakValueDictionary() if others is None else others, dict[str, Kernel]()
        self._others[name] = self
        self._token = str(id(self))
        frameworks.KERNELS_BY_TOKEN[self._token] = self
        self.name, self._catalog, self._devices = name, catalog, devices
        self._read: Dispatcher | None = None
        self._torch_ops: dict[str | None, TorchOp] = {}
        self._packed = b""

    def read(self) -> Dispatcher:
        """Decodes the kernel's records, once."""
        if self._read is None:
            with forks.setup_lock:
                self._read = self._read or Dispatcher(self.name, self._catalog, self._devices)
        return self._read

    @property
    def signature(self) -> Signature:
        return self.read().record.signature

    @property
    def variants(self) -> tuple[Variant, ...]:
        return self.read().record.variants

    def _related(self, name: str) -> "Kernel":
        with forks.setup_lock:
            if name not in self._held:
                self._held[name] = self._others.get(name) or Kernel(
                    name, self._catalog, self._devices, self._others
                )
            return self._held[name]

    def _family(self) -> list["Kernel"]:
        """This one, and those that its gradient takes."""
        found = [self]
        for kernel in found:
            names = filter(None, (kernel.signature.backward, kernel.signature.saving))
            found += [one for one in map(kernel._related, names) if one not in found]
        return found

    @cached_property
    def _pairing(self) -> "Pairing":
        from kbuild.runtime.pairing import Pairing

        backward = self._related(self.signature.backward)
        return Pairing(self.signature, backward.signature, backward.read().tables.types)

    @cached_property
    def _torch(self) -> "TorchCalls":
        from kbuild.runtime.torch_calls import TorchCalls

        return TorchCalls(self)

    def __repr__(self) -> str:
        return "\n  ".join([f"<kbuild.Kernel {showing.heading(self)}>", *showing.lines(self)])

    def _repr_html_(self) -> str:
        return showing.as_html(self, only_largest=False)

    def _help(self) -> str:
        return "\n".join([showing.heading(self), "", *showing.lines(self, only_largest=False)])

    def __copy__(self) -> Self:
        """A kernel never changes, so it is its own copy, as a function is."""
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds a bundle of this kernel, so it needs no file, and no rebuild can change it."""
        from kbuild.runtime.bundling import excerpt

        choice = self._devices.choice
        with forks.setup_lock:
            self._packed = self._packed or excerpt(self._catalog, [one.name for one in self._family()])
        _by_pickle.setdefault(key := (self._packed, *choice, self.name), self)
        return unpickle, key

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the best variant for these arguments, and returns the `out` and `inout` arrays."""
        if is_compiling():
            from kbuild.runtime.torch_tracing import compiled_call

            return compiled_call(self, self.torch_op(), args, kwargs)
        dispatcher = self._read or self.read()
        try:
            result = core.call(dispatcher.kernel, dispatcher, args, kwargs, False)
            return self._call_declined(self._by_name(args, kwargs)) if result is None else result
        except ArgumentError as error:
            return self._call_converted(args, kwargs, self._named(error))

    def _call_converted(self, args: tuple[Any, ...], kwargs: dict[str, Any], error: ArgumentError) -> Any:
        """Under autocast, dtypes that fit no case are no mistake."""
        converted = {}
        if any(map(is_tensor, (*args, *kwargs.values()))):
            with suppress(ArgumentError):
                converted = self._torch.autocast(given := self._by_name(args, kwargs))
        if not converted:
            raise error from None
        return self(**given | converted)

    def _by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(self.read().names(len(args), kwargs), [*args, *kwargs.values()], strict=True))

    def _call_declined(self, given: dict[str, Any]) -> Any:
        """The core leaves alone a call that a framework may have to see."""
        if any(map(is_traced, given.values())):
            return self._stage(given)
        from kbuild.runtime import torch_state

        calls = self._torch
        if calls.training and torch_state.is_differentiating_transform():
            return calls.differentiated(given | calls.autocast(given), calls.training.transformed)
        if torch_state.is_intercepted(filter(is_tensor, given.values())):
            return self._call_through_op(given)
        given |= calls.autocast(given)
        if calls.training and calls.is_differentiated(given):
            return calls.differentiated(given, calls.training.eagerly)
        calls.warn(given)
        return self._call_vetted(given)

    def _call_vetted(self, given: dict[str, Any]) -> Any:
        """PyTorch has already seen this call, or need not."""
        dispatcher = self._read or self.read()
        try:
            return core.call(dispatcher.kernel, dispatcher, (), given, True)
        except ArgumentError as error:
            raise self._named(error) from None

    def _call_through_op(self, given: dict[str, Any]) -> Any:
        op = self.torch_op()
        given |= {name: value.item() for name, value in given.items() if is_numpy_scalar(value)}
        if refusal := op.refusal(given):
            raise ArgumentError(f"PyTorch is tracing or transforming this call, so {refusal}")
        return op.as_plain_call(given)

    def bind(self, /, *args: Any, **kwargs: Any) -> Callable[[], Any]:
        """Checks the arguments once. Each call of the result runs the kernel on those same arrays."""
        try:
            given = self._by_name(args, kwargs)
            if tensors := list(filter(is_tensor, given.values())):
                from kbuild.runtime import torch_state

                if torch_state.is_intercepted(tensors):
                    raise ArgumentError("PyTorch is tracing or transforming this call, so it cannot be bound")
                # Scalars are read only now, and the arrays at each call.
                self._torch.warn({arg.name: given[arg.name] for arg in self.signature.scalars})
            prepared = self.read().prepare(given, Stage.OUTPUTS)
        except ArgumentError as error:
            raise self._named(error) from None
        arrays = self.read().describe(prepared).arrays
        # Each call under autograd gives its results a history, which must not lead back into the last one's.
        own = [name for name in arrays if given.get(name) is None and tensors and self.signature.backward]
        given = self._as_bound(given | arrays)

        def plain() -> Any:
            return self(**{**given, **{name: given[name].detach() for name in own}})

        def repeat() -> Any:
            return plain() if is_compiling() or (result := core.repeat(prepared)) is None else result

        return Bound.of(repeat, self, given)

    def _as_bound(self, given: dict[str, Any]) -> dict[str, Any]:
        """The keywords of a plain call that does the same. A number in an array is read now."""
        arrays = {arg.name: arg for arg in self.signature.arrays}
        for name, value in given.items():
            if name not in arrays:
                given[name] = number_in(value)
            elif (kind := kind_of(value)) and kind.is_immutable and not arrays[name].is_input:
                given[name] = None
        return given

    def select(self, /, *args: Any, **kwargs: Any) -> Selection:
        """The variant that a call with these arguments would run."""
        try:
            selection = self.read().examine(self._by_name(args, kwargs), Stage.VARIANT).selection
        except ArgumentError as error:
            raise self._named(error) from None
        assert selection is not None
        return selection

    def torch_op(self, name: str | None = None) -> "TorchOp":
        """Registers a PyTorch custom op, and gives a function for it that `torch.compile` can trace.

        The function takes and returns what the kernel does. `name` is the op's, as `namespace::name`.
        """
        if name is None and is_compiling():
            from kbuild.runtime.torch_tracing import register_now

            register_now(self._token)
            return self._own_op
        frameworks.require("torch")
        from kbuild.runtime.torch_op import TorchOp

        with forks.setup_lock:
            if name not in self._torch_ops:
                self._torch_ops[name] = TorchOp(self, name)
                if name is None:
                    self._own_op = self._torch_ops[name]
            return self._torch_ops[name]

    def jax_function(self) -> Callable[..., Any]:
        """A function that always runs as a step of an XLA program, as a call under `jax.jit` does."""
        frameworks.require("jax")
        from kbuild.runtime.jax_call import register

        register(self)
        function = partial(Kernel._call_staged, self)
        vars(function).update(__name__=self.name)
        return function

    def _call_staged(self, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._stage(self._by_name(args, kwargs))
        except ArgumentError as error:
            raise self._named(error) from None

    def _stage(self, given: dict[str, Any]) -> Any:
        frameworks.require("jax")
        from kbuild.runtime.jax_call import stage

        return stage(self, given)

    def _named(self, error: ArgumentError) -> ArgumentError:
        """An error that comes back through the op has its name already."""
        return ArgumentError(f"{self.name}: {str(error).removeprefix(f'{self.name}: ')}")


_by_pickle: WeakValueDictionary[tuple[bytes, str | None, int, str], Kernel] = WeakValueDictionary()


@lru_cache(maxsize=KEPT_UNPICKLED)
def unpickle(bundle: bytes, backend: str | None, index: int, name: str = "") -> Kernel:
    """Stored pickles name this function. Equal ones give one kernel."""
    from kbuild.runtime.bundle import BundleCatalog

    if kernel := _by_pickle.get((bundle, backend, index, name)):
        return kernel
    catalog = BundleCatalog(bundle, "a pickled kernel")
    kernel = Kernel(
        name or catalog.names[0], catalog, Devices(backends.get(backend) if backend else None, index)
    )
    kernel._packed = bundle
    return _by_pickle.setdefault((bundle, backend, index, name), kernel)
