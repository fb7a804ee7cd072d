"""Layers in linalg whose batch and length are dynamic, with reshapes between their matmuls.

Sizes go through `i64`, may be -1, and are asserted about, as torch-mlir writes them.
"""

import re
from itertools import count

import numpy as np


def tensor(shape):
    return f"tensor<{''.join('?x' if isinstance(n, str) else f'{n}x' for n in shape)}f32>"


class Builder:
    """A tensor is its name and its shape, in which a dynamic size is the name of an `i64`."""

    def __init__(self, **shapes):
        self._numbers, self._shapes = count(), shapes
        self.lines = ["%zero = arith.constant 0.0 : f32"]
        self.inputs = [(f"%{name}", shape) for name, shape in shapes.items()]
        self.inputs = [(x[0], self.sizes(x)) for x in self.inputs]

    def op(self, text):
        self.lines.append(f"%v{(number := next(self._numbers))} = {text}")
        return f"%v{number}"

    def wide(self, size):
        return size if isinstance(size, str) else self.op(f"arith.constant {size} : i64")

    def sizes(self, x):
        def read(axis):
            at = self.op(f"arith.constant {axis} : index")
            size = self.op(f"tensor.dim {x[0]}, {at} : {tensor(x[1])}")
            return self.op(f"arith.index_cast {size} : index to i64")

        return [read(axis) if isinstance(n, str) else n for axis, n in enumerate(x[1])]

    def product(self, sizes):
        total = self.wide(1)
        for size in sizes:
            total = self.op(f"arith.muli {total}, {self.wide(size)} : i64")
        return total

    def reshape(self, x, *shape):
        known = self.product(n for n in shape if n != -1)
        rest = self.op(f"arith.divsi {self.product(self.sizes(x))}, {known} : i64")
        sizes, missing = [], self.wide(0)
        for size in map(self.wide, shape):
            flag = self.op(f"arith.cmpi slt, {size}, {self.wide(0)} : i64")
            sizes.append(self.op(f"arith.select {flag}, {rest}, {size} : i64"))
            one = self.op(f"arith.extui {flag} : i1 to i64")
            missing = self.op(f"arith.addi {missing}, {one} : i64")
        fine = self.op(f"arith.cmpi sle, {missing}, {self.wide(1)} : i64")
        self.lines.append(f'cf.assert {fine}, "only one size may be left out"')
        kind = f"tensor<{len(shape)}xi64>"
        given = self.op(f"tensor.from_elements {', '.join(sizes)} : {kind}")
        shape = [own if isinstance(n, str) or n < 0 else n for n, own in zip(shape, sizes)]
        types = f"({tensor(x[1])}, {kind}) -> {tensor(shape)}"
        return self.op(f"tensor.reshape {x[0]}({given}) : {types}"), shape

    def empty(self, shape):
        sizes = [self.op(f"arith.index_cast {n} : i64 to index") for n in shape if type(n) is str]
        return self.op(f"tensor.empty({', '.join(sizes)}) : {tensor(shape)}")

    def structured(self, name, inputs, shape, rest="", start=None):
        names, types = (", ".join(each) for each in zip(*((x, tensor(s)) for x, s in inputs)))
        outs = f"outs({start or self.empty(shape)} : {tensor(shape)})"
        rest = rest or f"-> {tensor(shape)}"
        return self.op(f"linalg.{name} ins({names} : {types}) {outs} {rest}"), shape

    def matmul(self, x, y):
        shape = [*x[1][:-1], y[1][-1]]
        outs = f"outs({self.empty(shape)} : {tensor(shape)}) -> {tensor(shape)}"
        zeros = self.op(f"linalg.fill ins(%zero : f32) {outs}")
        return self.structured("batch_" * (len(shape) > 2) + "matmul", [x, y], shape, start=zeros)

    def transpose(self, x, *order):
        shape = [x[1][at] for at in order]
        return self.structured("transpose", [x], shape, f"permutation = {list(order)}")

    def dense(self, x, w):
        b, n, width = x[1]
        return self.reshape(self.matmul(self.reshape(x, -1, width), w), b, n, w[1][1])

    def finish(self, result):
        parameters = ", ".join(f"%{name}: {tensor(s)}" for name, s in self._shapes.items())
        body = "\n".join([*self.lines, f"return {result[0]} : {tensor(result[1])}"])
        return f"func.func @f({parameters}) -> {tensor(result[1])} {{\n{body}\n}}"


def mlp(width, hidden):
    """Its text, and what it computes."""
    f = Builder(x=["b", "n", width], up=[width, hidden], down=[hidden, width])
    x, up, down = f.inputs
    inner = f.dense(x, up)
    y = f.dense(f.structured("abs", [inner], inner[1]), down)
    return f.finish(f.structured("add", [x, y], x[1])), lambda x, up, down: x + abs(x @ up) @ down


def attention(heads, depth):
    width = heads * depth
    f = Builder(x=["b", "n", width], **{name: [width, width] for name in "qkvo"})
    x, *weights, last = f.inputs
    b, n, _ = x[1]
    q, k, v = (f.reshape(f.dense(x, w), b, n, heads, depth) for w in weights)
    q, v = (f.reshape(f.transpose(each, 0, 2, 1, 3), -1, n, depth) for each in (q, v))
    scores = f.matmul(q, f.reshape(f.transpose(k, 0, 2, 3, 1), -1, depth, n))
    scores = f.reshape(scores, b, heads, n, n)
    shares = f.reshape(f.structured("softmax dimension(3)", [scores], scores[1]), -1, n, n)
    mixed = f.transpose(f.reshape(f.matmul(shares, v), b, heads, n, depth), 0, 2, 1, 3)

    def reference(x, *weights):
        q, k, v = ((x @ w).reshape(*x.shape[:2], heads, depth).swapaxes(1, 2) for w in weights[:3])
        shares = np.exp(q @ k.swapaxes(2, 3))
        mixed = shares / shares.sum(3, keepdims=True) @ v
        return mixed.swapaxes(1, 2).reshape(x.shape) @ weights[3]

    return f.finish(f.dense(f.reshape(mixed, b, n, width), last)), reference


def arguments(text, batch, length):
    """Inputs for one of these layers, small enough for its softmax."""
    shapes = re.findall(r"tensor<([?\dx]*)xf32>", text.partition("->")[0])
    rng, (first, *rest) = np.random.default_rng(0), [each.split("x") for each in shapes]
    x = rng.standard_normal((batch, length, int(first[2])), "float32")
    weights = (rng.standard_normal(list(map(int, shape)), "float32") for shape in rest)
    return [x, *(w / np.float32(2 * len(w) ** 0.5) for w in weights)]
