"""Writes random kernels twice: as OKL, and as the plain C that says what they mean.

It shares no code with the compiler. Iterations are independent by construction: between two barriers, an
array is either read anywhere or touched only at the iteration's own slot. Arithmetic is unsigned, or on small
whole floats, so no result depends on order or rounding.
"""

import math
import random
from contextlib import contextmanager
from dataclasses import dataclass, field

GROUPS, MAX_SLOTS, INPUTS, TALLIES = 6, 1200, 64, 8
N, M = 37, 3
"""The scalar arguments. The compiler does not know them, so a range of `m` has no bound."""
ARGS = "n: i32; m: i32; source: in u32[a]; out: inout u32[b]; "
ARGS += "tally: inout u32[c]; mass: inout f32[c]; tiny: inout i16[b]"
PARAMETERS = "const int n, const int m, const unsigned *source, unsigned *out, "
PARAMETERS += "unsigned *tally, float *mass, short *tiny"
C_HEAD = "#define min(a, b) ((a) < (b) ? (a) : (b))\n#define max(a, b) ((a) > (b) ? (a) : (b))\n"

SHAPES = [
    (5,),
    (32,),
    (64,),
    (96,),
    (512,),
    (1200,),
    (4, 3),
    (8, 4),
    (32, 2),
    (64, 3),
    (3, 40),
    (40, 30),
    (4, 3, 2),
]
MEMORIES = ("filter", "common", "mine")
"""Two shared arrays and the group's part of `out`. Many names here are reserved in WGSL."""


@dataclass
class Scope:
    """What an expression may read."""

    scalars: list[str]
    memories: tuple[str, ...] = ()

    def plus(self, *scalars):
        return Scope([*self.scalars, *scalars], self.memories)


@dataclass
class Kernel:
    name: str
    okl: list[str] = field(default_factory=list)
    c: list[str] = field(default_factory=list)


def generate(seed, name, *, int64=True):
    writer = _Writer(random.Random(seed), Kernel(name), int64)
    writer.kernel()
    return writer.out


class _Lines:
    def __init__(self, rng, out, int64):
        self.rng, self.out, self.int64 = rng, out, int64
        self.names = 0
        self.slots = 1

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, stem):
        self.names += 1
        return f"{stem}{self.names}"

    def emit(self, okl, c=None):
        self.out.okl.append(okl)
        self.out.c.append(okl if c is None else c)

    @contextmanager
    def block(self, okl, c=None):
        self.emit(okl and f"{okl} {{", c and f"{c} {{")
        yield
        self.emit(okl and "}", "" if c == "" else "}")

    def value(self, scope, depth=2):
        """An expression of type unsigned."""
        pick = self.rng.choice
        if depth == 0 or self.chance(0.15):
            return pick([f"{self.rng.randrange(40)}u", *(f"(unsigned){name}" for name in scope.scalars)])
        a, b = self.value(scope, depth - 1), self.value(scope, depth - 1)
        narrow = pick(["short", "signed char", "unsigned char", "unsigned short"])
        forms = [
            f"({a} {pick('+-*^|&')} {b})",
            f"({a} + 7u * {b})",
            f"({a} {pick('/%')} ({b} | 1u))",
            f"({a} {pick(['<<', '>>'])} ({b} & 7))",
            f"{pick(['min', 'max'])}({a}, {b})",
            f"({self.condition(scope, depth - 1)} ? {a} : source[{b} % {INPUTS}])",
            f"source[{a} % {INPUTS}]",
            f"(unsigned)(({narrow})({a} * 2654435761u) / 3)",
            f"(unsigned)(int)(((int)({a} % 64) - 32) * 0.75f + ({b} > 9))",
            f"({pick('-~')}{a})",
            *[f"(unsigned)(((long long)(int){a} * 5000 + {b}) >> 9)"] * self.int64,
            *(f"{memory}[{a} % {self.slots}]" for memory in scope.memories * 3),
        ]
        return pick(forms)

    def condition(self, scope, depth=1):
        test = f"{self.value(scope, depth)} % 4 {self.rng.choice(['<', '>', '==', '!='])} 2"
        if depth and self.chance(0.3):
            return f"({test} {self.rng.choice(['&&', '||'])} !({self.condition(scope, depth - 1)}))"
        return test


class _Writer(_Lines):
    def kernel(self):
        head = f"void {self.out.name}({PARAMETERS})"
        with self.block(f"@kernel {head}", head):
            self.emit("unsigned pass = n * 3u; unsigned let;")
            for _ in range(self.rng.choice([1, 1, 2])):
                header = self.rng.choice(["if (n > 2)", "if (m != 7)", "for (int h = 0; h < m - 1; ++h)"])
                with self.block(header):
                    self.emit(f"pass += {self.value(Scope(['n', 'm', 'pass']), 0)} * 5u;")
                    self.tiled_nest() if self.chance(0.15) else self.nest()

    def tiled_nest(self):
        step, size = self.rng.choice([1, 2, 3]), self.rng.choice(["4", "2 + 3", "32", "m", "m << 1"])
        loop = self.rng.choice([f"int i = 1; i < n; i += {step}", f"int i = n; i >= 2; i -= {step}"])
        with self.block(f"for ({loop}; @tile({size}, @outer, @inner))", f"for ({loop})"):
            self.emit(f"out[i] += {self.value(Scope(['i', 'pass']))};")
            self.atomic(Scope(["i"]))

    def nest(self):
        self.shape = self.rng.choice(SHAPES)
        self.slots = math.prod(self.shape)
        # Exclusives need a thread for each iteration.
        self.has_exclusives = self.slots <= 1024 and self.chance(0.6)
        self.order = list(range(len(self.shape)))[::-1]
        self.is_explicit = self.chance(0.3)
        if self.is_explicit:
            self.rng.shuffle(self.order)
        bounds = [", ".join(map(str, self.shape)), str(self.slots), "1024"] * (self.slots <= 1024)
        bound = f"@max_inner_dims({self.rng.choice(bounds)}) " if bounds and self.chance(0.4) else ""
        outer = self.rng.choice(["int p = 0; p < m; ++p", "int p = 2; p >= 0; --p", "int p = 0; p < 3; p++"])
        second = self.rng.choice(["int q = 0; q < 4; q += 2", "int q = 0; q <= p; q += 2", None])
        with self.block(f"{bound}for ({outer}; @outer)", f"for ({outer})"):
            if second is None:
                self.group("p")
                return
            with self.block(f"for ({second}; @outer)", f"for ({second})"):
                self.group("p + 3 * (q / 2)")

    def group(self, number):
        self.emit(f"const int g = {number}; unsigned *mine = out + g * {MAX_SLOTS};")
        self.emit("unsigned target = pass, shared = 1; float total;")
        for name in MEMORIES[:2]:
            self.emit(f"@shared unsigned {name}[{self.slots}];", f"unsigned {name}[{self.slots}];")
        if self.has_exclusives:
            self.emit(
                "@exclusive unsigned own = g, pair[2];",
                f"unsigned own_[{self.slots}], pair_[{self.slots}][2];",
            )
            self.emit("", "#define own own_[slot]\n#define pair pair_[slot]\n" + self.each_copy("own = g;"))
            self.emit("pair[0] = pair[1] = 2;", self.each_copy("pair[0] = pair[1] = 2;"))
        self.emit(f"for (int i = 0; i < {self.slots}; ++i) {{ filter[i] = i + g; common[i] = 3 * i; }}")
        scope = Scope(["g", "n", "pass", "target", "shared"], MEMORIES)
        for _ in range(self.rng.randint(2, 4)):
            self.group_statement(scope, 2)
        with self.inner_loops(self.order, whole=True):
            kept = " + own + 3 * pair[0] + 5 * pair[1]" if self.has_exclusives else ""
            self.emit(f"mine[slot] += filter[slot] + 7 * common[slot] + target * 11 + shared{kept};")

    def each_copy(self, statement):
        return f"for (int slot = 0; slot < {self.slots}; ++slot) {{ {statement} }}"

    def group_statement(self, scope, depth):
        kind = self.rng.choice(
            ["inner"] * 3 + ["rows", "lockstep", "scalar", "store"] + ["if", "for"] * bool(depth)
        )
        if kind == "if":
            for header in [f"if ({self.condition(scope)})", "else"][: self.rng.randint(1, 2)]:
                with self.block(header):
                    self.group_statement(scope, depth - 1)
        elif kind == "for":
            k = self.name("k")
            with self.block(f"for (int {k} = 0; {k} < {self.rng.choice('2m')}; ++{k})"):
                self.group_statement(scope.plus(k), depth - 1)
                if self.chance(0.3):
                    self.emit(f"if ({self.condition(scope)}) {self.rng.choice(['break', 'continue'])};")
                self.group_statement(scope.plus(k), 0)
        elif kind == "scalar":
            self.emit(f"{self.rng.choice(['target', 'shared'])} += {self.value(scope)};")
        elif kind == "store":
            self.emit(
                f"{self.rng.choice(MEMORIES)}[{self.value(scope, 1)} % {self.slots}] += {self.value(scope)};"
            )
            self.atomic(scope)
        elif kind == "rows" and len(self.shape) > 1:
            self.rows(scope)
        elif kind == "lockstep" and self.slots <= 1024:
            self.lockstep(scope)
        else:
            self.inner_nest(scope)

    def headers(self, axes, whole=False):
        """Each loop's header in both languages. Loops on one axis differ in length."""
        found = []
        for axis in axes:
            most, i = self.shape[axis], "xyz"[axis]
            ends = [most, most, most - 1, most // 2, "m" if most >= M else 1, f"min({most}, n - 7 * g)"]
            loop = f"int {i} = 0; {i} < {most if whole else self.rng.choice(ends)}; ++{i}"
            if not whole and self.chance(0.15):
                loop = f"int {i} = 0; {i} <= {most - 1}; {i} += 1"
            found.append((f"for ({loop}; @inner{f'({axis})' * self.is_explicit})", f"for ({loop})"))
        return found

    def slot(self, axes):
        return " + ".join(f"{'xyz'[axis]} * {math.prod(self.shape[:axis])}" for axis in axes)

    @contextmanager
    def inner_loops(self, axes, *, whole=False, within=()):
        okl, c = zip(*self.headers(axes, whole), strict=True)
        with self.block(" ".join(okl), " ".join(c)):
            self.emit(f"const int slot = {self.slot([*within, *axes])};")
            yield

    def per_iteration(self, scope):
        return scope.plus("slot", *["own", "pair[slot & 1]"] * self.has_exclusives)

    def inner_nest(self, scope):
        reduced = self.rng.choice([None, "target", "shared"])
        scope = Scope([name for name in scope.scalars if name != reduced], scope.memories)
        self.emit("total = 1;")
        with self.inner_loops(self.order[-1:] if self.chance(0.2) else self.order):
            readable = self.phase(self.per_iteration(scope))
            if reduced:
                self.reduction(reduced, readable)
            if self.chance(0.3):
                self.emit(f"total += {self.value(readable)} % 8;")
        self.emit("shared += (unsigned)total;")

    def reduction(self, name, scope):
        value = self.value(scope)
        forms = [f"{name} {op}= {value};" for op in "+-^|&"]
        forms += [
            f"{name} *= {value} | 1;",
            f"{name} = min({name}, {value});",
            f"{name} = max({value}, {name});",
        ]
        forms += [f"{{ unsigned seen = {value}; if (seen > {name}) {name} = seen; }}"]
        forms += [
            f"if ({self.condition(scope)}) {name} = {value} + {name};",
            f"if (slot == 1) {name} = {value};",
        ]
        self.emit(self.rng.choice(forms))

    def phase(self, scope, written=None):
        """Statements that write one array, at the iteration's slot. Gives what may be read beside them."""
        written = written or self.rng.choice(MEMORIES)
        scope = Scope([*scope.scalars, f"{written}[slot]"], tuple(m for m in scope.memories if m != written))
        self.emit(f"let = {self.value(scope)};")
        self.emit(f"{written}[slot] = let + {self.value(scope)};")
        if self.chance(0.3):
            self.strided_loop(scope, f"{written}[slot]")
        if self.has_exclusives and self.chance(0.6):
            self.emit(f"if ({self.condition(scope)}) own += let; else pair[let & 1] ^= {self.value(scope)};")
        if self.chance(0.25):
            self.emit(f"tiny[g * {MAX_SLOTS} + slot] += (short){self.value(scope)};")
        if self.chance(0.25):
            self.atomic(scope)
        return scope

    def strided_loop(self, scope, place):
        c, own, pick = self.name("c"), self.name("sum"), self.rng.choice
        start, test = pick(["slot", "g + slot * 2", "3 - slot"]), pick(["< n", "+ 2 <= n + g", "< slot % 50"])
        self.emit(f"unsigned {own} = let;")
        with self.block(
            f"for (int {c} = {start}; {c} {test}; {c} += {pick([self.slots, 2 * self.slots + 1])})"
        ):
            self.emit(f"{own} = {own} * 3 + {self.value(scope.plus(c))};")
        self.emit(f"{place} += {own};")

    def atomic(self, scope):
        index, value = f"{self.value(scope, 1)} % 2", self.value(scope)
        forms = [
            f"tally[{index}] += {value};",
            f"tally[2 + {index}] ^= {value};",
            f"mass[{index}] += {value} % 4;",
        ]
        forms += [f"tally[4] = max(tally[4], {value});", f"tally[5] *= {value} | 1;"]
        statement = self.rng.choice(forms)
        self.emit(f"@atomic {statement}", statement)

    def rows(self, scope):
        """Code between two @inner levels, with a reduction over each row and an exchange within it."""
        *outer, last = self.order
        first, second, third = self.rng.sample(MEMORIES, 3)
        scope = Scope([name for name in scope.scalars if name != "target"], (third,))
        okl, c = zip(*self.headers(outer), strict=True)
        with self.block(" ".join(okl), " ".join(c)):
            self.emit(f"const int start = {self.slot(outer)}; unsigned row = start;")
            scope = scope.plus("start")
            choices = [
                f"if ({self.condition(scope)})",
                "if (1)",
                "for (int turn = 0; turn < start % 3; ++turn)",
            ]
            with self.block(self.rng.choice(choices)):
                with self.inner_loops([last], within=outer):
                    self.reduction("row", self.phase(self.per_iteration(scope), first))
                other = f"start + (slot + row) % {self.shape[last]} * {math.prod(self.shape[:last])}"
                with self.inner_loops([last], within=outer):
                    self.phase(self.per_iteration(scope).plus("row", f"{first}[{other}]"), second)
            self.emit(f"{first}[start] += row + {second}[start]; target += row;")

    def lockstep(self, scope):
        """One nest with barriers inside. In C, each part between them gets its own copy of the loops."""
        okl, c = zip(*self.headers(self.order), strict=True)
        declare_slot = f"const int slot = {self.slot(self.order)};"
        with self.block(" ".join(okl), ""):
            self.emit(declare_slot, "")
            self.lockstep_part(self.per_iteration(scope), f"{' '.join(c)} {{ {declare_slot}", "1", 2)

    def lockstep_part(self, scope, loops, guard, depth):
        def local(value):
            name = self.name("kept")
            self.emit("", f"unsigned {name}_[{self.slots}];\n#define {name} {name}_[slot]")
            self.emit(f"unsigned {name} = {value};", f"{loops} if ({guard}) {name} = {value}; }}")
            return name

        for _ in range(self.rng.randint(1, 2)):
            # This is not followed by a barrier, so it must not read what the next part may write.
            kept = local(self.value(Scope(scope.scalars)))
            scope, k = scope.plus(kept), self.name("k")
            kind = self.rng.choice(["part"] * 2 + ["if", "uniform", "varying"] * bool(depth))
            if kind == "part":
                self.emit("", f"{loops} if ({guard}) {{")
                self.phase(scope)
                self.emit("@barrier;", "} }")
            elif kind == "if":
                for header, test in ((f"if ({kept} & 1)", f"({kept} & 1)"), ("else", f"!({kept} & 1)")):
                    with self.block(header, "if (1)"):
                        self.lockstep_part(scope, loops, f"{guard} && {test}", depth - 1)
            elif kind == "uniform":
                with self.block(f"for (int {k} = 4; {k} > 1; {k} >>= 1)"):
                    self.lockstep_part(scope.plus(k), loops, guard, depth - 1)
            else:
                self.emit(f"for (int {k} = 0; {k} < 3; ++{k}) {{")
                self.emit(f"if ({k} >= {kept} % 4) break;", "")
                self.lockstep_part(scope.plus(k), loops, f"{guard} && {k} < {kept} % 4", depth - 1)
                self.emit("}")
