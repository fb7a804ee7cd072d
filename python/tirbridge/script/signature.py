"""Parameters, shapes and symbolic sizes."""

import ast
import math
import weakref
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from mlir import ir
from mlir.dialects import func, memref

import tirbridge.script.forms as forms
from tirbridge.dialects import tir
from tirbridge.ir.dtypes import split_lanes
from tirbridge.ir.locations import Place
from tirbridge.layout.index import HIGHEST_RANK
from tirbridge.script.buffers import Buffer, BufferType
from tirbridge.script.conversions import DType, as_index, read_dtype
from tirbridge.script.diagnostics import at, current_place, fail
from tirbridge.script.emitter import Emitter
from tirbridge.script.evaluator import Evaluator
from tirbridge.script.expressions import INDEX, SIZE, Value, constant, describe
from tirbridge.script.layouts import OPTIONS, read_placement
from tirbridge.script.scopes import Binding

# Hints that change nothing here, since element alignment is always enough.
_IGNORED_OPTIONS = ("align", "offset_factor", "buffer_name", "layout", "annotations")
_UNSUPPORTED_OPTIONS = ("data", "byte_offset")
_MOST_ELEMENTS = 2**56


@dataclass(eq=False)
class ParsedParameter:
    """One with no value yet is a `T.handle`."""

    name: str
    place: Place | None
    value: Buffer | Value | None = None
    scope: str = "global"


def read_scope(declared: BufferType) -> str:
    if not isinstance(declared.scope, str):
        fail(f"a scope must be a string, but got {describe(declared.scope)}")
    scope = declared.scope or "global"
    tir.scope(scope)
    return scope


def _numbers_of(buffer: Buffer) -> tuple[Value | int, ...]:
    """What a call must agree with. The offset is not among it, since no array has one."""
    return (*buffer.shape, *(buffer.placement.strides or ()))


def _is_buffer(node: ast.arg, evaluated: Mapping[str, Any]) -> bool:
    declared = evaluated.get(node.arg, "")
    if isinstance(declared, str):
        return isinstance(node.annotation, ast.Call | ast.Subscript)
    return isinstance(declared, BufferType)


class SignatureParser:
    def __init__(self, evaluator: Evaluator, emitter: Emitter) -> None:
        self._evaluator, self._emitter = evaluator, emitter
        self._top = evaluator.scope
        self.parameters: list[ParsedParameter] = []
        self._sizes: dict[str, Value] = {}
        # A cycle would keep the function's IR until a full collection.
        evaluator.size_named = partial(SignatureParser.size_named, weakref.proxy(self))

    def declare(
        self,
        arguments: ast.arguments,
        evaluated: Mapping[str, Any],
        bind: Callable[[str, Any], None],
    ) -> set[str]:
        """Read each parameter's annotation and `bind` its name. Returns those of the handles."""
        if arguments.vararg or arguments.kwarg or arguments.kwonlyargs or arguments.defaults:
            fail("parameters are positional, and have no defaults")
        nodes = arguments.posonlyargs + arguments.args
        for node in nodes:
            place = self._evaluator.source.place_of(node)
            if any(node.arg == parameter.name for parameter in self.parameters):
                fail(f"two parameters are named `{node.arg}`", place)
            self.parameters.append(ParsedParameter(node.arg, place))
        # A shape may name a scalar that comes after it, so buffers go last.
        pairs = sorted(zip(nodes, self.parameters), key=lambda pair: _is_buffer(pair[0], evaluated))
        for node, parameter in pairs:
            with at(parameter.place):
                self._read_annotation(node, parameter, evaluated.get(node.arg, ""))
                bind(node.arg, parameter if parameter.value is None else parameter.value)
        return {parameter.name for parameter in self.parameters if parameter.value is None}

    def _read_annotation(self, node: ast.arg, parameter: ParsedParameter, declared: object) -> None:
        if node.annotation is None:
            fail(f'`{node.arg}` needs a type, such as T.Buffer((8,), "float32")')
        if isinstance(declared, str):
            declared = self._evaluator.evaluate(node.annotation)
        if isinstance(declared, BufferType):
            self.give_buffer(parameter, node.arg, declared)
        elif isinstance(declared, DType) and not split_lanes(declared.name)[1]:
            parameter.value = Value(declared.name)
        elif declared is not forms.handle:
            fail(f"the type of `{node.arg}` must be T.Buffer(...), T.handle or a scalar type")

    def size_named(self, name: str, fresh: Value | None = None) -> Value:
        """The size or integer parameter `name`, which strings and `T.int32()` share."""
        for parameter in self.parameters:
            if parameter.name == name and isinstance(parameter.value, Value):
                return parameter.value
        if name not in self._sizes:
            outer = self._evaluator.variables.get(name)
            if fresh is None and isinstance(outer, Value) and outer.op == SIZE:
                fresh = outer
            size = self._sizes[name] = Value(INDEX, SIZE) if fresh is None else fresh
            size.attributes.setdefault("name", name)
            self._top.bindings.setdefault(name, Binding(size))
        return self._sizes[name]

    def _read_text(self, text: str) -> Any:
        """A size such as "n + 1". Every name in it is symbolic."""
        try:
            tree = ast.parse(text.strip(), mode="eval").body
        except (SyntaxError, ValueError, MemoryError):
            fail(f'{describe(text)} is not a size; expected something like "n" or "n + 1"')
        place = current_place()
        nodes = list(ast.walk(tree))
        called = {id(n.func) for n in nodes if isinstance(n, ast.Call)}
        owners = {id(n.value) for n in nodes if isinstance(n, ast.Attribute)}
        sizes = {
            node.id: self.size_named(node.id)
            for node in nodes
            if isinstance(node, ast.Name) and id(node) not in called | owners
        }
        return self._evaluator.evaluate_text(tree, sizes, place)

    def _read_size(self, size: object) -> Value | int:
        size = size.__name__ if isinstance(size, TypeVar) else size
        return as_index(self._read_text(size) if isinstance(size, str) else size)

    def read_buffer(self, name: str, declared: BufferType) -> Buffer:
        given = declared.shape
        given = given if isinstance(given, tuple | list) else (given,)
        if len(given) > HIGHEST_RANK:
            fail(f"`{name}` has more than {HIGHEST_RANK} axes")
        shape = tuple(map(self._read_size, given))
        static = [size for size in shape if isinstance(size, int)]
        if any(size < 0 for size in static):
            fail(f'`{name}` has the negative size {min(static)}; a symbolic one is written "n"')
        if math.prod(size or 1 for size in static) > _MOST_ELEMENTS:
            fail(f"`{name}` has more elements than any memory holds")
        for option, value in declared.options.items():
            if option not in OPTIONS + _IGNORED_OPTIONS + _UNSUPPORTED_OPTIONS:
                fail(f"a buffer has no option `{option}`")
            is_default = value is None or (isinstance(value, tuple | list | int) and not value)
            if option in _UNSUPPORTED_OPTIONS and not is_default:
                fail(f"`{option}` is not supported: a buffer has no pointer")
        placement = read_placement(name, shape, declared.options, self._read_size)
        return Buffer(name, shape, read_dtype(declared.dtype), placement=placement)

    def give_buffer(self, parameter: ParsedParameter, name: str, declared: BufferType) -> Buffer:
        buffer = self.read_buffer(name, declared)
        if any(isinstance(size, Value) and size.loads for size in _numbers_of(buffer)):
            fail(f"the shape of `{name}` depends on the contents of a buffer")
        parameter.name, parameter.value, parameter.scope = name, buffer, read_scope(declared)
        return buffer

    def _type_of(self, parameter: ParsedParameter) -> ir.Type:
        value = parameter.value
        if value is None:
            fail(f"the handle `{parameter.name}` needs a T.match_buffer", parameter.place)
        element = self._emitter.type_of(value.dtype)
        if isinstance(value, Value):
            return element
        dynamic = ir.ShapedType.get_dynamic_size()
        shape = [size if isinstance(size, int) else dynamic for size in value.shape]
        layout, space = value.placement.layout(), tir.scope(parameter.scope)
        return ir.MemRefType.get(shape, element, layout, space, loc=self._emitter.location())

    def build(self, name: str) -> func.FuncOp:
        """The function, with its sizes read and tied."""
        emitter = self._emitter
        types = [self._type_of(parameter) for parameter in self.parameters]
        function = func.FuncOp(name, (types, []), loc=emitter.location())
        block = function.add_entry_block([emitter.location(p.place) for p in self.parameters])
        attributes = []
        for parameter, argument in zip(self.parameters, block.arguments):
            value = parameter.value
            assert value is not None
            emitter.known[value.memory if isinstance(value, Buffer) else value] = argument
            entries = {"tir.name": ir.StringAttr.get(parameter.name)}
            if value.dtype.startswith("u"):
                entries["tir.unsigned"] = ir.UnitAttr.get()
            if isinstance(value, Buffer):
                entries |= value.placement.attributes
            attributes.append(ir.DictAttr.get(entries))
        if attributes:
            function.arg_attrs = attributes
        buffers = [(p.place, p.value) for p in self.parameters if isinstance(p.value, Buffer)]
        with ir.InsertionPoint(block):
            for place, buffer in buffers:
                with at(place):
                    self._read_sizes(buffer)
            for place, buffer in buffers:
                with at(place):
                    self._read_strides(buffer)
            for _, buffer in buffers:
                self._read_symbols(buffer, [(buffer.placement.offset, 1)])
            for place, buffer in buffers:
                with at(place):
                    numbers = _numbers_of(buffer)
                    if sizes := [emitter.emit(n) for n in numbers if isinstance(n, Value)]:
                        memory = emitter.known[buffer.memory]
                        tir.MatchShapeOp(memory, sizes, loc=emitter.location())
        return function

    def _read_strides(self, buffer: Buffer) -> None:
        first = 2 + len(buffer.shape)
        strides = enumerate(buffer.placement.strides or (), first)
        self._read_symbols(buffer, [(stride, result) for result, stride in strides])

    def _read_symbols(self, buffer: Buffer, numbers: list[tuple[Value | int, int]]) -> None:
        """Each symbol that has no value yet is that result of the buffer's metadata."""
        emitter, results = self._emitter, None
        for number, position in numbers:
            if isinstance(number, Value) and number.op == SIZE and number not in emitter.known:
                memory = emitter.known[buffer.memory]
                results = results or memref.extract_strided_metadata(memory, loc=emitter.location())
                emitter.known[number] = results[position]

    def _read_sizes(self, buffer: Buffer) -> None:
        emitter = self._emitter
        for axis, size in enumerate(buffer.shape):
            if isinstance(size, Value) and size.op == SIZE and size not in emitter.known:
                outer = (key for key, value in self._evaluator.variables.items() if value is size)
                name = size.attributes.get("name") or next(outer, "n")
                dim = Value(INDEX, "memref.dim", (buffer.memory, constant(axis, INDEX)))
                emitter.known[size] = emitter.known[emitter.pin(dim, name)]
