"""Draws small programs that are in bounds and read no unwritten scratch."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from support.running import FLOATS, numpy_type
from tirbridge import script as T

SIZES = [1, 2, 3, 4, 4, 5, 6, 7, 8, 8, 12]
FUNCTIONS = ["exp", "tanh", "sigmoid", "erf", "log", "sin", "rsqrt", "atan", "sinh"]


@dataclass
class Buffer:
    name: str
    shape: tuple
    is_parameter: bool


@dataclass
class Iterator:
    name: str
    start: int
    stop: object
    """A number, or a symbol."""
    kind: str = "spatial"


def is_symbol(size):
    return isinstance(size, str)


class Program:
    """Its data are small whole numbers, so that reassociating a sum changes no bit of a result."""

    DTYPES = ("int32", "int32", "int64", "float64")

    def __init__(self, rng):
        self.rng = rng
        self.dtype = rng.choice(self.DTYPES)
        self.sizes = self.draw_sizes()
        self.buffers, self.lines = [], []
        self.has_table = False
        for _ in range(rng.randint(1, 2)):
            self.add_buffer(is_parameter=True)
        count = rng.choice([1, 2, 2, 3, 3, 4])
        for number in range(count):
            kinds = [self.map] * 5 + [self.reduction] * 4 + [self.update, self.update, self.argmax]
            rng.choice(kinds)(f"s{number}", is_last=number == count - 1)

    def draw_sizes(self):
        return [self.rng.choice(SIZES) for _ in range(3)] + ["n"] * (self.rng.random() < 0.25)

    @property
    def symbols(self):
        return ("n",) * any("n" in buffer.shape for buffer in self.buffers)

    @property
    def calls(self):
        """The values of the symbols to try."""
        return [(1,), (5,)] if "n" in self.sizes else [(1,)]

    def text(self):
        parameters = [
            f"{b.name}: T.Buffer({b.shape!r}, {self.dtype!r})"
            for b in self.buffers
            if b.is_parameter
        ]
        parameters += ['I: T.Buffer((4,), "int32")'] * self.has_table
        head = []
        if self.symbols:
            parameters.append(f'N: T.Buffer({self.symbols!r}, "int8")')
            head += [f"{name} = N.shape[{at}]" for at, name in enumerate(self.symbols)]
        for buffer in self.buffers:
            if not buffer.is_parameter:
                shape = str(buffer.shape).replace("'", "")
                head.append(f"{buffer.name} = T.alloc_buffer({shape}, {self.dtype!r})")
        body = "".join(f"    {line}\n" for line in head + self.lines)
        return f"@T.prim_func\ndef f({', '.join(parameters)}):\n{body}"

    def function(self):
        return T.from_source(self.text())

    def arguments(self, seed, *values):
        rng, sizes = np.random.default_rng(seed), dict(zip(self.symbols, values))
        arrays = [
            self.data(rng, [sizes.get(size, size) for size in b.shape])
            for b in self.buffers
            if b.is_parameter
        ]
        arrays += [rng.integers(0, 16, 4).astype("int32")] * self.has_table
        return arrays + [np.zeros(values, "int8")] * bool(self.symbols)

    def data(self, rng, shape):
        return rng.integers(-3, 4, shape).astype(self.dtype)

    def add_buffer(self, is_parameter, shape=None):
        rank = self.rng.choice([1, 2, 2, 2, 3])
        shape = tuple(self.rng.choice(self.sizes) for _ in range(rank)) if shape is None else shape
        self.buffers.append(Buffer("ABCDEFGHJKLM"[len(self.buffers)], shape, is_parameter))
        return self.buffers[-1]

    def output(self, is_last, shape=None):
        if shape is None and self.rng.random() < 0.5:
            shape = self.buffers[-1].shape
        return self.add_buffer(is_last or self.rng.random() < 0.2, shape)

    def index(self, size, iterators, favourite):
        """An index into an axis of `size`."""
        rng = self.rng
        alike = [it for it in iterators if it.stop == size]
        it = favourite if favourite in alike else rng.choice(alike or iterators)
        it = rng.choice(iterators) if rng.random() < 0.15 else it
        v, stop = it.name, it.stop
        if stop == size and rng.random() < 0.65:
            return v
        options = [f"T.min({v}, {size} - 1)", "0"]
        if stop == size:
            options += [f"{size} - 1 - {v}", f"T.max({v} - 1, 0)", f"{v} // 2"] * 2
        if not is_symbol(size):
            options += [f"({v} + {rng.randint(0, 3)}) % {size}"]
        if not is_symbol(size) and rng.random() < 0.15:
            self.has_table = True
            return f"I[{v} % 4] % {size}"
        if not is_symbol(size) and not is_symbol(stop):
            options += [f"{v} + {rng.randint(0, size - stop)}"] * 6 if stop <= size else []
            options += [f"2 * {v}"] * 4 if 2 * stop - 2 < size else []
            others = [o for o in iterators if o is not it and not is_symbol(o.stop)]
            options += [f"{v} + {o.name}" for o in others if stop + o.stop - 2 < size] * 3
            options += [f"{v} * {o.stop} + {o.name}" for o in others if stop * o.stop <= size] * 3
        return rng.choice(options)

    def load(self, buffer, iterators):
        favourites = [*iterators, None, None, None]
        indices = [self.index(size, iterators, it) for size, it in zip(buffer.shape, favourites)]
        return f"{buffer.name}[{', '.join(indices)}]"

    def value(self, sources, iterators):
        rng = self.rng
        first = self.load(sources[-1] if rng.random() < 0.8 else rng.choice(sources), iterators)
        second, it = self.load(rng.choice(sources), iterators), rng.choice(iterators)
        product = f"{first} * {second}" if "int" in self.dtype else f"{first} - {second}"
        return rng.choice(
            [
                first,
                f"{first} + 1",
                f"{first} * 2",
                f"{first} + {second}",
                product,
                f"T.max({first}, {second})",
                f"{first} + {it.name}",
                f"T.if_then_else({it.name} >= {rng.randint(1, 3)}, {first}, 1)",
            ]
        )

    def iterators(self, buffer):
        return [Iterator(f"v{at}", 0, size) for at, size in enumerate(buffer.shape)]

    def stage(self, name, iterators, body, init=(), triangular=False):
        rng, order = self.rng, list(iterators)
        if rng.random() < 0.2 and not triangular:
            rng.shuffle(order)
        for depth, it in enumerate(order):
            stop = f"T.min(i0 + 1, {it.stop})" if triangular and it is order[-1] else it.stop
            self.lines.append(f"{'    ' * depth}for i{it.name[1:]} in range({it.start}, {stop}):")
        lines = [f"with T.block({name!r}):"]
        for it in iterators:
            domain = f"({it.start}, {it.stop})"
            lines.append(f"    {it.name} = T.axis.{it.kind}({domain}, i{it.name[1:]})")
        if init:
            lines += ["    with T.init():", *(f"        {line}" for line in init)]
        lines += [f"    {line}" for line in body]
        self.lines += ["    " * len(order) + line for line in lines]

    def map(self, name, is_last):
        rng, sources = self.rng, list(self.buffers)
        target = self.output(is_last)
        iterators = self.iterators(target)
        indices = [
            f"{it.stop} - 1 - {it.name}" if rng.random() < 0.1 else it.name for it in iterators
        ]
        is_partial = target.is_parameter and rng.random() < 0.35
        if is_partial and not is_symbol((it := iterators[-1]).stop) and it.stop > 2:
            if rng.random() < 0.5:
                it.stop, indices[-1] = it.stop // 2, f"2 * {it.name} + 1"
            else:
                it.start = 1
        body = [f"{target.name}[{', '.join(indices)}] = {self.value(sources, iterators)}"]
        if is_partial and rng.random() < 0.3:
            test = rng.choice([f"{self.load(sources[0], iterators)} > 0", "v0 % 2 == 0"])
            body = [f"if {test}:", f"    {body[0]}"]
        triangular = is_partial and len(iterators) > 1 and rng.random() < 0.2
        self.stage(name, iterators, body, triangular=triangular)

    def reducing(self, target):
        iterators = self.iterators(target)
        for _ in range(self.rng.choice([1, 1, 2]) if len(iterators) < 3 else 1):
            sizes = self.sizes if self.symbols else self.sizes[:3]
            stop = self.rng.choice(sizes)
            start = int(not is_symbol(stop) and stop != 1 and self.rng.random() < 0.15)
            iterators.append(Iterator(f"v{len(iterators)}", start, stop, "reduce"))
        return iterators, f"[{', '.join(it.name for it in iterators[: len(target.shape)])}]"

    def reducers(self, y, term):
        forms = [f"{y} + ({term})"] * 4 + [f"{y} - ({term})", f"T.max({y}, {term})"]
        forms += [f"({term}) - {y}", f"T.min({term}, {y})"]
        return forms + [f"{y} * 2 + ({term})", f"{y} * ({term})"] * ("int" in self.dtype)

    def reduction(self, name, is_last):
        rng, sources = self.rng, list(self.buffers)
        target = self.output(is_last, self.rng.choice([None, sources[-1].shape[:1]]))
        iterators, subscript = self.reducing(target)
        y, term = target.name + subscript, self.value(sources, iterators)
        forms = self.reducers(y, term)
        starts = ["0", "0", "2", self.load(sources[0], iterators[: len(target.shape)])]
        has_init = not target.is_parameter or rng.random() < 0.8
        init = [f"{y} = {rng.choice(starts)}"] * has_init
        triangular = iterators[-1].start == 0 and rng.random() < 0.08
        self.stage(name, iterators, [f"{y} = {rng.choice(forms)}"], init, triangular)

    def argmax(self, name, is_last):
        sources = list(self.buffers)
        best = self.output(False, sources[-1].shape[:1])
        where = self.output(is_last, best.shape)
        iterators, subscript = self.reducing(best)
        y, z = best.name + subscript, where.name + subscript
        body = [f"x = {self.load(sources[-1], iterators)}", f"if x > {y}:"]
        body += [f"    {y} = x", f"    {z} = {iterators[-1].name}"]
        self.stage(name, iterators, body, [f"{y} = -9", f"{z} = -1"])

    def update(self, name, is_last):
        """In place: a scan, a stencil, a scatter or a plain overwrite."""
        rng = self.rng
        target = rng.choice([b for b in self.buffers if b.is_parameter or not is_last])
        iterators = self.iterators(target)
        own = f"{target.name}[{', '.join(it.name for it in iterators)}]"
        place = self.load(target, iterators) if rng.random() < 0.25 else own
        first = rng.choice([place, self.load(target, iterators), "1"])
        second = self.load(rng.choice(self.buffers), iterators)
        combined = f"{first} + {second}" if "int" in self.dtype else f"T.max({first}, {second} + 1)"
        self.stage(name, iterators, [f"{place} = {combined}"])


class EmptyProgram(Program):
    """It stays in bounds when its symbolic sizes are 0, and its indices may depend on them."""

    symbols = ("n", "k")
    calls = ((0, 0), (3, 0), (0, 3), (1, 1), (5, 2))

    def draw_sizes(self):
        return [*(self.rng.choice(SIZES[:7]) for _ in range(2)), *self.symbols]

    def index(self, size, iterators, favourite):
        if is_symbol(size) or self.rng.random() < 0.85:
            return super().index(size, iterators, favourite)
        v, symbol = self.rng.choice(iterators).name, self.rng.choice(self.symbols)
        return self.rng.choice([f"T.min({v} + {symbol}, {size} - 1)", f"({v} + {symbol}) % {size}"])

    def load(self, buffer, iterators):
        load, stops = super().load(buffer, iterators), [it.stop for it in iterators]
        tests = [f"{size} > 0" for size in self.symbols if size in {*buffer.shape} - {*stops}]
        return f"T.if_then_else({' and '.join(tests)}, {load}, 1)" if tests else load


class EmptySums(EmptyProgram):
    """Mostly reductions over symbolic sizes, beside loops of one iteration."""

    def draw_sizes(self):
        return [1, *self.symbols]

    def map(self, name, is_last):
        (super().map if self.rng.random() < 0.3 else self.reduction)(name, is_last)

    update = map


class Reshapes(Program):
    """Its stages often flatten a buffer, or give it other axes, and some find an argmax."""

    def draw_sizes(self):
        return [self.rng.choice([2, 3, 4, 6]) for _ in range(3)]

    def map(self, name, is_last):
        source = self.buffers[-1]
        total = int(np.prod(source.shape))
        rows = self.rng.choice([n for n in range(1, total + 1) if total % n == 0])
        target = self.output(is_last, self.rng.choice([(total,), (rows, total // rows)]))
        iterators = self.iterators(target)
        names = [it.name for it in iterators]
        flat, digits = f"({f' * {target.shape[-1]} + '.join(names)})", []
        for size in source.shape[:0:-1]:
            flat, digits = f"{flat} // {size}", [f"{flat} % {size}", *digits]
        value = f"{source.name}[{', '.join([flat, *digits])}] + {names[0]}"
        self.stage(name, iterators, [f"{target.name}[{', '.join(names)}] = {value}"])

    update = Program.argmax


class ByteSums(EmptyProgram):
    """Mostly sums of products that have a factor of type int8."""

    DTYPES = ("int32", "int64")

    def value(self, sources, iterators):
        byte = f"T.int8({self.load(self.rng.choice(sources), iterators)} * 41)"
        return f"T.{self.dtype}({byte}) * ({super().value(sources, iterators)})"

    def reducers(self, y, term):
        return [f"{y} + {term}"] * 20 + super().reducers(y, term)

    map = update = EmptyProgram.reduction


class RoundingProgram(Program):
    """Real floats, huge masks and cancellation. It has no sum, so every bit must be kept."""

    DTYPES = (*FLOATS, "float32", "float32")

    def data(self, rng, shape):
        lowest = float(ml_dtypes.finfo(numpy_type(self.dtype)).min)
        # Equal neighbours cancel, and leave only what was rounded.
        usual = np.where(rng.random(shape) < 0.3, 1 / 3, rng.standard_normal(shape))
        rare = rng.choice([lowest, lowest / 3e4, -(abs(lowest) ** 0.25), -0.0, 0.0], shape)
        return np.where(rng.random(shape) < 0.15, rare, usual).astype(numpy_type(self.dtype))

    def value(self, sources, iterators):
        rng, it = self.rng, self.rng.choice(iterators).name
        a, b, c = (self.load(each, iterators) for each in (sources[-1], *rng.choices(sources, k=2)))
        narrow, dtype = rng.choice(["float16", "bfloat16", "float32"]), self.dtype
        position = f"T.Cast({dtype!r}, {it})"
        return rng.choice(
            [
                *(f"{a} * {b}", f"{a} * 0.088", f"{a} - {b}", f"{a} + {b}") * 2,
                f"{a} * {b} - {c}",
                f"{a} * {a} - {b} * {b}",
                f"({a} + 1000.0) - 1000.0",
                f"{a} / 3.0 - {b} / {c}",
                f"T.fma({a}, {b}, -{c})",
                f"T.sqrt(T.abs({a})) * 0.3",
                f"T.Cast({dtype!r}, T.Cast({narrow!r}, {a} * 0.7))",
                f"T.if_then_else({it} >= {rng.randint(1, 3)}, {a} * 0.1, -6e4) + {b}",
                f"{position} * 0.1 - {a}",
                f"T.{rng.choice(FUNCTIONS)}({rng.choice([a, f'{position} * 0.37'])}) * 0.9",
            ]
        )

    def reducers(self, y, term):
        return [f"T.max({y}, {term})", f"T.min({term}, {y})", f"{y} * 0.9 + ({term})"]

    def update(self, name, is_last):
        if self.rng.random() < 0.5:
            return super().update(name, is_last)
        target = self.rng.choice([b for b in self.buffers if b.is_parameter or not is_last])
        iterators = self.iterators(target)
        own = f"{target.name}[{', '.join(it.name for it in iterators)}]"
        return self.stage(name, iterators, [f"{own} += {self.value(self.buffers, iterators)}"])

    @property
    def is_exact(self):
        """Whether IEEE 754 says what each op gives, so that the interpreter must agree."""
        return not any(f"T.{name}(" in line for name in FUNCTIONS for line in self.lines)
