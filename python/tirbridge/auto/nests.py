"""What the rules know about a block: its own loops, and how each moves through each buffer."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, name_buffer
from tirbridge.analysis.control import may_repeat
from tirbridge.analysis.expr import ZERO, Atom, Expr, lift
from tirbridge.dialects import tir
from tirbridge.errors import ScheduleError
from tirbridge.ir.dtypes import bytes_of
from tirbridge.ir.signature import strided_layout
from tirbridge.ir.structure import collect, contains, dtype_of, is_parameter, name_of, ops_in
from tirbridge.layout.algebra import Simplifier, division, positions_in, variable
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.inits import between
from tirbridge.schedule.nests import loops_around, own_nest
from tirbridge.schedule.schedule import Schedule, look_at
from tirbridge.tensorize.contraction import TYPICAL_EXTENT

T = TypeVar("T")

_CHEAP_MATH = ("math.absf", "math.absi", "math.fma", "math.floor", "math.ceil", "math.copysign")
_DIVISIONS = ("arith.divf", "arith.remf", "tir.floordiv", "tir.floormod")


@dataclass(frozen=True)
class NestLoop:
    """A loop that runs nothing but the block."""

    loop: Loop
    size: int
    """Its extent, or a guess."""
    is_constant: bool
    is_reduce: bool


@dataclass(frozen=True)
class Use:
    """A subscripted buffer. `variable(n)` stands for the nth axis, and outer loops are at 0."""

    name: str
    dtype: str
    shape: tuple[int, ...]
    indices: tuple[Expr, ...]
    address: Expr
    is_parameter: bool

    @property
    def width(self) -> int:
        """The bytes of an element."""
        return bytes_of(self.dtype)

    @cached_property
    def axes(self) -> set[int]:
        return {at for index in self.indices for at in positions_in(index)}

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


@dataclass(frozen=True)
class Nest:
    block: Block
    name: str
    axes: tuple[NestLoop, ...]
    iterated: tuple[int | None, ...]
    """The axis that each iterator is bound to, if it is bound to just one."""
    outputs: tuple[Use, ...]
    inputs: tuple[Use, ...]
    """What it reads outside its init, other than its outputs."""
    has_init: bool
    is_conditional: bool
    weight: int
    """Roughly the instructions of one instance."""
    depth: int
    """How deeply divisions, loads and other terms that are not linear nest in its subscripts."""
    is_plain: bool
    """Whether its loops are serial, and it holds no loop, no block and only plain accesses."""
    is_nested: bool
    """Whether it shares loops with other statements."""

    @property
    def spatial(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if not axis.is_reduce]

    @property
    def reduced(self) -> list[int]:
        return [at for at, axis in enumerate(self.axes) if axis.is_reduce]

    def count(self, axes: Sequence[int] | set[int] | None = None) -> int:
        """The iterations of `axes`, or of all."""
        return math.prod(
            self.axes[at].size for at in (range(len(self.axes)) if axes is None else axes)
        )

    @property
    def work(self) -> int:
        return self.count() * max(self.weight, 1)

    def reuse(self, use: Use) -> float:
        """How often the block touches each element of `use` that it touches at all."""
        return self.count() / max(min(self.count(use.axes), math.prod(use.shape)), 1)

    @property
    def is_contraction(self) -> bool:
        """Whether it sums products of operands that are each used several times."""
        large = [use for use in self.inputs if use.axes.intersection(self.reduced)]
        return len(large) > 1 and all(self.count() >= 2 * self.count(use.axes) for use in large)

    def loops(self, axes: Sequence[int]) -> list[Loop]:
        return [self.axes[at].loop for at in axes]


def _guess(expr: Expr) -> int:
    known = expr.replace(
        lambda atom: None if atom.operands and atom.kind != "load" else lift(TYPICAL_EXTENT)
    )
    return max(known.constant, 1) if known.number is not None else TYPICAL_EXTENT


def _read_use(
    analysis: Analysis, access: Access, values: dict[Atom, Expr], simplify: Simplifier
) -> Use:
    def settle(atom: Atom) -> Expr | None:
        if atom.kind in ("size", "scalar"):
            return lift(TYPICAL_EXTENT)
        return values.get(atom, ZERO) if atom.kind == "loop" else None

    def simplified(expr: Expr) -> Expr:
        is_affine = all(atom.kind == "index" or division(atom) for atom in expr.atoms)
        return simplify(expr) if is_affine and any(a.operands for a in expr.terms) else expr

    buffer = access.buffer
    shape = tuple(map(_guess, analysis.reader.shape(buffer)))
    strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
    if layout := strided_layout(buffer):
        strides = [TYPICAL_EXTENT if stride < 0 else stride for stride in layout.strides]
    indices = tuple(simplified(index.replace(settle)) for index in access.indices)
    address = simplified(sum(map(Expr.__mul__, indices, strides), ZERO))
    return Use(name_buffer(buffer), dtype_of(buffer), shape, indices, address, is_parameter(buffer))


def _weigh(op: ir.OpView) -> int:
    name = name_of(op)
    if not op.results or name == "arith.constant" or str(op.results[0].type) == "index":
        return 0
    if name.startswith("math.") and name not in _CHEAP_MATH:
        return 16
    return 8 if name in _DIVISIONS else 1


def _depth(accesses: list[Access]) -> int:
    depths: dict[Atom, int] = {}
    for atom in (atom for access in accesses for index in access.indices for atom in index.atoms):
        depths[atom] = max((depths[each] + 1 for each in atom.atoms[:-1]), default=0)
    return max(depths.values(), default=0)


def read_nest(sch: Schedule, block: Block) -> Nest:
    handles = sch.get_loops(block)
    with look_at(sch, block) as (step, op):
        analysis, around = step.analysis, loops_around(op)
        own = [loop for loop in between(own_nest(op), op) if isinstance(loop, tir.ForOp)]
        own = own[
            max((at + 1 for at, loop in enumerate(own) if loop.kind != "serial"), default=0) :
        ]
        reducing = {atom for each in analysis.iterators(op, "reduce") for atom in each.atoms}
        axes, values = [], {}
        for at, (loop, handle) in enumerate(zip(own, handles[len(around) - len(own) :])):
            _, extent, stride = analysis.reader.bounds(loop)
            (counter,) = analysis.variable(loop).terms
            count = extent.ceildiv(stride)
            axes.append(NestLoop(handle, _guess(count), not count.terms, counter in reducing))
            values[counter] = variable(at).expr * (stride.number or 1)
        simplify = Simplifier(tuple(each.size for each in axes))
        accesses = [
            a for a in analysis.accesses_in(op) if not (op.init and contains(op.init, a.op))
        ]
        uses = [(a.is_write, _read_use(analysis, a, values, simplify)) for a in accesses]
        outputs = dict.fromkeys(use for is_write, use in uses if is_write)
        inputs = dict.fromkeys(use for _, use in uses if use not in outputs)
        numbers: dict[Atom | None, int] = {counter: at for at, counter in enumerate(values)}
        inner = [each for each in ops_in(op) if each.regions and each != op]
        is_leaf = all(access.is_plain for access in analysis.accesses_in(op)) and not any(
            isinstance(each, tir.BlockOp) or may_repeat(each) for each in inner
        )
        return Nest(
            block,
            op.block_name.value,
            tuple(axes),
            tuple(numbers.get(each.atom) for each in analysis.iterators(op)),
            tuple(outputs),
            tuple(inputs),
            bool(op.init),
            bool(collect(op, "scf.if")),
            sum(map(_weigh, ops_in(op))),
            _depth(accesses),
            is_leaf and bool(outputs) and all(loop.kind == "serial" for loop in around),
            len(own) < len(around),
        )


def attempt(sch: Schedule, steps: Callable[..., T], *arguments: object) -> list[T]:
    """Take all of `steps` and list their result, or if one is refused take none and list none."""
    try:
        with sch._all_or_nothing():
            return [steps(*arguments)]
    except ScheduleError:
        return []
