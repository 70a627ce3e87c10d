"""Reads a kernel's body, in any of its forms, into implementations."""

import os.path
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePath
from typing import Any, Literal, cast

from kbuild.core.errors import Span, did_you_mean
from kbuild.core.formula import Formula, Reduction, Snippet
from kbuild.core.hardware import Target
from kbuild.core.instance import NativeStep
from kbuild.core.signature import Signature
from kbuild.spec import arguments, limits
from kbuild.spec.context import Context
from kbuild.spec.fields import count_problem
from kbuild.spec.kernel import INNER_NAMES, Body, Budget, Implementation, numeric_defines
from kbuild.spec.models import BY_SUFFIX, BodyModel, ImplementationModel, KernelModel, StepModel

PORTABLE = "portable"
BODY_KEYS = ("compute", "elementwise", "reduce", "source", "implementations")
ENTRY = re.compile(r"[A-Za-z_][\w:]*(<[\w:<>, *&+/()-]*>)?", re.ASCII)
_REDUCTION = re.compile(r"\s*(sum|max|min)\s*\((.+)\)\s*", re.DOTALL)


def read_implementations(model: KernelModel, signature: Signature, context: Context) -> list[Implementation]:
    """An implementation with no body retunes the kernel's own, and replaces it on the backends it names."""
    retunings = [listed for listed in model.implementations if not _has_body(listed)]
    found = []
    if _has_body(model) and all(listed.targets for listed in retunings):
        replaced = tuple(target for listed in retunings for target in listed.targets if ":" not in target)
        own = _Reader(model, context, signature, model, context).implementations()
        found += [replace(one, excluded=one.excluded + replaced) for one in own]
    for index, listed in enumerate(model.implementations):
        found += _Reader(
            model, context, signature, listed, context.at("implementations", index)
        ).implementations()
    if not _has_body(model) and not model.implementations and context.is_sound(*BODY_KEYS):
        hint = "add `compute`, `elementwise`, `reduce`, `source` or `implementations`"
        context.error(f"the kernel '{model.name}' has no body", hint)
    return found


def _has_body(model: BodyModel) -> bool:
    return bool(model.compute or model.elementwise or model.reduce or model.source)


def _group_param(index: int) -> str:
    return f"STEP{index + 1}_GROUP"


class _Reader:
    """Reads one set of body keys. What they leave out comes from the kernel's own."""

    def __init__(
        self,
        kernel: KernelModel,
        kernel_context: Context,
        signature: Signature,
        own: BodyModel,
        context: Context,
    ) -> None:
        self.kernel, self.kernel_context, self.signature = kernel, kernel_context, signature
        self.own, self.context = own, context
        self.defines = kernel.defines | own.defines
        self.params = kernel.params | own.params
        self.levels = [(kernel, kernel_context), (own, context)] if own is not kernel else [(own, context)]
        self.written, self.written_at = self.levels[-1 if _has_body(own) else 0]

    @property
    def constants(self) -> list[str]:
        return ["VEC", *INNER_NAMES, *self.params, *self.kernel.specialize, *numeric_defines(self.defines)]

    def get(self, key: str) -> tuple[Any, Context]:
        """A key's value and place, from the implementation if it has it."""
        model, context = self.levels[-1] if getattr(self.own, key) is not None else self.levels[0]
        return getattr(model, key), context.at(key)

    def expression(self, text: str, context: Context) -> str:
        signature = self.signature
        scalars = [arg.name for arg in (*signature.scalars, *signature.derived)]
        known = [*signature.sizes, *signature.strides, *scalars, *signature.optional, *self.constants]
        errors_before = len(context.errors)
        context.expression(text, known, arguments.type_names(self.kernel))
        if len(context.errors) > errors_before:
            context.unsound.add("constraints")
        return text

    def implementations(self) -> Iterator[Implementation]:
        if not _has_body(self.written):
            if self.context.is_sound(*BODY_KEYS):
                self.context.error(
                    "the implementation has no body", "add `compute`, `elementwise`, `reduce` or `source`"
                )
            return
        common, sources = self.common(), self.sources()
        natives = {backend: path for backend, path in sources.items() if backend != PORTABLE}
        if self.written.compute or self.written.elementwise or self.written.reduce:
            if PORTABLE in sources:
                self.context.key_error(
                    "source", "the body is given twice, in the spec and as portable source"
                )
            yield replace(common, body=self.declarative(common.body), excluded=(*common.excluded, *natives))
        elif PORTABLE in sources:
            steps = (NativeStep(self.entry(*self.get("entry"))),)
            body = replace(common.body, path=sources[PORTABLE], steps=steps)
            body = replace(body, include=self.include(body.path))
            yield replace(common, body=body, excluded=(*common.excluded, *natives))
        for backend, path in natives.items():
            own = tuple(target for target in common.targets if Target.parse(target).backend == backend)
            body = replace(common.body, form="native", path=path, steps=self.steps(backend))
            body = replace(body, include=self.include(path))
            if own or not common.targets:
                params = common.params | self.step_params()
                yield replace(common, body=body, targets=own or (backend,), params=params)
        is_only_body = self.own is not self.kernel or not self.kernel.implementations
        is_only_body &= self.context.is_sound(*BODY_KEYS)
        for key in ("grid", "shared_bytes", "steps"):
            if getattr(self.own, key) is not None and not natives and is_only_body:
                message = f"`{key}` is for native source; a portable body's loops give its launch shape"
                self.context.key_error(key, message)
        if self.own.include and not sources and is_only_body:
            self.context.key_error("include", "`include` is for a `source` file; use `defines` here")

    def include(self, source: str) -> tuple[str, ...]:
        """A header that is not beside the spec is left to the search that any `#include` makes."""
        names = []
        for model, context in self.levels:
            for index, name in enumerate(model.include):
                path = context.at("include", index).folder / name
                if os.path.isfile(path) and not PurePath(name).is_absolute():  # noqa: PTH113
                    beside = (context.settings.root / source).parent.resolve()
                    name = os.path.relpath(path.parent.resolve() / path.name, beside)
                names.append(name)
        return tuple(dict.fromkeys(names))

    def include_dirs(self) -> tuple[str, ...]:
        own = [
            context.at("include_dirs", index).path(text, folder=True)
            for model, context in reversed(self.levels)
            for index, text in enumerate(model.include_dirs)
        ]
        return tuple(dict.fromkeys([*own, *self.context.settings.include_dirs]))

    def common(self) -> Implementation:
        budget, bounds, sizes = (self.get(key)[0] for key in ("budget", "max_inner_dims", "vector_sizes"))
        body = Body(
            form="portable",
            path=self.context.relative(self.context.node.span.file),
            steps=(NativeStep(self.kernel.name),),
            defines=self.defines,
            include_dirs=self.include_dirs(),
            flags=self.flags(),
            fast_math=bool(self.get("fast_math")[0]),
            evict_inputs=self.get("evict_inputs")[0],
            budget=Budget(**budget.model_dump()) if budget else Budget(),
        )
        is_listed = isinstance(self.own, ImplementationModel)
        return Implementation(
            body=body,
            name=self.own.name if isinstance(self.own, ImplementationModel) else None,
            targets=self.targets(),
            excluded=self.excluded(),
            dtypes=self.dtypes(),
            vector_sizes=sizes and tuple(sizes),
            max_inner_dims=bounds and tuple(map(tuple, bounds)),
            params={name: tuple(values) for name, values in self.params.items()},
            constraints=tuple(
                self.expression(text, context.at("constraints", index))
                for model, context in self.levels
                for index, text in enumerate(model.constraints)
            ),
            max_variants=self.own.max_variants if is_listed else None,
        )

    def targets(self) -> tuple[str, ...]:
        targets = self.own.targets if isinstance(self.own, ImplementationModel) else []
        for index, target in enumerate(targets):
            self.context.at("targets", index).check_target(target)
        return tuple(targets)

    def excluded(self) -> tuple[str, ...]:
        excluded = self.own.exclude if isinstance(self.own, ImplementationModel) else []
        for index, backend in enumerate(excluded):
            self.context.at("exclude", index).check_backend(backend)
        return tuple(excluded)

    def dtypes(self) -> dict[str, tuple[str, ...]]:
        dtypes = self.kernel.dtypes | self.own.dtypes
        names = [name for name in arguments.type_names(self.kernel) if name != "ACC"]
        for name in names:
            if name not in dtypes:
                self.context.error(f"this body gives no dtypes for '{name}'", "add `dtypes` to it")
                self.context.unsound.add("dtypes")
        return {name: tuple(dtypes[name]) for name in names if name in dtypes}

    def flags(self) -> dict[str, tuple[str, ...]]:
        flags = dict(self.context.settings.flags)
        for model, context in self.levels:
            for backend, more in model.flags.items():
                context.check_backend(backend, context.node.key_span("flags", backend))
                flags[backend] = (*flags.get(backend, ()), *more)
        return flags

    def sources(self) -> dict[str, str]:
        """Paths by backend, or under PORTABLE."""
        sources = {}
        for key, text in self.written.source.items():
            path = self.written_at.at("source", key).path(text)
            if key == BY_SUFFIX:
                sources.update(dict.fromkeys(self.languages_of(path), path))
            elif self.context.check_backend(key, self.written_at.node.key_span("source", key), [PORTABLE]):
                sources[key] = path
            else:
                self.context.unsound.add("source")
        return sources

    def languages_of(self, path: str) -> list[str]:
        suffix, languages = PurePath(path.removesuffix(".j2")).suffix.lower(), self.context.languages
        if suffix == ".okl":
            return [PORTABLE]
        suffix = ".cu" if suffix == ".cuh" else suffix
        named = [Target.parse(target).backend for target in self.targets() if self.written is self.own]
        by_suffix = [name for name, language in languages.items() if language.suffix == suffix]
        return [name for name in named if name in languages] or by_suffix or [PORTABLE]

    def entry(self, text: str | None, context: Context) -> str:
        if text is not None and (not ENTRY.fullmatch(text.strip()) or "/*" in text or "//" in text):
            context.error(f"'{text}' is not a function's name", "write `scan`, or `ns::scan<T, TILE>`")
        return (text or self.kernel.name).strip()

    def steps(self, backend: str) -> tuple[NativeStep, ...]:
        steps, context = self.get("steps")
        if steps == []:
            context.error("the list is empty")
        listed = enumerate(steps or [StepModel()])
        return tuple(self.step(step, index, context.at(index), backend) for index, step in listed)

    def step_params(self) -> dict[str, tuple[int, ...]]:
        """A step's choice of groups is tuned as a param is."""
        listed = enumerate(self.get("steps")[0] or ())
        choices = {_group_param(index): step.max_inner_dims or () for index, step in listed}
        return {name: tuple(range(len(groups))) for name, groups in choices.items() if len(groups) > 1}

    def step_group(self, step: StepModel, index: int, context: Context) -> tuple[str, ...]:
        groups, types = step.max_inner_dims or [], arguments.type_names(self.kernel)
        for number, group in enumerate(groups):
            for place, axis in enumerate(group):
                at = context.at(number, place) if context.at(number).node.children else context.at(place)
                errors_before = len(context.errors)
                is_open = at.expression(axis, self.constants, types) or "sizeof" in axis
                if not is_open and len(context.errors) == errors_before and (problem := count_problem(axis)):
                    at.error(problem)
        if len(groups) < 2:
            return tuple(groups[0]) if groups else ()
        padded = [[*group, "1", "1"][:3] for group in groups]
        return tuple(
            "".join(f"{_group_param(index)} == {number} ? ({size}) : " for number, size in enumerate(sizes))
            + "1"
            for sizes in zip(*padded, strict=True)
        )

    def step_args(self, step: StepModel, context: Context) -> tuple[str, ...] | None:
        for index, name in enumerate(step.args or () if context.is_sound("args") else ()):
            if name not in self.kernel.args:
                hint = (
                    f"add `{name}: i32` to them"
                    if name in (*self.signature.sizes, *self.signature.strides)
                    else None
                )
                message = f"'{name}' is not one of the kernel's `args`"
                context.at(index).error(message, hint or did_you_mean(name, self.kernel.args))
        return None if step.args is None else tuple(step.args)

    def step(self, step: StepModel, index: int, context: Context, backend: str) -> NativeStep:
        def get(key: str) -> tuple[Any, Context]:
            return self.get(key) if getattr(step, key) is None else (getattr(step, key), context.at(key))

        (grid, grid_context), (shared, shared_context) = get("grid"), get("shared_bytes")
        if grid is None and self.context.languages[backend].needs_grid and context.is_sound("grid", "steps"):
            hint = 'add one, such as grid: ["ceil_div(n, INNER_X)"]'
            self.context.key_error("source", f"native {backend} source needs a `grid`", hint)
        axes = tuple(self.expression(axis, grid_context.at(index)) for index, axis in enumerate(grid or ()))
        return NativeStep(
            self.entry(*get("entry")),
            axes,
            self.expression(shared or "0", shared_context),
            self.step_args(step, context.at("args")),
            self.step_group(step, index, context.at("max_inner_dims")),
        )

    def declarative(self, body: Body) -> Body:
        key: Literal["compute", "elementwise"] = "compute" if self.written.compute else "elementwise"
        if self.written.compute and (self.written.elementwise or self.written.reduce):
            hint = "`elementwise` and `reduce` are short forms of `compute`; keep one of them"
            self.written_at.key_error("compute", "the body is given twice", hint)
        code = self.written.compute or self.written.elementwise
        statements = code and self.snippet(code, self.written_at.at(key))
        reductions = []
        for name, text in (self.written.reduce or {}).items():
            context = self.written_at.at("reduce", name)
            if match := _REDUCTION.fullmatch(text):
                op = cast(Literal["sum", "max", "min"], match[1])
                reductions.append(Reduction(name, op, self.snippet(match[2], context, match.start(2))))
            else:
                hint = "what follows it, such as a division, goes in `elementwise`"
                context.error("a reduction is sum(...), max(...) or min(...) of an expression", hint)
                context.unsound.add("reduce")
        form: Literal["compute", "reduce", "elementwise"] = "reduce" if self.written.reduce else key
        formula = Formula(form, statements or None, tuple(reductions), self.defines)
        return replace(body, form="declarative", formula=formula, knobs=self.knobs(formula.words))

    def knobs(self, words: set[str]) -> tuple[str, ...]:
        """A param that the user's code names is theirs, and tunes nothing."""
        knobs = tuple(name for name in limits.KNOBS if name in self.params and name not in words)
        for name in knobs:
            context = (self.context if name in self.own.params else self.kernel_context).at("params", name)
            for index, value in enumerate(self.params[name]):
                if not 0 <= value <= limits.KNOBS[name] or value != int(value):
                    message = f"{name} is a whole number from 0 to {limits.KNOBS[name]:,}, not {value}"
                    context.at(index).error(
                        message, "it tunes `compute`, `elementwise` and `reduce`; rename it if it is your own"
                    )
        return knobs

    def snippet(self, text: str, context: Context, offset: int = 0) -> Snippet:
        span = context.node.span
        if context.node.extent:
            text, span = context.node.extent.laid_out(offset, len(text))
        return Snippet(text, Span(context.relative(span.file), span.line, span.column))
