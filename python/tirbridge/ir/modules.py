"""Whole MLIR modules: reading, splitting and linking them, and their symbols."""

import math
import re
from collections.abc import Mapping

from mlir import ir

from tirbridge import _native
from tirbridge.errors import ScriptError
from tirbridge.ir.context import apply_passes, copy_module, create_context, parse_text, reported_as
from tirbridge.ir.input_checks import screen_bytecode
from tirbridge.ir.locations import decode, find_place, point_at
from tirbridge.ir.structure import name_of

FORMAT_VERSION = 1
BYTECODE_MAGIC = b"ML\xefR"
MOST_BYTES = 256 << 20
_LARGEST_GLOBAL = 1 << 28


def is_entry(op: ir.OpView) -> bool:
    """Whether `op` is a function that users call, rather than something that one needs."""
    private = (
        "sym_visibility" in op.attributes and op.attributes["sym_visibility"].value != "public"
    )
    return name_of(op) == "func.func" and not private


def symbol_of(op: ir.OpView) -> str:
    return str(op.attributes["sym_name"].value)


def _rename(module: ir.Module, op: ir.OpView, name: str) -> None:
    for user in module.body.operations:
        ir.SymbolTable.replace_all_symbol_uses(symbol_of(op), name, user.operation)
    ir.SymbolTable.set_symbol_name(op.operation, name)


def stamp_version(module: ir.Module) -> ir.Module:
    number = ir.IntegerType.get_signless(64, module.context)
    module.operation.attributes["tir.version"] = ir.IntegerAttr.get(number, FORMAT_VERSION)
    return module


def _require_symbols(module: ir.Module) -> None:
    for op in module.body.operations:
        if "sym_name" not in op.attributes:
            message = f"`{name_of(op)}` must be inside a function"
            raise ScriptError(point_at(find_place(op.location), message))


def isolate(module: ir.Module, name: str) -> ir.Module:
    """Drop all of `module` that the function `name` does not need."""
    _require_symbols(module)
    for op in module.body.operations:
        if symbol_of(op) != name:
            op.attributes["sym_visibility"] = ir.StringAttr.get("private", module.context)
        elif "sym_visibility" in op.attributes:
            del op.attributes["sym_visibility"]
    if len(module.body.operations) > 1:
        apply_passes(module, "symbol-dce", ScriptError)
    return module


def _make_room(module: ir.Module, taken: set[str]) -> None:
    """Rename the private symbols of `module` that have one of the names `taken`."""
    used = taken | {symbol_of(op) for op in module.body.operations}
    for op in module.body.operations:
        name = symbol_of(op)
        if name in taken and not is_entry(op):
            while name in used:
                name += "_"
            used.add(name)
            _rename(module, op, name)


def renamed(original: ir.Module, name: str) -> ir.Module:
    """A copy in which the public function has this name."""
    module = copy_module(original.operation)
    _make_room(module, {name})
    _rename(module, next(op for op in module.body.operations if is_entry(op)), name)
    return module


def read_module(text: str | bytes, filename: str | None, most_bytes: int = MOST_BYTES) -> ir.Module:
    """A verified MLIR module, of any dialects."""
    if len(text) > most_bytes:
        raise ScriptError(f"{filename or 'the module'} is larger than {most_bytes >> 20} MiB")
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


def split_module(module: ir.Module, filename: str | None) -> dict[str, ir.Module]:
    """Each public function, with what it needs."""
    names = [symbol_of(op) for op in module.body.operations if is_entry(op)]
    ops = list(module.body.operations)
    if not names and ops:
        is_lowered = any(name_of(op) == "llvm.func" for op in ops)
        advice = "; it is already lowered, and `--emit tir` writes one that is not" * is_lowered
        raise ScriptError(
            f"{filename or 'the module'} has no public `func.func` at its top level{advice}"
        )
    _require_symbols(module)
    places = {symbol_of(op): at for at, op in enumerate(ops)}

    def extract(name: str) -> ir.Module:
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
        return isolate(copy_module(part.operation), name)

    return {name: extract(name) for name in names}


def link(parts: Mapping[str, ir.Module]) -> ir.Module:
    """One new module from several, each listed under the name of its public function."""
    context = create_context()
    linked = ir.Module.create(ir.Location.unknown(context))
    taken, devices = set(parts), list[ir.Attribute]()
    for original in parts.values():
        part = copy_module(original.operation, context)
        _make_room(part, taken)
        listed = part.operation.attributes.get("tir.devices") or ()
        devices += [device for device in listed if device not in devices]
        for op in list(part.body.operations):
            taken.add(symbol_of(op))
            linked.body.append(op.operation)
    if devices:
        linked.operation.attributes["tir.devices"] = ir.ArrayAttr.get(devices, context)
    return stamp_version(linked)


def check_symbols(module: ir.Module) -> None:
    for op in module.body.operations:
        if not symbol_of(op) or "\0" in symbol_of(op):
            message = f"{symbol_of(op)!r:.60} cannot be the name of a function or a global"
            raise ScriptError(point_at(find_place(op.location), message))
        # A splat is short as text, but the object code holds every element.
        is_global = name_of(op) == "memref.global"
        if is_global and math.prod(op.attributes["type"].value.shape) > _LARGEST_GLOBAL:
            message = f"this global has more than {_LARGEST_GLOBAL:,} elements"
            raise ScriptError(point_at(find_place(op.location), message))
