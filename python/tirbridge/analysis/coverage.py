"""Whether reads see only what was written nearby, which is what makes scratch private."""

from mlir import ir

from tirbridge.analysis.accesses import Access, Analysis, Site, home_of, reads, writes
from tirbridge.analysis.conflicts import find_conflicts
from tirbridge.analysis.control import is_counted
from tirbridge.analysis.regions import RegionModel
from tirbridge.ir.structure import contains


def written_first(read: Access, candidates: list[Access], frame: Site) -> list[Access]:
    """The candidates that write no element after `read` has read it, in one run of `frame`."""

    def is_first(write: Access) -> bool:
        shares_loop = len(write.site.shared_loops(read.site)) > len(frame.loops)
        if write.position < read.position and not shares_loop:
            return True
        if write.position > read.position and (write.site, write.indices) == (
            read.site,
            read.indices,
        ):
            return False
        return not any(find_conflicts([read], [write], frame))

    return [write for write in candidates if write.site.lies_in(frame) and is_first(write)]


def is_covered(read: Access, candidates: list[Access], frame: Site) -> bool:
    """Whether one of `candidates` writes each element before `read` does, in one run of `frame`."""
    analysis = read.analysis
    loops = filter(is_counted, read.site.loops[len(frame.loops) :])
    inner = map(analysis.inside, loops)
    hopeless = None
    # What is covered in each iteration of an inner loop is covered in the whole.
    for level in (frame, *inner):
        sources = written_first(read, candidates, level)
        if not sources or (hopeless and set(sources) <= hopeless):
            continue
        if any(read.site.lies_in(w.site) and w.indices == read.indices for w in sources):
            return True
        model = RegionModel(analysis, level)
        needed, *given = nests = model.prepare([model.touches(a) for a in (read, *sources)])
        if model.elements([needed]).is_subset(model.elements(given, must=True)):
            return True
        hopeless = set(sources) if all(map(model.is_exact, nests)) else None
    return False


def is_private(analysis: Analysis, buffer: ir.Value, loop: ir.OpView) -> bool:
    """Whether each iteration of `loop` could have a `buffer` of its own.

    An iteration must write all that it reads, and nothing outside may read what it wrote.
    """
    if not is_counted(loop):
        return False
    body = analysis.inside(loop)
    accesses = analysis.accesses_to(buffer)
    inside = [access for access in accesses if access.site.lies_in(body)]
    # A copy can be given only to plain accesses. Otherwise the allocation itself has to move.
    if not all(access.is_plain for access in inside) and not (
        len(inside) == len(accesses) and all(contains(loop, use.owner) for use in buffer.uses)
    ):
        return False
    if not all(is_covered(read, writes(inside), body) for read in reads(inside)):
        return False

    outside = [access for access in accesses if access not in inside]
    position, home = analysis.position(loop), analysis.site(home_of(buffer))
    for read in reads(outside):
        same_side = [
            w for w in writes(outside) if (w.position < position) == (read.position < position)
        ]
        may_see = any(find_conflicts(writes(inside), [read], home))
        if may_see and not is_covered(read, same_side, analysis.common_site(read.site, body)):
            return False
    return True
