"""Whether a kernel, run by its threads, computes what its loops do when run in order.

That each bound loop has independent iterations is asked of `find_races`. The rest is here.
"""

from collections.abc import Iterator, Sequence

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import Analysis, writes
from tirbridge.analysis.conflicts import Conflict, Instance, find_conflicts
from tirbridge.analysis.expr import TRUE, ZERO, Condition, Expr, all_equal, all_of, any_of, equal
from tirbridge.analysis.solver import is_possible
from tirbridge.analysis.thread_bindings import bound_loops, is_shared, loops_by_tag, tag_of
from tirbridge.ir.locations import quote
from tirbridge.ir.structure import ancestors, contains, owner_of, value_name


def _name(loop: ir.OpView) -> str:
    return f"loop `{loop.attributes['var_name'].value}`"


def find_bad_extent(analysis: Analysis, kernel: ir.OpView) -> str | None:
    """A launch has one extent for each tag, which the host must know."""
    host = analysis.site_of(kernel)
    first: dict[str, tuple[ir.OpView, Sequence[Expr]]] = {}
    for loop in bound_loops(kernel):
        tag, bounds = tag_of(loop), analysis.reader.bounds(loop)
        atoms = [atom for bound in bounds for atom in bound.atoms]
        if not all(host.is_fixed(atom) and atom.kind != "load" for atom in atoms):
            text = f"the bounds of {_name(loop)} are not known when the kernel is launched"
            return text + quote([(loop.location, tag)])
        other, known = first.setdefault(tag, (loop, bounds))
        differ = ~all_equal(bounds, known)
        if bounds != known and is_possible([*host.conditions, differ], analysis.facts):
            what, at = next(
                (what, at)
                for what, at in (("extent", 1), ("minimum", 0), ("step", 2))
                if is_possible([*host.conditions, ~equal(bounds[at], known[at])], analysis.facts)
            )
            text = f"{tag} has {what} {known[at]} in {_name(other)}, but {bounds[at]} in "
            marks = [(other.location, str(known[at])), (loop.location, str(bounds[at]))]
            return text + _name(loop) + quote(marks)
    return None


def find_lost_iterations(analysis: Analysis, kernel: ir.OpView) -> str | None:
    """Of two nested loops with one tag, only the diagonal runs.

    That is enough for a fill of shared memory that is the same in each outer iteration.
    """
    for inner in bound_loops(kernel):
        tag = tag_of(inner)
        if analysis.reader.bounds(inner)[1].number == 1:
            continue
        for outer in (loop for loop in ancestors(inner) if tag_of(loop) == tag):
            for store in {a.buffer: a for a in writes(analysis.accesses_in(inner))}.values():
                is_kept = is_shared(store.buffer) or contains(inner, owner_of(store.buffer))
                if not is_kept or _native.varies_in(outer.operation, store.buffer):
                    cause = "is not shared" if not is_kept else f"depends on {_name(outer)}"
                    return (
                        f"{_name(inner)} lies in {_name(outer)}, and both are {tag}, so iterations "
                        f"would be lost: `{value_name(store.buffer)}` {cause}"
                    ) + quote([(store.op.location, "write")])
    return None


def _elsewhere(source: Instance, sink: Instance, tags: Sequence[str]) -> Condition:
    """Whether the two may run at different indices of `tags`.

    Outside a tag's loops a store runs at index 0, and a load may run at any.
    """
    analysis, tests = source.access.analysis, []
    for tag in tags:
        indices = []
        for each in (source, sink):
            if loop := loops_by_tag(each.access.site).get(tag):
                indices += each.at([analysis.variable(loop) - analysis.reader.bounds(loop)[0]])
            elif each.access.is_write:
                indices.append(ZERO)
        tests.append(~equal(*indices) if len(indices) == 2 else TRUE)
    return any_of(tests)


def _tags_in(analysis: Analysis, kernel: ir.OpView, family: str) -> list[str]:
    """The tags of a family that have more than one index."""
    loops = [op for op in bound_loops(kernel) if analysis.reader.bounds(op)[1].number != 1]
    return [tag for tag in dict.fromkeys(map(tag_of, loops)) if tag.startswith(family)]


def find_block_conflicts(analysis: Analysis, kernel: ir.OpView) -> Iterator[Conflict]:
    """Conflicts between thread blocks that no single bound loop shows."""
    tags, accesses = _tags_in(analysis, kernel, "blockIdx"), analysis.accesses_in(kernel)
    host = analysis.site_of(kernel)

    def is_enclosing(tag: str) -> bool:
        """Whether one run of one loop of this tag holds the whole kernel."""
        first, *others = (loop for loop in bound_loops(kernel) if tag_of(loop) == tag)
        is_once = not others and all(map(tag_of, analysis.inside(first).loops[len(host.loops) :]))
        return is_once and len(analysis.accesses_in(first)) == len(accesses)

    def is_apart(source: Instance, sink: Instance) -> Condition:
        return all_of([source.precedes(sink), _elsewhere(source, sink, tags)])

    if not all(map(is_enclosing, tags)):
        yield from find_conflicts(accesses, accesses, host, is_apart)
