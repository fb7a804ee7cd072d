"""Steps that give the iterations of a nest new coordinates, whatever the shape of its domain."""

import re
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import islpy as isl
import numpy as np
from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.boxes import IN, OUT, PARAM
from tirbridge.analysis.expr import ZERO, Expr, all_of, within
from tirbridge.analysis.extremes import range_over
from tirbridge.analysis.isl_encoding import isl_context
from tirbridge.analysis.polyhedra import Scop, ScopStatement, pad_times
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.equality import only_reads
from tirbridge.ir.structure import collect, contains, name_of
from tirbridge.layout.algebra import variable
from tirbridge.layout.index_map import IndexMap, apply, as_index_map
from tirbridge.schedule import emit
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.loop_bounds import Order, Scan, check_order, keep_empty_inits
from tirbridge.schedule.loop_generation import generate_loops
from tirbridge.schedule.nests import contents, parent_of, path_to
from tirbridge.schedule.primitives.loops import make_perfect
from tirbridge.schedule.rewrite import guard, move_here, set_bounds, shift_variable, substitute
from tirbridge.schedule.scratch import hoist
from tirbridge.schedule.step import Step, label

_MOST_FACTOR, _MOST_TEXT, _MOST_NESTING = 1 << 30, 1 << 16, 64


def _require_serial(step: Step, loops: Sequence[tir.ForOp]) -> None:
    for loop in loops:
        if loop.kind != "serial" or loop.annotations:
            step.refuse(f"{label(loop)} is not a plain, serial loop", loop)


def _check_integer(step: Step, value: object, what: str, least: int = -_MOST_FACTOR) -> None:
    if type(value) is not int or not least <= value <= _MOST_FACTOR:
        step.refuse(f"{what} must be an integer from {least} to 2**30, but got {value!r:.80}")


def _open_nest(step: Step, loops: object, verb: str) -> list[tir.ForOp]:
    if not isinstance(loops, list) or not loops:
        step.refuse(f"loops must be a list of one loop or more, but got {loops!r:.80}")
    chain = list(map(step.loop, loops))
    step.action = f"{verb} {', '.join(map(label, chain))}"
    for outer, inner in pairwise(chain):
        if parent_of(inner) != outer:
            step.refuse(f"{label(inner)} is not directly inside {label(outer)}")
    _require_serial(step, chain)
    make_perfect(step, chain)
    keep_empty_inits(step, chain)
    return chain


def _rescan(
    step: Step,
    chain: list[tir.ForOp],
    order: Order,
    names: list[str],
    invert: Callable[[list[Expr]], list[Expr]],
) -> list[Loop]:
    """Replace `chain` by loops over new coordinates, from which `invert` gives the old ones."""
    check_order(step, chain, order)
    scan, point, made = Scan(step, chain, order(step.analysis)), list[Expr](), []
    here = ir.InsertionPoint(chain[0])
    for name in names:
        with here, chain[0].location:
            made.append(tir.ForOp(*emit.span(*scan.next_range(point)), name=name))
        point.append(emit.variable(made[-1].induction_variable))
        here = ir.InsertionPoint(made[-1].body)
    with here, chain[0].location:
        for loop, value in zip(chain, invert(point)):
            substitute(loop.induction_variable, emit.index(value))
        move_here(list(chain[-1].body.operations))
    guard(step, made[-1].body, scan.predicate(point))
    step.discard(chain[0])
    return list(map(step.loop_handle, made))


def tile(step: Step, loops: Sequence[Loop], sizes: Sequence[int]) -> list[Loop]:
    """Cut a perfect nest into tiles. Returns the loops over the tiles, and then those inside one.

        for i in range(n):                  for i_0 in range((n + 7) // 8):
            for j in range(i + 1):    =>        for j_0 in range(i_0 + 1):
                ...                                 for i_1 in range(8 * i_0, min(8 * i_0 + 8, n)):
                                                        for j_1 in range(8 * j_0, ...):

    The bounds may depend on each other, and tiles that have no iteration are not visited. As for
    `reorder`, no dependence may be reversed.
    """
    chain = _open_nest(step, loops, "tile")
    if not isinstance(sizes, list) or len(sizes) != len(chain):
        step.refuse(f"sizes must be a list with a size for each loop, but got {sizes!r:.80}")
    for size in sizes:
        _check_integer(step, size, "a size", 1)

    def order(analysis: Analysis) -> list[Expr]:
        counters = analysis.variables(chain)
        return [*(each // size for each, size in zip(counters, sizes)), *counters]

    names = [f"{loop.var_name.value}_{level}" for level in (0, 1) for loop in chain]
    return _rescan(step, chain, order, names, lambda point: point[len(chain) :])


def _invert(step: Step, layout: IndexMap, rank: int) -> Callable[[list[Expr]], list[Expr]]:
    inputs = [variable(at) for at in range(rank)]
    results = apply(layout, [each.expr for each in inputs])
    if len(results) != rank or any(atom not in inputs for each in results for atom in each.terms):
        step.refuse(f"the map must give {rank} sums of multiples of its indices")
    rows = [[each.terms.get(atom, 0) for atom in inputs] for each in results]
    for number in (*(n for row in rows for n in row), *(each.constant for each in results)):
        _check_integer(step, number, "each number of the map")
    inverse = np.rint(np.linalg.pinv(rows)).astype(int).astype(object)
    if not (inverse @ np.array(rows, object) == np.eye(rank)).all():
        step.refuse("the map is not unimodular: its determinant must be 1 or -1")

    def invert(point: list[Expr]) -> list[Expr]:
        moved = [new - result.constant for new, result in zip(point, results)]
        return [sum(map(Expr.__mul__, moved, map(int, row)), ZERO) for row in inverse]

    return invert


def transform_loops(
    step: Step, loops: Sequence[Loop], index_map: IndexMap | Callable[..., Any]
) -> list[Loop]:
    """Run a perfect nest in the order of a unimodular map of its loops. Returns the new loops.

        for i, j in T.grid(4, 4):     lambda i, j: (i + j, j)     for c0 in range(7):
            ... i, j ...                        =>                    for c1 in range(...):
                                                                          ... c0 - c1, c1 ...

    Such a map combines skews, reversals and interchanges. No dependence may be reversed.
    """
    chain = _open_nest(step, loops, "transform")
    layout = step.settled["index_map"] = as_index_map(index_map, len(chain))
    invert, names = _invert(step, layout, len(chain)), [f"c{at}" for at in range(len(chain))]
    return _rescan(step, chain, lambda a: [*apply(layout, a.variables(chain))], names, invert)


def _outer_and_inner(step: Step, outer: Loop, inner: Loop) -> list[ir.OpView]:
    """The ops from one down to the other."""
    top, loop = step.loop(outer), step.loop(inner)
    if top == loop or top not in (path := path_to(loop)):
        step.refuse(f"{label(loop)} is not inside {label(top)}")
    return path[path.index(top) :]


def skew(step: Step, loop: Loop, outer: Loop, factor: int = 1) -> None:
    """Add a multiple of an outer loop's variable to that of `loop`. The order stays as it was.

        for t in range(8):                  for t in range(8):
            for i in range(n):      =>          for i in range(t, n + t):
                ... i ...                           ... i - t ...

    Afterwards, `reorder` gives a wavefront, and `tile` gives tiles in time.
    """
    step.action = f"skew {label(step.loop(loop))}"
    top, *_, op = _outer_and_inner(step, outer, loop)
    _check_integer(step, factor, "the factor")
    if op.thread is not None:
        step.refuse(f"it is bound to {op.thread.value}")
    keep_empty_inits(step, [top, op])
    if str(op.induction_variable.type) != "index":
        step.refuse("its variable is narrower than an index")
    offset, (start, extent, _) = (
        step.analysis.variable(top) * factor,
        step.analysis.reader.bounds(op),
    )
    set_bounds(op, start + offset, extent)
    shift_variable(op, offset)


def rectangularize(step: Step, loop: Loop, outer: Loop) -> None:
    """Give `loop` bounds that hold in every iteration of `outer`, and test the old ones inside.

        for i in range(n):                  for i in range(n):
            for j in range(i + 1):    =>        for j in range(n):
                ...                                 if j <= i: ...

    `split`, `reorder` and `fuse` then apply as they do to any rectangle.
    """
    step.action = f"rectangularize {label(step.loop(loop))}"
    *around, op = _outer_and_inner(step, outer, loop)
    analysis = step.analysis
    start, extent, stride = analysis.reader.bounds(op)
    box = range_over(analysis, op, [each for each in around if isinstance(each, tir.ForOp)])
    if box is None or (stride.number != 1 and box[0] != start):
        step.refuse("its bounds do not move steadily with the loops around it", op)
    if op.thread is not None:
        step.refuse(f"it is bound to {op.thread.value}")
    keep_empty_inits(step, [op])
    counter, known = analysis.variable(op), analysis.site_of(op).conditions
    tests = [
        test
        for test in within(counter, start, extent).conjuncts
        if is_possible([*known, within(counter, *box), ~test], analysis.facts)
    ]
    set_bounds(op, *box)
    guard(step, op.body, all_of(tests))


def find_scop_blocks(step: Step, op: ir.OpView) -> list[tir.BlockOp]:
    """The statements in `op`, which must be blocks in serial loops and branches."""
    if isinstance(op, tir.BlockOp):
        return [op]
    if isinstance(op, tir.AllocOp) or only_reads(op):
        return []
    if isinstance(op, tir.ForOp):
        _require_serial(step, [op])
    elif name_of(op) != "scf.if" or op.results:
        step.refuse(f"it holds `{name_of(op)}` outside a block", op)
    inner = (each for region in op.regions for body in region for each in contents(body))
    return [block for each in inner for block in find_scop_blocks(step, each)]


def _read_times(step: Step, scop: Scop, text: object) -> dict[ScopStatement, isl.Map]:
    if not isinstance(text, str) or len(text) > _MOST_TEXT:
        step.refuse(f"the schedule must be text of at most {_MOST_TEXT} characters")
    depths = np.cumsum([1 if mark in "([" else -1 for mark in re.findall(r"[][()]", text)])
    if depths.max(initial=0) > _MOST_NESTING:
        step.refuse(f"the schedule nests brackets more than {_MOST_NESTING} deep")
    if re.search(r"(?<!\w)\d{11}", text):
        step.refuse("a number in the schedule has more than 10 digits")
    known = scop.space.context.get_var_names(PARAM)
    try:
        head = f"[{', '.join(known)}] -> " * text.lstrip().startswith("{")
        given = isl.UnionMap.read_from_str(isl_context(), head + text)
    except isl.Error:
        step.refuse(f"isl cannot read {text!r:.80} as an affine map; the sizes are {known}")
    if unknown := [name for name in given.get_space().get_var_names(PARAM) if name not in known]:
        step.refuse(f"`{unknown[0]}` is not one of its sizes or outer loops, which are {known}")
    maps: list[isl.Map] = []
    given.foreach_map(maps.append)
    statements = {(each.name, len(each.loops)): each for each in scop.statements}
    times = {}
    for each in maps:
        key = each.get_tuple_name(IN), each.dim(IN)
        if key not in statements or statements[key] in times or each.range_is_wrapping():
            listing = ", ".join(
                f"{s.name}[{', '.join(loop.var_name.value for loop in s.loops)}]"
                for s in scop.statements
            )
            step.refuse(
                f"`{key[0]}` with {key[1]} loops does not fit; give one time to each of {listing}"
            )
        times[statements[key]] = each.reset_tuple_id(OUT).intersect_domain(statements[key].domain)
    for each in scop.statements:
        if each not in times or not each.domain.is_subset(times[each].domain()):
            step.refuse(f"some instances of `{each.name}` have no time", each.block)
        if not times[each].is_single_valued():
            step.refuse(f"some instances of `{each.name}` have several times", each.block)
    return pad_times(times)


def reschedule(step: Step, loop: Loop, schedule: str) -> list[Block]:
    """Replace any affine nest by loops that run its blocks at new times. Returns the new blocks.

        for t in range(8):              "{ B[t, i] -> [t // 4, (i + 2t) // 32];
            for i in ...: B[i] = ...       A[t, i] -> [t // 4, (i + 2t + 1) // 32] }"
            for i in ...: A[i] = ...

    `schedule` is a map in isl's notation, from each block's loops within `loop` to a time. It may
    use sizes and outer loops by name, and have several pieces. Times compare in dictionary order,
    and instances with equal times keep their order. No dependence may be reversed.

    A block may need several copies, of which the first keeps its name and its handle.
    """
    root = step.loop(loop)
    step.action = f"reschedule {label(root)}"
    if not (blocks := find_scop_blocks(step, root)):
        step.refuse("it holds no block")
    outside = [
        op
        for op in collect(root, "tir.alloc", "tir.for")
        if not any(contains(b, op) for b in blocks)
    ]
    keep_empty_inits(step, [op for op in outside if isinstance(op, tir.ForOp)])
    hoist(step, [op.result for op in outside if isinstance(op, tir.AllocOp)], root)
    scop = Scop(step.analysis, root, blocks)
    times = _read_times(step, scop, schedule)
    if conflict := scop.find_reversal(times):
        step.refuse(f"the new order would swap two accesses: {conflict}")
    return list(map(step.block_handle, generate_loops(step, root, scop, times)))
