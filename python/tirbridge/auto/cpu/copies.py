"""Makes vector code of the copies around a register tile: packed inputs, inits and results."""

from itertools import pairwise

from tirbridge.auto.axes import contiguous_run, crossing_axis, output_axis
from tirbridge.auto.cpu.elementwise import transposing
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.terms import LINE, divisors
from tirbridge.auto.protocol import DeclinedError, attempt
from tirbridge.layout.algebra import positions_in
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block, Loop

# So many lines are read side by side, so that both sides of a copy go in runs.
_BAND = 16
# The elements that share a lane of a dot product, in bytes.
_WORD = 4


def _split_into_tiles(machine: Machine, copy: Block) -> Nest:
    """Give each part of a tiled layout its own loop, so that no subscript divides."""
    nest, is_split = machine.read(copy), False
    for at in nest.spatial:
        if steps := divisors(nest.outputs[0], at):
            pairs = list(pairwise([1, *steps]))
            if all(outer % inner == 0 for inner, outer in pairs):
                factors = [outer // inner for inner, outer in pairs[::-1]]
                machine.sch.split(nest.axes[at].loop, [None, *factors])
                is_split = True
    return machine.read(copy) if is_split else nest


def _share(machine: Machine, nest: Nest, axes: list[int]) -> None:
    machine.parallelize(nest, nest.loops(axes), [nest.axes[at].size for at in axes])


def _interleave(machine: Machine, nest: Nest, part: int, word: int) -> None:
    """Fill the operand of a dot product, whose words lie along `word` and are made of `part`."""
    sch, output, size = machine.sch, nest.outputs[0], nest.axes[part].size
    others = [at for at in nest.spatial if at not in (part, word)]
    others.sort(key=lambda at: -abs(output.stride(at) or output.size))
    parts, words = nest.loops([part, word])
    is_straight = all(use.stride(part) == 1 for use in nest.inputs)
    along = [
        at
        for at in (word, *others)
        if all(use.stride(at) == size and max(use.symbolic, default=0) == 0 for use in nest.inputs)
    ]
    if all(use.stride(word) == 1 for use in nest.inputs):
        # The lowering joins the stores of the few rows into one, if each is a single vector.
        lanes = min(machine.target.vector_bits // (8 * _WORD) * size // 2, nest.axes[word].size)
        vectors, words = sch.split(words, [None, lanes])
        sch.reorder(*nest.loops(others), vectors, parts, words)
        sch.unroll(parts)
        sch.vectorize(words)
    elif is_straight and along and along[0] != word:
        # The words are whole in the input too, and are transposed in squares.
        others.remove(along[0])
        side = min(machine.target.vector_bits // (8 * _WORD), _BAND)
        bands, rows = sch.split(words, [None, min(side, nest.axes[word].size)])
        length = min(side, nest.axes[along[0]].size)
        steps, columns = sch.split(nest.axes[along[0]].loop, [None, length])
        sch.reorder(*nest.loops(others), bands, steps, columns, rows, parts)
        sch.vectorize(sch.fuse(rows, parts))
        sch.unroll(columns)
    else:
        sch.reorder(*nest.loops(others), words, parts)
        (sch.vectorize if is_straight else sch.unroll)(parts)
    _share(machine, nest, others)


def _transpose(machine: Machine, nest: Nest, lane: int, crossing: int) -> Loop:
    """Each vector's rows are read to their end before the next ones are begun.

    Returns the loop around one square.
    """
    sch, others = machine.sch, [at for at in nest.spatial if at != lane]
    run = contiguous_run(nest, crossing, others, nest.inputs[:1])
    run = run if nest.axes[crossing].size % machine.lanes(nest) else [crossing]
    rest = [at for at in others if at not in run]
    if run[1:]:
        sch.reorder(*nest.loops([*rest, lane, *run]))
    along = sch.fuse(*nest.loops(run)) if run[1:] else nest.axes[crossing].loop
    (bands, vector), (steps, columns) = transposing(machine, nest, lane, along, nest.count(run))
    sch.reorder(*nest.loops(rest), bands, steps, columns, vector)
    sch.vectorize(vector)
    sch.unroll(columns)
    _share(machine, nest, rest)
    return steps


def _unpacking_axis(nest: Nest, lane: int) -> int | None:
    """The axis along which an input that `lane` crosses has several values in each element."""
    crossed = (use for use in nest.inputs if abs(use.stride(lane) or 0) > 4)
    pairs = ((use, at) for use in crossed for at in use.axes_in(slice(-1, None)))
    return next((at for use, at in pairs if divisors(use, at) and nest.axes[at].size > 1), None)


def _unpack_and_transpose(machine: Machine, nest: Nest, along: int) -> None:
    """Unpack each square along the rows of the input, into scratch that is then transposed."""
    sch, output = machine.sch, nest.outputs[0]
    drain = sch.reindex(nest.block, ("write", 0))
    own = machine.read(nest.block).outputs[0]
    last = max(
        (at for at, index in enumerate(own.indices) if along in positions_in(index)), default=0
    )
    order = sorted(range(len(own.shape)), key=lambda at: at == last)
    if order != sorted(order):
        sch.transform_layout(drain, own.name, lambda *i: [i[at] for at in order])
    turned = _split_into_tiles(machine, drain)
    if (vector := output_axis(turned)) is None or (
        crossing := crossing_axis(turned, vector)
    ) is None:
        raise DeclinedError(f"its copy to `{output.name}` is not a transpose")
    steps = _transpose(machine, turned, vector, crossing)
    sch.compute_at(nest.block, steps)
    unpack = machine.read(nest.block)
    if (vector := output_axis(unpack)) is not None:
        sch.reorder(*unpack.loops(sorted(unpack.spatial, key=lambda at: at == vector)))
        sch.vectorize(unpack.axes[vector].loop)


def finish_copy(machine: Machine, copy: Block, is_small: bool = False) -> None:
    """Vectorize along what a copy writes. A small one becomes straight-line code."""
    sch, nest = machine.sch, _split_into_tiles(machine, copy)
    if (lane := output_axis(nest)) is None:
        return
    along = _unpacking_axis(nest, lane)
    if along is not None and attempt(sch, _unpack_and_transpose, machine, nest, along):
        return
    output, size = nest.outputs[0], nest.axes[lane].size
    others = [at for at in nest.spatial if at != lane]
    is_short = nest.axes[lane].is_constant and size * output.width < LINE and not is_small
    after = [at for at in others if is_short and output.stride(at) == size]
    if after and size * output.width <= _WORD:
        _interleave(machine, nest, lane, after[-1])
        return
    if (crossing := crossing_axis(nest, lane)) is not None:
        _transpose(machine, nest, lane, crossing)
        return
    loops, sizes = nest.loops(others), [nest.axes[at].size for at in others]
    if after and after[0] != others[-1]:
        at = others.index(after[0])
        loops[at], band = sch.split(loops[at], [None, _BAND])
        sizes[at] = -(-sizes[at] // _BAND)
        sch.reorder(*loops, band, nest.axes[lane].loop)
    elif [*others, lane] != nest.spatial:
        sch.reorder(*loops, nest.axes[lane].loop)
    sch.vectorize(nest.axes[lane].loop)
    for axis in (nest.axes[at] for at in others if is_small):
        if axis.size > 1 and axis.is_constant:
            sch.unroll(axis.loop)
    if not is_small:
        machine.parallelize(nest, loops, sizes)
