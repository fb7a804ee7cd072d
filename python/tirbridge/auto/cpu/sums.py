"""The rule for a reduction whose vectors lie along a reduce axis: a row sum, a dot product."""

from tirbridge.auto.cpu.machine import LEAST_PARALLEL_WORK, Machine
from tirbridge.auto.cpu.tiles import Tile
from tirbridge.auto.nests import Nest, read_nest
from tirbridge.schedule.handles import Block

# Enough independent sums to hide the latency of each.
_CHAINS = 4


def share_long_sum(machine: Machine, nest: Nest) -> Block | None:
    """Give each thread a part of a long reduction that has too few results to share out.

    Returns the block of the parts.
    """
    sch, first = machine.sch, next(at for at in nest.reduced if nest.axes[at].size > 1)
    size, parts = nest.axes[first].size, machine.tasks
    is_worth = nest.count(nest.spatial) < machine.target.num_cores and not nest.is_nested
    if not is_worth or nest.count() < 4 * LEAST_PARALLEL_WORK or not nest.axes[first].is_constant:
        return None
    step = -(-size // parts)
    # Whole vectors in each part, if this is the axis that they lie along.
    step = -(-step // 64) * 64 if step > 1024 else step
    return sch.rfactor(sch.split(nest.axes[first].loop, [None, step])[0], 0)


def _combine(machine: Machine, block: Block) -> None:
    """Let the partial results of each sum meet as a tree, rather than one after another."""
    sch, nest = machine.sch, read_nest(machine.sch, block)
    if nest.count(nest.spatial) > 1:
        sch.reorder(*nest.loops(nest.spatial + nest.reduced))
    # Or LLVM would put the sums in its lanes, and gather their terms.
    for axis in (nest.axes[at] for at in nest.spatial):
        if axis.size > 1 and axis.is_constant:
            sch.unroll(axis.loop)
    sch.annotate(block, "reassociate", True)
    if nest.has_init:
        sch.decompose_reduction(block, nest.axes[nest.reduced[-1]].loop)


def vectorize_sum(machine: Machine, nest: Nest, tile: Tile) -> None:
    """Each lane keeps a partial result, and those are combined for each tile."""
    sch, lanes = machine.sch, machine.lanes(nest)
    sums = tile.height * tile.width
    most = max(nest.axes[tile.lane].size // (4 * lanes), 1)
    counts = [n for n in (4, 2, 1) if n * sums <= _CHAINS and n <= most] or [1]
    chains = machine.choices.pick(f"{nest.name} chains", counts)
    _, vector = sch.split(nest.axes[tile.lane].loop, [None, chains * lanes])
    partial = sch.rfactor(vector, -1)

    own = read_nest(sch, partial)
    # A loop that no iterator uses has become one of the reduction's.
    kept = [at for at in nest.spatial if nest.axes[at].loop in own.loops(own.spatial)]
    loops = {at: nest.axes[at].loop for at in kept}
    sizes = {at: nest.axes[at].size for at in kept}
    inside = []
    for at, count in ((tile.row, tile.height), (tile.column, tile.width)):
        if at in loops and count > 1:
            loops[at], inner = sch.split(loops[at], [None, count])
            sizes[at] = -(-sizes[at] // count)
            inside.append(inner)
    order = list(loops)
    if tile.row is not None and tile.column is not None and nest.inputs:
        # The larger input goes outside, so that it is read from memory once.
        largest = max(nest.inputs, key=lambda use: nest.count(use.axes))
        order = sorted(kept, key=lambda at: at not in largest.axes)
    outer, summed = [loops[at] for at in order], own.loops(own.reduced)
    sch.reorder(*outer, *summed, *inside, vector)
    if outer:
        sch.reverse_compute_at(nest.block, outer[-1])
    sch.vectorize(vector)
    for loop in inside:
        sch.unroll(loop)
    sch.decompose_reduction(partial, summed[0])
    _combine(machine, nest.block)
    machine.parallelize(nest, outer, [sizes[at] for at in order])
