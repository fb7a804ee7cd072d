"""Exported libraries: their manifest, and loading them."""

import ctypes
import json
import platform
import re
from collections.abc import Mapping
from typing import Any

from tirbridge.errors import DeviceError, Error
from tirbridge.runtime import elf
from tirbridge.runtime.calls import Entry, Packing, Parameter, Signature, address_of, entry_at
from tirbridge.runtime.code import Code
from tirbridge.runtime.executor import Linked, MultiDeviceCode
from tirbridge.runtime.loader import OpenLibrary
from tirbridge.runtime.plan import Copy, Plan, Stage
from tirbridge.runtime.streams import on_callers_stream
from tirbridge.runtime.threads import size_pool

FORMAT_VERSION = 1

# The manifest is found by this, so that a library is judged before any of its code runs.
_MARK = '{"tirbridge library": '


def write_manifest(
    target: str,
    signatures: Mapping[str, Signature],
    devices: Mapping[str, str] | None = None,
    plans: Mapping[str, Plan] | None = None,
) -> str:
    functions = {name: signature.parameters for name, signature in signatures.items()}
    fields: dict[str, object] = {
        "machine": platform.machine(),
        "target": target,
        "functions": functions,
    }
    fields["packings"] = {name: signature.packings for name, signature in signatures.items()}
    fields["shapes"] = {name: signature.shapes for name, signature in signatures.items()}
    fields["strides"] = {name: signature.strides for name, signature in signatures.items()}
    if plans:
        fields["devices"] = devices
        fields["plans"] = {name: _write_plan(plan) for name, plan in plans.items()}
    return json.dumps({"tirbridge library": FORMAT_VERSION, **fields, "checksum": elf.UNSEALED})


def _write_plan(plan: Plan) -> object:
    steps = [["stage" if isinstance(step, Stage) else "copy", *step] for step in plan.steps]
    return {"steps": steps, "targets": plan.targets}


def _read_plan(fields: Any) -> Plan:
    kinds = {"stage": Stage, "copy": Copy}
    return Plan([kinds[kind](*rest) for kind, *rest in fields["steps"]], dict(fields["targets"]))


class _Library(Code):
    target: str

    def __init__(self, library: OpenLibrary, target: str) -> None:
        self._library, self.target = library, target

    def load(self, name: str) -> Entry:
        size_pool(self._library.runtime)
        entry = entry_at(address_of(self._library.runtime[f"__tvm_ffi_{name}"]), self._library)
        return on_callers_stream(entry) if self.target.startswith("cuda") else entry

    def library(self, signatures: Mapping[str, Signature]) -> bytes:
        return self._library.data

    def __str__(self) -> str:
        return self.target.partition(" -mattr")[0]


class _MultiDeviceLibrary(MultiDeviceCode):
    def __init__(
        self, library: OpenLibrary, plans: Mapping[str, Plan], targets: Mapping[str, str]
    ) -> None:
        super().__init__(plans, targets)
        self._library = library

    @property
    def _runtime(self) -> ctypes.CDLL:
        return self._library.runtime

    def link(self, name: str) -> Linked:
        size_pool(self._runtime)
        return Linked(address_of(self._runtime[f"__tvm_ffi_{name}"]))

    def of_device(self, reference: object) -> Code:
        return self

    def library(self, signatures: Mapping[str, Signature]) -> bytes:
        return self._library.data


def open_library(name: str) -> tuple[Code, dict[str, Signature]]:
    with open(name, "rb") as file:
        data = file.read(4)
        if data == b"\x7fELF":
            data += file.read()
    if data.startswith(b"\x7fELF") and not elf.is_whole(data):
        raise Error(f"{name} is cut short")
    # A function's name may hold the mark too, but is not followed by a version and a machine.
    found = re.search(re.escape(_MARK).encode() + rb'\d+, "machine"', data)
    start = found.start() if found else data.find(_MARK.encode())
    if start < 0:
        raise Error(f"{name} is not a library that tirbridge exported")
    try:
        manifest = json.loads(data[start : data.index(b"\0", start)])
        if (version := manifest["tirbridge library"]) > FORMAT_VERSION:
            raise Error(
                f"{name} has format version {version}, and this tirbridge reads up to "
                f"{FORMAT_VERSION}; upgrade it"
            )
        machine, target = manifest["machine"], manifest["target"]
        signatures = {
            function: Signature(
                function,
                [Parameter(*each) for each in parameters],
                {
                    name: [Packing(*each) for each in stages]
                    for name, stages in manifest.get("packings", {}).get(function, {}).items()
                },
                dict(manifest.get("shapes", {}).get(function, {})),
                dict(manifest.get("strides", {}).get(function, {})),
            )
            for function, parameters in manifest["functions"].items()
        }
        devices = dict(manifest.get("devices", {}))
        plans = {name: _read_plan(manifest["plans"][name]) for name in signatures if devices}
    except (AttributeError, ValueError, KeyError, TypeError):
        raise Error(f"{name} is damaged: its manifest cannot be read") from None
    if machine != platform.machine():
        raise DeviceError(f"{name} is for {machine}, and this machine is {platform.machine()}")
    # The first release wrote none.
    if "checksum" in manifest and not elf.is_intact(data, manifest["checksum"]):
        raise Error(f"{name} is damaged: its contents do not match their checksum")
    try:
        library = OpenLibrary(data)
    except OSError as error:
        raise DeviceError(f"cannot load {name}: {error}") from None
    code = _MultiDeviceLibrary(library, plans, devices) if plans else _Library(library, target)
    return code, signatures
