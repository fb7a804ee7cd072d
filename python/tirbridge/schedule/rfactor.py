"""Decides whether a reduction can be cut into partial results, one for each iteration of a loop."""

from typing import TypeVar

from mlir import ir

from tirbridge.analysis.accesses import reads, writes
from tirbridge.analysis.conflicts import Instance, find_conflicts
from tirbridge.analysis.expr import TRUE, Condition, Expr, all_equal, all_of, less
from tirbridge.analysis.reductions import PairedUpdate, find_pair, find_updates, split_accesses
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.schedule.inits import between
from tirbridge.schedule.nests import is_visible, sources
from tirbridge.schedule.step import Step

Formula = TypeVar("Formula", Expr, Condition)


class Factoring:
    """`block`, alone in the nest `root`, with a partial result for each iteration of `factor`.

    Making one refuses the step if that could change the result.
    """

    def __init__(
        self, step: Step, block: tir.BlockOp, root: ir.OpView, factor: tir.ForOp, axis: int
    ) -> None:
        self._step, self._analysis, self._axis = step, step.analysis, axis
        self.block, self.root, self.factor = block, root, factor
        analysis, self._frame = step.analysis, step.analysis.site_of(root)
        found = find_pair(analysis, block) or find_updates(analysis, block, reads_others=True)
        if isinstance(found, tuple):
            step.refuse(*found)
        self.pair = found if isinstance(found, PairedUpdate) else None
        self.updates = found if isinstance(found, list) else []
        self.stores = [self.pair.best, self.pair.index] if self.pair else []
        self.stores += [update.store for update in self.updates]
        self._stores = [analysis.accesses_in(store)[0] for store in self.stores]
        self._check_terms()
        rank = min(len(store.indices) for store in self._stores)
        if type(axis) is not int or not -rank - 1 <= axis <= rank:
            step.refuse(f"factor_axis must be from {-rank - 1} to {rank}")

        self.loops = [op for op in between(root, block) if isinstance(op, tir.ForOp)]
        spatial = analysis.iterators(block, "spatial", "opaque")
        spatial += [index for store in self._stores for index in store.indices]
        atoms = {atom for each in spatial for atom in each.atoms}
        self.reducing = [loop for loop in self.loops if analysis.variable(loop).atom not in atoms]
        self.others = [loop for loop in self.reducing if loop != factor]
        if factor not in self.reducing:
            step.refuse("it is not just a reduction loop: the output depends on it")
        if not all(is_visible(v, self._frame.body, root) for v in sources(factor.operands)):
            step.refuse("its bounds depend on a loop around it")
        self._check_elements([loop for loop in self.loops if loop not in self.reducing])

        *self._around, predicate = analysis.inside(block).conditions
        self.outer = all_of(part for part in predicate.conjuncts if not self._cuts(part))
        """The part of the predicate that holds for a whole reduction, or not at all."""
        self.inner = all_of(filter(self._cuts, predicate.conjuncts))
        self.skips_first = self._check_first_iteration()
        """Whether `inner` may fail where a partial result needs its init."""

    def insert(self, items: list[Expr], item: Expr) -> list[Expr]:
        """`items`, with `item` on the new axis."""
        at = self._axis % (len(items) + 1)
        return [*items[:at], item, *items[at:]]

    def at_first(self, formula: Formula, loops: list[tir.ForOp]) -> Formula:
        """`formula` in the first iteration of `loops`."""
        for loop in reversed(loops):
            start = self._analysis.reader.bounds(loop)[0]
            formula = formula.replace({self._analysis.variable(loop).atom: start}.get)
        return formula

    def _cuts(self, test: Condition) -> bool:
        counters = {self._analysis.variable(loop).atom for loop in self.reducing}
        return any(atom in counters or atom.kind == "data" for atom in test.atoms)

    def _check_terms(self) -> None:
        """No term may read an element that the nest writes, since that now happens after it."""
        analysis, own = self._analysis, {update.load for update in self.updates}
        starts, rest = split_accesses(analysis, self.block)
        terms = [load for load in reads(rest) if self.updates and load.op not in own]
        stores = [*self._stores, *writes(starts)]
        for earlier, later in (stores, terms), (terms, stores):
            if conflict := next(find_conflicts(earlier, later, self._frame), None):
                self._step.refuse(f"the block also uses the running value: {conflict}")

    def _check_elements(self, spatial: list[tir.ForOp]) -> None:
        def differ(source: Instance, sink: Instance) -> Condition:
            return ~all_equal(source.counters(spatial), sink.counters(spatial))

        if conflict := next(find_conflicts(self._stores, self._stores, self._frame, differ), None):
            self._step.refuse(f"a loop that the output depends on also reduces: {conflict}")

    def _check_first_iteration(self) -> bool:
        analysis, step = self._analysis, self._step
        entries = dict(zip(between(self.root, self.block), self._around[len(self._frame.bodies) :]))
        if any(self._cuts(test) for op, test in entries.items() if op not in self.reducing):
            step.refuse("a loop or a condition among the reduction loops depends on them")
        known = [*self._frame.conditions, self.outer]
        known += [test for op, test in entries.items() if op not in self.reducing]

        def may(*tests: Condition) -> bool:
            return is_possible([*known, *tests], analysis.facts)

        # A whole reduction over nothing becomes two, each of which leaves its init.
        is_whole = {*analysis.reducing_loops(self.block)} <= {*self.loops}
        is_empty = analysis.reduces_nothing(self.block)
        has_terms = ~is_empty if is_whole and not self._cuts(is_empty) else TRUE
        filled = all_of(entries[loop] for loop in self.others)
        # With no init of its own to run, it only adds the identity of each partial result.
        counters = {analysis.variable(loop).atom for loop in self.reducing}
        bounds_used = (a for x in self.others for b in analysis.reader.bounds(x) for a in b.atoms)
        is_harmless = not (self.block.init or self.pair) and counters.isdisjoint(bounds_used)
        if not is_harmless and may(
            has_terms, entries[self.factor], ~self.at_first(filled, self.others)
        ):
            step.refuse("another reduction loop may be empty")
        if self.block.init:
            starts, bounds = analysis.init_condition(self.block), analysis.reader.bounds
            firsts = (bounds(loop)[0] for loop in self.reducing)
            is_first = all_equal(map(analysis.variable, self.reducing), firsts)
            runs = all_of([self.inner, *(less(0, bounds(loop)[1]) for loop in self.reducing)])
            is_due = TRUE if is_whole else starts
            is_missed = may(has_terms, self.at_first(all_of([is_due, ~runs]), self.reducing))
            if is_missed or may(*self._around, self.inner, starts, ~is_first):
                step.refuse("the init does not run in the first iteration of the reduction loops")
        return may(entries[self.factor], ~self.at_first(self.inner, self.others))
