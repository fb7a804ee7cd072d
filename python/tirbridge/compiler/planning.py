"""Runs `--tir-plan-devices`, and reads the plan back."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache

from mlir import ir

from tirbridge.analysis.accesses import LEAST_SIZES, Analysis, UndecidedError
from tirbridge.analysis.expr import Expr, less, lift
from tirbridge.analysis.isl_encoding import budget
from tirbridge.analysis.reader import Reader
from tirbridge.analysis.solver import is_possible
from tirbridge.errors import CompileError, DeviceError
from tirbridge.ir.context import apply_passes
from tirbridge.ir.devices import DEVICE, DEVICES, device_attribute, device_fields, placed_in
from tirbridge.ir.dtypes import bytes_of
from tirbridge.ir.structure import (
    body_of,
    buffer_attributes,
    collect,
    is_buffer,
    name_of,
    set_buffer_attribute,
    value_name,
)
from tirbridge.runtime.plan import Copy, Plan, Stage
from tirbridge.target.target import Target
from tirbridge.target.virtual_device import VirtualDevice

Devices = Iterable[VirtualDevice | Target | str] | Mapping[str, Target | str]


class PlacementError(CompileError, DeviceError):
    """A program does not fit the devices that it is compiled for."""


def complete_devices(given: Devices, target: Target) -> list[VirtualDevice]:
    """Give each a target, an id, a scope and a name. `target` serves the devices of its type."""
    if isinstance(given, Mapping):
        given = [VirtualDevice(name, each) for name, each in given.items()]
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise TypeError(f"devices must be a list of VirtualDevices, but got {given!r:.60}")
    fallback = VirtualDevice(target=target, memory_scope="global")
    devices = [
        (each if isinstance(each, VirtualDevice) else VirtualDevice(target=each)).default(fallback)
        for each in given
    ]
    if not devices:
        raise PlacementError("the list of devices is empty")
    for at, device in enumerate(devices):
        kind = str(device.device_type)
        taken = [each.virtual_id for each in devices if each.device_type == kind]
        number = device.virtual_id
        if number is None:
            number = min(set(range(len(devices))).difference(taken))
        name = kind if len(taken) == 1 else f"{kind}:{number}"
        devices[at] = device.default(VirtualDevice(name, kind, None, number))
    return devices


def plan_devices(
    module: ir.Module, names: Iterable[str], devices: list[VirtualDevice]
) -> dict[str, Plan]:
    """Outline the stages of the public functions `names`, in place."""
    symbols = ir.SymbolTable(module.operation)
    with module.context:
        attributes = [device_attribute(vars(device)) for device in devices]
        module.operation.attributes[DEVICES] = ir.ArrayAttr.get(attributes)
        for name in names:
            _respell_targets(symbols[name], devices)
    apply_passes(module, "tir-plan-devices", PlacementError)
    symbols = ir.SymbolTable(module.operation)
    for name in names:
        _mark_least_sizes(symbols[name], symbols)
    targets = {str(device.name): str(device.target) for device in devices}
    return {
        name: Plan(_read_steps(symbols[name], symbols), targets, _read_homes(symbols[name]))
        for name in names
    }


def _read_homes(function: ir.OpView) -> dict[str, tuple[str, int]]:
    homes = {}
    for parameter in filter(is_buffer, body_of(function).arguments):
        fields = device_fields(buffer_attributes(parameter)[DEVICE])
        homes[str(value_name(parameter))] = str(fields["name"]), int(fields["virtual_id"])
    return homes


def _respell_targets(function: ir.OpView, devices: list[VirtualDevice]) -> None:
    """Targets compare by value, but the pass sees only their text."""
    spellings = {device.target: device.target for device in devices}

    def respelled(attribute: ir.Attribute) -> ir.Attribute:
        fields = device_fields(attribute)
        if "target" in fields:
            fields["target"] = spellings.get(Target(fields["target"]), fields["target"])
        return device_attribute(fields)

    for op in placed_in(function):
        op.attributes[DEVICE] = respelled(op.attributes[DEVICE])
    for parameter in body_of(function).arguments:
        if (named := buffer_attributes(parameter).get(DEVICE)) is not None:
            set_buffer_attribute(parameter, DEVICE, respelled(named))


def _mark_least_sizes(function: ir.OpView, symbols: ir.SymbolTable) -> None:
    """Scratch between stages may be empty, which a function's own arguments never are."""
    analysis = Analysis(function)

    @cache
    def find_least(size: Expr) -> int:
        with suppress(UndecidedError), budget():
            for least in (1, 0):
                if not is_possible([less(size, least)], analysis.facts):
                    return least
        return -1

    for call in collect(function, "func.call"):
        shapes = map(analysis.reader.shape, filter(is_buffer, call.operands))
        sizes = [find_least(size) for shape in shapes for size in shape]
        if min(sizes, default=1) < 1:
            stage = symbols[call.attributes["callee"].value]
            stage.attributes[LEAST_SIZES] = ir.DenseI64ArrayAttr.get(sizes, function.context)


def _read_steps(function: ir.OpView, symbols: ir.SymbolTable) -> list[Stage | Copy]:
    def holder(attributes: Mapping[str, ir.Attribute]) -> str:
        return str(device_fields(attributes[DEVICE])["name"])

    steps: list[Stage | Copy] = []
    for op in collect(function, "func.call", "memref.copy"):
        if name_of(op) == "func.call":
            stage = symbols[op.attributes["callee"].value]
            blocks = [block.block_name.value for block in collect(stage, "tir.block")]
            steps.append(Stage(op.attributes["callee"].value, holder(stage.attributes), blocks))
            continue
        source, copy = op.operands
        width = lift(bytes_of(source.type.element_type))
        size = math.prod(Reader().shape(source), start=width)
        ends = (holder(buffer_attributes(each)) for each in (source, copy))
        count = str(size) if size.terms else size.constant
        steps.append(Copy(str(value_name(source)), next(ends), next(ends), count))
    return steps
