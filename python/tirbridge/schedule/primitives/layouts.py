"""Steps that change where the elements of a buffer lie."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from mlir import ir

from tirbridge import _native
from tirbridge.analysis.accesses import home_of, require_plain, writes
from tirbridge.analysis.boxes import Box, Decoder, enclose
from tirbridge.analysis.expr import Atom, Condition, Expr, all_of, at_most, within
from tirbridge.analysis.regions import RegionModel
from tirbridge.analysis.untile import Dimension, PointSet
from tirbridge.dialects import tir
from tirbridge.errors import LayoutError
from tirbridge.ir.constants import add_constant, global_of, is_constant, read_constant
from tirbridge.ir.dtypes import DTYPES, FLOATS, range_of
from tirbridge.ir.layouts import LAYOUT, PACKED, SEPARATORS, apply_layouts
from tirbridge.ir.structure import (
    buffer_attributes,
    contains,
    dtype_of,
    is_dense,
    is_parameter,
    name_of,
    owner_of,
    scope_of,
    set_buffer_attribute,
    value_name,
)
from tirbridge.layout.arrays import pack
from tirbridge.layout.attributes import to_attribute
from tirbridge.layout.index import Index
from tirbridge.layout.index_map import IndexMap, apply, as_index_map, invert
from tirbridge.layout.proofs import check_injective
from tirbridge.layout.tracing import trace
from tirbridge.schedule import emit
from tirbridge.schedule.buffers import BufferRef, find_buffer
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import child_in
from tirbridge.schedule.rewrite import after, before, box_block, loop_nest
from tirbridge.schedule.scratch import allocate, keep_independent, settle
from tirbridge.schedule.step import Step
from tirbridge.script.expressions import Value as ScriptValue
from tirbridge.script.expressions import literal_of

PadValue = int | float | IndexMap


def transform_layout(
    step: Step,
    block: Block | str,
    buffer: BufferRef,
    index_map: IndexMap | Callable[..., Any],
    pad_value: PadValue | Callable[..., Any] | None = None,
    *,
    assume_injective_transform: bool = False,
) -> None:
    """Move each element of a buffer to where `index_map` says, in every block that uses it.

        B[vi] = ...      lambda i: (i // 4, i % 4)  =>      B[vi // 4, vi % 4] = ...

    On a parameter, callers then pass the new shape, which `kernel.layouts` packs. If the map
    leaves padding, it needs a `pad_value`: a constant, or a function of the new indices. Blocks
    named `B_pad` fill the padding of a buffer that the function writes. The map is always proved
    injective, so `assume_injective_transform` is only for TVM's sake.

    On a constant global, the data is repacked now. Views and other functions keep the old data.
    """
    target = _find_dense(step, block, buffer, "lay out")
    if pad_value is not None and scope_of(target) != "global":
        # Its padding can be filled only inside the kernel that uses it.
        settle(step, [target])
        target = _find_dense(step, block, buffer, "lay out")
    layout = step.settled["index_map"] = as_index_map(index_map, target.type.rank)
    shape = step.analysis.reader.shape(target)
    check_injective(layout, shape)
    fill = step.settled["pad_value"] = _read_pad_value(step, pad_value, target, layout)
    is_padded = invert(layout, shape).padded
    if is_padded and fill is None:
        step.refuse("the map leaves padding, so it needs a pad_value")

    if is_constant(target):
        return _repack(step, step.scope(block), target, layout, fill)
    marker = None
    if is_padded and writes(step.analysis.accesses_to(target)):
        marker = _mark_fill(step, target)
    _apply(step, target, layout)
    step.tidy()
    if fill is not None and is_parameter(target):
        _record(target, fill)
    if fill is not None and marker:
        _fill_padding(step, target, layout, fill, marker)


def _apply(step: Step, buffer: ir.Value, layout: IndexMap) -> None:
    set_buffer_attribute(buffer, LAYOUT, to_attribute(layout, buffer.context))
    try:
        apply_layouts(step.function.operation.parent)
    except LayoutError as error:
        step.refuse(str(error).partition("`: ")[2].partition("\n")[0])


def _repack(
    step: Step, block: ir.OpView, old: ir.Value, layout: IndexMap, fill: PadValue | None
) -> None:
    """Move the loads of a constant to a new global, which takes its name."""
    read, declared, name = owner_of(old), global_of(old), str(value_name(old))
    loads = [use.owner for use in old.uses if name_of(use.owner) in ("memref.load", "affine.load")]
    if declared is None or not any(contains(block, load) for load in loads):
        step.refuse("only loads can follow a layout, and the block reads it in another way")
    symbol, element = declared.attributes["sym_name"].value, old.type.element_type
    with before(read):
        # The pass moves the accesses of scratch, so scratch stands in until it has.
        stand_in = allocate(old, step.analysis.reader.shape(old), name, "global")
        for load in loads:
            load.operands[0] = stand_in
        _apply(step, stand_in, layout)
        packed = pack(layout, read_constant(old), 0 if fill is None else fill)
    if list(old.uses):
        set_buffer_attribute(old, "tir.name", ir.StringAttr.get(step.buffer_name(f"{name}_old")))
    else:
        read.operation.erase()
    if symbol not in _native.list_symbols(step.function.operation.parent):
        declared.operation.erase()
    with before(owner_of(stand_in)), owner_of(stand_in).location:
        new = add_constant(step.function, symbol, packed, element)
    set_buffer_attribute(new, "tir.name", ir.StringAttr.get(name))
    stand_in.replace_all_uses_with(new)
    owner_of(stand_in).operation.erase()
    step.tidy()


def _find_dense(step: Step, block: Block | str, wanted: BufferRef, action: str) -> ir.Value:
    buffer, _ = find_buffer(step, step.scope(block), wanted, "write")
    step.action = f"{action} `{value_name(buffer)}`"
    if not is_dense(buffer):
        step.refuse("it has declared strides")
    if not is_constant(buffer):
        if global_of(buffer) is not None:
            step.refuse("it is a global, but not a constant whose data the module holds")
        require_plain(step.analysis.accesses_to(buffer))
    return buffer


def _read_pad_value(step: Step, given: Any, buffer: ir.Value, layout: IndexMap) -> PadValue | None:
    dtype = dtype_of(buffer)
    if given is not None and dtype not in DTYPES:
        step.refuse(f"elements of type {dtype} cannot have a pad_value")
    value, rank = given, len(layout.final_indices)
    if isinstance(given, IndexMap) or callable(given):
        if isinstance(given, IndexMap):
            inputs, results = as_index_map(given, rank).initial_indices, given.final_indices
        else:
            inputs, results = trace(given, rank)
        if len(results) != 1:
            step.refuse(f"its pad_value must give one value, but gives {len(results)}")
        if isinstance(value := results[0], Index):
            function = IndexMap(inputs, results)
            if isinstance(value := function.final_indices[0], Index):
                return function
    if value is None:
        return None
    if isinstance(value, ScriptValue) and value.dtype != dtype:
        step.refuse(f"its pad_value must be of type {dtype}, but got {value.dtype}")
    number = literal_of(value)
    if dtype in FLOATS:
        if isinstance(number, numbers.Real) and not _overflows(number, buffer.type.element_type):
            return float(number)
    elif isinstance(number, numbers.Integral) and int(number) in range_of(dtype):
        return int(number)
    step.refuse(f"its pad_value must be of type {dtype}, but got {number!r:.80}")


def _overflows(number: numbers.Real, element: ir.Type) -> bool:
    try:
        return math.isfinite(number) and math.isinf(ir.FloatAttr.get(element, float(number)).value)
    except OverflowError:
        return True


def _signed(number: int | float, bits: int) -> int | float:
    is_high = isinstance(number, int) and number >= 1 << bits - 1
    return number - (1 << bits) if is_high else number


def _record(parameter: ir.Value, fill: PadValue) -> None:
    """Tell callers what to pad with."""
    *earlier, last = buffer_attributes(parameter)[PACKED]
    fields = {entry.name: entry.attr for entry in last}
    if isinstance(fill, IndexMap):
        fields["pad_value"] = to_attribute(fill, parameter.context)
    else:
        fields["pad_value"] = tir.to_attribute(_signed(fill, 64))
    set_buffer_attribute(parameter, PACKED, ir.ArrayAttr.get([*earlier, ir.DictAttr.get(fields)]))


def _mark_fill(step: Step, buffer: ir.Value) -> list[tir.ForOp]:
    """Empty loops after the last write, whose extents keep the old shape through the pass."""
    stores = writes(step.analysis.accesses_to(buffer))
    extents = [Expr(), *step.analysis.reader.shape(buffer)]
    with after(child_in(home_of(buffer), stores[-1].op)), loop_nest(extents) as loops:
        return loops


def _fill_padding(
    step: Step, buffer: ir.Value, layout: IndexMap, fill: PadValue, marker: list[tir.ForOp]
) -> None:
    """A block for each way in which a place can lie outside the data, so that each is small."""
    reader = step.analysis.reader
    old, shape = [reader.expr(loop.extent) for loop in marker[1:]], reader.shape(buffer)
    point = [Atom("axis", key=("new", at)).expr for at in range(len(shape))]
    tests = [at_most(*sides) for sides in invert(layout, old).holds_data(point)]
    made = []
    for at, test in enumerate(tests):
        if box := _find_box(step, marker[0], point, shape, all_of([*tests[:at], ~test])):
            with before(marker[0]):
                made.append(_fill_box(step, buffer, shape, box, fill))
    step.discard(marker[0])
    step.tidy()
    keep_independent(step, made)


def _find_box(
    step: Step, place: ir.OpView, point: list[Expr], shape: list[Expr], test: Condition
) -> Box | None:
    model = RegionModel(step.analysis, step.analysis.site_of(place), place)
    around = model.nest(model.frame).axes
    axes = tuple(Dimension(next(iter(each.terms)), "hidden") for each in point)
    inside = all_of(within(each, 0, size) for each, size in zip(point, shape))
    nest = PointSet(around + axes, all_of([inside, test]), tuple(point), tuple(shape))
    points = model.elements(model.prepare([nest]))
    return None if points.is_empty() else enclose(points, model.context, Decoder(model.names))


def _fill_box(
    step: Step, buffer: ir.Value, shape: list[Expr], box: Box, fill: PadValue
) -> tir.BlockOp:
    block = box_block(step, f"{value_name(buffer)}_pad", shape, box)
    own, element = list(block.body.arguments), buffer.type.element_type
    with ir.InsertionPoint(block.body):
        if isinstance(fill, IndexMap):
            value = emit.index(apply(fill, list(map(emit.variable, own)))[0])
            if isinstance(element, ir.FloatType):
                whole = emit.cast(value, ir.IntegerType.get_signless(64))
                value = emit.create("arith.sitofp", element, whole)
            value = emit.cast(value, element)
        else:
            value = emit.constant(_signed(fill, getattr(element, "width", 64)), element)
        emit.store(value, buffer, own)
    return block


def set_axis_separator(
    step: Step, block: Block | str, buffer: BufferRef, axis_separators: Sequence[int]
) -> None:
    """Choose the axes at which flattening starts a new axis: `k` of them leave `k + 1` axes."""
    target = _find_dense(step, block, buffer, "separate the axes of")
    if is_constant(target):
        step.refuse("it is a constant, which is always flat")
    rank, given = target.type.rank, axis_separators
    is_valid = isinstance(given, list) and all(type(each) is int for each in given)
    if not is_valid or given != sorted(set(given) & set(range(1, rank))):
        step.refuse(f"separators must rise, and lie between its {rank} axes, but got {given!r:.80}")
    set_buffer_attribute(target, SEPARATORS, ir.DenseI64ArrayAttr.get(given) if given else None)
