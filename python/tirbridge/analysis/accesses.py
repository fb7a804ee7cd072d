"""What a function reads and writes, where, and under which conditions.

Every op has an answer. One that is not known may read and write all that it can reach, and no more.
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.aliases import Aliases, buffers_among, is_root
from tirbridge.analysis.calls import at_call
from tirbridge.analysis.control import Range, entry_condition, may_repeat, ranges_of
from tirbridge.analysis.expr import (
    COMPUTED,
    FALSE,
    TRUE,
    Atom,
    Condition,
    Expr,
    all_equal,
    all_of,
    any_of,
    equal,
    less,
    lower_bound,
    perhaps,
)
from tirbridge.analysis.footprints import Footprint, Lane, any_use, footprints_of
from tirbridge.analysis.intervals import Bounds
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.sizes import outputs_of
from tirbridge.dialects import tir
from tirbridge.ir.locations import find_place
from tirbridge.ir.ops import OPS, Effect, Role, look_up, names_with
from tirbridge.ir.structure import (
    body_of,
    collect,
    declared_access,
    find_symbol,
    from_capsule,
    is_argument,
    is_buffer,
    is_mutable_global,
    is_parameter,
    name_of,
    ops_in,
    owner_of,
    role_of,
    value_name,
)

_PLAIN = ("memref.load", "memref.store")
LEAST_SIZES = "least_sizes"
"""On a stage: for each axis of its buffers, the least size, or -1 if that may be negative."""
_TOUCHING = (*names_with(Role.ACCESS, Role.CALL, Role.FOREIGN), "memref.reshape")
_POSITIONED = (*names_with(Role.LOOP, Role.BRANCH), "func.func", "vector.mask", "scf.reduce")
_HARMLESS = ("memref.dim", "memref.dealloc", "tir.match_shape")
# Past either, a call is taken to touch anything that it is given.
_MOST_IN_CALLEE, _DEEPEST_CALL = 64, 8


class UndecidedError(Exception):
    """The analysis cannot answer a question. The message says why."""


def block_of(op: ir.OpView) -> ir.Block:
    """The body that holds `op`."""
    return op.operation.block


def home_of(value: ir.Value | ir.Block) -> ir.Block:
    """The body in each run of which `value` is new."""
    if isinstance(value, ir.Block):
        return value
    if is_argument(value):
        return value.owner
    op = owner_of(value).operation
    if op.name == "memref.get_global" and is_mutable_global(value):
        while op.parent.name != "func.func":
            op = op.parent
        return body_of(op.parent)
    return op.block


@dataclass(frozen=True, eq=False)
class Site:
    """A body of the function: what lies around it, and when it runs.

    The body of a `while` counts as lying in the region of its test.
    """

    bodies: tuple[ir.Block, ...]
    loops: tuple[ir.OpView, ...] = ()
    """The ops around it that may run it more than once."""
    conditions: tuple[Condition, ...] = ()
    """One for each of `bodies`. The site of an access that has lanes or a mask has one more."""
    block: tir.BlockOp | None = None
    lanes: tuple[Lane, ...] = ()

    @property
    def body(self) -> ir.Block:
        return self.bodies[-1]

    @cached_property
    def bounds(self) -> Bounds:
        return Bounds(self.conditions)

    def lies_in(self, outer: Site) -> bool:
        depth = len(outer.bodies)
        if len(outer.conditions) > depth:
            return self is outer
        return len(self.bodies) >= depth and bool(self.bodies[depth - 1] == outer.body)

    def shared_loops(self, other: Site) -> list[ir.OpView]:
        return [mine for mine, theirs in zip(self.loops, other.loops) if mine == theirs]

    def is_fixed(self, atom: Atom) -> bool:
        """Whether `atom` keeps one value during one run of this body."""
        if atom.kind in COMPUTED or atom.kind in ("load", "size", "axis"):
            return all(self.is_fixed(each) for each in atom.atoms[:-1])
        return atom.source is not None and home_of(atom.source) in self.bodies


@dataclass(frozen=True, eq=False)
class Access:
    """What one op reads of one buffer, or else what it writes. An atomic update does both."""

    op: ir.OpView
    buffer: ir.Value
    """Never a view: `indices` are those of the parameter or the allocation."""
    is_write: bool
    analysis: Analysis
    footprint: Footprint | None = None

    @property
    def is_plain(self) -> bool:
        """Whether `op` is a `memref.load` or a `memref.store` on `buffer` itself."""
        return self.footprint is None

    @property
    def effect(self) -> Effect:
        if self.footprint is not None:
            return self.footprint.effect
        return Effect.WRITE if self.is_write else Effect.READ

    @property
    def index_values(self) -> list[ir.Value]:
        require_plain([self])
        return list(self.op.indices)

    @cached_property
    def _region(self) -> Footprint | None:
        if self.footprint is None or self.footprint.indices is not None:
            return self.footprint
        return self.footprint.everywhere(self.analysis.reader).only_if(perhaps())

    @cached_property
    def indices(self) -> tuple[Expr, ...]:
        if self._region is None:
            return tuple(map(self.analysis.reader.expr, self.op.indices))
        return self._region.indices or ()

    @cached_property
    def site(self) -> Site:
        site, region = self.analysis.site_of(self.op), self._region
        if region is None or (region.condition == TRUE and not region.lanes):
            return site
        return replace(site, conditions=(*site.conditions, region.condition), lanes=region.lanes)

    @property
    def position(self) -> int:
        """Within one op, the reads come first."""
        return self.analysis.position(self.op) + 2 * (self.is_write and not self.is_plain)


def require_plain(accesses: Iterable[Access]) -> None:
    """For a step that is about to rewrite these."""
    for access in (each for each in accesses if not each.is_plain):
        name = name_of(access.op)
        how = "a view or an alias" if name in _PLAIN else f"`{name}`"
        raise UndecidedError(
            f"`{name_buffer(access.buffer)}` is accessed through {how} "
            f"({find_place(access.op.location)}), and only plain loads and stores can be rewritten"
        )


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
        self._accesses: dict[tuple[ir.OpView, int], weakref.ref[Access]] = {}
        self._footprints: dict[ir.OpView, list[Footprint] | None] = {}
        self._aliases = Aliases(function, self.reader)
        self._summaries: dict[ir.OpView, list[Footprint] | None] = {}
        """What each callee touches. None if that is too much to say, or it is being worked out."""
        self._call_depth = 0
        self._ranges: dict[ir.OpView, list[Range]] = {}
        self._variables: dict[ir.OpView, Expr] = {}
        self._iterators: dict[ir.OpView, list[tuple[str, Expr]]] = {}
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
            self._sites[body] = self._read_site(body.owner.opview, body)
        return self._sites[body]

    def _read_site(self, op: ir.OpView, body: ir.Block) -> Site:
        name = name_of(op)
        if name == "func.func" and body == body_of(op):
            return Site((body,), conditions=(TRUE,))
        is_second = name in ("scf.while", "func.func") and body != body_of(op)
        outer = self.inside(op) if is_second else self.site_of(op)
        if isinstance(op, tir.InitOp):
            test = self.init_condition(op.operation.parent.opview)
            outer = self._open_for_init(op.operation.parent.opview, outer)
        elif name == "tir.for":
            test = self.ranges(op)[0].condition
        else:
            test = entry_condition(self.reader, op, body)
        is_loop = may_repeat(op) and not (is_second and name == "scf.while")
        return Site(
            (*outer.bodies, body),
            (*outer.loops, op) if is_loop else outer.loops,
            (*outer.conditions, test),
            op if isinstance(op, tir.BlockOp) else outer.block,
        )

    def _open_for_init(self, block: tir.BlockOp, site: Site) -> Site:
        """A reduction over nothing runs its init as if its loops had their first iteration."""
        if (is_empty := self.reduces_nothing(block)) == FALSE:
            return site
        loops = self.reducing_loops(block)
        ranges = [each for loop in loops for each in self.ranges(loop)]
        is_first = all_of([is_empty, *(equal(each.variable, each.start) for each in ranges)])
        # Any other loop keeps its bounds, even those that vary with the reduction's.
        kept = {body_of(loop) for loop in site.loops if loop not in loops}
        tests = (
            test if body in kept else self.waive(test, loops, is_first)
            for body, test in zip(site.bodies, site.conditions, strict=True)
        )
        return replace(site, conditions=tuple(tests))

    def when_empty(self, block: tir.BlockOp) -> Site:
        """The body of `block`, entered only for the init of a reduction over nothing."""
        site = self._open_for_init(block, self.inside(block))
        *rest, last = site.conditions
        return replace(site, conditions=(*rest, all_of([last, self.reduces_nothing(block)])))

    def reduces_nothing(self, block: tir.BlockOp) -> Condition:
        extents = (self.reader.expr(it.extent) for it in block.iterators if it.kind == "reduce")
        return any_of(less(each, 1) for each in extents if lower_bound(each) < 1)

    def waive(self, test: Condition, loops: Sequence[ir.OpView], excuse: Condition) -> Condition:
        """`test`, of which the parts that vary with `loops` need not hold where `excuse` does."""
        counters = set(self.variables(loops))

        def varies(atom: Atom) -> bool:
            if loops and atom.kind == "data":
                return not self.site_of(loops[0]).is_fixed(atom)
            return atom.expr in counters

        varying = [part for part in test.conjuncts if any(map(varies, part.atoms))]
        steady = (part for part in test.conjuncts if part not in varying)
        return all_of([*steady, any_of([excuse, all_of(varying)])])

    def reducing_loops(self, block: tir.BlockOp) -> list[ir.OpView]:
        """The loops around `block` that only its reduce iterators depend on."""
        reducing, spatial = (
            {atom for each in self.iterators(block, *kinds) for atom in each.atoms}
            for kinds in (["reduce"], ["spatial", "opaque"])
        )
        loops = (each for each in self.site_of(block).loops if isinstance(each, tir.ForOp))
        return [loop for loop in loops if self.variable(loop).atom in reducing - spatial]

    def common_site(self, *sites: Site) -> Site:
        """The innermost body that holds all of `sites`."""
        levels = zip(*(site.bodies for site in sites))
        *outer, body = [level[0] for level in levels if len(set(level)) == 1]
        below = (site.bodies[len(outer) + 1 :] for site in sites)
        is_around_while = outer and any(each and each[0].owner == body.owner for each in below)
        return self.site(outer[-1] if is_around_while else body)

    def ranges(self, loop: ir.OpView) -> list[Range]:
        """Those of one of the `loops` of a site."""
        if loop not in self._ranges:
            self._ranges[loop] = ranges_of(self.reader, loop)
        return self._ranges[loop]

    def variables(self, loops: Iterable[ir.OpView]) -> list[Expr]:
        """What tells the iterations of `loops` apart, in the order in which they run."""
        return [
            variable
            for loop in loops
            for variable in (
                [self.variable(loop)]
                if isinstance(loop, tir.ForOp)
                else [each.variable for each in self.ranges(loop)]
            )
        ]

    def variable(self, loop: ir.OpView) -> Expr:
        """That of a loop that counts."""
        if loop not in self._variables:
            self._variables[loop] = self.reader.expr(body_of(loop).arguments[0])
        return self._variables[loop]

    def iterators(self, block: tir.BlockOp, *kinds: str) -> list[Expr]:
        """The values of the iterators of `block`: all, or those of `kinds`."""
        if block not in self._iterators:
            values = map(self.reader.expr, block.body.arguments)
            self._iterators[block] = list(zip(block.kinds, values))
        return [value for kind, value in self._iterators[block] if not kinds or kind in kinds]

    def init_condition(self, block: tir.BlockOp) -> Condition:
        starts = [self.reader.expr(it.min) for it in block.iterators if it.kind == "reduce"]
        return all_equal(self.iterators(block, "reduce"), starts)

    @cached_property
    def facts(self) -> tuple[Condition, ...]:
        """What a step may assume of the sizes. A stage states its own."""
        read, buffers = self.reader, filter(is_buffer, body_of(self.function).arguments)
        sizes = [size for buffer in buffers for size in read.shape(buffer)]
        if not any(size.terms for size in sizes):
            return ()
        outputs = list(map(read.shape, outputs_of(self.function)))

        def is_positive(size: Expr) -> bool:
            return lower_bound(size) >= 1 or all(size in shape for shape in outputs)

        stated = self.function.attributes.get(LEAST_SIZES)
        pairs = zip(sizes, stated or (int(is_positive(size)) for size in sizes))
        known = (less(least - 1, size) for size, least in pairs if size.terms and least >= 0)
        return all_of(known).conjuncts

    @cached_property
    def _other_users(self) -> list[str]:
        """The names of the ops that take a buffer, other than to load or store one element."""
        names: list[str] = []
        function = self.function.operation
        while op := _native.find_other_user(function, (*_PLAIN, *_HARMLESS, *names)):
            names.append(name_of(from_capsule(op)))
        return names

    @cached_property
    def _leaks(self) -> bool:
        """Whether an op may reach a buffer that it is not given."""
        return any(name not in OPS for name in self._other_users) and bool(self._aliases.escaped)

    @cached_property
    def _touching(self) -> tuple[str, ...]:
        """The names of the ops that may touch memory."""
        names = self._other_users
        if self._leaks:
            names = list(dict.fromkeys(map(name_of, ops_in(self.function))))
        return (*_TOUCHING, *(name for name in names if look_up(name).role is Role.UNKNOWN))

    @cached_property
    def _positions(self) -> _native.Positions:
        return _native.Positions(self.function.operation, (*self._touching, *_POSITIONED))

    def position(self, op: ir.OpView, default: int | None = None) -> int:
        """A multiple of 4 that rises through the text, for an access or what holds one."""
        if (number := self._positions.get(op.operation)) is not None:
            return 4 * number
        if default is None:
            place = find_place(op.location)
            raise UndecidedError(f"the analysis does not know `{name_of(op)}` ({place})")
        return default

    def _own_footprints(self, op: ir.OpView) -> Iterator[Footprint]:
        role, read = role_of(op), self.reader
        if role is Role.ACCESS:
            yield from footprints_of(read, op)
        elif role is Role.FOREIGN:
            for at, mode in declared_access(op).items():
                yield from (
                    use for use in any_use(read, op.operands[at]) if "rw"[use.is_write] in mode
                )
        elif role is Role.VIEW:
            yield Footprint(op.operands[1], Effect.READ, False).everywhere(read)
        elif role is Role.CALL and not self._leaks and (summary := self._summarize(op)) is not None:
            yield from (at_call(read, op, footprint) for footprint in summary)
        else:
            reached = [*self._aliases.escaped, *self._aliases.globals.values()]
            for buffer in dict.fromkeys(buffers_among(op.operands) + reached):
                yield from any_use(read, buffer)

    def _summarize(self, call: ir.OpView) -> list[Footprint] | None:
        """What the callee touches of its parameters and of globals."""
        callee = find_symbol(call, "callee")
        if callee is None or not callee.regions[0].blocks or self._call_depth >= _DEEPEST_CALL:
            return None
        if callee not in self._summaries:
            self._summaries[callee] = None
            inner = Analysis(callee)
            inner._summaries, inner._call_depth = self._summaries, self._call_depth + 1
            seen = [
                access
                for access in inner.accesses
                if is_parameter(access.buffer) or is_mutable_global(access.buffer)
            ]
            if len(seen) > _MOST_IN_CALLEE:
                uses = dict.fromkeys((access.buffer, access.is_write) for access in seen)
                self._summaries[callee] = [any_use(inner.reader, b)[side] for b, side in uses]
            else:
                self._summaries[callee] = list(map(inner._over_whole_call, seen))
        return self._summaries[callee]

    def _over_whole_call(self, access: Access) -> Footprint:
        own = access.footprint or Footprint(
            access.buffer, access.effect, access.is_write, access.indices
        )
        site = self.site_of(access.op)
        loops = [(atom, None) for each in self.variables(site.loops) for atom in each.terms]
        return replace(own, lanes=(*loops, *own.lanes)).only_if(all_of(site.conditions))

    def _read_footprints(self, op: ir.OpView) -> list[Footprint] | None:
        """None for a plain access."""
        if name_of(op) in _PLAIN and is_root(op.memref):
            return None
        found = (each for own in self._own_footprints(op) for each in self._aliases.resolve(own))
        return sorted(found, key=lambda footprint: footprint.is_write)

    def _read_accesses(self, ops: list[ir.OpView]) -> list[Access]:
        found = []
        for op in ops:
            if op not in self._footprints:
                self._footprints[op] = self._read_footprints(op)
            footprints = self._footprints[op]
            for at, each in enumerate([None] if footprints is None else footprints):
                if (known := self._accesses.get((op, at))) is None or (access := known()) is None:
                    if each is None:
                        access = Access(op, op.memref, name_of(op) == "memref.store", self)
                    else:
                        access = Access(op, each.buffer, each.is_write, self, each)
                    self._accesses[op, at] = weakref.ref(access)
                found.append(access)
        return found

    @property
    def accesses(self) -> list[Access]:
        """Every access. Each list of accesses is in the order of the text."""
        return self.accesses_in(self.function)

    def accesses_in(self, op: ir.OpView, buffer: ir.Value | None = None) -> list[Access]:
        found = self._read_accesses(collect(op, *self._touching))
        return [access for access in found if buffer is None or access.buffer == buffer]

    def accesses_to(self, *buffers: ir.Value) -> list[Access]:
        if buffers not in self._users:
            uses = [use for buffer in buffers for use in buffer.uses]
            users = {use.owner for use in uses if name_of(use.owner) in _PLAIN}
            # Another use may give a buffer a second name, which only a search of all would find.
            if not (all(map(is_root, buffers)) and all(map(_is_direct, uses))):
                users = {access.op for access in self.accesses if access.buffer in buffers}
            self._users[buffers] = sorted(users, key=self.position)
        return [
            each for each in self._read_accesses(self._users[buffers]) if each.buffer in buffers
        ]


def _is_direct(use: ir.OpOperand) -> bool:
    name = name_of(use.owner)
    return use.operand_number == _PLAIN.index(name) if name in _PLAIN else name in _HARMLESS


def buffers_of(accesses: list[Access]) -> list[ir.Value]:
    return list(dict.fromkeys(access.buffer for access in accesses))


def reads(accesses: list[Access]) -> list[Access]:
    return [access for access in accesses if not access.is_write]


def writes(accesses: list[Access]) -> list[Access]:
    return [access for access in accesses if access.is_write]


def name_buffer(buffer: ir.Value) -> str:
    """Its name, or else the op that gives it."""
    return value_name(buffer) or name_of(owner_of(buffer))


def describe_element(buffer: ir.Value, indices: list[int]) -> str:
    return f"{name_buffer(buffer)}[{', '.join(map(str, indices)) or '()'}]"
