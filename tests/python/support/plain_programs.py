"""Programs of plain loops, whose one text also runs as Python and translates to C."""

import ast
import ctypes
import math
import re
import subprocess
import tempfile
import textwrap
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from support.running import script

_C_TYPES = {"float64": "double", "float32": "float", "int32": "int", "uint8": "unsigned char"}
_C_OPERATORS = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "/", ast.Mod: "%",
    ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.And: "&&",
}  # fmt: skip
_C_HEAD = """#include <tgmath.h>
#define min(a, b) ({ __auto_type x_ = (a); __auto_type y_ = (b); x_ < y_ ? x_ : y_; })
#define max(a, b) ({ __auto_type p_ = (a); __auto_type q_ = (b); p_ > q_ ? p_ : q_; })
#define int32(x) ((int)(x))
#define uint8(x) ((unsigned char)(x))
#define real(x) ((real)(x))
"""


@dataclass(frozen=True)
class PlainProgram:
    """Buffers are like `"A: n m; s: n uint8"`, and `real` is the type of the others.

    The body may call `min`, `max`, `sqrt`, `real`, `int32` and `uint8`, and divides no negative
    integer. `prepare` changes the random arguments in place.
    """

    sizes: dict
    parameters: str
    body: str
    scratch: str = ""
    real: str = "float64"
    prepare: Callable = lambda *arrays: None
    symbolic: tuple = field(default=())

    def resized(self, *symbolic, **sizes):
        return replace(self, sizes=self.sizes | sizes, symbolic=symbolic)

    def _buffers(self, text):
        for name, _, rest in (each.strip().partition(": ") for each in text.split(";") if each):
            *shape, last = words = rest.split()
            yield (name, shape, last) if last in _C_TYPES else (name, words, self.real)

    def _fill_in(self, text, kept=()):
        known = [name for name in self.sizes if name not in kept] or ["$^"]
        return re.sub(rf"\b({'|'.join(known)})\b", lambda m: str(self.sizes[m[0]]), text)

    def _shape(self, shape):
        return tuple(eval(self._fill_in(each)) for each in shape)

    def function(self):
        def declare(shape, dtype, spell):
            sizes = (self._fill_in(each, self.symbolic) for each in shape)
            sizes = (spell(each) if re.search("[a-z]", each) else each for each in sizes)
            return f'({", ".join(sizes)},), "{dtype}"'

        given = [f"{n}: T.Buffer({declare(*b, repr)})" for n, *b in self._buffers(self.parameters)]
        lines = [
            f"{n} = T.alloc_buffer({declare(*b, str)})" for n, *b in self._buffers(self.scratch)
        ]
        body = self._fill_in(textwrap.dedent(self.body), self.symbolic)
        body = re.sub(r"\b(min|max|sqrt|real|int32|uint8)\b", r"T.\1", body)
        return script(", ".join(given), "\n".join(lines) + body.replace("T.real", f"T.{self.real}"))

    def arguments(self):
        rng = np.random.default_rng(0)
        arrays = [
            (rng.random(self._shape(shape)) * (256 if "int" in dtype else 1)).astype(dtype)
            for _, shape, dtype in self._buffers(self.parameters)
        ]
        self.prepare(*arrays)
        return arrays

    def temporaries(self):
        """The other forms take their scratch after the arguments."""
        return [
            np.zeros(self._shape(shape), dtype) for _, shape, dtype in self._buffers(self.scratch)
        ]

    def python(self):
        names = [name for name, *_ in self._buffers(f"{self.parameters};{self.scratch}")]
        body = re.sub(r"\b\d+\.\d+", r"real(\g<0>)", self._fill_in(textwrap.dedent(self.body)))
        scope = {
            "sqrt": math.sqrt,
            "real": getattr(np, self.real),
            "int32": np.int32,
            "uint8": np.uint8,
        }
        exec(f"def run({', '.join(names)}):{textwrap.indent(body, '    ')}", scope)
        return scope["run"]

    def with_scratch(self, run):
        scratch = self.temporaries()
        return lambda *arrays: run(*arrays, *scratch)

    def compile_c(self, *command):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "k.c").write_text(self.c())
            command = [*command, "-shared", "-fPIC", "k.c", "-lm", "-o", "k.so"]
            subprocess.run(command, cwd=folder, check=True)
            run = ctypes.CDLL(f"{folder}/k.so").run
        return self.with_scratch(lambda *own: run(*(ctypes.c_void_p(x.ctypes.data) for x in own)))

    def check(self, kernel):
        """Against the same loops in C."""
        expected, actual = self.arguments(), self.arguments()
        self.compile_c("cc", "-O1")(*expected)
        kernel(*actual)
        assert_agree(actual, expected)

    def c(self):
        parameters = []
        for name, shape, dtype in self._buffers(f"{self.parameters};{self.scratch}"):
            inner = "".join(f"[{size}]" for size in self._shape(shape)[1:])
            parameters.append(f"{_C_TYPES[dtype]} (*restrict {name}){inner}")
        tree = ast.parse(self._fill_in(textwrap.dedent(self.body)))
        head = f"{_C_HEAD}typedef {_C_TYPES[self.real]} real;\nvoid run({', '.join(parameters)})"
        return head + _c_block(tree.body, set())


def assert_agree(actual, expected, label=""):
    for got, wanted in zip(actual, expected, strict=True):
        tolerance = {"float64": 1e-9, "float32": 1e-4}.get(got.dtype.name, 0)
        scale = abs(wanted).max(initial=0)
        np.testing.assert_allclose(got, wanted, 0, tolerance * scale, False, label)


def _c_block(statements, known):
    known = set(known)
    return "{\n" + "\n".join(_c_statement(each, known) for each in statements) + "\n}"


def _c_statement(node, known):
    match node:
        case ast.For(target=ast.Name(id=name), iter=ast.Call(args=limits)):
            start, stop, step = [*["0"] * (len(limits) == 1), *map(_c, limits), "1"][:3]
            test = f"{name} {'>' if '-' in step else '<'} {stop}"
            return f"for (int {name} = {start}; {test}; {name} += {step})" + _c_block(
                node.body, known
            )
        case ast.If():
            branches = (_c_block(each, known) for each in (node.body, node.orelse))
            return f"if ({_c(node.test)})" + "else".join(branches)
        case ast.Break():
            return "break;"
        case ast.AugAssign():
            return f"{_c(node.target)} {_C_OPERATORS[type(node.op)]}= {_c(node.value)};"
    target = _c(node.targets[0])
    is_new = target.isidentifier() and target not in known
    known.add(target)
    return f"{'__auto_type ' * is_new}{target} = {_c(node.value)};"


def _c(node):
    match node:
        case ast.BinOp():
            return f"({_c(node.left)} {_C_OPERATORS[type(node.op)]} {_c(node.right)})"
        case ast.BoolOp():
            return f"({_C_OPERATORS[type(node.op)].join(map(_c, node.values))})"
        case ast.Compare():
            return f"({_c(node.left)} {_C_OPERATORS[type(node.ops[0])]} {_c(node.comparators[0])})"
        case ast.UnaryOp():
            return f"(-{_c(node.operand)})"
        case ast.IfExp():
            return f"({_c(node.test)} ? {_c(node.body)} : {_c(node.orelse)})"
        case ast.Call():
            return f"{node.func.id}({', '.join(map(_c, node.args))})"
        case ast.Subscript():
            return node.value.id + "".join(
                f"[{_c(x)}]" for x in getattr(node.slice, "elts", [node.slice])
            )
        case ast.Constant(value=float()):
            return f"real({node.value})"
    return ast.unparse(node)
