"""Moves the stages around a contraction into the copies that fill and drain its tiles."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.normalize import Matmul
from tirbridge.auto.protocol import attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

# A tile is fetched once for each tile of the other operand, so what it computes is repeated.
_HEAVIEST_PRODUCER = 15


@dataclass
class Neighbours:
    device: Gpu
    nest: Nest
    nests: list[Nest]
    """Every stage of the function."""
    absorbed: list[Block] = field(default_factory=list)

    def _is_light(self, nest: Nest) -> bool:
        return nest.is_plain and not (nest.reduced or nest.is_nested or nest.outputs[1:])

    def _readers(self, name: str) -> list[Nest]:
        return [each for each in self.nests if any(use.name == name for use in each.inputs)]

    def absorb(self, matmul: Matmul, computing: Collection[Block]) -> None:
        """Of the loads, only those in `computing` may be more than copies."""
        sch, output = self.device.sch, self.nest.outputs[0]
        readers = self._readers(output.name)
        if not output.is_parameter and len(readers) == 1 and self._is_light(readers[0]):
            is_once = readers[0].count() == self.nest.count(self.nest.spatial)
            if is_once and attempt(sch, sch.reverse_compute_inline, readers[0].block):
                self.absorbed.append(readers[0].block)
        names = {use.name for load in computing for use in self.device.read(load).inputs}
        for each in filter(self._is_light, self.nests):
            name = each.outputs[0].name
            if name in names and self._readers(name) == [self.nest]:
                wanted = each.weight <= _HEAVIEST_PRODUCER
                is_taken = self.device.choices.pick(f"fetch {each.name}", [wanted, not wanted])
                if is_taken and attempt(sch, sch.compute_inline, each.block):
                    self.absorbed.append(each.block)
