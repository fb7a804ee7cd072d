"""Finds which loops of a block stand for the loops of an instruction."""

from collections.abc import Sequence
from dataclasses import dataclass

from tirbridge.errors import ScheduleError
from tirbridge.schedule.block_reader import read_description, read_nest
from tirbridge.schedule.computation import Axis, IterVar
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.intrinsic import TensorIntrin
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.schedule import Schedule, look_at
from tirbridge.script.program import PrimFunc


@dataclass(frozen=True)
class TensorizeInfo:
    """How the loops of a block map to those of an instruction."""

    loops: list[Loop]
    """The schedule's loop for each loop of the description, outermost first."""
    extents: list[int]
    """The extents of the description's loops, which are the factors to split `loops` by."""
    paddings: list[int] | None
    """For `pad_einsum`, the multiple to round each iterator up to. None if all of them divide."""


def get_tensorize_loop_mapping(
    sch: Schedule,
    block: Block | str,
    desc: PrimFunc | TensorIntrin | str,
    allow_padding: bool = False,
    *,
    explain: bool = False,
) -> TensorizeInfo | None:
    """Match the iterators of a block to the loops of `desc` by kind, from the innermost outward.

    The order of the block's loops does not matter, and bodies are not compared. If there is no
    mapping the result is None, or with `explain` a ScheduleError that says why.
    """
    if isinstance(desc, str):
        desc = TensorIntrin.get(desc)
    if isinstance(desc, TensorIntrin):
        desc = desc.desc
    if not isinstance(desc, PrimFunc):
        raise ScheduleError(
            f"expected a function, a TensorIntrin or its name, but got {desc!r:.80}"
        )
    with look_at(sch, block) as (_, op):
        name = op.block_name.value
    axes = read_nest(sch, block).iterators
    try:
        wanted = read_description(desc, keeps_unit_loops=True).axes
        chosen = _pair(axes, wanted)
        paddings = [1] * len(axes)
        for at, loop in zip(chosen, wanted):
            paddings[at] = _padding(axes[at], loop, allow_padding)
    except MismatchError as reason:
        if not explain:
            return None
        raise ScheduleError(f"block `{name}` has no loop mapping: {reason}") from None
    return TensorizeInfo(
        list(filter(None, (axes[at].loop for at in chosen))),
        [loop.size for loop in wanted],
        paddings if any(each > 1 for each in paddings) else None,
    )


def _pair(axes: Sequence[IterVar], wanted: Sequence[Axis]) -> list[int]:
    """An iterator for each of `wanted`. Kinds keep their relative order if they can."""
    usable = [at for at, axis in enumerate(axes) if not axis.is_fixed]
    if len(usable) < len(wanted):
        raise MismatchError(f"the description has {len(wanted)} loops, but it has {len(usable)}")
    for keeps_order in (True, False):
        left, chosen = usable, []
        for loop in reversed(wanted):
            kind = "reduce" if loop.is_reduce else "spatial"
            if not (alike := [at for at in left if axes[at].kind == kind]):
                break
            chosen.append(alike[-1])
            left = [at for at in left if (at < alike[-1] if keeps_order else at != alike[-1])]
        else:
            return chosen[::-1]
    raise MismatchError(f"no {kind} iterator is left for the description's `{loop.name}`")


def _padding(axis: IterVar, loop: Axis, is_allowed: bool) -> int:
    subject = f"iterator `{axis.name}`, which stands for the description's `{loop.name}`,"
    if axis.loop is None:
        raise MismatchError(f"{subject} has no loop that moves it by one")
    if axis.extent is None:
        raise MismatchError(f"{subject} has a symbolic extent")
    if axis.extent % loop.size == 0:
        return 1
    if not is_allowed:
        raise MismatchError(
            f"{subject} has the extent {axis.extent}, which {loop.size} does not divide"
        )
    return loop.size
