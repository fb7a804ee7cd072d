"""The rules for an argmax or an argmin on a CPU."""

from dataclasses import replace

from tirbridge.auto.axes import contiguous_run
from tirbridge.auto.cpu.machine import LEAST_PARALLEL_WORK, Machine
from tirbridge.auto.cpu.reductions import share_results
from tirbridge.auto.pairs import factor, join_row, largest_input, split_into_chunks
from tirbridge.auto.protocol import DeclinedError, Outcome, Rule, Subject, apply_first, rule
from tirbridge.schedule.computation import Nest

# A comparison and a choice take about four cycles, so this many chains keep the core busy.
_CHAINS = 4
# Each vector of partial results must take this many of terms, to pay for being combined.
_LEAST_ROUNDS = 8
# Shorter rows are over sooner if each lane gathers the terms of one.
_LEAST_VECTORS = 4
# The terms of one thread's task, and the fewest tasks that are worth the threads.
_CHUNK, _LEAST_CHUNKS = 1 << 16, 4
# The results of a strip stay in the first-level cache, and its rows are long enough to prefetch.
_WIDEST_STRIP = 1024


def _lanes(machine: Machine, nest: Nest) -> int:
    """The terms in a register. An index may take several."""
    width = min(max(use.width, 4 * ("float" in use.dtype)) for use in nest.outputs)
    return max(machine.target.vector_bits // 8 // width, 1)


def _closest_axis(nest: Nest, axes: list[int]) -> int | None:
    """The one that takes the shortest steps through the terms."""
    use, moving = largest_input(nest), [at for at in axes[::-1] if nest.axes[at].size > 1]
    far = nest.count()
    return min(moving, key=lambda at: abs((use and use.stride(at)) or far), default=None)


@rule("best of each lane")
def select_along_rows(machine: Machine, subject: Subject) -> Outcome:
    """Each lane keeps the best of its terms, and the lanes are combined for each result."""
    sch, nest = machine.sch, subject.nest
    lanes, axis = _lanes(machine, nest), _closest_axis(nest, nest.reduced)
    if axis is None:
        raise DeclinedError("it has one term for each result")
    row, length = join_row(machine, nest, axis)
    most = min(nest.count(nest.reduced) // (_LEAST_ROUNDS * lanes), length // lanes)
    counts = [n for n in (_CHAINS, 2, 1) if n <= most] or [1]
    width = min(lanes * machine.choices.pick(f"{nest.name} chains", counts), length)
    vector = sch.split(row, [None, width])[1]
    parts = factor(machine, vector, -1)

    own = machine.read(parts.partial)
    rounds = [loop for loop in own.loops(own.reduced) if loop != vector]
    outer = [loop for loop in own.loops(own.spatial) if loop != vector]
    sch.reorder(*outer, *rounds, vector)
    for block in (parts.best, parts.position, nest.block) if outer else ():
        sch.reverse_compute_at(block, outer[-1])
    sch.vectorize(vector)
    sch.decompose_reduction(parts.partial, (*rounds, vector)[0])
    for block in parts.best, parts.position:
        sch.decompose_reduction(block, sch.get_loops(block)[-1])
    machine.parallelize(nest, outer, [axis.size for axis in own.axes if axis.loop in outer])
    return Outcome(f"{width} lanes along `{nest.axes[axis].name}`")


@rule("a result in each lane")
def select_across_rows(machine: Machine, subject: Subject) -> Outcome:
    """The terms of a result stay in their order, so any block of this kind can take it."""
    sch, nest = machine.sch, subject.nest
    if (axis := _closest_axis(nest, nest.spatial)) is None:
        raise DeclinedError("it has only one result")
    run = contiguous_run(nest, axis, nest.spatial) if nest.axes[axis].is_constant else [axis]
    others = [at for at in nest.spatial if at not in run]
    sch.reorder(*nest.loops([*others, *run, *nest.reduced]))
    row, length = sch.fuse(*nest.loops(run)) if run[1:] else nest.axes[axis].loop, nest.count(run)
    lanes, use = _lanes(machine, nest), largest_input(nest)
    count = max(-(-length // _WIDEST_STRIP), -(-machine.target.num_cores // nest.count(others)))
    width = -(-length // (count * lanes)) * lanes if use and use.stride(axis) == 1 else lanes
    strips, vector = sch.split(row, [None, min(width, length)])
    sch.reorder(*nest.loops(nest.reduced), vector)
    sch.vectorize(vector)
    if nest.has_init:
        sch.decompose_reduction(nest.block, nest.axes[nest.reduced[0]].loop)
    sizes = [*(nest.axes[at].size for at in others), -(-length // width)]
    machine.parallelize(nest, [*nest.loops(others), strips], sizes)
    return Outcome(f"strips of {min(width, length)} along `{nest.axes[axis].name}`")


def _vector_rules(machine: Machine, nest: Nest) -> list[Rule[Machine]]:
    use, axis = largest_input(nest), _closest_axis(nest, list(range(len(nest.axes))))
    is_long = nest.count(nest.reduced) >= _LEAST_VECTORS * _lanes(machine, nest)
    is_long |= nest.count(nest.spatial) < _lanes(machine, nest) // 2
    is_along = is_long and (use is None or axis in nest.reduced)
    rules = [select_along_rows, select_across_rows] if is_along else [select_across_rows]
    return [*rules, share_results]


@rule("best of each part")
def share_long_row(machine: Machine, subject: Subject) -> Outcome:
    """Give each thread parts of the terms, where there are too few results to share out."""
    parts = machine.read(split_into_chunks(machine, subject.nest, _CHUNK).partial)
    # A symbolic length may be far greater than the one that is expected.
    parts = replace(parts, weight=max(parts.weight, LEAST_PARALLEL_WORK))
    apply_first(machine, _vector_rules(machine, parts), Subject(parts))
    return Outcome(f"it takes the best result of `{parts.name}`")


def _rules_at_one_size(machine: Machine, nest: Nest) -> list[Rule[Machine]]:
    is_open = not nest.symbols <= machine.sizes.keys()
    is_few = nest.count(nest.spatial) < machine.target.num_cores and not nest.is_nested
    is_long = is_open or nest.count(nest.reduced) >= _LEAST_CHUNKS * _CHUNK
    return [*[share_long_row] * (is_few and is_long), *_vector_rules(machine, nest)]


def _find_length(machine: Machine, nest: Nest) -> str | None:
    """The symbolic size that alone is the length of its contiguous rows, if it may vary."""
    axis = _closest_axis(nest, list(range(len(nest.axes))))
    if axis is None or nest.reduced != [axis] or nest.is_nested:
        return None
    extent = machine.sch.get(nest.axes[axis].loop).extent
    least, most = machine.ranges.get(str(extent), (0, 1))
    return str(extent) if extent in nest.symbols and least < most else None


@rule("versions by length")
def choose_by_length(machine: Machine, subject: Subject) -> Outcome:
    """Short rows take fewer lanes, and only a long one is worth the threads."""
    nest, lanes = subject.nest, _lanes(machine, subject.nest)
    symbol = str(_find_length(machine, nest))
    limits = [_LEAST_VECTORS * lanes, _CHAINS * _LEAST_ROUNDS * lanes]
    sizes = [limits[0] // 2, limits[0] * 2, limits[1] * 4]
    if nest.count(nest.spatial) < machine.target.num_cores:
        limits, sizes = [*limits[1:], _LEAST_CHUNKS * _CHUNK], [*sizes[1:], machine.tasks * _CHUNK]
    copies = machine.sch.version([nest.block], symbol, [limit - 1 for limit in limits])
    for block, size in zip([*copies, nest.block], sizes):
        own = replace(machine, sizes={**machine.sizes, symbol: size})
        apply_first(own, _rules_at_one_size(own, own.read(block)), Subject(own.read(block)))
    return Outcome(f"for {symbol} below {limits[0]}, below {limits[1]}, and from there on")


def rules_for_pair(machine: Machine, nest: Nest) -> list[Rule[Machine]]:
    varies = _find_length(machine, nest) is not None
    return [*[choose_by_length] * varies, *_rules_at_one_size(machine, nest)]
