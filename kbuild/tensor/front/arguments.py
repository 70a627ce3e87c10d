"""What a body can name, whatever its form: the arrays, the scalars and the sizes."""

from functools import reduce

from kbuild import ir
from kbuild.core import expr
from kbuild.core.dtypes import DTYPES
from kbuild.core.errors import SourceError
from kbuild.core.evaluate import bind
from kbuild.core.formula import Formula
from kbuild.core.instance import Instance
from kbuild.core.signature import Signature
from kbuild.tensor import graph
from kbuild.tensor.graph import Node
from kbuild.tensor.program import Assign, Case, Program, Tensor

MAX_EXPONENT = 63


class Arguments:
    """Also collects the assignments, and knows each array's latest version."""

    def __init__(self, signature: Signature, formula: Formula, case: Case) -> None:
        self.signature, self.formula, self.case = signature, formula, case
        self.span = formula.snippets[-1].span
        self.index_type = case.index_type
        self.args = {arg.name: arg.typed(case.types) for arg in signature.all_args}
        self.arrays = {name: arg for name, arg in self.args.items() if arg.is_array}
        dtypes = [DTYPES[arg.dtype] for arg in self.arrays.values() if arg.role != "scratch"]
        widest = max(dtypes, key=lambda dtype: (dtype.is_float, dtype.bits))
        self.real = ir.F64 if widest.bits == ir.F64.bits else ir.F32
        """The type of float literals, and of maths on integers."""
        self.scalars = {name: graph.node("size", self.index_type, (), name) for name in signature.sizes}
        self.scalars |= {name: graph.node("scalar", self.index_type, (), name) for name in signature.strides}
        for arg in (*signature.scalars, *signature.derived):
            dtype = DTYPES[self.args[arg.name].dtype]
            is_real = dtype.is_float and widest.is_float
            self.scalars[arg.name] = graph.node("scalar", self.real if is_real else dtype, (), arg.name)
        given = {
            name: graph.node("scalar", ir.BOOL, (), one.name) for name, one in signature.presence.items()
        }
        self.tensors = {
            name: Tensor(
                name, DTYPES[arg.dtype], tuple(map(self._extent, arg.shape)), given.get(name, graph.TRUE)
            )
            for name, arg in self.arrays.items()
        }
        self.inputs = {name: self.tensors[name] for name, arg in self.arrays.items() if arg.is_input}
        self.assigns: list[Assign] = []
        for name, arg in self.arrays.items():
            if not arg.is_input:
                self.fill(self.tensors[name], arg.fill or 0)
        self.assigned: set[str] = set()

    @property
    def instance(self) -> Instance:
        """For the macros and type names that OKL's front end gives source."""
        return Instance(
            "", "", (), types=self.case.types, constants=self.case.constants, defines=self.formula.defines
        )

    def fill(self, tensor: Tensor, value: int | float) -> None:
        self.assigns.append(Assign.of_all(tensor, lambda *_: graph.const(value, tensor.type), self.span))

    def add(self, assign: Assign) -> None:
        self.assigns.append(assign)
        self.tensors[assign.tensor.name] = assign.tensor
        self.assigned.add(assign.tensor.name)

    def program(self) -> Program:
        outputs = {name: self.tensors[name] for name, arg in self.arrays.items() if arg.is_output}
        return Program(self.inputs, tuple(self.assigns), outputs, self.index_type)

    def _extent(self, axis: str) -> Node:
        return self._size(bind(axis, self.case.constants, self.case.types))

    def _size(self, value: expr.Expr) -> Node:
        if isinstance(value, expr.Literal):
            return graph.const(value.value, self.index_type)
        if isinstance(value, expr.Name):
            return self.scalars[value.name]
        first, *rest = map(self._size, value.operands)
        match value.op:
            case "ceil_div":
                return graph.ceil_div(first, rest[0])
            case "min" | "max":
                return reduce(lambda a, b: graph.extreme(value.op, a, b), rest, first)
            case "abs":
                return graph.call("abs", [first], first.type)
            case "?:":
                return graph.select(first, *rest)
            case "**" if rest[0].kind == "const" and 0 <= rest[0].data <= MAX_EXPONENT:
                return graph.product([first] * rest[0].data, self.index_type)
            case "**":
                raise SourceError("in this kernel's shapes, an exponent must be a small number", self.span)
        result = graph.binary(value.op, first, rest[0]) if rest else graph.unary(value.op, first)
        return graph.cast(result, self.index_type)
