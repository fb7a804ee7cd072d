"""Splits the range of a symbolic size where one plan will not do for all of it."""

import math
from collections.abc import Iterator
from dataclasses import replace

from tirbridge.auto.cpu.cost import CostModel
from tirbridge.auto.cpu.grouping import group_stages
from tirbridge.auto.cpu.machine import UNBOUNDED, Machine
from tirbridge.auto.cpu.plan import CpuPlan
from tirbridge.auto.cpu.reductions import plan_for
from tirbridge.auto.pairs import is_paired
from tirbridge.auto.protocol import attempt
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block

_PROBES = UNBOUNDED, 128, 32, 16, 13, 7, 4, 2, 1
"""The sizes at which plans are compared. Some leave an awkward remainder."""
_MOST_VERSIONS = 4
_ENOUGH_ROWS = 32
_LEAST_SPREAD = 1.5
# A plan serves a size if it is within this of the best there. The model knows nothing of fusion,
# which evens out the differences between large sizes.
_MOST_REGRET, _MOST_REGRET_IF_LARGE, _LARGE = 1.12, 1.25, 128
# The cycles of a call, beside which the smallest kernels all take the same time.
_CALL = 2000


def _segments(nests: list[Nest]) -> Iterator[list[Nest]]:
    """The shortest runs of stages that hold whole fusion groups."""
    ends = list(range(len(nests)))
    for group in group_stages(nests):
        places = [nests.index(nest) for nest, _ in group.members]
        ends[min(places)] = max(places)
    start = end = 0
    for at in range(len(nests)):
        if (end := max(end, ends[at])) == at:
            yield nests[start : at + 1]
            start = at + 1


def _at(machine: Machine, symbol: str, size: int) -> Machine:
    return replace(machine, sizes={**machine.sizes, symbol: size})


def _within(machine: Machine, symbol: str, least: float, most: float) -> Machine:
    return replace(machine, choices=machine.choices.within(symbol, least, most))


def _cycles(machine: Machine, plans: dict[Block, CpuPlan]) -> float:
    costs = (CostModel(machine, machine.read(block)).cycles(plan) for block, plan in plans.items())
    return _CALL + sum(costs)


def _find_ranges(machine: Machine, sums: list[Block], symbol: str) -> list[tuple[int, int]]:
    """The greatest size of each version and the size to plan it for, from the last to the first."""
    least, most = machine.ranges.get(symbol, (1, UNBOUNDED))
    sizes = [most, *(size for size in _PROBES if least < size < most), max(least, 1)]
    found: list[tuple[int, int]] = []
    first: dict[Block, CpuPlan] = {}
    plans: dict[Block, CpuPlan] = {}
    # Long chains take seconds to compile, for each version.
    above, limit = most, _MOST_VERSIONS - (len(sums) > 2)
    for size in dict.fromkeys(sizes):
        here, own = _at(machine, symbol, size), {}
        best = last = float(_CALL)
        for block in first or sums:
            planner = plan_for(here, here.read(block), like=first.get(block))
            cycles = planner.model.cycles(plans[block]) if plans else 0
            last += cycles
            if planner.best:
                cycles, own[block] = planner.best
            best += cycles
        regret = _MOST_REGRET if size < _LARGE else _MOST_REGRET_IF_LARGE
        if not found:
            found, first, plans = [(size, size)], own, own
        elif last > regret * best and len(found) < limit:
            own, bound = plans | own, size
            for between in (size + (above - size) * n // 4 for n in (1, 2, 3)):
                there = _at(machine, symbol, between)
                if between > bound and _cycles(there, own) > _cycles(there, plans):
                    break
                bound = between
            # A version for a sliver of the range is not worth its compile time.
            if found[1:] and found[-1][0] < _LEAST_SPREAD * bound:
                bound = found.pop()[0]
            found, plans = [*found, (bound, size)], own
        above = size
    return found


def _is_batch(nests: list[Nest], symbol: str) -> bool:
    """Whether the size only repeats work that is already enough to plan for."""
    return all(
        [axis.symbols for axis in nest.axes if symbol in axis.symbols] == [nest.axes[0].symbols]
        and not nest.axes[0].is_reduce
        and not any(use.shape[1:] and 0 in use.axes_in(slice(-1, None)) for use in nest.outputs)
        and nest.count(_rows_within(nest)) >= _ENOUGH_ROWS
        for nest in nests
        if symbol in nest.symbols
    )


def _rows_within(nest: Nest) -> list[int]:
    """The spatial axes that could take the place of the first in a register tile."""
    others = nest.spatial[1:]
    return (
        [at for at in others if nest.role(at) == nest.role(0)] if _has_rows_first(nest) else others
    )


def _has_rows_first(nest: Nest) -> bool:
    """Whether it is a product in which all steps of the first axis use the same weights."""
    summed = [use for use in nest.inputs if use.axes.intersection(nest.reduced)]
    return len(summed) > 1 and any(0 not in use.axes for use in summed)


def _split(
    machine: Machine, nests: list[Nest], symbols: list[str]
) -> Iterator[tuple[Machine, list[Block]]]:
    """The last version comes first, since it chooses the layouts of the constants."""
    sch, blocks = machine.sch, [nest.block for nest in nests]
    batches = [each for each in symbols if each not in machine.ranges and _is_batch(nests, each)]
    machine = replace(machine, sizes={**machine.sizes, **dict.fromkeys(batches, 1)})
    sums = [nest for nest in nests if nest.reduced and nest.is_plain and not nest.is_nested]
    sums = [nest for nest in sums if not is_paired(machine, nest)]
    later: list[Iterator[tuple[Machine, list[Block]]]] = []
    for symbol in (each for each in symbols if each not in batches):
        least, most = machine.ranges.get(symbol, (1, UNBOUNDED))
        own = [nest for nest in sums if symbol in nest.symbols]
        if least == most or not own:
            continue
        _, *smaller = _find_ranges(machine, [nest.block for nest in own], symbol)
        smaller = smaller[: max(_MOST_VERSIONS - 1 - len(later), 1)][::-1]
        # With one row in each, as in decoding, the members of a batch must be the rows.
        single = replace(machine, sizes={**dict.fromkeys(batches, UNBOUNDED), symbol: 1})
        products = [single.read(nest.block) for nest in own if batches]
        products = [nest for nest in products if _has_rows_first(nest)]
        rows = [each for each in batches if least <= 1 and not _is_batch(products, each)]
        if rows:
            smaller = [(1, 1), *(each for each in smaller if each[0] > 1)]
        bounds = [bound for bound, _ in smaller]
        for copies in attempt(sch, sch.version, blocks, symbol, bounds) if smaller else ():
            for at, (bound, size) in enumerate(smaller):
                here, mine = _at(machine, symbol, size), copies[at * len(blocks) :][: len(blocks)]
                here = _within(here, symbol, bounds[at - 1] + 1 if at else 0, bound)
                copied = list(map(here.read, mine))
                for nest in copied:
                    machine.report(nest, "version", f"for {symbol} up to {bound}")
                later.append(_split(here, copied, rows if bound == 1 else []))
            machine = _within(machine, symbol, bounds[-1] + 1, math.inf)
        machine = _at(machine, symbol, most)
    yield machine, blocks
    for each in later:
        yield from each


def make_versions(machine: Machine, blocks: list[Block]) -> Iterator[tuple[Machine, list[Block]]]:
    """Runs of stages, each with the sizes to plan it for."""
    nests = list(map(machine.read, blocks))
    if not any(nest.symbols and nest.reduced for nest in nests):
        yield machine, blocks
        return
    for segment in _segments(nests):
        yield from _split(machine, segment, sorted({s for nest in segment for s in nest.symbols}))
