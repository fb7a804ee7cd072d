"""Takes apart a block that stores either a value or a constant for the padding."""

from itertools import pairwise

from mlir import ir

from tirbridge.analysis.accesses import block_of, require_plain, writes
from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.expr import TRUE, Condition, Expr, all_equal, all_of
from tirbridge.dialects import tir
from tirbridge.ir.equality import only_reads
from tirbridge.ir.structure import ancestors, constant_of, name_of, owner_of
from tirbridge.schedule.handles import Block, Loop
from tirbridge.schedule.nests import loops_around, statements
from tirbridge.schedule.rewrite import before, clone, move_here, restrict, sweep, twin
from tirbridge.schedule.scratch import hoist, is_scratch, keep_independent
from tirbridge.schedule.step import Step, label


def _sides(choice: ir.OpView) -> list[ir.Value]:
    ends = [region.blocks[0].operations[-1].operands[0] for region in choice.regions]
    return ends or list(choice.operands)[1:]


def _take_side(step: Step, store: ir.OpView, side: int) -> None:
    choice = owner_of(store.operands[0])
    store.operands[0] = _sides(choice)[side]
    if choice.regions:
        with before(choice):
            move_here(list(choice.regions[side].blocks[0].operations)[:-1])
        step.discard(choice)


def _read_choice(step: Step, block: tir.BlockOp) -> tuple[ir.OpView, int, Condition]:
    """The store, which side of its choice is the constant, and when it stores the other."""
    found = statements(block.body)
    store = found[0] if len(found) == 1 and name_of(found[0]) == "memref.store" else None
    choice = store and owner_of(store.operands[0])
    is_choice = choice and name_of(choice) in ("scf.if", "arith.select") and only_reads(choice)
    if not (store and choice and is_choice and block_of(choice) == block.body):
        step.refuse("its body is not one store of a choice between a value and a constant", block)
    if len(choice.results) != 1 or len(list(choice.result.uses)) != 1:
        step.refuse("its choice has other uses", choice)
    constants = [at for at, side in enumerate(_sides(choice)) if constant_of(side) is not None]
    if not constants:
        step.refuse("neither side of its choice is a constant", choice)
    test = step.analysis.reader.condition(choice.operands[0])
    if any(atom.kind in ("load", "data") for atom in test.atoms):
        step.refuse("its condition depends on more than iterators and sizes", choice)
    return store, constants[-1], test if constants[-1] else ~test


def decompose_padding(step: Step, block: Block | str, loop: Loop) -> Block:
    """Store the constant of a padding block first, in front of one of its loops.

        for i in range(10):                             for i in range(10):
            P[i] = X[i - 1] if 1 <= i < 9 else 0    =>      P[i] = 0
                                                        for i in range(10):
                                                            if 1 <= i < 9:
                                                                P[i] = X[i - 1]

    Returns the new block, whose name ends in `_pad_const`. The old one gets a predicate.
    """
    padding, root = step.block(block), step.loop(loop)
    step.action = f"decompose the padding of {label(padding)} at {label(root)}"
    if root not in loops_around(padding):
        step.refuse("the loop is not one of the block's")
    buffer = _read_choice(step, padding)[0].operands[1]
    hoist(step, [buffer] if is_scratch(buffer) else [], root)
    (store, side, is_inside), analysis = _read_choice(step, padding), step.analysis
    require_plain(own := writes(analysis.accesses_in(store)))
    site, frame = analysis.inside(padding), analysis.site_of(root)
    places: tuple[Expr | Condition, ...] = (
        *own[0].indices,
        *analysis.iterators(padding),
        all_of(site.conditions[len(frame.bodies) :]),
    )
    if any(a.kind in ("load", "data") and not frame.is_fixed(a) for p in places for a in p.atoms):
        step.refuse("data decides which elements it stores", store)

    def is_passed(source: Instance, sink: Instance) -> Condition:
        """To repeat an instance changes nothing."""
        values = (each.at(analysis.iterators(padding)) for each in (source, sink))
        is_other = ~all_equal(*values) if source.access.op == store else TRUE
        return all_of([source.precedes(sink), is_other])

    if conflict := next(
        find_conflicts(analysis.accesses_in(root, buffer), own, frame, is_passed), None
    ):
        step.refuse(f"the constant would move past another access: {conflict}")

    with before(root):
        copy = clone(root)
    fill, filling = twin(padding, root, copy), twin(store, root, copy)
    path = [fill, *ancestors(fill)]
    for inner, outer in pairwise(path[: path.index(copy) + 1]):
        for op in (op for region in outer.regions for body in region for op in statements(body)):
            if op != inner:
                step.discard(op)
    fill.attributes["block_name"] = ir.StringAttr.get(
        step.block_name(f"{padding.block_name.value}_pad_const")
    )
    _take_side(step, filling, side)
    _take_side(step, store, 1 - side)
    padding = restrict(step, padding, is_inside)
    step.tidy()
    sweep(copy)
    sweep(padding)
    step.tidy()
    keep_independent(step, [fill])
    return step.block_handle(fill)
