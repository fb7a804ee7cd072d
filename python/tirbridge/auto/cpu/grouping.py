"""Decides which stages a CPU runs together."""

from tirbridge.auto.groups import FusionGroup, find_epilogue, find_groups
from tirbridge.schedule.computation import Nest

# With more multiply-adds than this for each element, where that element comes from hardly matters.
_MOST_REUSE = 128


def _stands_alone(nest: Nest) -> bool:
    """Whether it is a contraction that gains more from a free hand than from a warm cache."""
    scratch = (u for u in nest.inputs if not (u.is_parameter or u.is_constant))
    return nest.is_contraction and all(
        nest.reuse(use) > _MOST_REUSE for use in (*nest.outputs, *scratch)
    )


def _may_join(nest: Nest, group: FusionGroup) -> bool:
    members = tuple(member for member, _ in group.members)
    if _stands_alone(nest):
        return not members[1:] and find_epilogue(nest, members) is not None
    return not any(map(_stands_alone, members))


def group_stages(nests: list[Nest]) -> list[FusionGroup]:
    """In the order of the program."""
    groups = []
    for group in reversed(find_groups(nests, may_join=_may_join)):
        own = [nest for nest, _ in reversed(group.members)]
        heavy = [at for at, nest in enumerate(own) if nest.is_contraction]
        # The producers of a lone contraction would only take its choice of loops away.
        is_cut = len(heavy) == 1 and heavy[0] > 0
        groups += (
            group_stages(own[: heavy[0]]) + group_stages(own[heavy[0] :]) if is_cut else [group]
        )
    return groups
