"""Layouts in a function: applying those that are pending, and reading those that were applied."""

from mlir import ir
from mlir.passmanager import PassManager

from tirbridge.errors import LayoutError
from tirbridge.ir.context import reported_as
from tirbridge.ir.structure import collect

LAYOUT, PACKED, SEPARATORS = "tir.layout", "tir.packed", "tir.separators"


def apply_layouts(module: ir.Operation) -> None:
    """Run `--tir-apply-layout-transforms` in place."""
    with reported_as(LayoutError):
        PassManager.parse("builtin.module(tir-apply-layout-transforms)", module.context).run(module)


def has_pending_layouts(module: ir.Module) -> bool:
    for op in collect(module.operation, "func.func", "tir.alloc"):
        lists = op.attributes.get("arg_attrs") or ()
        if any(LAYOUT in attributes for attributes in (op.attributes, *lists)):
            return True
    return False
