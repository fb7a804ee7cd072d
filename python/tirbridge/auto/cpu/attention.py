"""The rule for attention: two contractions, with reductions along the rows between them.

A task takes a few vectors of queries, one in each lane, and holds their scores key by key. So the
keys and the values are read where they lie, and no row is ever reduced across lanes. One plan then
suits every length. Many keys go by a tile at a time, with an online softmax.
"""

import math
from dataclasses import replace
from itertools import pairwise

from tirbridge.auto.axes import output_axis
from tirbridge.auto.chains import Chain, find_chain, is_product, move_last
from tirbridge.auto.cpu.copies import finish_copy
from tirbridge.auto.cpu.elementwise import schedule_elementwise
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.cpu.reductions import find_intrinsic
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, apply_first, attempt, rule
from tirbridge.errors import ScheduleError
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop

LEAST_QUERIES = 4
"""With fewer, as in decoding, most lanes would idle."""
_MOST_VECTORS, _MOST_ROWS = 4, 12
# A symbolic edge gets a copy of the tile for each of its sizes.
_MOST_SYMBOLIC_ROWS = 6
# The scores of a tile stay in the first-level cache. This divides into rows for any register file.
_KEYS = 96
# The scores of so many keys stay in the first-level cache for all the features of the values.
_DEPTH = 64


def _count_rows(machine: Machine, vectors: int, size: int | None) -> int:
    """Of a tile that is `vectors` wide. `size` is None if it is symbolic."""
    fits = (machine.target.vector_registers - vectors - 2) // vectors
    most = max(min(fits, _MOST_ROWS if size else _MOST_SYMBOLIC_ROWS), 1)
    if not size:
        return most
    even = (n for n in range(most, most * 3 // 4, -1) if size % n == 0)
    return next(even, math.ceil(size / math.ceil(size / most)))


def _count_vectors(machine: Machine, size: int, lanes: int) -> list[int]:
    """The widths of a tile along `size` elements, from the best to the worst."""
    most = min(_MOST_VECTORS, machine.target.vector_registers // 5)
    if size <= most * lanes:
        return [math.ceil(size / lanes)]
    return sorted(range(2, most + 1), key=lambda n: (size % (n * lanes) > 0, -n))


def _count_queries(machine: Machine, chain: Chain) -> int:
    """Those of a task."""
    (first, axis), *_ = chain.stages
    queries, lanes = first.axes[axis], machine.lanes(first)
    options = [n * lanes for n in _count_vectors(machine, queries.size, lanes)]
    return machine.choices.pick(f"{first.name} queries", options)


def _stage_inputs(machine: Machine, block: Block, task: Loop, inside: set[str]) -> list[Block]:
    """Turn over what would be gathered along the queries, and widen a product's narrow factors."""
    sch, nest = machine.sch, machine.read(block)
    lane = output_axis(nest)

    def stage(use: Use, is_crossed: bool, is_narrow: bool) -> Block:
        copy = sch.reindex(block, use.name, subscript=use.subscript)
        if is_narrow:
            plain, copy = copy, sch.cache_expression(block, [sch.get(copy).writes[0]])
            sch.compute_inline(plain)
        name = sch.get(copy).writes[0]
        if lane is not None and (is_crossed or use.name in inside):
            own = next(each for each in machine.read(block).inputs if each.name == name)
            move_last(machine.sch, block, own, [lane])
        if use.name not in inside:
            sch.compute_at(copy, task)
        return copy

    copies = []
    # From the last, so that the numbers of the subscripts stay as they are.
    for use in nest.inputs[::-1]:
        is_crossed = lane is not None and use.name not in inside and use.stride(lane) not in (0, 1)
        is_narrow = is_product(nest) and use.width < nest.outputs[0].width
        if is_crossed or is_narrow:
            copies += attempt(sch, stage, use, is_crossed, is_narrow)
    return copies


def _split(machine: Machine, loop: Loop, size: int | None, step: int) -> list[list[Loop]]:
    """The loop over steps, if there may be several, and the loop within one."""
    parts = [loop] if size and size <= step else machine.sch.split(loop, [None, step])
    return [parts[:-1], parts[-1:]]


def _size(nest: Nest, axis: int) -> int | None:
    return nest.axes[axis].size if nest.axes[axis].is_constant else None


def _tile_product(machine: Machine, block: Block) -> None:
    """Its sums are in registers, with the queries in their lanes."""
    sch, nest = machine.sch, machine.read(block)
    if (lane := output_axis(nest)) is None:
        raise DeclinedError("its products are too small for vectors")
    others = [at for at in nest.spatial if at != lane]
    bands, rows = list[Loop](), list[Loop]()
    if others:
        size = _size(nest, row := others.pop())
        count = _count_rows(machine, math.ceil(nest.axes[lane].size / machine.lanes(nest)), size)
        bands, rows = _split(machine, nest.axes[row].loop, size, count)
    deepest, *inner = nest.reduced
    size, step = _size(nest, deepest), math.ceil(_DEPTH / nest.count(inner))
    is_cut = bool(bands) and (size is None or size > 2 * step)
    cuts, sums = _split(machine, nest.axes[deepest].loop, size if is_cut else 1, step)
    sums += nest.loops(inner)
    sch.reorder(*nest.loops(others), *cuts, *bands, *sums, *rows, nest.axes[lane].loop)
    for loop in rows:
        sch.unroll(loop)
    sch.vectorize(nest.axes[lane].loop)
    if nest.has_init:
        sch.decompose_reduction(block, [*cuts, *sums][0])


def _vectorize_queries(machine: Machine, block: Block) -> None:
    sch, nest = machine.sch, machine.read(block)
    if (lane := output_axis(nest)) is None:
        raise DeclinedError("its stages do not keep their queries in a loop")
    order = [*(at for at in nest.spatial if at != lane), *nest.reduced, lane]
    if order != sorted(order):
        sch.reorder(*nest.loops(order))
    sch.vectorize(nest.axes[lane].loop)
    if nest.has_init and nest.reduced:
        sch.decompose_reduction(block, nest.axes[nest.reduced[0]].loop)


def _share_pass(machine: Machine, stage: Nest, reduction: Nest) -> None:
    """Reduce the results of an element-wise stage while they are in registers."""
    sch, loops = machine.sch, []
    for nest in map(machine.read, (stage.block, reduction.block)):
        if (lane := output_axis(nest)) is None or len(nest.axes) < 2:
            raise DeclinedError("its stages do not keep their queries in a loop")
        order = sorted(range(len(nest.axes)), key=lambda at: (at == lane, nest.axes[at].size > 1))
        sch.reorder(*nest.loops(order))
        if nest.has_init:
            sch.decompose_reduction(nest.block, nest.axes[order[0]].loop)
        loops.append(nest.axes[lane].loop)
    sch.vectorize(sch.merge(*loops))


def _make_tasks(machine: Machine, chain: Chain, step: int) -> list[Loop]:
    """Returns the loops around a task."""
    root, query = chain.group.root, chain.query
    assert query is not None
    batches = [at for at in chain.group.shared if at != query]
    # Of the loops that threads share, only the first may be symbolic.
    is_late = _size(root, query) is not None or None in (_size(root, at) for at in batches)
    is_late = is_late or machine.shares_evenly(root.count(batches))
    order = [*batches, query] if is_late else [query, *batches]
    return chain.share_loops(machine.sch, order, {query: step})


def _count_keys(machine: Machine, chain: Chain) -> int:
    """Those of a tile, or 0 if they are few enough to be taken at once."""
    keys = chain.second.axes[chain.second.reduced[0]]
    is_few = keys.is_constant and keys.size <= _KEYS * 4 // 3
    options = [0 if is_few else _KEYS, _KEYS, _KEYS // 2, _KEYS * 2]
    return machine.choices.pick(f"{chain.nests[0].name} keys", options)


def _schedule_task(machine: Machine, chain: Chain, task: Loop, copies: list[Block]) -> None:
    sch, products = machine.sch, (chain.nests[0].block, chain.second.block)
    nests = list(map(machine.read, sch.get_child_blocks(task)))
    for stage, after in pairwise(nests):
        is_pair = not stage.reduced and stage.block not in copies and after.block not in products
        if is_pair and after.reduced and after.outputs[0].shape and stage.count() == after.count():
            attempt(sch, _share_pass, machine, stage, after)
    for nest in map(machine.read, sch.get_child_blocks(task)):
        if nest.block in copies:
            finish_copy(machine, nest.block)
        elif nest.block == chain.group.root.block:
            apply_first(machine, [schedule_elementwise], Subject(replace(nest, is_nested=True)))
        elif nest.block in products:
            _tile_product(machine, nest.block)
        elif nest.is_plain and nest.outputs[0].shape:
            _vectorize_queries(machine, nest.block)


@rule("attention")
def schedule_attention(machine: Machine, subject: Subject) -> Outcome:
    sch, chain = machine.sch, find_chain([subject.nest, *subject.others])
    assert chain is not None
    if chain.query is None:
        raise DeclinedError("each of its keys has one query")
    absorbed = tuple(nest for nest, _ in chain.stages[1:])
    if is_product(last := chain.group.root):
        # Its results have to be turned over, which a stage after it does.
        drain = sch.cache_write(last.block, last.outputs[0].name, "global")
        chain = find_chain([*(machine.read(n.block) for n, _ in chain.stages), machine.read(drain)])
        assert chain is not None
    nests = [nest for nest, _ in chain.stages]
    (first, axis), second = chain.stages[0], chain.second
    if first.axes[axis].size < LEAST_QUERIES:
        raise DeclinedError(f"it has fewer than {LEAST_QUERIES} queries")
    if not chain.has_maximum and any(find_intrinsic(machine, each) for each in (first, second)):
        raise DeclinedError("its products have an instruction of their own")
    if not machine.choices.pick(f"{first.name} queries in lanes", [True, False]):
        raise DeclinedError("it is better with its keys in lanes")
    step, copies = _count_queries(machine, chain), list[Block]()
    inside, between = {use.name for nest in nests for use in nest.outputs}, chain.stages[:-1]
    for nest, own in between:
        for use in nest.outputs:
            move_last(machine.sch, nest.block, use, [own])

    outer = _make_tasks(machine, chain, step)
    for nest in nests[:-1]:
        copies += _stage_inputs(machine, nest.block, outer[-1], inside)
    detail = f"{step} of {first.axes[axis].name} at a time, one in each lane"
    keys = second.axes[second.reduced[0]]
    if chain.has_maximum and (tile := _count_keys(machine, chain)):
        try:
            sch.fuse_reductions(chain.reductions, tile)
            detail += f", and an online softmax over {tile} of {keys.name}"
        except ScheduleError as reason:
            machine.report(first, "an online softmax", reason, is_taken=False)
    _schedule_task(machine, chain, outer[-1], copies)
    if has_work_to_share(nests):
        extents = (sch.get(loop).extent for loop in outer)
        machine.share(outer, [2 if isinstance(each, str) else each for each in extents])
    return Outcome(detail, absorbed)
