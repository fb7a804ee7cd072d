"""Software pipelining. The kernels run in the simulator, not on a GPU."""

import re

import numpy as np
import pytest

import tirbridge as tb
from support.gpu_programs import agrees, bound, buffers
from support.programs import matmul
from support.running import assert_same, numpy_type, script

# Each thread sums the mirrored part of each tile, so it reads what others fetched.
TILES = """
for t in T.thread_binding(8, thread="threadIdx.x"):
    for i in range(X.shape[0]):
        for k in T.serial((X.shape[1] + {tile} - 1) // {tile}, annotations={annotations}):
            S = T.alloc_buffer({tile}, "{dtype}", scope="shared")
            for u in T.thread_binding(8, thread="threadIdx.x"):
                for v in T.vectorized({width}):
                    at = k * {tile} + u * {width} + v
                    {fill}
            for v in range({width}):
                if k * {tile} + {tile} - 1 - (t * {width} + v) < {end}:
                    Y[i, t] += S[{tile} - 1 - (t * {width} + v)]
"""
GUARDED = "if at < X.shape[1]:\n                        S[u * {width} + v] = X[i, at]"
PADDED = "S[u * {width} + v] = T.if_then_else(at < X.shape[1], X[i, at], 0)"
THREADS = "threadIdx.y", "threadIdx.x"


def stages(*numbers, **more):
    return {f"software_pipeline_{key}": list(value) for key, value in more.items()} | {
        "software_pipeline_stage": list(numbers)
    }


def tiles(shape, annotations, fill=GUARDED, width=1, dtype="float32"):
    body = TILES.format(
        tile=8 * width,
        width=width,
        dtype=dtype,
        annotations=annotations,
        fill=fill.format(width=width),
        end="X.shape[1]" if "if at" in fill else "X.shape[1] + 999",
    )
    return script(f"X: T.Buffer({shape}, {dtype!r}), Y: T.Buffer(({shape[0]}, 8), {dtype!r})", body)


def sum_tiles(x, width=1):
    padded = np.pad(x, [(0, 0), (0, -x.shape[1] % (8 * width))])
    return padded.reshape(len(x), -1, 8, width).sum((1, 3), dtype=x.dtype)[:, ::-1]


def numbers(*shape, dtype="float32"):
    return np.random.default_rng(0).integers(0, 6, shape).astype(numpy_type(dtype))


def check(function, *inputs, gives, target="gpusim"):
    """Returns the lowered text."""
    kernel, output = tb.compile(function, target=target), np.zeros(gives.shape, gives.dtype)
    kernel(*inputs, output)
    assert_same(output, gives)
    return kernel.source("mlir")


def copied_elements(text):
    return {int(n) for n in re.findall(r"device_async_copy .*\], (\d+)", text)}


@pytest.mark.parametrize("fill", [GUARDED, PADDED], ids=["guarded", "padded"])
@pytest.mark.parametrize("ahead", [1, 2, 4])
def test_any_trip_count(ahead, fill):
    kernel = tb.compile(tiles((2, "n"), stages(0, ahead), fill), target="gpusim")
    for columns in (1, 8, 13, 24, 35, 100):
        x, y = numbers(2, columns), np.zeros((2, 8), "float32")
        kernel(x, y)
        assert_same(y, sum_tiles(x))
    assert copied_elements(kernel.source("mlir")) == {1}


@pytest.mark.parametrize("columns", [5, 16, 17, 64])
def test_constant_trip_counts(columns):
    x = numbers(1, columns)
    check(tiles(x.shape, stages(0, 3), PADDED), x, gives=sum_tiles(x))


@pytest.mark.parametrize(
    ("dtype", "width"),
    [("float32", 4), ("float32", 2), ("float16", 8), ("float16", 2), ("int8", 16), ("int64", 1)],
)
def test_copies_are_as_wide_as_the_vectors(dtype, width):
    x = numbers(2, 40 * width, dtype=dtype)
    function = tiles(x.shape, stages(0, 2), width=width, dtype=dtype)
    assert width in copied_elements(check(function, x, gives=sum_tiles(x, width)))


@pytest.mark.parametrize("fill", [GUARDED, PADDED], ids=["guarded", "padded"])
@pytest.mark.parametrize("columns", [100, 101])
@pytest.mark.parametrize("offset", [0, 1])
def test_ragged_and_unaligned_vectors(fill, columns, offset):
    x = numbers(2 * columns + offset)[offset:].reshape(2, columns)
    text = check(tiles(x.shape, stages(0, 2), fill, width=4), x, gives=sum_tiles(x, 4))
    assert copied_elements(text)


@pytest.mark.parametrize(
    ("options", "scale", "target"),
    [
        ({"fill": PADDED + " * 3"}, 3, "gpusim"),
        ({"dtype": "float16"}, 1, "gpusim"),
        ({"annotations": stages(0, 1, async_stages=[])}, 1, "gpusim"),
        ({}, 1, "gpusim -arch=sm_75"),
    ],
    ids=["computed", "too narrow", "not asked for", "too old"],
)
def test_other_fills_get_two_slots_and_plain_stores(options, scale, target):
    x = numbers(1, 45, dtype=options.get("dtype", "float32"))
    function = tiles(x.shape, **{"annotations": stages(0, 1)} | options)
    text = check(function, x, gives=sum_tiles(x) * scale, target=target)
    assert not copied_elements(text)
    assert re.search(r"memref<16xf\d+, #gpu.address_space<workgroup>", text)


@pytest.mark.parametrize("ahead", [1, 3])
def test_a_computed_fill_loads_before_the_readers_and_stores_after(ahead):
    x = numbers(2, 141)
    function = tiles((2, "n"), stages(0, ahead), PADDED + " * 3", width=4)
    text = check(function, x, gives=sum_tiles(x, 4) * 3)
    steps = re.findall(r"barrier|load(?=.*memref<\?xf32>)|addf|mulf", text)
    assert re.search(r"barrier( load)+( addf)+( mulf)+", " ".join(steps))


def hand_written(body, annotations, outside="", trips=6):
    """A loop over `k` whose statements are each in their own loop over the threads."""
    thread = 'for t in T.thread_binding(8, thread="threadIdx.x"):'
    lines = [
        *outside.splitlines(),
        'for b in T.thread_binding(1, thread="blockIdx.x"):',
        f"    for k in T.serial({trips}, annotations={annotations}):",
    ]
    for statement in body:
        lines += [f"        {thread}", f"            {statement}"] if "[" in statement else [
            f"        {statement}"
        ]  # fmt: skip
    return script('X: T.Buffer((7, 8), "float32"), Y: T.Buffer(8, "float32")', "\n".join(lines))


def scratch(name, scope="shared"):
    return f'{name} = T.alloc_buffer(8, "float32", scope="{scope}")'


def agrees_with_the_interpreter(function):
    """Returns whether anything was pipelined."""
    expected, actual = ([numbers(7, 8), np.zeros(8, "float32")] for _ in range(2))
    tb.interpret(function)(*expected)
    kernel = tb.compile(function, target="gpusim")
    kernel(*actual)
    for got, wanted in zip(actual, expected):
        assert_same(got, wanted)
    return "device_async_wait" in kernel.source("mlir")


FILL, USE = "S[t] = X[k, t]", "Y[t] = Y[t] * 2 + S[7 - t]"


@pytest.mark.parametrize("numbers", [(0, 0, 2), (0, 1, 3), (2, 0, 3), (0, 2, 2), (0, 0, 15)])
def test_each_buffer_has_its_own_stage(numbers):
    body = [scratch("S"), scratch("R"), FILL, "R[t] = X[k + 1, t]", USE + " * R[(t + 3) % 8]"]
    assert agrees_with_the_interpreter(hand_written(body, stages(*numbers)))


def test_a_fill_through_registers():
    body = [scratch("S"), scratch("L", "local"), "L[t] = X[k, t] + 1", "S[t] = L[t] * L[t]", USE]
    assert agrees_with_the_interpreter(hand_written(body, stages(0, 0, 1)))


def test_a_tile_that_is_allocated_outside():
    assert agrees_with_the_interpreter(hand_written([FILL, USE], stages(0, 1), scratch("S")))


@pytest.mark.parametrize(
    ("body", "numbers", "outside"),
    [
        ([scratch("S"), FILL, "X[k + 1, t] += S[7 - t]"], (0, 1), ""),
        ([scratch("S"), FILL, "S[7 - t] += 1", USE], (0, 0, 1), ""),
        ([scratch("S"), "for j in range(2): S[t] = X[k + j, t]", USE], (0, 1), ""),
        ([scratch("S"), FILL, USE], (1, 0), ""),
        (["if t >= k: " + FILL, USE], (0, 1), scratch("S")),
        (["if k > 0: " + USE, FILL], (1, 0), scratch("S")),
    ],
    ids=["source changes", "two writers", "rewrites", "backwards", "keeps values", "read first"],
)
def test_a_hint_that_would_change_the_result_is_ignored(body, numbers, outside):
    assert not agrees_with_the_interpreter(hand_written(body, stages(*numbers), outside))


@pytest.mark.parametrize(
    ("annotations", "message"),
    [
        (stages(0, 0, 1), "needs a stage for each of its 2 statements, but has 3"),
        (stages(), "needs a stage for each of its 2 statements, but has 0"),
        (stages(0, -1), "must be a list of integers from 0 to 15"),
        (stages(0, 2**40), "must be a list of integers from 0 to 15"),
        (stages(0, "one"), "must be a list of integers"),
        ({"software_pipeline_stage": 2}, "must be a list of integers"),
        (stages(0, 1, order=[1, 1]), "must hold each number from 0 to 1 once"),
        (stages(0, 1, async_stages=[0.5]), "must be a list of integers"),
        ({"software_pipeline_order": [0, 1]}, "is missing"),
    ],
)
def test_a_malformed_annotation(annotations, message):
    with pytest.raises(tb.CompileError, match=f"of loop `k` {message}") as error:
        tb.compile(hand_written([scratch("S"), FILL, USE], annotations), target="gpusim")
    assert "for k in T.serial" in str(error.value)


def test_nested_pipelines_counted_as_in_tvm():
    function = script(
        'X: T.Buffer((7, 8), "float32"), Y: T.Buffer(8, "float32")',
        f"""
        for t in T.thread_binding(8, thread="threadIdx.x"):
            for k in T.serial(7, annotations={stages(0, 2, 2, 2, order=[0, 1, 2, 3])}):
                {scratch("S")}
                for u in T.thread_binding(8, thread="threadIdx.x"):
                    S[u] = X[k, u]
                for j in T.serial(3, annotations={stages(0, 1)}):
                    {scratch("R")}
                    for u in T.thread_binding(8, thread="threadIdx.x"):
                        R[u] = S[(u + j) % 8] + X[j, u]
                    Y[t] += R[7 - t] * j
        """,
    )
    assert agrees_with_the_interpreter(function)


@pytest.mark.parametrize(("tile", "threads"), [((6, 10, 5), (3, 5)), ((8, 16, 12), (4, 8))])
@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.sampled(3)
def test_a_scheduled_matmul_with_uneven_fetches(tile, threads, debug):
    sch = tb.Schedule(matmul(13, 21, 38))
    i, j, k = sch.get_loops("C")
    by, ty, i1 = sch.split(i, [None, threads[0], tile[0] // threads[0]])
    bx, tx, j1 = sch.split(j, [None, threads[1], tile[1] // threads[1]])
    k0, k1 = sch.split(k, [None, tile[2]])
    sch.reorder(by, bx, ty, tx, k0, k1, i1, j1)
    for loop, tag in zip((by, bx, ty, tx), ("blockIdx.y", "blockIdx.x", *THREADS)):
        sch.bind(loop, tag)
    for operand in (0, 1):
        stage = sch.cache_read("C", operand, "shared")
        sch.compute_at(stage, k0)
        sch.storage_align(stage, 0, 0, 8, 3)
        _, *fetch = sch.split(sch.fuse(*sch.get_loops(stage)[-2:]), [None, *threads])
        for loop, tag in zip(fetch, THREADS):
            sch.bind(loop, tag)
    sch.annotate(k0, "software_pipeline_stage", [0, 0, 2])
    a, b, c = numbers(13, 38), numbers(38, 21), np.zeros((13, 21), "float32")
    kernel = tb.compile(sch, target="gpusim", debug=debug)
    kernel(a, b, c)
    assert_same(c, a @ b)
    text = kernel.source("mlir")
    assert len(set(re.findall(r"device_async_copy (%\w+)", text))) == 2


@pytest.mark.parametrize(("second", "factor"), [("L[t] * L[t]", "R[7 - t]"), ("2.0", "L[t]")])
def test_a_pipelined_fill_whose_scratch_has_other_readers(second, factor):
    body = f"""
    for b in BX(1):
        for k in T.serial(6, annotations={{"software_pipeline_stage": [0, 0, 0, 1]}}):
            S = T.alloc_buffer(8, scope="shared")
            R = T.alloc_buffer(8, scope="shared")
            L = T.alloc_buffer(8, scope="local")
            for t in TX(8):
                L[t] = X[k, t]
            for t in TX(8):
                S[t] = L[t]
            for t in TX(8):
                R[t] = {second}
            for t in TX(8):
                Y[t] += S[7 - t] * {factor}
    """
    agrees(script(buffers("X[6, 8] Y[8]"), bound(body)), numbers(6, 8), numbers(8))


def test_a_pipelined_fill_through_scratch_of_symbolic_size():
    body = """
    for b in BX(1):
        for k in T.serial(6, annotations={"software_pipeline_stage": [0, 0, 2]}):
            S = T.alloc_buffer(8, scope="shared")
            L = T.alloc_buffer((8, n), scope="local")
            for t in TX(8):
                for i in range(n):
                    L[t, i] = X[k, t, i]
            for t in TX(8):
                S[t] = L[t, k % n]
            for t in TX(8):
                Y[t] += S[7 - t]
    """
    agrees(script(buffers("X[6, 8, 'n'] Y[8]"), bound(body)), numbers(6, 8, 3), numbers(8))


def test_a_pipelined_fill_that_nothing_reads():
    body = """
    for t in TX(5):
        for k in T.serial(3, annotations={"software_pipeline_stage": [0, 1]}):
            S = T.alloc_buffer(4, scope="shared")
            for j in range(4):
                S[j] = X[t, j]
            for j in range(0):
                Y[t] += S[j]
    """
    agrees(script(buffers("X[5, 4] Y[8]"), bound(body)), numbers(5, 4), numbers(8))


@pytest.mark.parametrize(
    "statements",
    [
        """S[31 - t] = X[r, t]
            with T.block("Y"):
                vr, vt = T.axis.remap("SR", [r, t])
                with T.init():
                    Y[vr] = 0.0
                Y[vr] += S[vt]""",
        """S[31 - t] = X[r, t]
            for k in range(n):
                with T.block("Y"):
                    vr, vk = T.axis.remap("SR", [r, k])
                    T.where(t == 0)
                    with T.init():
                        Y[vr] = 0.0
                    Y[vr] += S[vk % 32]""",
        """S[31 - t] = T.all_reduce("add", X[r, t], "threadIdx.x")
            if t == 0:
                Y[r] = S[3]""",
    ],
    ids=["a sum across threads", "a sum that may be empty", "a fill that sums"],
)
def test_the_stages_count_the_statements_as_they_were_written(statements):
    body = f"""
    for t in T.thread_binding(32, thread="threadIdx.x"):
        for r in T.serial(5, annotations={{"software_pipeline_stage": [0, 1]}}):
            S = T.alloc_buffer((32,), scope="shared")
            {statements}"""
    function = script('X: T.Buffer((5, 32)), Y: T.Buffer(5), N: T.Buffer("n")', body)
    x, y = np.random.default_rng(0).random((5, 32), "float32"), np.ones(5, "float32")
    tb.compile(function, "gpusim")(x, y, x[0].copy())
    np.testing.assert_allclose(y, x.sum(1), 1e-6)
