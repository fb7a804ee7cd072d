"""transform_layout, transform_block_layout and set_axis_separator."""

import json
import pickle
import re

import numpy as np
import pytest

import schedules
import tirbridge as tb
import workloads
from support.programs import stages
from support.running import assert_round_trips, script
from support.scheduling import block_names, extents, refused, scheduled
from tirbridge import script as T

SEPARATOR = tb.IndexMap.AXIS_SEPARATOR


def two_stages(m, n, dtype="float32", extra=""):
    body = f"""
    m, n = {"S.shape" if extra else f"{m}, {n}"}
    B = T.alloc_buffer((m, n), "{dtype}")
    for i, j in T.grid(m, n):
        with T.block("B"):
            vi, vj = T.axis.remap("SS", [i, j])
            B[vi, vj] = A[vi, vj] * 2
    for i, j in T.grid(m, n):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = B[vi, n - 1 - vj] + 1
    """
    names = ["A", "C", *extra]
    return script(", ".join(f'{x}: T.Buffer(({m!r}, {n!r}), "{dtype}")' for x in names), body)


def tiles(i, j):
    return i // 4, j // 4, i % 4, j % 4


def shape_of(sch, position):
    return sch.func.operation.type.inputs[position].shape


@pytest.mark.parametrize("buffer", ["A", ("read", 0), "B", ("write", 0)])
def test_tiles(buffer):
    with scheduled(two_stages(8, 12)) as sch:
        sch.transform_layout("B", buffer, tiles)
        assert "vi // 4, vj // 4, vi % 4, vj % 4]" in sch.func.script()
        assert shape_of(sch, 0) == ([2, 3, 4, 4] if buffer in ("A", ("read", 0)) else [8, 12])
        assert block_names(sch) == ["B", "C"]


@pytest.mark.parametrize("target", ["cpu", "gpusim"])
@pytest.mark.parametrize(
    "mapping",
    [
        tiles,
        lambda i, j: ((i + 1) // 4, (j + 5) // 8, (i + 1) % 4, (j + 5) % 8),
        lambda i, j: (i + j, j),
        lambda i, j: (2 * i, 9 - j),
        lambda i, j: (i * 8 + (j + i) % 8,),
        lambda i, j: (i, j ^ i % 8),
    ],
)
@pytest.mark.sampled(5)
def test_the_padding_of_an_output_is_filled(mapping, target):
    sch = tb.Schedule(two_stages(6, 7))
    sch.transform_layout("C", "C", mapping, pad_value=-5)
    a = np.arange(42, dtype="float32").reshape(6, 7)
    expected = tb.IndexMap.from_func(mapping).map_array(a[:, ::-1] * 2 + 1, -5)
    for runner in (tb.compile(sch, target), tb.interpret(sch)):
        c = np.full_like(expected, np.nan)
        runner(a, c)
        np.testing.assert_array_equal(c, expected)


def test_a_fill_covers_only_the_padding_and_can_be_scheduled():
    with scheduled(two_stages(64, 62)) as sch:
        sch.transform_layout("B", "B", lambda i, j: (i, j // 8, j % 8), pad_value=0.0)
        assert block_names(sch) == ["B", "B_pad", "C"]
        assert extents(sch, "B_pad") == [64, 1, 2]
        sch.parallel(sch.get_loops("B_pad")[0])


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32"])
def test_a_pad_value_of_the_new_indices(dtype):
    sch = tb.Schedule(two_stages(1, 6, dtype))
    sch.transform_layout("C", "C", lambda i, j: (i + j // 4, j % 4), lambda a, b: 10 * a + b)
    c = np.zeros((2, 4), dtype)
    tb.compile(sch)(np.zeros((1, 6), dtype), c)
    assert c.tolist() == [[1, 1, 1, 1], [1, 1, 12, 13]]


@pytest.mark.parametrize(
    ("dtype", "given", "wanted"),
    [
        ("float32", T.float32(1.5), 1.5),
        ("float32", -np.inf, -np.inf),
        ("float32", lambda i, j: 0.25, 0.25),
        ("float32", lambda i, j: T.float32(2), 2),
        ("uint8", 255, 255),
        ("uint64", 2**64 - 1, 2**64 - 1),
        ("int32", np.int8(-3), -3),
    ],
)
def test_constant_pad_values(dtype, given, wanted):
    with scheduled(two_stages(2, 3, dtype)) as sch:
        sch.transform_layout("C", "C", lambda i, j: (i, j + 1), given)
    c, kernel = np.zeros((2, 4), dtype), tb.compile(sch)
    kernel(np.zeros((2, 3), dtype), c)
    assert c[:, 0].tolist() == [wanted] * 2


@pytest.mark.parametrize(
    ("mapping", "pad_value", "message"),
    [
        (lambda i, j: (i, j % 4), 0, r"`B`: .*\(0, 0\).*\(0, 4\)|\[0, 0\].*\[0, 4\]"),
        (tiles, None, "needs a pad_value"),
        (tiles, 0.5, "must be of type int32, but got 0.5"),
        (tiles, 2**31, "must be of type int32"),
        (tiles, T.int8(0), "must be of type int32, but got int8"),
        (tiles, "0", "must be of type int32"),
        (tiles, lambda a, b: 0, "takes 2 indices"),
        (lambda i: i, None, "takes 1 index, but the rank is 2"),
        (lambda i, j: (i - 1, j), 0, "negative"),
        (lambda i, j: (i * j, j), 0, "multipl"),
        (3, None, "expected an IndexMap"),
    ],
)
def test_refused_layouts(mapping, pad_value, message):
    sch = tb.Schedule(two_stages(6, 7, "int32"))
    with refused(sch, message):
        sch.transform_layout("B", "B", mapping, pad_value)


@pytest.mark.parametrize("pad_value", [1e10, 100_000, pytest.param(10**400, id="huge")])
def test_a_pad_value_must_not_become_infinite(pad_value):
    sch = tb.Schedule(two_stages(6, 7, "float16"))
    with refused(sch, "must be of type float16"):
        sch.transform_layout("B", "A", tiles, pad_value)


def test_a_type_that_the_script_lacks_has_no_pad_value():
    sch = tb.Schedule(tb.parse(str(two_stages(6, 7, "int16")).replace("i16", "i24")))
    with refused(sch, "type i24 cannot have a pad_value"):
        sch.transform_layout("B", "B", tiles, 0)


@pytest.mark.parametrize("buffer", ["A", "B", "C"])
def test_symbolic_sizes(buffer):
    with scheduled(two_stages("m", "n", extra="S"), sizes=(1, 4, 7)) as sch:
        sch.transform_layout("C" if buffer == "C" else "B", buffer, tiles, pad_value=3)


def test_terms_that_cancel_take_no_room():
    with scheduled(two_stages("m", "n", extra="S"), sizes=(3,)) as sch:
        sch.transform_layout("C", "C", lambda i, j: (i, j, (4 * i + j) // 4 - i), pad_value=3)


def test_a_symbolic_size_must_stay_readable():
    body = """
    for i, j in T.grid(X.shape[0], 6):
        with T.block("X"):
            vi, vj = T.axis.remap("SS", [i, j])
            X[vi, vj] = vi - vj
    """
    with scheduled(script('X: T.Buffer(("n", 6), "int32")', body)) as sch:
        with refused(sch, "could no longer tell the size of its axis 0"):
            sch.transform_layout("X", "X", tiles, 0)
        sch.transform_layout("X", "X", lambda i, j: (j // 4, i, j % 4), 9)


def test_layouts_in_turn_and_in_an_exported_kernel(tmp_path):
    with scheduled(two_stages(5, 6)) as sch:
        sch.transform_layout("B", "A", lambda i, j: (i, j // 4, j % 4), 7)
        sch.transform_layout("B", "A", lambda i, *rest: (i // 2, *rest, i % 2), -1)
    tb.compile(sch).export(tmp_path / "k.so")
    kernel = tb.load(tmp_path / "k.so")
    (layout,) = pickle.loads(pickle.dumps(kernel.layouts)).values()
    assert layout.is_equivalent_to(lambda i, j: (i // 2, j // 4, j % 4, i % 2))
    a, c = np.arange(30, dtype="float32").reshape(5, 6), np.zeros((5, 6), "float32")
    packed = layout.map_array(a)
    assert (packed[0, 1, 3, 0], packed[2, 0, 0, 1]) == (7, -1)
    kernel(packed, c)
    np.testing.assert_array_equal(c, a[:, ::-1] * 2 + 1)
    np.testing.assert_array_equal(layout.unmap_array(packed), a)
    with pytest.raises(tb.LayoutError, match=r"for shape \(5, 6\), but got \(6, 5\)"):
        layout.map_array(a.T)


def test_a_kernels_layout_has_the_kernels_shape():
    with scheduled(two_stages("m", 6, extra="S"), sizes=(1, 3)) as sch:
        sch.transform_layout("C", "C", lambda i, j: (i, j // 4, j % 4, 2 * i % 4), 7)
        sch.transform_layout("C", "C", lambda i, a, b, c: (i, a * 4 + b, c))
    layout, c = tb.compile(sch).layouts["C"], np.zeros((3, 6), "float32")
    assert layout.map_shape(c.shape) == [3, 8, 4]
    _, is_padding = layout.non_surjective_inverse(c.shape)
    np.testing.assert_array_equal(is_padding(*np.indices((3, 8, 4))), layout.map_array(c) == 7)

    class Foreign:
        __dlpack__, __dlpack_device__ = c.__dlpack__, c.__dlpack_device__

    assert layout.map_array(Foreign()).shape == (3, 8, 4)
    with pytest.raises(tb.LayoutError, match="cannot read a list"):
        layout.map_array([[1], [2, 3]])
    with pytest.raises(tb.LayoutError, match="takes 2 indices, but the shape has 1"):
        layout.unmap_array(layout.map_array(c), 3)


@pytest.mark.parametrize("run", [tb.compile, tb.interpret, lambda f: tb.compile(f, "gpusim")])
@pytest.mark.parametrize("shape", [(8, 12), (96,), (3, 2, 4, 4)])
def test_only_the_new_shape_is_taken(run, shape):
    sch = tb.Schedule(two_stages(8, 12))
    sch.transform_layout("B", "A", tiles)
    with pytest.raises(ValueError, match=r"\(2, 3, 4, 4\)") as error:
        run(sch)(np.zeros(shape, "float32"), np.zeros((8, 12), "float32"))
    assert str(shape) in str(error.value)


def test_a_trace_carries_its_maps():
    sch = tb.Schedule(function := two_stages(6, 7))
    sch.transform_layout("B", "B", lambda i, j: (j // 4, SEPARATOR, i, j % 4), lambda a, b, c: b)
    assert "axis_separators=[1]" in sch.func.script()
    again = tb.Schedule(function)
    exec(str(sch.trace), {"sch": again, "T": T})
    assert tb.structural_equal(again.func, sch.func)
    broken = json.dumps(sch.trace.as_json()).replace("j % 4", "print(j)")
    with pytest.raises(tb.ScheduleError, match="step 1 of the trace"):
        tb.Trace.from_json(broken)


def test_separators():
    with scheduled(two_stages(8, 12)) as sch:
        sch.transform_layout("B", "B", tiles)
        sch.set_axis_separator("B", ("write", 0), [1, 3])
        sch.set_axis_separator("B", "A", [1])
        assert "axis_separators=[1, 3]" in sch.func.script()
        for wrong in ([3, 1], [0], [4], [1, 1], 1, [1.0]):
            with refused(sch, "separators must rise"):
                sch.set_axis_separator("B", "B", wrong)
        sch.set_axis_separator("B", "A", [])
        assert "axis_separators=[1]" not in sch.func.script()


def test_a_swizzled_and_padded_shared_tile():
    body = """
    for i, j in T.grid(12, 12):
        with T.block("Y"):
            vi, vj = T.axis.remap("SS", [i, j])
            Y[vi, vj] = X[vj, vi]
    """
    function = script('X: T.Buffer((12, 12), "int32"), Y: T.Buffer((12, 12), "int32")', body)
    with scheduled(function, target="gpusim") as sch:
        i, j = sch.get_loops("Y")
        sch.bind(i, "blockIdx.x")
        sch.bind(j, "threadIdx.x")
        tile = sch.cache_read("Y", "X", "shared")
        sch.compute_at(tile, i)
        sch.transform_layout(tile, ("write", 0), lambda a, b: (a, (a + b) % 16), pad_value=0)


@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0), (1, 1), (3, 5)])
def test_a_skewed_parameter_may_be_empty(shape):
    body = """
    m, n = C.shape
    for i, j in T.grid(m, n):
        with T.block("C"):
            vi, vj = T.axis.remap("SS", [i, j])
            C[vi, vj] = A[vi, vj] + 1
    """
    parameters = ", ".join(f'{name}: T.Buffer(("m", "n"), "int32")' for name in "AC")
    sch = tb.Schedule(script(parameters, body))
    for _ in range(2):
        sch.transform_layout("C", "A", lambda i, j: (i, i + j), pad_value=0)
    assert_round_trips(sch.func)
    kernel, a = tb.compile(sch), np.arange(np.prod(shape), dtype="int32").reshape(shape)
    for runner in (kernel, tb.interpret(sch)):
        runner(kernel.layouts["A"].map_array(a), c := np.zeros(shape, "int32"))
        np.testing.assert_array_equal(c, a + 1)


def test_a_layout_in_the_script_is_applied():
    body = """
    B = T.alloc_buffer((6,), "int32", index_map=lambda i: (5 - i,))
    for i in range(6):
        B[i] = A[i] + i
    for i in range(6):
        C[i] = B[i]
    """
    parameters = 'A: T.Buffer((6,), "int32", index_map=lambda i: (i % 4, i // 4)), '
    function = script(parameters + 'C: T.Buffer((6,), "int32")', body)
    kernel = tb.compile(function)
    a = kernel.layouts["A"].map_array(np.arange(6, dtype="int32") * 10)
    for runner in (kernel, tb.interpret(function), tb.compile(tb.Schedule(function))):
        runner(a, c := np.zeros(6, "int32"))
        assert c.tolist() == [0, 11, 22, 33, 44, 55]
    with pytest.raises(tb.CompileError, match=r"reads A\[6\]"):
        tb.compile(script(parameters + 'C: T.Buffer((6,), "int32")', body.replace("A[i]", "A[6]")))


def test_a_layout_in_the_script_may_swizzle():
    text = "lambda i, j: (i >> 1, T.AXIS_SEPARATOR, (i & 1) << 3 | (j ^ i % 4) & 7, ~j + 8)"
    body = "for i, j in T.grid(4, 8):\n    A[i, j] = i * 8 + j"
    function = script(f'A: T.Buffer((4, 8), "int32", index_map={text})', body)
    assert "T.AXIS_SEPARATOR" in assert_round_trips(function)
    tb.interpret(function)(a := np.zeros((2, 16, 8), "int32"))
    assert all(a[i // 2, i % 2 * 8 + (j ^ i), 7 - j] == i * 8 + j for i, j in np.ndindex(4, 8))


def convolution(size, filters, window):
    out = (size - window) // 2 + 1
    body = f"""
    for n, h, w, f, rh, rw, c in T.grid(1, {out}, {out}, {filters}, {window}, {window}, 3):
        with T.block("Y"):
            vn, vh, vw, vf, vrh, vrw, vc = T.axis.remap("SSSSRRR", [n, h, w, f, rh, rw, c])
            with T.init():
                Y[vn, vh, vw, vf] = 1
            Y[vn, vh, vw, vf] += X[vn, vh * 2 + vrh, vw * 2 + vrw, vc] * W[vrh, vrw, vc, vf]
    """
    shapes = {"X": (1, size, size, 3), "W": (window, window, 3, filters)}
    shapes["Y"] = 1, out, out, filters
    return script(", ".join(f'{x}: T.Buffer({s}, "float32")' for x, s in shapes.items()), body)


def test_a_convolution_becomes_a_matmul():
    def as_matmul(sch, out, window):
        sch.transform_block_layout(
            "Y",
            lambda n, h, w, f, rh, rw, c: (
                (n * out + h) * out + w,
                f,
                (rh * window + rw) * 3 + c,
            ),
        )

    as_matmul(large := tb.Schedule(convolution(229, 64, 7)), 112, 7)
    assert extents(large, "Y") == [12544, 64, 147]
    assert [each.kind for each in large.get(large.get_block("Y")).iterators][1:] == [
        "spatial",
        "reduce",
    ]
    with scheduled(convolution(7, 4, 3)) as sch:
        as_matmul(sch, 3, 3)
        sch.vectorize(sch.get_loops("Y")[1])


def test_a_reduction_may_run_backwards():
    with scheduled(convolution(5, 2, 3)) as sch:
        sch.transform_block_layout("Y", lambda *rest, c: (2 - c, *rest))


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        (lambda n, h, w, f, rh, rw, c: (n, h, w, f * 3 + rh, rw, c), "mixes reduce and spatial"),
        (lambda *rest, c: (*rest, c // 2, c % 2), "not a bijection"),
        (lambda *rest, c: rest, "both|not injective|same"),
    ],
)
def test_refused_iterations(mapping, message):
    sch = tb.Schedule(convolution(5, 2, 3))
    with refused(sch, message):
        sch.transform_block_layout("Y", mapping)


def test_iterations_keep_their_dependences():
    body = """
    for j, i in T.grid(4, 4):
        with T.block("X"):
            vi, vj = T.axis.remap("SS", [i, j])
            X[vi + 1, vj] = X[vi, vj] + X[vi + 1, vj]
    """
    with scheduled(script('X: T.Buffer((5, 4), "int32")', body)) as sch:
        with refused(sch, r"would swap two accesses: .* reads X\[1, 0\]"):
            sch.transform_block_layout("X", lambda i, j: (3 - i, j))
        sch.transform_block_layout("X", lambda i, j: (i // 2, 3 - j, i % 2))


def test_an_init_that_reads_its_reduce_iterator_stays_first():
    body = """
    for k in range(4):
        with T.block("Y"):
            vk = T.axis.reduce(4, k)
            with T.init():
                Y[0] = X[vk]
            Y[0] += X[vk]
    """
    with scheduled(script('X: T.Buffer((4,), "int32"), Y: T.Buffer((1,), "int32")', body)) as sch:
        with refused(sch, "its init uses"):
            sch.transform_block_layout("Y", lambda k: 3 - k)
        sch.transform_block_layout("Y", lambda k: (k % 2, k // 2))


@pytest.mark.parametrize(("size", "tile"), [(8, (4, 2)), (5, (3, 1))])
def test_the_blocked_convolution_has_no_division_in_its_loops(size, tile):
    sch = schedules.convolution(tb.Schedule(workloads.convolution(2, 32, size, 32)), tile)
    kernel, rng = tb.compile(sch), np.random.default_rng(0)
    x = rng.integers(-3, 4, (2, 32, size, size)).astype("float32")
    w = rng.integers(-3, 4, (32, 32, 3, 3)).astype("float32")
    padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    expected = np.einsum("nchwij,fcij->nfhw", windows, w)
    packed = [kernel.layouts[name].map_array(a) for name, a in zip("XWY", (x, w, 0 * expected))]
    kernel(*packed)
    np.testing.assert_array_equal(kernel.layouts["Y"].unmap_array(packed[2]), expected)
    assert not re.search(r"llvm\.([su]div|[su]rem|[al]shr)\b", kernel.source("mlir"))


@pytest.mark.parametrize("pad", [0, lambda at: at])
def test_a_symbolic_layout_packs_to_the_kernels_shape(pad):
    function = stages("X[n]:int32 Y[n]:int32 Z[n]:int32", ("Y", "i:n", "Y[vi] = X[vi] + Z[vi]"))
    with scheduled(function, sizes=(1, 4, 5, 11)) as sch:
        for name in "XY":
            sch.transform_layout("Y", name, lambda i: i // 4 * 5 + i % 4, pad_value=pad)
