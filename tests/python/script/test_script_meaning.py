"""Places where a script could quietly mean something other than Python does."""

import re
import textwrap

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_same, check, numpy_type, script
from tirbridge import script as T


def as_python(body, *inputs, like):
    """`body` reads `A`, and perhaps `K`. It writes `B`."""
    names = dict(zip("AK", inputs), B=np.zeros_like(like))
    parameters = ", ".join(f'{n}: T.Buffer({a.shape}, "{a.dtype}")' for n, a in names.items())
    exec("def f(A, B, K=None):\n" + textwrap.indent(body, " "), scope := {"T": Decorators})
    with np.errstate(all="ignore"):
        scope["f"](**names)
    check(script(parameters, body), *inputs, gives=names["B"])


class Decorators:
    inline = staticmethod(lambda function: function)


EACH = "for i in range(4):\n "
DOUBLES = np.array([1.5, -2.25, 1 / 3, -7.0])


@pytest.mark.parametrize(
    "body",
    [
        EACH + "c = 0.1 if A[i] > 0 else 0.2\n d = c * 3\n B[i] = A[i] * d",
        EACH + "if A[i] > 0:\n  c = 0.1\n else:\n  c = 0.2\n B[i] = A[i] * c",
        "t = 0.0\n" + EACH + "t += 0.1\n B[i] = A[i] * t",
        EACH + "B[i] = int((i + 98) * 0.29) + (i * 0.7 + 7) // 0.1",
        "t = 0\n" + EACH + "t += 2**24 + 1\nB[0] = t\nt = A[0]\nB[1] = t",
        EACH + "B[i] = (A[i] > 0) << 40",
        "@T.inline\ndef put(x, y):\n B[0] = x\n B[1] = y\nput(A[0], A[1])\nput(B[1], B[0])",
        "t = A[0]\n@T.inline\ndef reset():\n nonlocal t\n t = A[3]\nreset()\nB[0] = t",
        EACH + "@T.inline\n def fill():\n  for i in range(2):\n   B[i] += 1\n fill()\n B[i] += i",
    ],
)
def test_python_agrees_in_double_precision(body):
    as_python(body, DOUBLES, like=DOUBLES)


@pytest.mark.parametrize(
    "body",
    [
        EACH + "B[i] = A[(K[i] * 2654435761) % 3]",
        EACH + "B[i] = K[i] + 1 > i",
        EACH + "m = 0xEDB88320 if K[i] & 1 else 0\n B[i] = ~(K[i] ^ m) >> 3",
        EACH + "B[i] = (K[i] << 30 >> 3) + int(K[i] + 1)",
    ],
)
def test_unsigned_arithmetic_wraps_as_in_numpy(body):
    as_python(body, DOUBLES, np.array([7, 2**32 - 1, 12345678, 2**31], "uint32"), like=DOUBLES)


def test_float32_code_stays_in_float32():
    body = EACH + "c = 0.1 if A[i] > 0 else 0.2\n x = K[i] / 255.0\n B[i] = A[i] * c + x"
    function = script('A: T.Buffer(4), K: T.Buffer(4, "uint8"), B: T.Buffer(4)', body)
    assert "f64" not in str(function)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32"])
def test_a_loop_variable_keeps_its_value_beside_a_narrow_integer(dtype):
    rows = [
        "i * a",
        "i * 10**10 + a",
        "max(i, a)",
        "a if a > 2 else i",
        "i // (a | 1)",
        "a << i % 9",
    ]
    body = "".join(f"\n B[{at}, i - 69990] = {row}" for at, row in enumerate(rows))
    function = script(
        f'A: T.Buffer(20, "{dtype}"), B: T.Buffer((7, 20), "int64")',
        f"for i in range(69990, 70010):\n a = A[i - 69990]{body}"
        "\n last = a\n if a < 3:\n  last = i\n B[6, i - 69990] = last",
    )
    a, i = np.resize([0, 1, 2, 100, 127], 20).astype(dtype), np.arange(69990, 70010)
    chosen = np.where(a > 2, a, i)
    expected = [i * a, i * 10**10 + a, np.maximum(i, a), chosen, i // (a | 1), a << i % 9, chosen]
    check(function, a, gives=np.array(expected))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("size", ["m", "float(m)", "count", "70001", "(i + 70001 - i)"])
def test_a_size_keeps_its_value_beside_a_half(dtype, size):
    function = script(
        f'A: T.Buffer(2, "{dtype}"), M: T.Buffer("m", "bool"), count: T.int32, B: T.Buffer(2)',
        f"for i in range(2):\n B[i] = A[i] / {size}",
    )
    a, b = np.array([35000, 3], numpy_type(dtype)), np.zeros(2, "float32")
    tb.interpret(function)(a, np.zeros(70001, bool), 70001, b)
    assert_same(b, a.astype("float32") / np.float32(70001))


def test_a_numpy_integer_keeps_its_type():
    weights = np.array([3, -200])

    @T.prim_func
    def weigh(A: T.Buffer(2, "uint8"), B: T.Buffer(2, "int32")):
        B[0] = A[0] * weights[0]
        B[1] = sum(-w * A[k] for k, w in enumerate(weights))

    check(weigh, np.array([200, 255], "uint8"), gives=np.array([600, 50400], "int32"))


@pytest.mark.parametrize(
    ("dtype", "update", "expected"),
    [
        ("int32", "B[0] + k * A[k]", lambda a, k: (k * a).sum()),
        ("int32", "T.max(B[0], k * A[k])", lambda a, k: (k * a).max()),
        ("int16", "B[0] + (A[k] > 7) * 3", lambda a, k: (a > 7).sum() * 3),
    ],
)
def test_a_sum_over_positions_is_still_a_reduction(dtype, update, expected):
    function = script(
        f'A: T.Buffer(300, "uint8"), B: T.Buffer(1, "{dtype}")',
        f"""
        for i in range(300):
            with T.block("sum"):
                k = T.axis.reduce(300, i)
                with T.init():
                    B[0] = 0
                B[0] = {update}
        """,
    )
    schedule, a = tb.Schedule(function), np.random.default_rng(0).integers(0, 256, 300, "uint8")
    schedule.rfactor(schedule.split(schedule.get_loops("sum")[0], [None, 4])[1], 0)
    check(schedule.func, a, gives=np.array([expected(a, np.arange(300))], dtype))


HASHES = {
    "v * v * v * 2654435761 * 2654435761 % 97": lambda v: v * v * v * 2654435761 * 2654435761 % 97,
    "v * 2**60 // 3": lambda v: v * 2**60 // 3,
    "v * 2**60 < 0": lambda v: v * 2**60 < 0,
    "T.max(v * n * 2**55, 5)": lambda v: np.maximum(v * len(v) * 2**55, 5),
    "(v * 2**59 + 1) * 6 % 3": lambda v: (v * 2**59 + 1) * 6 % 3,
    "T.int32(v * 2654435761) % 7": lambda v: (v * 2654435761).astype("int32") % 7,
}


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_arithmetic_on_loop_variables_wraps_under_every_schedule(target):
    stores = "".join(f"\n  B[{row}, v] = {text}" for row, text in enumerate(HASHES))
    function = script(
        f'B: T.Buffer(({len(HASHES)}, "n"), "int64")',
        f"for i in range(n):\n with T.block('hash'):\n  v = T.axis.spatial(n, i){stores}",
    )
    expected = np.array([formula(np.arange(37)) for formula in HASHES.values()])
    tb.compile(tb.auto_schedule(function, target), target)(b := np.zeros_like(expected))
    assert_same(b, expected)
    if target == "cpu":
        check(function, gives=expected)


def test_a_subscript_that_wraps_is_not_taken_for_distinct():
    """On whole numbers it would be `i`."""
    body = "for i in range(8):\n with T.block('b'):\n  B[i * 2**62 // 2**62 + 2] += 1"
    schedule = tb.Schedule(script("B: T.Buffer(16)", body))
    with pytest.raises(tb.ScheduleError):
        schedule.parallel(schedule.get_loops("b")[0])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("i = 5\n" + EACH + "B[i] = 1\nB[0] = i", "`i` was bound again"),
        (EACH + "for i in range(2):\n  B[i] = 1\n B[i] = 2", "`i` was bound again"),
        ("for n in range(n):\n B[n] = 1\nB[0] = n", "`n` was bound again"),
        ("j = 1\n" + EACH + "B[i] = j\n for j in range(2):\n  pass", "`j` would carry"),
        (EACH + "with T.block('b'):\n  i = T.axis.S(4, 3 - i)\n B[i] = 1", "`i` was bound again"),
        ("S = B\nif n > 1:\n S = T.alloc_buffer(4)\nS[0] = 1", "`S` was bound again"),
        (EACH + "B[i] = scale\n scale = B[i]", "`scale` cannot be changed"),
        ("t = B[0]\n@T.inline\ndef m():\n t = 1.0\nm()", "write `nonlocal t`"),
        ("T.evaluate(T.call_llvm_intrin('int32', 'llvm.x86.sse.sfence'))", "would be dropped"),
    ],
)
def test_what_python_would_read_otherwise_is_refused(body, cause):
    text = "def f(B: T.Buffer('n')):\n" + textwrap.indent(body, " ")
    with pytest.raises(tb.ScriptError, match=cause):
        T.from_source(text, {"scale": 2})


def test_evaluate_keeps_a_statement():
    function = script("B: T.Buffer(4)", "T.evaluate(0)\nT.evaluate(B.vstore(0, T.float32x4(2)))")
    check(function, gives=np.full(4, 2, "float32"))


def test_constant_sizes_of_zero():
    function = script(
        "A: T.Buffer((3, 0)), E: T.Buffer((0, 2)), B: T.Buffer(3)",
        """
        S = T.alloc_buffer((3, 0))
        for i, j in T.grid(3, 0):
            with T.block("copy"):
                vi, vj = T.axis.remap("SS", [i, j])
                S[vi, vj] = A[vi, vj]
        for i in range(3):
            B[i] = 7 + sum(A[i, k] for k in range(0))
            for k in T.vectorized(A.shape[1]):
                B[i] += S[i, k] + E[k, 0]
        """,
    )
    check(function, np.zeros((3, 0), "f"), np.zeros((0, 2), "f"), gives=np.full(3, 7, "f"))


def test_a_costly_side_stays_behind_a_condition_that_its_loop_does_not_change():
    function = script(
        "A: T.Buffer(1000), flag: T.int32, B: T.Buffer(1000)",
        "for i in range(1000):\n B[i] = T.if_then_else(flag > 0, T.exp(A[i]) % 0.3, A[i])",
    )
    kernel, a = tb.compile(function), np.linspace(-1, 0, 1000, dtype="float32")
    # One condition that picks between whole vectors comes after both have been computed.
    assert not re.search(r"select i1 %[\w.]+, <", kernel.source("llvm"))
    kernel(a, 0, b := np.zeros_like(a))
    assert_same(b, a)
    kernel(a, 1, b)
    np.testing.assert_allclose(b, np.exp(a) % np.float32(0.3), atol=1e-6)
