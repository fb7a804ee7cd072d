"""Reads a function of linalg on tensors as a dataflow."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import reduce

from mlir import ir
from mlir.dialects import linalg

from tirbridge.analysis.expr import ZERO, Expr, lift
from tirbridge.analysis.terms import (
    ONE,
    NoFormulaError,
    ScalarTerm,
    Shape,
    Storage,
    Tensor,
    access,
    index,
    read,
    zero,
)
from tirbridge.errors import ScriptError
from tirbridge.graph.arithmetic import EQUAL, comparison, inside_tests
from tirbridge.graph.builder import DataflowBuilder
from tirbridge.graph.nodes import Dataflow
from tirbridge.graph.opaque import read_opaque
from tirbridge.graph.scalars import ScalarReader
from tirbridge.graph.sizes import SizeEquations, is_size, product, symbol
from tirbridge.graph.structured import StructuredReader
from tirbridge.ir.attributes import fill_in, groups_of, segments_of, window_of
from tirbridge.ir.constants import read_elements
from tirbridge.ir.context import apply_passes, copy_module
from tirbridge.ir.dtypes import MODEL_DTYPES, to_dtype
from tirbridge.ir.modules import is_entry
from tirbridge.ir.structure import body_of, is_unsigned, name_of, value_name

_PASSES = "tir-decompose-linalg,convert-elementwise-to-linalg,cse"
# The shape that `tensor.reshape` takes is a tensor, of which there is no rank beyond this.
_MOST_ELEMENTS = 64


class FunctionReader:
    def __init__(self, function: ir.OpView, equations: SizeEquations) -> None:
        self.function, self.equations = function, equations
        self.builder, self.scalars = DataflowBuilder(equations, function.location), ScalarReader()
        self.structured = StructuredReader(self.builder, self.scalars)
        self.tensors, self.flow = self.scalars.tensors, self.builder.flow
        self.elements: dict[Storage, list[ScalarTerm]] = {}
        """Those of short lists of integers."""
        self.readers: dict[str, Callable[[ir.OpView], Tensor]] = {
            "arith.constant": self._constant,
            "tensor.empty": self._empty,
            "tensor.splat": self._splat,
            "tensor.from_elements": self._from_elements,
            "tensor.generate": self._generate,
            "tensor.cast": self._cast,
            "tensor.collapse_shape": self._collapse_shape,
            "tensor.expand_shape": self._expand_shape,
            "tensor.reshape": self._reshape,
            "tensor.extract_slice": self._extract_slice,
            "tensor.insert_slice": self._insert_slice,
            "tensor.pad": self._pad,
            "tensor.concat": self._concat,
        }

    def read(self, frozen: Collection[int]) -> Dataflow | None:
        """None if it has learnt of sizes that are equal, and must start again."""
        builder, body = self.builder, body_of(self.function)
        for position, argument in enumerate(body.arguments):
            self._read_argument(argument, position, position in frozen)
        *ops, last = body.operations
        for op in ops:
            name, had_nodes = name_of(op), bool(self.flow.nodes)
            label = op.attributes.get("tir.name")
            builder.location = op.location
            builder.label = label.value if isinstance(label, ir.StringAttr) else name.split(".")[-1]
            self._read_op(op, name)
            # Relations that are stated at the top then cost no second reading of it all.
            if builder.is_stale and self.flow.nodes and not had_nodes:
                return None
        self._read_results(last)
        return None if builder.is_stale else builder.finish()

    def _element_type(self, kind: ir.Type) -> str:
        element = kind.element_type if isinstance(kind, ir.RankedTensorType) else kind
        if to_dtype(element) not in MODEL_DTYPES:
            raise self.builder.refuse(f"a graph cannot hold a value of type {kind}")
        return str(element)

    def _read_argument(self, argument: ir.Value, position: int, is_frozen: bool) -> None:
        name, kind = str(value_name(argument)), argument.type
        if isinstance(kind, ir.IndexType):
            self.flow.inputs.append(size := symbol(self.equations.name((position,), name)))
            self.flow.checks[size.expr] = f"`{name}` is a size, and cannot be negative"
            self.scalars.terms[argument] = index(size.expr)
            return
        is_tensor = isinstance(kind, ir.RankedTensorType)
        shape = tuple(
            lift(size)
            if size >= 0
            else self.equations.unknown((position, at), f"{name}.shape[{at}]")
            for at, size in enumerate(kind.shape if is_tensor else ())
        )
        storage = Storage(name, self._element_type(kind), shape, is_unsigned(argument))
        (self.flow.weights if is_frozen else self.flow.inputs).append(storage)
        if is_tensor:
            self.tensors[argument] = Tensor(storage, shape)
        else:
            self.scalars.terms[argument] = read(access(Tensor(storage, ()), ()))

    def _read_results(self, returns: ir.OpView) -> None:
        marks = list(self.function.attributes.get("res_attrs") or ())
        for at, value in enumerate(returns.operands):
            self.builder.label = "result"
            tensor = self.tensors.get(value) or self._scalar(self.scalars.terms[value])
            self._element_type(value.type)
            self.flow.results.append(tensor)
            if marks and "tir.unsigned" in marks[at]:
                self.flow.unsigned.add(at)

    def _scalar(self, term: ScalarTerm) -> Tensor:
        return self.builder.compute((), lambda at: term)

    def _read_op(self, op: ir.OpView, name: str) -> None:
        if name == "cf.assert":
            return self._read_assert(op)
        if not len(op.results) or any(isinstance(r.type, ir.MemRefType) for r in op.results):
            raise self.builder.refuse(f"`{name}` has an effect, but a graph only computes values")
        with suppress(NoFormulaError):
            if not isinstance(op.results[0].type, ir.RankedTensorType):
                return self.scalars.terms.update(zip(op.results, self.scalars.read_op(op)))
            if name in self.readers:
                made = [self.readers[name](op)]
            elif name.startswith("linalg.") and linalg.get_indexing_maps(op) is not None:
                made = self.structured.read(op)
            else:
                raise NoFormulaError
            return self.tensors.update(zip(op.results, map(self._typed, made, op.results)))
        return read_opaque(op, self.builder, self.scalars)

    def _typed(self, tensor: Tensor, value: ir.Value) -> Tensor:
        """A type may state a size that is otherwise only known at the call."""
        for size, stated in zip(tensor.shape, value.type.shape):
            if stated >= 0 and size.number != stated:
                self.builder.require_equal(size, lift(stated))
        return tensor

    def _read_assert(self, op: ir.OpView) -> None:
        test, message = self.scalars.terms[op.operands[0]], op.attributes["msg"]
        predicate, sides = self.scalars.comparison(op.operands[0]) or (None, [])
        if predicate == EQUAL:
            self.builder.require_equal(sides[0], sides[1], message.value)
        elif test.op == "index" and is_size(test.detail):
            self.builder.require(test.detail - 1, message.value)
        else:
            checked = self._scalar(ScalarTerm("checked", "i1", (test, test), str(message)))
            self.flow.effects.append(checked.storage)

    def _sizes(self, static: Collection[int], dynamic: Collection[ir.Value]) -> Shape:
        return tuple(map(lift, fill_in(list(static), map(self.scalars.expr, dynamic))))

    def _constant(self, op: ir.OpView) -> Tensor:
        contents, kind = op.attributes["value"], self._element_type(op.result.type)
        shape = self._sizes(op.result.type.shape, ())
        if ZERO in shape:
            return self.builder.fill(shape, zero(kind))
        if (array := read_elements(contents)) is None:
            raise self.builder.refuse("the module does not hold the data of this constant")
        if isinstance(contents, ir.DenseElementsAttr) and contents.is_splat:
            value = ScalarTerm(
                "arith.constant", kind, detail=f"value = {contents.get_splat_value()}"
            )
            tensor = self.builder.fill(shape, value)
        else:
            tensor = self.builder.create(kind, shape)
            self.flow.literals[tensor.storage] = array.tobytes()
        if array.dtype.kind == "i" and array.size <= _MOST_ELEMENTS:
            self.elements[tensor.storage] = [index(lift(int(each))) for each in array.flat]
        return tensor

    def _empty(self, op: ir.OpView) -> Tensor:
        shape = self._sizes(op.result.type.shape, op.operands)
        return self.builder.fill(shape, zero(self._element_type(op.result.type)))

    def _splat(self, op: ir.OpView) -> Tensor:
        value, *sizes = op.operands
        shape = self._sizes(op.result.type.shape, sizes)
        return self.builder.compute(shape, lambda at: self.scalars.terms[value])

    def _from_elements(self, op: ir.OpView) -> Tensor:
        terms = [self.scalars.terms[each] for each in op.operands]
        if not 0 < len(terms) <= _MOST_ELEMENTS:
            raise NoFormulaError

        def choose(at: list[Expr]) -> ScalarTerm:
            value = terms[0]
            for number, term in enumerate(terms[1:], 1):
                test = comparison(EQUAL, at[0], lift(number))
                value = ScalarTerm("arith.select", value.type, (test, term, value))
            return value

        storage = self.builder.compute([lift(len(terms))], choose).storage
        self.elements[storage] = terms
        return Tensor(storage, self._sizes(op.result.type.shape, ()))

    def _yielded(self, op: ir.OpView, at: list[Expr]) -> ScalarTerm:
        return self.scalars.read_block(body_of(op), list(map(index, at)), [])[0]

    def _generate(self, op: ir.OpView) -> Tensor:
        shape = self._sizes(op.result.type.shape, op.operands)
        return self.builder.compute(shape, lambda at: self._yielded(op, at))

    def _cast(self, op: ir.OpView) -> Tensor:
        return self.tensors[op.operands[0]]

    def _collapse_shape(self, op: ir.OpView) -> Tensor:
        storage, shape = self.tensors[op.operands[0]]
        return Tensor(storage, tuple(product(shape[at] for at in g) for g in groups_of(op)))

    def _reshaped(self, source: ir.Value, shape: Shape) -> Tensor:
        storage, old = self.tensors[source]
        self.builder.require_sizes(shape)
        message = f"`{self.builder.label}` cannot reshape {list(old)} to {list(shape)}"
        self.builder.require_equal(product(old), product(shape), message)
        return Tensor(storage, shape)

    def _expand_shape(self, op: ir.OpView) -> Tensor:
        source, *sizes = op.operands
        return self._reshaped(source, self._sizes(op.attributes["static_output_shape"], sizes))

    def _reshape(self, op: ir.OpView) -> Tensor:
        source, listed = op.operands
        terms = self.elements.get(self.tensors[listed].storage) if op.result.type.rank else []
        if terms is None or any(term.op != "index" for term in terms):
            raise NoFormulaError
        return self._reshaped(source, tuple(term.detail for term in terms))

    def _window(
        self, op: ir.OpView, whole: Tensor
    ) -> tuple[Shape, Callable[[list[Expr]], list[Expr]]]:
        """The sizes of a slice, and where each of its elements is."""
        starts, sizes, steps = map(self._sizes, window_of(op), segments_of(op)[-3:])
        self.builder.require_sizes(sizes)

        def place(at: list[Expr]) -> list[Expr]:
            return [start + each * step for start, each, step in zip(starts, at, steps)]

        for bounds in zip(starts, place([size - 1 for size in sizes]), whole.shape):
            self.builder.require_inside(*bounds, sizes)
        return sizes, place

    def _extract_slice(self, op: ir.OpView) -> Tensor:
        source, builder = self.tensors[op.operands[0]], self.builder
        sizes, place = self._window(op, source)
        part = builder.compute(sizes, lambda at: builder.element(source, place(at)))
        # It may drop dimensions of size 1.
        stated, static = list(op.result.type.shape), window_of(op)[1]
        kept: list[Expr] = []
        for size, number in zip(sizes, static):
            if stated[len(kept) : len(kept) + 1] == [number]:
                kept.append(size)
        return Tensor(part.storage, tuple(kept))

    def _insert_slice(self, op: ir.OpView) -> Tensor:
        part, whole = (self.tensors[each] for each in list(op.operands)[:2])
        sizes, place = self._window(op, whole)
        if not all(map(is_size, place([ONE] * len(sizes)))):
            raise NoFormulaError
        result = self.builder.create(whole.storage.type, whole.shape)
        self.builder.write(result, whole.shape, list, whole)
        self.builder.write(result, sizes, place, part)
        return result

    def _pad(self, op: ir.OpView) -> Tensor:
        (value,), *amounts = segments_of(op)
        source = self.tensors[value]
        low, high = map(
            self._sizes, [op.attributes["static_low"], op.attributes["static_high"]], amounts
        )

        def padded(at: list[Expr]) -> ScalarTerm:
            inner = [each - before for each, before in zip(at, low)]
            tests = list(inside_tests(at, source.shape, low, high))
            if ZERO in source.shape:
                return self._yielded(op, at)
            element = self.builder.element(source, inner)
            if not tests:
                return element
            test = reduce(lambda left, right: ScalarTerm("arith.andi", "i1", (left, right)), tests)
            return ScalarTerm("if", element.type, (test, element, self._yielded(op, at)))

        return self.builder.compute(
            [sum(each, ZERO) for each in zip(low, source.shape, high)], padded
        )

    def _concat(self, op: ir.OpView) -> Tensor:
        parts, axis = [self.tensors[each] for each in op.operands], op.attributes["dim"].value
        shape = list(parts[0].shape)
        shape[axis] = sum((part.shape[axis] for part in parts), ZERO)
        result, start = self.builder.create(parts[0].storage.type, shape), [ZERO] * len(shape)
        for part in parts:
            for at in (at for at in range(len(shape)) if at != axis):
                self.builder.require_equal(part.shape[at], shape[at])
            self.builder.write(
                result, part.shape, lambda at: list(map(Expr.__add__, at, start)), part
            )
            start[axis] += part.shape[axis]
        if all(part.storage in self.elements for part in parts) and len(shape) == 1:
            self.elements[result.storage] = [
                t for part in parts for t in self.elements[part.storage]
            ]
        return result


def read_graph(module: ir.Module, frozen: Collection[int]) -> Dataflow:
    """`frozen` has the positions of the arguments that are weights. `module` is not changed."""
    module = apply_passes(copy_module(module.operation), _PASSES, ScriptError)
    functions = [op for op in module.body.operations if is_entry(op)]
    if len(functions) != 1:
        raise ScriptError(f"a graph needs one public function, but the module has {len(functions)}")
    equations, flow = SizeEquations(), None
    while flow is None:
        flow = FunctionReader(functions[0], equations).read(frozen)
    return flow
