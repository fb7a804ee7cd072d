"""Steps for matrices that the lanes of a warp hold as the fragments of tensor cores."""

from typing import Any

from tirbridge.intrinsics.cuda import TILE, fragment_digits, join_digits
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.schedule import Schedule


def lay_out(sch: Schedule, block: Block, operand: str, is_transposed: bool = False) -> None:
    """`fragment_layout` in two steps, which are far quicker to prove injective than the one."""

    def digits(*at: Any) -> tuple[Any, ...]:
        *batch, i, j = at
        return (*batch, i // TILE, j // TILE, *fragment_digits(operand, is_transposed, i, j))

    sch.transform_layout(block, ("write", 0), digits)
    sch.transform_layout(block, ("write", 0), lambda *at: (*at[:-5], *join_digits(*at[-5:])))


def split_load(sch: Schedule, copy: Block, operand: str, is_transposed: bool) -> Loop:
    """Returns the loop that `ldmatrix` can replace."""
    (i0, i1), (j0, j1) = (sch.split(each, [None, TILE]) for each in sch.get_loops(copy)[-2:])
    sch.reorder(i0, j0, i1, j1)
    lay_out(sch, copy, operand, is_transposed)
    return i1


def split_over_lanes(sch: Schedule, i: Loop, j: Loop) -> tuple[Loop, Loop]:
    """Returns the loop over the lanes that hold the sums, and that over the pair of each."""
    rows, group = sch.split(i, [None, 8])
    columns, member, pair = sch.split(j, [None, 4, 2])
    sch.reorder(rows, columns, group, member)
    return sch.fuse(group, member), pair
