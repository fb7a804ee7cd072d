"""From the `llvm` dialect to code that runs."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Self

from mlir import ir

from tirbridge import _native
from tirbridge.compiler.interrupts import run_interruptibly
from tirbridge.errors import CompileError, DeviceError
from tirbridge.ir.context import copy_module, create_context, to_bytecode
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.structure import collect
from tirbridge.runtime.calls import Entry, Signature, address_of, entry_at
from tirbridge.runtime.code import Code
from tirbridge.runtime.forks import create_lock
from tirbridge.runtime.loader import find_code_folder, load_copy, shared_runtime
from tirbridge.runtime.streams import on_callers_stream
from tirbridge.target.target import Target
from tirbridge.target.toolkit import find_libdevice

_LOWERED = ("llvm.", "builtin.", "nvvm.", "gpu.module")


def _emit(
    module: ir.Operation,
    machine: tuple[str, str, str],
    form: str,
    strings: Mapping[str, str],
    library: str = "",
) -> bytes:
    """Nothing else may use the context of `module`, even after an interruption."""

    def emit(cancellation: _native.Cancellation) -> bytes:
        try:
            return _native.emit_code(module, *machine, form, dict(strings), library, cancellation)
        except RuntimeError as error:
            raise CompileError(_find_unlowered(module) or str(error)) from None

    return run_interruptibly(emit)


def _find_unlowered(module: ir.Operation) -> str | None:
    found: list[ir.Operation] = []

    def visit(op: ir.Operation) -> ir.WalkResult:
        if not op.name.startswith(_LOWERED):
            found.append(op)
        return ir.WalkResult.INTERRUPT if found else ir.WalkResult.ADVANCE

    module.walk(visit, ir.WalkOrder.PRE_ORDER)
    if not found:
        return None
    processor = "GPU" if module.name == "gpu.module" else "CPU"
    message = f"this `{found[0].name}` cannot be compiled for a {processor}"
    return point_at(find_place(found[0].location), message)


def emit_manifest(manifest: str, targets: Sequence[Target]) -> bytes:
    """The object code of what a library says about itself."""
    features = dict.fromkeys(each for target in targets for each in target._instructions())
    strings = {
        "tirbridge_manifest": manifest,
        "tirbridge_required_features": "".join(f"{f}," for f in features),
    }
    empty, first = ir.Module.create(ir.Location.unknown(create_context())), targets[0]
    return _emit(empty.operation, (first.triple, first.cpu, first.features), "object", strings)


def stamp(path: str | None) -> str:
    """Text that changes when the file does."""
    try:
        status = os.stat(path or "")
    except OSError:
        return ""
    return f"{path!a} {status.st_size} {status.st_mtime_ns}"


class _LinkedCode:
    """As `LoadedCode`, but from a file."""

    def __init__(self, code: bytes, runtime: str) -> None:
        from tirbridge.compiler.linker import link_to_runtime

        try:
            self._library = load_copy(link_to_runtime(code, runtime))
        except OSError as error:
            raise RuntimeError(error) from None

    def lookup(self, symbol: str) -> int:
        return address_of(self._library[symbol])


class MachineCode(Code):
    """A module in the `llvm` dialect, with its object code."""

    forms: tuple[str, ...] = ("mlir", "llvm", "asm")
    target: Target

    def __init__(
        self, module: ir.Module, target: Target, strings: Mapping[str, str] | None = None
    ) -> None:
        """`strings` defines constants that the module only declares."""
        self._start(target)
        self._module = module
        self.object_code = _emit(module.operation, self._machine, "object", strings or {})

    def _start(self, target: Target) -> None:
        self.target, self._machine = target, (target.triple, target.cpu, target.features)
        # The module's context is not safe for threads.
        self._lock = create_lock()
        self._loaded: _native.LoadedCode | _LinkedCode | None = None
        self._bytecode = b""

    def save(self) -> list[bytes]:
        with self._lock:
            return [to_bytecode(self._module.operation), self.object_code]

    @classmethod
    def restore(cls, parts: Sequence[bytes], target: Target) -> Self:
        """From what `save` gave."""
        code = cls.__new__(cls)
        code._start(target)
        code._bytecode, code.object_code = parts[:2]
        return code

    def __reduce__(self) -> tuple[object, ...]:
        return self.restore, (self.save(), self.target)

    @cached_property
    def _module(self) -> ir.Module:
        """Restored code runs without it."""
        return ir.Module.parse(self._bytecode, create_context())

    def source(self, form: str) -> str:
        with self._lock:
            if form == "mlir":
                return str(self._module)
            module = copy_module(self._module.operation)
        return self._translate(module, form)

    def _translate(self, module: ir.Module, form: str) -> str:
        return _emit(module.operation, self._machine, form, {}).decode()

    def load(self, name: str) -> Entry:
        if reason := self.target.missing_here():
            raise DeviceError(f"cannot run `{name}`, compiled for {str(self.target)!r}: {reason}")
        return entry_at(self.address_of(f"__tvm_ffi_{name}"), self._loaded)

    def address_of(self, symbol: str) -> int:
        """It is valid for as long as this object lives."""
        try:
            with self._lock:
                if self._loaded is None:
                    load = _LinkedCode if find_code_folder() else _native.LoadedCode.load
                    self._loaded = load(self.object_code, shared_runtime()._name)
                return self._loaded.lookup(symbol)
        except RuntimeError as error:
            name = symbol.removeprefix("__tvm_ffi_")
            raise CompileError(f"cannot load `{name}`: {error}") from None

    def object_file(self) -> bytes:
        return self.object_code

    def library(self, signatures: Mapping[str, Signature]) -> bytes:
        from tirbridge.runtime.library import write_manifest

        return self.link_with([], write_manifest(self.target._in_full(), signatures))

    def link_with(self, others: "Sequence[MachineCode]", manifest: str) -> bytes:
        from tirbridge.compiler.linker import link_library

        parts = [self, *others]
        for reason in filter(None, (part.target._foreign_here() for part in parts)):
            raise CompileError(
                f"a library needs the runtime of the kernel's architecture: {reason}; "
                "export an object file, whose name ends in .o"
            )
        data = emit_manifest(manifest, [part.target for part in parts])
        return link_library([*(part.object_code for part in parts), data])


class CudaCode(MachineCode):
    """Its object code is the host's, and holds the PTX of its `gpu.module`."""

    forms = ("mlir", "llvm", "asm", "ptx")

    def __init__(self, module: ir.Module, target: Target) -> None:
        self.target, self._libdevice = target, ""
        ptx = {
            f"{kernels.attributes['sym_name'].value}.ptx": self._emit_kernels(kernels, "asm")
            for kernels in collect(module.operation, "gpu.module")
        }
        self._ptx = "".join(ptx.values())
        super().__init__(module, target, ptx)

    def save(self) -> list[bytes]:
        return [*super().save(), self._ptx.encode(), self._libdevice.encode()]

    @classmethod
    def restore(cls, parts: Sequence[bytes], target: Target) -> Self:
        code = super().restore(parts, target)
        code._ptx, code._libdevice = (part.decode() for part in parts[2:])
        return code

    def has_other_libdevice(self) -> bool:
        return bool(self._libdevice) and self._libdevice != stamp(find_libdevice())

    def _emit_kernels(self, kernels: ir.OpView, form: str) -> str:
        if library := _choose_library(kernels):
            self._libdevice = stamp(library)
        return _emit(kernels.operation, self.target._gpu_machine(), form, {}, library).decode()

    def _translate(self, module: ir.Module, form: str) -> str:
        if form == "llvm":
            found = collect(module.operation, "gpu.module")
            return "".join(self._emit_kernels(kernels, form) for kernels in found)
        return self._ptx

    def load(self, name: str) -> Entry:
        return on_callers_stream(super().load(name))


def _choose_library(kernels: ir.OpView) -> str:
    """The path of libdevice if `kernels` needs it, or else nothing."""
    library = ""
    for call in collect(kernels, "llvm.call"):
        callee = call.attributes["callee"].value
        if callee.startswith("llvm.") or callee == "vprintf":
            continue
        if callee.startswith("__nv_"):
            library = library or find_libdevice() or ""
            problem = "" if library else "needs libdevice: pip install 'tirbridge[cuda]'"
        else:
            body = ir.SymbolTable(kernels.operation)[callee].regions[0]
            problem = "" if len(body.blocks) else "has no body, so a GPU kernel cannot call it"
        if problem:
            message = f"`{callee.removeprefix('__nv_')}` {problem}"
            raise CompileError(point_at(find_place(call.location), message))
    return library
