"""Finds attention by its structure: two products, with reductions along the rows between them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tirbridge.auto.groups import FusionGroup, find_epilogue, find_groups
from tirbridge.auto.protocol import DeclinedError
from tirbridge.layout.algebra import division, variable
from tirbridge.schedule.computation import Formula, Nest, Use
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.schedule import Schedule


class Chain(NamedTuple):
    group: FusionGroup
    query: int | None
    """The axis of the last stage that both products use their other operand again for."""

    @property
    def nests(self) -> list[Nest]:
        """In the order of the program."""
        return [nest for nest, _ in reversed(self.group.members)]

    @property
    def stages(self) -> list[tuple[Nest, int]]:
        """Each with its own axis of queries."""
        assert self.query is not None
        return [(nest, axes[self.query]) for nest, axes in reversed(self.group.members)]

    @property
    def second(self) -> Nest:
        return [nest for nest in self.nests if is_product(nest)][-1]

    @property
    def reductions(self) -> list[Block]:
        """The maximum over the keys, and the sums after it."""
        return [nest.block for nest in self.nests[1:] if nest.reduced]

    @property
    def has_maximum(self) -> bool:
        return is_extremum(next(nest for nest in self.nests[1:] if nest.reduced))

    def share_loops(self, sch: Schedule, axes: list[int], steps: Mapping[int, int]) -> list[Loop]:
        """Put all stages in one nest over these axes of the last, some of them by `steps`."""
        tasks = []
        for nest, own in self.group.members:
            loops = dict(enumerate(nest.loops(range(len(nest.axes)))))
            outer = []
            for at in axes:
                outer.append(loops.pop(own[at]) if at not in steps else loops[own[at]])
                if at in steps:
                    outer[-1], loops[own[at]] = sch.split(outer[-1], [None, steps[at]])
            sch.reorder(*outer, *loops.values())
            tasks.append(outer[-1])
        sch.merge(*tasks)
        return sch.get_loops(self.nests[0].block)[: len(axes)]

    def count_sharers(self, axis: int) -> int:
        """How many steps of the last stage's `axis` read the same keys, as grouped queries do."""
        first, axes = self.group.members[-1]
        atoms = (atom for use in first.inputs for each in use.indices for atom in each.atoms)
        parts = (division(atom) for atom in atoms if atom.kind == "div")
        return next(
            (n for dividend, n in filter(None, parts) if dividend == variable(axes[axis]).expr), 1
        )


def is_product(nest: Nest) -> bool:
    """Unlike a contraction, it may use each element of one factor only once."""
    summed = [use for use in nest.inputs if not use.axes.isdisjoint(nest.reduced)]
    return len(summed) > 1 and any(len(use.axes) < len(nest.axes) for use in summed)


def is_extremum(nest: Nest) -> bool:
    name = nest.formula.op if isinstance(nest.formula, Formula) and not nest.obstacle else ""
    return bool(nest.reduced) and name.startswith(("arith.max", "arith.min"))


def move_last(sch: Schedule, block: Block, use: Use, axes: Sequence[int]) -> None:
    """Lay out scratch so that `axes` are its last dimensions, in this order."""
    last = [at for at in map(use.dimension_of, axes) if at is not None]
    if len(last) < len(axes):
        raise DeclinedError(f"its axes do not each have a dimension of `{use.name}` to themselves")
    order = [*(at for at in range(len(use.shape)) if at not in last), *last]
    if order != sorted(order):
        sch.transform_layout(block, use.name, lambda *i: [i[at] for at in order])


def _descendants(nests: Sequence[Nest]) -> list[Nest]:
    """The first stage and what depends on it, up to the next product and its epilogue."""
    found, last = [nests[0]], None
    for nest in nests[1:]:
        if any(use.name == own.name for use in nest.inputs for n in found for own in n.outputs):
            found.append(nest)
            if last is None and is_product(nest):
                last = find_epilogue(nest, tuple(nests)) or nest
            if nest is last:
                return found
    return []


def find_chain(nests: Sequence[Nest]) -> Chain | None:
    """The chain that starts at the first of `nests`."""
    own = _descendants(nests) if is_product(nests[0]) else []
    if not own or not all(nest.is_plain and not nest.is_nested for nest in own):
        return None
    group = find_groups(own)[0]
    if len(group.members) < len(own):
        # A single row has no axis to share.
        if any(nest.count(nest.spatial) > 1 for nest in own if is_extremum(nest)):
            return None
        group = FusionGroup(own[-1], [], [(nest, {}) for nest in reversed(own)])
    products = [(nest, axes) for nest, axes in group.members if is_product(nest)]
    if len(products) != 2 or sum(bool(nest.reduced) for nest in own) == 2:
        return None
    shared = [
        at
        for at in group.shared
        if all(
            nest.is_contraction
            and any(
                axes[at] not in u.axes and not u.axes.isdisjoint(nest.reduced) for u in nest.inputs
            )
            for nest, axes in products
        )
    ]
    return Chain(group, max(shared, key=lambda at: group.root.axes[at].size, default=None))
