"""Makes a signed factor of an integer sum of products unsigned."""

from collections.abc import Sequence

from mlir import ir

from tirbridge.analysis.accesses import buffers_of, writes
from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.expr import Condition, all_equal, all_of, less
from tirbridge.analysis.reductions import Update, find_updates
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.structure import contains, is_argument, name_of, owner_of, value_name
from tirbridge.schedule import emit
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.domains import loop_of_each_iterator
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import is_visible, loops_around, parent_of
from tirbridge.schedule.primitives.caches import stage_expression
from tirbridge.schedule.rewrite import before, loop_nest, use_iterators
from tirbridge.schedule.scratch import allocate_as, keep_independent
from tirbridge.schedule.step import Step, label
from tirbridge.schedule.subexpressions import Subexpression, read_subexpression

_SHIFT = 128


def shift_operand(step: Step, block: Block | str, buffer: BufferRef) -> list[Block]:
    """Add 128 to the int8 factor of a sum of products, and compensate for it.

                                            A_shifted[i, k] = T.uint8(A[i, k] + 128)
        C[i, j] = 0                 =>      B_sum[j] += B[k, j]
        C[i, j] += A[i, k] * B[k, j]        C[i, j] = -128 * B_sum[j]
                                            C[i, j] += A_shifted[i, k] * B[k, j]

    Integers wrap, so the result is exact, and an instruction that multiplies unsigned by signed
    bytes then applies. Each iterator must be bound to a loop of its own. Returns the blocks that
    shift and that sum. If the block has no init, a third block subtracts the compensation first.
    """
    op = step.block(block)
    use_iterators(step, op)
    source, _ = find_buffer(step, op, buffer, "read")
    step.action = f"shift `{value_name(source)}` in {label(op)}"
    loops = loop_of_each_iterator(step, op)
    root = next((loop for loop in loops_around(op) if loop in loops), op)
    update = _only_update(step, op, root)
    widen, other = _factors(step, op, update, source)
    element = [read_subexpression(op, index) for index in update.store.indices]
    frame = step.analysis.site_of(root).body
    for leaf in (leaf for each in (other, *element) for leaf in each.leaves):
        if leaf not in op.body.arguments and not is_visible(leaf, frame, root):
            step.refuse("it depends on more than its iterators", update.store)

    with before(root):
        sums = _Sums(step, op, loops, other)
        made = [sums.block]
        if not op.init:
            made.append(sums.subtract_from(update.store.memref, element))
    if op.init:
        store = writes(step.analysis.accesses_in(op.init))[-1].op
        with before(store):
            store.operands[0] = sums.subtract(store.operands[0], list(op.body.arguments))

    with before(widen):
        signed = widen.operands[0]
        shifted = emit.combine("arith.xori", signed, emit.constant(-_SHIFT, signed.type))
        widen.result.replace_all_uses_with(emit.create("arith.extui", widen.result.type, shifted))
    step.discard(widen)
    # The running sum takes other values now, which may wrap.
    for each in read_subexpression(op, update.store.value, [other.value, shifted]).ops:
        if "overflowFlags" in each.attributes:
            each.attributes["overflowFlags"] = ir.Attribute.parse("#arith.overflow<none>")
    step.tidy()
    keep_independent(step, made)
    handles = list(map(step.block_handle, made))
    name = f"{value_name(source)}_shifted"
    return [stage_expression(step, op, read_subexpression(op, shifted), name, "global"), *handles]


def _only_update(step: Step, block: tir.BlockOp, root: ir.OpView) -> Update:
    """That of a block which adds one term in each instance, to an element for each output."""
    analysis = step.analysis
    updates = find_updates(analysis, block)
    if not isinstance(updates, list):
        step.refuse(*updates)
    if len(updates) > 1 or updates[0].reducer != "arith.addi":
        step.refuse("it must be a single sum of integers")
    stores = writes(analysis.accesses_in(block))
    if stray := [each.op for each in stores if parent_of(each.op) not in (block, block.init)]:
        step.refuse("it does not store in every instance", stray[0])
    if block.init and len(stores) != 2:
        step.refuse("its init must be one store")
    spatial = analysis.iterators(block, "spatial", "opaque")
    reducing = [each.atom for each in analysis.iterators(block, "reduce")]
    if not reducing or any(atom in reducing for i in stores[-1].indices for atom in i.atoms):
        step.refuse("it must sum over reduce iterators, which do not index its output")

    def differ(source: Instance, sink: Instance) -> Condition:
        return ~all_equal(source.at(spatial), sink.at(spatial))

    own, frame = stores[-1:], analysis.site_of(root)
    if conflict := next(find_conflicts(own, own, frame, differ), None):
        step.refuse(f"a spatial iterator also reduces: {conflict}")
    return updates[0]


def _factors(
    step: Step, block: tir.BlockOp, update: Update, source: ir.Value
) -> tuple[ir.OpView, Subexpression]:
    """The op that widens the factor that is loaded from `source`, and the other factor."""

    def operands(value: ir.Value, name: str) -> list[ir.Value]:
        if is_argument(value) or name_of(op := owner_of(value)) != name:
            return []
        return list(op.operands) if contains(block, op) and len(list(value.uses)) == 1 else []

    terms = operands(update.store.value, "arith.addi")
    if update.load.result in terms:
        factors = operands(terms[terms[0] == update.load.result], "arith.muli")
        for factor, rest in zip(factors, reversed(factors)):
            narrow = operands(factor, "arith.extsi")
            if narrow and str(narrow[0].type) == "i8":
                own, other = (read_subexpression(block, each) for each in (narrow[0], rest))
                is_source = any(load.memref == source for load in own.loads)
                if is_source and own.is_movable and other.is_movable:
                    return owner_of(factor), other
    step.refuse("it must add a product, with a factor that widens an int8 from there", update.store)


class _Sums:
    """The sum of `factor` over the reduce iterators of `user`, in a new block and new scratch."""

    def __init__(
        self, step: Step, user: tir.BlockOp, loops: list[tir.ForOp], factor: Subexpression
    ) -> None:
        self._step, self._user, analysis = step, user, step.analysis
        self._extents = [analysis.reader.bounds(loop)[1] for loop in loops]
        self._reducing = [at for at, it in enumerate(user.iterators) if it.kind == "reduce"]
        self._spatial = [at for at in range(len(loops)) if at not in self._reducing]
        self._axes = [at for at in self._spatial if user.body.arguments[at] in factor.leaves]
        loaded = buffers_of([a for op in factor.loads for a in analysis.accesses_in(op)])
        name = "_".join([*(str(value_name(buffer)) for buffer in loaded), "sum"])
        # The factor's loads are only known to be in bounds when there is an output.
        tests = (less(0, self._extents[at]) for at in self._spatial if at not in self._axes)
        runs = all_of(test for test in tests if is_possible([~test], analysis.facts))
        kind, shape = factor.value.type, [self._extents[at] for at in self._axes]
        self._sums = allocate_as(kind, shape, step.buffer_name(name), "global")
        self.block, own = self._new_block(name, self._axes + self._reducing, runs)
        with ir.InsertionPoint(self.block.body):
            element = [own[at] for at in self._axes]
            with ir.InsertionPoint(tir.InitOp().body):
                emit.store(emit.constant(0, kind), self._sums, element)
            terms = emit.load(self._sums, element), factor.emit(dict(zip(user.body.arguments, own)))
            emit.store(emit.combine("arith.addi", *terms), self._sums, element)

    def _new_block(
        self, name: str, kept: list[int], runs: Condition
    ) -> tuple[tir.BlockOp, list[ir.Value]]:
        """An empty block over some iterators of the user, and what stands for each in it."""
        old, own = self._user.iterators, list(self._user.body.arguments)
        with loop_nest([self._extents[at] for at in kept]) as loops:
            iterators = [
                old[at]._replace(
                    min=0, extent=emit.index(self._extents[at]), binding=loop.induction_variable
                )
                for at, loop in zip(kept, loops)
            ]
            name = self._step.block_name(name)
            block = tir.BlockOp(name, iterators, predicate=emit.predicate(runs))
        for at, argument in zip(kept, block.body.arguments):
            own[at] = argument
        return block, own

    def subtract(self, value: ir.Value, iterators: Sequence[ir.Value]) -> ir.Value:
        """`value` less the compensation for the output at `iterators`."""
        total = emit.load(self._sums, [iterators[at] for at in self._axes])
        excess = emit.combine("arith.muli", total, emit.constant(_SHIFT, total.type))
        return emit.combine("arith.subi", value, excess)

    def subtract_from(self, output: ir.Value, element: list[Subexpression]) -> tir.BlockOp:
        """A block that takes the compensation from each element of `output`."""
        # A sum of no terms and with no init does not touch its output.
        tests = (less(0, self._extents[at]) for at in self._reducing)
        runs = all_of(t for t in tests if is_possible([~t], self._step.analysis.facts))
        name = f"{self._user.block_name.value}_compensation"
        block, own = self._new_block(name, self._spatial, runs)
        with ir.InsertionPoint(block.body):
            indices = [each.emit(dict(zip(self._user.body.arguments, own))) for each in element]
            emit.store(self.subtract(emit.load(output, indices), own), output, indices)
        return block
