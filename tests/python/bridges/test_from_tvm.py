"""Each kind of node that TVM's programs hold, beyond what its operator library makes."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T

tvm = pytest.importorskip("tvm")

from tvm import te, tirx, topi  # noqa: E402

from support.topi_operators import assert_agree, run_in_tvm  # noqa: E402

rng = np.random.default_rng(0)


def floats(*shape):
    return rng.uniform(-2, 2, shape).astype("float32")


def written(parameters, body):
    """A function of TVM's own script."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return tvm.script.from_source(
        f"@T.prim_func(s_tir=True)\ndef main({parameters}):\n{body}", {"T": tvm.script.tirx}
    )


def check(theirs, inputs, *outputs, wanted=None):
    """Returns the imported function, whose results are TVM's unless `wanted` gives them."""
    ours = tb.from_tvm(theirs)
    wanted = wanted or run_in_tvm(theirs, inputs, outputs)
    for run in (tb.compile(ours), tb.interpret(ours)):
        found = [array.copy() for array in outputs]
        run(*inputs, *found)
        assert_agree(found, wanted)
    assert tb.structural_equal(T.from_source(ours.script()), ours)
    return ours


def dense_relu(rows=10):
    a, b = te.placeholder((rows, 12), name="A"), te.placeholder((8, 12), name="B")
    return te.create_prim_func([a, b, topi.nn.relu(topi.nn.dense(a, b))])


def test_a_schedule_keeps_its_kinds_predicates_and_annotations():
    sch = tvm.s_tir.Schedule(dense_relu())
    block = sch.get_sblock("T_matmul_NT")
    i, j, k = sch.get_loops(block)
    outer, inner = sch.split(i, [None, 4])
    sch.reorder(outer, inner, k, j)
    sch.storage_align(block, 0, 0, 16, 1)
    sch.parallel(outer)
    sch.unroll(inner)
    sch.vectorize(j)
    sch.annotate(k, "hint", [1, "two"])
    a, b = floats(10, 12), floats(8, 12)
    text = check(sch.mod["main"], [a, b], floats(10, 8)).script()
    for part in ("T.parallel(3)", "T.unroll(4)", "T.vectorized(8)", "T.where(", "T.init()"):
        assert part in text
    assert '"hint": [1, "two"]' in text
    assert "align=[(0, 16, 1)]" in text
    assert tb.from_tvm(sch)["main"].script() == text


@pytest.mark.parametrize("rows", [10, te.var("n"), te.var("n", "int64")], ids=str)
def test_an_imported_function_can_be_scheduled(rows):
    sch = tb.Schedule(tb.from_tvm(dense_relu(rows)))
    i, j, k = sch.get_loops("T_matmul_NT")
    outer, _ = sch.split(i, [None, 4])
    sch.reorder(k, j)
    sch.reverse_compute_at("compute", outer)
    sch.vectorize(j)
    sch.parallel(outer)
    with pytest.raises(tb.ScheduleError):
        sch.parallel(k)
    a, b, c = floats(10, 12), floats(8, 12), floats(10, 8)
    tb.compile(sch)(a, b, c)
    assert_agree([c], [np.maximum(a @ b.T, 0)])


def test_a_long_function_computes_each_stage_in_order():
    x, a = te.placeholder((6, 6)), floats(6, 6)
    y, wanted = x, a
    for _ in range(12):
        y = topi.add(topi.transpose(y), topi.multiply(topi.max(y, axis=0), -0.5))
        wanted = wanted.T + wanted.max(axis=0) * np.float32(-0.5)
    sch = tb.Schedule(tb.from_tvm(te.create_prim_func([x, y])))
    sch.parallel(sch.get_loops("T_add_5")[0])
    kernel, found = tb.compile(sch), floats(6, 6)
    kernel(a, found)
    assert_agree([found], [wanted])


def test_a_module_keeps_its_names():
    named = dense_relu().with_attr("global_symbol", "dense")
    assert tb.from_tvm(named).name == "dense"
    assert set(tb.from_tvm(tvm.IRModule({"first": named, "second": dense_relu(3)}))) == {
        "first",
        "second",
    }


def test_sizes_strides_and_scalars_are_symbolic():
    theirs = written(
        "a: T.handle, shift: T.int32, scale: T.float32, b: T.handle",
        """
        n, s, e = T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (n, 3), "float32", strides=(s, 1), elem_offset=e)
        B = T.match_buffer(b, (n * 2 + shift,), "float32")
        for i in T.serial(shift, n * 2 + shift, step=2):
            B[i] = A[(i - shift) // 2, 2] * scale
        """,
    )
    a, wanted = floats(4, 7)[:, 2:5], np.zeros(9, "float32")
    wanted[1::2] = a[:, 2] * 0.5
    ours = check(theirs, [a, 1, 0.5], np.zeros(9, "float32"), wanted=[wanted])
    with pytest.raises((TypeError, ValueError), match="B"):
        tb.compile(ours)(a, 2, 0.5, wanted)


def test_windows_and_aliases_reach_the_right_elements():
    theirs = written(
        'A: T.Buffer((3, 4, 6), "float32"), B: T.Buffer((3, 4), "float32"), '
        'C: T.Buffer((12,), "uint32")',
        """
        Flat = T.decl_buffer((70,), "float32", data=A.data, elem_offset=2)
        Bits = T.decl_buffer((12, 6), "uint32", data=A.data)
        for i in range(3):
            with T.sblock("outer"):
                vi = T.axis.spatial(3, i)
                m, s = T.int32(), T.int32()
                W = T.match_buffer(A[vi, 0:4, 1:5], (m, 4), strides=(s, 1), offset_factor=1)
                for j in range(m):
                    with T.sblock("inner"):
                        vj = T.axis.opaque(4, j)
                        V = T.match_buffer(W[vj, 2:4], (2,), "float32", offset_factor=1)
                        B[vi, vj] = V[1] + Flat[vi * 20 + vj] + T.Cast("float32", s)
                        C[vi * 4 + vj] = Bits[vi * 4 + vj, 5]
        """,
    )
    a = floats(3, 4, 6)
    b = a[:, :, 4] + a.ravel()[2:62].reshape(3, 20)[:, :4] + 6
    wanted = [b, a[:, :, 5].ravel().view("uint32")]
    check(theirs, [a], floats(3, 4), np.zeros(12, "uint32"), wanted=wanted)


def test_a_binding_keeps_its_value_and_a_while_loop_runs():
    theirs = written(
        'A: T.Buffer((6,), "int32"), Steps: T.Buffer((6,), "int32")',
        """
        for i in range(6):
            at: T.let = 5 - i
            x = T.alloc_buffer((1,), "int32", scope="local")
            x[0] = A[at]
            first: T.let = x[0]
            Steps[at] = 0
            while x[0] != 1:
                if x[0] % 2 == 0:
                    x[0] = x[0] >> 1
                else:
                    x[0] = 3 * x[0] + 1
                Steps[at] = Steps[at] + first
        """,
    )
    check(theirs, [np.arange(3, 9, dtype="int32")], np.zeros(6, "int32"))


def test_vectors_load_compute_and_store():
    theirs = written(
        'A: T.Buffer((2, 16), "float32"), I: T.Buffer((4,), "int32"), '
        'B: T.Buffer((2, 8), "float32"), C: T.Buffer((4,), "int32")',
        """
        Wide = T.decl_buffer((8,), "float32x4", data=A.data)
        for i in range(2):
            B[i, T.ramp(0, 1, 4)] = A[i, T.ramp(1, 3, 4)] * T.broadcast(A[i, 0], 4) + Wide[i + 3]
            B[i, T.ramp(4, 1, 4)] = T.Shuffle([T.exp(A[i, I[T.ramp(0, 1, 4)]])], [3, 0, 1, 1])
        v: T.let = I[T.ramp(0, 1, 4)]
        C[T.ramp(3, -1, 4)] = T.Select(v > T.broadcast(4, 4), T.ramp(I[0], 2, 4), v // 2)
        """,
    )
    a, at = floats(2, 16), np.int32([7, 0, 15, 3])
    left = a[:, 1:13:3] * a[:, :1] + a.reshape(8, 4)[3:5]
    wanted = [np.hstack([left, np.exp(a[:, at[[3, 0, 1, 1]]])]), np.int32([1, 11, 0, 7])]
    check(theirs, [a, at], floats(2, 8), np.zeros(4, "int32"), wanted=wanted)


def computed(formula, *arrays):
    """Checks `formula(i, *tensors)` for each index of the first array."""
    tensors = [te.placeholder(each.shape, each.dtype.name) for each in arrays]
    result = te.compute(arrays[0].shape, lambda i: formula(i, *tensors))
    theirs = te.create_prim_func([*tensors, result])
    return check(theirs, arrays, np.zeros(arrays[0].shape, str(result.dtype)))


def test_division_rounds_as_each_node_says():
    def formula(i, a):
        place = tirx.truncdiv(i - 6, 4) + tirx.truncmod(i - 6, 4) + (i - 6) // 4 + (i - 6) % 4 + 6
        return a[place] + tirx.truncdiv(i - 6, -4) * 10 + tirx.truncmod(i - 6, 5) * 100

    computed(formula, np.arange(13, dtype="int32") * 1000)


def test_data_wraps_in_its_own_width_even_in_a_subscript():
    a = rng.integers(0, 2**31, 8, "int32")
    computed(lambda i, a: a[(a[i] * 1103515245 + 12345) % 7], a)
    computed(lambda i, a: a[(a[i] + a[i]).astype("int32") // 32], a.astype("uint8"))


def test_shifts_and_narrowing_casts_of_scalars_wrap():
    theirs = written(
        'wide: T.int64, bits: T.int32, A: T.Buffer((3, 8), "int32")',
        """
        for i in range(8):
            A[0, i] = T.Select(T.Cast("int32", wide) < i, 1, 2)
            top: T.let = bits << (24 + i)
            A[1, i] = T.Select(top + 1 < 0, 1, 2)
            A[2, ((i << 29) >> 29) + 4] = i
        """,
    )
    i = np.arange(8, dtype="int32")
    wanted = np.int32([2 - (i > 3), 2 - (np.int32(22) << 24 + i < 0), np.roll(i, 4)])
    check(theirs, [2**32 + 3, 22], np.zeros((3, 8), "int32"), wanted=[wanted])


def test_unsigned_sizes_and_loops_are_indices():
    theirs = written(
        "n: T.uint32, a: T.handle",
        """
        A = T.match_buffer(a, (n,), "uint32")
        for i in range(n):
            with T.sblock("A"):
                A[i] = i
        """,
    )
    wanted = np.arange(5, dtype="uint32")
    sch = tb.Schedule(check(theirs, [5], wanted * 0, wanted=[wanted]))
    sch.parallel(sch.get_loops("A")[0])


def test_ldexp_reaches_across_the_whole_range():
    a, by = np.array([1e-300, 1e300, 0, 1, 1]), np.int32([1500, -1500, 9000, -1074, 1024])
    x, y = te.placeholder((5,), "float64"), te.placeholder((5,), "int32")
    scaled, found = te.compute((5,), lambda i: tirx.ldexp(x[i], y[i])), np.zeros(5)
    tb.compile(tb.from_tvm(te.create_prim_func([x, y, scaled])))(a, by, found)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(found, np.ldexp(a, by))


def test_a_let_and_a_long_sum_with_shared_terms():
    def doubled(i, a):
        v = tirx.Var("v", "float32")
        return tirx.Let(v, a[i], v * v + tirx.Let(v, v + 1.0, v) + v)

    x, y = te.placeholder((4,)), floats(4)
    ours = tb.from_tvm(te.create_prim_func([x, te.compute((4,), lambda i: doubled(i, x))]))
    found = floats(4)
    tb.compile(ours)(y, found)
    assert_agree([found], [y * y + (y + 1) + y])

    a = tirx.decl_buffer((1,), "int64")
    total = a[0]
    for _ in range(12):
        total = total + total
    for _ in range(1200):
        total = total + a[0]
    found = np.ones(1, "int64")
    tb.compile(tb.from_tvm(tirx.PrimFunc([a], tirx.BufferStore(a, total, [0]))))(found)
    assert found[0] == 2**12 + 1200


@pytest.mark.parametrize("name", ["exp2", "exp10", "log1p", "nearbyint", "hypot", "copysign"])
def test_math_that_no_operator_uses(name):
    function, a = getattr(tirx, name), np.abs(floats(8))
    binary = name in ("hypot", "copysign")
    computed(lambda i, a: function(a[i], 1.0 - a[7 - i]) if binary else function(a[i]), a)


def test_math_on_the_bits_of_a_float():
    a = np.float32([0, -0.0, 1, -1, 1, np.inf, 3, np.nan])
    b = np.float32([1, -1, 2, 2, 1, 0, -np.inf, 1])
    x, y = te.placeholder((8,)), te.placeholder((8,))
    near = te.compute((8,), lambda i: tirx.nextafter(x[i], y[i]))
    scaled = te.compute((8,), lambda i: tirx.ldexp(x[i], i - 3))
    found = [floats(8), floats(8)]
    tb.compile(tb.from_tvm(te.create_prim_func([x, y, near, scaled])))(a, b, *found)
    np.testing.assert_array_equal(found, [np.nextafter(a, b), np.ldexp(a, np.arange(8) - 3)])


def test_an_assertion_stops_the_kernel():
    theirs = written(
        'n: T.int32, A: T.Buffer((4,), "int32")',
        """
        assert n < 4, "n is too large"
        A[n] = 1
        """,
    )
    ours = check(theirs, [2], np.zeros(4, "int32"), wanted=[np.int32([0, 0, 1, 0])])
    with pytest.raises(RuntimeError, match="n is too large"):
        tb.compile(ours)(4, np.zeros(4, "int32"))
    with pytest.raises(tb.SimulationError, match="n is too large"):
        tb.interpret(ours)(4, np.zeros(4, "int32"))


def test_launched_threads_share_memory():
    theirs = written(
        'A: T.Buffer((2, 8), "float32"), B: T.Buffer((2, 8), "float32")',
        """
        b = T.launch_thread("blockIdx.x", 2)
        S = T.alloc_buffer((8,), "float32", scope="shared")
        with T.launch_thread("threadIdx.x", 8) as t:
            S[t] = A[b, t]
        T.tvm_storage_sync("shared")
        with T.attr(0, "pragma_unroll_explicit", 1):
            for u in T.thread_binding(8, thread="threadIdx.x"):
                B[b, u] = S[7 - u]
        """,
    )
    a, b, ours = floats(2, 8), floats(2, 8), tb.from_tvm(theirs)
    tb.compile(ours, target="gpusim")(a, b)
    np.testing.assert_array_equal(b, a[:, ::-1])
    assert "pragma_unroll_explicit" in ours.script()


REFUSALS = [
    ('T.evaluate(T.call_packed("mystery", A[1]))', "external function `mystery`"),
    ('with T.attr(0, "magic", 1):\n    A[0] = 1.0', "attribute statement `magic`"),
    ('B = T.alloc_buffer((4,), "float4_e2m1fn")', "type float4_e2m1fn"),
    ('B = T.decl_buffer((16,), "int8", data=A.data)', "reads the float32 of `A` as int8"),
    ('for i in T.thread_binding(4, thread="warpIdx"):\n    A[i] = 1.0', "thread tag 'warpIdx'"),
    ('with T.sblock("b"):\n    A[0] = T.Cast("float32", T.vscale())', "in block `b`.*`vscale`"),
]


@pytest.mark.parametrize(("body", "cause"), REFUSALS)
def test_what_has_no_counterpart_is_refused_by_name(body, cause):
    with pytest.raises(tb.ScriptError, match=f"^cannot import `main`.*{cause}") as caught:
        tb.from_tvm(written('A: T.Buffer((4,), "float32")', body))
    assert len(str(caught.value)) < 200
    assert ".py" not in str(caught.value)


def test_other_arguments_are_refused():
    with pytest.raises(tb.ScriptError, match="parameter `p`"):
        tb.from_tvm(written("p: T.handle", "T.evaluate(0)"))
    with pytest.raises(TypeError, match=r"got builtins\.str"):
        tb.from_tvm("main")


def test_tvm_is_optional():
    program = """
        import sys, tirbridge as tb
        tb.from_tvm
        assert "tvm" not in sys.modules
        sys.modules["tvm"] = None
        try:
            tb.from_tvm(None)
        except tb.Error as error:
            print(error)
    """
    output = subprocess.check_output([sys.executable, "-c", textwrap.dedent(program)], text=True)
    assert "pip install 'tirbridge[tvm]'" in output
