"""Prepares nests with shared or slanted loops, or with recurrences, for the rules for GPUs."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial, reduce

import islpy as isl

from tirbridge.auto.bands import find_band, model, spell, to_time
from tirbridge.auto.blocking import run_terms_outermost
from tirbridge.auto.gpu.device import Gpu
from tirbridge.auto.loop_trees import LoopTree, find_trees, is_independent
from tirbridge.auto.protocol import DeclinedError, Outcome, Rule, Subject, apply_first, attempt
from tirbridge.auto.triangles import rectangularize
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

Stage = tuple[Gpu, Block]
"""A block, with the context that says which of its loops the host runs."""

# With fewer points on a wavefront, its launch takes longer than one thread would.
_LEAST_FRONT = 64


def _run_wavefronts(tree: LoopTree, device: Gpu, subject: Subject) -> Outcome:
    """No dependence stays within a level of the sum of a band's hyperplanes."""
    nest = subject.nest
    if nest.count() < _LEAST_FRONT * max(axis.size for axis in nest.axes):
        raise DeclinedError("its wavefronts would be short")
    with model(device.sch, tree.loop) as scop:
        if len(band := find_band(scop)) < 2:
            raise DeclinedError("isl finds no two of its loops that can be skewed")
        planes = {each: [plane[each] for plane in band] for each in scop.statements}
        text = spell(
            {s: to_time(s, [reduce(isl.Aff.add, own), *own[:-1]]) for s, own in planes.items()}
        )
    device.sch.reschedule(tree.loop, text)
    return Outcome(f"the host runs wavefronts of {len(band)} of its loops")


def _open(device: Gpu, tree: LoopTree, is_final: bool = False) -> Iterator[Stage]:
    """With `is_final`, its loops were generated, and are not generated again."""
    sch, own = device.sch, replace(device, outer=tree.outer)
    nests = sorted(map(own.read_with_loops, tree.blocks), key=lambda nest: -nest.count())
    if not all(nest.outputs for nest in nests):
        return
    heavy, is_free = nests[0], is_independent(sch, tree.loop)
    is_sum = heavy.reduced and not (heavy.reads_its_output or heavy.is_slanted())
    if not nests[1:] and (is_sum or is_free):
        if not heavy.is_slanted(heavy.reduced):
            attempt(sch, rectangularize, own, heavy)
        yield own, heavy.block
        return
    if is_free:
        return
    is_factorization = heavy.is_contraction and heavy.reads_its_output and heavy.is_slanted()
    tries = (
        attempt(sch, run_terms_outermost, own, tree) if is_factorization and not is_final else []
    )
    for strips in tries:
        own.report(heavy, "interchange", f"the host runs {strips.axis}, and threads each term")
        for inner in (inner for top in strips.trees for inner in top.subtrees):
            yield from _open(device, inner, True)
        return
    has_threads = any(is_independent(sch, each.loop) for each in tree.walk())
    if has_threads or is_final or any(n.reduced and not n.reads_its_output for n in nests):
        for each in tree.subtrees:
            yield from _open(device, each, is_final)
    elif tree.subtrees:
        apply_first(own, [Rule("wavefront", partial(_run_wavefronts, tree))], Subject(heavy))


def open_nests(device: Gpu, nests: list[Nest]) -> list[Stage] | None:
    """Returns the stages that lie in loops of the host. It is None if no nest needed this."""
    trees = find_trees(device.sch, nests, {n.block for n in nests if n.is_irregular} - device.done)
    found = [stage for each in trees for stage in _open(device, each)]
    return [(own, block) for own, block in found if own.outer] if trees else None
