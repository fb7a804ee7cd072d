"""What the interpreter and the simulator do for C functions and for printing."""

import ctypes
import ctypes.util
import sys
from collections.abc import Callable, Sequence
from functools import cache
from itertools import starmap
from typing import Any

import numpy as np
from mlir import ir

from tirbridge.ir.dtypes import bits_of, to_dtype
from tirbridge.ir.printing import list_fields, printf_format
from tirbridge.ir.structure import declared_access
from tirbridge.runtime.arrays import numpy_type
from tirbridge.simulate.arguments import to_numbers, write_back
from tirbridge.simulate.closures import Registers, Step, Steps, refuse
from tirbridge.simulate.memory import View
from tirbridge.simulate.scalars import narrower

# A precision has up to three digits, and a float64 up to 309 before its point.
_LONGEST_FIELD = 1320
_C_TYPES: dict[str, Any] = {
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
}


def printer_of(op: ir.OpView) -> Callable[..., None]:
    """Takes the numbers of a `tir.print`."""
    template, fields = printf_format(op, "ll").encode(), list_fields(op)
    unsigned = list(op.attributes.get("unsigned_values") or ())
    widths = [bits_of(value.type) for value in op.operands]
    room = len(template) + _LONGEST_FIELD * len(fields) + 1

    def pass_number(at: int, number: Any) -> object:
        if fields[at][-1] in "eEfgG":
            return ctypes.c_double(number)
        is_unsigned = at in unsigned or widths[at] == 1
        return ctypes.c_int64(int(number) % 2 ** widths[at] if is_unsigned else int(number))

    def show(*numbers: Any) -> None:
        text, passed = ctypes.create_string_buffer(room), starmap(pass_number, enumerate(numbers))
        ctypes.CDLL(None).snprintf(text, ctypes.c_size_t(room), template, *passed)
        sys.stdout.write(text.value.decode(errors="replace"))

    return show


@cache
def _load_math_library() -> ctypes.CDLL:
    return ctypes.CDLL(ctypes.util.find_library("m"))


def find_c_function(op: ir.OpView, name: str) -> Callable[..., Any]:
    """Among the process's symbols. It takes an address for each buffer and its offset."""
    buffers = declared_access(op)
    kinds = [v.type for at, v in enumerate(op.operands) if at - 1 not in buffers]
    passed = [
        ctypes.c_void_p if isinstance(k, ir.MemRefType) else _C_TYPES.get(str(k)) for k in kinds
    ]
    results = [_C_TYPES.get(str(value.type)) for value in op.results]
    if None in (*passed, *results):
        refuse(op, "only compiled code can pass a 16-bit float to a C function")
    libraries = ctypes.CDLL(None), _load_math_library()
    if (home := next((each for each in libraries if hasattr(each, name)), None)) is None:
        refuse(op, f"no loaded library has the function `{op.attributes['callee'].value}`")
    return ctypes.CFUNCTYPE(*results or [None], *passed)((name, home))  # type: ignore[arg-type]


class _LentMemory:
    """The elements of a view, laid out as compiled code would hand them to a callee."""

    def __init__(self, view: View, element: ir.Type) -> None:
        self._view, self._positions = view, list(view.positions())
        least = min(self._positions, default=view.offset)
        self._places = [position - least for position in self._positions]
        self._array = np.zeros(max(self._places, default=0) + 1, numpy_type(to_dtype(element)))
        numbers = [view.data[position] for position in self._positions]
        self._is_set = [isinstance(each, int | float) for each in numbers]
        own = np.zeros(len(numbers), self._array.dtype)
        write_back(own, [None] * len(own), [x if ok else 0 for x, ok in zip(numbers, self._is_set)])
        self._array[self._places], self._first = own, view.offset - least

    def address(self, offset: int) -> int:
        return int(self._array.ctypes.data + (self._first + offset) * self._array.itemsize)

    def give_back(self) -> None:
        for position, number in zip(self._positions, to_numbers(self._array[self._places])):
            self._view.data[position] = number


class ForeignCalls(Steps):
    def _tir_has_ptx(self, op: ir.OpView) -> Step:
        return self._general(op, lambda _: (0,))

    def _tir_barrier(self, op: ir.OpView) -> None:
        """In a kernel that has its serial meaning."""

    def _tir_inline_ptx(self, op: ir.OpView) -> Step:
        cause = f"the {self._runner} cannot run PTX; give it another way under `if not T.has_ptx()`"
        return lambda registers: refuse(op, cause)

    def _tir_print(self, op: ir.OpView) -> Step:
        show = printer_of(op)
        return self._general(op, lambda _, *numbers: show(*numbers))

    def _tir_call_extern(self, op: ir.OpView) -> Step:
        find = cache(lambda: find_c_function(op, op.attributes["callee"].value))
        modes, fits = declared_access(op), [narrower(value.type) for value in op.results]
        elements = {at: op.operands[at].type.element_type for at in modes}

        def call(registers: Registers, *operands: Any) -> Sequence[Any]:
            lent = {at: _LentMemory(operands[at], elements[at]) for at in modes}
            arguments = [
                lent[at].address(operands[at + 1]) if at in lent else operand
                for at, operand in enumerate(operands)
                if at - 1 not in lent
            ]
            result = find()(*arguments)
            for at in (at for at, mode in modes.items() if mode != "r"):
                lent[at].give_back()
            return [fit(result) for fit in fits]

        return self._general(op, call)
