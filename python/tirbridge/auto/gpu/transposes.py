"""The rule for a transpose: squares are turned in shared memory, so both sides are coalesced.

A thread reads a few vectors of the square, and turns those in its registers into as many vectors
of the output. Every access, to global or to shared memory, is then as wide as the rows allow.
"""

import math
from functools import partial
from typing import NamedTuple

from tirbridge.auto.axes import output_axis
from tirbridge.auto.gpu.device import VECTOR_BYTES, Gpu, power_above
from tirbridge.auto.gpu.launches import kernel_rule
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, first_accepted
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop

# A narrower side would leave most of a square's threads idle.
_LEAST_SIDE = 8
_MOST_STAGES = 3
_MOST_THREADS = 256
# A thread holds the square of this in its registers.
_MOST_LANES = 8
_BANK_BYTES, _ALL_BANKS_BYTES = 4, 128


class _TileSide(NamedTuple):
    """One side of a square: each of its threads takes `steps` vectors of `width` elements."""

    axis: int
    steps: int
    threads: int
    width: int

    @property
    def length(self) -> int:
        return self.steps * self.threads * self.width


def _plan_side(
    nest: Nest, axis: int, uses: list[Use], length: int, threads: int, lanes: int
) -> _TileSide:
    """`uses` run along this side, which has at most this `length`, `threads` and `lanes`."""
    size, width = nest.axes[axis].size, 1
    if all(use.stride(axis) == 1 for use in uses):
        width = math.gcd(VECTOR_BYTES // max(use.width for use in uses), size, lanes)
    vectors = min(length, power_above(size)) // width
    return _TileSide(axis, max(vectors // threads, 1), min(vectors, threads), width)


def _stage_square(
    device: Gpu, block: Block, use: Use, square: Loop, x: _TileSide, y: _TileSide
) -> Block:
    sch, at = device.sch, use.dimension_of(x.axis) or 0
    stage = sch.cache_read(block, use.name, "shared")
    if x.width > 1 and (at in use.symbolic or use.shape[at] % x.width):
        # Its rows will be laid out in whole groups.
        sch.pad_stages([sch.get_loops(stage)[at - len(use.shape)]], x.width)
    sch.compute_at(stage, square, preserve_unit_loops=True)
    copy = device.read(stage)
    threads = {"threadIdx.y": y.threads, "threadIdx.x": x.threads}
    device.share(copy.loops(copy.spatial), threads, y.width)
    return stage


def _spread_over_banks(device: Gpu, stage: Block, use: Use, x: _TileSide, y: _TileSide) -> None:
    """Neighbouring threads read rows that are `x.width` apart, so each such group is padded."""
    sch, at = device.sch, use.dimension_of(x.axis) or 0
    if x.width > 1:
        sch.transform_layout(
            stage,
            ("write", 0),
            lambda *i: (*i[:at], i[at] // x.width, i[at] % x.width, *i[at + 1 :]),
        )
    shift = max(_ALL_BANKS_BYTES // x.threads, y.width * use.width, _BANK_BYTES)
    sch.storage_align(stage, 0, at, _ALL_BANKS_BYTES // use.width, shift // use.width)


def _turn(device: Gpu, nest: Nest, staged: list[Use], x: _TileSide, y: _TileSide) -> Outcome:
    """The output is contiguous along `x`, and the `staged` inputs along `y`."""
    sch, lane, along = device.sch, x.axis, y.axis
    bands, step, thread_y, rows = sch.split(
        nest.axes[along].loop, [None, y.steps, y.threads, y.width]
    )
    squares, thread_x, lanes = sch.split(nest.axes[lane].loop, [None, x.threads, x.width])
    grid = [*nest.loops([at for at in nest.spatial if at not in (along, lane)]), bands, squares]
    sch.reorder(*grid, step, thread_y, thread_x, rows, lanes)
    square = device.bind_grid(grid)
    stages = [_stage_square(device, nest.block, use, square, x, y) for use in staged]
    sch.unroll(step)
    sch.bind(thread_y, "threadIdx.y")
    sch.bind(thread_x, "threadIdx.x")
    for stage, use in zip(stages, staged):
        if y.width > 1:
            vectors = sch.cache_read(nest.block, sch.get(stage).writes[0], "local")
            sch.compute_at(vectors, thread_x)
            sch.vectorize(sch.get_loops(vectors)[-1])
        _spread_over_banks(device, stage, use, x, y)
    sch.unroll(rows)
    sch.vectorize(lanes)
    return Outcome(
        f"tiles of {y.length} x {x.length} in shared memory, with {x.threads * y.threads} threads, "
        f"which each read {y.width} and write {x.width} at a time"
    )


@kernel_rule("transpose")
def schedule_transpose(device: Gpu, subject: Subject) -> Outcome:
    nest = subject.nest
    warp, lane = device.target.thread_warp_size, output_axis(nest)
    wide = [at for at in nest.spatial if nest.axes[at].size >= _LEAST_SIDE]
    if lane not in wide or lane is None:
        raise DeclinedError(f"its output has rows of fewer than {_LEAST_SIDE} elements")
    names = [use.name for use in nest.inputs]
    crossed = [
        (use, at)
        for use in nest.inputs
        for at in wide
        if at != lane and use.stride(at) == 1 and names.count(use.name) == 1 and use.is_regular
        if (dimension := use.dimension_of(lane)) is not None
        if dimension < (use.dimension_of(at) or 0)
    ]
    if not crossed:
        raise DeclinedError("it reads no input across that input's rows")
    along = crossed[0][1]
    staged = [use for use, at in crossed if at == along][:_MOST_STAGES]
    # A row of a square fills a line of the cache, and four blocks fit on a multiprocessor.
    usual = {1: 128, 2: 64, 4: 64}.get(sum(use.width for use in staged), 32)
    length = device.choices.pick(f"{nest.name} side", [usual, 32, 64])

    def turn(most_lanes: int) -> Outcome:
        x = _plan_side(nest, lane, list(nest.outputs), length, warp, most_lanes)._replace(steps=1)
        y = _plan_side(nest, along, staged, length, _MOST_THREADS // x.threads, _MOST_LANES)
        return _turn(device, nest, staged, x, y)

    # The rows of a slice may not come in whole groups, and are then stored singly.
    return first_accepted(device.sch, (partial(turn, each) for each in (_MOST_LANES, 1)))[0]
