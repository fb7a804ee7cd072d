"""Applies the rules for CPUs to each stage of a function."""

from functools import partial
from itertools import takewhile

from tirbridge.auto.cpu.contractions import tile_reduction
from tirbridge.auto.cpu.copies import absorb_epilogue
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.sums import share_long_sum, vectorize_sum
from tirbridge.auto.cpu.tiles import Tile, rank_tiles
from tirbridge.auto.elementwise import contiguous_run, schedule_elementwise
from tirbridge.auto.fusion import FusionGroup, find_groups, fuse
from tirbridge.auto.nests import Nest, attempt, read_nest
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.tracing import fresh_indices
from tirbridge.schedule.handles import Block
from tirbridge.tensorize.auto import auto_tensorize

_MOST_TILES, _MOST_FORMS = 16, 3


def _find_epilogue(nest: Nest, nests: list[Nest]) -> Nest | None:
    """The only reader of a reduction's results, if it takes each once."""
    (output, *others) = nest.outputs
    readers = [n for n in nests if n is not nest and any(u.name == output.name for u in n.inputs)]
    if others or output.is_parameter or len(readers) != 1 or not nest.reduced:
        return None
    (reader,) = readers
    is_once = reader.count() == nest.count(nest.spatial) and not reader.reduced
    return reader if is_once and reader.is_plain and not reader.outputs[1:] else None


def _join_axes(machine: Machine, nest: Nest) -> bool:
    """Make one axis of those that every buffer lays out as one, as a 1x1 filter's pixels are."""
    runs: list[list[int]] = []
    for kind in (nest.reduced, nest.spatial):
        left = [at for at in kind if nest.axes[at].size > 1]
        while left:
            runs.insert(0, contiguous_run(nest, left[-1], left))
            left = left[: -len(runs[0])]
    if not any(run[1:] for run in runs) or None in nest.iterated:
        return False
    indices, results = fresh_indices(len(nest.axes)), []
    for first, *rest in runs:
        results.append(indices[first])
        for each in rest:
            results[-1] = results[-1] * nest.axes[each].size + indices[each]
    inputs = [indices[at] for at in nest.iterated if at is not None]
    machine.sch.transform_block_layout(nest.block, IndexMap(inputs, results))
    return True


def _apply_tile(machine: Machine, nest: Nest, tile: Tile, epilogue: Block | None) -> bool:
    if tile.lane == tile.column:
        return tile_reduction(machine, nest, tile, epilogue)
    vectorize_sum(machine, nest, tile)
    return False


def _schedule_reduction(machine: Machine, nest: Nest, epilogue: Block | None) -> bool:
    """Returns whether `epilogue` has become part of it."""
    sch = machine.sch
    is_narrow = all(use.width < nest.outputs[0].width for use in nest.inputs)
    tensorize = partial(auto_tensorize, target=machine.target)
    if nest.is_contraction and is_narrow and attempt(sch, tensorize, sch, nest.block):
        return absorb_epilogue(sch, epilogue)
    if not nest.is_nested and any(attempt(sch, _join_axes, machine, nest)):
        nest = read_nest(sch, nest.block)
    for parts in filter(None, attempt(sch, share_long_sum, machine, nest)):
        nest, epilogue = read_nest(sch, parts), None

    ranked = rank_tiles(machine, nest)
    # A block that refuses one form of tile would refuse it at any size.
    forms: dict[object, Tile] = {}
    for tile in ranked:
        forms.setdefault((tile.lane, tile.packed), tile)
    others = list(forms.values())[:_MOST_FORMS]
    options = ranked[:_MOST_TILES] + others
    first = [machine.choices.pick(f"{nest.name} tile", options)] if ranked else []
    for tile in dict.fromkeys([*first, *others]):
        if outcome := attempt(sch, _apply_tile, machine, nest, tile, epilogue):
            return outcome[0]
    outer = list(takewhile(nest.spatial.__contains__, range(len(nest.axes))))
    machine.parallelize(nest, nest.loops(outer), [nest.axes[at].size for at in outer])
    return False


def _schedule_group(machine: Machine, group: FusionGroup) -> None:
    sch, nests = machine.sch, [nest for nest, _ in reversed(group.members)]
    epilogues = {nest.block: each.block for nest in nests if (each := _find_epilogue(nest, nests))}
    is_chain = len(nests) - len(epilogues) > 1 or any(
        not nest.is_contraction for nest in nests if nest.block in epilogues
    )
    fused = attempt(sch, fuse, machine, group) if is_chain else []
    absorbed = set()
    for block in (nest.block for nest in nests):
        if block in absorbed:
            continue
        nest = read_nest(sch, block)
        if nest.count(nest.reduced) == 1:
            attempt(sch, schedule_elementwise, machine, nest)
        elif _schedule_reduction(machine, nest, epilogues.get(block)):
            absorbed.add(epilogues[block])
    for loops, sizes in filter(None, fused):
        machine.share(loops, sizes)


def schedule_for_cpu(machine: Machine, blocks: list[Block]) -> None:
    nests = [read_nest(machine.sch, block) for block in blocks]
    for group in reversed(find_groups(nests)):
        _schedule_group(machine, group)
