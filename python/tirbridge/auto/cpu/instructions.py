"""The ways to lay an instruction on the axes of a block, and what it then asks of each operand."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from tirbridge.analysis.expr import ZERO, Expr
from tirbridge.auto.axes import output_order
from tirbridge.auto.cpu.plan import Instruction
from tirbridge.layout.algebra import Simplifier, positions_in, substitute, variable
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.tensorize.instruction import IntrinsicInfo
from tirbridge.tensorize.matching import pair_operands, require_group

_MOST_CHOICES = 16
# Enough independent sums to hide the latency of each.
_CHAINS = (1, 2, 4)


def vector_instructions(nest: Nest, lanes: int) -> Iterator[Instruction]:
    """Vectors along a reduce axis keep a partial result in each lane."""
    moving = [at for at in nest.spatial if nest.axes[at].size > 1]
    yield from (Instruction(((at, lanes),), lane=at) for at in moving[::-1])
    if all(at in use.axes for at in moving for use in nest.outputs):
        for at, chains in product(nest.reduced, _CHAINS):
            if nest.axes[at].size >= (4 * chains if chains > 1 else 1) * lanes:
                yield Instruction(((at, chains * lanes),))


def match_groups(intrinsic: IntrinsicInfo, nest: Nest) -> dict[tuple[int, ...], list[list[int]]]:
    """For each pairing of the operands, the axes that each loop of the description may take."""
    desc, found, reasons = intrinsic.desc, {}, []
    roles = [desc.role(at) for at in range(len(desc.axes))]
    for operands in pair_operands(desc, nest):
        own = [(kind, frozenset(operands[at] for at in users)) for kind, users in roles]
        try:
            found[operands] = [require_group(nest, role) for role in own]
        except MismatchError as reason:
            reasons.append(reason)
    if not found:
        raise reasons[0]
    return found


def _find_lane(nest: Nest, axes: Sequence[int]) -> int | None:
    return next((at for at in output_order(nest)[::-1] if at in axes), None)


def intrinsic_instructions(intrinsic: IntrinsicInfo, nest: Nest) -> list[Instruction]:
    """Each takes one axis of each group, so that the input of a convolution is not unfolded."""
    extents = [axis.size for axis in intrinsic.desc.axes]
    found = [
        Instruction(tuple(zip(axes, extents)), intrinsic, operands, _find_lane(nest, axes))
        for operands, groups in match_groups(intrinsic, nest).items()
        for axes in islice(product(*(group[::-1] for group in groups)), _MOST_CHOICES)
        if len({*axes}) == len(axes)
    ]
    if not found:
        raise MismatchError("it has too few iterators")
    least = min(waste(nest, each) for each in found)
    return [each for each in found if waste(nest, each) <= 1.25 * least]


def waste(nest: Nest, instruction: Instruction) -> float:
    """The work with padding, as a multiple of the work without."""
    sizes = ((nest.axes[at].size, step) for at, step in instruction.extents)
    return math.prod(-(-size // step) * step / size for size, step in sizes)


def tiled_dimension(use: Use, axis: int, extent: int) -> int | None:
    """The dimension that `axis` walks along, if it starts at a multiple of `extent` there."""
    users = [at for at, index in enumerate(use.indices) if axis in positions_in(index)]
    if len(users) != 1:
        return None
    rest = use.indices[users[0]] - variable(axis).expr
    return None if axis in positions_in(rest) or rest.content % extent else users[0]


@dataclass(frozen=True)
class OperandTile:
    """What one intrinsic sees of an operand."""

    wanted: Use
    """As the description has it."""
    strides: Mapping[int, int]
    """Those that the implementation relies on, by dimension."""
    steps: Mapping[int, int]
    """For each loop of the description, in order, the block's axis and the loop's extent."""

    def fits(self, nest: Nest, use: Use) -> bool:
        """Whether every tile of `use` is already shaped like the parameter."""
        count, extents = len(nest.axes), tuple(self.steps.values())
        simplify = Simplifier((math.inf,) * count + extents)
        inner = [variable(count + n).expr for n in range(len(extents))]
        corner = [variable(at).expr * self.steps.get(at, 1) for at in range(count)]
        within = dict(zip(self.steps, inner))
        point = [start + within.get(at, ZERO) for at, start in enumerate(corner)]

        def moves(each: Use, start: Sequence[Expr], end: Sequence[Expr]) -> dict[int, Expr]:
            ends = ([simplify(substitute(i, p)) for i in each.indices] for p in (start, end))
            return {at: b - a for at, (a, b) in enumerate(zip(*ends)) if a != b}

        given, needed = moves(use, corner, point), moves(self.wanted, [ZERO] * len(inner), inner)
        return list(given.values()) == list(needed.values()) and all(
            use.is_dense
            and max(use.symbolic, default=0) <= at
            and math.prod(use.shape[at + 1 :]) == self.strides[own]
            for at, own in zip(given, needed)
            if own in self.strides
        )

    def dimensions(self, use: Use) -> dict[int, int] | None:
        """The dimension that each of the axes walks along, if each has one to itself."""
        found = {at: tiled_dimension(use, at, n) for at, n in self.steps.items() if at in use.axes}
        known = {at: dimension for at, dimension in found.items() if dimension is not None}
        return known if len({*known.values()}) == len(found) else None


def windows(instruction: Instruction) -> dict[int, OperandTile]:
    """By operand of the block. A vector instruction takes any layout, and has none."""
    if (intrinsic := instruction.intrinsic) is None:
        return {}
    parts = zip(instruction.operands, intrinsic.desc.operands, intrinsic.strides)
    return {at: OperandTile(wanted, strides, instruction.steps) for at, wanted, strides in parts}
