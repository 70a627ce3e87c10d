"""The types and macros that every source has. Source may declare any of these names again."""

import math
from functools import cache, lru_cache

from kbuild import ir
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.errors import SourceError, Span
from kbuild.core.instance import Instance
from kbuild.ir import build
from kbuild.ir.program import Machine
from kbuild.okl import ctype, macros
from kbuild.okl.context import Qualified, Scope
from kbuild.okl.lexer import tokenize

ELEMENT_TYPES = {
    "char": ir.I8,
    "uchar": ir.U8,
    "short": ir.I16,
    "ushort": ir.U16,
    "int": ir.I32,
    "uint": ir.U32,
    "long": ir.I64,
    "ulong": ir.U64,
    "half": ir.F16,
    "float": ir.F32,
    "double": ir.F64,
}
VECTOR_TYPES = {
    f"{name}{lanes}": ctype.Vector(element, lanes)
    for name, element in ELEMENT_TYPES.items()
    for lanes in (2, 3, 4, 8, 16)
}
_TYPES: dict[str, ctype.Object] = {
    **{name: dtype for name, dtype in DTYPES.items() if name != "bool"},
    **{f"{dtype.numpy_name}_t": dtype for dtype in DTYPES.values() if dtype.is_integer},
    **{name: ELEMENT_TYPES[name] for name in ("uchar", "ushort", "uint", "ulong", "half")},
    **{one.numpy_name: one for one in DTYPES.values() if one.is_narrow_float and one != ir.F16},
    "_Float16": ir.F16,
    "__half": ir.F16,
    **VECTOR_TYPES,
}
TYPE_NAMES = dict.fromkeys((*_TYPES, "index_t", "ptrdiff_t", "size_t"))

_FLOAT_MACROS = {
    "M_PI": math.pi,
    "M_PI_2": math.pi / 2,
    "M_PI_4": math.pi / 4,
    "M_1_PI": 1 / math.pi,
    "M_2_PI": 2 / math.pi,
    "M_2_SQRTPI": 2 / math.sqrt(math.pi),
    "M_E": math.e,
    "M_LN2": math.log(2),
    "M_LN10": math.log(10),
    "M_LOG2E": math.log2(math.e),
    "M_LOG10E": math.log10(math.e),
    "M_SQRT2": math.sqrt(2),
    "M_SQRT1_2": math.sqrt(0.5),
}
_MACROS = {
    **{name: repr(value) for name, value in _FLOAT_MACROS.items()},
    "__KBUILD__": "1",
    "__OKL__": "1",
    "__OCCA__": "1",
    **{f"{name}_VERSION": "20000" for name in ("OCCA", "OKL")},
    "OCCA_MAJOR_VERSION": "2",
    "OCCA_MINOR_VERSION": "0",
    "OCCA_PATCH_VERSION": "0",
    "and_eq": "&=",
    "or_eq": "|=",
    "xor_eq": "^=",
    "CHAR_BIT": "8",
    "INFINITY": "(1.0f / 0.0f)",
    "HUGE_VALF": "INFINITY",
    "HUGE_VAL": "(1.0 / 0.0)",
    "NAN": "(0.0f / 0.0f)",
    "FLT_MAX": "0x1.fffffep127f",
    "FLT_MIN": "0x1p-126f",
    "FLT_EPSILON": "0x1p-23f",
    "DBL_MAX": "0x1.fffffffffffffp1023L",
    "DBL_MIN": "0x1p-1022L",
    "DBL_EPSILON": "0x1p-52L",
}
_INTEGER_LIMITS = {
    8: ("SCHAR", "CHAR", "INT8", "UCHAR", "UINT8"),
    16: ("SHRT", "INT16", "USHRT", "UINT16"),
    32: ("INT", "INT32", "UINT", "UINT32"),
    64: ("LONG", "LLONG", "INT64", "ULONG", "ULLONG", "UINT64"),
}


@cache
def scope(index_type: ir.Type) -> Scope:
    result = Scope(None)
    sizes = {"index_t": index_type, "ptrdiff_t": index_type, "size_t": index_type.unsigned}
    result.names = {name: Qualified(type) for name, type in {**_TYPES, **sizes}.items()}
    result.names |= {"true": build.TRUE, "false": build.FALSE, "NULL": build.ZERO, "nullptr": build.ZERO}
    return result


@lru_cache(maxsize=4096)
def macro(head: str, text: str) -> macros.Macro:
    return macros.define(tokenize("<defines>", f"{head} {text}"), Span("<defines>", 1, 1))


@cache
def standard_macros() -> dict[str, macros.Macro]:
    texts = dict(_MACROS)
    for bits, names in _INTEGER_LIMITS.items():
        for name in names:
            if name.startswith("U"):
                texts[f"{name}_MAX"] = f"{2**bits - 1}{'u' if bits >= 32 else ''}"
            else:
                texts |= {f"{name}_MAX": str(2 ** (bits - 1) - 1), f"{name}_MIN": f"(-{name}_MAX - 1)"}
    return {name: macro(name, text) for name, text in texts.items()}


def _spell(value: Number) -> str:
    if isinstance(value, float):
        return repr(value).replace("inf", "INFINITY").replace("nan", "NAN")
    return str(int(value))


def machine_macros(machine: Machine) -> dict[str, macros.Macro]:
    facts = {"OCCA_USING_GPU": not machine.serial, "__KBUILD_PRINTF__": machine.prints}
    return {name: macro(name, "1") for name, holds in facts.items() if holds}


def instance_macros(instance: Instance, start: Span) -> dict[str, macros.Macro]:
    result = dict(standard_macros())
    texts = {**instance.defines, **{name: _spell(value) for name, value in instance.constants.items()}}
    for head, text in texts.items():
        try:
            defined = macro(head, text)
        except SourceError as error:
            raise SourceError(f"in the spec's define '{head}': {error.diagnostic.message}", start) from None
        result[defined.name] = defined
    return result
