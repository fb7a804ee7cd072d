"""Finds the stages that work on the same rows, and so can share their outer loops."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block

# Each stage in a loop makes the next one slower to move there.
_MOST_STAGES = 12


@dataclass
class FusionGroup:
    """Stages that can all be tiled along the same axes of the last one."""

    root: Nest
    shared: list[int]
    members: list[tuple[Nest, dict[int, int]]] = field(default_factory=list)
    """From the last to the first, each with its own axis for each of the root's."""

    def footprint(self, taken: Sequence[int]) -> int:
        """The bytes that the stages hand on in one iteration of the axes `taken`."""
        return sum(
            max(nest.count(use.axes) // nest.count([axes[at] for at in taken]), 1) * use.width
            for nest, axes in self.members[1:]
            for use in nest.outputs
        )


def _follow(producer: Nest, readers: list[tuple[Use, dict[int, int]]], axis: int) -> int | None:
    """The producer's axis that moves as the root's `axis` does in every read."""
    dimensions = {use.dimension_of(axes[axis]) for use, axes in readers}
    if len(dimensions) != 1 or (dimension := dimensions.pop()) is None:
        return None
    if any(use.indices[dimension].constant for use, _ in readers):
        return None
    own = (
        at
        for at in producer.spatial
        if all(u.dimension_of(at) == dimension for u in producer.outputs)
    )
    return next(own, None)


def find_groups(
    nests: list[Nest],
    done: Collection[Block] = (),
    may_join: Callable[[Nest, FusionGroup], bool] = lambda nest, group: True,
    follow: Callable[[Nest, list[tuple[Use, dict[int, int]]], int], int | None] = _follow,
) -> list[FusionGroup]:
    """Every plain stage that is not `done` is in one group, which may have no other member."""
    groups: list[FusionGroup] = []
    home: dict[Nest, FusionGroup] = {}
    for position in reversed(range(len(nests))):
        nest = nests[position]
        if not nest.is_plain or nest.is_nested or nest.block in done:
            continue
        names = {use.name for use in nest.outputs}
        users = [
            n for n in nests if n is not nest and names & {u.name for u in n.inputs + n.outputs}
        ]
        group = home.get(users[0]) if users else None
        is_private = not any(use.is_parameter for use in nest.outputs)
        if (
            group
            and is_private
            and may_join(nest, group)
            and len(group.members) < _MOST_STAGES
            and all(home.get(n) is group for n in users)
        ):
            readers = [(u, axes) for n, axes in group.members for u in n.inputs if u.name in names]
            found = {axis: follow(nest, readers, axis) for axis in group.shared} if readers else {}
            axes = {axis: own for axis, own in found.items() if own is not None}
            if axes:
                group.shared = list(axes)
                group.members.append((nest, axes))
                home[nest] = group
                continue
        shared = [at for at in nest.spatial if nest.axes[at].size > 1]
        home[nest] = FusionGroup(nest, shared, [(nest, {at: at for at in shared})])
        groups.append(home[nest])
    return groups


def find_epilogue(nest: Nest, nests: tuple[Nest, ...]) -> Nest | None:
    """The only reader of a reduction's results, if it takes each once."""
    (output, *others) = nest.outputs
    readers = [
        n for n in nests if n.block != nest.block and any(u.name == output.name for u in n.inputs)
    ]
    if others or output.is_parameter or len(readers) != 1 or not nest.reduced:
        return None
    (reader,) = readers
    is_once = reader.count() == nest.count(nest.spatial) and not reader.reduced
    return reader if is_once and reader.is_plain and not reader.outputs[1:] else None
