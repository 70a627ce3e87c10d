"""Reads what NVRTC tells about a batch: the PTX, and the assembler's log."""

import re
from dataclasses import field

from kbuild.backends.shared.compilers.call_graph import INDIRECT
from kbuild.core.records import frozen

_FUNCTION = re.compile(r"^(?:\.\w+ )*\.(?:entry|func) +(?:\([^)]*\) *)?([\w$]+)\(", re.MULTILINE)
_SHARED = re.compile(r"\.shared \.align \d+ (?:\.v(\d) )?\.[a-z]+(\d+) ([\w$]+)(?:\[(\d*)\])?;")
_CONSTANT = re.compile(
    r"^(?:\.\w+ )*\.const \.align \d+ (?:\.v(\d) )?\.[a-z]+(\d+) ([\w$]+)(?:\[(\d+)\])?( =)?", re.MULTILINE
)
_CALL = re.compile(r"\tcall(?:\.uni)?\s+(?:\([^)]*\),\s*)?(%?[\w$]+)")
_BOUND = re.compile(r"\.(?:max|req)ntid (\d+)(?:, (\d+))?(?:, (\d+))?")

_FRAME = re.compile(r"Function properties for (\S+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores")


@frozen
class PtxFunction:
    calls: frozenset[str]
    shared: dict[str, int | None]
    """Each shared variable that it uses, with its bytes. None for dynamic shared memory."""
    max_threads: int | None
    constants: frozenset[str] = frozenset()
    """The variables in constant memory that it names."""


def constant_variables(ptx: str) -> dict[str, tuple[int, bool]]:
    """By symbol, each one's bytes and whether it has an initialiser."""
    return {
        match[3]: (int(match[1] or 1) * int(match[2]) // 8 * int(match[4] or 1), bool(match[5]))
        for match in (_CONSTANT.finditer(ptx) if ".const " in ptx else ())
    }


def _shared_variables(text: str) -> dict[str, int | None]:
    return {
        match[3]: None if match[4] == "" else int(match[1] or 1) * int(match[2]) // 8 * int(match[4] or 1)
        for match in _SHARED.finditer(text)
    }


def read_ptx(ptx: str) -> dict[str, PtxFunction]:
    """Each function that has a body, by symbol."""
    starts = list(_FUNCTION.finditer(ptx))
    ends = [start.start() for start in starts[1:]] + [len(ptx)]
    bodies = {
        start[1]: ptx[start.end() : close]
        for start, end in zip(starts, ends, strict=False)
        if (close := ptx.rfind("\n}", start.end(), end)) > 0
    }
    # A variable that only one function uses is declared within it, and indented.
    module_wide = _shared_variables("\n".join(re.findall(r"\n\.[.\w ]*shared .*", ptx)))
    functions, constants = {}, constant_variables(ptx)
    for name, body in bodies.items():
        used = {symbol: size for symbol, size in module_wide.items() if _names(body, symbol)}
        bound = _BOUND.search(body, 0, body.find("\n{"))
        functions[name] = PtxFunction(
            frozenset(INDIRECT if callee[0] == "%" else callee for callee in _CALL.findall(body)),
            used | _shared_variables(body),
            int(bound[1]) * int(bound[2] or 1) * int(bound[3] or 1) if bound else None,
            frozenset(symbol for symbol in constants if _names(body, symbol)),
        )
    return functions


def _names(body: str, symbol: str) -> bool:
    return symbol in body and re.search(rf"[ \[]{re.escape(symbol)}[];+,]", body) is not None


@frozen
class Assembled:
    """What ptxas made of one entry point. It compiles a callee anew for each."""

    registers: int
    barriers: int
    static_shared_bytes: int
    spill_bytes: int
    """The bytes of the spill stores, in the entry point and its callees."""
    frame_bytes: dict[str, int] = field(default_factory=dict)


def read_log(log: str) -> dict[str, Assembled]:
    entries = {}
    for section in log.split("Compiling entry function '")[1:]:
        frames = _FRAME.findall(section)
        entries[section.partition("'")[0]] = Assembled(
            _figure(r"Used (\d+) registers", section),
            _figure(r"used (\d+) barriers", section),
            _figure(r"(\d+) bytes smem", section),
            sum(int(stores) for _, _, stores in frames),
            {name: int(frame) for name, frame, _ in frames},
        )
    return entries


def _figure(pattern: str, text: str) -> int:
    """ptxas leaves out a figure that is zero."""
    match = re.search(pattern, text)
    return int(match[1]) if match else 0
