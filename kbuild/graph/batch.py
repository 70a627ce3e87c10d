"""Runs one job: emits each variant, compiles those that no cache holds, and records the outcome.

A variant's failure is data in the result. Only trouble with the machine fails the job itself.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from kbuild import backends
from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import Emitted, OverLimit
from kbuild.backends.shared.compilers import constants
from kbuild.core import files, json_records
from kbuild.core.errors import CompileError, Crashed, FormatError, Interrupted, Unsupported
from kbuild.core.folder import BatchSummary, BatchVariants, BuildFolder
from kbuild.core.manifest import EntryPoint, Variant, counted_statuses
from kbuild.core.records import frozen
from kbuild.core.remote_cache import RemoteCache
from kbuild.core.sources import Sources
from kbuild.graph import compilers, probe_batches, sharing
from kbuild.graph.budget import over_budget
from kbuild.graph.cache import Built, Cache
from kbuild.graph.emit import emit
from kbuild.graph.freshness import set_aside_path
from kbuild.graph.jobs import Job, Work
from kbuild.graph.redraws import with_redraws
from kbuild.spec.kernel import Choice

_LINE_DIRECTIVE = re.compile(r"^ *#line .*\n", re.MULTILINE)

Compile = Callable[[backends.Backend, Toolchain, Sequence[Emitted], Options], Compiled]
"""Stands in for a backend's `compile`, to have it done elsewhere."""


@frozen
class _Unit:
    """A variant that has source and waits for a binary."""

    variant: Variant
    emitted: Emitted
    key: str


class Batch:
    def __init__(self, folder: BuildFolder, name: str, elsewhere: Compile | None = None) -> None:
        self.folder, self.name, self.elsewhere = folder, name, elsewhere
        job = folder.job_path(name).read_bytes()
        self.job_sha256, self.job = files.digest(job), json_records.loads(Job, job, folder.job_path(name))
        self.backend = backends.get(self.job.target.backend)
        self.sources, self.cache = Sources(), Cache()
        self.earlier = self._earlier_variants()
        self.placed: set[str] = set()
        self.compiled: set[str] = set()
        """The variants that a compiler really ran for."""
        self.has_crashed = False

    def run(self) -> BatchSummary:
        if not self.job.is_internal or self.job.is_oracle:
            return self._run()
        if (summary := probe_batches.restore(self.folder, self.name, self.job_sha256)) is None:
            probe_batches.keep(self.folder, self.name, summary := self._run())
        return summary

    def _run(self) -> BatchSummary:
        by_kernel: dict[str, tuple[Variant, ...]] = {}
        copies: set[str] = set()
        with chdir(self.folder.path / self.job.root):
            for work, built in self._each_work():
                by_kernel[work.signature.name] = (*by_kernel.get(work.signature.name, ()), *built)
                if work.body.form != "native" and not self.job.is_internal:
                    copies.update(map(self._keep_copy, self.sources.used))
        variants = [variant for own in by_kernel.values() for variant in own]
        second_line = json_records.dumps(BatchVariants(by_kernel))
        summary = BatchSummary(
            job_sha256=self.job_sha256,
            root=self.job.root,
            inputs=dict(sorted(self.sources.digests.items())),
            sources=(*(variant.source for variant in variants if variant.source), *sorted(copies)),
            binaries={one.binary: one.binary_sha256 for one in variants if one.binary and one.binary_sha256},
            statuses=dict(counted_statuses(variants)),
            variants_sha256=files.digest(second_line),
            has_crashed=self.has_crashed,
            unfilled_constants=tuple(sorted({name for one in variants for name in constants.unfilled(one)})),
        )
        files.write_if_changed(self.folder.result_path(self.name), json_records.dumps(summary) + second_line)
        return summary

    def _each_work(self) -> Iterator[tuple[Work, Sequence[Variant]]]:
        """kbuild's own kernels share their runs of the compiler, unless they have spares to draw on."""
        works = self.job.work
        if self.job.is_internal and not any(work.spares for work in works):
            yield from zip(works, self._build_together([(work, work.choices) for work in works]), strict=True)
            return
        for work in works:
            self.sources.used.clear()
            yield work, with_redraws(work, partial(self._build, work))

    def _keep_copy(self, path: str) -> str:
        """So that `kbuild info --ir` can compile the variants again from the folder alone."""
        name = self.folder.copy_name(str(self.sources.digests[path]))
        files.write_if_changed(self.folder.path / name, self.sources.read(path))
        return name

    def _earlier_variants(self) -> dict[str, Variant]:
        """This batch's last result serves as a cache too, in case the shared one was cleared."""
        for path in (self.folder.result_path(self.name), set_aside_path(self.folder, self.name)):
            with suppress(OSError, FormatError, ValueError):
                first, second = path.read_bytes().splitlines(keepends=True)
                if json_records.loads(BatchSummary, first).variants_sha256 == files.digest(second):
                    by_kernel = json_records.loads(BatchVariants, second).by_kernel
                    return {one.key: one for own in by_kernel.values() for one in own if one.binary}
        return {}

    def _build(self, work: Work, choices: Sequence[Choice]) -> list[Variant]:
        return self._build_together([(work, choices)])[0]

    def _build_together(self, parts: Sequence[tuple[Work, Sequence[Choice]]]) -> list[list[Variant]]:
        done: list[Variant] = []
        together: dict[tuple[Options, str], list[_Unit]] = {}
        for work, choices in parts:
            options = work.options(self.job.target)
            for choice in choices:
                unit = self._emit(work, choice, options)
                if isinstance(unit, Variant):
                    done.append(unit)
                elif self.job.toolchain is None:
                    done.append(unit.variant)
                elif (built := self._recall(unit)) is not None:
                    done.append(self._finish(unit, built))
                else:
                    key = "" if unit.emitted.shareable else unit.emitted.common_text or choice.debug_name
                    together.setdefault((options, key), []).append(unit)
        shared = self._fetched([unit for units in together.values() for unit in units])
        for (options, _), own in together.items():
            done += [self._finish(unit, shared[unit.key]) for unit in own if unit.key in shared]
            if self.job.toolchain and (units := [unit for unit in own if unit.key not in shared]):
                done += self._compile(self.job.toolchain, units, options)
        by_name = {variant.debug_name: variant for variant in done}
        return [
            [_excused(over_budget(by_name[choice.debug_name], work.body.budget)) for choice in choices]
            for work, choices in parts
        ]

    def _emit(self, work: Work, choice: Choice, options: Options) -> Variant | _Unit:
        job = self.job
        variant = Variant(
            choice.name,
            choice.debug_name,
            str(job.target),
            choice.dtypes,
            choice.specialize,
            choice.tuning
            | {name: value for name, value in choice.knobs.items() if name not in choice.tuning},
            "generated",
            cost=choice.cost,
            fast_math=work.body.fast_math,
            is_picked=bool(choice.knobs),
            is_for_views=choice.is_for_views,
            twin_of=choice.twin_of,
        )
        try:
            emitted = emit(work.signature, work.body, choice, job.target, self.sources, plain=job.is_oracle)
            source = f"{job.source_dir}/{choice.name}{self.backend.source_suffix}"
            files.write_if_changed(self.folder.path / source, emitted.text)
            key = self._key(work, emitted, options)
            variant = replace(
                variant,
                entrypoint_name=emitted.entries[0].name,
                key=files.digest(key, json_records.dumps(emitted.plan)),
                source=source,
                features=emitted.features,
                plan=emitted.plan,
                rounding=emitted.rounding,
                masks_by_zeros=emitted.masks_by_zeros,
                entry_points=tuple(EntryPoint(entry.name, entry.info) for entry in emitted.entries),
            )
        except (CompileError, Unsupported) as error:
            return _refused(variant, error)
        try:
            infos = [entry.info for entry in emitted.entries]
            self.backend.inspector().check_limits(emitted, infos, options.arch)
        except (CompileError, Unsupported) as error:
            return _refused(variant, error, emitted)
        return _Unit(variant, emitted, key)

    def _key(self, work: Work, emitted: Emitted, options: Options) -> str:
        # A comment in a spec moves its body's lines. Only a flag such as -g could carry them into the code.
        lines_matter = work.body.form == "native" or (options.flags and not work.body.formula)
        text = emitted.text if lines_matter else _LINE_DIRECTIVE.sub("", emitted.text)
        includes = {path: self.sources.digests[path] for path in emitted.includes}
        toolchain = self.job.toolchain or Toolchain("", "")
        identity = toolchain.identity + toolchain.fallback_identity * emitted.is_native
        context = json_records.dumps([self.backend.name, options, includes, emitted.entries])
        return files.digest(self.job.code_sha256, identity, context, text)

    def _recall(self, unit: _Unit) -> Built | None:
        earlier = self.earlier.get(unit.variant.key)
        if earlier and self._place(built := sharing.built_of(earlier)):
            return built
        cached = self.cache.lookup(unit.key)
        return cached if cached and self._place(cached) else None

    def _fetched(self, units: Sequence[_Unit]) -> dict[str, Built]:
        """What the remote cache has is kept in the user's own too."""
        keys, by_binary = {unit.variant.key: unit.key for unit in units}, dict[bytes, dict[str, Built]]()
        remote = RemoteCache.of(self.folder) if units else None
        for key, (built, binary) in sharing.fetch(remote, keys).items() if remote else ():
            self._place(built, binary)
            by_binary.setdefault(binary, {})[keys[key]] = built
        for binary, by_key in by_binary.items():
            self.cache.store(binary, by_key)
        return {key: built for by_key in by_binary.values() for key, built in by_key.items()}

    def _binary_path(self, built: Built) -> str:
        return f"{self.job.binary_dir}/{built.binary_sha256[:20]}{built.suffix}"

    def _place(self, built: Built, binary: bytes | None = None) -> bool:
        """Sees that the binary is in the build folder, if it can be had."""
        path = self.folder.path / self._binary_path(built)
        if built.binary_sha256 not in self.placed and files.file_digest(path) != built.binary_sha256:
            if (binary := binary or self.cache.binary(built.binary_sha256)) is None:
                return False
            files.write(path, binary)
        self.placed.add(built.binary_sha256)
        return True

    def _compile(self, toolchain: Toolchain, units: Sequence[_Unit], options: Options) -> list[Variant]:
        emitted = [unit.emitted for unit in units]
        self.compiled.update(unit.key for unit in units if not unit.variant.is_for_views)
        try:
            compiled = (self.elsewhere or compilers.compile)(self.backend, toolchain, emitted, options)
        except (CompileError, Crashed, Unsupported) as error:
            if len(units) == 1:
                self.has_crashed |= isinstance(error, Crashed)
                return [_refused(units[0].variant, error, emitted[0])]
            halves = units[: len(units) // 2], units[len(units) // 2 :]
            return [variant for half in halves for variant in self._compile(toolchain, half, options)]
        for path in {path for one in emitted for path in one.includes}:
            if files.file_digest(Path(path)) != self.sources.digests[path]:
                raise Interrupted(f"{path} changed while it was being compiled; build again")
        infos = self.backend.inspector().inspect(compiled, emitted, options.arch)
        sha256 = files.digest(compiled.binary)
        by_key = {
            unit.key: Built(
                sha256,
                compiled.suffix,
                tuple(EntryPoint(one.name, infos[one.name]) for one in unit.emitted.entries),
                len(units),
            )
            for unit in units
        }
        self.cache.store(compiled.binary, by_key)
        self._place(by_key[units[0].key], compiled.binary)
        return [self._finish(unit, by_key[unit.key]) for unit in units]

    def _finish(self, unit: _Unit, built: Built) -> Variant:
        variant = replace(
            unit.variant,
            status="built",
            binary=self._binary_path(built),
            binary_sha256=built.binary_sha256,
            binary_variants=built.binary_variants,
            entry_points=built.entry_points,
        )
        infos = [entry.info for entry in built.entry_points]
        try:
            self.backend.inspector().check_limits(unit.emitted, infos, self.job.target.arch)
            return replace(variant, plan=constants.linked(unit.emitted.plan, infos))
        except (CompileError, Unsupported) as error:
            return _refused(variant, error, unit.emitted)


def _excused(variant: Variant) -> Variant:
    """Nobody asked for a variant for views, so one that compiles and is over some limit fails no build."""
    is_over_limit = variant.is_for_views and variant.status == "failed" and variant.binary
    return replace(variant, status="skipped") if is_over_limit else variant


def _refused(
    variant: Variant, error: CompileError | Crashed | Unsupported, emitted: Emitted | None = None
) -> Variant:
    if isinstance(error, OverLimit) and emitted:
        error = error.located(emitted.demands)
    return replace(
        variant, status="skipped" if isinstance(error, Unsupported) else "failed", reason=str(error)
    )
