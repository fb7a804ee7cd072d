"""The one planner for CPUs: lists the plans for a reduction, and picks by the cost model."""

from collections.abc import Hashable, Iterable, Iterator
from functools import cached_property, partial

from tirbridge.auto.choices import HOPELESS
from tirbridge.auto.cpu.cost import CostModel, Microkernel, kernel_of
from tirbridge.auto.cpu.loop_orders import LoopOrders
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.microkernels import Microkernels
from tirbridge.auto.cpu.plan import CpuPlan, Instruction
from tirbridge.schedule.computation import Nest

# The tiles of each form for which loops are tried: by the rules, and for a search.
# A batch of images has three axes to choose its rows from, and tries twice as many.
_TILES_TRIED, _TILES_SEARCHED = 3, 16


class Planner:
    def __init__(
        self,
        machine: Machine,
        nest: Nest,
        instructions: Iterable[Instruction],
        like: CpuPlan | None = None,
    ) -> None:
        """`like` is a plan whose layouts of constants all plans must share."""
        self._like = like.tile if like and like.constants else None
        self._machine, self.nest, self.model = machine, nest, CostModel(machine, nest)
        self._instructions = list(instructions)
        self._kernels = Microkernels(machine, self.model)
        self._orders = LoopOrders(machine, self.model)

    def _suits(self, kernel: Microkernel) -> bool:
        tile, like = kernel.tile, self._like
        if like is None or like.column is None:
            return True
        is_alike = (tile.instruction, tile.column) == (like.instruction, like.column)
        return is_alike and like.span(like.column) % tile.span(like.column) == 0

    def _least(self, kernel: Microkernel) -> float:
        """No plan around `kernel` takes fewer cycles."""
        return self.model.compute(kernel) + sum(
            self.model.copying(kernel, at) for at in kernel.packed
        )

    def kernels(self, each: int) -> list[Microkernel]:
        """So many of each form, from the fewest cycles up."""
        forms = self._kernels.by_form(self._instructions)
        best = (sorted(filter(self._suits, own), key=self._least)[:each] for own in forms)
        return sorted((kernel for own in best for kernel in own), key=self._least)

    def plans(self, kernel: Microkernel, is_all: bool = False) -> Iterator[CpuPlan]:
        return self._orders.plans(kernel, self._kernels.stored(kernel), is_all)

    def _best_for(self, kernel: Microkernel) -> tuple[float, CpuPlan]:
        return min(((self.model.cycles(p), p) for p in self.plans(kernel)), key=lambda p: p[0])

    def _key(self, question: Hashable) -> Hashable:
        """All that an answer depends on, for one function and one target."""
        nest = self.nest
        uses = [
            (use.name, use.dtype, use.shape, str(use.address), use.name in self._machine.constants)
            for use in (*nest.operands, *nest.others)
        ]
        axes = [(axis.name, axis.size, axis.is_constant, axis.is_reduce) for axis in nest.axes]
        own = nest.name, nest.weight, nest.is_nested, *axes, *uses
        return question, own, self._like, *self._instructions

    @cached_property
    def best(self) -> tuple[float, CpuPlan] | None:
        return self._machine.choices.recall(partial(self._key, "best"), self._find_best)

    def _find_best(self) -> tuple[float, CpuPlan] | None:
        found = None
        for kernel in self.kernels(_TILES_TRIED * (2 if self.nest.spatial[3:] else 1)):
            if found and self._least(kernel) >= found[0]:
                break
            own = self._best_for(kernel)
            found = own if not found or own[0] < found[0] else found
        return found

    def _search(self, least: float, best: CpuPlan) -> CpuPlan:
        """Offer other tiles, each in its best loops, and then other loops for the one taken."""
        choices, name = self._machine.choices, self.nest.name

        def list_tiles() -> list[tuple[str, float, tuple[float, CpuPlan]]]:
            kernels = (
                k for k in self.kernels(_TILES_SEARCHED) if self._least(k) < HOPELESS * least
            )
            found = (least, best), *map(self._best_for, kernels)
            return [(plan.kernel_text, cycles, (cycles, plan)) for cycles, plan in found]

        tiles = choices.recall(partial(self._key, "tiles"), list_tiles)
        cycles, first = choices.pick_by_cost(f"{name} tile", tiles)
        kernel = kernel_of(first, self.model.terms(first.tile.instruction))

        def list_loops() -> list[tuple[str, float, CpuPlan]]:
            others = dict.fromkeys(self.plans(kernel, is_all=True))
            return [(plan.loops_text, self.model.cycles(plan), plan) for plan in others]

        loops = choices.recall(partial(self._key, first), list_loops)
        return choices.pick_by_cost(f"{name} loops", [(first.loops_text, cycles, first), *loops])

    def choices(self) -> Iterator[CpuPlan]:
        """The plan to take, then the best of other forms, in case that a step is refused."""
        if not (best := self.best):
            return
        yield (first := self._search(*best) if self._machine.choices.is_searching else best[1])
        ranked_forms = sorted(map(self._best_for, self.kernels(1)), key=lambda each: each[0])
        yield from (plan for _, plan in ranked_forms if plan != first)
