"""The rule for one block in loops of any bounds: vectors along the one that runs along memory."""

from dataclasses import replace
from itertools import takewhile

from tirbridge.analysis.accesses import reads, writes
from tirbridge.analysis.expr import Atom, Expr
from tirbridge.auto.borders import peel_borders
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.reductions import tile_reduction
from tirbridge.auto.loop_trees import is_independent, look_at_loop
from tirbridge.auto.protocol import DeclinedError, Outcome, Subject, attempt, rule
from tirbridge.layout.algebra import positions_in, variable
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Loop

MOST_WINDOW = 64
"""A sum of so many terms at most is straight-line code, for each vector of results."""
_STRIDED, _LEAST_TILED, _LEAST_PERIOD = 8, 1 << 14, 32
MOST_CHANNELS = 8
"""A last axis of so many elements at most, as of a pixel's colours, shares its vectors."""


def _wraps(use: Use, atom: Atom) -> bool:
    """Whether it is a periodic boundary: a whole subscript, modulo the extent of its axis."""
    if atom.kind != "mod" or len(atom.operands[0].terms) != 1 or not atom.operands[0].constant:
        return False
    sizes = (size for index, size in zip(use.indices, use.shape) if index == atom.expr)
    return any(size >= _LEAST_PERIOD and atom.operands[1].number in (size, None) for size in sizes)


def step_of(use: Use, axis: int) -> int | None:
    """`stride`, away from the edges at which clamps act."""

    def unclamp(expr: Expr) -> Expr:
        def pick(atom: Atom) -> Expr | None:
            moving = [
                each
                for each in atom.operands
                if atom.kind in ("min", "max") and variable(axis) in each.atoms
            ]
            moving += [atom.operands[0]] if _wraps(use, atom) else []
            return unclamp(moving[0]) if len(moving) == 1 else None

        return expr.replace(pick)

    return replace(use, address=unclamp(use.address)).stride(axis)


def cost_along(nest: Nest, axis: int) -> int:
    steps = (step_of(use, axis) for use in nest.outputs * 2 + nest.inputs)
    return sum(_STRIDED if each is None or abs(each) > 1 else abs(each) for each in steps)


def is_window(nest: Nest) -> bool:
    axes = [nest.axes[at] for at in nest.reduced]
    return all(axis.is_constant for axis in axes) and nest.count(nest.reduced) <= MOST_WINDOW


def has_borders(nest: Nest) -> bool:
    """Whether it is a stencil that clamps its subscripts, wraps them or guards them."""
    atoms = (atom for use in nest.inputs for atom in use.address.atoms)
    has_halo = nest.reduced or any(use.subscript is not None for use in nest.inputs)
    is_clamped = any(
        a.kind in ("min", "max") and positions_in(a.expr) and all(x.kind != "load" for x in a.atoms)
        for a in atoms
    )
    is_periodic = any(_wraps(use, atom) for use in nest.inputs for atom in use.address.terms)
    return is_clamped or is_periodic or bool(nest.is_conditional and has_halo)


def find_lane(nest: Nest) -> int | None:
    """The axis whose vectors are cheapest to load and store, and of equals the innermost."""
    axes = nest.spatial if is_window(nest) and nest.spatial else range(len(nest.axes))
    moving = [at for at in axes if nest.axes[at].size > 1 or not nest.axes[at].is_constant]

    def cost(axis: int) -> float:
        is_fixed = not any(axis in use.axes for use in nest.outputs + nest.inputs)
        return float("inf") if is_fixed else cost_along(nest, axis) + 3 * (axis in nest.reduced)

    return min(moving[::-1], key=cost, default=None)


def _find_pivot(machine: Machine, loop: Loop) -> str | None:
    """An outer loop whose variable is the one iteration that writes what all the others read."""
    with look_at_loop(machine.sch, loop) as (step, op):
        analysis = step.analysis
        counter, accesses = analysis.variable(op), analysis.accesses_in(op)
        outer = {analysis.variable(each): each for each in analysis.site_of(op).loops}
        for store, load in ((a, b) for a in writes(accesses) for b in reads(accesses)):
            for written, read in zip(store.indices, load.indices):
                is_pivot = store.buffer == load.buffer and written == counter and read in outer
                if is_pivot and analysis.reader.bounds(op)[0].number == 0:
                    return str(outer[read].var_name.value)
    return None


def _find_pixels(nest: Nest, lane: int) -> int | None:
    """The axis that goes on in every buffer where a short `lane` ends."""
    size, uses = nest.axes[lane].size, nest.outputs + nest.inputs
    if size > MOST_CHANNELS or not nest.axes[lane].is_constant:
        return None
    follows = (at for at in nest.spatial if at != lane and not nest.axes[at].follows)
    return next(
        (
            at
            for at in follows
            if all(step_of(u, at) == size * (step_of(u, lane) or 0) for u in uses)
        ),
        None,
    )


def vectorize_around(machine: Machine, loop: Loop, channels: Loop | None = None) -> str:
    """Peels what would keep `loop` from being plain vector code. Returns that, in words."""
    sch = machine.sch
    loop, peeled = peel_borders(machine, loop)
    if channels:
        loop = sch.fuse(loop, channels)
    if attempt(sch, sch.vectorize, loop):
        return peeled
    if (pivot := _find_pivot(machine, loop)) is None:
        sch.vectorize(loop)
    for part in sch.loop_partition(loop, [pivot, 1, None])[::2]:
        sch.vectorize(part)
    return f"{peeled}, on both sides of {pivot}"


def _tile_sums(machine: Machine, nest: Nest) -> Outcome:
    """The planner takes the innermost loops that form a rectangle."""
    first = max((at + 1 for axis in nest.axes for at in axis.follows), default=0)
    first = max(first, min(nest.reduced)) if nest.reads_its_output else first
    inner = replace(machine, outer=(*machine.outer, *nest.loops(range(first))))
    inner = replace(inner, is_threaded=machine.is_threaded or first > 0)
    if not (own := inner.read(nest.block)).reduced:
        raise DeclinedError("its sum is not in its innermost loops")
    outcome = tile_reduction.apply(inner, Subject(own))
    outer = list(takewhile(nest.spatial.__contains__, range(first)))
    machine.parallelize(nest, nest.loops(outer[:1]), [nest.axes[at].size for at in outer[:1]])
    return outcome


def _is_bound_by_loads(machine: Machine, nest: Nest, lane: int) -> bool:
    """Whether it is a plain stencil in the first cache, whose loads would straddle its lines."""
    uses = nest.outputs + nest.inputs
    size = sum({use.name: use.size * use.width for use in uses}.values())
    is_simple = not (nest.reduced or nest.symbols or has_borders(nest) or nest.reads_its_output)
    has_halo = any(use.subscript is not None for use in uses)
    is_along = all(use.stride(lane) == 1 for use in uses)
    return is_simple and has_halo and is_along and size <= machine.target.caches.l1


@rule("lines")
def schedule_lines(machine: Machine, subject: Subject) -> Outcome:
    sch, nest = machine.sch, subject.nest
    if (lane := find_lane(nest)) is None or not nest.is_plain:
        raise DeclinedError(nest.complication or "it computes a single element")
    is_rectangle = not (nest.is_slanted() or nest.reads_its_output)
    if lane in nest.reduced or (
        not is_window(nest) and is_rectangle and nest.count() >= _LEAST_TILED
    ):
        return _tile_sums(machine, nest)
    if cost_along(nest, lane) >= _STRIDED * len(nest.outputs * 2 + nest.inputs):
        raise DeclinedError("none of its loops runs along memory")
    if lane == len(nest.axes) - 1 and _is_bound_by_loads(machine, nest, lane):
        return Outcome("LLVM vectorizes it, and keeps each element's neighbours in registers")
    window = nest.reduced if is_window(nest) and not nest.is_slanted(nest.reduced) else []
    run = [at for at in (_find_pixels(nest, lane), lane) if at is not None]
    others = [at for at in range(len(nest.axes)) if at not in run + window]
    sch.reorder(*nest.loops([*others, *run, *window]))
    if nest.has_init and not window:
        first = next(at for at in others if at in nest.reduced)
        start = sch.decompose_reduction(nest.block, nest.axes[first].loop)
        attempt(sch, sch.vectorize, sch.get_loops(start)[-1])
    for loop in nest.loops(window):
        sch.unroll(loop)
    names = " and ".join(nest.axes[at].name for at in run)
    parts = [f"vectors along {names}{vectorize_around(machine, *nest.loops(run))}"]
    for at in others if not nest.is_nested else ():
        if (
            at in nest.spatial
            and nest.axes[at].size > 1
            and is_independent(sch, nest.axes[at].loop)
        ):
            inner = nest.count(
                [each for each in range(len(nest.axes)) if each not in others[: others.index(at)]]
            )
            rest = [each for each in others[others.index(at) :] if not nest.is_slanted()] or [at]
            is_worth = inner * 4 >= nest.count() or inner * max(nest.weight, 1) >= 1 << 17
            if is_worth and machine.parallelize(
                nest, nest.loops(rest), [nest.axes[n].size for n in rest]
            ):
                parts.append("outer loops parallel")
            break
    return Outcome(", ".join(parts))
