"""Calls a function that spans devices, through the runtime's executor."""

import copy
import ctypes
import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, Self

from tirbridge.errors import DeviceError
from tirbridge.runtime.calls import Entry, Signature, address_of, entry_at, load_ffi_library
from tirbridge.runtime.code import Code, GpuChoice
from tirbridge.runtime.devices import Device, read_mapping, type_of
from tirbridge.runtime.plan import Plan
from tirbridge.runtime.streams import on_callers_stream
from tirbridge.runtime.threads import list_cores

Simulated = Callable[[Any], None]
"""A stage that Python runs. It takes a pointer to its slots."""

StageCallback = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.POINTER(ctypes.c_int64))


class _Hardware(ctypes.Structure):
    _fields_ = (
        ("cores", ctypes.POINTER(ctypes.c_int32)),
        ("core_count", ctypes.c_int32),
        ("ordinal", ctypes.c_int32),
    )


class _Mapping(ctypes.Structure):
    _fields_ = (
        ("entry", ctypes.c_void_p),
        ("devices", ctypes.POINTER(_Hardware)),
        ("stages", ctypes.POINTER(ctypes.c_void_p)),
    )


class Linked(NamedTuple):
    entry: int
    """The address of a packed function."""
    stages: Sequence[int | Simulated] = ()
    """Those of the whole module, unless they are in one library with the entry point."""


class MultiDeviceCode(Code):
    """The functions of one module, for several devices."""

    def __init__(self, plans: Mapping[str, Plan], targets: Mapping[str, str]) -> None:
        """`targets` spells the target of each device in full."""
        self.plans, self.targets = plans, targets
        self.target = next(iter(targets.values()))
        self._hardware: Mapping[str, Device] = {}

    @property
    @abstractmethod
    def _runtime(self) -> ctypes.CDLL: ...

    @abstractmethod
    def link(self, name: str) -> Linked: ...

    def plan(self, name: str) -> Plan:
        return self.plans[name]

    def choose_gpu(self, signature: Signature, parameter: str) -> GpuChoice | None:
        # An older library does not say, so its arrays are taken to be on the default device.
        homes, default = self.plans[signature.name].homes, (next(iter(self.targets)), 0)
        device, number = home = homes.get(parameter, default)
        if type_of(self.targets[device]) != "cuda":
            return None
        if (mapped := self._hardware.get(device)) and mapped.ordinal is not None:
            return GpuChoice((), mapped.ordinal)
        buffers = (each.name for each in signature.parameters if each.is_buffer)
        return GpuChoice(
            tuple(name for name in buffers if homes.get(name, default) == home), number
        )

    def with_devices(self, mapping: object, missing_here: Callable[[str], str | None]) -> Self:
        chosen = read_mapping(mapping, self.targets, list_cores(self._runtime))
        for name, device in chosen.items():
            target, is_cpu = self.targets[name], device.device_type == "cpu"
            if reason := missing_here(target) if is_cpu else self._check_gpu(target, device):
                raise DeviceError(f"`{name}` cannot run on {device!r:.80}: {reason}")
        mapped = copy.copy(self)
        mapped._hardware = {**self._hardware, **chosen}
        return mapped

    def _check_gpu(self, target: str, device: Device) -> str | None:
        arch = re.search(r"sm_(\d+)(a?)", target)
        if device.device_type != "cuda" or device.ordinal is None or arch is None:
            return None
        # The runtime asks it for the current stream.
        load_ffi_library()
        kind = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_int32, ctypes.c_int64)
        check = kind(("tirbridge_check_gpu", self._runtime))
        reason = check(device.ordinal, -int(arch[1]) if arch[2] else int(arch[1]))
        return None if reason is None else str(reason.decode(errors="replace"))

    def load(self, name: str) -> Entry:
        linked = self.link(name)
        hardware = [_to_struct(self._hardware.get(each)) for each in self.targets]
        bind = partial(self._bind, linked.entry, (_Hardware * len(hardware))(*hardware))
        addresses = [stage for stage in linked.stages if isinstance(stage, int)]
        if len(addresses) == len(linked.stages):
            entry = bind(addresses)
        else:
            entry = partial(_call_with_simulator, bind, linked.stages)
        has_cuda = "cuda" in map(type_of, self.targets.values())
        return on_callers_stream(entry) if has_cuda else entry

    def _bind(self, entry: int, hardware: Any, stages: Sequence[int]) -> Entry:
        table = (ctypes.c_void_p * len(stages))(*stages) if stages else None
        mapping = _Mapping(entry, hardware, table)
        call = entry_at(address_of(self._runtime.tirbridge_call_mapped), (self, mapping))
        return partial(call, ctypes.c_void_p(ctypes.addressof(mapping)))

    def __str__(self) -> str:
        targets = next(iter(self.plans.values())).targets
        return ", ".join(f"{name} ({target})" for name, target in targets.items())


def _to_struct(device: Device | None) -> _Hardware:
    cores = (device and device.cores) or ()
    ordinal = -1 if device is None or device.ordinal is None else device.ordinal
    return _Hardware((ctypes.c_int32 * len(cores))(*cores), len(cores), ordinal)


def _call_with_simulator(
    bind: Callable[[Sequence[int]], Entry], stages: Sequence[int | Simulated], *arguments: object
) -> None:
    """An exception cannot pass through the executor, so each call keeps its own aside."""
    errors: list[BaseException] = []

    def run(stage: Simulated, slots: Any) -> bool:
        try:
            stage(slots)
        except BaseException as error:
            errors.append(error)
        return not errors

    callbacks = [
        each if isinstance(each, int) else StageCallback(partial(run, each)) for each in stages
    ]
    try:
        bind(list(map(address_of, callbacks)))(*arguments)
    except RuntimeError:
        if errors:
            raise errors[0] from None
        raise
