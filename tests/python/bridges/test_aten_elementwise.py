"""Element-wise ops agree with eager torch, on every pair of the values that are hard for a type."""

import math
import operator

import pytest
import torch

import tirbridge as tb
from support.aten import lowered, trace
from tirbridge.bridges.torch.lowering import lower, why_unsupported

F = torch.nn.functional
FLOATS = [torch.float32, torch.float16, torch.bfloat16, torch.float64]
INTEGERS = [torch.int64, torch.uint8, torch.int8, torch.int16, torch.int32]


def hard_values(dtype):
    if dtype is torch.bool:
        return torch.tensor([False, True])
    if dtype.is_floating_point:
        sizes = [0.0, 1e-3, 0.1, 0.5, 0.93, 1.0, 1.5, 2.0, 2.5, 3.0, 7.3, 21.7, 60.0, math.inf]
        return torch.tensor([*sizes, *(-each for each in sizes), math.nan], dtype=dtype)
    info = torch.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 63, 64, 100, -1, -2, -3, -7, info.min, info.max]
    return torch.tensor(values).to(dtype)


def named(module, names):
    return {name: getattr(module, name) for name in names.split()}


def safe(y):
    """A divisor on which eager neither raises nor traps."""
    return y if y.is_floating_point() else torch.where((y == 0) | (y == -1), 5, y)


UNARY = {
    **named(torch, "neg abs sign reciprocal floor ceil trunc round frac bitwise_not logical_not"),
    **named(torch, "isnan isinf isposinf isneginf isfinite signbit nan_to_num square sigmoid"),
    **named(torch, "acos acosh asin asinh atan atanh cos cosh erf erfc exp exp2 expm1 log log10"),
    **named(torch, "log1p log2 rsqrt sin sinh sqrt tan tanh"),
    **named(F, "relu relu6 silu mish hardsigmoid hardswish hardshrink softshrink elu selu"),
    **named(F, "leaky_relu softplus hardtanh logsigmoid"),
    # At infinity, eager's result depends on the library that it calls.
    "gelu": lambda x: F.gelu(x.clamp(max=100)),
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "celu": lambda x: F.celu(x, 1.7),
    "softplus_beta": lambda x: F.softplus(x, 2.5, 4),
    "threshold": lambda x: F.threshold(x, 2, 9),
    "decimals": lambda x: (x.round(decimals=1), x.round(decimals=-1)),
    "clamps": lambda x: (x.clamp(1, 3), x.clamp(3, 1), x.clamp(min=0.1), x.clamp(max=math.nan)),
    "numbers": lambda x: (x + 2, x * 0.3, x + True, x / 7, x * 1e-9, x + 0.1, 3 / x),
    "subtractions": lambda x: (5 - x, x - 300, torch.rsub(x, 2, alpha=3)),
    "comparisons": lambda x: (x == 0.1, x < 2, x >= 2.5, x != -1, x > 256, x == True),  # noqa: E712
    "divisions": lambda x: (x // 3, x % 3, x.fmod(3), x.div(3, rounding_mode="trunc"), x // 0.3),
    "whole_powers": lambda x: (x**0, x**1, x**2, x**3, x**5),
    "powers": lambda x: ((x * x) ** 0.5, (x * x) ** -0.5, x**-1.0, x**-2.0, x**1.75, 1.5**x),
    "shifts": lambda x: (x << 3, x >> 2, x << 70, x >> 70, 1 << -x),
    "bits": lambda x: (x & 6, x | 9, x ^ True),
    "to_float": lambda x: [x.to(each) for each in [*FLOATS, torch.bool]],
    "to_integer": lambda x: [x.nan_to_num(0, 1, 2).to(each) for each in INTEGERS],
}
BINARY = {
    **named(operator, "add sub mul truediv eq ne lt le gt ge and_ or_ xor lshift rshift pow"),
    **named(torch, "maximum minimum fmax fmin copysign atan2 hypot logical_and logical_or"),
    **named(torch, "logical_xor clamp_min clamp_max xlogy logaddexp"),
    "alpha": lambda x, y: torch.add(x, y, alpha=2),
    "floor_divide": lambda x, y: (x // safe(y), x.div(safe(y), rounding_mode="floor")),
    "trunc_divide": lambda x, y: x.div(safe(y), rounding_mode="trunc"),
    "remainder": lambda x, y: x % safe(y),
    "fmod": lambda x, y: x.fmod(safe(y)),
    "where": lambda x, y: (torch.where(x > y, x, y), x.masked_fill(x == y, 1)),
    "lerp": lambda x, y: (x.lerp(y, 0.25), x.lerp(y, 0.75)),
    "addcmul": lambda x, y: x.addcmul(x, y, value=2),
    "addcdiv": lambda x, y: x.addcdiv(x, y, value=2),
    "clamp": lambda x, y: x.clamp(y, y + y),
}
# Eager's vector and scalar loops give zeros of different signs.
ANY_ZERO = (
    "gelu maximum minimum fmax fmin clamp clamp_min clamp_max relu relu6 softshrink logsigmoid"
)


def accepted(functions, *arguments):
    """Those that eager has for these types."""

    def works(function):
        try:
            return function(*arguments) is not None
        except (RuntimeError, TypeError):
            return False

    return {name: function for name, function in functions.items() if works(function)}


def check(functions, *arguments):
    functions = accepted(functions, *arguments)
    counts = {
        name: len(torch.utils._pytree.tree_leaves(f(*arguments))) for name, f in functions.items()
    }
    names = [(name, at) for name, count in counts.items() for at in range(count)]
    run = lowered(lambda *each: [f(*each) for f in functions.values()], *arguments)
    failures = []
    for (name, at), found, expected in zip(names, *run(*arguments), strict=True):
        if not expected.is_floating_point():
            is_right = found == expected
        else:
            eps = torch.finfo(expected.dtype).eps
            is_right = torch.isclose(found.double(), expected.double(), 4 * eps, 8 * eps, True)
            if name not in ANY_ZERO.split():
                is_right &= (found != 0) | (expected != 0) | (found.signbit() == expected.signbit())
        if not is_right.all():
            columns = torch.broadcast_tensors(*arguments, found, expected)
            failures.append((name, at, [each[~is_right][:3].tolist() for each in columns]))
    assert len(names) > 10
    assert not failures, "\n".join(map(str, failures))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_ops_of_one_tensor(dtype):
    check(UNARY, hard_values(dtype))


@pytest.mark.sampled(4)
@pytest.mark.parametrize("dtype", [*FLOATS, *INTEGERS, torch.bool], ids=str)
def test_ops_of_two_tensors(dtype):
    check(BINARY, hard_values(dtype)[:, None], hard_values(dtype))


@pytest.mark.sampled(6)
@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        (torch.float16, torch.float64),
        (torch.uint8, torch.int8),
        (torch.int8, torch.int64),
        (torch.int32, torch.bfloat16),
        (torch.bool, torch.uint8),
        (torch.float16, torch.bfloat16),
    ],
    ids=str,
)
def test_types_are_promoted(first, second, rank):
    functions = named(operator, "add sub mul truediv eq lt") | named(torch, "maximum logical_and")
    functions |= {"where": BINARY["where"], "swapped": lambda x, y: (y * x, y >= x)}
    y = hard_values(second)
    check(functions, hard_values(first)[:, None], y if rank else y[2])


def divide(x, y):
    return x // y, x % y, x.fmod(y), x.div(y, rounding_mode="trunc")


def test_integer_division_raises_on_zero_and_never_traps():
    least = torch.iinfo(torch.int64).min
    x, results = torch.tensor([least, 7]), [torch.empty(2, dtype=torch.int64) for _ in range(4)]
    kernel = tb.compile(tb.from_linalg(lower(trace(divide, x, x.clone()))))
    kernel(x, torch.tensor([-1, -1]), *results)
    assert [each.tolist() for each in results] == [[least, -7], [0, 0], [0, 0], [least, -7]]
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        kernel(x, torch.tensor([1, 0]), *results)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: x // 0, "it divides by zero"),
        (lambda x: x * 1j, "it has a tensor of torch.complex64"),
        (lambda x: x.to(torch.float8_e4m3fn), "it has a tensor of torch.float8_e4m3fn"),
        (lambda x: x.to("meta"), "it has a tensor on meta"),
        (lambda x: x.nonzero(), "it has no lowering"),
    ],
)
def test_what_is_left_to_torch_has_a_reason(function, reason):
    graph = trace(function, torch.arange(3), mode="symbolic").graph
    calls = [node for node in graph.nodes if node.op == "call_function"]
    assert reason in map(why_unsupported, calls)
