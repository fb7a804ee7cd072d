"""The layouts of what a register tile reads and writes."""

from collections.abc import Callable

from tirbridge.analysis.expr import ZERO
from tirbridge.auto.cpu.instructions import OperandTile, tiled_dimension, windows
from tirbridge.auto.cpu.plan import CpuPlan, Tile
from tirbridge.auto.cpu.terms import Term
from tirbridge.layout.algebra import positions_in, substitute
from tirbridge.layout.index import Index
from tirbridge.schedule.computation import Nest, Use


def needs_unfolding(nest: Nest, tile: Tile, terms: list[Term], number: int, is_tiled: bool) -> bool:
    """Whether a term's copy needs a dimension for each axis, rather than its buffer's shape."""
    use, *others = terms[number].uses
    if others or use.subscript is not None or use.axes != terms[number].axes:
        return True
    if (window := windows(tile.instruction).get(number + 1)) and window.dimensions(use) is None:
        return not window.fits(nest, use)
    axis = tile.column if tile.column in use.axes else tile.row
    if not is_tiled or axis not in use.axes or axis is None:
        return False
    dimension = tiled_dimension(use, axis, 1)
    return dimension is None or bool(positions_in(use.indices[dimension]) & {*nest.reduced})


def tile_layout(
    nest: Nest, use: Use, plan: CpuPlan, window: OperandTile | None, is_tiled: bool, is_whole: bool
) -> Callable[..., list[Index]]:
    """The elements of `use` in the order in which `plan` reads them, as an index map.

        other axes, [tiles,] reduce axes, instructions of a tile, elements of an instruction

    Without `is_tiled`, only the last part is set apart. `is_whole` keeps all the tiles, where a
    panel holds one.
    """
    tile, rank = plan.tile, len(use.shape)
    own = (window.dimensions(use) if window else None) or {}
    extents = {dimension: tile.instruction.steps[axis] for axis, dimension in own.items()}
    spans = {}
    for axis in (axis for axis in tile.counts if is_tiled and axis in use.axes):
        dimension = tiled_dimension(use, axis, tile.span(axis) if is_whole else 1)
        if dimension is not None and not positions_in(use.indices[dimension]) & {*nest.reduced}:
            spans[dimension] = tile.span(axis)
    depths = {level.axis: depth for depth, level in enumerate(plan.loops)}

    def depth_of(dimension: int) -> int:
        axes = positions_in(use.indices[dimension])
        is_summed = axes <= {*nest.reduced} or (dimension in extents and axes & {*nest.reduced})
        return max((depths[at] for at in axes if is_summed), default=-1)

    rest = sorted((at for at in range(rank) if at not in spans), key=depth_of)
    outer, summed = ([at for at in rest if (depth_of(at) >= 0) == side] for side in (False, True))

    def layout(*i: Index) -> list[Index]:
        within = [
            each % spans[at] if at in spans and is_whole else each for at, each in enumerate(i)
        ]
        results = [i[at] // extents.get(at, 1) for at in outer]
        results += [i[at] // span for at, span in spans.items() if is_whole]
        results += [within[at] // extents.get(at, 1) for at in (*summed, *spans)]
        if not window:
            return results
        rests = [(i[own[at]] % n).expr if at in own else ZERO for at, n in window.steps.items()]
        digits = [Index(substitute(each, rests)) for each in window.wanted.indices if each.terms]
        last = [*outer, *summed, *spans][-1:]
        if (
            digits
            and last
            and last[0] in extents
            # A constant must have room for its last instruction.
            and (not is_whole or last[0] in spans or use.shape[last[0]] % extents[last[0]] == 0)
            and digits[0].expr == i[last[0]].expr % extents[last[0]]
        ):
            # The instructions lie end to end, so their dimension stays whole.
            return [*results[:-1], within[last[0]], *digits[1:]]
        return results + digits

    return layout
