"""What `compile` settles about bound loops, which the GPU lowering then trusts."""

from mlir import ir

from tirbridge.analysis.accesses import Analysis, reads, writes
from tirbridge.analysis.bindings import bound_loops, find_kernels, is_launched, is_shared, tag_of
from tirbridge.analysis.conflicts import Conflict, find_conflicts, find_races
from tirbridge.analysis.kernels import (
    find_block_conflicts,
    find_lost_iterations,
    find_needed_scope,
)
from tirbridge.analysis.privacy import allocate_in, privatize
from tirbridge.analysis.regions import Model
from tirbridge.dialects import tir
from tirbridge.errors import CompileError
from tirbridge.ir.structure import collect, contains, is_parameter, scope_of, value_name


def check_kernels(function: ir.OpView, leaves_races: bool, notes: list[str]) -> None:
    """Refuse kernels that cannot give the serial result, and widen scopes that are too narrow.

    With `leaves_races`, those that the simulator will report as they happen are let through.
    Warnings are added to `notes`.
    """
    analysis, kernels = Analysis(function), find_kernels(function)
    for kernel in (each for each in kernels if not is_launched(each)):
        for loop in bound_loops(kernel):
            analysis = _check_loop(analysis, loop, leaves_races)
        if reason := find_lost_iterations(analysis, kernel):
            raise CompileError(reason)
        for conflict in () if leaves_races else find_block_conflicts(analysis, kernel):
            if conflict.example.is_real:
                raise CompileError(f"one thread block depends on another: {conflict}")

    launched = list(filter(is_launched, kernels))
    for buffer in (op.result for op in collect(function, "tir.alloc")):
        scope, users = scope_of(buffer), [use.owner for use in buffer.uses]
        is_by_hand = any(contains(kernel, user) for kernel in launched for user in users)
        if not is_by_hand and (needed := find_needed_scope(analysis, buffer, scope)):
            message = f"`{value_name(buffer)}` is made {needed[0]}, not {scope}, since {needed[1]}"
            notes.append(message)
            kind, space = buffer.type, tir.scope(needed[0])
            with ir.Location.unknown():
                buffer.set_type(
                    ir.MemRefType.get(kind.shape, kind.element_type, kind.layout, space)
                )


def _check_loop(analysis: Analysis, loop: ir.OpView, leaves_races: bool) -> Analysis:
    """Returns the analysis of the function as it then is."""
    for race in find_races(analysis, loop, analysis.accesses_in(loop)):
        buffer = race.later.access.buffer
        if privatize(analysis, buffer, loop):
            return _check_loop(Analysis(analysis.function), loop, leaves_races)
        if _is_declared_private(analysis, buffer, loop) and (
            leaves_races or not _reads_beyond_its_writes(analysis, buffer, loop)
        ):
            allocate_in(analysis, buffer, loop)
            return _check_loop(Analysis(analysis.function), loop, leaves_races)
        if is_shared(buffer) and tag_of(loop).startswith("threadIdx"):
            is_refused = _is_reversed_by_barrier(race, loop)
        else:
            is_refused = not leaves_races or scope_of(buffer) != "global"
        if is_refused and race.example.is_real:
            name = loop.attributes["var_name"].value
            raise CompileError(f"loop `{name}` cannot be bound to {tag_of(loop)}: {race}")
    return analysis


def _is_declared_private(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Whether the scope of scratch that only `loop` uses says that each iteration has its own."""
    if is_parameter(buffer) or scope_of(buffer) == "global":
        return False
    is_inside = len(analysis.accesses_in(loop, buffer)) == len(analysis.accesses_to(buffer))
    return is_inside and (not is_shared(buffer) or tag_of(loop).startswith("blockIdx"))


def _reads_beyond_its_writes(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Whether an iteration provably reads an element that it does not write beforehand."""
    accesses, body = analysis.accesses_to(buffer), analysis.inside(loop)
    for load in reads(accesses):
        stores = [store for store in writes(accesses) if any(find_conflicts([store], [load], body))]
        model = Model(analysis, body)
        needed, *given = model.prepare(list(map(model.touches, [load, *stores])))
        certain = model.elements([needed], must=True)
        if not (certain.is_subset(model.elements(given)) if given else certain.is_empty()):
            return True
    return False


def _is_reversed_by_barrier(race: Conflict, loop: ir.OpView) -> bool:
    """Whether a barrier between the accesses would change a result that is defined.

    It would not if it keeps their order, or if they could only read what nothing has written.
    """
    earlier, later = race.earlier.access, race.later.access
    stores = writes(earlier.analysis.accesses_to(earlier.buffer))
    is_filled = stores[0].position < earlier.analysis.position(loop)
    return earlier.position > later.position and is_filled
