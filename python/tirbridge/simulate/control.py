"""The interpreter's loops, blocks, branches and calls."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any

from mlir import ir

from tirbridge.errors import SimulatedBoundsError
from tirbridge.ir.attributes import constraints_of, fill_in
from tirbridge.ir.structure import ancestors, body_of, collect, name_of
from tirbridge.simulate.bounds_checks import compared_by, describe_bounds, is_bounds_check
from tirbridge.simulate.closures import Registers, Step, Steps, numbers_in, refuse
from tirbridge.simulate.scalars import Formula, affine_formula, narrower


class Return(Exception):
    """Ends the function, or the iteration of the innermost bound loop."""


class _Break(Exception):
    pass


class _Continue(Exception):
    pass


_EXITS = {"tir.return": Return, "tir.break": _Break, "tir.continue": _Continue}


def _bounds(op: ir.OpView, end: str, choose: Formula) -> Formula:
    """Each axis of an `affine.parallel` has a group of the results of one map."""
    apply = affine_formula(op.attributes[f"{end}BoundsMap"].value)
    sizes = numbers_in(op, op.attributes[f"{end}BoundsGroups"])

    def bounds(*operands: int) -> list[int]:
        results = iter(apply(*operands))
        return [choose(itertools.islice(results, size)) for size in sizes]

    return bounds


class Control(Steps):
    def _func_call(self, op: ir.OpView) -> Step:
        name = op.attributes["callee"].value
        function = ir.SymbolTable(self._function.operation.parent)[name]
        callee = self._callees.get(name) or type(self)(function, self._callees)

        def call(registers: Registers, *operands: Any) -> Sequence[Any]:
            with suppress(Return):
                return callee.run(callee.start(), *operands)
            return ()

        return self._general(op, call)

    def _tir_break(self, op: ir.OpView) -> Step:
        kind = _EXITS[name_of(op)]

        def leave(registers: Registers) -> None:
            raise kind

        return leave

    _tir_continue = _tir_return = _tir_break

    def _iteration(self, op: ir.OpView, region: int = 0) -> Callable[..., Sequence[Any]]:
        """The body of a loop, which an exit may end early."""
        body, endings = self._body(op, region), (_Continue, *[Return] * ("thread" in op.attributes))

        def run(*arguments: Any) -> Sequence[Any]:
            with suppress(*endings):
                return body(*arguments)
            return ()

        return run if collect(op, "tir.continue", "tir.return") else body

    def _cf_assert(self, op: ir.OpView) -> Step:
        def check(registers: Registers, holds: int) -> None:
            if holds:
                return
            message = op.attributes["msg"].value
            if not is_bounds_check(op):
                refuse(op, message)
            raise SimulatedBoundsError(
                message + describe_bounds([registers[slot] for slot in slots])
            )

        slots = [self.slot(value) for value in compared_by(op)]
        return self._general(op, check)

    def _range(self, op: ir.OpView, start: int, stop: int, step: int) -> range:
        if step <= 0:
            refuse(op, f"the step of a loop must be positive, but is {step}")
        return range(start, stop, step)

    def _tir_for(self, op: ir.OpView) -> Step:
        body, wrap = self._iteration(op), narrower(op.operands[0].type)

        def loop(registers: Registers, start: int, extent: int, step: int) -> None:
            try:
                for value in self._range(op, start, start + extent, step):
                    body(registers, wrap(value))
            except _Break:
                return

        return self._general(op, loop)

    def _tir_launch_thread(self, op: ir.OpView) -> Step:
        body = self._iteration(op)

        def launch(registers: Registers, extent: int) -> None:
            for value in range(extent):
                body(registers, value)

        return self._general(op, launch)

    def _tir_block(self, op: ir.OpView) -> Step:
        body, read = self._body(op), self._reader(op.bindings)
        guard = None if op.predicate is None else self.slot(op.predicate)

        def step(registers: Registers) -> None:
            if guard is None or registers[guard]:
                body(registers, *read(registers))

        return step

    def _tir_init(self, op: ir.OpView) -> Step:
        block, body = next(ancestors(op)), self._body(op)
        pairs = zip(block.iterators, block.body.arguments)
        reducing = [(iterator.min, value) for iterator, value in pairs if iterator.kind == "reduce"]
        first = self._reader(low for low, _ in reducing)
        now = self._reader(value for _, value in reducing)

        def step(registers: Registers) -> None:
            if now(registers) == first(registers):
                body(registers)

        return step

    def _scf_if(self, op: ir.OpView) -> Step:
        yes, no = self._body(op, 0), self._body(op, 1)
        return self._general(op, lambda registers, test: (yes if test else no)(registers))

    def _affine_if(self, op: ir.OpView) -> Step:
        formula, are_equations = constraints_of(op)
        apply, yes, no = affine_formula(formula), self._body(op, 0), self._body(op, 1)

        def branch(registers: Registers, *operands: int) -> Sequence[Any]:
            pairs = zip(apply(*operands), are_equations)
            holds = all(value == 0 if is_equation else value >= 0 for value, is_equation in pairs)
            return (yes if holds else no)(registers)

        return self._general(op, branch)

    def _scf_index_switch(self, op: ir.OpView) -> Step:
        default = self._body(op, 0)
        cases = {case: self._body(op, at + 1) for at, case in enumerate(op.attributes["cases"])}
        return self._general(op, lambda registers, key: cases.get(key, default)(registers))

    def _scf_execute_region(self, op: ir.OpView) -> Step:
        return self._general(op, self._body(op))

    _memref_alloca_scope = _scf_execute_region

    def _scf_for(self, op: ir.OpView) -> Step:
        body, kind = self._body(op), op.operands[0].type
        wrap = narrower(kind)
        mask = 2 ** getattr(kind, "width", 64) - 1 if "unsignedCmp" in op.attributes else -1

        def loop(registers: Registers, start: int, stop: int, step: int, *carried: Any) -> Any:
            values: Sequence[Any] = carried
            for value in self._range(op, start & mask, stop & mask, step & mask):
                values = body(registers, wrap(value), *values)
            return values

        return self._general(op, loop)

    def _affine_for(self, op: ir.OpView) -> Step:
        low, high = (op.attributes[f"{end}BoundMap"].value for end in ("lower", "upper"))
        starts, stops, body = affine_formula(low), affine_formula(high), self._body(op)
        first, second = low.n_inputs, low.n_inputs + high.n_inputs
        step = op.attributes["step"].value

        def loop(registers: Registers, *operands: Any) -> Sequence[Any]:
            start, stop = max(starts(*operands[:first])), min(stops(*operands[first:second]))
            values: Sequence[Any] = operands[second:]
            for value in self._range(op, start, stop, step):
                values = body(registers, value, *values)
            return values

        return self._general(op, loop)

    def _scf_while(self, op: ir.OpView) -> Step:
        before, after = self._body(op, 0), self._iteration(op, 1)

        def loop(registers: Registers, *initial: Any) -> Sequence[Any]:
            goes_on, *values = before(registers, *initial)
            with suppress(_Break):
                while goes_on:
                    goes_on, *values = before(registers, *after(registers, *values))
            return values

        return self._general(op, loop)

    def _run_nest(
        self, op: ir.OpView, body: Callable[..., Any], registers: Registers, *bounds: Iterable[int]
    ) -> None:
        """`bounds` are the starts, the stops and the steps."""
        for point in itertools.product(*(self._range(op, *each) for each in zip(*bounds))):
            body(registers, *point)

    def _scf_forall(self, op: ir.OpView) -> Step:
        body = self._body(op)
        lists = [
            list(op.attributes[f"static{key}"]) for key in ("LowerBound", "UpperBound", "Step")
        ]

        def loop(registers: Registers, *operands: int) -> None:
            dynamic = iter(operands)
            self._run_nest(op, body, registers, *(fill_in(static, dynamic) for static in lists))

        return self._general(op, loop)

    def _affine_parallel(self, op: ir.OpView) -> Step:
        if op.results:
            refuse(op, f"the {self._runner} cannot run an `affine.parallel` that reduces")
        body, steps = self._body(op), [step.value for step in op.attributes["steps"]]
        starts, stops = _bounds(op, "lower", max), _bounds(op, "upper", min)
        first = op.attributes["lowerBoundsMap"].value.n_inputs

        def loop(registers: Registers, *operands: int) -> None:
            low, high = starts(*operands[:first]), stops(*operands[first:])
            self._run_nest(op, body, registers, low, high, steps)

        return self._general(op, loop)

    def _scf_parallel(self, op: ir.OpView) -> Step:
        body, rank = self._body(op), len(body_of(op).arguments)
        ending = list(body_of(op).operations)[-1]
        reducers = [self._body(ending, at) for at in range(len(ending.regions))]

        def loop(registers: Registers, *operands: Any) -> Sequence[Any]:
            totals = list(operands[3 * rank :])
            ranges = [self._range(op, *operands[at : 3 * rank : rank]) for at in range(rank)]
            for point in itertools.product(*ranges):
                terms = body(registers, *point)
                totals = [f(registers, a, b)[0] for f, a, b in zip(reducers, totals, terms)]
            return totals

        return self._general(op, loop)
