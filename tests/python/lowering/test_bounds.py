"""No access leaves its buffer, and no valid call is refused."""

import itertools
import random

import numpy as np
import pytest
from mlir.passmanager import PassManager

import indirect
import tirbridge as tb
import workloads
from support.running import script
from support.seeds import each_seed
from tirbridge.ir.context import copy_module
from tirbridge.ir.structure import ancestors, collect, name_of

XY = 'X: T.Buffer(("n",), "int32"), Y: T.Buffer(("m",), "int32")'


def ints(*values):
    return np.array(values, "int32")


def lowered(program, pipeline="tir-to-upstream"):
    module = copy_module(getattr(program, "func", program).operation)
    PassManager.parse(f"builtin.module({pipeline})", module.context).run(module.operation)
    return module


def agrees(kernel, reference, *arguments):
    """Whether the call is valid. If it is not, the kernel must raise before it writes."""
    ours, theirs = ([np.copy(a) if np.ndim(a) else a for a in arguments] for _ in range(2))
    try:
        reference(*theirs)
    except tb.SimulationError:
        with pytest.raises(tb.BoundsError):
            kernel(*ours)
        theirs, is_valid = arguments, False
    else:
        kernel(*ours)
        is_valid = True
    for got, expected in zip(ours, theirs):
        np.testing.assert_array_equal(got, expected)
    return is_valid


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(n - 2): Y[i] = X[i] + X[i + 1] + X[i + 2]",
        "for i, j in T.grid((m + 3) // 4, 4): Y[i * 4 + j] = 1",
        "for i in T.vectorized(m): Y[i] = X[i * k]",
        "for i in T.parallel(m): Y[i] = X[n - 1 - i + k]",
        "for i in range(m):\n if 0 <= i + k < 5: Y[i] = X[i + k]",
        "for i in range(m): Y[i] = T.if_then_else(i % 2 == 0, X[i + 1], X[i - 1])",
        "for i in range(m): Y[i] = X[i ^ 1]",
        "for i in range(m): Y[i] = X[(i * 5 + k) % 7]",
        "for i in range(m):\n for j in range(i): Y[i] += X[i * (i - 1) // 2 + j]",
        "for i in range(m):\n for j in range(k): Y[i] += X[i + 3]",
        "for i in range(k, m, 3): Y[i] = X[T.int32(i) >> 1]",
        "for i, j in T.grid(m, n):\n if j == i * k: Y[j] = X[i]",
    ],
)
def test_sizes_and_scalars_are_checked_exactly_at_the_call(body):
    function = script(f"k: T.int64, {XY}", f"Y[0] = 9\n{body}")
    kernel, reference = tb.compile(function), tb.interpret(function)
    outcomes = {
        agrees(kernel, reference, k, np.arange(n, dtype="int32"), np.zeros(m, "int32"))
        for k, n, m in itertools.product((-1, 0, 2), (0, 1, 4, 7, 8), (1, 3, 4, 8))
    }
    assert outcomes == {True, False}


def random_index(rng, names, depth=2):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*names, *names, "k", "n", "1", "2"])
    a, b = (random_index(rng, names, depth - 1) for _ in range(2))
    forms = ["{} + {}", "{} + {}", "{} - {}", "{} * {}", "{} // 2", "{} % 3", "{} // {}", "{} % {}"]
    forms += ["T.min({}, {})", "T.max({}, {})", "T.int64({}) & T.int64({})", "T.int64({}) ^ 5"]
    return f"({rng.choice(forms).format(a, b)})"


@each_seed(12, 200)
def test_random_nests_are_refused_exactly_when_they_stray(seed):
    rng = random.Random(seed)
    tests = [f"{random_index(rng, 'ij')} {rng.choice(['<', '>=', '==', '!='])} " for _ in range(2)]
    test = rng.choice([" and ", " or "]).join(each + random_index(rng, "i", 1) for each in tests)
    body = f"""
        Y[0] = 9
        for i in range({rng.choice(["m", "n", "k", "m * 2"])}):
            for j in range({random_index(rng, "i", 1)}):
                if i + j + k >= 0 and ({test}):
                    Y[T.min(i, m - 1)] += X[{random_index(rng, "ij")}]
                else:
                    Y[{random_index(rng, "j", 1)} % m] += 1"""
    function = script(f"k: T.int64, {XY}", body.replace("(1 // 1)", "1"))
    reference = tb.interpret(function)
    try:
        kernel = tb.compile(function)
    except tb.CompileError as error:
        assert "has shape" in str(error)
        return
    for k, n, m in itertools.product((-2, 0, 3), (0, 2, 5, 30), (1, 4)):
        agrees(kernel, reference, k, np.arange(n, dtype="int32"), np.zeros(m, "int32"))


@pytest.mark.parametrize("k", [2**62, 2**63 - 1, -(2**63), 2**32, 2**31])
def test_a_scalar_cannot_wrap_its_way_in(k):
    function = script(f"k: T.int64, {XY}", "for i in range(m): Y[i] = X[i * k]")
    with pytest.raises(tb.BoundsError, match="read of `X`"):
        tb.compile(function)(k, ints(1, 2), np.zeros(5, "int32"))


def test_an_inspector_remembers_only_the_calls_that_passed():
    kernel = tb.compile(script(XY, "for i in range(m): Y[i] = X[i ^ 4]"))
    for m in [*range(9, 90), *range(90, 8, -1)]:
        n, y = max(np.arange(m) ^ 4) + 1, np.zeros(m, "int32")
        kernel(np.arange(n, dtype="int32"), y)
        np.testing.assert_array_equal(y, np.arange(m) ^ 4)
        with pytest.raises(tb.BoundsError):
            kernel(np.arange(n - 1, dtype="int32"), y)


def test_the_programs_own_assertion_comes_first():
    kernel = tb.compile(script(XY, 'Y[0] = 1\nassert m <= n, "short"\nY[0] = X[m - 1]'))
    y = ints(0, 0)
    with pytest.raises(RuntimeError, match="short"):
        kernel(ints(1), y)
    assert not y.any()


@pytest.mark.parametrize("kind", ["range", "T.parallel", "T.vectorized"])
@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_an_index_that_is_data(kind, dtype):
    parameters = f'N: T.Buffer(("m",), "{dtype}"), {XY}'
    body = f"for i in {kind}(m):\n if N[i] != 77: Y[i] = X[N[i]]"
    kernel, x = tb.compile(script(parameters, body)), np.arange(5, dtype="int32") + 10
    picks, y = np.resize([4, 77, 0], 37).astype(dtype), np.zeros(37, "int32")
    kernel(picks, x, y)
    np.testing.assert_array_equal(y, np.resize([14, 0, 10], 37))
    for at, bad in (0, 5), (13, -1), (36, np.iinfo(dtype).max), (20, np.iinfo(dtype).min):
        wrong = picks.copy()
        wrong[at] = bad
        with pytest.raises(tb.BoundsError, match=f"`X` .* the index is {bad} and the extent is 5"):
            kernel(wrong, x, y)


def test_a_checked_loop_keeps_its_vectors():
    module = lowered(tb.auto_schedule(indirect.gather))
    assert collect(module.operation, "vector.gather") and collect(module.operation, "cf.assert")


def test_rows_of_a_sparse_matrix():
    kernel, y = tb.compile(indirect.spmv), np.zeros(3, "float32")
    values, x = np.array([1, 2, 3], "float32"), np.array([10, 100], "float32")
    kernel(ints(0, 2, 3, 3), ints(0, 1, 1), values, x, y)
    assert y.tolist() == [210, 300, 0]
    # A row that ends before it starts is empty, wherever that is.
    kernel(ints(99, 0, 3, -7), ints(0, 1, 1), values, x, y)
    assert y.tolist() == [0, 510, 0]
    for starts, columns in (
        ((0, 2, 3, 4), (0, 1, 1)),
        ((-1, 2, 3, 3), (0, 1, 1)),
        ((0, 1, 2, 3), (0, 2, 1)),
    ):
        with pytest.raises(tb.BoundsError):
            kernel(ints(*starts), ints(*columns), values, x, y)


def test_a_while_loop_is_checked_as_it_runs():
    body = "Y[0] = 0\nwhile X[Y[0]] > 0: Y[0] += 1"
    kernel, y = tb.compile(script(XY, body)), ints(0)
    kernel(ints(1, 1, 0), y)
    assert y[0] == 2
    with pytest.raises(tb.BoundsError, match="the index is 3"):
        kernel(ints(1, 1, 1, 0)[:3], y)


@pytest.mark.parametrize(
    "index",
    ["U[i]", "X[i] & 255", "X[i] % 256", "T.max(T.min(X[i], 255), 0)", "T.uint32(X[i]) >> 24"],
)
def test_types_and_masks_prove_an_index(index):
    parameters = f'U: T.Buffer(("n",), "uint8"), L: T.Buffer((256,), "int32"), {XY}'
    function = script(parameters, f"for i in range(n): X[i] = L[{index}]")
    assert not collect(lowered(function).operation, "cf.assert")


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_scheduled_matmul_has_no_check_in_its_loops(target):
    sch = tb.auto_schedule(workloads.matmul("m", 100, 36), target)
    module = lowered(sch, "tir-to-gpu" if target == "cuda" else "tir-to-upstream")
    for check in collect(module.operation, "cf.assert"):
        outermost = [op for op in ancestors(check) if name_of(op).startswith("scf.")][-1]
        assert "store" not in str(outermost) and "gpu." not in str(outermost)
        assert "gpu.func" not in map(name_of, ancestors(check))


def test_opting_out():
    function = script(XY, "for i in range(m): Y[i] = X[X[i]]")
    assert "fail_bounds" in tb.compile(function).source("mlir")
    assert "fail_bounds" not in tb.compile(function, check_bounds=False).source("mlir")


THREADS = """
for b in T.thread_binding((m + 31) // 32, thread="blockIdx.x"):
    for t in T.thread_binding(32, thread="threadIdx.x"):
        if b * 32 + t < m:
            Y[b * 32 + t] = X[X[b * 32 + t]]"""


def test_a_gpu_checks_sizes_on_the_host_and_data_in_the_kernel():
    function = script(XY, THREADS)
    kernel, y = tb.compile(function, "gpusim"), np.zeros(3, "int32")
    with pytest.raises(tb.BoundsError, match="the index is 2 and the extent is 2"):
        kernel(ints(1, 0), y)
    with pytest.raises(tb.BoundsError, match="thread 1 of block 0: the index is 7"):
        kernel(ints(1, 7, 0), y)
    kernel(ints(1, 2, 0), y)
    assert y.tolist() == [2, 0, 1]
    module = lowered(function, "tir-to-gpu")
    (device,) = collect(module.operation, "gpu.func")
    (check,) = collect(device, "cf.assert")
    guards = [op for op in collect(device, "scf.if") if op.operands[0] == check.operands[0]]
    assert [len(collect(each, "memref.load")) for each in guards] == [1]


def test_stages_on_several_devices_are_checked_before_the_first_runs():
    body = """
        with T.on_device("a"):
            for i in range(n): X[i] = 1
        with T.on_device("b"):
            for i in range(n): Y[i] = X[i]"""
    kernel = tb.compile(script(XY, body), devices={"a": "cpu", "b": "cpu"})
    x, y = ints(0, 0, 0), ints(0, 0, 0)
    with pytest.raises(tb.BoundsError, match="write to `Y`"):
        kernel(x, y[:2])
    assert not x.any() and not y.any()
    kernel(x, y)
    assert y.all()


def mlir(body):
    """`%A` is read, `%B` is written, and `%k` is a number."""
    return tb.parse(f"""
    func.func @f(%A: memref<?xi32>, %B: memref<8xi32>, %k: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %one = arith.constant 1 : i32
      %zeros = arith.constant dense<0> : vector<4xi32>
      %three = vector.constant_mask [3] : vector<4xi1>
      memref.store %one, %B[%c1] : memref<8xi32>
      {body}
      return
    }}""")


ROW, STRIDED = "memref<?xi32>", "memref<?xi32, strided<[2], offset: ?>>"
VECTOR = "\nvector.store %v, %B[%c0] : memref<8xi32>, vector<4xi32>"
SCALAR = "\nmemref.store %x, %B[%c0] : memref<8xi32>"
MASKED = f"{ROW}, vector<4xi1>, vector<4xi32> into vector<4xi32>"


@pytest.mark.parametrize(
    ("body", "valid"),
    [
        (f"%v = vector.load %A[%k] : {ROW}, vector<4xi32>{VECTOR}", range(7)),
        (f"%v = vector.maskedload %A[%k], %three, %zeros : {MASKED}{VECTOR}", range(8)),
        (f"%v = vector.expandload %A[%k], %three, %zeros : {MASKED}{VECTOR}", range(8)),
        (
            "%at = arith.constant dense<[-2, 0, 4, 99]> : vector<4xi32>\n"
            f"%v = vector.gather %A[%k][%at], %three, %zeros : {ROW}, vector<4xi32>, vector<4xi1>,"
            f" vector<4xi32> into vector<4xi32>{VECTOR}",
            range(2, 6),
        ),
        (f"%v = vector.transfer_read %A[%k], %one : {ROW}, vector<4xi32>{VECTOR}", range(13)),
        (
            "%v = vector.transfer_read %A[%k], %one {in_bounds = [true]}"
            f" : {ROW}, vector<4xi32>{VECTOR}",
            range(7),
        ),
        ("%x = memref.atomic_rmw addi %one, %B[%k] : (i32, memref<8xi32>) -> i32", range(8)),
        (
            f"%S = memref.subview %A[%c1][%k][2] : {ROW} to {STRIDED}\n"
            f"%x = memref.load %S[%c1] : {STRIDED}{SCALAR}",
            range(2, 6),
        ),
        (
            "%S = memref.reinterpret_cast %A to offset: [%k], sizes: [3], strides: [2]"
            f" : {ROW} to {STRIDED.replace('?x', '3x')}\n"
            f"%x = memref.load %S[%c1] : {STRIDED.replace('?x', '3x')}{SCALAR}",
            range(6),
        ),
        (
            f"%S = memref.subview %A[0][%k][1] : {ROW} to memref<?xi32, strided<[1]>>\n"
            "memref.copy %S, %B : memref<?xi32, strided<[1]>> to memref<8xi32>",
            [8],
        ),
    ],
    ids=itertools.count(),
)
def test_vectors_views_and_copies(body, valid):
    kernel = tb.compile(mlir(body))
    for k in range(-2, 13):
        b = np.zeros(8, "int32")
        if k in valid:
            kernel(np.ones(10, "int32"), b, k)
            assert b.any()
            continue
        with pytest.raises(tb.BoundsError):
            kernel(np.ones(10, "int32"), b, k)
        assert not b.any()


def test_a_callee_is_held_to_its_shapes():
    module = tb.parse(f"""
    func.func private @last(%A: {ROW}, %B: {ROW}) {{
      %c0 = arith.constant 0 : index
      %n = memref.dim %A, %c0 : {ROW}
      tir.match_shape %B[%n] : {ROW}
      %c1 = arith.constant 1 : index
      tir.for serial %i from %c0 extent %n step %c1 {{
        %a = memref.load %A[%i] : {ROW}
        memref.store %a, %B[%i] : {ROW}
      }}
      return
    }}
    func.func @f(%A: {ROW}, %B: {ROW}) {{
      call @last(%A, %B) : ({ROW}, {ROW}) -> ()
      return
    }}""")
    memory = np.zeros(4, "int32")
    with pytest.raises(tb.BoundsError, match="wrong size"):
        tb.compile(module)(ints(1, 2, 3), memory[:2])
    assert not memory.any()


def calling(statements):
    """`@f` writes to `%B` and then runs the statements. `@outer` calls `@fill` if `%k > 2`."""
    both = f"({ROW}, index) -> ()"
    return tb.parse(f"""
    func.func private @fill(%A: {ROW}, %k: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c9 = arith.constant 9 : index
      %x = arith.constant 7 : i32
      %ok = arith.cmpi ne, %k, %c9 : index
      cf.assert %ok, "k is 9"
      scf.for %i = %c0 to %k step %c1 {{
        memref.store %x, %A[%i] : {ROW}
      }}
      return
    }}
    func.func private @outer(%A: {ROW}, %k: index) {{
      %c2 = arith.constant 2 : index
      %is = arith.cmpi sgt, %k, %c2 : index
      scf.if %is {{
        func.call @fill(%A, %k) : {both}
      }}
      return
    }}
    func.func @f(%A: {ROW}, %B: {ROW}, %k: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %x = arith.constant 1 : i32
      memref.store %x, %B[%c0] : {ROW}
      {statements.replace("TYPE", both)}
      return
    }}""")


@pytest.mark.parametrize(
    ("statements", "most"),
    [
        ("call @fill(%A, %k) : TYPE", {1: 1, 4: 4}),
        ("call @outer(%A, %k) : TYPE", {1: 2, 4: 4}),
        ("scf.for %i = %c0 to %k step %c1 { func.call @outer(%A, %i) : TYPE }", {1: 3, 4: 5}),
        (
            f"%n = memref.dim %A, %c0 : {ROW}\n%S = tir.alloc(%n) : {ROW}\n"
            "call @fill(%S, %k) : TYPE",
            {1: 1, 4: 4},
        ),
    ],
)
def test_what_a_callee_requires_is_checked_before_its_caller_writes(statements, most):
    kernel = tb.compile(calling(statements))
    for size, k in itertools.product(most, range(7)):
        a, b = np.zeros(size, "int32"), ints(0)
        if k <= most[size]:
            kernel(a, b, k)
            assert b[0] == 1
            continue
        with pytest.raises(tb.BoundsError):
            kernel(a, b, k)
        assert not a.any() and not b.any()


def test_so_is_what_a_callee_asserts():
    a, b = np.zeros(10, "int32"), ints(0)
    with pytest.raises(RuntimeError, match="k is 9"):
        tb.compile(calling("call @fill(%A, %k) : TYPE"))(a, b, 9)
    assert not b.any()


VIEWS = {
    "slice": ("tensor.extract_slice %x[2][4][1] : tensor<8xi32> to tensor<4xi32>", "4", ""),
    "row": (
        "tensor.expand_shape %x [[0, 1]] output_shape [2, 4] : tensor<8xi32> into tensor<2x4xi32>",
        "2x4",
        "%c0, ",
    ),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_an_index_from_data_is_held_to_its_view(view, target):
    making, shape, row = VIEWS[view]
    t = "tensor<64xi32>"
    module = tb.from_linalg(f"""
    func.func @f(%x: tensor<8xi32>, %picks: {t}) -> {t} {{
      %c0 = arith.constant 0 : index
      %s = {making}
      %e = tensor.empty() : {t}
      %r = linalg.map ins(%picks : {t}) outs(%e : {t}) (%p: i32, %o: i32) {{
        %i = arith.index_cast %p : i32 to index
        %v = tensor.extract %s[{row}%i] : tensor<{shape}xi32>
        linalg.yield %v : i32
      }}
      return %r : {t}
    }}""")
    x, y = np.arange(8, dtype="int32") * 10, np.zeros(64, "int32")
    for program in [tb.auto_schedule(module, target), module][: 2 if target == "cpu" else 1]:
        kernel, picks = tb.compile(program, target), np.arange(64, dtype="int32") % 4
        kernel(x, picks, y)
        assert (y == x[picks + 2 * (view == "slice")]).all()
        for picks[37] in 4, -1:
            with pytest.raises(tb.BoundsError, match="a view of"):
                kernel(x, picks, y)


def test_an_insertion_is_held_to_its_slice():
    whole, part = "tensor<8xi32>", "tensor<?xi32>"
    kernel = tb.compile(
        tb.from_linalg(f"""
        func.func @f(%x: {whole}, %picks: tensor<index>, %k: index, %v: i32) -> {whole} {{
          %i = tensor.extract %picks[] : tensor<index>
          %s = tensor.extract_slice %x[2][%k][1] : {whole} to {part}
          %t = tensor.insert %v into %s[%i] : {part}
          %r = tensor.insert_slice %t into %x[2][%k][1] : {part} into {whole}
          return %r : {whole}
        }}""")
    )
    x, y = np.zeros(8, "int32"), np.zeros(8, "int32")
    kernel(x, np.array(2), 3, 5, y)
    assert y.tolist() == [0, 0, 0, 0, 5, 0, 0, 0]
    for index in 3, -1:
        with pytest.raises(tb.BoundsError, match=f"the index is {index} and the extent is 3"):
            kernel(x, np.array(index), 3, 5, y)


@pytest.mark.parametrize("is_slice", [False, True])
def test_a_window_of_linalg(is_slice):
    t = "tensor<?xf32>"
    module = tb.from_linalg(f"""
    func.func @f(%x: {t}, %k: index, %w: {t}, %y: {t}) -> {t} {{
      %s = tensor.extract_slice %x[0][%k][1] : {t} to {t}
      %r = linalg.conv_1d ins({"%s" if is_slice else "%x"}, %w : {t}, {t}) outs(%y : {t}) -> {t}
      return %r : {t}
    }}""")
    kernel, x = tb.compile(module), np.arange(9, dtype="float32")
    rest = np.ones(3, "float32"), np.ones(4, "float32"), np.zeros(4, "float32")
    with pytest.raises(tb.BoundsError):
        kernel(x if is_slice else x[:5], 5, *rest)
    assert not rest[-1].any()
    kernel(x[:6], 6, *rest)
    assert rest[-1].tolist() == [4, 7, 10, 13]


def test_imported_divisions_do_not_trap():
    names = ["divsi", "remsi", "ceildivsi", "floordivsi", "divui", "remui", "ceildivui"]
    t = "tensor<4xi32>"
    body = "\n".join(f"%{name} = arith.{name} %a, %b : {t}" for name in names)
    types = ", ".join([t] * len(names))
    module = tb.from_linalg(
        f"func.func @f(%a: {t}, %b: {t}) -> ({types}) {{\n{body}\n"
        f"return {', '.join(f'%{name}' for name in names)} : {types}\n}}"
    )
    results, low = np.ones((len(names), 4), "int32"), -(2**31)
    tb.compile(module)(ints(7, low, 7, 0), ints(0, -1, 2, 0), *results)
    assert results.T.tolist() == [
        [0] * 7,
        [low, 0, low, low, 0, low, 1],
        [3, 1, 4, 3, 3, 1, 4],
        [0] * 7,
    ]


@pytest.mark.parametrize(("size", "operand"), [("?", "%k"), ("16777216", "")])
def test_a_large_alloca_in_a_loop(size, operand):
    kernel = tb.compile(
        mlir(f"""
        %c8 = arith.constant 8 : index
        scf.for %i = %c0 to %c8 step %c1 {{
          %S = memref.alloca({operand}) : memref<{size}xi32>
          %a = memref.load %A[%i] : {ROW}
          %at = arith.index_cast %a : i32 to index
          memref.store %a, %S[%at] : memref<{size}xi32>
          memref.store %one, %S[%c0] : memref<{size}xi32>
          %x = memref.load %S[%at] : memref<{size}xi32>
          memref.store %x, %B[%i] : memref<8xi32>
        }}""")
    )
    a, b = np.arange(8, dtype="int32") * 2**21, np.zeros(8, "int32")
    kernel(a, b, 2**24)
    assert b.tolist() == [1, *a[1:]]
    if operand:
        with pytest.raises(MemoryError):
            kernel(a, b, 2**62)


@pytest.mark.parametrize(
    "loop", ["for %j = %c1 to %c4 step %n", "parallel (%j) = (%c1) to (%c4) step (%n)"]
)
def test_an_upstream_loop_with_any_step(loop):
    kernel = tb.compile(
        tb.parse(f"""
        func.func @f(%n: index, %B: memref<4xf32>) {{
          %c1 = arith.constant 1 : index
          %c4 = arith.constant 4 : index
          %half = arith.constant 0.5 : f32
          scf.{loop} {{ memref.store %half, %B[%j] : memref<4xf32> }}
          return
        }}""")
    )
    for step in 1, 2, 3, 2**63 - 1:
        kernel(step, b := np.zeros(4, "float32"))
        assert np.flatnonzero(b).tolist() == list(range(1, 4, step))
    for step in 0, -1:
        with pytest.raises(RuntimeError, match="is not positive"):
            kernel(step, b := np.zeros(4, "float32"))
        assert not b.any()


def test_a_narrow_upstream_loop_does_not_wrap():
    module = tb.parse("""
        func.func @f(%B: memref<120xf32>) {
          %first = arith.constant 0 : i8
          %end = arith.constant 120 : i8
          %step = arith.constant 100 : i8
          %half = arith.constant 0.5 : f32
          scf.for %j = %first to %end step %step : i8 {
            %at = arith.index_cast %j : i8 to index
            memref.store %half, %B[%at] : memref<120xf32>
          }
          return
        }""")
    memory = np.zeros(360, "float32")
    tb.compile(module)(memory[120:240])
    assert np.flatnonzero(memory).tolist() == [120, 220]


@pytest.mark.parametrize(
    ("body", "k"),
    [
        ("B[T.min(T.max(k, 0) * 4, 9)] = 1", 2**61 + 2**38),
        ("B[T.min(T.max(k, 0) + 1, 9)] = 1", 2**63 - 1),
        ("for i in range(n): B[k] += X[i]", 2**40),
        ('P = T.alloc_buffer((n - 30,), "int32")\nP[k] = 7\nB[0] = P[X[0]]', 2**36),
    ],
)
def test_no_pass_drops_a_bounds_check(body, k):
    kernel = tb.compile(
        script('k: T.int64, X: T.Buffer(("n",), "int32"), B: T.Buffer((10,), "int32")', body)
    )
    with pytest.raises(tb.BoundsError):
        kernel(k, np.zeros(8, "int32"), np.zeros(10, "int32"))


def test_an_accumulator_does_not_pass_an_assertion():
    body = "for i in range(n):\n assert X[i] < 9 and k < 10\n B[k] += X[i]"
    function = script('k: T.int64, X: T.Buffer(("n",), "int32"), B: T.Buffer((10,), "int32")', body)
    kernel, b = tb.compile(function, check_bounds=False), np.zeros(10, "int32")
    for k in (2**40, 0):
        with pytest.raises(RuntimeError):
            kernel(k, np.array([1, 2, 9], "int32"), b)
    assert b[0] == 3
