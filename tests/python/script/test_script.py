"""What the script accepts, checked by running it."""

import math

import numpy as np
import pytest

import tirbridge as tb
from support.running import assert_round_trips, check, run_both, script
from tirbridge import script as T
from tirbridge.ir.locations import find_place
from tirbridge.ir.structure import collect

VECTORS = 'A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")'
A = np.array([3, -1, 4, -1, 5, -9, 2, 6], "float32")


def integers(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(dtype)


def test_matmul():
    @T.prim_func
    def matmul(A: T.Buffer((3, 5), "float32"), B: T.Buffer((5, 4)), C: T.Buffer[(3, 4), "float32"]):
        """A docstring."""
        for i, j, k in T.grid(3, 4, 5):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] += A[vi, vk] * B[vk, vj]

    a, b = integers(3, 5), integers(5, 4)
    check(matmul, a, b, gives=a @ b)


def test_a_function_as_tvm_prints_it():
    @T.prim_func(s_tir=True, private=True)
    def rows(var_x: T.handle, W: T.Buffer((T.int64(6),), "float32"), var_y: T.handle) -> None:
        T.func_attr({"global_symbol": "main", "tir.noalias": T.bool(True)})
        n = T.int64()
        X = T.match_buffer(var_x, (n, T.int64(6)), offset_factor=1)
        Y = T.match_buffer(var_y, (n,))
        with T.sblock("root"):
            T.reads()
            T.writes()
            S = T.sblock_alloc_buffer((n,), scope="local")
            for i, k0, k1 in T.grid(n, T.int64(2), T.int64(4)):
                with T.sblock("sum"):
                    v = T.axis.spatial(n, i)
                    r = T.axis.reduce(T.int64(6), k0 * T.int64(4) + k1)
                    T.where(k0 * T.int64(4) + k1 < T.int64(6))
                    T.reads(X[v, 0 : T.int64(6)], W[r])
                    T.writes(S[v])
                    T.sblock_attr({"stage": T.int32(2)})
                    with T.init():
                        S[v] = T.float32(0.0)
                    term: T.let[T.float32] = X[v, r] * W[r]
                    S[v] = S[v] + term
            for i in T.serial(T.int64(0), n):
                Y[i] = S[i]

    x, w = integers(5, 6), integers(6)
    check(rows, x, w, gives=x @ w)
    # Its typed constants must not hide the index arithmetic from the analysis.
    assert not collect(rows.operation, "arith.index_cast")
    assert [op.block_name.value for op in collect(rows.operation, "tir.block")] == ["sum"]


def test_a_function_as_old_tvm_prints_it():
    function = script(
        'a: T.handle, B: T.Buffer[8, "float32"]',
        """
        A = T.match_buffer(a, [8], dtype="float32", strides=[1], elem_offset=0, align=128)
        for i in T.serial(0, 8):
            bits = T.shift_right(T.reinterpret(A[i], dtype="uint32"), 31, dtype="uint32")
            square = T.pow(A[i], 2, dtype="float32")
            B[i] = T.if_then_else(T.likely(bits == 0, dtype="bool"), square, 0, dtype="float32")
        """,
    )
    check(function, A, gives=A.clip(0) ** 2)


@pytest.mark.parametrize(
    "arguments",
    ["8", "2, 7", "1, 8, 3", "7, -1, -1", "7, 0, -3", "6, 1, -2", "5, 2", "2, 5, -1", "0"],
)
def test_ranges_count_as_in_python(arguments):
    function = script(VECTORS, f"for i in range({arguments}):\n    B[0] = B[0] * 8 + i + 1")
    expected = np.zeros(8, "float32")
    for i in range(*map(int, arguments.split(","))):
        expected[0] = expected[0] * 8 + i + 1
    check(function, A, gives=expected)


def test_a_backward_loop_over_a_symbolic_size_with_a_block():
    function = script(
        'A: T.Buffer(("n",), "float32"), B: T.Buffer(("n",), "float32")',
        """
        B[n - 1] = A[n - 1]
        for i in range(n - 2, -1, -1):
            with T.block("scan"):
                v = T.axis.remap("S", [i])
                B[v] = B[v + 1] + A[v]
        """,
    )
    check(function, A, gives=A[::-1].cumsum()[::-1])


@pytest.mark.parametrize(
    "heading",
    [
        "for i in T.serial(0, 8, annotations={'stage': [1, 2.5, 'x']}):",
        "for i in T.parallel(8):",
        "for i in T.vectorized(0, 8):",
        "for i in T.unroll(8, step=1):",
        "for i in T.grid(8):",
        "for i in T.grid((0, 8)):",
        "for i in T.serial(8, dtype='int16'):",
    ],
)
def test_loop_kinds(heading):
    check(script(VECTORS, f"{heading}\n    B[i] = A[i] + i"), A, gives=A + np.arange(8, dtype="f"))


@pytest.mark.parametrize(
    "heading",
    [
        "for i in T.thread_binding(8, 'threadIdx.x'):",
        "for i in T.thread_binding(0, 8, thread='blockIdx.y', annotations={'a': True}):",
        "with T.launch_thread('vthread', 8) as i:",
        "i = T.launch_thread('threadIdx.z', 8)\nif True:",
        "i = T.env_thread('blockIdx.x')\nT.launch_thread(i, 8)\nif True:",
        "i = T.env_thread('blockIdx.x')\nwith T.launch_thread(i, 8):",
    ],
)
def test_thread_loops_are_interpreted_but_not_compiled_for_a_cpu(heading):
    function, b = script(VECTORS, f"{heading}\n    B[i] = A[i] + i"), A * 0
    assert_round_trips(function)
    tb.interpret(function)(A, b)
    np.testing.assert_array_equal(b, A + np.arange(8))
    with pytest.raises(tb.CompileError, match="which a CPU does not have"):
        tb.compile(function)


def test_bounds_that_load():
    function = script(
        'P: T.Buffer(("m + 1",), "int32"), V: T.Buffer(("k",)), Y: T.Buffer(("m",))',
        """
        for i in range(m):
            for j in range(P[i], P[i + 1]):
                with T.block("row"):
                    r, c = T.axis.remap("SR", [i, j])
                    with T.init():
                        Y[r] = 100
                    Y[r] += V[c]
        """,
    )
    expected = np.array([100 + A[:3].sum(), 100, 100 + A[3:].sum()], "float32")
    check(function, np.array([0, 3, 3, 8], "int32"), A, gives=expected)


def test_sizes_come_from_scalars_shapes_and_outer_variables():
    size = T.int32()

    @T.prim_func
    def scaled(a: T.handle, n: T.int32, by: T.float64, B: T.Buffer((size, "2 * n"), "float64")):
        A = T.match_buffer(a, (n + 1, size), "float64")
        last = n - 1
        for i, j in T.grid(A.shape[1], 2 * n):
            B[i, j] = A[last - j // 2, i] * by + n + size

    a = integers(4, 2, dtype="float64")
    check(scaled, a, 3, 0.1, gives=a[2::-1].repeat(2, 0).T.copy() * 0.1 + 5, rtol=1e-15)


def test_zero_dimensional_buffers():
    function = script(
        'A: T.Buffer(8, "float32"), B: T.Buffer((), "float32")',
        """
        S = T.alloc_buffer((), "float32")
        for i in range(8):
            with T.block("max"):
                k = T.axis.R(8, i)
                with T.init():
                    S[()] = T.min_value("float32")
                S[()] = T.max(S[()], A[k])
        B[()] = S[()]
        """,
    )
    check(function, A, gives=np.array(6, "float32"))


def test_the_header_and_the_init_take_effect_first_wherever_they_stand():
    function = script(
        'A: T.Buffer((8,), "float32"), B: T.Buffer((3,), "float32")',
        """
        for i, k in T.grid(3, 3):
            with T.block("sum"):
                S = T.alloc_buffer((1,))
                flat = i * 3 + k
                v, r = T.axis.S(3, i), T.axis.reduce((0, 3), k)
                term = A[v * 3 + r]
                before = B[v]
                T.where(flat < 8)
                with T.init():
                    B[v] = 1
                S[0] = term
                B[v] = before + S[0]
        """,
    )
    check(function, A, gives=np.array([7, -4, 9], "float32"))


@pytest.mark.parametrize(
    "text",
    [
        "T.if_then_else(i + 1 < 8, A[i + 1], 0)",
        "A[i + 1] if i < 7 else 0.0",
        "T.if_then_else(i < 7 and A[i + 1] != 100, T.if_then_else(i < 7, A[i + 1], 1), 0)",
        "0 if i >= 7 or A[i + 1] == 100 else A[i + 1]",
        "A[i + 1] if 0 <= i < 7 > A[i + 1] else 0",
        "T.Select(i not in (7, 9), A[T.min(i + 1, 7)], 0)",
    ],
)
def test_a_guarded_load_is_not_made(text):
    function = script(VECTORS, f"for i in range(8):\n    B[i] = {text}")
    check(function, A, gives=np.append(A[1:], np.float32(0)))


def test_branches():
    function = script(
        VECTORS,
        """
        for i in range(8):
            if A[i] < 0:
                B[i] = -1
            elif not i % 2:
                B[i] = 2
            else:
                pass
        """,
    )
    check(function, A, gives=np.array([2, -1, 2, -1, 2, -1, 2, 0], "float32"))


def test_a_name_that_every_branch_sets_lives_on():
    function = script(
        VECTORS,
        """
        for i in range(8):
            if A[i] < 0:
                sign, size = -1, -A[i]
                B[i] = 100
            elif A[i] > 4:
                sign, size = 2, 0.5
            else:
                sign, size = 1, A[i]
            B[i] += sign * 10 + size
        """,
    )
    check(function, A, gives=np.where(A < 0, 90 - A, np.where(A > 4, 20.5, 10 + A)))


def test_a_local_that_a_nested_statement_assigns_is_a_variable():
    function = script(
        'A: T.Buffer((3, 5), "float64"), B: T.Buffer((3,), "float64")',
        """
        for i in range(3):
            total = 0
            count = 0
            for j in range(5):
                x = A[i, j]
                if x < 0:
                    x = 0
                    count += 1
                total = total + x
            B[i] = total + count
        """,
    )
    a = integers(3, 5, dtype="float64") / 3
    check(function, a, gives=a.clip(0).sum(1) + (a < 0).sum(1), rtol=1e-15)


@pytest.mark.parametrize("loop", ["range", "T.parallel", "T.vectorized", "T.unroll"])
def test_while_in_any_loop(loop):
    function = script(
        'N: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")',
        f"""
        for i in {loop}(8):
            x, steps = N[i], 0
            while 1 < x + 0 < 10**6 and steps < 100:
                x = 3 * x + 1 if x % 2 else x // 2
                steps += 1
            B[i] = steps
        """,
    )
    n = np.array([1, 2, 3, 6, 7, 27, -5, 9], "int32")
    check(function, n, gives=np.array([0, 1, 7, 8, 16, 100, 0, 19], "int32"))


def test_while_reads_its_condition_again_and_lazily():
    function = script(
        'A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")',
        """
        i = 0
        while i < 8:
            j = i
            while j > 0 and B[j - 1] > A[i]:
                B[j] = B[j - 1]
                j -= 1
            B[j] = A[i]
            i += 1
        """,
    )
    check(function, A, gives=np.sort(A))


def test_locals_keep_their_values_across_stores():
    function = script(
        VECTORS,
        """
        first = A[0]
        pair = (A[1], A[2] + 1)
        whole: T.int32 = A[4] / 2
        A[0] = A[1] = A[2] = 0
        A[3], A[4] = A[4], A[3]
        B[0], (B[1], B[2]), B[3] = first, pair, whole
        B[4], B[5] = A[3], A[4]
        """,
    )
    check(function, A, gives=np.array([3, -1, 5, 2, 5, -1, 0, 0], "float32"))


def test_argmax():
    function = script(
        'A: T.Buffer((4, 7), "float32"), I: T.Buffer((4,), "int32")',
        """
        V = T.alloc_buffer((4,), "float32")
        for i, k in T.grid(4, 7):
            with T.block("argmax"):
                v, r = T.axis.remap("SR", [i, k])
                with T.init():
                    I[v], V[v] = -1, -T.infinity("float32")
                index: T.int32 = T.Select(V[v] >= A[v, r], I[v], r)
                value: T.float32 = T.Select(V[v] >= A[v, r], V[v], A[v, r])
                I[v] = index
                V[v] = value
        """,
    )
    a = integers(4, 7)
    check(function, a, gives=a.argmax(1).astype("int32"))


def test_a_window_on_a_buffer():
    function = script(
        'A: T.Buffer((2, 8), "float32"), B: T.Buffer((8,), "float32")',
        """
        for i in range(2):
            with T.block("tile"):
                v = T.axis.spatial(2, i)
                source = T.match_buffer(A[1, v * 4 : v * 4 + 4], (4,), offset_factor=1)
                target = T.match_buffer(B[4 - v * 4 : 8 - v * 4], (4,), "float32")
                for j in range(4):
                    target[j] = source[j]
        """,
    )
    check(function, np.stack([A * 0, A]), gives=np.roll(A, 4))


def make_elementwise(shape, dtype, activate, bias=None):
    scale = np.float32(2)

    @T.prim_func
    def elementwise(A: T.Buffer(shape, dtype), B: T.Buffer(shape, dtype)):
        assert len(shape) > 0
        for index in T.grid(*shape):
            with T.block(f"rank{len(shape)}"):
                axes = index
                x = A[axes] * scale + int(math.sqrt(16))
                if bias is not None:
                    x += T.cast(bias, A.dtype)
                B[axes] = activate(x)

    return elementwise


def test_factories_and_python_functions():
    a = integers(2, 3, 4, dtype="float64")
    relu = make_elementwise(a.shape, np.float64, lambda x: T.max(x, 0))
    check(relu, a, gives=(2 * a + 4).clip(0))
    square = make_elementwise((8,), "float32", lambda x: 1 - x * x, bias=np.int64(3))
    check(square, A, gives=1 - (2 * A + 7) ** 2)
    assert not collect(square.operation, "scf.if", "tir.alloc")


def test_if_then_else_is_lazy_inside_a_python_function():
    def padded(buffer, at):
        return T.if_then_else((at >= 0) & (at < buffer.shape[0]), buffer[at], 0)

    @T.prim_func
    def blur(A: T.Buffer((8,), "float32"), B: T.Buffer((8,), "float32")):
        for i in range(8):
            B[i] = padded(A, i - 1) + padded(A, i + 1)

    check(blur, A, gives=np.convolve(A, np.array([1, 0, 1], "float32"), "same"))


def test_a_class_of_functions_is_a_module():
    step = 2

    @T.ir_module
    class Pair:
        @T.prim_func
        def up(A: T.Buffer((8,), "float32")):
            for i in range(8):
                A[i] += step

        @T.prim_func
        def down(A: T.Buffer((8,), "float32")):
            for i in range(8):
                A[i] -= step

    assert list(Pair) == ["up", "down"]
    assert_round_trips(Pair)
    for runner in (tb.interpret(Pair), tb.compile(Pair)):
        a = A.copy()
        runner["up"](a), runner["up"](a), runner["down"](a)
        np.testing.assert_array_equal(a, A + 2)


CLEAN = """\
from tvm.script import tirx as Tx
N = 2 * 4

@Tx.prim_func
def double(A: Tx.Buffer((N,), "float32"), B: Tx.Buffer((N,), "float32")):
    # Größe
    for i in range(N):
        B[i] = A[i] * factor
"""


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("    ", "\t"),
        "\n\n" + "".join("      " + line for line in CLEAN.splitlines(True)),
        CLEAN.rstrip(),
    ],
)
def test_untidy_text_reads_as_clean_text(text):
    function = T.from_source(text, {"factor": 2})
    assert tb.structural_equal(function, T.from_source(CLEAN, {"factor": 2}))
    check(function, A, gives=A * 2)


def test_a_long_sum():
    function = script(VECTORS, "B[0] = " + " + ".join(f"A[{i % 8}]" for i in range(800)))
    assert_round_trips(function)
    assert [b[0] for _, b in run_both(function, A, A * 0)] == [A.sum() * 100] * 2


def test_accesses_know_their_columns():
    function = script(VECTORS, "é = 1; B[0] = é + A[1]")
    accesses = collect(function.operation, "memref.load", "memref.store")
    assert [find_place(op.location)[1:] for op in accesses] == [(3, 23), (3, 12)]
