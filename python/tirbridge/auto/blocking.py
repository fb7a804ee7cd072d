"""Turns a sum that runs in a triangle, or in a factorization, into one that runs in strips.

Each strip takes a range of the sum's terms. Most of its instances then form a product of whole
panels, which nothing else in the strip waits for. That is the blocked, right-looking form.
"""

from collections.abc import Iterator
from typing import NamedTuple

import islpy as isl

from tirbridge.analysis.boxes import SET
from tirbridge.analysis.polyhedra import Scop, ScopStatement
from tirbridge.auto.bands import Hyperplane, counter_of, model, spell, tile_of, to_time
from tirbridge.auto.distribution import distribute
from tirbridge.auto.loop_trees import LoopTree, read_tree, read_trees
from tirbridge.auto.protocol import Context, DeclinedError


class Strips(NamedTuple):
    trees: list[LoopTree]
    """The new loops over the strips, in which each statement has a nest of its own if it can."""
    axis: str


def _summed_loop(scop: Scop, statement: ScopStatement) -> int | None:
    reducing = scop.analysis.reducing_loops(statement.block)
    own = [at for at, loop in enumerate(statement.loops) if loop in reducing]
    return own[0] if len(own) == 1 else None


def _find_plane(scop: Scop) -> tuple[Hyperplane, dict[ScopStatement, int]]:
    """One that follows the terms of the deepest sums, and the loop of each that counts them."""
    depth = max(len(each.loops) for each in scop.statements)
    deepest = [each for each in scop.statements if len(each.loops) == depth]
    sums = {each: at for each in deepest if (at := _summed_loop(scop, each)) is not None}
    options = {
        each: [
            counter_of(each, at)
            for at in ([sums[each]] if each in sums else range(len(each.loops))[::-1])
        ]
        for each in sorted(scop.statements, key=lambda each: each not in sums)
    }

    def extend(plane: dict[ScopStatement, isl.Aff]) -> Iterator[Hyperplane]:
        if not (left := [each for each in options if each not in plane]):
            yield plane
        for aff in options[left[0]] if left else ():
            if _respects(scop, longer := plane | {left[0]: aff}, left[0]):
                yield from extend(longer)

    if len(sums) < len(deepest) or (found := next(extend({}), None)) is None:
        raise DeclinedError("its dependences do not let the terms of its sums run outermost")
    return found, sums


def _respects(scop: Scop, plane: Hyperplane, newest: ScopStatement) -> bool:
    for each in scop.dependences:
        if newest in (ends := (each.source, each.sink)) and all(end in plane for end in ends):
            source, sink = (isl.Map.from_aff(plane[end]) for end in ends)
            if not each.pairs.is_subset(source.lex_le_map(sink)):
                return False
    return True


def _whole_sums(
    statement: ScopStatement, summed: int, strip: isl.Map, free: isl.Set
) -> list[isl.Set]:
    """Those of `free` whose element gets there every term: of a full strip, and of the last."""
    domain, rank = statement.domain, statement.domain.dim(SET)
    alike = strip.apply_range(strip.reverse())
    for at in (at for at in range(rank) if at != summed):
        alike = alike.equate(isl.dim_type.in_, at, isl.dim_type.out, at)

    def having(terms: isl.Set) -> isl.Set:
        return free.subtract(alike.intersect_range(terms.subtract(free)).domain()).coalesce()

    full = having(isl.Set.universe(domain.get_space()))
    terms = domain.eliminate(SET, 0, summed).eliminate(SET, summed + 1, rank - summed - 1)
    last = strip.intersect_range(domain.apply(strip).lexmax()).domain()
    return [full, (having(terms) & last).subtract(full).coalesce()]


def _find_bulk(
    scop: Scop, strips: dict[ScopStatement, isl.Map], sums: dict[ScopStatement, int], is_last: bool
) -> dict[ScopStatement, list[isl.Set]]:
    """The instances that can run after all others of their strip, or else before them."""
    bulk = {each: each.domain for each in sums}
    for each in scop.dependences:
        if (own := each.source if is_last else each.sink) in bulk:
            pairs = each.pairs.intersect(
                strips[each.source].apply_range(strips[each.sink].reverse())
            )
            bulk[own] = bulk[own].subtract(pairs.domain() if is_last else pairs.range())
    return {s: _whole_sums(s, at, strips[s], bulk[s].coalesce()) for s, at in sums.items()}


def _is_general(
    bulk: dict[ScopStatement, list[isl.Set]], strips: dict[ScopStatement, isl.Map]
) -> bool:
    """Whether each sum has a product in more strips than just one at an end."""
    numbers = (full.union(last).apply(strips[each]) for each, (full, last) in bulk.items())
    return not any(each.is_empty() or each.is_singleton() for each in numbers)


def run_terms_outermost(context: Context, tree: LoopTree, size: int = 1) -> Strips:
    """In strips of `size` terms, each with its product apart. With 1, there are no strips."""
    with model(context.sch, tree.loop) as scop:
        plane, sums = _find_plane(scop)
        times = {each: to_time(each, [aff]) for each, aff in plane.items()}
        if size > 1:
            numbers = {each: tile_of(aff, size) for each, aff in plane.items()}
            strips = {each: to_time(each, [aff]) for each, aff in numbers.items()}
            options = ((place, _find_bulk(scop, strips, sums, place > 0)) for place in (2, 0))
            place, bulk = next((each for each in options if _is_general(each[1], strips)), (0, {}))
            if not bulk:
                raise DeclinedError("all the terms of a strip depend on each other")
            times = {each: to_time(each, [numbers[each], 1, plane[each]]) for each in plane}
            for at, (each, points) in enumerate((s, x) for s, own in bulk.items() for x in own):
                apart = to_time(each, [numbers[each], place, at]).intersect_domain(points)
                times[each] = times[each].subtract_domain(points).union(apart)
        first, at = next(iter(sums.items()))
        text, axis = spell(times), first.loops[at].var_name.value
    made = read_trees(context.sch, context.sch.reschedule(tree.loop, text), len(tree.outer))
    tops = [each for each in made if isinstance(each, LoopTree)]
    for inner in (inner for top in tops for inner in top.subtrees):
        distribute(context, inner)
    return Strips([read_tree(context.sch, top.loop) for top in tops], axis)
