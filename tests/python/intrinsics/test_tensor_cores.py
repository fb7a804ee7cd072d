"""Tensor cores, in the simulator and through ptxas. None of this runs on a GPU."""

import re

import numpy as np
import pytest

import gpu_workloads
import tirbridge as tb
from support import gpu_text
from support.assembling import assemble
from support.contractions import contraction
from support.gpu_programs import bound, buffers
from support.running import assert_same, numpy_type, script
from tirbridge.simulate.gpu import tensor_cores
from tirbridge.tensorize.intrinsics.cuda import fragment_layout

SHORT = {"float16": "f16", "bfloat16": "bf16"}
LANES = 'for t in T.thread_binding(32, thread="threadIdx.x"):'


@pytest.fixture
def conflicts(monkeypatch):
    """For each `ldmatrix` that runs, how many of its 8 by 8 matrices use a bank twice."""
    counts, load_row = [], tensor_cores.load_row

    def record(op, view, indices, *rest):
        banks = (indices[0].reshape(-1, 8, 1) // 2 + np.arange(4)) % 32
        counts.append((np.sort(banks.reshape(-1, 32)) != np.arange(32)).any(axis=1).sum())
        return load_row(op, view, indices, *rest)

    monkeypatch.setattr(tensor_cores, "load_row", record)
    return counts


def whole_numbers(dtype, *shapes):
    """Small enough that every sum is exact, in any order."""
    random = np.random.default_rng(shapes[0])
    return [random.integers(-8, 9, shape).astype(numpy_type(dtype)) for shape in shapes]


def one_tile(dtype, transposed, follows_lanes=True):
    """One warp, scheduled by hand, that uses `mma` and an `ldmatrix` for each operand."""
    a, b = ("k, i", "k, j") if transposed else ("i, k", "j, k")
    loops = dict.fromkeys("ijk", 16)
    sch = tb.Schedule(contraction(dtype, [(16, 16)] * 3, loops, "i, j", a, b, init=False))
    grid = sch.split(sch.get_loops("C")[0], [1, 16])[0]
    sch.bind(grid, "blockIdx.x")
    result = sch.cache_write("C", 0, "warp")
    sch.reverse_compute_at(result, grid)
    sch.compute_at("C_warp_in", grid)
    for copy in (result, "C_warp_in"):
        i, j = sch.get_loops(copy)[-2:]
        (rows, group), (columns, member, pair) = sch.split(i, [2, 8]), sch.split(j, [2, 4, 2])
        sch.reorder(rows, columns, pair, group, member)
        lanes = sch.fuse(group, member) if follows_lanes else sch.fuse(columns, pair, group)
        sch.bind(lanes, "threadIdx.x")
    loads = {}
    for name in "AB":
        shared = sch.cache_read("C", name, "shared")
        loads[name.lower()] = sch.cache_read("C", f"{name}_shared", "warp")
        for stage in (loads[name.lower()], shared):
            sch.compute_at(stage, grid)
        sch.bind(sch.split(sch.fuse(*sch.get_loops(shared)[1:]), [32, 8])[0], "threadIdx.x")
    sch.transform_layout("C", ("write", 0), fragment_layout("c"))
    for operand, load in loads.items():
        sch.transform_layout(load, ("write", 0), fragment_layout(operand, transposed))
        entry = f"cuda.ldmatrix.{operand}{'.trans' * transposed}.{SHORT[dtype]}"
        sch.tensorize(sch.get_loops(load)[-2], entry)
    sch.tensorize(sch.get_loops("C")[-3], f"cuda.mma.{SHORT[dtype]}")
    return sch


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", SHORT)
@pytest.mark.sampled(3)
def test_each_entry_against_its_description(dtype, transposed, tmp_path):
    sch = one_tile(dtype, transposed)
    kernel = tb.compile(sch, "gpusim")
    assert kernel.source().count("nvgpu.ldmatrix") == kernel.source().count("nvgpu.mma.sync") == 2

    plain = whole_numbers(dtype, (16, 16), (16, 16))
    # With one term in each sum, the order cannot matter.
    ends = (65504, 2.0**-24) if dtype == "float16" else (255 * 2.0**120, 2.0**-133)
    values = np.resize([*ends, -ends[0], -ends[1], 1, -0.0, 3], (16, 16))
    extreme = [values, np.roll(np.diag(np.resize([1, -1, 0.5, 2.0**-10], 16)), 3, axis=1)]
    if dtype == "float16":
        extreme[1] *= 65504
    special = [each.copy() for each in plain]
    special[0][2, 5], special[0][9, 12], special[1][3, 14] = np.inf, np.nan, -np.inf
    for pair, start in ((plain, np.arange(256)), (extreme, np.zeros(256)), (special, np.ones(256))):
        a, b = (each.astype(numpy_type(dtype)) for each in pair)
        got, described = (start.astype("float32").reshape(16, 16) for _ in range(2))
        with np.errstate(invalid="ignore"):
            formula = "ki,kj->ij" if transposed else "ik,jk->ij"
            expected = got + np.einsum(formula, a.astype("float64"), b.astype("float64"))
        kernel(a, b, got)
        tb.interpret(sch.mod["f"])(a, b, described)
        assert_same(got, described)
        assert_same(got, expected.astype("float32"))

    native = tb.compile(sch, f"cuda -arch={'sm_90' if transposed else 'sm_80'}")
    assemble(native, tmp_path)
    short, ptx = SHORT[dtype], native.source("ptx")
    assert f"mma.sync.aligned.m16n8k16.row.col.f32.{short}.{short}.f32" in ptx
    assert f"ldmatrix.sync.aligned.m8n8.x4{'.trans' * transposed}.shared.b16" in ptx
    for target in ("cuda -arch=sm_75", "gpusim -arch=sm_75", "cpu") if transposed else ():
        with pytest.raises(tb.CompileError, match=r"`cuda\..*` needs sm_(80|75), which the target"):
            tb.compile(sch, target)


def test_sums_that_other_lanes_write_back_go_through_shared_memory():
    kernel = tb.compile(one_tile("float16", False, follows_lanes=False), "gpusim")
    (a, b), c = whole_numbers("float16", (16, 16), (16, 16)), np.ones((16, 16), "float32")
    kernel(a, b, c)
    assert_same(c, a.astype("float32") @ b.T + 1)
    assert re.search(r'workgroup\(.*"C_warp"', kernel.source())


def test_the_layouts_are_those_of_the_ptx_manual():
    a, b, c = map(fragment_layout, "abc")
    for lane in range(32):
        group, member = lane >> 2, lane % 4
        for at in range(8):
            row = group if at < 2 or 4 <= at < 6 else group + 8
            assert a(row, member * 2 + (at & 1) + 8 * (at >= 4)) == (0, 0, lane, at)
        for half, at in np.ndindex(2, 4):
            place = (0, 0, lane, 4 * half + at)
            assert b(8 * half + group, member * 2 + (at & 1) + 8 * (at >= 2)) == place
            assert c(group + 8 * (at >= 2), 8 * half + member * 2 + (at & 1)) == place
    with pytest.raises(tb.LayoutError, match='"a", "b" or "c"'):
        fragment_layout("d")


def convolve(x, w):
    windows = np.lib.stride_tricks.sliding_window_view(x, w.shape[1:3], axis=(1, 2))
    return np.einsum("nhwcrs,orsc->nhwo", windows, w)


# The dtype, the shapes, the loops, the subscripts, NumPy's way, and how many copies are kernels.
CONTRACTIONS = {
    "even": ("float16", [(64, 160), (160, 32), (64, 32)], {"i": 64, "j": 32, "k": 160},
             ("i, j", "i, k", "k, j"), np.matmul, 0),
    "ragged": ("float16", [(45, 19), (19, 24), (45, 24)], {"i": 45, "j": 24, "k": 19},
               ("i, j", "i, k", "k, j"), np.matmul, 1),
    "batch": ("bfloat16", [(3, 40, 16), (3, 20, 40), (3, 16, 20)],
              {"b": 3, "i": 16, "j": 20, "k": 40}, ("b, i, j", "b, k, i", "b, j, k"),
              lambda a, b: np.einsum("bki,bjk->bij", a, b), 0),
    "convolution": ("float16", [(2, 6, 5, 8), (16, 3, 3, 8), (2, 4, 3, 16)],
                    {"n": 2, "h": 4, "w": 3, "o": 16, "r": 3, "s": 3, "c": 8},
                    ("n, h, w, o", "n, h + r, w + s, c", "o, r, s, c"), convolve, 0),
}  # fmt: skip


@pytest.mark.parametrize("name", CONTRACTIONS)
@pytest.mark.sampled(2)
def test_auto_tensorize(name, conflicts):
    dtype, shapes, loops, subscripts, reference, copies = CONTRACTIONS[name]
    sch = tb.Schedule(contraction(dtype, shapes, loops, *subscripts))
    tb.auto_tensorize(sch, "C", target="gpusim")
    kernel = tb.compile(sch, "gpusim")
    a, b = whole_numbers(dtype, *shapes[:2])
    c = np.full(shapes[2], np.nan, "float32")
    kernel(a, b, c)
    assert_same(c, reference(a.astype("float64"), b.astype("float64")))
    assert set(conflicts) == {0}
    source = kernel.source()
    assert "nvgpu.ldmatrix" in source and "nvgpu.device_async_copy" in source
    assert "gpu.shuffle" not in source
    assert source.count("gpu.alloc") == copies
    assert "vector.load" not in source, "a fetch of 16 bytes should be asynchronous"

    # At an odd address, the copy of the kernel with scalar loads runs.
    shifted = np.empty(a.size + 1, a.dtype)[1:].reshape(a.shape)
    shifted[...], again = a, np.full_like(c, np.nan)
    kernel(shifted, b, again)
    assert_same(again, c)


def test_auto_tensorize_refuses():
    _, shapes, loops, subscripts, _, _ = CONTRACTIONS["even"]
    for dtype, intrin, target, message in [
        ("float16", None, "cuda -arch=sm_75", "`cuda.mma.f16` matches, but .* lacks sm_80"),
        ("float32", None, "cuda", "the library has only .*float16.*bfloat16"),
        ("float16", "cuda.mma.bf16", "cuda", "float16.*, not .*bfloat16"),
    ]:
        sch = tb.Schedule(contraction(dtype, shapes, loops, *subscripts))
        with pytest.raises(tb.ScheduleError, match=message):
            tb.auto_tensorize(sch, "C", intrin, target=target)


@pytest.mark.long
def test_the_benchmark_has_a_tight_loop_and_no_spills(tmp_path):
    kernel = tb.compile(gpu_workloads.half_matmul(4096, 4096, 4096), "cuda -arch=sm_90")
    ptx = kernel.source("ptx")
    usage = re.findall(r"(\d+) bytes (?:stack frame|spill)", assemble(kernel, tmp_path))
    assert usage == ["0"] * 3 * ptx.count(".entry")
    loop = re.search(r"(\$L\w+):\n(.*?)bra\s+\1;", ptx, re.DOTALL)[2]
    names = ("mma.sync", "ldmatrix", "cp.async.cg", "bar.sync")
    assert [loop.count(name) for name in names] == [128, 32, 16, 1]
    assert loop.count(";") < 300 and "xor" not in loop


def matrices(pitch, instruction="warp.ldmatrix", start=0, count=8):
    """One `ldmatrix`, on the last 16 columns of shared rows of `pitch` elements."""
    return script(
        f'X: T.Buffer((16, {pitch}), "float16"), Y: T.Buffer((32, {count}), "float16")',
        f"""
        for block in T.thread_binding(1, thread="blockIdx.x"):
            S = T.alloc_buffer((16, {pitch}), "float16", scope="shared")
            {LANES}
                for n in range({pitch // 2}):
                    at = n * 32 + t
                    S[at // {pitch}, at % {pitch}] = X[at // {pitch}, at % {pitch}]
            {LANES}
                row = S.vload([t % 16, {pitch - 16 - start} + t // 16 * 8], "float16x8")
                Y.vstore([t, 0], T.intrinsic("float16x{count}", "{instruction}", row))
        """,
    )


def check_matrices(pitch, instruction="warp.ldmatrix", start=0, count=8):
    kernel = tb.compile(matrices(pitch, instruction, start, count), "gpusim")
    x = np.arange(16 * pitch, dtype="float16").reshape(16, pitch)
    y = np.empty((32, count), "float16")
    kernel(x, y)
    tile = x[:, pitch - 16 - start :][:, :16]
    quarters = np.stack([tile[:8, :8], tile[8:, :8], tile[:8, 8:], tile[8:, 8:]])
    if instruction.endswith("trans"):
        quarters = quarters.transpose(0, 2, 1)
    assert_same(y, quarters.reshape(4, 32, 2).transpose(1, 0, 2).reshape(32, 8)[:, :count])
    return kernel.source()


@pytest.mark.parametrize("pitch", [16, 32, 40, 48, 64, 96, 128])
def test_ldmatrix_has_no_bank_conflicts(pitch, conflicts):
    check_matrices(pitch)
    assert conflicts == [0]


@pytest.mark.parametrize("instruction", ["warp.ldmatrix", "warp.ldmatrix.trans"])
def test_a_misaligned_row_goes_through_shuffles(instruction, tmp_path):
    assert "gpu.shuffle" not in check_matrices(32, instruction, count=4)
    assert "nvgpu.ldmatrix" not in check_matrices(32, instruction, start=3)
    assemble(tb.compile(matrices(32, instruction, start=3), "cuda"), tmp_path)


@pytest.mark.parametrize(
    ("stored", "loaded", "way"),
    [("t", "t", None), ("t", "31 - t", "gpu.shuffle"), ("31 - t", "t", "workgroup")],
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8"])
def test_lanes_trade_warp_scratch_by_shuffles_if_they_can(stored, loaded, way, dtype):
    function = script(
        f'X: T.Buffer((3, 32), "{dtype}"), Y: T.Buffer((3, 32), "{dtype}")',
        f"""
        W = T.alloc_buffer((32,), "{dtype}", scope="warp")
        for w in T.thread_binding(3, thread="threadIdx.y"):
            {LANES}
                W[{stored}] = X[w, t]
            {LANES}
                Y[w, t] = W[{loaded}]
        """,
    )
    kernel = tb.compile(function, "gpusim")
    x, y = (np.arange(96) * 1.3).astype(dtype).reshape(3, 32), np.empty((3, 32), dtype)
    kernel(x, y)
    assert_same(y, x[:, ::-1] if way else x)
    ways = [each for each in ("gpu.shuffle", "workgroup") if each in kernel.source()]
    assert ways == [way] * bool(way)


def test_a_warp_has_32_lanes():
    body = """
        for t in T.thread_binding(64, thread="threadIdx.x"):
            row = X.vload([t, 0], "float16x8")
            X.vstore([t, 0], T.intrinsic("float16x8", "warp.ldmatrix", row))
    """
    with pytest.raises(tb.CompileError, match="the extent of loop `t` is not 32"):
        tb.compile(script('X: T.Buffer((64, 8), "float16")', body), "cuda")


FILL = """%at = arith.muli %t, %c8 : index
    %x = vector.load A[%at], vector<8xf16>
    vector.store %x, S[%at], vector<8xf16>"""
USE = """%m = nvgpu.ldmatrix %S[ROW] {numTiles = 4 : i32, transpose = false}
        : memref<512xf16, SHARED> -> vector<4x2xf16>
    %ones = arith.constant dense<1.0> : vector<2x2xf16>
    %zeros = arith.constant dense<0.0> : vector<2x2xf32>
    %d = nvgpu.mma.sync(%m, %ones, %zeros) {mmaShape = [16, 8, 16]}
        : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
    %y = vector.extract %d[1, 0] : f32 from vector<2x2xf32>
    store %y, B[%t]"""


@pytest.mark.parametrize(
    ("middle", "ending", "message"),
    [
        ("%r = arith.xori %at, %c8 : index", "", "data race in shared memory"),
        ("gpu.barrier\n%r = arith.addi %at, %c8 : index", "", "unwritten shared memory: thread 31"),
        ("gpu.barrier\n%r = arith.addi %at, %c4 : index", "", "misaligned read"),
        (
            "%r = arith.ori %at, %at : index\n"
            "%low = arith.cmpi ult, %t, %c20 : index\nscf.if %low {",
            "}",
            "divergent ldmatrix: .* only 20 of the 32",
        ),
    ],
)
def test_the_simulator_finds_faults(middle, ending, message):
    body = "\n".join([FILL, middle, USE.replace("ROW", "%r"), ending])
    run = gpu_text.kernel(body, "A: 256xf16, B: 32xf32", block=32, shared="S: 512xf16")
    with pytest.raises(tb.SimulationError, match=message):
        run(np.ones(256, "float16"), np.empty(32, "float32"))


def test_lanes_get_different_results_from_equal_rows():
    body = """for b in BX(1):
    S = T.alloc_buffer(8, "float16", scope="shared")
    for i in range(8):
        S[i] = X[i]
    for t in TX(32):
        pair = T.intrinsic("float16x2", "warp.ldmatrix", S.vload([0], "float16x8"))
        if T.Shuffle([pair], [0]) > 0:
            Y[t] = T.Shuffle([T.intrinsic("float16x2", "warp.ldmatrix", S[0:8])], [0])
    """
    function = script(buffers("X[8] Y[32]", "float16"), bound(body))
    with pytest.raises(tb.CompileError, match="some of them may skip it"):
        tb.compile(function, "gpusim")
