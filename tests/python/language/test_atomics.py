import numpy as np
import pytest

import tirbridge as tb
from support import simt_programs
from support.assembling import assemble
from support.running import assert_same, noise, numpy_type, run_everywhere, script
from support.simt_programs import kernel
from tirbridge import script as T

LABELS = np.random.default_rng(0).integers(0, 7, 3000).astype("int32")
UPDATES = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
CASES = [
    *((name, dtype) for name in UPDATES for dtype in ("int32", "uint8", "int64", "uint32")),
    *((name, dtype) for name in ("add", "min", "max") for dtype in ("float32", "float64")),
    *((name, dtype) for name in ("min", "max") for dtype in ("float16", "bfloat16")),
]


@pytest.mark.sampled(3)
@pytest.mark.parametrize(("name", "dtype"), CASES)
@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_an_update_gives_numpys_result(name, dtype, target, tmp_path):
    loops = {"cpu": ("T.parallel(30)", "range(100)"), "gpusim": ("BX(30)", "TX(100)")}[target]
    function = kernel(
        f'X: T.Buffer(3000, "{dtype}"), N: T.Buffer(3000, "int32"), Y: T.Buffer(7, "{dtype}")',
        f"""
        for b in {loops[0]}:
            for t in {loops[1]}:
                T.atomic_{name}(Y[N[b * 100 + t]], X[b * 100 + t])
        """,
    )
    x, y = ((noise(n) * 90).astype("int64" if "int" in dtype else "float32") for n in (3000, 7))
    x, y = x.astype(numpy_type(dtype)), y.astype(numpy_type(dtype))
    UPDATES[name].at(expected := y.copy(), LABELS, x)
    for *_, got in run_everywhere(function, x, LABELS, y, targets=[target]):
        assert_same(got, expected, rtol=2e-3 if (name, dtype) == ("add", "float32") else 1e-9)
    if target == "gpusim":
        assemble(tb.compile(function, "cuda"), tmp_path)


@pytest.mark.parametrize(("loop", "target"), [("T.parallel", "cpu"), ("TX", "gpusim")])
def test_a_counter_hands_out_each_slot_once(loop, target):
    vouch = ', annotations={"independent": True}' * (target == "cpu")
    function = kernel(
        'X: T.Buffer(900), C: T.Buffer(1, "int32"), Y: T.Buffer(900)',
        f"""
        for i in {loop}(900{vouch}):
            if X[i] > 0:
                Y[T.atomic_add(T.address_of(C[0]), 1)] = X[i]
        """,
    )
    x, count = noise(900), np.zeros(1, "int32")
    for _, (total,), y in run_everywhere(function, x, count, x * 0, targets=[target]):
        assert total == (x > 0).sum()
        np.testing.assert_array_equal(np.sort(y[:total]), np.sort(x[x > 0]))


@pytest.mark.parametrize(("loop", "target"), [("T.parallel", "cpu"), ("TX", "gpusim")])
def test_a_loop_of_compare_and_swap_updates_any_way(loop, target, tmp_path):
    function = kernel(
        "X: T.Buffer(200), Y: T.Buffer(1)",
        f"""
        for i in {loop}(200):
            seen = T.float32(0)
            while True:
                old = T.atomic_cas(Y[0], seen, T.hypot(seen, X[i]))
                if old == seen:
                    break
                seen = old
        """,
    )
    x = noise(200)
    for _, y in run_everywhere(function, x, np.zeros(1, "float32"), targets=[target]):
        assert_same(y, [np.linalg.norm(x)], rtol=1e-5)
    if target == "gpusim":
        compiled = tb.compile(function, "cuda")
        assert "cas" in compiled.source("ptx")
        assemble(compiled, tmp_path)


def test_split_k(tmp_path):
    function, a, b, c = simt_programs.split_k(), noise(6, 48), noise(48, 32), noise(6, 32)
    for *_, got in run_everywhere(function, a, b, c, targets=["gpusim", "cpu"]):
        assert_same(got, c + a @ b, rtol=1e-4)
    assemble(tb.compile(function, "cuda"), tmp_path)


def test_a_histogram_in_shared_memory(tmp_path):
    function, labels = simt_programs.shared_histogram(), LABELS[:600].reshape(3, 200) * 3
    for _, got in run_everywhere(function, labels, np.zeros(20, "int32"), targets=["gpusim"]):
        np.testing.assert_array_equal(got, np.bincount(labels.ravel(), minlength=20))
    assert ".shared" in tb.compile(function, "cuda").source("ptx").partition("atom")[2][:40]


def test_a_lock_orders_plain_accesses():
    function, x, zero = simt_programs.locked_sum(), noise(3, 8), np.zeros(1, "int32")
    for *_, got in run_everywhere(function, x, zero, np.zeros(1, "float32"), targets=["gpusim"]):
        assert_same(got, [x.sum()], rtol=1e-5)
    unlocked = T.from_source(function.script().replace("T.atomic_cas(L[0], 0, 1)", "L[0]"))
    with pytest.raises(tb.SimulationError, match="data race"):
        tb.compile(unlocked, "gpusim")(x, zero, np.zeros(1, "float32"))


def test_a_spin_that_the_simulator_cannot_run_is_reported():
    function = kernel(
        'L: T.Buffer(1, "int32")',
        """
        for t in TX(4):
            while T.atomic_cas(L[0], 0, 1) != 0:
                pass
            T.atomic_exchange(L[0], 0)
        """,
    )
    (after,), *_ = run_everywhere(function, np.zeros(1, "int32"))
    assert after == 0
    with pytest.raises(tb.SimulationError, match="would wait here forever"):
        tb.compile(function, "gpusim")(after)


def test_a_macro_runs_its_argument_once():
    @T.macro
    def twice(Y, at):
        Y[at] = 1
        Y[at + 4] = 2

    @T.prim_func
    def f(C: T.Buffer(1, "int32"), Y: T.Buffer(8, "int32")):
        twice(Y, T.atomic_add(C[0], 1))

    for count, y in run_everywhere(f, np.int32([2]), np.zeros(8, "int32")):
        assert count == 3
        assert y.tolist() == [0, 0, 1, 0, 0, 0, 2, 0]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("T.atomic_add(X[0] + 1, 1)", "takes one element of a buffer"),
        ("T.atomic_add(X[0:2], 1)", "takes one element of a buffer"),
        ("T.atomic_xor(X[0], 1)", "needs integers"),
        ("T.atomic_add(B[0], 1)", "which holds bool"),
        ("X[1] = [T.atomic_add(X[0], 1), 2][1]", "nothing would run it"),
    ],
)
def test_a_bad_atomic_is_refused_at_its_line(line, message):
    with pytest.raises(tb.ScriptError, match=f"(?s):3.*{message}"):
        script('X: T.Buffer(4), B: T.Buffer(4, "bool")', line)


SCATTER_ADD = """
    for i, j in T.grid(60, 50):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[N[vi * 50 + vj]] = {}
    """
SCATTER_BUFFERS = 'X: T.Buffer(3000), N: T.Buffer(3000, "int32"), Y: T.Buffer(7)'


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@pytest.mark.parametrize("name", ["add", "max"])
def test_parallel_and_bind_take_a_scatter(name, target):
    old, term = "Y[N[vi * 50 + vj]]", "X[vi * 50 + vj]"
    update = f"{old} + {term} * 0.5" if name == "add" else f"T.max({old}, {term} * 0.5)"
    sch = tb.Schedule(script(SCATTER_BUFFERS, SCATTER_ADD.format(update)))
    i, j = sch.get_loops("Y")
    if target == "cpu":
        sch.parallel(i)
    else:
        sch.bind(i, "blockIdx.x")
        sch.bind(j, "threadIdx.x")
    assert f"T.atomic_{name}(" in sch.func.script()
    x, y = noise(3000), noise(7)
    UPDATES[name].at(expected := y.astype("float64"), LABELS, x * 0.5)
    for *_, got in run_everywhere(sch.func, x, LABELS, y, targets=[target]):
        assert_same(got, expected, rtol=1e-4)


@pytest.mark.parametrize(
    "update", ["X[vi]", "Y[N[vi * 50 + vj]] * 2 + 1", "Y[N[vi * 50 + vj]] + Y[0]"]
)
def test_a_scatter_whose_order_matters_is_refused(update):
    sch = tb.Schedule(script(SCATTER_BUFFERS, SCATTER_ADD.format(update)))
    with pytest.raises(tb.ScheduleError, match=r"Y\["):
        sch.parallel(sch.get_loops("Y")[0])
    assert "atomic" not in sch.func.script()


@pytest.mark.parametrize(
    ("name", "dtype"),
    [("add", "int4"), ("max", "int4"), ("min", "uint4"), ("max", "float8_e4m3fn")],
)
@pytest.mark.parametrize(("loop", "target"), [("T.parallel", "cpu"), ("TX", "gpusim")])
def test_an_update_of_a_narrow_type(name, dtype, loop, target, tmp_path):
    function = kernel(
        f'X: T.Buffer(24, "{dtype}"), N: T.Buffer(24, "int32"), Y: T.Buffer(7, "{dtype}")',
        f"for t in {loop}(24):\n    T.atomic_{name}(Y[N[t]], X[t])",
    )
    wide = "int8" if "int" in dtype else "float32"
    x, y = ((noise(n) * 5).astype(wide).astype(dtype) for n in (24, 7))
    UPDATES[name].at(expected := y.astype(wide), LABELS[:24], x.astype(wide))
    for *_, got in run_everywhere(function, x, LABELS[:24], y, targets=[target]):
        assert_same(got.astype(wide), expected.astype(dtype).astype(wide))
    if target == "gpusim":
        assemble(tb.compile(function, "cuda"), tmp_path)


@pytest.mark.parametrize("dtype", ["uint4", "float8_e5m2"])
def test_a_bound_histogram_of_a_narrow_type(dtype, tmp_path):
    parameters = f'N: T.Buffer(20, "int32"), Y: T.Buffer(7, "{dtype}")'
    function = kernel(parameters, "for t in TX(20):\n    Y[N[t]] += 1")
    for _, got in run_everywhere(function, LABELS[:20], np.zeros(7, dtype), targets=["gpusim"]):
        assert_same(got.astype("int64"), np.bincount(LABELS[:20]))
    assemble(tb.compile(function, "cuda"), tmp_path)


def test_compare_and_swap_leaves_the_other_half_of_a_byte():
    body = "for t in T.parallel(7):\n    Old[t] = T.atomic_cas(Y[t], -3, 5)"
    function = kernel('Y: T.Buffer(7, "int4"), Old: T.Buffer(7, "int32")', body)
    y = np.int8([-3, 0, 7, -3, -3, -3, -8])
    for got, old in run_everywhere(function, y.astype("int4"), np.zeros(7, "int32")):
        assert_same(got.astype("int8"), np.where(y == -3, 5, y))
        assert_same(old, y)
