"""Buffers with declared strides and offsets, and the script's layout options."""

import itertools
import re

import numpy as np
import pytest

import tirbridge as tb
from support.mock_cuda import DeviceArray, compile_and_emulate, with_mock_driver
from support.running import assert_round_trips, numpy_type, script
from tirbridge import script as T

RUNNERS = {
    "interpreter": tb.interpret,
    "cpu": tb.compile,
    "checked": lambda function: tb.compile(function, debug=True),
    "gpusim": lambda function: tb.compile(function, "gpusim"),
}
every_runner = pytest.mark.parametrize("runner", RUNNERS.values(), ids=RUNNERS)


def numbers(*shape, dtype="float32"):
    return (np.arange(np.prod(shape)) % 97).reshape(shape).astype(numpy_type(dtype))


def doubling(a="", b="", shape='("n", "m")', loops=("range(n)", "range(m)"), dtype="float32"):
    return script(
        f'A: T.Buffer({shape}, "{dtype}", {a}), B: T.Buffer({shape}, "{dtype}", {b})',
        f"for i in {loops[0]}:\n  for j in {loops[1]}:\n    B[i, j] = A[i, j] + A[i, j]",
    )


ANY = doubling('strides=("a0", "a1")', 'strides=("b0", "b1")')

# The options, and a view of shape (6, 20) that has those strides.
VIEWS = {
    "padded rows": ("strides=(44, 1)", lambda x: x[:6, :20]),
    "offset": ("strides=(44, 1), elem_offset=47", lambda x: x[1:7, 3:23]),
    "aligned offset": ("strides=(44, 1), elem_offset=4", lambda x: x[:6, 4:24]),
    "offset before the array": ("strides=(44, 1), elem_offset=1001", lambda x: x[:6, :20]),
    "only an offset": ("elem_offset=5", lambda x: x.reshape(-1)[5:125].reshape(6, 20)),
    "every other": ("strides=(88, 2)", lambda x: x[:12:2, 4::2]),
    "transposed": ("strides=(1, 44)", lambda x: x[:20, :6].T),
    "symbolic rows": ('strides=("{}0", 1), elem_offset="{}o"', lambda x: x[2:8, 4:24]),
    "odd symbolic rows": (
        'strides=("{}0", 1)',
        lambda x: x.reshape(-1)[:126].reshape(6, 21)[:, :20],
    ),
    "symbolic": ('strides=("{}0", "{}1")', lambda x: x[3:23, 1:19:3].T),
}
CPU_LOOPS = ("T.parallel(6)", "T.vectorized(20)")
GPU_LOOPS = ('T.thread_binding(6, thread="threadIdx.x")', "T.vectorized(20)")


def check_view(name, loops, run, dtype="float32"):
    """Nothing outside the view may change."""
    options, cut = VIEWS[name]
    a, b = (options.replace("{}", letter) for letter in "ab")
    function = doubling(a, b, "(6, 20)", loops, dtype)
    source, target = numbers(24, 44, dtype=dtype), np.full((24, 44), 7, numpy_type(dtype))
    expected = target.copy()
    cut(expected)[...] = cut(source) + cut(source)
    run(function, cut(source), cut(target))
    np.testing.assert_array_equal(target, expected)
    return function


@pytest.mark.parametrize("name", VIEWS)
@pytest.mark.parametrize("runner", ["interpreter", "cpu", "gpusim"])
@pytest.mark.sampled(3)
def test_a_matching_view_is_used_in_place(name, runner):
    loops = GPU_LOOPS if runner == "gpusim" else CPU_LOOPS
    function = check_view(name, loops, lambda f, *arrays: RUNNERS[runner](f)(*arrays))
    assert_round_trips(function)
    assert tb.structural_equal(tb.parse(str(function))["f"], function)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16"])
@every_runner
def test_offsets_count_elements(dtype, runner):
    loops = ("range(6)", "range(20)")
    if dtype == "bool":
        function = script(
            'A: T.Buffer((3,), "bool", strides=(2,), elem_offset=3), B: T.Buffer((3,), "bool")',
            "for i in range(3):\n  B[i] = not A[i]",
        )
        a, b = np.array([1, 1, 0, 1, 1, 0], bool), np.zeros(3, bool)
        runner(function)(a[::2], b)
        assert b.tolist() == [False, True, False]
    else:
        check_view("offset", loops, lambda f, *arrays: runner(f)(*arrays), dtype)


@pytest.mark.sampled(2)
@pytest.mark.parametrize("name", ["offset", "aligned offset", "odd symbolic rows", "symbolic"])
@with_mock_driver
def test_cuda_kernels_take_views(name):
    def run(function, *arrays):
        compile_and_emulate(function)(*(DeviceArray(each, lead=4096) for each in arrays))

    check_view(name, GPU_LOOPS, run)


def test_wide_loads_need_a_unit_stride():
    def ptx(options):
        function = doubling(options, "", "(6, 20)", GPU_LOOPS)
        return tb.compile(function, "cuda").source("ptx")

    wide = re.compile(r"ld\.global\S*\.(v4\.[bf]32|v2\.[bu]64)")
    assert wide.search(ptx('strides=("lda", 1)'))
    assert not wide.search(ptx("strides=(88, 2)"))
    assert not wide.search(ptx("strides=(44, 1), elem_offset=1"))


@every_runner
def test_other_strides_are_refused(runner):
    run = runner(doubling("strides=(17, 1)", "", "(4, 8)", ("range(4)", "range(8)")))
    b = np.zeros((4, 8), "float32")
    with pytest.raises(ValueError, match=r"`A` must have element strides \(17, 1\).*\(8, 1\)"):
        run(numbers(4, 8), b)
    with pytest.raises(ValueError, match=r"`B` must be contiguous.*\(8, 1\).*\(17, 1\)"):
        run(numbers(4, 17)[:, :8], numbers(4, 17)[:, :8])
    assert not b.any()


@every_runner
def test_a_wrong_shape_is_refused_with_both(runner):
    run = runner(doubling("", "strides=(17, 1)", "(4, 8)", ("range(4)", "range(8)")))
    for wrong in (32,), (8, 4), (4, 2, 4):
        both = rf"shape \(4, 8\).*{re.escape(str(wrong))}"
        with pytest.raises(ValueError, match="`A`.*" + both):
            run(numbers(*wrong), numbers(4, 17)[:, :8])
        with pytest.raises(ValueError, match="`B`.*" + both):
            run(numbers(4, 8), numbers(*wrong))


@every_runner
def test_symbolic_strides(runner):
    run, b = runner(ANY), np.zeros((3, 4), "float32")
    for a in numbers(4, 3).T, np.broadcast_to(numbers(4), (3, 4)), numbers(9, 9)[::3, 1::2]:
        run(a, b)
        np.testing.assert_array_equal(b, 2 * a)
    run(numbers(3, 4)[::-1], b)
    np.testing.assert_array_equal(b, 2 * numbers(3, 4)[::-1])
    folded = np.lib.stride_tricks.as_strided(b, (3, 4), (8, 4))
    with pytest.raises(ValueError, match=r"`B` must not overlap itself.*\(2, 1\)"):
        run(numbers(3, 4), folded)
    run(numbers(3, 4)[:0], b[:0])


@every_runner
def test_strides_can_be_tied_and_read(runner):
    function = script(
        'A: T.Buffer(("n", "m"), strides=("lda", 1)), B: T.Buffer(("k", "m"), strides=("lda", 1)),'
        ' C: T.Buffer(("k", "m"), strides=("m + gap", 1)), gap: T.int32',
        "for i, j in T.grid(k, m):\n  C[i, j] = A[0, j] + B[i, j] + lda",
    )
    assert_round_trips(function)
    run, b, c = runner(function), numbers(3, 9)[:, :4], np.zeros((3, 6), "float32")[:, :4]
    for a in numbers(2, 9)[:, :4], numbers(1, 4), numbers(2, 50)[::-1][:1, :4]:
        run(a, b, c, 2)
        np.testing.assert_array_equal(c, a[0] + b + 9)
    with pytest.raises(ValueError, match=r"`B` must .*\(4, 1\) in this call.*\(9, 1\)"):
        run(numbers(2, 4), b, c, 2)
    with pytest.raises(ValueError, match=r"`C` must .*\(7, 1\) in this call.*\(6, 1\)"):
        run(b, b, c, 3)


@every_runner
def test_the_stride_of_a_unit_axis_is_free(runner):
    function = doubling("strides=(17, 2)", "strides=(0, 1)", "(1, 4)", ("range(1)", "range(4)"))
    a, b = numbers(3, 8)[1:2, ::2], np.zeros((1, 4), "float32")
    runner(function)(a, b)
    np.testing.assert_array_equal(b, 2 * a)


@pytest.mark.parametrize("runner", [tb.interpret, tb.compile])
@pytest.mark.parametrize("width", [8, 9])
def test_views_are_refused_exactly_when_they_share_an_element(runner, width):
    run, outcomes = runner(ANY), set()
    starts = itertools.product(range(3), range(3), (1, 2), (1, 2, 3))
    cuts = [np.s_[r : r + 3 * dr : dr, c : c + 3 * dc : dc] for r, c, dr, dc in starts]
    cuts = [cut for cut in cuts if numbers(9, width)[cut].shape == (3, 3)]
    places = np.arange(9 * width).reshape(9, width)
    for first, second in itertools.product(cuts[::3], cuts):
        x = numbers(9, width)
        outcomes.add(meets := bool(np.intersect1d(places[first], places[second]).size))
        expected = x.copy()
        if meets and first != second:
            with pytest.raises(ValueError, match="`B` must not overlap another"):
                run(x[first], x[second])
        else:
            expected[second] = 2 * x[first]
            run(x[first], x[second])
        np.testing.assert_array_equal(x, expected)
    assert outcomes == {False, True}


@pytest.mark.parametrize("runner", ["interpreter", "cpu", "gpusim"])
def test_interleaved_views(runner):
    loops = GPU_LOOPS if runner == "gpusim" else CPU_LOOPS
    x = numbers(6, 40)
    even = x[:, ::2].copy()
    function = doubling("strides=(40, 2)", "strides=(40, 2)", "(6, 20)", loops)
    RUNNERS[runner](function)(x[:, ::2], x[:, 1::2])
    np.testing.assert_array_equal(x[:, ::2], even)
    np.testing.assert_array_equal(x[:, 1::2], 2 * even)


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
def test_schedules_keep_strides(target):
    function = script(
        'A: T.Buffer((16, "k"), strides=("lda", 1)), B: T.Buffer(("k", 24), strides=(1, "ldb")),'
        " C: T.Buffer((16, 24), strides=(30, 1), elem_offset=2)",
        """
        S = T.alloc_buffer((16, 24), strides=(25, 1), elem_offset=3)
        for i, j, r in T.grid(16, 24, k):
            with T.block("S"):
                vi, vj, vr = T.axis.remap("SSR", [i, j, r])
                with T.init():
                    S[vi, vj] = 0.0
                S[vi, vj] += A[vi, vr] * B[vr, vj]
        for i, j in T.grid(16, 24):
            with T.block("C"):
                vi, vj = T.axis.remap("SS", [i, j])
                C[vi, vj] = S[vi, vj] + lda
        """,
    )
    sch = tb.Schedule(function)
    i, j, r = sch.get_loops("S")
    outer, inner = sch.split(i, [None, 4])
    sch.reorder(outer, r, inner, j)
    sch.compute_at(sch.cache_read("S", "B", "local"), r)
    sch.reverse_compute_at("C", outer)
    sch.set_scope("S", 0, "local")
    sch.vectorize(j)
    sch.parallel(outer) if target == "cpu" else sch.bind(outer, "blockIdx.x")
    with pytest.raises(tb.ScheduleError, match="declares its strides"):
        sch.storage_align("S", 0, 0, 32, 1)
    assert "strides=(25, 1), elem_offset=3" in assert_round_trips(sch.func)
    a, b = numbers(16, 11)[:, :7], numbers(24, 9)[:, :7].T
    for run in tb.interpret(sch), tb.compile(sch, target):
        c = np.zeros((16, 30), "float32")
        run(a, b, c[:, 2:26])
        np.testing.assert_array_equal(c, np.pad(a @ b + 11, [(0, 0), (2, 4)]))


@pytest.mark.parametrize("options", ["strides=(9, 1), elem_offset=2", "axis_separators=[1]"])
def test_shared_tiles(options):
    function = script(
        'A: T.Buffer((16, 8), strides=("lda", 1)), B: T.Buffer((16, 8), axis_separators=[1])',
        f"""
        for b in T.thread_binding(2, thread="blockIdx.x"):
            S = T.alloc_buffer((8, 8), scope="shared", {options})
            for i in T.thread_binding(8, thread="threadIdx.x"):
                for j in T.vectorized(8):
                    S[i, j] = A[8 * b + i, j]
            for i in T.thread_binding(8, thread="threadIdx.x"):
                for j in T.vectorized(8):
                    B[8 * b + i, j] = S[j, i]
        """,
    )
    a, b = numbers(16, 12)[:, 4:], np.zeros((16, 8), "float32")
    tb.compile(function, "gpusim")(a, b)
    np.testing.assert_array_equal(b, np.vstack([a[:8].T, a[8:].T]))
    assert "bar.sync" in tb.compile(function, "cuda").source("ptx")


def test_exported_kernels_check_strides(tmp_path):
    tb.compile(ANY).export(tmp_path / "any.so")
    run, x = tb.load(tmp_path / "any.so"), numbers(4, 6)
    even = x[:, ::2].copy()
    run(x[:, ::2], x[:, 1::2])
    np.testing.assert_array_equal(x[:, 1::2], 2 * even)
    with pytest.raises(ValueError, match="overlap"):
        run(x[:, :3], x[:, 2:5])


@every_runner
def test_sizes_of_strided_buffers_can_be_read(runner):
    function = script(
        'A: T.Buffer(("n",), strides=(3,)), B: T.Buffer((4,))',
        """
        S = T.alloc_buffer((4,), strides=(2,))
        for i in range(4):
            S[i] = 0.0
            if A[i] > 0:
                S[i] = A[T.dim(A, 0) - 1 - i]
        for i in range(4):
            B[i] = S[T.dim(S, T.int64(A[0])) - 1 - i]
        """,
    )
    b = np.zeros(4, "float32")
    runner(function)(numbers(15)[::3], b)
    assert b.tolist() == [3, 6, 9, 0]


def test_tvm_spelling():
    @T.prim_func
    def function(a: T.handle, b: T.handle):
        n, s0, s1, start = T.int32(), T.int32(), T.int32(), T.int32()
        A = T.match_buffer(a, (n, 2), strides=[s0, s1], elem_offset=start, offset_factor=1)
        B = T.match_buffer(b, (n,), align=64, scope="global")
        for i in range(n):
            B[i] = A[i, 0] - A[i, 1] + start

    assert "memref<?x2xf32, strided<[?, ?], offset: ?>>" in str(function)
    assert_round_trips(function)
    b = np.zeros(5, "float32")
    tb.compile(function)(numbers(2, 5).T, b)
    assert b.tolist() == [-5] * 5


def test_mlir_types():
    def parsed(layout):
        kind = f"memref<2x3xf32, {layout}>"
        return tb.parse(f"""
            func.func @f(%A: {kind}, %x: f32) {{
              %c1 = arith.constant 1 : index
              memref.store %x, %A[%c1, %c1] : {kind}
              return
            }}""")["f"]

    for layout in "strided<[3, 1]>", "strided<[?, ?], offset: ?>":
        assert_round_trips(parsed(layout))
        for runner in RUNNERS.values():
            a = np.zeros((2, 3), "float32")
            runner(parsed(layout))(a, 1.0)
            assert a.tolist() == [[0, 0, 0], [0, 1, 0]]
    for runner in RUNNERS.values():
        a = np.zeros((2, 3), "float32")
        runner(parsed("strided<[-3, 1], offset: 3>"))(a[::-1], 1.0)
        assert a.tolist() == [[0, 1, 0], [0, 0, 0]]


def with_options(options):
    return script(f"A: T.Buffer((8, 12), {options})", "A[0, 0] = 0.0")


@pytest.mark.parametrize(
    ("options", "attribute"),
    [
        ("axis_separators=[1]", "tir.separators = array<i64: 1>"),
        (
            "index_map=lambda i, j: (j // 4, T.AXIS_SEPARATOR, i, j % 4)",
            "(d0, d1) -> (d1 floordiv 4, d0, d1 mod 4), separators = [1]>",
        ),
        ("index_map=lambda i, j: (7 - i, (j - 3 * i) % 12)", "(-d0 + 7, (d1 - d0 * 3) mod 12)"),
        ("index_map=lambda *x: [k + 1 for k in x[::-1]]", "(d1 + 1, d0 + 1)"),
        ("index_map=lambda i, j: -(i // 2) * 24 + -i % 2 + j * 2", "tir.layout"),
        ('index_map=T.mlir_attr("#tir.index_map<(i, j) -> (i ceildiv 2, i, j)>")', "ceildiv"),
        (
            'packed=[{"map": lambda i: (i // 12, i % 12), "shape": [-1], "pad_value": 0.5}]',
            "pad_value = 5.000000e-01",
        ),
    ],
)
def test_layout_options_round_trip(options, attribute):
    function = with_options(options)
    assert attribute in str(function)
    assert str(T.from_source(assert_round_trips(function))) == str(function)
    assert tb.structural_equal(function, with_options("")) == options.startswith("packed")


def test_maps_come_from_python():
    block = 4

    def blocked(i, j):
        return j // block, T.AXIS_SEPARATOR, i, j % block

    given = tb.IndexMap.from_func(blocked)

    @T.prim_func
    def function(A: T.Buffer((8, 12), index_map=lambda i, j: blocked(i, j))):
        R = T.alloc_buffer((8, 12), index_map=given)
        S = T.alloc_buffer((8, 12), index_map=lambda i, j: blocked(i, j))
        A[0, 0] = R[0, 0] + S[0, 0]

    text = "index_map=lambda i, j: (j // 4, T.AXIS_SEPARATOR, i, j % 4)"
    assert assert_round_trips(function).count(text) == 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("strides=(1,)", "rank 2, but 1 strides"),
        ("strides=(-12, 1)", "from 0 to"),
        ("strides=3", "must be a list"),
        ('strides=("2 * s", 1)', "no parameter has `s`"),
        ("strides=(13, 1), axis_separators=[1]", "cannot have an index map or separators"),
        ("axis_separators=[2]", "separators must rise"),
        ("axis_separators=[1.0]", "constant integers"),
        ("index_map=lambda i: i", "fails on 2 indices"),
        ("index_map=lambda i, j: i * j", "only by constants"),
        ("index_map=lambda i, j: (i // 0, j)", "by"),
        ("index_map=lambda i, j: i ^ j", "uses only its indices"),
        ("index_map=lambda i, j: (i + 2**70, j)", "too large|fit"),
        ("index_map=lambda i, j: (T.AXIS_SEPARATOR, i, j)", "separators must rise"),
        ("index_map=3", "a lambda or"),
        ('packed=[{"shape": [8]}]', "each item of `packed`"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(tb.ScriptError, match=cause):
        with_options(options)


@pytest.mark.parametrize(
    ("options", "cause"),
    [("strides=(3, 1)", "overlap"), ("strides=(n, 1)", "needs constants")],
)
def test_bad_scratch(options, cause):
    with pytest.raises(tb.ScriptError, match=cause):
        script('A: T.Buffer(("n",))', f"S = T.alloc_buffer((4, 4), {options})")
