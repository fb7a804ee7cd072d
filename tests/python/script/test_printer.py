"""The script printer and structural equality."""

import random

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_round_trips, script
from support.seeds import each_seed
from tirbridge import script as T

MATMUL = """\
@T.prim_func
def matmul(A: T.Buffer(("n", 8), "float32"), C: T.Buffer(("n", "n"), "float32")):
    S = T.alloc_buffer((n, 8), "float16", scope="local")
    for i, j, k in T.grid(n, n, 8):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            T.where(i < 7 and j != 2)
            with T.init():
                C[vi, vj] = 0.0
            term = A[vi, vk] * A[vj, (vk + 1) % 8]
            C[vi, vj] = C[vi, vj] + term
"""


def test_plain_text_prints_as_it_was_written(capsys):
    function = T.from_source(MATMUL)
    assert function.script() == MATMUL
    function.show()
    assert capsys.readouterr().out == MATMUL


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("matmul", "product"),
        ("vi", "row"),
        ("A", "X"),
        ("term = A[vi, vk] * A[vj, (vk + 1) % 8]", "r = vk + 1; term = A[vi, vk] * A[vj, r % 8]"),
        ("C[vi, vj] = C[vi, vj] +", "C[vi, vj] +="),
    ],
)
def test_names_and_spellings_do_not_count(old, new):
    assert tb.structural_equal(T.from_source(MATMUL), T.from_source(MATMUL.replace(old, new)))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"C"', '"D"'),
        ("SSR", "SSS"),
        ("[i, j, k]", "[j, i, k]"),
        ("i < 7", "i <= 7"),
        ("0.0", "-0.0"),
        ("vk + 1", "1 + vk"),
        ("local", "shared"),
        ("float16", "bfloat16"),
        ('("n", "n")', '("n", "m")'),
        ("with T.init():\n                ", ""),
        ("T.where", "T.block_attr({'a': 1}); T.where"),
        ("    S =", "    T.func_attr({'a': 1})\n    S ="),
    ],
)
def test_everything_else_counts(old, new):
    assert not tb.structural_equal(T.from_source(MATMUL), T.from_source(MATMUL.replace(old, new)))


def test_the_moment_of_a_load_counts():
    early = script("A: T.Buffer((2,))", "x = A[0]\nA[0] = 1\nA[1] = x")
    late = script("A: T.Buffer((2,))", "A[0] = 1\nA[1] = A[0]")
    assert not tb.structural_equal(early, late)


def test_the_guard_of_a_load_counts():
    lazy = script("A: T.Buffer((2,)), s: T.bool", "A[0] = A[1] if s else 0")
    eager = script("A: T.Buffer((2,)), s: T.bool", "x = A[1]\nA[0] = x if s else 0")
    assert not tb.structural_equal(lazy, eager)


class RandomProgram:
    """MLIR text of the kinds that schedules and other tools make, which no script would."""

    NAMES = ("i", "i", "i.0", "A", "n", "for", "T", "range", "0", "é", "a b", "")
    OPS = (
        *("arith.addi", "arith.subi", "arith.muli", "arith.minsi", "arith.maxsi"),
        *("tir.floordiv", "tir.floormod", "arith.andi"),
    )

    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        self.values = {"index": ["%s"], "i32": ["%t"], "f32": [], "i1": []}
        self.values["index"].append(self.emit(f"memref.dim %A, {self.constant(0)} : memref<?xi32>"))
        self.suite(0)
        parameters = "%A: memref<?xi32>, %B: memref<8xf32>, %s: index, %t: i32"
        self.text = "\n".join([f"func.func @f({parameters}) {{", *self.lines, "return }"])

    def fresh(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        self.lines.append(f"{(name := self.fresh())} = {text}")
        return name

    def constant(self, number, kind="index"):
        return self.emit(f"arith.constant {number} : {kind}")

    def value(self, kind, depth=3):
        choice, known = self.random.choice, self.values[kind]
        if known and (not depth or self.random.random() < 0.3):
            return choice(known[-4:])
        if not depth or self.random.random() < 0.15:
            number = choice((0, 1) if kind == "i1" else (0, 1, 2, 4, -3))
            return self.constant(float(number) if kind == "f32" else number, kind)
        forms = [f"arith.select <i1>, <{kind}>, <{kind}> : {kind}"]
        if kind == "i1":
            forms += [f"arith.{name} <i1>, <i1> : i1" for name in ("andi", "ori", "xori")]
            for operand in ("index", "index", "i32"):
                relation = choice(("eq", "ne", "slt", "sle", "sge", "ult"))
                forms.append(f"arith.cmpi {relation}, <{operand}>, <{operand}> : {operand}")
        elif kind == "f32":
            forms += ["arith.subf <f32>, <f32> : f32", "arith.sitofp <i32> : i32 to f32"]
            forms += ["memref.load %B[<place>] : memref<8xf32>", "arith.negf <f32> : f32"]
        else:
            forms += [f"{choice(self.OPS)} <{kind}>, <{kind}> : {kind}" for _ in range(4)]
            other = "i32" if kind == "index" else "index"
            forms += [f"arith.index_cast <{other}> : {other} to {kind}"]
            forms += [f"arith.index_castui <i1> : i1 to {kind}"] * (kind == "index")
            forms += ["memref.load %A[<place>] : memref<?xi32>"] * 2 * (kind == "i32")
        known.append(self.emit(self.fill(choice(forms), depth - 1)))
        return known[-1]

    def fill(self, form, depth=3):
        for kind in ("place", "small", *self.values):
            while f"<{kind}>" in form:
                value = self.value(kind if kind in self.values else "index", depth)
                if kind not in self.values:
                    bound = self.constant(8 if kind == "place" else 3)
                    value = self.emit(f"tir.floormod {value}, {bound} : index")
                form = form.replace(f"<{kind}>", value, 1)
        return form

    def suite(self, depth, *variables):
        outer = self.values
        self.values = {kind: list(known) for kind, known in outer.items()}
        self.values["index"] += variables
        for _ in range(self.random.randint(1, 2)):
            self.statement(depth)
        self.values = outer

    def statement(self, depth):
        choice, v = self.random.choice, self.fresh()
        named = f'{v} as "{choice(self.NAMES)}"'
        span = f"from {choice((self.constant(0), '<small>'))} extent <small>"
        headings = [
            f"tir.for {choice(('serial', 'unrolled'))} {named} {span} step {self.constant(1)} {{",
            f'tir.block "b" (spatial {named} {span} = <index>){choice(("", " where <i1>"))} {{',
            "scf.if <i1> {",
        ]
        if depth < 3 and self.random.random() < 0.7:
            self.lines.append(heading := self.fill(choice(headings)))
            self.suite(depth + 1, *[v] * heading.startswith("tir"))
            self.lines.append("}")
            return
        stores = [
            "memref.store <f32>, %B[<place>] : memref<8xf32>",
            "memref.store <i32>, %A[<place>] : memref<?xi32>",
            f"{v} = tir.alloc(<small>) : memref<?x2xf32>",
        ]
        self.lines.append(self.fill(choice(stores)))


def outputs(function):
    a, b = np.arange(-4, 5, dtype="int32"), np.arange(8, dtype="float32")
    tb.interpret(function)(a, b, 5, -2)
    return a.tolist(), b.tolist()


@each_seed(15, 300)
def test_random_programs_read_back_and_compute_the_same(seed):
    function = tb.parse(RandomProgram(seed).text)["f"]
    text = assert_round_trips(function)
    assert outputs(T.from_source(text)) == outputs(function), text
