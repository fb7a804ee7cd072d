"""Works out which loops and which axes of scratch to split, so that reshapes leave no trace."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import ZERO, Atom, Expr
from tirbridge.analysis.polynomials import DigitSimplifier, are_equal, divide_evenly
from tirbridge.analysis.reader import Reader
from tirbridge.dialects import tir
from tirbridge.ir.structure import (
    buffer_attributes,
    collect,
    is_argument,
    is_dense,
    name_of,
    owner_of,
    scope_of,
)
from tirbridge.schedule.inits import between
from tirbridge.schedule.nests import own_nest
from tirbridge.schedule.scratch import is_scratch

_PLAIN_SCRATCH = {"buffer_name", "is_unsigned"}


def counting_loops(read: Reader, block: tir.BlockOp) -> dict[Atom, tir.ForOp]:
    """The iterators that a loop counts up from 0. `read` is inside `block`."""
    found = {}
    for binding, iterator in zip(block.bindings, block.body.arguments):
        if is_argument(binding) and isinstance(loop := owner_of(binding), tir.ForOp):
            start, _, stride = read.bounds(loop)
            if start == ZERO and stride.number == 1:
                found[read.expr(iterator).atoms[0]] = loop
    return found


@dataclass(eq=False)
class SplitBlock:
    """A block, whose iterators are being split into digits."""

    block: tir.BlockOp
    subscripts: dict[ir.OpView, list[Expr]]
    extents: dict[Atom, Expr]
    """Those of the iterators and digits that count from 0."""
    digits: dict[tir.ForOp, list[Atom]]
    """For each loop that may be split, the most significant first."""
    reduced: set[Atom]
    changed: set[ir.OpView] = field(default_factory=set)

    def can_split(self, variable: Atom | None, radix: Expr) -> bool:
        if variable is None or not any(variable in each for each in self.digits.values()):
            return False
        is_fixed = not any(atom.kind in ("loop", "data", "load") for atom in radix.atoms)
        return is_fixed and divide_evenly(self.extents[variable], radix) is not None

    def find_split(self) -> tuple[Atom, Expr] | None:
        """A variable whose quotient and remainder go to neighbouring axes, as in a reshape."""
        for indices in self.subscripts.values():
            moving = [index for index in indices if index.terms]
            for outer, inner in pairwise(moving):
                # A page table is no reshape.
                if any(atom.kind == "load" for atom in outer.atoms):
                    continue
                for number, radix in (a.operands for a in inner.atoms if a.kind == "mod"):
                    if (number // radix).atom in outer.atoms and self.can_split(number.atom, radix):
                        return number.atom, radix
        return None

    def split(self, variable: Atom, radix: Expr) -> None:
        high, low = (Atom("loop", key=object(), name=f"{variable.name}_{at}") for at in (0, 1))
        self.extents |= {high: divide_evenly(self.extents[variable], radix) or ZERO, low: radix}
        self.reduced |= {high, low} if variable in self.reduced else set()
        digits = next(each for each in self.digits.values() if variable in each)
        at = digits.index(variable)
        digits[at : at + 1] = high, low
        simplify, value = DigitSimplifier(self.extents), {variable: high.expr * radix + low.expr}
        for op, indices in self.subscripts.items():
            if any(variable in index.atoms for index in indices):
                self.subscripts[op] = [simplify(index.replace(value.get)) for index in indices]
                self.changed.add(op)


def _read_stage(block: tir.BlockOp) -> SplitBlock:
    read = Reader(inside=block)
    loops, own = counting_loops(read, block), between(own_nest(block), block)
    extents = {atom: read.bounds(loop)[1] for atom, loop in loops.items()}
    digits, reduced = {}, set()
    for iterator, argument in zip(block.iterators, block.body.arguments):
        atom = read.expr(argument).atoms[0]
        reduced |= {atom} if iterator.kind == "reduce" else set()
        loop = loops.get(atom)
        if loop is None or loop not in own or loop.kind != "serial" or loop.annotations:
            continue
        is_only_use = len(list(loop.induction_variable.uses)) == 1
        is_domain = are_equal(read.expr(iterator.extent), extents[atom])
        if is_only_use and is_domain and read.expr(iterator.min) == ZERO:
            digits[loop] = [atom]
    accesses = collect(block, "memref.load", "memref.store")
    subscripts = {op: list(map(read.expr, op.indices)) for op in accesses}
    return SplitBlock(block, subscripts, extents, digits, reduced)


class Unflattening:
    """The splits for the blocks in `scope`. Making one changes nothing."""

    def __init__(self, analysis: Analysis, scope: ir.OpView) -> None:
        self.stages = [
            _read_stage(block)
            for block in collect(scope, "tir.block")
            if not collect(block, "tir.block")[1:] and "tir.tensorized" not in block.attributes
        ]
        self.shapes: dict[ir.Value, list[Expr]] = {}
        """The new shape of each buffer that gets more axes."""
        self._reader = analysis.reader
        self._users: dict[ir.Value, list[tuple[SplitBlock, ir.OpView]]] = {}
        for stage in self.stages:
            for op in stage.subscripts:
                self._users.setdefault(op.memref, []).append((stage, op))
        buffers = list(filter(self._may_reshape, self._users))
        while self._split_loops() | sum(map(self._split_axis, buffers)):
            pass

    @property
    def is_empty(self) -> bool:
        return not any(stage.changed for stage in self.stages)

    def _may_reshape(self, buffer: ir.Value) -> bool:
        if not is_scratch(buffer) or not is_dense(buffer) or scope_of(buffer) != "global":
            return False
        is_known = len(list(buffer.uses)) == len(self._users[buffer])
        is_top = name_of(owner_of(buffer).operation.parent) == "func.func"
        return is_known and is_top and _PLAIN_SCRATCH.issuperset(buffer_attributes(buffer))

    def _split_loops(self) -> bool:
        is_changed = False
        for stage in self.stages:
            while found := stage.find_split():
                stage.split(*found)
                is_changed = True
        return is_changed

    def _find_radices(self, buffer: ir.Value) -> Iterator[tuple[int, Expr]]:
        for stage, op in self._users[buffer]:
            indices = stage.subscripts[op]
            for axis, index in enumerate(indices):
                if len(index.terms) < 2:
                    continue
                # A constant stride is no obstacle, so rows stay whole, and windows as they are.
                is_kept = axis == len(indices) - 1 or stage.reduced.intersection(index.atoms)
                weights = DigitSimplifier(stage.extents).weights(index)
                yield from ((axis, each) for each in weights if each.terms or not is_kept)

    def _split_axis(self, buffer: ir.Value) -> bool:
        """Split one axis, if then every access can do without a division."""
        shape, users = self.shapes.get(buffer) or self._reader.shape(buffer), self._users[buffer]
        for axis, radix in self._find_radices(buffer):
            count = divide_evenly(shape[axis], radix)
            if count is None or count.number == 1:
                continue
            parts = [_split_index(stage, stage.subscripts[op][axis], radix) for stage, op in users]
            if not all(parts):
                continue
            for (stage, op), pair in zip(users, parts):
                stage.subscripts[op][axis : axis + 1] = pair
                stage.changed.add(op)
            self.shapes[buffer] = [*shape[:axis], count, radix, *shape[axis + 1 :]]
            return True
        return False


def _split_index(stage: SplitBlock, index: Expr, radix: Expr) -> list[Expr]:
    """Its two digits, unless they need a division that no split of a loop would remove."""
    high, low = DigitSimplifier(stage.extents).split(index, radix)
    added = (a for a in (*high.atoms, *low.atoms) if a not in (*index.atoms, *radix.atoms))
    divisions = (atom.operands for atom in added if atom.kind in ("div", "mod"))
    return [high, low] if all(stage.can_split(a.atom, b) for a, b in divisions) else []
