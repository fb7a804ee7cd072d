"""Runs several recurrences in step, so that none waits for its own last result."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from tirbridge.analysis.polyhedra import to_identifier
from tirbridge.auto.borders import peel_borders
from tirbridge.auto.cpu.lines import step_of
from tirbridge.auto.cpu.machine import Machine
from tirbridge.auto.loop_trees import (
    LoopTree,
    find_private,
    is_independent,
    look_at_loop,
    read_tree,
    read_trees,
)
from tirbridge.auto.protocol import DeclinedError, attempt, first_accepted
from tirbridge.ir.structure import collect, name_of, ops_in, owner_of, value_name
from tirbridge.schedule.computation import Nest
from tirbridge.schedule.handles import Block, Loop

# Enough chains to hide the latency of a division, and the bytes of a row that stay in the cache.
_CHAINS, _ROW_BYTES, _MOST_SKEW = 8, 4096, 3
_PAGE = 4096
_SLOW_OPS = ("arith.mul", "arith.div", "arith.min", "arith.max", "arith.sel", "math.", "tir.floor")


class Interleaving(NamedTuple):
    outer: Loop
    plan: str


def _list_times(
    tree: LoopTree, path: tuple[str, ...] = ()
) -> Iterator[tuple[Block, int, list[str]]]:
    """Neighbouring blocks share a place, and so the loop over lanes."""
    for at, (_, run) in enumerate(groupby(tree.children, lambda x: isinstance(x, LoopTree) and x)):
        for child in run:
            if isinstance(child, LoopTree):
                yield from _list_times(child, (*path, str(at), f"i{len(path) // 2}"))
            else:
                yield child, len(path) // 2, [*path, str(at), "lane"]


def _expand_private(machine: Machine, lanes: Loop) -> None:
    sch = machine.sch
    with look_at_loop(sch, lanes) as (step, op):
        private = [
            b
            for b in find_private(step.analysis, op)
            if not step.analysis.site_of(owner_of(b)).block
        ]
        stores = [next(a for a in step.analysis.accesses_in(op, b) if a.is_write) for b in private]
        wanted = [(step.block_handle(a.site.block), value_name(a.buffer)) for a in stores]
    sch.get_child_blocks(lanes)
    for block, name in wanted:
        sch.expand_scratch(block, str(name), lanes)


def _sink(machine: Machine, lanes: Loop) -> list[Loop]:
    """Move an independent loop inside all those that it holds. Returns its copies."""
    sch = machine.sch
    _expand_private(machine, lanes)
    tree, pieces, taken = read_tree(sch, lanes), [], list[str]()
    for block, depth, time in _list_times(tree):
        taken.append(to_identifier(sch.get(block).name, taken))
        counters = ", ".join(["lane", *(f"i{at}" for at in range(depth))])
        pieces.append(f"{taken[-1]}[{counters}] -> [{', '.join(time)}]")
    blocks = sch.reschedule(lanes, f"{{ {'; '.join(pieces)} }}")
    trees = (
        each for each in read_trees(sch, blocks, len(tree.outer)) if isinstance(each, LoopTree)
    )
    return [inner.loop for each in trees for inner in each.innermost]


def _check_turns(machine: Machine, tree: LoopTree, nests: list[Nest]) -> None:
    """Taking turns costs addresses and cache lines, which only a long latency pays for."""
    with look_at_loop(machine.sch, tree.loop) as (step, op):
        tests = (
            step.analysis.reader.condition(x.operands[0])
            for x in collect(op, "scf.if")
            if not x.results
        )
        has_branch = any(atom.kind in ("load", "data") for test in tests for atom in test.atoms)
        results = (each for each in ops_in(op) if name_of(each).startswith(_SLOW_OPS))
        is_slow = any(str(each.results[0].type) != "index" for each in results)
    if has_branch:
        raise DeclinedError("it branches on data, which each row would do in its own way")
    is_float = any("float" in use.dtype for nest in nests for use in nest.outputs)
    if not (is_slow or (is_float and not nests[0].symbols and not _shares_sets(nests))):
        raise DeclinedError("it only adds, which is as quick in order")


def _shares_sets(nests: list[Nest]) -> bool:
    """Whether its rows lie a multiple of a page apart, and so compete for the cache."""
    strides = ((step_of(use, 0) or 0) * use.width for nest in nests for use in nest.outputs)
    return any(each and each % _PAGE == 0 for each in strides)


def _in_lanes(machine: Machine, tree: LoopTree, nests: list[Nest]) -> Interleaving:
    sch, heavy = machine.sch, nests[0]
    uses = [
        use for nest in nests if nest.count() == heavy.count() for use in nest.outputs + nest.inputs
    ]
    is_along = all(step_of(use, 0) in (0, 1, -1) for use in uses)
    if not is_along:
        _check_turns(machine, tree, nests)
    lanes = machine.lanes(heavy)
    count = _ROW_BYTES // heavy.outputs[0].width if is_along else _CHAINS >> _shares_sets(nests)
    if is_along and not heavy.is_nested and machine.target.num_cores > 1:
        count = min(
            count, -(-heavy.axes[0].size // (machine.target.num_cores * 4 * lanes)) * 4 * lanes
        )
    count = machine.choices.pick(f"{heavy.name} lanes", [count, 2 * count, count // 2])
    outer, inner = sch.split(tree.loop, [None, count])
    # Across rows, scalars that take turns are quicker than gathers and scatters.
    has_vectors = is_along or machine.choices.pick(f"{heavy.name} gathers", [False, True])
    if not is_along:
        outer, _ = peel_borders(machine, outer)
    for loop in _sink(machine, inner):
        attempt(sch, sch.vectorize if has_vectors else sch.unroll, loop)
    how = "in lanes" if has_vectors else "in turns"
    return Interleaving(outer, f"{count} steps of {heavy.axes[0].name} run {how}")


def _in_wavefront(machine: Machine, tree: LoopTree, name: str, factor: int) -> Interleaving:
    sch, (row,) = machine.sch, tree.subtrees
    outer, chains = sch.split(tree.loop, [None, _CHAINS])
    sch.skew(row.loop, chains, factor)
    sch.reorder(row.loop, chains)
    if not is_independent(sch, chains):
        raise DeclinedError("its rows depend on each other too closely")
    peel_borders(machine, row.loop)
    sch.unroll(chains)
    return Interleaving(
        outer, f"{_CHAINS} steps of {name} run in a wavefront, each {factor} behind the last"
    )


def interleave(
    machine: Machine, tree: LoopTree, nests: list[Nest], is_skewed: bool = False
) -> Interleaving:
    """`tree` holds the recurrences directly. Unless it `is_skewed`, it is independent."""
    sch, heavy = machine.sch, nests[0]
    below = [each for each in tree.walk() if each is not tree]
    if any(is_independent(sch, each.loop) for each in below):
        raise DeclinedError("it has an independent loop further inside")
    if not nests[1:] and heavy.reduced and not heavy.reads_its_output:
        raise DeclinedError("it is a plain sum")
    if heavy.axes[0].size < _CHAINS // 2 or any(
        axis.follows for nest in nests for axis in nest.axes
    ):
        raise DeclinedError("it has too few rows, or rows of different lengths")
    if any(use.dtype == "bool" and not use.shape for nest in nests for use in nest.outputs):
        raise DeclinedError("it may leave its loop early")
    if not is_skewed:
        return _in_lanes(machine, tree, nests)
    _check_turns(machine, tree, nests)
    options = (
        lambda factor=factor: _in_wavefront(machine, tree, heavy.axes[0].name, factor)
        for factor in range(1, _MOST_SKEW + 1)
    )
    return first_accepted(sch, options)[0]
