"""Steps on programs with guards, assertions, frees and ops of upstream's."""

import numpy as np
import pytest

import tirbridge as tb
from support.programs import reduction, row_sum, stages, two_stages
from support.running import script
from support.scheduling import assert_equivalent, refused, scheduled

SUM = reduction("Y[vi]", 0, "Y[vi] + X[vi, vk]")


@pytest.mark.parametrize("test", ["i < 4 and I[i] > 0", "i >= 4 or I[i] > 0"])
@pytest.mark.parametrize(
    "take",
    [
        lambda sch, loop: sch.decompose_reduction("Y", loop),
        lambda sch, loop: sch.blockize(loop),
        lambda sch, loop: sch.rfactor(loop, 0),
    ],
)
def test_a_guarded_load_stays_in_bounds(test, take):
    function = stages("I[4]:int32 X[6, 8] Y[6]", ("Y", "i:6 k!8", f"T.where({test})\n{SUM}"))
    with scheduled(function) as sch:
        take(sch, sch.get_loops("Y")[1])


def test_a_binding_under_an_if_stays_in_bounds():
    body = """
        for i, j in T.grid(6, 8):
            if i < 4:
                with T.block("Y"):
                    v = T.axis.spatial(64, I[i] + i * 8 + j + 4)
                    Y[v] = 1
        """
    with scheduled(script('I: T.Buffer((4,), "int32"), Y: T.Buffer((64,))', body)) as sch:
        sch.blockize(sch.get_loops("Y")[1])


def test_padding_is_not_asserted_on():
    def prepare(x, y):
        x[...] = abs(x) + 1

    function = stages("X[5, 9] Y[5]", ("Y", "i:5 k!9", f"assert X[vi, vk] > 0\n{SUM}"))
    with scheduled(function, prepare=prepare) as sch:
        sch.pad_einsum("Y", [4, 4])
    with pytest.raises(RuntimeError):
        tb.compile(sch)(np.zeros((5, 9), "float32"), np.zeros(5, "float32"))


def test_padded_copies_may_not_race():
    body = """
        for b in T.parallel(4):
            for i in range(9):
                with T.block("Y"):
                    vi = T.axis.spatial(9, i)
                    Y[b, vi] = X[b, vi] + 1
        """
    sch = tb.Schedule(script("X: T.Buffer((4, 9)), Y: T.Buffer((4, 9))", body))
    with refused(sch, "loop `b` is parallel"):
        sch.pad_einsum("Y", [8])


def moved(function, line, before):
    """`function`, with a line of its MLIR, or a new one, in front of the last that has `before`."""
    lines = str(function).splitlines()
    line = next((lines.pop(at) for at, each in enumerate(lines) if line in each), line)
    lines.insert(max(at for at, each in enumerate(lines) if before in each), line)
    return "\n".join(lines)


def test_a_read_does_not_move_past_a_free():
    copies = [(b, "i:8", f"{b}[vi] = {a}[7 - vi]") for a, b in ("XQ", "QP", "PY")]
    function = stages("X[8] Y[8]", *copies, scratch="Q[8] P[8]")
    text = moved(function, "memref.dealloc %Q : memref<8xf32>", "tir.for")
    sch = tb.Schedule(tb.parse(text.replace("%Q = tir.alloc", "%Q = memref.alloc")))
    sch.parallel(sch.get_loops("P")[0])
    with refused(sch, "used after it is freed"):
        sch.compute_inline("P")


def test_an_accumulator_that_is_read_before_its_init():
    body = "y = Y[vi]\n" + reduction("Y[vi]", 100, "y + X[vi, vk]")
    function = stages("X[4, 8] Y[4]", ("Y", "i:4 k!8", body))
    sch = tb.Schedule(tb.parse(moved(function, '"y"', "tir.init")))
    with refused(sch, "read before the init"):
        sch.rfactor(sch.get_loops("Y")[1], 0)


def test_inlining_a_block_whose_own_loop_reads_it():
    text = two_stages().script()
    function = tb.script.from_source(
        text.replace("X[vi] * 3.0\n", "X[vi] * 3.0\n        last = P[i]\n")
    )
    assert "last" in function.script()
    with scheduled(function) as sch:
        sch.compute_inline("P")


def test_fusing_across_a_division_that_cannot_be_speculated():
    lines = "%d = arith.addi %i, %c1 : index\n%q = arith.divsi %i, %d : index"
    text = moved(row_sum(), lines, "tir.for").replace("%X[%vi,", "%X[%q,")
    assert "%X[%q," in text
    with scheduled(tb.parse(text)["main"]) as sch:
        sch.fuse(*sch.get_loops("Y"))


def test_the_rules_on_a_sum_that_reads_nothing():
    body = reduction("Y[vi, vj]", 0, "Y[vi, vj] + T.float32(vk % 7)")
    function = stages("Y[2, 3]", ("Y", "i:2 j:2 k!512", body))
    assert_equivalent(function, tb.auto_schedule(function))


def test_the_rules_leave_a_function_of_vectors_alone():
    body = 'X[0:4] = X[4:8]\nwith T.block("b"):\n    X[0] = 1'
    vectors = script("X: T.Buffer((8,))", body)
    module = tb.auto_schedule(tb.Module({"f": vectors, "g": two_stages()})).mod
    assert tb.structural_equal(module["f"], vectors) and "vectorized" in module["g"].script()


@pytest.mark.parametrize("pad", [0, lambda at: at])
def test_a_symbolic_layout_packs_to_the_kernels_shape(pad):
    function = stages("X[n]:int32 Y[n]:int32 Z[n]:int32", ("Y", "i:n", "Y[vi] = X[vi] + Z[vi]"))
    with scheduled(function, sizes=(1, 4, 5, 11)) as sch:
        for name in "XY":
            sch.transform_layout("Y", name, lambda i: i // 4 * 5 + i % 4, pad_value=pad)
