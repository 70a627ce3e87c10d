"""Decides what to build for."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from kbuild import backends
from kbuild.backends.compiling import Toolchain
from kbuild.backends.survey import DEVICES, TOOLCHAIN, Survey, survey
from kbuild.core.errors import Unavailable, UsageError
from kbuild.core.hardware import Target
from kbuild.core.records import frozen
from kbuild.graph.request import Request
from kbuild.spec.kernel import Implementation


@frozen
class BuildTarget:
    target: Target
    toolchain: Toolchain | None
    by_name_only: bool = False
    """A local chip's own arch, beside its usual one. It gets only the bodies that name it, and the
    schedules that need it."""

    def adds_schedules(self, implementation: Implementation) -> bool:
        """Whether it is here only for the body's schedules that the usual arch lacks."""
        if (
            not (self.by_name_only and implementation.is_automatic)
            or str(self.target) in implementation.targets
        ):
            return False
        return backends.get(self.target.backend).portable().machine(self.target.arch).has_warpgroups

    def takes(self, implementation: Implementation) -> bool:
        backend, arch = self.target.backend, self.target.arch
        if self.by_name_only and not self.adds_schedules(implementation):
            return str(self.target) in implementation.targets
        if backend in implementation.excluded:
            return False
        archs = [
            named.arch for named in map(Target.parse, implementation.targets) if named.backend == backend
        ]
        covers = backends.get(backend).compiler().covers
        return not implementation.targets or any(not wanted or covers(arch, wanted) for wanted in archs)


@frozen
class Needs:
    """What the specs say to the choice of targets."""

    narrowed_to: tuple[str, ...]
    host: bool
    """Whether there are oracles, which the host's compiler builds."""


@frozen
class Targets:
    chosen: tuple[BuildTarget, ...]
    left_out: tuple[str, ...]
    """One line for each backend that was wanted and is missing."""
    surveys: dict[str, Survey]
    """For the backends whose devices were looked for."""
    needs: Needs
    host: Toolchain | None
    """If it is needed and there."""


def parse_target(text: str) -> Target:
    target = Target.parse(text)
    # An OpenCL arch can be any word, so a mistyped backend would pass for one.
    if not target.arch and not text.isalpha() and (owner := _owner_of_arch(text)):
        raise UsageError(f"'{text}' is an arch, and needs its backend; did you mean '{owner}:{text}'?")
    backend = backends.get(target.backend)
    if target.arch:
        backend.compiler().check_arch(target.arch)
    return target


def _owner_of_arch(arch: str) -> str | None:
    for name, backend in backends.BACKENDS.items():
        with suppress(UsageError):
            backend.compiler().check_arch(arch)
            return name
    return None


def choose_targets(request: Request, needs: Needs, meanwhile: Callable[[], None] = lambda: None) -> Targets:
    """`meanwhile` runs while child processes look for toolchains and devices."""
    narrowed_to = needs.narrowed_to
    wanted = [
        parse_target(text) for text in dict.fromkeys(request.targets or narrowed_to or backends.BACKENDS)
    ]
    needs_toolchain = request.compile or not (request.targets or narrowed_to)
    questions: dict[str, tuple[str, ...]] = {backends.HOST.name: (TOOLCHAIN,)} if needs.host else {}
    for name in dict.fromkeys(target.backend for target in wanted):
        needs_devices = request.probe is not None or Target(name) in wanted
        questions[name] = (TOOLCHAIN,) * needs_toolchain + (DEVICES,) * needs_devices
        if needs_toolchain:
            questions[name] += _spelled_out([one for one in wanted if one.backend == name], request)
    surveys = survey(questions, meanwhile)
    chosen: dict[Target, BuildTarget] = {}
    left_out = []
    for target in wanted:
        found = surveys[target.backend]
        problem = found.toolchain_problem if found.toolchain is None else None
        if request.compile and not request.is_for_fleet:
            problem = problem or found.mismatch
        if needs_toolchain and problem:
            if request.targets:
                raise Unavailable(f"cannot build for {target}: {problem}")
            left_out.append(f"{target} is left out: {problem}")
            continue
        if theirs := tuple(device for device in request.devices if device.backend == target.backend):
            found = replace(found, devices=theirs)
        for build in _expand(target, found, found.toolchain if request.compile else None):
            if build.target not in chosen or not build.by_name_only:
                chosen[build.target] = build
    if not chosen:
        raise Unavailable("\n".join(["there is no target to build for", *left_out]))
    with_devices = {name: found for name, found in surveys.items() if DEVICES in questions[name]}
    host = surveys[backends.HOST.name].toolchain if needs.host else None
    return Targets(tuple(chosen.values()), tuple(left_out), with_devices, needs, host)


def _spelled_out(targets: Sequence[Target], request: Request) -> tuple[str, ...]:
    """With the archs of a fleet's devices in the place of a bare target."""
    spelled = []
    for target in targets:
        theirs = [device.arch for device in request.devices if device.backend == target.backend]
        spelled += (
            [Target(target.backend, arch) for arch in theirs] if theirs and not target.arch else [target]
        )
    return tuple(map(str, spelled))


def _expand(target: Target, found: Survey, toolchain: Toolchain | None) -> list[BuildTarget]:
    if target.arch:
        return [BuildTarget(target, toolchain)]
    archs = [device.arch for device in found.devices] or [
        backends.get(target.backend).compiler().DEFAULT_ARCH
    ]
    own_archs = [arch for device in found.devices for arch in device.own_archs]
    return [
        BuildTarget(Target(target.backend, arch), toolchain, arch in own_archs) for arch in archs + own_archs
    ]
