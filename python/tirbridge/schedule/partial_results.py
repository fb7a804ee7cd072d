"""Builds the blocks that `rfactor` makes of a reduction, short of what they compute."""

from mlir import ir

from tirbridge.analysis.expr import ZERO, Atom, Expr, maximum
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.thread_bindings import tag_of
from tirbridge.dialects import tir
from tirbridge.schedule import emit, inits
from tirbridge.schedule.nests import contents
from tirbridge.schedule.primitives.loops import trip_count
from tirbridge.schedule.rewrite import after, before, rebuild, twin, wrap_in_if
from tirbridge.schedule.rfactor import Factoring
from tirbridge.schedule.scratch import CONCURRENT
from tirbridge.schedule.step import Step


def partial_shape(step: Step, plan: Factoring, buffer: ir.Value) -> list[Expr]:
    count = trip_count(step.analysis, plan.factor)
    return plan.insert(step.analysis.reader.shape(buffer), maximum(count, ZERO))


def _counter(step: Step, kind: str, loop: tir.ForOp) -> tir.Iterator:
    """An iterator that counts the iterations of `loop`."""
    start, _, stride = step.analysis.reader.bounds(loop)
    position = emit.index((step.analysis.variable(loop) - start) // stride)
    count = emit.index(trip_count(step.analysis, loop))
    return tir.Iterator(kind, f"v{loop.var_name.value}", 0, count, position)


def elements(
    plan: Factoring, block: tir.BlockOp, store: ir.OpView
) -> tuple[list[ir.Value], list[ir.Value]]:
    """The element that `store` writes, and its partial result for the first iterator of `block`."""
    element = list(map(Reader(inside=block).expr, store.indices))
    partial = plan.insert(element, emit.variable(block.body.arguments[0]))
    return list(map(emit.index, element)), list(map(emit.index, partial))


def rename(step: Step, block: tir.BlockOp, suffix: str) -> None:
    name = step.block_name(f"{block.block_name.value}_{suffix}")
    block.attributes["block_name"] = ir.StringAttr.get(name)


class Combiner:
    """A copy of the nest, right after it, with a block that has none of the updates."""

    def __init__(
        self, step: Step, plan: Factoring, *, has_init: bool = True, visits_parts: bool = True
    ) -> None:
        """If it `visits_parts`, the first iterator of the block counts the partial results."""
        self._step, self._plan, analysis = step, plan, step.analysis
        with after(plan.root):
            self._nest, copy = inits.copy_nest(step, plan.root, plan.block)
        twins = {loop: twin(loop, plan.root, self._nest) for loop in plan.loops}
        self.renamed: dict[Atom | None, Expr] = {
            analysis.variable(old).atom: analysis.variable(new) for old, new in twins.items()
        }
        """The variable of the copy of each loop."""
        self.stores = [twin(store, plan.block, copy) for store in plan.stores]
        """Copies of the stores, which last until the next `tidy`."""
        self._idle = [twins[loop] for loop in (plan.others if visits_parts else plan.reducing)]
        # The copy of the loop reduces, which only the threads of one block can do at once.
        combining = twins[plan.factor]
        if combining.kind in CONCURRENT and not tag_of(combining).startswith("threadIdx"):
            combining.kind = "serial"
            if combining.thread is not None:
                del combining.attributes["thread"]
        init = copy.init if has_init else None
        for op in copy.body.operations:
            if init is None or init.operation.is_before_in_block(op.operation):
                step.discard(op)

        with before(copy):
            iterators = [_counter(step, "reduce", combining)] if visits_parts else []
            values: dict[int, int] = {}
            for at, (it, old) in enumerate(zip(copy.iterators, plan.block.iterators)):
                first = plan.at_first(analysis.reader.expr(old.binding), plan.reducing)
                # A reduce iterator stays only if a loop further out still moves it.
                if it.kind != "reduce" or (has_init and first != analysis.reader.expr(old.min)):
                    values[at] = len(iterators)
                    binding = emit.index(first.replace(self.renamed.get))
                    iterators.append(it._replace(binding=binding))
            test = emit.predicate(plan.outer.replace(self.renamed.get))
            self.block = rebuild(step, copy, iterators, test)
        self.iterators = [
            self.block.body.arguments[values[at]] if at in values else start
            for at, start in enumerate(copy.mins)
        ]
        """What stands for each iterator of the reduction."""
        for iterator, value in zip(copy.body.arguments, self.iterators):
            iterator.replace_all_uses_with(value)

    def finish(self) -> tir.BlockOp:
        """Remove the loops that it does not need. Leaves a tidy function."""
        return inits.keep_first_iterations(self._step, self._nest, self.block, self._idle)[1]


def make_partial(step: Step, plan: Factoring) -> tuple[tir.BlockOp, tir.InitOp]:
    """Give the block an empty init, and iterators that count the iterations of its reduce loops.

    The first is spatial, and counts those of the factor. The last ones count those of the others.
    """
    analysis, block = step.analysis, plan.block
    old, init = block.iterators, block.init
    kept = [at for at, it in enumerate(old) if it.kind != "reduce"]
    with before(block):
        iterators = [_counter(step, "spatial", plan.factor), *(old[at] for at in kept)]
        iterators += [_counter(step, "reduce", loop) for loop in plan.others]
        flag = emit.predicate(plan.outer) if plan.skips_first else block.predicate
        new = rebuild(step, block, iterators, flag)
    rename(step, new, "rf")

    first, *rest = new.body.arguments
    known = {
        analysis.reader.expr(old[at].binding).atom: emit.variable(v) for at, v in zip(kept, rest)
    }
    for loop, counter in zip([plan.factor, *plan.others], [first, *rest[len(kept) :]]):
        start, _, stride = analysis.reader.bounds(loop)
        known[analysis.variable(loop).atom] = start + emit.variable(counter) * stride
    with ir.InsertionPoint.at_block_begin(new.body):
        for at, iterator in enumerate(block.body.arguments):
            value = analysis.reader.expr(old[at].binding).replace(known.get)
            iterator.replace_all_uses_with(
                rest[kept.index(at)] if at in kept else emit.index(value)
            )

    if init:
        step.discard(init)
    if plan.skips_first:
        wrap_in_if(
            [op for op in contents(new.body) if not isinstance(op, tir.InitOp)],
            plan.inner.replace(known.get),
        )
    return new, tir.InitOp(ip=ir.InsertionPoint.at_block_begin(new.body), loc=new.location)
