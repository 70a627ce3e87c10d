"""Frames a user's WGSL. Names may be used before they are declared, so ours go last and lines stay put."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.native import native_plan
from kbuild.backends.shared.native.native_prelude import NativeSource
from kbuild.backends.shared.text.framing import comment, line_directive, span_at
from kbuild.backends.shared.text.pieces import conversions
from kbuild.backends.wgpu import wgsl
from kbuild.backends.wgpu.bindings import BindingChecker
from kbuild.backends.wgpu.reflect import SCALARS, TYPE_FEATURES, Reflection, Unknown
from kbuild.backends.wgpu.wgsl import Declaration, Token
from kbuild.core import templates
from kbuild.core.dtypes import Number
from kbuild.core.errors import GENERATED, SourceError, Span, Unsupported, did_you_mean
from kbuild.core.instance import Instance, NativeStep
from kbuild.core.plan import Launch

PRELUDE = "wgsl/prelude.j2"
FEATURES = {**TYPE_FEATURES, "subgroupBarrier": "subgroup-barrier"}
SUBGROUP_BUILTINS = ("subgroup_size", "subgroup_id", "subgroup_invocation_id", "num_subgroups")


@dataclass(frozen=True, order=True)
class Edit:
    start: int
    end: int
    text: str


def emit(source: NativeSource, steps: Sequence[NativeStep]) -> Emitted:
    path, text, instance = source.path, source.text, source.instance
    native_plan.require_plain_args(steps, instance, "WGSL")
    shader = _Shader(path, text, instance)
    launches = []
    for name, step in zip(instance.entry_names(len(steps)), steps, strict=True):
        group = native_plan.step_group(step, instance) if step.group else shader.group(step.entry)
        launch = native_plan.launch_of(name, step, instance, group)
        if launch.shared_bytes != "0":
            raise Unsupported("WGSL has no dynamic shared memory, so it cannot take `shared_bytes`")
        launches.append(launch)
    if instance.max_inner_dims is None and not shader.is_sized_by_us(steps[0].entry):
        own_size = dict(zip(native_plan.AXES, shader.group(steps[0].entry), strict=True))
        shader = _Shader(path, text, replace(instance, constants=instance.constants | own_size))
    params, alignments = BindingChecker(shader.reflection, instance, shader.span).check()
    framed = shader.frame(steps, launches)
    module = wgsl.parse(framed)
    plan = native_plan.plan_of(instance, list(native_plan.with_derivations(launches, instance)), alignments)
    return Emitted(
        framed,
        replace(plan, params=params),
        tuple(native_plan.entry_of(launch, Reflection(module).info(launch.entry)) for launch in launches),
        _features(module),
    )


def _literal(name: str, value: Number) -> str:
    if not math.isfinite(value):
        raise Unsupported(f"{name} is {value}, and a WGSL constant must be finite")
    return repr(value if isinstance(value, float) else int(value))


def _features(module: wgsl.Module) -> tuple[str, ...]:
    words = module.words - module.declarations.keys()
    features = {feature for word, feature in FEATURES.items() if word in words}
    if any(word in SUBGROUP_BUILTINS or (word[:8] == "subgroup" and word[8:9].isupper()) for word in words):
        features.add("subgroup")
    return tuple(sorted(features))


class _Shader:
    def __init__(self, path: str, text: str, instance: Instance) -> None:
        self.path, self.instance = path, instance
        self.text = _with_uniform_last(_with_overrides_fixed(text, instance))
        self.module = wgsl.parse(self.text)
        self.additions = list(self._additions())
        self.reflection = Reflection(wgsl.parse("\n".join([self.text, *self.additions])))
        self._check_own_constants()

    def span(self, token: Token) -> Span:
        return span_at(self.path, self.text, token.start, len(token.text))

    def _additions(self) -> Iterator[str]:
        instance = self.instance
        defines = {name: body for name, body in instance.defines.items() if name in self.module.words}
        wanted = self.module.words.union(*(wgsl.parse(body).words for body in defines.values()))
        wanted -= self.module.declarations.keys()
        for dtype in (dtype for name, dtype in instance.types.items() if name in wanted):
            if dtype not in SCALARS:
                raise Unsupported(f"WGSL has no {dtype} type")
        yield from (f"alias {name} = {dtype};" for name, dtype in instance.types.items() if name in wanted)
        yield from conversions(PRELUDE, wanted)
        for name, value in instance.constants.items():
            if name in wanted:
                yield f"const {name} = {_literal(name, value)};"
        yield from (f"const {name} = {body or 'true'};" for name, body in defines.items() if name in wanted)

    def _check_own_constants(self) -> None:
        """A shader that fixes a tuned constant for itself would disagree with the grid."""
        for name, value in self.instance.constants.items():
            declaration = self.module.declarations.get(name)
            if declaration is None or declaration.keyword != "const":
                continue
            if name in native_plan.AXES and self.instance.max_inner_dims is None:
                continue
            with suppress(Unknown):
                if (own := self.reflection.integer(declaration.value)) != int(value):
                    message = f"{name} is {own} here and {value} in the spec"
                    raise SourceError(message, self.span(declaration.name), "remove it: kbuild declares it")

    def function(self, entry: str) -> Declaration:
        declarations = self.module.declarations
        entries = [name for name, found in declarations.items() if "compute" in found.attributes]
        if entry not in entries:
            place = self.span(declarations[entries[0]].name) if entries else Span(self.path, 1, 1)
            hint = did_you_mean(entry, entries) or "name the function with `entry:` in the spec"
            raise SourceError(f"there is no @compute function '{entry}' in this file", place, hint)
        return declarations[entry]

    def is_sized_by_us(self, entry: str) -> bool:
        size = self.function(entry).attributes.get("workgroup_size")
        return size is None or any(axis in self.text[size.start : size.end] for axis in native_plan.AXES)

    def group(self, entry: str) -> tuple[int, ...]:
        function = self.function(entry)
        if self.instance.max_inner_dims is not None or "workgroup_size" not in function.attributes:
            return native_plan.group_of(self.instance)
        if (group := self.reflection.group(entry)) is None:
            message = "cannot work out this function's @workgroup_size"
            raise SourceError(message, self.span(function.name), "state it in the spec as `max_inner_dims`")
        return group

    def frame(self, steps: Sequence[NativeStep], launches: Sequence[Launch]) -> str:
        edits: dict[str, list[Edit]] = {}
        copies = []
        for step, launch in zip(steps, launches, strict=True):
            function = self.function(step.entry)
            if step.entry in edits:
                # One entry point cannot call another, so a later step gets a copy.
                start, end = function.tokens[0].start, function.tokens[-1].end
                copies.append(_apply(self.text[:end], _entry_edits(function, launch))[start:])
            else:
                edits[step.entry] = _entry_edits(function, launch)
        uses_f16 = "f16" in self.module.words or any(line.endswith("= f16;") for line in self.additions)
        return templates.render(
            "native/wgpu.wgsl.j2",
            title=comment(self.instance.debug_name),
            enable_f16=uses_f16 and "f16" not in self.module.enabled,
            source_marker=line_directive(self.path),
            source=_apply(self.text, [edit for group in edits.values() for edit in group]),
            end_marker=line_directive(GENERATED),
            additions=self.additions + copies,
        )


def _entry_edits(function: Declaration, launch: Launch) -> list[Edit]:
    size = f"@workgroup_size({', '.join(launch.group)})"
    rename = Edit(function.name.start, function.name.end, launch.entry)
    if written := function.attributes.get("workgroup_size"):
        return [rename, Edit(written.start, written.end, size)]
    after = function.attributes["compute"].end
    return [rename, Edit(after, after, f" {size}")]


def _with_overrides_fixed(text: str, instance: Instance) -> str:
    """An `override` that the spec gives a value becomes a constant."""
    edits = []
    for name, declaration in wgsl.parse(text).declarations.items():
        is_ours = instance.max_inner_dims or name not in native_plan.AXES or not declaration.value
        if declaration.keyword == "override" and name in instance.constants and is_ours:
            typed = f"{name}: {wgsl.spell(declaration.type)}" if declaration.type else name
            fixed = f"const {typed} = {_literal(name, instance.constants[name])};"
            edits.append(Edit(declaration.tokens[0].start, declaration.tokens[-1].end, fixed))
    return _apply(text, edits)


def _with_uniform_last(text: str) -> str:
    """Many shaders bind their scalars before their arrays. The arrays keep their order."""
    reflection = Reflection(wgsl.parse(text))
    bound = [one for one in reflection.declarations.values() if "binding" in one.attributes]
    by_number = {}
    with suppress(Unknown):
        by_number = {reflection.attribute(one, "binding"): one for one in bound}
    if by_number.keys() != set(range(len(bound))):
        return text  # checking the bindings says what is wrong
    order = sorted(range(len(bound)), key=lambda number: "uniform" in by_number[number].qualifiers)
    moved = {new: by_number[old].attributes["binding"] for new, old in enumerate(order) if new != old}
    return _apply(text, [Edit(place.start, place.end, f"@binding({new})") for new, place in moved.items()])


def _apply(text: str, edits: Sequence[Edit]) -> str:
    """Every line keeps its number."""
    for edit in sorted(edits, reverse=True):
        lines = "\n" * text.count("\n", edit.start, edit.end)
        text = text[: edit.start] + edit.text + lines + text[edit.end :]
    return text
