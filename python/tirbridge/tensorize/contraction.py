"""Reads a block, or the description of an instruction, as one formula over indexed operands."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, writes
from tirbridge.analysis.expr import ZERO, Atom, Expr
from tirbridge.dialects import tir
from tirbridge.ir.equality import significant_attributes
from tirbridge.ir.structure import (
    ancestors,
    collect,
    dtype_of,
    is_argument,
    is_dense,
    name_of,
    owner_of,
    scope_of,
    value_name,
)
from tirbridge.layout.algebra import Simplifier, positions_in, substitute, variable
from tirbridge.schedule.handles import Block
from tirbridge.schedule.inits import between
from tirbridge.schedule.intrinsic_matching import COMMUTING, MismatchError
from tirbridge.schedule.nests import loops_around, own_nest
from tirbridge.schedule.schedule import Schedule, look_at
from tirbridge.script.program import PrimFunc

TYPICAL_EXTENT = 512
"""What a symbolic size counts as, where costs are compared."""
_MOST_OPS = 64

Role = tuple[str, frozenset[int]]
"""The kind of an iterator, and the operands that it indexes."""


@dataclass(frozen=True)
class IterVar:
    """An iterator of a block, or a loop of a description."""

    name: str
    kind: str
    extent: int | None
    """Of its loop. None if that is symbolic, or if there is no loop."""
    loop: int | None
    """Which of the loops around the block moves it by one."""
    is_free: bool = True
    """Whether that loop is all of its binding, and runs nothing but the block."""
    is_constant: bool = False

    @property
    def size(self) -> int:
        """The extent, or a guess that serves to compare costs."""
        return TYPICAL_EXTENT if self.extent is None else self.extent


@dataclass(frozen=True)
class Operand:
    """A subscripted buffer. Its indices use `variable(n)` for the nth axis."""

    name: str
    dtype: str
    scope: str
    shape: tuple[int | None, ...]
    indices: tuple[Expr, ...]
    is_dense: bool
    subscript: int | None = field(compare=False)
    """Its number among those of the buffer, if there are several."""
    is_simplified: bool = field(compare=False)
    """Whether `indices` are shorter than the program's, as when `i // 4` is always 0."""

    @cached_property
    def axes(self) -> set[int]:
        return {at for index in self.indices for at in positions_in(index)}

    def axes_in(self, part: slice) -> set[int]:
        return {at for index in self.indices[part] for at in positions_in(index)}

    @property
    def size(self) -> int:
        return math.prod(TYPICAL_EXTENT if each is None else each for each in self.shape)

    def is_plain_in(self, axis: int) -> bool:
        """Whether `axis` appears only as a whole index."""
        own = variable(axis).expr
        return all(index == own or axis not in positions_in(index) for index in self.indices)


class Formula(NamedTuple):
    """An op, whose parts are formulas or the numbers of operands."""

    op: str
    details: object
    parts: tuple[Formula | int, ...]


@dataclass(frozen=True)
class Contraction:
    axes: tuple[IterVar, ...]
    operands: tuple[Operand, ...]
    """The output, then the inputs from left to right."""
    others: tuple[Operand, ...]
    """What else it reads: in the init, or to compute an index."""
    formula: Formula | int
    has_init: bool

    def role(self, axis: int) -> Role:
        users = frozenset(at for at, each in enumerate(self.operands) if axis in each.axes)
        return self.axes[axis].kind, users

    def group(self, role: Role) -> list[int]:
        """The axes of this role that a schedule can rearrange."""
        return [at for at, axis in enumerate(self.axes) if axis.is_free and self.role(at) == role]

    def spell(self) -> str:
        """Such as `addi(int32, muli(uint8, int8))`."""

        def spell(part: Formula | int) -> str:
            if isinstance(part, int):
                return self.operands[part].dtype
            listing, name = ", ".join(map(spell, part.parts)), part.op.partition(".")[2]
            is_cast = name.startswith("ext") and isinstance(part.parts[0], int)
            return listing if is_cast else f"{name}({listing})" if listing else name

        return spell(self.formula)


def _axes_of_block(analysis: Analysis, block: tir.BlockOp) -> list[IterVar]:
    loops, own = loops_around(block), between(own_nest(block), block)
    atoms = [next(iter(analysis.variable(loop).terms)) for loop in loops]
    axes = []
    for iterator, binding in zip(block.iterators, analysis.iterators(block)):
        nested = {inner for term in binding.terms for inner in term.atoms[:-1]}
        movers = [n for n, a in enumerate(atoms) if a not in nested and binding.terms.get(a) == 1]
        if not movers:
            axes.append(IterVar(iterator.name, iterator.kind, None, None, False, not binding.terms))
            continue
        loop = loops[movers[-1]]
        start, extent, stride = analysis.reader.bounds(loop)
        is_whole = binding == analysis.variable(loop) and (start, stride.number) == (ZERO, 1)
        is_free = is_whole and loop in own
        count = extent.ceildiv(stride).number
        axes.append(IterVar(iterator.name, iterator.kind, count, movers[-1], is_free))
    return axes


def read_axes(sch: Schedule, block: Block | str) -> list[IterVar]:
    with look_at(sch, block) as (step, op):
        return _axes_of_block(step.analysis, op)


def _updates(accesses: list[Access]) -> list[Access]:
    """The stores that are in no init."""
    return [a for a in writes(accesses) if "tir.init" not in map(name_of, ancestors(a.op))]


def _axes_of_description(analysis: Analysis) -> tuple[list[IterVar], dict[Atom | None, Expr]]:
    stores = _updates(analysis.accesses)
    if not stores:
        raise MismatchError("the description stores nothing")
    site = max((store.site for store in stores), key=lambda site: len(site.loops))
    stored = {atom for store in stores for index in store.indices for atom in index.atoms}
    declared = {
        binding: iterator.kind
        for block in collect(analysis.function, "tir.block")
        for iterator, binding in zip(block.iterators, analysis.iterators(block))
        if iterator.kind != "opaque"
    }
    axes, values = [], {}
    for at, loop in enumerate(site.loops):
        atom, (start, extent, stride) = analysis.variable(loop).atom, analysis.reader.bounds(loop)
        name, count = value_name(loop.regions[0].blocks[0].arguments[0]), extent.ceildiv(stride)
        if count.terms or count.constant < 1:
            raise MismatchError(f"loop `{name}` of the description has the extent {count}")
        kind = declared.get(analysis.variable(loop)) or ("spatial" if atom in stored else "reduce")
        axes.append(IterVar(str(name), kind, count.constant, at))
        values[atom] = start + variable(at).expr * stride
    return axes, values


def read_description_axes(desc: PrimFunc) -> list[IterVar]:
    function = desc.operation
    with function.context:
        return _axes_of_description(Analysis(function))[0]


def _read(
    accesses: list[Access], axes: Sequence[IterVar], values: Mapping[Atom | None, Expr]
) -> Contraction:
    simplify = Simplifier(
        tuple(axis.extent if axis.is_free and axis.extent else math.inf for axis in axes)
    )
    if not all(access.is_plain for access in accesses):
        raise MismatchError("it holds more than plain loads and stores")
    stores = _updates(accesses)
    if len(stores) != 1:
        raise MismatchError(f"it has {len(stores)} stores, and only one can be matched")

    def subscript_of(access: Access) -> tuple[Expr, ...]:
        return tuple(index.replace(values.get) for index in access.indices)

    def to_operand(access: Access) -> Operand:
        buffer, name = access.buffer, str(value_name(access.buffer))
        if any(atom.kind == "data" for index in access.indices for atom in index.atoms):
            raise MismatchError(f"an index of `{name}` depends on data that may change")
        written = subscript_of(access)
        indices = tuple(map(simplify, written))
        is_simplified = any(len(new.atoms) < len(old.atoms) for old, new in zip(written, indices))
        shape = tuple(size.number for size in access.analysis.reader.shape(buffer))
        alike = list(dict.fromkeys(subscript_of(a) for a in accesses if a.buffer == buffer))
        return Operand(
            name,
            dtype_of(buffer),
            scope_of(buffer),
            shape,
            indices,
            is_dense(buffer),
            alike.index(written) if alike[1:] else None,
            is_simplified,
        )

    found = {access.op: to_operand(access) for access in accesses}
    operands, seen = [found[stores[0].op]], 0

    def to_formula(value: ir.Value) -> Formula | int:
        nonlocal seen
        if (seen := seen + 1) > _MOST_OPS:
            raise MismatchError(f"its formula has more than {_MOST_OPS} ops")
        if is_argument(value):
            return Formula(f".{value_name(value)}", str(value.type), ())
        op = owner_of(value)
        if op in found:
            if found[op] not in operands:
                operands.append(found[op])
            return operands.index(found[op])
        if op.regions:
            raise MismatchError("an operand is under a condition; give it a block of its own")
        details = significant_attributes(op), str(value.type)
        return Formula(name_of(op), details, tuple(map(to_formula, op.operands)))

    formula = to_formula(stores[0].op.operands[0])
    has_init = len(writes(accesses)) > 1
    others = dict.fromkeys(each for each in found.values() if each not in operands)
    return Contraction(tuple(axes), tuple(operands), tuple(others), formula, has_init)


def read_block(sch: Schedule, block: Block | str) -> Contraction:
    with look_at(sch, block) as (step, op):
        if collect(op, "tir.for", "tir.block")[1:]:
            raise MismatchError("it holds loops or blocks of its own")
        axes, local = _axes_of_block(step.analysis, op), Analysis(step.function, inside=op)
        for axis in axes:
            if axis.size < 1:
                raise MismatchError(f"the loop of iterator `{axis.name}` never runs")
        # A body may use a loop variable in place of the iterator that is bound to it.
        values: dict[Atom | None, Expr] = {
            each.atom: variable(at).expr
            for analysis in (step.analysis, local)
            for at, each in enumerate(analysis.iterators(op))
            if each.atom and each.atom.kind == "loop"
        }
        return _read(local.accesses_in(op), axes, values)


def read_description(desc: PrimFunc) -> Contraction:
    function = desc.operation
    with function.context:
        analysis = Analysis(function)
        axes, values = _axes_of_description(analysis)
        # A loop of one iteration asks nothing of the block.
        kept = [at for at, axis in enumerate(axes) if axis.size > 1]
        point = [variable(kept.index(at)).expr if at in kept else ZERO for at in range(len(axes))]
        values = {atom: substitute(value, point) for atom, value in values.items()}
        return _read(analysis.accesses, [axes[at] for at in kept], values)


def pair_operands(desc: Contraction, block: Contraction) -> list[tuple[int, ...]]:
    """Each way to make the formulas equal, as the block's operand for each of `desc`."""

    def unify(
        wanted: Sequence[Formula | int], given: Sequence[Formula | int], pairs: dict[int, int]
    ) -> Iterator[dict[int, int]]:
        if not wanted:
            yield pairs
            return
        (left, *lefts), (right, *rights) = wanted, given
        if isinstance(left, int) and isinstance(right, int):
            is_free = left not in pairs and right not in pairs.values()
            is_alike = desc.operands[left].dtype == block.operands[right].dtype
            if is_alike and (is_free or pairs.get(left) == right):
                yield from unify(lefts, rights, pairs | {left: right})
        elif isinstance(left, Formula) and isinstance(right, Formula) and left[:2] == right[:2]:
            for parts in [right.parts, right.parts[::-1]][: 1 + (left.op in COMMUTING)]:
                yield from unify([*left.parts, *lefts], [*parts, *rights], pairs)

    found = unify([0, desc.formula], [0, block.formula], {})
    return list(dict.fromkeys(tuple(pairs[at] for at in sorted(pairs)) for pairs in found))
