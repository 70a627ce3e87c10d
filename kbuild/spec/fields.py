"""The kinds of value that spec keys take, each with the spellings that people use for it."""

import math
import re
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema
from pydantic_core import PydanticCustomError

from kbuild.core import expr
from kbuild.core.dtypes import DTYPES, SPELLINGS, Number, canonical_dtype
from kbuild.core.errors import did_you_mean
from kbuild.core.evaluate import INT_LIMIT, evaluate
from kbuild.spec import limits

MAX_VECTOR_SIZE = 16
# Four times what any GPU allows, so a rising list with a larger product was meant as a choice.
IMPLAUSIBLE_GROUP = 4096

T = TypeVar("T")
_IDENTIFIER = r"[A-Za-z_][A-Za-z0-9_]*"


def mistake(message: str, hint: str | None = None) -> PydanticCustomError:
    return PydanticCustomError("kbuild", "{message}", {"message": message, "hint": hint})


def describe(value: object) -> str:
    if isinstance(value, list | dict):
        return "a list" if isinstance(value, list) else "a mapping"
    return "nothing" if value is None else repr(value)[:60]


def _text(value: object) -> str:
    if isinstance(value, bool):
        raise mistake("YAML reads this as a boolean, not as text", "put it in quotes")
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        hint = (
            "YAML reads ': ' or '{' as a mapping; put the text in quotes" if isinstance(value, dict) else None
        )
        raise mistake(f"expected text, found {describe(value)}", hint)
    return value


def _declaration(value: object) -> object:
    """A struct's fields are looked at with the arguments, where their places are known."""
    return value if isinstance(value, dict) and value else _text(value)


def name_hint(text: str) -> str:
    if "\xa0" in text:
        return "it has a no-break space; type plain spaces instead"
    if re.search("[\u2018\u2019\u201c\u201d]", text):
        return "it has curly quotes; type straight ones instead"
    if match := re.fullmatch(r"(\w+) ?[:=] ?(\S+)", text):
        return f"write `{match[1]}: {match[2]}`, with a space after the ':'"
    return "use ASCII letters, digits and '_'; do not start with a digit or '__'"


def identifier(value: object) -> str:
    text = _text(value).strip()
    if not re.fullmatch(_IDENTIFIER, text) or text.startswith("__"):
        raise mistake(f"{describe(text)} is not a valid name", name_hint(text))
    if len(text) > limits.NAME_LENGTH:
        raise mistake(f"the name is longer than the limit of {limits.NAME_LENGTH} characters")
    return text


def _dtype(value: object) -> str:
    text = _text(value).strip()
    if name := canonical_dtype(text):
        return name
    hint = did_you_mean(text, DTYPES) or f"the dtypes are {' '.join(DTYPES)}"
    is_list = re.search("[, ]", text)
    raise mistake(f"unknown dtype {describe(text)}", "write a list, as in [f16, f32]" if is_list else hint)


def number(value: object) -> Number:
    if isinstance(value, str):
        value = _arithmetic(_expression(value))
    if isinstance(value, bool):
        return int(value)
    if not isinstance(value, int | float):
        raise mistake(f"expected a number, found {describe(value)}")
    if isinstance(value, int) and abs(value) >= 2 * INT_LIMIT:
        raise mistake("the number does not fit in 64 bits")
    return value


def _arithmetic(text: str) -> Number:
    if "^" in text:
        raise mistake(f"{describe(text)} is ambiguous: '^' is exclusive or", "write a power as 2**20")
    if text.strip().lower().lstrip("+-") in ("inf", "infinity"):
        return -math.inf if "-" in text else math.inf
    try:
        tree = expr.parse(text)
        if any(map(_drops_a_fraction, expr.walk(tree))):
            hint = "write 1.0 / 3 for the fraction, or the whole number that is meant"
            raise mistake(f"{describe(text)} is ambiguous: '/' on whole numbers drops the remainder", hint)
        return evaluate(tree, {})
    except expr.ExprError as error:
        hint = str(error)
        if "," in text and "(" not in text:
            hint = "a list goes in brackets, as in [16, 32], and a number has no comma: 1_000, 2.5"
        raise mistake(f"expected a number, found {describe(text)}", hint) from None


def _drops_a_fraction(node: expr.Expr) -> bool:
    if not isinstance(node, expr.Apply) or node.op != "/":
        return False
    return isinstance(evaluate(node, {}), int) and evaluate(expr.Apply("%", node.operands), {}) != 0


def _constant(value: object) -> Number:
    result = number(value)
    if not math.isfinite(result) or (isinstance(result, int) and abs(result) >= INT_LIMIT):
        raise mistake(f"{result} is out of range")
    return result


def _count(value: object) -> int:
    result = _constant(value)
    if result != int(result) or result < 1 or isinstance(value, bool):
        raise mistake(f"expected a whole number of 1 or more, found {describe(value)}")
    return int(result)


def count_problem(text: str) -> str | None:
    try:
        _count(text)
    except PydanticCustomError as error:
        return error.message()
    return None


def _amount(value: object) -> float:
    result = _constant(value)
    if result < 0:
        raise mistake(f"expected a number of 0 or more, found {result}")
    return result


def _vector_size(value: object) -> int:
    size = _count(value)
    if size & (size - 1) or size > MAX_VECTOR_SIZE:
        raise mistake(f"a vector size is 1, 2, 4, 8 or {MAX_VECTOR_SIZE}, not {size}")
    return size


def _expression(value: object) -> str:
    if isinstance(value, int):
        return str(int(value))
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, float):
        raise mistake(f"expressions take whole numbers only, not {value}")
    if len(text := _text(value)) > limits.EXPRESSION_LENGTH:
        raise mistake(f"the expression is longer than the limit of {limits.EXPRESSION_LENGTH} characters")
    return text


def _macro_name(value: object) -> str:
    text = _text(value).strip()
    if re.fullmatch(rf"{_IDENTIFIER}\( *({_IDENTIFIER} *, *)*({_IDENTIFIER}|\.\.\.)? *\)", text):
        return text
    stem = text.lstrip("_")  # other projects test macros such as `__okl__`
    return text if text.startswith("__") and identifier(f"_{stem}") else identifier(text)


def _macro_text(value: object) -> str:
    if value is None or isinstance(value, bool):
        return "0" if value is False else "1"
    if isinstance(value, int | float):
        return repr(_constant(value))
    text = "" if value == "" else _text(value).strip()
    if re.fullmatch(r"[0-9]+ ?\*\* ?[0-9]+", text):  # C has no such operator
        return repr(_constant(text))
    if len(text.splitlines()) > 1 or text.endswith(("\\", "??/")) or "/*" in text:
        raise mistake("a macro's text is one line, with no '/*' and no '\\' at its end")
    return text


def _header_name(value: object) -> str:
    text = _text(value).strip().replace("\\", "/")
    text = text[1:-1] if text[:1] + text[-1:] in ("<>", '""') else text
    if not text or not text.isprintable() or '"' in text or "??" in text:
        raise mistake("a header's name is one line, with no '\"' and no '??'")
    return text


def _as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _whole_expressions(value: object) -> object:
    texts = [item for item in value if isinstance(item, str)] if isinstance(value, list) else []
    unclosed = [text.count("(") - text.count(")") for text in texts]
    if any(unclosed) and not sum(unclosed):
        raise mistake("YAML split an expression at its comma", "put each expression in quotes")
    return value


def _few(value: object) -> object:
    if isinstance(value, list | dict) and len(value) > limits.ITEMS:
        raise mistake(f"there are {len(value):,} of these, and the limit is {limits.ITEMS}")
    return value


def _distinct(values: list[T]) -> list[T]:
    if not values:
        raise mistake("the list is empty")
    return list({repr(value): value for value in values}.values())


def _axes(values: list[T]) -> list[T]:
    if not 1 <= len(values) <= 3:
        raise mistake(f"expected 1 to 3 axes, found {len(values)}")
    return values


def _bounds(value: object) -> object:
    is_choice = isinstance(value, list) and any(isinstance(item, list) for item in value)
    if isinstance(value, list) and len(value) > 1 and not is_choice:
        hint = f"for a choice of bounds, write [{', '.join(f'[{describe(item)}]' for item in value[:8])}]"
        if len(value) > 3:
            raise mistake("one bound has at most 3 axes", hint)
        is_rising = all(isinstance(item, int) for item in value) and value == sorted(set(value))
        if is_rising and math.prod(value) > IMPLAUSIBLE_GROUP:
            raise mistake(f"this is one bound, of {math.prod(value):,} threads a group", hint)
    return value if is_choice else [value]


def _interval(value: object) -> tuple[Number, Number]:
    if not isinstance(value, list) or len(value) != 2:
        raise mistake(f"expected the least and the greatest value, found {describe(value)}", "write [0, 1]")
    low, high = map(number, value)
    if not low <= high or low == math.inf or high == -math.inf:
        raise mistake(f"no number lies from {low} to {high}", "the least value comes first")
    return low, high


def _any_dtype() -> str:
    """A JSON Schema's patterns have no flag for ignoring case."""
    either_case = re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", "|".join(SPELLINGS))
    return f"^({either_case})(_t)?$"


def _takes(*types: str, **more: Any) -> WithJsonSchema:
    return WithJsonSchema({"type": list(types), **more})


Text = Annotated[str, PlainValidator(_text), _takes("string")]
Declaration = Annotated[
    Any,
    PlainValidator(_declaration),
    _takes("string", "object", additionalProperties={"type": ["string", "object"]}, minProperties=1),
]
Identifier = Annotated[str, PlainValidator(identifier), _takes("string", pattern=f"^{_IDENTIFIER}$")]
DTypeName = Annotated[
    str,
    PlainValidator(_dtype),
    WithJsonSchema({"type": "string", "anyOf": [{"enum": list(DTYPES)}, {"pattern": _any_dtype()}]}),
]
Value = Annotated[Number, PlainValidator(number), _takes("number", "string", "boolean")]
Constant = Annotated[Number, PlainValidator(_constant), _takes("number", "string", "boolean")]
Count = Annotated[int, PlainValidator(_count), _takes("integer", "string")]
Amount = Annotated[float, PlainValidator(_amount), _takes("number", "string")]
Interval = Annotated[
    tuple[Number, Number],
    PlainValidator(_interval),
    _takes("array", items={"type": ["number", "string"]}, minItems=2, maxItems=2),
]
VectorSize = Annotated[
    int,
    PlainValidator(_vector_size),
    WithJsonSchema({"anyOf": [{"enum": [1, 2, 4, 8, 16]}, {"type": "string"}]}),
]
Expression = Annotated[str, PlainValidator(_expression), _takes("integer", "string", "boolean")]
MacroName = Annotated[str, PlainValidator(_macro_name), _takes("string")]
HeaderName = Annotated[str, PlainValidator(_header_name), _takes("string")]
MacroText = Annotated[str, PlainValidator(_macro_text), _takes("string", "number", "boolean", "null")]


class _OrOne:
    """Says in the JSON Schema that one item may stand for a list."""

    @staticmethod
    def __get_pydantic_json_schema__(schema: Any, handler: Any) -> Any:
        as_list = handler(schema)
        return {"anyOf": [as_list, as_list["items"]]}


Few = BeforeValidator(_few)
Unsplit = BeforeValidator(_whole_expressions)
Many = Annotated[list[T], BeforeValidator(_as_list), Few, _OrOne]
Named = Annotated[dict[Identifier, T], Few]
Choices = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(_distinct), _OrOne]
Axes = Annotated[list[T], BeforeValidator(_as_list), AfterValidator(_axes), _OrOne]
Bounds = Annotated[list[Axes[Count]], BeforeValidator(_bounds), AfterValidator(_distinct), _OrOne]
StepBounds = Annotated[
    list[Annotated[Axes[Expression], Unsplit]], BeforeValidator(_bounds), AfterValidator(_distinct), _OrOne
]


class Shorthand:
    """Lets a mapping be written as just the value of one key, or of each of several."""

    def __init__(self, *keys: str) -> None:
        self.keys = keys

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        return BeforeValidator(self.expand).__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> Any:
        mapping = handler(schema)
        (value,) = mapping.get("patternProperties", {}).values() or [mapping["additionalProperties"]]
        return {"anyOf": [mapping, value]}

    def expand(self, value: object) -> object:
        return value if isinstance(value, dict) else dict.fromkeys(self.keys, value)
