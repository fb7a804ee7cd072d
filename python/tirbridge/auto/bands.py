"""Finds hyperplanes with isl's scheduler, and spells the times that `reschedule` takes."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import islpy as isl

from tirbridge.analysis.boxes import IN, OUT, SET
from tirbridge.analysis.isl_encoding import budget
from tirbridge.analysis.polyhedra import Scop, ScopStatement, join
from tirbridge.auto.loop_trees import look_at_loop
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.primitives.polyhedral import find_scop_blocks
from tirbridge.schedule.schedule import Schedule

Hyperplane = Mapping[ScopStatement, isl.Aff]
"""No dependence goes from a higher value to a lower one."""

# Its steps take longer than those of other questions, and longer the more it has taken.
_OPERATIONS, _MOST_STATEMENTS = 400_000, 24


@contextmanager
def model(sch: Schedule, loop: Loop) -> Iterator[Scop]:
    with look_at_loop(sch, loop) as (step, op):
        blocks = find_scop_blocks(step, op)
        if len(blocks) > _MOST_STATEMENTS:
            step.refuse(f"it has more than {_MOST_STATEMENTS} statements")
        yield Scop(step.analysis, op, blocks)


def find_band(scop: Scop) -> list[Hyperplane]:
    """The outermost that isl finds, whose members may be tiled and permuted."""
    context = scop.space.context.get_ctx()
    context.set_schedule_maximize_band_depth(1)
    context.set_schedule_whole_component(1)
    context.set_schedule_treat_coalescing(0)
    constraints = isl.ScheduleConstraints.on_domain(scop.domain).set_context(scop.space.context)
    if scop.dependences:
        # Without the bounds of the loops, its linear programs stay small.
        pairs = join(
            each.pairs.gist_domain(each.source.domain).gist_range(each.sink.domain).remove_divs()
            for each in scop.dependences
        )
        constraints = constraints.set_validity(pairs.coalesce())
    with budget(_OPERATIONS):
        node = constraints.compute_schedule().get_root().child(0)
    if node.get_type() != isl.schedule_node_type.band or not node.band_get_permutable():
        return []
    members, band = node.band_get_partial_schedule(), list[Hyperplane]()
    for at in range(node.band_n_member()):
        member, plane = members.get_union_pw_aff(at), {}
        for each in scop.statements:
            space = each.domain.get_space().from_domain().add_dims(OUT, 1)
            pieces = member.extract_pw_aff(space.align_params(member.get_space())).get_pieces()
            if not pieces:
                return []
            plane[each] = pieces[0][1]
        band.append(plane)
    return band


def counter_of(statement: ScopStatement, loop: int) -> isl.Aff:
    return isl.Aff.var_on_domain(isl.LocalSpace.from_space(statement.domain.get_space()), SET, loop)


def loop_of(aff: isl.Aff) -> int | None:
    """The number of the loop that it follows, if it follows just one."""
    used = [at for at in range(aff.dim(IN)) if not aff.get_coefficient_val(IN, at).is_zero()]
    return used[0] if len(used) == 1 else None


def tile_of(aff: isl.Aff, size: int) -> isl.Aff:
    return aff.scale_down_val(size).floor()


def to_time(statement: ScopStatement, parts: Sequence[isl.Aff | int]) -> isl.Map:
    zero = isl.Aff.zero_on_domain(isl.LocalSpace.from_space(statement.domain.get_space()))
    time = isl.Map.from_domain(isl.Set.universe(statement.domain.get_space()))
    for part in parts:
        aff = zero.add_constant_val(part) if isinstance(part, int) else part
        time = time.flat_range_product(isl.Map.from_aff(aff))
    return time


def spell(times: Mapping[ScopStatement, isl.Map]) -> str:
    """Without what the loops' bounds imply, and with the names of those loops."""
    named = []
    for statement, time in times.items():
        time = time.gist_domain(statement.domain).coalesce()
        for at, loop in enumerate(statement.loops):
            if (name := loop.var_name.value).isascii() and name.isidentifier() and len(name) < 3:
                time = time.set_dim_name(IN, at, name.replace("or", "o"))
        named.append(time.drop_unused_params())
    return str(join(named))
