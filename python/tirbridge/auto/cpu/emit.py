"""The one emitter for CPUs: turns a plan into public steps."""

import math
from itertools import pairwise
from typing import NamedTuple

from tirbridge.auto.cpu.copies import finish_copy
from tirbridge.auto.cpu.instructions import windows
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.packing import needs_unfolding, tile_layout
from tirbridge.auto.cpu.plan import CpuPlan, Pack
from tirbridge.auto.cpu.terms import Term
from tirbridge.auto.normalize import find_drain, find_fillers, ragged_axes, stage
from tirbridge.auto.protocol import DeclinedError, attempt
from tirbridge.layout.index_map import IndexMap
from tirbridge.layout.tracing import fresh_indices
from tirbridge.schedule.computation import Nest, Use
from tirbridge.schedule.handles import Block, Loop


class Emitted(NamedTuple):
    block: Block
    """The block of the register tile."""
    has_epilogue: bool


class _PlanEmitter:
    def __init__(self, machine: Machine, nest: Nest, plan: CpuPlan, terms: list[Term]) -> None:
        self._machine, self._sch, self._nest, self._plan = machine, machine.sch, nest, plan
        self._terms, self._instruction = terms, plan.tile.instruction
        self._windows = windows(self._instruction)
        self._block = nest.block
        self._copies: dict[Pack, Block] = {}

    def _lay_out(self, block: Block, use: Use, operand: int, pack: Pack | None) -> None:
        """A constant has no `pack`, and neither has the output, which is operand 0."""
        is_tiled, is_whole = not pack or pack.is_tiled, not pack.depth if pack else operand > 0
        window = self._windows.get(operand)
        if window and use.scope != window.wanted.scope:
            self._sch.set_scope(block, use.name, window.wanted.scope)
        if not is_tiled and (not window or window.fits(self._nest, use)):
            return
        layout = tile_layout(self._nest, use, self._plan, window, is_tiled, is_whole)
        if (results := layout(*(indices := fresh_indices(len(use.shape))))) == indices:
            return
        # With another rank, a call can never take an array that was not packed for one that was.
        lead = [0] * (use.is_parameter and len(results) == len(indices))
        index_map = IndexMap(indices, [*lead, *results])
        self._sch.transform_layout(block, use.name, index_map, 0 if is_whole or window else None)

    def _needs_unfolding(self, pack: Pack) -> bool:
        return needs_unfolding(self._nest, self._plan.tile, self._terms, pack.term, pack.is_tiled)

    def _stage_for_intrinsic(self) -> Block:
        """Give scratch to the output and to the packed inputs. Returns the output's copy."""
        sch, nest, packs = self._sch, self._nest, self._plan.packs
        unfolded = {pack.term + 1 for pack in packs if self._needs_unfolding(pack)}
        output = nest.outputs[0]
        is_padded = bool(ragged_axes(nest, self._instruction.steps) & output.axes)
        # Padding gives it scratch too.
        if not (is_padded and all(map(output.is_plain_in, output.axes))):
            unfolded.add(0)
        stored = [
            name for name, each in self._machine.laid_out.items() if each == self._instruction
        ]
        stored += self._plan.constants
        now = stage(self._machine, nest, unfolded, self._instruction.steps, stored)
        fillers = find_fillers(sch, nest.block)
        for pack in packs:
            name = now.operands[pack.term + 1].name
            is_staged = name != nest.operands[pack.term + 1].name
            self._copies[pack] = (
                fillers[name] if is_staged else sch.cache_read(nest.block, name, "global")
            )
        return find_drain(sch, nest.block)

    def _stage_terms(self) -> None:
        sch, block = self._sch, self._block
        for pack in self._plan.packs:
            term = self._terms[pack.term]
            if term.weight:
                copy = sch.cache_expression(block, [use.name for use in term.uses])
            elif self._needs_unfolding(pack):
                copy = sch.reindex(block, term.uses[0].name)
            else:
                copy = sch.cache_read(block, term.uses[0].name, "global")
            self._copies[pack] = copy

    def _stage_output(self) -> Block:
        output = self._nest.outputs[0]
        if all(output.dimension_of(axis) is not None for axis in output.axes):
            return self._sch.cache_write(self._block, output.name, "local")
        return self._sch.reindex(self._block, ("write", 0))

    def _tile(self, tops: dict[int, Loop], units: dict[int, int]) -> tuple[list[Loop], list[Loop]]:
        """Split each axis, whose loop takes steps of `units`. Returns the plan's and the tile's."""
        plan, parts, inside = self._plan, {}, {}
        for axis, loop in tops.items():
            steps = [level.step for level in plan.loops if level.axis == axis]
            unit = units.get(axis, 1)
            has_own = steps[-1] > unit
            factors = [a // b for a, b in pairwise([*steps, *[unit] * has_own])]
            parts[axis] = self._sch.split(loop, [None, *factors]) if factors else [loop]
            if has_own:
                inside[axis] = parts[axis].pop()
        outer = [parts[level.axis].pop(0) for level in plan.loops]
        return outer, [inside[axis] for axis in plan.tile.counts if axis in inside]

    def _combine(self, block: Block) -> None:
        """Let the partial results of each sum meet as a tree, rather than one after another."""
        sch, nest = self._sch, self._machine.read(block)
        if nest.count(nest.spatial) > 1:
            sch.reorder(*nest.loops(nest.spatial + nest.reduced))
        # Or LLVM would put the sums in its lanes, and gather their terms.
        for axis in (nest.axes[at] for at in nest.spatial):
            if axis.size > 1 and axis.is_constant:
                sch.unroll(axis.loop)
        sch.annotate(block, "reassociate", True)
        if nest.has_init:
            sch.decompose_reduction(block, nest.axes[nest.reduced[-1]].loop)

    def _move_sums(self, start: Block | None, drain: Block, home: Loop, depth: int) -> None:
        """Copy in and out just the sums of one iteration of `home`, which has `depth` loops."""
        self._sch.reverse_compute_at(drain, home)
        if start:
            self._sch.compute_at(start, home)
            steps = {level.axis: level.step for level in self._plan.loops[:depth]}
            count = math.prod(steps.get(at, self._nest.axes[at].size) for at in self._nest.spatial)
            # A sum that may be empty leaves elements that no iteration reads, but all must copy.
            if self._machine.read(start).count() > 2 * count:
                raise DeclinedError("its copies do not shrink to a tile")

    def _store_constants(self) -> None:
        for at, term in enumerate(self._terms):
            readers = (copy for pack, copy in self._copies.items() if pack.term == at)
            reader = next(readers, self._block)
            for use in (use for use in term.uses if use.name in self._plan.constants):
                self._lay_out(reader, use, at + 1, None)

    def run(self, epilogue: Block | None) -> Emitted:
        sch, machine, nest, plan = self._sch, self._machine, self._nest, self._plan
        intrinsic, steps = self._instruction.intrinsic, self._instruction.steps
        is_partial = not intrinsic and not plan.tile.has_lanes
        if intrinsic:
            self._store_constants()
            drain = self._stage_for_intrinsic()
        else:
            self._stage_terms()
            self._store_constants()
            drain = nest.block if is_partial else self._stage_output()
        has_epilogue = bool(
            epilogue and not is_partial and attempt(sch, sch.reverse_compute_inline, epilogue)
        )
        staged = machine.read(nest.block)
        start = None if is_partial else find_fillers(sch, nest.block).get(staged.outputs[0].name)
        scratch = {pack: sch.get(copy).writes[0] for pack, copy in self._copies.items()}

        tops, lanes = dict(enumerate(staged.loops(range(len(staged.axes))))), []
        # Split off first, an instruction stays clear of the test for a ragged edge.
        for axis, step in steps.items() if intrinsic or is_partial else ():
            tops[axis], inner = sch.split(tops[axis], [None, step])
            lanes.append(inner)
        if is_partial:
            self._block = sch.rfactor(lanes[0], -1)
        loops, tile = self._tile(tops, steps if lanes else {})
        if not lanes:
            lanes = [tile.pop()]
        sch.reorder(*loops, *tile, *lanes)

        summed = [at for at, level in enumerate(plan.loops) if nest.axes[level.axis].is_reduce]
        depth = summed[0] if summed else len(loops)
        is_small = summed == list(range(depth, len(loops)))
        home = loops[depth - 1] if depth else None
        if home is None and nest.is_nested and not is_partial:
            home = sch.add_unit_loop(loops[0])
        # Otherwise the sums stay whole, and are copied before and after all the loops.
        is_moved = bool(home and attempt(sch, self._move_sums, start, drain, home, depth))
        if is_partial and home and not is_moved:
            raise DeclinedError("its partial results cannot be combined tile by tile")
        uses = {use.name: use for use in staged.inputs}
        for pack, copy in self._copies.items():
            if pack.depth:
                sch.compute_at(copy, loops[pack.depth - 1])
            self._lay_out(copy, uses[scratch[pack]], pack.term + 1, pack)
            finish_copy(machine, copy)
        if not is_partial:
            self._lay_out(self._block, staged.outputs[0], 0, None)
            for copy in filter(None, (start, drain)):
                finish_copy(machine, copy, is_small and is_moved)

        has_init = bool(summed) and (nest.has_init or is_partial)
        if intrinsic and has_init:
            finish_copy(machine, sch.decompose_reduction(self._block, loops[depth]), is_small)
        if not intrinsic:
            sch.vectorize(lanes[0])
        for loop in (*tile, *(each for each, at in zip(loops, plan.loops) if at.is_unrolled)):
            sch.unroll(loop)
        if has_init and not intrinsic:
            sch.decompose_reduction(self._block, loops[depth])
        if is_partial:
            self._combine(drain)
        if plan.threads:
            shared = loops[: plan.threads]
            extents = [sch.get(loop).extent for loop in shared]
            first = next((at for at, extent in enumerate(extents) if extent != 1), 0)
            machine.share_all(shared[first:])
        if intrinsic:
            self._block = sch.tensorize(lanes[0] if lanes else self._block, intrinsic.name)
        return Emitted(self._block, has_epilogue)


def emit(
    machine: Machine, nest: Nest, plan: CpuPlan, terms: list[Term], epilogue: Block | None = None
) -> Emitted:
    """`epilogue` becomes part of the tile's write-back, if it can."""
    return _PlanEmitter(machine, nest, plan, terms).run(epilogue)
