"""Checks a user's WGSL bindings against the spec's `args`."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from kbuild.backends.shared.devices import packing
from kbuild.backends.shared.native import native_plan
from kbuild.backends.wgpu import wgsl
from kbuild.backends.wgpu.pipelines import UNIFORM_PADDING_BYTES
from kbuild.backends.wgpu.reflect import SCALARS, Reflection, Unknown
from kbuild.backends.wgpu.wgsl import Declaration, Token
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError, Span, Unsupported
from kbuild.core.instance import Instance
from kbuild.core.plan import Param
from kbuild.core.rounding import round_up
from kbuild.core.signature import Argument

WORD_BYTES = 4


def _is_same_bits(dtype: str, declared: str | None) -> bool:
    """A size is often an `i32` in the spec and a `u32` in the shader."""
    return declared == dtype or (dtype[0] in "iu" and declared in (f"i{dtype[1:]}", f"u{dtype[1:]}"))


def _as_bound(param: Param) -> Param:
    """A scalar of a type that a uniform cannot hold comes as an f32 or an i32."""
    is_lacking = param.kind == "scalar" and param.dtype not in SCALARS
    return replace(param, dtype=DTYPES[param.dtype].promoted.name) if is_lacking else param


class BindingChecker:
    def __init__(self, reflection: Reflection, instance: Instance, span: Callable[[Token], Span]) -> None:
        self.reflection = reflection
        self.span = span
        self.arrays = [arg for arg in instance.args if arg.is_array]
        self.params = {param.name: _as_bound(param) for param in native_plan.params_of(instance)}
        self.scalars = [param for param in self.params.values() if param.kind == "scalar"]
        self.alignments: dict[str, int] = {}

    def check(self) -> tuple[tuple[Param, ...], dict[str, int]]:
        """The parameters as they are bound, and the bytes that vectors need their arrays aligned to."""
        for variable in self.reflection.declarations.values():
            if "binding" in variable.attributes:
                # What cannot be worked out here is still checked by wgpu, against the pipeline's layout.
                with suppress(Unknown):
                    self._variable(variable)
        return tuple(self.params.values()), self.alignments

    def _error(self, message: str, declaration: Declaration) -> SourceError:
        places = [f"{index} is '{arg.name}'" for index, arg in enumerate(self.arrays)]
        if self.scalars:
            fields = ", ".join(f"{param.name}: {param.dtype}" for param in self.scalars)
            places.append(f"{len(self.arrays)} is a uniform struct {{ {fields} }}")
        return SourceError(message, self.span(declaration.name), f"in group 0, binding {', '.join(places)}")

    def _variable(self, variable: Declaration) -> None:
        name = variable.name.text
        index = self.reflection.attribute(variable, "binding") or 0
        if self.reflection.attribute(variable, "group") or index >= len(self.arrays) + bool(self.scalars):
            raise self._error(f"the spec has no argument for '{name}' to be bound to", variable)
        space = "storage" if index < len(self.arrays) else "uniform"
        if space not in variable.qualifiers:
            raise self._error(f"'{name}' has binding {index}, so it must be a var<{space}>", variable)
        if space == "storage":
            self._array(variable, self.arrays[index])
        else:
            self._uniform(variable)

    def _array(self, variable: Declaration, arg: Argument) -> None:
        name, is_writable = variable.name.text, "read_write" in variable.qualifiers
        if arg.is_output and not is_writable:
            raise self._error(f"'{arg.name}' is an output, so '{name}' must be read_write", variable)
        self.params[arg.name] = replace(self.params[arg.name], kind="write" if is_writable else "read")
        layout = self.reflection.layout(variable.type)
        dtype = DTYPES[arg.dtype]
        # Small elements come packed in words, and a float is updated atomically through its bits.
        is_packed = dtype.size_bytes < WORD_BYTES or any(token.text == "atomic" for token in variable.type)
        is_raw = is_packed and layout.scalar in ("u32", "i32")
        if layout.scalar and not is_raw and not _is_same_bits(arg.dtype, layout.scalar):
            if arg.dtype not in SCALARS:
                raise Unsupported(f"WGSL has no {arg.dtype} type")
            raise self._error(f"'{name}' holds {layout.scalar}, but '{arg.name}' holds {arg.dtype}", variable)
        if layout.scalar and layout.alignment > max(dtype.size_bytes, WORD_BYTES):
            self.alignments[arg.name] = layout.alignment

    def _uniform(self, variable: Declaration) -> None:
        struct = self.reflection.struct(variable.type)
        fields = (
            self.reflection.fields(struct)
            if struct
            else [(variable, 0, self.reflection.layout(variable.type))]
        )
        if len(fields) < len(self.scalars):
            missing = self.scalars[len(fields)].name
            raise self._error(f"the uniform has no member for '{missing}'", struct or variable)
        offsets = packing.offsets(packing.struct_codes(self.scalars))
        for (member, offset, layout), param, wanted in zip(fields, self.scalars, offsets, strict=False):
            name = member.name.text
            if not _is_same_bits(param.dtype, layout.element) or layout.count != 1:
                declared = wgsl.spell(self.reflection.resolve(member.type))
                raise self._error(f"'{name}' is {declared}, but '{param.name}' is {param.dtype}", member)
            if name != param.name and any(name == other.name for other in self.scalars):
                raise self._error(f"'{name}' is in the place of '{param.name}'", member)
            if offset != wanted:
                raise self._error(f"'{name}' is at byte {offset}, but '{param.name}' is at {wanted}", member)
        self._padding([(member, offset + layout.size) for member, offset, layout in fields], offsets[-1] + 1)

    def _padding(self, ends: Sequence[tuple[Declaration, int]], used_bytes: int) -> None:
        for member, end in ends[len(self.scalars) :]:
            name = member.name.text
            is_padding = name.startswith("_") or "pad" in name.lower()
            if not is_padding or end > round_up(used_bytes, UNIFORM_PADDING_BYTES):
                raise self._error(f"the spec has no scalar for '{name}'", member)
