"""Draws chains of the operators that models are made of, at awkward sizes, for the rules."""

import math
from typing import NamedTuple

import numpy as np

from support.running import numpy_type
from tirbridge import script as T

SMALL = [1, 1, 2, 3, 4, 5, 7, 8, 16, 17, 24, 32, 33, 40]
LARGE = [*SMALL, 64, 100, 127, 128, 146, 256, 300, 512, 1000, 1024, 4096, 5000, 32768, 70001]
DTYPES = ["float32"] * 4 + ["float16"] * 3 + ["bfloat16", "float64", "int8", "uint8", "int32"]
WIDER = {"float16": "float32", "bfloat16": "float32", "int8": "int32", "uint8": "int32"}


class Tensor(NamedTuple):
    name: str
    shape: tuple
    """Numbers, and the text of symbolic sizes."""
    dtype: str

    def at(self, indices, dtype=None):
        load = f"{self.name}[{', '.join(indices) or '()'}]"
        return load if dtype in (None, self.dtype) else f"T.Cast({dtype!r}, {load})"


def count(shape):
    return math.prod(size if isinstance(size, int) else 9 for size in shape)


def names(prefix, shape):
    return [f"{prefix}{at}" for at in range(len(shape))]


class Model:
    def __init__(self, rng, is_small):
        """A small one can be simulated."""
        self.rng, self.sizes = rng, SMALL if is_small else LARGE
        self.most = 6000 if is_small else 1 << 28
        self.symbols = ["n", "m", "p"] if rng.random() < 0.25 else []
        self.inputs, self.stages, self.lines = [], [], []
        x = self.input(self.shape(rng.choice([1, 2, 2, 2, 3, 3, 4])), rng.choice(DTYPES))
        operators = [self.elementwise, self.contract, self.contract, self.reduce, self.normalize]
        operators += [self.transpose, self.reshape, self.pad, self.slice, self.window, self.gather]
        operators += [self.mask, self.cast, self.repeat]
        wanted = rng.choice([1, 1, 2, 2, 3, 4, 6])
        while len(self.stages) < wanted:
            x = rng.choice(operators)(x) if x.shape else self.repeat(x)
        self.outputs = [each for each in self.stages if each is x or rng.random() < 0.08]

    def shape(self, rank, beside=1):
        for _ in range(100):
            options = [self.symbols or self.sizes, self.sizes]
            shape = tuple(self.rng.choice(self.rng.choice(options)) for _ in range(rank))
            if count(shape) * beside <= self.most:
                return shape
        return (1,) * rank

    def input(self, shape, dtype):
        self.inputs.append(Tensor(f"I{len(self.inputs)}", tuple(shape), dtype))
        return self.inputs[-1]

    def stage(self, shape, dtype, value, summed=(), update="{y} + {term}", start="0"):
        """`value` uses `v0`, `v1`... for the axes of `shape`, and `r0`... for those of `summed`."""
        result = Tensor(f"S{len(self.stages)}", tuple(shape), dtype)
        axes = [*zip(names("v", shape), shape), *zip(names("r", summed), summed)] or [("v", 1)]
        if self.rng.random() < 0.15:
            self.rng.shuffle(axes)
        loops, y = ", ".join(f"l{name}" for name, _ in axes), result.at(names("v", shape))
        kinds = "".join("R" if name[0] == "r" else "S" for name, _ in axes)
        self.lines += [
            f"for {loops} in T.grid({', '.join(str(size) for _, size in axes)}):",
            f"    with T.block({result.name!r}):",
            f"        {', '.join(name for name, _ in axes)} = T.axis.remap({kinds!r}, [{loops}])",
            *["        with T.init():", f"            {y} = {start}"] * bool(summed),
            f"        {y} = {update.format(y=y, term=value) if summed else value}",
        ]
        self.stages.append(result)
        return result

    def moved(self, x, axis, size, index, test=None):
        """`x` with another size along one axis, which it reads at `index`."""
        indices = [index if at == axis else v for at, v in enumerate(names("v", x.shape))]
        value = f"T.if_then_else({test}, {x.at(indices)}, 0)" if test else x.at(indices)
        return self.stage([*x.shape[:axis], size, *x.shape[axis + 1 :]], x.dtype, value)

    def axis(self, x):
        return self.rng.choice([len(x.shape) - 1, self.rng.randrange(len(x.shape))])

    def elementwise(self, x):
        rng, v = self.rng, names("v", x.shape)
        kept = [at for at in range(len(v)) if rng.random() < 0.6]
        alike = [each for each in self.inputs + self.stages if each.shape == x.shape]
        if rng.random() < 0.5:
            other = rng.choice(alike).at(v, x.dtype)
        else:
            other = self.input([x.shape[at] for at in kept], x.dtype).at([v[at] for at in kept])
        form = rng.choice(["{} + {}", "{} * {}", "T.max({}, {})", "{} * 2 - {}"])
        return self.stage(x.shape, x.dtype, form.format(x.at(v), other))

    def cast(self, x):
        dtype = self.rng.choice(DTYPES)
        return self.stage(x.shape, dtype, x.at(names("v", x.shape), dtype))

    def mask(self, x):
        v = names("v", x.shape)
        test = f"{v[-1]} <= {self.rng.choice([*v[:-1], '5'])}"
        return self.stage(x.shape, x.dtype, f"T.if_then_else({test}, {x.at(v)} * 2, 1)")

    def contract(self, x):
        rng, rank = self.rng, len(x.shape)
        summed = sorted({self.axis(x) for _ in range(rng.choice([1, 1, 1, 2]))})
        kept = [at for at in range(rank) if at not in summed]
        added = self.shape(rng.choice([0, 1, 1, 1, 1, 2][: 9 - rank]), count(x.shape) // 16)
        shape, depth = [*(x.shape[at] for at in kept), *added], [x.shape[at] for at in summed]
        v, r = names("v", shape), names("r", depth)
        own = [*zip(r, depth), *zip(v[len(kept) :], added)]
        rng.shuffle(own)
        own = [*zip(v[: rng.randrange(max(len(kept), 1))], shape), *own]
        if count(shape) > self.most or len(shape) > 4:
            return x
        w = self.input([size for _, size in own], "int8" if x.dtype == "uint8" else x.dtype)
        dtype = WIDER.get(x.dtype, x.dtype)
        left = x.at([dict(zip(kept + summed, v[: len(kept)] + r))[at] for at in range(rank)], dtype)
        return self.stage(shape, dtype, f"{left} * {w.at([name for name, _ in own], dtype)}", depth)

    def reduce(self, x, summed=None):
        rng, rank = self.rng, len(x.shape)
        summed = summed or sorted({self.axis(x) for _ in range(rng.choice([1, 1, 2, 3]))})
        kept = [at for at in range(rank) if at not in summed]
        indices = dict(zip(kept + summed, names("v", kept) + names("r", summed)))
        dtype = WIDER.get(x.dtype, x.dtype)
        shape, depth = ([x.shape[at] for at in part] for part in (kept, summed))
        update = rng.choice(["{y} + {term}", "T.max({y}, {term})"])
        return self.stage(
            shape, dtype, x.at([indices[at] for at in range(rank)], dtype), depth, update
        )

    def normalize(self, x):
        """As in a softmax or a norm, rows meet what they were reduced to."""
        axis, v = self.axis(x), names("v", x.shape)
        for _ in range(self.rng.choice([1, 2])):
            total = self.reduce(x, [axis])
            value = f"{x.at(v, total.dtype)} - {total.at(v[:axis] + v[axis + 1 :])}"
            x = self.stage(x.shape, total.dtype, f"T.max({value}, -3)")
        return x

    def transpose(self, x):
        order = self.rng.sample(range(len(x.shape)), len(x.shape))
        indices = [f"v{order.index(at)}" for at in range(len(order))]
        return self.stage([x.shape[at] for at in order], x.dtype, x.at(indices))

    def reshape(self, x):
        if not all(isinstance(size, int) for size in x.shape):
            return x
        left, shape = count(x.shape), []
        for _ in range(self.rng.randrange(4)):
            shape.append(self.rng.choice([size for size in self.sizes if left % size == 0]))
            left //= shape[-1]
        shape.insert(self.rng.randint(0, len(shape)), left)
        flat = " + ".join(f"v{at} * {count(shape[at + 1 :])}" for at in range(len(shape)))
        indices = [f"({flat}) // {count(x.shape[at + 1 :])} % {n}" for at, n in enumerate(x.shape)]
        return self.stage(shape, x.dtype, x.at(indices))

    def pad(self, x):
        size, v = x.shape[axis := self.axis(x)], f"v{axis}"
        wider = size + 2 if isinstance(size, int) else f"{size} + 2"
        return self.moved(x, axis, wider, f"{v} - 1", f"1 <= {v} and {v} < {size} + 1")

    def slice(self, x):
        size, v = x.shape[axis := self.axis(x)], f"v{axis}"
        options = [(size, f"{size} - 1 - {v}")]
        if isinstance(size, int) and size > 1:
            options += [
                (size // 2, f"2 * {v} + 1"),
                (size - 1, f"{v} + 1"),
                (size, f"({v} + 3) % {size}"),
            ]
        return self.moved(x, axis, *self.rng.choice(options))

    def repeat(self, x):
        if len(x.shape) > 3:
            return x
        shape, at = list(x.shape), self.rng.randint(0, len(x.shape))
        shape.insert(at, *self.shape(1, count(x.shape)))
        return self.stage(shape, x.dtype, x.at([v for v in names("v", shape) if v != f"v{at}"]))

    def gather(self, x):
        (length,) = self.shape(1, count(x.shape) // count([x.shape[axis := self.axis(x)]]))
        table = self.input([length], "int64")
        return self.moved(x, axis, length, f"{table.at([f'v{axis}'])} % ({x.shape[axis]})")

    def window(self, x):
        """A pool, a depthwise convolution or a full one, over the last axes."""
        rng, shape, indices = self.rng, list(x.shape), names("v", x.shape)
        width, stride, summed = rng.choice([2, 3, 3, 5]), rng.choice([1, 1, 2]), []
        for at in range(len(shape))[-2:]:
            if isinstance(shape[at], int) and shape[at] >= width:
                shape[at], indices[at] = (
                    (shape[at] - width) // stride + 1,
                    f"v{at} * {stride} + r{len(summed)}",
                )
                summed.append(width)
        if not summed:
            return x
        dtype, kind = WIDER.get(x.dtype, x.dtype), rng.choice(["pool", "depthwise", "full", "full"])
        if kind == "pool":
            return self.stage(shape, dtype, x.at(indices, dtype), summed, "T.max({y}, {term})")
        channel = max(len(shape) - 3, 0)
        if kind == "full" and indices[channel] == f"v{channel}":
            indices[channel], summed = f"r{len(summed)}", [*summed, shape[channel]]
            (shape[channel],) = self.shape(1, count(shape) // count([shape[channel]]) * 8)
        w = self.input([shape[channel], *summed[::-1]], "int8" if x.dtype == "uint8" else x.dtype)
        weight = w.at([f"v{channel}", *names("r", summed)[::-1]], dtype)
        return self.stage(shape, dtype, f"{x.at(indices, dtype)} * {weight}", summed)

    def text(self):
        used = [Tensor("N", tuple(self.symbols), "int8")] * bool(self.symbols)
        parameters = ", ".join(
            f"{each.name}: T.Buffer({each.shape!r}, {each.dtype!r})"
            for each in used + self.inputs + self.outputs
        )
        scratch = [
            f"{each.name} = T.alloc_buffer({str(each.shape).replace(chr(39), '')}, {each.dtype!r})"
            for each in self.stages
            if each not in self.outputs
        ]
        body = "".join(f"    {line}\n" for line in scratch + self.lines)
        return f"@T.prim_func\ndef f({parameters}):\n{body}"

    def function(self):
        return T.from_source(self.text())

    def arguments(self):
        rng, sizes, arrays = np.random.default_rng(0), {"n": 9, "m": 1, "p": 6}, []
        for each in (
            [Tensor("N", self.symbols, "int8")] * bool(self.symbols) + self.inputs + self.outputs
        ):
            shape = [eval(str(size), sizes) for size in each.shape]
            arrays.append(np.asarray(rng.integers(-1, 3, shape)).astype(numpy_type(each.dtype)))
        return arrays
