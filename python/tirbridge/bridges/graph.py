"""`Graph`: a whole model as upstream linalg on tensors, with its weights."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from mlir import ir

from tirbridge.bridges.linalg import read_program
from tirbridge.bridges.weights import embed_weights, entry_of, lift_weights
from tirbridge.compiler.driver import Compilable
from tirbridge.compiler.options import Options
from tirbridge.errors import ScriptError
from tirbridge.ir.context import copy_module, create_context, to_bytecode
from tirbridge.ir.modules import is_entry, isolate, stamp_version, symbol_of
from tirbridge.ir.structure import body_of, value_name
from tirbridge.runtime.arrays import Array
from tirbridge.runtime.model import Model
from tirbridge.runtime.nesting import Interface, from_json, list_slots, to_json
from tirbridge.target.target import Target

_INTERFACE = "tirbridge.interface"


class Graph(Compilable[Model]):
    """It owns a copy of its weights, and never changes. `tb.compile` makes a `Model` of it."""

    def __init__(
        self, module: ir.Module, weights: Sequence[Array], interface: Interface | None = None
    ) -> None:
        """It takes over `weights`, which are the last arguments of the module's function."""
        self._module, self._weights, self._interface = module, weights, interface

    @classmethod
    def from_linalg(
        cls,
        program: str | bytes | ir.Module | ir.Operation | ir.OpView,
        *,
        filename: str | None = None,
    ) -> Self:
        """Read MLIR text, bytecode, a module or a function. Its large constants are the weights."""
        module, place = read_program(program, filename), filename or "the module"
        names = [symbol_of(op) for op in module.body.operations if is_entry(op)]
        if len(names) != 1:
            found = f"{len(names)}: {', '.join(names):.200}" if names else "none"
            raise ScriptError(f"a graph is one public function, but {place} has {found}")
        weights = lift_weights(module)
        isolate(module, names[0])
        interface = _take_interface(module, len(weights), place)
        # The old context would keep the constants' data.
        return cls(copy_module(module.operation), weights, interface)

    @classmethod
    def from_torch(cls, program: Any) -> Self:
        """Convert what `torch.export.export` or `torch.export.load` returns."""
        from tirbridge.bridges.torch.exported import import_program

        return cls(*import_program(program))

    def _compile(self, target: Target, options: Options) -> Model:
        from tirbridge.graph.driver import compile_graph

        count = len(body_of(entry_of(self._module)).arguments)
        frozen = range(count - len(self._weights), count)
        model = compile_graph(self._module, frozen, target, options).bind(self._weights)
        return model.with_interface(*self._interface) if self._interface else model

    def _link(self) -> ir.Module:
        module = stamp_version(copy_module(self._module.operation))
        embed_weights(module, self._weights)
        if self._interface:
            text = json.dumps(to_json(list(self._interface)))
            module.operation.attributes[_INTERFACE] = ir.StringAttr.get(text, module.context)
        return module

    def bytecode(self) -> bytes:
        """MLIR bytecode that `Graph.from_linalg` reads back."""
        linked = self._link()
        return to_bytecode(linked.operation)

    def __str__(self) -> str:
        return str(self._link())

    def __repr__(self) -> str:
        function = entry_of(self._module)
        arguments = list(body_of(function).arguments)
        inputs = arguments[: len(arguments) - len(self._weights)]
        takes = ", ".join(f"{value_name(each)}: {each.type}" for each in inputs)
        gives = ", ".join(map(str, function.attributes["function_type"].value.results))
        count, size = len(self._weights), sum(weight.nbytes for weight in self._weights)
        weights = f"{count} weight{'s' * (count != 1)} of {size:,} bytes"
        return f"<Graph ({_shorten(takes)}) -> ({_shorten(gives)}), {weights}>"

    def __reduce__(self) -> tuple[object, ...]:
        return _unpickle, (to_bytecode(self._module.operation), self._weights, self._interface)


def _unpickle(bytecode: bytes, weights: Sequence[Array], interface: Interface | None) -> Graph:
    return Graph(ir.Module.parse(bytecode, create_context()), weights, interface)


def _shorten(text: str, most: int = 120) -> str:
    return text if len(text) <= most else f"{text[:most].rpartition(', ')[0]}, ..."


def _take_interface(module: ir.Module, weights: int, place: str) -> Interface | None:
    attributes = module.operation.attributes
    if _INTERFACE not in attributes:
        return None
    stated = attributes[_INTERFACE]
    del attributes[_INTERFACE]
    kind = entry_of(module).attributes["function_type"].value
    with suppress(AttributeError, LookupError, RecursionError, TypeError, ValueError):
        interface = Interface(*from_json(json.loads(stated.value)))
        inputs, results = (set(list_slots(tree)) for tree in interface)
        has_all = inputs == set(range(len(kind.inputs) - weights))
        is_named = isinstance(interface.parameters, dict)
        if has_all and is_named and results <= set(range(len(kind.results))):
            return interface
    raise ScriptError(f"the attribute `{_INTERFACE}` of {place} does not describe its function")
