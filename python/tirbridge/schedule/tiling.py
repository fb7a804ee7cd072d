"""Cuts blocks down to one tile of an axis that they share."""

from dataclasses import replace

from tirbridge.analysis.expr import ZERO, Atom, Expr, all_of, less, lift
from tirbridge.analysis.terms import Element, ScalarTerm, Storage, read, rewrite
from tirbridge.schedule.formula_blocks import (
    BlockAxis,
    FormulaBlock,
    Formulas,
    element_of,
    new_atom,
)
from tirbridge.schedule.padded_terms import is_below


class Tiling:
    """Tiles of `size` along `length` steps. If it `pads`, the last is as long as the others."""

    def __init__(self, formulas: Formulas, length: Expr, size: int, name: str, pads: bool) -> None:
        self._formulas, self.length, self.size = formulas, length, size
        self.count = length.ceildiv(size)
        is_ragged = self.count * size != length
        self.pads, self._is_clipped = pads and is_ragged, is_ragged and not pads
        self.tile = new_atom(f"{name}_0")
        """The iterator that a block gets for the number of the tile."""
        self.counter = ZERO
        """The variable of the loop over tiles, once there is one."""
        self.scratch: dict[Storage, tuple[Storage, int]] = {}
        """What holds a tile of each buffer, with the dimension that is cut."""

    def is_inside(self, along: Atom) -> ScalarTerm:
        return is_below(along.expr, self._formulas.lift(self.length))

    def allocate(self, whole: Storage, dimension: int) -> None:
        shape = [
            lift(self.size) if at == dimension else each for at, each in enumerate(whole.shape)
        ]
        tile = self._formulas.scratch(f"{whole.name}_tile", whole.type, shape, whole)
        self._formulas.allocate(tile)
        self.scratch[whole] = tile, dimension

    def with_tile(self, block: FormulaBlock, kind: str = "spatial") -> FormulaBlock:
        """`block`, with an iterator for the tile."""
        axis = BlockAxis(self.tile, kind, ZERO, self.count, self.counter)
        at = next((at for at, each in enumerate(block.axes) if each.kind == kind), 0)
        return replace(block, axes=(*block.axes[:at], axis, *block.axes[at:]))

    def cut(self, block: FormulaBlock, along: Atom, kind: str = "spatial") -> FormulaBlock:
        """The instances of `block` in this tile. Its iterator then counts from the tile's start."""
        loop, start, size = block.loop_of(along), self.tile.expr * self.size, lift(self.size)
        assert loop is not None

        def place(element: Element) -> ScalarTerm:
            storage, at = self.scratch.get(element.storage, (element.storage, -1))
            indices = (each - start if n == at else each for n, each in enumerate(element.indices))
            return read(element_of(storage, indices))

        shift = {along: start + along.expr}
        new = rewrite([read(block.target), *block.roots], lambda e: e.replace(shift.get), place)
        inside = less(self.counter * self.size + loop.counter.expr, self.length)
        inner = loop._replace(extent=size, name=f"{loop.name}_1")
        cut = replace(
            block,
            loops=tuple(inner if each is loop else each for each in block.loops),
            axes=tuple(a._replace(extent=size) if a.atom == along else a for a in block.axes),
            predicate=all_of([block.predicate, inside]) if self._is_clipped else block.predicate,
            target=new[read(block.target)].detail,
            value=new[block.value],
            init=block.init and new[block.init],
        )
        return self.with_tile(cut, kind)
