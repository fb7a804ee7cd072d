"""`get_tensorize_loop_mapping` finds the loops that an instruction would take over."""

from itertools import permutations

import pytest

import tirbridge as tb
from support.contractions import dense, nchwc
from support.running import script
from support.scheduling import assert_equivalent, extents

DOT = "x86.avx512vnni.u8s8"
FLOATS = ("float32",) * 3


def mapping(function, desc, **options):
    """The positions of the loops, and the paddings."""
    sch = tb.Schedule(function)
    info = tb.get_tensorize_loop_mapping(sch, "Y", desc, **options)
    assert all(".get_loops" in line for line in sch.trace.as_python())
    return info and ([sch.get_loops("Y").index(loop) for loop in info.loops], info.paddings)


def test_dense_is_tiled_by_its_mapping():
    sch = tb.Schedule(dense(1024, 1024, 1024))
    sch.transform_layout("Y", "W", lambda n, k: (n // 16, k // 4, n % 16, k % 4))
    info = tb.get_tensorize_loop_mapping(sch, sch.get_block("Y"), tb.TensorIntrin.get(DOT))
    assert isinstance(info, tb.TensorizeInfo) and info.loops == sch.get_loops("Y")[1:]
    outer, inner = zip(*(sch.split(loop, [None, n]) for loop, n in zip(info.loops, info.extents)))
    sch.reorder(*outer, *inner)
    assert extents(sch, "Y") == [1024, 64, 256, 16, 4]


def test_loops_need_not_be_innermost():
    assert mapping(nchwc(56, 64, 256, side=1), DOT) == ([4, 9], None)


@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_any_order_of_loops(order):
    sch = tb.Schedule(dense(512, 512, 512, FLOATS))
    loops = sch.get_loops("Y")
    sch.reorder(*(loops[at] for at in order))
    assert tb.get_tensorize_loop_mapping(sch, "Y", dense(16, 16, 16, FLOATS)).loops == loops


def test_any_order_of_iterators():
    sch = tb.Schedule(dense(32, 32, 32))
    sch.transform_block_layout("Y", lambda i, j, k: (k, i, j))
    assert mapping(sch.func, dense(16, 16, 16)) == ([1, 2, 0], None)


def test_a_split_iterator_maps_to_its_inner_loop():
    sch = tb.Schedule(dense(8, 64, 8))
    sch.split(sch.get_loops("Y")[1], [2, 32])
    assert mapping(sch.func, DOT) == ([2, 3], None)


def test_extents_of_one():
    assert mapping(dense(1, 32, 16), dense(1, 16, 16)) == ([0, 1, 2], None)
    assert mapping(dense(1, 32, 16), dense(16, 16, 16), allow_padding=True)[1] == [16, 1, 1]


def test_paddings_are_what_pad_einsum_takes():
    desc = dense(16, 16, 16)
    assert mapping(dense(127, 256, 65), desc, allow_padding=True) == ([0, 1, 2], [16, 1, 16])
    sch = tb.Schedule(original := dense(3, 16, 5))
    sch.pad_einsum("Y", tb.get_tensorize_loop_mapping(sch, "Y", desc, True).paddings)
    assert mapping(sch.func, desc) == ([0, 1, 2], None)
    assert_equivalent(original, sch)


def test_a_description_without_blocks():
    desc = script(
        'A: T.Buffer((4, 8), "int32"), C: T.Buffer((8,), "int32")',
        "for k, i in T.grid(4, 8):\n    C[i] += A[k, i]",
    )
    assert mapping(dense(8, 8, 8), desc) == ([2, 1], None)


COPY = """
for i, j in T.grid(16, 16):
    with T.block("Y"):
        vi, vj = T.axis.remap("SS", [i, j])
        Y[vi, vj] = 1
"""


@pytest.mark.parametrize(
    "function, desc, reason",
    [
        (lambda: dense(4, 24, 8), DOT, "`vj`.* has the extent 24, which 16 does not divide"),
        (lambda: dense(4, 16, "k"), DOT, "`vk`.* has a symbolic extent"),
        (lambda: script('Y: T.Buffer((16, 16), "int32")', COPY), DOT, "no reduce iterator"),
        (lambda: script('Y: T.Buffer((16, 16), "int32")', COPY), None, "has 3 loops, but it has 2"),
    ],
)
def test_no_mapping_has_a_reason(function, desc, reason):
    sch, desc = tb.Schedule(function()), desc or dense(4, 4, 4)
    assert tb.get_tensorize_loop_mapping(sch, "Y", desc) is None
    with pytest.raises(tb.ScheduleError, match=f"block `Y` has no loop mapping: .*{reason}"):
        tb.get_tensorize_loop_mapping(sch, "Y", desc, explain=True)
    assert len(sch.trace) == 0


def test_bad_arguments():
    sch = tb.Schedule(dense(4, 16, 4))
    for arguments in [(sch, "Z", DOT), (sch, "Y", "nothing"), (sch, "Y", 3), (None, "Y", DOT)]:
        with pytest.raises(tb.ScheduleError):
            tb.get_tensorize_loop_mapping(*arguments)
