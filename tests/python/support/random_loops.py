"""Random loop nests with no blocks, for the lowering."""

import random


class RandomProgram:
    """Loops, guards, indices and scratch of every sort, free of races and in bounds.

    The loop at each depth owns one axis of `Y`. If it is parallel or vectorized, all that it
    holds reaches that axis through one injective function of its variable.
    """

    SIDE = 44

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.dtype = self.rng.choice(["int32", "int32", "int8", "int64", "float32"])
        self.axes = self.rng.sample(range(3), 3)
        self.loops, self.buffers, self.lines = [], [], []
        self.add_loop(1, budget=400)

    def text(self):
        size, dtype = self.SIDE, self.dtype
        header = (
            f'def f(A: T.Buffer(("n",), "{dtype}"), B: T.Buffer((4096,), "{dtype}"),'
            f' Y: T.Buffer(({size}, {size}, {size}), "{dtype}"), s: T.int32):'
        )
        return "\n".join(["@T.prim_func", header, *self.buffers, *self.lines, ""])

    def emit(self, indent, line):
        self.lines.append("    " * indent + line)

    def linear(self):
        """At most 700 in magnitude."""
        rng = self.rng
        names = [name for name, _, _ in self.loops if rng.random() < 0.7]
        terms = [f"{name} * {rng.choice([1, 1, 1, -1, 2, 4, 8, -3])}" for name in names]
        return "(" + " + ".join([*terms, rng.choice(["0", "1", "-5", "3", "s", "-n"])]) + ")"

    def index(self, depth=2):
        rng = self.rng
        if depth == 0 or rng.random() < 0.45:
            return self.linear()
        a, b, c = self.index(depth - 1), self.index(depth - 1), rng.choice([2, 3, 4, 8, 16, "n"])
        forms = [
            f"{a} // {c}",
            f"{a} % {c}",
            f"{a} % ({c} * 4) // {c}",
            f"T.min({a}, {b})",
            f"T.max({a}, {b})",
        ]
        return "(" + rng.choice([*forms, f"{a} // {c} * {c} + {a} % {c}", f"{a} // s"]) + ")"

    def condition(self, depth=1):
        rng = self.rng
        if depth and rng.random() < 0.4:
            return f"({self.condition(0)} {rng.choice(['and', 'and', 'or'])} {self.condition()})"
        if rng.random() < 0.1:
            return f"B[{self.linear()} + 2048] > 0"
        relation = rng.choice(["<", "<", "<", "<=", ">", ">=", "==", "!="])
        return f"{self.index(1)} {relation} {rng.choice([0, 1, 5, 11, 30, 'n', 's'])}"

    def place(self):
        rng, indices = self.rng, [None] * 3
        for depth, axis in enumerate(self.axes):
            _, own, is_forced = self.loops[depth] if depth < len(self.loops) else (None, 0, False)
            free = [own, own, rng.randrange(3), rng.randrange(3), f"{self.index(1)} % 7"]
            indices[axis] = own if is_forced else rng.choice(free)
        return ", ".join(map(str, indices))

    def value(self, depth=1):
        rng, at = self.rng, self.index()
        if depth and rng.random() < 0.4:
            a, b = self.value(0), self.value(0)
            return rng.choice(
                [f"{a} - {b}", f"T.max({a}, {b})", f"T.if_then_else({self.condition()}, {a}, {b})"]
            )
        return rng.choice(
            [
                f"B[{at} + 2048]",
                f"B[{self.linear()} + 2048]",
                f"A[{at} % n]",
                f"T.if_then_else(0 <= {at} and {at} < n, A[{at}], T.{self.dtype}(1))",
                f'T.Cast("{self.dtype}", {at})',
                f"Y[{self.place()}]",
            ]
        )

    def add_loop(self, indent, budget):
        rng, name = self.rng, f"i{len(self.lines)}"
        kind = rng.choice(["serial", "serial", "parallel", "vectorized", "vectorized", "unroll"])
        most = min(rng.choice([1, 2, 3, 4, 7, 8, 16, 19]), budget, 4 if kind == "unroll" else 19)
        first = rng.choice([0, 0, 0, 2])
        ends = [first + most] * 4 + [f"T.min({first + most}, {x})" for x in ("n", self.linear())]
        own = rng.choice([name, name, name, f"{name} + 3", f"30 - {name}", f"2 * {name}"])
        self.emit(indent, f"for {name} in T.{kind}({first}, {rng.choice(ends)}):")
        self.loops.append((name, own, kind in ("parallel", "vectorized")))
        for _ in range(rng.choice([1, 1, 2])):
            self.add_statement(indent + 1, budget // most)
        self.loops.pop()

    def add_statement(self, indent, budget):
        roll = self.rng.random()
        if roll < 0.3 and indent < 7:
            self.emit(indent, f"if {self.condition()}:")
            self.add_statement(indent + 1, budget)
            if self.rng.random() < 0.25:
                self.emit(indent, "else:")
                self.add_statement(indent + 1, budget)
        elif roll < 0.75 and len(self.loops) < 3:
            self.add_loop(indent, budget)
        elif self.rng.random() < 0.25:
            self.add_stage(indent)
        else:
            self.emit(
                indent, f"Y[{self.place()}] {self.rng.choice(['=', '+=', '+='])} {self.value()}"
            )

    def add_stage(self, indent):
        """Fills a window of scratch, and reads from it."""
        rng, name, width = self.rng, f"S{len(self.lines)}", self.rng.randint(1, 4)
        if rng.random() < 0.5:
            rows, shape, start = [], [], f"{self.index()} + 2048"
            self.emit(indent, f'{name} = T.alloc_buffer((4096,), "{self.dtype}")')
        else:
            rows = [own for _, own, is_forced in self.loops if is_forced or rng.random() < 0.5]
            shape, start = [*[self.SIDE] * len(rows), 12], f"{self.index()} % 8"
            self.buffers.append(f'    {name} = T.alloc_buffer({shape}, "{self.dtype}")')
        at = ", ".join([*rows, start])
        self.emit(indent, f"for w in T.{rng.choice(['serial', 'unroll'])}({width}):")
        self.emit(indent + 1, f"{name}[{at} + w] = {self.value()} + B[w]")
        self.emit(indent, f"Y[{self.place()}] += {name}[{at} + {self.index(1)} % {width}]")
