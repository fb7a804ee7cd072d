"""The one model of a CPU: the cycles of a plan, from a core's units, its caches and its peers."""

import math
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import pairwise, takewhile
from typing import NamedTuple

from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.cpu.packing import needs_unfolding
from tirbridge.auto.cpu.plan import CpuPlan, Instruction, Level, Pack, Tile
from tirbridge.auto.cpu.terms import (
    LINE,
    PAGE,
    AccessPattern,
    Term,
    WorkingSet,
    load_of,
    split_formula,
)
from tirbridge.schedule.computation import Nest

# Recent cores start two loads and two multiply-adds in a cycle, and finish one in four.
_UNITS, _LATENCY = 2, 4
# Cycles for each vector that is copied, and more for each that is also transposed.
_COPIED, _TURNED = 2.0, 5.0
# Cycles to enter and leave the loops of one tile, and to start and join the threads.
_STARTED, _FORKED = 20, 3000
# The steps of a sum that is short enough to overlap the next one.
_OVERLAPPED = 8
# AMX has eight registers of its own, of 1 KiB each.
_TILE_BITS = 8 * 8192
# A prefetcher follows this many runs of lines at a time.
_STREAMS = 16
# The bytes that a core has under way while it computes.
_BURST = 8192
# Cycles for each line of a constant, which the rest of a model has pushed out to memory.
_COLD = 16
# The share of those cycles that enough arithmetic hides.
_HIDDEN = 0.85
# The share of the second-level cache that a panel may take, if the next is to be fetched beside it.
_PANEL = 0.16


class _CacheLevel(NamedTuple):
    room: float
    cycles: float
    """For each line that it takes from the next level."""
    exposed: float
    """The share of those cycles that arithmetic does not hide."""
    lead: float
    """The cycles that the start of a run takes, before the prefetcher has caught up."""


class _Stream(NamedTuple):
    """A buffer as the loops see it."""

    sets: list[WorkingSet]
    """What they touch of it from each depth on."""
    axes: Collection[int]
    depth: int
    """The number of loops outside the life of its scratch."""
    is_stored: bool = False
    """Whether it is a constant in the layout of its tiles."""


class _Loops(NamedTuple):
    levels: Sequence[Level]
    extents: list[list[int]]
    """At each depth, the steps of each axis that the loops from there on take."""
    visits: list[float]
    """How often each depth is reached."""


class _Operand(NamedTuple):
    """What a term takes for one instruction."""

    has_row: bool
    has_column: bool
    loads: float
    ops: float
    registers: int
    is_aliased: bool
    """Whether its rows compete for one set of the first-level cache."""


class Microkernel(NamedTuple):
    """A tile, and the terms that it finds ready in scratch or in a constant's own layout."""

    tile: Tile
    packed: frozenset[int]
    tiled: frozenset[int]


class CostModel:
    def __init__(self, machine: Machine, nest: Nest) -> None:
        self.nest, self.lanes, self._target = nest, machine.lanes(nest), machine.target
        self._sizes = [axis.size for axis in nest.axes]
        self._constants, self._laid_out = frozenset(machine.constants), frozenset(machine.laid_out)
        self._own = split_formula(nest)
        self._terms: dict[Instruction, tuple[list[Term], int]] = {}
        self._kernels: dict[Microkernel, float] = {}
        self._known_operands: dict[object, list[_Operand]] = {}
        self._unfolded: dict[tuple[Tile, int, bool], bool] = {}
        self._output = AccessPattern(nest.outputs[0])
        caches = self._target.caches
        self._ways = caches.l1 // PAGE
        self._caches = (
            _CacheLevel(0.8 * caches.l1, 2, 0.1, 3),
            _CacheLevel(0.55 * caches.l2, 7, 0.3, 24),
        )
        uses = (*nest.inputs, *nest.outputs)
        self._is_cached = sum(use.size * use.width for use in uses) <= self._caches[-1].room

    def terms(self, instruction: Instruction) -> list[Term]:
        return self._split(instruction)[0]

    def _split(self, instruction: Instruction) -> tuple[list[Term], int]:
        if (intrinsic := instruction.intrinsic) is None:
            return self._own
        if instruction not in self._terms:
            ops = dict(zip(instruction.operands, intrinsic.ops))
            terms = [load_of(use, ops[at]) for at, use in enumerate(self.nest.operands) if at]
            self._terms[instruction] = terms, max(ops[0], 1)
        return self._terms[instruction]

    def _registers(self, instruction: Instruction, operand: int) -> int:
        """Those that one instruction takes for an operand of the block."""
        if (intrinsic := instruction.intrinsic) is None:
            return max(instruction.extents[0][1] // self.lanes, 1)
        use = intrinsic.desc.operands[instruction.operands.index(operand)]
        return -(-use.size * use.width * 8 // self._target.vector_bits)

    def _load(self, pattern: AccessPattern, lane: int) -> tuple[float, float]:
        """The load slots and the shuffles for one vector along `lane`."""
        stride, period = pattern.step(lane)
        if stride == 0:
            return 1, 0 < period < self.lanes or pattern.use.width < 4
        if stride is None or abs(stride) > 4 or period % self.lanes:
            return self.lanes * _UNITS, 0
        if stride == 1:
            # A load that crosses the end of a line takes two slots.
            length = self.lanes * pattern.use.width
            return 1 + (not pattern.is_aligned(lane, length)) * length / LINE, 0
        return abs(stride), abs(stride)

    def _operands(self, kernel: Microkernel) -> list[_Operand]:
        (instruction, row, _, column, _), packed, tiled = kernel
        key = instruction, row, column, packed, tiled
        if key in self._known_operands:
            return self._known_operands[key]
        found, lane = [], instruction.extents[0][0] if instruction.extents else -1
        for at, term in enumerate(self.terms(instruction)):
            count = self._registers(instruction, at + 1)
            loads, ops, held = float(count), float(term.weight), count
            if instruction.intrinsic:
                held *= 1 + (term.weight > 1)
            elif at in packed:
                ops, held = 0, 1
            else:
                costs = [self._load(each, lane) for each in term.patterns]
                if at in tiled:
                    costs = [(1, lane not in use.axes and use.width < 4) for use in term.uses]
                count = count if lane in term.axes else 1
                loads = count * sum(slots for slots, _ in costs)
                ops, held = count * (ops + sum(shuffles for _, shuffles in costs)), 1
            apart = row is not None and at not in tiled and term.patterns[0].step(row)[0]
            is_aliased = bool(apart) and (apart or 0) * term.uses[0].width % PAGE == 0
            found.append(
                _Operand(row in term.axes, column in term.axes, loads, ops, held, is_aliased)
            )
        self._known_operands[key] = found
        return found

    def spare_registers(self, kernel: Microkernel) -> int:
        tile = kernel.tile
        sums = tile.height * tile.width * self._registers(tile.instruction, 0)
        # What the rows share is loaded first, and kept.
        held, passing = 0, 1 + 2 * (self._split(tile.instruction)[1] > 2)
        for has_row, has_column, _, ops, registers, _ in self._operands(kernel):
            if tile.height > 1 and not has_row:
                held += registers * (tile.width if has_column else 1)
            else:
                passing = max(passing, registers + (ops > 0))
        intrinsic = tile.instruction.intrinsic
        has_tiles = intrinsic and "amx-tile" in intrinsic.features
        count = (
            _TILE_BITS // self._target.vector_bits if has_tiles else self._target.vector_registers
        )
        return count - sums * len(self.nest.outputs) - held - passing

    def _step(self, kernel: Microkernel, height: int, width: int, latency: int) -> float:
        """The cycles in which so many instructions each take one step of the reduction."""
        instruction = kernel.tile.instruction
        chains = 1 if instruction.intrinsic else self._registers(instruction, 0)
        ops, loads, waits = float(height * width * chains * self._split(instruction)[1]), 0.0, 0
        for has_row, has_column, slots, own, _, is_aliased in self._operands(kernel):
            count = (height if has_row else 1) * (width if has_column else 1)
            loads, ops = loads + count * slots, ops + count * own
            waits += max(height - self._ways + 2, 0) * is_aliased
        return max(ops / _UNITS, loads / _UNITS, latency) + 0.3 * loads + 0.5 + waits

    def compute(self, kernel: Microkernel) -> float:
        """The cycles of the tiles and their write-back, if nothing waited for memory."""
        if (known := self._kernels.get(kernel)) is not None:
            return known
        nest, tile = self.nest, kernel.tile
        steps = tile.instruction.steps
        trips = [-(-size // steps.get(at, 1)) for at, size in enumerate(self._sizes)]
        parts, doubled = [], 1.0
        for axis, count in ((tile.row, tile.height), (tile.column, tile.width)):
            whole, rest = (1, 0) if axis is None else divmod(trips[axis], count)
            parts.append([(whole, count), (1, rest)][: 1 + bool(rest)])
            # A ragged tile needs a second copy of the code, and a symbolic edge needs several.
            doubled += (
                0.03 if axis is not None and not nest.axes[axis].is_constant else 0.01 * bool(rest)
            )
        depth = math.prod(trips[at] for at in nest.reduced)
        others = math.prod(trips[at] for at in nest.spatial if at not in tile.counts)
        is_short = not tile.has_lanes and depth <= _OVERLAPPED
        latency, started = (1, 2) if is_short else (_LATENCY, _STARTED)
        total = others * sum(
            a * b * (depth * self._step(kernel, height, width, latency) + started)
            for a, height in parts[0]
            for b, width in parts[1]
        )
        results = nest.count(nest.spatial)
        if not tile.has_lanes:
            total += results * (2 * self.lanes.bit_length() + self._registers(tile.instruction, 0))
        else:
            is_straight = self._output.step(tile.instruction.lane or 0)[0] == 1
            is_paired = tile.row is not None and self._output.step(tile.row)[0] == 1
            short = self.lanes / min(tile.height if is_paired else 1, self.lanes)
            total += results / self.lanes * (_COPIED + (not is_straight) * _TURNED * (1 + short))
        self._kernels[kernel] = total * doubled
        return total * doubled

    def reads_stored(self, kernel: Microkernel) -> bool:
        """Whether it reads a constant in tiles, which an earlier version may have laid out."""
        is_laid_out = any(use.name in self._laid_out for use in self.nest.inputs)
        return is_laid_out or bool(kernel.tiled - kernel.packed)

    def pays_for_threads(self, kernel: Microkernel) -> bool:
        """With a symbolic size, each call decides."""
        return bool(self.nest.symbols) or self.compute(kernel) > 2 * _FORKED

    def _scratch(self, kernel: Microkernel, number: int) -> Callable[[Sequence[int]], WorkingSet]:
        terms, is_tiled = self.terms(kernel.tile.instruction), number in kernel.tiled
        key = kernel.tile._replace(height=1, width=1), number, is_tiled
        if key not in self._unfolded:
            self._unfolded[key] = needs_unfolding(self.nest, kernel.tile, terms, number, is_tiled)
        return partial(self._packed, terms[number], self._unfolded[key])

    def _packed(self, term: Term, is_unfolded: bool, extents: Sequence[int]) -> WorkingSet:
        count = math.prod([extents[at] for at in term.axes])
        if not is_unfolded:
            own = term.patterns[0].footprint(extents)
            count = min(count, own.runs * own.length // term.uses[0].width)
        return WorkingSet(1, count * term.width, count * term.width)

    def _dense(self, pattern: AccessPattern, extents: Sequence[int]) -> WorkingSet:
        count = math.prod([extents[at] for at in pattern.use.axes]) * pattern.use.size
        length = count // self.nest.count(pattern.use.axes) * pattern.use.width + 1
        return WorkingSet(1, length, length)

    def copying(self, kernel: Microkernel, term_number: int) -> float:
        """The cycles to pack all of a term once, if nothing waited for memory."""
        tile = kernel.tile
        term = self.terms(tile.instruction)[term_number]
        length = self._scratch(kernel, term_number)(self._sizes).length
        each = _COPIED + (0 if tile.instruction.intrinsic else term.weight / _UNITS)
        lane = tile.column if tile.column in term.axes else tile.row
        if term_number in kernel.tiled and lane is not None:
            is_turned = term.patterns[0].step(lane)[0] != 1 or tile.instruction.intrinsic
            each += _TURNED * bool(is_turned)
            each *= max(self.lanes / tile.span(lane), 1)
            axis = self.nest.axes[lane]
            if is_turned and not axis.is_constant and axis.size < self.lanes:
                # Only whole squares are transposed in registers.
                each = _COPIED * self.lanes
        return length * 8 / self._target.vector_bits * each

    def _streams(
        self, plan: CpuPlan, kernel: Microkernel, loops: _Loops, home: int
    ) -> list[_Stream]:
        packs, sums = {pack.term: pack for pack in plan.packs}, load_of(self.nest.outputs[0])
        streams = [
            _Stream([self._packed(sums, True, each) for each in loops.extents], sums.axes, home)
        ]
        for at, term in enumerate(self.terms(plan.tile.instruction)):
            if (pack := packs.get(at)) and pack.is_tiled:
                sets = list(map(self._scratch(kernel, at), loops.extents))
                streams.append(_Stream(sets, term.axes, pack.depth))
                continue
            for pattern in term.patterns:
                is_dense = pattern.use.name in plan.constants
                measure = partial(self._dense, pattern) if is_dense else pattern.footprint
                sets = list(map(measure, loops.extents))
                is_stored = is_dense or pattern.use.name in self._laid_out
                streams.append(_Stream(sets, pattern.use.axes, 0, is_stored))
        return streams

    def _waits(
        self, cache: _CacheLevel, streams: list[_Stream], loops: _Loops, compute: float
    ) -> tuple[float, float]:
        """The cycles in which `cache` is being filled, and those of them that nothing hides."""
        count = len(loops.levels)
        rooms = (sum(s.sets[max(at, s.depth)].room for s in streams) for at in range(count))
        kept = next((at for at, room in enumerate(rooms) if room <= cache.room), count)
        busy = exposed = 0.0
        for stream in (each for each in streams if kept > each.depth):
            own = _traffic(cache, stream.sets, kept - 1, loops.visits)
            # What is used several times is all fetched during the first of them.
            passes = math.prod(
                loops.visits[at + 1] / loops.visits[at]
                for at in range(kept - 1, count)
                if loops.levels[at].axis not in stream.axes and stream.sets[at + 1].room > _BURST
            )
            stalls = _stalls(cache, stream.sets, kept - 1, loops.visits)
            burst = own - compute / passes if passes > 1 and not stream.is_stored else 0
            busy, exposed = busy + own + stalls, exposed + max(own * cache.exposed, burst) + stalls
        return busy, exposed

    def _first_reads(self, stream: _Stream, loops: _Loops, work: float) -> float:
        """The cycles in which a stored constant is awaited, beside those of all other `work`.

        While the tiles read one panel again and again, the lowering has them fetch the next.
        """
        trips = [inner / outer for outer, inner in pairwise(loops.visits)]
        running = [at for at, count in enumerate(trips) if count > 1]
        again = [at for at in running if loops.levels[at].axis not in stream.axes]
        whole = stream.sets[0].lines * _COLD

        def waits(passes: float, fetches: float = 1) -> float:
            return whole * (1 + (1 - _HIDDEN) * (fetches - 1)) - _HIDDEN * min(whole, work / passes)

        if not again:
            return waits(1)
        outer = [at for at in running if at < again[-1] and at not in again]
        inner = [loops.levels[at].axis for at in running if at > again[-1]]
        passes, panel = math.prod(trips[at] for at in again), stream.sets[again[-1]]
        unfetched = waits(passes, passes if panel.length > self._caches[-1].room else 1)
        # A block of a reduce axis that is not the first of the layout lies in pieces.
        is_in_pieces = any(loops.levels[at].axis in {*inner} - {*inner[:1]} for at in outer)
        if not outer or is_in_pieces or panel.length > _PANEL * self._target.caches.l2:
            return unfetched
        passes = math.prod(trips[at] for at in again if at < outer[-1])
        return min(unfetched, panel.lines * _COLD + waits(passes, passes))

    def cycles(self, plan: CpuPlan) -> float:
        """The mean of its time on one core, and its time on all of them times their number."""
        nest, sizes = self.nest, self._sizes
        loops = _Loops(plan.loops, [list(sizes)], [1.0])
        for axis, step, _ in plan.loops:
            inner = loops.extents[-1].copy()
            inner[axis] = min(step, inner[axis])
            loops.extents.append(inner)
            loops.visits.append(math.prod([-(-size // n) for size, n in zip(sizes, inner)]))
        summed = [at for at, level in enumerate(plan.loops) if nest.axes[level.axis].is_reduce]
        home = summed[0] if summed else len(plan.loops)
        kernel = kernel_of(plan, self.terms(plan.tile.instruction))
        compute = self.compute(kernel) + self._loop_overhead(plan, summed, loops.visits)

        streams = self._streams(plan, kernel, loops, home)
        (near, near_exposed), (far, far_exposed) = (
            self._waits(cache, streams, loops, compute) for cache in self._caches
        )
        last = self._caches[-1]
        if not self._is_cached:
            results = [self._output.footprint(each) for each in loops.extents[: home + 1]]
            written = _traffic(last, results, home, loops.visits)
            stalls = _stalls(last, results, home, loops.visits)
            far, far_exposed = far + written + stalls, far_exposed + written * last.exposed + stalls
        alone = max(compute + near_exposed + far_exposed, max(near, far) + 0.2 * compute)
        alone += sum(self._first_reads(each, loops, alone) for each in streams if each.is_stored)
        plain = self._constants.difference(plan.constants)
        alone += sum(u.size * u.width / LINE * _COLD for u in nest.inputs if u.name in plain)
        alone += sum(self._pack(kernel, pack, loops) for pack in plan.packs if pack.depth)
        ahead = [self._pack(kernel, pack, loops) for pack in plan.packs if not pack.depth]

        cores, tasks = self._target.num_cores, loops.visits[plan.threads]
        # Cores never run at quite the same speed, so the last task is always waited for.
        shared = alone * cores * (-(-tasks // cores) + 0.1 * (tasks > 1)) / tasks
        forks = _FORKED * (1 + len(ahead)) * (tasks > 1)
        # With a symbolic size, a call that has little work does not wake the threads.
        is_woken = not nest.symbols or alone > 2 * _FORKED
        return (alone + shared) / 2 + sum(ahead) + forks * is_woken

    def _loop_overhead(self, plan: CpuPlan, summed: list[int], visits: list[float]) -> float:
        """Of short loops, and of sums that go through memory between blocks of the reduction."""
        tile, total = plan.tile, 0.0
        inner = max((at + 1 for at in range(len(plan.loops)) if at not in summed), default=0)
        if summed and summed[0] < inner:
            total += visits[inner] * (_STARTED + _COPIED * tile.height * tile.width)
        rolled = [at for at in summed if not plan.loops[at].is_unrolled]
        rolled = [at for at in rolled if visits[at + 1] > visits[at]]
        return total + sum(visits[at + 1] + 2 * visits[at] for at in rolled if at >= inner) / 2

    def _pack(self, kernel: Microkernel, pack: Pack, loops: _Loops) -> float:
        term, last = self.terms(kernel.tile.instruction)[pack.term], self._caches[-1]
        own, visits = loops.extents[pack.depth], loops.visits[pack.depth :]
        parts = math.prod([-(-self._sizes[at] // own[at]) for at in term.axes])
        total = self.copying(kernel, pack.term) * visits[0] / parts
        # Nothing else runs while the copy waits for memory.
        for pattern in () if self._is_cached else term.patterns:
            fetch = last, [pattern.footprint(own)], 0, visits
            total += _traffic(*fetch) + _stalls(*fetch)
        written = self._scratch(kernel, pack.term)(own)
        return total + (written.room > last.room) * _traffic(last, [written], 0, visits)


def _traffic(
    cache: _CacheLevel, sets: Sequence[WorkingSet], depth: int, visits: list[float]
) -> float:
    """The cycles to fetch what the loops from `depth` on touch, each time that they run."""
    return visits[depth] * sets[depth].lines * cache.cycles


def _stalls(
    cache: _CacheLevel, sets: Sequence[WorkingSet], depth: int, visits: list[float]
) -> float:
    """The further cycles that nothing hides, for each run that a prefetcher must find anew."""
    followed = [sets[-1], *takewhile(lambda each: each.runs <= _STREAMS, sets[::-1])][-1]
    # It also follows short strides, within a page.
    share = min(2 * sets[depth].apart / PAGE, 1) * LINE / max(followed.length, LINE)
    return visits[depth] * sets[depth].lines * share * cache.lead


def kernel_of(plan: CpuPlan, terms: Sequence[Term]) -> Microkernel:
    stored = {at for at, term in enumerate(terms) if term.uses[0].name in plan.constants}
    tiled = stored | {pack.term for pack in plan.packs if pack.is_tiled}
    return Microkernel(plan.tile, frozenset(pack.term for pack in plan.packs), frozenset(tiled))
