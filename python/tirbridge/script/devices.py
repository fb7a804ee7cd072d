"""`T.on_device`, and the `device` of a parameter."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir

from tirbridge.errors import Error
from tirbridge.ir.devices import DEVICE, PLACEABLE, carriers_of, device_attribute
from tirbridge.ir.equality import only_reads
from tirbridge.ir.structure import name_of
from tirbridge.script.diagnostics import fail
from tirbridge.target.virtual_device import as_reference


@dataclass(eq=False)
class OnDevice:
    device: object


def read_device(given: object) -> ir.Attribute:
    """From a name, a type, a `VirtualDevice`, or in script text a dict of its fields."""
    try:
        device = as_reference(given)
    except (Error, TypeError) as error:
        fail(f"{error!s:.200}")
    return device_attribute(vars(device))


@contextmanager
def placing(form: OnDevice) -> Iterator[None]:
    """Place the statements that are built meanwhile, unless an inner `with` has."""
    attribute, body = read_device(form.device), ir.InsertionPoint.current.block
    first = len(body.operations)
    yield
    for op in list(body.operations)[first:]:
        if name_of(op) in PLACEABLE and not only_reads(op):
            for carrier in carriers_of(op):
                if DEVICE not in carrier.attributes:
                    carrier.attributes[DEVICE] = attribute
