"""The rules for a reduction on a CPU: a matmul, a convolution, a pool, a row sum."""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice, takewhile

from tirbridge.auto.axes import contiguous_run
from tirbridge.auto.cpu.copies import finish_copy
from tirbridge.auto.cpu.elementwise import schedule_elementwise
from tirbridge.auto.cpu.emit import Emitted, emit
from tirbridge.auto.cpu.instructions import (
    intrinsic_instructions,
    match_groups,
    vector_instructions,
    waste,
)
from tirbridge.auto.cpu.machine import LEAST_PARALLEL_WORK, UNBOUNDED, Machine
from tirbridge.auto.cpu.plan import CpuPlan, Instruction
from tirbridge.auto.cpu.planner import Planner
from tirbridge.auto.cpu.signed_bytes import shift_factor
from tirbridge.auto.groups import find_epilogue
from tirbridge.auto.normalize import fuse_groups, has_own_loops, separate_groups
from tirbridge.auto.protocol import (
    DeclinedError,
    Outcome,
    Subject,
    apply_first,
    attempt,
    first_accepted,
    rule,
)
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.intrinsic_matching import MismatchError
from tirbridge.tensorize.instruction import IntrinsicInfo
from tirbridge.tensorize.matching import choose_instruction

_MOST_TRIED = 4
_SHORT, _DEEP = 128, 16384
# The terms in each part of a sum of symbolic length.
_PART = 1 << 15
# A strided input is gathered into a dense copy if each element is then used this often.
_LEAST_REUSE = 16
# With more padding than this, a dot product takes whole groups of axes instead of one of each.
_MOST_WASTE = 1.2


def find_intrinsic(machine: Machine, nest: Nest) -> IntrinsicInfo | None:
    """The library's instruction for a sum of narrow products, if the target has one."""
    if nest.inputs[1:] and all(use.width < nest.outputs[0].width for use in nest.inputs):
        with suppress(MismatchError):
            return choose_instruction(nest, None, machine.target)
    return None


def plan_for(machine: Machine, nest: Nest, like: CpuPlan | None = None) -> Planner:
    """The planner over every instruction that suits the block."""
    instructions: list[Instruction] = []
    if intrinsic := find_intrinsic(machine, nest):
        with suppress(MismatchError):
            instructions += intrinsic_instructions(intrinsic, nest)
    instructions += vector_instructions(nest, machine.lanes(nest))
    return Planner(machine, nest, instructions, like)


def _join_axes(machine: Machine, nest: Nest) -> Nest:
    """Make one axis of those that every buffer lays out as one, as a 1x1 filter's pixels are."""
    runs: list[list[int]] = []
    for kind in (nest.reduced, nest.spatial):
        left = [at for at in kind if nest.axes[at].size > 1 or not nest.axes[at].is_constant]
        while left:
            runs.insert(0, contiguous_run(nest, left[-1], left))
            left = left[: -len(runs[0])]
    if not any(run[1:] for run in runs):
        return nest
    if nest.is_nested or not has_own_loops(nest):
        for run in (run for run in runs if run[1:] and run[0] in nest.reduced):
            attempt(machine.sch, machine.sch.fuse, *nest.loops(run))
        return machine.read(nest.block)
    return next(iter(attempt(machine.sch, fuse_groups, machine, nest, runs)), nest)


def _is_strided(nest: Nest, use: Use) -> bool:
    """Whether it skips elements, or takes windows that do not overlap, and is used often."""
    is_direct = all(
        use.dimension_of(axis) is not None for axis in use.axes if nest.axes[axis].size > 1
    )
    is_linear = all(use.stride(axis) is not None for axis in use.axes)
    return (
        is_linear
        and not is_direct
        and not use.is_constant
        and use.subscript is None
        and nest.count(use.axes) <= use.size
        and any(
            abs(use.stride(at) or 0) > 1 and at in use.axes_in(slice(-1, None))
            for at in nest.spatial
        )
        and nest.count() >= _LEAST_REUSE * nest.count(use.axes)
    )


def _compact(machine: Machine, nest: Nest, use: Use) -> Nest:
    """Gather a strided input into scratch, which keeps the order of its short steps."""
    sch = machine.sch
    copy = sch.reindex(nest.block, use.name)
    axes = [each.axis for each in nest.iterators if each.axis in use.axes and each.axis is not None]
    is_deep = any(use.stride(at) == 1 and nest.axes[at].size > 1 for at in nest.reduced)
    order = sorted(range(len(axes)), key=lambda at: nest.axes[axes[at]].is_reduce == is_deep)
    if order != sorted(order):
        sch.transform_layout(copy, ("write", 0), lambda *i: [i[at] for at in order])
    finish_copy(machine, copy)
    return _join_axes(machine, machine.read(nest.block))


def regroup_for(machine: Machine, nest: Nest, intrinsic: IntrinsicInfo) -> Nest:
    """Fuse each group of axes for a matrix instruction, and for a dot product that would idle."""
    groups = next(iter(match_groups(intrinsic, nest).values()))
    desc = intrinsic.desc
    roles = [desc.role(at) for at in range(len(desc.axes))]
    if len({*roles}) < len(roles) or not has_own_loops(nest) or not any(g[1:] for g in groups):
        return nest
    if len(desc.spatial) < 2:
        best = min(intrinsic_instructions(intrinsic, nest), key=partial(waste, nest))
        groups = [
            group if waste(nest, Instruction((taken,))) > _MOST_WASTE else [taken[0]]
            for group, taken in zip(match_groups(intrinsic, nest)[best.operands], best.extents)
        ]
    return fuse_groups(machine, nest, groups) if any(g[1:] for g in groups) else nest


def _rewrites(machine: Machine, nest: Nest) -> Iterator[Callable[[], Nest]]:
    """Other ways to write the block, which may have better plans."""
    if nest.is_nested or not has_own_loops(nest):
        return
    for use in (use for use in nest.inputs if _is_strided(nest, use)):
        yield partial(_compact, machine, nest, use)
        return
    if intrinsic := find_intrinsic(machine, nest):
        yield partial(regroup_for, machine, nest, intrinsic)


def _cycles(planner: Planner) -> float:
    return planner.best[0] if planner.best else math.inf


def _prepare(machine: Machine, nest: Nest) -> Planner:
    """Rewrite the block for as long as the cost model gains by it."""
    sch = machine.sch
    nest = next(iter(attempt(sch, separate_groups, machine, nest)), nest)
    planner = plan_for(machine, _join_axes(machine, nest))

    def improve(rewrite: Callable[[], Nest]) -> Planner:
        if (changed := rewrite()) is planner.nest:
            return planner
        other = plan_for(machine, changed)
        is_better = _cycles(other) < 0.97 * _cycles(planner)
        if not machine.choices.pick(f"{nest.name} rewrite", [is_better, not is_better]):
            raise DeclinedError("it is better as it is")
        return other

    for rewrite in _rewrites(machine, planner.nest):
        planner = next(iter(attempt(sch, improve, rewrite)), planner)
    return planner


def emit_first(
    planner: Planner, machine: Machine, epilogue: Nest | None = None
) -> tuple[CpuPlan, Emitted]:
    """Take the steps of the best plan that is not refused."""

    def take(plan: CpuPlan) -> tuple[CpuPlan, Emitted]:
        terms, block = (
            planner.model.terms(plan.tile.instruction),
            epilogue.block if epilogue else None,
        )
        return plan, emit(machine, planner.nest, plan, terms, block)

    options = (partial(take, plan) for plan in islice(planner.choices(), _MOST_TRIED))
    (plan, emitted), refusals = first_accepted(
        machine.sch, options, "its loops are too short for vectors"
    )
    for reason in refusals:
        machine.report(planner.nest, "a plan", reason, is_taken=False)
    machine.constants.difference_update(plan.constants)
    machine.laid_out.update(dict.fromkeys(plan.constants, plan.tile.instruction))
    return plan, emitted


@rule("register tiling")
def tile_reduction(machine: Machine, subject: Subject) -> Outcome:
    epilogue = find_epilogue(subject.nest, subject.others)
    planner, sums = _prepare(machine, subject.nest), []
    if planner.best:
        arguments = machine, planner.nest, planner.best[1].tile.instruction
        sums = next(iter(attempt(machine.sch, shift_factor, *arguments)), [])
    if sums:
        planner = plan_for(machine, machine.read(planner.nest.block))
    plan, emitted = emit_first(planner, machine, epilogue)
    # They take the constants in the layouts that the product has chosen.
    for nest in map(machine.read, sums):
        rules = [tile_reduction if nest.reduced else schedule_elementwise]
        apply_first(replace(machine, constants=set()), rules, Subject(nest))
    return Outcome(plan, (epilogue,) if epilogue and emitted.has_epilogue else ())


@rule("outer loops")
def share_results(machine: Machine, subject: Subject) -> Outcome:
    """For a reduction that takes no vectors."""
    nest = subject.nest
    outer = list(takewhile(nest.spatial.__contains__, range(len(nest.axes))))
    if not machine.parallelize(nest, nest.loops(outer), [nest.axes[at].size for at in outer]):
        raise DeclinedError("it has no outer loop that threads can share, or too little work")
    return Outcome("the results are shared out among threads")


@rule("partial sums")
def share_long_sum(machine: Machine, subject: Subject) -> Outcome:
    """Give each thread a part of a long reduction that has too few results to share out."""
    sch, nest = machine.sch, subject.nest
    first = next(at for at in nest.reduced if nest.axes[at].size > 1)
    step = -(-nest.axes[first].size // machine.tasks)
    if not nest.axes[first].is_constant:
        step = -(-_PART * nest.axes[first].size // nest.count(nest.reduced))
    # Whole vectors in each part, if this is the axis that they lie along.
    step = -(-step // 64) * 64 if step > 1024 else step
    parts = machine.read(sch.rfactor(sch.split(nest.axes[first].loop, [None, step])[0], 0))
    apply_first(machine, [tile_reduction, share_results], Subject(parts))
    return Outcome(f"it combines the results of `{parts.name}`, which takes {step} steps each")


def is_long_sum(machine: Machine, nest: Nest) -> bool:
    """Whether its results are too few, or too few tiles, for the threads to share."""
    results, sizes = nest.count(nest.spatial), [nest.axes[at].size for at in nest.spatial]
    is_small = nest.is_contraction and max(sizes, default=1) <= _SHORT and results <= _SHORT**2
    has_few = results < machine.target.num_cores or (is_small and nest.count(nest.reduced) >= _DEEP)
    sums = [nest.axes[at] for at in nest.reduced]
    is_unbounded = any(axis.size >= UNBOUNDED and not axis.is_constant for axis in sums)
    is_long = is_unbounded or nest.count() >= 4 * LEAST_PARALLEL_WORK
    return has_few and is_long and not nest.is_nested
