"""Writes nodes as IR statements, each once in a scope.

A schedule asks for the values at all the elements that a thread takes together. Loads then go out before any
use, and accesses to consecutive elements become one vector, where that is aligned.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kbuild import ir
from kbuild.core.errors import GENERATED, Span
from kbuild.ir import build, walk
from kbuild.ir.program import Machine
from kbuild.tensor import graph, polynomial
from kbuild.tensor.fusion import stages
from kbuild.tensor.fusion.stages import Store
from kbuild.tensor.graph import Node, Range
from kbuild.tensor.polynomial import Polynomial
from kbuild.tensor.schedules import arithmetic, bit_fields, totals
from kbuild.tensor.schedules.totals import State

# A longer expression gets a variable.
MAX_INLINE_NODES = 12
SERIAL_UNROLL = 4


@dataclass
class Frame:
    """What the launches of one variant share."""

    machine: Machine
    offset_type: ir.Type
    variables: dict[str, ir.Var]
    """The arrays, sizes and scalars."""
    multiples: dict[Node, int] = field(default_factory=dict)
    """Values of the sizes, and what each must be a multiple of."""
    at_most: dict[Node, int] = field(default_factory=dict)
    vectors: dict[str, int] = field(default_factory=dict)
    """For each array, the most elements that it is accessed at once."""
    strides: tuple[str, ...] = ()
    """The sizes that may be negative."""
    multiplies_to_divide: bool = False
    """Whether the host works out reciprocals, which pays where each access has several divisions."""

    def allows_multiple(self, value: Node, of: int) -> bool:
        """Not if it contradicts what is required already, as `n + 1` does `n`."""
        terms, of = _in_lowest_terms(value, of)
        reduced = polynomial.to_node(terms, value.type)
        return not any(
            (polynomial.constant(polynomial.of(_unclamped(reduced - other))) or 0) % math.gcd(of, others)
            for other, others in self.multiples.items()
        )

    def require_at_most(self, value: Node, most: int) -> None:
        self.at_most[value] = min(most, self.at_most.get(value, most))

    def require_multiple(self, value: Node, of: int) -> None:
        terms, of = _in_lowest_terms(value, of)
        if of > 1 and not all(any(self.multiples.get(one, 1) % of == 0 for one in own) for own in terms):
            value = polynomial.to_node(terms, value.type)
            self.multiples[value] = math.lcm(of, self.multiples.get(value, 1))


def _unclamped(value: Node) -> Node:
    """What it is wherever no length is empty."""

    def bare(one: Node) -> Node:
        is_clamp = one.kind == "call" and one.data == "max" and graph.is_const(one.args[1], 0)
        return one.args[0] if is_clamp else one

    return graph.rewriter(bare)(value)


def _in_lowest_terms(value: Node, modulus: int) -> tuple[Polynomial, int]:
    terms = polynomial.of(value)
    common = math.gcd(modulus, *terms.values())
    return {monomial: times // common for monomial, times in terms.items()}, modulus // common


class Mutable:
    """Variables that change. A node's value never does, so each look at them makes new nodes."""

    def __init__(self, emitter: "Emitter", name: str, first: State) -> None:
        self.emitter = emitter
        values = [emitter.value(one) for one in first]
        self.variables = [
            emitter.declare(name + suffix, value) for suffix, value in zip(("", "_at"), values, strict=False)
        ]

        emitter.changing.update(self.variables)

    def get(self) -> State:
        return tuple(self.emitter.leaf(build.load(var)) for var in self.variables)

    def set(self, state: State) -> None:
        emitter = self.emitter
        values = [emitter.value(emitter.bind("next", one) if len(state) > 1 else one) for one in state]
        emitter.block += [
            ir.Store(var, None, value, emitter.span)
            for var, value in zip(self.variables, values, strict=True)
        ]


class Emitter:
    def __init__(self, frame: Frame, span: Span, host: "Emitter | None" = None) -> None:
        self.frame, self.machine, self.host = frame, frame.machine, host
        self.statement_span = span
        self.span = Span(GENERATED, 1, 1)
        """Fused code has no one place in the spec."""
        self.block: list[ir.Stmt] = []
        self.known: dict[Node, ir.Expr] = {}
        self.buffers = dict(frame.variables)
        self.group = ir.Var("group", frame.offset_type)
        self.names: dict[Node, str] = {}
        """For the nodes that are to have a variable."""
        self.changing: set[ir.Var] = set()
        self.shared: list[ir.Var] = []
        self.guard = graph.TRUE
        """Loads are made only where it holds."""
        self.is_alone = False
        """Whether no other thread updates the elements that this one does."""
        self.vector = 1
        self.lanes: dict[Node, tuple[Node, int, int]] = {}
        """Indices that are `window * vector + lane`, with those three. The window is not negative."""
        self.may_require = False
        """Whether a vector access may ask that sizes be multiples of its lanes."""

    def number(self, value: int) -> Node:
        return graph.const(value, self.frame.offset_type)

    def declare(self, name: str, value: ir.Expr) -> ir.Var:
        var = ir.Var(name, value.type)
        self.block.append(ir.Declare(var, value, self.span))
        return var

    def leaf(self, value: ir.Expr) -> Node:
        made = graph.index(value.var.name if isinstance(value, ir.Load) else "value", value.type)
        self.known[made] = value
        return made

    def saved(self, name: str, value: ir.Expr) -> Node:
        return self.leaf(build.load(self.declare(name, value)))

    def bind(self, name: str, value: Node) -> Node:
        """Its value now, as a node that nothing sees into."""
        if value.kind == "const":
            return value
        if value not in self.known:
            self.names[value] = name
        made = self.value(value)
        is_fixed = isinstance(made, ir.Load) and made.var not in self.changing
        return self.leaf(made) if is_fixed else self.saved(name, made)

    def group_number(self) -> Node:
        return self.leaf(build.load(self.group))

    def thread_number(self) -> Node:
        return self.saved("thread", build.cast(ir.Builtin("thread_x", (), ir.I32), self.frame.offset_type))

    def array(
        self,
        name: str,
        type: ir.Type,
        shape: tuple[int, ...],
        space: ir.Space = "private",
        alignment: int = 0,
    ) -> str:
        """A new local or shared array, by the name that loads and stores use."""
        var, key = ir.Var(name, type, space, shape, alignment=alignment), f"{name} {len(self.buffers)}"
        self.buffers[key] = var
        if space == "shared":
            self.shared.append(var)
        else:
            self.block.append(ir.Declare(var, None, self.span))
        return key

    def barrier(self) -> None:
        self.block.append(ir.Barrier(self.span))

    @contextmanager
    def nested(self) -> Iterator[list[ir.Stmt]]:
        block, known = self.block, self.known
        self.block, self.known = [], dict(known)
        yield self.block
        self.block, self.known = block, known

    @contextmanager
    def when(self, condition: Node) -> Iterator[None]:
        if condition is graph.TRUE:
            yield
            return
        test = self.value(condition)
        with self.nested() as body:
            yield
        self.block += build.guarded(test, body, self.span)

    def branch(self, condition: Node, emit: Callable[[bool], None]) -> None:
        """`emit` is called for each way that the condition may go."""
        if condition.kind == "const":
            emit(bool(condition.data))
            return
        test, arms = self.value(condition), []
        for holds in (True, False):
            with self.nested() as body:
                emit(holds)
            arms.append(body)
        self.block.append(ir.If(test, arms[0], arms[1], self.span))

    @contextmanager
    def guarding(self, condition: Node) -> Iterator[None]:
        outer, self.guard = self.guard, graph.all_of([self.guard, condition])
        yield
        self.guard = outer

    @contextmanager
    def loop(
        self, name: str, first: Node, end: Node, step: int = 1, unroll: int | None = None
    ) -> Iterator[Node]:
        var, start, stop = ir.Var(name, first.type), self.value(first), self.value(end)
        with self.nested() as body:
            yield self.leaf(build.load(var))
        declaration, loop = build.stepping(var, start, stop, build.const(step), body, self.span)
        self.block += [declaration, ir.Loop(loop.condition, loop.body, loop.step, self.span, unroll)]

    @contextmanager
    def loops(self, ranges: Sequence[Range], unroll: int | None = None) -> Iterator[dict[Node, Node]]:
        """Gives the nodes that stand for the indices."""
        if not ranges:
            yield {}
            return
        (index, low, high), rest = ranges[0], ranges[1:]
        with self.loop(index.data.name, low, high, unroll=None if rest else unroll) as at:
            moved = [
                Range(one.index, *(graph.substitute(end, {index: at}) for end in one[1:])) for one in rest
            ]
            with self.loops(moved, unroll) as others:
                yield {index: at, **others}

    def hoist(self, nodes: Iterable[Node]) -> None:
        """Computes now what does not depend on a loop that is still to come."""

        def waits(one: Node) -> bool:
            return not one.free <= self.known.keys()

        ready = [one for one in graph.walk(*nodes, enters=waits) if not waits(one)]
        self.prepare(ready)
        for one in ready:
            self.value(one)

    def value(self, root: Node) -> ir.Expr:
        if (known := self.known.get(root)) is not None:
            return known
        self.prepare([root])
        return self._evaluated(root)

    def _evaluated(self, root: Node) -> ir.Expr:
        """Of a node whose loads and reductions are known."""
        for one in graph.walk(root, enters=lambda one: one not in self.known and not self._is_hosts(one)):
            if one not in self.known:
                self.known[one] = self._computed(one)
        return self.known[root]

    def _is_hosts(self, one: Node) -> bool:
        """A division of sizes is made once a call, and not in every thread."""
        if not (self.host and one.is_uniform and one.type.is_signed and one.data in ("/", "%")):
            return False
        return all(
            part.kind != "scalar" and not part.type.is_float and not part.free for part in graph.walk(one)
        )

    def named(self, name: str, one: Node) -> ir.Expr:
        """Its value, in a variable that is declared once."""
        if not isinstance(value := self.value(one), ir.Load):
            value = self.known[one] = build.load(self.declare(name, value))
        return value

    def _computed(self, one: Node) -> ir.Expr:
        if one.kind in ("size", "scalar"):
            return build.cast(build.load(self.frame.variables[one.data]), one.type)
        if self.host and self._is_hosts(one):
            return self.host.named("quotient", one)
        if self.host and self.frame.multiplies_to_divide and (parts := arithmetic.reciprocal(one)):
            factor, shift = map(self.leaf, map(self.host.named, ("reciprocal", "shift"), parts))
            return self.value(arithmetic.times_reciprocal(one.args[0], factor, shift))
        if plainer := arithmetic.expansion(one, self.machine):
            return self.value(plainer)
        is_conversion = (
            one.kind == "cast" and one.type == ir.F32 and ("and_or", ir.U32) in self.machine.extras
        )
        if is_conversion and (plainer := bit_fields.as_float(one.args[0], self._in_word)):
            return self.value(plainer)
        value = arithmetic.operation(one, [self.known[arg] for arg in one.args], self.machine)
        is_long = not walk.is_within(value, MAX_INLINE_NODES)
        if one in self.names or is_long or one.kind == "apply" or arithmetic.is_costly(one):
            return build.load(self.declare(self.names.get(one, "value"), value))
        return value

    def _in_word(self, byte: Node) -> tuple[Node, int] | None:
        lane = self.known[byte]
        if not (isinstance(lane, ir.Lane) and lane.operand.type.size_bytes >= ir.U32.size_bytes):
            return None
        first, place = divmod(lane.lane, size := ir.U32.size_bytes)
        word = ir.Builtin("bitcast", (build.part(lane.operand, first * size, size),), ir.U32)
        return self.leaf(word), place * byte.type.bits

    def prepare(self, nodes: Sequence[Node]) -> None:
        """Makes the loads and runs the reductions within the nodes, as many together as can be."""
        while True:
            waiting: set[Node] = set()
            new, loads, reductions = [], [], []
            for one in graph.walk(*nodes, enters=lambda one: one not in self.known and one.kind != "reduce"):
                if one in self.known:
                    continue
                new.append(one)
                is_blocked = not waiting.isdisjoint(one.args)
                if is_blocked or one.kind in ("load", "reduce"):
                    waiting.add(one)
                if one.kind == "reduce":
                    reductions.append(one)
                elif one.kind == "load" and not is_blocked:
                    loads.append(one)
            if loads:
                self._load(loads)
            elif reductions:
                self._reduce(
                    totals.passes(sorted(reductions, key=lambda one: len(graph.find("reduce", one))))[0]
                )
            else:
                break
        self._share(new)

    def _share(self, new: Sequence[Node]) -> None:
        """Gives a variable to what is used twice. Values that are rounded and then used go in pairs."""
        uses = Counter(arg for one in new for arg in one.args)
        for one in new:
            if uses[one] > 1 and one.args and not one.is_uniform:
                self.names.setdefault(one, "value")
        for type in self.machine.paired_floats:
            rounded = [one for one in new if one.kind == "cast" and one.type == type and uses[one]]
            for pair in zip(rounded[::2], rounded[1::2], strict=False):
                if type.vector(2) in self.machine.vectors and self.known.keys().isdisjoint(pair):
                    word = self.declare(
                        "rounded",
                        build.pack([build.cast(self._evaluated(one.args[0]), type) for one in pair]),
                    )
                    self.known.update(
                        {one: build.part(build.load(word), lane) for lane, one in enumerate(pair)}
                    )

    def _reduce(self, reductions: Sequence[Node]) -> None:
        self.hoist(arg for one in reductions for arg in one.args)
        states = [Mutable(self, one.data.name, totals.start(one)) for one in reductions]
        with self.loops(reductions[0].ranges, None if self.machine.serial else SERIAL_UNROLL) as at:
            terms = [totals.term(one, list(at.values())) for one in reductions]
            self.prepare([part for term in terms for part in term])
            for one, state, term in zip(reductions, states, terms, strict=True):
                state.set(totals.merged(one, state.get(), term, in_order=True))
        for one, state in zip(reductions, states, strict=True):
            self.known[one] = self.value(totals.result(one, state.get()))

    def _by_window(self, one: Node) -> Node:
        """Divides a lane's index by the window, so that lanes which share an element share its load."""
        found = polynomial.division(one) if one.args and one.args[0] in self.lanes else None
        if not (found and found[1]):
            return one
        divisor, (window, vector, lane) = found[0], self.lanes[one.args[0]]
        if vector % divisor == 0:
            return window * (vector // divisor) + lane // divisor
        return one if divisor % vector else window // (divisor // vector)

    def _load(self, loads: Sequence[Node]) -> None:
        if self.lanes and (plainer := list(map(graph.rewriter(self._by_window), loads))) != list(loads):
            self.prepare(plainer)
            self.known |= {old: self.known[new] for old, new in zip(loads, plainer, strict=True)}
            return
        by_place: dict[tuple[str, Node], list[Node]] = {}
        for one in sorted(loads, key=lambda one: len(graph.conjuncts(one.args[0]))):
            by_place.setdefault((one.data, polynomial.normal(one.args[1])), []).append(one)
        by_guard: dict[Node, list[tuple[str, Node]]] = {}
        for place, (first, *_) in by_place.items():
            by_guard.setdefault(graph.all_of([self.guard, first.args[0]]), []).append(place)
        for guard, places in by_guard.items():
            test, guarded = self.value(guard), list[ir.Stmt]()
            for buffer, offset, members in self._runs(places):
                var = self.buffers[buffer]
                value = ir.Load(var, self.value(offset), var.type.vector(len(members)))
                zero = build.pack([build.const(0, var.type)] * len(members))
                held = self.declare(f"{var.name}_value", value if guard is graph.TRUE else zero)
                guarded += [ir.Store(held, None, value, self.span)] * (guard is not graph.TRUE)
                for lane, member in enumerate(members):
                    self.known[by_place[places[member]][0]] = build.part(build.load(held), lane)
            self.block += build.guarded(test, guarded, self.span)
        # A load that is guarded more strictly than another of the same element needs none of its own.
        for first, *others in by_place.values():
            for one in others:
                if set(graph.conjuncts(first.args[0])) <= set(graph.conjuncts(one.args[0])):
                    self.known[one] = self.value(graph.select(one.args[0], first, graph.const(0, one.type)))

    def _runs(self, places: Sequence[tuple[str, Node]]) -> Iterator[tuple[str, Node, list[int]]]:
        """Each access's buffer and offset, and which of the places are its lanes."""
        lines: dict[tuple[str, Node], dict[int, int]] = {}
        for number, (buffer, offset) in enumerate(places):
            terms = dict(polynomial.of(offset))
            step = terms.pop((), 0)
            line = lines.setdefault((buffer, polynomial.to_node(terms, offset.type)), {})
            if line.setdefault(step, number) != number:
                yield buffer, offset, [number]
        for (buffer, start), line in lines.items():
            var = self.buffers[buffer]
            while line:
                first = min(line)
                lanes = 1 << (self.vector.bit_length() - 1) if var.space == "global" else 1
                while lanes > 1 and not (
                    var.type.vector(lanes) in self.machine.vectors
                    and first % lanes == 0
                    and all(first + lane in line for lane in range(lanes))
                    and self.is_aligned(polynomial.of(start), lanes, start.type)
                ):
                    lanes //= 2
                self.frame.vectors[buffer] = max(lanes, self.frame.vectors.get(buffer, 1))
                yield buffer, start + first, [line.pop(first + lane) for lane in range(lanes)]

    def is_aligned(self, terms: Polynomial, lanes: int, type: ir.Type) -> bool:
        """Whether an offset is a multiple of the lanes. Sizes are required to make it one, if they may be."""
        strides: dict[polynomial.Monomial, Polynomial] = {}
        for monomial, times in terms.items():
            if times % lanes:
                sizes = tuple(one for one in monomial if one.is_uniform and not graph.find("scalar", one))
                strides.setdefault(tuple(one for one in monomial if one not in sizes), {})[sizes] = times
        # Of `n + 1` it would be asked that it is a multiple just where `n`, the usual size, is none.
        if strides and (not self.may_require or any(one.get((), 0) % lanes for one in strides.values())):
            return False
        if not all(
            self.frame.allows_multiple(polynomial.to_node(one, type), lanes) for one in strides.values()
        ):
            return False
        for one in strides.values():
            self.frame.require_multiple(polynomial.to_node(one, type), lanes)
        return True

    def store_batch(self, batch: Sequence[tuple[Node, Sequence[Store]]]) -> None:
        """Makes all the batch's loads, and then each condition's stores."""
        self.prepare([node for _, stores in batch for one in stores if not one.loops for node in one.nodes])
        for condition, stores in batch:
            self.store(stores, condition)

    def store(self, stores: Sequence[Store], condition: Node = graph.TRUE) -> None:
        """All values are read before any is stored."""
        plain = [one for one in stores if not one.loops]
        self.prepare([node for one in plain for node in one.nodes])
        by_condition: dict[Node, list[Store]] = {}
        for one in plain:
            by_condition.setdefault(one.condition, []).append(one)
        with self.when(condition):
            for own_condition, own in by_condition.items():
                with self.when(own_condition):
                    self._store(own)
            for one in (one for one in stores if one.loops):
                with self.loops(one.loops) as at:
                    self.store([stages.at_point(one, at, loops=())])

    def _store(self, stores: Sequence[Store]) -> None:
        plain = [one for one in stores if one.op == "="]
        for buffer, offset, members in self._runs([(one.buffer, one.offset) for one in plain]):
            value = build.pack([self.value(plain[member].value) for member in members])
            self.block.append(ir.Store(self.buffers[buffer], self.value(offset), value, self.span))
        for one in (one for one in stores if one.op != "="):
            place, value = self.value(one.offset), self.value(one.value)
            update = ir.Atomic(one.op, self.buffers[one.buffer], place, value, self.statement_span)
            self.block += build.as_stores(update) if self.is_alone else [update]
