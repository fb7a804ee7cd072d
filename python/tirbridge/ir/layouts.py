"""Layouts in a function: applying those that are pending, and reading those that were applied."""

from mlir import ir

from tirbridge.errors import LayoutError
from tirbridge.ir.context import apply_passes
from tirbridge.ir.structure import collect

LAYOUT, PACKED, SEPARATORS = "tir.layout", "tir.packed", "tir.separators"


def apply_layouts(module: ir.Operation) -> None:
    """Run `--tir-apply-layout-transforms` in place."""
    apply_passes(module, "tir-apply-layout-transforms", LayoutError)


def has_pending_layouts(module: ir.Module) -> bool:
    for op in collect(module.operation, "func.func", "tir.alloc"):
        lists = op.attributes.get("arg_attrs") or ()
        if any(LAYOUT in attributes for attributes in (op.attributes, *lists)):
            return True
    return False
