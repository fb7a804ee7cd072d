"""A place where stages run and buffers live, as it is known when compiling."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass, fields

from tirbridge.errors import DeviceError
from tirbridge.runtime.devices import DEVICE_TYPES
from tirbridge.target.target import Target

# DLPack's numbers, which TVM takes.
_SYNONYMS: dict[object, str] = {"llvm": "cpu", 1: "cpu", 2: "cuda"}
_MEMORIES = ("global", "shared", "local", "warp", "wmma", "mma")


@dataclass(frozen=True, init=False, repr=False)
class VirtualDevice:
    """Each field is optional. A target implies its device type.

    `tb.compile` takes a list of these, and `kernel.with_devices` maps their names to hardware. One
    with only some fields refers to the one device of that list that has them.
    """

    name: str | None
    target: Target | None
    device_type: str | None
    virtual_id: int | None
    memory_scope: str | None

    def __init__(
        self,
        name: str | None = None,
        target: str | Target | None = None,
        device_type: str | int | None = None,
        virtual_id: int | None = None,
        memory_scope: str | None = None,
    ) -> None:
        if name is not None and not (name and isinstance(name, str) and _is_text(name)):
            raise DeviceError(f"the name of a device is a string, but got {name!r:.60}")
        machine = None if target is None else Target(target)
        kind = _SYNONYMS.get(device_type, device_type) if type(device_type) in (str, int) else None
        if device_type is not None and kind not in DEVICE_TYPES:
            raise DeviceError(f"unknown device type {device_type!r:.60}; expected {DEVICE_TYPES}")
        if machine and kind not in (None, machine.kind):
            raise DeviceError(f"the target {str(machine)!r:.80} is not of the device type {kind!r}")
        is_count = isinstance(virtual_id, numbers.Integral) and 0 <= virtual_id < 2**31
        if virtual_id is not None and not is_count:
            raise DeviceError(f"a virtual id counts from 0, but got {virtual_id!r:.60}")
        is_scope = isinstance(memory_scope, str) and memory_scope.split(".")[0] in _MEMORIES
        if memory_scope not in (None, "") and not is_scope:
            raise DeviceError(f"unknown scope {memory_scope!r:.60}; expected one of {_MEMORIES}")
        number = None if virtual_id is None else int(virtual_id)
        values = name, machine, machine.kind if machine else kind, number, memory_scope or None
        for field, value in zip(fields(self), values):
            object.__setattr__(self, field.name, value)

    def _given(self) -> dict[str, object]:
        return {key: value for key, value in vars(self).items() if value is not None}

    def join(self, other: VirtualDevice) -> VirtualDevice:
        """The device with the fields of both. Raises `DeviceError` if any differs."""
        ours, theirs = self._given(), _checked(other)._given()
        for key in (key for key in ours if ours[key] != theirs.get(key, ours[key])):
            values = f"{str(ours[key])!r:.80} and {str(theirs[key])!r:.80}"
            raise DeviceError(f"cannot join devices whose {key} is {values}")
        return VirtualDevice(**{**theirs, **ours})  # type: ignore[arg-type]

    def default(self, other: VirtualDevice) -> VirtualDevice:
        """This device, with what it leaves open taken from `other`."""
        ours, theirs = self._given(), _checked(other)._given()
        if self.device_type not in (None, other.device_type):
            theirs.pop("target", None)
        return VirtualDevice(**{**theirs, **ours})  # type: ignore[arg-type]

    def __repr__(self) -> str:
        given = self._given()
        if self.target:
            given["target"] = str(given.pop("target"))
            del given["device_type"]
        return f"VirtualDevice({', '.join(f'{key}={value!r}' for key, value in given.items())})"


def _is_text(name: str) -> bool:
    return "\0" not in name and not any("\ud800" <= letter <= "\udfff" for letter in name)


def _checked(other: object) -> VirtualDevice:
    if not isinstance(other, VirtualDevice):
        raise TypeError(f"expected a VirtualDevice, but got {other!r:.60}")
    return other


def as_reference(device: object) -> VirtualDevice:
    """A device, a dict of its fields, or a string that is the name or the type of one."""
    if isinstance(device, Mapping) and device.keys() <= {
        each.name for each in fields(VirtualDevice)
    }:
        return VirtualDevice(**device)
    if not isinstance(device, str | VirtualDevice):
        raise DeviceError(f"expected a device or its name, but got {device!r:.60}")
    return VirtualDevice(device) if isinstance(device, str) else device
