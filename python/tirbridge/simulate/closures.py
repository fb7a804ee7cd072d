"""Turns ops into closures, once, so that running them never touches the IR.

Every closure takes the registers of one call: a list with a slot for each value.
"""

from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from typing import Any, NoReturn

import numpy as np
from mlir import ir

from tirbridge.dialects import tir
from tirbridge.errors import SimulationError
from tirbridge.ir.constants import is_constant, read_constant
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.structure import (
    ancestors,
    body_of,
    constant_of,
    is_argument,
    is_buffer,
    name_of,
    owner_of,
    value_name,
)
from tirbridge.runtime.arrays import Array
from tirbridge.simulate.memory import View, leaves_source, view_formula
from tirbridge.simulate.scalars import decode, exact_formula, is_scalar, narrower
from tirbridge.simulate.vectors import CannotRunError, is_vector, vector_formula

Registers = list[Any]
Step = Callable[[Registers], None]

_ENDINGS = names_with(Role.TERMINATOR)
_IDLE = (*_ENDINGS, "memref.dealloc", "memref.prefetch", "tir.match_shape")
_PASSING = names_with(Role.ACCESS, Role.CALL, Role.FOREIGN)


def refuse(op: ir.OpView, message: str) -> NoReturn:
    raise SimulationError(point_at(find_place(op.location), message)) from None


def numbers_in(op: ir.OpView, elements: ir.Attribute) -> list[Any]:
    """The elements of a dense constant, which `op` reads."""
    if not isinstance(elements, ir.DenseElementsAttr):
        refuse(op, f"cannot read a constant of type {elements.type} that is not `dense`")
    if elements.is_splat:
        return [tir.from_attribute(elements.get_splat_value())] * len(elements)
    # MLIR's bindings give no array of these two.
    if isinstance(elements.type.element_type, ir.IndexType):
        return [elements[at] for at in range(len(elements))]
    if isinstance(elements.type.element_type, ir.BF16Type):
        patterns = np.asarray(tir.parameters_of(elements)["bits"]).view("u2").ravel().tolist()
        return [decode("bf16", bits) for bits in patterns]
    return list(np.asarray(elements).ravel().tolist())


def constant_array(op: ir.OpView) -> Array:
    """A flat copy of the elements that a `memref.get_global` gives."""
    if not is_constant(op.result):
        refuse(op, "only a constant global can be read, if its data is there and of a plain type")
    return np.array(read_constant(op.result)).ravel()


def constant_global(op: ir.OpView) -> list[Any]:
    array = constant_array(op)
    if array.dtype.name == "bfloat16":
        return [decode("bf16", bits) for bits in array.view("u2").tolist()]
    return list(array.tolist())


def _has_vectors(op: ir.OpView) -> bool:
    values = (*op.operands, *op.results)
    return isinstance(op, tir.IntrinsicOp) or any(isinstance(v.type, ir.VectorType) for v in values)


def put_all(registers: Registers, slots: Sequence[int], values: Iterable[Any]) -> None:
    for slot, value in zip(slots, values):
        registers[slot] = value


class Steps:
    """The steps of one function. A subclass runs `scf.for` by having a method `_scf_for`."""

    _runner = "interpreter"

    def __init__(self, function: ir.OpView, callees: dict[str, "Steps"] | None = None) -> None:
        self._function = function
        self._callees = {} if callees is None else callees
        self._callees[function.attributes["sym_name"].value] = self
        self._slots: dict[ir.Value, int] = {}
        self._initial: Registers = []
        self._evaluators: dict[int, Callable[[Registers], Any]] = {}
        if len(function.regions[0].blocks) != 1:
            refuse(function, f"the {self._runner} needs a function whose body is one block")
        self.run = self._block(body_of(function))

    def start(self) -> Registers:
        return self._initial.copy()

    def slot(self, value: ir.Value) -> int:
        if value not in self._slots:
            self._slots[value] = len(self._initial)
            self._initial.append(None)
        return self._slots[value]

    def _reader(self, values: Iterable[ir.Value]) -> Callable[[Registers], Sequence[Any]]:
        slots = [self.slot(value) for value in values]
        if len(slots) == 1:
            return itemgetter(slice(slots[0], slots[0] + 1))
        return itemgetter(*slots) if slots else lambda registers: ()

    def evaluator(self, value: ir.Value) -> Callable[[Registers], Any]:
        """Computes a size from the parameters alone, ahead of the body."""
        slot = self.slot(value)
        if is_argument(value):
            return itemgetter(slot)
        if slot in self._evaluators:
            return self._evaluators[slot]
        op = owner_of(value)
        if name_of(op) == "memref.load" or len(op.regions):
            refuse(op, "the shape of a parameter depends on the contents of a buffer")
        operands, step = [self.evaluator(operand) for operand in op.operands], self._step(op)

        def evaluate(registers: Registers) -> Any:
            if step and registers[slot] is None:
                for operand in operands:
                    operand(registers)
                step(registers)
            return registers[slot]

        return self._evaluators.setdefault(slot, evaluate)

    def _block(self, block: ir.Block) -> Callable[..., Sequence[Any]]:
        """Takes the registers and the block's arguments, and gives what the block yields."""
        ops = list(block.operations)
        steps = [step for op in ops if (step := self._step(op))]
        slots = [self.slot(argument) for argument in block.arguments]
        ends = ops and name_of(ops[-1]) in _ENDINGS
        yielded = self._reader(ops[-1].operands if ends else ())

        def run(registers: Registers, *arguments: Any) -> Sequence[Any]:
            for slot, value in zip(slots, arguments):
                registers[slot] = value
            for step in steps:
                step(registers)
            return yielded(registers)

        return run

    def _body(self, op: ir.OpView, region: int = 0) -> Callable[..., Sequence[Any]]:
        blocks = op.regions[region].blocks
        if len(blocks) > 1:
            refuse(op, f"the {self._runner} cannot run branches between blocks")
        return self._block(blocks[0]) if len(blocks) else lambda registers: ()

    def _step(self, op: ir.OpView) -> Step | None:
        name = name_of(op)
        if name in _IDLE:
            return None
        for result in op.results:
            kind = result.type.element_type if is_buffer(result) else result.type
            if not is_scalar(kind) and not is_vector(result.type):
                refuse(op, f"the {self._runner} cannot run this `{name}`, of type {result.type}")
        if name == "arith.constant" and (number := constant_of(op.result)) is not None:
            self._initial[self.slot(op.result)] = narrower(op.result.type)(number)
            return None
        if not op.regions and name not in _PASSING and _has_vectors(op):
            return self._on_vectors(op)
        if method := getattr(self, "_" + name.replace(".", "_"), None):
            return method(op)  # type: ignore[no-any-return]
        if formula := exact_formula(op):
            return self._scalar(op, formula)
        make_view = view_formula(op)
        if make_view is None:
            refuse(op, f"the {self._runner} cannot run this `{name}`")
        leaves = leaves_source(op) if name == "memref.subview" else None

        def checked(registers: Registers, *operands: Any) -> Sequence[View]:
            view = make_view(*operands)
            if (leaves and leaves(*operands)) or not view.is_inside():
                refuse(op, f"this view reaches outside `{view.name}`")
            return (view,)

        return self._general(op, checked)

    def _general(self, op: ir.OpView, run: Callable[..., Iterable[Any] | None]) -> Step:
        """`run` takes the registers and the operands, and gives the results."""
        read, slots = self._reader(op.operands), [self.slot(result) for result in op.results]
        return lambda registers: put_all(registers, slots, run(registers, *read(registers)) or ())

    def _scalar(self, op: ir.OpView, formula: Callable[..., Any]) -> Step:
        narrow = [narrower(result.type) for result in op.results]
        if len(narrow) > 1:
            return self._general(op, lambda _, *xs: [f(x) for f, x in zip(narrow, formula(*xs))])
        fit, out, read = narrow[0], self.slot(op.results[0]), self._reader(op.operands)

        def step(registers: Registers) -> None:
            registers[out] = fit(formula(*read(registers)))

        return step

    def _on_vectors(self, op: ir.OpView) -> Step:
        if name_of(op) == "arith.constant":
            fit = narrower(op.result.type.element_type)
            constant = tuple(map(fit, numbers_in(op, op.attributes["value"])))
            return self._general(op, lambda _: (constant,))
        try:
            formula = vector_formula(op)
        except CannotRunError as error:
            refuse(op, str(error))
        if formula is None:
            refuse(op, f"the {self._runner} cannot run this `{name_of(op)}` on vectors")

        def run(registers: Registers, *operands: Any) -> Sequence[Any]:
            try:
                return (formula(*operands),)
            except CannotRunError as error:
                refuse(op, f"{error}{self._context(op, registers)}")

        return self._general(op, run)

    def _arith_select(self, op: ir.OpView) -> Step:
        return self._general(op, lambda _, test, yes, no: (yes if test else no,))

    def _context(self, op: ir.OpView, registers: Registers) -> str:
        loops = [each for each in ancestors(op) if isinstance(each, tir.ForOp | tir.LaunchThreadOp)]
        variables = [loop.induction_variable for loop in reversed(loops)]
        values = ", ".join(f"{value_name(v)}={registers[self.slot(v)]}" for v in variables)
        return f", when {values}" if values else ""
