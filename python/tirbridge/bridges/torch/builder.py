"""Builds linalg on tensors from Python functions of indices."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tirbridge.bridges.torch.emitter import TensorValue, TextEmitter, type_of
from tirbridge.bridges.torch.scalars import INDEX, TYPES, Affine, DType, ScalarValue, scalar
from tirbridge.bridges.torch.sizes import Shape, Size, broadcast, is_static, larger, plain

Indices = tuple[ScalarValue, ...]


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value,)


def _sizes(shape: Shape) -> tuple[Size, ...]:
    return tuple(map(plain, shape))


def _loops(count: int) -> Indices:
    return tuple(ScalarValue(INDEX, "loop", at, (), Affine({at: 1})) for at in range(count))


def _types(values: Sequence[TensorValue | ScalarValue]) -> str:
    return ", ".join(map(type_of, values))


class LinalgBuilder(TextEmitter):
    node: Any = None
    """The FX node that is being lowered."""
    out: Any = None
    """The shape and dtype of its result as a `TensorValue`, or a list of them."""
    label = ""

    @property
    def _attribute(self) -> str:
        return f'{{tir.name = "{self.label}"}}'

    def _tensor(self, shape: Shape, dtype: DType, text: str) -> TensorValue:
        """The result of the op `text`, which lacks only its type."""
        kind = TensorValue(_sizes(shape), dtype)
        return TensorValue(kind.shape, dtype, self.define(text + kind.type))

    def empty(self, shape: Shape, dtype: DType) -> TensorValue:
        dynamic = [size for size in _sizes(shape) if not isinstance(size, int)]
        return self._tensor(shape, dtype, f"tensor.empty({self.mixed(dynamic)}) : ")

    def full(self, shape: Shape, value: Any, dtype: DType) -> TensorValue:
        out = self.empty(shape, dtype)
        if 0 in out.shape:
            return out
        ins = f"ins({self.use(scalar(value, dtype))} : {TYPES[dtype]})"
        text = f"linalg.fill {self._attribute} {ins} outs({out.name} : {out.type}) -> "
        return self._tensor(shape, dtype, text)

    def compute(self, shape: Shape, element: Callable[..., Any], dtype: DType = None) -> Any:
        """The tensor whose elements are `element(*indices)`, or a tuple for a tuple."""
        shape = _sizes(shape)
        with self.region(shape) as body:
            given = element(*_loops(len(shape)))
            values = [scalar(each, dtype) for each in _several(given)]
            self.write(f"linalg.yield {self.uses(values)} : {_types(values)}")
        results = [self.empty(shape, each.dtype) for each in values]
        if 0 not in shape:
            results = self._generic(body, results, [self.fresh() for _ in values])
        return tuple(results) if isinstance(given, tuple | list) else results[0]

    def map(self, function: Callable[..., Any], *operands: Any, dtype: DType = None) -> Any:
        """Apply `function` to the elements of tensors, broadcast. Other operands are passed on."""

        def element(*i: ScalarValue) -> Any:
            return function(*(x.at(i) if isinstance(x, TensorValue) else x for x in operands))

        tensors = [each for each in operands if isinstance(each, TensorValue)]
        firm = (
            [1 if dim in x.units else size for dim, size in enumerate(x.shape)] for x in tensors
        )
        shape = list(broadcast(*firm))
        loose = [(dim - x.rank, x.shape[dim]) for x in tensors for dim in x.units]
        for dim, size in [(dim, size) for dim, size in loose if shape[dim] == 1]:
            shape[dim] = size if shape[dim] == 1 else larger(shape[dim], size)
        return self.compute(shape, element, dtype)

    def reduce(
        self,
        shape: Shape,
        extents: Shape,
        element: Callable[[Indices, Indices], Any],
        combine: Callable[[Any, Any], Any] = operator.add,
        init: Any = 0,
    ) -> Any:
        """Fold `element(i, r)` into `init`, a number or a tensor, for each `r` within `extents`.

        For several results, `element`, `init`, and what `combine` takes and gives are tuples.
        """
        shape, loops = _sizes(shape), _loops(len(shape) + len(extents))
        with self.region(shape + _sizes(extents)) as body:
            given = element(loops[: len(shape)], loops[len(shape) :])
            is_tuple, new = isinstance(given, tuple | list), tuple(map(scalar, _several(given)))
            old = tuple(ScalarValue(each.dtype, "name", self.fresh()) for each in new)
            combined = _several(combine(old, new) if is_tuple else combine(old[0], new[0]))
            values = [scalar(value, each.dtype) for value, each in zip(combined, old, strict=True)]
            self.write(f"linalg.yield {self.uses(values)} : {_types(values)}")
        results = [
            start if isinstance(start, TensorValue) else self.full(shape, start, each.dtype)
            for start, each in zip(_several(init), old, strict=True)
        ]
        if 0 not in (*shape, *extents):
            results = self._generic(body, results, [each.detail for each in old])
        return tuple(results) if is_tuple else results[0]

    def _generic(self, body: Any, outs: list[TensorValue], names: list[str]) -> list[TensorValue]:
        rank, loops = outs[0].rank, [f"d{at}" for at in range(len(body.extents))]
        if loose := [at for at in range(rank, len(loops)) if at not in body.spanned]:
            # Only an operand can give a loop its extent, as the window of a pooling op does.
            window = self.empty([body.extents[at] for at in loose], outs[0].dtype)
            body.ins[window, ", ".join(loops[at] for at in loose)] = self.fresh()
        ins = [tensor for tensor, _ in body.ins]
        results = [each for _, each in body.ins] + [", ".join(loops[:rank])] * len(outs)
        maps = ", ".join(f"affine_map<({', '.join(loops)}) -> ({each})>" for each in results)
        kinds = ", ".join(['"parallel"'] * rank + ['"reduction"'] * (len(loops) - rank))
        arguments = zip([*body.ins.values(), *names], ins + outs)
        name = self.define(
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}} "
            + (f"ins({self.uses(ins)} : {_types(ins)}) " if ins else "")
            + f"outs({self.uses(outs)} : {_types(outs)}) attrs = {self._attribute} {{\n"
            f"^bb0({', '.join(f'{name}: {TYPES[x.dtype]}' for name, x in arguments)}):\n"
            f"{body}\n}} -> ({_types(outs)})",
            len(outs),
        )
        return [TensorValue(x.shape, x.dtype, f"{name}#{at}") for at, x in enumerate(outs)]

    def cast(self, x: TensorValue, dtype: DType) -> TensorValue:
        return x if x.dtype is dtype else self.map(lambda value: value, x, dtype=dtype)

    def with_shape(self, x: TensorValue, shape: Shape) -> TensorValue:
        """`x`, whose sizes are known to equal those of `shape`."""
        wanted = TensorValue(_sizes(shape), x.dtype, x.name)
        if wanted.type == x.type:
            return wanted
        return self._tensor(shape, x.dtype, f"tensor.cast {x.name} : {x.type} to ")

    def reshape(self, x: TensorValue, shape: Shape) -> TensorValue:
        if (shape := _sizes(shape)) == x.shape:
            return x
        if 0 in shape or 0 in x.shape:
            return self.empty(shape, x.dtype)
        if (groups := _group(x.shape, shape)) is not None:
            text = f"tensor.collapse_shape {x.name} {groups} : {x.type} into "
        elif (groups := _group(shape, x.shape)) is not None:
            sizes = f"output_shape [{self.mixed(shape)}]"
            text = f"tensor.expand_shape {x.name} {groups} {sizes} : {x.type} into "
        else:
            kind, listed = f"tensor<{len(shape)}xindex>", ", ".join(map(self.index, shape))
            sizes = self.pure(f"tensor.from_elements {listed} : {kind}")
            text = f"tensor.reshape {x.name}({sizes}) : ({x.type}, {kind}) -> "
        return self._tensor(shape, x.dtype, text)

    def _window(self, starts: Shape, shape: Shape, steps: Shape | None) -> str:
        lists = (starts, shape, steps or [1] * len(shape))
        return "".join(f"[{self.mixed(_sizes(each))}]" for each in lists) + self._attribute

    def slice(
        self, x: TensorValue, starts: Shape, shape: Shape, steps: Shape | None = None
    ) -> TensorValue:
        if 0 in shape:
            return self.empty(shape, x.dtype)
        text = f"tensor.extract_slice {x.name}{self._window(starts, shape, steps)} : {x.type} to "
        return self._tensor(shape, x.dtype, text)

    def with_slice(
        self, x: TensorValue, part: TensorValue, starts: Shape, steps: Shape | None = None
    ) -> TensorValue:
        if 0 in part.shape:
            return x
        window = self._window(starts, part.shape, steps)
        text = f"tensor.insert_slice {part.name} into {x.name}{window} : {part.type} into "
        return self._tensor(x.shape, x.dtype, text)

    def concat(self, parts: Sequence[TensorValue], dim: int) -> TensorValue:
        shape = list(parts[0].shape)
        shape[dim] = sum(part.shape[dim] for part in parts)
        text = f"tensor.concat dim({dim}) {self.uses(parts)} {self._attribute}"
        return self._tensor(shape, parts[0].dtype, f"{text} : ({_types(parts)}) -> ")

    def pad(self, x: TensorValue, low: Shape, high: Shape, value: Any = 0) -> TensorValue:
        """No amount may be negative."""
        if all(amount == 0 for amount in (*low, *high)):
            return x
        shape = [sum(sizes) for sizes in zip(low, x.shape, high, strict=True)]
        if 0 in x.shape:
            return self.full(shape, value, x.dtype)
        amounts = f"low[{self.mixed(_sizes(low))}] high[{self.mixed(_sizes(high))}]"
        arguments = ", ".join(f"{self.fresh()}: index" for _ in shape)
        body = f"tensor.yield {self.use(scalar(value, x.dtype))} : {TYPES[x.dtype]}"
        text = f"tensor.pad {x.name} {amounts} {{\n^bb0({arguments}):\n{body}\n}} {self._attribute}"
        return self._tensor(shape, x.dtype, f"{text} : {x.type} to ")

    def let(self, value: Any) -> ScalarValue:
        """Evaluate a formula here. A read that follows an `insert` would copy the old tensor."""
        value = scalar(value)
        return ScalarValue(value.dtype, "name", self.use(value))

    def insert(self, x: TensorValue, indices: Sequence[Any], value: Any) -> TensorValue:
        element, at = self.use(scalar(value, x.dtype)), ", ".join(map(self.index, indices))
        return self._tensor(x.shape, x.dtype, f"tensor.insert {element} into {x.name}[{at}] : ")

    def loop(self, start: Any, stop: Any, carried: Any, body: Callable[..., Any]) -> Any:
        """Run `carried = body(i, *carried)` in order, on a tensor, a scalar or a tuple of them."""

        def named(like: Any, name: str) -> Any:
            is_tensor = isinstance(like, TensorValue)
            return replace(like, name=name) if is_tensor else ScalarValue(like.dtype, "name", name)

        first = [x if isinstance(x, TensorValue) else scalar(x) for x in _several(carried)]
        i, inner = self.fresh(), [named(each, self.fresh()) for each in first]
        bounds = f"{i} = {self.index(start)} to {self.index(stop)} step {self.index(1)}"
        pairs = ", ".join(f"{self.use(new)} = {self.use(old)}" for new, old in zip(inner, first))
        with self.region() as region:
            given = zip(_several(body(ScalarValue(INDEX, "name", i), *inner)), first, strict=True)
            last = [x if isinstance(x, TensorValue) else scalar(x, old.dtype) for x, old in given]
            self.write(f"scf.yield {self.uses(last)} : {_types(first)}")
        head = f"scf.for {bounds} iter_args({pairs}) -> ({_types(first)})"
        name = self.define(f"{head} {{\n{region}\n}} {self._attribute}", len(first))
        results = tuple(named(each, f"{name}#{at}") for at, each in enumerate(first))
        return results if isinstance(carried, tuple | list) else results[0]

    def loops(self, shape: Shape, carried: Any, body: Callable[..., Any], i: Indices = ()) -> Any:
        """Run `carried = body(indices, *carried)` over `shape`, in row-major order."""
        if not shape:
            return body(i, *_several(carried))

        def inner(at: ScalarValue, *now: Any) -> Any:
            return self.loops(shape[1:], now, body, (*i, at))

        return self.loop(0, shape[0], carried, inner)


def _group(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """The runs of dimensions of `fine` that make up each of `coarse`, if there are such."""
    groups: list[list[int]] = []
    at = 0
    for size in coarse:
        start = at
        while at == start or math.prod(fine[start:at]) != size:
            if (at := at + 1) > len(fine):
                return None
        groups.append(list(range(start, at)))
    if len(fine) <= len(coarse) or not is_static(*fine[at:]) or math.prod(fine[at:]) != 1:
        return None
    for group in groups[-1:]:
        group += range(at, len(fine))
    return groups
