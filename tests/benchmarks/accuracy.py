"""Measures the math functions: python tests/benchmarks/accuracy.py [--speed] [FUNCTION ...]"""

import argparse
from functools import partial

import ml_dtypes
import numpy as np

import tirbridge as tb
from timing import race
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


def _erfc(x):
    """A continued fraction, where subtracting from 1 would cancel."""
    far = np.clip(x, 1, 28)
    fraction = far.copy()
    for n in range(300, 0, -1):
        fraction = far + n / 2 / fraction
    # The square of `high` is exact.
    high = np.rint(far * 2**20) / 2**20
    decay = np.exp(-high * high) * np.exp((high - far) * (high + far))
    return np.where(x > 1, decay / fraction / np.sqrt(4 * np.arctan(x.dtype.type(1))), 1 - _erf(x))


_IN_NUMPY = (
    *("sin", "cos", "tan", "exp2", "expm1", "log2", "log10", "log1p", "asin", "acos", "atan"),
    *("sinh", "cosh", "asinh", "acosh", "atanh", "cbrt"),
)
UNARY = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "erf": _erf,
    "erfc": _erfc,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    **{name: getattr(np, name) for name in _IN_NUMPY},
}
BINARY = {"pow": np.power, "atan2": np.atan2, "hypot": np.hypot, "fmod": np.fmod}
REFERENCES = UNARY | BINARY


def elementwise(name, dtype, loop="vectorized"):
    """Y = T.<name>(X), or T.<name>(X, E), on any length."""
    inputs = "XE" if name in BINARY else "X"
    buffers = ", ".join(f'{each}: T.Buffer(("n",), "{dtype}")' for each in f"{inputs}Y")
    return T.from_source(f"""
@T.prim_func
def apply({buffers}):
    for i in T.{loop}(n):
        Y[i] = T.{name}({", ".join(f"{each}[i]" for each in inputs)})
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
    rng, info, part = np.random.default_rng(seed), np.finfo(kind), count // 6
    tiny, largest = info.smallest_subnormal, info.max
    special = np.array([0, 1, np.inf, np.nan, tiny, info.smallest_normal, largest], kind)
    limit = 1.1 * -np.log(tiny)
    ranges = [(-limit, limit), (-6, 6), (0, 2)]
    anywhere = np.frombuffer(rng.bytes(part * kind.itemsize), kind)
    uniform = [rng.uniform(low, high, part).astype(kind) for low, high in ranges]
    sizes = rng.choice([-1, 1], part) * 2 ** rng.uniform(-info.nmant - 3, 35, part)
    near_one = rng.choice([-1, 1], part) + sizes / 2**35
    others = [sizes.astype(kind), near_one.astype(kind)]
    return np.concatenate([special, -special, anywhere, *uniform, *others])


def draw_arguments(name, dtype, count, seed=0):
    x, rng = draw(dtype, count, seed), np.random.default_rng(seed)
    if name in UNARY:
        return (x,)
    info, wide = ml_dtypes.finfo(x.dtype), np.float64
    with np.errstate(all="ignore"):
        if name == "pow":
            # These spread the results over the range. Some are whole.
            spread = rng.uniform(info.minexp - info.nmant - 5, info.maxexp + 5, len(x))
            related = spread / np.log2(np.abs(x.astype(wide)))
            others = np.rint(related)
        else:
            related = x.astype(wide) * rng.standard_cauchy(len(x))
            others = rng.permutation(x).astype(wide)
        return x, np.where(rng.random(len(x)) < 0.5, related, others).astype(x.dtype)


def errors(name, x, y, *others):
    """How far each of `y` is from the true value at `x`, in units in the last place."""
    info = ml_dtypes.finfo(x.dtype)
    wide = np.longdouble if x.dtype == np.float64 else np.float64
    with np.errstate(all="ignore"):
        true = REFERENCES[name](*(each.astype(wide) for each in (x, *others)))
        got = y.astype(wide)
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


def measure_error(name, dtype):
    kernel, worst = tb.compile(elementwise(name, dtype)), 0
    for seed in range(1 if "16" in dtype else 40):
        x, *others = draw_arguments(name, dtype, 100_000, seed)
        worst = max(worst, errors(name, x, evaluate(kernel, x, *others), *others).max())
    return f"{worst:.2f}"


def measure_speed(name, dtype):
    """Against torch, or NumPy if torch lacks the function, on a million elements and one thread."""
    import torch

    torch.set_num_threads(1)
    low, high = (1, 5) if name == "acosh" else (0, 1 if name in ("asin", "acos", "atanh") else 4)
    shape = (3 if name in BINARY else 2, 1 << 20)
    tensors = torch.empty(shape, dtype=getattr(torch, dtype)).uniform_(low, high)
    arrays = tensors.numpy()
    library, operands = (torch, tensors) if hasattr(torch, name) else (np, arrays)
    rival = partial(getattr(library, name), *operands[:-1], out=operands[-1])
    kernel = tb.compile(elementwise(name, dtype))
    ours, theirs = race(partial(kernel, *arrays), rival, rounds=15, seconds=0.2)
    return f"{ours * 1e3:.2f} ms, {theirs / ours:.1f}x"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=list(REFERENCES))
    parser.add_argument("--speed", action="store_true", help="race torch, instead of the errors")
    options = parser.parse_args()
    measure = measure_speed if options.speed else measure_error
    dtypes = ["float32", "float64"] if options.speed else list(DTYPES)
    print("| Function |", " | ".join(dtypes), "|")
    print("|---" * (1 + len(dtypes)) + "|")
    for name in options.functions:
        print(f"| `{name}` |", " | ".join(measure(name, dtype) for dtype in dtypes), "|")


if __name__ == "__main__":
    main()
