"""A loop nest as plain data: its axes, how they move through each buffer, and its formula."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from tirbridge.analysis.expr import Expr
from tirbridge.ir.dtypes import bytes_of
from tirbridge.layout.algebra import positions_in, variable
from tirbridge.schedule.handles import Block, Loop

Role = tuple[bool, frozenset[int]]
"""Whether an axis is reduced, and the operands that it indexes."""


@dataclass(frozen=True)
class Axis:
    name: str
    size: int
    """Its extent, or the one that is expected if that is symbolic."""
    is_constant: bool
    is_reduce: bool


@dataclass(frozen=True)
class NestLoop(Axis):
    """A loop that runs nothing but the block."""

    loop: Loop
    symbols: frozenset[str]
    """The symbolic sizes that its extent depends on."""
    follows: frozenset[int] = frozenset()
    """The axes with which its bounds move, as in a triangle."""


class IterVar(NamedTuple):
    """An iterator of a block."""

    name: str
    kind: str
    axis: int | None
    """The axis that is all of its binding."""
    loop: Loop | None
    """The innermost loop that moves it by one, which other statements may share."""
    extent: int | None
    """Of that loop, unless it is symbolic."""
    is_fixed: bool


@dataclass(frozen=True)
class Use:
    """A subscripted buffer. `variable(n)` stands for the nth axis, and outer loops are at 0."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    """A symbolic extent has its expected value."""
    indices: tuple[Expr, ...]
    address: Expr
    is_parameter: bool
    is_constant: bool
    """Whether it is a global whose data is part of the program."""
    scope: str
    is_dense: bool
    symbolic: frozenset[int]
    """The dimensions whose extents are symbolic."""
    subscript: int | None
    """Its number among those of the buffer, if there are several."""
    is_simplified: bool = field(compare=False)
    """Whether `indices` are shorter than the program's, as when `i // 4` is always 0."""

    @property
    def width(self) -> int:
        """The bytes of an element."""
        return bytes_of(self.dtype)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def axes(self) -> set[int]:
        return self.axes_in(slice(None))

    def axes_in(self, part: slice) -> set[int]:
        return {at for index in self.indices[part] for at in positions_in(index)}

    @property
    def is_regular(self) -> bool:
        """Whether the axes alone say which element it is, so that a copy can shrink to a tile."""
        atoms = (atom for index in self.indices for atom in index.atoms)
        return all(atom.kind in ("index", "div", "mod") for atom in atoms)

    def stride(self, axis: int) -> int | None:
        """The elements from one iteration to the next, or None if that varies."""
        own = variable(axis)
        if any(own in term.atoms[:-1] for term in self.address.terms):
            return None
        return self.address.terms.get(own, 0)

    def dimension_of(self, axis: int) -> int | None:
        """The one index that `axis` moves, if it moves just one, by itself and by single steps."""
        moved = [at for at, index in enumerate(self.indices) if axis in positions_in(index)]
        is_plain = len(moved) == 1 and self.indices[moved[0]].terms == {variable(axis): 1}
        return moved[0] if is_plain else None

    def is_plain_in(self, axis: int) -> bool:
        """Whether `axis` appears only as a whole index."""
        own = variable(axis).expr
        return all(index == own or axis not in positions_in(index) for index in self.indices)


class Formula(NamedTuple):
    """An op, whose parts are formulas or the numbers of operands."""

    op: str
    dtype: str
    details: object
    """Its attributes, or the `Expr` of an index."""
    width: int
    """The bytes of its value."""
    weight: int
    """Roughly the instructions of this op alone."""
    parts: tuple[Formula | int, ...]


def walk(formula: Formula | int) -> Iterator[Formula | int]:
    yield formula
    for part in () if isinstance(formula, int) else formula.parts:
        yield from walk(part)


@dataclass(frozen=True, eq=False)
class Computation:
    """What a block, or the description of an instruction, computes."""

    axes: tuple[Axis, ...]
    outputs: tuple[Use, ...]
    inputs: tuple[Use, ...]
    """What it reads outside its init, other than its outputs."""
    formula: Formula | int
    """What it stores. This means nothing if there is an `obstacle`."""
    operands: tuple[Use, ...]
    """Those of the formula: the output, then the inputs from left to right."""
    others: tuple[Use, ...]
    """What else it reads: in the init, or to compute an index."""
    obstacle: str | None
    """Why it is not one formula over indexed operands."""
    has_init: bool

    @cached_property
    def spatial(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if not axis.is_reduce]

    @cached_property
    def reduced(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if axis.is_reduce]

    def count(self, axes: Iterable[int] | None = None) -> int:
        """The iterations of `axes`, or of all."""
        return math.prod(
            self.axes[at].size for at in (range(len(self.axes)) if axes is None else axes)
        )

    def reuse(self, use: Use) -> float:
        """How often the block touches each element of `use` that it touches at all."""
        return self.count() / max(min(self.count(use.axes), use.size), 1)

    @property
    def is_contraction(self) -> bool:
        """Whether it sums products of operands that are each used several times."""
        large = [use for use in self.inputs if use.axes.intersection(self.reduced)]
        return len(large) > 1 and all(self.count() >= 2 * self._distinct(use) for use in large)

    def _distinct(self, use: Use) -> int:
        """The subscripts of `use`, of which the outputs of a grouped convolution share many."""
        count = self.count(use.axes)
        for index in use.indices:
            for atom in (atom for atom in index.terms if atom.kind == "div"):
                dividend, divisor = atom.operands
                if positions_in(dividend) <= {*self.spatial} and divisor.number:
                    count //= divisor.number
        return count

    def role(self, axis: int) -> Role:
        users = frozenset(at for at, each in enumerate(self.operands) if axis in each.axes)
        return self.axes[axis].is_reduce, users

    def spell(self) -> str:
        """Such as `addi(int32, muli(uint8, int8))`."""

        def spell(part: Formula | int) -> str:
            if isinstance(part, int):
                return self.operands[part].dtype
            listing, name = ", ".join(map(spell, part.parts)), part.op.rpartition(".")[2]
            is_cast = name.startswith("ext") and isinstance(part.parts[0], int)
            return listing if is_cast else f"{name}({listing})" if listing else name

        return spell(self.formula)


@dataclass(frozen=True, eq=False)
class Nest(Computation):
    """A block, with the loops that it has to itself as its axes."""

    axes: tuple[NestLoop, ...]
    block: Block
    name: str
    iterators: tuple[IterVar, ...]
    is_conditional: bool
    weight: int
    """Roughly the instructions of one instance."""
    depth: int
    """How deeply divisions, loads and other terms that are not linear nest in its subscripts."""
    complication: str | None
    """Why its loops are not the rules' to rearrange."""
    is_nested: bool
    """Whether it shares loops with other statements."""

    @property
    def is_plain(self) -> bool:
        """Whether its loops are serial, and it holds no loop, no block and only plain accesses."""
        return self.complication is None

    @property
    def reads_its_output(self) -> bool:
        """Whether it reads other elements of a buffer that it writes."""
        return any(use.name == output.name for use in self.inputs for output in self.outputs)

    @property
    def is_irregular(self) -> bool:
        """Whether it is more than one block in a rectangle of loops, with no recurrence."""
        return self.is_nested or self.is_slanted() or self.reads_its_output

    def is_slanted(self, axes: Iterable[int] | None = None) -> bool:
        """Whether a bound ties two axes together, of which one is among `axes`."""
        tied = {
            at for own, axis in enumerate(self.axes) if axis.follows for at in (own, *axis.follows)
        }
        return bool(tied if axes is None else tied.intersection(axes))

    @property
    def symbols(self) -> set[str]:
        return {symbol for axis in self.axes for symbol in axis.symbols}

    @property
    def work(self) -> int:
        return self.count() * max(self.weight, 1)

    def loops(self, axes: Sequence[int]) -> list[Loop]:
        return [self.axes[at].loop for at in axes]

    def group(self, role: Role) -> list[int]:
        """The axes of this role that are whole iterators, in the order of those."""
        whole = (each.axis for each in self.iterators if each.axis is not None)
        return [at for at in dict.fromkeys(whole) if self.role(at) == role]
