"""TVM compiles and runs what `tb.to_tvm` gives it."""

import random
import sys
from collections import Counter

import numpy as np
import pytest

import tirbridge as tb
from support import simt_programs
from support.random_programs import Program
from support.random_steps import take_steps
from support.running import assert_same, noise, script
from support.scheduling import parameter_names, run_packed
from support.seeds import each_seed

tvm = pytest.importorskip("tvm")

RNG = np.random.default_rng(0)
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 0.5, -2.5, 3.0, 200.0, -129.5, 6e4, 3e9, -3e19]


def tvm_runner(exported):
    assert tvm.s_tir.analysis.verify_well_formed(exported)
    kernel = tvm.compile(exported, "llvm")

    def run(*arguments):
        tensors = [tvm.runtime.tensor(a) if isinstance(a, np.ndarray) else a for a in arguments]
        kernel(*tensors)
        for argument, tensor in zip(arguments, tensors):
            if isinstance(argument, np.ndarray):
                argument[...] = tensor.numpy()

    return run


def check(program, *arguments, rtol=0.0, labels=()):
    """TVM must leave the arguments as the interpreter does."""
    exported = tb.to_tvm(program)
    ours, theirs = ([np.copy(a) if np.ndim(a) else a for a in arguments] for _ in range(2))
    tb.interpret(program)(*ours)
    tvm_runner(exported)(*theirs)
    for at, label in enumerate(labels):
        assert_same(theirs[-1][at], ours[-1][at], rtol, label)
    for got, wanted in zip(theirs, ours):
        assert_same(got, wanted, rtol)
    return exported


def check_formulas(formulas, a, b, result=None, rtol=0.0, loop="range"):
    result, size = result or a.dtype.name, len(a)
    lines = [f"    C[{at}, i] = {formula}" for at, formula in enumerate(formulas)]
    function = script(
        f"A: T.Buffer(({size},), '{a.dtype}'), B: T.Buffer(({size},), '{b.dtype}'), "
        f"C: T.Buffer(({len(formulas)}, {size}), '{result}')",
        "\n".join([f"for i in {loop}({size}):", "    a = A[i]", "    b = B[i]", *lines]),
    )
    check(function, a, b, np.zeros((len(formulas), size), result), rtol=rtol, labels=formulas)


def pairs(values, dtype):
    with np.errstate(over="ignore"):
        return [each.ravel() for each in np.meshgrid(*[np.array(values).astype(dtype)] * 2)]


def floats(*shape):
    return RNG.integers(-4, 5, shape).astype("float32")


def matmul_relu(m="48"):
    return script(
        f"A: T.Buffer(({m!r}, 20)), B: T.Buffer((20, 24)), D: T.Buffer(({m!r}, 24))",
        f"""
        C = T.alloc_buffer(({m}, 24))
        for i, j, k in T.grid({m}, 24, 20):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0.0
                C[vi, vj] += A[vi, vk] * B[vk, vj]
        for i, j in T.grid({m}, 24):
            with T.block("D"):
                vi, vj = T.axis.remap("SS", [i, j])
                D[vi, vj] = T.max(C[vi, vj], 0)
        """,
    )


def check_matmul_relu(exported, m=48):
    a, b, d = floats(m, 20), floats(20, 24), floats(m, 24)
    tvm_runner(exported)(a, b, d)
    assert_same(d, np.maximum(a @ b, 0))


def test_a_function_is_what_a_tvm_user_would_write():
    lines = [line.strip() for line in tb.to_tvm(matmul_relu("m")).script().splitlines()]
    assert lines[lines.index("with T.init():") - 2 :][:5] == [
        "T.reads(A[vi, vk], B[vk, vj])",
        "T.writes(C[vi, vj])",
        "with T.init():",
        "C[vi, vj] = T.float32(0.0)",
        "C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]",
    ]
    assert lines[-1] == "D[vi, vj] = T.max(T.float32(0.0), C[vi, vj])"


@pytest.mark.parametrize("m", ["48", "m"])
def test_tvm_runs_a_schedule_made_here(m):
    sch = tb.Schedule(matmul_relu(m))
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1) = sch.split(i, [None, 5]), sch.split(j, [None, 8])
    sch.reorder(i0, j0, k, i1, j1)
    sch.reverse_compute_at("D", j0)
    stage = sch.cache_read("C", 1, "local")
    sch.compute_at(stage, j0)
    sch.storage_align(stage, 0, 0, 16, 1)
    sch.parallel(i0)
    sch.unroll(i1)
    sch.vectorize(j1)
    sch.annotate(k, "pragma_auto_unroll_max_step", 16)
    sch.annotate("D", "note", ["a", 1.5])
    sch.decompose_reduction("C", k)
    exported = tb.to_tvm(sch)
    text = exported.script()
    for part in ("T.parallel", "T.unroll", "T.vectorized", "T.where", "B_local = T.sblock_alloc"):
        assert part in text
    for part in ('unroll_max_step": 16', '"note": ["a", ', '"buffer_dim_align": [[0, 0, 16, 1]]'):
        assert part in text
    check_matmul_relu(exported)


def test_tvm_goes_on_scheduling():
    ours = tb.Schedule(matmul_relu())
    ours.split(ours.get_loops("C")[0], [None, 5])
    sch = tvm.s_tir.Schedule(tb.to_tvm(ours))
    i0, _, j, k = sch.get_loops(sch.get_sblock("C"))
    sch.reverse_compute_at(sch.get_sblock("D"), i0)
    sch.compute_at(sch.cache_read(sch.get_sblock("C"), 0, "local"), i0)
    sch.reorder(k, j)
    sch.vectorize(j)
    sch.parallel(i0)
    sch.decompose_reduction(sch.get_sblock("C"), k)
    check_matmul_relu(sch.mod)


def test_tvm_factors_a_maximum():
    function = script(
        "A: T.Buffer((3, 16)), B: T.Buffer((3,))",
        """
        for i, k in T.grid(3, 16):
            with T.block("B"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    B[vi] = T.min_value("float32")
                B[vi] = T.max(B[vi], A[vi, vk])
        """,
    )
    sch = tvm.s_tir.Schedule(tb.to_tvm(function))
    sch.rfactor(sch.split(sch.get_loops(sch.get_sblock("B"))[1], [None, 4])[1], 0)
    a, b = floats(3, 16), floats(3)
    tvm_runner(sch.mod)(a, b)
    assert_same(b, a.max(1))


def test_a_module():
    fill = script("A: T.Buffer((1,), 'uint64')", "A[0] = 2**64 - 2")
    exported = tb.to_tvm(tb.Module({"fill": fill, "product": matmul_relu()}))
    assert isinstance(exported, tvm.IRModule)
    a = tvm.runtime.tensor(np.zeros(1, "uint64"))
    tvm.compile(exported, "llvm")["fill"](a)
    assert a.numpy().tolist() == [2**64 - 2]
    check_matmul_relu(exported["product"])


def test_exits_and_external_calls():
    body = """
        for i in range(9):
            if X[i] < -0.5:
                continue
            if i == 7:
                break
            X[i] = T.call_extern("float32", "frexpf", X[i], T.access_ptr(N[i : i + 1], "w"))
            X[i] += T.call_pure_extern("float32", "cbrtf", X[i])
        """
    function = script('X: T.Buffer(9), N: T.Buffer(9, "int32")', body)
    check(function, noise(9) * 9, np.zeros(9, "int32"), rtol=1e-6)


@pytest.mark.parametrize(
    "name",
    [
        "split_k",
        "shared_histogram",
        "warp_scan",
        "ranks_of_positives",
        "block_sums",
        "block_argmax",
    ],
)
def test_a_simt_kernel_comes_back_with_its_result(name):
    function, results = getattr(simt_programs, name)(), []
    back = tb.from_tvm(tb.to_tvm(function))
    for each in function, back:
        arrays = [noise(*each.type.shape) * 4 for each in function.operation.arguments]
        arrays = [
            x if "float" in p.dtype else np.int32(abs(x)) for x, p in zip(arrays, function.params)
        ]
        tb.compile(each, "gpusim")(*arrays)
        results.append(arrays[-1])
    assert_same(*results, rtol=1e-5)


def test_bindings_reach_tvms_gpu_lowering():
    sch = tb.Schedule(matmul_relu())
    sch.reverse_compute_at("D", sch.get_loops("C")[1])
    sch.set_scope("C", 0, "local")
    i, j, _ = sch.get_loops("C")
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    target = tvm.target.Target({"kind": "cuda", "arch": "sm_80"}, host="llvm")
    module = tvm.tirx.transform.BindTarget(target)(tvm.IRModule.from_expr(tb.to_tvm(sch)))
    text = tvm.tirx.get_tir_pipeline("s_tir")[0](module).script()
    assert 'T.launch_thread("blockIdx.x", 48)' in text
    assert 'T.launch_thread("threadIdx.x", 24)' in text
    launched = script(
        "A: T.Buffer((8,))", 'with T.launch_thread("threadIdx.x", 8) as t:\n    A[t] = 1.0'
    )
    assert 'T.launch_thread("threadIdx.x", T.int64(8))' in tb.to_tvm(launched).script()


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint32", "int64", "uint64"])
def test_integers(dtype):
    info = np.iinfo(dtype)
    values = [n % 2**64 for n in (0, 1, -1, 2, -7, 7, 8, 31, 32, 64, 100, info.min, info.max)]
    a, b = pairs(np.array(values, "uint64"), dtype)
    other = dtype[1:] if dtype[0] == "u" else "u" + dtype
    formulas = ["a // b", "a % b", "a // 3", "a % 3", "a << b", "a >> b", "a >> 2", "~a & b | 5"]
    formulas += ["T.min(a, b)", "T.max(a, b) ^ b", "a < b", "a >= 3", "T.popcount(a)", "T.clz(a)"]
    formulas += [f"T.{other}(a) {symbol} T.{other}(b)" for symbol in ("//", ">>", "<")]
    formulas += ["T.int64(a) >> 40", "T.float64(a) > 9", "T.int8(a) < 0", "T.Select(a, 100, b)"]
    formulas += ["a == b or not a", "(a < b) + (a > 1)", "T.truncdiv(a >> 1, b >> 1)"]
    check_formulas(formulas, a, b)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_special_floats(dtype):
    formulas = ["T.max(a, b)", "T.min(a, b)", "T.max(a, 0)", "T.min(1, a)", "T.min(T.max(a, 0), 6)"]
    formulas += ["a != b", "a == a", "not (a < b)", "not (a == b)", "a >= b"]
    formulas += ["T.isnan(a)", "T.isinf(a)", "T.isfinite(a)", "1 / -a", "T.abs(a)", "T.round(a)"]
    formulas += ["T.floor(a)", "T.ceil(a)", "T.trunc(a)", "T.copysign(a, b)", "T.bool(a)"]
    check_formulas(formulas, *pairs(SPECIAL, dtype))
    casts = [f"T.{to}(a)" for to in ("int8", "uint8", "int32", "uint32", "int64", "uint64")]
    check_formulas(casts, *pairs(SPECIAL, dtype), "int64")


@pytest.mark.parametrize(
    ("dtype", "rtol", "loop"),
    [("float16", 2e-3, "range"), ("float32", 1e-5, "T.vectorized"), ("float64", 1e-12, "range")],
)
def test_math(dtype, rtol, loop):
    names = "exp exp2 expm1 log log2 log10 log1p sqrt rsqrt cbrt erf erfc sigmoid"
    names += " sin cos tan asin acos atan sinh cosh tanh asinh atanh"
    formulas = [f"T.{name}(a)" for name in names.split()] + ["T.acosh(a + 1)", "T.fma(a, b, a)"]
    formulas += [f"T.{name}(a, b)" for name in ("pow", "atan2", "hypot", "fmod")] + ["a % -b"]
    a, b = RNG.uniform(0.1, 0.9, (2, 8)).astype(dtype)
    check_formulas(formulas, a, b, rtol=rtol, loop=loop)


def test_guards_nest_without_growing_exponentially():
    formula = "a"
    for _ in range(20):
        formula = f"T.max(T.float32(T.int8({formula} * 1.5)), b)"
    check_formulas([formula], floats(8), floats(8))


def test_control_flow_and_locals():
    function = script(
        "A: T.Buffer((6,), 'int32'), limit: T.int32, scale: T.float32, B: T.Buffer((6, 3))",
        """
        for i in range(5, -1, -1):
            x = A[i]
            steps = 0
            while x != 1 and steps < limit:
                x = x // 2 if x % 2 == 0 else 3 * x + 1
                steps += 1
            old = A[i]
            A[i] = steps
            if old > 20:
                y = B[i, 0] * scale
                z = y * y
            elif old > 5:
                y, z = scale, B[i, 1]
            else:
                y, z = 1.0, 2.0
            for j in range(old % 2, 3, 2):
                B[i, j] = y + z + old
        """,
    )
    check(function, np.array([1, 27, 6, 7, 2, 97], "int32"), 50, 0.5, floats(6, 3))


def test_loops_that_tvm_cannot_take_as_they_are():
    function = script(
        "step: T.int32, A: T.Buffer((3, 8), 'int32')",
        """
        T.func_attr({"target": "cpu", "type_key": 1})
        assert step != 5, "not five"
        for i in T.vectorized(1, 8, step=step):
            A[0, i] = i
        for i in T.serial(0, 127, step=100, dtype="int8"):
            A[1, i // 100] = i + 1
        for i in T.vectorized(0):
            A[2, i] = 1
        """,
    )
    a = np.zeros((3, 8), "int32")
    run = tvm_runner(check(function, 3, a))
    for step, cause in ((5, "not five"), (0, "not positive")):
        with pytest.raises(RuntimeError, match=cause):
            run(step, a)


@pytest.mark.parametrize("loop", ["range", "T.unroll"])
def test_loop_variables_as_data(loop):
    formulas = ["T.int8(i * 40) // 3", "T.uint8(i - 3)", "T.max(T.int16(i * 10000), 5)"]
    formulas += ["T.int32(T.float32(i) * T.float32(i + n))", "T.int32(T.float32(i) / scale)"]
    lines = [f"    A[{at}, i] = {formula}" for at, formula in enumerate(formulas)]
    function = script(
        "n: T.int32, scale: T.float32, A: T.Buffer((5, 8), 'int32')",
        "\n".join([f"for i in {loop}(8):", *lines]),
    )
    check(function, 3, 0.75, np.zeros((5, 8), "int32"))


def test_bounds_and_bindings_are_read_once():
    function = script(
        "A: T.Buffer((8,), 'int32')",
        """
        for i in range(A[0], A[0] + 3):
            A[0] += 1
            A[i] += 10
        with T.block("b"):
            v = T.axis.opaque(8, A[7])
            A[7] = 5
            A[v] = -1
        """,
    )
    check(function, np.array([1, 0, 0, 0, 0, 0, 0, 6], "int32"))


def test_an_init_that_follows_a_load():
    function = script(
        "A: T.Buffer((4,)), B: T.Buffer((1,))",
        """
        for k in range(1, 4):
            with T.block("b"):
                vk = T.axis.reduce((1, 4), k)
                before = B[0]
                with T.init(hoist=False):
                    B[0] = 0.0
                B[0] += A[vk] * before
        """,
    )
    check(function, floats(4), np.array([3], "float32"))


def test_scratch_that_carries_values_stays_outside_its_loop():
    function = script(
        "A: T.Buffer((8,)), B: T.Buffer((8,))",
        """
        S = T.alloc_buffer((8,))
        for i in range(8):
            with T.block("scan"):
                v = T.axis.spatial(8, i)
                S[v] = A[v] + T.if_then_else(v > 0, S[v - 1], 0)
                B[v] = S[v]
        """,
    )
    check(function, floats(8), floats(8))


def test_a_block_that_reaches_past_its_iterators():
    function = script(
        "A: T.Buffer((4, 4)), B: T.Buffer((4, 4))",
        """
        for i, j in T.grid(4, 4):
            mirror = 3 - j
            with T.block("b"):
                vi = T.axis.spatial(4, i)
                S = T.alloc_buffer((1,))
                S[0] = A[vi, mirror]
                B[vi, j] = S[0] * S[0]
            B[i, mirror] += 1.0
        """,
    )
    check(function, floats(4, 4), floats(4, 4))


def test_scratch_that_tvm_would_shrink_wrongly():
    function = script(
        "A: T.Buffer((4,)), D: T.Buffer((4,))",
        """
        for i in range(4):
            C = T.alloc_buffer((4,))
            for j in range(3):
                with T.block("C"):
                    v = T.axis.spatial(4, i // 2 + j)
                    C[v] = A[v] + 1
            for j, k in T.grid(1, 2):
                with T.block("D"):
                    v = T.axis.spatial(4, i // 2 * 2 + i % 2 + (j * 2 + k))
                    T.where(j * 2 + k < 1)
                    D[v] = C[v] + C[v // 2]
        """,
    )
    check(function, floats(4), floats(4))


def test_symbolic_sizes_and_scalars():
    function = script(
        "A: T.Buffer(('2 * n + 1', 'k')), B: T.Buffer(('n',)), k: T.int32, flag: T.bool",
        """
        for i in T.vectorized(n):
            S = T.alloc_buffer((i + 1,), scope="local")
            for j in T.unroll(i + 1):
                S[j] = A[2 * j + 1, (i + j) % k]
            B[i] = S[i // 2] + flag
        """,
    )
    check(function, floats(7, 2), floats(3), 2, True)


def test_strides():
    function = script(
        "A: T.Buffer(('n', 3), strides=('lda', 1)), B: T.Buffer(('n',))",
        "for i in range(n):\n    B[i] = A[i, 2] + lda",
    )
    whole, b = tvm.runtime.tensor(floats(4, 16)), tvm.runtime.tensor(floats(4))
    tvm.compile(tb.to_tvm(function), "llvm")(np.from_dlpack(whole)[:, :3], b)
    assert_same(b.numpy(), whole.numpy()[:, 2] + 16)


def test_vectors():
    function = script(
        "A: T.Buffer((4, 4), 'uint8'), at: T.int32, B: T.Buffer((3, 8), 'int32')",
        """
        v = T.Cast("int32x8", A.vload([1, 0], "uint8x8"))
        w = T.broadcast(T.reinterpret("int32", A[0, 0:4]), 8)
        B[0, 0:8] = T.Select(v > 128, v // T.ramp(0, 1, 8), w)
        B[1, 0:8] = T.Shuffle([v, w], [7, 8, 5, 9, 3, 2, 1, 0]) + v[at]
        B[2, 0:4] = T.vectorhigh(v) * T.vector(v[0], 2, 3, w[1])
        A.vstore([2, 0], T.Cast("uint8x8", v + 1))
        """,
    )
    check(function, RNG.integers(0, 256, (4, 4)).astype("uint8"), 3, np.zeros((3, 8), "int32"))


def test_a_tensorized_block_is_its_scalar_body():
    function = script(
        "A: T.Buffer((2, 8), 'uint8'), B: T.Buffer((16, 8), 'int8'), C: T.Buffer((2, 16), 'int32')",
        """
        for i, j, k in T.grid(2, 16, 8):
            with T.block("C"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                with T.init():
                    C[vi, vj] = 0
                C[vi, vj] += T.int32(A[vi, vk]) * T.int32(B[vj, vk])
        """,
    )
    sch = tb.Schedule(function)
    tb.auto_tensorize(sch, "C", "x86.avx512vnni.u8s8")
    assert "T.tensorized" in sch.func.script()
    a, b = RNG.integers(0, 256, (2, 8)).astype("uint8"), RNG.integers(-128, 128, (16, 8))
    c = np.zeros((2, 16), "int32")
    tvm_runner(tb.to_tvm(sch))(a, b.astype("int8"), c)
    assert_same(c, a @ b.T)


def test_aligned_scratch_that_nothing_reads():
    body = """
S = T.alloc_buffer((4, 3))
for i, j in T.grid(4, 3):
    with T.block("S"):
        vi, vj = T.axis.remap("SS", [i, j])
        S[vi, vj] = A[vi]
A[0] = A[1] * 0.3"""
    sch = tb.Schedule(script("A: T.Buffer((4,))", body))
    sch.storage_align("S", 0, 0, 2, 1)
    a = RNG.standard_normal(4, "float32")
    tvm_runner(tb.to_tvm(sch))(a)
    assert a[0] == a[1] * np.float32(0.3)


def check_random_schedule(seed):
    rng = random.Random(seed)
    program = Program(rng)
    original = program.function()
    sch = tb.Schedule(original)
    take_steps(rng, sch, Counter())
    run = tvm_runner(tb.to_tvm(sch))
    layouts = tb.compile(sch).layouts if "packed=" in sch.func.script() else {}
    for n in (1, 5) if "n" in program.sizes else (1,):
        expected, actual = program.arguments(seed, n), program.arguments(seed, n)
        tb.interpret(original)(*expected)
        run_packed(run, layouts, parameter_names(original), actual)
        for got, wanted in zip(actual, expected):
            assert_same(got, wanted, label=sch.func.script())


@each_seed(4, 200)
def test_random_schedules(seed):
    check_random_schedule(seed)


@pytest.mark.parametrize("first", ["1", "-i"])
def test_loops_whose_bounds_follow_a_loop_that_does_not_start_at_0(first):
    body = f"""
    for i in range(3):
        for j in range({first}, {first} + 6):
            for k in range(T.max(j - 2, 0), j + 1):
                with T.block("A"):
                    vi, vj = T.axis.spatial(3, i), T.axis.spatial(9, j + i)
                    vk = T.axis.spatial(7, k)
                    A[vi, vj, vk] = A[vi, vj, vk] * 0.3"""
    check(script("A: T.Buffer((3, 9, 7))", body), RNG.standard_normal((3, 9, 7), "float32"))


def test_what_tvm_lacks_is_named():
    function = script("A: T.Buffer((1,), 'int32')", 'A[0] = T.mlir_op("math.cttz", "int32", A[0])')
    with pytest.raises(tb.Error, match=r":3: `math.cttz` has no form in TVM"):
        tb.to_tvm(function)
    copy = "func.func @f(%a: memref<4xf32>, %b: memref<4xf32>) {\n"
    copy += "memref.copy %a, %b : memref<4xf32> to memref<4xf32>\nreturn }"
    with pytest.raises(tb.Error, match=r"`memref.copy` has no form in TVM"):
        tb.to_tvm(tb.parse(copy))
    with pytest.raises(TypeError, match="to_tvm needs a PrimFunc"):
        tb.to_tvm("f")


def test_a_missing_tvm_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "tvm.s_tir", None)
    with pytest.raises(tb.Error, match=r'pip install "tirbridge\[tvm\]"'):
        tb.to_tvm(matmul_relu())
