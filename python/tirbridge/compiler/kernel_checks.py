"""What `compile` settles about bound loops, which the GPU lowering then trusts."""

from contextlib import suppress

from mlir import ir

from tirbridge.analysis.accesses import Analysis, UndecidedError, reads, writes
from tirbridge.analysis.barriers import changes_result, stays_a_race
from tirbridge.analysis.bindings import bound_loops, find_kernels, is_launched, is_shared, tag_of
from tirbridge.analysis.conflicts import find_conflicts, find_races, find_shared_sums
from tirbridge.analysis.encoding import budget
from tirbridge.analysis.kernels import (
    find_block_conflicts,
    find_lost_iterations,
    find_needed_scope,
)
from tirbridge.analysis.privacy import allocate_in, privatize
from tirbridge.analysis.regions import Model
from tirbridge.dialects import tir
from tirbridge.errors import CompileError
from tirbridge.ir.structure import (
    ancestors,
    collect,
    contains,
    is_parameter,
    name_of,
    owner_of,
    scope_of,
    value_name,
)


def check_kernels(function: ir.OpView, leaves_races: bool, notes: list[str]) -> None:
    """Refuse kernels that cannot give the serial result, and widen scopes that are too narrow.

    With `leaves_races`, those that the simulator will report as they happen are let through.
    Warnings are added to `notes`.
    """
    analysis, kernels = Analysis(function), find_kernels(function)
    # A question that cannot be answered, as about a `while`, must not cost the others.
    for kernel in (each for each in kernels if not is_launched(each)):
        for loop in bound_loops(kernel):
            try:
                with budget():
                    analysis = _check_loop(analysis, loop, leaves_races)
            except UndecidedError:
                analysis = Analysis(function)
        with suppress(UndecidedError), budget():
            if reason := find_lost_iterations(analysis, kernel):
                raise CompileError(reason)
            for conflict in () if leaves_races else find_block_conflicts(analysis, kernel):
                if conflict.example.is_real:
                    raise CompileError(f"one thread block depends on another: {conflict}")

    launched = list(filter(is_launched, kernels))
    for buffer in (op.result for op in collect(function, "tir.alloc")):
        scope, users = scope_of(buffer), [use.owner for use in buffer.uses]
        is_by_hand = any(contains(kernel, user) for kernel in launched for user in users)
        if not is_by_hand and (needed := _find_needed_scope(analysis, buffer, notes)):
            message = f"`{value_name(buffer)}` is made {needed[0]}, not {scope}, since {needed[1]}"
            notes.append(message)
            kind, space = buffer.type, tir.scope(needed[0])
            with ir.Location.unknown():
                buffer.set_type(
                    ir.MemRefType.get(kind.shape, kind.element_type, kind.layout, space)
                )


def _find_needed_scope(
    analysis: Analysis, buffer: ir.Value, notes: list[str]
) -> tuple[str, str] | None:
    try:
        with budget():
            return find_needed_scope(analysis, buffer, scope_of(buffer))
    except UndecidedError as error:
        stores = (use.owner for use in buffer.uses if name_of(use.owner) == "memref.store")
        loops = (op for store in stores for op in ancestors(store))
        if scope_of(buffer) == "local" and any(
            tag_of(loop).startswith("threadIdx") and not contains(loop, owner_of(buffer))
            for loop in loops
        ):
            notes.append(f"`{value_name(buffer)}` stays local, but threads may share it: {error}")
        return None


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
            is_left = leaves_races and stays_a_race(race, loop)
            is_refused = not is_left and changes_result(race, loop)
        else:
            # The lowering puts reductions in some order, which hides their race.
            is_hidden = race.later.access.op in find_shared_sums(analysis, loop)
            is_refused = not leaves_races or is_hidden or scope_of(buffer) != "global"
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
