"""Compiled functions. Loading and calling one imports only `runtime`, and so no MLIR."""

import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, NoReturn, Self

from tirbridge.errors import CompileError, Error
from tirbridge.runtime.calls import Function, Signature
from tirbridge.runtime.code import Code
from tirbridge.runtime.devices import Device
from tirbridge.runtime.files import write_atomically
from tirbridge.runtime.library import open_library
from tirbridge.runtime.plan import Plan

if TYPE_CHECKING:
    from tirbridge.layout.index_map import IndexMap
    from tirbridge.target.target import Target
    from tirbridge.target.virtual_device import VirtualDevice


def _read_target(description: "str | Target") -> "Target":
    from tirbridge.target.target import Target

    return Target(description)


def _ambiguous(names: list[str]) -> NoReturn:
    raise TypeError(f'the kernel has the functions {names}; choose one, as in kernel["name"](...)')


class Kernel(Function):
    """What `tb.compile` and `tb.load` give. A call runs its only function, or else `main`."""

    def __init__(self, code: Code, signatures: Mapping[str, Signature]) -> None:
        self._code, self._signatures = code, signatures
        self._functions: dict[str, Self] = {}
        name = next(iter(signatures)) if len(signatures) == 1 else "main"
        if name in signatures:
            super().__init__(signatures[name], partial(code.load, name))
        else:
            super().__init__(None, partial(_ambiguous, list(signatures)))

    @property
    def target(self) -> "Target":
        return _read_target(self._code.target)

    @cached_property
    def layouts(self) -> "Mapping[str, IndexMap]":
        """The map of each parameter whose layout was changed, by the parameter's name.

        Its `map_array` packs an array for the kernel, and its `unmap_array` unpacks a result.
        """
        from tirbridge.layout.parameter_layout import ParameterLayout

        if self._signature is None:
            _ambiguous(list(self._signatures))
        stages = self._signature.packings
        return {name: ParameterLayout(each) for name, each in stages.items()}

    @property
    def plan(self) -> Plan | None:
        """Its stages and copies, if it was compiled for virtual devices."""
        plans = [self._code.plan(name) for name in self._signatures]
        if self._signature is None:
            return _ambiguous(list(self._signatures)) if any(plans) else None
        return self._code.plan(self._signature.name)

    def with_devices(self, mapping: Mapping[str, Device]) -> Self:
        """The same code, with these virtual devices on this hardware.

        A key is the name of a device, or its type if no other has that.
        """
        code = self._code.with_devices(mapping, lambda text: _read_target(text).missing_here())
        return type(self)(code, self._signatures)

    def __getitem__(self, name: str) -> Self:
        if len(self._signatures) == 1 and (name == "main" or name in self._signatures):
            return self
        if name not in self._signatures:
            raise KeyError(
                f"no function is named {name!r}; the kernel has {list(self._signatures)}"
            )
        if name not in self._functions:
            self._functions[name] = type(self)(self._code, {name: self._signatures[name]})
        return self._functions[name]

    def source(self, form: str | None = None, device: "str | VirtualDevice | None" = None) -> str:
        """The code as `"mlir"`, as optimized `"llvm"` IR, as `"asm"`, or as `"ptx"`.

        By default `"llvm"`, or `"mlir"` for the simulator, which has no other. With `device`, it is
        the code of that virtual device's stages.
        """
        code = self._code if device is None else self._code.of_device(device)
        forms = code.forms
        if not forms:
            raise ValueError("an exported library keeps no source")
        if form is None:
            form = "llvm" if "llvm" in forms else "mlir"
        if form not in forms:
            listed = " or ".join(f'"{each}"' for each in forms)
            raise ValueError(f"the source for {str(code)!r} is {listed}, not {form!r:.60}")
        return code.source(form)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write one shared library, which `tb.load` or `tvm_ffi.load_module` runs.

        A name that ends in `.o` gets an object file instead, which may be for any architecture.
        """
        name = os.fspath(path)
        self._export(name, is_object=name.endswith(".o"))

    def _export(self, path: str, is_object: bool) -> None:
        if is_object:
            write_atomically(path, self._code.object_file())
        else:
            for name in (name for name in self._signatures if "@" in name):
                raise CompileError(f"cannot export {name!r:.60}: a linker reads `@` as a version")
            write_atomically(path, self._code.library(self._signatures), 0o777)

    def __reduce__(self) -> tuple[object, ...]:
        import pickle

        return _unpickle, (_version(), pickle.dumps((type(self), self._code, self._signatures)))

    def __repr__(self) -> str:
        return f"<Kernel {', '.join(self._signatures)} for {self._code}>"


def _version() -> str:
    from importlib.metadata import version

    return version("tirbridge")


def _unpickle(version: str, data: bytes) -> Kernel:
    """Unlike an exported library, a pickle does not bring the runtime that its code calls."""
    import pickle

    if version != _version():
        raise Error(f"tirbridge {version} pickled this kernel; compile it again, or export it")
    kind, code, signatures = pickle.loads(data)
    kernel: Kernel = kind(code, signatures)
    return kernel


def load(path: str | os.PathLike[str]) -> Kernel:
    """Open what `kernel.export` wrote. It holds machine code, so open only what you trust."""
    return Kernel(*open_library(os.fspath(path)))
