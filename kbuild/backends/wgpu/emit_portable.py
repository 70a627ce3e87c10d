"""Portable source as one WGSL module."""

from dataclasses import replace

from kbuild import ir
from kbuild.backends.emitting import Emitted
from kbuild.backends.shared.text.framing import comment
from kbuild.backends.shared.text.printing import LOOSE, rows_of, updates_in_place
from kbuild.backends.shared.text.wrapping import wrapped
from kbuild.backends.wgpu import long_arrays
from kbuild.backends.wgpu.accesses import AccessPrinter, is_held_as_bits
from kbuild.backends.wgpu.expressions import FEATURES, INPUTS
from kbuild.backends.wgpu.storage import VECTORS, WORD_BYTES
from kbuild.core.errors import Span
from kbuild.core.instance import Instance
from kbuild.ir import effects
from kbuild.ir.maths import BUILTINS
from kbuild.ir.program import Entry, Machine, Program

# The rest is missing from WGSL, or gives up on arguments that C defines (pow, tanh, atan2), or is allowed an
# error far beyond C's (log near 1, sinh near 0, asin). Some of these come from the prelude.
_NATIVE_F64 = frozenset(("sqrt", "fabs", "floor", "ceil", "trunc", "rint", "fma", "remainder"))
_NATIVE_F32 = _NATIVE_F64 | {"exp", "exp2", "rsqrt", "erf", "sin", "cos", "tan"}
_MACHINE = Machine(
    index_type=ir.I32,
    narrow_literals=True,
    emulated=frozenset([(name, ir.F32) for name in BUILTINS - _NATIVE_F32])
    | frozenset([(name, ir.F64) for name in BUILTINS - _NATIVE_F64]),
    extras=frozenset([("quick_max", ir.F32), ("quick_min", ir.F32)]),
    vectors=VECTORS,
    wraps=True,
    unrolls=False,
    prints=False,
    fixed_group=True,
    long_grid_x=False,
    proves_uniformity=True,
)
# Starts a line that holds the number of a span. Such lines are taken out when the module is put together.
_MARK = "\0"


def machine(arch: str) -> Machine:
    return _MACHINE


def emit(program: Program, instance: Instance, arch: str) -> Emitted:
    program = long_arrays.as_pairs(program)
    printer = ModulePrinter(program)
    bindings = printer.bindings()
    definitions = [printer.entry(entry) for entry in program.entries]
    head = f"// {comment(instance.debug_name)}" + "\nenable f16;" * (FEATURES[ir.F16] in printer.features)
    parts = [head, bindings, *printer.pieces.values(), *printer.declarations, *definitions]
    entries = tuple(map(printer.describe, program.entries))
    text, origins = _without_marks("\n\n".join(filter(None, parts)), printer.spans)
    return Emitted(text, program.plan, entries, tuple(sorted(printer.features)), origins=origins)


def _without_marks(marked: str, spans: list[Span]) -> tuple[str, tuple[Span | None, ...]]:
    """The text, and for each of its lines the last span that was marked in the same declaration."""
    lines, origins = [], []
    span = None
    for line in marked.split("\n"):
        if line.startswith(_MARK):
            span = spans[int(line.removeprefix(_MARK))]
            continue
        span = span if line else None
        lines.append(line)
        origins.append(span)
    return "\n".join(lines) + "\n", tuple(origins)


class ModulePrinter(AccessPrinter):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.spans: list[Span] = []
        for entry in program.entries:
            self.own_name(entry.name, in_module=True)

    def module_name(self, wanted: str) -> str:
        return self.fresh(wanted, in_module=True)

    def _mark(self, span: Span) -> str:
        self.spans.append(span)
        return f"{_MARK}{len(self.spans) - 1}"

    def shared_element_bytes(self, var: ir.Var) -> int:
        cell = self.storage[var].cell
        return WORD_BYTES if cell == ir.BOOL else cell.size_bytes

    def bindings(self) -> str:
        lines, fields = [], []
        for var, param in zip(self.program.params, self.program.plan.params, strict=True):
            name = self.name(var, in_module=True)
            if param.kind == "scalar":
                fields.append(f"{name}: {self.type(var.type)}")
                self.names[var] = f"kb_args.{name}"
                continue
            self.type(var.type)
            access = "read_write" if param.kind == "write" else "read"
            lines.append(f"var<storage, {access}> {name}: array<{self.storage[var].item}>;")
        if fields:
            lines.append("var<uniform> kb_args: kb_Args;")
        lines = [f"@group(0) @binding({binding}) {line}" for binding, line in enumerate(lines)]
        return "\n".join([f"struct kb_Args {{ {', '.join(fields)} }}", *lines] if fields else lines)

    def entry(self, entry: Entry) -> str:
        assert entry.group is not None
        self.fences_global, self.inputs = entry.fences_global, set()
        self.use.add(entry.body)
        head = [self._mark(entry.span)]
        for var in entry.shared:
            self.type(var.type)
            storage = self.storage[var]
            items = replace(var, shape=(var.count // storage.vector,) if var.count else ())
            head.append(f"var<workgroup> {self.name(var, in_module=True)}: {_array(storage.item, items)};")
        with self.definition(entry.name) as lines, self.scope():
            self.block(entry.body)
        inputs = [
            f"@builtin({name}) kb_{kind}: vec3<u32>" for kind, name in INPUTS.items() if kind in self.inputs
        ]
        head.append(f"@compute @workgroup_size({', '.join(map(str, entry.group))})")
        return "\n".join([*head, *wrapped("", f"fn {entry.name}({', '.join(inputs)}) {{"), *lines, "}"])

    def function(self, function: ir.Function, name: str) -> None:
        self.lines.append(self._mark(function.span))
        parameters = ", ".join(f"{self.name(var)}: {self.type(var.type)}" for var in function.params)
        self.braced(f"fn {name}({parameters}) -> {self.type(function.type)}", function.body)

    def table(self, var: ir.Var) -> str:
        type = self.held(var.type)
        if is_held_as_bits(var):
            source, type = (ir.F64, ir.U64) if type == ir.F64 else (ir.F32, ir.U32)
            constants = [int.from_bytes(source.to_bytes(value), "little") for value in var.table]
            values = [self.constant(ir.Const(bits, type)) for bits in constants]
        else:
            values = [self.constant(ir.Const(value, var.type)) for value in var.table]
        return f"const {self.names[var]} = array<{type}, {len(values)}>({rows_of(values)});"

    def locate(self, stmt: ir.Stmt) -> None:
        self.lines.append(self._mark(stmt.span))

    def barrier(self) -> str:
        return "storageBarrier(); workgroupBarrier()" if self.fences_global else "workgroupBarrier()"

    def store(self, store: ir.Store) -> None:
        if effects.is_vector_store(store):
            self.store_vector(store)
        elif self.is_direct(store.var):
            self.line(f"{self._store(store)};")
        else:
            self.assign(store.var, store.index, self.expr(store.value))

    def declaration(self, stmt: ir.Declare) -> str:
        var = stmt.var
        if stmt.value is None:
            return f"var {self.name(var)}: {_array(self.type(var.type), var)}"
        value = self.expr(stmt.value)
        return f"{'var' if var in self.use.stored else 'let'} {self.name(var)} = {value}"

    def _store(self, store: ir.Store) -> str:
        place = self.cell(store.var, store.index)
        if update := updates_in_place(store):
            return f"{place} {update.op}= {self.right_operand(update, LOOSE)}"
        return f"{place} = {self.expr(store.value)}"

    def loop(self, loop: ir.Loop, start: str) -> None:
        """A `for` takes only one step. There is no `continue`, so more may simply end the body."""
        condition = self.expr(loop.condition)
        if len(loop.step) == 1 and self.is_direct(loop.step[0].var):
            self.braced(f"for ({start}; {condition}; {self._store(loop.step[0])})", loop.body)
        else:
            head = f"for ({start}; {condition};)" if start else f"while {condition}"
            self.braced(head, [*loop.body, *loop.step])


def _array(element: str, var: ir.Var) -> str:
    return element if var.count is None else f"array<{element}, {max(1, var.count)}>"
