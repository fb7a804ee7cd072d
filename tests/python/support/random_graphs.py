"""Random functions of linalg on tensors, each with what NumPy computes for several inputs.

A size is a tuple of its values in those cases, and is dynamic unless they are all equal.
"""

import math
import random
from itertools import count
from typing import NamedTuple

import numpy as np

BATCH, LENGTH = (3, 2, 1, 2), (5, 7, 1, 0)
CASES = len(BATCH)
_LARGEST = 4000


def fixed(number):
    return (number,) * CASES


def is_static(size):
    return len(set(size)) == 1


def product(sizes):
    return tuple(math.prod(size[case] for size in sizes) for case in range(CASES))


def type_of(shape, element="f32"):
    return f"tensor<{''.join(f'{s[0]}x' if is_static(s) else '?x' for s in shape)}{element}>"


class Value(NamedTuple):
    name: str
    arrays: list

    @property
    def shape(self):
        return list(zip(*(array.shape for array in self.arrays)))

    @property
    def type(self):
        return type_of(self.shape, "f32" if self.arrays[0].dtype.kind == "f" else "i64")


class RandomGraph:
    def __init__(self, seed, steps=12):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.lines, self.numbers, self.sizes = [], count(), {}
        self.arguments, self.frozen = [], []
        self.zero = self.op("arith.constant 0.0 : f32")
        lead = [BATCH, LENGTH] if seed % 2 else [fixed(3), fixed(self.random.choice([1, 4, 6]))]
        self.values = [self.argument([*lead, fixed(self.random.choice([4, 8, 12]))])]
        moves = [getattr(self, name) for name in dir(self) if name.startswith("do_")]
        while len(self.values) <= steps:
            source = self.values[-1] if self.flip(0.7) else self.random.choice(self.values)
            made = self.random.choice(moves)(source)
            if made and max(product(made.shape)) <= _LARGEST and len(made.shape) <= 5:
                self.values.append(made)
        self.results = [self.values[-1], *self.random.choices(self.values, k=seed % 3)]

    def __str__(self):
        parameters = ", ".join(f"{each.name}: {each.type}" for each in self.arguments)
        names, types = (", ".join(x) for x in zip(*((r.name, r.type) for r in self.results)))
        body = "\n  ".join([*self.lines, f"return {names} : {types}"])
        return f"func.func @main({parameters}) -> ({types}) {{\n  {body}\n}}\n"

    def flip(self, chance=0.5):
        return self.random.random() < chance

    def op(self, text):
        self.lines.append(f"%v{(number := next(self.numbers))} = {text}")
        return f"%v{number}"

    def value(self, text, arrays):
        arrays = [np.asarray(each) for each in arrays]
        made = Value("", arrays)
        return self.measured(made._replace(name=self.op(text.replace("RESULT", made.type))))

    def measured(self, x):
        for axis, size in enumerate(x.shape):
            if not is_static(size) and (size not in self.sizes or self.flip()):
                self.sizes[size] = self.op(f"tensor.dim {x.name}, {self.index(axis)} : {x.type}")
        return x

    def index(self, number):
        return self.op(f"arith.constant {number} : index")

    def size(self, size):
        return str(size[0]) if is_static(size) else self.sizes[size]

    def argument(self, shape, below=None):
        def draw(case):
            sizes = [size[case] for size in shape]
            if below:
                return self.rng.integers(below, size=sizes)
            return self.rng.uniform(-1, 1, sizes).astype("float32")

        is_weight = all(map(is_static, shape)) and self.arguments and self.flip()
        self.frozen += [len(self.arguments)] * bool(is_weight)
        arrays = [draw(0)] * CASES if is_weight else list(map(draw, range(CASES)))
        self.arguments.append(Value(f"%a{len(self.arguments)}", arrays))
        return self.measured(self.arguments[-1])

    def like(self, shape):
        found = [each for each in self.values if each.shape == shape]
        return self.random.choice(found) if found and self.flip(0.7) else self.argument(shape)

    def empty(self, shape):
        sizes = ", ".join(self.sizes[size] for size in shape if not is_static(size))
        return self.op(f"tensor.empty({sizes}) : {type_of(shape)}")

    def filled(self, shape, value):
        kind = type_of(shape)
        return self.op(
            f"linalg.fill ins({value} : f32) outs({self.empty(shape)} : {kind}) -> {kind}"
        )

    def generic(self, inputs, loops, stored, body, arrays, start=None):
        """Each of `inputs` is a value and its subscripts. The body has %x0, %x1... and %acc."""
        shape = Value("", list(map(np.asarray, arrays))).shape
        dims = ", ".join(f"d{at}" for at in range(loops))
        used = [*(at for _, at in inputs), stored]
        maps = [", ".join(f"d{n}" if isinstance(n, int) else n for n in at) for at in used]
        maps = ", ".join(f"affine_map<({dims}) -> ({each})>" for each in maps)
        kinds = ", ".join('"parallel"' if at in stored else '"reduction"' for at in range(loops))
        names, types = (", ".join(x) for x in zip(*((v.name, v.type) for v, _ in inputs)))
        scalars = "".join(f"%x{at}: {v.type[-4:-1]}, " for at, (v, _) in enumerate(inputs))
        return self.value(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            f"ins({names} : {types}) outs({start or self.empty(shape)} : RESULT) {{\n"
            f"  ^bb0({scalars}%acc: f32):\n    {body}\n    linalg.yield %y : f32\n  }} -> RESULT",
            arrays,
        )

    def axis(self, x):
        return self.random.randrange(len(x.shape))

    def do_tanh(self, x):
        every = list(range(len(x.shape)))
        body = "%y = math.tanh %x0 : f32"
        return self.generic([(x, every)], len(every), every, body, list(map(np.tanh, x.arrays)))

    def do_binary(self, x):
        every = list(range(len(x.shape)))
        kept = [at for at in every if self.flip(0.8)]
        y = self.like([x.shape[at] for at in kept])
        name, function = self.random.choice([("subf", np.subtract), ("mulf", np.multiply)])
        added = [at for at in every if at not in kept]
        arrays = [function(a, np.expand_dims(b, added)) for a, b in zip(x.arrays, y.arrays)]
        body = f"%y = arith.{name} %x0, %x1 : f32"
        return self.generic([(x, every), (y, kept)], len(every), every, body, arrays)

    def do_add_position(self, x):
        if not x.shape:
            return None
        every, axis = list(range(len(x.shape))), self.axis(x)
        body = f"""%i = linalg.index {axis} : index
    %n = arith.index_cast %i : index to i32
    %f = arith.sitofp %n : i32 to f32
    %s = math.sin %f : f32
    %y = arith.addf %x0, %s : f32"""
        arrays = [a + np.sin(np.indices(a.shape, "float32")[axis]) for a in x.arrays]
        return self.generic([(x, every)], len(every), every, body, arrays)

    def do_transpose(self, x):
        order = self.random.sample(range(len(x.shape)), len(x.shape))
        outs = self.empty([x.shape[at] for at in order])
        text = (
            f"linalg.transpose ins({x.name} : {x.type}) outs({outs} : RESULT) permutation = {order}"
        )
        return self.value(text, [a.transpose(order) for a in x.arrays]) if order else None

    def do_broadcast(self, x):
        axis, shape = self.random.randint(0, len(x.shape)), x.shape
        shape.insert(axis, self.random.choice([fixed(1), fixed(2), *self.values[0].shape[:2]]))
        arrays = [
            np.broadcast_to(np.expand_dims(a, axis), sizes)
            for a, sizes in zip(x.arrays, zip(*shape))
        ]
        outs = f"outs({self.empty(shape)} : RESULT) dimensions = [{axis}]"
        return self.value(f"linalg.broadcast ins({x.name} : {x.type}) {outs}", arrays)

    def do_collapse(self, x):
        if len(shape := x.shape) < 2:
            return None
        at = self.random.randrange(len(shape) - 1)
        groups = [[n, n + 1] if n == at else [n] for n in range(len(shape)) if n != at + 1]
        shape[at : at + 2] = [product(shape[at : at + 2])]
        arrays = list(map(np.reshape, x.arrays, zip(*shape)))
        return self.value(f"tensor.collapse_shape {x.name} {groups} : {x.type} into RESULT", arrays)

    def do_expand(self, x):
        if not (shape := x.shape):
            return None
        at, known = self.axis(x), [*self.sizes, *map(fixed, range(1, 25))]
        pairs = [[a, b] for a in known for b in known if product([a, b]) == shape[at]]
        if not pairs:
            return None
        groups = [[n, n + 1] if n == at else [n + (n > at)] for n in range(len(shape))]
        shape[at : at + 1] = self.random.choice(pairs)
        sizes = f"output_shape [{', '.join(map(self.size, shape))}]"
        arrays = list(map(np.reshape, x.arrays, zip(*shape)))
        text = f"tensor.expand_shape {x.name} {groups} {sizes} : {x.type} into RESULT"
        return self.value(text, arrays)

    def do_reshape(self, x):
        """To the same sizes in another order, which mixes up the digits of an index."""
        shape = self.random.sample(x.shape, len(x.shape))
        if not shape:
            return None
        sizes = [self.index(size[0]) if is_static(size) else self.sizes[size] for size in shape]
        kind = f"tensor<{len(shape)}xindex>"
        listed = self.op(f"tensor.from_elements {', '.join(sizes)} : {kind}")
        arrays = list(map(np.reshape, x.arrays, zip(*shape)))
        return self.value(
            f"tensor.reshape {x.name}({listed}) : ({x.type}, {kind}) -> RESULT", arrays
        )

    def window(self, x):
        """Its text, its slices and its shape."""
        slices, shape = [], []
        for size in x.shape:
            is_cut = is_static(size) and self.flip()
            start = self.random.randrange(size[0]) if is_cut else 0
            step = self.random.choice([1, 1, 2]) if is_cut else 1
            stop = self.random.randint(start + 1, size[0]) if is_cut else None
            slices.append(slice(start, stop, step))
            shape.append(fixed(len(range(start, stop, step))) if is_cut else size)
        sizes = ", ".join(map(self.size, shape))
        return f"{[s.start for s in slices]} [{sizes}] {[s.step for s in slices]}", slices, shape

    def do_slice(self, x):
        text, slices, _ = self.window(x)
        arrays = [a[*slices] for a in x.arrays]
        text = f"tensor.extract_slice {x.name}{text} : {x.type} to RESULT"
        return self.value(text, arrays) if slices else None

    def do_insert(self, x):
        text, slices, shape = self.window(x)
        part, arrays = self.like(shape), [np.array(a) for a in x.arrays]
        for array, new in zip(arrays, part.arrays):
            array[*slices] = new
        text = f"tensor.insert_slice {part.name} into {x.name}{text} : {part.type} into RESULT"
        return self.value(text, arrays) if slices else None

    def do_pad(self, x):
        if not x.shape:
            return None
        low, high = ([self.random.choice([0, 0, 1, 2]) for _ in x.shape] for _ in range(2))
        indices = ", ".join(f"%i{at}: index" for at in range(len(low)))
        half = self.op("arith.constant 0.5 : f32")
        body = f"{{ ^bb0({indices}): tensor.yield {half} : f32 }}"
        arrays = [np.pad(a, list(zip(low, high)), constant_values=0.5) for a in x.arrays]
        return self.value(
            f"tensor.pad {x.name} low{low} high{high} {body} : {x.type} to RESULT", arrays
        )

    def do_concat(self, x):
        if not (shape := x.shape):
            return None
        axis = self.axis(x)
        shape[axis] = self.random.choice([shape[axis], fixed(1), fixed(3)])
        y = self.like(shape)
        arrays = [np.concatenate(pair, axis) for pair in zip(x.arrays, y.arrays)]
        text = f"tensor.concat dim({axis}) {x.name}, {y.name} : ({x.type}, {y.type}) -> RESULT"
        return self.value(text, arrays)

    def do_reduce(self, x):
        every = list(range(len(x.shape)))
        summed = tuple(at for at in every if self.flip(0.3))
        kept = [at for at in every if at not in summed]
        shape = [x.shape[at] for at in kept]
        if self.flip():
            start, name = self.like(shape), "addf"
            arrays = [a.sum(summed) + b for a, b in zip(x.arrays, start.arrays)]
            start = start.name
        else:
            start, name = self.filled(shape, self.zero), "maximumf"
            arrays = [a.max(summed, initial=0) for a in x.arrays]
        body = f"%y = arith.{name} %acc, %x0 : f32"
        return self.generic([(x, every)], len(every), kept, body, arrays, start)

    def product_of(self, x, y, shared):
        """Sums over the last axes. The first `shared` axes are those of both."""
        rank, other = len(x.shape), len(y.shape) - shared - 1
        loops = rank + other
        left, right = [*range(rank - 1), loops - 1], [*range(shared), *range(rank - 1, loops)]
        stored = list(range(loops - 1))
        arrays = [np.einsum(a, left, b, right, stored) for a, b in zip(x.arrays, y.arrays)]
        start = self.filled([*x.shape[:-1], *y.shape[shared:-1]], self.zero)
        body = "%p = arith.mulf %x0, %x1 : f32\n    %y = arith.addf %acc, %p : f32"
        return self.generic([(x, left), (y, right)], loops, stored, body, arrays, start)

    def do_matmul(self, x):
        if not x.shape:
            return None
        shared, columns = self.axis(x), fixed(self.random.choice([1, 4, 6]))
        return self.product_of(x, self.like([*x.shape[:shared], columns, x.shape[-1]]), shared)

    def do_softmax(self, x):
        if not x.shape:
            return None
        axis = self.axis(x)
        powers = [np.exp(a - a.max(axis, keepdims=True, initial=-np.inf)) for a in x.arrays]
        operands = f"ins({x.name} : {x.type}) outs({self.empty(x.shape)} : RESULT)"
        arrays = [a / a.sum(axis, keepdims=True) for a in powers]
        return self.value(f"linalg.softmax dimension({axis}) {operands} -> RESULT", arrays)

    def do_attention(self, x):
        if len(x.shape) < 2:
            return None
        shared = len(x.shape) - 2
        shares = self.do_softmax(self.product_of(x, self.like(x.shape), shared))
        return self.product_of(shares, self.like([*x.shape[:-2], fixed(4), x.shape[-2]]), shared)

    def do_convolve(self, x):
        """Along the last axis, with the one before it as the channels."""
        if (rank := len(x.shape)) < 2 or not is_static(x.shape[-1]) or x.shape[-1][0] < 3:
            return None
        w, step = self.like([fixed(4), x.shape[-2], fixed(3)]), self.random.choice([1, 2])
        views = [np.lib.stride_tricks.sliding_window_view(a, 3, -1) for a in x.arrays]
        arrays = [
            np.einsum("...cxk,ock->...ox", a[..., ::step, :], b) for a, b in zip(views, w.arrays)
        ]
        start = self.filled(Value("", arrays).shape, self.zero)
        left = [*range(rank - 2), rank, f"d{rank - 1} * {step} + d{rank + 1}"]
        inputs = [(x, left), (w, [rank - 2, rank, rank + 1])]
        body = "%p = arith.mulf %x0, %x1 : f32\n    %y = arith.addf %acc, %p : f32"
        return self.generic(inputs, rank + 2, list(range(rank)), body, arrays, start)

    def do_gather(self, x):
        if not x.shape or not is_static(x.shape[axis := self.axis(x)]):
            return None
        chosen = self.argument([self.random.choice(self.values[0].shape)], x.shape[axis][0])
        every = list(range(len(x.shape)))
        lines = [f"%i{at} = linalg.index {at} : index" for at in every]
        lines[axis] = f"%i{axis} = arith.index_cast %x0 : i64 to index"
        lines.append(
            f"%y = tensor.extract {x.name}[{', '.join(f'%i{n}' for n in every)}] : {x.type}"
        )
        arrays = [np.take(a, at, axis) for a, at in zip(x.arrays, chosen.arrays)]
        return self.generic([(chosen, [axis])], len(every), every, "\n    ".join(lines), arrays)

    def do_scan(self, x):
        """A loop, which no structured op can express."""
        if len(x.shape) != 1:
            return None
        (size,) = x.shape
        stop, one = self.index(size[0]) if is_static(size) else self.sizes[size], self.index(1)
        loop = f"""scf.for %i = {one} to {stop} step {one} iter_args(%t = {x.name}) -> RESULT {{
    %j = arith.subi %i, {one} : index
    %last = tensor.extract %t[%j] : RESULT
    %next = tensor.extract %t[%i] : RESULT
    %sum = arith.addf %last, %next : f32
    %u = tensor.insert %sum into %t[%i] : RESULT
    scf.yield %u : RESULT
  }}"""
        return self.value(loop, list(map(np.cumsum, x.arrays)))
