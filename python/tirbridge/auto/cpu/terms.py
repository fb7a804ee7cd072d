"""The parts of a formula that a register tile shares, and how they move through memory."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tirbridge.analysis.expr import Expr
from tirbridge.layout.algebra import division, position_of, positions_in, variable
from tirbridge.schedule.computation import Formula, Nest, Use, walk

LINE, PAGE = 64, 4096


class WorkingSet(NamedTuple):
    """The memory that some iterations touch, as `runs` of `length` bytes."""

    runs: int
    length: int
    room: int
    """The bytes of cache that it takes, counting the sets that its stride never reaches."""
    apart: int = 0
    """The bytes from one run to the next."""

    @property
    def lines(self) -> int:
        return self.runs * -(-self.length // LINE)


def _slope(index: Expr, axis: int) -> float:
    """How far `index` moves with a step of `axis`, on average."""
    total = 0.0
    for atom, factor in index.terms.items():
        if atom.kind == "index":
            total += abs(factor) * (position_of(atom) == axis)
        elif parts := division(atom):
            total += abs(factor) * _slope(parts[0], axis) / (parts[1] if atom.kind == "div" else 1)
        elif axis in positions_in(atom.expr):
            total += abs(factor) * (1 if atom.kind in ("min", "max") else PAGE)
    return total


def divisors(use: Use, axis: int) -> list[int] | None:
    """The tile sizes that `axis` is cut into by `use`, or None if it moves in another way."""
    own, found = variable(axis), set()
    for atom in (atom for index in use.indices for atom in index.terms if own in atom.atoms[:-1]):
        parts, scale = division(atom), 1
        if parts and parts[0].atom and (inner := division(parts[0].atom)):
            scale = inner[1] if parts[0].atom.kind == "div" else 1
            found.add(inner[1])
            found.add(parts[1] * scale)
            parts = inner
        if not parts or parts[0] != own.expr:
            return None
        found.add(parts[1])
    return sorted(found)


class AccessPattern:
    """How the axes of a block move through one buffer."""

    def __init__(self, use: Use) -> None:
        self.use, self._axes = use, sorted(use.axes)
        self._footprints: dict[tuple[int, ...], WorkingSet] = {}
        self._steps: dict[int, tuple[int | None, int]] = {}
        self._dimensions = [
            (size, [(at, _slope(index, at)) for at in positions_in(index)])
            for index, size in zip(use.indices[::-1], use.shape[::-1])
        ]

    def is_aligned(self, lane: int, length: int) -> bool:
        """Whether vectors of `length` bytes along `lane` start at multiples of that."""
        strides = (self.step(at)[0] for at in self._axes if at != lane)
        return all(each is not None and each * self.use.width % length == 0 for each in strides)

    def step(self, axis: int) -> tuple[int | None, int]:
        """The stride of `axis` within a tile of the layout, and the tile's length, or else 0."""
        if axis not in self._steps:
            use, found = self.use, divisors(self.use, axis)
            if not found or use.stride(axis) is not None:
                self._steps[axis] = use.stride(axis), 0
            else:
                second = use.address.replace(
                    lambda a: Expr(constant=a.key == axis) if a.kind == "index" else None
                )
                first = use.address.replace(lambda a: Expr() if a.kind == "index" else None)
                self._steps[axis] = (second - first).number, found[0]
        return self._steps[axis]

    def footprint(self, extents: Sequence[int]) -> WorkingSet:
        """Of `extents[n]` steps along each axis n."""
        key = tuple([extents[at] for at in self._axes])
        if (found := self._footprints.get(key)) is None:
            found = self._footprints[key] = self._measure(extents)
        return found

    def _measure(self, extents: Sequence[int]) -> WorkingSet:
        runs, apart = 1, 0
        length = stride = self.use.width
        for size, slopes in self._dimensions:
            span = min(size, 1 + int(sum(slope * (extents[at] - 1) for at, slope in slopes)))
            count = min(span, math.prod(extents[at] for at, _ in slopes))
            if count > 1:
                gap = (span - 1) // (count - 1) * stride
                if runs == 1 and gap - length < LINE:
                    length += (span - 1) * stride
                else:
                    runs, apart = runs * count, apart or gap
            stride *= size
        # A run that starts within a line takes one more.
        length += (LINE - 1) * (apart % LINE > 0 and length >= LINE)
        room = max(-(-length // LINE) * LINE, math.gcd(apart, PAGE) if apart else 0)
        return WorkingSet(runs, length, runs * room, apart)


@dataclass(frozen=True)
class Term:
    """A load, or a largest part of the formula that some axis leaves unchanged."""

    uses: tuple[Use, ...]
    axes: frozenset[int]
    weight: int
    """The instructions other than loads."""
    width: int
    """The bytes of its value."""

    @property
    def name(self) -> str:
        return " and ".join(use.name for use in self.uses)

    @cached_property
    def patterns(self) -> tuple[AccessPattern, ...]:
        return tuple(map(AccessPattern, self.uses))


def load_of(use: Use, weight: int = 0) -> Term:
    return Term((use,), frozenset(use.axes), weight, use.width)


def split_formula(nest: Nest) -> tuple[list[Term], int]:
    """The terms, and the instructions that combine them in each instance of the block."""
    if nest.obstacle:
        return list(map(load_of, nest.inputs)), max(nest.weight - len(nest.inputs) - 2, 1)
    moving = {at for at, axis in enumerate(nest.axes) if axis.size > 1 or not axis.is_constant}
    terms: dict[tuple[Use, ...], Term] = {}

    def combine(part: Formula | int, is_added: bool) -> int:
        nodes = list(walk(part))
        ops = [each for each in nodes if isinstance(each, Formula)]
        numbers = dict.fromkeys(each for each in nodes if isinstance(each, int))
        uses = tuple(nest.operands[at] for at in numbers)
        axes = {at for use in uses for at in use.axes}.union(
            *(positions_in(op.details) for op in ops if isinstance(op.details, Expr))
        )
        if isinstance(part, int):
            if part:
                terms.setdefault(uses, load_of(uses[0]))
            return 0
        is_product = is_added and part.op in ("arith.mulf", "arith.muli")
        if uses and 0 not in numbers and not is_product and moving - axes:
            width = max(part.width, 1)
            terms.setdefault(uses, Term(uses, frozenset(axes), sum(op.weight for op in ops), width))
            return 0
        is_sum = part.op in ("arith.addf", "arith.addi") and 0 in part.parts
        # A product fuses with the sum, but that of integers takes two instructions.
        own = 0 if is_product and part.op == "arith.mulf" else part.weight + is_product
        return own + sum(combine(each, is_sum) for each in part.parts) if uses else 0

    work = combine(nest.formula, False)
    indexing = [load_of(use) for use in nest.inputs if use not in nest.operands]
    return [*terms.values(), *indexing], max(work, 1)
