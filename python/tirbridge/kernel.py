"""Compiled functions. Loading and calling one imports only `runtime`, and so no MLIR."""

import os
from collections.abc import Mapping
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

from tirbridge.errors import CompileError
from tirbridge.runtime.calls import Function, Signature
from tirbridge.runtime.code import Code
from tirbridge.runtime.devices import Device
from tirbridge.runtime.files import write_atomically
from tirbridge.runtime.library import open_kernels, read_library, with_constants
from tirbridge.runtime.pickles import dump_parts, load_parts
from tirbridge.runtime.plan import Plan
from tirbridge.runtime.stored_constants import Saved

if TYPE_CHECKING:
    from tirbridge.layout.index_map import IndexMap
    from tirbridge.runtime.constants import Constants
    from tirbridge.runtime.model import Model
    from tirbridge.target.target import Target
    from tirbridge.target.virtual_device import VirtualDevice


def _read_target(description: "str | Target") -> "Target":
    from tirbridge.target.target import Target

    return Target(description)


def _ambiguous(names: list[str]) -> NoReturn:
    raise TypeError(f'the kernel has the functions {names}; choose one, as in kernel["name"](...)')


class Kernel(Function):
    """What `tb.compile` and `tb.load` give. A call runs its only function, or else `main`."""

    def __init__(
        self,
        code: Code,
        signatures: Mapping[str, Signature],
        constants: "Mapping[str, Constants] | None" = None,
    ) -> None:
        """`signatures` have every parameter, including the `constants` of each function."""
        self._code, self._signatures = code, signatures
        self._constants = {
            name: each for name, each in (constants or {}).items() if each and name in signatures
        }
        self._functions: dict[str, Self] = {}
        name = next(iter(signatures)) if len(signatures) == 1 else "main"
        if bound := self._constants.get(name):
            from tirbridge.runtime.constants import load_bound, without_constants

            whole = signatures[name]
            super().__init__(
                without_constants(whole, bound), partial(load_bound, code, whole, bound)
            )
        elif name in signatures:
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

    def with_constants(self, /, **values: object) -> Self:
        """A kernel of the other arguments, which holds its own copy of each of these inputs.

        An array is given unpacked, and is packed once, through the parameter's layout.
        """
        from tirbridge.runtime.constants import add_constants

        if self._signature is None:
            _ambiguous(list(self._signatures))
        name = self._signature.name
        layouts = self.layouts if values.keys() & self._signature.packings.keys() else {}
        bound = add_constants(
            self._signatures[name], self._constants.get(name, {}), values, layouts
        )
        return type(self)(self._code, self._signatures, {**self._constants, name: bound})

    def with_devices(self, mapping: Mapping[str, Device]) -> Self:
        """The same code, with these virtual devices on this hardware.

        A key is the name of a device, or its type if no other has that.
        """
        code = self._code.with_devices(mapping, lambda text: _read_target(text).missing_here())
        return type(self)(code, self._signatures, self._constants)

    def __getitem__(self, name: str) -> Self:
        if len(self._signatures) == 1 and (name == "main" or name in self._signatures):
            return self
        if name not in self._signatures:
            raise KeyError(
                f"no function is named {name!r}; the kernel has {list(self._signatures)}"
            )
        if name not in self._functions:
            own = {name: self._signatures[name]}
            self._functions[name] = type(self)(self._code, own, self._constants)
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

    def profile(self, reset: bool = False) -> Any:
        """The `tb.Profile` of the calls so far. With `reset`, the next starts afresh."""
        return self._code.profile(reset)

    def export(self, path: str | os.PathLike[str]) -> None:
        """Write one shared library, which `tb.load` or `tvm_ffi.load_module` runs.

        A name that ends in `.o` gets an object file instead, which may be for any architecture.
        """
        name = os.fspath(path)
        self._export(name, is_object=name.endswith(".o"))

    def _export(self, path: str, is_object: bool) -> None:
        if is_object and self._constants:
            raise CompileError(
                "an object file cannot keep constant arguments; export a library, "
                "or the kernel from before `with_constants`"
            )
        if is_object:
            write_atomically(path, self._code.object_file())
        else:
            for name in (name for name in self._signatures if "@" in name):
                raise CompileError(f"cannot export {name!r:.60}: a linker reads `@` as a version")
            library = self._code.library(self._signatures)
            write_atomically(path, with_constants(library, self._save_constants()), 0o777)

    def _save_constants(self) -> Saved:
        if not self._constants:
            return {}
        from tirbridge.runtime.constants import save_constants

        return {name: save_constants(each) for name, each in self._constants.items()}

    def __reduce__(self) -> tuple[object, ...]:
        parts = type(self), self._code, self._signatures, self._save_constants()
        return _unpickle, dump_parts(*parts)

    def __repr__(self) -> str:
        names = ", ".join(name for each in self._constants.values() for name in each)
        bound = f", with constant {names}" if names else ""
        return f"<Kernel {', '.join(self._signatures)} for {self._code}{bound}>"


def _unpickle(version: str, data: bytes) -> Kernel:
    return _restore(*load_parts("kernel", version, data))


def _restore(
    kind: type[Kernel], code: Code, signatures: Mapping[str, Signature], saved: Saved | None = None
) -> Kernel:
    if not saved:
        return kind(code, signatures)
    from tirbridge.runtime.constants import restore_constants

    constants = {name: restore_constants(signatures[name], each) for name, each in saved.items()}
    return kind(code, signatures, constants)


def load(path: str | os.PathLike[str]) -> "Kernel | Model":
    """Open an exported kernel or model. It holds machine code, so open only what you trust."""
    file = read_library(os.fspath(path))
    if "model" not in file.manifest:
        return _restore(Kernel, *open_kernels(file))
    from tirbridge.runtime.model import Model
    from tirbridge.runtime.model_files import open_model

    return Model._restore(*open_model(file))
