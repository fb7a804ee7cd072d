"""Chooses the device that runs a stage."""

from mlir import ir

from tirbridge.errors import Error
from tirbridge.ir.devices import DEVICE, carriers_of, device_attribute, device_fields, placed_in
from tirbridge.ir.structure import body_of
from tirbridge.runtime.devices import DEVICE_TYPES
from tirbridge.schedule.handles import Block
from tirbridge.schedule.nests import child_in, statements
from tirbridge.schedule.step import Step, label
from tirbridge.target.virtual_device import VirtualDevice, as_reference


def place(step: Step, block: Block | str, device: VirtualDevice | str) -> None:
    """Run the top-level statement that holds a block on a device of `tb.compile`'s list.

    `device` is its name, its type where only one has that type, or a `VirtualDevice` with some of
    its fields. The block `"root"` places every statement.
    """
    op, top = step.scope(block), body_of(step.function)
    step.action = f"place {label(op)}"
    try:
        attribute = device_attribute(vars(as_reference(device)))
    except (Error, TypeError) as error:
        step.refuse(error)
    stages = statements(top) if op == step.function else [child_in(top, op)]
    for each in (each for stage in stages for each in (*placed_in(stage), *carriers_of(stage))):
        each.attributes[DEVICE] = attribute


def check_places(step: Step, changed: ir.OpView) -> None:
    """After any step, each stage must still have one device."""
    named: dict[ir.OpView, tuple[ir.OpView, str]] = {}
    for op in placed_in(changed):
        # Only `tb.compile` knows which device a type stands for.
        name = device_fields(op.attributes[DEVICE]).get("name")
        if name is None or name in DEVICE_TYPES:
            continue
        first, other = named.setdefault(child_in(body_of(step.function), op), (op, name))
        if other != name:
            step.refuse(
                f"{label(first)} is on `{other}` and {label(op)} on `{name}`, "
                "but one top-level statement would hold both"
            )
