"""Validates WGSL on a real adapter. wgpu cannot save a pipeline, so the binary is the text."""

import re
from collections.abc import Sequence

from kbuild.backends.compiling import Compiled, Options, Toolchain
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.compilers import tools
from kbuild.backends.shared.text.framing import line_directive, user_file
from kbuild.backends.wgpu import adapters
from kbuild.backends.wgpu.pipelines import create_pipeline
from kbuild.core.errors import GENERATED, CompileError, Interrupted, SourceError, Span, UsageError
from kbuild.core.files import digest

DEFAULT_ARCH = ""
# Opening an adapter takes as long as validating dozens of shaders.
BATCH_SIZE = 128
IS_LIBRARY = True

_PLACE = re.compile(r"┌─ .*:(\d+):(\d+)$", re.MULTILINE)
_HEADLINE = re.compile(r"^Shader .*?error: (.*)$", re.MULTILINE)
_UNDERLINE = re.compile(r"^ *│[ │]*?(\^+) ?(.*)$", re.MULTILINE)
_NUMBERED_LINE = re.compile(r"^ *(\d+) │", re.MULTILINE)
_NOTE = re.compile(r"^ *= (.*)$", re.MULTILINE)


def check_arch(arch: str) -> None:
    if arch:
        raise UsageError(f"wgpu has no arch '{arch}': WGSL is the same for every device, so write `wgpu`")


def covers(arch: str, wanted: str) -> bool:
    return not wanted


def find() -> Toolchain:
    adapter = adapters.adapters()[0]
    import wgpu

    identity = digest(wgpu.__version__, *adapters.features_of(adapter), str(sorted(adapter.limits.items())))
    return Toolchain(f"wgpu {wgpu.__version__} on {adapter.info['device']}", identity)


def compile(toolchain: Toolchain, units: Sequence[Emitted], options: Options) -> Compiled:
    device = adapters.device_of(0)
    import wgpu

    (unit,) = units  # WGSL has no namespaces, so none is shareable
    for entry in unit.entries:
        needed = adapters.needs(unit.plan.params, entry.group or (), entry.info)
        if refusal := adapters.refusal(device, unit.features, needed):
            raise refusal
    try:
        module = device.create_shader_module(label=unit.entries[0].name, code=unit.text)
        for entry in unit.entries:
            create_pipeline(device, module, entry.name, unit.plan.params)
    except wgpu.GPUOutOfMemoryError as error:
        raise Interrupted(f"the adapter ran out of memory: {error}") from None
    except (wgpu.GPUError, wgpu.GPUPipelineError) as error:
        raise _located(str(error), unit.text, unit.origins) from None
    return Compiled(unit.text.encode(), ".wgsl")


def _located(log: str, text: str, origins: Sequence[Span | None]) -> CompileError:
    """wgpu's message, at the user's own line where it is about one."""
    place, headline, origin = _PLACE.search(log), _HEADLINE.search(log), user_file(text)
    unplaced = CompileError(tools.shorten(log.partition("Caused by:")[2] or log))
    if not (place and headline):
        return unplaced
    line, column, length = int(place[1]), int(place[2]), 1
    details = _NOTE.findall(log)
    # A validation error is placed at its function, and underlines the expression within.
    if (underline := _UNDERLINE.search(log)) and (above := _NUMBERED_LINE.findall(log, 0, underline.start())):
        length = len(underline[1])
        details = [underline[2], *details]
        if int(above[-1]) != line:
            line = int(above[-1])
            written = text.split("\n")[line - 1]
            column, length = len(written) - len(written.lstrip()) + 1, len(written.strip())
    hint = "; ".join(detail for detail in details if detail and not detail.startswith("naga::"))
    if line <= len(origins) and (span := origins[line - 1]):
        return SourceError(f"wgpu rejects the WGSL made from this: {headline[1]}", span, hint or None)
    if not origin:
        return unplaced
    path, lines_before = origin
    last_line = text.count("\n", 0, text.rfind(line_directive(GENERATED)))
    if not lines_before < line <= last_line:
        return CompileError(f"{path}: error: {tools.shorten(log[headline.start(1) :])}")
    return SourceError(headline[1], Span(path, line - lines_before, column, length), hint or None)


def command(toolchain: Toolchain, options: Options) -> list[str]:
    return []
