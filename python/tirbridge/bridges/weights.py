"""A graph's weights: constants in its text, and arguments of its function everywhere else."""

import re
from collections.abc import Sequence

from mlir import ir

from tirbridge.ir.constants import read_elements
from tirbridge.ir.modules import is_entry
from tirbridge.ir.structure import body_of, collect, find_symbol, name_of, value_name
from tirbridge.runtime.arrays import Array, empty_aligned

# Up to here, a constant may be a shape, which the compiler has to see.
_MOST_ELEMENTS = 64


def entry_of(module: ir.Module) -> ir.OpView:
    return next(op for op in module.body.operations if is_entry(op))


def own(array: Array) -> Array:
    """A dense copy."""
    copy = empty_aligned(array.shape, array.dtype)
    copy[...] = array
    return copy


def _contents_of(op: ir.OpView) -> ir.Attribute | None:
    if name_of(op) == "arith.constant":
        return op.attributes["value"]
    declared = find_symbol(op, "global")
    is_constant = declared is not None and "is_mutable" not in declared.attributes
    return declared.attributes.get("value") if declared and is_constant else None


def _read_weight(contents: ir.Attribute) -> Array | None:
    is_dense = isinstance(contents, ir.DenseElementsAttr)
    if not isinstance(contents.type, ir.RankedTensorType) or (is_dense and contents.is_splat):
        return None
    array: Array | None = read_elements(contents)
    if array is None or not array.size:
        return None
    is_small = array.size <= _MOST_ELEMENTS and (is_dense or array.dtype.kind == "i")
    return None if is_small else array


def lift_weights(module: ir.Module) -> list[Array]:
    """Make each large constant of the module's function an argument, after the others."""
    function, weights, lifted = entry_of(module), list[Array](), dict[ir.Attribute, ir.Value]()
    body, marks = body_of(function), _marks_of(function)
    loads = "arith.constant", "ml_program.global_load", "ml_program.global_load_const"
    with module.context:
        for op in collect(function, *loads):
            contents = _contents_of(op)
            if contents is None or getattr(contents, "type", None) != op.result.type:
                continue
            if contents in lifted:
                value = lifted[contents]
            elif (array := _read_weight(contents)) is not None:
                value = lifted[contents] = body.add_argument(op.result.type, op.location)
                name = ir.StringAttr.get(_name_of(contents) or f"weight_{len(weights)}")
                marks.append(ir.DictAttr.get({"tir.name": name}))
                weights.append(own(array))
            elif name_of(op) != "arith.constant":
                value = _add_constant(contents, op)
            else:
                continue
            op.result.replace_all_uses_with(value)
            op.operation.erase()
        _declare_arguments(function, marks)
    return weights


def embed_weights(module: ir.Module, weights: Sequence[Array]) -> None:
    """Undo `lift_weights`. The module shares the arrays."""
    function = entry_of(module)
    body, marks = body_of(function), _marks_of(function)
    first, start = len(marks) - len(weights), body.operations[0]
    with module.context:
        for argument, weight in zip(list(body.arguments)[first:], weights):
            if weight.size:
                name = re.sub(r"^(?=\d)|[^\w.]", "_", str(value_name(argument)), flags=re.ASCII)
                contents = ir.DenseResourceElementsAttr.get_from_buffer(
                    weight.reshape(-1).view("uint8"), name, argument.type, alignment=weight.itemsize
                )
            else:
                contents = ir.Attribute.parse(f"dense<> : {argument.type}")
            argument.replace_all_uses_with(_add_constant(contents, start))
        for position in reversed(range(first, len(marks))):
            body.erase_argument(position)
        _declare_arguments(function, marks[:first])


def _name_of(contents: ir.Attribute) -> str | None:
    is_resource = not isinstance(contents, ir.DenseElementsAttr)
    found = is_resource and re.match(r"dense_resource<([\w.]+)>", str(contents), re.ASCII)
    return found[1] if found else None


def _add_constant(contents: ir.Attribute, before: ir.OpView) -> ir.Value:
    where = {"loc": before.location, "ip": ir.InsertionPoint(before)}
    return ir.Operation.create(
        "arith.constant", [contents.type], attributes={"value": contents}, **where
    ).result


def _marks_of(function: ir.OpView) -> list[ir.Attribute]:
    """The attributes of each argument."""
    none = [ir.DictAttr.get({}, function.context)] * len(body_of(function).arguments)
    return list(function.attributes.get("arg_attrs") or none)


def _declare_arguments(function: ir.OpView, marks: Sequence[ir.Attribute]) -> None:
    results = function.attributes["function_type"].value.results
    kind = ir.FunctionType.get([each.type for each in body_of(function).arguments], results)
    function.attributes["function_type"] = ir.TypeAttr.get(kind)
    function.attributes["arg_attrs"] = ir.ArrayAttr.get(list(marks))
