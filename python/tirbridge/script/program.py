"""`PrimFunc` and `Module`: immutable programs, each in a context of its own."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Mapping
from typing import Any, Self

from mlir import ir

from tirbridge.dialects import tir
from tirbridge.errors import ScriptError
from tirbridge.ir.context import apply_passes, copy_module, create_context, reported_as, to_bytecode
from tirbridge.ir.equality import Numbering
from tirbridge.ir.layouts import apply_layouts, has_pending_layouts
from tirbridge.ir.locations import find_place, point_at
from tirbridge.ir.modules import (
    check_symbols,
    is_entry,
    isolate,
    link,
    read_module,
    renamed,
    split_module,
    stamp_version,
    symbol_of,
)
from tirbridge.ir.ops import Role, names_with
from tirbridge.ir.signature import signature_of
from tirbridge.ir.structure import body_of, collect, name_of, value_name
from tirbridge.runtime.calls import Parameter


class _Printable(ABC):
    @abstractmethod
    def _link(self) -> ir.Module: ...

    @abstractmethod
    def script(self) -> str: ...

    def show(self) -> None:
        """Print the script, highlighted in a terminal or a notebook."""
        from tirbridge.ir.display import show

        show(self.script())

    def bytecode(self) -> bytes:
        """MLIR bytecode that `tb.parse` reads back."""
        linked = self._link()
        return to_bytecode(linked.operation)

    def __str__(self) -> str:
        return str(self._link().operation.get_asm(use_name_loc_as_prefix=True))


class PrimFunc(_Printable):
    """A tensor program: one public `func.func`, with any private symbols that it uses."""

    _module: ir.Module

    def __init__(self, operation: ir.Operation | ir.OpView) -> None:
        """Copy a `func.func` that was built in any context."""
        if not isinstance(operation, ir.Operation | ir.OpView) or name_of(operation) != "func.func":
            raise TypeError(f"PrimFunc needs a func.func operation, but got {operation!r:.80}")
        parent = operation.operation.parent
        with reported_as(ScriptError):
            operation.operation.verify()
            whole = parent is not None and parent.name == "builtin.module"
            copy = copy_module(parent if whole else operation.operation)
        self._adopt(isolate(copy, symbol_of(operation)))

    @classmethod
    def _own(cls, module: ir.Module) -> Self:
        """Take over a verified module that has one public function."""
        function = cls.__new__(cls)
        function._adopt(module)
        return function

    def _adopt(self, module: ir.Module) -> None:
        self._module = stamp_version(module)
        check_symbols(module)
        if len(self.operation.regions[0].blocks) != 1:
            message = f"the body of `{self.name}` must be one block"
            raise ScriptError(point_at(find_place(self.operation.location), message))
        # MLIR prints a parameter under the name of its location.
        for parameter in body_of(self.operation).arguments:
            if not parameter.location.is_a_name():
                name, child = value_name(parameter), parameter.location
                parameter.set_location(ir.Location.name(name, child, context=module.context))

    @property
    def operation(self) -> ir.OpView:
        """The `func.func`. Read it, but do not change it."""
        function = next(op for op in self._module.body.operations if is_entry(op))
        # A handle to an op does not keep the module around it alive.
        function._owner = self._module
        return function

    @property
    def name(self) -> str:
        return symbol_of(self.operation)

    def script(self) -> str:
        """Python text that `T.from_source` reads back."""
        from tirbridge.script.printer import print_function

        return print_function(self.operation)

    @property
    def params(self) -> list[Parameter]:
        """The parameters, each with its `name` and `dtype`."""
        return list(signature_of(self.operation).parameters)

    @property
    def attrs(self) -> dict[str, Any]:
        """What `T.func_attr` and `with_attr` have set."""
        attributes = self.operation.attributes.get("tir.attrs")
        return {} if attributes is None else dict(tir.from_attribute(attributes))

    def with_attr(self, key: str | Mapping[str, Any], value: object = None) -> "PrimFunc":
        """A copy with one more attribute, or a dict of them. `global_symbol` renames it."""
        added = dict(key) if isinstance(key, Mapping) else {key: value}
        name = added.pop("global_symbol", self.name)
        if not (name and isinstance(name, str)):
            raise TypeError(f"global_symbol must be a name, but got {name!r:.80}")
        copy = PrimFunc._own(renamed(self._module, name))
        with copy._module.context, ir.Location.unknown():
            old = copy.operation.attributes.get("tir.attrs") or ()
            if merged := {entry.name: entry.attr for entry in old} | added:
                copy.operation.attributes["tir.attrs"] = tir.to_attribute(merged)
        return copy

    def _link(self) -> ir.Module:
        return self._module

    def __repr__(self) -> str:
        return f"<PrimFunc {self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self.bytecode(),)


def _unpickle(bytecode: bytes) -> PrimFunc:
    return PrimFunc._own(ir.Module.parse(bytecode, create_context()))


class Module(_Printable, Mapping[str, PrimFunc]):
    """Functions by name. As in TVM, `"main"` also names a module's only function."""

    def __init__(self, functions: Mapping[str, PrimFunc]) -> None:
        if not isinstance(functions, Mapping):
            raise TypeError(f"Module needs a dict of functions, but got {functions!r:.80}")
        self._functions: dict[str, PrimFunc] = {}
        for name, function in functions.items():
            if not (name and isinstance(name, str) and isinstance(function, PrimFunc)):
                raise TypeError(f"Module maps names to PrimFuncs, but got {name!r}: {function!r}")
            if function.name != name:
                function = PrimFunc._own(renamed(function._module, name))
            self._functions[name] = function

    @classmethod
    def _split(cls, module: ir.Module, filename: str | None) -> Self:
        parts = split_module(module, filename)
        return cls({name: PrimFunc._own(part) for name, part in parts.items()})

    def __getitem__(self, name: str) -> PrimFunc:
        if name in self._functions:
            return self._functions[name]
        if name == "main" and len(self) == 1:
            return next(iter(self._functions.values()))
        raise KeyError(f"no function is named {name!r}; the module has {list(self)}")

    def __iter__(self) -> Iterator[str]:
        return iter(self._functions)

    def __len__(self) -> int:
        return len(self._functions)

    def _link(self) -> ir.Module:
        return link({name: function._module for name, function in self.items()})

    def script(self) -> str:
        """Python text that `T.from_source` reads back."""
        from tirbridge.script.printer import print_module

        return print_module([function.operation for function in self.values()])

    def __repr__(self) -> str:
        return f"<Module {', '.join(self)}>"


def parse(text: str | bytes, *, filename: str | None = None) -> Module:
    """Read a module from MLIR text or bytecode. `filename` is for error messages."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"parse needs MLIR text or bytecode, but got {type(text).__name__}")
    return Module._split(read_module(text, filename), filename)


def to_module(program: object, caller: str) -> Module:
    """The functions of a `PrimFunc`, a `Module` or a `Schedule`."""
    found = getattr(program, "mod", program)
    if isinstance(found, PrimFunc):
        return Module({found.name: found})
    if not isinstance(found, Module):
        kind = type(program).__name__
        if type(program).__module__.startswith("tvm."):
            kind = f"TVM's {kind}; convert it with `tb.from_tvm`"
        raise TypeError(f"{caller} needs a PrimFunc, a Module or a Schedule, but got {kind}")
    return found


def structural_equal(a: PrimFunc | Module, b: PrimFunc | Module) -> bool:
    """Whether two programs have the same statements, in the same order, on the same dataflow.

    The names of functions and values do not count, nor locations, nor where and how often a value
    is computed between two statements. The names of blocks do, and those that a module gives.
    """
    for program in (a, b):
        if not isinstance(program, PrimFunc | Module):
            kind = type(program).__name__
            raise TypeError(f"structural_equal compares PrimFuncs or Modules, but got {kind}")
    if isinstance(a, Module) and isinstance(b, Module):
        return set(a) == set(b) and all(structural_equal(a[name], b[name]) for name in a)
    if isinstance(a, Module) or isinstance(b, Module):
        return False
    table: dict[Hashable, int] = {}
    return Numbering(table, a.operation).describe() == Numbering(table, b.operation).describe()


def _laid_out(function: PrimFunc, keeps_exits: bool) -> PrimFunc:
    has_exits = not keeps_exits and collect(function._module.operation, *names_with(Role.EXIT))
    if not has_exits and not has_pending_layouts(function._module):
        return function
    module = copy_module(function._module.operation)
    if has_exits:
        apply_passes(module, "tir-lower-exits")
    apply_layouts(module.operation)
    return PrimFunc._own(module)


def to_laid_out(program: object, caller: str, keeps_exits: bool = False) -> Module:
    """The functions of a program, with the shapes that callers pass, and exits as conditions."""
    functions = to_module(program, caller).items()
    return Module({name: _laid_out(each, keeps_exits) for name, each in functions})
