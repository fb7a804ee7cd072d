"""The one reader of blocks, for the rules and for the matching of instructions."""

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, home_of, name_buffer, writes
from tirbridge.analysis.control import may_repeat
from tirbridge.analysis.expr import ZERO, Atom, Expr, lift
from tirbridge.dialects import tir
from tirbridge.ir.constants import is_constant
from tirbridge.ir.dtypes import bytes_of
from tirbridge.ir.equality import significant_attributes
from tirbridge.ir.signature import strided_layout
from tirbridge.ir.structure import (
    ancestors,
    collect,
    contains,
    dtype_of,
    is_argument,
    is_dense,
    is_parameter,
    name_of,
    ops_in,
    owner_of,
    scope_of,
    value_name,
)
from tirbridge.layout.algebra import Simplifier, division, variable
from tirbridge.schedule.computation import Axis, Computation, Formula, IterVar, Nest, NestLoop, Use
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.inits import between
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.schedule.nests import loops_around, own_nest
from tirbridge.schedule.schedule import Schedule, look_at
from tirbridge.script.program import PrimFunc

TYPICAL_EXTENT = 512
"""What a symbolic size counts as, if nothing else is known."""
_SPARSE_ROW, _MOST_OPS = 32, 64
_CHEAP_MATH = ("math.absf", "math.absi", "math.fma", "math.floor", "math.ceil", "math.copysign")
_DIVISIONS = ("arith.divf", "arith.remf", "tir.floordiv", "tir.floormod")


def _weigh(op: ir.OpView) -> int:
    name = name_of(op)
    if not op.results or name == "arith.constant" or str(op.results[0].type) == "index":
        return 0
    if name.startswith("math.") and name not in _CHEAP_MATH:
        return 16
    return 8 if name in _DIVISIONS else 1


def _is_in_init(access: Access) -> bool:
    return "tir.init" in map(name_of, ancestors(access.op))


def expected_value(expr: Expr, sizes: Mapping[str, int]) -> int:
    """What an extent comes to with these symbolic sizes, and with typical ones for the rest."""

    def settle(atom: Atom) -> Expr | None:
        is_computed = atom.operands and atom.kind != "load"
        return None if is_computed else lift(sizes.get(atom.name, TYPICAL_EXTENT))

    known = expr.replace(settle).number
    return TYPICAL_EXTENT if known is None else max(known, 1)


class _BodyReader:
    """Reads accesses in terms of `axes`. `values` gives each of their loop variables."""

    def __init__(
        self,
        analysis: Analysis,
        axes: Sequence[Axis],
        values: Mapping[Atom, Expr],
        sizes: Mapping[str, int],
    ) -> None:
        self._analysis, self._axes, self._values, self._sizes = analysis, axes, values, sizes
        self._simplify = Simplifier(tuple(a.size if a.is_constant else math.inf for a in axes))

    def _settle(self, atom: Atom) -> Expr | None:
        if atom.kind in ("size", "scalar"):
            return lift(self._sizes.get(atom.name, TYPICAL_EXTENT))
        return self._values.get(atom, ZERO) if atom.kind == "loop" else None

    def _simplified(self, expr: Expr) -> Expr:
        is_affine = all(atom.kind == "index" or division(atom) for atom in expr.atoms)
        return self._simplify(expr) if is_affine and any(a.operands for a in expr.terms) else expr

    def _use(self, access: Access, alike: list[tuple[Expr, ...]]) -> Use:
        buffer = access.buffer
        extents = self._analysis.reader.shape(buffer)
        shape = tuple(expected_value(each, self._sizes) for each in extents)
        strides = [math.prod(shape[at + 1 :]) for at in range(len(shape))]
        if layout := strided_layout(buffer):
            strides = [TYPICAL_EXTENT if stride < 0 else stride for stride in layout.strides]
        written = [index.replace(self._settle) for index in access.indices]
        indices = tuple(map(self._simplified, written))
        return Use(
            name_buffer(buffer),
            dtype_of(buffer),
            shape,
            indices,
            self._simplified(sum(map(Expr.__mul__, indices, strides), ZERO)),
            is_parameter(buffer),
            is_constant(buffer),
            scope_of(buffer),
            is_dense(buffer),
            frozenset(at for at, each in enumerate(extents) if each.terms),
            alike.index(access.indices) if alike[1:] else None,
            any(len(new.atoms) < len(old.atoms) for old, new in zip(written, indices)),
        )

    def _formula(
        self,
        value: ir.Value,
        found: Mapping[ir.OpView, Use],
        operands: list[Use],
        seen: Iterator[int],
    ) -> Formula | int:
        """The loads that it meets are added to `operands`. `seen` counts the ops."""
        if next(seen) >= _MOST_OPS:
            raise MismatchError(f"its formula has more than {_MOST_OPS} ops")
        dtype, width = str(value.type), bytes_of(value.type)
        op = None if is_argument(value) else owner_of(value)
        if op in found:
            if found[op] not in operands:
                operands.append(found[op])
            return operands.index(found[op])
        if dtype == "index":
            index = self._analysis.reader.expr(value)
            if all(atom.kind not in ("load", "data") for atom in index.atoms):
                return Formula("index", dtype, index.replace(self._settle), width, 0, ())
        if op is None:
            return Formula(str(value_name(value)), dtype, None, width, 0, ())
        if op.regions:
            raise MismatchError("an operand is under a condition; give it a block of its own")
        parts = tuple(self._formula(each, found, operands, seen) for each in op.operands)
        details = {key: str(each) for key, each in significant_attributes(op).items()}
        return Formula(name_of(op), dtype, details, width, _weigh(op), parts)

    def read(self, accesses: list[Access], obstacle: str | None) -> Computation:
        subscripts: dict[ir.Value, dict[tuple[Expr, ...], None]] = {}
        for access in accesses:
            subscripts.setdefault(access.buffer, {})[access.indices] = None
        distinct = {(a.buffer, a.indices): a for a in accesses}
        known = {key: self._use(a, list(subscripts[a.buffer])) for key, a in distinct.items()}
        uses = [(a, known[a.buffer, a.indices]) for a in accesses]
        own = [(access, use) for access, use in uses if not _is_in_init(access)]
        stores = [access for access, _ in own if access.is_write]
        outputs = dict.fromkeys(use for access, use in own if access.is_write)
        inputs = dict.fromkeys(use for _, use in own if use not in outputs)
        formula: Formula | int = 0
        operands: list[Use] = []
        try:
            if obstacle:
                raise MismatchError(obstacle)
            if not all(access.is_plain for access in accesses):
                raise MismatchError("it holds more than plain loads and stores")
            if len(stores) != 1:
                raise MismatchError(f"it has {len(stores)} stores, and only one can be matched")
            for use in known.values():
                if any(atom.kind == "data" for index in use.indices for atom in index.atoms):
                    raise MismatchError(f"an index of `{use.name}` depends on data that may change")
            store, found = stores[0].op, {access.op: use for access, use in uses}
            met = [found[store]]
            formula, operands = self._formula(store.operands[0], found, met, itertools.count()), met
        except MismatchError as reason:
            obstacle = str(reason)
        return Computation(
            tuple(self._axes),
            tuple(outputs),
            tuple(inputs),
            formula,
            tuple(operands),
            tuple(use for use in known.values() if use not in operands),
            obstacle,
            len(writes(accesses)) > len(stores),
        )


def _depth(accesses: list[Access]) -> int:
    depths: dict[Atom, int] = {}
    for atom in (atom for access in accesses for index in access.indices for atom in index.atoms):
        depths[atom] = max((depths[each] + 1 for each in atom.atoms[:-1]), default=0)
    return max(depths.values(), default=0)


def _read_iterators(
    analysis: Analysis, op: tir.BlockOp, handles: Mapping[ir.OpView, Loop], own: list[ir.OpView]
) -> tuple[IterVar, ...]:
    found = []
    for iterator, binding in zip(op.iterators, analysis.iterators(op)):
        nested = {inner for term in binding.terms for inner in term.atoms[:-1]}
        alone = {atom for atom, factor in binding.terms.items() if factor == 1} - nested
        movers = [loop for loop in handles if alone.intersection(analysis.variable(loop).terms)]
        if not movers:
            found.append(IterVar(iterator.name, iterator.kind, None, None, None, not binding.terms))
            continue
        start, extent, stride = analysis.reader.bounds(loop := movers[-1])
        is_whole = binding == analysis.variable(loop) and (start, stride.number) == (ZERO, 1)
        axis = own.index(loop) if is_whole and loop in own else None
        count = extent.ceildiv(stride).number
        found.append(IterVar(iterator.name, iterator.kind, axis, handles[loop], count, False))
    return tuple(found)


def _find_complication(
    op: tir.BlockOp, accesses: list[Access], around: list[tir.ForOp], holds_loops: bool
) -> str | None:
    if kinds := [loop.kind for loop in around if loop.kind != "serial"]:
        return f"it is already scheduled, with a {kinds[0].replace('_', ' ')} loop"
    if holds_loops:
        return "it holds loops or blocks of its own"
    for access in (access for access in accesses if not access.is_plain):
        return f"its `{name_of(access.op)}` is not a plain load or store of a buffer"
    return None if any(not _is_in_init(a) for a in writes(accesses)) else "it writes nothing"


def _in_the_middle(
    analysis: Analysis, loops: list[tir.ForOp], sizes: Mapping[str, int]
) -> list[int]:
    """The number of iterations of each of these nested loops, halfway through those around it."""
    values: dict[Atom | None, Expr] = {}
    counts = []
    for loop in loops:
        start, extent, stride = (each.replace(values.get) for each in analysis.reader.bounds(loop))
        # The rows of a sparse matrix end where data says.
        is_known = all(atom.kind not in ("load", "data") for atom in extent.atoms)
        counts.append(expected_value(extent.ceildiv(stride), sizes) if is_known else _SPARSE_ROW)
        values[analysis.variable(loop).atom] = start + stride * ((counts[-1] - 1) // 2)
    return counts


def _find_followed(analysis: Analysis, loop: tir.ForOp, others: list[tir.ForOp]) -> frozenset[int]:
    terms = (term for bound in analysis.reader.bounds(loop) for term in bound.terms)
    atoms = {atom for term in terms if term.kind != "load" for atom in term.atoms}
    return frozenset(at for at, each in enumerate(others) if analysis.variable(each).atom in atoms)


def read_nest(
    sch: Schedule,
    block: Block | str,
    sizes: Mapping[str, int] = {},
    outer: Collection[Loop] = (),
    takes_shared: bool = False,
) -> Nest:
    """`sizes` are the values to expect for symbolic sizes, by name.

    The loops `outer` are not among its axes, and do not count as loops that it shares. With
    `takes_shared`, the other loops around it are axes even if they hold other statements.
    """
    if isinstance(block, str):
        block = sch.get_block(block)
    loops = sch.get_loops(block)
    with look_at(sch, block) as (step, op):
        analysis, around = step.analysis, loops_around(op)
        handles = dict(zip(around, loops))
        own = [loop for loop in between(own_nest(op), op) if isinstance(loop, tir.ForOp)]
        own = around if takes_shared else own
        # Each iteration of such a loop has a result of its own, and no step can stage them all.
        results = [] if takes_shared else writes(analysis.accesses_in(op))
        homes = [home_of(each.buffer) for each in results]
        taken = (
            at + 1
            for at, x in enumerate(own)
            if x.kind != "serial" or handles[x] in outer or x.body in homes
        )
        own = own[max(taken, default=0) :]
        counts = dict(zip(around, _in_the_middle(analysis, around, sizes)))
        reducing = {atom for each in analysis.iterators(op, "reduce") for atom in each.atoms}
        iterators = _read_iterators(analysis, op, handles, own)
        moved = {each.loop: each.name for each in iterators}
        axes, values = [], {}
        for at, loop in enumerate(own):
            _, extent, stride = analysis.reader.bounds(loop)
            (counter,) = analysis.variable(loop).terms
            count = extent.ceildiv(stride)
            name, size = value_name(loop.induction_variable) or f"i{at}", counts[loop]
            symbols = frozenset(a.name for a in count.atoms if a.kind in ("size", "scalar"))
            is_reduce = counter in reducing
            # Steps call the loops that they make ax0, ax1 and so on.
            name = moved.get(handles[loop], name) if name.startswith("ax") else name
            known = name, size, not count.terms, is_reduce, handles[loop], symbols
            axes.append(NestLoop(*known, _find_followed(analysis, loop, own)))
            values[counter] = variable(at).expr * (stride.number or 1)
        accesses, ops = analysis.accesses_in(op), list(ops_in(op))
        accesses = [
            a for a in accesses if a.buffer.type.rank or not contains(op, owner_of(a.buffer))
        ]
        inner = [each for each in ops if each.regions and each != op]
        holds_loops = any(isinstance(each, tir.BlockOp) or may_repeat(each) for each in inner)
        obstacle = "it holds loops or blocks of its own" if holds_loops else None
        found = _BodyReader(analysis, axes, values, sizes).read(accesses, obstacle)
        return Nest(
            tuple(axes),
            found.outputs,
            found.inputs,
            found.formula,
            found.operands,
            found.others,
            found.obstacle,
            bool(op.init),
            block,
            op.block_name.value,
            iterators,
            any(name_of(each) == "scf.if" for each in inner),
            sum(map(_weigh, ops)),
            _depth(accesses),
            _find_complication(op, accesses, around, holds_loops),
            any(loop not in own and handles[loop] not in outer for loop in around),
        )


def read_description(desc: PrimFunc, keeps_unit_loops: bool = False) -> Computation:
    """A loop of one iteration asks nothing of a block, so by default it is no axis."""
    function = desc.operation
    with function.context:
        analysis = Analysis(function)
        stores = [each for each in writes(analysis.accesses) if not _is_in_init(each)]
        if not stores:
            raise MismatchError("the description stores nothing")
        site = max((store.site for store in stores), key=lambda site: len(site.loops))
        stored = {atom for store in stores for index in store.indices for atom in index.atoms}
        declared = {
            binding: iterator.kind
            for block in collect(function, "tir.block")
            for iterator, binding in zip(block.iterators, analysis.iterators(block))
            if iterator.kind != "opaque"
        }
        axes: list[Axis] = []
        values = {}
        for loop in site.loops:
            start, extent, stride = analysis.reader.bounds(loop)
            (atom,), count = analysis.variable(loop).terms, extent.ceildiv(stride)
            name = str(value_name(loop.regions[0].blocks[0].arguments[0]))
            if count.terms or count.constant < 1:
                raise MismatchError(f"loop `{name}` of the description has the extent {count}")
            kind = declared.get(analysis.variable(loop), "spatial" if atom in stored else "reduce")
            values[atom] = start
            if count.constant > 1 or keeps_unit_loops:
                values[atom] += variable(len(axes)).expr * stride
                axes.append(Axis(name, count.constant, True, kind == "reduce"))
        return _BodyReader(analysis, axes, values, {}).read(analysis.accesses, None)
