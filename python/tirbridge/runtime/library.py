"""Exported libraries: their manifest, and loading them."""

import ctypes
import json
import platform
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from tirbridge.errors import DeviceError, Error
from tirbridge.runtime import elf
from tirbridge.runtime.calls import Entry, Packing, Parameter, Signature, address_of, entry_at
from tirbridge.runtime.code import Code
from tirbridge.runtime.executor import Linked, MultiDeviceCode
from tirbridge.runtime.loader import OpenLibrary
from tirbridge.runtime.plan import Copy, Plan, Stage
from tirbridge.runtime.stored_constants import Saved, append_constants, library_in, read_constants
from tirbridge.runtime.streams import on_callers_stream
from tirbridge.runtime.threads import size_pool

FORMAT_VERSION = 3
"""That of a model. A library with constant arguments is written as 2, and any other as 1."""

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
    return json.dumps({"tirbridge library": 1, **fields, "checksum": elf.UNSEALED})


def write_model_manifest(target: str, model: object) -> str:
    fields = {"machine": platform.machine(), "target": target, "model": model}
    return json.dumps({"tirbridge library": 3, **fields, "checksum": elf.UNSEALED})


def _write_plan(plan: Plan) -> object:
    steps = [["stage" if isinstance(step, Stage) else "copy", *step] for step in plan.steps]
    return {"steps": steps, "targets": plan.targets, "homes": plan.homes}


def _read_plan(fields: Any) -> Plan:
    kinds = {"stage": Stage, "copy": Copy}
    steps = [kinds[kind](*rest) for kind, *rest in fields["steps"]]
    homes = {name: (device, number) for name, (device, number) in fields.get("homes", {}).items()}
    return Plan(steps, dict(fields["targets"]), homes)


def _find_manifest(data: bytes) -> int:
    # A function's name may hold the mark too, but is not followed by a version and a machine.
    found = re.search(re.escape(_MARK).encode() + rb'\d+, "machine"', data)
    return found.start() if found else data.find(_MARK.encode())


def with_constants(data: bytes, constants: Saved) -> bytes:
    """The file of a library that has just these constants. Its version says whether it has any."""
    start, version = _find_manifest(data), b"2" if constants else b"1"
    at = start + len(_MARK)
    if data[at : at + 1] != version:
        checksum = json.loads(data[start : data.index(b"\0", start)]).get("checksum", "")
        data = elf.seal(elf.unseal(data[:at] + version + data[at + 1 :], checksum))
    return append_constants(data, constants) if constants else data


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


class LibraryFile(NamedTuple):
    """One that has been read and checked, but none of whose code has run."""

    name: str
    whole: bytes
    manifest: Mapping[str, Any]


def read_manifest(name: str, data: bytes) -> dict[str, Any]:
    if (start := _find_manifest(data)) < 0:
        raise Error(f"{name} is not a library that tirbridge exported")
    with _reading_manifest(name):
        manifest: dict[str, Any] = json.loads(data[start : data.index(b"\0", start)])
        if (version := manifest["tirbridge library"]) > FORMAT_VERSION:
            raise Error(
                f"{name} has format version {version}, and this tirbridge reads up to "
                f"{FORMAT_VERSION}; upgrade it"
            )
        if (machine := manifest["machine"]) != platform.machine():
            raise DeviceError(f"{name} is for {machine}, and this machine is {platform.machine()}")
    return manifest


@contextmanager
def _reading_manifest(name: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, ValueError, KeyError, TypeError):
        raise Error(f"{name} is damaged: its manifest cannot be read") from None


def read_library(name: str) -> LibraryFile:
    with open(name, "rb") as file:
        is_elf = file.peek(4).startswith(b"\x7fELF")
        whole = file.read(-1 if is_elf else 4)
    data = library_in(whole)
    if data.startswith(b"\x7fELF") and not elf.is_whole(data):
        raise Error(f"{name} is cut short")
    manifest = read_manifest(name, data)
    # The first release wrote none.
    has_checksum = "checksum" in manifest or manifest["tirbridge library"] > 1
    if has_checksum and not elf.is_intact(data, manifest.get("checksum", "")):
        raise Error(f"{name} is damaged: its contents do not match their checksum")
    return LibraryFile(name, whole, manifest)


def load_library(file: LibraryFile) -> OpenLibrary:
    try:
        return OpenLibrary(library_in(file.whole))
    except OSError as error:
        raise DeviceError(f"cannot load {file.name}: {error}") from None


def open_kernels(file: LibraryFile) -> tuple[Code, dict[str, Signature], Saved]:
    name, whole, manifest = file
    with _reading_manifest(name):
        target = manifest["target"]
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
    has_constants = manifest["tirbridge library"] >= 2
    constants = read_constants(name, whole, signatures) if has_constants else {}
    library = load_library(file)
    code = _MultiDeviceLibrary(library, plans, devices) if plans else _Library(library, target)
    return code, signatures, constants
