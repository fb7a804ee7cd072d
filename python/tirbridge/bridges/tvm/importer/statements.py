"""Walks the statements of a TVM function, and builds its ops."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from mlir import ir

from tirbridge.bridges.tvm.importer.buffers import BufferImporter
from tirbridge.bridges.tvm.importer.expressions import ExprImporter, Variable, counter, recast
from tirbridge.bridges.tvm.importer.nodes import Node, callee_of, kind_of, read_annotation, refuse
from tirbridge.bridges.tvm.importer.sorts import import_sort, is_sort
from tirbridge.dialects import tir
from tirbridge.errors import ScriptError
from tirbridge.ir.context import create_context, reported_as
from tirbridge.ir.meanings import is_simt
from tirbridge.ir.structure import collect
from tirbridge.script.collectives import (
    Reducer,
    ThreadReduction,
    bound_loops_here,
    reduce_across_threads,
)
from tirbridge.script.effects import Command
from tirbridge.script.emitter import Emitter, mark_uniform
from tirbridge.script.expressions import INDEX, Value, find_parts
from tirbridge.script.forms import HINTS, read_tag
from tirbridge.script.program import PrimFunc

# By TVM's numbers. Its other iterators promise nothing.
_ITERATOR_KINDS = {0: "spatial", 2: "reduce"}
# These say how to read the function, and what it is called.
_SPENT_ATTRIBUTES = ("global_symbol", "s_tir")
_IDLE_CALLS = ("assume", "prefetch")


def import_function(function: Node, name: str) -> PrimFunc:
    with create_context(), ir.Location.unknown():
        module, importer = ir.Module.create(), _Importer()
        try:
            with ir.InsertionPoint(module.body), reported_as(ScriptError):
                importer.read_function(function, name)
                module.operation.verify()
        except (ScriptError, RecursionError) as error:
            cause = error if isinstance(error, ScriptError) else "it is nested too deeply"
            where = f", in block `{importer.blocks[-1]}`" if importer.blocks else ""
            raise ScriptError(f"cannot import `{name}`{where}: {cause}") from None
    return _with_its_meaning(PrimFunc._own(module))


def _with_its_meaning(function: PrimFunc) -> PrimFunc:
    """TVM runs bound loops as threads. Where that differs from their serial meaning, say so."""
    if not any("threadIdx" in str(op.thread) for op in collect(function.operation, "tir.for")):
        return function
    marked = function.with_attr("tvm_threads", True)
    return marked if is_simt(marked._module) and not is_simt(function._module) else function


def _is_true(node: Node) -> bool:
    return kind_of(node) == "IntImm" and bool(node.value)


def _is_root(node: Node) -> bool:
    if kind_of(node) != "SBlockRealize" or not _is_true(node.predicate):
        return False
    return bool(node.block.name_hint == "root" and not node.iter_values and node.block.init is None)


class _Importer:
    def __init__(self) -> None:
        self._emitter, self._expressions = Emitter(), ExprImporter()
        self._buffers = BufferImporter(self._expressions, self._emitter)
        self._reducer: Reducer | None = None
        self.blocks: list[str] = []
        """The names of the open blocks, for errors."""

    def read_function(self, function: Node, name: str) -> None:
        op = self._buffers.build_function(name, function.params)
        attributes = {
            str(key): read_annotation(value)
            for key, value in (function.attrs or {}).items()
            if key not in _SPENT_ATTRIBUTES
        }
        with self._inside(op.entry_block):
            if _is_root(body := function.body):
                attributes |= self._block_contents(body.block)
            else:
                self._statement(body)
            ir.Operation.create("func.return")
        if attributes:
            op.attributes["tir.attrs"] = self._emitter.attribute(attributes)

    @contextmanager
    def _inside(self, block: ir.Block) -> Iterator[None]:
        with self._emitter.inside(block), self._expressions.scope():
            yield

    def _index(self, node: Node) -> ir.Value:
        return self._emitter.emit_as(self._expressions.index(node))

    def _test(self, node: Node) -> ir.Value:
        return self._emitter.emit_as(self._expressions.value(node), "bool")

    def _count(self, variable: Node, value: ir.Value) -> None:
        self._expressions.define(variable, counter(self._emitter.wrap(value, INDEX), variable))

    def _statement(self, node: Node) -> None:
        kind = kind_of(node)
        read = getattr(self, f"_read_{kind.lower()}", None) or refuse(f"the statement `{kind}`")
        self._emitter.forget()
        self._expressions.forget()
        read(node)

    def _read_seqstmt(self, node: Node) -> None:
        for each in node.seq:
            self._statement(each)

    def _read_evaluate(self, node: Node) -> None:
        value, emitter = node.value, self._emitter
        is_call = kind_of(value) == "Call"
        if is_call and callee_of(value) in _IDLE_CALLS:
            return
        if is_call and is_sort(value):
            import_sort(value, self._expressions, emitter)
            return
        made = self._expressions.act(value) if is_call else None
        made = self._expressions.value(value) if made is None else made
        if isinstance(made, ThreadReduction):
            made.threads = list(
                map(self._expressions.index, value.args[2 * len(made.values) + 2 :])
            )
            reduce_across_threads(emitter, made, self._reducer)
        elif isinstance(made, Command):
            if made.op != "tir.barrier" or bound_loops_here():
                emitter.perform(made)
        elif any(part.is_effect for part in find_parts(made)):
            emitter.emit(made)

    def _read_break(self, node: Node) -> None:
        ir.Operation.create("tir.break")

    def _read_continue(self, node: Node) -> None:
        ir.Operation.create("tir.continue")

    def _read_return(self, node: Node) -> None:
        # TVM's function gives 0 if it ends well.
        if node.value is not None and (kind_of(node.value) != "IntImm" or node.value.value):
            refuse("a function that returns a value")
        ir.Operation.create("tir.return")

    def _read_bufferstore(self, node: Node) -> None:
        access = self._expressions.access(node.buffer, node.indices)
        value = recast(self._expressions.value(node.value), access.buffer.dtype)
        self._emitter.store(access, value)

    def _read_bind(self, node: Node) -> None:
        expressions, pin, name = self._expressions, self._emitter.pin, str(node.var.name)
        if kind_of(node.var.ty) == "PointerType":
            pointer = expressions.pointer(node.value)
            numbers = (*pointer.indices, pointer.offset)
            *indices, offset = (pin(each) if isinstance(each, Value) else each for each in numbers)
            expressions.define(node.var, replace(pointer, indices=indices, offset=offset))
            return
        value, index = expressions.variable(node.value)
        if index is None or value.loads:
            meaning = Variable(pin(value, name))
        elif isinstance(index, Value):
            meaning = Variable(value, expressions.inherit(pin(index, name), index))
        else:
            meaning = Variable(value, index)
        expressions.define(node.var, meaning)

    def _read_allocbuffer(self, node: Node) -> None:
        for key in node.annotations:
            if key != "tirx.volatile":
                refuse(f"the annotation `{key}` on the allocation of `{node.buffer.name}`")
        self._buffers.allocate(node.buffer)

    def _read_declbuffer(self, node: Node) -> None:
        self._buffers.declare(node.buffer, node.data)

    def _read_assertstmt(self, node: Node) -> None:
        if not _is_true(node.condition):
            message = "".join(str(part.value) for part in node.message_parts)
            self._emitter.check(self._expressions.value(node.condition), message)

    def _read_ifthenelse(self, node: Node) -> None:
        op = ir.Operation.create("scf.if", operands=[self._test(node.condition)], regions=2)
        mark_uniform(op, self._expressions.value(node.condition))
        for region, body in zip(op.regions, (node.then_case, node.else_case)):
            if body is not None:
                with self._inside(ir.Block.create_at_start(region)):
                    self._statement(body)
                    ir.Operation.create("scf.yield")

    def _read_while(self, node: Node) -> None:
        op = ir.Operation.create("scf.while", regions=2)
        before, after = map(ir.Block.create_at_start, op.regions)
        with self._inside(before):
            ir.Operation.create("scf.condition", operands=[self._test(node.condition)])
            mark_uniform(op, self._expressions.value(node.condition))
        with self._inside(after):
            self._statement(node.body)
            ir.Operation.create("scf.yield")

    def _read_for(self, node: Node) -> None:
        thread = node.thread_binding
        op = tir.ForOp(
            self._index(node.min),
            self._index(node.extent),
            1 if node.step is None else self._index(node.step),
            tir.ForOp.KINDS[int(node.kind)],
            str(node.loop_var.name),
            thread=None if thread is None else read_tag(str(thread.thread_tag)),
        )
        self._annotate(op, read_annotation(node.annotations))
        with self._inside(op.body):
            self._count(node.loop_var, op.induction_variable)
            self._statement(node.body)

    def _annotate(self, op: ir.OpView, annotations: dict[str, Any]) -> None:
        if annotations:
            op.attributes["annotations"] = self._emitter.attribute(annotations)

    def _read_attrstmt(self, node: Node) -> None:
        key, target = str(node.attr_key), node.node
        is_launch = key in ("thread_extent", "virtual_thread") and kind_of(target) == "IterVar"
        if key == "reduce_scope" and kind_of(target) == "CommReducer":
            outer, self._reducer = self._reducer, self._read_reducer(target)
            self._statement(node.body)
            self._reducer = outer
            return
        op: Any
        if is_launch:
            tag = read_tag(str(target.thread_tag))
            op = tir.LaunchThreadOp(tag, self._index(node.value), str(target.var.name))
        elif key.startswith(HINTS) and not key.startswith("pragma_import"):
            op = tir.ForOp(0, 1, name="once")
            self._annotate(op, {key: read_annotation(node.value)})
        else:
            refuse(f"the attribute statement `{key}`")
        with self._inside(op.body):
            if is_launch:
                self._count(target.var, op.induction_variable)
            self._statement(node.body)
        if not is_launch and collect(op, "tir.break", "tir.continue"):
            refuse(f"a `break` or a `continue` under the attribute statement `{key}`")

    def _read_reducer(self, node: Node) -> Reducer:
        expressions = self._expressions

        def combine(*values: Value) -> list[Value]:
            with expressions.scope():
                for variable, value in zip((*node.lhs, *node.rhs), values):
                    expressions.define(variable, Variable(value))
                return list(map(expressions.value, node.result))

        return Reducer(combine, list(map(expressions.value, node.identity_element)))

    def _read_sblockrealize(self, node: Node) -> None:
        block = node.block
        self.blocks.append(str(block.name_hint))
        iterators = [
            tir.Iterator(
                _ITERATOR_KINDS.get(int(each.iter_type), "opaque"),
                str(each.var.name),
                *map(self._index, (each.dom.min, each.dom.extent, binding)),
            )
            for each, binding in zip(block.iter_vars, node.iter_values)
        ]
        predicate = None if _is_true(node.predicate) else self._test(node.predicate)
        op = tir.BlockOp(self.blocks[-1], iterators, predicate=predicate)
        with self._inside(op.body):
            for each, argument in zip(block.iter_vars, op.body.arguments):
                self._count(each.var, argument)
            self._annotate(op, self._block_contents(block))
        self.blocks.pop()

    def _block_contents(self, block: Node) -> dict[str, Any]:
        """Returns the annotations that remain hints."""
        for buffer in block.alloc_buffers:
            self._buffers.allocate(buffer)
        for match in block.match_buffers:
            self._buffers.match(match.buffer, match.source)
        annotations: dict[str, Any] = read_annotation(block.annotations)
        if kept := [
            entry
            for entry in annotations.pop("buffer_dim_align", ())
            if not self._align(block, entry)
        ]:
            annotations["buffer_dim_align"] = kept
        if block.init is not None:
            with self._inside(tir.InitOp().body):
                self._statement(block.init)
        self._statement(block.body)
        return annotations

    def _align(self, block: Node, entry: Any) -> bool:
        match entry:
            case [int(at), int(axis), int(factor), int(offset)] if 0 <= at < len(block.writes):
                return self._buffers.align(block.writes[at].source, axis, factor, offset)
        return False
