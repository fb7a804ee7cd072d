"""What a function loads and stores, where, and under which conditions."""

from __future__ import annotations

import weakref
from dataclasses import dataclass
from functools import cached_property
from itertools import repeat

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.expr import (
    COMPUTED,
    TRUE,
    Atom,
    Condition,
    Expr,
    all_equal,
    all_of,
    equal,
    less,
    within,
)
from tirbridge.analysis.reader import LOOPS, Reader
from tirbridge.dialects import tir
from tirbridge.ir.places import find_place
from tirbridge.ir.structure import (
    body_of,
    collect,
    from_capsule,
    is_argument,
    is_buffer,
    name_of,
    owner_of,
    value_name,
)

ACCESSES = ("memref.load", "memref.store")
LEAST_SIZES = "least_sizes"
"""On a stage: for each axis of its buffers, the least size, or -1 if that may be negative."""
_POSITIONED = (*ACCESSES, *LOOPS, "tir.block", "tir.init", "scf.if")
_HARMLESS = ("memref.dim", "memref.extract_strided_metadata", "memref.dealloc", "tir.match_shape")


class UndecidedError(Exception):
    """The analysis cannot answer a question. The message says why."""


def _unknown(op: ir.OpView) -> UndecidedError:
    return UndecidedError(f"the analysis does not know `{name_of(op)}` ({find_place(op.location)})")


def block_of(op: ir.OpView) -> ir.Block:
    """The body that holds `op`."""
    return op.operation.block


def home_of(value: ir.Value) -> ir.Block:
    """The body that defines `value`."""
    return value.owner if is_argument(value) else block_of(owner_of(value))


@dataclass(frozen=True, eq=False)
class Site:
    """A body of the function: what lies around it, and when it runs."""

    bodies: tuple[ir.Block, ...]
    loops: tuple[ir.OpView, ...] = ()
    conditions: tuple[Condition, ...] = ()
    """One for each of `bodies`."""
    block: tir.BlockOp | None = None

    @property
    def body(self) -> ir.Block:
        return self.bodies[-1]

    def lies_in(self, outer: Site) -> bool:
        depth = len(outer.bodies)
        return len(self.bodies) >= depth and bool(self.bodies[depth - 1] == outer.body)

    def shared_loops(self, other: Site) -> list[ir.OpView]:
        return [mine for mine, theirs in zip(self.loops, other.loops) if mine == theirs]

    def is_fixed(self, atom: Atom) -> bool:
        """Whether `atom` keeps one value during one run of this body."""
        if atom.kind in COMPUTED or atom.kind in ("load", "size", "axis"):
            return all(self.is_fixed(each) for each in atom.atoms[:-1])
        return home_of(atom.source) in self.bodies


@dataclass(frozen=True, eq=False)
class Access:
    """One load or store."""

    op: ir.OpView
    buffer: ir.Value
    is_write: bool
    analysis: Analysis

    @property
    def index_values(self) -> list[ir.Value]:
        return list(self.op.indices)

    @cached_property
    def indices(self) -> tuple[Expr, ...]:
        return tuple(map(self.analysis.reader.expr, self.index_values))

    @cached_property
    def site(self) -> Site:
        return self.analysis.site_of(self.op)

    @property
    def position(self) -> int:
        return self.analysis.position(self.op)


class Analysis:
    """A view of a function that holds until the function changes.

    With `inside`, the iterators of that block stand for themselves instead of their bindings.
    """

    def __init__(self, function: ir.OpView, inside: tir.BlockOp | None = None) -> None:
        self.function = function
        self.reader = Reader(inside)
        self._sites: dict[ir.Block, Site] = {}
        # An access holds its analysis, and a cycle would keep the IR until a full collection.
        # A `WeakValueDictionary` would hash its key after a step has erased that op.
        self._accesses: dict[ir.OpView, weakref.ref[Access]] = {}
        self._users: dict[tuple[ir.Value, ...], list[ir.OpView]] = {}

    @property
    def top(self) -> Site:
        return self.site(body_of(self.function))

    def site_of(self, op: ir.OpView) -> Site:
        return self.site(block_of(op))

    def inside(self, op: ir.OpView) -> Site:
        return self.site(body_of(op))

    def site(self, body: ir.Block) -> Site:
        if body not in self._sites:
            op = body.owner.opview
            if name_of(op) == "func.func":
                self._sites[body] = Site((body,), conditions=(TRUE,))
            else:
                outer = self.site_of(op)
                self._sites[body] = Site(
                    (*outer.bodies, body),
                    (*outer.loops, op) if name_of(op) in LOOPS else outer.loops,
                    (*outer.conditions, self._entry_condition(op, body)),
                    op if isinstance(op, tir.BlockOp) else outer.block,
                )
        return self._sites[body]

    def common_site(self, *sites: Site) -> Site:
        """The innermost body that holds all of `sites`."""
        levels = zip(*(site.bodies for site in sites))
        return self.site([level[0] for level in levels if len(set(level)) == 1][-1])

    def _entry_condition(self, op: ir.OpView, body: ir.Block) -> Condition:
        read = self.reader
        if name_of(op) in LOOPS:
            start, extent, step = read.bounds(op)
            variable = self.variable(op)
            inside = within(variable, start, extent)
            return (
                inside
                if step.number == 1
                else all_of([inside, equal((variable - start) % step, 0)])
            )
        if isinstance(op, tir.BlockOp):
            return TRUE if op.predicate is None else read.condition(op.predicate)
        if isinstance(op, tir.InitOp):
            return self.init_condition(op.operation.parent.opview)
        if name_of(op) == "scf.if":
            test = read.condition(op.operands[0])
            return test if body == body_of(op) else ~test
        raise _unknown(op)

    def variable(self, loop: ir.OpView) -> Expr:
        return self.reader.expr(body_of(loop).arguments[0])

    def iterators(self, block: tir.BlockOp, *kinds: str) -> list[Expr]:
        """The values of the iterators of `block`: all, or those of `kinds`."""
        pairs = zip(block.iterators, block.body.arguments)
        return [self.reader.expr(value) for it, value in pairs if not kinds or it.kind in kinds]

    def init_condition(self, block: tir.BlockOp) -> Condition:
        starts = [self.reader.expr(it.min) for it in block.iterators if it.kind == "reduce"]
        return all_equal(self.iterators(block, "reduce"), starts)

    @cached_property
    def facts(self) -> tuple[Condition, ...]:
        """What every call guarantees: each size is at least 1, unless a stage says less."""
        buffers = filter(is_buffer, body_of(self.function).arguments)
        sizes = (size for buffer in buffers for size in self.reader.shape(buffer))
        pairs = zip(sizes, self.function.attributes.get(LEAST_SIZES) or repeat(1))
        known = (less(least - 1, size) for size, least in pairs if size.terms and least >= 0)
        return all_of(known).conjuncts

    @cached_property
    def _positions(self) -> _native.Positions:
        return _native.Positions(self.function.operation, _POSITIONED)

    def position(self, op: ir.OpView, default: int | None = None) -> int:
        """An even number that rises through the text, for an access or what holds one."""
        if (number := self._positions.get(op.operation)) is not None:
            return 2 * number
        if default is None:
            raise _unknown(op)
        return default

    @cached_property
    def _other_user(self) -> object | None:
        return _native.find_other_user(self.function.operation, (*ACCESSES, *_HARMLESS))

    def _read_accesses(self, ops: list[ir.OpView]) -> list[Access]:
        # Any op of the function counts, since a view could carry a buffer anywhere.
        if self._other_user is not None:
            raise _unknown(from_capsule(self._other_user))
        return [self._read_access(op) for op in ops]

    def _read_access(self, op: ir.OpView) -> Access:
        if (known := self._accesses.get(op)) is None or (access := known()) is None:
            access = Access(op, op.memref, name_of(op) == "memref.store", self)
            self._accesses[op] = weakref.ref(access)
        return access

    @property
    def accesses(self) -> list[Access]:
        """Every access. Each list of accesses is in the order of the text."""
        return self.accesses_in(self.function)

    def accesses_in(self, op: ir.OpView, buffer: ir.Value | None = None) -> list[Access]:
        found = self._read_accesses(collect(op, *ACCESSES))
        return [access for access in found if buffer is None or access.buffer == buffer]

    def accesses_to(self, *buffers: ir.Value) -> list[Access]:
        if buffers not in self._users:
            users = {use.owner for buffer in buffers for use in buffer.uses}
            ops = (op for op in users if name_of(op) in ACCESSES)
            self._users[buffers] = sorted(ops, key=self.position)
        return self._read_accesses(self._users[buffers])


def buffers_of(accesses: list[Access]) -> list[ir.Value]:
    return list(dict.fromkeys(access.buffer for access in accesses))


def reads(accesses: list[Access]) -> list[Access]:
    return [access for access in accesses if not access.is_write]


def writes(accesses: list[Access]) -> list[Access]:
    return [access for access in accesses if access.is_write]


def describe_element(buffer: ir.Value, indices: list[int]) -> str:
    return f"{value_name(buffer)}[{', '.join(map(str, indices)) or '()'}]"
