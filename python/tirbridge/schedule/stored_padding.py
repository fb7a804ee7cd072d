"""Whether the padding that a layout gave an input can serve the extra iterations of a block."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tirbridge.analysis.accesses import Access
from tirbridge.analysis.expr import Condition, Expr, any_of, at_most, lift, within
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.constants import is_constant, read_constant
from tirbridge.ir.layouts import PACKED
from tirbridge.ir.structure import buffer_attributes, is_parameter, is_written
from tirbridge.layout.algebra import division, evaluate
from tirbridge.layout.attributes import from_attribute
from tirbridge.layout.index_map import invert


@dataclass(frozen=True)
class RoundedLoops:
    """The loops of a block, by their variables."""

    extents: Mapping[Expr, Expr]
    rounded: Mapping[Expr, Expr]
    around: Sequence[Condition]
    """What holds outside them."""

    def _can_happen(self, access: Access, *tests: Condition) -> bool:
        inside = [within(variable, 0, size) for variable, size in self.rounded.items()]
        return is_possible([*self.around, *inside, *tests], access.analysis.facts)

    def has_room(self, access: Access) -> bool:
        """Whether `access` reads an input, and stays inside it in the extra iterations."""
        buffer = access.buffer
        if not (is_parameter(buffer) or is_constant(buffer)) or is_written(buffer):
            return False
        padded = {v.atom for v, size in self.rounded.items() if size != self.extents[v]}
        if any(atom.kind in ("load", "data") for index in access.indices for atom in index.atoms):
            return False
        axes = zip(access.indices, access.analysis.reader.shape(buffer))
        outside = [~within(index, 0, size) for index, size in axes if padded & {*index.atoms}]
        return not self._can_happen(access, any_of(outside))

    def reads_only(self, access: Access, variables: Sequence[Expr], fill: int | float) -> bool:
        """Whether `access`, which has room, reads `fill` in each extra iteration of these loops."""
        if is_constant(access.buffer):
            return all(self._holds(access, variable, fill) for variable in variables)
        *_, record = buffer_attributes(access.buffer).get(PACKED) or [{}]
        if "pad_value" not in record or tir.from_attribute(record["pad_value"]) != fill:
            return False
        if min(shape := list(record["shape"]), default=0) < 0:
            return False
        inverse = invert(from_attribute(record["map"]), list(map(lift, shape)))
        is_data = [at_most(*sides) for sides in inverse.holds_data(list(access.indices))]
        is_extra = any_of(at_most(self.extents[each], each) for each in variables)
        return not self._can_happen(access, is_extra, *is_data)

    def _holds(self, access: Access, extra: Expr, fill: int | float) -> bool:
        """The data of a constant is there to look at."""
        atoms = {atom for index in access.indices for atom in index.atoms if not division(atom)}
        ranges = {}
        for atom in atoms:
            if atom.expr not in self.rounded:
                return False
            start = self.extents[extra].number if atom.expr == extra else 0
            if start is None or (end := self.rounded[atom.expr].number) is None:
                return False
            ranges[atom] = np.arange(start, end)
        grids = dict(zip(ranges, np.ix_(*ranges.values())))
        places = tuple(evaluate(index, grids) for index in access.indices)
        # An index that is not padded may leave the buffer where a test keeps it from being read.
        if any(np.any((at < 0) | (at >= n)) for at, n in zip(places, access.buffer.type.shape)):
            return False
        return bool(np.all(read_constant(access.buffer)[places] == fill))
