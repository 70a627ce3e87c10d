"""Launch plans and their expressions as C statements, over the operations of templates/export/values.c."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce

from kbuild.core import expr
from kbuild.core import plan as plans
from kbuild.core.dtypes import DTYPES, Number
from kbuild.core.errors import FormatError
from kbuild.core.evaluate import INT_LIMIT, MATHS_FUNCTIONS, MATHS_OF_TWO, TOTAL_NAMES, WRAPPING_NAMES
from kbuild.exporters.spelling import real, string

_UNARY = {"-": "negate", "~": "invert", "abs": "abs", "wrapping_abs": "wrapping_abs"}
_BINARY = {
    "+": "add",
    "-": "subtract",
    "*": "multiply",
    "/": "divide",
    "%": "remainder",
    "**": "power",
    "<<": "shift_left",
    ">>": "shift_right",
    "&": "and",
    "|": "or",
    "^": "xor",
    **{name: name for name in ("ceil_div", *TOTAL_NAMES.values(), *map(WRAPPING_NAMES.__getitem__, "+-*"))},
}
INDENT = "  "


def variable(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise FormatError(f"a launch plan uses the name {name!r}, which is not valid")
    return f"v_{name}"


def dtype_code(dtype: str) -> str:
    return f"KB_{dtype.upper()}"


def _literal(value: Number) -> str:
    if isinstance(value, float):
        return f"kb_real({real(value)})"
    if value >= 2 * INT_LIMIT:
        return 'kb_fault(run, "does not fit in 64 bits")'
    return f"kb_int({value}{'u' if value >= INT_LIMIT else ''})"


def expression(node: expr.Expr | str) -> str:
    """C that gives a `kb_value`, and notes in `run` if there is none."""
    if isinstance(node, str):
        return expression(expr.parse(node))
    if isinstance(node, expr.Literal):
        return _literal(node.value)
    if isinstance(node, expr.Name):
        return variable(node.name)
    return _apply(node.op, [expression(operand) for operand in node.operands])


def _apply(op: str, operands: Sequence[str]) -> str:
    count, listed = len(operands), ", ".join(operands)
    if op == "?:":
        return "(kb_true({}) ? {} : {})".format(*operands)
    if op in ("&&", "||"):
        return f"kb_int(kb_true({operands[0]}) {op} kb_true({operands[1]}))"
    if op == "!":
        return f"kb_int(!kb_true({listed}))"
    if op in expr.COMPARISONS:
        return f"kb_int(kb_compare({listed}) {op} 0)"
    if op in ("min", "max") and count > 1:
        return reduce(lambda a, b: f"kb_{op}(run, {a}, {b})", operands)
    if op in DTYPES and count == 1:
        return f"kb_cast(run, {dtype_code(op)}, {listed})"
    if op in MATHS_FUNCTIONS and count == 1 + (op in MATHS_OF_TWO):
        return f"kb_real({op}({', '.join(f'kb_double({operand})' for operand in operands)}))"
    if name := {1: _UNARY, 2: _BINARY, 3: {"saturate": "saturate"}}.get(count, {}).get(op):
        return f"kb_{name}(run, {listed})"
    raise FormatError(f"a launch plan uses '{op}' in a way that has no meaning")


def declarations(given: Mapping[str, str], used: set[str]) -> Iterator[str]:
    """A variable for each name. `given` has the dtypes of the call's values, in `run`'s order.

    Saying which kind of number each is lets the compiler drop the other kind's code.
    """
    for name in sorted(used):
        start = "kb_int(0)"
        if name in given:
            value = f"run->values[{list(given).index(name)}]"
            narrowing = "" if given[name] == "u64" else "(int64_t)"
            start = (
                f"kb_real({value}.real)"
                if DTYPES[given[name]].is_float
                else f"kb_int({narrowing}{value}.whole)"
            )
        yield f"KB_UNUSED kb_value {variable(name)} = {start};"


def returning(text: str, given: Mapping[str, str]) -> Iterator[str]:
    """The body of a function that gives an expression's value."""
    yield from declarations(given, set(expr.names(expr.parse(text))))
    yield f"return {expression(text)};"


class PlanWriter:
    """Writes the body of `int plan(kb_run *run)`."""

    def __init__(
        self, plan: plans.Plan, values: Mapping[str, str], arrays: Sequence[str], entries: Sequence[str]
    ) -> None:
        """Their orders give the place by which C knows each value, array and entry point."""
        self.plan, self.values, self.arrays, self.entries = plan, values, arrays, entries

    def body(self) -> list[str]:
        scalars = {param.name for param in self.plan.params if param.kind == "scalar"}
        used = plans.names_used(self.plan) | scalars
        return [*declarations(self.values, used), *self._block(self.plan.steps), "return KB_OK;"]

    def _block(self, steps: Sequence[plans.Step]) -> Iterator[str]:
        for step in steps:
            yield from self._step(step)

    def _nested(self, steps: Sequence[plans.Step]) -> Iterator[str]:
        return (INDENT + line for line in self._block(steps))

    def _step(self, step: plans.Step) -> Iterator[str]:
        match step:
            case plans.Let():
                yield from _assign(variable(step.name), step.value)
            case plans.Require():
                yield from _assign("run->last", step.condition)
                yield f"if (!kb_true(run->last)) return {_refusal(step)};"
            case plans.Scratch():
                yield from _count("run->count", step.count)
                yield f"KB_TRY(kb_scratch(run, {self.arrays.index(step.array)}, {dtype_code(step.dtype)}));"
            case plans.Fill():
                bits = int.from_bytes(DTYPES[step.dtype].to_bytes(step.value), "little")
                yield from _count("run->count", step.count)
                array = self.arrays.index(step.array)
                yield f"KB_TRY(kb_fill(run, {array}, {dtype_code(step.dtype)}, {bits:#x}u));"
            case plans.Copy():
                array, symbol = self.arrays.index(step.array), string(step.symbol)
                yield from _count("run->count", step.count)
                yield f"KB_TRY(kb_copy(run, {array}, {dtype_code(step.dtype)}, {symbol}));"
            case plans.Launch():
                yield from self._launch(step)
            case plans.If():
                yield from _assign("run->last", step.condition)
                yield "if (kb_true(run->last)) {"
                yield from self._nested(step.then)
                yield "} else {"
                yield from self._nested(step.otherwise)
                yield "}"
            case plans.While():
                yield "for (;;) {"
                yield from (INDENT + line for line in _assign("run->last", step.condition))
                yield f"{INDENT}if (!kb_true(run->last)) break;"
                yield f"{INDENT}KB_TRY(kb_turn(run, {string(step.condition)}));"
                yield from self._nested(step.body)
                yield "}"

    def _launch(self, step: plans.Launch) -> Iterator[str]:
        for field, texts in (("grid", step.grid), ("group", step.group)):
            for axis, text in enumerate(texts):
                yield from _count(f"run->next.{field}[{axis}]", text)
        yield "if (kb_has_threads(&run->next)) {"
        for place, param in enumerate(self.plan.params):
            if param.kind == "scalar":
                value = f"{dtype_code(param.dtype)}, {variable(param.name)}, {string(param.name)}"
                yield f"{INDENT}KB_TRY(kb_scalar(run, {place}, {value}));"
            else:
                yield f"{INDENT}run->params[{place}] = run->arrays[{self.arrays.index(param.name)}];"
        yield from (INDENT + line for line in _count("run->next.shared_bytes", step.shared_bytes))
        yield f"{INDENT}KB_TRY(kb_launch(run, {self.entries.index(step.entry)}));"
        yield "}"


def _assign(target: str, text: str, frame: str = "{}") -> Iterator[str]:
    yield f"{target} = {frame.format(expression(text))};"
    yield f"KB_CHECK({string(text)});"


def _count(target: str, text: str) -> Iterator[str]:
    if text.isascii() and text.isdigit() and int(text) < INT_LIMIT:
        yield f"{target} = {int(text)};"
    else:
        yield from _assign(target, text, "kb_count(run, {})")


def _refusal(step: plans.Require) -> str:
    names = expr.names(expr.parse(step.condition))
    given = f" ({', '.join(f'{name}=%.17g' for name in names)})" if names else ""
    values = "".join(f", kb_double({variable(name)})" for name in names)
    return f"kb_refuse(run, {string('%s' + given)}, {string(step.message)}{values})"
