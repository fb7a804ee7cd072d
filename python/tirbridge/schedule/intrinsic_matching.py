"""Proves that the body of a block computes what the description of an instruction does."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, Site, require_plain, writes
from tirbridge.analysis.expr import ZERO, Atom, Condition, Expr, all_of, any_of, equal
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.equality import only_reads, significant_attributes
from tirbridge.ir.locations import quote
from tirbridge.ir.structure import (
    body_of,
    contains,
    dtype_of,
    is_argument,
    name_of,
    owner_of,
    value_name,
)
from tirbridge.layout.algebra import Simplifier, division, variable
from tirbridge.schedule.nests import statements

COMMUTING = {
    f"arith.{name}"
    for name in (
        *("addi", "addf", "muli", "mulf", "andi", "ori", "xori"),
        *("minsi", "maxsi", "minui", "maxui", "minimumf", "maximumf"),
    )
}
_WORDS = {
    "tir.for": "a loop",
    "tir.init": "an init",
    "scf.if": "a condition",
    "memref.store": "a store",
    "memref.load": "a load",
}
# Each commuting op doubles the ways to pair two expressions.
_MOST_TRIES = 100_000


class MismatchError(Exception):
    """Why a block cannot become an instruction."""


@dataclass(frozen=True)
class Window:
    """The part of a buffer that a parameter of the description stands for."""

    access: Access
    axes: tuple[int, ...]
    """The buffer's axis for each of the parameter's, or -1."""
    offsets: tuple[int, ...]
    """Where in the parameter `access` starts."""
    origin: tuple[Expr, ...]


@dataclass(frozen=True)
class _State:
    windows: Mapping[ir.Value, Window] = field(default_factory=dict)
    progress: int = 0


_Test = Callable[[_State], Iterator[_State]]


def _word(op: ir.OpView) -> str:
    if name_of(op) == "arith.constant":
        return f"the constant {op.attributes['value']}"
    return _WORDS.get(name_of(op), f"`{name_of(op)}`")


def _subscript(access: Access) -> str:
    return f"{value_name(access.buffer)}[{', '.join(map(str, access.indices))}]"


def _in_turn(tests: Sequence[_Test], state: _State) -> Iterator[_State]:
    if not tests:
        yield state
        return
    for after in tests[0](state):
        yield from _in_turn(tests[1:], after)


class _Side:
    """The tile, or the description."""

    def __init__(self, analysis: Analysis, root: ir.OpView) -> None:
        self.analysis = analysis
        require_plain(analysis.accesses_in(root))
        init = root.init if isinstance(root, tir.BlockOp) else None
        self.accesses = {
            access.op: access
            for access in analysis.accesses_in(root)
            if not (init and contains(init, access.op))
        }
        self.stores = writes(list(self.accesses.values()))
        self.starts: dict[Atom, Expr] = {}
        """The first value of each loop."""
        self.units: dict[Atom, Expr] = {}
        self.blocks: list[tir.BlockOp] = []
        self.top = self.flatten([op for op in statements(body_of(root)) if not init or op != init])

    def flatten(self, ops: list[ir.OpView]) -> list[ir.OpView]:
        """`ops`, with what is inside each block and each unit loop in its place."""
        found = []
        for op in ops:
            is_unit = False
            if isinstance(op, tir.ForOp):
                start, extent, stride = self.analysis.reader.bounds(op)
                (counter,) = self.analysis.variable(op).terms
                self.starts[counter] = start.replace(self.starts.get)
                if is_unit := extent.ceildiv(stride).number == 1 and op.thread is None:
                    self.units[counter] = start.replace(self.units.get)
            elif isinstance(op, tir.BlockOp):
                self.blocks.append(op)
            is_transparent = is_unit or isinstance(op, tir.BlockOp)
            found += self.inside(body_of(op)) if is_transparent else [op]
        return found

    def inside(self, body: ir.Block) -> list[ir.OpView]:
        return self.flatten(statements(body))

    def moment(self, load: Access) -> tuple[int, int] | None:
        """Where `load` stands among the loops and the stores, if a store may change it."""
        if all(store.buffer != load.buffer for store in self.stores):
            return None
        counters = (self.analysis.variable(loop).atom for loop in load.site.loops)
        depth = sum(each in self.starts and each not in self.units for each in counters)
        return depth, sum(store.position < load.position for store in self.stores)


class _Comparison:
    def __init__(self, analysis: Analysis, block: tir.BlockOp, desc: ir.OpView) -> None:
        self._frame = analysis.inside(block)
        self.tile, self.desc = _Side(analysis, block), _Side(Analysis(desc), desc)
        self._counters: dict[Atom, Expr] = {}
        """Each loop of the description, in terms of the tile's."""
        self._tries = 0
        self.difference = -1, "they differ"

    def _differ(self, state: _State, ours: str, theirs: str, *ops: ir.OpView) -> Iterator[_State]:
        """Of the ways to pair commuting operands, the one that gets furthest is reported."""
        if state.progress > self.difference[0]:
            marks = quote(list(zip((op.location for op in ops), ("tile", "description"))))
            text = f"the tile has {ours} where the description has {theirs}{marks}"
            self.difference = state.progress, text
        return iter(())

    def _translate(self, expr: Expr) -> Expr:
        return expr.replace(self.desc.units.get).replace(self._counters.get)

    def _holds(self, site: Site, test: Condition) -> bool:
        return not is_possible([*site.conditions, ~test], self.tile.analysis.facts)

    def _is_zero(self, site: Site, expr: Expr) -> bool:
        expr = expr.replace(self.tile.units.get)
        return expr == ZERO or self._cancels(site, expr) or self._holds(site, equal(expr, 0))

    def _cancels(self, site: Site, expr: Expr) -> bool:
        """Whether algebra alone shows that it is 0, which spares the solver a layout's digits."""
        analysis = self.tile.analysis
        extents: list[int | float] = []
        inputs: dict[Atom | None, Expr] = {}
        for loop in (each for each in site.loops if isinstance(each, tir.ForOp)):
            start, extent, stride = analysis.reader.bounds(loop)
            if start == ZERO and stride.number == 1 and (atom := analysis.variable(loop).atom):
                inputs[atom] = variable(len(extents)).expr
                extents.append(math.inf if extent.terms else max(extent.constant, 1))
        is_affine = all(atom in inputs or division(atom) for atom in expr.atoms)
        return is_affine and Simplifier(tuple(extents))(expr.replace(inputs.get)) == ZERO

    def statements(
        self, ours: list[ir.OpView], theirs: list[ir.OpView], state: _State
    ) -> Iterator[_State]:
        for op, other in zip(ours, theirs):
            if name_of(op) != name_of(other):
                return self._differ(state, _word(op), _word(other), op, other)
        if len(ours) != len(theirs):
            counts = (f"{len(ops)} statement{'s' * (len(ops) != 1)}" for ops in (ours, theirs))
            return self._differ(state, next(counts), next(counts), *ours[-1:])
        return _in_turn([partial(self._statement, *pair) for pair in zip(ours, theirs)], state)

    def _bodies(self, op: ir.OpView, other: ir.OpView, state: _State) -> Iterator[_State]:
        tests: list[_Test] = []
        for ours, theirs in zip(op.regions, other.regions):
            inner = [each for body in ours for each in self.tile.inside(body)]
            described = [each for body in theirs for each in self.desc.inside(body)]
            tests.append(partial(self.statements, inner, described))
        return _in_turn(tests, state)

    def _statement(self, op: ir.OpView, other: ir.OpView, state: _State) -> Iterator[_State]:
        state = replace(state, progress=state.progress + 1)
        bodies = partial(self._bodies, op, other)
        if isinstance(op, tir.ForOp):
            return _in_turn([partial(self._loop, op, other), bodies], state)
        if isinstance(op, tir.InitOp):
            return _in_turn([partial(self._start, op, other), bodies], state)
        first = partial(self._value, op.operands[0], other.operands[0]) if op.operands else None
        if first and name_of(op) == "memref.store":
            return _in_turn([partial(self._access, op, other), first], state)
        if first and name_of(op) == "scf.if" and not op.results:
            return _in_turn([first, bodies], state)
        raise MismatchError(f"a tile cannot hold {_word(op)}{quote([(op.location, 'here')])}")

    def _loop(self, op: tir.ForOp, other: tir.ForOp, state: _State) -> Iterator[_State]:
        start, extent, stride = self.tile.analysis.reader.bounds(op)
        first, length, step = map(self._translate, self.desc.analysis.reader.bounds(other))
        count, wanted = extent.ceildiv(stride), length.ceildiv(step)
        if op.thread is not None:
            return self._differ(state, f"a loop bound to {op.thread.value}", "a plain one", op)
        if not self._is_zero(self.tile.analysis.site_of(op), count - wanted):
            ours = f"loop `{op.var_name.value}` of extent {count}"
            theirs = f"loop `{other.var_name.value}` of extent {wanted}"
            return self._differ(state, ours, theirs, op, other)
        (counter,) = self.desc.analysis.variable(other).terms
        self._counters[counter] = first + (self.tile.analysis.variable(op) - start) // stride * step
        return iter([state])

    def _start(self, op: ir.OpView, other: ir.OpView, state: _State) -> Iterator[_State]:
        """Two inits must run in the same iterations."""
        ours = self.tile.analysis.inside(op).conditions[-1]
        theirs = self.desc.analysis.inside(other).conditions[-1]
        theirs = theirs.replace(lambda atom: self._translate(atom.expr))
        agree = any_of([all_of([ours, theirs]), all_of([~ours, ~theirs])])
        if self._holds(self.tile.analysis.site_of(op), agree):
            return iter([state])
        return self._differ(
            state, "an init that runs for some tiles only", "one for all", op, other
        )

    def _value(self, value: ir.Value, wanted: ir.Value, state: _State) -> Iterator[_State]:
        self._tries += 1
        if self._tries > _MOST_TRIES:
            raise MismatchError("the expressions are too large to compare")
        state, op, other = (
            replace(state, progress=state.progress + 1),
            owner_of(value),
            owner_of(wanted),
        )
        if value.type != wanted.type:
            return self._differ(state, f"a value of type {value.type}", f"{wanted.type}", op, other)
        if isinstance(value.type, ir.IndexType):
            ours = self.tile.analysis.reader.expr(value)
            theirs = self.desc.analysis.reader.expr(wanted)
            site = self.tile.analysis.inside(op) if is_argument(value) else None
            if self._is_zero(site or self._frame, ours - self._translate(theirs)):
                return iter([state])
            return self._differ(state, f"`{ours}`", f"`{theirs}`", op, other)
        if is_argument(value) or is_argument(wanted) or not only_reads(op):
            return self._differ(state, f"`{value_name(value) or name_of(op)}`", _word(other), op)
        is_alike = significant_attributes(op) == significant_attributes(other)
        if name_of(op) != name_of(other) or not is_alike or len(op.results) != 1:
            return self._differ(state, _word(op), _word(other), op, other)
        if name_of(op) == "memref.load":
            return self._access(op, other, state)
        return self._operands(op, other, state)

    def _operands(self, op: ir.OpView, other: ir.OpView, state: _State) -> Iterator[_State]:
        ours, theirs = (
            [*each.operands, *(body.operations[-1].operands[0] for r in each.regions for body in r)]
            for each in (op, other)
        )
        for order in [ours, ours[::-1]][: 1 + (name_of(op) in COMMUTING)]:
            yield from _in_turn([partial(self._value, *pair) for pair in zip(order, theirs)], state)

    def _access(self, op: ir.OpView, other: ir.OpView, state: _State) -> Iterator[_State]:
        ours, theirs = self.tile.accesses.get(op), self.desc.accesses[other]
        if ours is None:
            return self._differ(state, "a value from outside it", _subscript(theirs), op, other)
        if ours.buffer.type.element_type != theirs.buffer.type.element_type:
            types = (f"`{value_name(a.buffer)}` of {dtype_of(a.buffer)}" for a in (ours, theirs))
            return self._differ(state, next(types), next(types), op, other)
        window = state.windows.get(theirs.buffer) or self._find_window(ours, theirs)
        if window is None or not self._fits(window, ours, theirs):
            return self._differ(state, _subscript(ours), _subscript(theirs), op, other)
        if not ours.is_write and self.tile.moment(ours) != self.desc.moment(theirs):
            ours_text = f"a load of `{value_name(ours.buffer)}` among other stores"
            return self._differ(state, ours_text, _subscript(theirs), op, other)
        return iter([_State({**state.windows, theirs.buffer: window}, state.progress + 4)])

    def _find_window(self, ours: Access, theirs: Access) -> Window | None:
        """Each axis of the parameter takes the last axis of the buffer that moves as it does."""
        starts = [index.replace(self.tile.starts.get) for index in ours.indices]
        offsets = [index.replace(self.desc.starts.get) for index in theirs.indices]
        is_fixed = all(self._frame.is_fixed(atom) for start in starts for atom in start.atoms)
        if not is_fixed or any(offset.terms for offset in offsets):
            return None
        axes, free = [], len(starts)
        for index, offset, size in reversed(list(zip(theirs.indices, offsets, _shape(theirs)))):
            motion = self._translate(index) - offset
            alike = (
                axis
                for axis in reversed(range(free))
                if self._is_zero(ours.site, ours.indices[axis] - starts[axis] - motion)
            )
            if (axis := -1 if size == 1 else next(alike, None)) is None:
                return None
            axes.append(axis)
            if axis >= 0:
                starts[axis] -= offset
                free = axis
        return Window(ours, tuple(axes[::-1]), tuple(o.constant for o in offsets), tuple(starts))

    def _fits(self, window: Window, ours: Access, theirs: Access) -> bool:
        if window.access.buffer != ours.buffer:
            return False
        within = dict(zip(window.axes, map(self._translate, theirs.indices)))
        return all(
            self._is_zero(ours.site, index - start - within.get(axis, ZERO))
            for axis, (index, start) in enumerate(zip(ours.indices, window.origin))
        )

    def require_no_predicates(self) -> None:
        for block in self.desc.blocks:
            if block.predicate is not None:
                raise MismatchError("the description has a predicate")
        for block in self.tile.blocks:
            test = self.tile.analysis.inside(block).conditions[-1]
            if not self._holds(self.tile.analysis.site_of(block), test):
                raise MismatchError(
                    f"a predicate of block `{block.block_name.value}` cuts some tiles short; "
                    "pad it first, with pad_einsum"
                )


def _shape(access: Access) -> list[int]:
    return list(access.buffer.type.shape)


def compare(
    analysis: Analysis, block: tir.BlockOp, desc: ir.OpView
) -> tuple[list[Window], list[int]]:
    """The window for each parameter of `desc`, and the number of its access in the block.

    The block's own init is left out. Raises `MismatchError`.
    """
    comparison = _Comparison(analysis, block, desc)
    tile = comparison.tile
    found = next(comparison.statements(tile.top, comparison.desc.top, _State()), None)
    if found is None:
        raise MismatchError(comparison.difference[1])
    comparison.require_no_predicates()
    parameters = list(body_of(desc).arguments)
    if any(parameter not in found.windows for parameter in parameters):
        raise MismatchError("the description has a parameter that it never uses")
    windows = [found.windows[parameter] for parameter in parameters]
    return windows, [list(tile.accesses).index(window.access.op) for window in windows]
