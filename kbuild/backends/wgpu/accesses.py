"""Prints loads, stores and atomics as WGSL, by the storage that their variable has."""

import math

from kbuild import ir
from kbuild.backends.shared.text.printing import PREFIX, SUM
from kbuild.backends.wgpu.expressions import ExpressionPrinter
from kbuild.backends.wgpu.storage import WORD_BYTES, held_as, of_vector, plan_storage
from kbuild.ir import build, rewrite, total
from kbuild.ir.program import Program

_NATIVE_ATOMICS = {"+": "Add", "-": "Sub", "&": "And", "|": "Or", "^": "Xor", "min": "Min", "max": "Max"}


def is_held_as_bits(table: ir.Var) -> bool:
    """No constant expression gives an infinity or a NaN."""
    return held_as(table.type).is_float and not all(map(math.isfinite, table.table))


class AccessPrinter(ExpressionPrinter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.storage = plan_storage(program)

    def is_direct(self, var: ir.Var) -> bool:
        """Whether its elements can simply be assigned to."""
        storage = self.storage.get(var)
        return storage is None or not (storage.is_atomic or storage.per_cell > 1)

    def cell(self, var: ir.Var, index: ir.Expr | None) -> str:
        """The scalar that holds an element."""
        name = self.variable(var)
        if index is None:
            return name
        storage = self.storage.get(var)
        if storage is None or storage.per_cell * storage.vector == 1:
            return f"{name}[{self._index(index, var.count)}]"
        item = self._item(var, index)
        if storage.vector == 1:
            return item
        return f"{item}[{self._index(_modulo(_divided(index, storage.per_cell), storage.vector))}]"

    def _index(self, index: ir.Expr, count: int | None = None) -> str:
        if index.type not in (ir.I32, ir.U32):
            index = build.cast(index, ir.I32)
        if isinstance(index, ir.Const) and not 0 <= index.value < (math.inf if count is None else count):
            return self.at_run_time(index)
        return self.expr(index)

    def _shift(self, var: ir.Var, index: ir.Expr | None) -> str:
        """Where an element starts in its word."""
        per_cell = self.storage[var].per_cell
        if index is None or per_cell == 1:
            return "0u"
        bits = build.const(8 * WORD_BYTES // per_cell, ir.U32)
        return self.expr(build.binary("*", _modulo(index, per_cell), bits), PREFIX)

    def load(self, var: ir.Var, index: ir.Expr | None) -> str:
        self.type(var.type)
        cell = self.cell(var, index)
        if var.space == "constant" and is_held_as_bits(var):
            return self._from_table(var, cell)
        if self.is_direct(var):
            return cell
        return self._decoded(var, f"atomicLoad(&{cell})" if self.storage[var].is_atomic else cell, index)

    def _from_table(self, table: ir.Var, cell: str) -> str:
        if table.type != ir.F64:
            return f"{held_as(table.type)}(bitcast<f32>({self.helper('value', 'u32')}({cell})))"
        self.type(ir.U64)
        return f"bitcast<f64>({self.helper('value', 'u64')}({cell}))"

    def _decoded(self, var: ir.Var, word: str, index: ir.Expr | None) -> str:
        storage = self.storage[var]
        if storage.per_cell > 1:
            return self.from_bits(word, var.type, self._shift(var, index))
        return word if storage.cell == held_as(var.type) else self.from_bits(word, var.type)

    def _encoded(self, var: ir.Var, value: str) -> str:
        storage = self.storage[var]
        return value if storage.cell == held_as(var.type) else self.to_bits(value, var.type)

    def assign(self, var: ir.Var, index: ir.Expr | None, value: str) -> None:
        """To an element that is not direct."""
        cell = self.cell(var, index)
        if self.storage[var].per_cell == 1:
            self.line(f"atomicStore(&{cell}, {self._encoded(var, f'({value})')});")
        else:
            # Both operations leave the word's other elements alone. Neither may read the array in between.
            word, shift, bits = self.own_name("kb_word"), self.own_name("kb_shift"), self.own_name("kb_bits")
            mask = f"{(1 << var.type.bits) - 1:#x}u"
            self.line(f"let {word} = &{cell};")
            self.line(f"let {shift} = {self._shift(var, index)};")
            self.line(f"let {bits} = {self.to_bits(value, var.type)} & {mask};")
            self.line(f"atomicAnd({word}, ~({mask} << {shift}));")
            self.line(f"atomicOr({word}, {bits} << {shift});")

    def atomic(self, stmt: ir.Atomic) -> None:
        var, index = stmt.var, stmt.index
        if stmt.op in _NATIVE_ATOMICS and var.type == stmt.value.type == self.storage[var].cell:
            cell, value = self.cell(var, index), self.argument(stmt.value)
            result = f"{self.variable(stmt.old)} = " if stmt.old else ""
            self.line(f"{result}atomic{_NATIVE_ATOMICS[stmt.op]}(&{cell}, {value});")
            return
        self.line("{")
        with self.scope():
            index = index and self.saved("index", index)
            operand, old = self.saved("operand", stmt.value), ir.Var("old", var.type)
            self.name(old)
            expected = stmt.expected and self.saved("expected", stmt.expected)
            new = total.updated(stmt.op, build.load(old), operand, expected)
            updated = self._encoded(var, self.expr(new, SUM))
            if self.storage[var].per_cell > 1:
                place = f"{self._shift(var, index)}, {var.type.bits}u"
                updated = f"insertBits(kb_seen, {updated}, {place})"
            cell = self.cell(var, index)
            self.line(f"var kb_seen = atomicLoad(&{cell});")
            self.line("loop {")
            self.line(f"  let {self.names[old]} = {self._decoded(var, 'kb_seen', index)};")
            self.line(f"  let kb_attempt = atomicCompareExchangeWeak(&{cell}, kb_seen, {updated});")
            if stmt.old:
                self.line(f"  {self.variable(stmt.old)} = {self.names[old]};")
            self.line("  if kb_attempt.exchanged { break; }")
            self.line("  kb_seen = kb_attempt.old_value;")
            self.line("}")
        self.line("}")

    def saved(self, name: str, value: ir.Expr) -> ir.Expr:
        var, text = ir.Var(name, value.type), self.expr(value)
        self.line(f"let {self.name(var)} = {text};")
        return build.load(var)

    def load_vector(self, var: ir.Var, index: ir.Expr, type: ir.Type) -> str:
        """As one of the array's items if it is one, or else from its cells, or else from its elements."""
        storage, held, whole = self.storage[var], of_vector(type), ir.Load(var, index, type)
        if storage == held:
            return self._item(var, index)
        if (storage.cell, storage.per_cell) != (held.cell, held.per_cell):
            return self.expr(build.pack([build.part(whole, lane) for lane in range(type.lanes)]))
        cells = [
            f"atomicLoad(&{cell})" if storage.is_atomic else cell for cell in self._cells(var, index, type)
        ]
        return cells[0] if len(cells) == 1 else f"{held.item}({', '.join(cells)})"

    def store_vector(self, store: ir.Store) -> None:
        var, index, type = store.var, store.index, store.value.type
        storage, held = self.storage[var], of_vector(type)
        assert index is not None
        if storage == held:
            self.line(f"{self._item(var, index)} = {self.expr(store.value)};")
        elif (storage.cell, storage.per_cell) != (held.cell, held.per_cell):
            self.block(rewrite.scalarised(store))
        else:
            vector = self.expr(self.saved("vector", store.value))
            for number, cell in enumerate(self._cells(var, index, type)):
                value = f"{vector}[{number}]" if held.vector > 1 else vector
                self.line(f"atomicStore(&{cell}, {value});" if storage.is_atomic else f"{cell} = {value};")

    def _item(self, var: ir.Var, index: ir.Expr) -> str:
        storage = self.storage[var]
        return f"{self.names[var]}[{self._index(_divided(index, storage.per_cell * storage.vector))}]"

    def _cells(self, var: ir.Var, index: ir.Expr, type: ir.Type) -> list[str]:
        starts = range(0, type.lanes, self.storage[var].per_cell)
        return [self.cell(var, build.arithmetic("+", index, start)) for start in starts]


def _divided(index: ir.Expr, divisor: int) -> ir.Expr:
    return build.binary("/", build.cast(index, ir.U32), build.const(divisor, ir.U32))


def _modulo(index: ir.Expr, divisor: int) -> ir.Expr:
    return build.binary("%", build.cast(index, ir.U32), build.const(divisor, ir.U32))
