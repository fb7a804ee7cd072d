"""The interpreter's allocations, loads and stores."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NoReturn

from mlir import ir

from tirbridge.ir.attributes import fill_in, update_of
from tirbridge.ir.dtypes import bits_of
from tirbridge.ir.locations import find_place
from tirbridge.ir.signature import strided_layout
from tirbridge.ir.structure import is_only_copied, is_scratch, name_of, value_name
from tirbridge.simulate.arguments import Scattered, span_of
from tirbridge.simulate.closures import Registers, Step, Steps, constant_global, put_all, refuse
from tirbridge.simulate.memory import Retyped, Unwritten, View
from tirbridge.simulate.scalars import Formula, affine_formula, combiner, narrower, to_bits

_MOST_ELEMENTS = 2**28


class _Constant(list[Any]):
    """The elements of the global that `op` gets. They outlive a call."""

    def __init__(self, op: ir.OpView, elements: Iterable[Any]) -> None:
        super().__init__(elements)
        self._op = op

    def __setitem__(self, position: Any, value: Any) -> NoReturn:
        refuse(self._op, f"write to `{self._op.attributes['name'].value}`, which is constant")


class Accesses(Steps):
    def _subscript(self, op: ir.OpView, first: int) -> Callable[[Registers], Sequence[int]]:
        """Reads the indices that follow the buffer at the operand `first`."""
        read = self._reader(list(op.operands)[first + 1 :])
        if not name_of(op).startswith("affine."):
            return read
        apply = affine_formula(op.attributes["map"].value)
        return lambda registers: apply(*read(registers))

    def _position(
        self, op: ir.OpView, registers: Registers, view: View, indices: Sequence[int]
    ) -> int:
        position: int = view.offset
        for index, size, stride in zip(indices, view.shape, view.strides):
            if not 0 <= index < size:
                verb = "read of" if op.results else "write to"
                access = f"{verb} {view.spell(indices)} is out of bounds"
                shape = f"`{view.name}` has shape {tuple(view.shape)}"
                refuse(op, f"{access}{self._context(op, registers)}; {shape}")
            position += index * stride
        return position

    def _loader(self, op: ir.OpView) -> Callable[[Registers, View, Sequence[int]], Any]:
        is_copy, location = is_only_copied(op.result), op.location

        def load(registers: Registers, view: View, indices: Sequence[int]) -> Any:
            found = view.data[self._position(op, registers, view, indices)]
            if found is not None and type(found) is not Unwritten:
                return found
            element = view.spell(indices)
            if is_copy:
                return found or Unwritten(element, location)
            cause = "which nothing has written"
            if found:
                cause = f"a copy of {found.element} from {find_place(found.location)}, {cause}"
            refuse(
                op, f"read of unwritten scratch: {element}, {cause}{self._context(op, registers)}"
            )

        return load

    def _memref_load(self, op: ir.OpView) -> Step:
        source, out = self.slot(op.operands[0]), self.slot(op.result)
        read, load = self._subscript(op, 0), self._loader(op)

        def step(registers: Registers) -> None:
            registers[out] = load(registers, registers[source], read(registers))

        return step

    def _memref_store(self, op: ir.OpView) -> Step:
        value, target = self.slot(op.operands[0]), self.slot(op.operands[1])
        read = self._subscript(op, 1)

        def step(registers: Registers) -> None:
            view = registers[target]
            view.data[self._position(op, registers, view, read(registers))] = registers[value]

        return step

    _affine_load, _affine_store = _memref_load, _memref_store

    def _memref_atomic_rmw(self, op: ir.OpView) -> Step:
        load, fit, update = self._loader(op), narrower(op.result.type), update_of(op)
        combine: Formula = combiner(update, op.result.type) if update else lambda _, new: new

        def run(registers: Registers, value: Any, view: View, *indices: int) -> Sequence[Any]:
            old = load(registers, view, indices)
            view.data[self._position(op, registers, view, indices)] = fit(combine(old, value))
            return (old,)

        return self._general(op, run)

    def _tir_atomic_cas(self, op: ir.OpView) -> Step:
        load, bits = self._loader(op), to_bits(op.result.type)

        def run(registers: Registers, expected: Any, value: Any, view: View, *at: int) -> list[Any]:
            if bits(old := load(registers, view, at)) == bits(expected):
                view.data[self._position(op, registers, view, at)] = value
            return [old]

        return self._general(op, run)

    def _memref_copy(self, op: ir.OpView) -> Step:
        to_scratch = is_scratch(op.operands[1])

        def copy(registers: Registers, source: View, target: View) -> None:
            values = [source.data[position] for position in source.positions()]
            if list(source.shape) != list(target.shape):
                refuse(op, f"cannot copy shape {tuple(source.shape)} to {tuple(target.shape)}")
            if not to_scratch and not all(isinstance(value, int | float) for value in values):
                refuse(op, f"read of unwritten scratch: part of `{source.name}`")
            put_all(target.data, list(target.positions()), values)

        return self._general(op, copy)

    def _tir_alloc(self, op: ir.OpView) -> Step:
        name, static = value_name(op.result) or "buffer", op.result.type.shape
        layout = strided_layout(op.result) if name_of(op) == "tir.alloc" else None
        steps = None if layout is None else (list(layout.strides), layout.offset)

        def allocate(registers: Registers, *sizes: int) -> Sequence[View]:
            shape = [max(size, 0) for size in fill_in(static, iter(sizes))]
            if math.prod(shape) > _MOST_ELEMENTS:
                refuse(op, f"`{name}` of shape {tuple(shape)} is too large to interpret")
            if steps is None:
                return (View.dense(name, shape),)
            return (View(name, Scattered((), (), span_of(shape, *steps)), shape, *steps),)

        return self._general(op, allocate)

    _memref_alloc = _memref_alloca = _tir_alloc

    def _memref_view(self, op: ir.OpView) -> Step:
        static, element = op.result.type.shape, op.result.type.element_type
        width, excess = divmod(bits_of(element), 8)
        if excess:
            refuse(op, f"the {self._runner} cannot view bytes as {element}")

        def run(registers: Registers, source: View, shift: int, *sizes: int) -> Sequence[View]:
            shape = fill_in(static, iter(sizes))
            count = math.prod(shape)
            if min(shape, default=0) < 0 or not 0 <= shift <= source.shape[0] - count * width:
                refuse(op, f"this view reaches outside `{source.name}`")
            return (View.dense(source.name, shape, Retyped(source, shift, count, element)),)

        return self._general(op, run)

    def _memref_reshape(self, op: ir.OpView) -> Step:
        def run(registers: Registers, source: View, sizes: View) -> Sequence[View]:
            shape = [sizes.data[position] for position in sizes.positions()]
            if (view := source.reshape(shape)) is None:
                refuse(op, f"cannot reshape {tuple(source.shape)} to {tuple(shape)}")
            return (view,)

        return self._general(op, run)

    def _memref_dim(self, op: ir.OpView) -> Step:
        def dim(registers: Registers, view: View, axis: int) -> Sequence[int]:
            if not 0 <= axis < len(view.shape):
                refuse(op, f"`{view.name}` has no axis {axis}")
            return (view.shape[axis],)

        return self._general(op, dim)

    def _memref_extract_strided_metadata(self, op: ir.OpView) -> Step:
        def read(registers: Registers, view: View) -> Sequence[Any]:
            return (View(view.name, view.data, (), ()), view.offset, *view.shape, *view.strides)

        return self._general(op, read)

    def _memref_rank(self, op: ir.OpView) -> Step:
        return self._general(op, lambda _, view: (len(view.shape),))

    def _memref_get_global(self, op: ir.OpView) -> Step:
        kind = op.result.type
        data = _Constant(op, map(narrower(kind.element_type), constant_global(op)))
        view = View.dense(op.attributes["name"].value, kind.shape, data)
        return self._general(op, lambda _: (view,))
