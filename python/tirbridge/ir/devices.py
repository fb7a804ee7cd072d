"""`#tir.virtual_device`, and the ops that it places."""

from collections.abc import Mapping
from typing import Any

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.ir.structure import ancestors, collect, contains

DEVICE, DEVICES = "tir.device", "tir.devices"
PLACEABLE = (
    *("tir.block", "tir.for", "tir.launch_thread", "scf.if", "scf.while"),
    *("memref.store", "vector.store"),
)

# The name of each field in the attribute, and in `VirtualDevice`.
_FIELDS = {
    "name": "name",
    "type": "device_type",
    "id": "virtual_id",
    "target": "target",
    "scope": "memory_scope",
}


def device_attribute(fields: Mapping[str, Any]) -> ir.Attribute:
    """From the fields of a `VirtualDevice`."""
    given = {key: fields[own] for key, own in _FIELDS.items() if fields.get(own) is not None}
    if "target" in given:
        given.pop("type", None)
    texts = (f"{k} = {v if k == 'id' else ir.StringAttr.get(str(v))}" for k, v in given.items())
    return ir.Attribute.parse(f"#tir.virtual_device<{', '.join(texts)}>")


def device_fields(attribute: ir.Attribute) -> dict[str, Any]:
    """The arguments of `VirtualDevice` that give `attribute`."""
    fields = tir.parameters_of(attribute)
    return {own: fields[key] for key, own in _FIELDS.items() if key in fields}


def placed_in(root: ir.OpView) -> list[ir.OpView]:
    return [op for op in collect(root, *PLACEABLE) if DEVICE in op.attributes]


def has_placements(function: ir.OpView) -> bool:
    """Whether it names a device, or its module lists some."""
    holders = function.attributes.get("arg_attrs") or ()
    is_listed = DEVICES in function.operation.parent.attributes
    return is_listed or any(DEVICE in each for each in holders) or bool(placed_in(function))


def carriers_of(statement: ir.OpView) -> list[ir.OpView]:
    """What holds the placement of a statement: its outermost blocks, which outlive its loops."""
    found: list[ir.OpView] = []
    for block in collect(statement, "tir.block"):
        if not found or not contains(found[-1], block):
            found.append(block)
    return found or [statement]


def is_on_gpu(op: ir.OpView) -> bool | None:
    """None if it is not placed. A device counts as a GPU only if its fields or its name say so."""
    placed = [each for each in (op, *ancestors(op)) if DEVICE in each.attributes]
    fields = device_fields(placed[0].attributes[DEVICE]) if placed else {}
    kind = fields.get("target") or fields.get("device_type") or fields.get("name")
    return str(kind).startswith(("cuda", "gpu")) if kind else None
