"""Programs at the edges of what the passes assume: huge numbers, aliases and failed checks."""

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from support.running import run_both, script

MOST = 2**63 - 1
OUT = 'B: T.Buffer((10,), "int32")'


def zeros(count=10):
    return np.zeros(count, "int32")


@pytest.mark.parametrize("kind", ["range", "T.vectorized"])
@pytest.mark.parametrize(
    "limit",
    [
        'T.max_value("int64")',
        "T.Select(b < 0, b, a)",
        "T.if_then_else(b < 0, L[0], a)",
        "a // b",
        "a * b",
    ],
)
def test_a_guard_at_the_end_of_the_range(kind, limit):
    body = f"for i in {kind}(10):\n if i <= {limit}:\n  B[i] = 1"
    function = script(f'a: T.int64, b: T.int64, L: T.Buffer((1,), "int64"), {OUT}', body)
    for *_, b in run_both(function, MOST, 1, np.zeros(1, "int64"), zeros()):
        assert b.all()


def test_a_remainder_bounds_nothing():
    function = script(f"a: T.int64, {OUT}", "for i in range(a % 8):\n if i <= a:\n  B[i] = 1")
    assert [b.sum() for _, b in run_both(function, MOST, zeros())] == [7, 7]


def test_a_hash_in_a_subscript_wraps():
    keys = np.array([2**60 + 1, 2**50 + 7, 12345678901234, 2**61 + 5])
    body = "for i in range(4): B[(K[i] * 1000000 + i) % 10] += 1"
    expected = np.bincount((keys * 1000000 + np.arange(4)) % 10, minlength=10)
    for _, b in run_both(script(f'K: T.Buffer((4,), "int64"), {OUT}', body), keys, zeros()):
        np.testing.assert_array_equal(b, expected)


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ("B[T.min(T.max(k, 0) * 4, 9)] = 1", 2**61 + 2**38),
        ("B[T.min(T.max(k, 0) + 1, 9)] = 1", MOST),
        ("for i in range(n): B[k] += X[i]", 2**40),
        ('P = T.alloc_buffer((n - 30,), "int32")\nP[k] = 7\nB[0] = P[X[0]]', 2**36),
    ],
)
def test_no_pass_drops_a_bounds_check(body, k):
    kernel = tb.compile(script(f'k: T.int64, X: T.Buffer(("n",), "int32"), {OUT}', body))
    with pytest.raises(tb.BoundsError):
        kernel(k, zeros(8), zeros())


def test_an_accumulator_does_not_pass_an_assertion():
    body = "for i in range(n):\n assert X[i] < 9 and k < 10\n B[k] += X[i]"
    function = script(f'k: T.int64, X: T.Buffer(("n",), "int32"), {OUT}', body)
    kernel, b = tb.compile(function, check_bounds=False), zeros()
    for k in (2**40, 0):
        with pytest.raises(RuntimeError):
            kernel(k, np.array([1, 2, 9], "int32"), b)
    assert b[0] == 3


def test_a_step_that_is_known_only_at_run_time():
    parameters = f"a: T.int64, b: T.int64, s: T.int64, {OUT}"
    kernel = tb.compile(script(parameters, "for i in range(a, b, s): B[i] = 1"))
    for bounds in [(0, 5, MOST), (1, 10, 3), (5, 5, 2), (7, 2, 1)]:
        kernel(*bounds, b := zeros())
        assert b.nonzero()[0].tolist() == list(range(*bounds))
    for step in (0, -1):
        with pytest.raises(RuntimeError, match="step of loop `i` is not positive"):
            kernel(5, 0, step, zeros())


def test_scratch_does_not_grow_to_a_huge_bound():
    at = "P[X[i] % 1000000000039]"
    body = f'P = T.alloc_buffer((n,), "int32")\nfor i in range(n): {at} = i\n'
    function = script(
        f'X: T.Buffer(("n",), "int64"), {OUT}', body + f"for i in range(n): B[i] = {at}"
    )
    for _, b in run_both(function, np.array([2, 0, 1]), zeros()):
        assert b[:3].tolist() == [0, 1, 2]


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_an_integer_becomes_bfloat16_through_float32(target):
    body = 'for i in T.thread_binding(1, "threadIdx.x")' if target != "cpu" else "for i in range(1)"
    function = script(
        'X: T.Buffer((1,), "int32"), Y: T.Buffer((1,), "bfloat16")', body + ": Y[i] = X[i]"
    )
    x, y = np.array([2**24 + 2**16 + 1], "int32"), np.zeros(1, ml_dtypes.bfloat16)
    for runner in (tb.interpret(function), tb.compile(function, target)):
        runner(x, y)
        assert y == x.astype("float32").astype(y.dtype)
    if target != "cpu":
        assert "bf16.s32" not in tb.compile(function, "cuda -arch=sm_90").source("ptx")


NUMBERS = "".join(f"%c{n} = arith.constant {n} : index\n" for n in (0, 1, 4))
MODULES = {
    "one buffer for two parameters": f"""
        func.func private @add(%X: memref<4xi32>, %Y: memref<4xi32>) {{
          {NUMBERS}
          scf.for %i = %c0 to %c4 step %c1 {{
            %x = memref.load %X[%i] : memref<4xi32>
            %y = memref.load %Y[%c1] : memref<4xi32>
            %s = arith.addi %x, %y : i32
            memref.store %s, %Y[%c1] : memref<4xi32>
          }}
          return
        }}
        func.func @main(%k: index, %A: memref<4xi32>) {{
          call @add(%A, %A) : (memref<4xi32>, memref<4xi32>) -> ()
          return
        }}""",
    "an empty view for a parameter": f"""
        !view = memref<?xi32, strided<[1], offset: 3>>
        func.func private @first(%X: !view, %Y: memref<4xi32>) {{
          {NUMBERS}
          %n = memref.dim %X, %c0 : !view
          %any = arith.cmpi sgt, %n, %c0 : index
          scf.if %any {{
            %x = memref.load %X[%c0] : !view
            memref.store %x, %Y[%c1] : memref<4xi32>
          }}
          return
        }}
        func.func @main(%k: index, %A: memref<4xi32>) {{
          %v = memref.subview %A[3][%k][1] : memref<4xi32> to !view
          call @first(%v, %A) : (!view, memref<4xi32>) -> ()
          return
        }}""",
    "a strided copy": """
        func.func @main(%k: index, %A: memref<4xi32>) {
          %x = memref.subview %A[0][2][2] : memref<4xi32> to memref<2xi32, strided<[2]>>
          %y = memref.subview %A[1][2][2] : memref<4xi32> to memref<2xi32, strided<[2], offset: 1>>
          memref.copy %x, %y : memref<2xi32, strided<[2]>> to memref<2xi32, strided<[2], offset: 1>>
          return
        }""",
    "a constant mask, read by affine.load": """
        memref.global "private" constant @mask : memref<4xi1> = dense<[false, true, false, true]>
        func.func @main(%k: index, %A: memref<4xi32>) {
          %mask = memref.get_global @mask : memref<4xi1>
          affine.for %i = 0 to 4 {
            %m = affine.load %mask[%i] : memref<4xi1>
            %x = arith.extui %m : i1 to i32
            affine.store %x, %A[%i] : memref<4xi32>
          }
          return
        }""",
}


@pytest.mark.parametrize(("name", "second"), [*zip(MODULES, [1122, 10, 1, 1])])
def test_upstream_ops(name, second):
    (_, expected), (_, got) = run_both(
        tb.parse(MODULES[name]), 0, 10 ** np.arange(4, dtype="int32")
    )
    assert got.tolist() == expected.tolist() and got[1] == second


def test_a_narrow_loop_from_linalg():
    module = tb.from_linalg("""
        func.func @main(%a: memref<1xi32>, %b: memref<1xi32>) {
          %from = arith.constant -100 : i8
          %to = arith.constant 100 : i8
          %one = arith.constant 1 : i8
          scf.for %i = %from to %to step %one : i8 {
            linalg.add ins(%a, %b : memref<1xi32>, memref<1xi32>) outs(%b : memref<1xi32>)
          }
          return
        }""")
    assert [b[0] for _, b in run_both(module, zeros(1) + 1, zeros(1))] == [200, 200]


@pytest.mark.parametrize(
    ("view", "kind", "expected"),
    [
        ("memref.transpose %A (i, j) -> (j, i) : !m to !t", "!t", [7, 7]),
        ("arith.select %c, %A, %C : !m", "!m", [7, 0]),
    ],
)
def test_a_stage_that_reads_through_a_view_waits_for_its_copy(view, kind, expected):
    module = tb.parse(f"""
        !m = memref<2x2xi32>
        !t = memref<2x2xi32, strided<[1, 2]>>
        func.func @main(%c: i1, %C: !m, %A: !m, %B: memref<2xi32>) {{
          {NUMBERS}
          %c2 = arith.constant 2 : index
          %v = arith.constant 7 : i32
          tir.for thread_binding "threadIdx.x" %i from %c0 extent %c2 step %c1 {{
            tir.block "w" attributes {{tir.device = #tir.virtual_device<name = "gpu">}} {{
              memref.store %v, %A[%i, %c0] : !m
            }}
          }}
          %t = {view}
          tir.for serial %i from %c0 extent %c2 step %c1 {{
            tir.block "r" attributes {{tir.device = #tir.virtual_device<name = "host">}} {{
              %x = memref.load %t[%c0, %i] : {kind}
              memref.store %x, %B[%i] : memref<2xi32>
            }}
          }}
          return
        }}""")
    kernel = tb.compile(module, devices={"host": "cpu", "gpu": "gpusim"})
    kernel(True, zeros((2, 2)), zeros((2, 2)), b := zeros(2))
    assert b.tolist() == expected
