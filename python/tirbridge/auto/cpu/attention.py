"""The rule for attention: two contractions, with reductions along the rows between them.

A task takes a few vectors of queries, one in each lane, and holds their scores key by key. So the
keys and the values are read where they lie, and no row is ever reduced across lanes. One plan then
suits every length.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from tirbridge.auto.axes import output_axis
from tirbridge.auto.cpu.copies import finish_copy
from tirbridge.auto.cpu.elementwise import schedule_elementwise
from tirbridge.auto.cpu.machine import Machine, has_work_to_share
from tirbridge.auto.cpu.reductions import find_intrinsic
from tirbridge.auto.groups import FusionGroup, find_epilogue, find_groups
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, apply_first, attempt, rule
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop

LEAST_QUERIES = 4
"""With fewer, as in decoding, most lanes would idle."""
_MOST_VECTORS, _MOST_ROWS = 4, 12
# A symbolic edge gets a copy of the tile for each of its sizes.
_SYMBOLIC_VECTORS, _MOST_SYMBOLIC_ROWS = 2, 6
# The scores of so many keys stay in the first-level cache for all the features of the values.
_DEPTH = 64
# An epilogue with more instructions than this is not worth a copy for each row of a tile.
_LIGHT = 12

Copy = tuple[Block, Use]


class Chain(NamedTuple):
    group: FusionGroup
    query: int
    """The axis of the last stage that both contractions use their other operand again for."""

    @property
    def stages(self) -> list[tuple[Nest, int]]:
        """In the order of the program, each with its own axis of queries."""
        return [(nest, axes[self.query]) for nest, axes in reversed(self.group.members)]


def _descendants(nests: Sequence[Nest]) -> list[Nest]:
    """The first stage and what depends on it, up to the next contraction and its epilogue."""
    found, last = [nests[0]], None
    for nest in nests[1:]:
        if any(use.name == own.name for use in nest.inputs for n in found for own in n.outputs):
            found.append(nest)
            if last is None and nest.is_contraction:
                last = find_epilogue(nest, tuple(nests)) or nest
            if nest is last:
                return found
    return []


def find_chain(nests: Sequence[Nest]) -> Chain | None:
    """The chain that starts at the first of `nests`."""
    own = _descendants(nests) if nests[0].is_contraction else []
    groups = find_groups(own)
    if len(groups) != 1 or len((group := groups[0]).members) < len(own):
        return None
    products = [(nest, axes) for nest, axes in group.members if nest.is_contraction]
    if len(products) != 2 or sum(bool(nest.reduced) for nest in own) == 2:
        return None
    shared = [
        at
        for at in group.shared
        if all(any(axes[at] not in use.axes for use in nest.inputs) for nest, axes in products)
    ]
    return Chain(group, max(shared, key=lambda at: group.root.axes[at].size)) if shared else None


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
    """Those of a task, whose scores should stay in the cache."""
    (first, axis), *_ = chain.stages
    queries, lanes = first.axes[axis], machine.lanes(first)
    if not queries.is_constant:
        return _SYMBOLIC_VECTORS * lanes
    each = first.count(first.spatial) // chain.group.root.count(chain.group.shared)
    room = machine.target.caches.l2 * 0.6 / (2 * each * first.outputs[0].width)
    options = [n * lanes for n in _count_vectors(machine, queries.size, lanes)]
    options.sort(key=lambda n: max(n, room))
    return machine.choices.pick(f"{first.name} queries", options)


def _move_last(machine: Machine, block: Block, use: Use, axis: int) -> None:
    """Lay out scratch so that `axis` runs along memory."""
    if (last := use.dimension_of(axis)) is None:
        raise DeclinedError(f"its queries do not have a dimension of `{use.name}` to themselves")
    order = sorted(range(len(use.shape)), key=lambda at: at == last)
    if order != sorted(order):
        machine.sch.transform_layout(block, use.name, lambda *i: [i[at] for at in order])


def _transpose_inputs(machine: Machine, nest: Nest, axis: int, inside: set[str]) -> list[Copy]:
    """Copy what would be gathered along `axis`. Gives each copy with what it reads."""

    def transpose(use: Use) -> Copy:
        copy = machine.sch.reindex(nest.block, use.name, subscript=use.subscript)
        name = machine.sch.get(copy).writes[0]
        own = next(each for each in machine.read(nest.block).inputs if each.name == name)
        _move_last(machine, nest.block, own, axis)
        return copy, use

    # From the last, so that the numbers of the subscripts stay as they are.
    crossed = [
        u for u in nest.inputs[::-1] if u.name not in inside and u.stride(axis) not in (0, 1)
    ]
    return [copy for use in crossed for copy in attempt(machine.sch, transpose, use)]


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


def _place_scores(machine: Machine, first: Nest, epilogue: Nest | None, task: Loop) -> None:
    """An epilogue takes each tile of the scores from its registers."""
    sch, nest = machine.sch, machine.read(epilogue.block) if epilogue else None
    lane = output_axis(nest) if nest else None
    if nest is None or lane is None or not nest.spatial[1:]:
        if nest:
            _vectorize_queries(machine, nest.block)
        return sch.compute_at(first.block, task)
    *others, key = (at for at in nest.spatial if at != lane)
    vectors = math.ceil(nest.axes[lane].size / machine.lanes(first))
    bands, rows = sch.split(
        nest.axes[key].loop, [None, _count_rows(machine, vectors, _size(nest, key))]
    )
    sch.reorder(*nest.loops(others), bands, rows, nest.axes[lane].loop)
    sch.compute_at(first.block, bands)
    sch.vectorize(nest.axes[lane].loop)
    if nest.weight <= _LIGHT:
        sch.unroll(rows)


def _make_tasks(machine: Machine, chain: Chain, step: int) -> list[Loop]:
    """Returns the loops around a task."""
    root, sch = chain.group.root, machine.sch
    batches = [at for at in chain.group.shared if at != chain.query]
    blocks, queries = sch.split(root.axes[chain.query].loop, [None, step])
    outer = [*root.loops(batches), blocks]
    # Of the loops that threads share, only the first may be symbolic.
    sizes = [_size(root, at) for at in batches]
    if _size(root, chain.query) is None and None not in sizes:
        is_enough = root.count(batches) >= machine.target.num_cores
        outer = outer if is_enough else [blocks, *outer[:-1]]
    rest = [at for at in range(len(root.axes)) if at not in chain.group.shared]
    units = [at for at in rest if at in root.spatial and _size(root, at) == 1]
    rest = [at for at in rest if at not in units]
    sch.reorder(*root.loops(units), *outer, queries, *root.loops(rest))
    return outer


@rule("attention")
def schedule_attention(machine: Machine, subject: Subject) -> Outcome:
    sch, chain = machine.sch, find_chain([subject.nest, *subject.others])
    assert chain is not None
    absorbed = tuple(nest for nest, _ in chain.stages[1:])
    if (last := chain.group.root).is_contraction:
        # Its results have to be turned over, which a stage after it does.
        drain = sch.cache_write(last.block, last.outputs[0].name, "global")
        chain = find_chain([*(machine.read(n.block) for n, _ in chain.stages), machine.read(drain)])
        assert chain is not None
    nests = [nest for nest, _ in chain.stages]
    (first, axis), root = chain.stages[0], chain.group.root
    second = next(nest for nest in nests[1:] if nest.is_contraction)
    if first.axes[axis].size < LEAST_QUERIES:
        raise DeclinedError(f"it has fewer than {LEAST_QUERIES} queries")
    if find_intrinsic(machine, first) or find_intrinsic(machine, second):
        raise DeclinedError("its products have an instruction of their own")
    if not machine.choices.pick(f"{first.name} queries in lanes", [True, False]):
        raise DeclinedError("it is better with its keys in lanes")
    step, copies = _count_queries(machine, chain), list[tuple[Block, bool]]()
    shared, inside = chain.group.shared, {use.name for nest in nests for use in nest.outputs}
    between = chain.stages[:-1]
    for nest, own in between:
        # What the heads have in common, such as a mask, is turned over once for them all.
        batches = {axes[at] for n, axes in chain.group.members if n is nest for at in shared}
        found = _transpose_inputs(machine, nest, own, inside)
        copies += [(copy, not use.axes.issuperset(batches)) for copy, use in found]
    for nest, own in between:
        for use in nest.outputs:
            _move_last(machine, nest.block, use, own)

    outer = _make_tasks(machine, chain, step)
    for nest in nests[-2:0:-1]:
        sch.compute_at(nest.block, outer[-1])
    epilogue = find_epilogue(first, tuple(nests))
    _place_scores(machine, first, epilogue, outer[-1])
    for copy, is_shared in copies:
        if not is_shared:
            sch.compute_at(copy, outer[-1])
        finish_copy(machine, copy)
    _tile_product(machine, first.block)
    for nest, _ in between[1:]:
        if nest is not epilogue:
            (_tile_product if nest is second else _vectorize_queries)(machine, nest.block)
    last = replace(machine.read(root.block), is_nested=True)
    apply_first(machine, [schedule_elementwise], Subject(last))
    if has_work_to_share(nests):
        extents = (sch.get(loop).extent for loop in outer)
        machine.share(outer, [2 if isinstance(each, str) else each for each in extents])
    return Outcome(f"{step} of {first.axes[axis].name} at a time, one in each lane", absorbed)
