"""Measures the error of the math functions: python tests/benchmarks/accuracy.py"""

import ml_dtypes
import numpy as np

import tirbridge as tb
from tirbridge import script as T

DTYPES = {
    "float16": np.float16,
    "bfloat16": ml_dtypes.bfloat16,
    "float32": np.float32,
    "float64": np.float64,
}


def _erf(x):
    """A series with no cancellation, since NumPy has no erf."""
    x = np.clip(x, -6.5, 6.5)
    term, total, ratio = x.copy(), x.copy(), 2 * x * x
    for n in range(1, 150):
        term *= ratio / (2 * n + 1)
        total += term
    return total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


# In float64 these are the C library's.
IN_DOUBLE = ("sin", "cos", "tan", "exp2", "expm1", "log2", "log10", "log1p")
REFERENCES = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{name: getattr(np, name) for name in IN_DOUBLE},
}


def elementwise(name, dtype, loop="vectorized"):
    """Y = T.<name>(X), on any length."""
    return T.from_source(f"""
@T.prim_func
def apply(X: T.Buffer(("n",), "{dtype}"), Y: T.Buffer(("n",), "{dtype}")):
    for i in T.{loop}(n):
        Y[i] = T.{name}(X[i])
""")


def power(exponent="E[i]"):
    """Y = X ** E, on any length."""
    return T.from_source(f"""
def apply(X: T.Buffer(("n",)), E: T.Buffer(("n",)), Y: T.Buffer(("n",))):
    for i in T.vectorized(n):
        Y[i] = T.pow(X[i], {exponent})
""")


def evaluate(kernel, x, *others):
    y = np.empty_like(x)
    kernel(x, *others, y)
    return y


def draw(dtype, count, seed=0):
    """Every 16-bit value. Otherwise special ones, and about `count` random ones."""
    kind = np.dtype(DTYPES[dtype])
    if kind.itemsize == 2:
        return np.arange(1 << 16, dtype=np.uint16).view(kind)
    rng, info, part = np.random.default_rng(seed), np.finfo(kind), count // 4
    tiny, largest = info.smallest_subnormal, info.max
    special = np.array([0, 1, np.inf, np.nan, tiny, info.smallest_normal, largest], kind)
    limit = 1.1 * -np.log(tiny)
    ranges = [(-limit, limit), (-6, 6), (0, 2)]
    anywhere = np.frombuffer(rng.bytes(part * kind.itemsize), kind)
    uniform = [rng.uniform(low, high, part).astype(kind) for low, high in ranges]
    return np.concatenate([special, -special, anywhere, *uniform])


def draw_powers(count, seed=0):
    """Bases, and exponents that spread the results over the range. Some of those are whole."""
    x, rng = draw("float32", count, seed), np.random.default_rng(seed)
    with np.errstate(all="ignore"):
        exponents = (rng.uniform(-155, 133, len(x)) / np.log2(np.abs(x))).astype("float32")
    return x, np.where(rng.random(len(x)) < 0.5, np.rint(exponents), exponents)


def errors(name, x, y, *others):
    """How far each of `y` is from the true value at `x`, in units in the last place."""
    info = ml_dtypes.finfo(x.dtype)
    wide = np.longdouble if x.dtype == np.float64 else np.float64
    with np.errstate(all="ignore"):
        reference = np.power if name == "pow" else REFERENCES[name]
        true, got = reference(*(each.astype(wide) for each in (x, *others))), y.astype(wide)
        # frexp gives 0 an exponent, so take that of the least normal number.
        size = np.maximum(np.abs(true), wide(info.smallest_normal))
        error = np.abs(got - true) / np.ldexp(wide(1), np.frexp(size)[1] - 1 - info.nmant)
        rounded = true.astype(x.dtype).astype(wide)
    is_special = ~np.isfinite(rounded) | ~np.isfinite(got)
    agrees = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    error[is_special] = np.where(agrees, 0, np.inf)[is_special]
    if name == "sigmoid":
        # exp(-x) overflows here, and the documented result is 0.
        error[(got == 0) & (true < wide(info.smallest_normal))] = 0
    return error


def main():
    print("| Function |", " | ".join(DTYPES), "|")
    print("|---" * (1 + len(DTYPES)) + "|")
    for name in REFERENCES:
        worst = []
        for dtype in DTYPES:
            kernel = tb.compile(elementwise(name, dtype))
            seeds = range(1 if "16" in dtype else 40)
            samples = (draw(dtype, 100_000, seed) for seed in seeds)
            worst.append(max(errors(name, x, evaluate(kernel, x)).max() for x in samples))
        print(f"| `{name}` |", " | ".join(f"{error:.2f}" for error in worst), "|")
    kernel, samples = tb.compile(power()), (draw_powers(100_000, seed) for seed in range(40))
    error = max(errors("pow", x, evaluate(kernel, x, e), e).max() for x, e in samples)
    print(f"| `pow` | | | {error:.2f} | |")


if __name__ == "__main__":
    main()
