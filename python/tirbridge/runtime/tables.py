"""A `ModelProgram` in the form that the runtime's `Model.cpp` reads.

A table is a list of 64-bit words. Each of its parts is a count and then that many rows:

| Part        | Row                                                                    |
|-------------|------------------------------------------------------------------------|
| device      | One word of the description that `tirbridge_execute` takes.            |
| sizes       | An operator and two earlier sizes, or a number, or a slot to read.     |
| ties        | A slot of the arguments, and the size that it must hold.               |
| checks      | A size that must not be negative.                                      |
| bytes       | The size in bytes of each buffer.                                      |
| arguments   | A buffer, its first slot, rank and element bytes, and if it is strided.|
| weights     | A buffer.                                                              |
| temporaries | A buffer, and the first and the last call that use it.                 |
| calls       | A stage, and the number of its operands.                               |
| operands    | A buffer and whether it is written, or -1 and a size.                  |

The layout of the arguments, as `tirbridge_call` takes it, comes last.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from tirbridge.runtime.arena import list_lifetimes
from tirbridge.runtime.arrays import evaluate, symbols_of
from tirbridge.runtime.calls import Parameter, Size
from tirbridge.runtime.devices import DEVICE_TYPES, type_of
from tirbridge.runtime.programs import ModelProgram, ShapedBuffer, SizeCheck
from tirbridge.runtime.sizes import bytes_in, spell_shape, spell_size

FUNCTION_NAME = "model"
_OPERATORS = ("number", "slot", "add", "mul", "div", "mod", "min", "max")
_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}
_SCALAR, _ANY_SIZE, _ANY_STRIDE, _STRIDED = -1, -1, -(2**63), 2


class Table(NamedTuple):
    words: Sequence[int]
    names: Sequence[str]
    """As `tirbridge_call` takes them."""
    texts: Sequence[str]
    """The message of each check, and then what starts an error in each call."""
    kernels: Sequence[int]
    """The kernel of each stage."""


def list_parameters(program: ModelProgram) -> list[Parameter]:
    """The inputs and then the results. No caller has the results yet, so none counts as written."""
    inputs = [
        Parameter(each, "int64", False, False)
        if isinstance(each, str)
        else Parameter(program.buffers[each].name, program.buffers[each].dtype, True, False)
        for each in program.inputs
    ]
    dtypes = (program.buffers[view.buffer].dtype for view in program.results)
    return inputs + [Parameter(f"result {at}", each, True, False) for at, each in enumerate(dtypes)]


def find_sources(program: ModelProgram) -> dict[str, tuple[int, int | None]]:
    """The input that gives each symbolic size, and the axis unless it is passed as an integer."""
    sources: dict[str, tuple[int, int | None]] = {}
    for at, each in enumerate(program.inputs):
        if isinstance(each, str):
            sources.setdefault(each, (at, None))
    for at, each in enumerate(program.inputs):
        for axis, size in enumerate(() if isinstance(each, str) else program.buffers[each].shape):
            if isinstance(size, str):
                sources.setdefault(size, (at, axis))
    return sources


class _Sizes:
    """Numbers the distinct sizes, operands first."""

    def __init__(self, slots: dict[str, int]) -> None:
        self._slots = slots
        self.rows: dict[tuple[int, int, int], int] = {}

    def add(self, size: Size) -> int:
        if isinstance(size, int):
            return self.add_row("number", min(size, 2**63 - 1))
        if isinstance(size, str):
            if size not in self._slots:
                raise ValueError(f"no input gives the size `{size}`")
            return self.add_row("slot", self._slots[size])
        return self.add_row(size[0], self.add(size[1]), self.add(size[2]))

    def add_row(self, operator: str, left: int, right: int = 0) -> int:
        return self.rows.setdefault((_OPERATORS.index(operator), left, right), len(self.rows))


def _encode_type(dtype: str) -> tuple[int, int]:
    kind = dtype.rstrip("0123456789")
    return _TYPE_CODES[kind], int(dtype[len(kind) :] or 8)


def _describe_device(target: str) -> list[int]:
    arch = re.search(r"sm_(\d+)(a?)", target)
    capability = 0 if arch is None else -int(arch[1]) if arch[2] else int(arch[1])
    return [1, DEVICE_TYPES.index(type_of(target)), 0, capability]


def _list_checks(program: ModelProgram) -> Iterator[SizeCheck]:
    for name in (each for each in program.inputs if isinstance(each, str)):
        yield SizeCheck(name, f"`{name}` is a size, so it must not be negative")
    yield from program.checks
    views = (
        each for call in program.calls for each in call.arguments if isinstance(each, ShapedBuffer)
    )
    shapes = chain(
        ((each.name, each.shape) for each in program.buffers),
        ((program.buffers[at].name, shape) for at, shape in chain(views, program.results)),
    )
    seen = set()
    for name, shape in shapes:
        for size in shape:
            if isinstance(size, list) and (text := spell_size(size)) not in seen:
                seen.add(text)
                yield SizeCheck(
                    size, f"the inputs are too small: the size {text} of `{name}` is negative"
                )


def build_table(program: ModelProgram, target: str) -> Table:
    parameters, buffers = list_parameters(program), program.buffers
    views = [
        None if isinstance(at, str) else ShapedBuffer(at, buffers[at].shape)
        for at in program.inputs
    ]
    layout, names, strides, arguments, firsts, slot = [], [FUNCTION_NAME], [], [], [], 0
    for at, (parameter, view) in enumerate(zip(parameters, [*views, *program.results])):
        code, bits = _encode_type(parameter.dtype)
        names += [parameter.name, spell_shape(view.shape) if view else ""]
        firsts.append(slot)
        if view is None:
            layout += [code, bits, _SCALAR, 0]
            slot += 1
            continue
        rank, is_input = len(view.shape), at < len(views)
        numbers = [each if isinstance(each, int) else _ANY_SIZE for each in view.shape]
        numbers += [_ANY_STRIDE] * rank * is_input
        layout += [code, bits, rank, _STRIDED * is_input, *numbers]
        strides += [""] * is_input
        arguments.append((view.buffer, slot, rank, bits // 8, int(is_input)))
        slot += 1 + len(numbers)

    sources = find_sources(program).items()
    sizes = _Sizes({n: firsts[at] + (0 if axis is None else 1 + axis) for n, (at, axis) in sources})
    # A result is allocated before the checks have run, so it is empty if its size is negative.
    ties = [
        (first + 1 + axis, sizes.add(size if at < len(views) else ["max", size, 0]))
        for at, (first, view) in enumerate(zip(firsts, [*views, *program.results]))
        for axis, size in enumerate(view.shape if view else ())
        if not isinstance(size, int)
    ]
    checks = [(sizes.add(size), message) for size, message in _list_checks(program)]
    for first, name in zip(firsts, program.inputs):
        if isinstance(name, str) and (own := sizes.add_row("slot", first)) != sizes.add(name):
            ends = (sizes.add_row(each, own, sizes.add(name)) for each in ("min", "max"))
            least, negated = next(ends), sizes.add_row("mul", next(ends), sizes.add(-1))
            message = f"the inputs that give the size `{name}` must be equal"
            checks.append((sizes.add_row("add", least, negated), message))

    def add(size: Size) -> int:
        return sizes.add(size if symbols_of(size) else evaluate(size, {}))

    stages = {kernel: 0 for kernel, *_ in program.calls}
    stages = {kernel: at for at, kernel in enumerate(stages)}
    calls, operands = [], []
    for call in program.calls:
        own_operands = []
        for argument in call.arguments:
            if isinstance(argument, ShapedBuffer):
                own_operands.append((argument.buffer, int(argument.buffer in call.writes)))
            shape = argument.shape if isinstance(argument, ShapedBuffer) else [argument]
            own_operands += [(_SCALAR, add(size)) for size in shape]
        calls.append((stages[call.kernel], len(own_operands)))
        operands += own_operands
    lengths = [(add(bytes_in(each)),) for each in buffers]
    parts: list[Sequence[Sequence[int]]] = [
        [(word,) for word in _describe_device(target)],
        list(sizes.rows),
        ties,
        [(size,) for size, _ in checks],
        lengths,
        arguments,
        [(buffer,) for buffer in program.weights],
        [(buffer, *lifetime) for buffer, lifetime in list_lifetimes(program).items()],
        calls,
        operands,
    ]
    words = [word for rows in parts for word in chain([len(rows)], *rows)]
    texts = [message for _, message in checks]
    texts += [f"in {call.label:.200}: " if call.label else "" for call in program.calls]
    return Table([*words, len(parameters), slot, *layout], names + strides, texts, list(stages))
