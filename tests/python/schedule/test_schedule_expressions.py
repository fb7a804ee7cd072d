"""`cache_expression` and `shift_operand`."""

import numpy as np
import pytest

import tirbridge as tb
from support.running import script
from support.scheduling import extents, refused, scheduled


def product(buffers, term, init="C[vi, vj] = 0", output="C[vi, vj]", k=16):
    """A 3 by 5 sum of `term` into the last of `buffers`."""
    declared = ", ".join(f"{name}: T.Buffer{kind}" for name, kind in buffers.items())
    start = f"with T.init():\n            {init}" if init else ""
    return script(
        declared,
        f"""
for i, j, k in T.grid(3, 5, {k}):
    with T.block("C"):
        vi, vj, vk = T.axis.remap("SSR", [i, j, k])
        {start}
        {output} += {term}
""",
    )


HALVES = {"A": ((3, 20), "float16"), "B": ((5, 16), "float16"), "C": ((3, 5), "float32")}
NIBBLES = {"A": ((3, 16), "float32"), "W": ((5, 2), "int32"), "S": ((5, 4), "float32")}
NIBBLES["C"] = HALVES["C"]
BYTES = {"A": ((3, 20), "int8"), "B": ((5, 16), "int8"), "C": ((3, 5), "int32")}
UNPACKED = "(T.float32((W[vj, vk // 8] >> (vk % 8 * 4)) & 15) - 8) * S[vj, vk // 4]"


def test_a_function_of_one_element_keeps_the_shape_of_its_buffer():
    term = "T.float32(A[vi, vj + vk]) * T.float32(B[vj, vk])"
    with scheduled(product(HALVES, term)) as sch:
        assert extents(sch, sch.cache_expression("C", ["A"])) == [3, 20]
        assert "A_global[vi, vj + vk] * T.float32(B[vj, vk])" in sch.func.script()


def test_weights_are_unpacked_once_for_each_panel():
    with scheduled(product(NIBBLES, f"A[vi, vk] * ({UNPACKED})")) as sch:
        unpack = sch.cache_expression("C", ["W", "S"], "local")
        assert extents(sch, unpack) == [5, 16]
        assert sch.get(sch.get_block("C")).reads == ["A", "W_S_local"]
        i, j, _ = sch.get_loops("C")
        panel, column = sch.split(j, [None, 2])
        sch.reorder(panel, i, column)
        sch.compute_at(unpack, panel)


@pytest.mark.long
def test_a_guard_is_cached_with_its_load_or_else_limits_the_copy():
    padded = "T.if_then_else(vk >= 2, T.float32(A[vi, vk - 2]), 0)"
    both = "T.if_then_else(vk >= 2, A[vi, vk - 2] * T.float32(W[vj, 0]) * S[vj, 0], 0)"
    with scheduled(product(HALVES, f"{padded} * T.float32(B[vj, vk])")) as sch:
        assert extents(sch, sch.cache_expression("C", ["A"])) == [3, 16]
    with scheduled(product(NIBBLES, both)) as sch:
        assert extents(sch, sch.cache_expression("C", ["A", "W"])) == [3, 5, 14]


def test_an_accumulated_product_stays_in_its_sum():
    function = product(NIBBLES, "A[vi, vk] * A[vi, vk] + A[vi, vk] * S[vj, 0]", k=8)
    squares = product(NIBBLES, "(A[vi, vk] + 1) * (A[vi, vk] + 1)")
    inputs = [np.random.default_rng(0).random(s).astype(kind) for s, kind in NIBBLES.values()]
    for each, buffers in ((function, ["A", "S"]), (squares, ["A"])):
        sch = tb.Schedule(each)
        sch.cache_expression("C", buffers)
        results = [inputs[-1].copy(), inputs[-1].copy()]
        tb.compile(each)(*inputs[:-1], results[0])
        tb.compile(sch)(*inputs[:-1], results[1])
        np.testing.assert_array_equal(*results)


def test_what_cache_expression_refuses():
    sch = tb.Schedule(product(NIBBLES, f"A[vi, vk] * ({UNPACKED})"))
    for buffers, reason in [
        (["A", "W"], "no expression loads from `A` and `W` alone"),
        (["A", "W", "S"], "other than a term of its sum"),
        (["C"], "the block writes `C`"),
        ([], "must list one buffer or more"),
        ("A", "must list one buffer or more"),
        (["Z"], "has no buffer 'Z'"),
    ]:
        with refused(sch, reason):
            sch.cache_expression("C", buffers)


def fill_bytes(a, b, c):
    a[...], b[...] = (np.random.default_rng(0).integers(-128, 128, x.shape) for x in (a, b))
    c[0] = np.iinfo(np.int32).min


@pytest.mark.parametrize("init", ["C[vi, vj] = T.int32(vj) - 2147483647", ""])
def test_a_shifted_operand_gives_the_same_sum(init):
    function = product(BYTES, "T.int32(B[vj, vk]) * T.int32(A[vi, vj + vk])", init)
    with scheduled(function, prepare=fill_bytes) as sch:
        shift, total, *rest = sch.shift_operand("C", "A")
        assert (extents(sch, shift), extents(sch, total)) == ([3, 20], [5, 16])
        assert [extents(sch, each) for each in rest] == [[3, 5]] * (not init)
        assert 'A_shifted = T.alloc_buffer((3, 20), "uint8")' in sch.func.script()


@pytest.mark.long
def test_the_sum_of_the_other_operand_can_read_its_packed_panel():
    function = product(BYTES, "T.int32(A[vi, vk]) * T.int32(B[vj, vk])")
    with scheduled(function, prepare=fill_bytes) as sch:
        _, total = sch.shift_operand("C", "A")
        pack = sch.cache_read("C", "B", "global", [total, "C"])
        i, j, _ = sch.get_loops("C")
        panel, column = sch.split(j, [None, 2])
        sch.reorder(panel, i, column)
        sch.compute_at(total, panel)
        sch.compute_at(pack, panel)


def test_what_shift_operand_refuses():
    plain = "T.int32(A[vi, vk]) * T.int32(B[vj, vk])"
    unsigned = {**BYTES, "A": ((3, 16), "uint8")}
    for function, reason in [
        (product(unsigned, plain), "a factor that widens an int8"),
        (product(BYTES, plain.replace("*", "+")), "must add a product"),
        (product(HALVES, plain.replace("int", "float")), "a single sum of integers"),
        (product(BYTES, plain, "C[vi, 0] = 0", "C[vi, 0]"), "a spatial iterator also reduces"),
        (product(BYTES, plain, "", "C[vi, vk % 5]"), "do not index its output"),
    ]:
        with refused(sch := tb.Schedule(function), reason):
            sch.shift_operand("C", "A")
