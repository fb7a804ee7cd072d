"""What must hold of a tensorized block, and the attribute that tells the lowering about it."""

import math
from collections.abc import Iterator
from itertools import combinations

from mlir import ir

from tirbridge.analysis.accesses import Analysis
from tirbridge.analysis.expr import Condition, Expr, all_of, less, lift
from tirbridge.analysis.solver import is_possible
from tirbridge.dialects import tir
from tirbridge.ir.signature import strided_layout
from tirbridge.ir.structure import (
    body_of,
    buffer_attributes,
    collect,
    is_written,
    name_of,
    scope_of,
    value_name,
)
from tirbridge.schedule.intrinsic_matching import MismatchError, Window, compare

TENSORIZED = "tir.tensorized"


def tensorized_blocks(function: ir.OpView) -> list[tir.BlockOp]:
    return [block for block in collect(function, "tir.block") if TENSORIZED in block.attributes]


def instruction_of(block: tir.BlockOp) -> tuple[str, str, str]:
    """Its name, and the symbols of its description and its implementation."""
    fields = block.attributes[TENSORIZED]
    return fields["name"].value, fields["desc"].value, fields["impl"].value


def features_of(function: ir.OpView) -> list[str]:
    attributes = function.attributes.get("tir.attrs")
    features = tir.from_attribute(attributes).get("features", []) if attributes else []
    return list(map(str, features if isinstance(features, list) else [features]))


def find_function(beside: ir.OpView, symbol: str) -> ir.OpView | None:
    functions = (op for op in beside.operation.block if name_of(op) == "func.func")
    return next((op for op in functions if op.attributes["sym_name"].value == symbol), None)


def mark(analysis: Analysis, block: tir.BlockOp, name: str, desc: str, impl: str) -> None:
    """Have the lowering use `impl` for the body of `block`, or raise `MismatchError`."""
    description, code = (find_function(analysis.function, symbol) for symbol in (desc, impl))
    if not (description and code and all(len(f.regions[0].blocks) for f in (description, code))):
        raise MismatchError("the module lacks its description or its implementation")
    windows, numbers = compare(analysis, block, description)
    described, used = body_of(description).arguments, body_of(code).arguments
    for window, parameter, operand in zip(windows, described, used):
        _check_scope(analysis, window, parameter)
        _check_strides(analysis, window, operand)
    for first, second in combinations(zip(windows, described), 2):
        _check_apart(analysis, block, first, second)
    entries = [
        {
            "access": number,
            "axes": ir.DenseI64ArrayAttr.get(list(window.axes)),
            "offsets": ir.DenseI64ArrayAttr.get(list(window.offsets)),
        }
        for number, window in zip(numbers, windows)
    ]
    symbols = {"desc": ir.FlatSymbolRefAttr.get(desc), "impl": ir.FlatSymbolRefAttr.get(impl)}
    block.attributes[TENSORIZED] = tir.to_attribute({"name": name, "windows": entries, **symbols})


def _check_scope(analysis: Analysis, window: Window, parameter: ir.Value) -> None:
    buffer = window.access.buffer
    ours, theirs = (scope_of(each).removesuffix(".dyn") for each in (buffer, parameter))
    uses = {name_of(use.owner) for use in parameter.uses}
    is_accumulator = uses >= {"memref.load", "memref.store"}
    if ours != theirs and not is_accumulator:
        raise MismatchError(
            f'`{value_name(buffer)}` has the scope "{ours}", '
            f'but `{value_name(parameter)}` of the description needs "{theirs}"'
        )


def _strides(analysis: Analysis, buffer: ir.Value) -> list[Expr | None]:
    if layout := strided_layout(buffer):
        return [lift(stride) if stride >= 0 else None for stride in layout.strides]
    align = list(buffer_attributes(buffer).get("align") or ())
    rules = {align[at]: align[at + 1 : at + 3] for at in range(0, len(align), 3)}
    strides: list[Expr | None] = []
    stride = lift(1)
    for axis, size in reversed(list(enumerate(analysis.reader.shape(buffer)))):
        if axis in rules:
            stride += (-stride + rules[axis][1]) % rules[axis][0]
        strides.insert(0, stride)
        stride *= size
    return strides


def wanted_strides(parameter: ir.Value) -> Iterator[tuple[int, int]]:
    """Those that the implementation declares, and those that its vectors run along."""
    if layout := strided_layout(parameter):
        yield from ((axis, stride) for axis, stride in enumerate(layout.strides) if stride >= 0)
    shape = parameter.type.shape
    for op in (use.owner for use in parameter.uses):
        if name_of(op) in ("vector.load", "vector.store"):
            vector = op.results[0] if op.results else op.operands[0]
            dense = ((axis, math.prod(shape[axis + 1 :])) for axis in range(len(shape)))
            yield from (pair for pair in dense if pair[1] < math.prod(vector.type.shape))


def _check_strides(analysis: Analysis, window: Window, parameter: ir.Value) -> None:
    buffer = window.access.buffer
    strides = _strides(analysis, buffer)
    for own, wanted in wanted_strides(parameter):
        axis = window.axes[own]
        if axis >= 0 and strides[axis] != lift(wanted):
            raise MismatchError(
                f"axis {axis} of `{value_name(buffer)}` has the stride {strides[axis] or '?'}, "
                f"but the implementation needs {wanted}; pack it with transform_layout"
            )


def _check_apart(
    analysis: Analysis,
    block: tir.BlockOp,
    first: tuple[Window, ir.Value],
    second: tuple[Window, ir.Value],
) -> None:
    """An implementation may read and write in any order, so what it writes must be its own."""
    buffer = first[0].access.buffer
    if buffer != second[0].access.buffer or not (is_written(first[1]) or is_written(second[1])):
        return
    tests: list[Condition] = []
    for (window, parameter), (other, _) in ((first, second), (second, first)):
        sizes = dict(zip(window.axes, parameter.type.shape))
        ends = (start + sizes.get(axis, 1) for axis, start in enumerate(window.origin))
        tests += map(less, other.origin, ends)
    if is_possible([*analysis.inside(block).conditions, all_of(tests)], analysis.facts):
        names = f"`{value_name(first[1])}` and `{value_name(second[1])}`"
        raise MismatchError(f"{names} of the description would overlap in `{value_name(buffer)}`")
