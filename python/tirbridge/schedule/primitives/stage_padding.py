"""Pads an axis that several stages hand on, so that none of them has a ragged tile."""

from collections.abc import Sequence
from dataclasses import replace

from tirbridge.analysis.accesses import require_plain
from tirbridge.analysis.expr import ZERO, Atom, maximum
from tirbridge.analysis.terms import Element, NoFormulaError, Storage, read
from tirbridge.dialects import tir
from tirbridge.ir.structure import is_dense, owner_of, scope_of
from tirbridge.schedule.formula_blocks import FormulaBlock, Formulas, reads_in
from tirbridge.schedule.handles import Loop
from tirbridge.schedule.nests import outermost_blocks, own_nest
from tirbridge.schedule.padded_terms import guard_reads, is_below
from tirbridge.schedule.rewrite import before, use_iterators
from tirbridge.schedule.scratch import allocate, is_scratch, keep_independent
from tirbridge.schedule.step import Step, label

_LARGEST = 1 << 20


def _read_stage(step: Step, formulas: Formulas, loop: tir.ForOp) -> tuple[FormulaBlock, Atom]:
    """The block in `loop`, and the iterator that the loop is bound to."""
    (op,), counter = outermost_blocks([loop]), step.analysis.variable(loop).atom
    try:
        block = formulas.read(op)
    except NoFormulaError as reason:
        step.refuse(f"{label(op)} cannot be rewritten: {reason}", op)
    buffer = formulas.buffers[block.target.storage]
    if not is_scratch(buffer) or not is_dense(buffer) or not block.is_invertible:
        step.refuse(f"{label(op)} must write dense scratch, at its own iterators", op)
    require_plain(step.analysis.accesses_to(buffer))
    for axis in block.axes:
        own, sizes = (
            block.loop_of(axis.atom),
            dict(zip(block.target.indices, block.target.storage.shape)),
        )
        if own and own.counter == counter and sizes.get(axis.atom.expr) == own.extent:
            return block, axis.atom
    step.refuse(f"{label(loop)} must run over one whole dimension of what {label(op)} writes", loop)


def pad_stages(step: Step, loops: Sequence[Loop], multiple: int) -> None:
    """Round up the extents of spatial loops, one in each of several stages, and their scratch.

        for i in range(n):                  for i in range(ceildiv(n, 16) * 16):
            P[i] = X[i] * 2         =>          P[i] = (X[i] if i < n else 0) * 2
        for i in range(n):                  for i in range(ceildiv(n, 16) * 16):
            Q[i] = P[i] + 1                     Q[i] = P[i] + 1

    Unlike `pad_einsum`, it makes no copies. The new iterations read each other's results, and 0
    for anything else along that axis. They write elements that nothing else reads.
    """
    if not isinstance(loops, list) or not loops:
        step.refuse(f"expected a list of loops, but got {loops!r:.80}")
    if type(multiple) is not int or not 0 < multiple <= _LARGEST:
        step.refuse(f"the multiple must be from 1 to 2**20, but got {multiple!r:.80}")
    given = list(map(step.loop, loops))
    step.action = f"pad {', '.join(map(label, given))}"
    ops = [op for loop in given for op in outermost_blocks([loop])]
    if len({*ops}) != len(given) or not all(outermost_blocks([loop]) for loop in given):
        step.refuse("each loop must hold one block of its own")
    for op in ops:
        use_iterators(step, op)
    formulas, length = Formulas(step), step.analysis.reader.bounds(given[0])[1]
    stages = [_read_stage(step, formulas, loop) for loop in given]
    dimensions: dict[Storage, int] = {}
    for loop, (block, along) in zip(given, stages):
        if (extent := step.analysis.reader.bounds(loop)[1]) != length:
            step.refuse(f"{label(loop)} has the extent {extent}, not {length}", loop)
        if block.target.storage in dimensions:
            step.refuse(f"two of the blocks write `{block.target.storage.name}`", loop)
        dimensions[block.target.storage] = block.target.indices.index(along.expr)
    if (rounded := length.ceildiv(multiple) * multiple) == length:
        return

    written, larger = [], {}
    places = {
        block.target.storage: step.analysis.position(op) for op, (block, _) in zip(ops, stages)
    }
    for storage, at in dimensions.items():
        old = formulas.buffers[storage]
        shape = [
            maximum(rounded, ZERO) if n == at else each for n, each in enumerate(storage.shape)
        ]
        with before(owner_of(old)):
            formulas.buffers[storage] = larger[old] = allocate(
                old, shape, storage.name, scope_of(old)
            )
    for op, (block, along) in zip(ops, stages):
        # Only the padded stages write the new elements, and a sum with no init reads its own first.
        last = places[block.target.storage] - (block.init is None)
        filled = {storage: at for storage, at in dimensions.items() if places[storage] <= last}

        def has_room(
            element: Element, along: Atom = along, filled: dict[Storage, int] = filled
        ) -> bool:
            moved = [n for n, each in enumerate(element.indices) if along in each.atoms]
            is_plain = not reads_in(read(element))[1:]
            return (
                is_plain
                and moved == [filled.get(element.storage)]
                and element.indices[moved[0]].atom == along
            )

        is_inside, own = is_below(along.expr, formulas.lift(length)), block.loop_of(along)
        value, *init = (guard_reads(each, along, is_inside, has_room) for each in block.roots)
        padded = replace(
            block,
            loops=tuple(e._replace(extent=rounded) if e is own else e for e in block.loops),
            axes=tuple(e._replace(extent=rounded) if e.atom == along else e for e in block.axes),
            value=value,
            init=next(iter(init), None),
        )
        with before(root := own_nest(op)):
            written.append(formulas.write(padded, block.name))
        step.discard(root)
    for old, new in larger.items():
        old.replace_all_uses_with(new)
        step.discard(owner_of(old))
    step.tidy()
    keep_independent(step, written)
