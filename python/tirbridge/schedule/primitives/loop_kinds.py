"""Steps that choose how the iterations of a loop run."""

from mlir import ir

from tirbridge.analysis.kernels import find_bad_extent, find_block_conflicts, find_lost_iterations
from tirbridge.analysis.thread_bindings import TAGS, find_kernels, is_launched
from tirbridge.schedule.atomics import make_atomic
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.primitives.annotation import read_annotations, write_annotations
from tirbridge.schedule.scratch import find_race
from tirbridge.schedule.step import Step, label

VOUCHED = "independent"
"""The annotation that has the lowering take a loop's iterations to be independent."""


def _check_or_vouch(step: Step, loop: ir.OpView, unchecked: bool, has_threads: bool = True) -> None:
    if unchecked:
        write_annotations(loop, read_annotations(loop) | {VOUCHED: ir.BoolAttr.get(True)})
        return
    while race := find_race(step, loop):
        if not (
            has_threads and step.takes_atomics and make_atomic(step, loop, race.later.access.buffer)
        ):
            step.refuse(race)


def _mark(step: Step, handle: Loop, kind: str, action: str, unchecked: bool = False) -> None:
    loop = step.loop(handle)
    step.action = action.replace("*", label(loop))
    if loop.thread is not None:
        step.refuse(f"it is bound to {loop.thread.value}")
    if kind != "unrolled":
        _check_or_vouch(step, loop, unchecked, kind == "parallel")
    loop.kind = kind


def parallel(step: Step, loop: Loop, *, unchecked: bool = False) -> None:
    """Run the iterations on several threads. None may depend on another.

    Scratch that each iteration writes before it reads becomes private to the iteration. Updates
    by one reducer of elements that data chooses, as in a histogram, become atomics.
    With `unchecked`, the loop gets the annotation `independent`, which the lowering trusts.
    """
    _mark(step, loop, "parallel", "make * parallel", unchecked)


def vectorize(step: Step, loop: Loop, *, unchecked: bool = False) -> None:
    """Run the iterations in the lanes of vectors. None may depend on another."""
    _mark(step, loop, "vectorized", "vectorize *", unchecked)


def unroll(step: Step, loop: Loop) -> None:
    """Have the lowering repeat the body once for each iteration."""
    _mark(step, loop, "unrolled", "unroll *")


def bind(step: Step, loop: Loop, thread_axis: str, *, unchecked: bool = False) -> None:
    """Run each iteration at one index of a thread tag, such as `"blockIdx.x"`.

    No iteration may depend on another, except in a reduction across `threadIdx`, or by updates
    that become atomics as for `parallel`. Within a kernel, the loops of one tag must have one
    extent, and one may lie in another only to fill shared memory that the outer does not affect.
    """
    op = step.loop(loop)
    tag = "vthread.x" if thread_axis == "vthread" else thread_axis
    step.action = f"bind {label(op)} to {tag!s:.80}"
    if tag not in TAGS:
        step.refuse("a tag is blockIdx, threadIdx or vthread, followed by .x, .y or .z")
    op.kind, op.attributes["thread"] = "thread_binding", ir.StringAttr.get(tag)
    _check_or_vouch(step, op, unchecked, not tag.startswith("vthread"))


def check_kernels(step: Step, changed: ir.OpView, unchecked: bool) -> None:
    """After any step, the threads of each kernel must still compute what its loops do."""
    for kernel in (each for each in find_kernels(changed) if not is_launched(each)):
        step.refuse_any(
            find(step.analysis, kernel) for find in (find_bad_extent, find_lost_iterations)
        )
        if not unchecked and (conflict := next(find_block_conflicts(step.analysis, kernel), None)):
            step.refuse(f"one thread block would depend on another: {conflict}")
