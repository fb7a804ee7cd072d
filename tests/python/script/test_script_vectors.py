"""Vector values, intrinsic calls and tensorized blocks: the script, its text, the interpreter."""

import runpy
import textwrap

import ml_dtypes
import numpy as np
import pytest

import tirbridge as tb
from tirbridge import script as T

RANDOM = np.random.default_rng(6)
both_ways = pytest.mark.parametrize("runner", [tb.interpret, tb.compile])


def read(body, **buffers):
    """A function with these `(shape, dtype)` parameters. Its text must read back equal."""
    parameters = ", ".join(f"{name}: T.Buffer{kind!r}" for name, kind in buffers.items())
    text = f"def main({parameters}):\n{textwrap.indent(textwrap.dedent(body), '    ')}"
    function = T.from_source(text)
    again = T.from_source(function.script())
    assert tb.structural_equal(again, function), function.script()
    return again


def run(body, runner=tb.interpret, **arrays):
    kinds = {name: (array.shape, str(array.dtype)) for name, array in arrays.items()}
    runner(read(body, **kinds))(*arrays.values())


def integers(shape, dtype):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min, limits.max, shape, dtype, endpoint=True)


U, S = integers(16, "uint8") | 128, integers(16, "int8")
F = RANDOM.standard_normal(16).astype("float32")
M = np.arange(64, dtype="int32").reshape(8, 8)
P = np.array([7, 0, 3, 3], "int32")


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("U[:] + 200", U + np.uint8(200)),
        ("3 * U[0:16] >> 1", U * np.uint8(3) >> 1),
        ("S[:] >> 1", S >> 1),
        ("U[:] * S[:]", U.astype("int16") * S),
        ("U[:] // 7 + U[:] % U[0]", U // 7 + U % U[0]),
        ("T.max(5, U[:])", U),
        ("T.min(S[:], S[2])", np.minimum(S, S[2])),
        ("~S[:] ^ -S[:]", ~S ^ -S),
        ("abs(S[:])", abs(S)),
        ("T.popcount(U[:])", np.bitwise_count(U)),
        ("U[:] > 100", U > 100),
        ("S[:] < 300", S.astype("int32") < 300),
        ("S[:] > 0 and not F[:] < 0", (S > 0) & ~(F < 0)),
        ("T.Select(S[:] > 0, 1, -1)", np.where(S > 0, 1, -1).astype("int32")),
        ("T.Select(S[:] > 0, F[:], 0.5)", np.where(S > 0, F, np.float32(0.5))),
        ("F[:] if U[0] < 9 else 2", np.full(16, 2, "float32")),
        ("S[:] * 0.5", S * np.float32(0.5)),
        ("T.sqrt(T.abs(F[:])) / 3", np.sqrt(abs(F)) / np.float32(3)),
        ("T.Cast('int16x16', U[:])", U.astype("int16")),
        ("F[:].astype('float16')", F.astype("float16")),
        ("T.int8(F[:] * 1000)", (F * 1000).clip(-128, 127).astype("int8")),
        ("T.uint8x4(255)", np.full(4, 255, "uint8")),
        ("T.broadcast(U[1], 4) > 127", np.ones(4, "bool")),
        ("T.ramp(3, 2, 4)", np.array([3, 5, 7, 9], "int32")),
        ("T.vector(U[3], 200, U[0])", np.array([U[3], 200, U[0]], "uint8")),
        ("T.reinterpret('int32x4', U[:])", U.view("int32")),
        ("T.reinterpret(F[0:4], dtype='uint32x4')", F[:4].view("uint32")),
        ("T.reinterpret('uint8x4', F[1])", F[1:2].view("uint8")),
        ("T.broadcast(T.reinterpret('int32', S[4:8]), 2)", S[4:8].view("int32").repeat(2)),
        ("T.Shuffle([S[0:2], S[4:8], S[9]], [6, 0, 3])", S[[9, 0, 5]]),
        ("T.vectorcombine(T.vectorhigh(U[:]), T.vectorlow('uint8x8', U[:]))", np.roll(U, 8)),
        ("T.Shuffle([S[:]], range(1, 16, 2))", S[1::2]),
        ("T.vector(F[:][3], F[:][P[0]])", F[[3, 7]]),
        ("U.vload([0], 'uint8x16')[::-1]", U[::-1]),
        ("M.vload([1, 4], 'int32x16')", M.ravel()[12:28]),
        ("M[2, T.ramp(0, 1, 4) + P[2]]", M[2, 3:7]),
        ("M[2, P[2] * 2 : (P[2] + 1) * 2]", M[2, 6:8]),
        ("M[1:5, 2]", M[1:5, 2]),
        ("M[1, T.ramp(1, 2, 4)]", M[1, 1::2]),
        ("F[P[0:4]]", F[P]),
    ],
)
@both_ways
def test_expressions_work_lane_by_lane(expression, expected, runner):
    out = np.zeros(len(expected), expected.dtype)
    check = f"assert value.dtype == '{out.dtype}x{len(out)}'"
    run(f"value = {expression}\n{check}\nOut[:] = value", runner, U=U, S=S, F=F, M=M, P=P, Out=out)
    np.testing.assert_array_equal(out, expected)


@both_ways
def test_stores_variables_and_branches(runner):
    out = np.zeros((3, 8), "int32")
    body = """
        total = T.int32x8(0)
        for i in range(8):
            if i % 2:
                row = M[i, :]
            else:
                row = 1
            total += row
        Out.vstore([0, 0], total)
        Out[1, T.ramp(0, 1, 8)] = 5
        Out[1, 2:6] += M[0, 0:4]
        Out[2, :] = M[0, :]
        Out[2, 0:4], Out[2, 4:8] = Out[2, 4:8], Out[2, 0:4]
        Out[2, 1:8:2] = Out[2, 0:4]
    """
    run(body, runner, M=M, Out=out)
    rows = [M[1::2].sum(0) + 4, [5, 5, 5, 6, 7, 8, 5, 5], [4, 4, 6, 5, 0, 6, 2, 7]]
    np.testing.assert_array_equal(out, rows)


@both_ways
def test_a_window_has_rows_of_its_own(runner):
    out, expected = np.zeros((8, 8), "int32"), np.zeros((8, 8), "int32")
    body = """
        for i in range(2):
            A = T.match_buffer(M[i * 4 : i * 4 + 4, 1:3], (4, 2))
            B = T.match_buffer(Out[i * 2 : i * 2 + 2, 4:8], (2, 4))
            column = T.match_buffer(Out[0:8, i], (8,))
            B.vstore([0, 0], A.vload([0, 0], "int32x8"))
            column[1:5] = A.vload([0, i], "int32x4")
    """
    run(body, runner, M=M, Out=out)
    expected[:4, 4:] = M[:, 1:3].reshape(4, 4)
    expected[1:5, 0], expected[1:5, 1] = M[:4, 1:3].ravel()[:4], M[4:, 1:3].ravel()[1:5]
    np.testing.assert_array_equal(out, expected)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("A[0:4] = A[0:4] + A[0:8]", "4 lanes meets one of 8"),
        ("A[0:4] = A[0:8]", "expected 4 lanes, but got a value of type int32x8"),
        ("A[0] = A[0:4]", "expected a scalar"),
        ("A[0:4] = T.Cast('int8x8', A[0:4])", "expected 8 lanes"),
        ("if A[0:4] > 0:\n    A[0] = 1", "expected a scalar"),
        ("for i in range(A[0:4]):\n    A[i] = 1", "expected an integer"),
        ("x = 1 if A[0:4] > 0 else 2", "T.Select"),
        ("x = T.int8x2048(0)", "from 1 to 1024 lanes"),
        ("x = T.broadcast(1, 10**12)", "from 1 to 1024 lanes"),
        ("x = T.ramp(0, 1, 0)", "from 1 to 1024 lanes"),
        ("x = A[0 : A[0]]", "constant length"),
        ("x = A[0:4][4]", "lane from 0 to 3"),
        ("x = T.Shuffle([A[0:4]], [0, 4])", "lane from 0 to 3"),
        ("x = A.vload([0], 'int8x4')", "holds int32, not int8"),
        ("x = A.vload([0], 'int32x16')", "only 8 elements"),
        ("x = A.vload([0, 0], 'int32x4')", "has rank 1"),
        ("x = T.reinterpret('int8x4', A[0:4])", "widths differ"),
        ("x = T.vectorlow(A[0:3])", "no halves"),
        ("x = T.call_llvm_pure_intrin('int32', 'abs', A[0])", 'starts with "llvm."'),
        ("x = T.intrinsic('float32x4', 'warp.mma', A[0:4])", "warp.mma takes"),
        ("T.tensorized('x', 1, 2, [])", "two functions"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises(tb.ScriptError, match=message):
        read(body, A=((8,), "int32"))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(2):\n    A[0, 0:4] = A[1, i : i + 4]", r"read of A\[1, 4\] .* when i=1"),
        ("A.vstore([0, 1], T.int32x8(1))", r"write to A\[2, 0\] is out of bounds"),
        ("A[0, 0] = A[0, :][A[0, 0] + 4]", "lane 4 is out of bounds"),
        ("S = T.alloc_buffer((4,), 'int32')\nS[0:3] = 1\nA[0, :] = S[:]", r"scratch: S\[3\]"),
        ("A[0, :] = T.intrinsic('int32x4', 'llvm.abs', A[0, :], False)", "no model of 'llvm.abs'"),
        (
            "A[0, :] = T.intrinsic('int32x4', 'llvm.x86.avx2.pmadd.wd', A[0, :])",
            "2 operands of 256",
        ),
    ],
)
def test_the_interpreter_checks_every_lane(body, message):
    array = np.zeros((2, 4), "int32")
    with pytest.raises(tb.SimulationError, match=message):
        run(body, A=array)
    assert not array.any()


def call(name, out, *operands):
    arrays = {f"X{at}": operand for at, operand in enumerate(operands)}
    values = ", ".join(f"{key}[:]" for key in arrays)
    run(
        f"Out[:] = T.call_llvm_intrin('{out.dtype}x{len(out)}', '{name}', {values})",
        **arrays,
        Out=out,
    )
    return out.tolist()


def sums_of(group, a, b):
    products = [x * y for x, y in zip(a.tolist(), b.tolist())]
    return [sum(products[at : at + group]) for at in range(0, len(products), group)]


def wrapped(numbers):
    return [(number + 2**31) % 2**32 - 2**31 for number in numbers]


@pytest.mark.parametrize(
    ("name", "lanes", "left", "right"),
    [
        *((f"llvm.x86.avx512.vpdpbusd.{32 * n}", n, "uint8", "int8") for n in (4, 8, 16)),
        ("llvm.aarch64.neon.sdot", 4, "int8", "int8"),
        ("llvm.aarch64.neon.sdot.v2i32.v8i8", 2, "int8", "int8"),
        ("llvm.aarch64.neon.udot.v4i32.v16i8", 4, "uint8", "uint8"),
    ],
)
def test_dot_products_of_bytes(name, lanes, left, right):
    a, b, c = integers(4 * lanes, left), integers(4 * lanes, right), integers(lanes, "int32")
    a[:4], b[:4], c[0] = 127, 127, 2**31 - 1
    expected = wrapped(x + y for x, y in zip(c.tolist(), sums_of(4, a, b)))
    assert call(name, np.empty_like(c), c, a, b) == expected
    assert call(name, np.empty_like(c), c, a.view("int32"), b.view("int64")) == expected


@pytest.mark.parametrize(
    ("words", "bytes_", "lanes"),
    [
        ("avx2.pmadd.wd", "avx2.pmadd.ub.sw", 8),
        ("avx512.pmaddw.d.512", "avx512.pmaddubs.w.512", 16),
    ],
)
def test_multiply_add_wraps_words_and_saturates_bytes(words, bytes_, lanes):
    a, b = integers((2, 2 * lanes), "int16")
    a[:2] = b[:2] = -(2**15)
    assert call(f"llvm.x86.{words}", np.empty(lanes, "int32"), a, b) == wrapped(sums_of(2, a, b))
    a, b = integers(4 * lanes, "uint8"), integers(4 * lanes, "int8")
    a[:4], b[:4] = 255, (127, 127, -128, -128)
    expected = [min(max(x, -32768), 32767) for x in sums_of(2, a, b)]
    assert call(f"llvm.x86.{bytes_}", np.empty(2 * lanes, "int16"), a, b) == expected


def test_the_bfloat_dot_product_rounds_twice_and_flushes():
    a = np.array([2, 3, 1, -(2**24), 2.0**-130, 0, 2.0**-100, 0], ml_dtypes.bfloat16)
    b = np.array([5, 7, 1, 1, 2.0**100, 0, 2.0**-30, 0], ml_dtypes.bfloat16)
    c = np.array([1, 2**24, 0, 0], "float32")
    assert call("llvm.x86.avx512bf16.dpbf16ps.128", np.empty_like(c), c, a, b) == [32, 1, 0, 0]


def test_vector_ops_of_mlir_text_run_and_print():
    function = tb.parse("""
        func.func @main(%a: memref<4xi8>, %b: memref<4xi8>) {
          %c0 = arith.constant 0 : index
          %k = arith.constant dense<[1, 2, 3, 4]> : vector<4xi8>
          %v = vector.load %a[%c0] : memref<4xi8>, vector<4xi8>
          %most = vector.reduction <maxui>, %v : vector<4xi8> into i8
          %w = vector.insert %most, %k[2] : i8 into vector<4xi8>
          vector.store %w, %b[%c0] : memref<4xi8>, vector<4xi8>
          return
        }""")["main"]
    assert tb.structural_equal(T.from_source(function.script()), function)
    out = np.zeros(4, "int8")
    tb.interpret(function)(np.array([5, -3, 100, 0], "int8"), out)
    assert out.tolist() == [1, 2, -3, 4]


@T.prim_func(s_tir=True)
def dot_desc(a: T.handle, b: T.handle, c: T.handle) -> None:
    s = T.int32()
    A = T.match_buffer(a, (4,), "uint8", offset_factor=1)
    B = T.match_buffer(b, (4, 4), "int8", offset_factor=1, strides=[s, 1], scope="global")
    C = T.match_buffer(c, (4,), "int32", offset_factor=1)
    with T.sblock("root"):
        T.reads(C[0:4], A[0:4], B[0:4, 0:4])
        T.writes(C[0:4])
        for i, k in T.grid(4, 4):
            with T.sblock("update"):
                vi, vk = T.axis.remap("SR", [i, k])
                C[vi] = C[vi] + T.cast(A[vk], "int32") * T.cast(B[vi, vk], "int32")


def make_dot_impl(count):
    @T.prim_func(s_tir=True)
    def dot_impl(a: T.handle, b: T.handle, c: T.handle) -> None:
        A = T.match_buffer(a, (4,), "uint8", offset_factor=1)
        B = T.match_buffer(b, (4, 4), "int8", offset_factor=1, strides=[T.int32(), 1])
        C = T.match_buffer(c, (4,), "int32", offset_factor=1)
        with T.sblock("root"):
            T.reads(C[0:4], A[0:4], B[0:4, 0:4])
            T.writes(C[0:4])
            word = T.reinterpret(A.vload([0], "uint8x4"), dtype="int32")
            C[T.ramp(T.int32(0), 1, 4)] += T.call_llvm_pure_intrin(
                T.llvm_lookup_intrinsic_id("llvm.x86.avx512.vpdpbusd.128"),
                *[T.uint32(each) for each in count],
                T.int32x4(0),
                T.broadcast(word, 4),
                T.reinterpret(B.vload([0, 0], dtype="int8x16"), dtype="int32x4"),
                dtype="int32x4",
            )

    return dot_impl


@pytest.mark.parametrize("count", [(), (0,), (3,)])
def test_an_intrinsic_in_the_spellings_of_tvm(count):
    a, b = integers(4, "uint8"), integers((4, 9), "int8")[:, 2:6]
    for function in (dot_desc, make_dot_impl(count)):
        assert tb.structural_equal(T.from_source(function.script()), function)
        c = np.ones(4, "int32")
        tb.interpret(function)(a, b, c)
        np.testing.assert_array_equal(c, b.astype("int32") @ a + 1)


TENSORIZED = """
@T.prim_func(private=True)
def impl(A: T.Buffer((4,)), B: T.Buffer((4,))):
    T.func_name("twice.impl")
    T.func_attr({"features": ["avx2"]})
    B[0:4] = A[0:4] + A[0:4]


@T.prim_func(private=True)
def desc(A: T.Buffer((4,)), B: T.Buffer((4,))):
    T.func_name("twice.desc")
    for i in range(4):
        B[i] = A[i] * 2


@T.prim_func
def main(twice_desc: T.Buffer((2, 4)), Y: T.Buffer((2, 4))):
    for i in range(2):
        with T.block("tile"):
            vi = T.axis.spatial(2, i)
            windows = [{"access": at, "axes": [1], "offsets": [0]} for at in range(2)]
            T.tensorized("twice", desc, impl, windows=windows)
            for j in range(4):
                Y[vi, j] = twice_desc[vi, j] * 2
"""


def test_a_tensorized_block_reads_back(tmp_path):
    function = tb.parse(str(T.from_source(TENSORIZED)))["main"]
    text = str(function)
    assert "desc = @twice.desc, impl = @twice.impl" in text
    assert text.index("private @twice.impl") < text.index("private @twice.desc")
    again = T.from_source(function.script())
    assert tb.structural_equal(again, function)
    assert again.script() == function.script()

    other = T.from_source(TENSORIZED.replace("+ A[0:4]", "* 2"))
    assert not tb.structural_equal(other, function)
    module = tb.Module({"twice_impl": function, "same": function, "other": other})
    assert module.script().count("private=True") == 3
    assert tb.structural_equal(T.from_source(module.script()), module)
    for name, program in (("main", function), ("Module", module)):
        path = tmp_path / f"{name}.py"
        path.write_text("from tirbridge import script as T\n" + program.script())
        assert tb.structural_equal(runpy.run_path(str(path))[name], program)

    x, y = F[:8].reshape(2, 4), np.empty((2, 4), "float32")
    tb.interpret(again)(x, y)
    np.testing.assert_array_equal(y, 2 * x)


def test_other_private_functions_stay_in_the_module():
    text = TENSORIZED.replace('T.tensorized("twice", desc, impl, windows=windows)', "pass")
    assert list(T.from_source(text)) == ["twice.impl", "twice.desc", "main"]
