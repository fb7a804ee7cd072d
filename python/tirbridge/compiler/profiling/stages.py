"""Finds the stages of a function, and has it tell the runtime when each starts and ends."""

import hashlib
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import Atom
from tirbridge.compiler.profiling.work import Work, count_work, list_sizes
from tirbridge.ir.context import copy_module
from tirbridge.ir.locations import Place, find_place
from tirbridge.ir.structure import body_of, collect, name_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.block_reader import expected_value
from tirbridge.schedule.nests import is_version_choice, outermost_blocks, statements
from tirbridge.schedule.rewrite import after, before
from tirbridge.schedule.step import label
from tirbridge.script.program import PrimFunc

SIZE, END = -1, -2
"""The tags of events. Any other is that of a stage which starts."""

_LOOPS = ("tir.for", "scf.for", "scf.while", "scf.parallel", "affine.for", "func.call")
# A stage that runs more often would spend too much of its time on the clock.
_MOST_RUNS, _MOST_STAGES = 4096, 1 << 16


class ProfiledStage(NamedTuple):
    name: str
    place: Place | None
    is_parallel: bool
    ops: list[ir.OpView]
    sizes: list[Atom]
    """Those that its work depends on, whose values come before its start."""


def _list_nests(analysis: Analysis, body: ir.Block, runs: int) -> Iterator[ir.OpView]:
    """The top-level nests, and those of versions and of loops that take parallel nests in turn."""
    for op in (op for op in statements(body) if collect(op, *_LOOPS)):
        count = _MOST_RUNS + 1
        if is_version_choice(op):
            count = runs
        elif _alternates_nests(op):
            count = runs * expected_value(analysis.reader.bounds(op)[1], {})
        if count > _MOST_RUNS:
            yield op
            continue
        for region in op.regions:
            yield from _list_nests(analysis, region.blocks[0], count)


def _alternates_nests(op: ir.OpView) -> bool:
    is_serial = name_of(op) == "tir.for" and op.kind == "serial" and _is_parallel(op)
    return is_serial and sum(bool(collect(each, *_LOOPS)) for each in statements(op.body)) > 1


def _is_parallel(op: ir.OpView) -> bool:
    loops = collect(op, "tir.for", "scf.parallel")
    return any(name_of(loop) == "scf.parallel" or loop.kind == "parallel" for loop in loops)


def _describe(analysis: Analysis, ops: list[ir.OpView]) -> ProfiledStage:
    """It is named after its block that lies in the most loops, or else after what it writes."""
    blocks = outermost_blocks(ops)
    main = max(blocks, key=lambda block: len(analysis.site_of(block).loops), default=ops[0])
    written = [each for op in ops for each in analysis.accesses_in(op) if each.is_write]
    deepest = max(reversed(written), key=lambda each: len(each.site.loops), default=None)
    name = main.block_name.value if blocks else deepest and value_name(deepest.buffer)
    name = name or label(main).replace("`", "")
    stores = collect(main, "memref.store")
    place = find_place((stores[-1] if stores and blocks else main).location)
    return ProfiledStage(name, place, any(map(_is_parallel, ops)), ops, list_sizes(analysis, ops))


def _mark(tag: int, value: ir.Value) -> None:
    wide = ir.IntegerType.get_signless(64)
    fields = {"callee": ir.StringAttr.get("tirbridge_mark"), "access": ir.ArrayAttr.get([])}
    operands = [emit.constant(tag, wide), emit.cast(value, wide)]
    ir.Operation.create("tir.call_extern", [], operands, fields)


class Probe:
    """With `is_whole`, the function is a single stage, as a kernel of a model is."""

    def __init__(self, function: PrimFunc, is_whole: bool = False) -> None:
        self._function, self._is_whole = function, is_whole
        digest = hashlib.sha256(str(function).encode()).digest()
        self._first = int.from_bytes(digest[:5]) * _MOST_STAGES

    def __reduce__(self) -> tuple[object, ...]:
        return Probe, (self._function, self._is_whole)

    @cached_property
    def _analysis(self) -> Analysis:
        return Analysis(self._function.operation)

    @cached_property
    def stages(self) -> dict[int, ProfiledStage]:
        """By their tags."""
        analysis, body = self._analysis, body_of(self._function.operation)
        groups = [[op] for op in _list_nests(analysis, body, 1)]
        if self._is_whole or not groups:
            groups = list(filter(None, [statements(body)]))
        return {self._first + at: _describe(analysis, ops) for at, ops in enumerate(groups)}

    def count_work(self, tag: int, sizes: tuple[int, ...], runs: int) -> Work | None:
        """For one call, in which the stage starts `runs` times."""
        stage = self.stages[tag]
        return count_work(self._analysis, stage.ops, dict(zip(stage.sizes, sizes)), runs)

    def instrument(self) -> PrimFunc:
        """A copy with the calls that mark its stages."""
        copy = Probe(PrimFunc._own(copy_module(self._function._module.operation)), self._is_whole)
        with copy._function._module.context:
            for tag, stage in zip(self.stages, copy.stages.values()):
                with before(stage.ops[0]):
                    for size in stage.sizes:
                        _mark(SIZE, emit.index(size.expr))
                    _mark(tag, emit.index(0))
                with after(stage.ops[-1]):
                    _mark(END, emit.index(0))
        return copy._function
