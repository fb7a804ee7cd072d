"""TensorIntrin and sch.tensorize, with instructions that a user writes."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import script
from support.scheduling import refused, scheduled


def buffers(dtype="float32", **shapes):
    return ", ".join(f'{name}: T.Buffer({shape}, "{dtype}")' for name, shape in shapes.items())


def matmul(m=8, n=8, k=8, term="A[vi, vk] * B[vk, vj]", init=True, **options):
    body = f"""
    for i, j, k in T.grid(C.shape[0], {n}, {k}):
        with T.block("C"):
            vi, vj, vk = T.axis.remap("SSR", [i, j, k])
            {"with T.init(): C[vi, vj] = 3" * init}
            C[vi, vj] = C[vi, vj] + {term}
    """
    return script(buffers(A=(m, k), B=(k, n), C=(m, n), **options), body)


TILE = buffers(A=(4, 4), B=(4, 4), C=(4, 4))
DESC = matmul(4, 4, 4, init=False)
ROWS = """
for i, k in T.grid(4, 4):
    C[i, 0:4] = C[i, 0:4] + T.broadcast(A[i, k], 4) * B[k, 0:4]
"""
tb.TensorIntrin.register("test.rows", DESC, script(TILE, ROWS))
# One that is wrong on purpose shows whose code ran.
tb.TensorIntrin.register("test.marked", DESC, script(TILE, ROWS + "C[3, 2] += 100"))
WHOLE = """
b = B.vload([0, 0], "float32x16")
for i, j in T.grid(4, 4):
    C[i, j] += sum(A[i, k] * b[4 * k + j] for k in range(4))
"""
tb.TensorIntrin.register("test.whole", DESC, script(TILE, WHOLE))
tb.TensorIntrin.register(
    "test.shared",
    script(
        TILE.replace('"float32")', '"float32", scope="shared")'), DESC.script().partition("):\n")[2]
    ),
    script(TILE.replace('"float32")', '"float32", scope="shared")'), ROWS),
)
tb.TensorIntrin.register(
    "test.strided", DESC, script(TILE.replace('"float32")', '"float32", strides=(16, 1))'), ROWS)
)


def tile(sch, sizes=(4, 4, 4)):
    """Returns the outer loops, and then the tile's."""
    parts = [sch.split(loop, [None, size]) for loop, size in zip(sch.get_loops("C"), sizes)]
    loops = [loop for level in zip(*parts) for loop in level]
    sch.reorder(*loops)
    return loops


@pytest.mark.parametrize("k", [4, 12])
@pytest.mark.parametrize("term", ["A[vi, vk] * B[vk, vj]", "B[vk, vj] * A[vi, vk]"])
@pytest.mark.parametrize("form", ["loop", "block", "decomposed"])
@pytest.mark.sampled(5)
def test_a_tile_is_replaced(form, term, k):
    with scheduled(matmul(8, 12, k, term)) as sch:
        loops = tile(sch)
        if form == "decomposed":
            sch.decompose_reduction("C", loops[2])
        sch.tensorize(sch.blockize(loops[3]) if form == "block" else loops[3], "test.rows")
        sch.parallel(loops[0])


def test_the_implementation_runs_and_the_interpreter_reads_the_body():
    sch = tb.Schedule(matmul())
    sch.tensorize(tile(sch)[3], "test.marked")
    results = []
    for program in (tb.interpret(sch), tb.compile(sch), tb.compile(tb.parse(str(sch.func)))):
        program(np.ones((8, 8), "float32"), np.ones((8, 8), "float32"), c := np.zeros((8, 8), "f"))
        results.append(c)
    expected = np.full((8, 8), 11, "float32")
    np.testing.assert_array_equal(results[0], expected)
    expected[3::4, 2::4] += 200
    np.testing.assert_array_equal(results[1:], [expected] * 2)


def test_later_steps_that_keep_the_match():
    with scheduled(matmul(8, 8, 8)) as sch:
        i0, j0, k0, i1, *_ = tile(sch)
        block = sch.tensorize(i1, "test.rows")
        sch.reverse_compute_at(sch.cache_write(block, 0, "local"), j0)
        sch.compute_at(sch.cache_read(block, "B", "global"), k0)
        sch.decompose_reduction(block, k0)
        sch.fuse(i0, j0)
    assert "vector<4xf32>" in tb.compile(sch).source("mlir")


def test_later_steps_that_break_the_match():
    sch = tb.Schedule(matmul())
    *_, i1, j1, k1 = tile(sch)
    block = sch.tensorize(i1, "test.rows")
    with refused(sch, "would no longer match `test.rows`"):
        sch.split(k1, [2, 2])
    with refused(sch, "would no longer match"):
        sch.reorder(j1, i1)
    with refused(sch, "relies on its present layout"):
        sch.transform_layout(block, "B", lambda k, j: (j, k))
    with refused(sch, "already tensorized"):
        sch.tensorize(j1, "test.rows")


def test_an_edited_body_is_not_compiled():
    sch = tb.Schedule(matmul())
    sch.tensorize(tile(sch)[3], "test.rows")
    text = str(sch.func)
    at = text.rindex("arith.mulf")
    with pytest.raises(tb.CompileError, match=r"does not match `test.rows`"):
        tb.compile(tb.parse(text[:at] + text[at:].replace("mulf", "subf")))


@pytest.mark.parametrize(
    ("term", "sizes", "message"),
    [
        ("A[vi, vk] * B[vk, vj]", (4, 2, 4), "loop `j_1` of extent 2 where .* `j` of extent 4"),
        ("A[vi, vk] * B[vj, vk]", (4, 4, 4), r"has B\[.*j_1.*k_1\] where .* has B\[k, j\]"),
        ("B[vj, vk] * A[vi, vk]", (4, 4, 4), r"has B\[.*\] where .* has B\[k, j\]"),
        ("(A[vi, vk] - B[vk, vj])", (4, 4, 4), "`arith.subf` where .* `arith.mulf`"),
        ("A[vi, vk] * 2", (4, 4, 4), "the constant 2"),
        ("A[vi, 7 - vk] * B[vk, vj]", (4, 4, 4), r"has A\["),
        ("A[vi, vk] * C[vk, vj]", (4, 4, 4), "would swap|would overlap"),
    ],
)
def test_the_first_difference_is_shown(term, sizes, message):
    sch = tb.Schedule(matmul(term=term, init=False))
    with pytest.raises(tb.ScheduleError, match=message):
        sch.tensorize(tile(sch, sizes)[3], "test.rows")


def test_operands_may_share_a_buffer_only_if_it_is_not_written():
    with scheduled(matmul(term="A[vi, vk] * A[vk, vj]")) as sch:
        sch.tensorize(tile(sch)[3], "test.rows")
    sch = tb.Schedule(matmul(4, 4, 4, "A[vi, vk] * C[vk, vj]", init=False))
    with refused(sch, "would overlap in `C`|among other stores"):
        sch.tensorize(sch.get_loops("C")[0], "test.rows")


@pytest.mark.parametrize("m", [7, "m"])
def test_a_ragged_tile_needs_padding(m):
    with scheduled(matmul(m), sizes=(3, 9)) as sch:
        start = tile(trial := sch.copy())[3]
        with refused(trial, "pad it first"):
            trial.tensorize(start, "test.rows")
        sch.pad_einsum("C", [4, 4, 4])
        sch.tensorize(tile(sch)[3], "test.rows")


def test_a_vector_needs_contiguous_memory():
    with scheduled(matmul()) as sch:
        start = tile(sch)[3]
        with refused(sch, "axis 0 of `B` has the stride 8, but the implementation needs 4"):
            sch.tensorize(start, "test.whole")
        with refused(sch, "has the stride 8, but the implementation needs 16"):
            sch.tensorize(start, "test.strided")
        sch.transform_layout("C", "B", lambda k, j: (j // 4, k, j % 4))
        sch.tensorize(start, "test.whole")
    assert "vector<16xf32>" in tb.compile(sch).source("mlir")
    with scheduled(matmul(8, 16, 16)) as sch:
        sch.tensorize(tile(sch)[3], "test.strided")


def test_inputs_need_their_scope_and_the_accumulator_does_not():
    with scheduled(matmul()) as sch:
        start = tile(sch)[3]
        with refused(sch, '`A` has the scope "global", but `A` of the description needs "shared"'):
            sch.tensorize(start, "test.shared")
        sch.cache_read("C", "A", "shared")
        sch.cache_read("C", "B", "shared.dyn")
        sch.tensorize(start, "test.shared")


def test_a_description_with_an_init_and_offsets():
    def blur(size):
        body = f"""
        for i, k in T.grid({size}, 3):
            with T.block("C"):
                vi, vk = T.axis.remap("SR", [i, k])
                with T.init():
                    Y[vi] = 0
                Y[vi] += X[vi + 2 - vk]
        """
        return script(buffers("int32", X=(size + 2,), Y=(size,)), body)

    impl = script(buffers("int32", X=(6,), Y=(4,)), "Y[0:4] = X[0:4] + X[1:5] + X[2:6]")
    tb.TensorIntrin.register("test.blur", blur(4), impl, override=True)
    with scheduled(blur(12)) as sch:
        sch.tensorize(sch.split(sch.get_loops("C")[0], [None, 4])[1], "test.blur")


@pytest.mark.parametrize(
    ("impl", "message"),
    [
        (script(buffers(A=(4, 4)), "A[0, 0] = 0"), "1 and 3 parameters"),
        (script(TILE.replace("(4, 4)", "(4, 8)"), "C[0, 0] = 0"), r"\(4, 8\), but is described"),
        (script(TILE, "A[0, 0] = 0"), "it writes `A`"),
    ],
)
def test_a_pair_must_agree(impl, message):
    with pytest.raises(tb.ScheduleError, match=message):
        tb.TensorIntrin(DESC, impl)


def test_the_registry():
    assert tb.TensorIntrin.get("test.rows").desc is DESC
    assert tb.TensorIntrin.get("test.absent", allow_missing=True) is None
    with pytest.raises(tb.ScheduleError, match=r"did you mean `test.rows`"):
        tb.TensorIntrin.get("test.row")
    with pytest.raises(tb.ScheduleError, match="override=True"):
        tb.TensorIntrin.register("test.rows", DESC, DESC)
    partial = script(buffers(X=(4,)), "X[0] = 1")
    with pytest.raises(tb.ScheduleError, match="never reaches index 3"):
        tb.TensorIntrin(partial, partial)


def calling(name, dtype="int32x8"):
    body = f'Y[0:8] = T.call_llvm_pure_intrin("{dtype}", "{name}", X[0:8], X[0:8], X[0:8])'
    return script(buffers("int32", X=(8,), Y=(8,)), body)


def test_llvm_intrinsics():
    x86 = "cpu -mtriple=x86_64-linux-gnu -mcpu="
    dot = calling("llvm.x86.avx512.vpdpbusd.256")
    assert "vpdpbusd" in tb.compile(dot, x86 + "cascadelake").source("asm")
    with pytest.raises(tb.CompileError, match=r"has no instruction for `llvm.x86.avx512.vpdpbusd"):
        tb.compile(dot, x86 + "haswell")
    with pytest.raises(tb.CompileError, match="is unknown to LLVM"):
        tb.compile(calling("llvm.x86.nothing"))
    with pytest.raises(tb.CompileError, match="has the type"):
        tb.compile(calling("llvm.x86.avx2.pmadd.wd"))
    x, y = np.arange(8, dtype="int32"), np.zeros(8, "int32")
    tb.compile(calling("llvm.fshl"))(x, y)
    np.testing.assert_array_equal(y, x << x)
