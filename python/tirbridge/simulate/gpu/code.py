"""Turns the ops of a kernel into closures, once. Each runs for all the threads that reach it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mlir import ir

from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.structure import collect, is_argument, name_of, owner_of
from tirbridge.simulate.closures import Registers, refuse
from tirbridge.simulate.gpu.tasks import Task
from tirbridge.simulate.gpu.threads import Threads
from tirbridge.simulate.gpu.values import DTYPES, Array, InFlight, take

Step = Callable[[Registers, Threads], Task[None] | None]
"""One that may have to wait gives a task, which does the rest of its work."""
Rule = Callable[["DeviceFunction", ir.OpView], Step | None]

_ENDINGS = (*names_with(Role.TERMINATOR), "gpu.return")
# A vector is a flat tuple. These ops know its shape, or do not depend on it.
_TAKE_MATRICES = (
    *("nvgpu.ldmatrix", "nvgpu.mma.sync", "arith.constant", "vector.broadcast", "vector.extract"),
    *("vector.shape_cast", "vector.from_elements", "vector.to_elements"),
)
_TAKE_IN_FLIGHT = ("tir.wgmma", "tir.pin", "scf.for", "scf.while")
_GIVE_IN_FLIGHT = ("tir.wgmma", "func.call")
# A token, and a tensor map.
_OPAQUE = ("!nvgpu.device.async.token", "!llvm.ptr")


class Rules(dict[str, Rule]):
    """How to run each op of a family."""

    def add(self, *names: str) -> Callable[[Rule], Rule]:
        def register(rule: Rule) -> Rule:
            self.update(dict.fromkeys(names, rule))
            return rule

        return register


@dataclass(frozen=True, slots=True)
class Body:
    """A block of ops. Its numbers are slots of the registers."""

    steps: Sequence[Step] = ()
    arguments: Sequence[int] = ()
    captured: Sequence[int] = ()
    yielded: Sequence[int] = ()

    def run(self, registers: Registers, threads: Threads, *arguments: Any) -> Task[list[Any]]:
        for slot, value in zip(self.arguments, arguments):
            registers[slot] = value
        for step in self.steps:
            if (task := step(registers, threads)) is not None:
                yield from task
        return [registers[slot] for slot in self.yielded]

    def run_some(
        self, chosen: Array, registers: Registers, threads: Threads, *arguments: Any
    ) -> Task[list[Any]]:
        """Runs the threads at the positions `chosen`, and gives results for those alone."""
        saved = [registers[slot] for slot in self.captured]
        for slot, value in zip(self.captured, saved):
            registers[slot] = take(value, chosen)
        results = yield from self.run(registers, threads.only(chosen), *take(arguments, chosen))
        for slot, value in zip(self.captured, saved):
            registers[slot] = value
        return results


def _is_supported(kind: ir.Type) -> bool:
    if isinstance(kind, ir.VectorType) and (kind.rank not in (1, 2) or kind.scalable):
        return False
    element = str(getattr(kind, "element_type", kind))
    return element in DTYPES or element in _OPAQUE


def _is_matrix(value: ir.Value) -> bool:
    kind = value.type
    return isinstance(kind, ir.VectorType) and kind.rank == 2


def _may_be_in_flight(value: ir.Value) -> bool:
    if not isinstance(value.type, ir.VectorType):
        return False
    if is_argument(value):
        return True
    return name_of(owner := owner_of(value)) in _GIVE_IN_FLIGHT or bool(len(owner.regions))


class DeviceFunction:
    """A kernel, or a function that one calls."""

    def __init__(self, function: ir.OpView, rules: Mapping[str, Rule], default: Rule) -> None:
        self.function, self._rules, self._default = function, rules, default
        self.initial: Registers = []
        """The registers at the start, which hold the constants."""
        self._slots: dict[ir.Value, int] = {}
        self._used: set[int] = set()
        self._supported: set[ir.Type] = set()
        self._has_matrices = False
        self.local_elements = 0
        """For each thread."""
        self.op_names: set[str] = set()
        """Those of its callees too."""
        self._has_flights = bool(collect(function, *_GIVE_IN_FLIGHT))
        self._entry = self.body(function)

    def run(self, threads: Threads, *arguments: Any) -> Task[list[Any]]:
        return self._entry.run(self.initial.copy(), threads, *arguments)

    def callee(self, function: ir.OpView) -> "DeviceFunction":
        callee = DeviceFunction(function, self._rules, self._default)
        self.op_names |= callee.op_names
        return callee

    def slot(self, value: ir.Value) -> int:
        slot = self._slots.setdefault(value, len(self.initial))
        if slot == len(self.initial):
            self.initial.append(None)
        self._used.add(slot)
        return slot

    def slots(self, values: Iterable[ir.Value]) -> list[int]:
        return [self.slot(value) for value in values]

    def body(self, op: ir.OpView, region: int = 0) -> Body:
        blocks = op.regions[region].blocks
        if len(blocks) > 1:
            refuse(op, "the simulator cannot run branches between blocks")
        if not len(blocks):
            return Body()
        outer, first = self._used, len(self.initial)
        self._used = set()
        self._check_types(op, blocks[0].arguments)
        arguments, ops = self.slots(blocks[0].arguments), list(blocks[0].operations)
        ending = ops.pop() if ops and name_of(ops[-1]) in _ENDINGS else None
        steps = [step for each in ops for step in (self._guard(each), self._step(each)) if step]
        yielded = self.slots(() if ending is None else ending.operands)
        captured = [slot for slot in self._used if slot < first and self.initial[slot] is None]
        self._used = outer
        outer.update(captured)
        return Body(steps, arguments, captured, yielded)

    def _check_types(self, op: ir.OpView, values: Iterable[ir.Value]) -> None:
        for kind in {value.type for value in values} - self._supported:
            if not _is_supported(kind):
                refuse(op, f"the simulator cannot run this `{name_of(op)}`, of type {kind}")
            self._supported.add(kind)
            self._has_matrices |= isinstance(kind, ir.VectorType) and kind.rank == 2

    def _guard(self, op: ir.OpView) -> Step | None:
        """Checks that no operand is in flight."""
        if not self._has_flights or name_of(op) in _TAKE_IN_FLIGHT:
            return None
        slots = self.slots(filter(_may_be_in_flight, op.operands))

        def step(registers: Registers, threads: Threads) -> None:
            for slot in slots:
                if type(value := registers[slot]) is not tuple and isinstance(value, InFlight):
                    value.reject(op, threads)

        return step if slots else None

    def _step(self, op: ir.OpView) -> Step | None:
        self.op_names.add(name_of(op))
        self._check_types(op, op.results)
        if self._has_matrices and name_of(op) not in _TAKE_MATRICES:
            for value in filter(_is_matrix, (*op.operands, *op.results)):
                refuse(op, f"the simulator cannot run this `{name_of(op)}`, of type {value.type}")
        return self._rules.get(name_of(op), self._default)(self, op)

    def step(self, op: ir.OpView, run: Callable[..., Sequence[Any] | None]) -> Step:
        """`run` takes the registers, the threads and the operands, and gives the results."""
        operands, results = self.slots(op.operands), self.slots(op.results)

        def step(registers: Registers, threads: Threads) -> None:
            values = run(registers, threads, *[registers[slot] for slot in operands])
            for slot, value in zip(results, values or ()):
                registers[slot] = value

        return step

    def task(self, op: ir.OpView, run: Callable[..., Task[Any]]) -> Step:
        """As `step`, for an op that may have to wait."""
        operands, results = self.slots(op.operands), self.slots(op.results)

        def step(registers: Registers, threads: Threads) -> Task[None]:
            values = yield from run(registers, threads, *[registers[slot] for slot in operands])
            for slot, value in zip(results, values or ()):
                registers[slot] = value

        return step

    def simple(self, op: ir.OpView, run: Callable[..., Any]) -> Step:
        """`run` takes the threads and the operands, and gives the result if there is one."""
        operands, results = self.slots(op.operands), self.slots(op.results)

        def step(registers: Registers, threads: Threads) -> None:
            value = run(threads, *[registers[slot] for slot in operands])
            for slot in results:
                registers[slot] = value

        return step
