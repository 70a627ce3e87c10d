"""Calls a run-time compiler with NVRTC's interface, which hipRTC shares under another prefix."""

import ctypes
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from kbuild.core.errors import Interrupted, Unavailable
from kbuild.core.records import frozen

SUCCESS, OUT_OF_MEMORY, INVALID_OPTION = 0, 1, 5
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The most that glibc takes as a threshold for mapping.
KEPT_HEAP_BYTES = 32 << 20


@frozen
class Result:
    status: int
    log: str
    outputs: dict[str, bytes]


def _strings(texts: Sequence[str]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * len(texts))(*map(os.fsencode, texts))


def _keep_freed_memory() -> None:
    """A compile frees megabytes that the next faults in again, which is a sixth of a small one's time."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, KEPT_HEAP_BYTES)
        mallopt(_M_MMAP_THRESHOLD, KEPT_HEAP_BYTES)


@contextmanager
def _keeping_locale() -> Iterator[None]:
    """NVRTC 12.1 leaves its thread in the C locale, in which Python would read and write text as ASCII."""
    use = ctypes.CDLL(None).uselocale
    use.argtypes, use.restype = [ctypes.c_void_p], ctypes.c_void_p
    before = use(None)
    try:
        yield
    finally:
        use(before)


class RuntimeCompiler:
    def __init__(self, path: str, prefix: str) -> None:
        try:
            self._library = ctypes.CDLL(path)
        except OSError as error:
            raise Unavailable(f"cannot load the compiler: {error}") from None
        self._prefix = prefix
        _keep_freed_memory()

    def _call(self, name: str, *arguments: object) -> int:
        status = int(getattr(self._library, self._prefix + name)(*arguments))
        if status == OUT_OF_MEMORY:
            raise Interrupted("the compiler ran out of memory")
        return status

    def version(self) -> tuple[int, int]:
        major, minor = ctypes.c_int(), ctypes.c_int()
        self._call("Version", ctypes.byref(major), ctypes.byref(minor))
        return major.value, minor.value

    def supported_archs(self) -> list[int]:
        """Compute capabilities. Only NVRTC tells."""
        count = ctypes.c_int()
        self._call("GetNumSupportedArchs", ctypes.byref(count))
        self._call("GetSupportedArchs", found := (ctypes.c_int * count.value)())
        return list(found)

    def compile(
        self, name: str, text: str, options: Sequence[str], headers: Mapping[str, str], outputs: Sequence[str]
    ) -> Result:
        """Quoted includes are looked for next to `name`. An output is what follows `Get`, such as `PTX`."""
        program = ctypes.c_void_p()
        status = self._call(
            "CreateProgram",
            ctypes.byref(program),
            os.fsencode(text),
            os.fsencode(name),
            len(headers),
            _strings(list(headers.values())),
            _strings(list(headers)),
        )
        if status != SUCCESS:
            raise Interrupted(f"the compiler did not start (status {status})")
        try:
            with _keeping_locale():
                status = self._call("CompileProgram", program, len(options), _strings(options))
            log = self._get(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            return Result(
                status, log, {kind: self._get(program, kind) for kind in outputs if status == SUCCESS}
            )
        finally:
            self._call("DestroyProgram", ctypes.byref(program))

    def _get(self, program: ctypes.c_void_p, kind: str) -> bytes:
        size = ctypes.c_size_t()
        self._call(f"Get{kind}Size", program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        if size.value:
            self._call(f"Get{kind}", program, data)
        return data.raw
