"""Checks a compiled kernel's parameters against the spec. At a launch, a driver checks only their sizes."""

import re
from typing import Any

from kbuild.backends.emitting import Emitted, EmittedEntry
from kbuild.backends.opencl.platforms import api
from kbuild.backends.shared.text.c_names import NUMBER_TYPES
from kbuild.core.errors import CompileError
from kbuild.core.plan import Param

SPELLINGS = {**NUMBER_TYPES, "f16": "half"}
_TYPEDEF = re.compile(r"^typedef (\w+) (\w+);$", re.MULTILINE)


def check(kernel: Any, device: Any, unit: Emitted, entry: EmittedEntry) -> None:
    cl, params = api(), unit.plan.params
    required = tuple(kernel.get_work_group_info(cl.kernel_work_group_info.COMPILE_WORK_GROUP_SIZE, device))
    if any(required) and required != entry.group:
        raise CompileError(f"the source requires groups of {required}, but max_inner_dims is {entry.group}")
    spaces = [kernel.get_arg_info(at, cl.kernel_arg_info.ADDRESS_QUALIFIER) for at in range(kernel.num_args)]
    takes_shared = spaces[-1:] == [cl.kernel_arg_address_qualifier.LOCAL]
    if (count := len(spaces) - takes_shared) != len(params):
        raise CompileError(f"the kernel takes {count} arguments, but the spec's args has {len(params)}")
    if entry.dynamic_shared_bytes != 0 and not takes_shared:
        raise CompileError("shared_bytes needs a `__local` pointer as the kernel's last parameter")
    aliases = {name: type for type, name in _TYPEDEF.findall(unit.text)}
    for index, param in enumerate(params):
        written = kernel.get_arg_info(index, cl.kernel_arg_info.TYPE_NAME).rstrip("\0")
        element = written.rstrip("* ")
        is_array = spaces[index] != cl.kernel_arg_address_qualifier.PRIVATE
        if not _fits(param, aliases.get(element, element), is_array):
            kind = "a scalar" if param.kind == "scalar" else "an array"
            raise CompileError(
                f"parameter {index + 1} is {written}, but '{param.name}' is {kind} of {param.dtype}"
            )


def _fits(param: Param, element: str, is_array: bool) -> bool:
    """Signedness may differ. A vector, a struct or a name of the user's own is taken on trust."""
    if is_array == (param.kind == "scalar"):
        return False
    allowed = {SPELLINGS[param.dtype].removeprefix("u"), *(["short"] if param.dtype == "f16" else [])}
    return element not in SPELLINGS.values() or element.removeprefix("u") in allowed
