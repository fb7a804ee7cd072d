"""The schedule: a program, and the steps taken on it."""

from __future__ import annotations

import copy
import marshal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import unified_diff
from itertools import starmap
from typing import Any, overload

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import UndecidedError
from tirbridge.analysis.isl_encoding import budget
from tirbridge.dialects import tir
from tirbridge.errors import LayoutError, ScheduleError
from tirbridge.ir.display import show
from tirbridge.ir.structure import collect
from tirbridge.schedule.block_inference import find_plain_nests, wrap_plain_statements
from tirbridge.schedule.effects import KEEPING_ORDER, check_order, describe_order
from tirbridge.schedule.handles import Block, BlockInfo, Handle, Loop, LoopInfo
from tirbridge.schedule.methods import QUERIES
from tirbridge.schedule.primitives import instructions, loop_kinds, placement, queries
from tirbridge.schedule.report import Verdict, explain
from tirbridge.schedule.sampling import Sampling
from tirbridge.schedule.scratch import check_lifetimes, sink_hoisted
from tirbridge.schedule.snapshots import Draft
from tirbridge.schedule.step import Step, TidyState, forget_ids
from tirbridge.schedule.trace import Trace, TraceStep, decode, encode, simplify
from tirbridge.script.program import Module, PrimFunc, to_laid_out

# A function among these can be traced only once the primitive knows how many indices it takes.
_TRACED_LATE = ("index_map", "pad_value")


@contextmanager
def _open(
    function: ir.OpView, action: str, known: TidyState, before: _native.Snapshot | None = None
) -> Iterator[Step]:
    step = Step(function, action, known, before)
    try:
        with function.context, function.location, budget():
            yield step
    except (LayoutError, UndecidedError) as error:
        step.refuse(error)
    except ir.MLIRError as error:
        step.refuse(f"the result would not be valid: {error.error_diagnostics[0].message}")


def _check_result(step: Step, unchecked: bool) -> None:
    """What must hold after any step. Statements that it left alone are as valid as they were."""
    step.tidy()
    sink_hoisted(step)
    check_lifetimes(step)
    changed = step.changed()
    for op in (op for op in changed if op.regions):
        loop_kinds.check_kernels(step, op, unchecked)
        instructions.check_tensorized(step, op)
        placement.check_places(step, op)
    for op in changed:
        (op.operation.parent if op == step.function else op.operation).verify()


def _list_handles(step: Step) -> list[Handle]:
    return [
        step.loop_handle(op) if isinstance(op, tir.ForOp) else step.block_handle(op)
        for op in (step.function, *collect(step.function, "tir.for", "tir.block"))
    ]


class Schedule(Sampling):
    """Rewrites a function, or those of a module, in steps that cannot change the result.

    A step that might change it raises `ScheduleError`, and leaves the schedule as it was.
    """

    _keeps_ids = False

    def __init__(
        self, mod: PrimFunc | Module, *, seed: int | None = None, debug_mask: object = None
    ) -> None:
        """`seed` is for the `sample_*` methods. `debug_mask` is TVM's: every step is verified."""
        self.seed(seed)
        self._takes_atomics = True
        self._finished = dict(to_laid_out(mod, "Schedule"))
        """The functions that have not changed since a user last asked for them."""
        self._drafts = {
            name: Draft(function._module.operation, name)
            for name, function in self._finished.items()
        }
        self._current = next(iter(self._drafts)) if len(self._drafts) == 1 else "main"
        self._instructions: list[TraceStep] = []
        self._names: dict[Handle, str] = {}
        self._verdicts: list[Verdict] = []
        self._previous: tuple[str, Draft, _native.Snapshot] | None = None
        """A function as it was before the last step."""
        for name in self._drafts:
            with self._look(name, "schedule") as step:
                if not self._keeps_ids:
                    forget_ids(step.function)
                step.tidy()
                is_plain = not collect(step.function, "tir.block") and find_plain_nests(
                    step.function
                )
            if is_plain:
                with self._edit(name, "infer blocks") as step:
                    wrap_plain_statements(step)
                    _check_result(step, unchecked=True)

    def _function_name(self, name: object = None) -> str:
        name = self._current if name is None else name
        if name == "main" and len(self._drafts) == 1:
            return next(iter(self._drafts))
        if isinstance(name, str) and name in self._drafts:
            return name
        names = ", ".join(f"`{each}`" for each in self._drafts) or "none"
        raise ScheduleError(f"no function is named {name!r:.80}; call work_on with one of: {names}")

    def _finish(self, name: str) -> PrimFunc:
        if name not in self._finished:
            module = self._drafts[name].copy_module()
            forget_ids(module.operation)
            self._finished[name] = PrimFunc._own(module)
        return self._finished[name]

    @property
    def func(self) -> PrimFunc:
        """The function as scheduled so far."""
        return self._finish(self._function_name())

    @property
    def mod(self) -> Module:
        return Module({name: self._finish(name) for name in self._drafts})

    @property
    def trace(self) -> Trace:
        """The steps so far, without the queries that no step needs."""
        return Trace(simplify(self._instructions))

    def copy(self) -> Schedule:
        """An independent schedule, in which the handles given so far also work."""
        other = copy.copy(self)
        vars(other).update({key: copy.copy(value) for key, value in vars(self).items()})
        for name, draft in self._drafts.items():
            other._drafts[name] = Draft(draft.copy_module().operation, name)
        return other

    def _save(self) -> list[bytes]:
        """Its history, and then each function. A handle is known by the place of its op."""
        places: dict[Handle, int] = {}
        for name in self._drafts:
            with self._look(name, "save the schedule") as step:
                places |= {each: at for at, each in enumerate(_list_handles(step))}
        handles = [(name, each._function, places.get(each)) for each, name in self._names.items()]
        steps = [(each.primitive, each.arguments, each.results) for each in self._instructions]
        history = self._current, handles, steps, list(map(tuple, self._verdicts))
        return [marshal.dumps(history), *(each.bytecode() for each in self.mod.values())]

    @classmethod
    def _restore(cls, functions: Module, history: bytes) -> Schedule:
        """From what `_save` gave, with no step taken again."""
        sch, present = cls(functions), {}
        sch._current, handles, steps, verdicts = marshal.loads(history)
        for name in functions:
            with sch._look(name, "restore the schedule") as step:
                present[name] = _list_handles(step)
        for gone, (name, function, place) in enumerate(handles, 1):
            handle = Handle(function, -gone) if place is None else present[function][place]
            sch._names[handle] = name
        sch._instructions = list(starmap(TraceStep, steps))
        sch._verdicts = list(starmap(Verdict, verdicts))
        return sch

    @contextmanager
    def _all_or_nothing(self, keeps: bool = True) -> Iterator[None]:
        """Undo the steps of the body if it raises, or in any case unless it `keeps` them."""
        snapshots = {draft: draft.save() for draft in self._drafts.values()}
        before = {key: copy.copy(value) for key, value in vars(self).items()}
        is_kept = False
        try:
            yield
            is_kept = keeps
        finally:
            if not is_kept:
                vars(self).update(before)
                for draft, snapshot in snapshots.items():
                    draft.restore(snapshot)

    def explain(self) -> str:
        """For each stage, the rule that took it and its plan, and why other rules declined."""
        return explain(self._verdicts)

    def show(self, diff: bool = False) -> None:
        """Print the script and the trace, or with `diff` the lines that the last step changed.

        They are highlighted in a terminal or a notebook.
        """
        if not diff:
            program = self.func if len(self._drafts) == 1 else self.mod
            show(f"{program.script().rstrip()}\n\n\n{self.trace}".rstrip() + "\n")
            return
        if self._previous is None:
            raise ScheduleError("there is no step of yours to show yet")
        name, draft, snapshot = self._previous
        forget_ids((module := draft.copy_module(snapshot)).operation)
        old, new = (
            each.script().splitlines() for each in (PrimFunc._own(module), self._finish(name))
        )
        step = next(
            x for x in self.trace._instructions[::-1] if x.primitive not in (*QUERIES, "work_on")
        )
        lines = [*unified_diff(old, new, "before", f"after {step}", lineterm="")]
        show("\n".join(lines or [f"{step} changed nothing"]) + "\n", "diff")

    @overload
    def get(self, handle: Loop) -> LoopInfo: ...
    @overload
    def get(self, handle: Block) -> BlockInfo: ...
    @overload
    def get(self, handle: int) -> int: ...
    def get(self, handle: Loop | Block | int) -> LoopInfo | BlockInfo | int:
        """What a loop or block is like now. As in TVM, a sampled number gives itself."""
        if type(handle) is int:
            return handle
        if not isinstance(handle, Handle):
            raise ScheduleError(f"get needs a loop or a block, but got {handle!r:.80}")
        self._name_of(handle)
        with self._look(handle._function, "get it") as step:
            return queries.describe(step, handle)

    def work_on(self, func_name: str) -> None:
        """Choose the function in which blocks are looked up by name."""
        self._current = self._function_name(func_name)
        self._instructions.append(TraceStep("work_on", {"func_name": func_name}, None))

    def _name_of(self, handle: Handle) -> str:
        if handle not in self._names:
            raise ScheduleError(f"{handle!r} belongs to another schedule")
        return self._names[handle]

    def _enrol(self, handle: Handle) -> str:
        prefix = "l" if isinstance(handle, Loop) else "b"
        return self._names.setdefault(handle, f"{prefix}{len(self._names)}")

    @contextmanager
    def _look(self, name: str, action: str) -> Iterator[Step]:
        draft = self._drafts[name]
        with draft.look() as function, _open(function, action, draft.known) as step:
            yield step

    @contextmanager
    def _edit(self, name: str, action: str) -> Iterator[Step]:
        draft = self._drafts[name]
        with (
            draft.edit() as (function, before),
            _open(function, action, draft.known, before) as step,
        ):
            yield step
            self._finished.pop(name, None)

    def _take(self, primitive: Callable[..., Any], given: dict[str, Any], rewrites: bool) -> Any:
        handles: dict[str, Handle] = {}

        def note(handle: Handle) -> str:
            handles[self._name_of(handle)] = handle
            return self._name_of(handle)

        # The primitive gets what a replay would give it.
        arguments = {k: v if k in _TRACED_LATE else encode(v, note) for k, v in given.items()}
        late = [arguments[key] for key in _TRACED_LATE if key in arguments]

        def replayed(data: Any) -> Any:
            return data if any(data is each for each in late) else decode(data, handles.__getitem__)

        call = TraceStep(primitive.__name__, arguments, None)
        positional, keywords = call.call(replayed)

        owners = [handle._function for handle in handles.values()]
        name = self._function_name(owners[0] if owners else given.get("func_name"))
        previous = (
            (name, self._drafts[name], self._drafts[name].save()) if rewrites else self._previous
        )
        with (self._edit if rewrites else self._look)(name, primitive.__name__) as step:
            is_free = not rewrites or call.primitive in KEEPING_ORDER or given.get("unchecked")
            order = [] if is_free else describe_order(step.function)
            step.takes_atomics = self._takes_atomics
            result = primitive(step, *positional, **keywords)
            if rewrites:
                _check_result(step, bool(given.get("unchecked")))
            if order:
                check_order(step, order)
        arguments.update({k: encode(v, note) for k, v in step.settled.items() if k in given})
        self._previous, is_list = previous, isinstance(result, list)
        results = list(map(self._enrol, result)) if is_list else result and self._enrol(result)
        self._instructions.append(TraceStep(call.primitive, arguments, results))
        return result


@contextmanager
def look_at(sch: Schedule, block: Block | str) -> Iterator[tuple[Step, tir.BlockOp]]:
    """A look at a block that leaves nothing in the trace."""
    if not isinstance(sch, Schedule):
        raise ScheduleError(f"expected a Schedule, but got {sch!r:.80}")
    if isinstance(block, Handle):
        sch._name_of(block)
    name = sch._function_name(block._function if isinstance(block, Handle) else None)
    with sch._look(name, "match the block") as step:
        yield step, step.block(block)
