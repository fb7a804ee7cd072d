"""Whether barriers give the serial result where threads hand shared memory to each other.

With barriers, all threads run one statement, or one iteration of a serial loop, before the next.
"""

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, writes
from tirbridge.analysis.bindings import bound_loops, tag_of
from tirbridge.analysis.conflicts import Conflict, find_races
from tirbridge.analysis.expr import all_equal, any_of, precedes
from tirbridge.analysis.kernels import varies_with
from tirbridge.analysis.solver import is_possible
from tirbridge.ir.structure import is_argument, name_of, owner_of


def changes_result(race: Conflict, loop: ir.OpView) -> bool:
    """Whether the threads of `loop` would reverse `race`, in a program with a serial meaning."""
    earlier, later = race.earlier.access, race.later.access
    analysis = earlier.analysis
    is_filled = writes(analysis.accesses_to(earlier.buffer))[0].position < analysis.position(loop)
    if not varies_with(analysis, earlier.buffer, loop):
        return earlier.position > later.position and is_filled
    if not is_filled and (not earlier.is_write or _reads_ahead(analysis, earlier)):
        return False
    return _may_differ(race) if earlier.op == later.op else _may_be_reversed(race, loop)


def _reads_ahead(analysis: Analysis, access: Access) -> bool:
    """Whether a thread reads what only a later one writes, which a serial run could not."""
    kernel = next(filter(tag_of, access.site.loops))
    loops = (loop for loop in bound_loops(kernel) if tag_of(loop).startswith("threadIdx"))
    races = (
        race
        for loop in loops
        for race in find_races(analysis, loop, analysis.accesses_in(loop, access.buffer))
    )
    return any(not race.earlier.access.is_write for race in races)


def _inner_loops(race: Conflict, loop: ir.OpView) -> list[ir.OpView]:
    """The serial ones inside `loop` that hold both accesses."""
    earlier, later = race.earlier.access, race.later.access
    inner = earlier.site.shared_loops(later.site)[len(earlier.analysis.inside(loop).loops) :]
    return [each for each in inner if not tag_of(each)]


def _runs_at_once(race: Conflict) -> bool:
    """No barrier parts a store from itself, or the arms of a branch."""
    earlier, later = race.earlier.access, race.later.access
    depth = len(earlier.analysis.common_site(earlier.site, later.site).bodies)
    owners = [body.owner for each in (earlier, later) for body in each.site.bodies[depth:][:1]]
    return earlier.op == later.op or (len(owners) == 2 and owners[0] == owners[1])


def stays_a_race(race: Conflict, loop: ir.OpView) -> bool:
    """Whether no barrier would lie between the two, so that the simulator reports them."""
    return _runs_at_once(race) and not _inner_loops(race, loop)


def _may_be_reversed(race: Conflict, loop: ir.OpView) -> bool:
    earlier, later, inner = race.earlier.access, race.later.access, _inner_loops(race, loop)
    first, second = race.earlier.counters(inner), race.later.counters(inner)
    is_parted = earlier.position < later.position and not _runs_at_once(race)
    kept = any_of([precedes(first, second), *[all_equal(first, second)] * is_parted])
    return is_possible([*race.conditions, ~kept], earlier.analysis.facts)


def _may_differ(race: Conflict) -> bool:
    """Whether two runs of one store take different elements, as overlapping halos do not."""
    store = race.earlier.access
    analysis, loads = store.analysis, []
    values = [store.op.operands[0]]
    for op in (owner_of(value) for value in values if not is_argument(value)):
        loads += analysis.accesses_in(op)
        if name_of(op) != "memref.load" and not op.regions:
            values += [each for each in op.operands if each not in values]
    differ = any_of(
        ~all_equal(race.earlier.at(load.indices), race.later.at(load.indices)) for load in loads
    )
    return is_possible([*race.conditions, differ], analysis.facts)
