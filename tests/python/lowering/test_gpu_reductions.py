"""Reductions across threads. They run in the simulator, not on a GPU."""

import itertools

import numpy as np
import pytest

import tirbridge as tb
from support.running import DTYPES, assert_same, numpy_type, script


def threads(variable, extent, axis="x"):
    return f'for {variable} in T.thread_binding({extent}, thread="threadIdx.{axis}"):'


def blocks(variable, extent):
    return f'for {variable} in T.thread_binding({extent}, thread="blockIdx.x"):'


def nest(*headers):
    """Each line lies in the one before. The last may be a list of statements."""
    *headers, last = headers
    body = [last] if isinstance(last, str) else last
    lines = [line for statement in body for line in statement.splitlines()]
    for header in reversed(headers):
        lines = [header, *(f"    {line}" for line in lines)]
    return "\n".join(lines)


def reduce(update, k, *, i="0", init=None, where=None, extent=10**6):
    """A block with the iterators `vi` and `vk`."""
    lines = [f"vi = T.axis.spatial({10**6}, {i})", f"vk = T.axis.reduce({extent}, {k})"]
    lines += [f"T.where({where})"] if where else []
    lines += [nest("with T.init():", init)] if init else []
    return nest('with T.block("reduce"):', [*lines, update])


def buffers(dtype="int32", **shapes):
    return ", ".join(f"{name}: T.Buffer({shape!r}, {dtype!r})" for name, shape in shapes.items())


def numbers(*shape, dtype="int32"):
    return np.random.default_rng(0).integers(-99, 100, shape).astype(dtype)


def check(function, *inputs, gives, start=7, rtol=0.0):
    """The last argument holds `start` beforehand. Returns the lowered text."""
    kernel, output = tb.compile(function, target="gpusim"), np.full_like(gives, start)
    kernel(*inputs, output)
    assert_same(output, gives, rtol)
    return kernel.source("mlir")


def row_sums(x, width, rows=1, init="Y[vi] = 0", update="Y[vi] += X[vi, vk]"):
    m, n = x.shape
    i, k = f"b * {rows} + y", f"r * {width} + t"
    return script(
        buffers(x.dtype.name, X=x.shape, Y=m),
        nest(
            blocks("b", -(-m // rows)),
            threads("y", rows, "y"),
            f"for r in range({-(-n // width)}):",
            threads("t", width),
            reduce(update, k, i=i, init=init, where=f"{i} < {m} and {k} < {n}"),
        ),
    )


@pytest.mark.parametrize(
    ("width", "rows"),
    [
        *((width, 1) for width in (1, 2, 7, 31, 32, 33, 64, 100, 160, 256, 1000, 1024)),
        *itertools.product((2, 3, 7, 8, 24, 32, 33, 48, 64, 192), (3, 5)),
        (5, 204),
    ],
)
@pytest.mark.sampled(2)
def test_any_width(width, rows):
    x = numbers(2 * rows - 1, 2 * width + 3)
    check(row_sums(x, width, rows), x, gives=x.sum(1, dtype="int32"))


@pytest.mark.parametrize(
    ("width", "rows", "shuffles", "barriers"),
    [(8, 3, 3, 0), (32, 4, 5, 0), (7, 4, 3, 0), (128, 2, 5, 1), (1024, 1, 10, 1)],
)
def test_the_threads_combine_once_and_cheaply(width, rows, shuffles, barriers):
    x = numbers(rows, 9 * width)
    text = check(row_sums(x, width, rows), x, gives=x.sum(1, dtype="int32"))
    assert (text.count("gpu.shuffle"), text.count("gpu.barrier")) == (shuffles, barriers)
    assert ("workgroup" in text) == bool(barriers)
    assert text.index("scf.for") < text.index("gpu.shuffle")


@pytest.mark.parametrize("scope", ["global", "local"])
@pytest.mark.parametrize("across", ["x", "y", "z", "xy", "xz", "yz", "xyz"])
@pytest.mark.parametrize("sizes", [(4, 8, 3), (3, 5, 7), (33, 2, 3), (2, 2, 2), (1, 40, 2)])
@pytest.mark.sampled(3)
def test_any_tags(sizes, across, scope):
    """With a `local` result, each thread shows that it has the total."""
    shape, extents = sizes[::-1], dict(zip("xyz", sizes))
    loops = [threads(axis, extents[axis], axis) for axis in "zyx"]
    kept = ", ".join("0" if axis in across else f"v{axis}" for axis in "zyx")
    total = f"{'Y' if scope == 'global' else 'L'}[{kept}]"
    block = [
        f"v{axis} = T.axis.{'reduce' if axis in across else 'spatial'}({extents[axis]}, {axis})"
        for axis in "zyx"
    ]
    block += [nest("with T.init():", f"{total} = 5"), f"{total} += X[vz, vy, vx]"]
    statements = [nest(*loops, 'with T.block("reduce"):', block)]
    x = numbers(*shape)
    axes = tuple("zyx".index(axis) for axis in across)
    expected = x.sum(axes, "int32", keepdims=True) + 5
    if scope == "local":
        statements.insert(0, f'L = T.alloc_buffer({shape}, "int32", scope="local")')
        statements.append(nest(*loops, f"Y[z, y, x] = {total.replace('v', '')}"))
        expected = np.broadcast_to(expected, shape)
    function = script(buffers(X=shape, Y=expected.shape), nest(blocks("b", 1), statements))
    check(function, x, gives=np.array(expected, order="C"))


@pytest.mark.parametrize("dtype", DTYPES[1:])
@pytest.mark.parametrize("reducer", ["+", "max", "min"])
@pytest.mark.sampled(5)
def test_every_type(dtype, reducer):
    kind = numpy_type(dtype)
    if "int" in dtype:
        limits = np.iinfo(kind)
        x = np.random.default_rng(0).integers(limits.min, limits.max, (3, 90), kind)
    else:
        x = (numbers(3, 90) % 5 - 3).astype(kind) * kind.type(1 + 2.0**-40)
    if reducer == "+":
        init, update, expected = "Y[vi] = 0", "Y[vi] += X[vi, vk]", x.sum(1, dtype=kind)
    else:
        init, expected = "Y[vi] = X[vi, vk]", getattr(x, reducer)(1)
        update = f"Y[vi] = T.{reducer}(X[vi, vk], Y[vi])"
    check(row_sums(x, 40, 2, init, update), x, gives=expected)


@pytest.mark.parametrize(
    ("update", "reference"),
    [
        ("Y[vi] -= X[vi, vk]", lambda x: 7 - x.sum(1)),
        ("Y[vi] = X[vi, vk] + (Y[vi] - 1) + 3", lambda x: 7 + (x + 2).sum(1)),
        ("Y[vi] *= X[vi, vk] | 1", lambda x: 7 * (x | 1).prod(1)),
        ("Y[vi] ^= X[vi, vk]", lambda x: 7 ^ np.bitwise_xor.reduce(x, 1)),
        ("Y[vi] |= X[vi, vk] & 82", lambda x: 7 | np.bitwise_or.reduce(x & 82, 1)),
        ("Y[vi] &= X[vi, vk] | 82", lambda x: 7 & np.bitwise_and.reduce(x | 82, 1)),
    ],
)
def test_other_reducers_continue_from_the_output(update, reference):
    x = numbers(3, 50)
    check(row_sums(x, 36, 2, None, update), x, gives=reference(x).astype("int32"))


@pytest.mark.parametrize(
    ("update", "reference"),
    [
        ("Y[vi] = Y[vi] or X[vi, vk]", np.any),
        ("Y[vi] = X[vi, vk] or Y[vi]", np.any),
        ("Y[vi] = Y[vi] and X[vi, vk]", np.all),
    ],
)
def test_booleans(update, reference):
    x = np.zeros((4, 90), bool)
    x[1, 77] = x[2] = x[3, :89] = True
    check(row_sums(x, 40, 2, "Y[vi] = X[vi, 0]", update), x, gives=reference(x, 1))


def test_special_floats():
    x = np.full((3, 50), -0.0, "float32")
    x[1, 41], x[2] = np.nan, -np.inf
    peak = row_sums(x, 33, 1, "Y[vi] = X[vi, 0]", "Y[vi] = T.max(Y[vi], X[vi, vk])")
    check(peak, x, gives=x.max(1))
    y = np.full(3, -0.0, "float32")
    tb.compile(row_sums(x, 33, 1, None), target="gpusim")(x, y)
    assert np.signbit(y[0])


def test_two_updates_share_a_barrier():
    x = numbers(3, 200)
    update = "Y[vi, 0] += X[vi, vk]\nP[vi] = T.max(P[vi], X[vi, vk])"
    block = reduce(update, "r * 100 + t", i="b", init="Y[vi, 0] = 1\nP[vi] = -100")
    statements = [
        'P = T.alloc_buffer(3, "int32", scope="local")',
        nest(threads("t", 100), "for r in range(2):", block),
        "Y[b, 1] = P[b]",
    ]
    function = script(buffers(X=x.shape, Y=(3, 2)), nest(blocks("b", 3), statements))
    text = check(function, x, gives=np.stack([x.sum(1) + 1, x.max(1)], 1).astype("int32"))
    assert text.count("gpu.barrier") == 1


LOOPS = {
    "i": "for i in range(3):",
    "j": "for j in T.unroll(2):",
    "r": "for r in range(2):",
    "t": threads("t", 40),
    "v": 'for v in T.thread_binding(2, thread="vthread.x"):',
}


@pytest.mark.parametrize("order", ["ijrtv", "vrtij", "tirjv", "rvjti", "vtjri", "rijvt"])
def test_any_order_of_loops(order):
    x = numbers(11, 75)
    i, k = "v * 6 + i * 2 + j", "t * 2 + r"
    block = reduce("Y[vi] += X[vi, vk]", k, i=i, init="Y[vi] = vi", where=f"{i} < 11 and {k} < 75")
    function = script(buffers(X=x.shape, Y=11), nest(blocks("b", 1), *map(LOOPS.get, order), block))
    check(function, x, gives=(x.sum(1) + np.arange(11)).astype("int32"))


@pytest.mark.parametrize("rows", [3, "m"])
def test_virtual_threads_around_several_warps(rows):
    x = numbers(3, 70)
    loops = 'for v in T.thread_binding(X.shape[0], thread="vthread.x"):', threads("t", 70)
    block = reduce("Y[vi] += X[vi, vk]", "t", i="v", init="Y[vi] = 0")
    function = script(buffers(X=(rows, 70), Y=(rows,)), nest(*loops, block))
    check(function, x, gives=x.sum(1, dtype="int32"))


def test_many_elements_take_turns_with_shared_memory():
    x = numbers(8, 48 * 32)
    block = reduce("Y[vi] += X[vk, vi]", "r * 4 + y", i="i * 32 + t", init="Y[vi] = 0")
    loops = threads("y", 4, "y"), threads("t", 32), "for r in range(2):", "for i in range(48):"
    function = script(buffers(X=x.shape, Y=48 * 32), nest(*loops, block))
    assert "memref<128xi32" in check(function, x, gives=x.sum(0, dtype="int32"))


@pytest.mark.parametrize("width", [32, 50])
@pytest.mark.parametrize("scope", ["local", "shared"])
@pytest.mark.parametrize("rows", ["guarded", "strided"])
@pytest.mark.sampled(3)
def test_a_softmax_that_some_threads_skip(rows, scope, width):
    x = numbers(7, 120, dtype="float32") / 30
    columns = threads("t", width), f"for r in range({-(-120 // width)}):"
    k = f"r * {width} + t"
    ragged = {"k": k, "i": "i", "where": f"{k} < 120"}
    peak = reduce("P[vi] = T.max(P[vi], X[vi, vk])", **ragged, init="P[vi] = -99.0")
    total = reduce("S[vi] += T.exp(X[vi, vk] - P[vi])", **ragged, init="S[vi] = 0.0")
    last = nest(f"if {k} < 120:", f"Y[i, {k}] = T.exp(X[i, {k}] - P[i]) / S[i]")
    row = [nest(*columns, statement) for statement in (peak, total, last)]
    if rows == "guarded":
        each = nest("for n in range(3):", ["i = n * 3 + y", nest("if i < 7:", row)])
    else:
        each = nest("for i in range(y, 7, 3):", row)
    scratch = [f'{name} = T.alloc_buffer(7, "float32", scope="{scope}")' for name in "PS"]
    body = "\n".join([*scratch, nest(threads("y", 3, "y"), each)])
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    check(script(buffers("float32", X=x.shape, Y=x.shape), body), x, gives=expected, rtol=1e-5)


def test_both_sides_of_a_condition_on_loaded_data():
    x = numbers(6, 40)
    sides = [
        "first = X[y, 0]",
        nest("if first > 0:", ["scale = X[y, 1]", nest(threads("t", 40), [
            reduce("Y[vi] += X[vi, vk] * scale", "t", i="y", init="Y[vi] = scale"),
        ])]),
        nest("else:", threads("t", 40), reduce("Y[vi] = T.min(Y[vi], X[vi, vk])", "t", i="y")),
    ]  # fmt: skip
    function = script(buffers(X=x.shape, Y=6), nest(threads("y", 6, "y"), sides))
    expected = np.where(x[:, 0] > 0, (x.sum(1) + 1) * x[:, 1], x.min(1)).astype("int32")
    check(function, x, gives=expected)


def test_rows_of_loaded_lengths():
    """An empty row runs no init."""
    starts, x = np.array([0, 3, 3, 70, 71], "int32"), numbers(71)
    block = reduce("Y[vi] += X[starts[vi] + vk]", "k", i="y", init="Y[vi] = 0")
    loops = (
        threads("y", 4, "y"),
        threads("t", 16),
        "for k in range(t, starts[y + 1] - starts[y], 16):",
    )
    function = script(buffers(starts=5, X=71, Y=4), nest(*loops, block))
    check(function, starts, x, gives=np.array([x[:3].sum(), 7, x[3:70].sum(), x[70]], "int32"))


@pytest.mark.parametrize("width", [8, 40])
def test_rows_with_different_numbers_of_reductions(width):
    starts, x = np.array([0, 3, 3, 8, 9], "int32"), numbers(9, width)
    block = reduce("Y[vi] += X[vi, vk]", "t", i="i", init="Y[vi] = y")
    vouched = threads("y", 4, "y").replace("):", ', annotations={"independent": True}):')
    loops = vouched, "for i in range(starts[y], starts[y + 1]):", threads("t", width)
    function = script(buffers(starts=5, X=x.shape, Y=9), nest(*loops, block))
    rows = np.repeat(np.arange(4), np.diff(starts))
    check(function, starts, x, gives=(x.sum(1) + rows).astype("int32"))


@pytest.mark.parametrize(
    ("where", "reference"),
    [("t > y * 10", lambda t, y: t > y * 10), ("t % 7 > y + 2", lambda t, y: t % 7 > y + 2)],
)
def test_an_element_that_no_thread_reaches_need_not_exist(where, reference):
    x = numbers(4, 40)
    block = reduce("Y[vi] += X[vi, vk]", "t", i="y", where=where)
    function = script(buffers(X=x.shape, Y=4), nest(threads("y", 6, "y"), threads("t", 40), block))
    mask = reference(np.arange(40), np.arange(4)[:, None])
    check(function, x, gives=(7 + (x * mask).sum(1)).astype("int32"))


def test_a_running_value_that_is_observed():
    x = numbers(4, 50)
    step = [
        nest(
            threads("t", 50), reduce("S[0] += X[vk // 50, vk % 50]", "r * 50 + t", init="S[0] = 0")
        ),
        "Y[r] = S[0]",
    ]
    statements = [
        'S = T.alloc_buffer(1, "int32", scope="shared")',
        nest("for r in range(4):", step),
    ]
    function = script(buffers(X=x.shape, Y=4), nest(blocks("b", 1), statements))
    check(function, x, gives=x.sum(1).cumsum().astype("int32"))


def test_threads_that_only_repeat_the_reduction():
    x = numbers(40)
    statements = [
        'S = T.alloc_buffer(1, "int32", scope="shared")',
        nest(threads("t", 40), reduce("S[0] += X[vk]", "t", init="S[0] = 3")),
        nest(threads("y", 3, "y"), threads("t", 40), "Y[y, t] = S[0] + y"),
    ]
    function = script(buffers(X=40, Y=(3, 40)), nest(blocks("b", 1), statements))
    check(function, x, gives=np.tile(x.sum() + 3 + np.arange(3)[:, None], 40).astype("int32"))


@pytest.mark.parametrize("axis", [0, 1])
def test_symbolic_numbers_of_threads(axis):
    i, k = ("t", "y") if axis == 0 else ("y", "t")
    block = reduce("Y[vi] += X[y, t]".replace(i + "]", "vi]").replace("[" + i, "[vi"), k, i=i)
    loops = threads("y", "m", "y"), threads("t", "n")
    function = script(buffers(X=("m", "n"), Y=("nm"[axis],)), nest(*loops, block))
    kernel = tb.compile(function, target="gpusim")
    for shape in [(1, 1), (3, 7), (9, 33), (2, 512), (100, 10)]:
        x, y = numbers(*shape), np.zeros(shape[1 - axis], "int32")
        kernel(x, y)
        assert_same(y, x.sum(axis))


def test_launch_thread():
    x = numbers(3, 48)
    body = [
        'b = T.launch_thread("blockIdx.x", 3)',
        't = T.launch_thread("threadIdx.x", 48)',
        reduce("Y[vi] += X[vi, vk]", "t", i="b", init="Y[vi] = 0"),
    ]
    check(script(buffers(X=x.shape, Y=3), "\n".join(body)), x, gives=x.sum(1, dtype="int32"))


def total(*shape):
    indices = ", ".join(f"v{n}" for n in range(len(shape)))
    loops = indices.replace("v", "k")
    block = [
        f'{indices}, = T.axis.remap("{"R" * len(shape)}", [{loops}])',
        nest("with T.init():", "Y[0] = 2"),
        f"Y[0] += X[{indices}]",
    ]
    body = nest(f"for {loops}, in T.grid(*X.shape):", 'with T.block("Y"):', block)
    return tb.Schedule(script(buffers(X=shape, Y=1), body))


@pytest.mark.parametrize("shape", [(9, 7, 5), ("m", 7, 5)])
def test_fused_reduction_loops(shape):
    sch = total(*shape)
    _, inner = sch.split(sch.fuse(*sch.get_loops("Y")), [None, 48])
    sch.bind(sch.add_unit_loop(sch.get_loops("Y")[0]), "blockIdx.x")
    sch.bind(inner, "threadIdx.x")
    x = numbers(9, 7, 5)
    check(sch, x, gives=np.array([x.sum() + 2], "int32"))


def test_a_serial_loop_on_the_host():
    sch = total(3, 70)
    sch.bind(sch.get_loops("Y")[1], "threadIdx.x")
    x = numbers(3, 70)
    check(sch, x, gives=np.array([x.sum() + 2], "int32"))


def test_after_decomposing():
    sch = total(70, 3)
    threads_loop, _ = sch.get_loops("Y")
    sch.bind(sch.add_unit_loop(threads_loop), "blockIdx.x")
    sch.decompose_reduction("Y", threads_loop)
    sch.bind(threads_loop, "threadIdx.x")
    x = numbers(70, 3)
    check(sch, x, gives=np.array([x.sum() + 2], "int32"))


def test_after_rfactor():
    sch = total(200)
    _, lane = sch.split(*sch.get_loops("Y"), [None, 40])
    sch.rfactor(lane, 0)
    sch.bind(sch.get_loops("Y")[-1], "threadIdx.x")
    x = numbers(200)
    check(sch, x, gives=np.array([x.sum() + 2], "int32"))


def test_around_a_pipelined_fetch():
    """The threads keep their parts for the whole loop, whatever else is in it."""
    x, v = numbers(4, 100), numbers(100)
    fetch = nest(threads("t", 16), "if r * 16 + t < 100:", "S[t] = V[r * 16 + t]")
    update = reduce(
        "Y[vi] += X[vi, vk] * S[vk % 16]", "r * 16 + t", i="y", init="Y[vi] = 0",
        where="r * 16 + t < 100",
    )  # fmt: skip
    body = nest(
        blocks("b", 1),
        'for r in T.serial(7, annotations={"software_pipeline_stage": [0, 2]}):',
        [
            'S = T.alloc_buffer(16, "int32", scope="shared")',
            fetch,
            nest(threads("y", 4, "y"), threads("t", 16), update),
        ],
    )
    text = check(script(buffers(X=x.shape, V=100, Y=4), body), x, v, gives=x @ v)
    assert text.rindex("device_async_wait") < text.index("gpu.shuffle")
