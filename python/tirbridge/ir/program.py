"""Functions and modules: immutable programs, each in a context of its own."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Self

from mlir import ir
from mlir.passmanager import PassManager

from tirbridge import _native
from tirbridge.errors import ScriptError
from tirbridge.ir.context import copy_module, create_context, parse_text, reported_as, to_bytecode
from tirbridge.ir.input_checks import screen_bytecode
from tirbridge.ir.locations import decode, find_place, point_at
from tirbridge.ir.structure import body_of, name_of, value_name

FORMAT_VERSION = 1
BYTECODE_MAGIC = b"ML\xefR"
_MOST_BYTES = 256 << 20
_LARGEST_GLOBAL = 1 << 28


def _is_entry(op: ir.OpView) -> bool:
    """Whether `op` is a function that users call, rather than something that one needs."""
    private = (
        "sym_visibility" in op.attributes and op.attributes["sym_visibility"].value != "public"
    )
    return name_of(op) == "func.func" and not private


def _symbol(op: ir.OpView) -> str:
    return str(op.attributes["sym_name"].value)


def _rename(module: ir.Module, op: ir.OpView, name: str) -> None:
    for user in module.body.operations:
        ir.SymbolTable.replace_all_symbol_uses(_symbol(op), name, user.operation)
    ir.SymbolTable.set_symbol_name(op.operation, name)


def _stamp(module: ir.Module) -> ir.Module:
    number = ir.IntegerType.get_signless(64, module.context)
    module.operation.attributes["tir.version"] = ir.IntegerAttr.get(number, FORMAT_VERSION)
    return module


def _print(module: ir.Module) -> str:
    return str(module.operation.get_asm(use_name_loc_as_prefix=True))


class PrimFunc:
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
        self._adopt(_isolate(copy, _symbol(operation)))

    @classmethod
    def _own(cls, module: ir.Module) -> Self:
        """Take over a verified module that has one public function."""
        function = cls.__new__(cls)
        function._adopt(module)
        return function

    def _adopt(self, module: ir.Module) -> None:
        self._module = _stamp(module)
        for op in module.body.operations:
            if not _symbol(op) or "\0" in _symbol(op):
                message = f"{_symbol(op)!r:.60} cannot be the name of a function or a global"
                raise ScriptError(point_at(find_place(op.location), message))
            # A splat is short as text, but the object code holds every element.
            is_global = name_of(op) == "memref.global"
            if is_global and math.prod(op.attributes["type"].value.shape) > _LARGEST_GLOBAL:
                message = f"this global has more than {_LARGEST_GLOBAL:,} elements"
                raise ScriptError(point_at(find_place(op.location), message))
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
        function = next(op for op in self._module.body.operations if _is_entry(op))
        # A handle to an op does not keep the module around it alive.
        function._owner = self._module
        return function

    @property
    def name(self) -> str:
        return _symbol(self.operation)

    def script(self) -> str:
        """Python text that `T.from_source` reads back."""
        from tirbridge.script.printer import print_function

        return print_function(self.operation)

    def show(self) -> None:
        """Print the script, highlighted in a terminal or a notebook."""
        from tirbridge.ir.display import show

        show(self.script())

    def bytecode(self) -> bytes:
        """MLIR bytecode that `tb.parse` reads back."""
        return to_bytecode(self._module.operation)

    def __str__(self) -> str:
        return _print(self._module)

    def __repr__(self) -> str:
        return f"<PrimFunc {self.name}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (self.bytecode(),)


def _unpickle(bytecode: bytes) -> PrimFunc:
    return PrimFunc._own(ir.Module.parse(bytecode, create_context()))


def _require_symbols(module: ir.Module) -> None:
    for op in module.body.operations:
        if "sym_name" not in op.attributes:
            message = f"`{name_of(op)}` must be inside a function"
            raise ScriptError(point_at(find_place(op.location), message))


def _isolate(module: ir.Module, name: str) -> ir.Module:
    """Drop all of `module` that the function `name` does not need."""
    _require_symbols(module)
    for op in module.body.operations:
        if _symbol(op) != name:
            op.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)
        elif "sym_visibility" in op.attributes:
            del op.attributes["sym_visibility"]
    if len(module.body.operations) > 1:
        PassManager.parse("builtin.module(symbol-dce)", module.context).run(module.operation)
    return module


class Module(Mapping[str, PrimFunc]):
    """Functions by name. As in TVM, `"main"` also names a module's only function."""

    def __init__(self, functions: Mapping[str, PrimFunc]) -> None:
        if not isinstance(functions, Mapping):
            raise TypeError(f"Module needs a dict of functions, but got {functions!r:.80}")
        self._functions: dict[str, PrimFunc] = {}
        for name, function in functions.items():
            if not (name and isinstance(name, str) and isinstance(function, PrimFunc)):
                raise TypeError(f"Module maps names to PrimFuncs, but got {name!r}: {function!r}")
            self._functions[name] = function if function.name == name else _renamed(function, name)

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
        """One new MLIR module with every function."""
        context = create_context()
        linked = ir.Module.create(ir.Location.unknown(context))
        taken, devices = set(self), list[ir.Attribute]()
        for function in self.values():
            part = copy_module(function._module.operation, context)
            _make_room(part, taken)
            listed = part.operation.attributes.get("tir.devices") or ()
            devices += [device for device in listed if device not in devices]
            for op in list(part.body.operations):
                taken.add(_symbol(op))
                linked.body.append(op.operation)
        if devices:
            linked.operation.attributes["tir.devices"] = ir.ArrayAttr.get(devices, context)
        return _stamp(linked)

    def script(self) -> str:
        """Python text that `T.from_source` reads back."""
        from tirbridge.script.printer import print_module

        return print_module([function.operation for function in self.values()])

    def show(self) -> None:
        """Print the script, highlighted in a terminal or a notebook."""
        from tirbridge.ir.display import show

        show(self.script())

    def bytecode(self) -> bytes:
        """MLIR bytecode that `tb.parse` reads back."""
        linked = self._link()
        return to_bytecode(linked.operation)

    def __str__(self) -> str:
        return _print(self._link())

    def __repr__(self) -> str:
        return f"<Module {', '.join(self)}>"


def _make_room(module: ir.Module, taken: set[str]) -> None:
    """Rename the private symbols of `module` that have one of the names `taken`."""
    used = taken | {_symbol(op) for op in module.body.operations}
    for op in module.body.operations:
        name = _symbol(op)
        if name in taken and not _is_entry(op):
            while name in used:
                name += "_"
            used.add(name)
            _rename(module, op, name)


def _renamed(function: PrimFunc, name: str) -> PrimFunc:
    module = copy_module(function._module.operation)
    _make_room(module, {name})
    _rename(module, next(op for op in module.body.operations if _is_entry(op)), name)
    return PrimFunc._own(module)


def parse(text: str | bytes, *, filename: str | None = None) -> Module:
    """Read a module from MLIR text or bytecode. `filename` is for error messages."""
    if not isinstance(text, str | bytes):
        raise TypeError(f"parse needs MLIR text or bytecode, but got {type(text).__name__}")
    return split_module(read_module(text, filename), filename)


def read_module(text: str | bytes, filename: str | None) -> ir.Module:
    """A verified MLIR module, of any dialects."""
    if len(text) > _MOST_BYTES:
        raise ScriptError(f"{filename or 'the module'} is larger than {_MOST_BYTES >> 20} MiB")
    if isinstance(text, bytes) and text.startswith(BYTECODE_MAGIC):
        screen_bytecode(filename or "<bytecode>", text)
        with reported_as(ScriptError, filename or "<bytecode>"):
            module = ir.Module.parse(text, create_context())
    else:
        text = text if isinstance(text, str) else decode(text, filename)
        # A later format may have ops that this parser would only call unknown.
        stated = re.search(r"^\s*module\b.*\btir\.version = (\d{1,9})\b", text[:10_000], re.M)
        if stated and int(stated[1]) > FORMAT_VERSION:
            raise ScriptError(
                f"{filename or 'the module'} has format version {stated[1]}, "
                f"but this tirbridge reads up to version {FORMAT_VERSION}"
            )
        module = parse_text(text, filename)
    return module


def split_module(module: ir.Module, filename: str | None) -> Module:
    """Each public function, with what it needs."""
    names = [_symbol(op) for op in module.body.operations if _is_entry(op)]
    ops = list(module.body.operations)
    if not names and ops:
        is_lowered = any(name_of(op) == "llvm.func" for op in ops)
        advice = "; it is already lowered, and `--emit tir` writes one that is not" * is_lowered
        raise ScriptError(
            f"{filename or 'the module'} has no public `func.func` at its top level{advice}"
        )
    _require_symbols(module)
    places = {_symbol(op): at for at, op in enumerate(ops)}

    def extract(name: str) -> PrimFunc:
        needed = [name]
        for symbol in needed:
            used = _native.list_symbols(ops[places[symbol]].operation)
            needed += [
                each for each in dict.fromkeys(used) if each in places and each not in needed
            ]
        part = ir.Module.create(module.operation.location)
        for key in module.operation.attributes:
            part.operation.attributes[key] = module.operation.attributes[key]
        for at in sorted(map(places.__getitem__, needed)):
            ops[at].operation.clone(ir.InsertionPoint(part.body))
        return PrimFunc._own(_isolate(copy_module(part.operation), name))

    return Module({name: extract(name) for name in names})


def to_module(program: object, caller: str) -> Module:
    """The functions of a `PrimFunc`, a `Module` or a `Schedule`."""
    found = getattr(program, "mod", program)
    if isinstance(found, PrimFunc):
        return Module({found.name: found})
    if not isinstance(found, Module):
        kind = type(program).__name__
        raise TypeError(f"{caller} needs a PrimFunc, a Module or a Schedule, but got {kind}")
    return found
