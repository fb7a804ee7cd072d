"""Counts the arithmetic and the memory traffic of some statements, at given sizes."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects.arith import AtomicRMWKind

from tirbridge.analysis.accesses import Access, Analysis, Site
from tirbridge.analysis.control import Range
from tirbridge.analysis.expr import Atom, Condition, Expr
from tirbridge.ir.dtypes import bits_of
from tirbridge.ir.structure import collect, contains, is_parameter, name_of, ops_in, scope_of

Values = Mapping[Atom, Any]

# More iterations than this, of loops that depend on each other, are sampled.
_MOST_POINTS = 1 << 18
_ARITHMETIC = (
    "arith.add",
    "arith.sub",
    "arith.mul",
    "arith.div",
    "arith.max",
    "arith.min",
    "math.",
)
_OPERATORS: dict[str, Callable[..., Any]] = {
    "div": operator.floordiv,
    "mod": operator.mod,
    "mul": operator.mul,
    "min": np.minimum,
    "max": np.maximum,
    "select": np.where,
}


class Work(NamedTuple):
    flops: float
    bytes: float
    is_double: bool
    """Whether most of its arithmetic is on 64 bits."""


def _evaluate(formula: Expr | Condition, values: Values) -> Any:
    """Raises KeyError for one that depends on data."""
    if isinstance(formula, Expr):
        terms = (_evaluate_atom(atom, values) * by for atom, by in formula.terms.items())
        return sum(terms, np.int64(formula.constant))
    if formula.kind in ("ge", "eq"):
        return getattr(operator, formula.kind)(_evaluate(formula.expr, values), 0)
    join = np.logical_or if formula.kind == "any" else np.logical_and
    return reduce(join, (_evaluate(part, values) for part in formula.parts), formula.kind != "any")


def _evaluate_atom(atom: Atom, values: Values) -> Any:
    if atom in values:
        return values[atom]
    with np.errstate(divide="ignore"):
        return _OPERATORS[atom.kind](*(_evaluate(each, values) for each in atom.operands))


def _is_known(formula: Expr | Condition, leaves: set[Atom]) -> bool:
    return all(atom in leaves or atom.kind in _OPERATORS for atom in formula.atoms)


def _list_points(ranges: Sequence[Range], sizes: Values) -> tuple[Values, int, float]:
    """The counters' values at some iterations, how many those are, and what each stands for."""
    points: dict[Atom, Any] = {}
    weight, count = 1.0, 1
    for variable, start, extent, step in ranges:
        if extent is None or variable.atom is None:
            raise KeyError(variable)
        known = {**sizes, **points}
        first, span, stride = (
            np.broadcast_to(_evaluate(x, known), count) for x in (start, extent, step)
        )
        trips = np.maximum(-(-span // stride), 0)
        if not (total := int((ends := np.cumsum(trips))[-1])):
            return {}, 0, 0
        count = min(total, _MOST_POINTS)
        # One from each of so many equal stretches.
        offsets = np.random.default_rng(0).random(count) if count < total else 0.5
        chosen = ((np.arange(count) + offsets) * (total / count)).astype(np.int64)
        parents = np.searchsorted(ends, chosen, "right")
        points = {atom: each[parents] for atom, each in points.items()}
        points[variable.atom] = (
            first[parents] + (chosen - (ends - trips)[parents]) * stride[parents]
        )
        weight *= total / count
    return points, count, weight


def _count_points(ranges: Sequence[Range], tests: Sequence[Condition], sizes: Values) -> float:
    points, count, weight = _list_points(ranges, sizes)
    passed = np.ones(count, bool)
    for test in tests if count else ():
        passed &= _evaluate(test, {**sizes, **points})
    return weight * int(passed.sum())


def _count_runs(analysis: Analysis, site: Site, sizes: Values) -> float:
    """Loops that no bound or test ties together are counted apart. A test of data passes."""
    ranges = [each for loop in site.loops for each in analysis.ranges(loop)]
    counters = {atom for each in ranges for atom in each.variable.atoms}
    parts = (part for test in site.conditions for part in test.conjuncts)
    tests = [part for part in parts if _is_known(part, {*counters, *sizes})]
    groups = [{atom} for atom in counters]
    for used in ({*test.atoms} & counters for test in (*tests, *(r.condition for r in ranges))):
        tied = [group for group in groups if group & used]
        groups = [group for group in groups if group not in tied] + [set().union(*tied)] * bool(
            tied
        )
    total = _count_points([], [test for test in tests if counters.isdisjoint(test.atoms)], sizes)
    for group in groups:
        own = [each for each in ranges if each.variable.atom in group]
        total *= _count_points(own, [test for test in tests if group & {*test.atoms}], sizes)
    return total


def _count_subscripts(accesses: list[Access], axis: int, size: int, sizes: Values) -> int:
    """How many values they take, or `size` if that is not known."""
    seen = []
    for access in accesses:
        index, own = access.indices[axis], list[Range]()
        needed = {*index.atoms}
        for each in reversed(
            [r for loop in access.site.loops for r in access.analysis.ranges(loop)]
        ):
            if each.variable.atom in needed:
                own.insert(0, each)
                needed.update(each.condition.atoms)
        if not _is_known(index, {*sizes, *(atom for each in own for atom in each.variable.atoms)}):
            return size
        points, count, weight = _list_points(own, sizes)
        if weight > 1:
            return size
        seen.append(np.ravel(_evaluate(index, {**sizes, **points}) if count else []))
    return min(size, len(np.unique(np.concatenate(seen))))


def _split_type(kind: ir.Type) -> tuple[ir.Type, int]:
    is_vector = isinstance(kind, ir.VectorType)
    return (kind.element_type, math.prod(kind.shape)) if is_vector else (kind, 1)


def _list_arithmetic(root: ir.OpView) -> Iterator[tuple[ir.OpView, int, int]]:
    """Each op on data, with its number of operations and their width."""
    for op in ops_in(root):
        is_update = name_of(op) == "memref.atomic_rmw" and op.kind.value != AtomicRMWKind.assign
        if is_update or name_of(op).startswith(_ARITHMETIC):
            element, lanes = _split_type(op.results[0].type)
            if not isinstance(element, ir.IndexType):
                yield op, lanes * (1 + (name_of(op) == "math.fma")), bits_of(element)


def list_sizes(analysis: Analysis, ops: list[ir.OpView]) -> list[Atom]:
    accesses = [access for op in ops for access in analysis.accesses_in(op)]
    formulas: list[Expr | Condition] = [test for a in accesses for test in a.site.conditions]
    formulas += [size for access in accesses for size in analysis.reader.shape(access.buffer)]
    atoms = (atom for each in formulas for atom in each.atoms)
    return list(dict.fromkeys(atom for atom in atoms if atom.kind in ("size", "scalar")))


def count_work(analysis: Analysis, ops: list[ir.OpView], sizes: Values, runs: int) -> Work | None:
    """None if data or an exit ends a loop. Each of `runs` moves each element once at most."""
    counts: dict[ir.Block, float] = {}

    def count(op: ir.OpView) -> float:
        if (site := analysis.site_of(op)).body not in counts:
            counts[site.body] = _count_runs(analysis, site, sizes)
        return counts[site.body]

    def is_outside(buffer: ir.Value) -> bool:
        users = analysis.accesses_to(buffer)
        is_shared = any(not any(contains(op, each.op) for op in ops) for each in users)
        is_constant = not any(each.is_write for each in users)
        return is_parameter(buffer) or (scope_of(buffer) == "global" and (is_shared or is_constant))

    def count_elements(access: Access) -> int:
        lanes = (1 if size is None else _evaluate(size, sizes) for _, size in access.site.lanes)
        return int(count(access.op) * math.prod(lanes))

    if any(collect(op, "tir.break", "tir.return") for op in ops):
        return None
    flops, touched = dict.fromkeys([False, True], 0.0), dict[tuple[ir.Value, bool], list[Access]]()
    try:
        for each, number, bits in (found for op in ops for found in _list_arithmetic(op)):
            flops[bits == 64] += number * count(each)
        for access in (access for op in ops for access in analysis.accesses_in(op)):
            touched.setdefault((access.buffer, access.is_write), []).append(access)
        moved = 0.0
        for (buffer, _), own in (pair for pair in touched.items() if is_outside(pair[0][0])):
            shape = [int(_evaluate(each, sizes)) for each in analysis.reader.shape(buffer)]
            size = math.prod(_count_subscripts(own, *axis, sizes) for axis in enumerate(shape))
            times = sum(map(count_elements, own))
            moved += min(times, runs * size) * bits_of(buffer.type.element_type) / 8
    except KeyError:
        return None
    return Work(sum(flops.values()), moved, flops[True] > flops[False])
