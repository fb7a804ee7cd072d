"""Where TVM's buffers come from: parameters, allocations, aliases and windows."""

from collections.abc import Sequence
from typing import Any

from mlir import ir

from tirbridge.bridges.tvm.importer.expressions import ExprImporter, Variable, counter
from tirbridge.bridges.tvm.importer.nodes import Node, kind_of, read_type, refuse
from tirbridge.bridges.tvm.importer.views import BufferView, alias
from tirbridge.ir.dtypes import INTEGERS, split_lanes
from tirbridge.ir.structure import is_argument, is_dense, owner_of
from tirbridge.script.arithmetic import dense_strides, plus, times
from tirbridge.script.buffers import Buffer, BufferType, strides_of
from tirbridge.script.conversions import convert
from tirbridge.script.diagnostics import fail
from tirbridge.script.emitter import Emitter
from tirbridge.script.evaluator import Evaluator
from tirbridge.script.expressions import INDEX, SIZE, Index, Value
from tirbridge.script.signature import ParsedParameter, SignatureParser, read_scope
from tirbridge.script.source import read_text


def _is_buffer(variable: Node) -> bool:
    return kind_of(variable.ty) == "BufferType"


def _check_layout(buffer: Node) -> None:
    layout = buffer.ty.layout
    if layout is not None and not layout.canonicalize().is_trivial():
        refuse(f"the layout {layout!s:.80} of `{buffer.name}`")
    if buffer.ty.allocated_addr:
        refuse(f"the fixed address of `{buffer.name}`")


class BufferImporter:
    def __init__(self, expressions: ExprImporter, emitter: Emitter) -> None:
        self._expressions, self._emitter = expressions, emitter
        self._signature = SignatureParser(Evaluator(read_text("", None), {}, is_text=True), emitter)

    def _is_free(self, node: Node) -> bool:
        return kind_of(node) == "Var" and not self._expressions.is_defined(node)

    def _bind_free(self, nodes: Sequence[Node], numbers: Sequence[Index]) -> None:
        for node, number in zip(nodes, numbers):
            if self._is_free(node):
                self._expressions.define(node, counter(number, node))

    def fix(self, node: Node) -> Index:
        """An index that keeps its present value wherever it is used."""
        index = self._expressions.index(node)
        return self._emitter.pin(index) if isinstance(index, Value) and index.loads else index

    def _describe(self, buffer: Node, read: Any) -> BufferType:
        _check_layout(buffer)
        kind = buffer.ty
        dtype, lanes = split_lanes(read_type(kind.dtype))
        shape, strides = list(map(read, kind.shape)), list(map(read, kind.strides))
        if lanes:
            shape.append(lanes)
            strides = [*(times(step, lanes) for step in strides), 1] if strides else []
        options = {"strides": strides, "elem_offset": times(read(kind.elem_offset), lanes or 1)}
        return BufferType(shape, dtype, str(kind.storage_scope), options)

    def _define(self, buffer: Node, home: Buffer) -> None:
        lanes = split_lanes(read_type(buffer.ty.dtype))[1]
        self._expressions.define(buffer, BufferView(home, home.dtype, lanes, strides_of(home)))

    def build_function(self, name: str, variables: Sequence[Node]) -> Any:
        """The `func.func` with these parameters."""
        expressions, parameters = self._expressions, self._signature.parameters
        buffers = []
        for variable in variables:
            # Calls may pass arguments by name, and TVM lets two parameters share one.
            label = str(variable.name) or "arg"
            while any(label == each.name for each in parameters):
                label += "_"
            parameters.append(parameter := ParsedParameter(label, None))
            if _is_buffer(variable):
                buffers.append((variable, parameter))
                continue
            if kind_of(variable.ty) != "PrimType" or split_lanes(read_type(variable.ty))[1]:
                refuse(f"the parameter `{label}`, which is neither a buffer nor a scalar,")
            value = parameter.value = Value(read_type(variable.ty))
            index = convert(value, INDEX) if value.dtype in INTEGERS else None
            expressions.define(variable, Variable(value, index))
        for variable, _ in buffers:
            numbers = [*variable.ty.shape, *variable.ty.strides]
            sizes = [
                Value(INDEX, SIZE, attributes={"name": str(getattr(each, "name", ""))})
                for each in numbers
            ]
            self._bind_free(numbers, sizes)
        for variable, parameter in buffers:
            # An array is passed by the address of its first element.
            self._bind_free([variable.ty.elem_offset], [0])
            declared = self._describe(variable, expressions.index)
            self._define(variable, self._signature.give_buffer(parameter, parameter.name, declared))
        return self._signature.build(name)

    def allocate(self, buffer: Node) -> None:
        emitter, name = self._emitter, str(buffer.name)
        self._bind_free([buffer.ty.elem_offset], [0])
        declared = self._describe(buffer, self.fix)
        home = self._signature.read_buffer(name, declared)
        numbers = (*home.shape, *(home.placement.strides or ()), home.placement.offset)
        if home.placement.strides is not None and not all(isinstance(n, int) for n in numbers):
            refuse(f"`{name}`, which is scratch with both strides and symbolic sizes,")
        emitter.allocate(home, read_scope(declared))
        self._define(buffer, home)

    def declare(self, buffer: Node, data: Node) -> None:
        """An alias: another shape or type for storage that exists."""
        start = self._expressions.pointer(data)
        self._bind_free([buffer.ty.elem_offset], [0])
        declared = self._describe(buffer, self.fix)
        start = start.moved(declared.options["elem_offset"])
        strides = declared.options["strides"] or dense_strides(declared.shape)
        lanes = split_lanes(read_type(buffer.ty.dtype))[1]
        self._expressions.define(buffer, alias(buffer.name, start, declared.dtype, lanes, strides))

    def match(self, buffer: Node, source: Node) -> None:
        """A window. The region gives their values to the symbols in its type."""
        _check_layout(buffer)
        whole, kind = self._expressions.view(source.source), buffer.ty
        rank, origin = len(kind.shape), [self.fix(each.min) for each in source.region]
        if rank > len(origin) or read_type(kind.dtype) != read_type(source.source.ty.dtype):
            fail(f"`{buffer.name}` does not match its region of `{source.source.name}`")
        window = whole.window(origin, rank)
        extents = [each.extent for each in source.region][len(origin) - rank :]
        for size, extent in zip(kind.shape, extents):
            if self._is_free(size):
                self._bind_free([size], [self.fix(extent)])
        if not whole.lanes:
            self._bind_free(kind.strides, window.strides)
            offset = plus(whole.address(origin).position, whole.home.placement.offset)
            self._bind_free([kind.elem_offset], [offset])
        self._expressions.define(buffer, window)

    def align(self, buffer: Node, axis: int, factor: int, offset: int) -> bool:
        """Carry out a `storage_align`, if it is about a row of dense scratch."""
        view = self._expressions.view(buffer)
        memory = self._emitter.known[view.home.memory]
        is_whole = view.locate is list and not view.lanes and not is_argument(memory)
        if not (is_whole and is_dense(memory) and 0 <= axis < memory.type.rank - 1 and factor > 0):
            return False
        allocation = owner_of(memory)
        old = list(allocation.align or ())
        triples = {old[at]: old[at : at + 3] for at in range(0, len(old), 3)}
        triples[axis] = [axis, factor, offset % factor]
        numbers = [number for _, triple in sorted(triples.items()) for number in triple]
        allocation.attributes["align"] = ir.DenseI64ArrayAttr.get(numbers)
        return True
