"""Loops written as parallel, vectorized or bound keep their serial result."""

import re
import warnings

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import bound
from support.running import numpy_type, script

PARAMETERS = 'X: T.Buffer(64), N: T.Buffer(64, "int32"), Y: T.Buffer(64)'


def inputs():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal((2, 64), "float32")
    return [x, rng.integers(0, 8, 64, "int32"), y]


def keeps_result(function, target, *arguments, rtol=0.0, warning=None):
    expected, actual = ([np.copy(a) if np.ndim(a) else a for a in arguments] for _ in range(2))
    tb.interpret(function)(*expected)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        kernel = tb.compile(function, target)
    assert [bool(re.search(warning or "$^", str(w.message))) for w in caught] == [True] * bool(
        warning
    )
    kernel(*actual)
    for got, wanted in zip(actual, expected):
        np.testing.assert_allclose(np.float64(got), np.float64(wanted), rtol=rtol, atol=rtol)
    return kernel


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("Y[i + 1] = Y[i]", r"iteration i=1 reads Y\[1\], which iteration i=0 writes"),
        ("Y[i // 2] = X[i]", r"iteration i=1 writes Y\[0\]"),
        ("if X[i] > 0: Y[0] += 1", r"iteration i=1 may read Y\[0\].*independent"),
        ("Y[i * 1152921504606846977 % 63] = X[i]", ".*may write"),
        ("Y[N[i]] += X[i]", ".*may read"),
        ("Y[N[i]] = X[i]", ".*may write"),
        ("while N[0] < i: N[0] += 1", ".*N"),
        ("if X[i] > 0 or i == 0: S[0] = X[i]\n    Y[i] = S[0]", r".*S\[0\]"),
        ("S[i % 2] = X[i]\n    if i > 0: Y[i] = S[1 - i % 2]", ".*S"),
    ],
)
def test_a_cpu_runs_dependent_iterations_in_order(kind, statement, reason):
    body = f"S = T.alloc_buffer(2)\nfor i in T.{kind}(63):\n    {statement}"
    warning = f"loop `i` is not {kind} but runs in order, since {reason}"
    kernel = keeps_result(script(PARAMETERS, body), "cpu", *inputs(), warning=warning)
    assert "parallel" not in kernel.source("mlir").lower().replace("parallel_", "")


@pytest.mark.parametrize(
    "loops",
    [
        "for i in T.parallel(n):\n for j in range(m): F[i * m + j] = i",
        "for j in T.parallel(m):\n for i in range(n): F[i * m + j] = j",
        "for f in T.parallel(n * m): Y[f // m, f % m] = f",
        "for i in T.parallel(4):\n for j in range(i, m, 4): Y[0, j] = i",
        "for i in T.parallel(8): F[T.int32(i) + N[0]] = i",
        "for f in T.parallel(n * m): Y[f % (n * m) // m, f % m] = f",
        "for i in T.parallel(8): F[i ^ 3] = i",
        "for i in T.parallel(4):\n k = 0\n while k < i:\n  F[i] += k\n  k += 1",
        "for i in T.parallel(4):\n S[0] = i\n for j in range(3): S[j + 1] = S[j]\n F[i] = S[3]",
        "for i in T.parallel(4):\n if N[i] > 0: S[0] = 1\n else: S[0] = i\n F[i] = S[0]",
        "for i in T.parallel(4):\n for f in range(4): S[3 - f] = f + i\n F[i] = S[N[i]]",
        "for i in T.parallel(4):\n for f in range(4): S[f * f % 4] = i\n"
        " for f in range(4): F[i] += S[f * f % 4]",
        "S[0] = 7\nF[9] = S[0]\nfor i in T.parallel(4):\n S[0] = i\n F[i] = S[0]",
    ],
)
def test_independent_iterations_are_proved(loops):
    function = script(
        'Y: T.Buffer(("n", "m")), F: T.Buffer(64), N: T.Buffer(4, "int32")',
        f"S = T.alloc_buffer(4)\n{loops}",
    )
    arrays = np.zeros((5, 7), "float32"), np.zeros(64, "float32"), np.int32([3, 0, 1, 0])
    keeps_result(function, "cpu", *arrays)


@pytest.mark.parametrize(
    ("indices", "warning"),
    [
        ("f // (m * k), f // k % m, f % k", None),
        ("f // (m * k), f % (m * k) // k, f % k", None),
        ("f // k // m, f // k % m, f % k", None),
        ("f // (2 * m * k), f // k % m, f % k", "runs in order"),
        ("f // (m * k), f // m % m, f % k", "runs in order"),
        ("f // (m * k), f // k % m, f % k // 2", "runs in order"),
    ],
)
def test_three_axes_of_any_size_are_unfused(indices, warning):
    body = f"for f in T.parallel(n * m * k): Y[{indices}] = f"
    function = script('Y: T.Buffer(("n", "m", "k"))', body)
    keeps_result(function, "cpu", np.zeros((3, 5, 7), "float32"), warning=warning)


@pytest.mark.parametrize(
    ("store", "warning"),
    [
        ("vector.store %w, %flat[%at] : memref<32xf32>, vector<4xf32>", None),
        ("vector.store %wide, %flat[%at] : memref<32xf32>, vector<5xf32>", "runs in order"),
        ("vector.maskedstore %flat[%at], %four, %wide : {masked}", None),
        ("vector.maskedstore %flat[%at], %five, %wide : {masked}", "runs in order"),
    ],
)
def test_the_lanes_of_a_vector_are_followed_through_a_view(store, warning):
    module = tb.parse(f"""
    func.func @f(%X: memref<64xf32>, %Y: memref<4x8xf32>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c4 = arith.constant 4 : index
      %c5 = arith.constant 5 : index
      %flat = memref.collapse_shape %Y [[0, 1]] : memref<4x8xf32> into memref<32xf32>
      tir.for parallel %i from %c0 extent %c5 step %c1 {{
        %at = arith.muli %i, %c4 : index
        %x = memref.load %X[%i] : memref<64xf32>
        %w = vector.broadcast %x : f32 to vector<4xf32>
        %wide = vector.broadcast %x : f32 to vector<5xf32>
        %four = vector.create_mask %c4 : vector<5xi1>
        %five = vector.create_mask %c5 : vector<5xi1>
        {store.format(masked="memref<32xf32>, vector<5xi1>, vector<5xf32>")}
      }}
      return
    }}""")
    keeps_result(module["f"], "cpu", inputs()[0], np.zeros((4, 8), "float32"), warning=warning)


def test_a_conflict_that_takes_particular_arguments_names_them():
    reason = r'may write Y\[\d+\].*, as when n=\d+; .* annotate the loop as "independent"'
    function = script('Y: T.Buffer(("n",))', "for i in T.parallel(n): Y[i % 8] = i")
    keeps_result(function, "cpu", inputs()[0], warning=reason)


def test_scratch_that_is_read_after_the_loop_stays_shared():
    body = "S = T.alloc_buffer(1)\nfor i in T.parallel(64): S[0] = X[i]\nY[0] = S[0]"
    keeps_result(script(PARAMETERS, body), "cpu", *inputs(), warning="runs in order")


@pytest.mark.parametrize(("row", "warning"), [("%i", None), ("%c0", "runs in order")])
def test_a_callee_and_its_view_are_followed(row, warning):
    kind = "memref<8xf32, strided<[1], offset: ?>>"
    module = tb.parse(f"""
    func.func private @bump(%R: {kind}) {{
      affine.for %j = 0 to 8 {{
        %x = affine.load %R[%j] : {kind}
        %y = arith.addf %x, %x : f32
        affine.store %y, %R[%j] : {kind}
      }}
      return
    }}
    func.func @f(%A: memref<8x8xf32>) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      tir.for parallel %i from %c0 extent %c8 step %c1 {{
        %R = memref.subview %A[{row}, 0] [1, 8] [1, 1] : memref<8x8xf32> to {kind}
        func.call @bump(%R) : ({kind}) -> ()
      }}
      return
    }}""")
    keeps_result(module["f"], "cpu", inputs()[0].reshape(8, 8), warning=warning)


@pytest.mark.parametrize("step", ["parallel", "vectorize"])
def test_the_ir_records_that_the_user_vouched(step):
    body = """
    for i in range(64):
        with T.block("Y"):
            vi = T.axis.spatial(64, i)
            Y[N[vi]] += X[vi]
    """
    sch = tb.Schedule(script(PARAMETERS, body))
    getattr(sch, step)(*sch.get_loops("Y"), unchecked=True)
    assert "annotations {independent = true}" in str(sch.func)
    x, _, y = inputs()
    keeps_result(tb.parse(str(sch.func))["f"], "cpu", x, np.int32(np.argsort(x)), y)


def has_atomics(function):
    """A bounds check would report through one."""
    ptx = tb.compile(function, "cuda", check_bounds=False).source("ptx")
    return re.search(r"\b(atom|red)\.", ptx)


GRID = "for b in BX(4):\n for t in TX(16):\n  i = b * 16 + t\n  "


@pytest.mark.parametrize(
    "body",
    [
        GRID + "if X[i] > 0: Y[0] += 1",
        GRID + "Y[N[i]] -= X[i] * X[i]",
        GRID + "Y[N[i]] += X[i]\n  Y[N[i] + 1] += 2",
        GRID + "if X[i] > 1: Y[0] = 1",
        GRID + "for v in VX(2): Y[0] += 1",
        GRID + "for j in T.vectorized(4): Y[j] += 1",
        "for v in VX(4): Y[0] += 1",
        GRID + 'with T.block("sum"):\n   vi = T.axis.reduce(64, i)\n   Y[0] += X[vi]',
        """for b in BX(4):
            S = T.alloc_buffer(16, scope="shared")
            for t in TX(16): S[t] = 0
            for t in TX(16):
                S[N[b * 16 + t]] += X[b * 16 + t]
            for t in TX(16): S[0] += 1
            for t in TX(16): Y[t] += S[t]""",
    ],
)
def test_a_gpu_uses_atomics(body):
    function = script(PARAMETERS, bound(body))
    keeps_result(function, "gpusim", *inputs(), rtol=1e-5)
    assert has_atomics(function)


@pytest.mark.parametrize(
    ("dtype", "update"),
    [
        ("float32", "T.max({}, {})"),
        ("float64", "T.min({}, {})"),
        ("float32", "{} * {}"),
        ("float16", "{} + {}"),
        ("bfloat16", "T.max({}, {})"),
        ("int64", "{} * {}"),
        ("uint32", "T.min({}, {})"),
        ("int8", "{} + {}"),
        ("int32", "{} ^ {}"),
        ("bool", "{} or {}"),
    ],
)
def test_each_reducer_has_an_atomic(dtype, update):
    parameters = f'X: T.Buffer(64, "{dtype}"), N: T.Buffer(64, "int32"), Y: T.Buffer(64, "{dtype}")'
    function = script(parameters, bound(f"{GRID}Y[N[i]] = {update.format('Y[N[i]]', 'X[i]')}"))
    x, labels, y = inputs()
    x, y = (np.int64(each * 3).astype(numpy_type(dtype)) for each in (x + 1, y))
    keeps_result(function, "gpusim", x, labels, y, rtol=1e-6)
    assert has_atomics(function)


@pytest.mark.parametrize(
    "statement",
    [
        "if X[i] > 0: Y[0] = X[i]",
        "Y[N[i]] = Y[N[i]] * 2 + 1",
        "Y[N[0]] = X[i]",
        "Y[N[i]] += 1\n  X[i] = Y[N[i]]",
        "Y[N[i]] += 1\n  Y[N[i]] *= 2",
        "old = Y[N[i]]\n  Y[N[i]] += 1\n  Y[N[i]] = old + 2",
        "if X[i] > 0: Y[0] = 1\n  else: Y[0] = 2",
        "Y[N[i]] = Y[i]",
    ],
)
def test_a_gpu_refuses_the_rest(statement):
    with pytest.raises(tb.CompileError, match="loop `b` cannot be bound to blockIdx"):
        tb.compile(script(PARAMETERS, bound(GRID + statement)), "cuda")


def grid_stride(start, advance):
    body = f"{GRID}j = {start}\n  while j < n:\n   Y[j] = Y[j] * 2 + 1\n   {advance}"
    return script('Y: T.Buffer(("n",)), N: T.Buffer(64, "int32")', bound(body))


@pytest.mark.parametrize(
    ("start", "advance"), [("i", "j += 64"), ("T.int32(i)", "j = 128 + j"), ("i", "j += 64 * n")]
)
def test_a_while_loop_may_stride_over_the_grid(start, advance):
    function = grid_stride(start, advance)
    keeps_result(function, "gpusim", np.tile(inputs()[0], 3)[:150], inputs()[1])
    assert not has_atomics(function)


@pytest.mark.parametrize(
    ("start", "advance"),
    [
        ("i", "j += 63"),
        ("t", "j += 64"),
        ("i", "j += 64 + t"),
        ("i", "j += 64 + N[i]"),
        ("i", "j += j + 64"),
        ("i", "j += 64\n   if N[i] > 0: j += 1"),
        ("i", "j += 64\n   if j == 64: j = 65"),
    ],
)
def test_strides_that_may_meet_are_refused(start, advance):
    with pytest.raises(tb.CompileError, match="cannot be bound"):
        tb.compile(grid_stride(start, advance), "cuda")


NORMALIZE = """for b in BX(4):
 s = T.float32(1)
 for t in TX(16):
  {}
 for t in TX(16): Y[b * 16 + t] = X[b * 16 + t] / s"""


@pytest.mark.parametrize(
    ("body", "scope"),
    [
        (NORMALIZE.format("s += X[b * 16 + t] * X[b * 16 + t]"), "shared"),
        (NORMALIZE.format("s += 1"), "shared"),
        (NORMALIZE.format("for y in TY(2): s = T.max(s, X[b * 16 + t] + y)"), "shared"),
        (f"s = T.float32(1)\n{GRID}s += X[i]\nY[0] = s", "global"),
    ],
)
def test_threads_update_one_variable(body, scope):
    function, warning = script(PARAMETERS, bound(body)), f"`s` is made {scope}, not local"
    keeps_result(function, "gpusim", *inputs(), rtol=1e-5, warning=warning)
    with pytest.warns(match=warning):
        assert has_atomics(function)


@pytest.mark.parametrize("target", ["gpusim", "cuda"])
@pytest.mark.parametrize(
    "body",
    [
        NORMALIZE.format("s = s * 2 + X[t]"),
        NORMALIZE.format("s += X[t]\n  N[b * 16 + t] = T.int32(s)"),
        "for y in TY(4):\n s = T.float32(0)\n for t in TX(16): s += X[y * 16 + t]\n Y[y] = s",
    ],
)
def test_other_uses_of_one_variable_are_refused(body, target):
    with pytest.raises(tb.CompileError, match="loop `t` cannot be bound"):
        tb.compile(script(PARAMETERS, bound(body)), target)


def test_a_bound_scatter_states_that_its_indices_differ():
    function, (x, labels, y) = script(PARAMETERS, bound(GRID + "Y[N[i]] = X[i]")), inputs()
    kernel = keeps_result(function, "gpusim", x, np.int32(np.argsort(x)), y)
    assert not has_atomics(function)
    with pytest.raises(tb.SimulationError, match="race"):
        kernel(x, labels, y)


@pytest.mark.parametrize(
    "statement",
    [
        "j = i\n  if i > 15: j = 0\n  Y[j] = X[i]",
        "j = t\n  while j < 64 + N[0]:\n   Y[j % 64] = b\n   j += 16",
        "j = i * 2\n  for k in range(3):\n   if i < 30: Y[j] = X[i]\n   j += 1",
        "j = 0\n  if X[i] > 0: j = 1\n  Y[j] = X[i]",
        "j = i\n  if i > 15: j = 0\n  Y[N[j]] = X[i]",
        "Y[N[i // 2]] = X[i]",
        "Y[N[i // 2] + 1] = X[i]",
        "Y[1 if X[i] > 0 else 0] = X[i]",
        "Y[T.int32(N[i] > 0)] = X[i]",
        "Y[N[i] if i < 32 else 0] = X[i]",
    ],
)
def test_what_no_data_could_keep_apart_is_no_scatter(statement):
    with pytest.raises(tb.CompileError, match="cannot be bound"):
        tb.compile(script(PARAMETERS, bound(GRID + statement)), "cuda")


@pytest.mark.parametrize(
    "statement",
    [
        "j = T.min(N[i], 63)\n  Y[j] = X[i]",
        "Y[N[N[i]]] = X[i]",
        "Y[N[i] if i < 32 else i] = X[i]",
        "j = N[i] * 2\n  for k in range(2):\n   if i < 32:\n    Y[j] = X[i]\n    j += 1",
        "j = i * 2\n  for k in range(2):\n   if i < 32: Y[j] = X[i]\n   j += 1",
        "Y[N[i // 2] * 2 + i % 2] = X[i]",
    ],
)
def test_a_scatter_may_compute_its_slots(statement):
    function, (x, _, y) = script(PARAMETERS, bound(GRID + statement)), inputs()
    keeps_result(function, "gpusim", x, np.int32([*np.argsort(x[:32]), *range(32, 64)]), y)
    assert not has_atomics(function)


def test_a_loop_that_is_vouched_for_gets_no_atomics():
    body = 'for i in T.thread_binding(64, thread="threadIdx.x", annotations={"independent": True}):'
    function = script(PARAMETERS, body + "\n Y[N[i]] += X[i]")
    assert not has_atomics(function)


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize(
    ("lines", "expect"),
    [
        (["S[i] = X[i]", "Y[i] = S[63 - i]"], lambda x, n: x[::-1]),
        (
            ["S[i] = X[i]", "for k in range(4):", " if y == 0: S[k * 16 + t] += 9", "Y[i] = S[i]"],
            lambda x, n: x + 9,
        ),
        (["S[i] = 0", "S[N[i]] += 1", "Y[i] = S[i]"], lambda x, n: np.bincount(n, minlength=64)),
    ],
)
def test_shared_scratch_is_the_blocks_wherever_it_is_declared(place, lines, expect):
    heads = ["for b in BX(1):", "for y in TY(4):", "for t in TX(16):", "i = y * 16 + t"]
    text = [" " * depth + head for depth, head in enumerate(heads)]
    text.insert(place, " " * place + 'S = T.alloc_buffer(64, scope="shared")')
    function = script(PARAMETERS, bound("\n".join([*text, *("   " + line for line in lines)])))
    x, labels, y = inputs()
    tb.compile(function, "gpusim")(x, labels, y)
    np.testing.assert_array_equal(y, expect(x, labels))


def test_a_scan_written_for_one_thread():
    body = """
    for t in TX(64):
        S = T.alloc_buffer(64, scope="shared")
        S[t] = X[t]
        for k in range(6):
            if t >= 1 << k:
                S[t] += S[t - (1 << k)]
        Y[t] = S[t]
    """
    x, labels, y = inputs()
    tb.compile(script(PARAMETERS, bound(body)), "gpusim")(x, labels, y)
    np.testing.assert_allclose(y, x.cumsum(), atol=1e-5)


def test_a_running_maximum_is_not_taken_for_the_blocks():
    body = """
    S = T.alloc_buffer(1, scope="shared")
    for t in TX(64):
        if t == 0:
            S[0] = -9
        S[0] = T.max(S[0], X[t])
        Y[t] = S[0]
    """
    with pytest.raises(tb.CompileError, match="cannot be bound"):
        tb.compile(script(PARAMETERS, bound(body)), "gpusim")


def test_blocks_do_not_share_what_is_declared_outside_their_kernel():
    body = f'S = T.alloc_buffer(16, scope="shared")\n{GRID}S[t] = X[i]\n  Y[i] = S[15 - t]'
    function, (x, labels, y) = script(PARAMETERS, bound(body)), inputs()
    tb.compile(function, "gpusim")(x, labels, y)
    np.testing.assert_array_equal(y, x.reshape(4, 16)[:, ::-1].ravel())
    assert "st.shared" in tb.compile(function, "cuda").source("ptx")


def test_scratch_that_is_made_global_is_checked_as_such():
    kernel = "\nfor t in TX(16):\n S[t] = X[t]\n Y[t] = S[15 - t]"
    body = f'S = T.alloc_buffer(16, scope="shared"){kernel}\nY[0] = S[0]'
    with pytest.warns(match="made global"), pytest.raises(tb.CompileError, match="cannot be bound"):
        tb.compile(script(PARAMETERS, bound(body)), "cuda")


@pytest.mark.parametrize("place", range(2))
def test_local_scratch_is_the_threads_wherever_it_is_declared(place):
    lines = [
        "for b in BX(1):",
        " for t in TX(16): L[0] = 0",
        " for k in range(4):",
        "  for t in TX(16): L[0] += X[k * 16 + t]",
        " for t in TX(16): Y[t] = L[0]",
    ]
    lines.insert(place, " " * place + 'L = T.alloc_buffer(1, scope="local")')
    x, labels, y = inputs()
    tb.compile(script(PARAMETERS, bound("\n".join(lines))), "gpusim")(x, labels, y)
    np.testing.assert_allclose(y[:16], x.reshape(4, 16).sum(0), atol=1e-6)


@pytest.mark.parametrize("vocabulary", [50, 1300])
@pytest.mark.sampled(2)
def test_tvms_token_sampler(vocabulary):
    from tvm.relax.backend.gpu_generic.sampling import gpu_multinomial_from_uniform

    function, rng = tb.from_tvm(gpu_multinomial_from_uniform()), np.random.default_rng(0)
    odds = rng.dirichlet(np.ones(vocabulary), 3).astype("float32")
    draws, rows = rng.random((6, 1), "float32"), rng.integers(0, 3, (6, 1))
    tb.compile(function, "gpusim")(odds, draws, rows, tokens := np.zeros((6, 1), "int64"))
    expected = (np.cumsum(odds, 1, "float64")[rows[:, 0]] < draws).sum(1)
    np.testing.assert_array_equal(tokens[:, 0], expected)
    assert re.search(r"\bbar\.", tb.compile(function, "cuda").source("ptx"))
