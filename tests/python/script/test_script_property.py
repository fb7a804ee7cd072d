"""Random bodies give the same results as kernels and as plain Python on NumPy's values."""

import random
import textwrap
from types import SimpleNamespace

import numpy as np

from support.running import assert_round_trips, run_both, script
from support.seeds import each_seed

ROWS, RESULTS = 48, 6
INTEGERS = {"S8": "int8", "U8": "uint8", "S16": "int16", "S32": "int32", "U32": "uint32"}


class Body:
    """One iteration of `for i in range(...)`, which writes a row of `Z` or `Y` for each result.

    It keeps to where Python's types, which follow the values, mean the same as static ones. So a
    literal is a side of a choice only beside a value as wide as Python's own, and arithmetic on
    float literals alone, which Python does in double precision, comes only with `float64`.
    """

    def __init__(self, seed, real, wraps):
        self.random, self.wraps, self.is_double = random.Random(seed), wraps, real == "float64"
        self.parts = []
        """Each stands alone, so that an overflow in Python loses only one result."""
        for row in range(RESULTS):
            self.integers, self.floats = ["i", "r"], []
            lines = [self.statement(), f"Z[{row}, r] = {self.integer(3)}"]
            lines += [] if wraps else [f"Y[{row}, r] = {self.float(3)}"]
            self.parts.append("\n".join(lines))

    def fill(self, forms, depth):
        parts = {
            "<int>": lambda: self.integer(depth - 1),
            "<float>": lambda: self.float(depth - 1),
            "<test>": lambda: self.test(depth - 1),
            "<load>": lambda: f"{self.random.choice([*INTEGERS, 'S64'])}[r]",
            "<wide>": lambda: self.random.choice(["i", "S64[r]", "(i % 5)", "(r - 7)"]),
            "<k>": lambda: str(self.random.choice([1, 2, 3, 7, 16, 100])),
            "<x>": lambda: str(self.random.choice([0.1, 0.29, 2.5, -0.7, 3, 1e-3])),
        }
        form = self.random.choice(forms)
        for mark, make in parts.items():
            while mark in form:
                form = form.replace(mark, make(), 1)
        return form

    def integer(self, depth):
        if depth <= 0 or self.random.random() < 0.15:
            return self.fill(["<load>"] * len(self.integers) + self.integers, 0)
        symbols = ("+", "-", "*", "//", "%", "&", "|", "^")
        forms = [f"(<int> {each} {right})" for each in symbols for right in ("<int>", "<k>")]
        forms += ["(<int> >> (r % 9))", "(<int> >> 2)", "(<load> << 3)", "(~<load>)", "(-<int>)"]
        forms += ["abs(<int>)", "T.int8(<int>)", "T.int32(<int>)", "T.uint32(<int>)"]
        forms += ["(<test> * <int>)", "T.max(<int>, <int>)", "T.min(<int>, <int>)"]
        if self.wraps:
            forms += ["(i * i * 2654435761 * 2654435761)", "(i * 6364136223846793005 + r)"] * 2
            forms += ["(<wide> << 50)", "S32[(U32[r] * 2654435761) % 47]"]
            return self.fill(forms, depth)
        # NumPy would wrap these in the type of whichever side Python took.
        forms += ["(<k> if <test> else <wide>)", "(<wide> or <k>)", "int(<int>)", "S32[<int> % 48]"]
        forms += ["(<int> if <test> else <int>)", "(<int> and <int>)", "(<int> or <int>)"] * 2
        forms += ["min(<int>, <int>)", "int(<float>)", "sum(<int> * w for w in range(3))"]
        return self.fill(forms, depth)

    def float(self, depth):
        if depth <= 0 or self.random.random() < 0.15:
            return self.random.choice(["F[r]", "G[r]", *self.floats])
        symbols = ("+", "-", "*", "/", "//", "%")
        forms = [f"(<float> {each} {right})" for each in symbols for right in ("<float>", "<x>")]
        forms += ["(<x> - <float>)", "(-<float>)", "abs(<float>)", "T.floor(<float>)"]
        forms += ["(<float> if <test> else <float>)", "(<float> and <float>)"]
        forms += ["(<float> or <float>)", "T.max(<float>, <float>)", "(<float> * S8[r])"]
        forms += ["(<float> * <test>)"]
        if self.is_double:
            forms += ["(<int> * <x> * 1.0)", "(0.1 if <test> else 0.7)", "float(<int>)"] * 2
            forms += ["(<float> + <int>)", "(<float> or 0.3)"]
        return self.fill(forms, depth)

    def test(self, depth):
        forms = [f"(<int> {each} <int>)" for each in ("<", "<=", "==", "!=", ">")]
        forms += ["(<int> > <k>)", "(<int> < 1000)", "(0 <= <int> < <int>)", "(not <int>)"]
        forms += ["(<int> in (0, 1, 7))", "bool(<int> and <int>)"]
        if depth > 0:
            forms += ["(<test> and <test>)", "(<test> or <test>)", "(not <test>)"]
        if not self.wraps:
            forms += ["(<float> < <float>)", "(<float> >= <x>)", "(not <float>)"]
        return self.fill(forms, depth)

    def statement(self):
        is_float = not self.wraps and self.random.random() < 0.5
        v, value = f"v{len(self.parts)}", "<float>" if is_float else "<int>"
        # A product that goes straight into a sum may fuse with its add.
        term = f"abs({value})" if is_float else value
        forms = [f"{v} = {value}", f"{v} = 0\nfor j in range(3):\n  {v} += {term}"]
        if not self.wraps:
            forms += [
                f"if <test>:\n  {v} = {value}\nelse:\n  {v} = {value}",
                f"{v} = {value}\nif <test>:\n  {v} = {value}",
                f"{v} = {value}\nfor j in range(r % 4, 0, -1):\n  {v} = {v} - {term}",
                f"{v}, c = {value}, 0\nwhile c < 3 and <test>:\n  {v}, c = {v} + {v}, c + 1",
            ]
        if is_float and self.is_double:
            forms += [f"if <test>:\n  {v} = 0.1\nelse:\n  {v} = 0.2"]
            forms += [f"{v} = 0.1\nfor j in range(r % 4):\n  {v} *= 0.7"]
        text = self.fill(forms, 2)
        (self.floats if is_float else self.integers).extend([v, v])
        return text


def small_int(x):
    """Python's own has no limit."""
    if not abs(float(x)) < 2**31:
        raise OverflowError
    return int(x)


def cast_to(dtype):
    return lambda x: np.asarray(x).astype(dtype)[()]


def extreme(choose, numpy_choose):
    """NumPy's would round a Python number to the other side's type even if it lost."""
    return lambda a, b: choose(a, b) if type(a) is type(b) is int else numpy_choose(a, b)


PYTHON = {
    "int": small_int,
    "T": SimpleNamespace(
        **{name: cast_to(name) for name in ("int8", "int32", "uint32")},
        floor=np.floor,
        min=extreme(min, np.minimum),
        max=extreme(max, np.maximum),
    ),
}


def make_inputs(generator, real):
    inputs = {}
    for name, dtype in {**INTEGERS, "S64": "int64"}.items():
        limits = np.iinfo(dtype if name != "S64" else "int32")
        large = generator.integers(limits.min, limits.max, ROWS, endpoint=True)
        small = generator.integers(max(limits.min, -6), 7, ROWS)
        inputs[name] = np.where(generator.random(ROWS) < 0.25, large, small).astype(dtype)
    for name in "FG":
        special = generator.choice([0.0, 1.0, -2.0, 0.1, 9.0, 7.5], ROWS)
        ordinary = generator.normal(0, 5, ROWS)
        inputs[name] = np.where(generator.random(ROWS) < 0.4, special, ordinary).astype(real)
    return inputs


def run_python(text, names, first, wraps):
    """The rows that Python finished. Unless they are to wrap, it gives up where NumPy overflows."""
    code, finished = compile(text, "<body>", "exec"), np.zeros(ROWS, bool)
    number = np.int64 if wraps else int
    for r in range(ROWS):
        with np.errstate(all="ignore", over="ignore" if wraps else "raise"):
            try:
                exec(code, {**PYTHON, **names, "i": number(first + r), "r": number(r)})
            except (ArithmeticError, ValueError):
                continue
        finished[r] = True
    return finished


@each_seed(8, 500)
def test_a_body_means_what_it_does_in_python(seed):
    real, wraps = ("float64", "float32", "float64", "float16")[seed % 4], seed % 8 in (2, 5)
    parts = Body(seed, real, wraps).parts
    first = (0, 100, 250, 70000, -20)[seed % 5]
    names = make_inputs(np.random.default_rng(seed), real)
    names |= {"Z": np.zeros((RESULTS, ROWS), "int64"), "Y": np.zeros((RESULTS, ROWS), real)}
    parameters = ", ".join(f'{n}: T.Buffer({a.shape}, "{a.dtype}")' for n, a in names.items())
    loop = f"for i in range({first}, {first + ROWS}):\n  r = i - {first}\n"
    function = script(parameters, loop + textwrap.indent("\n".join(parts), "  "))
    assert_round_trips(function)
    results = run_both(function, *names.values())
    compared = 0
    for row, text in enumerate(parts):
        finished = run_python(text, names, first, wraps)
        compared += finished.sum()
        for (*_, z, y), label in zip(results, ("interpreted", "compiled")):
            for got, wanted in ((z, names["Z"]), (y, names["Y"])):
                message = f"{label}:\n{text}"
                np.testing.assert_array_equal(got[row, finished], wanted[row, finished], message)
    assert compared
    for interpreted, compiled in zip(*results):
        np.testing.assert_array_equal(compiled, interpreted, "\n".join(parts))
