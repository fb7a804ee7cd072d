"""Reads of scratch that provably come before any write of their element."""

from collections.abc import Iterator
from dataclasses import replace

import islpy as isl
from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, Site, home_of, reads, writes
from tirbridge.analysis.control import is_counted
from tirbridge.analysis.dataflow import coordinates, smallest
from tirbridge.analysis.expr import all_of, equal
from tirbridge.analysis.isl_encoding import is_too_deep
from tirbridge.analysis.regions import RegionModel
from tirbridge.analysis.thread_bindings import tag_of, team_of
from tirbridge.ir.attributes import update_of
from tirbridge.ir.ops import Effect, Role
from tirbridge.ir.structure import is_only_copied, is_scratch, name_of, role_of

_MOST_DIVISIONS = 16


def _matters(read: Access) -> bool:
    """As in the interpreter, a plain copy to scratch may carry an element that is unwritten."""
    if role_of(read.op) is not Role.ACCESS or not read.op.results:
        return name_of(read.op) == "memref.copy" and not is_scratch(read.op.operands[1])
    if read.effect is Effect.ATOMIC:
        return update_of(read.op) is not None
    # A select may be there to drop the value.
    users = [use.owner for use in read.op.result.uses]
    is_used = any(name_of(user) != "arith.select" for user in users)
    return is_used and not is_only_copied(read.op.result)


def _follows(later: Access, earlier: Access) -> bool:
    """Whether each run of `later` touches what a run of `earlier` has just touched."""
    is_after = earlier.position < later.position and later.site.lies_in(earlier.site)
    return is_after and later.indices == earlier.indices


def _is_too_intricate(access: Access) -> bool:
    """As in a Morton order, where one operation of isl's can outlast any budget."""
    divisions = {a for index in access.indices for a in index.atoms if a.kind in ("div", "mod")}
    return len(divisions) > _MOST_DIVISIONS or any(map(is_too_deep, access.indices))


def find_unwritten_read(analysis: Analysis, buffer: ir.Value) -> tuple[Access, list[int]] | None:
    """A read, and an element that nothing has written before it, whatever the sizes and the data.

    Only the first read of each element counts, so an update is no source for its own read.
    """
    accesses = analysis.accesses_to(buffer)
    alike: dict[object, list[Access]] = {}
    for store in writes(accesses):
        alike.setdefault(store.indices, []).append(store)
    loads = {
        (load.site, load.indices): load
        for load in reversed(reads(accesses))
        if not any(_follows(load, store) for store in alike.get(load.indices, ()))
        and not (load.footprint and load.footprint.is_ambiguous)
        and _matters(load)
    }
    if not loads or any(map(_is_too_intricate, accesses)):
        return None
    home = analysis.site(home_of(buffer))
    # The threads of a block may share it, wherever it is declared.
    home = next(map(analysis.site_of, team_of(home)), home)
    search = _WriteFinder(analysis, home, writes(accesses))
    return next(search.run(sorted(loads.values(), key=lambda load: load.position)), None)


class _WriteFinder:
    def __init__(self, analysis: Analysis, home: Site, stores: list[Access]) -> None:
        self._analysis, self._home, self._stores = analysis, home, stores

    def run(self, loads: list[Access]) -> Iterator[tuple[Access, list[int]]]:
        model, stores = RegionModel(self._analysis, self._home), self._stores
        accesses = [*loads, *stores]
        nests = dict(zip(accesses, model.prepare(list(map(model.touches, accesses)))))
        written, done = model.bounds(self._analysis.reader.shape(loads[0].buffer)), 0
        written -= written
        for load in loads:
            while done < len(stores) and stores[done].position < load.position:
                written = (written | model.elements([nests[stores[done]]])).coalesce()
                done += 1
            wanted = model.elements([nests[load]])
            if wanted.is_subset(written):
                continue
            later = [store for store in stores[done:] if self._may_come_first(store, load)]
            given = written | model.elements([nests[each] for each in later]) if later else written
            # If it can get nothing, it need not be known which elements it reads.
            needed = wanted if wanted.is_disjoint(given) else model.elements([nests[load]], True)
            missing = needed - given
            if not missing.is_empty() and wanted.params().is_subset(missing.params()):
                yield load, _example(missing)
            elif (
                later
                and (element := self._find_in_first_iteration(load, stores[:done])) is not None
            ):
                yield load, element

    def _may_come_first(self, store: Access, load: Access) -> bool:
        """For a store that is later in the text."""
        shares_loop = len(store.site.shared_loops(load.site)) > len(self._home.loops)
        return shares_loop and not _follows(store, load)

    def _find_in_first_iteration(self, load: Access, earlier: list[Access]) -> list[int] | None:
        """When the loops around `load` start, only the stores above it can have run."""
        analysis, loops = self._analysis, load.site.loops[len(self._home.loops) :]
        # Threads do not run one after another.
        if any(tag_of(loop) or not is_counted(loop) for loop in loops):
            return None
        ranges = (each for loop in loops for each in analysis.ranges(loop))
        starts = all_of(equal(each.variable, each.start) for each in ranges)
        model = RegionModel(analysis, self._home)
        whole = model.touches(load)
        first = replace(whole, condition=all_of([whole.condition, starts]))
        whole, first, *given = model.prepare([whole, first, *map(model.touches, earlier)])
        missing = model.elements([first], must=True)
        missing = missing - model.elements(given) if given else missing
        if missing.is_empty() or not model.elements([whole]).params() <= missing.params():
            return None
        return _example(missing)


def _example(elements: isl.Set) -> list[int]:
    return coordinates(smallest(elements))
