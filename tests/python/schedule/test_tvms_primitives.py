"""The primitives that are mostly here for TVM's users."""

import math

import numpy as np
import pytest

import tirbridge as tb
from support.programs import matmul, two_stages
from support.running import noise, script
from support.scheduling import block_names, extents, refused, scheduled


def nests(*statements, size="12"):
    """A nest of two loops for each statement, whose block is named after what it writes."""
    lines = [f"P = T.alloc_buffer(({size}, 10))"]
    for each in statements:
        lines += [f"for i, j in T.grid({size}, 10):", f'    with T.block("{each[0]}"):']
        lines += ['        vi, vj = T.axis.remap("SS", [i, j])', f"        {each}"]
    shape = f"({size if size.isdigit() else repr(size)}, 10)"
    return script(", ".join(f"{name}: T.Buffer({shape})" for name in "XYZ"), "\n".join(lines))


def innermost(sch, *blocks):
    return [sch.get_loops(block)[-1] for block in blocks]


@pytest.mark.parametrize("size", ["12", "n"])
@pytest.mark.parametrize("depth", [0, 1])
def test_merge(size, depth):
    stages = "P[vi, vj] = X[vi, vj] / 3", "Z[vi, vj] = X[vi, 0]", "Y[vi, vj] = P[vi // 2, vj // 2]"
    with scheduled(nests(*stages, size=size)) as sch:
        merged = sch.merge(*(sch.get_loops(block)[depth] for block in "YP"))
        assert block_names(sch, merged) == ["P", "Y"]
        assert sch.get_loops("Y")[depth] == merged


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        (("P[vi, vj] = X[vi, vj]", "Y[vi, vj] = P[vi, 9 - vj]"), r"P\[0, "),
        (("P[vi, vj] = Y[11 - vi, vj]", "Y[vi, vj] = P[vi, vj]"), r"Y\["),
        (("P[vi, vj] = X[vi, vj]", "Z[vi, vj] = 2", "Y[vi, vj] = Z[vi, vj]"), r"Z\["),
    ],
)
def test_merge_keeps_the_order_of_accesses(stages, message):
    sch = tb.Schedule(nests(*stages))
    with refused(sch, message):
        sch.merge(*innermost(sch, "P", "Y"))


def test_merge_needs_loops_alike():
    sch = tb.Schedule(nests("P[vi, vj] = X[vi, vj]", "Y[vi, vj] = P[vi, vj]"))
    (a, b), (c, d) = sch.get_loops("P"), sch.get_loops("Y")
    for loops, message in (
        ((a, b), "holds the other"),
        ((a, d), "equally deep"),
        ((a,), "two loops"),
    ):
        with refused(sch, message):
            sch.merge(*loops)
    outer, _ = sch.split(c, [None, 2])
    with refused(sch, "different bounds"):
        sch.merge(a, outer)


PADDED = "P[vi, vj] = T.if_then_else(1 <= vi < 11 and vj > 1, X[vi - 1, vj - 2] / 3, -1.5)"


@pytest.mark.parametrize("depth", [0, 1])
@pytest.mark.parametrize("padded", [PADDED, "P[vi, vj] = T.Select(vi + vj > 9, 0.0, X[vi, vj])"])
def test_decompose_padding(padded, depth):
    with scheduled(nests(padded, "Y[vi, vj] = P[vi, vj] + P[vi, 9 - vj]")) as sch:
        sch.compute_at("P", sch.get_loops("Y")[0])
        fill = sch.decompose_padding("P", sch.get_loops("P")[depth])
        assert sch.get(fill).name == "P_pad_const"
        assert "T.where" in sch.func.script()
        assert not {"if_then_else", "Select"} & set(sch.func.script().replace("(", ".").split("."))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("Y[vi, vj] = X[vi, vj]", "not one store of a choice"),
        ("Y[vi, vj] = X[vi, vj] if vj > 0 else Z[vi, vj]", "neither side"),
        ("Y[vi, vj] = X[vi, vj] if X[vi, vj] > 0 else 0", "more than iterators"),
        ("Y[vi, vj] = Y[vi, vj] * 2 if vj > 0 else 0", "past another access"),
        ("Y[vi, vj // 2] = X[vi, vj] if vj % 2 == 0 else 0", "past another access"),
    ],
)
def test_decompose_padding_refuses(statement, message):
    sch = tb.Schedule(nests(statement))
    with refused(sch, message):
        sch.decompose_padding("Y", sch.get_loops("Y")[0])


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_read_at_and_write_at(depth):
    with scheduled(matmul()) as sch:
        loop = sch.get_loops("C")[depth]
        copies = sch.read_at(loop, "C", 1, "local"), sch.write_at(loop, "C", 0, "local")
        assert all(sch.get_loops(copy)[depth] == loop for copy in copies)


def test_read_at_fills_shared_memory_for_all_threads():
    with scheduled(matmul(), target="gpusim") as sch:
        i, j, k = sch.get_loops("C")
        sch.bind(i, "blockIdx.x")
        sch.bind(j, "threadIdx.x")
        assert extents(sch, sch.read_at(k, "C", 1, "shared")) == [12, 20, 10, 20]


def test_read_at_refuses_a_stale_copy():
    sch = tb.Schedule(nests("Y[vi, vj] = Y[vi, vj // 2] + 1"))
    with refused(sch, "out of date"):
        sch.read_at(sch.get_loops("Y")[0], "Y", 0, "local")


def test_cache_inplace():
    with scheduled(nests("Y[vi, vj] = Y[vi, vj // 2] / 3 + X[vi, vj]")) as sch:
        inward, outward = map(sch.get, sch.cache_inplace("Y", "Y", "local"))
        assert (inward.reads, outward.writes) == (["Y"], ["Y"])
        with refused(sch, "both read"):
            sch.cache_inplace("Y", "X", "local")


def test_reindex_cache_read_and_write():
    with scheduled(matmul()) as sch:
        sch.reindex_cache_read("C", 1, "global", lambda i, j, k: (j // 4, k, j % 4))
        sch.reindex_cache_write("C", 0, "local", lambda i, j, k: (j, i))
        assert "(5, 10, 4)" in sch.func.script()
        assert '(20, 12), "float32", scope="local"' in sch.func.script()
        with refused(sch, "injective|same|one"):
            sch.reindex_cache_read("C", 0, "global", lambda i, j, k: (i, j))


@pytest.mark.parametrize(("threshold", "count"), [(0, 3), (2, 1), (3, 0)])
@pytest.mark.parametrize("size", ["12", "n"])
def test_cache_index(threshold, count, size):
    statement = "Y[vi, vj] = X[vi // 3, vj % 4 * 2 + 1] / 3 + Z[(vi + vj) // 10, vj % 4]"
    with scheduled(nests(statement, size=size)) as sch:
        assert len(sch.cache_index("Y", "global", threshold)) == count


def test_caches_inside_a_loop_that_producer_and_consumer_share():
    with scheduled(nests("P[vi, vj] = X[vi, vj] / 3", "Y[vi, vj] = P[vi, 9 - vj]")) as sch:
        shared = sch.merge(*(sch.get_loops(block)[0] for block in "PY"))
        copies = sch.cache_read("Y", 0, "local"), sch.cache_write("P", 0, "local")
        assert all(sch.get_loops(copy)[0] == shared for copy in copies)


@pytest.mark.parametrize(
    ("target", "dtype", "sums"), [("cpu", "int8", "int32"), ("gpusim", "float16", "float32")]
)
@pytest.mark.parametrize("rows", ["b * 32 + vi", "vi * 3 + b"])
def test_auto_tensorize_takes_a_subscript_with_an_outer_variable(target, dtype, sums, rows):
    function = script(
        f'A: T.Buffer((96, 64), "{dtype}"), B: T.Buffer((3, 32, 64), "{dtype}"), '
        f'C: T.Buffer((96, 32), "{sums}")'.replace('"int8"', '"uint8"', 1),
        f"""
        for b in range(3):
            for i, j, k in T.grid(32, 32, 64):
                with T.block("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        C[{rows}, vj] = 0
                    C[{rows}, vj] += T.{sums}(A[{rows}, vk]) * T.{sums}(B[b, vj, vk])
        """,
    )
    intrinsic = "x86.avx2.u8s8" if target == "cpu" else None
    sch = tb.Schedule(function)
    tb.auto_tensorize(sch, "C", intrinsic, target=target)
    assert "T.tensorized" in tb.auto_schedule(function, target).func.script()
    arrays = [
        (noise(*p) * 9).astype(each.dtype)
        for p, each in zip([(96, 64), (3, 32, 64), (96, 32)], function.params)
    ]
    tb.interpret(function)(*(expected := [each.copy() for each in arrays]))
    (tb.interpret(sch) if target == "cpu" else tb.compile(sch, target))(*arrays)
    np.testing.assert_allclose(arrays[2], expected[2], rtol=1e-4, atol=1e-2)


def test_samples_are_legal_and_follow_the_seed():
    def draw(seed):
        sch = tb.Schedule(matmul(48, 360, 10), seed=seed)
        i, j, _ = sch.get_loops("C")
        return (
            sch.sample_perfect_tile(j, 3, 8),
            sch.sample_partitioned_tile(i, 4, 2, 4),
            sch.sample_categorical([0, 16, 64], [0.5, 0, 0.5]),
        )

    draws = list(map(draw, range(30)))
    assert draws[3] == draw(3)
    assert {steps for *_, steps in draws} == {0, 64}
    assert len({str(tile) for tile, *_ in draws}) > 10
    for tile, parts, _ in draws:
        assert (math.prod(tile), math.prod(parts), parts[2] * parts[3] % 4) == (360, 48, 0)
        assert tile[2] <= 8


def test_a_decision_is_checked():
    sch = tb.Schedule(nests("Y[vi, vj] = X[vi, vj]", size="n"))
    i, j = sch.get_loops("Y")
    assert sch.sample_perfect_tile(i, 2, decision=[-1, 8]) == [None, 8]
    with refused(sch, "not 2 factors of 10"):
        sch.sample_perfect_tile(j, 2, decision=[3, 3])


@pytest.mark.parametrize("seed", range(5))
def test_a_sampled_location_is_one_that_compute_at_takes(seed):
    with scheduled(two_stages()) as sch:
        sch.seed(seed)
        (loop,) = sch.get_loops("Y")
        sch.split(loop, sch.sample_perfect_tile(loop, 2))
        sch.compute_at("P", sch.sample_compute_location("P"))


def test_tune_searches_a_schedule_function(tmp_path):
    function, seen = matmul(64, 64, 64), []

    def tile(sch):
        _, j, k = sch.get_loops("C")
        seen.append(choice := sch.sample_categorical([0, 1, 2], [0.5, 0.3, 0.2]))
        if choice:
            j_0, j_1 = sch.split(j, sch.sample_perfect_tile(j, 2, 32))
            sch.reorder(j_0, k, j_1)
            sch.vectorize(j_1 if choice == 1 else k)

    options = {"schedule": tile, "database": tmp_path / "t.db", "progress": False}
    best = tb.tune(function, trials=5, **options)
    assert set(seen) == {0, 1, 2}
    assert tb.tune(function, seconds=0, **options).trace == best.trace
    a, b = noise(64, 64), noise(64, 64, seed=1)
    tb.compile(best)(a, b, c := a * 0)
    np.testing.assert_allclose(c, a @ b, rtol=1e-4, atol=1e-4)
