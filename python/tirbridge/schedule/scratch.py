"""Makes scratch buffers, and keeps each allocation in the right loop."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from mlir import ir

from tirbridge.analysis.accesses import Analysis, block_of, home_of
from tirbridge.analysis.conflicts import Conflict, find_races
from tirbridge.analysis.expr import Expr
from tirbridge.analysis.privatization import privatize
from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, collect, is_unsigned, origin_of, owner_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.nests import is_visible, sources
from tirbridge.schedule.step import Step, label

CONCURRENT = ("parallel", "vectorized", "thread_binding")


def is_scratch(buffer: ir.Value) -> bool:
    return isinstance(owner_of(buffer), tir.AllocOp)


def check_scope(step: Step, scope: object) -> str:
    if not isinstance(scope, str):
        step.refuse(f"a scope is a string, but got {scope!r:.80}")
    try:
        tir.scope(scope)
    except ir.MLIRError as error:
        step.refuse(error.error_diagnostics[0].message)
    return scope


def allocate(like: ir.Value, shape: Sequence[Expr], name: str, scope: str) -> ir.Value:
    """New scratch with the elements of `like`, at the current insertion point."""
    return allocate_as(like.type.element_type, shape, name, scope, is_unsigned(like))


def allocate_as(
    element: ir.Type, shape: Sequence[Expr], name: str, scope: str, unsigned: bool = False
) -> ir.Value:
    sizes = [emit.index(size) if size.terms else size.constant for size in shape]
    return tir.AllocOp(sizes, element, name, memory_scope=scope, is_unsigned=unsigned).result


def hoist(step: Step, buffers: Iterable[ir.Value], anchor: ir.OpView) -> None:
    """Allocate `buffers` in front of `anchor`, unless they already are. Leaves a tidy function.

    Iterations then share what each had for itself, which changes nothing while they run in order.
    """
    late = [buffer for buffer in buffers if not is_visible(buffer, block_of(anchor), anchor)]
    for buffer in late:
        allocation = owner_of(buffer)
        sizes = sources(allocation.operands)
        if not is_scratch(buffer) or not all(
            is_visible(v, block_of(anchor), anchor) for v in sizes
        ):
            reason = f"`{value_name(buffer)}` cannot be allocated in front of {label(anchor)}"
            step.refuse(reason, allocation)
        allocation.operation.move_before(anchor.operation)
    if late:
        step.hoisted += late
        step.tidy()


def settle(step: Step, buffers: Iterable[ir.Value]) -> None:
    """Move each allocation into the innermost loop that it is private to."""
    for buffer in list(filter(is_scratch, buffers)):
        analysis = step.analysis
        if accesses := analysis.accesses_to(buffer):
            common = analysis.common_site(*(access.site for access in accesses))
            loops = common.loops[len(analysis.site(home_of(buffer)).loops) :]
            if any(privatize(analysis, buffer, loop) for loop in reversed(loops)):
                step.tidy()


def sink_hoisted(step: Step) -> None:
    """Undo `hoist` as far as is possible, and refuse if what is still shared makes a race."""
    present = [op.result for op in collect(step.function, "tir.alloc")] if step.hoisted else []
    for buffer in (buffer for buffer in present if buffer in step.hoisted):
        settle(step, [buffer])
        around = (loop for a in step.analysis.accesses_to(buffer) for loop in a.site.loops)
        for loop in filter(_is_concurrent, dict.fromkeys(around)):
            require_independent(step, loop, {value_name(buffer)})


def check_lifetimes(step: Step) -> None:
    """After any step, nothing may use a buffer after its `memref.dealloc`."""
    for free in collect(step.function, "memref.dealloc"):
        buffer = origin_of(free.operands[0])
        accesses = step.analysis.accesses_to(buffer)
        for user in [*(use.owner for use in buffer.uses), *(access.op for access in accesses)]:
            beside = (op for op in (user, *ancestors(user)) if block_of(op) == block_of(free))
            if any(free.operation.is_before_in_block(op.operation) for op in beside):
                step.refuse("a buffer would be used after it is freed", user, free)


def _is_concurrent(op: ir.OpView) -> bool:
    return isinstance(op, tir.ForOp) and op.kind in CONCURRENT


def find_shared(
    step: Step, loop: ir.OpView, search: Callable[[Analysis], Iterator[Conflict]]
) -> Conflict | None:
    """The first conflict that remains once scratch that is private to `loop` is allocated in it."""
    while conflict := next(search(step.analysis), None):
        if not privatize(step.analysis, conflict.later.access.buffer, loop):
            break
        step.tidy()
    return conflict


def find_race(step: Step, loop: ir.OpView, names: set[str | None] | None = None) -> Conflict | None:
    """A conflict between iterations of `loop`: on any buffer, or on those with `names`."""

    def search(analysis: Analysis) -> Iterator[Conflict]:
        accesses = analysis.accesses_in(loop)
        watched = [a for a in accesses if names is None or value_name(a.buffer) in names]
        return find_races(analysis, loop, watched)

    return find_shared(step, loop, search)


def require_independent(step: Step, loop: tir.ForOp, names: set[str | None] | None = None) -> None:
    if race := find_race(step, loop, names):
        kind = "bound to threads" if loop.kind == "thread_binding" else loop.kind
        step.refuse(f"{label(loop)} is {kind}, and then {race}")


def keep_independent(step: Step, changed: Iterable[ir.OpView]) -> None:
    """Refuse if the statements `changed` make iterations of a concurrent loop depend on others."""
    changed = list(changed)
    around = (each for op in changed for each in (*ancestors(op), *collect(op, "tir.for")))
    if loops := list(filter(_is_concurrent, dict.fromkeys(around))):
        # By name, since making scratch private replaces its value.
        names = {value_name(a.buffer) for op in changed for a in step.analysis.accesses_in(op)}
        for loop in loops:
            require_independent(step, loop, names)
